"""Small compiled routines that call one another by address.

A pass is a sampler followed by a few converters. Compiling each on its own, on first use, makes compile time grow
with their sum and not their product. Routines take integers and addresses only, so they count no references.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from gpuloader.native import pipelines
from gpuloader.native.compiling import c_function

# For the functions that routines are made of.
inner = register_jitable(error_model="numpy", _nrt=False, pipeline_class=pipelines.Linked)


@functools.cache
def routine(function: Callable[..., None], *pointers: np.dtype) -> Any:
    """`function`, compiled. Its first arguments point to items of these dtypes, and the others are int64."""
    arguments = [types.CPointer(numba.from_dtype(dtype)) for dtype in pointers]
    arguments += [types.int64] * (function.__code__.co_argcount - len(pointers))
    return c_function(function, arguments, error_model="numpy", _nrt=False)


@intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the routine or C function at `address` with a tuple of integers and addresses.

    Gives the `int` that a C function returns; after a routine, that means nothing.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(cgutils.unpack_tuple(builder, values[1]), arguments, strict=True)
        words = [context.cast(builder, value, kind, types.int64) for value, kind in pairs]
        function = ir.FunctionType(ir.IntType(32), [word.type for word in words])
        return builder.call(builder.inttoptr(values[0], function.as_pointer()), words)

    return types.int32(types.int64, arguments), generate


@intrinsic
def at(_: Any, address: Any, dtype: Any) -> Any:
    """A pointer to items of a NumPy type, or of another pointer's, to be indexed."""
    pointer = types.CPointer(dtype.dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(pointer))

    return pointer(types.int64, dtype), generate


@intrinsic
def after(_: Any, pointer: Any, items: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return pointer(pointer, types.int64), generate


def record_at(dtype: np.dtype) -> Any:
    """A function from an address to the record there. An ordinary compiled one cannot return a record by reference."""
    record = numba.from_dtype(dtype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(record))

    return intrinsic(lambda _, address: (record(types.int64), generate))


@intrinsic
def top_level(_: Any, pixels: Any) -> Any:
    """The largest value of a pointer's integer type, and 0 for floats: a float32 constant."""
    top = pixels.dtype.maxval if isinstance(pixels.dtype, types.Integer) else 0
    return types.float32(pixels), lambda context, *_: context.get_constant(types.float32, top)


@intrinsic
def address_of(_: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(values[0], ir.IntType(64))

    return types.int64(pointer), generate


@intrinsic
def copy_bytes(_: Any, to: Any, start: Any, size_bytes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target, source = (builder.inttoptr(value, cgutils.voidptr_t) for value in values[:2])
        cgutils.raw_memcpy(builder, target, source, values[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def stream_line(_: Any, to: Any, start: Any) -> Any:
    """Copy 64 bytes to an aligned address, past the caches."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target, source = (builder.inttoptr(value, ir.VectorType(ir.FloatType(), 16).as_pointer()) for value in values)
        store = builder.store(builder.load(source, align=1), target, align=64)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(types.int64, types.int64), generate


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Ask for a cache line. Any address is harmless."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, keep_near, as_data = word(0), word(3), word(1)
        builder.call(function, [builder.inttoptr(values[0], cgutils.voidptr_t), for_reading, keep_near, as_data])

    return types.void(types.int64), generate
