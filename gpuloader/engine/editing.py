"""Running the edits that ops have asked for. However many ops there were, each row goes through just its own."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuloader.backends.base import Workspace
from gpuloader.core.column import Column
from gpuloader.core.edits import LAST_IN_PLACE, Edits, Kind
from gpuloader.engine.primitives import Kernel
from gpuloader.native import jit


@dataclass(frozen=True, eq=False)
class Rewrite(Kernel):
    """One moving edit for each row, in order, where a row changes size or reads another."""

    edits: Edits
    shapes: np.ndarray

    def result(self, shapes: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.dtype]:
        return self.shapes, dtype

    def run(self, workspace: Workspace, source: Column, out: Column) -> None:
        if len(out):
            workspace.edit(self.edits, source, out)


def run_in_place(workspace: Workspace, pending: Sequence[Edits], images: Column) -> None:
    """Change `images`, which is from `workspace.empty`."""
    data = b""
    # As bytes, because joining records compares their dtypes field by field.
    records = np.frombuffer(bytearray().join(edits.records.tobytes() for edits in pending), pending[0].records.dtype)
    start = 0
    for edits in pending:
        records["data"][start : start + len(edits.records)] += len(data)
        data += edits.data + bytes(-len(edits.data) % 8)
        start += len(edits.records)
    scheduled, moves = _schedule(records, len(images))
    if len(scheduled):
        with workspace.scratch():
            spare = workspace.empty(images.shapes, images.dtype, temporary=True) if moves else images
            workspace.edit(Edits(scheduled, data), images, spare)


@jit()
def _schedule(records: np.ndarray, rows: int) -> tuple[np.ndarray, bool]:
    """The records that do something, by row, and whether any moves. Rows end in the buffer where they began."""
    counts, buffers, starts = np.zeros(rows, np.int64), np.zeros(rows, np.int64), np.zeros(rows + 1, np.int64)
    moves = False
    for edit in records:
        if edit.kind != Kind.NOTHING:
            edit.round, edit.reads = counts[edit.row], buffers[edit.row]
            counts[edit.row] += 1
            if edit.kind > LAST_IN_PLACE:
                buffers[edit.row] ^= 1
                moves = True
    for row in range(rows):
        starts[row + 1] = starts[row] + counts[row] + buffers[row]
    scheduled = np.empty(starts[rows], records.dtype)
    for edit in records:
        if edit.kind != Kind.NOTHING:
            place = starts[edit.row] + edit.round
            scheduled[place] = edit
            if edit.round == counts[edit.row] - 1 and buffers[edit.row]:
                scheduled[place + 1] = edit
                copy = scheduled[place + 1]
                copy.kind, copy.round, copy.reads = Kind.PASTE.value, edit.round + 1, 1
                copy.box[2] = 0
    return scheduled, moves
