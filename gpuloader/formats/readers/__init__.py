"""A reader for each image format, which takes every kind of that format and has the last word on damage.

They keep clear of Pillow where its pixel limit or its tolerance of cut files would apply, since those are globals that
belong to the user. A reader and its library are imported when a file first needs them.
"""

import importlib
import re
from typing import Protocol, cast

from gpuloader.core.errors import DamagedSampleError
from gpuloader.formats.picture import Picture

_SIGNATURES = re.compile(
    rb"(?P<jpeg>\xff\xd8\xff)|(?P<png>\x89PNG\r\n\x1a\n)|(?P<webp>RIFF....WEBP)|(?P<gif>GIF8[79]a)|(?P<bmp>BM)"
    rb"|(?P<tiff>II[*+]\0|MM\0[*+])|(?P<pnm>P[1-6]\s)|(?P<jpeg2000>\0\0\0\x0cjP  |\xff\x4f\xff\x51)"
    rb"|(?P<avif>....ftyp(?:....){0,8}?avi[fs])"
    rb"|(?P<HEIC>....ftyp(?:he[iv].|m[is]f1))|(?P<JPEG_XL>\xff\x0a|\0\0\0\x0cJXL )|(?P<DICOM>.{128}DICM)",
    re.DOTALL,
)  # a name in capitals has no reader


class Reader(Protocol):
    """Both functions may raise anything for a damaged file."""

    def header(self, file: bytes) -> tuple[int, int, int]:
        """Height and width as stored, and orientation, with no memory set aside for pixels."""

    def picture(self, file: bytes, mode: str) -> Picture:
        """Of a file whose size is within the limit."""


def reader_for(file: bytes) -> Reader:
    if not file:
        raise DamagedSampleError("the file is empty. Fetch it again or remove it.")
    found = _SIGNATURES.match(file)
    if not found or not found.lastgroup:
        raise DamagedSampleError(
            f"not a JPEG, PNG, WebP, GIF, BMP, TIFF, PNM, AVIF or JPEG 2000 image: it starts with {file[:16]!r}. "
            "Convert or remove it."
        )
    if found.lastgroup.isupper():
        raise DamagedSampleError(
            f"the image is {found.lastgroup.replace('_', ' ')}, which is not decoded. "
            "Convert it to JPEG or PNG, or decode it with a function of your own."
        )
    return cast(Reader, importlib.import_module(f"{__name__}.{found.lastgroup}"))
