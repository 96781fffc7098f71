"""Entering a GPU from any thread, and explaining what goes wrong there."""

import os
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cupy

from gpuloader.backends.cuda import driver

CUDA_ERRORS = (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)
_CAPTURE_MODE_RELAXED = 2


class _Process:
    """CUDA does not survive a fork, so a child must neither use nor free what it inherits."""

    used_cuda = False
    forked = False
    owners: "weakref.WeakSet[Any]" = weakref.WeakSet()
    inherited: list[Any] = []

    @classmethod
    def enter_child(cls) -> None:
        cls.forked = cls.used_cuda
        cls.inherited += cls.owners


os.register_at_fork(after_in_child=_Process.enter_child)


def never_free_in_children(owner: Any) -> None:
    _Process.owners.add(owner)


def in_forked_child() -> bool:
    return _Process.forked


@contextmanager
def entered(index: int) -> Iterator[None]:
    """Make a GPU current, and add advice to the errors that CUDA raises inside."""
    if _Process.forked:
        raise RuntimeError(
            "The GPU cannot be used in a process that was forked after its parent had used it. "
            'Start the process with multiprocessing.get_context("spawn"), or pass device="cpu" there.'
        )
    _Process.used_cuda = True
    try:
        with _Current(driver.primary_context(index)):
            yield
    except CUDA_ERRORS as error:
        raise RuntimeError(
            f"CUDA failed on cuda:{index}: {error}. Errors surface late, so any kernel in this process may be the "
            "cause, and after a faulty kernel the process must be restarted. Run with CUDA_LAUNCH_BLOCKING=1 to find "
            'it, check the installation with `gpuloader doctor`, or pass device="cpu".'
        ) from error


class _Current:
    """Makes a context current, and then the one before it, or none.

    A thread that has chosen no GPU is on GPU 0 in name only. Going back there by `setDevice` would make a context of
    some hundred megabytes, as does almost any other call to CuPy from such a thread.
    """

    def __init__(self, context: int) -> None:
        self._context = context

    def __enter__(self) -> None:
        self._previous = driver.current_context()
        if self._previous != self._context:
            driver.set_current_context(self._context)

    def __exit__(self, *error: object) -> None:
        if self._previous != self._context:
            driver.set_current_context(self._previous)


class Held:
    """CuPy's memory, event or stream, just made. Whichever thread drops it destroys it on its own GPU."""

    __slots__ = ("value", "ptr", "_context")

    def __init__(self, value: Any) -> None:
        self.value, self.ptr, self._context = value, value.ptr, driver.current_context()

    def on_its_gpu(self) -> _Current:
        return _Current(self._context)

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if exiting() or not hasattr(self, "_context"):  # making it may have failed
            return
        if _Process.forked:
            _Process.inherited.append(self.value)
        else:
            with self.on_its_gpu():
                del self.value


@contextmanager
def beside_graph_capture() -> Iterator[None]:
    """Keep this thread's allocations and waits from spoiling a CUDA graph that another thread is capturing."""
    mode = driver.exchange_capture_mode(_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        driver.exchange_capture_mode(mode)


class Range:
    """An NVTX range, which profilers show on the thread's timeline."""

    def __init__(self, name: str) -> None:
        self._name = f"gpuloader.{name}"

    def __enter__(self) -> None:
        cupy.cuda.nvtx.RangePush(self._name)

    def __exit__(self, *error: object) -> None:
        cupy.cuda.nvtx.RangePop()
