"""Device arrays on their way to and from the user."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from gpuloader.backends.base import Output
from gpuloader.backends.cpu import arrays as host_arrays
from gpuloader.backends.cuda.device import beside_graph_capture, entered
from gpuloader.backends.cuda.leases import LeasePool
from gpuloader.backends.cuda.queue import Event
from gpuloader.backends.cuda.to_jax import Loans
from gpuloader.core.column import BFLOAT16, Column, DeviceData

_DLPACK_CUDA = 2
_NO_ORDERING = -1  # as DLPack's stream


# CuPy keeps a subclass in views and in the results of ufuncs, but not in those of these methods.
_MAKING_ARRAYS = (
    "copy astype flatten ravel reshape take repeat clip round sum prod mean std var min max argmin argmax any all "
    "cumsum dot __matmul__ __getitem__ __copy__ __deepcopy__"
)


class DeviceArray(cupy.ndarray):
    """A CuPy array that also has the `asnumpy()` of MindSpore's and MXNet's tensors, as do its copies."""

    def asnumpy(self) -> np.ndarray:
        """A copy on the host."""
        with entered(self.device.id):
            return self.get()

    def __reduce__(self) -> tuple[Any, ...]:
        return _uploaded, (self.asnumpy(),)


def _uploaded(array: np.ndarray) -> DeviceArray:
    return cupy.asarray(array).view(DeviceArray)


def _keeping_the_class(name: str) -> Callable[..., Any]:
    method = getattr(cupy.ndarray, name)

    @functools.wraps(method)
    def keeping(*arguments: Any, **options: Any) -> Any:
        result = method(*arguments, **options)
        return result.view(DeviceArray) if type(result) is cupy.ndarray else result

    return keeping


for _name in _MAKING_ARRAYS.split():
    setattr(DeviceArray, _name, _keeping_the_class(_name))


def wrap(data: DeviceData, index: int) -> DeviceArray:
    """A flat array that keeps the data's owner alive, as do its views. bfloat16 shows as its uint16 bits."""
    memory = cupy.cuda.UnownedMemory(data.address, data.size * data.dtype.itemsize, data.owner, index)
    dtype = np.uint16 if data.dtype == BFLOAT16 else data.dtype
    return DeviceArray((data.size,), dtype, cupy.cuda.MemoryPointer(memory, 0))


def unwrap(array: Any) -> tuple[Any, np.dtype] | None:
    """Any library's GPU array as a CuPy array ordered on the current stream, with its dtype; None on the host."""
    if not isinstance(array, cupy.ndarray):
        if not hasattr(array, "__dlpack_device__") or array.__dlpack_device__()[0] != _DLPACK_CUDA:
            return None
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(array, torch.Tensor):
            array = array.detach()
            if array.dtype == torch.bfloat16:
                return cupy.from_dlpack(array.view(torch.uint16)), BFLOAT16
        array = cupy.from_dlpack(array)
    return array, BFLOAT16 if array.dtype.name == "bfloat16" else array.dtype


def address_of(array: Any) -> int | None:
    """Where a CuPy array or a torch tensor starts."""
    if isinstance(array, cupy.ndarray):
        return array.data.ptr
    return array.data_ptr() if hasattr(array, "data_ptr") else None


def handle_of(stream: Any) -> int:
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", None))
    if handle is None:
        raise TypeError(f"record_stream: stream must be a cupy.cuda.Stream or a torch.cuda.Stream, not {stream!r}.")
    return handle


class DeviceOutput(Output):
    """`ready` is the event after the last write. The columns' data hold the leases."""

    def __init__(self, columns: list[Column], ready: Event, pool: LeasePool, loans: Loans, index: int) -> None:
        self.columns = columns
        self._leases = [column.data.owner for column in columns if isinstance(column.data, DeviceData)]
        self._ready, self._pool, self._loans, self._index = ready, pool, loans, index
        self._claimed: set[int] = set()

    def claim(self, framework: str | None) -> None:
        if framework == "torch":
            import torch

            stream = torch.cuda.current_stream(self._index)
        else:
            stream = cupy.cuda.get_current_stream(self._index)
        handle = handle_of(stream)
        if framework != "jax" and handle in self._claimed and not self._pool.has_unrecorded:
            return
        with entered(self._index), beside_graph_capture():
            self._pool.record_releases()
            if framework == "jax":  # its streams cannot be named
                self._ready.wait()
            if handle not in self._claimed:
                if not self._ready.done:
                    cupy.cuda.runtime.streamWaitEvent(handle, self._ready.ptr)
                self._pool.add_reader(self._leases, handle, stream)
                self._claimed.add(handle)

    def array(self, data: np.ndarray | DeviceData) -> Any:
        return wrap(data, self._index) if isinstance(data, DeviceData) else host_arrays.wrap(data)

    def convert(self, array: Any, dtype: np.dtype, framework: str) -> Any:
        with entered(self._index):
            if framework == "jax":
                return self._loans.copy(array, dtype, self._number)
            import torch

            tensor = torch.from_dlpack(array.__dlpack__(stream=_NO_ORDERING))
            return tensor.view(torch.bfloat16) if dtype == BFLOAT16 else tensor

    @functools.cached_property
    def _number(self) -> int:
        return self._loans.new_chunk()
