"""Spreading the calls of a user's function over threads or processes."""

import functools
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuloader.core import threads
from gpuloader.pipeline.processes import WorkerProcess, pickled
from gpuloader.pipeline.user_code import Results, RowCall, Stopped, Watch, Workers

_PIECES_PER_WORKER = 2  # more would even out slow rows better, at one round trip each


class WorkerPool:
    """Threads that call one function, each through a process of its own if asked. It lasts as long as its loader."""

    def __init__(self, workers: Workers) -> None:
        self._count = workers.count
        self._submitting, self._closed = threading.RLock(), False  # the garbage collector may close on any thread
        self._threads = threads.Pool("gpuloader-worker")
        self._threads.grow(workers.count)
        self._processes = [WorkerProcess() for _ in range(workers.count if workers.processes else 0)]
        self._idle: queue.SimpleQueue[WorkerProcess] = queue.SimpleQueue()
        for process in self._processes:
            self._idle.put(process)

    def caller(self, call: RowCall) -> Callable[..., Results]:
        """`call`, spread over the workers. Processes get the function as it is now, so make one for each epoch."""
        return functools.partial(self._spread, self._remote(call) if self._processes else call)

    def _remote(self, call: RowCall) -> Callable[..., Results]:
        program = pickled(call)

        def run(arguments: Sequence[Sequence[Any]], keys: np.ndarray, watch: Watch) -> Results:
            process = self._idle.get()
            try:
                if watch.stopped:
                    raise Stopped
                return process.call(program, arguments, keys)
            finally:
                self._idle.put(process)

        return run

    def _spread(
        self, call: Callable[..., Results], arguments: Sequence[Sequence[Any]], keys: np.ndarray, watch: Watch
    ) -> Results:
        size = -(-len(keys) // (self._count * _PIECES_PER_WORKER))
        with self._submitting:
            if self._closed:  # no thread is left to do the work
                raise Stopped
            pieces = {
                start: self._threads.submit(
                    functools.partial(call, arguments[start : start + size], keys[start : start + size], watch)
                )
                for start in range(0, len(keys), size)
            }
        results = Results()
        for start, future in pieces.items():
            piece = future.result()
            results.rows += piece.rows
            results.errors.update({start + row: error for row, error in piece.errors.items()})
        return results

    def close(self) -> None:
        with self._submitting:
            self._closed = True
            self._threads.close()
        for process in self._processes:
            process.close()
