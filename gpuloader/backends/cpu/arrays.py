"""Host arrays on their way to and from the user."""

import sys
from typing import Any

import numpy as np

from gpuloader.backends.base import Output
from gpuloader.core.column import BFLOAT16, Column, DeviceData


class HostArray(np.ndarray):
    """A NumPy array that also has the `asnumpy()` of MindSpore's and MXNet's tensors.

    >>> batch = np.arange(3).view(HostArray)
    >>> batch[1:].asnumpy(), np.isscalar(batch.sum())
    (array([1, 2]), True)
    """

    # No __array_finalize__: it would put a Python call in every slice.
    __slots__ = ()

    def asnumpy(self) -> np.ndarray:
        """A plain array on the same memory."""
        return self.view(np.ndarray)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = True, /) -> Any:
        """NumPy 1 does not pass `return_scalar`."""
        return array[()] if return_scalar and not array.ndim else super().__array_wrap__(array, context)

    def __repr__(self) -> str:
        return repr(self.asnumpy())


def wrap(data: np.ndarray) -> HostArray:
    """On the same memory. bfloat16 shows as its uint16 bits."""
    return (data.view(np.uint16) if data.dtype == BFLOAT16 else data).view(HostArray)


def convert(array: np.ndarray, dtype: np.dtype, framework: str) -> Any:
    """Both frameworks hold the array for as long as they read it, which keeps its memory from reuse."""
    if framework == "jax":
        import jax

        return jax.device_put(array.view(jax.numpy.bfloat16 if dtype == BFLOAT16 else dtype, np.ndarray))
    import torch

    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if dtype == BFLOAT16 else tensor


def host_column(array: Any) -> Column:
    """The rows of a NumPy or JAX array or a torch tensor. The column may share its memory."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        if array.dtype == torch.bfloat16:
            return Column.from_array(array.detach().view(torch.uint16).numpy(force=True).view(BFLOAT16))
        array = array.numpy(force=True)
    array = np.asarray(array)
    return Column.from_array(array.view(BFLOAT16) if array.dtype.name == "bfloat16" else array)


class HostOutput(Output):
    """Finished columns in host memory, which nothing else refers to."""

    def __init__(self, columns: list[Column]) -> None:
        self.columns = columns

    def claim(self, framework: str | None) -> None:
        """Host writes are complete before an output exists, so there is nothing to order."""

    def array(self, data: np.ndarray | DeviceData) -> Any:
        assert isinstance(data, np.ndarray)
        return wrap(data)

    def convert(self, array: Any, dtype: np.dtype, framework: str) -> Any:
        return convert(array, dtype, framework)
