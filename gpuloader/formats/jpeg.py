"""JPEG headers, parsed and checked for a whole chunk at a time.

A file is `baseline` only if its header is plainly regular, because our decoders trust every field. Anything else,
whether a rarer kind or damage, is left for Pillow to decode or refuse.
"""

from typing import Any

import numba
import numpy as np

from gpuloader.core.column import Column
from gpuloader.formats.headers import IMAGE_HEADER
from gpuloader.native import jit

SOF0, SOF1, SOF2, DHT, JPG, SOF9, DAC, SOF15 = 0xC0, 0xC1, 0xC2, 0xC4, 0xC8, 0xC9, 0xCC, 0xCF
RST0, SOI, EOI, SOS, DQT, DRI = 0xD0, 0xD8, 0xD9, 0xDA, 0xDB, 0xDD
APP0, APP1, APP2, APP13, APP14, APP15, COM = 0xE0, 0xE1, 0xE2, 0xED, 0xEE, 0xEF, 0xFE

_MAX_SIDE = 65500  # libjpeg's
_MAX_FILE_BYTES = 1 << 28  # so that a bit's position fits in 31 bits
_ORIENTATION_TAG = 0x0112
_QUANT, _DC, _AC = 0, 4, 8  # where each kind's four slots start in the list of table offsets
_JFIF, _EXIF, _ADOBE, _ICC, _PHOTOSHOP = (
    np.frombuffer(name, np.uint8) for name in (b"JFIF", b"Exif\0\0", b"Adobe", b"ICC_PROFILE\0", b"Photoshop 3.0\0")
)

_int: Any = np.int64  # Numba would keep bytes unsigned, and their sums with signed numbers would be floats
_helper = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)


@_helper
def _number(data: np.ndarray, at: int, size: int, little_endian: bool) -> int:
    value = 0
    for index in range(size):
        value = value << 8 | _int(data[at + (size - 1 - index if little_endian else index)])
    return value


@jit()
def exif_orientation(tiff: np.ndarray) -> int:
    """The orientation, 1 to 8, in an EXIF block's bytes from "II" or "MM" on; 1 if it has no valid one."""
    if len(tiff) < 8 or tiff[0] != tiff[1] or (tiff[0] != 0x49 and tiff[0] != 0x4D):
        return 1
    little = tiff[0] == 0x49
    short, long = _int(2), _int(4)  # typed, since Numba compiles a callee once for each literal
    directory = _number(tiff, long, long, little)
    if directory + 2 > len(tiff):
        return 1
    end = min(directory + 2 + 12 * _number(tiff, directory, short, little), len(tiff))
    for entry in range(directory + 2, end - 11, 12):
        if _number(tiff, entry, short, little) == _ORIENTATION_TAG:
            kind = _number(tiff, entry + 2, short, little)
            value = _number(tiff, entry + 8, short if kind == 3 else long, little)
            return value if 3 <= kind <= 4 and 1 <= value <= 8 else 1
    return 1


@_helper
def _starts_with(file: np.ndarray, at: int, end: int, prefix: np.ndarray) -> bool:
    matched = 0
    while matched < len(prefix) and at + matched < end and file[at + matched] == prefix[matched]:
        matched += 1
    return matched == len(prefix)


@_helper
def _note_quant_tables(file: np.ndarray, at: int, end: int, tables: np.ndarray) -> bool:
    while at + 65 <= end and file[at] < 4:
        tables[_QUANT + file[at]] = at + 1
        at += 65
    return at == end


@_helper
def _note_huffman_tables(file: np.ndarray, at: int, end: int, tables: np.ndarray) -> bool:
    """Whether every table is whole and is a prefix code that, as libjpeg demands, leaves the all-ones code free."""
    while at + 17 <= end:
        is_ac, slot = file[at] >> 4, file[at] & 15
        symbols = code_space = 0
        for length in range(1, 17):
            symbols += _int(file[at + length])
            code_space += _int(file[at + length]) << (16 - length)
        if is_ac > 1 or slot > 3 or symbols > 256 or code_space >= 1 << 16 or at + 17 + symbols > end:
            return False
        for index in range(0 if is_ac else symbols):
            if file[at + 17 + index] > 15:
                return False
        tables[(_AC if is_ac else _DC) + slot] = at + 1
        at += 17 + symbols
    return at == end


@_helper
def _photoshop_resources_are_whole(file: np.ndarray, start: int, end: int) -> bool:
    """Pillow refuses a file in which one of these stops just before its name."""
    at = start + len(_PHOTOSHOP)
    while at + 6 <= end and file[at] == 0x38:
        if at + 6 == end:
            return False
        at += 7 + _int(file[at + 6])
        at += (at - start) & 1
        if at + 4 > end:
            break
        at += 4 + _number(file, at, _int(4), np.bool_(False))
        at += (at - start) & 1
    return True


@_helper
def _note_scan(file: np.ndarray, frame: int, at: int, end: int, tables: np.ndarray, header: np.void) -> bool:
    """Whether the scan holds the frame's components whole and in order, at a sampling that our decoders take."""
    count = _int(file[frame + 5])
    if (count != 1 and count != 3) or end - at != 4 + 2 * count or file[at] != count:
        return False
    if file[end - 3] != 0 or file[end - 2] != 63 or file[end - 1] != 0:
        return False
    for index in range(count):
        name, sampling, quant = file[frame + 6 + 3 * index], file[frame + 7 + 3 * index], file[frame + 8 + 3 * index]
        dc, ac = file[at + 2 + 2 * index] >> 4, file[at + 2 + 2 * index] & 15
        if name != file[at + 1 + 2 * index] or quant > 3 or dc > 3 or ac > 3 or (index > 0 and sampling != 0x11):
            return False
        if tables[_QUANT + quant] == 0 or tables[_DC + dc] == 0 or tables[_AC + ac] == 0:
            return False
        for earlier in range(index):
            if name == file[frame + 6 + 3 * earlier]:
                return False
        header["quant_offset"][index] = tables[_QUANT + quant]
        header["dc_offset"][index] = tables[_DC + dc]
        header["ac_offset"][index] = tables[_AC + ac]
    across, down = file[frame + 7] >> 4, file[frame + 7] & 15
    header["components"] = count
    header["sampling_x"] = across if count == 3 else 1
    header["sampling_y"] = down if count == 3 else 1
    header["scan_start"] = end
    if count == 1:
        return 1 <= across <= 4 and 1 <= down <= 4
    return (1 <= across <= 2 and 1 <= down <= 2) or (across == 4 and down == 1)


@_helper
def _parse(file: np.ndarray, header: np.void, tables: np.ndarray) -> None:
    size = len(file)
    header["orientation"] = 1
    if size < 4 or file[0] != 0xFF or file[1] != SOI or file[2] != 0xFF:
        return
    for slot in range(len(tables)):
        tables[slot] = 0
    regular = size < _MAX_FILE_BYTES
    has_jfif = has_exif = False
    adobe_transform = -1
    frame, end = 0, 2
    while end + 4 <= size:
        marker = file[end + 1]
        if file[end] != 0xFF:
            return
        if marker == 0xFF:  # fill
            end += 1
            continue
        at, end = end + 4, end + 2 + (_int(file[end + 2]) << 8 | _int(file[end + 3]))
        if end < at or end > size:
            return
        if marker == SOS:
            break
        if marker == DQT:
            regular &= _note_quant_tables(file, at, end, tables)
        elif marker == DHT:
            regular &= _note_huffman_tables(file, at, end, tables)
        elif marker == DRI and end - at == 2:
            header["restart_interval"] = file[at] << 8 | file[at + 1]
        elif marker == DAC:
            regular = False
        elif SOF0 <= marker <= SOF15 and marker != JPG:
            if frame or end - at < 6 or end - at != 6 + 3 * file[at + 5]:
                return
            frame = at
            regular &= marker <= SOF1 and file[at] == 8
        elif marker == APP0 and _starts_with(file, at, end, _JFIF):
            regular &= end - at >= 7
            has_jfif |= end - at >= 14 and file[at + 4] == 0
        elif marker == APP1 and not has_exif and _starts_with(file, at, end, _EXIF):
            has_exif = True
            header["orientation"] = exif_orientation(file[at + len(_EXIF) : end])
        elif marker == APP2 and _starts_with(file, at, end, _ICC):
            regular &= end - at >= 14
        elif marker == APP13 and _starts_with(file, at, end, _PHOTOSHOP):
            regular &= _photoshop_resources_are_whole(file, at, end)
        elif marker == APP14 and _starts_with(file, at, end, _ADOBE):
            regular &= end - at >= 7
            if end - at >= 12:
                adobe_transform = _int(file[at + 11])
        elif not (APP0 <= marker <= APP15 or marker == COM):
            return
    else:
        return
    if frame == 0:
        return
    height, width = file[frame + 1] << 8 | file[frame + 2], file[frame + 3] << 8 | file[frame + 4]
    header["height"], header["width"] = height, width
    if not (regular and 0 < height <= _MAX_SIDE and 0 < width <= _MAX_SIDE):
        return
    if file[frame + 5] == 3 and not has_jfif:
        named_rgb = file[frame + 6] == 0x52 and file[frame + 9] == 0x47 and file[frame + 12] == 0x42
        if adobe_transform == 0 or (adobe_transform < 0 and named_rgb):
            return
    header["baseline"] = _note_scan(file, frame, at, end, tables, header)


@jit(nogil=True)
def _parse_all(data: np.ndarray, starts: np.ndarray, ends: np.ndarray, headers: np.ndarray, tables: np.ndarray) -> None:
    for row in range(len(headers)):
        _parse(data[starts[row] : ends[row]], headers[row], tables)


def _read_only(data: np.ndarray) -> np.ndarray:
    """A view that lets one compiled version of a function serve read-only and writable buffers."""
    view = data.view(np.uint8, np.ndarray)
    view.flags.writeable = False
    return view


def parse_headers(encoded: Column) -> np.ndarray:
    """An IMAGE_HEADER for each row of bytes. Its size is 0 by 0 unless the row is a JPEG with a tidy header."""
    headers = np.frombuffer(bytearray(len(encoded) * IMAGE_HEADER.itemsize), IMAGE_HEADER)  # np.zeros gives up the GIL
    starts = np.array(encoded.offsets, np.int64)
    _parse_all(_read_only(encoded.host), starts, starts + encoded.sizes, headers, np.empty(12, np.int64))
    return headers
