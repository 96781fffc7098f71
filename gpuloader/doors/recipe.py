"""A dataset of items as data: where its items come from, which of them it keeps, and what is done to each.

Choosing items commutes with lazy transforms, so any run of dataset methods comes down to one recipe.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gpuloader.doors.tables import ArrayTable, FileTable, position, with_asnumpy
from gpuloader.engine.direct import run_on_sample
from gpuloader.ops.base import Op
from gpuloader.pipeline.workers.user_code import name_of

Function = Callable[..., Any]


def run_in_turn(functions: Sequence[Function], value: Any) -> Any:
    """Ops and functions on one value. Neighbouring ops run as one."""
    while functions:
        count = _leading_ops(functions)
        value = with_asnumpy(run_on_sample(functions[:count], [value], None) if count else functions[0](value))  # type: ignore[arg-type]
        functions = functions[count or 1 :]
    return value


def _leading_ops(functions: Sequence[Function]) -> int:
    return next((place for place, each in enumerate(functions) if not isinstance(each, Op)), len(functions))


@dataclass(frozen=True)
class OnItem:
    function: Function

    def __call__(self, item: Any) -> Any:
        return self.function(*item) if isinstance(item, tuple) else self.function(item)

    def __repr__(self) -> str:
        return name_of(self.function)


@dataclass(frozen=True)
class OnFirst:
    functions: tuple[Any, ...]

    def __call__(self, item: Any) -> Any:
        first, *others = item if isinstance(item, tuple) else (item,)
        first = run_in_turn(self.functions, first)
        return (first, *others) if others else first

    def __repr__(self) -> str:
        return ", ".join(map(name_of, self.functions))


@dataclass(frozen=True, eq=False)
class Recipe:
    """`base[rows[i]]`, through `transforms`, and then `last_ops` on its first value."""

    base: Any  # a table, or a user's object
    rows: np.ndarray | None = None
    transforms: tuple[Function, ...] = ()
    last_ops: tuple[Op, ...] = ()

    def __len__(self) -> int:
        return len(self.base if self.rows is None else self.rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) and not self._slices_arrays:
            return [self[each] for each in range(len(self))[index]]
        item = self.base[index if self.rows is None else int(self.rows[position(index, len(self.rows))])]
        for transform in self.transforms:
            item = transform(item)
        return OnFirst(self.last_ops)(item) if self.last_ops else item

    @property
    def _slices_arrays(self) -> bool:
        return self.rows is None and isinstance(self.base, ArrayTable)

    @property
    def table(self) -> ArrayTable | FileTable | None:
        """The base, if the engine can read it."""
        readable = isinstance(self.base, FileTable) or (isinstance(self.base, ArrayTable) and self.base.is_numeric)
        return self.base if readable else None

    def choosing(self, indices: np.ndarray) -> Self:
        return replace(self, rows=indices if self.rows is None else self.rows[indices])

    def without_last_ops(self) -> Self:
        """The same items, with the last ops as one more transform."""
        if not self.last_ops:
            return self
        return replace(self, transforms=(*self.transforms, OnFirst(self.last_ops)), last_ops=())

    def then(self, transform: Function) -> Self:
        recipe = self.without_last_ops()
        return replace(recipe, transforms=(*recipe.transforms, transform))

    def then_on_first(self, function: Function) -> Self:
        """Ops join the table or the last ops, where the engine runs them. What lies between is left to Python."""
        functions: tuple[Any, ...] = tuple(function.flatten()) if isinstance(function, Op) else (function,)
        recipe = self
        if self.table is not None and not self.transforms:
            count = _leading_ops(functions)
            recipe = replace(self, base=replace(self.base, ops=self.base.ops + functions[:count]))
            functions = functions[count:]
        if end := len(functions) - _leading_ops(functions[::-1]):
            recipe = recipe.then(OnFirst(functions[:end]))
        return replace(recipe, last_ops=recipe.last_ops + functions[end:])
