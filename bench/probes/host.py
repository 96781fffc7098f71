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
from types import SimpleNamespace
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

    from gpuloader.backends.cuda import driver

    clear = ctypes.PyDLL(None).memset  # keeps the GIL
    clear.argtypes = [ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t]
    succeed = ctypes.cast(ctypes.CDLL("libm.so.6").fegetround, ctypes.c_void_p).value  # a C function that just gives 0
    issue = driver.issue

    def issue_without_device(commands: list[driver.Command]) -> None:
        issue(commands)
        for name, words, _ in commands:
            if name == driver.DOWNLOAD:
                clear(words[0], 0, words[2])  # a status of 0 says that the kernels decoded the image

    class Event:
        ptr, done = 0, True
        __init__ = synchronize = record = _nothing

    kernel = SimpleNamespace(kernel=SimpleNamespace(ptr=0), _check_fit=_nothing)
    cupy.RawModule = lambda **options: SimpleNamespace(get_function=lambda name: kernel)
    cupy.cuda.Event = Event
    cupy.cuda.nvtx.RangePush = cupy.cuda.nvtx.RangePop = _nothing
    cupy.cuda.runtime.eventRecord = cupy.cuda.runtime.streamWaitEvent = _nothing
    mock.patch.object(driver, "exchange_capture_mode", int).start()
    mock.patch.object(driver, "current_context", lambda: driver.primary_context(0)).start()
    mock.patch.object(driver, "_address", lambda name: succeed).start()
    mock.patch.object(driver, "issue", issue_without_device).start()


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
