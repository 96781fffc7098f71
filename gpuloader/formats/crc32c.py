"""CRC-32C, eight bytes a step by the processor's own instruction on x86-64 and ARM, and by table elsewhere."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuloader.native import jit

_POLYNOMIAL = 0x82F63B78


def _make_table() -> np.ndarray:
    table = np.arange(256, dtype=np.int64)
    for _ in range(8):
        table = table >> 1 ^ (table & 1) * _POLYNOMIAL
    return table


_TABLE = _make_table()


def _instruction(context: Any) -> tuple[str, ir.IntType] | None:
    """The target's instruction and the type of its state. Numba's cache is keyed by the same features."""
    triple, _, features = context.codegen().magic_tuple()
    if triple.startswith("x86_64") and "+crc32" in features.split(","):
        return "llvm.x86.sse42.crc32.64.64", ir.IntType(64)
    if triple.startswith("aarch64") and "+crc" in features.split(","):
        return "llvm.aarch64.crc32cx", ir.IntType(32)
    return None


@intrinsic
def _has_instruction(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.boolean, _instruction(context) is not None)

    return types.boolean(), generate


@intrinsic
def _add_eight_bytes(_: Any, crc: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        instruction = _instruction(context)
        if instruction is None:
            return arguments[0]  # never reached
        name, state = instruction
        word = ir.IntType(64)
        address = builder.gep(context.make_array(signature.args[1])(context, builder, arguments[1]).data, arguments[2:])
        function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(state, [state, word]), name)
        eight_bytes = builder.load(builder.bitcast(address, word.as_pointer()), align=1)
        return builder.zext(builder.call(function, [builder.trunc(arguments[0], state), eight_bytes]), word)

    return types.int64(types.int64, data, types.int64), generate


@jit(nogil=True)
def crc32c(data: np.ndarray) -> int:
    """The checksum of contiguous bytes."""
    crc, at = 0xFFFFFFFF, 0
    if _has_instruction():
        while at + 8 <= len(data):
            crc = _add_eight_bytes(crc, data, at)
            at += 8
    for byte in data[at:]:
        crc = _TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    return crc ^ 0xFFFFFFFF
