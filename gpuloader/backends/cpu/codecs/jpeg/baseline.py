"""A decoder for windows of baseline JPEGs, equal to libjpeg-turbo bit for bit.

Only the MCUs that a window needs are transformed, a few at a time. Those before them are passed over, and those after
them are not read.
"""

import numpy as np

from gpuloader.backends.cpu.codecs.jpeg import tables as jpeg_tables
from gpuloader.backends.cpu.codecs.jpeg import window
from gpuloader.backends.cpu.codecs.jpeg.huffman import read_mcus
from gpuloader.backends.cpu.codecs.jpeg.idct import BLOCK_BYTES, transform_blocks, zero_blocks
from gpuloader.backends.cpu.codecs.jpeg.tables import TABLE_BYTES
from gpuloader.backends.cpu.codecs.jpeg.unstuff import unstuff
from gpuloader.backends.cpu.codecs.tasks import Extremes
from gpuloader.core import threads
from gpuloader.formats.jpeg import EOI
from gpuloader.native import jit, simd
from gpuloader.native.simd import load_u8

_STRIP_MCUS = 12  # their coefficients share the first-level cache with the Huffman tables
_STRIP_BLOCKS = _STRIP_MCUS * 6


@simd.internal
def _load_tables(job: np.void, header: np.void, reader: np.void, file: int, skips: bool) -> None:
    for component in range(header["components"]):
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
        out = window.samples_at(job, header, plane, 8 * y) + (column - job["first_column"]) * step + 8 * x
        block, quant = job["coefficients"] + slot * BLOCK_BYTES, job["quant"] + plane * BLOCK_BYTES
        in_range &= transform_blocks(block, blocks * BLOCK_BYTES, count, quant, out, step, job["stride"])
    return in_range


@simd.internal
def _decode(job: np.void, task: np.void, header: np.void, reader: np.void, starts: np.ndarray) -> bool:
    across, down, file = header["sampling_x"], header["sampling_y"], task["file"]
    columns = (header["width"] - 1) // (8 * across) + 1
    mcus = columns * ((header["height"] - 1) // (8 * down) + 1)
    reader["interval"], reader["segment"] = header["restart_interval"] or mcus, -1
    reader["luma_blocks"], reader["blocks"] = across * down, across * down + header["components"] - 1
    segments = (mcus - 1) // reader["interval"] + 1
    end = unstuff(file + header["scan_start"], file + task["size"], reader["stream"], starts, segments)
    if end == 0 or load_u8(end + 1) != EOI:
        return False
    window.begin(job, task, header)
    _load_tables(job, header, reader, file, job["first_row"] > 0 or job["end_column"] - job["first_column"] < columns)
    for row in range(job["first_row"], job["end_row"]):
        for column in range(job["first_column"], job["end_column"], _STRIP_MCUS):
            first, count = row * columns + column, min(_STRIP_MCUS, job["end_column"] - column)
            valid = read_mcus(reader, starts, first, first + count, job["coefficients"])
            if not (_transform_strip(job, header, row, column, count) and valid):  # either way, it zeroes the strip
                return False
        window.finish_row(job, task, header, row)
    return True


@jit(nogil=True, no_cfunc_wrapper=True)
def _decode_tasks(
    cursor: np.ndarray, tasks: np.ndarray, headers: np.ndarray, job: np.ndarray, reader: np.ndarray, starts: np.ndarray
) -> None:
    zero_blocks(job[0]["coefficients"], np.int64(_STRIP_BLOCKS))
    while True:
        index = threads.claim(cursor)
        if index >= len(tasks):
            return
        task = tasks[index]
        task["done"] = _decode(job[0], task, headers[task["row"]], reader[0], starts)


def decode_baseline(cursor: np.ndarray, tasks: np.ndarray, headers: np.ndarray, most: Extremes) -> None:
    memory = window.Memory(most.file_bytes, most.window_width, _STRIP_BLOCKS * BLOCK_BYTES)
    _decode_tasks(cursor, tasks, headers, memory.job, memory.reader, memory.starts)
