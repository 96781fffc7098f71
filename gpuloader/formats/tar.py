"""Tar archives: ustar, with the long names and large sizes of GNU and pax.

An entry is a 512-byte header and its data, padded to whole blocks. An entry of type L or x holds the name or size
of the next one. Blocks of zeros end the archive; reading goes on past them, so that joined archives lose nothing.
"""

import numpy as np

from gpuloader.core.settings import settings
from gpuloader.formats.fields import starts_with, text
from gpuloader.formats.framing import Malformed, over_limit
from gpuloader.native import jit

BLOCK_BYTES = 512
MAX_NAME_BYTES = 4096

# `entry` is where the member's first header starts, and `start` where its data does. A member that `is_file` holds
# its own bytes, unlike a link or a sparse file. Folders are not listed.
MEMBER = np.dtype([("entry", "i8"), ("start", "i8"), ("size", "i8"), ("name_end", "i8"), ("is_file", "?")], align=True)

_GOOD, _BAD_HEADER, _BAD_PAX, _LONG_NAME, _TOO_LARGE = range(5)
_PROBLEMS = {
    _BAD_HEADER: "there is no valid tar header, so the file is damaged or in another format",
    _BAD_PAX: "a pax header is damaged",
    _LONG_NAME: f"a member's name is longer than {MAX_NAME_BYTES} bytes",
}
_SIZE_AT, _CHECKSUM_AT, _TYPE_AT, _MAGIC_AT, _PREFIX_AT = 124, 148, 156, 257, 345
_NAME_BYTES, _PREFIX_BYTES = 100, 155
_FILE, _CONTIGUOUS_FILE, _FOLDER, _NAME, _LINK_NAME, _PAX, _GLOBAL_PAX, _VOLUME = b"075LKxgV"
_SPACE, _SLASH, _ZERO, _NEWLINE = b" /0\n"
_USTAR, _PATH, _SIZE, _SPARSE = map(text, (b"ustar\0", b"path=", b"size=", b"GNU.sparse."))


@jit(nogil=True)
def digits(data: np.ndarray, at: int, end: int, base: int) -> int:
    """The number in these bytes, with white space around it or NULs after it; -1 if none, or over 18 digits."""
    while at < end and 0 < data[at] <= _SPACE:
        at += 1
    while at < end and data[end - 1] <= _SPACE:
        end -= 1
    value = 0 if 0 < end - at <= 18 else -1
    for byte in data[at:end]:
        value = value * base + byte - _ZERO if value >= 0 and _ZERO <= byte < _ZERO + base else -1
    return value


@jit(nogil=True)
def member_size(data: np.ndarray, at: int) -> int:
    """The size in the header at `at`, or -1 if that is no valid header."""
    total = high_bytes = 0
    for byte in data[at : at + BLOCK_BYTES]:
        total += byte
        high_bytes += byte >> 7
    for byte in data[at + _CHECKSUM_AT : at + _CHECKSUM_AT + 8]:
        total += _SPACE - byte
    # Some old writers summed signed bytes.
    stored = digits(data, at + _CHECKSUM_AT, at + _CHECKSUM_AT + 8, 8)
    if stored < 0 or stored != total and stored != total - 256 * np.int64(high_bytes):
        return -1
    if data[at + _SIZE_AT] not in (0, 0x80):
        return digits(data, at + _SIZE_AT, at + _SIZE_AT + 12, 8)
    size = 0
    for byte in data[at + _SIZE_AT + 1 : at + _SIZE_AT + 12]:  # GNU's big-endian form, capped against overflow
        size = min(size, 1 << 53) * 256 + byte
    return size if data[at + _SIZE_AT] or not size else -1  # a volume label leaves the field empty


@jit(nogil=True)
def _copy_text(data: np.ndarray, at: int, end: int, out: np.ndarray, to: int) -> int:
    """Copy up to the first NUL, and return where the copy ends."""
    while at < end and data[at]:
        out[to] = data[at]
        at, to = at + 1, to + 1
    return to


@jit(nogil=True)
def _read_pax(data: np.ndarray, at: int, end: int) -> tuple[int, int, int, bool, bool]:
    """From lines of "LENGTH KEY=VALUE": the name's span and the size (or -1), whether sparse, and whether valid."""
    name = name_end = size = -1
    sparse = False
    while at < end and data[at]:
        key = at
        while key < end and data[key] != _SPACE:
            key += 1
        at += digits(data, at, key, 10)
        key += 1
        if not key < at <= end or data[at - 1] != _NEWLINE:
            return name, name_end, size, sparse, False
        if starts_with(data, key, at - 1, _PATH):
            name, name_end = key + len(_PATH), at - 1
        elif starts_with(data, key, at - 1, _SIZE):
            size = digits(data, key + len(_SIZE), at - 1, 10)
            if size < 0:
                return name, name_end, size, sparse, False
        sparse |= starts_with(data, key, at - 1, _SPARSE)
    return name, name_end, size, sparse, True


@jit(nogil=True)
def _scan(data: np.ndarray, limit: int, members: np.ndarray, names: np.ndarray) -> tuple[int, int, int, int, bool]:
    """Returns a status, the members found, where the last whole entry starts and ends, and whether it is zeros."""
    at = entry = last_entry = count = names_end = 0
    name = name_end = pax_size = -1
    sparse = closed = False
    while at + BLOCK_BYTES <= len(data):
        size = member_size(data, at)
        if size < 0:
            for byte in data[at : at + BLOCK_BYTES]:
                if byte or at != entry:
                    return _BAD_HEADER, count, at, entry, False
            last_entry, entry, at, closed = at, at + BLOCK_BYTES, at + BLOCK_BYTES, True
            continue
        header, kind, start = at, data[at + _TYPE_AT], at + BLOCK_BYTES
        describes_next = kind in (_NAME, _LINK_NAME, _PAX, _GLOBAL_PAX)
        if _FILE < kind < _CONTIGUOUS_FILE:  # links, devices and folders have no data, whatever their size says
            size = 0
        elif pax_size >= 0 and not describes_next:
            size = pax_size
        if size > limit:
            return _TOO_LARGE, count, at, entry, False
        at = start + (size + BLOCK_BYTES - 1) // BLOCK_BYTES * BLOCK_BYTES
        if at > len(data):
            break
        if kind == _NAME:
            name, name_end = start, start + size
        elif kind == _PAX:
            name, name_end, pax_size, sparse, valid = _read_pax(data, start, start + size)
            if not valid:
                return _BAD_PAX, count, header, entry, False
        if name_end - name > MAX_NAME_BYTES:
            return _LONG_NAME, count, header, entry, False
        if describes_next and (kind != _GLOBAL_PAX or header != entry):
            continue
        to = names_end
        if name < 0:
            name, name_end = header, header + _NAME_BYTES
            if starts_with(data, header + _MAGIC_AT, start, _USTAR) and data[header + _PREFIX_AT]:
                to = _copy_text(data, header + _PREFIX_AT, header + _PREFIX_AT + _PREFIX_BYTES, names, to) + 1
                names[to - 1] = _SLASH
        to = _copy_text(data, name, name_end, names, to)
        if kind not in (_FOLDER, _GLOBAL_PAX, _VOLUME) and not (to > names_end and names[to - 1] == _SLASH):
            member = members[count]
            member.entry, member.start, member.size, member.name_end = entry, start, size, to
            member.is_file = (kind == 0 or kind in (_FILE, _CONTIGUOUS_FILE)) and not sparse
            count, names_end = count + 1, to
        last_entry, entry = entry, at
        name = name_end = pax_size = -1
        sparse = closed = False
    return _GOOD, count, last_entry, entry, closed


def scan(window: np.ndarray, at_end: bool) -> tuple[np.ndarray, np.ndarray, int]:
    """The whole MEMBERs in a window that starts at an entry. The window that ends a file must end the archive.

    Also their names' bytes in turn, and where the last whole entry starts: a safe place for the next window to begin.
    """
    members, names = np.empty(len(window) // BLOCK_BYTES, MEMBER), np.empty(len(window), np.uint8)
    status, count, at, end, closed = _scan(window, settings.max_record_bytes, members, names)
    if status != _GOOD:
        raise Malformed(at, over_limit() if status == _TOO_LARGE else _PROBLEMS[status])
    if at_end and (not closed or window[end:].any()):
        raise Malformed(end, "the file ends before the tar archive does, so it is cut short or in another format")
    return members[:count], names[: members["name_end"][count - 1] if count else 0], at
