"""MXNet's RecordIO.

A file is a run of parts: the magic word, a word of kind (top 3 bits) and length, then data padded to 4 bytes.
A record that holds the magic word is split there into several parts, and the word is left out.
An image record starts with a header (label count, label, two ids) and then its vector of labels, if it has one.
"""

import numpy as np

from gpuloader.core.settings import settings
from gpuloader.formats.framing import Malformed, over_limit, uint32_at
from gpuloader.native import jit

MAGIC = 0xCED7230A
PART_HEADER_BYTES = 8
IMAGE_HEADER_BYTES = 24

# A record's place in the file, its length once joined, and the fields it has if it is an image record.
# `label` is the scalar label or the first of the vector.
RECORD = np.dtype(
    [("start", "i8"), ("size", "i8"), ("length", "i8"), ("id", "i8"), ("label_count", "u4"), ("label", "u4")]
)

_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_PARTIAL, _NO_MAGIC, _BAD_KIND, _TOO_LARGE = range(-1, -5, -1)


@jit(nogil=True)
def _measure(data: np.ndarray, start: int, end: int, limit: int) -> tuple[int, int]:
    """Where the record at `start` ends, or a negative status, and its length once joined."""
    at, length = start, 0
    while at + PART_HEADER_BYTES <= end:
        if uint32_at(data, at) != MAGIC:
            return _NO_MAGIC, 0
        kind, size = divmod(uint32_at(data, at + 4), 1 << 29)
        if kind > _LAST or (kind <= _FIRST) != (at == start):
            return _BAD_KIND, 0
        length += size + (4 if kind >= _MIDDLE else 0)
        at += PART_HEADER_BYTES + (size + 3) // 4 * 4
        if at - start > limit:
            return _TOO_LARGE, 0
        if at <= end and kind in (_WHOLE, _LAST):
            return at, length
    return _PARTIAL, 0


@jit(nogil=True)
def _join(data: np.ndarray, at: int, out: np.ndarray) -> None:
    """Fill `out` with the first bytes of a measured record. `out` may be the record's own first part and on."""
    filled = 0
    while True:
        size = uint32_at(data, at + 4) % (1 << 29)
        for index in range(min(size, len(out) - filled)):
            out[filled + index] = data[at + PART_HEADER_BYTES + index]
        filled += size
        if filled >= len(out):
            return
        at += PART_HEADER_BYTES + (size + 3) // 4 * 4
        # In place, this word lands at or before the next part's magic word, so that part's length survives.
        for index in range(min(4, len(out) - filled)):
            out[filled + index] = MAGIC >> 8 * index & 0xFF
        filled += 4


@jit(nogil=True)
def _scan(data: np.ndarray, limit: int, records: np.ndarray) -> tuple[int, int, int]:
    head = np.empty(IMAGE_HEADER_BYTES + 4, np.uint8)
    at = count = 0
    while True:
        end, length = _measure(data, at, len(data), limit)
        if end < 0:
            return count, at, end
        head[:] = 0
        _join(data, at, head[:length])
        record = records[count]
        record.start, record.size, record.length = at, end - at, length
        record.id = uint32_at(head, 8) | uint32_at(head, 12) << 32
        record.label_count = uint32_at(head, 0)
        record.label = uint32_at(head, IMAGE_HEADER_BYTES if record.label_count else 4)
        at, count = end, count + 1


def scan(window: np.ndarray, at_end: bool) -> tuple[np.ndarray, int]:
    """The whole records in `window`, as `RECORD`s with each label's bits, and the bytes that they take."""
    records = np.empty(len(window) // PART_HEADER_BYTES, RECORD)
    count, used, status = _scan(window, settings.max_record_bytes, records)
    if status == _NO_MAGIC:
        raise Malformed(used, "RecordIO's magic number is missing, so the file is damaged or in another format")
    if status == _BAD_KIND:
        raise Malformed(used, "the parts of a record are out of order, so the file is damaged")
    if status == _TOO_LARGE:
        raise Malformed(used, over_limit())
    return records[:count].copy(), used


@jit()
def unpack(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Join each record's parts in place, just after its first part's header.

    Returns each record's length (-1 where its span is not exactly one record) and the first word in it.
    """
    lengths, first_words = np.empty(len(starts), np.int64), np.empty(len(starts), np.int64)
    for row in range(len(starts)):
        start, body = starts[row], starts[row] + PART_HEADER_BYTES
        end, length = _measure(data, start, start + sizes[row], sizes[row])
        if end != start + sizes[row]:
            length = -1
        elif uint32_at(data, start + 4) >> 29 != _WHOLE:
            _join(data, start, data[body : body + length])
        lengths[row] = length
        first_words[row] = uint32_at(data, body) if length >= 4 else 0
    return lengths, first_words
