"""AVIF, by libavif: Pillow's binding tells the size and orientation, and imagecodecs' keeps deep samples."""

import io

import imagecodecs
import numpy as np
from PIL.AvifImagePlugin import AvifImageFile

from gpuloader.formats.orientation import orientation_in
from gpuloader.formats.picture import Picture

_TWELVE_BITS = 0x20  # in the third byte of the codec's configuration


def header(file: bytes) -> tuple[int, int, int]:
    image = AvifImageFile(io.BytesIO(file))
    return image.height, image.width, orientation_in(image.info.get("exif", b""), image.info.get("xmp", b""))


def picture(file: bytes, mode: str) -> Picture:
    if (image := AvifImageFile(io.BytesIO(file))).n_frames > 1:
        return Picture.plain(np.asarray(image))  # imagecodecs 2026.3 writes every frame into the room for one
    samples = imagecodecs.avif_decode(file, numthreads=1)
    bits = 8 if samples.itemsize == 1 else 12 if file[file.index(b"av1C") + 6] & _TWELVE_BITS else 10
    return Picture.plain(samples, (1 << bits) - 1)
