"""Datasets over arrays and Python objects."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.errors import UsageError
from gpuloader.datasets import arguments
from gpuloader.datasets.arguments import DatasetCache, Sampling
from gpuloader.datasets.dataset import Dataset
from gpuloader.datasets.schema import Schema
from gpuloader.order.own_samplers import ListedBatches
from gpuloader.pipeline.workers.user_code import name_of
from gpuloader.sources.arrays import ArraySource
from gpuloader.sources.base import StreamSource
from gpuloader.sources.generator import RowFormat, open_user_source
from gpuloader.sources.npy import NpySource


class NumpySlicesDataset(Dataset):
    """Slices along the first axis: of an array or list, of each element of a tuple, or of each value of a dict."""

    def __init__(
        self,
        data: Any,
        column_names: str | Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
    ) -> None:
        sampling = Sampling(
            "NumpySlicesDataset", num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache
        )
        super().__init__(sampling.read(ArraySource(data, column_names)))


class NpyDataset(Dataset):
    """Slices of `.npy` files: a path, a list of paths, or a dict from column name to path."""

    def __init__(self, dataset_files: Any, column_names: str | Sequence[str] | None = None, **sampling: Any) -> None:
        super().__init__(Sampling("NpyDataset", **sampling).read(NpySource(dataset_files, column_names)))


class GeneratorDataset(Dataset):
    """Rows from an object with `__getitem__` and `__len__`, an iterable, or a function that returns one.

    A tuple or list is one value for each column. With `num_parallel_workers` above 1, an indexed object is read in
    worker processes, or in threads with `python_multiprocessing=False`; the other kinds are read in order by one
    thread. `max_rowsize` has no effect, since rows of any size pass between processes.

    With a `batch_sampler`, which gives lists of row numbers, the elements are batches. `collate_fn` gets a list of
    rows for each column, and returns a tuple with a list or an array for each.

    >>> rows = GeneratorDataset(lambda: ((n, str(n)) for n in range(2)), ["number", "text"])
    >>> [(int(number), str(text)) for number, text in rows]
    [(0, '0'), (1, '1')]
    """

    def __init__(
        self,
        source: Any,
        column_names: str | Sequence[str] | None = None,
        column_types: Sequence[Any] | None = None,
        schema: Any = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        python_multiprocessing: bool = True,
        max_rowsize: Any = None,
        batch_sampler: Iterable[Iterable[int]] | None = None,
        collate_fn: Callable[..., Any] | None = None,
        *,
        cache: DatasetCache | None = None,
    ) -> None:
        owner = "GeneratorDataset"
        sampling = Sampling(owner, num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache)
        listed = _listed_batches(sampling, batch_sampler, collate_fn)
        workers = arguments.workers(owner, num_parallel_workers, python_multiprocessing)
        opened = open_user_source(
            source, _row_format(column_names, column_types, schema), workers.count, workers.processes
        )
        if isinstance(opened, StreamSource) and (num_shards is not None or (sampler is None and sampling.stream_level)):
            raise UsageError(
                f"{owner}: shuffle and num_shards need a source with __getitem__ and __len__. "
                "On a stream, use .shuffle(buffer_size) and .shard()."
            )
        if listed is None:
            super().__init__(sampling.read(opened))
        else:
            rows = Dataset(replace(sampling, sampler=listed).read(opened))
            super().__init__(rows.batch(listed.batch_size, per_batch_map=collate_fn and _Collate(collate_fn)).step)


def _listed_batches(sampling: Sampling, batch_sampler: Any, collate_fn: Any) -> ListedBatches | None:
    if collate_fn is not None:
        checks.function(sampling.owner, "collate_fn", collate_fn)
    if batch_sampler is None:
        if collate_fn is not None:
            raise UsageError("GeneratorDataset: collate_fn needs a batch_sampler. Or use batch(per_batch_map=...).")
        return None
    for name in ("num_samples", "shuffle", "num_shards", "sampler"):
        if getattr(sampling, name) is not None:
            raise UsageError(f"GeneratorDataset: batch_sampler decides the batches, so leave out {name}.")
    if not isinstance(batch_sampler, Iterable) or isinstance(batch_sampler, str):
        raise TypeError(f"GeneratorDataset: batch_sampler must give lists of row numbers, not be {batch_sampler!r}.")
    # A generator or another built-in iterator runs only once, whereas a user's own may rewind.
    runs_once = isinstance(batch_sampler, Iterator) and not inspect.isfunction(type(batch_sampler).__iter__)
    return ListedBatches(list(batch_sampler) if runs_once else batch_sampler)


class _Collate:
    """A `collate_fn` is a `per_batch_map` that is not told which batch it is."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self.__name__ = function, name_of(function)

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments[:-1])


def _row_format(column_names: Any, column_types: Sequence[Any] | None, schema: Any) -> RowFormat:
    if schema is not None:
        schema = schema if isinstance(schema, Schema) else Schema(schema)
        if schema.names != tuple(schema.columns):
            raise UsageError(
                f"GeneratorDataset: a row's values could be {list(schema.columns)}, as the schema is written, or "
                f"{list(schema.names)}, as MindSpore reads a JSON object. Give column_names in place of the schema."
            )
        column_names, column_types = schema.names, None
    if column_names is None:
        raise ValueError("GeneratorDataset: give column_names, one for each value of a row, or a schema.")
    names = checks.names("GeneratorDataset", "column_names", column_names)
    if column_types is not None and len(column_types) != len(names):
        raise ValueError(f"GeneratorDataset: there are {len(column_types)} column_types for {len(names)} columns.")
    return RowFormat(names, None if column_types is None else tuple(map(np.dtype, column_types)))
