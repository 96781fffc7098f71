"""Threads that compiled code starts and joins by itself, so that none of them ever waits for the GIL.

A pool thread needs the GIL to begin and to end. Beside a busy training loop, that takes longer than reading a batch.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD, _STATUS, _POINTER = ir.IntType(64), ir.IntType(32), cgutils.voidptr_t


@intrinsic
def claim(_: Any, cursor: Any) -> Any:
    """The next unclaimed row, for compiled code; it may be past the last. `cursor` is an array or a pointer."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counter = arguments[0]
        if isinstance(cursor, types.Array):
            counter = context.make_array(cursor)(context, builder, counter).data
        return builder.atomic_rmw("add", counter, context.get_constant(types.int64, 1), "monotonic")

    return types.int64(cursor), generate


@intrinsic
def run_together(typing: Any, threads: Any, work: Any, arguments: Any) -> Any:
    """Call the compiled function `work(*arguments)` on this thread and on `threads` - 1 new ones, and wait for them.

    `work` claims its rows as under `threads.share`, so it makes up for any thread that cannot be started. An exception
    on another thread would be lost, so it must raise none after its first claim.
    """
    call = work.get_call_type(typing, tuple(arguments), {})

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        compiled = work.dispatcher.get_compile_result(call)
        context.add_linking_libs([compiled.library])
        shared = builder.bitcast(cgutils.alloca_once_value(builder, values[2]), _POINTER)

        entry = ir.Function(
            builder.module, ir.FunctionType(_POINTER, [_POINTER]), builder.module.get_unique_name("thread")
        )
        entry.linkage = "internal"
        inside = ir.IRBuilder(entry.append_basic_block())
        unpacked = cgutils.unpack_tuple(inside, inside.load(inside.bitcast(entry.args[0], values[2].type.as_pointer())))
        context.call_internal_no_propagate(inside, compiled.fndesc, call, unpacked)
        inside.ret(_POINTER(None))

        def libc(name: str, *operands: Any) -> Any:
            kind = ir.FunctionType(_STATUS, [operand.type for operand in operands])
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)

        handles, started = builder.alloca(_WORD, values[0]), cgutils.alloca_once_value(builder, _WORD(0))
        with cgutils.for_range(builder, builder.sub(values[0], _WORD(1))):
            count = builder.load(started)
            status = libc("pthread_create", builder.gep(handles, [count]), _POINTER(None), entry, shared)
            builder.store(
                builder.add(count, builder.zext(builder.icmp_signed("==", status, _STATUS(0)), _WORD)), started
            )
        own = cgutils.unpack_tuple(builder, values[2])
        outcome, _result = context.call_internal_no_propagate(builder, compiled.fndesc, call, own)
        with cgutils.for_range(builder, builder.load(started)) as loop:
            libc("pthread_join", builder.load(builder.gep(handles, [loop.index])), _POINTER(None))
        with cgutils.if_unlikely(builder, outcome.is_error):
            context.call_conv.return_status_propagate(builder, outcome)

    return types.void(types.int64, work, arguments), generate
