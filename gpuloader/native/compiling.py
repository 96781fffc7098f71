"""The decorators for compiled functions, whose machine code is kept in the `store`."""

import gc
import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from llvmlite.binding import ffi
from numba import config, types
from numba.core import caching, ccallback, compiler, registry, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from gpuloader.native import notice, pipelines, store

COMPILER_LOCKS = (global_compiler_lock, ffi.lib._lock)  # in the order in which Numba takes them
_SETTINGS = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT")  # that change the code


def jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` for functions that Python calls, with the machine code kept between runs."""

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = _dispatcher(function, pipelines.Called, **options)
        compiled._cache = _Cache(function)
        return compiled

    return decorate


def linked(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` for functions that only compiled code calls. They take much less time to compile."""
    return lambda function: _dispatcher(function, pipelines.Linked, no_cpython_wrapper=True, **options)


def c_function(function: Callable[..., None], arguments: list[Any], **options: Any) -> Any:
    """`numba.cfunc` for a function that returns nothing, with the machine code kept between runs."""
    compiled = ccallback.CFunc(function, (arguments, types.void), {}, options, pipelines.Called)
    compiled._cache = _Cache(function)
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


class _Cache(caching.NullCache):
    """Numba asks it before compiling a function, and hands it the result afterwards."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba's own cache first loads all that its compiler knows, and SciPy. Stored code needs only the runtime.
        rtsys.initialize(context)
        triple, processor, features = context.codegen().magic_tuple()
        name = self._name(signature, triple, processor, features)
        content = store.read(name)
        if content is None and store.PORTABLE_FEATURES.issubset(features.split(",")):
            content = store.read(self._name(signature, triple, *store.PORTABLE_SETTINGS.values()))
        if content is None:
            _while_compiling[-1].enter_context(notice.timed())
            _while_compiling[-1].enter_context(store.reserved(name, notice.give_if_slow))
            content = store.read(name)
        return content and compiler.CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not compiled.library.has_dynamic_globals:  # addresses that hold only in this process
            store.write(self._name(signature, *compiled.codegen.magic_tuple()), serialize.dumps(compiled._reduce()))

    def _name(self, signature: Any, *target: str) -> str:
        function, settings = self._function, [getattr(config, name) for name in _SETTINGS]
        closure = [serialize.dumps(cell.cell_contents) for cell in function.__closure__ or ()]
        identity = function.__module__, function.__code__.co_firstlineno, closure, signature, target, settings
        return f"{function.__name__}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:20]}"


_while_compiling: list[ExitStack] = []  # one for each function that is being compiled, the innermost last


@contextmanager
def _compiling() -> Iterator[None]:
    with global_compiler_lock, ExitStack() as stack:
        _while_compiling.append(stack)
        stack.callback(_while_compiling.pop)
        if gc.isenabled():  # the compiler makes millions of objects, and collections would walk the program's too
            gc.disable()
            stack.callback(gc.enable)
        yield
