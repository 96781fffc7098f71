"""Train a ResNet on ImageNet, on one GPU or many. Run it again to resume, on any number of GPUs.

python examples/imagenet_resnet.py FOLDER
torchrun --nproc-per-node 8 examples/imagenet_resnet.py FOLDER

FOLDER holds train/ and val/, each with a subfolder for each class.
"""

import argparse
import math
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import gpuloader as ds
from gpuloader import vision

MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(
            convolution(inputs, outputs, 3, stride), nn.ReLU(), convolution(outputs, outputs, 3, 1)
        )
        self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.body(x) + self.shortcut(x)).relu()


def convolution(inputs: int, outputs: int, side: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False), nn.BatchNorm2d(outputs))


def resnet18(classes: int) -> nn.Module:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, classes)]
    return nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head)


def loaders(folder: Path, batch_size: int, side: int) -> tuple[ds.Loader, ds.Loader, int]:
    train = ds.ImageFolderDataset(folder / "train", shuffle=True)
    val = ds.ImageFolderDataset(folder / "val", shuffle=False, class_indexing=train.get_class_indexing())
    train_ops = [vision.RandomResizedCrop(side, antialias=True), vision.RandomHorizontalFlip()]
    val_ops = [vision.Resize(side * 8 // 7, antialias=True), vision.CenterCrop(side)]

    def loader(images: ds.Dataset, ops: list, drop_remainder: bool) -> ds.Loader:
        ops = [vision.Decode(), *ops, vision.Normalize(MEAN, STD), vision.HWC2CHW()]
        batches = images.shard().map(ops, "image").batch(batch_size, drop_remainder)
        return ds.Loader(batches, framework="torch", channels_last=True)

    return loader(train, train_ops, True), loader(val, val_ops, False), len(train.class_names)


@torch.no_grad()
def accuracy(model: nn.Module, val: ds.Loader) -> float:
    model.eval()
    right = torch.cat([model(images).argmax(1) == labels for images, labels in val])
    totals = torch.tensor([right.sum(), len(right)], device=right.device)
    if dist.is_initialized():
        dist.all_reduce(totals)  # exact, since shards repeat no sample
    return float(totals[0] / totals[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--batch-size", type=int, default=256, help="on each GPU")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--checkpoint", type=Path, default=Path("resnet18.pt"))
    options = parser.parse_args()

    train, val, classes = loaders(options.folder, options.batch_size, options.image_size)
    device, world = torch.device(train.device), int(os.environ.get("WORLD_SIZE", 1))
    if device.type == "cuda":
        torch.cuda.set_device(device)
    model = resnet18(classes).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=1e-4)
    saved = {"model": model, "optimizer": optimizer, "loader": train}
    if options.checkpoint.exists():
        for name, state in torch.load(options.checkpoint, map_location=device).items():
            saved[name].load_state_dict(state)
    if world > 1:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    trained = nn.parallel.DistributedDataParallel(model) if world > 1 else model
    first_rank = world == 1 or dist.get_rank() == 0

    def save() -> None:
        if first_rank:  # one rank's loader state restores them all
            torch.save({name: part.state_dict() for name, part in saved.items()}, f"{options.checkpoint}.new")
            os.replace(f"{options.checkpoint}.new", options.checkpoint)

    for epoch in range(train.epoch, options.epochs):
        peak, warm_up = 0.1 * options.batch_size * world / 256, min(1, (epoch + 1) / 5)
        optimizer.param_groups[0]["lr"] = peak * warm_up * (1 + math.cos(math.pi * epoch / options.epochs)) / 2
        model.train()
        for step, (images, labels) in enumerate(train, 1):
            with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
                loss = nn.functional.cross_entropy(trained(images), labels, label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step % 500 == 0:
                save()
        save()
        top1 = accuracy(model, val)
        if first_rank:
            print(f"epoch {epoch}: top-1 {top1:.2%}; the bottleneck is the {train.stats()['bottleneck']}", flush=True)
    if world > 1:
        del trained  # if it outlives the group, torch 2.11 can deadlock with gloo's threads
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
