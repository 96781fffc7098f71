"""Copying the rows of host columns, and spans of several buffers into one."""

import math
from collections.abc import Sequence

import numpy as np

from gpuloader.core import threads
from gpuloader.core.column import Column, Staging, packed_offsets, runs, sizes_of
from gpuloader.native import jit
from gpuloader.native.routines import copy_bytes

_BYTES_PER_THREAD = 1 << 21
_MOST_CLAIMS = 64  # small rows go several at a time, and a few large ones still spread over the threads


@jit(nogil=True)
def _copy_spans(cursor: np.ndarray, out: int, to: np.ndarray, data: int, starts: np.ndarray, sizes: np.ndarray) -> None:
    step = len(sizes) // _MOST_CLAIMS + 1
    while True:
        first = threads.claim(cursor) * step
        if first >= len(sizes):
            return
        for row in range(first, min(first + step, len(sizes))):
            copy_bytes(out + to[row], data + starts[row], sizes[row])


def _fill(out: Column, address: int, starts: np.ndarray, sizes: np.ndarray) -> None:
    """Copy each row's items from `starts[row]` bytes after `address`, releasing the GIL once."""
    target, item = out.host, out.dtype.itemsize
    assert target.flags.c_contiguous and target.flags.writeable
    spans = target.ctypes.data, out.offsets * item, address, starts, sizes * item
    threads.share(_copy_spans, *spans, threads=int(sizes.sum()) * item // _BYTES_PER_THREAD)


def copy_rows(column: Column, out: Column) -> None:
    """Copy each row to the same row of `out`, which has the same dtype and sizes."""
    if len(column) == 1:  # setting up the loop would take longer than copying a small row
        (start,), (to,), size = column.offsets.tolist(), out.offsets.tolist(), math.prod(column.shapes[0].tolist())
        out.host[to : to + size] = column.host[start : start + size]
        return
    if column.dtype.hasobject:
        out.host[runs(out.offsets, column.sizes)] = column.host[runs(column.offsets, column.sizes)]
        return
    source = np.ascontiguousarray(column.host)
    _fill(out, source.ctypes.data, column.offsets * source.itemsize, column.sizes)


def from_addresses(addresses: np.ndarray, shapes: np.ndarray, dtype: np.dtype, staging: Staging | None) -> Column:
    """A packed copy of rows in memory that the caller keeps alive. `staging` is for bytes."""
    offsets, total = packed_offsets(shapes)
    out = Column(staging(total)[:total] if staging else np.empty(total, dtype), offsets, shapes)
    _fill(out, 0, addresses, out.sizes)
    return out


def from_buffers(
    buffers: Sequence[np.ndarray],
    buffer_of: np.ndarray,
    starts: np.ndarray,
    shapes: np.ndarray,
    staging: Staging | None,
) -> Column:
    """`from_addresses`, for rows that start at these items of flat buffers of one dtype."""
    addresses, lengths = np.array([(buffer.ctypes.data, len(buffer)) for buffer in buffers], np.int64)[buffer_of].T
    sizes, dtype = sizes_of(shapes), buffers[0].dtype
    assert ((starts >= 0) & (sizes >= 0) & (starts + sizes <= lengths)).all()
    return from_addresses(addresses + starts * dtype.itemsize, shapes, dtype, staging)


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
