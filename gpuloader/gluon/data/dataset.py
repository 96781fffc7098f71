"""Gluon's datasets: anything with `__getitem__` and `__len__`, and the methods that derive one from another."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from gpuloader.core import checks, random
from gpuloader.core.errors import DataError
from gpuloader.doors.recipe import OnItem, Recipe
from gpuloader.doors.tables import ArrayTable, FileTable
from gpuloader.gluon.data.sampler import FilterSampler
from gpuloader.ops.base import check_operation
from gpuloader.order.epochs import EpochCount
from gpuloader.order.own_samplers import IterableSampler
from gpuloader.order.samplers import SubsetSampler
from gpuloader.pipeline.loading.loader import Loader
from gpuloader.sources.records import recordio
from gpuloader.storage import shards
from gpuloader.storage.paths import Path


class Dataset:
    """Base of your own datasets: define `__getitem__` and `__len__`.

    >>> numbers = SimpleDataset(range(10)).filter(lambda n: n % 2).transform(lambda n: n * n)
    >>> list(numbers.shard(2, 0)), numbers[-1]
    ([1, 9, 25], 81)
    """

    @cached_property
    def _epochs(self) -> EpochCount:
        """Made on first use, because subclasses need not call an __init__."""
        return EpochCount()

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__.")

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> "Dataset":
        """`fn` on each item, with a tuple spread into arguments: on every access, or unless `lazy` once, now."""
        check_operation("transform", "the transform", fn)
        recipe = recipe_of(self)
        is_bare = isinstance(recipe.table, ArrayTable) and len(recipe.table.arrays) == 1 and not recipe.transforms
        return self._derive(recipe.then_on_first(fn) if is_bare else recipe.then(OnItem(fn)), lazy)

    def transform_first(self, fn: Callable[..., Any], lazy: bool = True) -> "Dataset":
        """`transform`, on the first value of each item alone."""
        check_operation("transform_first", "the transform", fn)
        return self._derive(recipe_of(self).then_on_first(fn), lazy)

    def filter(self, fn: Callable[[Any], Any]) -> "Dataset":
        """The items for which `fn(item)` is true. Every item is read once, now."""
        return self.sample(FilterSampler(fn, self))

    def shard(self, num_shards: int, index: int) -> "Dataset":
        """One of `num_shards` runs of neighbouring items. The early ones are one longer where they do not divide."""
        size, extras = divmod(len(self), checks.integer("shard", "num_shards", num_shards, 1))
        start = checks.integer("shard", "index", index, 0, num_shards - 1) * size + min(index, extras)
        return self._choose(np.arange(start, start + size + (index < extras)))

    def take(self, count: int | None) -> "Dataset":
        """The first `count` items, or all if there are fewer or `count` is None."""
        wanted = len(self) if count is None else checks.integer("take", "count", count, 0)
        return self._choose(np.arange(min(wanted, len(self))))

    def sample(self, sampler: Iterable[int]) -> "Dataset":
        """The items at the sampler's indices, which are drawn once, now."""
        return self._choose(IterableSampler(sampler).draw(len(self)))

    def _choose(self, indices: np.ndarray) -> "Dataset":
        return self._derive(recipe_of(self).choosing(indices))

    def _derive(self, recipe: Recipe, lazy: bool = True) -> "Dataset":
        derived = BuiltinDataset(recipe) if lazy else SimpleDataset(_all_items(recipe))
        derived._epochs.follow(self._epochs)
        return derived


class BuiltinDataset(Dataset):
    """A dataset whose recipe a loader may run in place of calling it."""

    def __init__(self, recipe: Recipe, transform: Callable[..., Any] | None = None) -> None:
        if transform is not None:
            check_operation(type(self).__name__, "the transform", transform)
        self._recipe = recipe if transform is None else recipe.then(OnItem(transform))

    def __getitem__(self, idx: Any) -> Any:
        return self._recipe[idx]

    def __len__(self) -> int:
        return len(self._recipe)


def recipe_of(dataset: Any) -> Recipe:
    """A subclass that makes its own items is opaque, like any other object of a user's."""
    kind = type(dataset)
    if isinstance(dataset, BuiltinDataset):
        if kind.__getitem__ is BuiltinDataset.__getitem__ and kind.__len__ is BuiltinDataset.__len__:
            return dataset._recipe
    elif isinstance(dataset, np.ndarray | list | range) or hasattr(dataset, "__dlpack__"):
        return Recipe(ArrayTable((dataset,)))
    return Recipe(dataset)


def _all_items(recipe: Recipe) -> list[Any]:
    if recipe.table is None or recipe.transforms or not len(recipe):
        return [recipe[index] for index in range(len(recipe))]
    chain = recipe.table.chain(None if recipe.rows is None else SubsetSampler(recipe.rows))
    item_of_row = recipe.table.item_of_row
    with Loader(chain, device="cpu", seed=random.next_direct_key()) as rows:
        return [item_of_row(*row) for row in rows]


class SimpleDataset(BuiltinDataset):
    """A list, an array or any other sequence, with the methods of `Dataset`."""

    def __init__(self, data: Any) -> None:
        self._data = data
        super().__init__(recipe_of(data))


class ArrayDataset(BuiltinDataset):
    """Arrays, lists or datasets of one length, side by side. Items are tuples, or bare values if there is just one.

    >>> ArrayDataset("abc", [1, 2, 3])[-1]
    ('c', 3)
    """

    def __init__(self, *args: Any) -> None:
        if not args:
            raise UnequalLengths("ArrayDataset: give at least one array.")
        if len(set(lengths := list(map(len, args)))) > 1:
            raise UnequalLengths(f"ArrayDataset: all arrays must have the same length, but they have {lengths}.")
        self._data = list(args)
        super().__init__(Recipe(ArrayTable(args)) if len(args) > 1 else recipe_of(args[0]))


class UnequalLengths(DataError, AssertionError):
    """Also an AssertionError, as in Gluon."""


class RecordFileDataset(BuiltinDataset):
    """The records of a `.rec` file as `bytes`, in the order of its `.idx` file if there is one."""

    def __init__(self, filename: Path) -> None:
        self.filename = filename
        source = recordio.RecordFileSource(shards.find("RecordFileDataset", "filename", filename, recordio.SUFFIXES))
        super().__init__(Recipe(FileTable(source, np.asarray)), np.ndarray.tobytes)
