"""PNG headers."""

import numpy as np

from gpuloader.formats.fields import BIG_ENDIAN, number, signed, starts_with, text
from gpuloader.formats.headers import OTHER, PNG
from gpuloader.formats.orientation import find_orientation
from gpuloader.native import jit, simd

FIRST_CHUNK, INTERLACING = 8, 28  # places in a file
IHDR, PLTE, IDAT, _IEND, _EXIF = (int.from_bytes(name) for name in (b"IHDR", b"PLTE", b"IDAT", b"IEND", b"eXIf"))
EXIF_KEYWORD, XMP_KEYWORD = b"Raw profile type exif", b"XML:com.adobe.xmp"  # of text chunks

_START = text(b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR")
_EXIF_TEXT, _XMP_TEXT = text(EXIF_KEYWORD), text(XMP_KEYWORD)
_PALETTE = 3
# By colour type: the samples in a pixel, and the sum of the depths allowed.
_COMPONENTS, _DEPTHS = np.array([[1, 0, 3, 1, 2, 0, 4], [31, 0, 24, 15, 24, 0, 24]])


@simd.internal
def chunk_at(file: np.ndarray, at: int) -> tuple[int, int]:
    """The name and the length of the body of the chunk that starts here. The name is 0 once no whole one follows."""
    if at + 12 > len(file):
        return 0, 0
    length, name = number(file, at, 4, BIG_ENDIAN), number(file, at + 4, 4, BIG_ENDIAN)
    for letter in file[at + 4 : at + 8]:
        if not 0x61 <= letter | 0x20 <= 0x7A:
            return 0, 0
    return name if name != _IEND and at + 12 + length <= len(file) else 0, length


@jit()
def parse_png(file: np.ndarray, header: np.void) -> None:
    """Fill in a zeroed header, if this is a PNG. The orientation stays 0 where a text chunk may hold it."""
    if len(file) <= INTERLACING or not starts_with(file, 0, len(file), _START):
        return
    width, height = number(file, 16, 4, BIG_ENDIAN), number(file, 20, 4, BIG_ENDIAN)
    bits, colour = signed(file[24]), signed(file[25])
    if colour >= len(_DEPTHS) or bits & bits - 1 or not bits & _DEPTHS[colour] or (width | height) >> 31:
        return
    if file[26] or file[27] or file[INTERLACING] > 1:
        return
    header["height"], header["width"], header["kind"] = height, width, OTHER if file[INTERLACING] else PNG
    header["components"], header["bits"], header["indexed"] = _COMPONENTS[colour], bits, colour == _PALETTE
    exif, at = file[:0], FIRST_CHUNK
    while True:
        name, length = chunk_at(file, at)
        if name == 0:
            break
        start, end = at + 8, at + 8 + length
        if name == _EXIF:
            exif = file[start:end]
        elif starts_with(file, start, end, _EXIF_TEXT) or starts_with(file, start, end, _XMP_TEXT):
            return
        at = end + 4
    header["orientation"] = find_orientation(exif, file[:0])
