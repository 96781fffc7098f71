"""Timing a stream of batches."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from bench import usage

Batches = Iterator[tuple[Any, Any]]
_DRAIN_SHARE = 0.25
SETTLED_BYTES = 16 << 20  # a smaller change is the allocator's noise


def synchronizer(device: str) -> Callable[[], None]:
    """All libraries in a process share the device's primary context, so CuPy can wait for any of them."""
    if device == "cpu":
        return lambda: None
    import cupy

    return cupy.cuda.runtime.deviceSynchronize


def settle(batches: Batches, held_bytes: Callable[[], int], quiet_seconds: float, most_seconds: float = 5) -> int:
    """Take batches until the memory held has stayed the same for `quiet_seconds`, and return how much it is."""
    clock = time.perf_counter
    start = changed = clock()
    level = held_bytes()
    while clock() - changed < quiet_seconds and clock() - start < most_seconds:
        take(batches, quiet_seconds / 8)
        if abs((held := held_bytes()) - level) > SETTLED_BYTES:
            level, changed = held, clock()
    return held_bytes()


def measure(batches: Batches, seconds: float, synchronize: Callable[[], None], burst: int = 1) -> dict[str, float]:
    """Take batches as fast as they come: first untimed, which empties the loader's queues, then for `seconds`.

    Workers that deliver `burst` batches together are timed over whole bursts.
    """
    cpu_seconds = usage.cpu_clock()
    take(batches, seconds * _DRAIN_SHARE, burst)
    synchronize()
    start, cpu = time.perf_counter(), cpu_seconds()
    count = take(batches, seconds, burst)
    synchronize()
    cpu = cpu_seconds() - cpu
    return {"batches": count, "seconds": time.perf_counter() - start, "cpu_seconds": cpu}


def take(batches: Batches, seconds: float, burst: int = 1) -> int:
    clock = time.perf_counter
    count, end = 0, clock() + seconds
    for _ in batches:
        count += 1
        if clock() >= end and count % burst == 0:
            break
    else:
        raise RuntimeError("the batches ran out")
    return count
