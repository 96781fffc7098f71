"""One stream with its pinned and device arenas.

Work is noted and sent later, when a result is needed, so that all the uploads before it travel as one copy, and the
GIL is given up once for all of it.
"""

import contextlib
import functools
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

from gpuloader.backends.cuda import driver
from gpuloader.backends.cuda.device import CUDA_ERRORS, Held, beside_graph_capture
from gpuloader.backends.cuda.memory import Arena, DeviceBlock, PinnedBlock
from gpuloader.backends.cuda.source import COMPILE_OPTIONS, kernel_source

_BRIDGED_GAP_BYTES = 1 << 18  # sending this much costs about as much as starting another copy
_SMALL_COPY_BYTES = 1 << 12  # up to here, a second copy costs less than a view
_QUICK_COPY_BYTES = 1 << 20  # smaller host copies keep the GIL

_compiling = threading.Lock()


@functools.cache
def _module(device: int, name: str) -> Any:
    return cupy.RawModule(code=kernel_source(name), options=COMPILE_OPTIONS)


@functools.cache
def _kernel(device: int, module: str, name: str) -> Any:
    with _compiling:
        try:
            return _module(device, module).get_function(name)
        except Exception as error:
            error.add_note(
                f"Raised while compiling kernels/{module}.cu. CuPy needs NVRTC and the CUDA headers, which gpuloader's "
                "cuda13 and cuda12 extras install. `gpuloader doctor` shows what is there."
            )
            raise


class Event(Held):
    """An event whose waiters sleep."""

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__(cupy.cuda.Event(block=True, disable_timing=True))

    @property
    def done(self) -> bool:
        return self.value.done

    def wait(self) -> None:
        # Asking keeps the GIL. After a fault the answer is no, and the wait raises.
        if not self.done:
            self.value.synchronize()


def new_stream() -> Held:
    return Held(cupy.cuda.Stream(non_blocking=True))


class Queue:
    """Used by one thread at a time, with the device that it was made on current. Addresses last until `reset`."""

    def __init__(self) -> None:
        self._device: int = cupy.cuda.runtime.getDevice()
        self.stream = new_stream()
        self._pinned = Arena(PinnedBlock)
        self._temporaries = Arena(DeviceBlock)
        self._unsent: dict[PinnedBlock, list[tuple[int, int]]] = {}
        self._sent: dict[PinnedBlock, list[tuple[int, int]]] = {}
        self._stagings = 0
        self._noted: list[driver.Command] = []
        self._kept: list[Any] = []
        self._end: Event | None = None  # after all that was sent
        self._busy = False
        weakref.finalize(self, _outlast, self.stream, self._pinned).atexit = False

    @property
    def pinned_bytes(self) -> int:
        return self._pinned.size_bytes

    @property
    def device_bytes(self) -> int:
        return self._temporaries.size_bytes + sum(block.twin_bytes for block in self._pinned.blocks)

    @property
    def needed_bytes(self) -> int:
        """The most device memory that was in use since `reset`."""
        return self._temporaries.peak_bytes + self._pinned.peak_bytes

    def staging(self, size_bytes: int, temporary: bool = False) -> np.ndarray:
        """Pinned bytes that `upload` sends without copying them first. Unless `temporary`, they outlast `scope`."""
        block, start = self._pinned.take(int(size_bytes))
        self._stagings += not temporary
        return block.array[start : start + size_bytes]

    def is_staged(self, array: np.ndarray) -> bool:
        return self._find(array) is not None

    def upload(self, array: np.ndarray) -> int:
        """The device address of the array's bytes in C order. Staged bytes must not change afterwards."""
        size = array.nbytes
        if place := self._find(array):
            block, start = place
            if any(first <= start and start + size <= last for first, last in self._sent.get(block, ())):
                return block.twin.address + start
        else:
            block, start = self._pinned.take(size)
            if size < _QUICK_COPY_BYTES:
                quick = array.flags.c_contiguous and size > _SMALL_COPY_BYTES
                block.array.data[start : start + size] = (
                    array.reshape(-1).view(np.uint8).data if quick else array.tobytes()
                )
            else:
                block.array[start : start + size].view(array.dtype).reshape(array.shape)[...] = array
        if size:
            self._unsent.setdefault(block, []).append((start, start + size))
        return block.twin.address + start

    def temporary(self, size_bytes: int) -> int:
        """The address of uninitialised device memory, aligned to 256 bytes, with 16 readable bytes after it."""
        block, start = self._temporaries.take(int(size_bytes))
        return block.address + start

    @contextlib.contextmanager
    def scope(self, spare_pinned_bytes: int) -> Iterator[None]:
        """Give back the temporaries made inside. Uploads cost a wait to give back, so that many bytes of them stay."""
        temporaries, pinned, stagings = self._temporaries.top, self._pinned.top, self._stagings
        try:
            yield
        finally:
            self._temporaries.top = temporaries
        if self._pinned.used_bytes - pinned[2] > spare_pinned_bytes and self._stagings == stagings:
            self.wait()
            self._pinned.top = pinned
            self._sent.clear()

    def copy(self, to: int, address: int, size_bytes: int, direction: str = driver.TRANSFER) -> None:
        if size_bytes:
            self._noted.append(driver.copy(direction, to, address, size_bytes, self.stream))

    def launch(self, module: str, kernel: str, grid: int | tuple[int, int], threads: int, *arguments: Any) -> None:
        """Run a kernel of `kernels/<module>.cu` on a line or a plane of blocks. See `driver.launch` for arguments."""
        grid = grid if isinstance(grid, tuple) else (grid, 1)
        if all(grid):
            function = _kernel(self._device, module, kernel)
            self._noted.append(driver.launch(function, grid, threads, arguments, self.stream))

    def follow(self, event: Event) -> None:
        """Order the work noted from now on after an event, which has been recorded."""
        self._noted.append(driver.follow(event, self.stream))
        self._kept.append(event)

    def keep(self, owner: Any) -> None:
        """Hold a reference until `reset`, because launches hold none."""
        self._kept.append(owner)

    def download(self, address: int, size_bytes: int) -> np.ndarray:
        """A copy of device bytes, in memory of its own. Waits for this stream only."""
        top = self._pinned.top
        block, start = self._pinned.take(int(size_bytes))
        self.copy(block.address + start, address, size_bytes, driver.DOWNLOAD)
        self.wait()
        self._pinned.top = top
        landed = block.array[start : start + size_bytes]
        return np.frombuffer(bytearray(landed.data), np.uint8) if size_bytes < _QUICK_COPY_BYTES else landed.copy()

    def record(self) -> Event:
        """Send what has been noted, and give an event after all the work so far."""
        return self._send(wait=False) if self._noted or self._unsent or self._end is None else self._end

    def wait(self) -> None:
        """Wait for all the work so far."""
        if self._noted or self._unsent:
            self._send(wait=True)
        elif self._busy:
            self.record().wait()
        self._busy = False

    def reset(self, free: bool = False) -> None:
        """Wait, then start again with empty arenas; `free` gives their memory back to the driver."""
        self.wait()
        self._sent.clear()
        self._kept.clear()
        for arena in (self._pinned, self._temporaries):
            (arena.free if free else arena.reset)()

    def _send(self, wait: bool) -> Event:
        self._end, self._busy = None, True
        unsent, self._unsent = self._unsent, {}
        noted, self._noted = self._noted, []
        uploads, done = [], Event()
        for block, spans in unsent.items():
            sent = self._sent.setdefault(block, [])
            for start, end in _joined(spans, max((end for _, end in sent), default=0)):
                to, address = block.twin.address + start, block.address + start
                uploads.append(driver.copy(driver.UPLOAD, to, address, end - start, self.stream))
            sent += spans  # not the gaps, which may be staging that has yet to be filled
        driver.issue([*uploads, *noted, driver.record(done, self.stream), *[driver.synchronize(done)] * wait])
        self._end = done
        return done

    def _find(self, array: np.ndarray) -> tuple[PinnedBlock, int] | None:
        if array.base is not None and array.flags.c_contiguous:
            address = array.ctypes.data
            for block in self._pinned.blocks:
                if 0 <= address - block.address < block.size_bytes:
                    return block, address - block.address
        return None


def drain(stream: Held) -> None:
    with contextlib.suppress(*CUDA_ERRORS), stream.on_its_gpu(), beside_graph_capture():
        stream.value.synchronize()


def _outlast(stream: Held, pinned: Arena[PinnedBlock]) -> None:
    """For a queue that was dropped: its pinned memory must outlast the copies in flight."""
    if pinned.blocks:
        drain(stream)


def _joined(spans: list[tuple[int, int]], sent_end: int) -> list[tuple[int, int]]:
    """Spans joined across small gaps. Not before `sent_end`, where kernels may have written to what was sent."""
    joined: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if joined and start - joined[-1][1] <= (_BRIDGED_GAP_BYTES if joined[-1][1] >= sent_end else 0):
            joined[-1] = (joined[-1][0], max(joined[-1][1], end))
        else:
            joined.append((start, end))
    return joined
