"""Folding crops, flips, pads and EXIF turns into `Pass.geometry`, in place.

`[low, high)` is kept as tight as the border allows, so it also says which pixels a pass reads.
These loops keep the GIL: they take microseconds, and NumPy would release it many times for the same work.
"""

import math

import numpy as np

from gpuloader.core.passes import (
    GEOMETRY_FIELDS,
    HIGH_Y,
    LOW_Y,
    OFFSET,
    ORIGIN_Y,
    OUT_H,
    OUT_W,
    RESIZED_H,
    STEP_Y,
    STRIDE_C,
    STRIDE_X,
    STRIDE_Y,
    WINDOW_H,
    Filter,
    Pass,
)
from gpuloader.native import jit

# By EXIF orientation: whether the upright image is the stored one transposed, then upside down, then mirrored.
TURNS = np.array(
    [[0, 0, 0], [0, 0, 0], [0, 0, 1], [0, 1, 1], [0, 1, 0], [1, 0, 0], [1, 0, 1], [1, 1, 1], [1, 1, 0]], np.int64
)
# The row stride of an image that is not decoded yet, which lets `divmod` turn an offset back into (y, x).
_PITCH = 1 << 32

# Source pixels that a filter reads beyond an output pixel's own footprint, with one to spare for rounding.
_REACH = {
    Filter.NONE: 0,
    Filter.NEAREST_CENTRED: 1,
    Filter.NEAREST: 1,
    Filter.LINEAR: 2,
    Filter.CUBIC: 3,
    Filter.AREA: 2,
    Filter.LANCZOS: 5,
    Filter.LINEAR_ANTIALIASED: 2,
    Filter.CUBIC_ANTIALIASED: 3,
}

UNPADDED, PADDED, ALL_PADDING = range(3)


@jit(inline="always")
def _show_all(row: np.ndarray, axis: int, size: int) -> None:
    row[RESIZED_H + axis] = row[HIGH_Y + axis] = row[OUT_H + axis] = size
    row[ORIGIN_Y + axis] = row[LOW_Y + axis] = 0
    row[STEP_Y + axis] = 1


@jit()
def of_pixels(dimensions: np.ndarray, planar: bool) -> np.ndarray:
    """Whole images, from each row's height, width and channels."""
    geometry = np.empty((len(dimensions), GEOMETRY_FIELDS), np.int64)
    for index in range(len(geometry)):
        row, height, width = geometry[index], dimensions[index, 0], dimensions[index, 1]
        row[OFFSET] = 0
        row[STRIDE_C] = height * width if planar else 1
        row[STRIDE_X] = 1 if planar else dimensions[index, 2]
        row[STRIDE_Y] = width * row[STRIDE_X]
        for axis in range(2):
            row[WINDOW_H + axis] = dimensions[index, axis]
            _show_all(row, axis, dimensions[index, axis])
    return geometry


@jit()
def of_files(stored: np.ndarray) -> np.ndarray:
    """Whole upright images, from each file's stored height, width and orientation; see `narrow_to_windows`."""
    geometry = np.empty((len(stored), GEOMETRY_FIELDS), np.int64)
    for index in range(len(geometry)):
        row, orientation = geometry[index], stored[index, 2]
        row[OFFSET], row[STRIDE_C] = 0, 1
        for axis in range(2):
            along = axis ^ TURNS[orientation, 0]
            size, stride = stored[index, along], 1 if along else _PITCH
            if TURNS[orientation, 1 + axis]:
                row[OFFSET] += (size - 1) * stride
                stride = -stride
            row[STRIDE_Y + axis], row[WINDOW_H + axis] = stride, size
            _show_all(row, axis, size)
    return geometry


@jit()
def reaches_outside(geometry: np.ndarray, boxes: np.ndarray) -> bool:
    for index in range(len(geometry)):
        for axis in range(2):
            start = boxes[index, axis]
            if start < 0 or start + boxes[index, 2 + axis] > geometry[index, OUT_H + axis]:
                return True
    return False


@jit()
def frame(geometry: np.ndarray, boxes: np.ndarray, constant_border: bool) -> int:
    """Show each row's box. Returns the most that any row is now padded."""
    padding = UNPADDED
    for index in range(len(geometry)):
        row = geometry[index]
        for axis in range(2):
            step, size, low, high = row[STEP_Y + axis], boxes[index, 2 + axis], row[LOW_Y + axis], row[HIGH_Y + axis]
            origin = row[ORIGIN_Y + axis] + step * boxes[index, axis]
            first = origin if step > 0 else origin - size + 1
            inside = low <= first and first + size <= high
            if constant_border and (first >= high or first + size <= low):
                padding = ALL_PADDING
            elif constant_border or inside:
                row[LOW_Y + axis], row[HIGH_Y + axis] = max(low, first), min(high, first + size)
            if not inside:
                padding = max(padding, PADDED)
            row[ORIGIN_Y + axis], row[OUT_H + axis] = origin, size
    return padding


@jit()
def flip(geometry: np.ndarray, axis: int, chosen: np.ndarray) -> None:
    for index in range(len(geometry)):
        if chosen[index]:
            row = geometry[index]
            row[ORIGIN_Y + axis] += row[STEP_Y + axis] * (row[OUT_H + axis] - 1)
            row[STEP_Y + axis] = -row[STEP_Y + axis]


@jit()
def resample(geometry: np.ndarray, sizes: np.ndarray) -> bool:
    """Make the unpadded output the window of a resample. Returns whether any row changes size."""
    changed = False
    for index in range(len(geometry)):
        row = geometry[index]
        for axis in range(2):
            row[OFFSET] += row[ORIGIN_Y + axis] * row[STRIDE_Y + axis]
            row[STRIDE_Y + axis] *= row[STEP_Y + axis]
            row[WINDOW_H + axis] = row[OUT_H + axis]
            changed |= row[OUT_H + axis] != sizes[index, axis]
            _show_all(row, axis, sizes[index, axis])
    return changed


@jit()
def is_uniform(geometry: np.ndarray) -> bool:
    """Whether all rows have one output size."""
    for index in range(1, len(geometry)):
        if geometry[index, OUT_H] != geometry[0, OUT_H] or geometry[index, OUT_W] != geometry[0, OUT_W]:
            return False
    return True


def windows_read(fused: Pass, pitch: int, pixel: int) -> np.ndarray:
    """The box of each image that a pass reads, where a line is `pitch` elements after the last and a pixel `pixel`."""
    return _windows_read(fused.geometry, _REACH[fused.filter], fused.filter >= Filter.LINEAR_ANTIALIASED, pitch, pixel)


def narrow_to_windows(fused: Pass) -> np.ndarray:
    """The box of each file that a pass reads; its geometry then addresses the RGB pixels of that box alone."""
    windows = windows_read(fused, _PITCH, 1)
    _address(fused.geometry, windows)
    return windows


def only_copies(fused: Pass, windows: np.ndarray) -> bool:
    """Whether a pass that was narrowed to these windows gives their pixels just as they lie."""
    plain = fused.filter == Filter.NONE and fused.table is None and not fused.planar and fused.grid == (1, 1)
    return plain and _shows_just(fused.geometry, windows)


@jit()
def _shows_just(geometry: np.ndarray, windows: np.ndarray) -> bool:
    for index in range(len(geometry)):
        row = geometry[index]
        for axis in range(2):
            stride = 3 if axis else 3 * windows[index, 3]
            if row[OUT_H + axis] != windows[index, 2 + axis] or row[STRIDE_Y + axis] != stride:
                return False
            if row[STEP_Y + axis] != 1 or row[ORIGIN_Y + axis] != row[LOW_Y + axis]:
                return False
            if row[HIGH_Y + axis] - row[LOW_Y + axis] != row[OUT_H + axis]:
                return False
    return True


@jit()
def _windows_read(geometry: np.ndarray, reach: int, antialiased: bool, pitch: int, pixel: int) -> np.ndarray:
    """`reach` is in output pixels if the filter is antialiased."""
    windows = np.empty((len(geometry), 4), np.int64)
    for index in range(len(geometry)):
        row = geometry[index]
        near = far = row[OFFSET]
        for axis in range(2):
            size = row[WINDOW_H + axis]
            scale = size / row[RESIZED_H + axis]
            margin = reach * max(scale, 1.0) if antialiased else float(reach)
            near += max(math.floor(row[LOW_Y + axis] * scale - margin), 0) * row[STRIDE_Y + axis]
            far += (min(math.ceil(row[HIGH_Y + axis] * scale + margin), size) - 1) * row[STRIDE_Y + axis]
        for axis, (one, other) in enumerate(
            ((near // pitch, far // pitch), (near % pitch // pixel, far % pitch // pixel))
        ):
            windows[index, axis], windows[index, 2 + axis] = min(one, other), abs(one - other) + 1
    return windows


@jit()
def _address(geometry: np.ndarray, windows: np.ndarray) -> None:
    for index in range(len(geometry)):
        row, top, left, width = geometry[index], windows[index, 0], windows[index, 1], windows[index, 3]
        row[OFFSET] = 3 * ((row[OFFSET] // _PITCH - top) * width + row[OFFSET] % _PITCH - left)
        for field in range(STRIDE_Y, STRIDE_X + 1):
            row[field] = 3 * (row[field] if abs(row[field]) == 1 else row[field] // _PITCH * width)
