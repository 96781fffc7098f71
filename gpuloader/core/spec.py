"""What a column means. Sources and `declare` state it, ops carry it on, and the little that is guessed is guessed here.

A spec describes a sample, so it stays the same when rows become batches. The dtype is the column's own.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuloader.core.column import Column

MOST_COLOUR_CHANNELS = 4
IMAGE_NAMES = ("image", "images", "img", "photo", "picture", "frame", "pixels", "pixel_values")
_MOST_GUESSED_CHANNELS = 16


class Role(enum.Enum):
    OTHER = enum.auto()  # nobody has said
    IMAGE = enum.auto()  # pixels, or a file of them
    CONTINUOUS = enum.auto()  # blended like an image but kept exact, as a depth map is
    MASK = enum.auto()  # class ids, or a file of them
    LABEL = enum.auto()  # classes, which torch wants as int64
    BOXES = enum.auto()
    POINTS = enum.auto()
    OUTLINES = enum.auto()  # a polygon for each box


COORDINATES = (Role.BOXES, Role.POINTS, Role.OUTLINES)


@dataclass(frozen=True, slots=True)
class Spec:
    role: Role = Role.OTHER
    axes: str | None = None  # a row's last axes: "HWC", "CHW", "HW", or "" for no image. None until an op needs them
    per: str = ""  # the first axis has an entry for each "object" or "patch"
    fill: int = 0  # of a mask, where its image is padded
    format: str = "xyxy"  # of boxes
    normalized: bool = False  # coordinates are shares of the image's sides
    flip_order: tuple[int, ...] | None = None  # of points
    upright: bool = False  # coordinates are for the photo as shown, not as its file stores it
    white: int = 0  # 255 for uint8 levels that were only cast, and 1 for those that were only divided by that
    permuted: bool = False  # stored as "HWC" for the loader to show as "CHW"
    doubted: bool = False  # "HWC" is only a guess, and "CHW" is as likely

    @property
    def reach(self) -> tuple[bool, bool]:
        """For choosing among the axes of grey and colour rows. "HW" would make a colour image a stack of grey ones."""
        return self.axes != "HW", bool(self.axes)

    def axes_of(self, column: Column) -> str:
        """The axes that are known, else those that every row's shape suggests; none where the rows disagree."""
        if self.axes is not None and len(self.axes) <= column.rank:
            return self.axes
        if column.rank < 2 or self.role in COORDINATES or (self.per == "object" and self.role is not Role.MASK):
            return ""
        if column.rank == 2 or self.per == "object":
            return "HW"
        guesses = {guessed_axes(*shape) for shape in _last_three_sides(column)} or {"HWC"}
        return guesses.pop() if len(guesses) == 1 else ""

    def returned(self, given: Column, made: Column) -> "Spec":
        """The spec of what a user's function made of a column. Its sides, or else channels, are looked for."""
        if self.white:
            return replace(self, white=0).returned(given, made)
        if self.axes and not self.per and made.rank > 2 and given.rank >= len(self.axes):
            fitting = [axes for axes in ("HWC", "CHW") if _sides(made, axes) <= _sides(given, self.axes)]
            if len(fitting) == 1 and (self.axes != "HW" or made.rank != given.rank):
                return replace(self, axes=fitting[0])
        if self.axes not in ("HWC", "CHW") or min(given.rank, made.rank) < 3:
            return self if given.rank == made.rank else replace(self, axes=None)
        here, there = (-1, -3) if self.axes == "HWC" else (-3, -1)
        channels = set(given.shapes[:, here].tolist())
        if channels.issuperset(made.shapes[:, here].tolist()) or made.shapes[:, here].max() <= MOST_COLOUR_CHANNELS:
            return self
        if channels.issuperset(made.shapes[:, there].tolist()):
            return replace(self, axes="CHW" if self.axes == "HWC" else "HWC")
        return replace(self, axes=None)


UNKNOWN = Spec()


def successors(reads: Sequence[str], writes: Sequence[str]) -> dict[str, str]:
    """The result that stands for each input of a function: that of its name, or else the next with a new name.

    Where the counts differ, only the first input is taken to be renamed.
    """
    gone = [name for name in (reads if len(reads) == len(writes) else reads[:1]) if name not in writes]
    renamed = zip(gone, (name for name in writes if name not in reads), strict=False)
    return {name: name for name in reads if name in writes} | dict(renamed)


def _sides(column: Column, axes: str) -> set[tuple[int, int]]:
    place = axes.index("H") - len(axes)
    return set(zip(column.shapes[:, place].tolist(), column.shapes[:, place + 1].tolist(), strict=True))


def _last_three_sides(column: Column) -> list[list[int]]:
    """Of each row, or only of the first where all rows share one shape."""
    return column.shapes[: 1 if column.shapes.strides[0] == 0 else None, -3:].tolist()


def guessed_axes(first: int, middle: int, last: int) -> str:
    """Channels are last, unless that would make the image a thin strip of many of them."""
    many = last > _MOST_GUESSED_CHANNELS and 2 * first <= min(middle, last)
    return "CHW" if many or (first in (1, 3) and min(middle, last) > MOST_COLOUR_CHANNELS) else "HWC"


def are_squares(column: Column) -> bool:
    """Whether every row looks as much like a stack of squares as like an image with many channels last."""
    return all(first != middle == last > MOST_COLOUR_CHANNELS for first, middle, last in _last_three_sides(column))
