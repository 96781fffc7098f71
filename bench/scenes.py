"""Photos with objects, written at once as a YOLO folder, a COCO file and masks of class ids."""

import io
import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from bench.workloads import COCO_CLASSES
from gpuloader.cli import photos

_SIZES = ((480, 640), (427, 640), (640, 480), (375, 500))  # the commonest in COCO
_MEAN_OBJECTS = 7.3  # likewise


@dataclass(frozen=True)
class Scene:
    jpeg: bytes
    labels: list[int]
    outlines: list[np.ndarray]  # x and y of each corner


def from_coco(folder: Path, most: int) -> list[Scene]:
    """`folder` has `images` and `instances.json`. Crowds are left out, and so is all but an outline's first piece."""
    found = json.loads((folder / "instances.json").read_bytes())
    classes = sorted(category["id"] for category in found["categories"])
    scenes = {
        each["id"]: Scene((folder / "images" / each["file_name"]).read_bytes(), [], [])
        for each in found["images"][:most]
    }
    for each in found["annotations"]:
        if not each["iscrowd"] and (scene := scenes.get(each["image_id"])):
            scene.labels.append(classes.index(each["category_id"]) % COCO_CLASSES)
            scene.outlines.append(np.reshape(each["segmentation"][0], (-1, 2)))
    return list(scenes.values())


def generated(count: int) -> list[Scene]:
    return [_generated(number) for number in range(count)]


def _generated(number: int) -> Scene:
    rng, size = np.random.default_rng(number), _SIZES[number % len(_SIZES)]
    count, turns = rng.geometric(1 / _MEAN_OBJECTS), np.linspace(0, 2 * np.pi, 24)[:, None]
    outlines = [
        (rng.uniform(0.1, 0.9, 2) + rng.uniform(0.02, 0.25, 2) * np.cos(turns + [0, np.pi / 2])).clip(0, 1) * size[::-1]
        for _ in range(count)
    ]
    return Scene(photos.jpeg(number, size), rng.integers(0, COCO_CLASSES, count).tolist(), outlines)


def painted(number: int) -> Scene:
    """Two red boxes on grey, which can be found again after any of the recipes."""
    rng, (height, width) = np.random.default_rng(number), _SIZES[number % len(_SIZES)]
    pixels, outlines = np.full((height, width, 3), 90, np.uint8), []
    for half in (0, 0.5):
        left, right = ((half + rng.uniform((0.02, 0.25), (0.1, 0.4))) * width).astype(int)
        top, bottom = (rng.uniform((0.05, 0.55), (0.3, 0.8)) * height).astype(int)
        pixels[top:bottom, left:right] = 220, 30, 30
        outlines.append(np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float))
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=95, subsampling="4:4:4")
    return Scene(file.getvalue(), [0, 1], outlines)


def write(out: Path, scenes: list[Scene], files: int) -> None:
    """Images and masks past the scenes' count are links to the first ones."""
    for kind in ("images", "labels", "masks"):
        (out / kind).mkdir()
    images, objects = [], list[dict]()
    for number in range(files):
        scene, stem = scenes[number % len(scenes)], f"{number:06}"
        width, height = size = Image.open(io.BytesIO(scene.jpeg)).size
        if number < len(scenes):
            (out / f"images/{stem}.jpg").write_bytes(scene.jpeg)
            _mask(scene, size).save(out / f"masks/{stem}.png")
        else:
            for pattern in ("images/{:06}.jpg", "masks/{:06}.png"):
                os.link(out / pattern.format(number % len(scenes)), out / pattern.format(number))
        images.append({"id": number, "file_name": f"{stem}.jpg", "width": width, "height": height})
        lines = []
        for label, outline in zip(scene.labels, scene.outlines, strict=True):
            low, high = outline.min(axis=0).clip(0), np.minimum(outline.max(axis=0), size)
            shares = *(low + high) / 2 / size, *(high - low) / size
            lines.append(f"{label} {' '.join(f'{share:.6f}' for share in shares)}\n")
            box = {"bbox": [*low, *(high - low)], "area": np.prod(high - low), "iscrowd": 0}
            objects.append({"id": len(objects) + 1, "image_id": number, "category_id": label + 1, **box})
        (out / f"labels/{stem}.txt").write_text("".join(lines))
    names = [f"class{label}" for label in range(COCO_CLASSES)]
    categories = [{"id": label, "name": name} for label, name in enumerate(names, 1)]
    coco = {"images": images, "annotations": objects, "categories": categories}
    (out / "instances.json").write_text(json.dumps(coco))
    (out / "data.yaml").write_text(json.dumps({"train": "images", "val": "images", "names": names}))


def _mask(scene: Scene, size: tuple[int, int]) -> Image.Image:
    mask = Image.new("L", size)
    for label, outline in zip(scene.labels, scene.outlines, strict=True):
        ImageDraw.Draw(mask).polygon((outline - 0.5).ravel().tolist(), label + 1)
    return mask
