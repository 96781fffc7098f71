"""Filter weights along one axis, with the roundings of OpenCV's own code (not its IPP build) and of Pillow.

Both libraries resample across first, then down. What they do with the weights for uint8 pixels:

- LINEAR, and AREA unless both axes shrink or stay: weights times 2**11, rounded half to even. With `s` the sums
  across, a pixel is `((w0 * (s0 >> 4) >> 16) + (w1 * (s1 >> 4) >> 16) + 2) >> 2`.
- CUBIC and LANCZOS: the same 11-bit weights, exact sums, then `(sum + 2**21) >> 22`, clipped.
- Antialiased: weights times 2**22, rounded half away from zero, and `(sum + 2**21) >> 22`, clipped, after each axis.
- AREA that shrinks: float32 sums in order, rounded half to even. Whole factors sum exactly and multiply by the
  float32 `1 / area`; a factor of 2 on both axes is LINEAR.
"""

import math
from typing import Any

import numpy as np

from gpuloader.core.passes import Filter
from gpuloader.native.routines import inner

OPENCV_BITS = 11
PILLOW_BITS = 22


@inner
def opencv_scale(size: int, resized: int) -> float:
    return 1.0 / (resized / size)  # not `size / resized`, which rounds differently


@inner
def nearest_tap(kind: int, index: int, size: int, resized: int) -> int:
    if kind == Filter.NEAREST:
        return min(int(index * opencv_scale(size, resized)), size - 1)
    twice = (2 * index + 1) * size
    if twice % (2 * resized) or size % resized == 0:
        return twice // (2 * resized)
    # Pillow adds up steps, so where a centre falls between two pixels, the rounding of that sum chooses.
    step = size / resized
    position = step / 2
    for _ in range(index):
        position += step
    return int(position)


@inner
def opencv_position(kind: int, index: int, size: int, resized: int) -> tuple[int, np.float32]:
    """The source pixel at or before a resized pixel's centre, which may be -1, and the distance from it."""
    scale = opencv_scale(size, resized)
    if kind == Filter.AREA:
        before = int(index * scale)
        past = np.float32(max((index + 1) - (before + 1) * (resized / size), 0.0))
        return before, past - np.floor(past)
    centre = np.float32((index + 0.5) * scale - 0.5)
    return int(np.floor(centre)), centre - np.floor(centre)


@inner
def linear_taps(kind: int, index: int, size: int, resized: int, across: bool) -> tuple[int, int, int]:
    """The first of two source pixels, to be clamped, and their 11-bit weights. Only `across` merges them at edges."""
    first, fraction = opencv_position(kind, index, size, resized)
    if across and not 0 <= first < size - 1:
        first, fraction = min(max(first, 0), size - 1), np.float32(0)
    one = np.float32(1 << OPENCV_BITS)
    return first, int(np.rint((np.float32(1) - fraction) * one)), int(np.rint(fraction * one))


@inner
def most_taps(kind: int, size: int, resized: int) -> int:
    """An upper bound on the count that `taps` gives."""
    if kind == Filter.AREA or kind >= Filter.LINEAR_ANTIALIASED:
        return (4 if kind == Filter.CUBIC_ANTIALIASED else 2) * max(size, resized) // resized + 2
    return 8 if kind == Filter.LANCZOS else 4 if kind == Filter.CUBIC else 2


@inner
def taps(kind: int, shrinks: bool, whole: bool, index: int, size: int, resized: int, out: Any) -> tuple[int, int]:
    """Write a resized pixel's float64 weights to `out`; give its first source pixel and their count, all in range.

    `shrinks` says that neither axis grows. `whole` asks for the whole-number weights used on uint8.
    """
    if size == resized:
        first, count = index, 1
        out[0] = 1.0
    elif kind >= Filter.LINEAR_ANTIALIASED:
        first, count = _pillow_taps(kind == Filter.CUBIC_ANTIALIASED, index, size, resized, out)
    elif kind == Filter.AREA and shrinks:
        return _area_taps(index, size, resized, out)
    else:
        first, count = _opencv_taps(kind, index, size, resized, out)
    if whole:
        for tap in range(count):
            if kind >= Filter.LINEAR_ANTIALIASED:
                out[tap] = np.trunc(out[tap] * (1 << PILLOW_BITS) + math.copysign(0.5, out[tap]))
            else:
                out[tap] = np.rint(out[tap] * (1 << OPENCV_BITS))
    # Taps past an edge read the edge pixel, so their weights join its own.
    outside = max(-first, 0)
    if outside:
        for tap in range(outside):
            out[outside] += out[tap]
        first, count = 0, count - outside
        for tap in range(count):
            out[tap] = out[tap + outside]
    while first + count > size:
        count -= 1
        out[count - 1] += out[count]
    return first, count


@inner
def _opencv_taps(kind: int, index: int, size: int, resized: int, out: Any) -> tuple[int, int]:
    before, x = opencv_position(kind, index, size, resized)
    one = np.float32(1)
    if kind == Filter.CUBIC:
        a, far, rest = np.float32(-0.75), x + one, one - x
        w0 = ((a * far - np.float32(5) * a) * far + np.float32(8) * a) * far - np.float32(4) * a
        w1 = ((a + np.float32(2)) * x - (a + np.float32(3))) * x * x + one
        w2 = ((a + np.float32(2)) * rest - (a + np.float32(3))) * rest * rest + one
        out[0], out[1], out[2], out[3] = w0, w1, w2, one - w0 - w1 - w2
        return before - 1, 4
    if kind == Filter.LANCZOS:
        total = np.float32(0)
        start = -np.float64(x + np.float32(3)) * math.pi / 4
        for tap in range(8):
            angle = -np.float64(x + np.float32(3) - np.float32(tap)) * math.pi / 4
            wave = math.sin(start + tap * 1.25 * math.pi)
            weight = np.float32(wave / (angle * angle) if abs(angle) >= 1e-6 * math.pi / 4 else 1e30)
            out[tap] = weight
            total += weight
        for tap in range(8):
            out[tap] = np.float32(out[tap]) * (one / total)
        return before - 3, 8
    out[0], out[1] = one - x, x
    return before, 2


@inner
def _area_taps(index: int, size: int, resized: int, out: Any) -> tuple[int, int]:
    scale = opencv_scale(size, resized)
    start = index * scale
    end = start + scale
    width = min(scale, size - start)
    last = min(int(end), size - 1)
    first = min(int(np.ceil(start)), last)
    count = 0
    if first - start > 1e-3:
        out[0] = np.float32((first - start) / width)
        count = 1
    lead = count
    for _ in range(first, last):
        out[count] = np.float32(1 / width)
        count += 1
    if end - last > 1e-3:
        out[count] = np.float32(min(min(end - last, 1.0), width) / width)
        count += 1
    return first - lead, count


@inner
def _pillow_taps(cubic: bool, index: int, size: int, resized: int, out: Any) -> tuple[int, int]:
    scale = size / resized
    stretch = max(scale, 1.0)
    centre, support, step = (index + 0.5) * scale, (2.0 if cubic else 1.0) * stretch, 1.0 / stretch
    first = max(int(centre - support + 0.5), 0)
    count = min(int(centre + support + 0.5), size) - first
    total = 0.0
    for tap in range(count):
        x = abs((tap + first - centre + 0.5) * step)
        if not cubic:
            weight = max(1.0 - x, 0.0)
        elif x < 1.0:
            weight = (1.5 * x - 2.5) * x * x + 1
        else:
            weight = (((x - 5) * x + 8) * x - 4) * -0.5 if x < 2.0 else 0.0
        out[tap] = weight
        total += weight
    for tap in range(count):
        out[tap] /= total
    return first, count
