"""The host's side of the CUDA path, on the emulator with the device's work left out.

The stand-in's checks would be charged to gpuloader, so the calls that every batch makes are replaced by empty ones;
only its array objects remain. The GIL's time is all CPU time outside `nogil` functions.
That is an upper bound, since NumPy gives it up at times.
"""

import ctypes
import functools
import itertools
import sys
import time
from collections import defaultdict
from typing import Any
from unittest import mock

from numba.extending import is_jitted

from bench import timing
from bench.probes import Rows, figures
from tests import emulator

_BATCH_SIZE = 256


def _nothing(*arguments: Any, **options: Any) -> None:
    pass


def _leave_out_the_device() -> None:
    emulator.install()
    emulator.machine.skip_device_work = True
    emulator.machine.total_bytes = 80 << 30
    import cupy

    runtime = cupy.cuda.runtime
    clear = ctypes.PyDLL(None).memset  # keeps the GIL
    clear.argtypes = [ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t]

    def copy(to: int, address: int, size_bytes: int, kind: int, stream: int) -> None:
        if kind == runtime.memcpyDeviceToHost:
            clear(to, 0, size_bytes)  # a status of 0 says that the kernels decoded the image

    class Event:
        ptr, done = 0, True
        __init__ = synchronize = record = _nothing

    cupy.RawModule = lambda **options: mock.Mock(get_function=lambda name: _nothing)
    cupy.cuda.Event, cupy.cuda.Stream.record = Event, lambda stream, event: event
    cupy.cuda.nvtx.RangePush = cupy.cuda.nvtx.RangePop = _nothing
    runtime.memcpyAsync, runtime.getDevice = copy, lambda: 0
    runtime.memsetAsync = runtime.eventRecord = runtime.streamWaitEvent = _nothing


def _watch_nogil_functions() -> list[float]:
    """A list that gets each call's CPU time. Numba cannot compile their callers afterwards."""
    spent: list[float] = []

    def watched(function: Any, *arguments: Any) -> Any:
        start = time.thread_time()
        try:
            return function(*arguments)
        finally:
            spent.append(time.thread_time() - start)

    for module in [module for name, module in sys.modules.items() if name.startswith("gpuloader.")]:
        for name, value in list(vars(module).items()):
            if is_jitted(value) and value.targetoptions.get("nogil"):
                setattr(module, name, functools.partial(watched, value))
    return spent


def run(folder: str, rounds: int, seconds: float) -> Rows:
    _leave_out_the_device()
    import gpuloader as ds
    from gpuloader.cli.recipes import train_ops

    train = ds.ImageFolderDataset(folder).repeat().map(train_ops(), "image").batch(_BATCH_SIZE)
    found = defaultdict(list)
    with ds.Loader(train, device="cuda", threads=1) as loader:
        batches = iter(loader)
        for _ in itertools.islice(batches, 16):
            pass
        spent = _watch_nogil_functions()
        timing.measure(batches, seconds / 4, _nothing)
        for _ in range(rounds):
            spent.clear()
            count, start, end = 0, time.process_time(), time.perf_counter() + seconds
            while not count or time.perf_counter() < end:
                next(batches)
                count += 1
            cpu_seconds = time.process_time() - start
            found["images/s per core"].append(count * _BATCH_SIZE / cpu_seconds)
            found["GIL held per batch, at most, ms"].append(1000 * (cpu_seconds - sum(spent)) / count)
            found["nogil calls per batch"].append(len(spent) / count)
        decoded = loader.stats()["decoded"]
    return figures({**found, "share decoded on the host": [decoded["host"] / sum(decoded.values())]})
