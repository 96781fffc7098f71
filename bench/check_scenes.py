"""Do a contestant's boxes or masks lie on their objects? The scenes are red boxes on grey, so colour finds those."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.check import BATCH_SIZE, in_levels, require
from bench.workloads import SCENE_SIDES

_LEAST_CHROMA = 20  # levels between an object's channels, after the strongest fading that a recipe draws


@dataclass(frozen=True)
class Boxes:
    """A contestant's own boxes. Only the check has them turned into each image's corners, as shares of its side."""

    corners: Callable[[], Sequence[Any]]

    def asnumpy(self) -> np.ndarray:
        found = np.empty(len(corners := self.corners()), object)
        found[:] = [np.asarray(each, float).reshape(-1, 4) for each in corners]
        return found


def from_centres(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def verify(recipe: str, images: np.ndarray, annotations: np.ndarray) -> float:
    """Raises WrongOutput. The draws cannot be read back, so no error in levels is known."""
    side, dtype = SCENE_SIDES[recipe], "uint8" if recipe == "yolo" else "float32"
    require(images.shape == (BATCH_SIZE, 3, side, side), f"the batch's shape is {images.shape}")
    require(images.dtype == dtype, f"the type is {images.dtype}, not {dtype}")
    require(len(annotations) == BATCH_SIZE, f"{len(annotations)} images have annotations")
    pixels = np.moveaxis(images, 1, -1).astype(np.float32) if recipe == "yolo" else in_levels(images)
    chroma = np.ptp(pixels, axis=-1)
    objects = chroma > np.maximum(chroma.max(axis=(1, 2), keepdims=True) / 2, _LEAST_CHROMA)
    marked = annotations.reshape(objects.shape) > 0 if recipe == "masks" else _filled(annotations, side)

    shared = (objects & marked).sum()
    require(shared > 0.97 * marked.sum(), "annotations do not lie on their objects")
    # SSD's crop drops the boxes whose centres it leaves out.
    require(shared > (0.7 if recipe == "ssd" else 0.97) * objects.sum(), "objects have lost their annotations")
    require(objects.mean(axis=(1, 2)).std() > (0.02 if recipe == "yolo" else 0.08), "images are not cropped at random")
    reds = [image[found, 0].mean() for image, found in zip(pixels, objects, strict=True) if found.any()]
    require((np.std(reds) > 8) == (recipe != "masks"), "the colours do not vary as the recipe says")
    require(recipe != "yolo" or np.mean([len(boxes) for boxes in annotations]) > 2.5, "images are not mosaics")
    return 0.0


def _filled(corners: np.ndarray, side: int) -> np.ndarray:
    marked = np.zeros((len(corners), side, side), bool)
    for image, boxes in zip(marked, corners, strict=True):
        for left, top, right, bottom in (boxes * side).round().astype(int).clip(0):
            image[top:bottom, left:right] = True
    return marked
