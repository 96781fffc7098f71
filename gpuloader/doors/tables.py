"""Items that the engine can make many at a time: a source, and built-in ops on its first column.

Indexing a table gives an item on the host, and `chain` gives the items as rows. `item_of_row` leads from a row's arrays
to an item; it holds no data, since it is sent to workers.
"""

import functools
import operator
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuloader.backends.cpu.arrays import HostArray
from gpuloader.datasets.arguments import Sampling
from gpuloader.datasets.dataset import Dataset as Chain
from gpuloader.engine.direct import run_on_sample
from gpuloader.ops.base import Op
from gpuloader.order.samplers import BuiltinSampler
from gpuloader.pipeline.loading.queries import RandomAccess
from gpuloader.sources.arrays import ArraySource
from gpuloader.sources.base import IndexedSource, Source


def with_asnumpy(value: Any) -> Any:
    return value.view(HostArray) if type(value) is np.ndarray else value


def position(index: Any, size: int) -> int:
    """An index that may count from the end, as one that does not."""
    if not -size <= operator.index(index) < size:
        raise IndexError(f"There is no item {index} in a dataset of {size}.")
    return operator.index(index) % size


def read(source: Source, sampler: BuiltinSampler | None, ops: Sequence[Op] = ()) -> Chain:
    """The start of a chain, with `ops` on its first column."""
    chain = Chain(Sampling("DataLoader", sampler=sampler).read(source))
    return chain.map(ops) if ops else chain


def as_item(bare: bool, *row: np.ndarray) -> Any:
    """A row of arrays, as indexing would give it."""
    item = tuple(with_asnumpy(value[()]) for value in row)
    return item[0] if bare else item


@dataclass(frozen=True, eq=False)
class ArrayTable:
    """Sequences side by side. The engine can take them only if `is_numeric`."""

    arrays: tuple[Any, ...]
    labelled: bool = False  # the second array holds class labels
    ops: tuple[Op, ...] = ()

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, index: Any) -> Any:
        item = [array[index] for array in self.arrays]
        if self.ops:
            item[0] = run_on_sample(self.ops, item[:1], None)
        elif self.labelled:  # the pixels are the source's own, and read-only
            item[0] = item[0].copy()
        return tuple(map(with_asnumpy, item)) if len(item) > 1 else with_asnumpy(item[0])

    @functools.cached_property
    def is_numeric(self) -> bool:
        return all(map(_holds_numbers, self.arrays))

    def chain(self, sampler: BuiltinSampler | None) -> Chain:
        source = ArraySource(self.arrays)
        source.label_columns = source.columns[1:] if self.labelled else ()
        return read(source, sampler, self.ops)

    @property
    def item_of_row(self) -> Callable[..., Any]:
        return functools.partial(as_item, len(self.arrays) == 1)


def _holds_numbers(array: Any) -> bool:
    if type(array) in (list, range):
        return all(issubclass(kind, int | float | np.number) for kind in set(map(type, array)))
    if isinstance(array, np.ndarray):
        return array.dtype.kind in "biufc"
    return hasattr(array, "__dlpack__") and hasattr(array, "shape")


@dataclass(frozen=True, eq=False)
class FileTable:
    source: IndexedSource
    item_of_row: Callable[..., Any]
    label_op: Op | None = None
    ops: tuple[Op, ...] = ()
    _access: dict[int, RandomAccess] = field(default_factory=dict, init=False)  # by process

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_access": {}}

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: Any) -> Any:
        if os.getpid() not in self._access:
            self._access[os.getpid()] = RandomAccess(read(self.source, None, self.ops).step, 0, "cpu")
        return self.item_of_row(*self._access[os.getpid()][position(index, len(self))])

    def chain(self, sampler: BuiltinSampler | None) -> Chain:
        chain = read(self.source, sampler, self.ops)
        return chain.map(self.label_op, "label") if self.label_op else chain
