"""The innermost steps of a pass, each on one block of pixels. Arguments are addresses or integers.

`channels` and `size` must be constants at the call, because they decide the shuffles.
"""

import numpy as np

from gpuloader.backends.cpu.passes.weights import OPENCV_BITS, PILLOW_BITS
from gpuloader.native.simd import Lanes, branches, join, macro, sum_over, zeros

BLOCK = 32  # items in the steps that work down columns, and pixels in `split_three`
REVERSE_BLOCK = 16
LOOKUP_BLOCK = 8
HALF = 1 << (PILLOW_BITS - 1)


@macro
def reverse(to: Lanes, start: Lanes, size: int) -> None:
    """Copy pixels of `size` bytes, last first."""
    order = [pixel * size + byte for pixel in reversed(range(REVERSE_BLOCK)) for byte in range(size)]
    to.store(start.load(8, REVERSE_BLOCK * size).pick(order))


@macro
def split_three(to: Lanes, pitch: Lanes, start: Lanes) -> None:
    """Deal three-byte pixels out to three planes."""
    pixels = start.load(8, 3 * BLOCK)
    for channel in range(3):
        (to + pitch * channel).store(pixels.pick(range(channel, 3 * BLOCK, 3)))


@macro
def look_up(to: Lanes, index: Lanes, start: Lanes, tables: Lanes, dtype: np.dtype, channels: int) -> None:
    """Map pixels, from item `index` on, through a table of `dtype` for each channel.

    Single loads beat the gather instruction on most processors, and wide stores keep more cache lines in flight.
    """
    size = dtype.itemsize
    for first in range(0, LOOKUP_BLOCK * channels, LOOKUP_BLOCK):
        places = range(first, first + LOOKUP_BLOCK)
        entries = [(start + index + place).load(8).unsigned(64) + place % channels * 256 for place in places]
        (to + (index + first) * size).store(join([(tables + entry * size).load(8 * size) for entry in entries]))


def _offsets(firsts: Lanes, channels: int) -> list[Lanes]:
    return [(firsts + 8 * pixel).load(64) for pixel in range(16 if channels == 1 else 4)]


def _pairs(line: Lanes, offsets: list[Lanes], channels: int) -> list[Lanes]:
    """Two vectors of int16: a source value, then its right-hand neighbour's.

    Colour pixels are padded to four channels and come in the order 0, 2, 1, 3, so no shuffle crosses 16 bytes.
    """
    if channels == 1:
        words = [(line + offset).load(16) for offset in offsets]
        return [join(half).view(8).unsigned(16) for half in (words[:8], words[8:])]
    values = join([(line + offset).load(64) for offset in offsets]).view(8)._opaque()
    blank = zeros(line, 8, values.count)
    starts = [[8 * pixel + byte for pixel in half for byte in (0, 3, 1, 4, 2, 5, 2, 5)] for half in ((0, 2), (1, 3))]
    return [values.pick([lane for byte in half for lane in (byte, 32)], blank).view(16)._opaque() for half in starts]


def _weigh(pairs: Lanes, weights: Lanes) -> Lanes:
    """Each pair times the two int16 at `weights`, summed in 32 bits (pmaddwd)."""
    products = pairs.signed(32) * weights.load(16, 16).signed(32)
    return products.pick(range(0, 16, 2)) + products.pick(range(1, 16, 2))


@macro
def linear_across(to: Lanes, line: Lanes, firsts: Lanes, weights: Lanes, channels: int) -> None:
    """OpenCV's two-tap sums, without their last four bits, as int16: for 16 grey pixels or 4 in colour."""
    pairs = _pairs(line, _offsets(firsts, channels), channels)
    first, second = (_weigh(pairs[half], weights + 32 * half) >> 4 for half in range(2))
    packed = first.pack(second, -32768, 32767)
    if channels == 1:
        to.store(packed.view(64).pick([0, 2, 1, 3]))
        return
    packed = packed.pick([start + lane for start in (0, 8) for lane in (0, 1, 2, 4, 5, 6, 3, 7)])._opaque()
    to.store(packed.pick(range(8)))
    (to + 12).store(packed.pick(range(8, 16)))


@macro
def linear_down(to: Lanes, upper: Lanes, lower: Lanes, upper_weight: Lanes, lower_weight: Lanes) -> None:
    above, below = (
        (row.load(16, BLOCK).signed(32) * weight.truncated(16).repeated(BLOCK).signed(32)).unsigned_shift(16)
        for row, weight in ((upper, upper_weight), (lower, lower_weight))
    )
    to.store(((above.truncated(16) + below.truncated(16) + 2) >> 2).clamped(0, 255).truncated(8))


@macro
def sum_across(
    to: Lanes, line: Lanes, firsts: Lanes, weights: Lanes, pairs: Lanes, rounds: Lanes, channels: int
) -> None:
    """Sums over pairs of taps as int32, rounded to bytes if `rounds`. Weights come as low bits, then high bits."""
    offsets = _offsets(firsts, channels)

    def products(pair: Lanes) -> list[Lanes]:
        values = _pairs(line + pair * (2 * channels), offsets, channels)
        return [_weigh(values[place % 2], weights + pair * 128 + 32 * place) for place in range(4)]

    parts = sum_over(pairs, [zeros(to, 32, 8)] * 4, products)
    sums = [parts[half] + (parts[half + 2] << OPENCV_BITS) for half in range(2)]
    if channels == 1:
        ordered = sums[0].pick(range(16), sums[1])
    else:  # the last four lanes are of no use
        ordered = sums[0].pick([start + lane for start in (0, 8, 4, 12) for lane in range(3)] + [15] * 4, sums[1])
    with branches(rounds) as (rounded, exact):
        with rounded:
            to.store(((ordered + HALF) >> PILLOW_BITS).clamped(0, 255))
        with exact:
            to.store(ordered)


@macro
def add_down(totals: Lanes, row: Lanes, weight: Lanes) -> None:
    totals.store(totals.load(32, BLOCK) + row.load(32, BLOCK) * weight.truncated(32).repeated(BLOCK))


@macro
def round_down(to: Lanes, totals: Lanes) -> None:
    """Turn totals into bytes, and start them again at one half."""
    sums = totals.load(32, BLOCK)
    to.store((sums >> PILLOW_BITS).clamped(0, 255).truncated(8))
    totals.store(sums & 0 | HALF)
