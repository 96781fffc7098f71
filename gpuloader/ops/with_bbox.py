"""MindSpore's spellings of ops on an image and its boxes, which are (x, y, width, height) unless declared otherwise."""

from gpuloader.core.errors import UsageError
from gpuloader.core.random import Draws
from gpuloader.core.spec import Role, Spec
from gpuloader.engine import annotations, attaching
from gpuloader.engine.chain import Context
from gpuloader.engine.draft import Draft
from gpuloader.ops import crop, resize
from gpuloader.ops.base import Op

_XYWH = Spec(Role.BOXES, per="object", format="xywh")


class _WithBBox(Op):
    resamples = False  # the second column is known to be no mask
    keeps_pil = False

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        images, *others = columns
        if annotations.boxes_of(images):
            return super().apply(columns, draws, context)
        if len(others) != 1:
            raise UsageError(f"{self.name} takes two columns: the image, and then its boxes.")
        (given,), attached = others, images.annotations
        spec = given.spec if given.role is Role.BOXES else _XYWH
        boxes = attaching.annotation("bbox", context.executor.on_host(given.column()), spec, context.executor)
        counts, images.annotations = boxes.shapes[:, 0], attached | {"\0": boxes}
        (images,) = super().apply([images], draws, context)
        boxes = images.annotations.pop("\0")
        # Nobody has said which other columns have an entry for each box, so none may be lost.
        self.refuse(
            (boxes.shapes[:, 0] != counts) & (boxes.shapes[:, 1] == 4),
            lambda row: (
                "a box has left the image, and its label would stay behind. Put the labels in a fifth value of each "
                "box, or declare(bbox=ds.Boxes('xywh', fields=[...]))."
            ),
        )
        return [images, given.holding(boxes.column())]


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
