"""Entering a GPU from any thread, and explaining what goes wrong there."""

import ctypes
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cupy

runtime = cupy.cuda.runtime

CUDA_ERRORS = (runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)
_CAPTURE_MODE_RELAXED = 2


class _Process:
    """CUDA does not survive a fork, so a child must neither use nor free what it inherits."""

    used_cuda = False
    forked = False
    owners: "weakref.WeakSet[Any]" = weakref.WeakSet()
    inherited: list[Any] = []

    @classmethod
    def enter_child(cls) -> None:
        cls.forked, cls.inherited = cls.used_cuda, list(cls.owners)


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
        previous = runtime.getDevice()
        if previous == index:
            yield
            return
        # A new thread is on GPU 0 in name only. Going back would make a context there, of some hundred megabytes.
        go_back = threading.current_thread() is threading.main_thread() or cupy.cuda.driver.ctxGetCurrent()
        runtime.setDevice(index)
        try:
            yield
        finally:
            if go_back:
                runtime.setDevice(previous)
    except CUDA_ERRORS as error:
        raise RuntimeError(
            f"CUDA failed on cuda:{index}: {error}. Errors surface late, so any kernel in this process may be the "
            "cause, and after a faulty kernel the process must be restarted. Run with CUDA_LAUNCH_BLOCKING=1 to find "
            'it, check the installation with `gpuloader doctor`, or pass device="cpu".'
        ) from error


@functools.cache
def _capture_mode_exchange() -> Callable[[Any], int]:
    try:
        return ctypes.PyDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode  # CuPy has no wrapper
    except OSError:
        return lambda mode: 0


@contextmanager
def beside_graph_capture() -> Iterator[None]:
    """Keep this thread's allocations and waits from spoiling a CUDA graph that another thread is capturing."""
    exchange, mode = _capture_mode_exchange(), ctypes.byref(ctypes.c_int(_CAPTURE_MODE_RELAXED))
    exchange(mode)
    try:
        yield
    finally:
        exchange(mode)


class Range:
    """An NVTX range, which profilers show on the thread's timeline."""

    def __init__(self, name: str) -> None:
        self._name = f"gpuloader.{name}"

    def __enter__(self) -> None:
        cupy.cuda.nvtx.RangePush(self._name)

    def __exit__(self, *error: object) -> None:
        cupy.cuda.nvtx.RangePop()
