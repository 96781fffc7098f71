"""An object's region as COCO stores it, in polygons or run lengths, and the pixels and outline that it gives.

Object `i` has the polygons `spans[i, :2]` and the runs `spans[i, 2:]`, each as a start and a stop. Polygon `j` has the
corners `polygon_bounds[j : j + 2]`. Runs go down the columns of the image, outside and inside in turn.
"""

import numpy as np

from gpuloader.formats.fields import signed
from gpuloader.native import jit

OUTLINE_CORNERS = 64  # one count for all objects, so that outlines batch
_FINE = 5  # pycocotools traces edges on a grid this much finer than the pixels, and its masks are the standard


def as_float32(corners: np.ndarray) -> np.ndarray:
    """The nearest values that fill the same pixels. Coordinates such as 10.1 lie just where rounding would tip."""
    short = corners.astype(np.float32)
    tipped = np.trunc(_FINE * corners + 0.5) - np.trunc(_FINE * short.astype(float) + 0.5)
    return np.nextafter(short, (short + tipped).astype(np.float32))


@jit()
def unpack_runs(text: np.ndarray) -> np.ndarray:
    """Run lengths from COCO's compressed string: five bits a character, and each less the run two before it."""
    runs, count, value, shift = np.empty(len(text), np.int64), 0, 0, 0
    for character in text:
        bits = signed(character) - 48
        value, shift = value | (bits & 31) << shift, min(shift + 5, 50)
        if not bits & 32:
            runs[count] = value - ((bits >> 4 & 1) << shift) + (runs[count - 2] if count > 2 else 0)
            count, value, shift = count + 1, 0, 0
    return runs[:count]


@jit(nogil=True)
def _mark_edge(crossings: np.ndarray, x0: int, y0: int, x1: int, y1: int) -> None:
    """Wherever the edge passes the middle of a column of pixels, toggle the first pixel below it."""
    is_flat = abs(x1 - x0) >= abs(y1 - y0)
    if x0 > x1 if is_flat else y0 > y1:
        x0, y0, x1, y1 = x1, y1, x0, y0
    steps = x1 - x0 if is_flat else y1 - y0
    slope = (y1 - y0 if is_flat else x1 - x0) / max(steps, 1)
    last_x, last_y = x0, y0
    for step in range(1, steps + 1):
        x = x0 + step if is_flat else int(x0 + slope * step + 0.5)
        y = int(y0 + slope * step + 0.5) if is_flat else y0 + step
        column, within = divmod(min(x, last_x), _FINE)
        if x != last_x and within == _FINE // 2 and 0 <= column < crossings.shape[1]:
            row = (min(y, last_y) + _FINE // 2) // _FINE
            crossings[min(max(row, 0), len(crossings) - 1), column] ^= 1
        last_x, last_y = x, y


@jit(nogil=True)
def _fill_polygon(mask: np.ndarray, corners: np.ndarray, scale_x: float, scale_y: float) -> None:
    height, width = mask.shape
    fine = np.empty((len(corners), 2), np.int64)
    top, left, bottom, right = height, width, 0, 0
    for index in range(len(corners)):
        x, y = int(_FINE * (corners[index, 0] * scale_x) + 0.5), int(_FINE * (corners[index, 1] * scale_y) + 0.5)
        fine[index, 0], fine[index, 1] = x, y
        top, bottom = min(top, max(y // _FINE, 0)), max(bottom, min(y // _FINE + 1, height))
        left, right = min(left, max(x // _FINE, 0)), max(right, min(x // _FINE + 1, width))
    crossings = np.empty((height + 1, width), np.uint8)
    crossings[top:bottom] = 0
    for index in range(len(fine)):
        _mark_edge(crossings, fine[index - 1, 0], fine[index - 1, 1], fine[index, 0], fine[index, 1])
    inside = np.zeros(max(right - left, 0), np.uint8)
    for y in range(top, bottom):
        toggles, line = crossings[y, left:right], mask[y, left:right]
        for x in range(len(inside)):
            inside[x] ^= toggles[x]
            line[x] |= inside[x]


@jit(nogil=True)
def fill_masks(
    out: np.ndarray,
    sides: np.ndarray,
    normalized: bool,
    spans: np.ndarray,
    polygon_bounds: np.ndarray,
    corners: np.ndarray,
    runs: np.ndarray,
) -> None:
    """Set each object's pixels to 1. `out` is zeros, for masks of these (height, width) one after another."""
    start = 0
    for index in range(len(spans)):
        height, width = sides[index, 0], sides[index, 1]
        mask, start = out[start : start + height * width].reshape(height, width), start + height * width
        for polygon in range(spans[index, 0], spans[index, 1]):
            own = corners[polygon_bounds[polygon] : polygon_bounds[polygon + 1]]
            _fill_polygon(mask, own, float(width if normalized else 1), float(height if normalized else 1))
        done = 0
        for run in range(spans[index, 2], spans[index, 3]):
            if (run - spans[index, 2]) % 2:
                x, y = divmod(done, height)
                for _ in range(runs[run]):
                    mask[y, x] = 1
                    x, y = (x, y + 1) if y + 1 < height else (x + 1, 0)
            done += runs[run]


@jit(nogil=True)
def _keep_farthest(ring: np.ndarray, kept: np.ndarray) -> None:
    """Starting from the extremes, keep the corner that is farthest from the outline so far, until there are enough."""
    kept[:] = False
    kept[0] = kept[-1] = True
    for axis in range(2):
        low = high = 0
        for index in range(len(ring)):
            low = index if ring[index, axis] < ring[low, axis] else low
            high = index if ring[index, axis] > ring[high, axis] else high
        kept[low] = kept[high] = True
    for _ in range(OUTLINE_CORNERS - kept.sum()):
        farthest, most, first, last = 0, -1.0, 0, 0
        for index in range(len(ring) - 1):
            if kept[index]:
                first, last = index, index + 1
                while not kept[last]:
                    last += 1
                continue
            along_x, along_y = ring[last, 0] - ring[first, 0], ring[last, 1] - ring[first, 1]
            x, y = ring[index, 0] - ring[first, 0], ring[index, 1] - ring[first, 1]
            share = min(max((x * along_x + y * along_y) / (along_x**2 + along_y**2 + 1e-20), 0.0), 1.0)
            distance = (x - share * along_x) ** 2 + (y - share * along_y) ** 2
            if distance > most:
                farthest, most = index, distance
        kept[farthest] = True


@jit(nogil=True)
def fill_outlines(out: np.ndarray, spans: np.ndarray, polygon_bounds: np.ndarray, corners: np.ndarray) -> None:
    """One polygon for each object that has any. Lines there and back, which enclose nothing, join its pieces."""
    for index in range(len(spans)):
        first, stop = spans[index, 0], spans[index, 1]
        ring = np.empty((polygon_bounds[stop] - polygon_bounds[first] + 2 * (stop - first), 2), np.float32)
        count = 0
        for polygon in range(first, stop):
            start, size = polygon_bounds[polygon], polygon_bounds[polygon + 1] - polygon_bounds[polygon]
            for step in range(size + 2 if stop - first > 1 else size):
                corner = start + step % size if step <= size else polygon_bounds[first]
                ring[count, 0], ring[count, 1] = corners[corner, 0], corners[corner, 1]
                count += 1
        kept = np.ones(count, np.bool_)
        if count > OUTLINE_CORNERS:
            _keep_farthest(ring[:count], kept)
        done = 0
        for corner in range(count):
            if kept[corner]:
                for later in range(done, done + 1 if corner < count - 1 else OUTLINE_CORNERS):
                    out[index, later, 0], out[index, later, 1] = ring[corner, 0], ring[corner, 1]
                done += 1
