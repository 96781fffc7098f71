"""Raw memory access and explicit vectors for Numba code.

Addresses are plain int64, and nothing here checks bounds. A `macro` is a Python function that runs while Numba
compiles its caller: arithmetic on its `Lanes` writes portable LLVM IR, so its loops and tables cost nothing at run
time. Operations are spelled the way LLVM needs to see them to choose the x86 instructions named below.
"""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuloader.native.compiling import linked

internal = linked(error_model="numpy")
inlined = linked(error_model="numpy", forceinline=True)

VECTOR_BYTES = 32


def aligned_empty(size_bytes: int) -> np.ndarray:
    """uint8 memory that starts on a cache line."""
    memory = np.empty(size_bytes + 63, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size_bytes]


def _operator(instruction: str) -> Callable[["Lanes", Any], "Lanes"]:
    def apply(self: "Lanes", other: Any) -> "Lanes":
        return self._new(getattr(self.builder, instruction)(self.value, self._operand(other)))

    return apply


class Lanes:
    """A vector of integers, or one integer. Arithmetic wraps; a list as an operand repeats across the lanes."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        self.is_vector = isinstance(value.type, ir.VectorType)
        self.count = value.type.count if self.is_vector else 1
        self.bits = (value.type.element if self.is_vector else value.type).width

    __add__, __sub__, __mul__ = _operator("add"), _operator("sub"), _operator("mul")
    __and__, __or__, __xor__ = _operator("and_"), _operator("or_"), _operator("xor")
    __lshift__, __rshift__, unsigned_shift = _operator("shl"), _operator("ashr"), _operator("lshr")

    def _new(self, value: Any) -> "Lanes":
        return Lanes(self.builder, value)

    def _type(self, bits: int) -> Any:
        return ir.VectorType(ir.IntType(bits), self.count) if self.is_vector else ir.IntType(bits)

    def _operand(self, other: Any) -> Any:
        if isinstance(other, Lanes):
            return other.value
        pattern = other if isinstance(other, list) else [other]
        return ir.Constant(self.value.type, pattern * (self.count // len(pattern)) if self.is_vector else other)

    def _call(self, name: str, *others: Any) -> "Lanes":
        operands = [self.value, *others]
        signature = ir.FunctionType(self.value.type, [operand.type for operand in operands])
        suffix = f"v{self.count}i{self.bits}" if self.is_vector else f"i{self.bits}"
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}.{suffix}")
        return self._new(self.builder.call(function, operands))

    def _opaque(self) -> "Lanes":
        """The same vector, at no cost, hidden from rewrites that would break up an instruction's pattern."""
        floats = ir.VectorType(ir.FloatType(), self.count * self.bits // 32)
        name = f"llvm.arithmetic.fence.v{floats.count}f32"
        fence = cgutils.get_or_insert_function(self.builder.module, ir.FunctionType(floats, [floats]), name)
        fenced = self.builder.call(fence, [self.builder.bitcast(self.value, floats)])
        return self._new(self.builder.bitcast(fenced, self.value.type))

    def load(self, bits: int, count: int | None = None) -> "Lanes":
        """The vector, or without `count` the integer, at this address."""
        kind = ir.VectorType(ir.IntType(bits), count) if count else ir.IntType(bits)
        return self._new(self.builder.load(self.builder.inttoptr(self.value, kind.as_pointer()), align=1))

    def store(self, lanes: "Lanes") -> None:
        self.builder.store(lanes.value, self.builder.inttoptr(self.value, lanes.value.type.as_pointer()), align=1)

    def signed(self, bits: int) -> "Lanes":
        return self._new(self.builder.sext(self.value, self._type(bits)))

    def unsigned(self, bits: int) -> "Lanes":
        return self._new(self.builder.zext(self.value, self._type(bits)))

    def truncated(self, bits: int) -> "Lanes":
        return self._new(self.builder.trunc(self.value, self._type(bits)))

    def view(self, bits: int) -> "Lanes":
        """The same bytes as lanes of another width, little-endian."""
        kind = ir.VectorType(ir.IntType(bits), self.count * self.bits // bits)
        return self._new(self.builder.bitcast(self.value, kind))

    def pick(self, places: Iterable[int], other: "Lanes | None" = None) -> "Lanes":
        """Lanes by number, counting on into `other`."""
        return self._new(_shuffle(self.builder, self.value, (other or self).value, places))

    def repeated(self, count: int) -> "Lanes":
        return self.view(self.bits).pick([0] * count)

    def absolute(self) -> "Lanes":
        return self._call("abs", cgutils.false_bit)

    def at_least(self, other: Any) -> "Lanes":
        return self._call("smax", self._operand(other))

    def at_most(self, other: Any) -> "Lanes":
        return self._call("smin", self._operand(other))

    def clamped(self, low: int, high: int) -> "Lanes":
        return self.at_least(low).at_most(high)

    def choose(self, comparison: str, other: Any, passed: Any, failed: Any) -> "Lanes":
        """Each lane from `passed` or `failed`, by a signed comparison."""
        passes = self.builder.icmp_signed(comparison, self.value, self._operand(other))
        return self._new(self.builder.select(passes, self._operand(passed), self._operand(failed)))

    def swapped_bytes(self) -> "Lanes":
        return self._call("bswap")

    def ones(self) -> "Lanes":
        return self._call("ctpop")

    def trailing_zeros(self) -> "Lanes":
        return self._call("cttz", cgutils.false_bit)

    def where(self, comparison: str, other: Any) -> "Lanes":
        """An integer with a bit for each lane that passes an unsigned comparison (pmovmskb)."""
        passed = self.builder.icmp_unsigned(comparison, self.value, self._operand(other))
        return self._new(self.builder.bitcast(passed, ir.IntType(self.count)))

    def multiply_high(self, factor: int) -> "Lanes":
        """The top halves of signed 16-bit products (pmulhw)."""
        return (self.signed(32) * factor).unsigned_shift(16).truncated(16)

    def multiply_pairs(self, first: int, second: int) -> "Lanes":
        """Each pair of signed 16-bit lanes, weighted and summed in 32 bits (pmaddwd)."""
        weights = self._new(self._operand([first, second]))
        products = self.signed(32) * (weights._opaque() if first == second else weights).signed(32)
        return products.pick(range(0, self.count, 2)) + products.pick(range(1, self.count, 2))

    def pack(self, other: "Lanes", low: int, high: int) -> "Lanes":
        """Two vectors clamped to lanes of half the width, taking turns by halves (packss, packus)."""
        half = self.count // 2
        places = [start + lane for start in (0, 2 * half, half, 3 * half) for lane in range(half)]
        return self._opaque().pick(places, other._opaque()).clamped(low, high).truncated(self.bits // 2)._opaque()

    def unpack(self, other: "Lanes") -> list["Lanes"]:
        """The lanes of two vectors in turns, in the two vectors that `pack` puts back in order (punpckl, punpckh)."""
        quarter = self.count // 4
        sides = [
            [*range(start, start + quarter), *range(start + 2 * quarter, start + 3 * quarter)] for start in (0, quarter)
        ]
        return [self.pick([place for lane in side for place in (lane, lane + self.count)], other) for side in sides]


def interleave(vectors: Sequence[Lanes]) -> Lanes:
    """The first lane of each of three vectors, then the second of each, and so on."""
    first, second, third = vectors
    count = first.count
    places = [lane + count * source for lane in range(count) for source in range(3)]
    return first.pick(range(2 * count), second).pick(places, third.pick(range(2 * count)))


def join(items: Sequence[Lanes]) -> Lanes:
    """A vector of these integers."""
    builder = items[0].builder
    vector = ir.VectorType(items[0].value.type, len(items))(ir.Undefined)
    for lane, item in enumerate(items):
        vector = builder.insert_element(vector, item.value, cgutils.int32_t(lane))
    return Lanes(builder, vector)


def sum_over(count: Lanes, starts: list[Lanes], terms: Callable[[Lanes], list[Lanes]]) -> list[Lanes]:
    """The sums of each of `terms(index)`, in a loop whose length is known only at run time."""
    builder = count.builder
    totals = [cgutils.alloca_once_value(builder, start.value) for start in starts]
    with cgutils.for_range(builder, count.value) as loop:
        for total, term in zip(totals, terms(Lanes(builder, loop.index)), strict=True):
            builder.store(builder.add(builder.load(total), term.value), total)
    return [Lanes(builder, builder.load(total)) for total in totals]


def zeros(beside: Lanes, bits: int, count: int) -> Lanes:
    return Lanes(beside.builder, ir.VectorType(ir.IntType(bits), count)(0))


def branches(condition: Lanes) -> Any:
    """A context that gives two more: for what runs if the integer is not zero, and if it is."""
    return condition.builder.if_else(cgutils.is_true(condition.builder, condition.value))


class Floats:
    """A vector of float32. As an operand, one with a single lane repeats across the lanes."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value, self.count = builder, value, value.type.count

    @staticmethod
    def load(address: Lanes, dtype: np.dtype, count: int) -> "Floats":
        """Items of float32 or of an unsigned type."""
        builder, items = address.builder, address.load(8 * dtype.itemsize, count)
        convert = builder.bitcast if dtype.kind == "f" else builder.uitofp
        return Floats(builder, convert(items.value, ir.VectorType(ir.FloatType(), count)))

    def __add__(self, other: "Floats") -> "Floats":
        return Floats(self.builder, self.builder.fadd(self.value, self._operand(other)))

    def __mul__(self, other: "Floats") -> "Floats":
        return Floats(self.builder, self.builder.fmul(self.value, self._operand(other)))

    def _operand(self, other: "Floats") -> Any:
        return (other.pick([0] * self.count) if other.count == 1 else other).value

    def pick(self, places: Iterable[int]) -> "Floats":
        return Floats(self.builder, _shuffle(self.builder, self.value, self.value, places))

    def as_items(self, dtype: np.dtype) -> Lanes:
        """The bits to store: float32 as it is, else clamped to the unsigned type and rounded half up."""
        builder, value, words = self.builder, self.value, ir.VectorType(ir.IntType(32), self.count)
        if dtype.kind == "f":
            return Lanes(builder, builder.bitcast(value, words))
        low, high, half = (value.type([float(level)] * self.count) for level in (0, np.iinfo(dtype).max, 0.5))
        value = builder.select(builder.fcmp_ordered(">", value, low), value, low)
        value = builder.select(builder.fcmp_ordered("<", value, high), value, high)
        return Lanes(builder, builder.fptosi(builder.fadd(value, half), words)).truncated(8 * dtype.itemsize)


def _shuffle(builder: Any, first: Any, second: Any, places: Iterable[int]) -> Any:
    places = list(places)
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(places))(places))


def macro(write: Callable[..., Lanes | None]) -> Any:
    """Make a function that writes vector code callable from Numba. It returns an int64: 0 for None.

    A parameter's annotation says what it gets: `Lanes` an integer, `int` a constant, `np.dtype` the item type of a
    pointer, and `list[Floats]` a tuple of float32.
    """
    wanted = [parameter.annotation for parameter in inspect.signature(write).parameters.values()]

    def declare(_: Any, *kinds: Any) -> Any:
        if not all(isinstance(kind, types.Literal) for kind, want in zip(kinds, wanted, strict=True) if want is int):
            return None

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def argument(value: Any, kind: Any, want: Any) -> Any:
                if want is int:
                    return kind.literal_value
                if want is np.dtype:
                    return np.dtype(kind.dtype.name)
                if want == list[Floats]:
                    items, alone = cgutils.unpack_tuple(builder, value), ir.VectorType(ir.FloatType(), 1)
                    return [Floats(builder, builder.bitcast(item, alone)) for item in items]
                return Lanes(builder, context.cast(builder, value, kind, types.int64))

            result = write(*map(argument, cgutils.unpack_tuple(builder, values[0]), kinds, wanted))
            return context.get_constant(types.int64, 0) if result is None else result.unsigned(64).value

        return types.int64(types.StarArgTuple.from_types(kinds)), generate

    declare.__name__ = write.__name__
    return intrinsic(prefer_literal=int in wanted)(declare)


@macro
def load_u8(address: Lanes) -> Lanes:
    return address.load(8)


@macro
def load_u16(address: Lanes) -> Lanes:
    return address.load(16)


@macro
def load_big_endian(address: Lanes) -> Lanes:
    return address.load(64).swapped_bytes()


@macro
def store_u8(address: Lanes, value: Lanes) -> None:
    address.store(value.truncated(8))


@macro
def store_u16(address: Lanes, value: Lanes) -> None:
    address.store(value.truncated(16))


@macro
def load_u32(address: Lanes) -> Lanes:
    return address.load(32)


@macro
def store_u32(address: Lanes, value: Lanes) -> None:
    address.store(value.truncated(32))


@macro
def lowest_bit(bits: Lanes) -> Lanes:
    return bits.trailing_zeros()


@macro
def top_bits(value: Lanes, count: Lanes) -> Lanes:
    """The highest 1 to 63 bits as a number; all 64 for a count of 0."""
    return value.unsigned_shift((count * -1) & 63)


@macro
def shift_down(value: Lanes, count: Lanes) -> Lanes:
    return value.unsigned_shift(count)
