"""MindSpore's spellings of ops on an image and its boxes, which are (x, y, width, height) unless declared otherwise."""

from gpuloader.core.errors import UsageError
from gpuloader.core.random import Draws
from gpuloader.engine import annotations
from gpuloader.engine.chain import Context
from gpuloader.engine.draft import Draft
from gpuloader.ops import crop, resize
from gpuloader.ops.base import Op


class _WithBBox(Op):
    takes_boxes = True
    keeps_pil = False

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        if not annotations.boxes_of(columns[0]):
            raise UsageError(f"{self.name} takes two columns: the image, and then its boxes.")
        return super().apply(columns, draws, context)


class ResizeWithBBox(_WithBBox, resize.Resize):
    """`Resize`, on an image and its boxes."""


class RandomResizedCropWithBBox(_WithBBox, resize.RandomResizedCrop):
    """`RandomResizedCrop`, on an image and its boxes."""


class RandomCropWithBBox(_WithBBox, crop.RandomCrop):
    """`RandomCrop`, on an image and its boxes."""


class RandomHorizontalFlipWithBBox(_WithBBox, crop.RandomHorizontalFlip):
    """`RandomHorizontalFlip`, on an image and its boxes.

    >>> import numpy as np
    >>> RandomHorizontalFlipWithBBox(1.0)(np.zeros((4, 10, 3), np.uint8), np.float32([[1, 0, 3, 2]]))[1].tolist()
    [[6.0, 0.0, 3.0, 2.0]]
    """


class RandomVerticalFlipWithBBox(_WithBBox, crop.RandomVerticalFlip):
    """`RandomVerticalFlip`, on an image and its boxes."""


class RandomResizeWithBBox(_WithBBox, resize.RandomResize):
    """`RandomResize`, on an image and its boxes."""
