"""Filling a chunk from an indexed source."""

import functools
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any, cast

import numpy as np

from gpuloader.core import gather, random, values
from gpuloader.core.column import Column
from gpuloader.core.errors import UsageError
from gpuloader.core.spec import Role
from gpuloader.order import permutation
from gpuloader.order.files import EachFileShuffled, FilesShuffled
from gpuloader.order.lanes import Blocks
from gpuloader.order.samplers import Order, Population, Shuffle
from gpuloader.pipeline.running.chunk import Chunk
from gpuloader.pipeline.running.run import Job, Made, Run
from gpuloader.pipeline.workers.user_code import RowCall, Workers
from gpuloader.sources.base import IndexedSource, Source
from gpuloader.sources.generator import RandomAccessSource
from gpuloader.storage.files import host_bytes

_ROWS_PER_READ = 256

Reader = Callable[[Chunk, Job], Chunk]  # gives a chunk the columns of its `source_rows`


def as_wanted(source: Source, columns: Mapping[str, Column], names: Sequence[str], run: Run) -> dict[str, Column]:
    """The named columns, with class labels as torch's losses want them. It cannot compute with uint32 fields either."""
    wanted = {name: columns[name] for name in names}
    for name, spec in source.specs.items() if run.framework == "torch" else ():
        if (column := wanted.get(name)) and (spec.role is Role.LABEL or (spec.per and column.dtype == np.uint32)):
            if column.is_numeric:
                wanted[name] = Column.packed(gather.flat_values(column).astype(np.int64), column.shapes)
            else:
                wanted[name] = Column.from_rows([row.astype(np.int64) for row in column.rows()])
    return wanted


def reader(source: Source, names: Sequence[str]) -> Reader:
    """Reads no samples where only labels, or no columns at all, are needed."""
    if not names:
        return lambda chunk, job: chunk
    if isinstance(source, RandomAccessSource):
        return functools.partial(_read_user_rows, source, names)
    assert isinstance(source, IndexedSource)
    source = source.only(names)
    whole = source.read_column(names[0]) if len(names) == 1 < len(source.columns) else None
    return functools.partial(_read, source, names, whole)


def _read(source: IndexedSource, names: Sequence[str], whole: Column | None, chunk: Chunk, job: Job) -> Chunk:
    def work(good: Chunk) -> Made:
        rows = good.source_rows
        columns = source.read(rows, job.staging) if whole is None else {names[0]: whole.take(rows)}
        return Made(as_wanted(source, columns, names, job.run))

    job.run.runtime.stats.count([("source", len(chunk))])
    with job.run.stage("read"):
        return job.run.attempt(chunk, work)


def _read_user_rows(source: RandomAccessSource, names: Sequence[str], chunk: Chunk, job: Job) -> Chunk:
    call = RowCall(source.source.__getitem__, source.row_format.split, f"{type(source.source).__name__}.__getitem__")
    workers, keys = Workers(source.workers, source.processes), random.Draws(chunk.keys).fork(-2).keys
    results = job.run.call(source, call, workers, [chunk.source_rows.tolist()], chunk, keys)
    job.run.runtime.stats.count([("source", len(chunk))])
    with job.run.stage("read"):
        columns = zip(source.columns, results.columns, strict=False)
        return chunk.failing(results.errors).holding({name: column for name, column in columns if name in names})


def blocks_of(source: Source) -> Blocks | None:
    if not isinstance(source, IndexedSource) or source.block_bounds is None:
        return None
    return Blocks(source.block_bounds, source.shuffle_window_rows, source.shuffle_open_blocks)


def population(source: Source, one_lane: bool = False) -> Population:
    """An indexed source as its sampler sees it. With `one_lane` it shuffles as version 1 states were saved."""
    size, blocks = len(cast(Sized, source)), blocks_of(source)

    def shuffled(key: int, level: Shuffle | bool) -> Order:
        if level is True or one_lane or not isinstance(source, IndexedSource) or source.file_bounds is None:
            return blocks.shuffled(key, one_lane) if blocks else permutation.Permutation(size, key)
        bounds = np.unique(np.append(source.file_bounds, size))
        if level is Shuffle.FILES:
            return FilesShuffled(bounds, key)
        return EachFileShuffled(bounds, functools.partial(shuffled_between, key))

    def shuffled_between(key: int, start: int, end: int) -> Order:
        key = random.derive(key, "file", start)
        return blocks.between(start, end).shuffled(key) if blocks else permutation.Permutation(end - start, key)

    def classes(name: str) -> np.ndarray:
        if name not in source.columns:
            raise UsageError(f"PKSampler: class_column is {name!r}, but {source!r} has {list(source.columns)}.")
        return one_class_each("PKSampler", name, _whole_column(source, name, size))

    return Population(size, shuffled, classes, one_lane)


def one_class_each(owner: str, name: str, column: Column) -> np.ndarray:
    """A column's values as a vector that can be sorted."""
    if (column.sizes != 1).any() or (column.dtype == object and any(np.size(row) != 1 for row in column.rows())):
        raise UsageError(f"{owner}: column {name!r} must hold one class for each row, but holds several or none.")
    found = column.host[column.offsets]
    return np.array([np.ravel(row)[0] for row in found]) if found.dtype == object else found


def _whole_column(source: Any, name: str, size: int) -> Column:
    if isinstance(source, RandomAccessSource):
        place, split = source.columns.index(name), source.row_format.split
        return values.column_of([values.snapshot(split(source.source[row])[place]) for row in range(size)])
    if (column := source.read_column(name)) is not None:
        return column
    pieces = np.array_split(np.arange(size), -(-size // _ROWS_PER_READ))
    return gather.concatenate([gather.packed_copy(source.read(rows, host_bytes)[name]) for rows in pieces])
