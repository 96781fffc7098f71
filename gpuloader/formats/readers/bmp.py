"""BMP, by Pillow."""

import io

import numpy as np
from PIL.BmpImagePlugin import BmpImageFile

from gpuloader.formats.picture import Picture


class _WholeFile(io.BytesIO):
    """Pillow reads past the end only for pixels that are missing, and may have been told to make them up."""

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        if not data and self.tell() >= len(self.getvalue()):
            raise OSError("its data ends before its last pixel")
        return data


def header(file: bytes) -> tuple[int, int, int]:
    image = BmpImageFile(_WholeFile(file))
    return image.height, image.width, 1


def picture(file: bytes, mode: str) -> Picture:
    image = BmpImageFile(_WholeFile(file))
    samples = np.asarray(image).astype(np.uint8, copy=False)
    if image.mode == "P":
        return Picture.indexed(samples, np.array(image.getpalette(), np.uint8).reshape(-1, 3))
    return Picture.plain(samples, 1 if image.mode == "1" else 255)
