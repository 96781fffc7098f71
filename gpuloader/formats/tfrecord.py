"""TensorFlow's record files, and the `tf.train.Example` messages in them.

A record is its length (8 bytes), a checksum of the length, the data, and a checksum of the data.
An example is a protocol buffer that maps each feature's name to a list of byte strings, floats or integers.
"""

from typing import NamedTuple

import numpy as np

from gpuloader.core import threads
from gpuloader.core.settings import settings
from gpuloader.formats.crc32c import crc32c
from gpuloader.formats.framing import Malformed, over_limit, uint32_at
from gpuloader.native import jit

HEADER_BYTES, FOOTER_BYTES = 12, 4
ABSENT, UNTYPED, BYTES, FLOATS, INTEGERS = range(-1, 4)  # from 1 on, the field numbers in a Feature
KIND_NAMES = {BYTES: "byte strings", FLOATS: "floats", INTEGERS: "integers"}

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_GOOD, _BAD_LENGTH, _TOO_LARGE, _BAD_CHECKSUM, _NO_EXAMPLE = range(5)
_PROBLEMS = {
    _BAD_LENGTH: "its length fails its checksum, so the file is damaged or is no TFRecord file",
    _BAD_CHECKSUM: "it fails its checksum",
    _NO_EXAMPLE: "it is not a tf.train.Example",
}
_BYTES_PER_THREAD = 1 << 20


@jit(nogil=True)
def _passes_checksum(data: np.ndarray, start: int, end: int) -> bool:
    crc = crc32c(data[start:end])
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF == uint32_at(data, end)


@jit(nogil=True)
def _length(data: np.ndarray, at: int) -> int:
    """The length of the data of the record at `at`, capped so that sums cannot overflow; -1 if it is damaged."""
    if not _passes_checksum(data, at, at + 8):
        return -1
    return uint32_at(data, at) | min(uint32_at(data, at + 4), 1 << 30) << 32


@jit(nogil=True)
def _scan(data: np.ndarray, limit: int, bounds: np.ndarray) -> tuple[int, int]:
    at = count = 0
    while True:
        bounds[count] = at
        if at + HEADER_BYTES > len(data):
            return count, _GOOD
        length = _length(data, at)
        size = HEADER_BYTES + length + FOOTER_BYTES
        if length < 0 or size > limit:
            return count, _BAD_LENGTH if length < 0 else _TOO_LARGE
        if at + size > len(data):
            return count, _GOOD
        at, count = at + size, count + 1


def scan(window: np.ndarray, at_end: bool) -> tuple[np.ndarray, int]:
    """Where each whole record in `window` starts and the last one ends, and the bytes that they take."""
    bounds = np.empty(len(window) // (HEADER_BYTES + FOOTER_BYTES) + 1, np.int64)
    count, status = _scan(window, settings.max_record_bytes, bounds)
    if status != _GOOD:
        raise Malformed(int(bounds[count]), over_limit() if status == _TOO_LARGE else _PROBLEMS[status])
    return bounds[: count + 1].copy(), int(bounds[count])


@jit(nogil=True)
def _varint(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """A number and where it ends, or -1 for that if it is malformed."""
    value = 0
    for index in range(min(10, end - at)):
        value |= (data[at + index] & 0x7F) << 7 * index
        if data[at + index] < 0x80:
            return value, at + index + 1
    return 0, -1


@jit(nogil=True)
def _field(data: np.ndarray, at: int, end: int) -> tuple[int, int, int, int]:
    """A field's number (0 if it is malformed), wire type, and where its value starts and ends."""
    tag, start = _varint(data, at, end)
    wire, stop = tag & 7, -1
    if tag > 0:
        if wire == _VARINT:
            stop = _varint(data, start, end)[1]
        elif wire in (_FIXED32, _FIXED64):
            stop = start + (4 if wire == _FIXED32 else 8)
        elif wire == _DELIMITED:
            length, start = _varint(data, start, end)
            stop = start + length if start >= 0 and 0 <= length <= end else -1
    return (tag >> 3, wire, start, stop) if 0 <= stop <= end else (0, 0, end, end)


@jit(nogil=True)
def _walk_values(data: np.ndarray, at: int, end: int, out: np.ndarray) -> tuple[int, int]:
    """The kind of the Feature from `at` to `end` (ABSENT if it is malformed) and how many words its values take.

    An integer takes one word, a float one for its bits, and a byte string two: its start and size.
    They are written to `out` unless that is empty.
    """
    kind, words, fill = UNTYPED, 0, len(out) > 0
    while at < end:
        number, wire, item, at = _field(data, at, end)
        if not BYTES <= number <= INTEGERS or wire != _DELIMITED or kind not in (UNTYPED, number):
            return ABSENT, 0
        kind = number
        while item < at:
            number, wire, start, item = _field(data, item, at)
            unpacked = _FIXED32 if kind == FLOATS else _VARINT if kind == INTEGERS else _DELIMITED
            if number != 1 or wire not in (_DELIMITED, unpacked) or kind == FLOATS and (item - start) % 4:
                return ABSENT, 0
            if kind == BYTES:
                if fill:
                    out[words], out[words + 1] = start, item - start
                words += 2
                continue
            while start < item:
                value, start = (uint32_at(data, start), start + 4) if kind == FLOATS else _varint(data, start, item)
                if start < 0:
                    return ABSENT, 0
                if fill:
                    out[words] = value
                words += 1
    return kind, words


@jit(nogil=True)
def _next_feature(data: np.ndarray, at: int, map_end: int, end: int) -> tuple[int, int, int, int, int, int]:
    """The next entry of the Example that ends at `end`, from `at` in the map that ends at `map_end`.

    Returns the spans of its name and its Feature, and the next `at` and `map_end`.
    The name starts at 0 when no entry is left, and at -1 when the example is malformed.
    """
    while at == map_end:
        if at == end:
            return 0, 0, 0, 0, at, map_end
        number, wire, at, map_end = _field(data, at, end)
        if number != 1 or wire != _DELIMITED:
            return -1, 0, 0, 0, at, map_end
    number, wire, item, at = _field(data, at, map_end)
    name = name_end = feature = feature_end = item
    good = number == 1 and wire == _DELIMITED
    while good and item < at:
        number, wire, start, item = _field(data, item, at)
        good = number in (1, 2) and wire == _DELIMITED
        if number == 1:
            name, name_end = start, item
        else:
            feature, feature_end = start, item
    return name if good else -1, name_end, feature, feature_end, at, map_end


@jit(nogil=True)
def _find_name(data: np.ndarray, start: int, end: int, names: np.ndarray, name_bounds: np.ndarray) -> int:
    """Binary search among names that are sorted by length, then by bytes."""
    low, high = 0, len(name_bounds) - 1
    while low < high:
        middle = (low + high) // 2
        order, index = name_bounds[middle + 1] - name_bounds[middle] - (end - start), 0
        while order == 0 and index < end - start:
            order = np.int64(names[name_bounds[middle] + index]) - np.int64(data[start + index])
            index += 1
        if order == 0:
            return middle
        low, high = (middle + 1, high) if order < 0 else (low, middle)
    return -1


@jit(nogil=True)
def _locate(
    cursor: np.ndarray,
    data: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    names: np.ndarray,
    name_bounds: np.ndarray,
    found: np.ndarray,
    statuses: np.ndarray,
) -> None:
    """Check each record, and set `found[row, name]` to that Feature's start, end, kind and words."""
    count_only = statuses[:0]
    while True:
        row = threads.claim(cursor)
        if row >= len(starts):
            return
        at, end = starts[row] + HEADER_BYTES, starts[row] + sizes[row] - FOOTER_BYTES
        if end < at or _length(data, starts[row]) != end - at:
            statuses[row] = _BAD_LENGTH
        elif not _passes_checksum(data, at, end):
            statuses[row] = _BAD_CHECKSUM
        map_end = at
        while statuses[row] == _GOOD:
            name, name_end, feature, feature_end, at, map_end = _next_feature(data, at, map_end, end)
            if name <= 0:
                statuses[row] = _NO_EXAMPLE if name < 0 else _GOOD
                break
            column = _find_name(data, name, name_end, names, name_bounds)
            if column >= 0:
                kind, words = _walk_values(data, feature, feature_end, count_only)
                entry = found[row, column]
                entry[0], entry[1], entry[2], entry[3] = feature, feature_end, kind, words
                if kind == ABSENT:
                    statuses[row] = _NO_EXAMPLE


@jit()
def _fill(data: np.ndarray, found: np.ndarray, out: np.ndarray) -> None:
    at = 0
    for column in range(found.shape[1]):
        for row in range(found.shape[0]):
            entry = found[row, column]
            if entry[3]:
                _walk_values(data, entry[0], entry[1], out[at : at + entry[3]])
                at += entry[3]


class Feature(NamedTuple):
    """One feature of many examples."""

    kinds: np.ndarray  # of each row
    word_counts: np.ndarray  # of each row
    words: np.ndarray  # all rows' integers, bits of floats, or (start, size) pairs of byte strings


def parse(
    data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, names: list[bytes]
) -> tuple[dict[bytes, Feature], dict[int, str]]:
    """The named features of the records at these spans of `data`, and what is wrong with any record."""
    names = sorted(names, key=lambda name: (len(name), name))
    packed, bounds = np.frombuffer(b"".join(names), np.uint8), np.cumsum([0, *map(len, names)])
    found, statuses = np.zeros((len(starts), len(names), 4), np.int64), np.zeros(len(starts), np.int64)
    found[:, :, 2] = ABSENT
    wanted_threads = int(sizes.sum()) // _BYTES_PER_THREAD
    threads.share(_locate, data, starts, sizes, packed, bounds, found, statuses, threads=wanted_threads)
    words = np.empty(int(found[:, :, 3].sum()), np.int64)
    _fill(data, found, words)
    parts = np.split(words, found[:, :, 3].sum(axis=0).cumsum()[:-1])
    features = {name: Feature(found[:, at, 2], found[:, at, 3], parts[at]) for at, name in enumerate(names)}
    return features, {row: _PROBLEMS[statuses[row]] for row in np.flatnonzero(statuses).tolist()}


def feature_names(record: np.ndarray) -> set[bytes]:
    """The names in one record, as far as it can be parsed."""
    names, at, map_end = set[bytes](), HEADER_BYTES, HEADER_BYTES
    while True:
        name, name_end, _, _, at, map_end = _next_feature(record, at, map_end, len(record) - FOOTER_BYTES)
        if name <= 0:
            return names
        names.add(record[name:name_end].tobytes())
