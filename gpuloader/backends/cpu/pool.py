"""Reuse of large host buffers, because faulting in fresh pages costs more than filling them.

A buffer comes back when the last array or tensor on it is dropped, so nothing in use is ever reused and nobody
waits. That can happen in any thread, even inside the garbage collector, so the pool has no lock: whoever pops
a block from the dictionary owns it.
"""

import contextlib
import mmap

import numpy as np

SMALL_BYTES = 1 << 17  # below this, malloc keeps freed memory by itself
IDLE_ROUNDS = 16


class Pool:
    """Keeps up to `limit_bytes`, counting idle blocks and those lent as `temporary`."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._round = 0
        self._idle: dict[int, tuple[np.ndarray, int]] = {}  # by id: the block, and the round it came back in
        self._working: dict[int, int] = {}  # by id: the size of each block lent as temporary

    def take(self, size_bytes: int, temporary: bool = False) -> np.ndarray:
        """Uninitialised uint8 memory."""
        if size_bytes < SMALL_BYTES:
            return np.empty(size_bytes, np.uint8)
        block = self._find(size_bytes)
        if temporary:
            self._working[id(block)] = len(block)
        return np.asarray(_Lease(self, block, size_bytes))

    def _find(self, size_bytes: int) -> np.ndarray:
        # The newest block is the likeliest to be in cache. A small request must not keep a huge block alive.
        for key, (block, _) in reversed(self._idle.copy().items()):
            if size_bytes <= len(block) <= 2 * size_bytes and (found := self._idle.pop(key, None)):
                return found[0]
        # Room to spare suits sizes that vary, and pages that are never touched cost nothing.
        capacity = max(size_bytes, min(size_bytes * 5 // 4, self._limit_bytes // 2))
        for key in self._idle.copy():
            if self.held_bytes() + capacity > self._limit_bytes:
                self._idle.pop(key, None)
        return _fresh_pages(capacity)

    def give_back(self, block: np.ndarray) -> None:
        self._working.pop(id(block), None)
        self._idle[id(block)] = block, self._round
        if self.held_bytes() > self._limit_bytes:
            self._idle.pop(id(block), None)

    def next_round(self) -> None:
        """Free the blocks that nobody has wanted for a while."""
        self._round += 1
        for key, (_, returned) in self._idle.copy().items():
            if self._round - returned > IDLE_ROUNDS:
                self._idle.pop(key, None)

    def held_bytes(self) -> int:
        return sum(len(block) for block, _ in self._idle.copy().values()) + sum(self._working.copy().values())

    def close(self) -> None:
        """Free the idle blocks now, and the lent ones as they come back."""
        self._limit_bytes = 0
        self._idle.clear()
        self._working.clear()


def _fresh_pages(size_bytes: int) -> np.ndarray:
    """Straight from the system, because malloc would keep freed blocks of mixed sizes and grow with them."""
    try:
        pages = mmap.mmap(-1, size_bytes, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"No room for {size_bytes:,} bytes. Use a smaller batch, or hold fewer batches.") from error
    with contextlib.suppress(OSError):  # not every kernel has huge pages
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


class _Lease:
    """The base of every array on a lent block."""

    __slots__ = ("__array_interface__", "_block", "_pool")

    def __init__(self, pool: Pool, block: np.ndarray, size_bytes: int) -> None:
        self._pool, self._block = pool, block
        self.__array_interface__ = block[:size_bytes].__array_interface__

    def __del__(self) -> None:
        self._pool.give_back(self._block)
