"""CRC-32C, eight bytes a step by the processor's own instruction on x86-64 and ARM, and by table elsewhere."""

import numpy as np

from gpuloader.native import jit
from gpuloader.native.checksum import add_to_crc32c, has_crc32c
from gpuloader.native.simd import Lanes, macro

_POLYNOMIAL = 0x82F63B78


def _make_table() -> np.ndarray:
    table = np.arange(256, dtype=np.int64)
    for _ in range(8):
        table = table >> 1 ^ (table & 1) * _POLYNOMIAL
    return table


_TABLE = _make_table()


@macro
def _load_word(address: Lanes) -> Lanes:
    return address.load(64)


@jit(nogil=True)
def crc32c(data: np.ndarray) -> int:
    """The checksum of contiguous bytes."""
    crc, at = 0xFFFFFFFF, 0
    if has_crc32c():
        while at + 8 <= len(data):
            crc = add_to_crc32c(crc, _load_word(np.int64(data.ctypes.data) + at))
            at += 8
    for byte in data[at:]:
        crc = _TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    return crc ^ 0xFFFFFFFF
