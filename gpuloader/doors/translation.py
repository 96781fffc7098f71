"""From a recipe to a chain of the engine, whose rows hold the values of an item."""

import functools
import operator
import pickle
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from gpuloader.core.errors import DamagedSampleError, DataError
from gpuloader.core.values import Opaque
from gpuloader.datasets.dataset import Dataset as Chain
from gpuloader.doors.recipe import Function, Recipe
from gpuloader.doors.tables import ArrayTable, read
from gpuloader.order.samplers import BuiltinSampler
from gpuloader.pipeline.workers.processes import pickled
from gpuloader.pipeline.workers.user_code import RowCall, Workers, name_of
from gpuloader.sources.generator import RandomAccessSource, RowFormat

Nesting = tuple[Any, ...] | None  # an item with None in place of each value
_DAMAGED_ITEMS_PASSED = 64


@dataclass(frozen=True)
class Translated:
    chain: Chain
    nesting: Nesting

    def batched(self, size: Any, drop_remainder: bool, batchify_fn: Function | None) -> Chain:
        collate = None if batchify_fn is None else _Batchify(batchify_fn)
        return self.chain.batch(size, drop_remainder, per_batch_map=collate)

    def batches(self, rows: Iterator[list[Any]]) -> Iterator[Any]:
        """The engine's rows in the form of the items. A flat list is that already."""
        if self.nesting is None:
            return map(operator.itemgetter(0), rows)
        return rows if _is_flat(self.nesting) else map(functools.partial(_nested, self.nesting), map(iter, rows))


def translate(recipe: Recipe, sampler: BuiltinSampler, workers: Workers, whole_items: bool) -> Translated:
    """`sampler` picks among the rows of the base. With `whole_items`, one column carries the items untouched."""
    table = recipe.table
    if table is not None and not recipe.transforms and not whole_items:
        chain = table.chain(sampler)
        return Translated(chain, (None,) * len(chain.step.columns) if len(chain.step.columns) > 1 else None)

    recipe = recipe.without_last_ops() if whole_items else recipe
    if not recipe.transforms and _is_all_data(recipe):
        workers = Workers()
    nesting = None if whole_items else _nesting_of(_an_item(replace(recipe, last_ops=()), workers))
    columns = tuple(f"value_{place}" for place in range(len(_values(nesting, nesting))))
    form = _WholeItem(columns) if whole_items else _ItemFormat(columns, None, nesting, _is_flat(nesting))
    if table is None or (isinstance(table, ArrayTable) and not table.ops):
        items = Recipe(recipe.base, None, recipe.transforms) if recipe.transforms else recipe.base
        chain = read(RandomAccessSource(items, form, workers.count, workers.processes), sampler)
    else:
        chain, function = table.chain(sampler), _OnRow(table.item_of_row, recipe.transforms, form)
        chain = chain.map(
            function, chain.get_col_names(), columns, workers.count, python_multiprocessing=workers.processes
        )
    return Translated(chain.map(recipe.last_ops) if recipe.last_ops else chain, nesting)


def _is_all_data(recipe: Recipe) -> bool:
    """Whether making an item runs none of a user's code, so that workers would only add copies."""
    if recipe.table is not None:
        return True
    return isinstance(recipe.base, ArrayTable) and all(
        isinstance(array, list | tuple | range) or hasattr(array, "shape") for array in recipe.base.arrays
    )


def _an_item(recipe: Recipe, workers: Workers) -> Any:
    """For processes it comes from a copy: a dataset that opens its files on first use could not be sent after it."""
    call = RowCall(recipe.__getitem__, tuple, f"{name_of(recipe.base)}.__getitem__")
    if workers.count > 1 and workers.processes and recipe.table is None:
        call, _ = pickle.loads(pickled(call).data)
    for index in range(min(len(recipe), _DAMAGED_ITEMS_PASSED)):
        with suppress(DamagedSampleError):  # raised or skipped in its turn
            return call.function(index)
    return call.function(0)


def _nesting_of(item: Any) -> Nesting:
    if isinstance(item, tuple) and not item:
        raise DataError("DataLoader: an empty tuple cannot be batched. Leave it out of the item, or pass batchify_fn.")
    return tuple(map(_nesting_of, item)) if isinstance(item, tuple) else None


def _is_flat(nesting: Nesting) -> bool:
    return nesting is not None and not any(nesting)


def _values(nesting: Nesting, item: Any) -> Sequence[Any]:
    if nesting is None:
        return (item,)
    if not isinstance(item, tuple | list) or len(item) != len(nesting):
        raise DataError(
            f"the first item has a tuple of {len(nesting)} values where this one has {item!r:.80}. "
            "Give all items one form, or pass batchify_fn."
        )
    return [value for pair in zip(nesting, item, strict=True) for value in _values(*pair)]


def _nested(nesting: Nesting, values: Iterator[Any]) -> Any:
    return next(values) if nesting is None else [_nested(part, values) for part in nesting]


@dataclass(frozen=True)
class _ItemFormat(RowFormat):
    """A column for each value. Only tuples are taken apart; a list is one array."""

    nesting: Nesting = None
    is_flat: bool = False

    def split(self, row: Any) -> Sequence[Any]:
        if self.is_flat and type(row) is tuple and len(row) == len(self.columns):
            return row
        return _values(self.nesting, row)


class _WholeItem(RowFormat):
    def split(self, row: Any) -> Sequence[Any]:
        return (Opaque(row),)


class _OnRow:
    """A user's transforms, on the item that a row of a table stands for."""

    def __init__(self, item_of_row: Function, transforms: Sequence[Function], form: RowFormat) -> None:
        self._item_of_row, self._transforms, self._form = item_of_row, transforms, form
        self.__name__ = ", ".join(map(repr, transforms)) or "items for batchify_fn"

    def __call__(self, *row: Any) -> tuple[Any, ...]:
        item = self._item_of_row(*row)
        for transform in self._transforms:
            item = transform(item)
        return tuple(self._form.split(item))


class _Batchify:
    def __init__(self, function: Function) -> None:
        self._function, self.__name__ = function, name_of(function)

    def __call__(self, items: list[Opaque], info: Any) -> Opaque:
        return Opaque(self._function([item.value for item in items]))
