"""The C libraries that imagecodecs brings, for compiled code to call through their own public interfaces."""

import ctypes
import functools
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@functools.cache
def linked_by(codec: str, function: str) -> ctypes.PyDLL | None:
    """The library behind a codec, or None if this build hides it. Calls from Python keep the GIL."""
    module = importlib.util.find_spec(f"imagecodecs._{codec}")
    library = ctypes.PyDLL(module.origin) if module else None
    return library if hasattr(library, function) else None


def address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@contextmanager
def inflater(libdeflate: ctypes.PyDLL) -> Iterator[int]:
    """The address of a decompressor, for one thread."""
    libdeflate.libdeflate_alloc_decompressor.restype = ctypes.c_void_p
    if not (made := libdeflate.libdeflate_alloc_decompressor()):
        raise MemoryError
    try:
        yield made
    finally:
        libdeflate.libdeflate_free_decompressor(ctypes.c_void_p(made))
