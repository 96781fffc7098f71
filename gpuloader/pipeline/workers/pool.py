"""Spreading the calls of a user's function over threads or processes."""

import functools
import queue
import threading
from collections.abc import Callable

import numpy as np

from gpuloader.core import gather, threads
from gpuloader.core.collector import Watch
from gpuloader.pipeline.workers.processes import WorkerProcess, pickled
from gpuloader.pipeline.workers.user_code import Arguments, Results, RowCall, Stopped, Workers, transposed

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
        return functools.partial(self._spread, self._remote(call) if self._processes else call, call.name)

    def _remote(self, call: RowCall) -> Callable[..., Results]:
        program = pickled(call)

        def run(arguments: Arguments, keys: np.ndarray, watch: Watch) -> Results:
            process = self._idle.get()
            try:
                if watch.stopped:
                    raise Stopped
                return process.call(program, arguments, keys)
            finally:
                self._idle.put(process)

        return run

    def _spread(
        self, call: Callable[..., Results], name: str, arguments: Arguments, keys: np.ndarray, watch: Watch
    ) -> Results:
        size = -(-len(keys) // (self._count * _PIECES_PER_WORKER))
        with self._submitting:
            if self._closed:  # no thread is left to do the work
                raise Stopped
            futures = {
                start: self._threads.submit(
                    functools.partial(
                        call, [each[start : start + size] for each in arguments], keys[start : start + size], watch
                    )
                )
                for start in range(0, len(keys), size)
            }
        pieces = {start: future.result() for start, future in futures.items()}
        columns = transposed([piece.columns for piece in pieces.values() if piece.columns], name)
        errors = {start + row: error for start, piece in pieces.items() for row, error in piece.errors.items()}
        return Results(list(map(gather.concatenate, columns)), errors)

    def close(self) -> None:
        with self._submitting:
            self._closed = True
            self._threads.close()
        for process in self._processes:
            process.close()
