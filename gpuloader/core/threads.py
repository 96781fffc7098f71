"""One pool of threads that share the rows of a chunk.

Each thread enters a `nogil` Numba function once and claims rows from a common counter until none is left,
so the GIL is taken per chunk, not per row, and a slow row holds up only its own thread.
"""

import contextvars
import functools
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpuloader.core import forks, machine
from gpuloader.core.settings import settings
from gpuloader.native.threads import claim as claim

MAX_THREADS = 256
limit: contextvars.ContextVar[int | None] = contextvars.ContextVar("thread_limit", default=None)


class Pool:
    """Daemon threads. The standard executor's would hold up the exit, and refuse work once the main thread ends."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._tasks: queue.SimpleQueue[tuple[Future, Callable[[], Any]] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []

    def grow(self, count: int) -> None:
        while len(self._threads) < count:
            thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
            self._threads.append(thread)
            thread.start()

    def submit(self, work: Callable[[], Any]) -> Future:
        future: Future = Future()
        self._tasks.put((future, work))
        return future

    def close(self) -> None:
        for _ in self._threads:
            self._tasks.put(None)

    def _serve(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        task = self._tasks.get()
        if task is None:
            return False
        future, work = task
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
        return True


def _new_pool() -> None:
    global _pool
    _occupied.clear()
    _pool = Pool("gpuloader-rows")


_pool: Pool
_occupied: set[int] = set()  # the threads that are making a chunk
_new_pool()
os.register_at_fork(after_in_child=_new_pool)
forks.guard()


def available() -> int:
    """How many threads the running loader may keep busy."""
    return limit.get() or settings.threads or _cores(int(time.monotonic()))


@functools.lru_cache(maxsize=1)
def _cores(second: int) -> int:
    """Looked up once a second: that takes longer than a small op, and ranks may be set up at any time."""
    return machine.cores()


def allowed(wanted: int) -> int:
    """How many threads may share a job that has work for `wanted`, this one included."""
    return max(min(wanted, available() - len(_occupied - {threading.get_ident()})), 1)


@contextmanager
def occupying() -> Iterator[None]:
    """While inside, other threads' chunks leave this one a core. More threads than cores would queue for the GIL."""
    _occupied.add(me := threading.get_ident())
    try:
        yield
    finally:
        _occupied.discard(me)


def share(work: Callable[..., Any], *arguments: Any, threads: int) -> None:
    """Run `work(cursor, *arguments)` on up to `threads` threads, this one included, and wait for them.

    Waking a thread costs about as much as 100 microseconds of work, so ask for few on small jobs.
    """
    cursor = np.zeros(1, np.int64)
    _run_together(lambda: work(cursor, *arguments), threads)


def each(work: Callable[[int], Any], rows: int) -> None:
    """Call `work(row)` for every row, on all threads: for Python code whose libraries release the GIL."""
    remaining = iter(range(rows))

    def drain() -> None:
        for row in remaining:
            work(row)

    _run_together(drain, rows)


def _run_together(work: Callable[[], Any], threads: int) -> None:
    if threads <= 1:
        return work()
    helpers = allowed(threads) - 1
    _pool.grow(helpers)
    others = [_pool.submit(work) for _ in range(helpers)]
    try:
        work()
    finally:
        # Buffers belong to the caller, so every started thread must finish before an error unwinds it.
        errors = [other.exception() for other in others if not other.cancel()]
    for error in errors:
        if error is not None:
            raise error
