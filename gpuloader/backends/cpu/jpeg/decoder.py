"""A decoder for windows of baseline JPEGs, equal to libjpeg-turbo bit for bit.

Only the MCUs that a window needs are transformed, those before them are passed over, and those after them are not
read. A few MCUs at a time become samples, and each row of MCUs becomes pixels at once, so the work stays in cache.
Whatever is irregular is declined, for libjpeg-turbo to judge.
"""

import numpy as np

from gpuloader.backends.cpu.jpeg import tables as jpeg_tables
from gpuloader.backends.cpu.jpeg.colour import upsample, write_pixels
from gpuloader.backends.cpu.jpeg.huffman import READER, STREAM_SLACK_BYTES, read_mcus
from gpuloader.backends.cpu.jpeg.idct import BLOCK_BYTES, PLACES, transform_blocks
from gpuloader.backends.cpu.jpeg.tables import TABLE_BYTES
from gpuloader.backends.cpu.jpeg.unstuff import unstuff
from gpuloader.core import threads
from gpuloader.core.column import Column
from gpuloader.native import jit, simd
from gpuloader.native.simd import VECTOR_BYTES, load_u8, store_u8, store_u16

_STRIP_MCUS = 12  # their coefficients share the first-level cache with the Huffman tables
_STRIP_BYTES = _STRIP_MCUS * 6 * BLOCK_BYTES
_PLANE_ROWS = 32  # a ring: smoothing needs the end of the row of MCUs before
_SAMPLE_ROWS = 3 * _PLANE_ROWS + 3  # then two upsampled rows and a spare one
_BYTES_PER_THREAD = 1 << 14
_ADDRESSES = ["tables", "quant", "strip", "samples"]

# One thread's memory, and the window that it is decoding.
_JOB = np.dtype(
    [
        (name, "i8")
        for name in (
            *_ADDRESSES,
            *("top", "left", "height", "width", "out"),
            "smooth",  # whether chroma is interpolated, not repeated
            *("first_row", "end_row", "first_column", "end_column"),  # the MCUs to transform
            "stride",  # between rows of samples, which start at `first_column`
        )
    ]
)


@simd.internal
def _lay_out(job: np.void, header: np.void) -> None:
    across, down = header["sampling_x"], header["sampling_y"]
    job["smooth"] = (across == 2 and header["width"] > 4) or (across == 1 and down == 2)  # as libjpeg decides
    reach_x, reach_y = job["smooth"] * (across - 1), job["smooth"] * (down - 1)
    job["first_row"] = max(job["top"] - reach_y, 0) // (8 * down)
    job["end_row"] = (min(job["top"] + job["height"] + reach_y, header["height"]) - 1) // (8 * down) + 1
    job["first_column"] = max(job["left"] - reach_x, 0) // (8 * across)
    job["end_column"] = (min(job["left"] + job["width"] + reach_x, header["width"]) - 1) // (8 * across) + 1
    job["stride"] = (job["end_column"] - job["first_column"]) * 8 * across + 3 * VECTOR_BYTES & -VECTOR_BYTES


@simd.internal
def _samples(job: np.void, header: np.void, plane: int, y: int) -> int:
    """The address of a component's row `y`."""
    ring = _PLANE_ROWS if header["sampling_y"] == 2 else 8
    return job["samples"] + VECTOR_BYTES + (plane * _PLANE_ROWS + (y & ring - 1)) * job["stride"]


@simd.internal
def _load_tables(job: np.void, header: np.void, reader: np.void, file: int, skips: bool) -> None:
    for component in range(header["components"]):
        for index in range(64):
            step = load_u8(file + header["quant_offset"][component] + index)
            store_u16(job["quant"] + component * BLOCK_BYTES + 2 * PLACES[index], step)
        for is_ac in range(2):
            offsets = header["ac_offset"] if is_ac else header["dc_offset"]
            tables = reader["ac_table"] if is_ac else reader["dc_table"]
            if component and offsets[component] == offsets[component - 1]:
                tables[component] = tables[component - 1]
            else:
                tables[component] = job["tables"] + (2 * component + is_ac) * TABLE_BYTES
                jpeg_tables.prepare(tables[component], file + offsets[component], skips and is_ac == 1)


@simd.internal
def _transform_strip(job: np.void, header: np.void, row: int, column: int, count: int) -> bool:
    across, down = header["sampling_x"], header["sampling_y"]
    blocks = across * down + header["components"] - 1
    in_range = True
    for slot in range(blocks):
        plane = max(slot - across * down + 1, 0)
        y, x, step = (row, 0, 8) if plane else (row * down + slot // across, slot % across, 8 * across)
        out = _samples(job, header, plane, 8 * y) + (column - job["first_column"]) * step + 8 * x
        block, quant = job["strip"] + slot * BLOCK_BYTES, job["quant"] + plane * BLOCK_BYTES
        in_range &= transform_blocks(block, blocks * BLOCK_BYTES, count, quant, out, step, job["stride"])
    return in_range


@simd.internal
def _extend_chroma(job: np.void, header: np.void, row: int) -> None:
    """Repeat the first and last samples outwards, which is what smoothing sees at the image's sides."""
    width = min((header["width"] + 1) >> 1, 8 * job["end_column"]) - 8 * job["first_column"]
    for index in range(16):
        samples = _samples(job, header, 1 + (index >> 3), 8 * row + (index & 7))
        store_u8(samples - 1, load_u8(samples))
        store_u8(samples + width, load_u8(samples + width - 1))


@simd.internal
def _write_rows(job: np.void, header: np.void, first: int, end: int) -> None:
    across, down = header["sampling_x"], header["sampling_y"]
    left = job["left"] - job["first_column"] * 8 * across
    lines = job["samples"] + 3 * _PLANE_ROWS * job["stride"]
    for y in range(first, end):
        blue = red = 0
        if across * down > 1:
            near = y >> down - 1
            far = min(max(near + (2 * (y & 1) - 1) * (down - 1), 0), header["height"] - 1 >> down - 1)
            for plane in range(1, 3):
                line = lines + (plane - 1) * job["stride"]
                near_row, far_row = _samples(job, header, plane, near), _samples(job, header, plane, far)
                upsample(line, near_row, far_row, left + job["width"], across, down, job["smooth"] != 0, y)
            blue, red = lines + left, lines + job["stride"] + left
        elif header["components"] == 3:
            blue, red = _samples(job, header, np.int64(1), y) + left, _samples(job, header, np.int64(2), y) + left
        out = job["out"] + (y - job["top"]) * job["width"] * 3
        luma = _samples(job, header, np.int64(0), y) + left
        write_pixels(out, luma, blue, red, job["width"], lines + 2 * job["stride"])


@simd.internal
def _decode(job: np.void, header: np.void, reader: np.void, starts: np.ndarray, file: int, size: int) -> bool:
    across, down = header["sampling_x"], header["sampling_y"]
    columns = (header["width"] - 1) // (8 * across) + 1
    mcus = columns * ((header["height"] - 1) // (8 * down) + 1)
    reader["interval"], reader["segment"] = header["restart_interval"] or mcus, -1
    reader["luma_blocks"], reader["blocks"] = across * down, across * down + header["components"] - 1
    segments = (mcus - 1) // reader["interval"] + 1
    if not unstuff(file + header["scan_start"], file + size, reader["stream"], starts, segments):
        return False
    _lay_out(job, header)
    _load_tables(job, header, reader, file, job["first_row"] > 0 or job["end_column"] - job["first_column"] < columns)
    written, bottom = job["top"], job["top"] + job["height"]
    for row in range(job["first_row"], job["end_row"]):
        for column in range(job["first_column"], job["end_column"], _STRIP_MCUS):
            first, count = row * columns + column, min(_STRIP_MCUS, job["end_column"] - column)
            valid = read_mcus(reader, starts, first, first + count, job["strip"])
            if not (_transform_strip(job, header, row, column, count) and valid):  # either way, it zeroes the strip
                return False
        if job["smooth"] and across == 2:
            _extend_chroma(job, header, row)
        # A row that is smoothed with the next row of MCUs waits for it.
        ready = bottom if row == job["end_row"] - 1 else max((row + 1) * 8 * down - (down - 1), written)
        _write_rows(job, header, written, ready)
        written = ready
    return True


@jit(nogil=True, no_cfunc_wrapper=True)
def _decode_rows(
    cursor: np.ndarray,
    order: np.ndarray,
    headers: np.ndarray,
    windows: np.ndarray,
    files: np.ndarray,
    sizes: np.ndarray,
    outs: np.ndarray,
    written: np.ndarray,
    jobs: np.ndarray,
    readers: np.ndarray,
    starts: np.ndarray,
) -> None:
    job = jobs[0]
    while True:
        index = threads.claim(cursor)
        if index >= len(order):
            return
        row = order[index]
        job["top"], job["left"], job["out"] = windows[row, 0], windows[row, 1], outs[row]
        job["height"], job["width"] = windows[row, 2], windows[row, 3]
        written[row] = _decode(job, headers[row], readers[0], starts, files[row], sizes[row])


def _thread_memory(width: int, file_bytes: int) -> dict[str, np.ndarray]:
    memory = {
        "tables": simd.aligned_empty(6 * TABLE_BYTES),
        "quant": simd.aligned_empty(3 * BLOCK_BYTES),
        "strip": simd.aligned_empty(_STRIP_BYTES),
        "samples": simd.aligned_empty(_SAMPLE_ROWS * (width + 5 * VECTOR_BYTES)),  # the largest stride
        "stream": simd.aligned_empty(file_bytes + STREAM_SLACK_BYTES),
        "spare_block": simd.aligned_empty(BLOCK_BYTES),
        "starts": simd.aligned_empty(4 * (file_bytes // 2 + 2)),  # a restart marker takes two bytes
    }
    for name in ("tables", "strip"):
        memory[name].data[:] = bytes(len(memory[name]))  # NumPy's fills give up the GIL
    return memory


@jit(no_cfunc_wrapper=True)
def _windows_fit(headers: np.ndarray, windows: np.ndarray, shapes: np.ndarray) -> bool:
    fit = len(headers) == len(windows) == len(shapes)
    for row in range(len(windows) if fit else 0):
        top, left, height, width = windows[row, 0], windows[row, 1], windows[row, 2], windows[row, 3]
        fit &= 0 <= top <= top + height <= headers[row]["height"] and 0 <= left <= left + width <= headers[row]["width"]
        fit &= shapes[row, 0] == height and shapes[row, 1] == width and shapes[row, 2] == 3
    return fit


def _table(values: np.ndarray) -> np.ndarray:
    """The one array type that the compiled code is built for."""
    table = np.ascontiguousarray(values, np.int64).view()
    table.flags.writeable = False
    return table


def decode_baseline(encoded: Column, windows: np.ndarray, out: Column) -> np.ndarray:
    """Decode the windows of the `baseline` rows into `out`, on all threads. Returns whether each row was written."""
    assert encoded.headers is not None and encoded.host.flags.c_contiguous and out.host.flags.c_contiguous
    headers, windows, sizes = np.ascontiguousarray(encoded.headers), _table(windows), _table(encoded.sizes)
    if out.dtype != np.uint8 or out.rank != 3 or not _windows_fit(headers, windows, _table(out.shapes)):
        raise ValueError("decode: each window must lie inside its image, and have a uint8 RGB row of its size.")

    written = np.zeros(len(encoded), bool)
    pixels = windows[:, 2] * windows[:, 3]
    rows = np.flatnonzero(headers["baseline"] * pixels)
    if len(rows) == 0:
        return written
    # Large files go first, so that the threads finish together. NumPy's sorts give up the GIL.
    order = np.array(sorted(rows.tolist(), key=sizes.tolist().__getitem__, reverse=True))
    files, outs = encoded.offsets + encoded.host.ctypes.data, out.offsets + out.host.ctypes.data
    widest, largest = int(windows[:, 3][rows].max()), int(sizes[order[0]])

    def work(cursor: np.ndarray) -> None:
        memory = _thread_memory(widest, largest)
        job, reader = np.zeros(1, _JOB), np.zeros(1, READER)
        for name in _ADDRESSES:
            job[name] = memory[name].ctypes.data
        reader["stream"], reader["spare_block"] = memory["stream"].ctypes.data, memory["spare_block"].ctypes.data
        starts = memory["starts"].view(np.int32)
        _decode_rows(cursor, order, headers, windows, files, sizes, outs, written, job, reader, starts)

    cost = int((sizes + pixels // 4)[rows].sum())  # four pixels take about as long as a coded byte
    threads.share(work, threads=min(cost // _BYTES_PER_THREAD, len(rows)))
    return written
