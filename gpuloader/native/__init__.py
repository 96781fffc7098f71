"""Compiling with Numba. Only this package touches Numba's internals and LLVM."""

from gpuloader.native.compiling import jit

__all__ = ["jit"]
