"""JPEG 2000, by OpenJPEG."""

import struct

import imagecodecs

from gpuloader.formats.orientation import orientation_in
from gpuloader.formats.picture import Picture, check_pixels

_START, _END = b"\xff\x4f\xff\x51", b"\xff\xd9"  # of the codestream, which opens with the image's geometry
_CMYK_BOX, _PALETTE_BOX = b"colr\1\0\0\0\0\0\x0c", b"pclr"


def header(file: bytes) -> tuple[int, int, int]:
    start = _codestream(file)
    right, bottom, left, top, bands = struct.unpack_from(">4I16xH", file, start + 8)
    check_pixels(bottom - top, right - left, bands)
    return bottom - top, right - left, orientation_in(b"", file[:start])


def picture(file: bytes, mode: str) -> Picture:
    start = _codestream(file)
    if file.find(_END, start) < 0:  # OpenJPEG takes zeros in place of the rest
        raise ValueError("its data ends before its last pixel")
    samples = imagecodecs.jpeg2k_decode(file, planar=False, numthreads=1)
    bits = 8 * samples.itemsize if _PALETTE_BOX in file[:start] else (file[start + 42] & 0x7F) + 1
    peak = (1 << min(bits, 16)) - 1
    return Picture(samples, "CMYK", peak) if _CMYK_BOX in file[:start] else Picture.plain(samples, peak)


def _codestream(file: bytes) -> int:
    return 0 if file.startswith(_START) else file.index(_START, file.index(b"jp2c"))
