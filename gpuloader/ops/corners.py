"""The crops of test-time augmentation: an image's corners and its middle, each in a column of its own."""

from dataclasses import dataclass

import numpy as np

from gpuloader.core.random import Draws
from gpuloader.engine import annotations
from gpuloader.engine.chain import Context
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import Flip, Frame, per_row
from gpuloader.ops.arguments import Size
from gpuloader.ops.base import Op

# Down and across, as shares of the room that a crop leaves.
_PLACES = ((0, 0), (0, 1), (1, 0), (1, 1), (0.5, 0.5))


@dataclass(frozen=True)
class FiveCrop(Op):
    """Five crops of `size`, as five columns: top left, top right, bottom left, bottom right and middle.

    >>> [crop.item() for crop in FiveCrop(1)(np.arange(9).reshape(3, 3))]
    [0, 2, 6, 8, 4]
    """

    size: Size

    keeps_pil = True

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        return [self._cropped(column.branch(), *place) for place in _PLACES for column in columns]

    def _cropped(self, images: Draft, down: float, across: float) -> Draft:
        (heights, widths), (height, width) = self.image_sizes(images), self.size
        self.refuse(
            (heights < height) | (widths < width),
            lambda row: (
                f"a {height}x{width} crop does not fit in the {heights[row]}x{widths[row]} image. Resize it first."
            ),
        )
        tops, lefts = np.rint([down * (heights - height), across * (widths - width)])
        annotations.add(images, Frame(per_row(len(images), tops, lefts, height, width)), self.name)
        return images


@dataclass(frozen=True)
class TenCrop(FiveCrop):
    """`FiveCrop` of the image, and then of it mirrored, or with `use_vertical_flip` upside down."""

    use_vertical_flip: bool = False

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        crops = super().apply(columns, draws, context)
        for column in columns:
            annotations.add(column, Flip(int(not self.use_vertical_flip), np.ones(len(column), bool)), self.name)
        return crops + super().apply(columns, draws, context)
