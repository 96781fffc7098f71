"""Arithmetic on tables of boxes and points, with a line for each. Sizes are (width, height)."""

import numpy as np

from gpuloader.core.spec import Spec
from gpuloader.native import jit

FORMATS = ("xyxy", "xywh", "cxcywh")
NOTHING_PIXELS = 1e-3  # a side this short is float32's rounding of no side at all


def to_corners(table: np.ndarray, spec: Spec, sizes: np.ndarray) -> np.ndarray:
    """float64 "xyxy" in pixels."""
    first, second = table[:, :2].astype(float), table[:, 2:4].astype(float)
    if spec.format == "cxcywh":
        first -= second / 2
    corners = np.hstack([first, second if spec.format == "xyxy" else first + second])
    return corners * np.tile(sizes, 2) if spec.normalized else corners


def from_corners(corners: np.ndarray, spec: Spec, sizes: np.ndarray) -> np.ndarray:
    corners = corners / np.tile(sizes, 2) if spec.normalized else corners
    if spec.format == "xyxy":
        return corners
    first, sides = corners[:, :2], corners[:, 2:] - corners[:, :2]
    return np.hstack([first + sides / 2 if spec.format == "cxcywh" else first, sides])


def areas(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 2] - corners[:, 0]) * (corners[:, 3] - corners[:, 1])


def projected(points: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Each line's (..., 2) points through its matrix."""
    matrices = matrices.reshape(len(matrices), *[1] * (points.ndim - 2), 3, 3)
    moved = matrices[..., 0] * points[..., :1] + matrices[..., 1] * points[..., 1:] + matrices[..., 2]
    return moved[..., :2] / moved[..., 2:]


def transformed(corners: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """The extent of each box's four corners."""
    points = projected(corners[:, [[0, 1], [2, 1], [0, 3], [2, 3]]], matrices)
    return np.hstack([points.min(axis=1), points.max(axis=1)])


@jit()
def tighten(corners: np.ndarray, points: np.ndarray, counts: np.ndarray, sizes: np.ndarray, chosen: np.ndarray) -> None:
    """Shrink each chosen box to the extent of its outline inside the image. An outline of NaN is none."""
    start = 0
    for box in range(len(corners)):
        outline, start = points[start : start + counts[box]].copy(), start + counts[box]
        if not chosen[box] or not len(outline) or np.isnan(outline[0, 0]):
            continue
        for axis in range(2):
            outline = _inside(_inside(outline, axis, 0.0, 1.0), axis, sizes[box, axis], -1.0)
        for axis in range(2):
            low, high = np.inf, -np.inf
            for index in range(len(outline)):
                low, high = min(low, outline[index, axis]), max(high, outline[index, axis])
            corners[box, axis] = min(max(corners[box, axis], low), corners[box, 2 + axis])
            corners[box, 2 + axis] = max(min(corners[box, 2 + axis], high), corners[box, axis])


@jit()
def _inside(outline: np.ndarray, axis: int, edge: float, side: float) -> np.ndarray:
    """The polygon's piece on one side of an edge."""
    out, count = np.empty((2 * len(outline), 2)), 0
    for index in range(len(outline)):
        before, here = (outline[index - 1, axis] - edge) * side, (outline[index, axis] - edge) * side
        if (before < 0) != (here < 0):
            for each in range(2):
                step = outline[index, each] - outline[index - 1, each]
                out[count, each] = outline[index - 1, each] + step * before / (before - here)
            count += 1
        if here >= 0:
            out[count, 0], out[count, 1] = outline[index, 0], outline[index, 1]
            count += 1
    return out[:count].copy()
