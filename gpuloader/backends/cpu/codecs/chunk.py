"""Sharing a chunk's rows among the decoders and the threads."""

import numpy as np

from gpuloader.backends.cpu.codecs.jpeg.baseline import decode_baseline
from gpuloader.backends.cpu.codecs.jpeg.progressive import decode_progressive
from gpuloader.backends.cpu.codecs.png import decode_png
from gpuloader.backends.cpu.codecs.tasks import MARGIN_PIXELS, TASK, Extremes
from gpuloader.backends.cpu.codecs.webp import decode_webp
from gpuloader.core import threads
from gpuloader.core.column import Column
from gpuloader.formats.fields import signed
from gpuloader.formats.headers import BASELINE, PNG, PROGRESSIVE, WEBP
from gpuloader.native import jit

_DECODERS = {BASELINE: decode_baseline, PROGRESSIVE: decode_progressive, PNG: decode_png, WEBP: decode_webp}
_BYTES_PER_THREAD = 1 << 14


@jit(no_cfunc_wrapper=True)
def _windows_fit(headers: np.ndarray, windows: np.ndarray, shapes: np.ndarray) -> bool:
    fit = len(headers) == len(windows) == len(shapes)
    for row in range(len(windows) if fit else 0):
        top, left, height, width = windows[row, 0], windows[row, 1], windows[row, 2], windows[row, 3]
        fit &= 0 <= top <= top + height <= headers[row]["height"] and 0 <= left <= left + width <= headers[row]["width"]
        fit &= shapes[row, 0] == height and shapes[row, 1] == width
        fit &= shapes[row, 2] == 3 or shapes[row, 2] <= headers[row]["components"]
    return fit


@jit(no_cfunc_wrapper=True)
def _measure(tasks: np.ndarray, headers: np.ndarray) -> tuple[int, tuple[int, int, int, int, int, int]]:
    """The tasks' cost in coded bytes, and their `Extremes`."""
    cost = file_bytes = window_width = window_area = image_area = row_bytes = image_bytes = 0
    for task in tasks:
        header = headers[task["row"]]
        height, width = signed(header["height"]), signed(header["width"])
        cost += task["size"] + task["height"] * task["width"] // 4  # four pixels take about as long as a byte
        file_bytes, window_width = max(file_bytes, task["size"]), max(window_width, task["width"])
        window_area = max(window_area, (task["height"] + MARGIN_PIXELS) * (task["width"] + MARGIN_PIXELS))
        image_area = max(image_area, (height + MARGIN_PIXELS) * (width + MARGIN_PIXELS))
        size = 1 + (width * header["components"] * header["bits"] + 7) // 8
        row_bytes, image_bytes = max(row_bytes, size), max(image_bytes, size * height)
    return cost, (file_bytes, window_width, window_area, image_area, row_bytes, image_bytes)


def _table(values: np.ndarray) -> np.ndarray:
    """The one array type that the compiled code is built for."""
    table = np.ascontiguousarray(values, np.int64).view()
    table.flags.writeable = False
    return table


def decode_regular(encoded: Column, windows: np.ndarray, out: Column) -> list[int]:
    """Decode what windows the compiled decoders take into `out`, as TASK describes. Returns the rows that are left."""
    assert encoded.headers is not None and encoded.host.flags.c_contiguous and out.host.flags.c_contiguous
    headers = np.ascontiguousarray(encoded.headers)
    if out.dtype.kind != "u" or out.rank != 3 or not _windows_fit(headers, _table(windows), _table(out.shapes)):
        raise ValueError("decode: each window must lie inside its image, and have a row of pixels of its size.")

    # NumPy's sorts, and its arithmetic on long columns, give up the GIL.
    files, outs, sample_bytes = encoded.host.ctypes.data, out.host.ctypes.data, out.dtype.itemsize
    columns = (headers["kind"], encoded.offsets, encoded.shapes[:, 0], windows, out.offsets, out.shapes[:, 2])
    by_kind: dict[int, list[tuple[int, ...]]] = {}
    left = []
    lists = [range(len(headers)), *(column.tolist() for column in columns)]
    for row, kind, start, size, window, place, channels in zip(*lists, strict=True):
        if kind and window[2] and window[3]:
            task = (row, files + start, size, *window, outs + place * sample_bytes, channels, sample_bytes, 0)
            by_kind.setdefault(kind, []).append(task)
        else:
            left.append(row)
    for kind, listed in by_kind.items():
        listed.sort(key=lambda task: -task[2])  # large files go first, so that the threads finish together
        tasks = np.array(listed, TASK)
        cost, most = _measure(tasks, headers)
        count = min(cost // _BYTES_PER_THREAD, len(tasks))
        threads.share(_DECODERS[kind], tasks, headers, Extremes(*most), threads=count)
        left += [task[0] for task, done in zip(listed, tasks["done"].tolist(), strict=True) if not done]
    return left
