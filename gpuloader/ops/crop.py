"""Crops, padding and flips: ops that move pixels and blend none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np

from gpuloader.core.passes import Border
from gpuloader.core.random import Draws
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import Flip, Frame, Primitive, per_row
from gpuloader.ops import arguments
from gpuloader.ops.arguments import Check, FillValue, Probability, Size
from gpuloader.ops.base import Op

_LEAST_MISTAKEN_SIDE = 64  # of an oblong crop, such as (256, 128)
_LEAST_MISTAKEN_PADDING = 16


def fitting_box(op: Op, images: Draft, *box: int) -> np.ndarray:
    """One (top, left, height, width) for each image, which must hold it."""
    (heights, widths), (top, left, height, width) = op.image_sizes(images), box
    op.refuse(
        (heights < top + height) | (widths < left + width),
        lambda row: (
            f"a {height}x{width} box at ({top}, {left}) does not fit in the {heights[row]}x{widths[row]} image. "
            "Resize or Pad it first."
        ),
    )
    return per_row(len(images), *box)


@dataclass(frozen=True)
class Crop(Op):
    """Cut out the box of `size` (height, width) whose corner is at `coordinates` (top, left).

    >>> Crop((1, 0), (1, 2))(np.uint8([[1, 2, 3], [4, 5, 6]])).tolist()
    [[4, 5]]
    """

    coordinates: Annotated[Sequence[int], Check(arguments.integers, (2,), 0, arguments.MAX_SIDE)]
    size: Size

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        return [Frame(fitting_box(self, images, *self.coordinates, *self.size))]


@dataclass(frozen=True)
class CenterCrop(Op):
    """Cut out the middle of each image. One that is too small is padded with zeros, by under 3 times its side.

    >>> CenterCrop((1, 2))(np.uint8([[1, 2, 3, 4, 5]])).tolist()
    [[2, 3]]
    """

    size: Size

    keeps_pil = True

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        heights, widths = self.image_sizes(images)
        height, width = self.size
        self.refuse(
            (heights <= height // 4) | (widths <= width // 4),
            lambda row: (
                f"a {height}x{width} crop of the {heights[row]}x{widths[row]} image would be mostly padding. "
                "Resize it first."
            ),
        )
        spare = heights - height, widths - width
        tops, lefts = (np.rint(room / 2) if self.on_pil else room >> 1 for room in spare)
        return [Frame(per_row(len(images), tops, lefts, height, width))]


class _Padding(Op):
    fill_value: Any
    padding_mode: Border

    keeps_pil = True

    def _frame(self, images: Draft, *box: int | np.ndarray) -> Frame:
        if len(self.fill_value) > 1 and self.padding_mode == Border.CONSTANT and not images.is_mask:
            channels = images.channels
            self.refuse(
                (channels != 1) & (channels != 3),
                lambda row: f"fill_value {self.fill_value} does not suit {channels[row]} channels. Give one integer.",
            )
        return Frame(per_row(len(images), *box), self.padding_mode, self.fill_value)


@dataclass(frozen=True)
class Pad(_Padding):
    """Add a border: one width, (left and right, top and bottom), or (left, top, right, bottom).

    >>> Pad((1, 0), fill_value=9)(np.uint8([[1, 2]])).tolist()
    [[9, 1, 2, 9]]
    """

    padding: Annotated[Any, Check(arguments.padding)]
    fill_value: FillValue = 0
    padding_mode: Border = Border.CONSTANT

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        heights, widths = self.image_sizes(images)
        left, top, right, bottom = self.padding
        return [self._frame(images, -top, -left, heights + (top + bottom), widths + (left + right))]


@dataclass(frozen=True)
class PadToSize(_Padding):
    """Pad to `size`, with the image's corner at `offset`, (top, left), or else with the image in the middle.

    >>> PadToSize((1, 5), fill_value=9)(np.uint8([[1, 2]])).tolist()
    [[9, 1, 2, 9, 9]]
    """

    size: Size
    offset: Annotated[Any, Check(arguments.integers, (0, 1, 2), 0, arguments.MAX_SIDE)] = None
    fill_value: FillValue = 0
    padding_mode: Border = Border.CONSTANT

    keeps_pil = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle(offset=(self.offset[0], self.offset[-1]) if self.offset else None)

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        (heights, widths), (height, width) = self.image_sizes(images), self.size
        top, left = self.offset or (0, 0)
        self.refuse(
            (top + heights > height) | (left + widths > width),
            lambda row: (
                f"the {heights[row]}x{widths[row]} image does not fit in {height}x{width}"
                f"{f' at {self.offset}' if self.offset else ''}. Resize or crop it first."
            ),
        )
        tops, lefts = self.offset or ((height - heights) // 2, (width - widths) // 2)
        return [self._frame(images, -tops, -lefts, height, width)]


@dataclass(frozen=True)
class RandomCrop(_Padding):
    """Pad as `Pad` does, then cut out a box of `size` at any place where it fits.

    `pad_if_needed` adds an image's whole shortfall to both of its sides.

    >>> RandomCrop(4, padding=2)(np.ones((4, 4, 3), np.uint8)).shape
    (4, 4, 3)
    """

    size: Size
    padding: Any = None
    pad_if_needed: bool = False
    fill_value: FillValue = 0
    padding_mode: Border = Border.CONSTANT

    is_random = needs_equal_sizes = True

    def __post_init__(self) -> None:
        sides = self.size, self.padding
        super().__post_init__()
        least = max(min(self.size[0], _LEAST_MISTAKEN_SIDE), self.size[0] // 2, _LEAST_MISTAKEN_PADDING)
        if all(isinstance(each, int) for each in sides) and self.padding >= least:
            raise ValueError(
                f"{self.name}: the second argument is the padding, and with {self.padding} a crop may be mostly that. "
                f"For a height and a width, write {self.name}({sides}); if it is meant, write padding=[{self.padding}]."
            )
        self.settle(padding=arguments.padding(self.name, "padding", 0 if self.padding is None else self.padding))

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        heights, widths = self.image_sizes(images)
        (height, width), (left, top, right, bottom) = self.size, self.padding
        heights, widths = heights + (top + bottom), widths + (left + right)
        spare_y, spare_x = heights - height, widths - width
        short = np.minimum(spare_y, spare_x) < 0
        if not self.pad_if_needed:
            self.refuse(
                short,
                lambda row: (
                    f"a {height}x{width} crop does not fit in the {heights[row]}x{widths[row]} image"
                    f"{' (padding included)' if any(self.padding) else ''}. Resize it first, or set pad_if_needed=True."
                ),
            )
        elif short.any() or images.annotations:  # coordinates are rounded alike, whatever the other rows need
            tops = draws.integers(abs(spare_y) + 1) + np.minimum(spare_y, 0)
            lefts = draws.integers(abs(spare_x) + 1) + np.minimum(spare_x, 0)
            # Two frames, because a reflected border is reflected again.
            return [self._frame(images, -top, -left, heights, widths), self._frame(images, tops, lefts, height, width)]
        tops, lefts = draws.integers(spare_y + 1) - top, draws.integers(spare_x + 1) - left
        return [self._frame(images, tops, lefts, height, width)]


@dataclass(frozen=True)
class _Flip(Op):
    axis: ClassVar[int]

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        self.image_sizes(images)
        return [Flip(self.axis, self._choose(draws))]

    def _choose(self, draws: Draws) -> np.ndarray:
        return np.ones(len(draws), bool)


@dataclass(frozen=True)
class _RandomFlip(_Flip):
    prob: Probability = 0.5

    is_random = keeps_pil = True

    def _choose(self, draws: Draws) -> np.ndarray:
        return draws.uniforms(1)[:, 0] < self.prob


class HorizontalFlip(_Flip):
    """Mirror each image.

    >>> HorizontalFlip()(np.uint8([[1, 2]])).tolist()
    [[2, 1]]
    """

    axis = 1


class VerticalFlip(_Flip):
    """Turn each image upside down.

    >>> VerticalFlip()(np.uint8([[1], [2]])).tolist()
    [[2], [1]]
    """

    axis = 0


class RandomHorizontalFlip(_RandomFlip):
    """Mirror each image with probability `prob`.

    >>> RandomHorizontalFlip(1.0)(np.uint8([[1, 2]])).tolist()
    [[2, 1]]
    """

    axis = 1


class RandomVerticalFlip(_RandomFlip):
    """Turn each image upside down with probability `prob`.

    >>> RandomVerticalFlip(1.0)(np.uint8([[1], [2]])).tolist()
    [[2], [1]]
    """

    axis = 0
