"""Windows of still WebP images, by libwebp, which stops at a window's last row and colours only the window."""

from typing import Any

import numpy as np

from gpuloader.backends.cpu.codecs.tasks import Extremes
from gpuloader.core import threads
from gpuloader.native import jit, libraries, simd
from gpuloader.native.routines import call, copy_bytes

_ABI_VERSION = 0x0209
# The fields that we set in WebPDecoderConfig, of webp/decode.h. All zeros ask for RGB with smooth chroma.
_FIELDS: Any = {
    "is_external_memory": ("i4", 52),
    "pixels": ("i8", 56),
    "stride": ("i4", 64),
    "size": ("i8", 72),
    "use_cropping": ("i4", 168),
    "crop_left": ("i4", 172),
    "crop_top": ("i4", 176),
    "crop_width": ("i4", 180),
    "crop_height": ("i4", 184),
    "end": ("i8", 232),  # for the size
}
_CONFIG = np.dtype(_FIELDS)


@simd.internal
def _widened(start: int, size: int, limit: int) -> tuple[int, int]:
    """Chroma is smoothed only within the crop, which must start on an even pixel."""
    first = max(start - 1, 0) & -2
    return first, min(start + size + 2 & -2, limit) - first


@jit(nogil=True, no_cfunc_wrapper=True)
def _decode_tasks(
    cursor: np.ndarray, tasks: np.ndarray, headers: np.ndarray, configs: np.ndarray, reset: int, decode: int, spare: int
) -> None:
    config, address = configs[0], np.int64(configs.ctypes.data)
    while True:
        index = threads.claim(cursor)
        if index >= len(tasks):
            return
        task = tasks[index]
        header = headers[task["row"]]
        if not call(reset, (address, _ABI_VERSION)):
            return
        top, height = _widened(task["top"], task["height"], np.int64(header["height"]))
        left, width = _widened(task["left"], task["width"], np.int64(header["width"]))
        is_exact = height == task["height"] and width == task["width"]
        config["use_cropping"], config["crop_top"], config["crop_left"] = 1, top, left
        config["crop_height"], config["crop_width"] = height, width
        config["is_external_memory"], config["pixels"] = 1, task["out"] if is_exact else spare
        config["stride"], config["size"] = 3 * width, 3 * width * height
        task["done"] = call(decode, (task["file"], task["size"], address)) == 0
        corner = spare + 3 * ((task["top"] - top) * width + task["left"] - left)
        for y in range(task["height"] if task["done"] and not is_exact else 0):
            copy_bytes(task["out"] + 3 * y * task["width"], corner + 3 * y * width, 3 * task["width"])


def decode_webp(cursor: np.ndarray, tasks: np.ndarray, headers: np.ndarray, most: Extremes) -> None:
    if library := libraries.linked_by("webp", "WebPDecode"):
        reset, decode = map(libraries.address, (library.WebPInitDecoderConfigInternal, library.WebPDecode))
        spare = simd.aligned_empty(3 * most.window_area)
        _decode_tasks(cursor, tasks, headers, np.zeros(1, _CONFIG), reset, decode, spare.ctypes.data)
