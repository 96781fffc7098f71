"""A plan: the work that ops were lowered to, as data. Making one touches no memory.

Each piece of work stands for the data of the column that it will write, so a plan is known by its last columns.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from gpuloader.core.column import Column, DeviceData, packed_offsets
from gpuloader.core.edits import Edits
from gpuloader.core.passes import Pass
from gpuloader.engine.values import Chain


@dataclass(eq=False, kw_only=True)
class Work:
    inputs: tuple[Column, ...]
    shapes: np.ndarray
    dtype: np.dtype
    ops: tuple[str, ...] = ()  # the names of those that asked for it
    edits: tuple[Edits, ...] = ()  # run in place on what it has written
    edit_ops: tuple[str, ...] = ()
    size: int = 0
    written: np.ndarray | DeviceData | None = field(default=None, repr=False)  # set once it has run

    def column(self) -> Column:
        offsets, self.size = packed_offsets(self.shapes)
        return Column(cast(DeviceData, self), offsets, self.shapes)

    def lines(self) -> list[str]:
        """One for each time that the pixels are gone through."""
        return [" + ".join(names) for names in (self.ops, self.edit_ops) if names]


@dataclass(eq=False)
class Decoding(Work):
    """A pass on files, of which only the pixels that it reads are decoded."""

    fused: Pass


@dataclass(eq=False)
class Passes(Work):
    """A pass for each count of channels, with the rows that have it; None is all."""

    fused: list[tuple[Pass, np.ndarray | None]]
    frames: np.ndarray | None = None  # the images in each row, where rows have axes before their image's


@dataclass(eq=False)
class OnNumbers(Passes):
    """Arithmetic on rows that are no images. Those on the host stay there."""

    chain: Chain = ()


@dataclass(eq=False)
class Rewriting(Work):
    """One edit for each row, where rows change size or read one another."""

    edit: Edits


@dataclass(eq=False)
class Copying(Work):
    """Each row of each input goes to its offset. With no offsets, the one input is packed."""

    offsets: tuple[np.ndarray, ...] = ()


@dataclass(eq=False)
class Collage(Work):
    """Rows of the input, laid on canvases of one size."""

    tiles: np.ndarray  # (rows, tiles, 5): each one's row in the input, and its top, left, height and width
    fill: np.ndarray  # one pixel
    windows: np.ndarray | None = None  # where only a box of each canvas is ever read, no more is written


def regrouped(pieces: Column, shapes: np.ndarray) -> Column:
    """Rows of these shapes, filled by the rows of `pieces` in turn."""
    return Copying((packed_offsets(pieces.shapes)[0],), inputs=(pieces,), shapes=shapes, dtype=pieces.dtype).column()


def work_for(columns: Iterable[Column]) -> list[Work]:
    """What must run, in order, before these columns are written."""
    found: dict[Work, None] = {}
    for column in columns:
        if isinstance(work := column.data, Work) and work.written is None and work not in found:
            found |= dict.fromkeys([*work_for(work.inputs), work])
    return list(found)
