"""What ops ask for, as plain records, and which of them can share a pass.

A primitive acts on the image in each row's last two or three axes, and alike on every index of any axes before.
"""

import abc
import enum
from dataclasses import dataclass

import numpy as np

from gpuloader.backends.base import Workspace
from gpuloader.core.column import Column
from gpuloader.core.edits import Edits
from gpuloader.core.passes import Arithmetic, Border, Filter


class Slot(enum.IntEnum):
    """The part of a pass that a primitive fills."""

    DECODE = enum.auto()
    WINDOW = enum.auto()  # crops and flips
    RESAMPLE = enum.auto()
    PAD = enum.auto()
    VALUES = enum.auto()
    LAYOUT = enum.auto()
    PATCHES = enum.auto()
    WHOLE = enum.auto()  # a pass to itself


# A primitive starts a new pass if the current one has filled any of these slots.
BLOCKED_BY = {
    Slot.DECODE: set(Slot),
    Slot.WINDOW: {Slot.PATCHES, Slot.WHOLE},
    Slot.RESAMPLE: {Slot.RESAMPLE, Slot.PAD, Slot.VALUES, Slot.PATCHES, Slot.WHOLE},
    Slot.PAD: {Slot.PAD, Slot.VALUES, Slot.PATCHES, Slot.WHOLE},
    Slot.VALUES: {Slot.WHOLE},
    Slot.LAYOUT: {Slot.WHOLE},
    Slot.PATCHES: {Slot.PATCHES, Slot.WHOLE},
    Slot.WHOLE: set(Slot),
}


def per_row(rows: int, *fields: int | np.ndarray) -> np.ndarray:
    """An int64 (rows, fields) table from numbers and vectors."""
    table = np.empty((rows, len(fields)), np.int64)
    for index, field in enumerate(fields):
        table[:, index] = field
    return table


@dataclass(slots=True)
class Frame:
    """Show a box of each image. What lies outside the image is padding, so this both crops and pads."""

    boxes: np.ndarray  # per_row(top, left, height, width)
    border: Border = Border.CONSTANT
    fill: tuple[int, ...] = (0,)  # one value, or one per channel; a single channel takes the first


@dataclass(slots=True)
class Flip:
    axis: int  # 0 turns upside down, 1 mirrors
    chosen: np.ndarray  # bool (rows,)


@dataclass(slots=True)
class Resample:
    sizes: np.ndarray  # per_row(height, width)
    filter: Filter


@dataclass(frozen=True, slots=True)
class Values:
    """Steps in float32, each with one operand or one per channel, and then a cast. With no steps, only the cast."""

    steps: tuple[tuple[Arithmetic, tuple[float, ...]], ...]
    dtype: np.dtype


@dataclass(slots=True)
class Store:
    """Put the image's axes in this order, "HWC" or "CHW". An image with no channel axis gains one."""

    layout: str


@dataclass(slots=True)
class Patches:
    """Cut the image into equal patches, stacked in row-major order on a new axis before it."""

    grid: tuple[int, int]


class Kernel(abc.ABC):
    """A primitive that fuses with nothing. `run` calls the `Workspace` method that each back end implements."""

    def result(self, shapes: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.dtype]:
        """The shapes and dtype that come out when these go in."""
        return shapes, dtype

    @abc.abstractmethod
    def run(self, workspace: Workspace, source: Column, out: Column) -> None:
        """Write each row of `source` to the same row of `out`."""


Primitive = Frame | Flip | Resample | Values | Store | Patches | Kernel | Edits
