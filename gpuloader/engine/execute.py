"""Running a plan on a workspace.

`Executor.run` takes columns whose `data` is still a `plan.Work`, and runs that work after the work of its inputs. For
each, `_write` takes memory from the workspace, has the back end decode, run a pass or copy into it, and then runs the
work's edits in place. On a GPU these calls only queue the work.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from gpuloader.backends.base import Workspace
from gpuloader.core import gather
from gpuloader.core.column import BFLOAT16, Column, DeviceData, split_rows
from gpuloader.core.edits import LAST_IN_PLACE, Edits, Kind
from gpuloader.core.errors import BadRows
from gpuloader.core.passes import Pass
from gpuloader.engine import geometry, plan, values
from gpuloader.engine.primitives import per_row
from gpuloader.native import jit


class TooLarge(Exception):
    """A plan needs a temporary column that is `times` as large as allowed, rounded up. None of it has run."""

    def __init__(self, times: int) -> None:
        self.times = times


@dataclass(slots=True)
class Executor:
    workspace: Workspace
    limit_bytes: int | None = None  # of one temporary column
    decoding: Callable[[], AbstractContextManager[None]] = nullcontext  # entered around each decode
    lines: list[str] | None = None  # collects what has run, for `explain()`

    def run(self, columns: Sequence[Column], temporary: bool = True) -> list[Column]:
        """The columns, written. Unless `temporary`, the workspace can deliver them without a copy."""
        works = plan.work_for(columns)
        delivered = () if temporary else [id(column.data) for column in columns]
        if self.limit_bytes:
            # Edits that move pixels need a second buffer.
            sizes = [work.size * work.dtype.itemsize for work in works if work.edits or id(work) not in delivered]
            if max(sizes, default=0) > self.limit_bytes:
                raise TooLarge(max(sizes) // self.limit_bytes + 1)
        while works:  # each is let go once it has run, and with it the memory of its inputs
            work = works.pop(0)
            self.note(*work.lines() if self.lines is not None else ())
            work.written = self._write(work, list(map(_written, work.inputs)), id(work) not in delivered)
            work.inputs = ()
        return list(map(_written, columns))

    def on_host(self, column: Column) -> Column:
        """The column's values now, for an op that cannot be planned without them."""
        return self.workspace.to_host(self.run([column])[0])

    def note(self, *lines: str) -> None:
        if self.lines is not None:
            self.lines += lines

    def _write(self, work: plan.Work, sources: list[Column], temporary: bool) -> np.ndarray | DeviceData:
        workspace, source = self.workspace, sources[0]
        if isinstance(work, plan.OnNumbers) and not source.on_device:
            return values.evaluate(work.chain, gather.flat_values(source))
        out = workspace.empty(work.shapes, work.dtype, temporary)
        match work:
            case plan.Decoding():
                self._on_files(work.fused, source, out)
            case plan.Passes():
                for fused, rows in work.fused:
                    if rows is None:
                        self._on_pixels(fused, source, out, work.frames)
                    else:
                        frames = None if work.frames is None else work.frames[rows]
                        self._on_pixels(fused.take(rows), source.take(rows), out.take(rows), frames)
            case plan.Rewriting() if out.data.size:
                workspace.edit(work.edit, source, out)
            case plan.Copying():
                for source, offsets in zip(sources, work.offsets or [out.offsets], strict=True):
                    workspace.copy(source, Column(out.data, offsets, source.shapes))
            case plan.Collage():
                self._lay_out(work, source, out)
        if work.edits and out.data.size:
            self._edit_in_place(work.edits, out)
        return out.data

    def _on_files(self, fused: Pass, encoded: Column, out: Column) -> None:
        """Decode just the pixels that the pass reads, as many rows at a time as fit, and run it on them."""
        workspace, windows = self.workspace, geometry.narrow_to_windows(fused)
        reasons: dict[int, str] = {}
        only_decodes = out.dtype == np.uint8 and geometry.only_copies(fused, windows)
        for rows in _runs_within(workspace.decode_cost(encoded, windows), workspace.scratch_limit_bytes):
            whole = rows.stop - rows.start == len(out)
            files, target = (encoded, out) if whole else (encoded.take(rows), out.take(rows))
            try:
                with workspace.scratch():
                    with self.decoding():
                        pixels = workspace.decode(files, windows[rows], target if only_decodes else None)
                    if not only_decodes:
                        workspace.run_pass(fused if whole else fused.take(rows), pixels, target)
                    del pixels
            except BadRows as bad:
                reasons |= bad.among(range(rows.start, rows.stop)).reasons
        if reasons:
            raise BadRows(reasons, damaged=True)

    def _on_pixels(self, fused: Pass, source: Column, out: Column, frames: np.ndarray | None) -> None:
        if frames is not None:
            fused = fused.take(np.repeat(np.arange(len(frames)), frames))
            source, out = split_rows(source, frames), split_rows(out, frames)
        if source.dtype == BFLOAT16:
            fused = replace(fused, fill=None if fused.fill is None else fused.fill.view(np.uint16))
            source, out = _as_bits(source), _as_bits(out)
        if len(source):
            self.workspace.run_pass(fused, source, out)

    def _lay_out(self, work: plan.Collage, source: Column, out: Column) -> None:
        """A line of a canvas is runs of the tiles' lines and of the fill, so this is all copying."""
        height, width = work.shapes[0, :2].tolist()
        windows = per_row(len(out), 0, 0, height, width) if work.windows is None else work.windows
        arrays = work.tiles, windows, np.ascontiguousarray(source.offsets), out.offsets
        runs = _runs_of_lines(*arrays, width, len(work.fill))
        for data, table in zip((source.data, np.tile(work.fill, width)), runs, strict=True):
            if len(table):
                starts, targets, sizes = np.ascontiguousarray(table.T)
                self.workspace.copy(Column(data, starts, sizes[:, None]), Column(out.data, targets, sizes[:, None]))

    def _edit_in_place(self, pending: Sequence[Edits], images: Column) -> None:
        scheduled, moves = in_turns(pending, len(images))
        if len(scheduled.records):
            with self.workspace.scratch():
                spare = self.workspace.empty(images.shapes, images.dtype, temporary=True) if moves else images
                self.workspace.edit(scheduled, images, spare)


def in_turns(pending: Sequence[Edits], rows: int) -> tuple[Edits, bool]:
    """Several ops' edits as one, where each row goes through just its own; and whether they need a spare buffer."""
    # As bytes, because joining records compares their dtypes field by field.
    joined = bytearray().join(edits.records.tobytes() for edits in pending)
    data, starts = b"", []
    for edits in pending:
        starts.append((len(edits.records), len(data)))
        data += edits.data + bytes(-len(edits.data) % 8)
    scheduled, moves = _schedule(np.frombuffer(joined, pending[0].records.dtype), np.array(starts), rows)
    return Edits(scheduled, data), moves


def _written(column: Column) -> Column:
    if not isinstance(column.data, plan.Work):
        return column
    assert column.data.written is not None
    return Column(column.data.written, column.offsets, column.shapes)


def _runs_within(costs: np.ndarray, limit: int) -> Iterator[slice]:
    """Runs of rows that each cost at most `limit`, or are one row."""
    if costs.sum() <= limit:
        yield slice(0, len(costs))
        return
    totals, start = costs.cumsum(), 0
    while start < len(costs):
        stop = max(int(np.searchsorted(totals, totals[start] - costs[start] + limit, "right")), start + 1)
        yield slice(start, stop)
        start = stop


def _as_bits(column: Column) -> Column:
    data, bits = column.data, np.dtype(np.uint16)
    viewed = replace(data, dtype=bits) if isinstance(data, DeviceData) else column.host.view(bits)
    return Column(viewed, column.offsets, column.shapes)


@jit()
def _runs_of_lines(
    tiles: np.ndarray, windows: np.ndarray, sources: np.ndarray, targets: np.ndarray, width: int, channels: int
) -> tuple[np.ndarray, np.ndarray]:
    """The start, target and size in elements of each run to copy from the tiles, and of each to fill."""
    most = (tiles.shape[1] + 1) * windows[:, 2].sum()
    runs, counts = np.empty((2, most, 3), np.int64), np.zeros(2, np.int64)
    for row in range(len(tiles)):
        right = windows[row, 1] + windows[row, 3]
        for y in range(windows[row, 0], windows[row, 0] + windows[row, 2]):
            done, line = windows[row, 1], targets[row] + y * width * channels
            for number in range(tiles.shape[1] + 1):
                start, first, end = 0, right, right
                if number < tiles.shape[1]:
                    tile = tiles[row, number]
                    first, end = max(tile[2], done), min(tile[2] + tile[4], right)
                    if first >= end or not tile[1] <= y < tile[1] + tile[3]:
                        continue
                    start = sources[tile[0]] + ((y - tile[1]) * tile[4] + first - tile[2]) * channels
                for kind, (at, low, high) in enumerate(((start, first, end), (0, done, first))):
                    if low < high:
                        run = runs[kind, counts[kind]]
                        run[0], run[1], run[2] = at, line + low * channels, (high - low) * channels
                        counts[kind] += 1
                done = end
    return runs[0, : counts[0]], runs[1, : counts[1]]


@jit()
def _schedule(records: np.ndarray, groups: np.ndarray, rows: int) -> tuple[np.ndarray, bool]:
    """The records that do something, by row, and whether any moves. Rows end in the buffer where they began.

    `groups` has the length of each run of records, and where its data starts.
    """
    counts, buffers, starts = np.zeros(rows, np.int64), np.zeros(rows, np.int64), np.zeros(rows + 1, np.int64)
    moves, first = False, 0
    for group in range(len(groups)):
        for edit in records[first : first + groups[group, 0]]:
            if edit.kind != Kind.NOTHING:
                edit.round, edit.reads, edit.data = counts[edit.row], buffers[edit.row], edit.data + groups[group, 1]
                counts[edit.row] += 1
                if edit.kind > LAST_IN_PLACE:
                    buffers[edit.row] ^= 1
                    moves = True
        first += groups[group, 0]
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
