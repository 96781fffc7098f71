"""Keeping rows after their first read: on the device while they fit, then on the host."""

import enum
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpuloader.backends.base import Backend
from gpuloader.core import gather, machine, values
from gpuloader.core.column import Column, DeviceData
from gpuloader.core.locks import LocalLock
from gpuloader.core.spec import Spec
from gpuloader.formats.headers import IMAGE_HEADER
from gpuloader.formats.image import read_headers
from gpuloader.pipeline.chain import steps
from gpuloader.pipeline.running.chunk import Chunk, join, join_columns
from gpuloader.pipeline.running.reading import Reader
from gpuloader.pipeline.running.run import Job, Made
from gpuloader.pipeline.running.stages import Stage, run_stages

_ALIGNMENT = 16
_SLAB_HEADROOM = 1.25  # over the first rows' estimate, so that one slab usually holds a dataset


class _State(enum.IntEnum):
    ABSENT = 0
    CLAIMED = 1  # being written, or left out for good
    PRESENT = 2


@dataclass
class _Slab:
    data: np.ndarray | DeviceData  # uint8
    used: int = 0

    def typed(self, dtype: np.dtype) -> np.ndarray | DeviceData:
        if isinstance(self.data, DeviceData):
            return replace(self.data, size=self.data.size // dtype.itemsize, dtype=dtype)
        return self.data.view(dtype)


class _Memory:
    """A cache's budget on one device, handed out from a few large slabs."""

    def __init__(self, size_bytes: int | None, backend: Backend) -> None:
        on_device = backend.total_bytes()
        if size_bytes is None:
            self._device_left, self._host_left = on_device // 10, machine.memory_bytes() // 4
        else:
            self._device_left = min(size_bytes, on_device // 2)
            self._host_left = size_bytes - self._device_left
        self.slabs: list[_Slab] = []
        self.full = False

    def place(self, sizes: np.ndarray, rows_to_come: int, backend: Backend) -> tuple[np.ndarray, np.ndarray]:
        """The slab and byte offset of each row; the slab is -1 where there is no room."""
        sizes = -(-sizes // _ALIGNMENT) * _ALIGNMENT
        slabs, offsets, done = np.full(len(sizes), -1), np.zeros(len(sizes), np.int64), 0
        while done < len(sizes):
            ends = sizes[done:].cumsum() + (self.slabs[-1].used if self.slabs else 0)
            count = int(np.searchsorted(ends, self.slabs[-1].data.size, "right")) if self.slabs else 0
            if count:
                slabs[done : done + count] = len(self.slabs) - 1
                offsets[done : done + count] = ends[:count] - sizes[done : done + count]
                self.slabs[-1].used = int(ends[count - 1])
                done += count
            elif not self._add_slab(int(sizes[done]), int(sizes.mean() * rows_to_come * _SLAB_HEADROOM), backend):
                self.full = True
                break
        return slabs, offsets

    def charge_host(self, size_bytes: int) -> bool:
        """For values that are kept as Python objects. They are on the host whichever budget has room."""
        from_host = min(size_bytes, self._host_left)
        self.full |= size_bytes - from_host > self._device_left
        if not self.full:
            self._host_left, self._device_left = self._host_left - from_host, self._device_left - size_bytes + from_host
        return not self.full

    def _add_slab(self, least: int, wanted: int, backend: Backend) -> bool:
        least = max(least, _ALIGNMENT)
        wanted = max(least, wanted + _ALIGNMENT)
        if self._device_left >= least:
            size = min(wanted, self._device_left) // _ALIGNMENT * _ALIGNMENT
            try:
                self.slabs.append(_Slab(backend.reserve(size)))
                self._device_left -= size
                return True
            except MemoryError:  # the model needs the room more
                self._device_left = 0
        if self._host_left < least:
            return False
        # Untouched pages cost nothing, so the host's slab errs on the large side.
        size = min(4 * wanted, self._host_left) // _ALIGNMENT * _ALIGNMENT
        self.slabs.append(_Slab(np.empty(size, np.uint8)))
        self._host_left -= size
        return True


class _SlabColumn:
    """Where each row of a column of arrays lies."""

    def __init__(self, rows: int, like: Column) -> None:
        self.dtype, self.rank = like.dtype, like.rank
        self.slabs, self.offsets = np.zeros(rows, np.int16), np.zeros(rows, np.int64)
        self.shapes = np.zeros((rows, like.rank), np.int64)
        self.headers = np.zeros(rows, IMAGE_HEADER) if like.headers is not None else None

    def take(self, rows: np.ndarray, memory: _Memory, job: Job) -> Column:
        slabs, pieces = self.slabs[rows], []
        for slab in np.unique(slabs).tolist():
            here = rows[slabs == slab]
            headers = None if self.headers is None else self.headers[here]
            pieces.append(
                Column(memory.slabs[slab].typed(self.dtype), self.offsets[here], self.shapes[here], False, headers)
            )
        joined = join_columns(pieces, job.workspace)
        return joined if len(pieces) == 1 else joined.take(slabs.argsort(kind="stable").argsort())


@dataclass
class _Store:
    """One source's cached rows."""

    memory: _Memory
    states: np.ndarray
    arrays: dict[str, _SlabColumn] = field(default_factory=dict)
    small: dict[str, np.ndarray] = field(default_factory=dict)  # scalars and Python objects, by row
    specs: Mapping[str, Spec] = field(default_factory=dict)

    def take(self, chunk: Chunk, job: Job) -> Chunk:
        rows = chunk.source_rows
        columns = {name: column.take(rows, self.memory, job) for name, column in self.arrays.items()}
        for name, table in self.small.items():
            columns[name] = (
                values.column_of(list(table[rows])) if table.dtype == object else Column.from_array(table[rows])
            )
        return replace(chunk, columns=columns, specs=self.specs)

    def claim(self, chunk: Chunk, job: Job) -> list[tuple[Column, Column]]:
        """Make room for the chunk's rows; gives the copies to be made. Rows without room lose their claim."""
        rows, copies, self.specs = chunk.source_rows, [], self.specs or chunk.specs
        to_come = len(self.states) // (4 if self.memory.slabs else 1)  # a later slab only makes up a shortfall
        fits = np.ones(len(rows), bool)
        for name, column in chunk.columns.items():
            if name not in self.arrays and name not in self.small:
                if column.is_numeric and column.rank:
                    self.arrays[name] = _SlabColumn(len(self.states), column)
                else:
                    self.small[name] = np.empty(len(self.states), column.dtype if column.is_numeric else object)
            if name in self.small:
                fits &= self._keep_small(self.small[name], rows, job.workspace.to_host(column))
                continue
            kept = self.arrays[name]
            if (kept.dtype, kept.rank, kept.headers is None) != (column.dtype, column.rank, column.headers is None):
                fits[:] = False
                continue
            item = column.dtype.itemsize
            slabs, offsets = self.memory.place(column.sizes * item, max(to_come, len(rows)), job.run.runtime.backend)
            kept.slabs[rows], kept.offsets[rows], kept.shapes[rows] = slabs, offsets // item, column.shapes
            if kept.headers is not None:
                kept.headers[rows] = column.headers
            fits &= slabs >= 0
            for slab in np.unique(slabs[slabs >= 0]).tolist():
                here = np.flatnonzero(slabs == slab)
                target = Column(self.memory.slabs[slab].typed(column.dtype), offsets[here] // item, column.shapes[here])
                copies.append((column.take(here), target))
        self.states[rows[fits]] = _State.CLAIMED
        return copies

    def _keep_small(self, table: np.ndarray, rows: np.ndarray, column: Column) -> bool:
        if table.dtype != object:
            if (column.dtype, column.rank) != (table.dtype, 0):
                return False
            table[rows] = column.host[column.offsets]
            return True
        if not self.memory.charge_host(values.size_bytes(column)):
            return False
        table[rows] = np.fromiter(map(values.snapshot, column.rows()), object, len(rows))
        return True


class Cache:
    """It belongs to a dataset, so it serves every loader and chain built on that dataset."""

    def __init__(self, size_bytes: int | None) -> None:
        self._size_bytes = size_bytes
        self._lock = LocalLock()
        self._memories: dict[str, _Memory] = {}
        self._stores: dict[Any, _Store] = {}

    def reader(self, owner: Any, rows: int, read: Reader, stages: Sequence[Stage], encoded: Sequence[str]) -> Reader:
        """`read` and then `stages`, for the rows that are not kept yet. `encoded` columns will be decoded.

        `owner` is the same for all readers that give the same rows.
        """

        def read_fresh(chunk: Chunk, job: Job) -> Chunk:
            return _with_headers(run_stages(stages, read(chunk, job), job), encoded, job)

        def read_cached(chunk: Chunk, job: Job) -> Chunk:
            key = owner, rows, tuple(encoded), job.run.framework == "torch"  # a user's list may have grown
            store = self._store(key, rows, job.run.runtime.backend)
            present = store.states[chunk.source_rows] == _State.PRESENT
            pieces = []
            if present.any():
                job.run.runtime.stats.count([("cache", int(present.sum()))])
                with job.run.stage("read"):
                    pieces.append(store.take(chunk.take_rows(np.flatnonzero(present)), job))
            if not present.all():
                pieces.append(read_fresh(chunk.take_rows(np.flatnonzero(~present)), job))
                with job.run.stage("read"):
                    self._keep(store, pieces[-1].without_failures(), job)
            if len(pieces) == 1:
                return pieces[0]
            return join(pieces, job.workspace).take((~present).argsort(kind="stable").argsort())

        return read_cached

    def _store(self, key: Any, rows: int, backend: Backend) -> _Store:
        with self._lock:
            if backend.device not in self._memories:
                self._memories[backend.device] = _Memory(self._size_bytes, backend)
            if (key, backend.device) not in self._stores:
                self._stores[key, backend.device] = _Store(self._memories[backend.device], np.zeros(rows, np.uint8))
            return self._stores[key, backend.device]

    def _keep(self, store: _Store, chunk: Chunk, job: Job) -> None:
        with self._lock:
            rows, first = np.unique(chunk.source_rows, return_index=True)
            chunk = chunk.take_rows(first[store.states[rows] == _State.ABSENT])
            if store.memory.full or not len(chunk):
                return
            copies = store.claim(chunk, job)
            claimed = chunk.source_rows[store.states[chunk.source_rows] == _State.CLAIMED]
        for source, target in copies:
            if target.on_device:
                job.workspace.copy(source, target)
            else:
                gather.copy_rows(job.workspace.to_host(source), target)
        job.run.runtime.backend.settle(job.workspace)
        store.states[claimed] = _State.PRESENT


_caches: "weakref.WeakKeyDictionary[steps.Cache, Cache]" = weakref.WeakKeyDictionary()


def cache_of(step: steps.Cache) -> Cache:
    return _caches.setdefault(step, Cache(step.size_bytes))


def _with_headers(chunk: Chunk, encoded: Sequence[str], job: Job) -> Chunk:
    """Headers are parsed before the bytes go to the device, where the host cannot read them."""

    def work(good: Chunk) -> Made:
        files = {
            name: column
            for name, column in good.columns.items()
            if name in encoded and column.dtype == np.uint8 and column.rank == 1
        }
        return Made(
            good.columns | {name: replace(column, headers=read_headers(column)) for name, column in files.items()}
        )

    return job.run.attempt(chunk, work) if encoded else chunk
