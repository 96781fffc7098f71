"""Blocks of device and pinned memory, and arenas that hand out pieces of them.

Allocating is slow and freeing waits for the whole device, so an arena settles on one block and keeps it.
CuPy's pools are not used: they keep what they are given, and know nothing of who still reads a block.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from types import SimpleNamespace
from typing import Generic, TypeVar

import cupy
import numpy as np

from gpuloader.backends.cuda.device import Held

ALIGNMENT_BYTES = 256
SLACK_BYTES = 16  # kernels read whole words, which may reach past the last byte
HEADROOM = 1.5
_SMALLEST_BLOCK_BYTES = 1 << 18
_REMEMBERED_USES = 16
_OUT_OF_MEMORY = 2  # cudaError_t


def padded(size_bytes: int) -> int:
    return (size_bytes + SLACK_BYTES + ALIGNMENT_BYTES - 1) // ALIGNMENT_BYTES * ALIGNMENT_BYTES


@contextmanager
def _explained(size_bytes: int, kind: str) -> Iterator[None]:
    try:
        yield
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status != _OUT_OF_MEMORY:
            raise
        raise MemoryError(
            f"Out of {kind} memory: the loader could not get {size_bytes / 2**20:,.1f} MiB more. Lower the batch size, "
            "Loader(memory_limit=...) or the prefetch size, or keep fewer batches. If torch holds the GPU's memory, "
            "torch.cuda.empty_cache() gives back what it is not using."
        ) from error


class DeviceBlock:
    """Memory on the current device, freed with the last reference to it."""

    def __init__(self, size_bytes: int) -> None:
        with _explained(size_bytes, "GPU"):
            self._memory = Held(cupy.cuda.Memory(size_bytes))
        self.address: int = self._memory.ptr
        self.size_bytes = size_bytes


class PinnedBlock:
    """Pinned memory with a twin on the device. A byte has one offset in both, so one copy carries many arrays."""

    def __init__(self, size_bytes: int) -> None:
        with _explained(size_bytes, "pinned host"):
            memory = Held(cupy.cuda.PinnedMemory(size_bytes, cupy.cuda.runtime.hostAllocPortable))
        interface = {"version": 3, "data": (memory.ptr, False), "shape": (size_bytes,), "typestr": "|u1"}
        self.array = np.asarray(SimpleNamespace(__array_interface__=interface, memory=memory))
        self.address: int = memory.ptr
        self.size_bytes = size_bytes
        self.twin_bytes = 0

    @cached_property
    def twin(self) -> DeviceBlock:
        twin = DeviceBlock(self.size_bytes)
        self.twin_bytes = self.size_bytes
        return twin


Block = TypeVar("Block", DeviceBlock, PinnedBlock)


class Arena(Generic[Block]):
    """A stack of pieces. Blocks are added when it overflows, and merged or shrunk only by `reset`."""

    def __init__(self, new_block: Callable[[int], Block]) -> None:
        self._new_block: Callable[[int], Block] = new_block
        self.blocks: list[Block] = []
        self.top = (0, 0, 0)  # block, offset in it, bytes in use; assign an earlier value to give pieces back
        self.peak_bytes = 0
        self._recent_peaks: deque[int] = deque(maxlen=_REMEMBERED_USES)

    @property
    def size_bytes(self) -> int:
        return sum(block.size_bytes for block in self.blocks)

    @property
    def used_bytes(self) -> int:
        return self.top[2]

    def take(self, size_bytes: int) -> tuple[Block, int]:
        """A block, and the offset of the piece in it."""
        size_bytes = padded(size_bytes)
        index, offset, used = self.top
        while index < len(self.blocks) and offset + size_bytes > self.blocks[index].size_bytes:
            index, offset = index + 1, 0
        if index == len(self.blocks):
            expected = 0 if self.blocks else max(self._recent_peaks, default=0)
            self.blocks.append(self._new_block(_roomy(max(size_bytes, expected))))
        self.top = (index, offset + size_bytes, used + size_bytes)
        self.peak_bytes = max(self.peak_bytes, used + size_bytes)
        return self.blocks[index], offset

    def reset(self) -> None:
        """Give back every piece. The device must have finished with them."""
        self._recent_peaks.append(self.peak_bytes)
        self.top, self.peak_bytes = (0, 0, 0), 0
        if len(self.blocks) > 1 or self.size_bytes > HEADROOM * _roomy(max(self._recent_peaks)):
            self.blocks = []

    def free(self) -> None:
        """Give back the blocks too, and forget how large they were."""
        self.reset()
        self.blocks = []
        self._recent_peaks.clear()


def _roomy(size_bytes: int) -> int:
    return max(padded(int(size_bytes * HEADROOM)), _SMALLEST_BLOCK_BYTES)
