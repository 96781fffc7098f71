"""The part of CuPy that gpuloader and its tests use. Every public name here exists in CuPy too."""

# ruff: noqa: F401

from numpy import bool_, float16, float32, float64, int8, int16, int32, int64, uint8, uint16, uint32, uint64

from tests.emulator.standin import cuda
from tests.emulator.standin._array import (
    array,
    asarray,
    ascontiguousarray,
    asnumpy,
    concatenate,
    empty,
    from_dlpack,
    ndarray,
    stack,
    zeros,
)
from tests.emulator.standin._kernels import RawModule

__version__ = "14.3.0+emulated"


def get_default_memory_pool():
    return cuda.memory.MemoryPool()
