"""Blocks of rows that are dear to fetch one by one: how many a shuffle mixes, and a cache that holds that many."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

from gpuloader.core import threads
from gpuloader.native import jit
from gpuloader.storage import libc

Key = TypeVar("Key", bound=Hashable)

_WINDOW_BYTES = 512 << 20
_WIDEST_WINDOW_BYTES = 1 << 30
_BLOCKS_TO_MIX = 16
# A shuffle's windows are up to half as large again as asked for, and two are in use where one gives way to the next.
_WINDOWS_CACHED = 3
_BYTES_PER_THREAD = 1 << 21


def plan(rows: int, block_bytes: np.ndarray, window_mb: float | None) -> tuple[int, "BlockCache"]:
    """The rows in a shuffle's window, and a cache with which each block is fetched once in an epoch."""
    if window_mb is None:
        window = np.clip(_BLOCKS_TO_MIX * block_bytes.mean(), _WINDOW_BYTES, _WIDEST_WINDOW_BYTES)
    else:
        window = window_mb * 2**20
    window_rows = int(np.clip(rows * window / max(block_bytes.sum(), 1), 1, rows))
    return window_rows, BlockCache(int(_WINDOWS_CACHED * window + 2 * block_bytes.max()))


class BlockCache:
    """The blocks used last, within a budget. Threads that want the same block wait for one fetch of it."""

    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes = budget_bytes
        self._start_empty()

    def _start_empty(self) -> None:
        self._process, self._lock = os.getpid(), threading.Lock()
        self._blocks: OrderedDict[Any, tuple[Any, int]] = OrderedDict()
        self._fetching: dict[Any, Future[Any]] = {}
        self.held_bytes = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockCache, (self.budget_bytes,)

    def get(self, keys: Sequence[Key], fetch: Callable[[list[Key]], list[tuple[Any, int]]]) -> list[Any]:
        """The blocks with these distinct keys. `fetch` gives those that are missing, each with its size in bytes."""
        if self._process != os.getpid():  # a forked child has none of the threads that hold the lock or are fetching
            self._start_empty()
        with self._lock:
            found = {key: self._blocks[key][0] for key in keys if key in self._blocks}
            for key in found:
                self._blocks.move_to_end(key)
            awaited = {key: self._fetching[key] for key in keys if key in self._fetching}
            mine: dict[Key, Future[Any]] = {key: Future() for key in keys if key not in found and key not in awaited}
            self._fetching |= mine
        fetched = {}
        try:
            fetched = dict(zip(mine, fetch(list(mine)), strict=True)) if mine else {}
        finally:
            self._keep(mine, fetched)
        found |= {key: block for key, (block, _) in fetched.items()}
        for key, future in awaited.items():
            # After another thread's failure this one tries for itself, and raises an error of its own.
            found[key] = (future.result() or self.get([key], fetch))[0]
        return [found[key] for key in keys]

    def _keep(self, futures: dict[Key, Future[Any]], fetched: dict[Key, tuple[Any, int]]) -> None:
        with self._lock:
            for key, future in futures.items():
                del self._fetching[key]
                future.set_result(fetched.get(key))
            self._blocks.update(fetched)
            self.held_bytes += sum(size for _, size in fetched.values())
            while self.held_bytes > self.budget_bytes:
                self.held_bytes -= self._blocks.popitem(last=False)[1][1]


@jit(nogil=True)
def _copy(cursor: np.ndarray, targets: np.ndarray, sources: np.ndarray, sizes: np.ndarray) -> None:
    while True:
        row = threads.claim(cursor)
        if row >= len(sizes):
            return
        libc.memcpy(targets[row], sources[row], sizes[row])


def copy_spans(
    out: np.ndarray, buffers: Sequence[np.ndarray], buffer_of: np.ndarray, starts: np.ndarray, sizes: np.ndarray
) -> None:
    """Fill `out` with spans of many flat buffers of its dtype, one after another, releasing the GIL once."""
    addresses, lengths = np.array([(buffer.ctypes.data, len(buffer)) for buffer in buffers], np.int64)[buffer_of].T
    assert ((starts >= 0) & (sizes >= 0) & (starts + sizes <= lengths)).all() and sizes.sum() == len(out)
    targets, sources = out.ctypes.data + (sizes.cumsum() - sizes) * out.itemsize, addresses + starts * out.itemsize
    threads.share(_copy, targets, sources, sizes * out.itemsize, threads=out.nbytes // _BYTES_PER_THREAD)
