"""Windows of PNGs that are not interlaced: libdeflate inflates the file, and only what the window needs is unfiltered.

Every checksum that guards pixels is checked, wherever the window lies.
"""

import numba
import numpy as np

from gpuloader.backends.cpu.codecs.tasks import Extremes
from gpuloader.core import threads
from gpuloader.formats.fields import integers, number
from gpuloader.formats.png import FIRST_CHUNK, IDAT, IHDR, PLTE, chunk_at
from gpuloader.formats.png_filters import MARGIN_BYTES, unfilter_row
from gpuloader.native import jit, libraries, simd
from gpuloader.native.routines import at, call, copy_bytes
from gpuloader.native.simd import load_u8, load_u32, store_u8, store_u16, store_u32

# Addresses: libdeflate's, and one thread's memory.
_JOB = integers("crc32", "inflate", "inflater", "stream", "lines", "rows", "colours")
_COLOURS_BYTES = 4 * 256 + 4


@simd.internal
def _inflate(job: np.void, task: np.void, header: np.void, line_bytes: int) -> bool:
    """Also fills in the colours of a palette."""
    file = numba.carray(at(task["file"], np.uint8), task["size"])
    start, stream_bytes, colours = np.int64(FIRST_CHUNK), 0, 0
    while True:
        name, length = chunk_at(file, start)
        if name == 0:
            break
        body = task["file"] + start + 8
        start += 12 + length
        if name != IHDR and name != PLTE and name != IDAT:
            continue
        checksum = number(file, start - 4, np.int64(4), np.bool_(False))
        if call(job["crc32"], (0, body - 4, length + 4)) & 0xFFFFFFFF != checksum:
            return False
        if name == IDAT:
            copy_bytes(job["stream"] + stream_bytes, body, length)
            stream_bytes += length
        elif name == PLTE and header["indexed"]:
            if colours or length % 3 or length > 3 * 256:
                return False
            colours = length // 3
            for index in range(256):
                store_u32(job["colours"] + 4 * index, load_u32(body + 3 * index) if index < colours else 0)
    if header["indexed"] and colours == 0:
        return False
    arguments = job["inflater"], job["stream"], stream_bytes, job["lines"], line_bytes * header["height"], 0
    return call(job["inflate"], arguments) == 0


@simd.inlined
def _small_sample(row: int, x: int, bits: int) -> int:
    return load_u8(row + (x * bits >> 3)) >> (8 - bits - (x * bits & 7)) & (1 << bits) - 1


@simd.internal
def _convert(spare: int, row: int, colours: int, task: np.void, header: np.void) -> int:
    """The address of the window's part of a row, in the form asked for. `spare` has room for one more pixel."""
    left, width, channels = task["left"], task["width"], task["channels"]
    bits, components = np.int64(header["bits"]), np.int64(header["components"])
    step = components * bits >> 3
    row += left * step
    if bits == 8 and channels == components:
        return row
    if bits < 8:
        for x in range(width):
            index = _small_sample(row, left + x, bits)
            store_u32(spare + channels * x, index if channels == 1 else load_u32(colours + 4 * index))
    elif task["sample_bytes"] == 2:
        for index in range(width * channels):
            store_u16(spare + 2 * index, load_u8(row + 2 * index) << 8 | load_u8(row + 2 * index + 1))
    elif components < 3:
        for x in range(width):
            store_u32(spare + 3 * x, load_u32(colours + 4 * load_u8(row + x * step)))
    elif bits == 8:
        for x in range(width):
            store_u32(spare + 3 * x, load_u32(row + 4 * x))
    else:
        for x in range(width):
            for channel in range(3):
                store_u8(spare + 3 * x + channel, load_u8(row + x * step + 2 * channel))
    return spare


@simd.internal
def _decode(job: np.void, task: np.void, header: np.void) -> bool:
    pixel_bits = np.int64(header["components"]) * header["bits"]
    line_bytes = 1 + (header["width"] * pixel_bits + 7 >> 3)
    if not _inflate(job, task, header, line_bytes):
        return False
    if header["components"] < 3 and not header["indexed"]:
        peak = (1 << min(header["bits"], 8)) - 1
        for level in range(peak + 1):
            store_u32(job["colours"] + 4 * level, level * (255 // peak) * 0x010101)
    for y in range(header["height"]):
        if load_u8(job["lines"] + y * line_bytes) > 4:
            return False

    size = (task["left"] + task["width"]) * pixel_bits + 7 >> 3
    stride = size + 2 * MARGIN_BYTES
    for index in range(2 * stride):
        store_u8(job["rows"] + index, 0)
    row, above, spare = job["rows"] + MARGIN_BYTES, job["rows"] + MARGIN_BYTES + stride, job["rows"] + 2 * stride
    out_bytes = task["width"] * task["channels"] * task["sample_bytes"]
    first = task["top"]
    while first and load_u8(job["lines"] + first * line_bytes) > 1:  # it leans on the row above
        first -= 1
    for y in range(first, task["top"] + task["height"]):
        unfilter_row(row, job["lines"] + y * line_bytes, above, size, max(pixel_bits >> 3, 1))
        if y >= task["top"]:
            pixels = _convert(spare, row, job["colours"], task, header)
            copy_bytes(task["out"] + (y - task["top"]) * out_bytes, pixels, out_bytes)
        row, above = above, row
    return True


@jit(nogil=True, no_cfunc_wrapper=True)
def _decode_tasks(cursor: np.ndarray, tasks: np.ndarray, headers: np.ndarray, job: np.ndarray) -> None:
    while True:
        index = threads.claim(cursor)
        if index >= len(tasks):
            return
        task = tasks[index]
        task["done"] = _decode(job[0], task, headers[task["row"]])


def decode_png(cursor: np.ndarray, tasks: np.ndarray, headers: np.ndarray, most: Extremes) -> None:
    if not (library := libraries.linked_by("deflate", "libdeflate_zlib_decompress")):
        return
    rows_bytes = 2 * (most.row_bytes + 2 * MARGIN_BYTES) + 8 * (most.window_width + 1)
    sizes = most.file_bytes, most.image_bytes + MARGIN_BYTES, rows_bytes, _COLOURS_BYTES
    memory = [simd.aligned_empty(size) for size in sizes]
    functions = map(libraries.address, (library.libdeflate_crc32, library.libdeflate_zlib_decompress))
    with libraries.inflater(library) as inflater:
        job = np.array([(*functions, inflater, *(part.ctypes.data for part in memory))], _JOB)
        _decode_tasks(cursor, tasks, headers, job)
