"""The C library's calls that compiled readers make. Pointers are passed as integers."""

import os

import numpy as np
from numba import types

from gpuloader.native import jit

open = types.ExternalFunction("open", types.intc(types.intp, types.intc))
pread = types.ExternalFunction("pread", types.intp(types.intc, types.intp, types.intp, types.int64))
readv = types.ExternalFunction("readv", types.intp(types.intc, types.intp, types.intc))
close = types.ExternalFunction("close", types.intc(types.intc))
statx = types.ExternalFunction("statx", types.intc(types.intc, types.intp, types.intc, types.intc, types.intp))

OPEN_FLAGS = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK  # a pipe in a file's place must not hang the reader
AT_FDCWD, AT_EMPTY_PATH = -100, 0x1000
STATX_MTIME, STATX_SIZE = 0x40, 0x200
STATX_WORDS, STATX_SIZE_WORD, STATX_MTIME_WORD = 32, 5, 14  # unlike stat, statx has one layout on every processor


@jit(nogil=True)
def size_and_mtime(descriptor: int, words: np.ndarray) -> tuple[int, int]:
    """Of an open file, in bytes and nanoseconds, or -1. `words` is room for STATX_WORDS and one more."""
    words[STATX_WORDS] = 0  # the empty path
    empty_path = np.int64(words.ctypes.data) + STATX_WORDS * words.itemsize
    if statx(descriptor, empty_path, AT_EMPTY_PATH, STATX_SIZE | STATX_MTIME, words.ctypes.data):
        return -1, -1
    return words[STATX_SIZE_WORD], words[STATX_MTIME_WORD] * 10**9 + (words[STATX_MTIME_WORD + 1] & 0xFFFFFFFF)
