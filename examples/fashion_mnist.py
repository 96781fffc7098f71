"""Train a small network on Fashion-MNIST. Three epochs on a CPU reach 89% test accuracy.

python examples/fashion_mnist.py FOLDER [--download]
"""

import argparse

import torch
from torch import nn

import gpuloader as ds
from gpuloader import vision


def load(folder: str, usage: str, download: bool) -> ds.Loader:
    training = usage == "train"
    ops = [vision.RandomHorizontalFlip()] * training + [vision.Normalize([72.9], [90.0]), vision.HWC2CHW()]
    images = ds.FashionMnistDataset(folder, usage, shuffle=training, download=download)
    return ds.Loader(images.map(ops, "image").batch(128), framework="torch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="holds the four idx files")
    parser.add_argument("--download", action="store_true", help="fetch them if they are missing")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    train, test = (load(options.folder, usage, options.download) for usage in ("train", "test"))

    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(800, 128), nn.ReLU(), nn.Linear(128, 10)),
    ).to(train.device)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 6e-3, total_steps=options.epochs * len(train))

    for epoch in range(options.epochs):
        for images, labels in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            right = torch.cat([model(images).argmax(1) == labels for images, labels in test])
        print(f"epoch {epoch}: test accuracy {right.float().mean():.2%}")
    print(f"The bottleneck was the {train.stats()['bottleneck']}.")


if __name__ == "__main__":
    main()
