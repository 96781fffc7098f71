"""The record that the routines of a pass share. Each thread has its own, and sizes and strides are in bytes."""

from typing import Any

import numpy as np

from gpuloader.core.passes import HIGH_Y, LOW_Y, ORIGIN_Y, STEP_Y, Border
from gpuloader.native.routines import inner, record_at

MOST_CONVERTERS = 4
Y, X = 0, 1  # added to a geometry field's y entry

# fmt: off
FIELDS = (
    "threads",  # counted up as they start; it comes first so that `claim` can reach it
    # The same for the whole pass.
    "geometries", "geometries_pitch",  # 0 where all rows share one
    "rows", "source", "source_end", "source_offsets", "out", "out_end", "out_offsets",
    "channels", "item", "out_item", "filter", "border", "fill", "planar", "grid_y", "grid_x",
    "streams",  # the output is too large to stay in cache, so it is written around it
    "operands", "operands_pitch",  # the converters' constants; a pitch of 0 where all channels share them
    "sampler", "copy_pixels", "loader", "rounder",  # routines; the last two take floating-point filters from and to
    "converters", *(f"converter_{index}" for index in range(MOST_CONVERTERS)),  # how many, then the routines
    # Found by measuring the rows.
    "bad_row", "work", "strip_bytes", "sampler_bytes", "bands", "bands_per_claim",
    # The band of an image that this thread is on.
    "geometry", "window", "stride_y", "stride_x", "stride_c",
    "channel", "lanes",  # the first channel being worked on, and how many are interleaved
    "left", "right",  # the output columns that are not constant padding
    "pitch",  # from one row of the strip to the next
    "strips", "scratch",
    "fresh",  # the sampler has yet to see this band
    "first_column", "columns", "taps",  # the sampler's notes: the source columns it reads, and the most for a pixel
)
# fmt: on
JOB = np.dtype([(name, np.int64) for name in FIELDS])
RECORD_BYTES = JOB.itemsize
FIRST_CONVERTER = 8 * FIELDS.index("converter_0")
job_at = record_at(JOB)


@inner
def inside(geometry: Any, axis: int, size: int) -> tuple[int, int]:
    """The range of `size` output rows or columns that are not padding."""
    origin, low, high = geometry[ORIGIN_Y + axis], geometry[LOW_Y + axis], geometry[HIGH_Y + axis]
    start = low - origin if geometry[STEP_Y + axis] > 0 else origin - high + 1
    first = min(max(start, 0), size)
    return first, min(max(start + high - low, first), size)


@inner
def shown(geometry: Any, axis: int, index: int, border: int) -> int:
    """The resampled row or column that an output one shows."""
    low, size = geometry[LOW_Y + axis], geometry[HIGH_Y + axis] - geometry[LOW_Y + axis]
    place = geometry[ORIGIN_Y + axis] + index * geometry[STEP_Y + axis] - low
    if 0 <= place < size:
        return low + place
    if border == Border.EDGE or size == 1:
        return low + min(max(place, 0), size - 1)
    repeated = int(border == Border.SYMMETRIC)
    period = 2 * (size - 1 + repeated)
    place %= period
    return low + (place if place < size else period - repeated - place)
