"""Arithmetic on tables of boxes and points, with a line for each. Sizes are (width, height)."""

import numpy as np

from gpuloader.core.spec import Spec
from gpuloader.native import jit

FORMATS = ("xyxy", "xywh", "cxcywh")
RING = [[0, 1], [2, 1], [2, 3], [0, 3]]  # the corners of an "xyxy" box, in turn
NOTHING_PIXELS = 1e-3  # a side this short is float32's rounding of no side at all
_NEAR_HORIZON = 1e-6  # of the divisor of a perspective, which is 1 at one of its four points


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
    ring = corners[:, RING]
    points = projected(_before_horizon(ring, matrices) if matrices[:, 2, :2].any() else ring, matrices)
    return np.hstack([points.min(axis=1), points.max(axis=1)])


def past_horizon(points: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """How far each line's (count, 2) points lie past where a perspective sends them to infinity, and back mirrored."""
    return _NEAR_HORIZON - (points * matrices[:, None, 2, :2]).sum(axis=2) - matrices[:, None, 2, 2]


def _before_horizon(rings: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Points with the extent of each polygon's piece in front. With no such piece, they are all one point."""
    after = np.roll(rings, -1, axis=1)
    here, there = past_horizon(rings, matrices), past_horizon(after, matrices)
    crosses = (here > 0) != (there > 0)
    crossings = rings + (after - rings) * (here / np.where(crosses, here - there, 1))[..., None]
    points, kept = np.hstack([rings, crossings]), np.hstack([here <= 0, crosses])
    return np.where(kept[..., None], points, points[np.arange(len(points)), kept.argmax(axis=1), None])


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
