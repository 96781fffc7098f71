"""libjpeg's accurate integer inverse DCT, a block at a time in 256-bit vectors.

Each pass is written as products of pairs of frequencies, which gives libjpeg's sums exactly. The Huffman decoder puts
coefficients straight into the order that the first pass wants, so that only the second needs a shuffle.
"""

import functools
import operator

import numpy as np

from gpuloader.native import simd
from gpuloader.native.simd import Lanes

BLOCK_BYTES = 128

_PAIRED = (0, 4, 2, 6, 1, 3, 5, 7)
_ZIGZAG = sorted(np.ndindex(8, 8), key=lambda at: (sum(at), at[0] if sum(at) % 2 else at[1]))
# By zigzag index, a coefficient's place in its block: four vectors, each with a pair of rows for all eight columns.
PLACES = np.array([_PAIRED.index(y) // 2 * 16 + 2 * _PAIRED.index(x) + _PAIRED.index(y) % 2 for y, x in _ZIGZAG])

# What frequencies 1, 3, 5 and 7 add to samples 0 to 3, in 13-bit fixed point: sums of libjpeg's rounded constants.
_ODD_WEIGHTS = (
    (11363, 9633, 6437, 2260),
    (9633, -2259, -11362, -6436),
    (6437, -11362, 2261, 9633),
    (2260, -6436, 9633, -11363),
)


def _transform(pairs: list[Lanes], shift: int, level: int = 0) -> list[Lanes]:
    """Eight one-dimensional transforms side by side: from four vectors of paired frequencies to one for each sample."""
    rounding = (2 * level + 1) << (shift - 1)
    outer, inner = (pairs[0].multiply_pairs(8192, sign * 8192) + rounding for sign in (1, -1))
    wide, narrow = pairs[1].multiply_pairs(10703, 4433), pairs[1].multiply_pairs(4433, -10704)
    evens = [outer + wide, inner + narrow, inner - narrow, outer - wide]
    odds = [pairs[2].multiply_pairs(a, b) + pairs[3].multiply_pairs(c, d) for a, b, c, d in _ODD_WEIGHTS]
    sums = [evens[x] + odds[x] for x in range(4)] + [evens[x] - odds[x] for x in (3, 2, 1, 0)]
    return [total >> shift for total in sums]


def _pack_words(samples: list[Lanes]) -> list[Lanes]:
    return [samples[index].pack(samples[index + 1], -32768, 32767) for index in range(0, 8, 2)]


def _magnitudes(vectors: list[Lanes]) -> Lanes:
    return functools.reduce(operator.or_, [vector.absolute() for vector in vectors])


def vectors_of(block: Lanes) -> list[Lanes]:
    return [(block + offset).load(16, 16) for offset in range(0, BLOCK_BYTES, 32)]


def _zero(block: Lanes) -> None:
    for offset in range(0, BLOCK_BYTES, 32):
        (block + offset).store(block.truncated(16).repeated(16) & 0)


_zero_block = simd.macro(_zero)


@simd.internal
def zero_blocks(block: int, count: int) -> None:
    for index in range(count):
        _zero_block(block + index * BLOCK_BYTES)


@simd.macro
def _has_ac(block: Lanes) -> Lanes:
    first, *others = vectors_of(block)
    return functools.reduce(operator.or_, others, first & [0] + [-1] * 15).view(64).where("!=", 0)


@simd.macro
def _whole_block(block: Lanes, quant: Lanes, out: Lanes, stride: Lanes) -> Lanes:
    coefficients = [values * steps for values, steps in zip(vectors_of(block), vectors_of(quant), strict=True)]
    _zero(block)

    rows = _pack_words(_transform(coefficients, 11))
    # A 32-bit lane now holds a pair of columns of one row. Gather each pair from all eight rows.
    upper, lower = (
        [a.view(32).pick([lane + side for lane in (0, 2, 8, 10, 4, 6, 12, 14)], b.view(32)) for side in (0, 1)]
        for a, b in (rows[:2], rows[2:])
    )
    halves = ([0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15])
    pairs = [upper[side].pick(half, lower[side]).view(16) for half in halves for side in (0, 1)]

    columns = _pack_words(_transform(pairs, 18, level=128))
    by_row = [half + 4 * x + y for half in (0, 16) for y in range(4) for x in range(4)]
    left, right = (a.pack(b, 0, 255).pick(by_row).view(32) for a, b in (columns[:2], columns[2:]))
    for pixels, ys in zip(left.unpack(right), ((0, 1, 4, 5), (2, 3, 6, 7)), strict=True):
        for lane, y in enumerate(ys):
            (out + stride * y).store(pixels.view(64).pick([lane]))
    return ((_magnitudes(coefficients) | _magnitudes(rows).unsigned_shift(1)) & -8192).view(64).where("!=", 0)


@simd.macro
def _flat_block(block: Lanes, quant: Lanes, out: Lanes, stride: Lanes) -> Lanes:
    dc = (block.load(16) * quant.load(16)).signed(64)
    block.store(dc.truncated(16) & 0)
    pixels = (((dc + 4) >> 3) + 128).clamped(0, 255) * 0x0101010101010101
    for y in range(8):
        (out + stride * y).store(pixels)
    return dc.absolute() >> 12


@simd.internal
def transform_blocks(block: int, block_step: int, count: int, quant: int, out: int, out_step: int, stride: int) -> bool:
    """Turn blocks into 8x8 samples, and zero them for their next use.

    Returns False for values that no encoder makes, so large that libjpeg-turbo's 16-bit sums could overflow.
    """
    too_large = 0
    for _ in range(count):
        if _has_ac(block):
            too_large |= _whole_block(block, quant, out, stride)
        else:
            too_large |= _flat_block(block, quant, out, stride)
        block, out = block + block_step, out + out_step
    return too_large == 0
