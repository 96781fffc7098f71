"""The decorators for compiled functions."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite.binding import ffi
from numba import types
from numba.core import ccallback, registry
from numba.core.compiler_lock import global_compiler_lock

from gpuloader.native import pipelines

COMPILER_LOCKS = (global_compiler_lock, ffi.lib._lock)  # in the order in which Numba takes them


def jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` for functions that Python calls, with the machine code kept between runs."""

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = _dispatcher(function, pipelines.Called, **options)
        compiled.enable_caching()
        return compiled

    return decorate


def linked(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` for functions that only compiled code calls. They take much less time to compile."""
    return lambda function: _dispatcher(function, pipelines.Linked, no_cpython_wrapper=True, **options)


def c_function(function: Callable[..., None], arguments: list[Any], **options: Any) -> Any:
    """`numba.cfunc` for a function that returns nothing, with the machine code kept between runs."""
    compiled = ccallback.CFunc(function, (arguments, types.void), {}, options, pipelines.Called)
    compiled.enable_caching()
    with _compiling():
        compiled.compile()
    return compiled


def _dispatcher(function: Callable[..., Any], pipeline: type, locals: Any = None, **options: Any) -> Any:
    return _Dispatcher(function, locals or {}, {"nopython": True, "no_cfunc_wrapper": True, **options}, pipeline)


class _Dispatcher(registry.CPUDispatcher):
    def compile(self, signature: Any) -> Any:
        with _compiling():
            return super().compile(signature)

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        """Numba would compile a function again for each constant that it is called with."""
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)


@contextmanager
def _compiling() -> Iterator[None]:
    """The compiler makes millions of objects, and each collection would walk all of the program's too."""
    with global_compiler_lock:
        collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if collecting:
                gc.enable()
