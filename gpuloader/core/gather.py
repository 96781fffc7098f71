"""Copying the rows of host columns."""

import math
from collections.abc import Sequence

import numpy as np

from gpuloader.core import threads
from gpuloader.core.column import Column, runs
from gpuloader.native import jit

_BYTES_PER_THREAD = 1 << 21
_ROWS_PER_CLAIM = 16


@jit(nogil=True)
def _copy_spans(
    cursor: np.ndarray, out: np.ndarray, to: np.ndarray, data: np.ndarray, start: np.ndarray, sizes: np.ndarray
) -> None:
    while True:
        first = threads.claim(cursor) * _ROWS_PER_CLAIM
        if first >= len(sizes):
            return
        for row in range(first, min(first + _ROWS_PER_CLAIM, len(sizes))):
            target, source = out[to[row] : to[row] + sizes[row]], data[start[row] : start[row] + sizes[row]]
            for index in range(len(target)):
                target[index] = source[index]


def copy_rows(column: Column, out: Column) -> None:
    """Copy each row to the same row of `out`, which has the same dtype and sizes."""
    if len(column) == 1:  # setting up the loop would take longer than copying a small row
        (start,), (to,), size = column.offsets.tolist(), out.offsets.tolist(), math.prod(column.shapes[0].tolist())
        out.host[to : to + size] = column.host[start : start + size]
        return
    sizes = column.sizes
    if column.dtype.hasobject:
        out.host[runs(out.offsets, sizes)] = column.host[runs(column.offsets, sizes)]
        return
    item = column.dtype.itemsize
    source = column.host.view(np.uint8, np.ndarray)
    source.flags.writeable = False  # one compiled version serves read-only and writable buffers
    spans = (out.offsets * item, source, column.offsets * item, sizes * item)
    threads.share(_copy_spans, out.host.view(np.uint8), *spans, threads=int(sizes.sum()) * item // _BYTES_PER_THREAD)


def packed_copy(column: Column) -> Column:
    """The same rows, one after another in new memory."""
    out = Column.packed(np.empty(column.total_size, column.dtype), column.shapes)
    copy_rows(column, out)
    return out


def flat_values(column: Column) -> np.ndarray:
    """The values of all rows in turn, in new memory."""
    return packed_copy(column).host if column.rank else column.host[column.offsets]


def in_native_order(column: Column) -> Column:
    """Torch and JAX refuse the other byte order, and CuPy ignores it."""
    if column.dtype.isnative:
        return column
    packed = packed_copy(column)
    return Column(packed.host.astype(column.dtype.newbyteorder("=")), packed.offsets, packed.shapes)


def concatenate(columns: Sequence[Column]) -> Column:
    """The rows of all these host columns, in order."""
    first = columns[0]
    if any(column.rank != first.rank or column.dtype != first.dtype for column in columns):
        return Column.from_rows([row for column in columns for row in column.rows()])
    shapes = np.concatenate([column.shapes for column in columns])
    if all(column.data is first.data for column in columns):
        return Column(first.data, np.concatenate([column.offsets for column in columns]), shapes, first.lasting)
    out = Column.packed(np.empty(int(shapes.prod(axis=1).sum()), first.dtype), shapes)
    start = 0
    for column in columns:
        copy_rows(column, out.take(slice(start, start + len(column))))
        start += len(column)
    return out
