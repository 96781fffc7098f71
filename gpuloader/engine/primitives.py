"""What ops ask for, as records with named fields. Those here share a pass; `edits.py` has the others.

A primitive acts on the image in each row's last two or three axes, and alike on every index of any axes before.
"""

from dataclasses import dataclass

import numpy as np

from gpuloader.core.passes import Arithmetic, Border, Filter


def per_row(rows: int, *fields: int | np.ndarray) -> np.ndarray:
    """An int64 (rows, fields) table from numbers and vectors."""
    table = np.empty((rows, len(fields)), np.int64)
    for index, field in enumerate(fields):
        table[:, index] = field
    return table


def affine(rows: int, *entries: float | np.ndarray) -> np.ndarray:
    """(rows, 3, 3) matrices on (x, y, 1), from the six entries of their first two lines."""
    matrices = np.zeros((rows, 9))
    for index, entry in enumerate(entries):
        matrices[:, index] = entry
    matrices[:, 8] = 1
    return matrices.reshape(rows, 3, 3)


class Primitive:
    __slots__ = ()


class Move(Primitive):
    """A primitive that moves pixels. Masks get the same one, and boxes and points follow its matrices."""

    __slots__ = ()

    def forward(self, heights: np.ndarray, widths: np.ndarray) -> np.ndarray:
        """(rows, 3, 3): where a point (x, y, 1) of an image of this size goes. (0, 0) is the image's corner."""
        raise NotImplementedError


@dataclass(slots=True)
class Frame(Move):
    """Show a box of each image. What lies outside the image is padding, so this both crops and pads."""

    boxes: np.ndarray  # per_row(top, left, height, width)
    border: Border = Border.CONSTANT
    fill: tuple[int, ...] = (0,)  # one value, or one per channel; a single channel takes the first

    def forward(self, heights: np.ndarray, widths: np.ndarray) -> np.ndarray:
        return affine(len(heights), 1, 0, -self.boxes[:, 1], 0, 1, -self.boxes[:, 0])


@dataclass(slots=True)
class Flip(Move):
    axis: int  # 0 turns upside down, 1 mirrors
    chosen: np.ndarray  # bool (rows,)

    def forward(self, heights: np.ndarray, widths: np.ndarray) -> np.ndarray:
        down, across = self.chosen * (self.axis == 0), self.chosen * (self.axis == 1)
        return affine(len(heights), 1 - 2 * across, 0, across * widths, 0, 1 - 2 * down, down * heights)


@dataclass(slots=True)
class Resample(Move):
    sizes: np.ndarray  # per_row(height, width)
    filter: Filter

    def forward(self, heights: np.ndarray, widths: np.ndarray) -> np.ndarray:
        return affine(len(heights), self.sizes[:, 1] / widths, 0, 0, 0, self.sizes[:, 0] / heights, 0)


@dataclass(frozen=True, slots=True)
class Values(Primitive):
    """Steps in float32, each with one operand or one per channel, and then a cast. With no steps, only the cast."""

    steps: tuple[tuple[Arithmetic, tuple[float, ...]], ...]
    dtype: np.dtype


@dataclass(slots=True)
class Store(Primitive):
    """Put the image's axes in this order, "HWC" or "CHW". An image with no channel axis gains one."""

    axes: str


@dataclass(slots=True)
class Patches(Primitive):
    """Cut the image into equal patches, stacked in row-major order on a new axis before it."""

    grid: tuple[int, int]


@dataclass(slots=True)
class Merge(Primitive):
    """The inverse of `Patches`, on HW or HWC patches."""

    grid: tuple[int, int]
