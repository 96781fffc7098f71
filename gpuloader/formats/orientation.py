"""Which way up an image is stored, from its EXIF or else its XMP, as Pillow's `exif_transpose` decides it."""

import numpy as np

from gpuloader.formats.fields import number, signed, starts_with, text
from gpuloader.native import jit, simd

EXIF_PREFIX = text(b"Exif\0\0")
_TAG, _SHORT, _LONG = 0x0112, 3, 4
_PROPERTY = text(b"tiff:Orientation")
_EQUALS, _QUOTE, _CLOSE, _ZERO = b'=">0'


@simd.internal
def _in_exif(exif: np.ndarray) -> int:
    """-1 if it does not say."""
    while starts_with(exif, 0, len(exif), EXIF_PREFIX):  # some writers repeat it
        exif = exif[len(EXIF_PREFIX) :]
    if len(exif) < 8 or exif[0] != exif[1] or (exif[0] != 0x49 and exif[0] != 0x4D):
        return -1
    little = exif[0] == 0x49
    directory = number(exif, 4, 4, little)
    if directory + 2 > len(exif):
        return -1
    end = min(directory + 2 + 12 * number(exif, directory, 2, little), len(exif))
    for entry in range(directory + 2, end - 11, 12):
        if number(exif, entry, 2, little) == _TAG:
            kind = number(exif, entry + 2, 2, little)
            return number(exif, entry + 8, 2 if kind == _SHORT else 4, little) if _SHORT <= kind <= _LONG else 1
    return -1


@simd.internal
def _in_xmp(xmp: np.ndarray) -> int:
    for start in range(len(xmp) - len(_PROPERTY) - 2):
        if xmp[start] == _PROPERTY[0] and starts_with(xmp, start, len(xmp), _PROPERTY):
            at = start + len(_PROPERTY)
            if xmp[at] == _EQUALS and xmp[at + 1] == _QUOTE:
                return signed(xmp[at + 2]) - _ZERO
            if xmp[at] == _CLOSE:
                return signed(xmp[at + 1]) - _ZERO
    return 1


@simd.internal
def find_orientation(exif: np.ndarray, xmp: np.ndarray) -> int:
    """1 to 8, as EXIF numbers them. Either block may be empty or broken."""
    value = _in_exif(exif)
    if value < 0:
        value = _in_xmp(xmp)
    return value if 1 <= value <= 8 else 1


@jit()
def _from_python(exif: np.ndarray, xmp: np.ndarray) -> int:
    """Apart, so that a folder of plain JPEGs never compiles this entry."""
    return find_orientation(exif, xmp)


def orientation_in(exif: bytes, xmp: bytes) -> int:
    return _from_python(text(exif), text(xmp)) if exif or xmp else 1
