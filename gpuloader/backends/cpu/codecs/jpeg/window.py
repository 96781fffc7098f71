"""From a JPEG's samples to the pixels of a window, a row of MCUs at a time, so that the work stays in cache."""

import numpy as np

from gpuloader.backends.cpu.codecs.jpeg.colour import upsample, write_pixels
from gpuloader.backends.cpu.codecs.jpeg.huffman import READER, STREAM_SLACK_BYTES
from gpuloader.backends.cpu.codecs.jpeg.idct import BLOCK_BYTES, PLACES
from gpuloader.backends.cpu.codecs.jpeg.tables import TABLE_BYTES
from gpuloader.formats.fields import integers
from gpuloader.native import simd
from gpuloader.native.routines import copy_bytes
from gpuloader.native.simd import VECTOR_BYTES, load_u8, store_u8, store_u16

_PLANE_ROWS = 32  # a ring: smoothing needs the end of the row of MCUs before
_SAMPLE_ROWS = 3 * _PLANE_ROWS + 3  # then two upsampled rows and a spare one

# One thread's memory, and where it is in its window.
_JOB = integers(
    *("tables", "quant", "coefficients", "samples"),  # addresses
    "smooth",  # whether chroma is interpolated, not repeated
    *("first_row", "end_row", "first_column", "end_column"),  # the MCUs to transform
    "stride",  # between rows of samples, which start at `first_column`
    "next_row",  # of pixels
)


class Memory:
    """What one thread needs for files and windows of up to these sizes. `job` and `reader` point into it."""

    def __init__(self, file_bytes: int, width: int, coefficient_bytes: int) -> None:
        self.job, self.reader = np.zeros(1, _JOB), np.zeros(1, READER)
        self.starts = simd.aligned_empty(4 * (file_bytes // 2 + 2)).view(np.int32)  # a restart marker takes two bytes
        self._parts = []
        for record, name, size_bytes in (
            (self.job, "tables", 6 * TABLE_BYTES),
            (self.job, "quant", 3 * BLOCK_BYTES),
            (self.job, "coefficients", coefficient_bytes),
            (self.job, "samples", _SAMPLE_ROWS * (width + 5 * VECTOR_BYTES)),  # the largest stride
            (self.reader, "stream", file_bytes + STREAM_SLACK_BYTES),
            (self.reader, "spare_block", 2 * BLOCK_BYTES),  # the second is for a progressive scan's list of zeros
        ):
            self._parts.append(simd.aligned_empty(size_bytes))
            record[name] = self._parts[-1].ctypes.data
        self._parts[0].data[:] = bytes(6 * TABLE_BYTES)  # NumPy's fills give up the GIL


@simd.internal
def begin(job: np.void, task: np.void, header: np.void) -> None:
    across, down = header["sampling_x"], header["sampling_y"]
    job["smooth"] = (across == 2 and header["width"] > 4) or (across == 1 and down == 2)  # as libjpeg decides
    reach_x, reach_y = job["smooth"] * (across - 1), job["smooth"] * (down - 1)
    job["first_row"] = max(task["top"] - reach_y, 0) // (8 * down)
    job["end_row"] = (min(task["top"] + task["height"] + reach_y, header["height"]) - 1) // (8 * down) + 1
    job["first_column"] = max(task["left"] - reach_x, 0) // (8 * across)
    job["end_column"] = (min(task["left"] + task["width"] + reach_x, header["width"]) - 1) // (8 * across) + 1
    job["stride"] = (job["end_column"] - job["first_column"]) * 8 * across + 3 * VECTOR_BYTES & -VECTOR_BYTES
    job["next_row"] = task["top"]
    for component in range(header["components"]):
        for index in range(64):
            step = load_u8(task["file"] + header["quant_offset"][component] + index)
            store_u16(job["quant"] + component * BLOCK_BYTES + 2 * PLACES[index], step)


@simd.internal
def samples_at(job: np.void, header: np.void, plane: int, y: int) -> int:
    """The address of a component's row `y`."""
    ring = _PLANE_ROWS if header["sampling_y"] == 2 else 8
    return job["samples"] + VECTOR_BYTES + (plane * _PLANE_ROWS + (y & ring - 1)) * job["stride"]


@simd.internal
def _extend_chroma(job: np.void, header: np.void, row: int) -> None:
    """Repeat the first and last samples outwards, which is what smoothing sees at the image's sides."""
    width = min((header["width"] + 1) >> 1, 8 * job["end_column"]) - 8 * job["first_column"]
    for index in range(16):
        samples = samples_at(job, header, 1 + (index >> 3), 8 * row + (index & 7))
        store_u8(samples - 1, load_u8(samples))
        store_u8(samples + width, load_u8(samples + width - 1))


@simd.internal
def _write_rows(job: np.void, task: np.void, header: np.void, first: int, end: int) -> None:
    across, down = header["sampling_x"], header["sampling_y"]
    left = task["left"] - job["first_column"] * 8 * across
    lines = job["samples"] + 3 * _PLANE_ROWS * job["stride"]
    for y in range(first, end):
        out = task["out"] + (y - task["top"]) * task["width"] * task["channels"]
        luma = samples_at(job, header, np.int64(0), y) + left
        if task["channels"] == 1:
            copy_bytes(out, luma, task["width"])
            continue
        blue = red = 0
        if across * down > 1:
            near = y >> down - 1
            far = min(max(near + (2 * (y & 1) - 1) * (down - 1), 0), header["height"] - 1 >> down - 1)
            for plane in range(1, 3):
                line = lines + (plane - 1) * job["stride"]
                near_row, far_row = samples_at(job, header, plane, near), samples_at(job, header, plane, far)
                upsample(line, near_row, far_row, left + task["width"], across, down, job["smooth"] != 0, y)
            blue, red = lines + left, lines + job["stride"] + left
        elif header["components"] == 3:
            blue, red = samples_at(job, header, np.int64(1), y) + left, samples_at(job, header, np.int64(2), y) + left
        write_pixels(out, luma, blue, red, task["width"], lines + 2 * job["stride"])


@simd.internal
def finish_row(job: np.void, task: np.void, header: np.void, row: int) -> None:
    """Write the pixels that are known once this row of MCUs is samples."""
    down, ready = header["sampling_y"], task["top"] + task["height"]
    if job["smooth"] and header["sampling_x"] == 2:
        _extend_chroma(job, header, row)
    if row < job["end_row"] - 1:  # a row that is smoothed with the next row of MCUs waits for it
        ready = max((row + 1) * 8 * down - (down - 1), job["next_row"])
    _write_rows(job, task, header, job["next_row"], ready)
    job["next_row"] = ready
