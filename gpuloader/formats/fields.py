"""Numbers and names in a file's bytes, and records to keep them in, for compiled parsers."""

from typing import Any

import numpy as np

from gpuloader.native import simd

signed: Any = np.int64  # Numba would keep bytes unsigned, and their sums with signed numbers would be floats
BIG_ENDIAN, LITTLE_ENDIAN = False, True


def integers(*names: str) -> np.dtype:
    """A record of int64 fields."""
    return np.dtype([(name, np.int64) for name in names])


def text(value: bytes) -> np.ndarray:
    return np.frombuffer(value, np.uint8)


@simd.internal
def number(data: np.ndarray, at: int, size: int, little_endian: bool) -> int:
    value = 0
    for index in range(size):
        value = value << 8 | signed(data[at + (size - 1 - index if little_endian else index)])
    return value


@simd.internal
def starts_with(data: np.ndarray, at: int, end: int, prefix: np.ndarray) -> bool:
    matched = 0
    while matched < len(prefix) and at + matched < end and data[at + matched] == prefix[matched]:
        matched += 1
    return matched == len(prefix)
