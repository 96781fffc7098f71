"""Sizes, crops and resizes, rounded as torchvision and timm round them."""

from dataclasses import dataclass

import numpy as np
import PIL

from gpuloader.core.passes import Border, Filter
from gpuloader.core.random import Draws
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import Frame, Primitive, Resample, per_row
from gpuloader.ops.base import Op
from gpuloader.ops.resize import random_boxes

Pair = tuple[float, float]
_ATTEMPTS = 10
# Earlier ones always resize across first, and cut the fraction off a blend instead of rounding it.
IS_PILLOW_13 = int(PIL.__version__.partition(".")[0]) >= 13


@dataclass(frozen=True)
class _Resizing(Op):
    filter: Filter

    resamples = True

    def resample(self, images: Draft, heights: int | np.ndarray, widths: int | np.ndarray) -> Resample:
        sizes = per_row(len(images), heights, widths)
        self.refuse(sizes.min(axis=1) < 1, lambda row: f"the size {sizes[row].tolist()} has no pixels. Make it larger.")
        return Resample(sizes, self.filter)


@dataclass(frozen=True)
class Resize(_Resizing):
    size: tuple[int, ...]  # (height, width), or the short side, or nothing
    max_size: int | None = None  # of the long side

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        heights, widths = self.image_sizes(images)
        if len(self.size) == 2:
            return self._in_order(images, *self.size)
        short, long = np.minimum(heights, widths), np.maximum(heights, widths)
        if self.size:
            short, long = np.full(len(images), self.size[0]), self.size[0] * long // short
        if self.max_size:
            bound = long > self.max_size * bool(self.size)
            short, long = np.where(bound, self.max_size * short // long, short), np.where(bound, self.max_size, long)
        tall = widths <= heights
        return self._in_order(images, np.where(tall, long, short), np.where(tall, short, long))

    def _in_order(self, images: Draft, heights: int | np.ndarray, widths: int | np.ndarray) -> list[Primitive]:
        """The bicubic is clipped between the axes, so it matters that a pass may go down first."""
        lost, whole = images.heights - heights, self.resample(images, heights, widths)
        matters = self.filter == Filter.CUBIC_ANTIALIASED and images.dtype == np.uint8 and not IS_PILLOW_13
        if matters and (lost > 2 * np.maximum(images.widths - widths, 0)).any():
            return [self.resample(images, images.heights, widths), whole]
        return [whole]


@dataclass(frozen=True)
class ResizeKeepRatio(_Resizing):
    size: tuple[int, ...]
    longest: float  # 0 fits the short side and 1 the long one
    scale_prob: float
    scale: Pair
    scales_area: bool
    aspect_prob: float
    aspect: Pair

    needs_equal_sizes = True

    def __post_init__(self) -> None:
        self.settle(is_random=bool(self.scale_prob or self.aspect_prob))

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        heights, widths = self.image_sizes(images)
        down, across = heights / self.size[0], widths / self.size[1]
        ratios = np.maximum(down, across) * self.longest + np.minimum(down, across) * (1 - self.longest)
        scales = draws.uniform(*self.scale) ** (-0.5 if self.scales_area else 1)
        scales = np.where(draws.uniform() < self.scale_prob, scales, 1)
        aspects = np.where(draws.uniform() < self.aspect_prob, np.exp(draws.uniform(*np.log(self.aspect)) / 2), 1)
        sides = heights * (scales / aspects) / ratios, widths * (scales * aspects) / ratios
        return [self.resample(images, *map(np.rint, sides))]


@dataclass(frozen=True)
class RandomResizedCrop(_Resizing):
    size: tuple[int, ...]
    scale: Pair
    ratio: Pair

    is_random = needs_equal_sizes = True

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        boxes = random_boxes(draws.keys, *self.image_sizes(images), self.scale, self.ratio, _ATTEMPTS, True)
        return [Frame(boxes), self.resample(images, *self.size)]


@dataclass(frozen=True)
class CenterCrop(Op):
    """An image that is too small is padded, by any amount."""

    size: tuple[int, ...]
    border: Border = Border.CONSTANT
    fill: tuple[int, ...] = (0,)

    def start(self, spare: np.ndarray, draws: Draws) -> np.ndarray:
        return np.where(spare < 0, -(-spare // 2), np.rint(spare / 2))

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        starts = [
            self.start(sides - side, draws) for sides, side in zip(self.image_sizes(images), self.size, strict=True)
        ]
        return [Frame(per_row(len(images), *starts, *self.size), self.border, self.fill)]


class RandomCropOrPad(CenterCrop):
    is_random = needs_equal_sizes = True

    def start(self, spare: np.ndarray, draws: Draws) -> np.ndarray:
        return draws.integers(abs(spare) + 1) * np.sign(spare)


@dataclass(frozen=True)
class TrimBorder(Op):
    pixels: int

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        heights, widths = (sides - 2 * self.pixels for sides in self.image_sizes(images))
        self.refuse(np.minimum(heights, widths) < 1, lambda row: "nothing is left of the image. Trim less.")
        return [Frame(per_row(len(images), self.pixels, self.pixels, heights, widths))]
