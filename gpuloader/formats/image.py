"""Images of every accepted format: their headers, and their pixels. The bytes decide the format."""

import contextlib
from collections.abc import Iterator

import numpy as np

from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows, DamagedSampleError
from gpuloader.formats.parsing import parse_headers
from gpuloader.formats.picture import MODES, Colour, check_pixels, pixels
from gpuloader.formats.readers import reader_for

IMAGE_EXTENSIONS = (
    *("jpg", "jpeg", "jpe", "jfif", "png", "webp", "gif", "bmp", "tif", "tiff", "ppm", "pgm", "pbm", "pnm"),
    *("avif", "jp2", "j2k"),
)


def read_headers(encoded: Column) -> np.ndarray:
    """An IMAGE_HEADER for each row of bytes. Raises `BadRows` for those that are not images or are too large."""
    headers, unsettled = parse_headers(encoded)
    reasons = {}
    for row in unsettled:
        try:
            with _refusing_damage():
                found = _header(encoded.row(row).tobytes())
            headers["height"][row], headers["width"][row], headers["orientation"][row] = found
        except DamagedSampleError as error:
            reasons[row] = str(error)
    if reasons:
        raise BadRows(reasons, damaged=True)
    return headers


def check_mode(mode: str, background: Colour | None) -> None:
    if mode not in MODES:
        raise ValueError(f"decode: mode must be one of {MODES}, not {mode!r}.")
    if background is not None and mode in ("mask", "unchanged"):
        raise ValueError(f"decode: mode={mode!r} keeps the stored values, so it takes no background. Drop one of them.")


def decode_file(data: np.ndarray, mode: str = "rgb", background: Colour | None = None) -> np.ndarray:
    """The pixels of one file, as stored: EXIF is not applied. An animation gives its first frame.

    - "rgb": uint8 (height, width, 3), with the high byte of 16-bit samples.
    - "grey": uint8 (height, width, 1); a JPEG gives its luma, as in OpenCV.
    - "uint16": (height, width, 3), stretched so that white is 65535.
    - "mask": (height, width) palette indices or grey values, or (height, width, 3) colours; uint16 beyond 8 bits.
    - "unchanged": (height, width, channels) in the file's type. Only a palette is looked up.

    The first three drop alpha, or lay the image on `background`, which is RGB from 0 to 255.
    Raises `DamagedSampleError`. The result may be read-only, and need not be contiguous.
    """
    check_mode(mode, background)
    file = data.tobytes()
    with _refusing_damage():
        height, width, _ = _header(file)
        picture = reader_for(file).picture(file, mode)
        if picture.samples.ndim != 3 or picture.samples.shape[:2] != (height, width):
            raise ValueError(f"its header says {height} x {width}, and its data has shape {picture.samples.shape}")
        return pixels(picture, mode, background)


def _header(file: bytes) -> tuple[int, int, int]:
    height, width, orientation = reader_for(file).header(file)
    if min(height, width) <= 0:
        raise ValueError(f"its header says {height} x {width}")
    check_pixels(height, width)
    return height, width, orientation


@contextlib.contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (DamagedSampleError, MemoryError, ImportError):
        raise
    except Exception as error:  # the libraries raise a dozen types on bad bytes
        raise DamagedSampleError(
            f"the image is cut short, damaged or of a kind that cannot be read ({error}). "
            "Fetch it again, convert it or remove it."
        ) from error
