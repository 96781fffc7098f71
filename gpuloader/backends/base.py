"""What a back end provides: memory, the primitives, and the hand-over of finished columns."""

import abc
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from gpuloader.core.column import Column, DeviceData
from gpuloader.core.edits import Edits
from gpuloader.core.passes import Pass


class Output(abc.ABC):
    """The finished columns of a chunk. Their memory is the user's until the last array on it is dropped.

    `columns` are packed, on the back end's device unless they are not numeric. Methods run in the consumer's thread.
    """

    columns: list[Column]

    @abc.abstractmethod
    def claim(self, framework: str | None) -> None:
        """Order the framework's current stream after the writes, and the memory's next use after that stream."""

    @abc.abstractmethod
    def array(self, data: np.ndarray | DeviceData) -> Any:
        """A numeric column's flat buffer, not copied, as a NumPy or CuPy array with `asnumpy()`."""

    @abc.abstractmethod
    def convert(self, array: Any, dtype: np.dtype, framework: str) -> Any:
        """A piece of an `array`, whose column has that dtype, for "torch" or "jax".

        Convert each piece by itself: views of one tensor share a version counter, so that writing to one would
        make autograd refuse the others.
        """


class Workspace(abc.ABC):
    """Memory and a queue of work for one chunk, used by one thread.

    Methods take columns from the host or the device, and never change their input. What they return is valid
    until the workspace is left, except from `to_host` and `finish`.
    """

    decoded: Counter[str]  # images decoded by "kernels", "dali" and "host"
    scratch_limit_bytes: int  # the engine splits a chunk so that `decode_cost` stays under this
    chunk_limit_bytes: float = math.inf  # batches are joined only while `device_bytes` stays under this

    @property
    def device_bytes(self) -> int:
        """The most GPU memory that the work so far has needed: uploads, scratch memory and outputs."""
        return 0

    @abc.abstractmethod
    def staging(self, size_bytes: int) -> np.ndarray:
        """uint8 host memory for a source to read into; pinned where there is a GPU."""

    @abc.abstractmethod
    def empty(self, shapes: np.ndarray, dtype: np.dtype, temporary: bool = False) -> Column:
        """A packed column to write to. Unless `temporary`, `finish` takes it without a copy."""

    @abc.abstractmethod
    def scratch(self) -> AbstractContextManager[None]:
        """A scope whose temporary columns and decoded pixels are given back at its end."""

    @abc.abstractmethod
    def decode_cost(self, encoded: Column, windows: np.ndarray) -> np.ndarray:
        """Bytes of scratch memory that `decode` needs for each row."""

    @abc.abstractmethod
    def decode(self, encoded: Column, windows: np.ndarray, out: Column | None = None) -> Column:
        """RGB uint8 (height, width, 3) pixels of each row's window, as stored: EXIF is not applied.

        `encoded.headers` is set. `windows` is int64 (rows, 4): top, left, height, width, inside the image.
        They are written to `out`, rows of a column from `empty`, or else to a temporary column.
        Raises `BadRows(damaged=True)`.
        """

    @abc.abstractmethod
    def run_pass(self, plan: Pass, source: Column, out: Column) -> None:
        """Write each row of `source`, through `plan`, to the same row of `out`: rows of a column from `empty`."""

    @abc.abstractmethod
    def edit(self, edits: Edits, first: Column, second: Column) -> None:
        """Run records, grouped by row, between two buffers of one dtype. Only a column from `empty` is written."""

    @abc.abstractmethod
    def copy(self, source: Column, out: Column) -> None:
        """Copy each row to the same row of `out`, which lies in memory from `empty` or `Backend.reserve`."""

    @abc.abstractmethod
    def to_host(self, column: Column) -> Column:
        """A host column. Data from the device arrives in one transfer, in memory of its own."""

    @abc.abstractmethod
    def own_array(self, column: Column) -> Any:
        """Rows of one shape as a (rows, ...) array on the device that a user's function may change or keep.

        Work that the function queues on the current stream is ordered after the writes.
        """

    @abc.abstractmethod
    def adopt(self, array: Any) -> Column:
        """A column from a (rows, ...) array that a user's function returned, on the host or the device."""

    @abc.abstractmethod
    def finish(self, columns: Sequence[Column], on_host: bool = False) -> Output:
        """The chunk's result; the last call on a workspace. `on_host` gives NumPy arrays on every back end."""


class Backend(abc.ABC):
    """A device and the memory that one loader holds on it."""

    device: str  # "cpu" or "cuda:N"
    memory_limit: int  # bytes that it may keep for itself
    description: str  # for people: the hardware and the decoder

    @abc.abstractmethod
    def workspace(self) -> AbstractContextManager[Workspace]:
        """Any number of threads may each be inside one."""

    @abc.abstractmethod
    def stage(self, name: str) -> AbstractContextManager[None]:
        """A named range for profilers."""

    @abc.abstractmethod
    def total_bytes(self) -> int:
        """The size of the device's memory; 0 for the CPU."""

    @abc.abstractmethod
    def reserve(self, size_bytes: int) -> np.ndarray | DeviceData:
        """uint8 memory on the device that lasts while it is referenced, outside the memory limit: for caches."""

    @abc.abstractmethod
    def settle(self, workspace: Workspace) -> None:
        """Wait until the workspace's queued work is done, so that other workspaces may read what it wrote."""

    @abc.abstractmethod
    def record_stream(self, array: Any, stream: Any) -> None:
        """Keep an array's memory from reuse until the work queued on `stream` when it is dropped is done."""

    @abc.abstractmethod
    def held_bytes(self) -> dict[str, int]:
        """Memory held for reuse or in flight, under "device", "pinned" and "host"."""

    @abc.abstractmethod
    def close(self) -> None:
        """Give back all memory that the user does not hold. No thread is inside a workspace."""
