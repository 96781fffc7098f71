"""BMP, by Pillow."""

import io

import numpy as np
from PIL.BmpImagePlugin import BmpImageFile

from gpuloader.formats.picture import Picture

_FILE_HEADER_BYTES = 14  # then a header that starts with its own size, and then the palette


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
    if image.mode in ("1", "L"):
        # Pillow has dropped a palette of greys, and would stretch or misread 4-bit indices. A tinted one it keeps.
        palette = _FILE_HEADER_BYTES + int.from_bytes(file[_FILE_HEADER_BYTES : _FILE_HEADER_BYTES + 4], "little")
        indices = BmpImageFile(_WholeFile(file[:palette] + b"\1" + file[palette + 1 :]))
        return Picture.plain(np.asarray(indices), 1 if image.mode == "1" else 255)
    if image.mode == "P":
        return Picture.indexed(np.asarray(image), np.array(image.getpalette(), np.uint8).reshape(-1, 3))
    return Picture.plain(np.asarray(image))
