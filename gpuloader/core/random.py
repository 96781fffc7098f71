"""Counter-based random numbers: a draw is a hash of who asks, so no state is shared, saved or replayed."""

import functools
import itertools
import os
import sys
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from gpuloader.core.settings import settings
from gpuloader.native import jit

_STEP = np.uint64(0x9E3779B97F4A7C15)
_direct_calls = itertools.count()
_local = threading.local()


@jit(nogil=True, inline="always")
def _scramble(value: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@jit(nogil=True)
def mix(key: np.uint64, counter: int) -> np.uint64:
    """The `counter`-th value of the sequence named `key`."""
    return _scramble(_scramble(np.uint64(key) + _STEP) + np.uint64(counter) * _STEP)


@jit(nogil=True, inline="always")
def unit(key: np.uint64, counter: int) -> float:
    """`mix` as a float in [0, 1), for compiled code."""
    return float(mix(key, counter) >> np.uint64(11)) * 2.0**-53


# These keep the GIL: they take microseconds, and getting it back can take milliseconds.
@jit()
def _mix_one(key: np.uint64, counter: int) -> int:
    return mix(key, counter)


@jit()
def _mix_all(keys: np.ndarray, counters: np.ndarray) -> np.ndarray:
    out = np.empty((len(keys), len(counters)), np.uint64)
    for row in range(len(keys)):
        for column in range(len(counters)):
            out[row, column] = mix(keys[row], counters[column])
    return out


@jit()
def _units(keys: np.ndarray, first: int, count: int) -> np.ndarray:
    out = np.empty((len(keys), count))
    for row in range(len(keys)):
        for column in range(count):
            out[row, column] = unit(keys[row], first + column)
    return out


def derive(key: int, *parts: int | str) -> int:
    """A new key for a named purpose."""
    for part in parts:
        counter = zlib.crc32(part.encode()) if isinstance(part, str) else part
        key = _mix_one(np.uint64(key), counter % 2**63)
    return key


def row_keys(key: int, positions: np.ndarray) -> np.ndarray:
    """One uint64 key for each position."""
    return _mix_all(np.array([key], np.uint64), np.ascontiguousarray(positions, np.int64))[0]


@dataclass(slots=True)
class CurrentRow:
    """The row that a user's function is working on, so that the ops it calls draw from that row's key."""

    keys: np.ndarray
    index: Callable[[], int]  # asked only when an op is called, so that other rows cost nothing
    last_index: int = -1
    key: int = 0  # the row's, until the function sets a seed
    calls: int = 0

    def restart(self, key: int) -> None:
        self.last_index, self.key, self.calls = self.index(), key, -1

    def next_key(self) -> int:
        if (index := self.index()) != self.last_index:
            self.restart(int(self.keys[index]))
        self.calls += 1
        return derive(self.key, self.calls)


@contextmanager
def following_rows(keys: np.ndarray, index: Callable[[], int]) -> Iterator[None]:
    outer = getattr(_local, "row", None)
    _local.row = CurrentRow(keys, index)
    try:
        yield
    finally:
        _local.row = outer


def next_direct_key() -> int:
    """The key of a call such as `op(image)`: repeatable from the seed, and new each time."""
    row = getattr(_local, "row", None)
    if row is not None:
        return row.next_key()
    _local.call = next(_direct_calls)
    return derive(_direct_root(settings.seed, *_which_child()), _local.call)


def coming_direct_keys(count: int) -> np.ndarray:
    """The last key that this thread was given, and up to `count` in all that the same call may get next."""
    row = getattr(_local, "row", None)
    if row is not None:
        keys = np.array(row.keys[row.last_index :][:count])
        keys[0] = row.key
        return _mix_all(keys, np.array([row.calls]))[:, 0]
    return row_keys(_direct_root(settings.seed, *_which_child()), np.arange(count) + _local.call)


@functools.lru_cache(maxsize=1)
def _direct_root(seed: int, *child: int | str) -> int:
    return derive(seed, "direct", *child)


def _which_child() -> list[int | str]:
    """Nothing in a main process. Workers start from one state, and would otherwise repeat one another's draws."""
    torch_data, processes = sys.modules.get("torch.utils.data"), sys.modules.get("multiprocessing")
    if torch_data and (worker := torch_data.get_worker_info()):
        return [worker.seed]  # another for each worker and epoch, and repeated by torch.manual_seed
    if processes and processes.parent_process():
        return [processes.current_process().name, *_forks[:-1]]
    return [*_forks[:-1]]


def _count_fork() -> None:
    _forks[-1] += 1


_forks = [0]  # which child this process is of each of its forebears, and how many it has had itself
os.register_at_fork(before=_count_fork, after_in_child=lambda: _forks.append(0))


def restart_direct_keys(seed: int) -> None:
    """Also for the rest of a row, whose function may set one seed twice to give an image and its mask one draw."""
    global _direct_calls
    _direct_calls = itertools.count()
    if (row := getattr(_local, "row", None)) is not None:
        row.restart(_direct_root(seed))


@dataclass
class Draws:
    """Random numbers for a chunk, one per row and call. A row's values depend on its key alone."""

    keys: np.ndarray
    used: int = 0

    def __len__(self) -> int:
        return len(self.keys)

    def fork(self, place: int) -> "Draws":
        """Independent draws for the op at `place`."""
        return Draws(_mix_all(self.keys, np.array([~(place % 2**63)]))[:, 0])

    def uniforms(self, count: int) -> np.ndarray:
        """Floats in [0, 1), shaped (rows, count)."""
        self.used += count
        return _units(self.keys, self.used - count, count)

    def uniform(self, low: float | np.ndarray = 0.0, high: float | np.ndarray = 1.0) -> np.ndarray:
        return low + (high - low) * self.uniforms(1)[:, 0]

    def integers(self, count: int | np.ndarray) -> np.ndarray:
        """Integers from 0 to `count` - 1."""
        return (self.uniforms(1)[:, 0] * count).astype(np.int64)
