"""Undoing the prediction of a PNG's rows.

Each pixel waits for the one on its left, so time goes to the length of that chain. A pixel's bytes share a vector, and
flat stretches, of which masks and screenshots are made, are copied from the row above.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuloader.native import jit, simd
from gpuloader.native.routines import copy_bytes
from gpuloader.native.simd import VECTOR_BYTES, Lanes, load_big_endian, load_u8, top_bits

MARGIN_BYTES = 96  # each row has this much room before it, which is zeros, and after it

_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_STRETCH_PIXELS = 8


def _paeth(left: Lanes, above: Lanes, corner: Lanes) -> Lanes:
    """Whichever is nearest to left + above - corner, in the fewest steps after `left` is known."""
    threshold = corner * 3 - above - left
    low, high = left.at_most(above), left.at_least(above)
    return threshold.choose("<=", low, high, high.choose("<=", threshold, low, corner))


def _stretch(predict: Callable[[Lanes, Lanes, Lanes], Lanes], lanes: int | None) -> Any:
    """Code for a few pixels of up to `lanes` bytes, or of one."""

    def undo(out: Lanes, source: Lanes, above: Lanes, step: Lanes) -> None:
        def load(address: Lanes) -> Lanes:
            return address.load(8, lanes).unsigned(16 if lanes else 32)

        left, corner = load(out - step), load(above - step)
        for x in (step * index for index in range(_STRETCH_PIXELS)):
            up = load(above + x)
            residue, guess = load(source + x), predict(left, up, corner)
            # Adding as bytes wraps them, with no step on the chain for that.
            left, corner = (residue.view(8) + guess.view(8)).view(16) if lanes else residue + guess & 255, up
            (out + x).store(left.truncated(8))

    return simd.macro(undo)


_PREDICTORS = (lambda left, above, corner: left, lambda left, above, corner: (left + above) >> 1, _paeth)
_sub_bytes, _average_bytes, _paeth_bytes = (_stretch(predict, None) for predict in _PREDICTORS)
_sub_pixels, _average_pixels, _paeth_pixels = (_stretch(predict, 8) for predict in _PREDICTORS)


@simd.macro
def _add_above(out: Lanes, source: Lanes, above: Lanes) -> None:
    out.store(source.load(8, VECTOR_BYTES) + above.load(8, VECTOR_BYTES))


@simd.macro
def _any_set(source: Lanes) -> Lanes:
    return source.load(8, VECTOR_BYTES).where("!=", 0)


@simd.inlined
def _same_pixel(first: int, second: int, step: int) -> bool:
    return top_bits(load_big_endian(first) ^ load_big_endian(second), 8 * step) == 0


@simd.internal
def unfilter_row(out: int, line: int, above: int, size: int, step: int) -> bool:
    """The first `size` bytes of a line, which starts with its filter's number. `step` is the bytes in a pixel."""
    kind, source, x = load_u8(line), line + 1, 0
    if kind == _NONE:
        copy_bytes(out, source, size)
    elif kind == _UP:
        for x in range(0, size, VECTOR_BYTES):
            _add_above(out + x, source + x, above + x)
    elif kind == _PAETH:
        flat_bytes = VECTOR_BYTES // step * step
        while x < size:
            if not _any_set(source + x) and _same_pixel(out + x - step, above + x - step, step):
                _add_above(out + x, source + x, above + x)
                x += flat_bytes
                continue
            if step == 1:
                _paeth_bytes(out + x, source + x, above + x, 1)
            else:
                _paeth_pixels(out + x, source + x, above + x, step)
            x += _STRETCH_PIXELS * step
    else:
        for x in range(0, size, _STRETCH_PIXELS * step):
            if step == 1 and kind == _SUB:
                _sub_bytes(out + x, source + x, above + x, 1)
            elif step == 1:
                _average_bytes(out + x, source + x, above + x, 1)
            elif kind == _SUB:
                _sub_pixels(out + x, source + x, above + x, step)
            else:
                _average_pixels(out + x, source + x, above + x, step)
    return kind <= _PAETH


@jit(nogil=True)
def _unfilter_rows(out: int, stride: int, lines: int, count: int, size: int, step: int) -> bool:
    known = True
    for y in range(count):
        known &= unfilter_row(out + (y + 1) * stride, lines + y * (size + 1), out + y * stride, size, step)
    return known


def unfiltered(data: bytes, count: int, step: int) -> np.ndarray:
    """The bytes of `count` lines, a row for each."""
    size, lines = len(data) // count - 1, np.frombuffer(data + bytes(MARGIN_BYTES), np.uint8)
    out = np.zeros((1 + count, size + 2 * MARGIN_BYTES), np.uint8)[:, MARGIN_BYTES : MARGIN_BYTES + size]
    if not _unfilter_rows(out.ctypes.data, out.strides[0], lines.ctypes.data, count, size, step):
        raise ValueError("a row has an unknown filter")
    return out[1:]
