"""Device copies of small sources' arrays, so that a step uploads the rows' offsets and not the rows."""

import threading
import weakref

import cupy
import numpy as np

from gpuloader.backends.cuda import driver
from gpuloader.backends.cuda.memory import DeviceBlock, padded
from gpuloader.backends.cuda.queue import Queue
from gpuloader.core.column import DeviceData

_SHARE_OF_FREE_MEMORY = 10


class Residents:
    """A copy lasts as long as the host array, which it does not keep alive."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._lock = threading.Lock()
        # By host address and size: the array that owns that memory, and its copy, or None if there was no room.
        self._copies: dict[tuple[int, int], tuple[weakref.ref[np.ndarray], DeviceBlock | None]] = {}

    @property
    def size_bytes(self) -> int:
        return sum(block.size_bytes for _, block in self._copies.copy().values() if block)

    def find(self, array: np.ndarray, queue: Queue) -> DeviceData | None:
        """The array on the device, ready for any stream; None if it is too large."""
        if array.nbytes > self._limit_bytes or not array.flags.c_contiguous:
            return None
        key = (array.ctypes.data, array.nbytes)
        with self._lock:
            if key not in self._copies or self._copies[key][0]() is None:
                owner = array
                while isinstance(owner.base, np.ndarray):
                    owner = owner.base
                self._copies[key] = weakref.ref(owner), self._upload(array, queue)
            block = self._copies[key][1]
        if block is None:
            return None
        queue.keep(block)
        return DeviceData(block.address, array.size, array.dtype, block)

    def forget_dead(self) -> None:
        if any(owner() is None for owner, _ in self._copies.copy().values()):
            with self._lock:
                self._copies = {key: copy for key, copy in self._copies.items() if copy[0]() is not None}

    def _upload(self, array: np.ndarray, queue: Queue) -> DeviceBlock | None:
        free_bytes, _ = cupy.cuda.runtime.memGetInfo()
        if array.nbytes > min(free_bytes // _SHARE_OF_FREE_MEMORY, self._limit_bytes - self.size_bytes):
            return None
        block = DeviceBlock(padded(array.nbytes))
        # Straight from pageable memory: pinning that much for one copy would cost more than it saves.
        queue.copy(block.address, array.ctypes.data, array.nbytes, driver.UPLOAD)
        queue.wait()
        return block
