"""The few calls that go to the CUDA driver and not through CuPy.

CuPy gives up the GIL for each launch, copy and event, and beside a busy training loop each can take 5 ms to get it
back. Here they are commands, and one compiled call issues a list of them. CuPy also has no way to leave a GPU without
making a context on another.
"""

import ctypes
import functools
from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np

from gpuloader.native import jit
from gpuloader.native.routines import call

UPLOAD, DOWNLOAD, TRANSFER = "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuMemcpyDtoDAsync_v2"
_MOST_ARGUMENTS = 11  # of cuLaunchKernel


@functools.cache
def library() -> Any:
    """Its functions keep the GIL, so call directly only those that never wait."""
    return ctypes.PyDLL("libcuda.so.1")


class Command(NamedTuple):
    function: str
    arguments: tuple[int, ...]
    owner: Any = None  # of what the arguments point to


def copy(direction: str, to: int, address: int, size_bytes: int, stream: Any) -> Command:
    return Command(direction, (int(to), int(address), int(size_bytes), stream.ptr))


def launch(kernel: Any, grid: tuple[int, int], threads: int, arguments: Sequence[Any], stream: Any) -> Command:
    """`kernel` is a `cupy.RawKernel`. It takes addresses and integers from 0 up, or else one struct, as `bytes`."""
    # CUDA's hosts are little-endian, so the driver finds a 32-bit parameter at the start of its word.
    values = array("Q", arguments[0] if isinstance(arguments[0], bytes) else arguments)
    start = values.buffer_info()[0]
    pointers = array("Q", range(start, start + 8 * len(arguments), 8))
    shared_bytes = 0
    words = kernel.kernel.ptr, *grid, 1, threads, 1, 1, shared_bytes, stream.ptr, pointers.buffer_info()[0], 0
    return Command("cuLaunchKernel", words, (kernel, values, pointers))


def record(event: Any, stream: Any) -> Command:
    return Command("cuEventRecord", (event.ptr, stream.ptr), event)


def follow(event: Any, stream: Any) -> Command:
    return Command("cuStreamWaitEvent", (stream.ptr, event.ptr, 0), event)


def synchronize(event: Any) -> Command:
    return Command("cuEventSynchronize", (event.ptr,), event)


def issue(commands: Sequence[Command]) -> None:
    """Call them in order, in the current context, up to the first that fails."""
    rows = [(_address(name), *words, *(0,) * (_MOST_ARGUMENTS - len(words))) for name, words, _ in commands]
    _check(_call_each(np.array(rows, np.uint64)))


def current_context() -> int:
    """0 in a thread that has none."""
    context = ctypes.c_void_p()
    _check(library().cuCtxGetCurrent(ctypes.byref(context)))
    return context.value or 0


def set_current_context(context: int) -> None:
    _check(library().cuCtxSetCurrent(ctypes.c_void_p(context)))


@functools.cache
def primary_context(index: int) -> int:
    """The context on that GPU which CuPy, torch and JAX share."""
    device, context = ctypes.c_int(), ctypes.c_void_p()
    _check(library().cuInit(0))
    _check(library().cuDeviceGet(ctypes.byref(device), index))
    _check(library().cuDevicePrimaryCtxRetain(ctypes.byref(context), device))
    return context.value or 0


def exchange_capture_mode(mode: int) -> int:
    """Set what a graph capture in another thread forbids this one, and give the mode that it had."""
    exchanged = ctypes.c_int(mode)
    library().cuThreadExchangeStreamCaptureMode(ctypes.byref(exchanged))
    return exchanged.value


def _check(status: int) -> None:
    if status:
        raise cupy.cuda.driver.CUDADriverError(status)


@functools.cache
def _address(function: str) -> int:
    return ctypes.cast(getattr(library(), function), ctypes.c_void_p).value or 0


@jit(nogil=True)
def _call_each(rows: np.ndarray) -> int:
    # On x86-64 and ARM a C function ignores arguments past its own, and the top half of one that it takes as 32 bits.
    for at in range(len(rows)):
        row = rows[at]
        words = row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9], row[10], row[11]
        status = call(row[0], words)
        if status != 0:
            return status
    return 0
