"""Ops that bring whole images to a size, keeping their proportions."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.random import Draws
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import Frame, Primitive, per_row
from gpuloader.ops import arguments
from gpuloader.ops.arguments import Check, FillValue, Probability, Size
from gpuloader.ops.base import Op
from gpuloader.ops.resize import Inter, Resampling

_MOST_ZOOM = 64


def scaled_sizes(heights: np.ndarray, widths: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return per_row(len(heights), *np.maximum(np.rint([heights * scales, widths * scales]), 1))


def fitted_sizes(heights: np.ndarray, widths: np.ndarray, height: int, width: int) -> np.ndarray:
    """The largest sizes of these proportions that fit in a box."""
    return scaled_sizes(heights, widths, np.minimum(height / heights, width / widths))


@dataclass(frozen=True)
class LetterBox(Resampling):
    """Resize each image to fit in `size`, keeping its proportions, and pad it equally on both sides.

    Without `enlarge`, a smaller image is only padded.

    >>> LetterBox(4, fill_value=9)(np.ones((1, 2), np.uint8))[:, 0].tolist()
    [9, 1, 1, 9]
    """

    size: Size
    fill_value: FillValue = 114
    _: KW_ONLY
    enlarge: bool = True
    interpolation: Inter = Inter.BILINEAR
    antialias: bool = False

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        (heights, widths), (height, width) = self.image_sizes(images), self.size
        if max(self.fill_value) > 1:
            self.check_levels(images, "fill_value is")
        sizes = fitted_sizes(heights, widths, height, width)
        tall, wide = (sizes if self.enlarge else np.minimum(sizes, per_row(len(images), heights, widths))).T
        box = per_row(len(images), -((height - tall) // 2), -((width - wide) // 2), height, width)
        return [*self.resample(images, heights, tall, wide), Frame(box, fill=self.fill_value)]


@dataclass(frozen=True)
class RandomShortestSize(Resampling):
    """Resize so that the short side is one of `min_size`, drawn for each image, but the long one at most `max_size`.

    >>> RandomShortestSize([4], max_size=6)(np.zeros((10, 20, 3), np.uint8)).shape
    (3, 6, 3)
    """

    min_size: Any
    max_size: Annotated[int | None, Check(checks.integer, 1, arguments.MAX_SIDE)] = None
    interpolation: Inter = Inter.BILINEAR
    _: KW_ONLY
    antialias: bool = False

    needs_equal_sizes = True

    def __post_init__(self) -> None:
        super().__post_init__()
        given = list(self.min_size) if isinstance(self.min_size, range) else self.min_size
        sides = arguments.integers(self.name, "min_size", given, (max(np.size(given), 1),), 1, arguments.MAX_SIDE)
        self.settle(min_size=sides, is_random=len(sides) > 1)

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        heights, widths = self.image_sizes(images)
        short, long = np.minimum(heights, widths), np.maximum(heights, widths)
        sides = np.array(self.min_size)[draws.integers(len(self.min_size))]
        capped = long * sides > (self.max_size or np.inf) * short
        # As in DETR's processor: the side that decides is exact, a capped short side is rounded, a long one cut.
        new_short = np.where(capped, np.rint(short * (self.max_size or 0) / long).clip(1), sides)
        new_long = np.where(capped, self.max_size or 0, long * sides // short)
        tall = heights > widths
        return self.resample(images, heights, np.where(tall, new_long, new_short), np.where(tall, new_short, new_long))


@dataclass(frozen=True)
class RandomZoomOut(Op):
    """With probability `prob`, put the image anywhere on a canvas whose sides are `side_range` times as long.

    >>> RandomZoomOut(side_range=(2, 2), prob=1)(np.ones((3, 4), np.uint8)).shape
    (6, 8)
    """

    fill_value: FillValue = 0
    side_range: Annotated[Any, Check(arguments.interval, 1, _MOST_ZOOM)] = (1.0, 4.0)
    prob: Probability = 0.5

    is_random = needs_equal_sizes = True

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        heights, widths = self.image_sizes(images)
        zoom = np.where(draws.uniform() < self.prob, draws.uniform(*self.side_range), 1)
        tall, wide = (heights * zoom).astype(np.int64), (widths * zoom).astype(np.int64)
        tops, lefts = draws.integers(tall - heights + 1), draws.integers(wide - widths + 1)
        return [Frame(per_row(len(images), -tops, -lefts, tall, wide), fill=self.fill_value)]
