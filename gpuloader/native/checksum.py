"""The processor's own CRC-32C instruction, on x86-64 and ARM."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _instruction(context: Any) -> tuple[str, ir.IntType] | None:
    """The target's instruction and the type of its state. Numba's cache is keyed by the same features."""
    triple, _, features = context.codegen().magic_tuple()
    if triple.startswith("x86_64") and "+crc32" in features.split(","):
        return "llvm.x86.sse42.crc32.64.64", ir.IntType(64)
    if triple.startswith("aarch64") and "+crc" in features.split(","):
        return "llvm.aarch64.crc32cx", ir.IntType(32)
    return None


@intrinsic
def has_crc32c(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_constant(types.boolean, _instruction(context) is not None)

    return types.boolean(), generate


@intrinsic
def add_to_crc32c(_: Any, crc: Any, word: Any) -> Any:
    """The state after eight more bytes. Call it only if `has_crc32c()`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        before, eight_bytes = arguments
        if (instruction := _instruction(context)) is None:
            return before
        name, state = instruction
        kind = ir.FunctionType(state, [state, eight_bytes.type])
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.zext(builder.call(function, [builder.trunc(before, state), eight_bytes]), before.type)

    return types.int64(types.int64, types.int64), generate
