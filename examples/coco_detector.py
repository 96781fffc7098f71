"""Train torchvision's Faster R-CNN on a dataset in COCO's format. With no arguments, it makes a small one of shapes.

python examples/coco_detector.py [IMAGES ANNOTATIONS.json]
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_320_fpn

import gpuloader as ds
from gpuloader import vision


def write_sample(folder: Path, count: int = 64) -> tuple[Path, Path]:
    """A red box or a blue disc in each image."""
    rng, images, objects = np.random.default_rng(0), [], []
    for number in range(count):
        (left, top), (width, height) = rng.integers(0, 60, 2).tolist(), rng.integers(40, 68, 2).tolist()
        picture = Image.new("RGB", (160, 128), "grey")
        pen = ImageDraw.Draw(picture)
        draw, colour = ((pen.rectangle, "red"), (pen.ellipse, "blue"))[number % 2]
        draw([left, top, left + width - 1, top + height - 1], colour)
        picture.save(folder / f"{number}.jpg")
        images.append({"id": number, "file_name": f"{number}.jpg", "width": 160, "height": 128})
        box = {"bbox": [left, top, width, height], "iscrowd": 0}
        objects.append({"id": number, "image_id": number, "category_id": number % 2 + 1, **box})
    categories = [{"id": 1, "name": "box"}, {"id": 2, "name": "disc"}]
    (folder / "objects.json").write_text(
        json.dumps({"images": images, "annotations": objects, "categories": categories})
    )
    return folder, folder / "objects.json"


def load(images: Path, annotations: Path, size: int, batch_size: int) -> ds.Dataset:
    coco = ds.CocoDataset(images, annotations, columns_list=["image", "bbox", "label", "iscrowd"], shuffle=True)
    ops = [
        vision.Decode(),
        vision.RandomIoUCrop(),
        vision.RandomHorizontalFlip(),
        vision.LetterBox(size),
        vision.DropSmallBoxes(),
        vision.ConvertBoxes("xyxy"),
        vision.ToTensor(),
    ]
    return coco.shard().map(ops).batch(batch_size)


def train(data: ds.Dataset, size: int, epochs: int) -> torch.nn.Module:
    loader = ds.Loader(data, framework="torch")
    model = fasterrcnn_mobilenet_v3_large_320_fpn(
        num_classes=data.num_classes() + 1,
        weights_backbone=None,  # for real data, start from weights="DEFAULT" instead
        min_size=size,
        max_size=size,
        box_batch_size_per_image=32,
    ).to(loader.device)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=epochs * len(loader))
    for epoch in range(epochs):
        losses = []
        for images, *objects in loader:
            # torchvision keeps the class 0 for the background, and knows no crowds.
            targets = [
                {"boxes": boxes[crowds[:, 0] == 0], "labels": labels[crowds[:, 0] == 0] + 1}
                for boxes, labels, crowds in zip(*objects, strict=True)
            ]
            loss = sum(model(images, targets).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.detach())
        print(f"epoch {epoch}: loss {torch.stack(losses).mean():.3f}")
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, metavar="IMAGES ANNOTATIONS.json")
    parser.add_argument("--size", type=int, default=160)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--epochs", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        images, annotations = options.paths or write_sample(Path(folder))
        train(load(images, annotations, options.size, options.batch_size), options.size, options.epochs)


if __name__ == "__main__":
    main()
