"""The C libraries that imagecodecs brings, for compiled code to call through their own public interfaces."""

import ctypes
import functools
import importlib.util
from typing import Any


@functools.cache
def linked_by(codec: str, function: str) -> ctypes.PyDLL | None:
    """The library behind a codec, or None if this build hides it. Calls from Python keep the GIL."""
    module = importlib.util.find_spec(f"imagecodecs._{codec}")
    library = ctypes.PyDLL(module.origin) if module else None
    return library if hasattr(library, function) else None


def address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
