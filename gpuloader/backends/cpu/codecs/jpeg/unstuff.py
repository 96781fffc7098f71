"""Turning a JPEG's scan into plain bits: without the zero after each 0xFF, and without restart markers."""

import numpy as np

from gpuloader.formats.jpeg import RST0
from gpuloader.native import simd
from gpuloader.native.simd import VECTOR_BYTES, Lanes, load_u8, lowest_bit, store_u8


@simd.macro
def _copy_vector(target: Lanes, source: Lanes) -> Lanes:
    """Returns a bit for each 0xFF copied."""
    data = source.load(8, VECTOR_BYTES)
    target.store(data)
    return data.where("==", 0xFF)


@simd.internal
def unstuff(source: int, end: int, stream: int, starts: np.ndarray, segments: int) -> int:
    """Copy a scan to `stream`, and note in `starts` where each restart segment starts and where the last one ends.

    Returns the address of the marker that follows, or 0 unless the scan has that many segments, numbered in order.
    """
    target = stream
    starts[0] = 0
    segment = 1
    while source + 2 <= end:
        if source + VECTOR_BYTES < end:
            found = _copy_vector(target, source)
            if found == 0:
                source, target = source + VECTOR_BYTES, target + VECTOR_BYTES
                continue
            source, target = source + lowest_bit(found), target + lowest_bit(found)
        else:
            store_u8(target, load_u8(source))
            if load_u8(source) != 0xFF:
                source, target = source + 1, target + 1
                continue
        marker = load_u8(source + 1)
        source += 2
        if marker == 0:
            target += 1
            continue
        starts[segment] = target - stream
        if segment == segments:
            return source - 2
        if marker != RST0 + (segment - 1) % 8:
            return 0
        segment += 1
    return 0
