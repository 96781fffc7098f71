"""Pillow's readers for the formats that we accept, under our own settings.

Pillow keeps its pixel limit and its tolerance of cut files in module globals, which belong to the user and which other
threads read. So the readers here are subclasses whose methods are Pillow's code, looking at a copy of those globals.
"""

import io
from types import FunctionType, SimpleNamespace
from typing import Any

from PIL import (
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    ImageFile,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from gpuloader.core.errors import DamagedSampleError
from gpuloader.formats.limits import check_pixels


def _check_size(size: tuple[int, int], **_: Any) -> None:
    check_pixels(size[1], size[0])


_OUR_GLOBALS = {
    "LOAD_TRUNCATED_IMAGES": False,
    "ImageFile": SimpleNamespace(**vars(ImageFile) | {"LOAD_TRUNCATED_IMAGES": False}),
    "Image": SimpleNamespace(**vars(Image) | {"_decompression_bomb_check": _check_size}),
}


def _with_our_globals(reader: type, *bases: type) -> type:
    methods = {}
    for name, method in vars(reader).items():
        if isinstance(method, FunctionType):
            names = method.__globals__ | _OUR_GLOBALS
            methods[name] = FunctionType(method.__code__, names, name, method.__defaults__, method.__closure__)
            methods[name].__kwdefaults__ = method.__kwdefaults__
    return type(reader.__name__, (reader, *bases), methods)


_BASE = _with_our_globals(ImageFile.ImageFile)
_READERS = [
    (signatures, _with_our_globals(reader, _BASE))
    for signatures, reader in [
        ((b"\xff\xd8\xff",), JpegImagePlugin.JpegImageFile),
        ((b"\x89PNG\r\n\x1a\n",), PngImagePlugin.PngImageFile),
        ((b"RIFF",), WebPImagePlugin.WebPImageFile),
        ((b"GIF87a", b"GIF89a"), GifImagePlugin.GifImageFile),
        ((b"BM",), BmpImagePlugin.BmpImageFile),
        ((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), TiffImagePlugin.TiffImageFile),
        ((b"P1", b"P2", b"P3", b"P4", b"P5", b"P6"), PpmImagePlugin.PpmImageFile),
    ]
]


def open_image(file: bytes) -> Any:
    """A Pillow image whose header is read and whose size is within the limit."""
    if not file:
        raise DamagedSampleError("the file is empty. Fetch it again or remove it.")
    for signatures, reader in _READERS:
        if file.startswith(signatures):
            image = reader(io.BytesIO(file))
            _check_size(image.size)
            image.decodermaxblock = len(file)  # arithmetic decoding cannot pause, and each pause takes the GIL
            return image
    raise DamagedSampleError(
        f"not a JPEG, PNG, WebP, GIF, BMP, TIFF or PNM image: it starts with {file[:16]!r}. Convert or remove it."
    )
