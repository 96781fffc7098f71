"""Timing a stream of batches."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from bench import usage

Batches = Iterator[tuple[Any, Any]]
_DRAIN_SHARE = 0.25


def synchronizer(device: str) -> Callable[[], None]:
    """All libraries in a process share the device's primary context, so CuPy can wait for any of them."""
    if device == "cpu":
        return lambda: None
    import cupy

    return cupy.cuda.runtime.deviceSynchronize


def measure(batches: Batches, seconds: float, synchronize: Callable[[], None], burst: int = 1) -> dict[str, float]:
    """Take batches as fast as they come: first untimed, which empties the loader's queues, then for `seconds`.

    Workers that deliver `burst` batches together are timed over whole bursts.
    """
    cpu_seconds = usage.cpu_clock()
    _take(batches, seconds * _DRAIN_SHARE, burst, synchronize)
    start, cpu = time.perf_counter(), cpu_seconds()
    count = _take(batches, seconds, burst, synchronize)
    cpu = cpu_seconds() - cpu
    return {"batches": count, "seconds": time.perf_counter() - start, "cpu_seconds": cpu}


def _take(batches: Batches, seconds: float, burst: int, synchronize: Callable[[], None]) -> int:
    clock = time.perf_counter
    count, end = 0, clock() + seconds
    for _ in batches:
        count += 1
        if clock() >= end and count % burst == 0:
            break
    else:
        raise RuntimeError("the batches ran out")
    synchronize()
    return count
