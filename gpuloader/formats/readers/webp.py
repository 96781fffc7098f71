"""WebP, by libwebp."""

import imagecodecs
import numpy as np

from gpuloader.formats.fields import text
from gpuloader.formats.headers import IMAGE_HEADER
from gpuloader.formats.picture import Picture
from gpuloader.formats.webp import parse_webp

_ALPHA = 0x10


def header(file: bytes) -> tuple[int, int, int]:
    [found] = np.zeros(1, IMAGE_HEADER)
    parse_webp(text(file), found)
    return int(found["height"]), int(found["width"]), int(found["orientation"])


def picture(file: bytes, mode: str) -> Picture:
    has_alpha = file[12:16] == b"VP8X" and bool(file[20] & _ALPHA)  # or an animation's would be lost
    return Picture.plain(imagecodecs.webp_decode(file, 0, hasalpha=has_alpha or None))
