"""The innermost steps of a pass, each on one block of pixels, as LLVM vectors. Arguments are addresses or integers.

`channels` and `size` must be constants at the call, because they decide the shuffles.
"""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuloader.backends.cpu.weights import OPENCV_BITS, PILLOW_BITS

BLOCK = 32  # items in the steps that work down columns, and pixels in `split_three`
REVERSE_BLOCK = 16
LOOKUP_BLOCK = 8
HALF = 1 << (PILLOW_BITS - 1)

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))


class _Builder(ir.IRBuilder):
    def point(self, address: Any, kind: Any, offset: int) -> Any:
        return self.bitcast(self.gep(self.inttoptr(address, I8.as_pointer()), [I64(offset)]), kind.as_pointer())

    def read(self, address: Any, kind: Any, offset: int = 0) -> Any:
        return self.load(self.point(address, kind, offset), align=1)

    def write(self, value: Any, address: Any, offset: int = 0) -> None:
        self.store(value, self.point(address, value.type, offset), align=1)

    def pick(self, vector: Any, lanes: Iterable[int]) -> Any:
        order = [I32(lane) for lane in lanes]
        return self.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(I32, len(order)), order))

    def join(self, items: list[Any]) -> Any:
        vector = ir.VectorType(items[0].type, len(items))(ir.Undefined)
        for lane, item in enumerate(items):
            vector = self.insert_element(vector, item, I32(lane))
        return vector

    def spread(self, value: Any, kind: Any, lanes: int) -> Any:
        return self.pick(self.join([self.trunc(value, kind)]), [0] * lanes)

    def shift(self, vector: Any, bits: int) -> Any:
        return self.ashr(vector, vector.type(bits))

    def clip_to_byte(self, vector: Any) -> Any:
        for comparison, bound in (("<", vector.type(0)), (">", vector.type(255))):
            vector = self.select(self.icmp_signed(comparison, vector, bound), bound, vector)
        return vector

    def add_products(self, a: Any, b: Any) -> Any:
        """Sums of neighbouring products of int16 lanes, in the form that LLVM turns into one instruction."""
        wide = ir.VectorType(I32, a.type.count)
        products = self.mul(self.sext(a, wide), self.sext(b, wide))
        return self.add(*(self.pick(products, range(first, wide.count, 2)) for first in (0, 1)))


def _step(write: Callable[..., None]) -> Any:
    """An intrinsic from a function that writes its instructions. Parameters marked `int` get Python integers."""
    parameters = list(inspect.signature(write).parameters.values())[1:]
    constant = [parameter.annotation is int for parameter in parameters]

    def typed(_: Any, *kinds: Any) -> Any:
        if any(fixed and not isinstance(kind, types.Literal) for kind, fixed in zip(kinds, constant, strict=True)):
            return None

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            ours, arguments = _Builder(builder.block), cgutils.unpack_tuple(builder, values[0])
            ours.position_at_end(builder.block)
            for place, kind in enumerate(kinds):
                if constant[place]:
                    arguments[place] = kind.literal_value
                elif not isinstance(kind, types.CPointer):
                    arguments[place] = context.cast(ours, arguments[place], kind, types.int64)
            write(ours, *arguments)
            builder.position_at_end(ours.block)

        return types.void(types.StarArgTuple(kinds)), generate

    typed.__name__ = write.__name__
    return intrinsic(prefer_literal=True)(typed)


@_step
def reverse(b: _Builder, to: Any, start: Any, size: int) -> None:
    """Copy pixels of `size` bytes, last first."""
    pixels = b.read(start, ir.VectorType(I8, REVERSE_BLOCK * size))
    order = [pixel * size + byte for pixel in reversed(range(REVERSE_BLOCK)) for byte in range(size)]
    b.write(b.pick(pixels, order), to)


@_step
def split_three(b: _Builder, to: Any, pitch: Any, start: Any) -> None:
    """Deal three-byte pixels out to three planes."""
    pixels = b.read(start, ir.VectorType(I8, 3 * BLOCK))
    for channel in range(3):
        b.write(b.pick(pixels, range(channel, 3 * BLOCK, 3)), b.add(to, b.mul(pitch, I64(channel))))


@_step
def look_up(b: _Builder, to: Any, index: Any, start: Any, tables: Any, channels: int) -> None:
    """Map pixels, from item `index` on, through a table for each channel. `to` is a pointer, whose type they have.

    Single loads beat the gather instruction on most processors, and wide stores keep more cache lines in flight.
    """
    size = to.type.pointee.width // 8
    table = b.inttoptr(tables, (ir.FloatType() if size == 4 else to.type.pointee).as_pointer())
    to, start = b.ptrtoint(b.gep(to, [index]), I64), b.add(start, index)
    for first in range(0, LOOKUP_BLOCK * channels, LOOKUP_BLOCK):
        places = range(first, first + LOOKUP_BLOCK)
        entries = [b.add(b.zext(b.read(start, I8, place), I64), I64(place % channels * 256)) for place in places]
        b.write(b.join([b.load(b.gep(table, [entry])) for entry in entries]), to, first * size)


def _pairs(b: _Builder, line: Any, offsets: list[Any], channels: int) -> Any:
    """32 int16 lanes: a source value, then its right-hand neighbour's. Three channels are padded to four."""
    words = b.join([b.read(b.add(line, offset), I16 if channels == 1 else I64) for offset in offsets])
    values = b.bitcast(words, ir.VectorType(I8, 32))
    if channels == 3:
        values = b.pick(values, [8 * pixel + byte for pixel in range(4) for byte in (0, 3, 1, 4, 2, 5, 2, 5)])
        # Interleaving with zeros inside each 16 bytes costs less than widening across them.
        return _widen_in_place(b, values)
    return b.zext(values, ir.VectorType(I16, 32))


def _widen_in_place(b: _Builder, values: Any) -> Any:
    order = [index for pixel in (0, 2, 1, 3) for byte in range(8) for index in (8 * pixel + byte, 32)]
    mixed = b.shuffle_vector(values, values.type(0), ir.Constant(ir.VectorType(I32, 64), [I32(i) for i in order]))
    return b.bitcast(mixed, ir.VectorType(I16, 32))


def _offsets(b: _Builder, firsts: Any, channels: int) -> list[Any]:
    return [b.read(firsts, I64, 8 * pixel) for pixel in range(16 if channels == 1 else 4)]


def _in_order(b: _Builder, sums: Any, channels: int) -> Any:
    """Undo the padding and order of `_pairs`. The last four lanes are then of no use."""
    if channels == 1:
        return sums
    return b.pick(sums, [4 * place + channel for place in (0, 2, 1, 3) for channel in range(3)] + [15] * 4)


@_step
def linear_across(b: _Builder, to: Any, line: Any, firsts: Any, weights: Any, channels: int) -> None:
    """OpenCV's two-tap sums, without their last four bits, as int16: for 16 grey pixels or 4 in colour."""
    pairs = _pairs(b, line, _offsets(b, firsts, channels), channels)
    sums = b.shift(b.add_products(pairs, b.read(weights, pairs.type)), 4)
    if channels == 1:
        b.write(b.trunc(sums, ir.VectorType(I16, 16)), to)
        return
    halves = b.bitcast(sums, ir.VectorType(I16, 32))
    places = ([8 * place + 2 * channel for place in half for channel in (0, 1, 2)] for half in ((0, 2), (1, 3)))
    packed = b.pick(halves, [lane for half in places for lane in (*half, *half[-2:])])
    b.write(b.pick(packed, range(8)), to)
    b.write(b.pick(packed, range(8, 16)), to, 12)


@_step
def linear_down(b: _Builder, to: Any, upper: Any, lower: Any, upper_weight: Any, lower_weight: Any) -> None:
    narrow, wide = ir.VectorType(I16, BLOCK), ir.VectorType(I32, BLOCK)
    total = narrow(2)
    for row, weight in ((upper, upper_weight), (lower, lower_weight)):
        product = b.mul(b.sext(b.read(row, narrow), wide), b.sext(b.spread(weight, I16, BLOCK), wide))
        total = b.add(total, b.trunc(b.lshr(product, wide(16)), narrow))
    b.write(b.trunc(b.clip_to_byte(b.shift(total, 2)), ir.VectorType(I8, BLOCK)), to)


@_step
def sum_across(
    b: _Builder, to: Any, line: Any, firsts: Any, weights: Any, pairs: Any, rounds: Any, channels: int
) -> None:
    """Sums over pairs of taps as int32, rounded to bytes if `rounds`. Weights come as low bits, then high bits."""
    kind, offsets = ir.VectorType(I32, 16), _offsets(b, firsts, channels)
    totals = [cgutils.alloca_once_value(b, kind(0)) for _ in range(2)]
    with cgutils.for_range(b, pairs) as loop:
        values = _pairs(b, b.add(line, b.mul(loop.index, I64(2 * channels))), offsets, channels)
        for half, total in enumerate(totals):
            weight = b.read(b.add(weights, b.mul(loop.index, I64(128))), values.type, 64 * half)
            b.store(b.add(b.load(total), b.add_products(values, weight)), total)
    sums = b.add(b.load(totals[0]), b.shl(b.load(totals[1]), kind(OPENCV_BITS)))
    with b.if_else(b.icmp_signed("!=", rounds, I64(0))) as (rounded, exact):
        with rounded:
            b.write(_in_order(b, b.clip_to_byte(b.shift(b.add(sums, kind(HALF)), PILLOW_BITS)), channels), to)
        with exact:
            b.write(_in_order(b, sums, channels), to)


@_step
def add_down(b: _Builder, totals: Any, row: Any, weight: Any) -> None:
    kind = ir.VectorType(I32, BLOCK)
    b.write(b.add(b.read(totals, kind), b.mul(b.read(row, kind), b.spread(weight, I32, BLOCK))), totals)


@_step
def round_down(b: _Builder, to: Any, totals: Any) -> None:
    """Turn totals into bytes, and start them again at one half."""
    kind = ir.VectorType(I32, BLOCK)
    b.write(b.trunc(b.clip_to_byte(b.shift(b.read(totals, kind), PILLOW_BITS)), ir.VectorType(I8, BLOCK)), to)
    b.write(kind(HALF), totals)
