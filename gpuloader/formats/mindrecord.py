"""MindSpore's MindRecord.

A file is a header of JSON and then pages of one size, which the header lists. A page holds entries, each after its
length in 8 little-endian bytes. A row has one entry in a raw page, a MessagePack map of its scalars, and one in a blob
page, with its bytes and arrays. Where a blob has several fields, each follows its length in 8 big-endian bytes.
Integers in arrays are packed: their count in 4 big-endian bytes, two bits for the width of each, then the numbers.
"""

import numpy as np

from gpuloader.formats.fields import BIG_ENDIAN, LITTLE_ENDIAN, number, signed
from gpuloader.native import jit

LENGTH_BYTES = 8


@jit(nogil=True)
def entry_bounds(page: np.ndarray, count: int) -> np.ndarray:
    """Where the first `count` entries start and the last one ends; fewer if the page does not hold them."""
    bounds = np.zeros(min(count, len(page) // LENGTH_BYTES) + 1, np.int64)
    for entry in range(len(bounds) - 1):
        start = bounds[entry] + LENGTH_BYTES
        size = number(page, bounds[entry], LENGTH_BYTES, LITTLE_ENDIAN) if start <= len(page) else -1
        if not 0 <= size <= len(page) - start:
            return bounds[: entry + 1]
        bounds[entry + 1] = start + size
    return bounds


@jit(nogil=True)
def field_spans(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, fields: int) -> np.ndarray:
    """The start and size of each field of each blob. A blob that they do not fill exactly gets the size -1."""
    spans = np.zeros((fields, 2, len(starts)), np.int64)
    for row in range(len(starts)):
        at, end = starts[row], starts[row] + sizes[row]
        for field in range(fields):
            size = end - at
            if fields > 1:
                size = number(data, at, LENGTH_BYTES, BIG_ENDIAN) if size >= LENGTH_BYTES else -1
                at += LENGTH_BYTES
            if not 0 <= size <= end - at:
                at = -1
                break
            spans[field, 0, row], spans[field, 1, row] = at, size
            at += size
        if at != end:
            spans[0, 1, row] = -1
    return spans


@jit(nogil=True)
def unpack_integers(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All fields' integers in turn, and how many each has, or -1 if it is damaged."""
    values, counts, done = np.empty(sizes.sum(), np.int64), np.full(len(starts), -1), 0
    for row in range(len(starts)):
        widths, end = starts[row] + 4, starts[row] + sizes[row]
        count = number(data, starts[row], 4, BIG_ENDIAN) if widths <= end else 0
        at, index = widths + (count + 3) // 4, 0
        while index < count and at < end:
            width = 1 << (signed(data[widths + index // 4]) >> 6 - 2 * (index % 4) & 3)
            if at + width > end:
                break
            spare_bits = 64 - 8 * width
            values[done + index] = number(data, at, width, LITTLE_ENDIAN) << spare_bits >> spare_bits
            at, index = at + width, index + 1
        if index == count and at == end:
            counts[row], done = count, done + count
    return values[:done], counts
