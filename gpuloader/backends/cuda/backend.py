"""The GPU's back end: a ring of queues, and the memory that one loader holds on the device."""

import contextlib
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import cupy
import numpy as np

from gpuloader.backends.base import Backend, Workspace
from gpuloader.backends.cpu.backend import CpuBackend
from gpuloader.backends.cpu.dali import DaliDecoder
from gpuloader.backends.cuda import device, handover
from gpuloader.backends.cuda.leases import LeasePool
from gpuloader.backends.cuda.memory import DeviceBlock, padded
from gpuloader.backends.cuda.queue import Queue, drain, new_stream
from gpuloader.backends.cuda.resident import Residents
from gpuloader.backends.cuda.to_jax import Loans
from gpuloader.backends.cuda.workspace import CudaWorkspace, Shared
from gpuloader.core.column import DeviceData

runtime = cupy.cuda.runtime

_DECODERS = {"auto": "by CUDA kernels", "kernels": "by CUDA kernels", "host": "on the host", "dali": "by DALI"}
# Shares of the memory limit. Three workspaces with their headroom take a little over half of it.
_SCRATCH_SHARE, _RESIDENT_SHARE = 8, 4
_MOST_SCRATCH_BYTES = 1 << 30  # enough images to fill any GPU
_MOST_RESIDENT_BYTES = 2 << 30
_DEFAULT_CHUNK_LIMIT_BYTES = 448 << 20  # so that, unless it is offered more, a loader holds under 3 GB


class CudaBackend(Backend):
    """`memory_limit` is a ceiling on device and pinned memory together; by default a quarter of the GPU's memory.

    A chunk that needs more still gets it, and gives it back when it is done.
    """

    def __init__(self, index: int, decoder: str = "auto", memory_limit: int | None = None) -> None:
        self.device = f"cuda:{index}"
        self._index = index
        with device.entered(index), device.beside_graph_capture():
            _, self._total_bytes = runtime.memGetInfo()
            name = runtime.getDeviceProperties(index)["name"].decode()
            user_stream = new_stream()
        self.description = f"{name} ({self.device}), decoding {_DECODERS[decoder]}"
        self.memory_limit = memory_limit or self._total_bytes // 4
        self._queues: list[Queue] = []
        self._idle: deque[Queue] = deque()
        self._shared = Shared(
            index,
            decoder,
            max(min(self.memory_limit // _SCRATCH_SHARE, _MOST_SCRATCH_BYTES), 1),
            memory_limit or _DEFAULT_CHUNK_LIMIT_BYTES,
            LeasePool(),
            Loans(),
            self._new_residents(),
            CpuBackend(),
            DaliDecoder(index) if decoder == "dali" else None,
            user_stream,
        )
        device.never_free_in_children(self)

    @contextlib.contextmanager
    def workspace(self) -> Iterator[Workspace]:
        with device.entered(self._index), device.beside_graph_capture():
            queue = self._take_queue()
            workspace = CudaWorkspace(self._shared, queue)
            limit_bytes = self.memory_limit
            try:
                yield workspace
            except MemoryError:
                limit_bytes = 0  # leave the caller as much as possible to recover with
                raise
            finally:
                with self._dropping_on_error(queue):
                    workspace.leave()
                    self._trim(queue, limit_bytes)
                self._idle.append(queue)

    def stage(self, name: str) -> AbstractContextManager[None]:
        return device.Range(name)

    def total_bytes(self) -> int:
        return self._total_bytes

    def reserve(self, size_bytes: int) -> DeviceData:
        with device.entered(self._index), device.beside_graph_capture():
            block = DeviceBlock(padded(int(size_bytes)))
        return DeviceData(block.address, int(size_bytes), np.dtype(np.uint8), block)

    def settle(self, workspace: Workspace) -> None:
        assert isinstance(workspace, CudaWorkspace)
        workspace.queue.wait()

    def record_stream(self, array: Any, stream: Any) -> None:
        handle = handover.handle_of(stream)
        if address := handover.address_of(array):
            self._shared.pool.add_reader_at(address, handle, stream)

    def held_bytes(self) -> dict[str, int]:
        shared, queues = self._shared, self._queues.copy()
        return {
            "device": shared.pool.held_bytes() + shared.residents.size_bytes + sum(q.device_bytes for q in queues),
            "pinned": sum(queue.pinned_bytes for queue in queues),
            "host": shared.host.held_bytes()["host"],
        }

    def close(self) -> None:
        if device.in_forked_child():
            return
        shared = self._shared
        # After a fault every call fails, and the memory goes with the process.
        with device.entered(self._index), device.beside_graph_capture(), contextlib.suppress(*device.CUDA_ERRORS):
            queues, self._queues, self._idle = self._queues, [], deque()
            pool, shared.pool, shared.residents = shared.pool, LeasePool(), self._new_residents()
            shared.loans.end()
            pool.close()
            shared.host.close()
            if shared.dali:
                shared.dali.close()
            for queue in queues:
                queue.reset(free=True)
            cupy.get_default_memory_pool().free_all_blocks(stream=shared.user_stream.value)

    def _new_residents(self) -> Residents:
        return Residents(min(self.memory_limit // _RESIDENT_SHARE, _MOST_RESIDENT_BYTES))

    def _take_queue(self) -> Queue:
        """The queue that has rested longest, once the device has finished with its pinned memory."""
        try:
            queue = self._idle.popleft()
        except IndexError:
            queue = Queue()
            self._queues.append(queue)
        with self._dropping_on_error(queue):
            queue.reset()
        return queue

    @contextlib.contextmanager
    def _dropping_on_error(self, queue: Queue) -> Iterator[None]:
        """A queue that failed or was interrupted while sending is in no known state."""
        try:
            yield
        except BaseException:
            self._queues.remove(queue)
            drain(queue.stream)
            raise

    def _trim(self, queue: Queue, limit_bytes: int) -> None:
        pool, residents = self._shared.pool, self._shared.residents
        residents.forget_dead()
        room_bytes = limit_bytes - residents.size_bytes
        arena_bytes = sum(each.device_bytes + each.pinned_bytes for each in self._queues.copy())
        if arena_bytes > room_bytes:
            arena_bytes -= queue.device_bytes + queue.pinned_bytes
            queue.reset(free=True)
        pool.end_round(room_bytes - arena_bytes)
