"""Blocks of rows that are dear to fetch one by one: how many a shuffle mixes, and a cache that holds that many."""

import math
import os
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

from gpuloader.core import launcher, machine

Key = TypeVar("Key", bound=Hashable)

_WINDOW_BYTES = 512 << 20
_WIDEST_WINDOW_BYTES = 1 << 30
_BLOCKS_TO_MIX, _BLOCKS_TO_SHARE = 16, 64  # in a default window: for one lane, and for several
_WINDOWS_OPEN, _WINDOWS_CACHED = 2, 3  # the rest is for blocks that chunks in the making have yet to finish with


def plan(rows: int, block_bytes: np.ndarray, window_mb: float | None) -> tuple[int, int, "BlockCache"]:
    """The rows in a window, the blocks that lanes keep open, and a cache with which each is fetched once an epoch."""
    total = max(int(block_bytes.sum()), 1)

    def rows_in(window_bytes: float) -> int:
        return int(np.clip(rows * window_bytes / total, 1, rows))

    default = np.clip(_BLOCKS_TO_MIX * block_bytes.mean(), _WINDOW_BYTES, _WIDEST_WINDOW_BYTES)
    window_rows = rows_in(default if window_mb is None else window_mb * 2**20)
    # The rest follows from the window's rows and not its bytes, since the rows are what a saved state vouches for.
    typical = max(int(np.square(block_bytes, dtype=float).sum() / total), 1)  # large blocks stay open for longer
    window = -(-window_rows * total // rows)
    if window_rows == rows_in(default):
        window = min(max(_BLOCKS_TO_SHARE * typical, _WINDOW_BYTES), _WIDEST_WINDOW_BYTES)
    open_bytes = min(_WINDOWS_OPEN * window, total)
    open_blocks = len(block_bytes) if open_bytes == total else open_bytes // typical
    return window_rows, open_blocks, BlockCache(_WINDOWS_CACHED * window + 2 * int(block_bytes.max()), open_bytes)


class BlockCache:
    """The blocks used last, within a budget. Threads that want the same block wait for one fetch of it."""

    def __init__(self, most_bytes: int, open_bytes: int = 0) -> None:
        """`open_bytes` are what a shuffle needs at one time, on all ranks together."""
        self._most_bytes, self._open_bytes = most_bytes, open_bytes
        self._start_empty()

    def _start_empty(self) -> None:
        self._process, self._lock = os.getpid(), threading.Lock()
        self._blocks: OrderedDict[Any, tuple[Any, int]] = OrderedDict()
        self._fetching: dict[Any, Future[Any]] = {}
        self.held_bytes = 0
        # A third of this rank's memory, or up to most of it if its lanes need that.
        free, needed = machine.memory_bytes(), self._open_bytes // math.gcd(launcher.ranks_on_this_machine(), 64)
        self.budget_bytes = min(self._most_bytes, max(free // 3, min(needed * 5 // 4, free * 3 // 4)))
        self._is_short = self.budget_bytes < needed

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockCache, (self._most_bytes, self._open_bytes)

    def get(self, keys: Sequence[Key], fetch: Callable[[list[Key]], list[tuple[Any, int]]]) -> list[Any]:
        """The blocks with these distinct keys. `fetch` gives those that are missing, each with its size in bytes.

        One of size 0 is not kept, and so is fetched again the next time.
        """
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
            self._blocks.update((key, (block, size)) for key, (block, size) in fetched.items() if size)
            self.held_bytes += sum(size for _, size in fetched.values())
            must_warn = self._is_short and self.held_bytes > self.budget_bytes
            self._is_short &= not must_warn
            while self.held_bytes > self.budget_bytes:
                self.held_bytes -= self._blocks.popitem(last=False)[1][1]
        if must_warn:
            warnings.warn(
                f"This process has room for only {self.budget_bytes >> 20:,} MB of a dataset's blocks, so a shuffle "
                f"fetches them again and again. Pass shuffle_window_mb={max(self.budget_bytes >> 20, 3) // 3}.",
                stacklevel=1,
            )
