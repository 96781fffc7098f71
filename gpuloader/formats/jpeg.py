"""JPEG headers.

A file is BASELINE or PROGRESSIVE only if its header is plainly regular, because our decoders trust every field.
Anything else, whether a rarer kind or damage, is left for `readers/jpeg.py` to decode or refuse.
"""

import numpy as np

from gpuloader.formats.fields import signed, starts_with, text
from gpuloader.formats.headers import BASELINE, PROGRESSIVE
from gpuloader.formats.orientation import EXIF_PREFIX, find_orientation
from gpuloader.native import simd

SOF0, SOF2, DHT, JPG, SOF9, DAC, SOF15 = 0xC0, 0xC2, 0xC4, 0xC8, 0xC9, 0xCC, 0xCF
RST0, SOI, EOI, SOS, DQT, DRI = 0xD0, 0xD8, 0xD9, 0xDA, 0xDB, 0xDD
APP0, APP1, APP14, APP15, COM = 0xE0, 0xE1, 0xEE, 0xEF, 0xFE
XMP_PREFIX = text(b"http://ns.adobe.com/xap/1.0/\0")
END_MARKER_BYTES = 2  # a download that lacks no more than these has all its pixels

_MAX_SIDE = 65500  # libjpeg's
_MAX_FILE_BYTES = 1 << 28  # so that a bit's position fits in 31 bits
_QUANT, DC_TABLES, AC_TABLES, TABLE_SLOTS = 0, 4, 8, 12  # where each kind's four slots start in a list of offsets
_JFIF, _ADOBE = text(b"JFIF"), text(b"Adobe")


@simd.internal
def _note_quant_tables(file: np.ndarray, at: int, end: int, tables: np.ndarray) -> bool:
    while at + 65 <= end and file[at] < 4:
        tables[_QUANT + file[at]] = at + 1
        at += 65
    return at == end


@simd.internal
def note_huffman_tables(file: np.ndarray, at: int, end: int, tables: np.ndarray) -> bool:
    """Whether every table is whole and is a prefix code that, as libjpeg demands, leaves the all-ones code free."""
    while at + 17 <= end:
        is_ac, slot = file[at] >> 4, file[at] & 15
        symbols = code_space = 0
        for length in range(1, 17):
            symbols += signed(file[at + length])
            code_space += signed(file[at + length]) << (16 - length)
        if is_ac > 1 or slot > 3 or symbols > 256 or code_space >= 1 << 16 or at + 17 + symbols > end:
            return False
        for index in range(0 if is_ac else symbols):
            if file[at + 17 + index] > 15:
                return False
        tables[(AC_TABLES if is_ac else DC_TABLES) + slot] = at + 1
        at += 17 + symbols
    return at == end


@simd.internal
def _stops_in_zeros(file: np.ndarray) -> bool:
    """As an interrupted download does. Zeros are valid codes, so a decoder would turn them into pixels."""
    end = len(file)
    while file[end - 1] == 0:
        end -= 1
    return len(file) - end > END_MARKER_BYTES and not (file[end - 2] == 0xFF and file[end - 1] == EOI)


@simd.internal
def _note_frame(file: np.ndarray, frame: int, tables: np.ndarray, header: np.void) -> bool:
    """Whether the components are distinct, and at a sampling that our decoders take."""
    count = signed(file[frame + 5])
    if count != 1 and count != 3:
        return False
    for index in range(count):
        name, sampling, quant = file[frame + 6 + 3 * index], file[frame + 7 + 3 * index], file[frame + 8 + 3 * index]
        if quant > 3 or tables[_QUANT + quant] == 0 or (index > 0 and sampling != 0x11):
            return False
        for earlier in range(index):
            if name == file[frame + 6 + 3 * earlier]:
                return False
        header["quant_offset"][index] = tables[_QUANT + quant]
    across, down = file[frame + 7] >> 4, file[frame + 7] & 15
    header["components"], header["bits"] = count, 8
    header["sampling_x"] = across if count == 3 else 1
    header["sampling_y"] = down if count == 3 else 1
    if count == 1:
        return 1 <= across <= 4 and 1 <= down <= 4
    return (1 <= across <= 2 and 1 <= down <= 2) or (across == 4 and down == 1)


@simd.internal
def _note_scan(file: np.ndarray, frame: int, at: int, end: int, tables: np.ndarray, header: np.void) -> bool:
    """Whether the scan holds the frame's components whole and in order."""
    count = header["components"]
    if end - at != 4 + 2 * count or file[at] != count or file[end - 3] != 0 or file[end - 2] != 63 or file[end - 1]:
        return False
    for index in range(count):
        dc, ac = file[at + 2 + 2 * index] >> 4, file[at + 2 + 2 * index] & 15
        if file[frame + 6 + 3 * index] != file[at + 1 + 2 * index] or dc > 3 or ac > 3:
            return False
        if tables[DC_TABLES + dc] == 0 or tables[AC_TABLES + ac] == 0:
            return False
        header["dc_offset"][index] = tables[DC_TABLES + dc]
        header["ac_offset"][index] = tables[AC_TABLES + ac]
    return True


@simd.internal
def parse_jpeg(file: np.ndarray, header: np.void, tables: np.ndarray) -> None:
    """Fill in a zeroed header, if this is a JPEG with a tidy one. `tables` is room for TABLE_SLOTS offsets."""
    size = len(file)
    if size < 4 or file[0] != 0xFF or file[1] != SOI or file[2] != 0xFF:
        return
    for slot in range(len(tables)):
        tables[slot] = 0
    regular = size < _MAX_FILE_BYTES
    has_jfif = False
    exif = xmp = file[:0]
    adobe_transform = -1
    frame, end = 0, 2
    while end + 4 <= size:
        marker = file[end + 1]
        if file[end] != 0xFF:
            return
        if marker == 0xFF:  # fill
            end += 1
            continue
        at, end = end + 4, end + 2 + (signed(file[end + 2]) << 8 | signed(file[end + 3]))
        if end < at or end > size:
            return
        if marker == SOS:
            break
        if marker == DQT:
            regular &= _note_quant_tables(file, at, end, tables)
        elif marker == DHT:
            regular &= note_huffman_tables(file, at, end, tables)
        elif marker == DRI and end - at == 2:
            header["restart_interval"] = file[at] << 8 | file[at + 1]
        elif marker == DAC:
            regular = False
        elif SOF0 <= marker <= SOF15 and marker != JPG:
            if frame or end - at < 6 or end - at != 6 + 3 * file[at + 5]:
                return
            frame = at
            regular &= marker <= SOF2 and file[at] == 8
        elif marker == APP0 and starts_with(file, at, end, _JFIF):
            has_jfif |= end - at >= 14 and file[at + 4] == 0
        elif marker == APP1 and len(exif) == 0 and starts_with(file, at, end, EXIF_PREFIX):
            exif = file[at:end]
        elif marker == APP1 and len(xmp) == 0 and starts_with(file, at, end, XMP_PREFIX):
            xmp = file[at:end]
        elif marker == APP14 and end - at >= 12 and starts_with(file, at, end, _ADOBE):
            adobe_transform = signed(file[at + 11])
        elif not (APP0 <= marker <= APP15 or marker == COM):
            return
    else:
        return
    if frame == 0:
        return
    height, width = file[frame + 1] << 8 | file[frame + 2], file[frame + 3] << 8 | file[frame + 4]
    header["height"], header["width"] = height, width
    header["orientation"] = find_orientation(exif, xmp)
    if not (regular and 0 < height <= _MAX_SIDE and 0 < width <= _MAX_SIDE) or _stops_in_zeros(file):
        return
    if file[frame + 5] == 3 and not has_jfif:
        named_rgb = file[frame + 6] == 0x52 and file[frame + 9] == 0x47 and file[frame + 12] == 0x42
        if adobe_transform == 0 or (adobe_transform < 0 and named_rgb):
            return
    if not _note_frame(file, frame, tables, header):
        return
    header["scan_start"] = end
    if file[frame - 3] == SOF2:
        header["kind"] = PROGRESSIVE
    elif _note_scan(file, frame, at, end, tables, header):
        header["kind"], header["baseline"] = BASELINE, 1
