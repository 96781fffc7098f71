"""Ops that hold other ops: choosing among them for each row, and running several on the same rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuloader.core import checks, random, values
from gpuloader.core.errors import UsageError
from gpuloader.core.random import Draws
from gpuloader.engine.chain import Context, lower, lower_apart
from gpuloader.engine.draft import Draft
from gpuloader.ops.base import Op
from gpuloader.ops.compose import Compose, checked_transforms, describe
from gpuloader.ops.mix import first_rows

Transform = Callable[..., Any]


@dataclass(frozen=True)
class _Function(Op):
    """A plain function among the ops of a branch. It gets each row as NumPy arrays, on the host."""

    function: Transform

    is_random = True  # the ops that it calls draw from the row's key
    takes_objects = True

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        inputs = [values.rows_of(context.executor.on_host(column.column())) for column in columns]
        results: list[list[Any]] = []
        with random.following_rows(draws.keys, results.__len__):
            for sample in zip(*inputs, strict=True):
                result = self.function(*sample)
                results.append([values.snapshot(item) for item in (result if isinstance(result, tuple) else [result])])
        if any(len(result) != len(columns) for result in results):
            raise UsageError(f"{describe(self.function)} must return a value for each of its {len(columns)} columns.")
        context.executor.note(f"Python {describe(self.function)} on each row")
        made = [values.column_of([result[index] for result in results]) for index in range(len(columns))]
        return [
            column.holding(new, column.spec.returned(column.column(), new))
            for column, new in zip(columns, made, strict=True)
        ]


class _Branching(Op):
    takes_objects = True
    _branches: tuple[tuple[Op, ...], ...]

    def settle_branches(self, branches: Sequence[Sequence[Transform]]) -> None:
        flat = [Compose(branch).flatten() if branch else [] for branch in branches]
        self.settle(_branches=tuple(tuple(op if isinstance(op, Op) else _Function(op) for op in ops) for ops in flat))
        for name in ("mixes_rows", "resamples"):
            self.settle(**{name: any(getattr(op, name) for ops in self._branches for op in ops)})

    def run_branch(self, number: int, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        return lower(list(enumerate(self._branches[number])), columns, draws.fork(number), context)


class _Choosing(_Branching):
    """Each row takes one branch. If any op mixes rows, a whole batch takes the same one."""

    is_random = True

    def settle_branches(self, branches: Sequence[Sequence[Transform]]) -> None:
        super().settle_branches(branches)
        skips_rows = all(op.skips_rows for ops in self._branches for op in ops)
        self.settle(skips_rows=skips_rows, takes_objects=not skips_rows)

    def choose(self, draws: Draws) -> np.ndarray:
        raise NotImplementedError

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        choices = self.choose(draws)
        if self.mixes_rows:
            choices = choices[first_rows(self.name, context)]
        if self.skips_rows:
            for number in range(len(self._branches)):
                active = choices == number if context.active is None else (choices == number) & context.active
                columns = self.run_branch(number, columns, draws, replace(context, active=active))
            return columns
        numbers = np.unique(choices).tolist()
        if len(numbers) <= 1:
            return self.run_branch(next(iter(numbers), 0), columns, draws, context)
        groups = [np.flatnonzero(choices == number) for number in numbers]

        def lower_group(group: int, taken: list[Draft]) -> list[Draft]:
            rows = groups[group]
            sizes = np.unique(first_rows(self.name, context)[rows], return_counts=True)[1] if self.mixes_rows else None
            return self.run_branch(numbers[group], taken, Draws(draws.keys[rows]), replace(context, batch_sizes=sizes))

        return lower_apart(self.name, groups, lower_group, columns, context.executor)


@dataclass(frozen=True, repr=False)
class RandomApply(_Choosing):
    """With probability `prob`, run all of `transforms` in turn.

    >>> from gpuloader.vision import Invert
    >>> RandomApply([Invert()], prob=1.0)(np.uint8([[5]])).tolist()
    [[250]]
    """

    transforms: Sequence[Transform]
    prob: float = 0.5

    def __post_init__(self) -> None:
        self.settle(
            transforms=checked_transforms(self.name, self.transforms),
            prob=checks.within(self.name, "prob", self.prob, 0, 1),
        )
        self.settle_branches([self.transforms, []])

    def __repr__(self) -> str:
        return f"{self.name}({describe(self.transforms)}, prob={self.prob})"

    def choose(self, draws: Draws) -> np.ndarray:
        return (draws.uniform() >= self.prob).astype(np.int64)


@dataclass(frozen=True, repr=False)
class RandomChoice(_Choosing):
    """Run one of `transforms`, each as likely as the others. Use `Compose` for a choice of several steps."""

    transforms: Sequence[Transform]

    def __post_init__(self) -> None:
        self.settle(transforms=checked_transforms(self.name, self.transforms))
        self.settle_branches([[transform] for transform in self.transforms])

    def __repr__(self) -> str:
        return f"{self.name}({describe(self.transforms)})"

    def choose(self, draws: Draws) -> np.ndarray:
        return draws.integers(len(self.transforms))


@dataclass(frozen=True, init=False, repr=False)
class Views(_Branching):
    """Run each list of ops on the same rows, with its own draws, and give a column for each.

    The ops before it, such as `Decode`, run once. With several input columns, each view gives that many in turn.

    >>> from gpuloader.vision import HorizontalFlip, Invert
    >>> [view.tolist() for view in Views([HorizontalFlip()], [Invert()])(np.uint8([[1, 2]]))]
    [[[2, 1]], [[254, 253]]]
    """

    views: tuple[tuple[Transform, ...], ...]

    def __init__(self, *views: Sequence[Transform] | Transform) -> None:
        if not views:
            raise ValueError(f"{self.name}: give a list of ops for each view, as in Views([...], [...]).")
        listed = [[view] if callable(view) else view for view in views]
        self.settle(views=tuple(() if ops in ([], ()) else checked_transforms(self.name, ops) for ops in listed))
        self.settle_branches(self.views)
        self.settle(is_random=any(op.is_random for ops in self._branches for op in ops))

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(map(describe, self.views))})"

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        inner = replace(context, outputs=None)
        return [
            view
            for number in range(len(self.views))
            for view in self.run_branch(number, [column.branch() for column in columns], draws, inner)
        ]
