"""WebP headers."""

import numpy as np

from gpuloader.formats.fields import LITTLE_ENDIAN, number, starts_with, text
from gpuloader.formats.headers import WEBP
from gpuloader.formats.orientation import find_orientation
from gpuloader.native import jit

_RIFF, _WEBP = text(b"RIFF"), text(b"WEBP")
_LOSSY, _LOSSLESS, _EXTENDED, _EXIF, _XMP = (
    int.from_bytes(name, "little") for name in (b"VP8 ", b"VP8L", b"VP8X", b"EXIF", b"XMP ")
)


@jit()
def parse_webp(file: np.ndarray, header: np.void) -> None:
    """Fill in a zeroed header, if this is a WebP file that is as long as it says."""
    size = len(file)
    if not (starts_with(file, 0, size, _RIFF) and starts_with(file, 8, size, _WEBP)):
        return
    end = 8 + number(file, 4, 4, LITTLE_ENDIAN)
    if not 26 <= end <= size:
        return
    exif = xmp = file[:0]
    at = 12
    while at + 8 <= end:
        kind, length = number(file, at, 4, LITTLE_ENDIAN), number(file, at + 4, 4, LITTLE_ENDIAN)
        body = file[at + 8 : at + 8 + length]
        if at == 12 and kind == _LOSSY and len(body) >= 10:
            sides = number(file, at + 14, 4, LITTLE_ENDIAN)
            header["width"], header["height"] = sides & 0x3FFF, sides >> 16 & 0x3FFF
        elif at == 12 and kind == _LOSSLESS and len(body) >= 5:
            sides = number(file, at + 9, 4, LITTLE_ENDIAN)
            header["width"], header["height"] = (sides & 0x3FFF) + 1, (sides >> 14 & 0x3FFF) + 1
        elif at == 12 and kind == _EXTENDED and len(body) >= 10:
            sides = number(file, at + 12, 6, LITTLE_ENDIAN)
            header["width"], header["height"] = (sides & 0xFFFFFF) + 1, (sides >> 24) + 1
        elif kind == _EXIF:
            exif = body
        elif kind == _XMP:
            xmp = body
        at += 8 + length + (length & 1)
    if at == size:  # or libwebp could read pixels from beyond their chunk
        header["kind"] = WEBP
    header["orientation"] = find_orientation(exif, xmp)
