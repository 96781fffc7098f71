"""Making results ahead of their consumer, on threads, and giving them out in order."""

import atexit
import contextvars
import os
import threading
import time
import weakref
from collections.abc import Callable, Generator
from typing import Any, Generic, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

_END = object()
_STOP_SECONDS = 2.0  # then a thread that is stuck in a user's code is left behind
_running: "weakref.WeakSet[Prefetcher]" = weakref.WeakSet()


class Prefetcher(Generic[Task, Result]):
    """Runs `work` on each task, at most `depth` ahead. An exception takes its task's place and ends the series."""

    def __init__(
        self,
        tasks: Generator[Task, None, None],
        work: Callable[[Task], Result],
        threads: int,
        depth: int,
        on_stop: Callable[[], None],
    ) -> None:
        self._tasks, self._work, self._depth, self._on_stop = tasks, work, max(depth, threads), on_stop
        self._changed, self._pulling = threading.Condition(), threading.Lock()
        self._results: dict[int, Any] = {}
        self._started = self._taken = 0
        self._over = False
        self._pid = os.getpid()
        self._threads = [
            threading.Thread(target=contextvars.copy_context().run, args=(self._serve,), name="gpuloader", daemon=True)
            for _ in range(threads)
        ]
        _running.add(self)
        for thread in self._threads:
            thread.start()

    def take(self) -> Result | None:
        """The next result, or None after the last."""
        if self._pid != os.getpid():
            raise RuntimeError("This iterator was started before a fork. Start a new one in this process.")
        with self._changed:
            self._changed.wait_for(lambda: self._taken in self._results or self._depth == 0)
            if self._depth == 0:
                raise RuntimeError("The loader was closed during this epoch.")
            result = self._results.pop(self._taken)
            self._taken += 1
            self._changed.notify_all()
        if isinstance(result, BaseException):
            self.signal_stop()
            try:
                raise result
            finally:
                del result  # or the traceback and this frame would keep each other, and the batches, alive
        return None if result is _END else result

    def signal_stop(self) -> None:
        with self._changed:
            self._over, self._depth = True, 0
            self._changed.notify_all()
        self._on_stop()  # last, so that what it makes the threads raise never reaches the consumer

    def stop(self, deadline: float | None = None) -> bool:
        """End the threads, which finish the chunk they are on; False if one is still busy."""
        if self._pid != os.getpid():
            return True
        self.signal_stop()
        deadline = deadline or time.monotonic() + _STOP_SECONDS
        # The garbage collector can call this on one of the threads, which may hold a lock that the others want.
        if threading.current_thread() not in self._threads:
            for thread in self._threads:
                thread.join(max(deadline - time.monotonic(), 0))
        self._results.clear()
        return not any(thread.is_alive() for thread in self._threads)

    def _serve(self) -> None:
        while self._serve_one():
            pass
        with self._pulling:
            self._tasks.close()

    def _serve_one(self) -> bool:
        result: Any = None
        with self._pulling:
            with self._changed:
                self._changed.wait_for(lambda: self._over or self._started - self._taken < self._depth)
                if self._over:
                    return False
                number = self._started
                self._started += 1
            try:
                task = next(self._tasks)
            except StopIteration:
                result = _END
            except BaseException as error:
                result = error
        if result is None:
            try:
                result = self._work(task)
            except BaseException as error:
                result = error
        with self._changed:
            if self._depth:
                self._results[number] = result
            self._over |= result is _END or isinstance(result, BaseException)
            self._changed.notify_all()
        del result
        return True


@atexit.register
def _stop_all() -> None:
    """A daemon thread that is inside CUDA or a kernel while the interpreter shuts down can crash it."""
    deadline = time.monotonic() + _STOP_SECONDS
    for prefetcher in list(_running):
        prefetcher.stop(deadline)
