"""The arguments that sources and steps share, checked and turned into steps."""

import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.errors import UsageError
from gpuloader.core.threads import MAX_THREADS
from gpuloader.datasets import first_steps
from gpuloader.ops.base import Op, check_operation
from gpuloader.ops.functions import LibraryFunction
from gpuloader.order.batches import Shard
from gpuloader.order.samplers import DistributedSampler, Shuffle, shuffle_level
from gpuloader.pipeline.chain import leaks, steps
from gpuloader.pipeline.workers.user_code import Workers
from gpuloader.sources.base import Source, StreamSource


@dataclass(frozen=True)
class DatasetCache:
    """A budget of `size` MB for a cache; 0 is the default budget. There is no server, so `session_id` is not used."""

    session_id: int | None = None
    size: float = 0

    def __post_init__(self) -> None:
        checks.within("DatasetCache", "size", self.size, 0)


@dataclass(frozen=True)
class Sampling:
    """The arguments of a source that choose and order its rows. They are checked before the source is opened."""

    owner: str
    num_samples: int | None = None
    num_parallel_workers: int | None = None
    shuffle: Any = None
    sampler: Any = None
    num_shards: int | None = None
    shard_id: int | None = None
    cache: DatasetCache | None = None
    columns: tuple[str, ...] = ()  # the source's, where they are to come in another order
    window_rows: int = 0  # how many rows of a stream a shuffle may hold

    def __post_init__(self) -> None:
        workers(self.owner, self.num_parallel_workers)
        shard(self.owner, self.num_shards, self.shard_id)
        if self.num_samples is not None:
            checks.integer(self.owner, "num_samples", self.num_samples, 0)
        if self.shuffle is not None:
            shuffle_level(self.owner, self.shuffle)
        for name in ("shuffle", "num_samples", "num_shards") if self.sampler is not None else ():
            if getattr(self, name) is not None:
                raise UsageError(f"{self.owner}: sampler and {name} cannot both be given, as the sampler decides that.")

    @property
    def stream_level(self) -> Shuffle | bool:
        """How a stream is shuffled. A DistributedSampler only stands for the other arguments there."""
        shuffle = self.sampler.shuffle if isinstance(self.sampler, DistributedSampler) else self.shuffle
        return shuffle is not None and shuffle_level(self.owner, shuffle)

    def read(self, source: Source, sorted_by_class: bool = False) -> steps.Step:
        """The first steps of a chain. An unset `shuffle` keeps file order, unless that is `sorted_by_class`."""
        columns = self.columns or source.columns
        level = sorted_by_class if self.shuffle is None else shuffle_level(self.owner, self.shuffle)
        if not isinstance(source, StreamSource):
            sampler = first_steps.default_sampler(level) if self.sampler is None else self.sampler
            step = first_steps.sampled(source, columns, sampler)
        elif self.sampler is None:
            step = first_steps.streamed(source, columns, level, self.window_rows)
        elif isinstance(self.sampler, DistributedSampler) and self.sampler.get_child() is None:
            given = {name: getattr(self.sampler, name) for name in ("num_shards", "shard_id", "shuffle", "num_samples")}
            return replace(self, sampler=None, **given).read(source)
        else:
            raise UsageError(f"{self.owner}: a sampler needs random access, but {source!r} is a stream.")
        if mine := shard(self.owner, self.num_shards, self.shard_id):
            step = steps.Shard((step,), step.columns, mine)
        if self.num_samples:
            step = steps.Take((step,), step.columns, int(self.num_samples))
            leaks.check_cut_does_not_leak(step)
        return cached(step, self.cache)


def cached(last: steps.Step, cache: DatasetCache | None) -> steps.Step:
    if cache is None:
        return last
    if not isinstance(cache, DatasetCache):
        raise TypeError(f"cache must be a DatasetCache, not {cache!r}.")
    _check_cacheable(last, None)
    return steps.Cache((last,), last.columns, int(cache.size * 2**20) or None)


def _check_cacheable(step: steps.Step, later: steps.Step | None) -> None:
    """A cache keeps each source row as the maps leave it. `later` is a map between this step and the cache."""
    if isinstance(step, steps.Map):
        if random_ops := [op for op in step.operations if isinstance(op, Op | LibraryFunction) and op.is_random]:
            raise UsageError(
                f"cache: it follows the random op {random_ops[0]!r}, so every epoch would repeat the first one's "
                "augmentation. Put cache() before the random ops."
            )
    elif isinstance(step, steps.Read) and step.sampler is None:
        raise UsageError(f"cache: {step.source!r} is a stream, whose rows have no fixed numbers to keep them under.")
    elif isinstance(step, steps.Filter | steps.Batch) or (isinstance(step, steps.Zip) and later):
        raise UsageError(f"cache: it keeps single rows of a source, so it must come before {step.label()}.")
    for before in step.inputs:
        _check_cacheable(before, step if isinstance(step, steps.Map | steps.Select | steps.Declare) else later)


def shard(owner: str, num_shards: int | None, shard_id: int | None) -> Shard | None:
    if num_shards is None and shard_id is None:
        return None
    if num_shards is None or shard_id is None:
        raise UsageError(f"{owner}: give both num_shards and shard_id, or neither.")
    world = checks.integer(owner, "num_shards", num_shards, 1)
    return Shard(world, checks.integer(owner, "shard_id", shard_id, 0, world - 1))


def workers(owner: str, count: int | None, processes: bool = True) -> Workers:
    count = checks.integer(owner, "num_parallel_workers", 1 if count is None else count, 1, MAX_THREADS)
    return Workers(count, checks.flag(owner, "python_multiprocessing", processes))


def operations(given: Any) -> tuple[Callable[..., Any], ...]:
    listed = given if isinstance(given, list | tuple) else [given]
    for function in listed:
        check_operation("map", "each of operations", function)
    parts = [part for function in listed for part in (function.flatten() if isinstance(function, Op) else [function])]
    if "torchvision" in sys.modules:  # whoever holds one of its transforms, or of timm's, has imported it
        from gpuloader.foreign.in_map import translated

        parts = [each for part in parts for each in translated(part)]
    if not parts:
        raise ValueError("map: operations is empty.")
    return tuple(parts)


def batching(owner: str, batch_size: Any, drop_remainder: bool) -> tuple[Any, bool]:
    size = batch_size if callable(batch_size) else checks.integer(owner, "batch_size", batch_size, 1)
    return size, checks.flag(owner, "drop_remainder", drop_remainder)


def buckets(owner: str, bucket_boundaries: Any, bucket_batch_sizes: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    boundaries = _positive_integers(owner, "bucket_boundaries", bucket_boundaries)
    sizes = _positive_integers(owner, "bucket_batch_sizes", bucket_batch_sizes)
    if not boundaries or any(low >= high for low, high in itertools.pairwise(boundaries)):
        raise ValueError(
            f"{owner}: bucket_boundaries must be one or more, each above the last, not {list(boundaries)}."
        )
    if len(sizes) != len(boundaries) + 1:
        raise UsageError(
            f"{owner}: these boundaries make {len(boundaries) + 1} buckets, but there are {len(sizes)} sizes."
        )
    return boundaries, sizes


def _positive_integers(owner: str, name: str, given: Any) -> tuple[int, ...]:
    if not isinstance(given, list | tuple | range | np.ndarray):
        raise TypeError(f"{owner}: {name} must be a list of integers, not {given!r}.")
    return tuple(checks.integer(owner, f"each of {name}", number, 1) for number in given)


def padding(pad_info: Any) -> dict[str, tuple[Sequence[int | None] | None, Any]]:
    if not isinstance(pad_info, Mapping):
        raise TypeError(f"padded_batch: pad_info must be a dict, not {pad_info!r}.")
    for name, entry in pad_info.items():
        if not isinstance(entry, tuple | list) or len(entry) != 2 or not isinstance(entry[0], list | tuple | None):
            raise TypeError(f"padded_batch: pad_info[{name!r}] must be (shape, value), not {entry!r}.")
        for side in entry[0] or ():
            if side is not None:
                checks.integer("padded_batch", f"each side in pad_info[{name!r}]", side, 1)
    return {name: (shape, value) for name, (shape, value) in pad_info.items()}
