"""A decoder for windows of progressive JPEGs, equal to libjpeg-turbo bit for bit.

It takes files whose scans follow the standard's order and give every bit of every coefficient, so that libjpeg would
smooth nothing over. Each scan is read as far down as the window, and the markers after it must all be in place.
"""

import numba
import numpy as np

from gpuloader.backends.cpu.codecs.jpeg import tables as jpeg_tables
from gpuloader.backends.cpu.codecs.jpeg import window
from gpuloader.backends.cpu.codecs.jpeg.idct import BLOCK_BYTES, transform_blocks, zero_blocks
from gpuloader.backends.cpu.codecs.jpeg.scans import PLANE, SCAN, read_ac, read_dc
from gpuloader.backends.cpu.codecs.jpeg.tables import TABLE_BYTES
from gpuloader.backends.cpu.codecs.jpeg.unstuff import unstuff
from gpuloader.backends.cpu.codecs.tasks import Extremes
from gpuloader.core import threads
from gpuloader.formats import jpeg
from gpuloader.formats.fields import signed
from gpuloader.formats.jpeg import AC_TABLES, APP0, APP15, COM, DC_TABLES, DHT, DQT, DRI, EOI, SOF2, SOS
from gpuloader.native import jit, simd
from gpuloader.native.routines import at

_UNSEEN = 16
_VALUE_BITS = 14  # so that a coefficient fits in 16 bits

# What the walk through a file has met so far.
_WALK = np.dtype(
    [
        ("frame", "i8"),  # offsets in the file
        ("tables", "i8", jpeg.TABLE_SLOTS),
        ("restart_interval", "i8"),
        ("shifts", "i1", (3, 64)),  # for each coefficient, the place of its lowest known bit
    ],
    align=True,
)


@simd.internal
def _lay_out(job: np.void, header: np.void, planes: np.ndarray) -> None:
    end = job["coefficients"]
    for component, plane in enumerate(planes):
        across, down = (1, 1) if component else (header["sampling_x"], header["sampling_y"])
        plane["across"], plane["down"] = across, down
        plane["rows"] = (header["height"] * down - 1) // (8 * header["sampling_y"]) + 1
        plane["columns"] = (header["width"] * across - 1) // (8 * header["sampling_x"]) + 1
        plane["first_row"], plane["end_row"] = job["first_row"] * down, job["end_row"] * down
        plane["first_column"], plane["end_column"] = job["first_column"] * across, job["end_column"] * across
        blocks = (plane["end_row"] - plane["first_row"]) * (plane["end_column"] - plane["first_column"])
        plane["coefficients"], plane["masks"] = end, end + blocks * BLOCK_BYTES
        end = plane["masks"] + 8 * plane["end_row"] * plane["columns"] + BLOCK_BYTES & -BLOCK_BYTES
    zero_blocks(job["coefficients"], (end - job["coefficients"]) // BLOCK_BYTES + 1)


@simd.internal
def _join_scan(
    body: np.ndarray, file: np.ndarray, walk: np.void, scan: np.void, planes: np.ndarray, tables: int
) -> bool:
    """Give a table to each component that the scan's header names, if the scan takes up where the last left off."""
    named, before = 0, scan["shift"] + 1 if scan["refines"] else _UNSEEN
    for component, plane in enumerate(planes):
        plane["table"] = 0
        if named == body[0] or body[1 + 2 * named] != file[walk["frame"] + 6 + 3 * component]:
            continue
        slot = signed(body[2 + 2 * named]) >> (0 if scan["first"] else 4) & 15
        named += 1
        shifts = walk["shifts"][component]
        for index in range(scan["first"], scan["last"] + 1):
            if shifts[index] != before or (index and shifts[0] == _UNSEEN):
                return False
            shifts[index] = scan["shift"]
        plane["table"] = tables + component * TABLE_BYTES
        if scan["first"] == 0 and scan["refines"]:  # plain bits
            continue
        offset = walk["tables"][(AC_TABLES if scan["first"] else DC_TABLES) + slot] if slot < 4 else 0
        if offset == 0:
            return False
        jpeg_tables.prepare(plane["table"], np.int64(file.ctypes.data) + offset, np.bool_(False))
        if jpeg_tables.largest_size(plane["table"]) > (1 if scan["refines"] else _VALUE_BITS - scan["shift"]):
            return False
    return named == body[0]


@simd.internal
def _read_scan(
    file: np.ndarray,
    start: int,
    end: int,
    walk: np.void,
    scan: np.void,
    planes: np.ndarray,
    starts: np.ndarray,
    tables: int,
) -> int:
    """Read the scan whose header lies from `start` to `end`. Returns where the next marker is, or 0."""
    body = file[start:end]
    if len(body) < 6 or len(body) != 4 + 2 * body[0]:
        return 0
    first, last, before, shift = signed(body[-3]), signed(body[-2]), signed(body[-1]) >> 4, signed(body[-1]) & 15
    if not (first <= last < 64 and body[0] == 1 if first else last == 0) or shift > 13 or before not in (0, shift + 1):
        return 0
    scan["first"], scan["last"], scan["refines"], scan["shift"] = first, last, before, shift
    scan["interleaved"] = body[0] > 1
    if not _join_scan(body, file, walk, scan, planes, tables):
        return 0
    unit = 1 if scan["interleaved"] else 0  # chroma has a block for each MCU
    while not (scan["interleaved"] or planes[unit]["table"]):
        unit += 1
    plane, address = planes[unit], np.int64(file.ctypes.data)
    scan["rows"], scan["columns"] = min(plane["rows"], plane["end_row"]), plane["columns"]
    mcus = plane["rows"] * plane["columns"]
    scan["interval"] = walk["restart_interval"] or mcus
    marker = unstuff(address + end, address + len(file), scan["stream"], starts, (mcus - 1) // scan["interval"] + 1)
    if marker == 0 or not (read_ac(scan, plane, starts) if first else read_dc(scan, planes, starts)):
        return 0
    return marker - address


@simd.internal
def _read_scans(
    file: np.ndarray, walk: np.void, scan: np.void, planes: np.ndarray, starts: np.ndarray, tables: int
) -> bool:
    walk["frame"] = walk["restart_interval"] = 0
    for slot in range(jpeg.TABLE_SLOTS):
        walk["tables"][slot] = 0
    for index in range(3 * 64):
        walk["shifts"][index >> 6, index & 63] = _UNSEEN
    end, has_scans = 2, False
    while end + 4 <= len(file) and file[end] == 0xFF and file[end + 1] != EOI:
        marker = file[end + 1]
        start, end = end + 4, end + 2 + (signed(file[end + 2]) << 8 | signed(file[end + 3]))
        if marker == 0xFF or end < start or end > len(file):
            return False
        if marker == SOS:
            end, has_scans = _read_scan(file, start, end, walk, scan, planes, starts, tables), True
            if end == 0:
                return False
        elif marker == DHT:
            if not jpeg.note_huffman_tables(file, start, end, walk["tables"]):
                return False
        elif marker == DRI and end - start == 2:
            walk["restart_interval"] = signed(file[start]) << 8 | signed(file[start + 1])
        elif marker == SOF2 and not has_scans:
            walk["frame"] = start
        elif not (APP0 <= marker <= APP15 or marker == COM or (marker == DQT and not has_scans)):
            return False
    for index in range(len(planes) * 64):
        if walk["shifts"][index >> 6, index & 63]:
            return False
    return end + 2 <= len(file) and file[end] == 0xFF and file[end + 1] == EOI


@simd.internal
def _write(job: np.void, task: np.void, header: np.void, planes: np.ndarray) -> bool:
    for row in range(job["first_row"], job["end_row"]):
        for component, plane in enumerate(planes):
            count, quant = plane["end_column"] - plane["first_column"], job["quant"] + component * BLOCK_BYTES
            for y in range(row * plane["down"], (row + 1) * plane["down"]):
                blocks = plane["coefficients"] + (y - plane["first_row"]) * count * BLOCK_BYTES
                out = window.samples_at(job, header, component, 8 * y)
                if not transform_blocks(blocks, np.int64(BLOCK_BYTES), count, quant, out, np.int64(8), job["stride"]):
                    return False
        window.finish_row(job, task, header, row)
    return True


@jit(nogil=True, no_cfunc_wrapper=True)
def _decode_tasks(
    cursor: np.ndarray,
    tasks: np.ndarray,
    headers: np.ndarray,
    jobs: np.ndarray,
    walks: np.ndarray,
    scans: np.ndarray,
    all_planes: np.ndarray,
    starts: np.ndarray,
) -> None:
    job = jobs[0]
    while True:
        index = threads.claim(cursor)
        if index >= len(tasks):
            return
        task = tasks[index]
        header = headers[task["row"]]
        if np.int64(header["height"]) * header["width"] > 64 * 8 * task["size"]:  # a block takes a bit at least
            continue
        file, planes = numba.carray(at(task["file"], np.uint8), task["size"]), all_planes[: header["components"]]
        window.begin(job, task, header)
        _lay_out(job, header, planes)
        if _read_scans(file, walks[0], scans[0], planes, starts, job["tables"]):
            task["done"] = _write(job, task, header, planes)


def decode_progressive(cursor: np.ndarray, tasks: np.ndarray, headers: np.ndarray, most: Extremes) -> None:
    plane_bytes = 2 * most.window_area + most.image_area // 8 + 2 * BLOCK_BYTES
    memory = window.Memory(most.file_bytes, most.window_width, 3 * plane_bytes)
    scan = np.zeros(1, SCAN)
    scan["stream"], scan["spare_block"] = memory.reader["stream"], memory.reader["spare_block"]
    _decode_tasks(cursor, tasks, headers, memory.job, np.zeros(1, _WALK), scan, np.zeros(3, PLANE), memory.starts)
