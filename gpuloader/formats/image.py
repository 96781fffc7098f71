"""Images of every accepted format: their headers, and their pixels through Pillow. The bytes decide the format."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows, DamagedSampleError
from gpuloader.core.settings import settings
from gpuloader.formats import jpeg
from gpuloader.formats.jpeg_scans import find_scans
from gpuloader.formats.limits import check_pixels

MODES = ("rgb", "grey", "mask", "uint16")

_TIFF_WIDTH, _TIFF_HEIGHT, _TIFF_BITS, _TIFF_ORIENTATION = 256, 257, 258, 274
_END_MARKER = bytes([0xFF, jpeg.EOI])
_NOISE = bytes(index * 151 % 254 + 1 for index in range(1, 65))
_NOISES = (_NOISE, bytes(255 - byte for byte in _NOISE))  # they differ in every bit, and hold no marker


def read_headers(encoded: Column) -> np.ndarray:
    """An IMAGE_HEADER for each row of bytes. Raises `BadRows` for those that are not images or are too large."""
    headers = jpeg.parse_headers(encoded)
    pixels = headers["height"].astype(np.int64) * headers["width"]
    reasons = {}
    for row in np.flatnonzero((pixels == 0) | (pixels > settings.max_image_pixels)).tolist():
        try:
            check_pixels(int(headers["height"][row]), int(headers["width"][row]))
            file = encoded.row(row).tobytes()
            with _refusing_damage():
                image, orientation = _open_as_stored(file)
                headers["height"][row], headers["width"][row] = image.height, image.width
                headers["orientation"][row] = orientation
        except DamagedSampleError as error:
            reasons[row] = str(error)
    if reasons:
        raise BadRows(reasons, damaged=True)
    return headers


def decode_file(data: np.ndarray, mode: str = "rgb") -> np.ndarray:
    """The pixels of one file, as stored: EXIF is not applied. Alpha is dropped, and an animation gives its first frame.

    - "rgb": uint8 (height, width, 3), with the high byte of 16-bit samples.
    - "grey": uint8 (height, width, 1); a JPEG gives its luma, as in OpenCV.
    - "mask": (height, width) palette indices or grey values, or (height, width, 3) colours; uint16 for 16-bit files.
    - "uint16": (height, width, 3) samples of 16-bit PNG and TIFF; 8-bit ones are stretched so that 255 becomes 65535.

    Raises `DamagedSampleError`. The result may be read-only.
    """
    if mode not in MODES:
        raise ValueError(f"decode_file: mode must be one of {MODES}, not {mode!r}.")
    file = data.tobytes()
    with _refusing_damage():
        image, _ = _open_as_stored(file)
        if image.format == "JPEG":
            image = _load_whole_jpeg(file, luma_only=mode == "grey")
        if image.mode.startswith(("I", "F")):
            return _from_deep_grey(np.asarray(image), mode)
        if mode in ("mask", "uint16") and _has_16_bits(image, file):
            return _deep_colour(image, file, mode)
        return _from_8_bits(image, mode)


@contextlib.contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except (DamagedSampleError, MemoryError, ImportError):
        raise
    except Exception as error:  # Pillow's readers raise a dozen types on bad bytes
        raise DamagedSampleError(
            f"the image is cut short, damaged or of a kind that Pillow cannot read ({error}). "
            "Fetch it again, convert it or remove it."
        ) from error


def _open_as_stored(file: bytes) -> tuple[Any, int]:
    """A Pillow image that will not turn itself on loading, and its EXIF orientation."""
    from gpuloader.formats.pillow import open_image  # baseline JPEGs never need Pillow, which is slow to import

    image = open_image(file)
    if image.format == "TIFF":
        orientation = image.tag_v2.get(_TIFF_ORIENTATION)
        image.getexif()[_TIFF_ORIENTATION] = 1
        image._size = image.tag_v2[_TIFF_WIDTH], image.tag_v2[_TIFF_HEIGHT]
        return image, int(orientation) if orientation in range(1, 9) else 1
    exif = _png_exif(file) if image.format == "PNG" else image.info.get("exif")
    return image, jpeg.exif_orientation(np.frombuffer(exif.removeprefix(b"Exif\0\0"), np.uint8)) if exif else 1


def _png_exif(file: bytes) -> bytes:
    """Pillow would decode the pixels to reach a chunk that follows them."""
    at = 8
    while at + 12 <= len(file):
        size = int.from_bytes(file[at : at + 4])
        if file[at + 4 : at + 8] == b"eXIf":
            return file[at + 8 : at + 8 + size]
        at += 12 + size
    return b""


def _load_whole_jpeg(file: bytes, luma_only: bool) -> Any:
    """libjpeg makes up whatever a scan lacks, so a scan is whole only if the bytes after it change no pixel."""
    scans = find_scans(file)

    def load(ending: bytes) -> Any:
        image, _ = _open_as_stored(file[: scans.end].rstrip(b"\xff") + ending)
        if luma_only:
            image.draft("L", None)
        image.load()
        return image

    # An arithmetic coder leaves out its last zero bytes, and a progressive file may leave out its last scans.
    if (scans.complete or scans.closed and scans.progressive) and (scans.closed or not scans.arithmetic):
        if scans.arithmetic or scans.progressive and scans.closed and scans.complete:
            return load(_END_MARKER)
        restart = bytes([0xFF, jpeg.RST0 + scans.restarts % 8])  # in case the cut is just before this one
        first, second = (load(noise + restart + noise + _END_MARKER) for noise in _NOISES)
        if first.tobytes() == second.tobytes():
            return first
    raise DamagedSampleError("the JPEG is cut short: its data ends before its last pixel. Fetch it again or remove it.")


def _from_8_bits(image: Any, mode: str) -> np.ndarray:
    image.load()
    image.info.pop("transparency", None)
    if mode == "mask" and image.mode in ("1", "L", "LA", "P", "PA"):
        return np.asarray(image if len(image.mode) == 1 else image.getchannel(0)).astype(np.uint8)
    if mode == "grey":
        return np.asarray((image if image.mode in ("L", "RGB") else image.convert("RGB")).convert("L"))[..., None]
    pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    return pixels * np.uint16(257) if mode == "uint16" else pixels


def _from_deep_grey(samples: np.ndarray, mode: str) -> np.ndarray:
    if samples.dtype.kind == "f" or samples.min() < 0 or samples.max() > 0xFFFF:
        raise DamagedSampleError(
            f"the image has {samples.dtype.name} samples that do not fit in 16 unsigned bits. "
            "Convert it, or decode it with a function of your own."
        )
    samples = samples.astype(np.uint16) if mode in ("mask", "uint16") else (samples >> 8).astype(np.uint8)
    return samples if mode == "mask" else np.repeat(samples[..., None], 1 if mode == "grey" else 3, axis=2)


def _has_16_bits(image: Any, file: bytes) -> bool:
    if image.format == "TIFF":
        return image.mode.startswith("RGB") and image.tag_v2[_TIFF_BITS][0] == 16
    return image.format == "PNG" and file[24] == 16


def _deep_colour(image: Any, file: bytes, mode: str) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit samples when there are several channels."""
    import cv2

    image.load()  # for its verdict on the file
    samples = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None or samples.dtype != np.uint16 or samples.ndim != 3:
        raise DamagedSampleError("OpenCV cannot read the image's 16-bit samples. Convert it to an RGB PNG.")
    if image.format == "TIFF":
        samples = _turned_back(samples, _open_as_stored(file)[1])
    grey_with_alpha = image.format == "PNG" and file[25] == 4
    return np.ascontiguousarray(samples[..., 0] if mode == "mask" and grey_with_alpha else samples[..., 2::-1])


def _turned_back(upright: np.ndarray, orientation: int) -> np.ndarray:
    """OpenCV turns a TIFF upright whatever its flags say."""
    flipped = upright[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
    return flipped.swapaxes(0, 1) if orientation > 4 else flipped
