"""The CPU's back end and workspace. All work is done by the time a method returns."""

import functools
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from gpuloader.backends.base import Backend, Output, Workspace
from gpuloader.backends.cpu.arrays import HostOutput, host_column, wrap
from gpuloader.backends.cpu.decode import decode_windows
from gpuloader.backends.cpu.edits.launch import run_edits
from gpuloader.backends.cpu.passes.launch import run_pass
from gpuloader.backends.cpu.pool import SMALL_BYTES, Pool
from gpuloader.core import threads
from gpuloader.core.column import Column, packed_offsets
from gpuloader.core.edits import Edits
from gpuloader.core.gather import copy_rows
from gpuloader.core.passes import Pass

DEFAULT_MEMORY_LIMIT = 2 << 30
_SCRATCH_BYTES_PER_THREAD = 4 << 20  # about ten ImageNet crops, so that threads seldom wait for the last one
_UINT8 = np.dtype(np.uint8)


@functools.cache
def _last_cache_bytes() -> int:
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return max((int(path.read_text().rstrip("K\n")) << 10 for path in sizes), default=0)


class CpuBackend(Backend):
    """`memory_limit` bounds the buffers kept for reuse and the decoded pixels that are alive at once."""

    device = "cpu"

    def __init__(self, decoder: str = "auto", memory_limit: int | None = None) -> None:
        self.memory_limit = memory_limit or DEFAULT_MEMORY_LIMIT
        self.pool = Pool(self.memory_limit)
        self.dali = None
        if decoder == "dali":
            from gpuloader.backends.cpu.dali import DaliDecoder

            self.dali = DaliDecoder(None)
        self.description = f"CPU, {threads.available()} threads, decoding {'by DALI' if self.dali else 'on the host'}"

    def workspace(self) -> AbstractContextManager[Workspace]:
        self.pool.next_round()
        return CpuWorkspace(self)

    def stage(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()

    def total_bytes(self) -> int:
        return 0

    def reserve(self, size_bytes: int) -> np.ndarray:
        return np.empty(size_bytes, np.uint8)

    def settle(self, workspace: Workspace) -> None:
        """No work is ever left queued."""

    def record_stream(self, array: Any, stream: Any) -> None:
        """Host memory is reused only after its last array is dropped, whatever the streams."""

    def held_bytes(self) -> dict[str, int]:
        return {"device": 0, "pinned": 0, "host": self.pool.held_bytes()}

    def close(self) -> None:
        self.pool.close()
        if self.dali:
            self.dali.close()


class CpuWorkspace(Workspace):
    def __init__(self, backend: CpuBackend) -> None:
        self.decoded = Counter()
        self._backend = backend
        self._threads = threads.available()
        # Decoded pixels are read once, straight away, so a part of a batch should fit the cache.
        self._most_scratch_bytes = max(backend.memory_limit // 4, 1)
        cached_bytes = max(_last_cache_bytes(), self._threads * _SCRATCH_BYTES_PER_THREAD)
        self.scratch_limit_bytes = min(cached_bytes, self._most_scratch_bytes)
        self._outputs: dict[int, Column] = {}  # by the id of their data: what `finish` may take without a copy

    def __enter__(self) -> "CpuWorkspace":
        return self

    def __exit__(self, *error: object) -> None:
        self._outputs.clear()

    def staging(self, size_bytes: int) -> np.ndarray:
        return self._backend.pool.take(size_bytes, temporary=True)

    def empty(self, shapes: np.ndarray, dtype: np.dtype, temporary: bool = False) -> Column:
        dtype = np.dtype(dtype)
        offsets, total = packed_offsets(shapes)
        if dtype.hasobject or total * dtype.itemsize < SMALL_BYTES:
            data = np.empty(total, dtype)
        else:
            data = self._backend.pool.take(total * dtype.itemsize, temporary).view(dtype)
        if not temporary:
            self._outputs[id(data)] = Column(data, offsets, shapes)
        return Column(data, offsets, shapes)

    def scratch(self) -> AbstractContextManager[None]:
        return nullcontext()  # temporaries go back to the pool as they are dropped

    def decode_cost(self, encoded: Column, windows: np.ndarray) -> np.ndarray:
        """Large images count for less than their size while memory allows, so that every thread gets some."""
        size_bytes = windows[:, 2] * windows[:, 3] * 3
        if self._backend.dali:
            size_bytes += self._backend.dali.scratch_bytes(encoded)
        capped = np.minimum(size_bytes, self.scratch_limit_bytes // (4 * self._threads))
        return np.maximum(capped, size_bytes // (self._most_scratch_bytes // self.scratch_limit_bytes))

    def decode(self, encoded: Column, windows: np.ndarray, out: Column | None = None) -> Column:
        if out is None:
            shapes = np.full((len(windows), 3), 3, np.int64)
            shapes[:, :2] = windows[:, 2:]
            out = self.empty(shapes, _UINT8, temporary=True)
        dali = self._backend.dali
        if dali:
            by_dali = dali.decode_windows(encoded, windows, out)
        else:
            by_dali = 0
            decode_windows(encoded, windows, out)
        self.decoded += Counter(dali=by_dali, host=len(out) - by_dali)
        return out

    def run_pass(self, plan: Pass, source: Column, out: Column) -> None:
        run_pass(plan, source, out)

    def edit(self, edits: Edits, first: Column, second: Column) -> None:
        run_edits(edits, first, second)

    def copy(self, source: Column, out: Column) -> None:
        copy_rows(source, out)

    def to_host(self, column: Column) -> Column:
        return column

    def own_array(self, column: Column) -> Any:
        copy = self._packed_copy(column)
        self._outputs.pop(id(copy.data), None)
        shape = column.shapes[0].tolist() if len(column) else [0] * column.rank
        return wrap(copy.host.reshape(len(column), *shape))

    def adopt(self, array: Any) -> Column:
        return self._packed_copy(host_column(array))  # the function may write to its array again

    def finish(self, columns: Sequence[Column], on_host: bool = False) -> Output:
        return HostOutput([self._finished(column) for column in columns])

    def _finished(self, column: Column) -> Column:
        # Popping gives a second column on the same data a copy of its own.
        made = self._outputs.pop(id(column.data), None)
        if made is not None and not column.dtype.hasobject:
            if column.shapes is made.shapes and column.offsets.tobytes() == made.offsets.tobytes():
                return column
            if len(column) and column.offsets[0] == 0 and column.total_size == made.data.size and column.is_packed:
                return column
        copy = self._packed_copy(column)
        self._outputs.pop(id(copy.data), None)
        if copy.dtype == object:
            for index, value in enumerate(copy.host):
                if isinstance(value, np.ndarray):
                    copy.host[index] = value.copy()
        return copy

    def _packed_copy(self, column: Column) -> Column:
        out = self.empty(column.shapes, column.dtype)
        if column.rank == 0:
            out.host[:] = column.host[column.offsets]
        elif out.data.size:
            copy_rows(column, out)
        return out
