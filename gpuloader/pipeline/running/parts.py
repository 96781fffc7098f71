"""Running ops on a part of a chunk at a time, where the images between their passes would not fit the memory limit.

How large those images are shows only as the ops run. So the whole chunk is tried first, and given up at the first
request for too much, before that memory is taken.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from gpuloader.backends.base import Workspace
from gpuloader.core.column import Column, packed_offsets
from gpuloader.core.errors import BadRows
from gpuloader.pipeline.running.chunk import join_columns

Work = Callable[[slice, Workspace], list[Column]]  # gives the new columns of a run of rows


class _TooLarge(Exception):
    def __init__(self, parts: int) -> None:
        self.parts = parts


class _Bounded:
    """A workspace that refuses large temporary columns."""

    def __init__(self, workspace: Workspace, limit_bytes: int) -> None:
        self._workspace, self._limit_bytes = workspace, limit_bytes

    def __getattr__(self, name: str) -> Any:
        return getattr(self._workspace, name)

    def empty(self, shapes: np.ndarray, dtype: np.dtype, temporary: bool = False) -> Column:
        if temporary and (size_bytes := packed_offsets(shapes)[1] * np.dtype(dtype).itemsize) > self._limit_bytes:
            raise _TooLarge(size_bytes // self._limit_bytes + 1)
        return self._workspace.empty(shapes, dtype, temporary)


def run_in_parts(work: Work, bounds: Sequence[int], workspace: Workspace, limit_bytes: int) -> list[Column]:
    """`work` on the rows from the first bound to the last, which are cut only at bounds, and only if need be."""
    rows, pieces = slice(bounds[0], bounds[-1]), len(bounds) - 1
    if pieces <= 1:
        return work(rows, workspace)
    try:
        return work(rows, cast(Workspace, _Bounded(workspace, limit_bytes)))
    except _TooLarge as refusal:
        count = min(refusal.parts, pieces)
    made, failures = [], []
    for first, last in itertools.pairwise(pieces * part // count for part in range(count + 1)):
        try:
            with workspace.scratch():
                columns = run_in_parts(work, bounds[first : last + 1], workspace, limit_bytes)
                made.append([_outside_scratch(column, workspace) for column in columns])
        except BadRows as bad:
            start = bounds[first] - rows.start
            failures.append(({start + row: reason for row, reason in bad.reasons.items()}, bad.damaged))
    if failures:  # those of the other kind fail again when the rest is retried
        damaged = failures[0][1]
        raise BadRows({row: why for found, kind in failures if kind == damaged for row, why in found.items()}, damaged)
    return [join_columns(columns, workspace) for columns in zip(*made, strict=True)]


def _outside_scratch(column: Column, workspace: Workspace) -> Column:
    """Ops may give a temporary column, which on the device ends with its scope."""
    if not column.on_device:
        return column
    kept = workspace.empty(column.shapes, column.dtype)
    workspace.copy(column, kept)
    return replace(kept, headers=column.headers)
