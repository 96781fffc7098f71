"""Running one fused pass on a workspace, whatever form the rows have."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuloader.backends.base import Workspace
from gpuloader.core.column import BFLOAT16, Column, DeviceData, split_offsets
from gpuloader.core.errors import BadRows
from gpuloader.core.passes import Filter, Pass
from gpuloader.engine import geometry

# Source pixels that a filter reads beyond an output pixel's own footprint, with one to spare for rounding.
_REACH = {
    Filter.NONE: 0,
    Filter.NEAREST: 1,
    Filter.LINEAR: 2,
    Filter.CUBIC: 3,
    Filter.AREA: 2,
    Filter.LANCZOS: 5,
    Filter.LINEAR_ANTIALIASED: 2,
    Filter.CUBIC_ANTIALIASED: 3,
}


def on_files(workspace: Workspace, plan: Pass, encoded: Column, out: Column) -> None:
    """Decode just the pixels that `plan` reads, a part of the chunk at a time, and run it on them."""
    antialiased = plan.filter >= Filter.LINEAR_ANTIALIASED
    windows = geometry.narrow_to_windows(plan.geometry, _REACH[plan.filter], antialiased)
    costs = workspace.decode_cost(encoded, windows)
    if costs.sum() <= workspace.scratch_limit_bytes:
        with workspace.scratch():
            return workspace.run_pass(plan, workspace.decode(encoded, windows), out)
    reasons: dict[int, str] = {}
    for part in _parts(costs, workspace.scratch_limit_bytes):
        try:
            with workspace.scratch():
                pixels = workspace.decode(encoded.take(part), windows[part])
                workspace.run_pass(plan.take(part), pixels, out.take(part))
        except BadRows as error:
            reasons |= {part.start + row: reason for row, reason in error.reasons.items()}
    if reasons:
        raise BadRows(reasons, damaged=True)


def _parts(costs: np.ndarray, limit: int) -> Iterator[slice]:
    """Runs of rows that each cost at most `limit`, or are one row."""
    totals, start = costs.cumsum(), 0
    while start < len(costs):
        stop = max(int(np.searchsorted(totals, totals[start] - costs[start] + limit, "right")), start + 1)
        yield slice(start, stop)
        start = stop


def on_pixels(workspace: Workspace, plan: Pass, source: Column, out: Column, frames: np.ndarray | None) -> None:
    """Run `plan` on rows that each hold `frames` images of one size, or one image."""
    if frames is not None:
        plan = plan.take(np.repeat(np.arange(len(frames)), frames))
        source, out = split_rows(source, frames), split_rows(out, frames)
    if source.dtype == BFLOAT16:
        plan = replace(plan, fill=None if plan.fill is None else plan.fill.view(np.uint16))
        source, out = _as_bits(source), _as_bits(out)
    if len(source):
        workspace.run_pass(plan, source, out)


def split_rows(column: Column, counts: np.ndarray) -> Column:
    """Each row as `counts[row]` flat rows of equal size."""
    sizes = column.sizes // np.maximum(counts, 1)
    offsets = split_offsets(column.offsets, counts, sizes)
    return Column(column.data, offsets, np.repeat(sizes, counts)[:, None], column.lasting)


def _as_bits(column: Column) -> Column:
    data, bits = column.data, np.dtype(np.uint16)
    viewed = replace(data, dtype=bits) if isinstance(data, DeviceData) else data.view(bits)
    return Column(viewed, column.offsets, column.shapes)
