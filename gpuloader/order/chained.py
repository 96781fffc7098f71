"""A sampler with a child: it picks among the rows that the child gives, as if they were the whole source."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpuloader.core import random
from gpuloader.order.permutation import Permutation
from gpuloader.order.samplers import BuiltinSampler, Composed, Order, PKSampler, Population


@dataclass(eq=False)
class Chained(BuiltinSampler):
    parent: BuiltinSampler
    child: BuiltinSampler

    def __post_init__(self) -> None:
        self.num_samples = self.parent.num_samples
        self._columns: dict[str, np.ndarray] = {}

    def __repr__(self) -> str:
        return f"{self.parent!r} over {self.child!r}"

    def parts(self) -> Iterator[BuiltinSampler]:
        yield from (*self.child.parts(), self.parent)

    @property
    def shuffles(self) -> bool:
        return self.parent.shuffles or self.child.shuffles

    @property
    def repeats_rows(self) -> bool:
        return self.parent.repeats_rows or self.child.repeats_rows

    @property
    def is_permutation(self) -> bool:
        return self.parent.is_permutation and self.child.is_permutation

    def check(self, size: int) -> None:
        self.child.check(size)

    def length(self, rows: Population, key: int) -> int:
        given = self._given(self.child.length(rows, key), rows, key)
        return self._own_parent().length(given, random.derive(key, "parent"))

    def order(self, rows: Population, key: int) -> Order:
        inner = self.child.order(rows, key)
        given = self._given(len(inner), rows, key)
        return Composed(inner, self._own_parent().order(given, random.derive(key, "parent")))

    def _own_parent(self) -> BuiltinSampler:
        """A PKSampler remembers its rows' classes, and the child gives other rows each time."""
        return copy.copy(self.parent) if isinstance(self.parent, PKSampler) else self.parent

    def _given(self, length: int, rows: Population, key: int) -> Population:
        size = min(length, self.child.num_samples or length)
        self.parent.check(size)

        def column(name: str) -> np.ndarray:
            if name not in self._columns:
                self._columns[name] = rows.column(name)
            return self._columns[name][self.child.order(rows, key)[np.arange(size)]]

        return Population(size, lambda key, level: Permutation(size, key), column)
