"""The headers of a whole chunk's JPEG, PNG and WebP files, parsed without the GIL."""

import numpy as np

from gpuloader.core.column import Column
from gpuloader.core.settings import settings
from gpuloader.formats.headers import IMAGE_HEADER, OTHER
from gpuloader.formats.jpeg import TABLE_SLOTS, parse_jpeg
from gpuloader.formats.png import parse_png
from gpuloader.formats.webp import parse_webp
from gpuloader.native import jit
from gpuloader.native.routines import prefetch

_FILES_AHEAD, _USUAL_HEADER_BYTES = 2, 704


@jit(nogil=True)
def _parse_jpegs(
    data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, headers: np.ndarray, tables: np.ndarray
) -> int:
    left = 0
    for row in range(len(headers)):
        ahead = min(row + _FILES_AHEAD, len(headers) - 1)  # a chunk's files have left the cache since they were read
        start = np.int64(data.ctypes.data) + starts[ahead]
        for line in range(0, _USUAL_HEADER_BYTES, 64):
            prefetch(start + line)
        prefetch(start + sizes[ahead] - 1)
        parse_jpeg(data[starts[row] : starts[row] + sizes[row]], headers[row], tables)
        left += headers[row]["height"] == 0
    return left


@jit(nogil=True)
def _parse_others(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, headers: np.ndarray) -> None:
    for row in range(len(headers)):
        file = data[starts[row] : starts[row] + sizes[row]]
        parse_png(file, headers[row])
        parse_webp(file, headers[row])


@jit()
def _list_unsettled(headers: np.ndarray, max_pixels: int, rows: np.ndarray) -> int:
    count = 0
    for row in range(len(headers)):
        header = headers[row]
        fits = 0 < np.int64(header["height"]) * header["width"] <= max_pixels
        if not fits:
            header["kind"], header["baseline"] = OTHER, 0
        if not (fits and header["orientation"]):
            rows[count] = row
            count += 1
    return count


def parse_headers(encoded: Column) -> tuple[np.ndarray, list[int]]:
    """An IMAGE_HEADER for each row of bytes, and the rows whose size or orientation a reader must settle."""
    headers = np.frombuffer(bytearray(len(encoded) * IMAGE_HEADER.itemsize), IMAGE_HEADER)  # np.zeros gives up the GIL
    data = encoded.host.view(np.uint8, np.ndarray)
    data.flags.writeable = False  # so that one compiled version serves every buffer
    files, rows = (data, np.ascontiguousarray(encoded.offsets), encoded.sizes), np.empty(len(encoded), np.int64)
    if _parse_jpegs(*files, headers, np.empty(TABLE_SLOTS, np.int64)):  # JPEGs alone never compile the other parsers
        _parse_others(*files, headers)
    return headers, rows[: _list_unsettled(headers, min(settings.max_image_pixels, 1 << 62), rows)].tolist()
