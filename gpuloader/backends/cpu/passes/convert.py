"""Converters: routines that turn a run of values into another, and the choice of a chain of them for a pass.

Each takes (to, start, count, operands, period): `count` items that cycle through `period` channels.
"""

import functools
from typing import Any

import numpy as np

from gpuloader.backends.cpu.passes import blocks
from gpuloader.backends.cpu.passes.blocks import LOOKUP_BLOCK
from gpuloader.core.column import BFLOAT16
from gpuloader.core.passes import Arithmetic, Pass
from gpuloader.native.routines import address_of, at, inner, routine

U8, U16, I32, I64, F16, F32, F64 = map(np.dtype, ("u1", "u2", "i4", "i8", "f2", "f4", "f8"))
_NO_OPERANDS = np.zeros((1, 1), U8)
_LEVELS = np.arange(256, dtype=F32)
_STEP_PIXELS = 256


def cast(to: Any, start: Any, count: int, operands: int, period: int) -> None:
    for index in range(count):
        to[index] = start[index]


def round_to_unsigned(to: Any, start: Any, count: int, item: int, period: int) -> None:
    highest = np.int32((1 << 8 * item) - 1)
    for index in range(count):
        to[index] = min(max(np.int32(np.rint(start[index])), np.int32(0)), highest)


def round_half_up(to: Any, start: Any, count: int, item: int, period: int) -> None:
    highest = np.int32((1 << 8 * item) - 1)
    for index in range(count):
        to[index] = min(max(np.int32(start[index] + 0.5), np.int32(0)), highest)


def is_not_zero(to: Any, start: Any, count: int, operands: int, period: int) -> None:
    for index in range(count):
        to[index] = start[index] != 0


def look_up(to: Any, start: Any, count: int, tables: int, period: int) -> None:
    target, source, done = address_of(to), address_of(start), 0
    if period == 1:
        done = count - count % LOOKUP_BLOCK
        for index in range(0, done, LOOKUP_BLOCK):
            blocks.look_up(target, index, source, tables, to, 1)
    elif period == 3:
        done = count - count % (3 * LOOKUP_BLOCK)
        for index in range(0, done, 3 * LOOKUP_BLOCK):
            blocks.look_up(target, index, source, tables, to, 3)
    for channel in range(period):
        for index in range(done + channel, count, period):
            to[index] = at(tables, to)[256 * channel + start[index]]


def affine(to: Any, start: Any, count: int, operands: int, period: int) -> None:
    terms = at(operands, np.float32)
    coarse, fine, shift = terms[0], terms[1], terms[2]
    for index in range(count):
        level = np.float32(start[index])
        to[index] = level * coarse + (level * fine + shift)


def calculate(to: Any, start: Any, count: int, operands: int, period: int) -> None:
    """Operands are the number of steps, a length, and for each step its kind and that many repeated values."""
    words = at(operands, np.float32)
    steps, length = int(words[0]), int(words[1])
    for first in range(0, count, length):
        values, size = at(address_of(to) + 4 * first, to), min(length, count - first)
        for index in range(size):
            values[index] = start[first + index]
        for step in range(steps):
            kind, others = int(words[2 + step * (length + 1)]), at(operands + 12 + 4 * step * (length + 1), to)
            if kind == Arithmetic.ADD:
                for index in range(size):
                    values[index] += others[index]
            elif kind == Arithmetic.MULTIPLY:
                for index in range(size):
                    values[index] *= others[index]
            else:
                for index in range(size):
                    values[index] /= others[index]


# Numba has no 16-bit floats, and not every processor converts them, so these work on bits.


@inner
def _bits(value: np.float32) -> Any:
    return np.float32(value).view(np.int32)


@inner
def _float(bits: int) -> np.float32:
    return np.int32(bits).view(np.float32)


def from_half(to: Any, start: Any, count: int, operands: int, period: int) -> None:
    for index in range(count):
        half = np.int32(start[index])
        size = (half & 0x7FFF) << 13
        finite = _bits(_float(size) * np.float32(2.0**112))
        to[index] = _float((finite if size < 0x0F800000 else size | 0x7F800000) | (half & 0x8000) << 16)


def to_half(to: Any, start: Any, count: int, operands: int, period: int) -> None:
    for index in range(count):
        bits = _bits(start[index])
        size = np.int32(bits & 0x7FFFFFFF)
        tiny = _bits(_float(size) + np.float32(0.5)) - 0x3F000000  # adding one half rounds to multiples of 2**-24
        normal = (min(size, np.int32(0x47800000)) - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13
        to[index] = (0x7E00 if size > 0x7F800000 else tiny if size < 0x38800000 else normal) | (bits >> 16 & 0x8000)


def from_bfloat(to: Any, start: Any, count: int, operands: int, period: int) -> None:
    for index in range(count):
        to[index] = _float(np.int32(start[index]) << 16)


def to_bfloat(to: Any, start: Any, count: int, operands: int, period: int) -> None:
    for index in range(count):
        bits = _bits(start[index])
        to[index] = 0x7FC0 if np.isnan(start[index]) else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16


def narrow_to_odd(to: Any, start: Any, count: int, operands: int, period: int) -> None:
    """float64 to float32 such that rounding once more gives what rounding once would."""
    for index in range(count):
        value = start[index]
        near = np.float32(value)
        to[index] = _float((_bits(near) - (abs(near) > abs(value))) | (near != value))


def choose(plan: Pass, dtype: np.dtype, out_dtype: np.dtype) -> tuple[list[Any], np.ndarray]:
    """The routines for a pass's values, and their operands: a row for each channel, or one that all share."""
    if plan.table is not None:
        return _for_table(plan.table.tobytes(), out_dtype)
    if dtype == out_dtype and not plan.arithmetic:
        return [], _NO_OPERANDS
    chain, operands = [], _NO_OPERANDS
    dtype = U8 if dtype.kind == "b" else dtype
    if dtype in (F16, BFLOAT16):
        chain.append(routine(from_half if dtype == F16 else from_bfloat, F32, U16))
        dtype = F32
    if plan.arithmetic:
        chain.append(routine(calculate, F32, dtype))
        dtype, operands = F32, _steps(plan)
    if out_dtype in (F16, BFLOAT16):
        if dtype != F32:
            chain.append(routine(narrow_to_odd if dtype == F64 and out_dtype == F16 else cast, F32, dtype))
        return [*chain, routine(to_half if out_dtype == F16 else to_bfloat, U16, F32)], operands
    if dtype.kind == "f" and out_dtype.kind in "iu" and out_dtype not in (I32, I64, np.uint64):
        # NumPy wraps around, as if by way of a wider signed integer.
        wider = I32 if out_dtype.itemsize < 4 else I64
        chain.append(routine(cast, wider, dtype))
        dtype = wider
    if dtype != out_dtype:
        chain.append(routine(is_not_zero, U8, dtype) if out_dtype.kind == "b" else routine(cast, out_dtype, dtype))
    return chain, operands


def _steps(plan: Pass) -> np.ndarray:
    rows = plan.channels if plan.planar else 1
    length = _STEP_PIXELS * plan.channels // rows
    operands = np.empty((rows, 2 + len(plan.arithmetic) * (length + 1)), F32)
    operands[:, :2] = len(plan.arithmetic), length
    for step, (kind, values) in enumerate(plan.arithmetic):
        first = 2 + step * (length + 1)
        operands[:, first] = kind
        operands[:, first + 1 : first + 1 + length] = np.tile(values.reshape(rows, -1), _STEP_PIXELS)
    return operands


@functools.lru_cache(64)
def _for_table(content: bytes, dtype: np.dtype) -> tuple[list[Any], np.ndarray]:
    bits = np.dtype(f"u{dtype.itemsize}")
    table = np.frombuffer(content, bits).reshape(-1, 256)
    if (table == table[0]).all():
        table = table[:1]
        if bits == U8 and (table[0] == _LEVELS).all():
            return [], _NO_OPERANDS
        if dtype == F32 and (terms := _fit_line(table[0].view(F32))) is not None:
            return [routine(affine, F32, U8)], terms
    return [routine(look_up, bits, U8)], table


def _fit_line(table: np.ndarray) -> np.ndarray | None:
    """Terms with which `affine` gives every entry bit for bit. A slope in two parts can stand in for a division."""
    with np.errstate(all="ignore"):
        rise = F64.type(table[255]) - table[0]
        coarse = (F32.type(rise / 255).view(np.uint32) & np.uint32(0xFFFFFF00)).view(F32)  # exact times any level
        near = (F32.type(rise / 255).view(np.int32) + np.arange(-2, 3, dtype=I32)).view(F32)
        for slopes in [(coarse, rise / 255 - coarse), *((0, slope) for slope in near)]:
            terms = np.array([*slopes, table[0]], F32)
            if (_LEVELS * terms[0] + (_LEVELS * terms[1] + terms[2])).tobytes() == table.tobytes():
                return terms[None]
    return None
