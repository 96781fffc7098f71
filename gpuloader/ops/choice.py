"""Ops that hold other ops: choosing among them for each row, and running several on the same rows."""

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuloader.core import checks, values
from gpuloader.core.errors import UsageError
from gpuloader.core.random import Draws
from gpuloader.engine import annotations, attaching
from gpuloader.engine.chain import Context, lower, lower_apart
from gpuloader.engine.draft import Draft
from gpuloader.ops.arguments import Probability
from gpuloader.ops.base import Op
from gpuloader.ops.compose import Compose, Transforms, checked_transforms, describe
from gpuloader.ops.functions import (
    InTurn,
    Placed,
    check_given,
    check_unmoved,
    given_to_function,
    placed_taking,
    runs_of,
    spread,
)
from gpuloader.ops.mix import first_rows

Transform = Callable[..., Any]


@dataclass(frozen=True)
class _Functions(Op):
    """Plain functions among the ops of a branch, on each row on the host. Given PIL images, they give such back."""

    functions: Placed

    takes_objects = keeps_pil = True

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        in_turn, name = InTurn(self.functions), ", ".join(describe(function) for _, function in self.functions)
        as_pil, given = [self.on_pil] * len(draws), context.apart(columns)
        check_given(self.functions, given)
        inputs = [given_to_function(context.executor.on_host(each.column()), each.spec, as_pil) for each in given]
        rows = zip(in_turn.keys(draws), *inputs, strict=True)
        results = [list(map(values.snapshot, spread(in_turn(*row)))) for row in rows]
        if any(len(result) != len(given) for result in results):
            raise UsageError(f"{name} must return a value for each of its {len(given)} columns.")
        context.executor.note(f"Python {name} on each row")
        for old, annotation, made in zip(given, itertools.cycle(context.named or [""]), zip(*results, strict=True)):
            spec = old.spec.returned(old.column(), column := values.column_of(made))
            new = (
                attaching.annotation(annotation, column, spec, context.executor) if annotation else Draft(column, spec)
            )
            unnamed = [each for each in (*old.annotations, *old.left_behind) if each not in context.named]
            check_unmoved(name, self.functions, old, new, unnamed)
            old.hold(new.column(), new.spec)
        for boxes_name, boxes in (pair for images in columns for pair in annotations.boxes_of(images).items()):
            for field_name, field in boxes.annotations.items():
                attaching.check_field(field_name, field, boxes_name, boxes)
        return columns


class _Branching(Op):
    takes_objects = True
    _branches: tuple[Placed, ...]

    def settle_branches(self, branches: Sequence[Sequence[Transform]]) -> None:
        self.settle(_branches=tuple(_as_ops(Compose(branch).flatten() if branch else []) for branch in branches))
        self.take_traits_of(self._inner_ops)
        if any(isinstance(op, _Functions) for op in self._inner_ops):  # the ops that they call draw from the row's key
            self.settle(is_random=True)

    @property
    def _inner_ops(self) -> list[Op]:
        return [op for branch in self._branches for _, op in branch]

    def taking(self, as_pil: bool) -> tuple[Op, bool]:
        """The results are PIL images if they are in every branch, so that all rows agree."""
        branches, results = zip(*(placed_taking(branch, as_pil) for branch in self._branches), strict=True)
        twins = [op for branch in branches for _, op in branch]
        same = all(map(operator.is_, twins, self._inner_ops))  # direct calls find their plans by the op's id
        return self if same else self.but(_branches=branches), all(results)

    def run_branch(self, number: int, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        return lower(self._branches[number], columns, draws.fork(number), context)


def _as_ops(transforms: Sequence[Transform]) -> Placed:
    runs = (run if are_ops else ((run[0][0], _Functions(run)),) for are_ops, run in runs_of(transforms))
    return tuple(itertools.chain(*runs))


class _Choosing(_Branching):
    """Each row takes one branch in each turn. If any op mixes rows, a whole batch takes the same one."""

    is_random = True

    def settle_branches(self, branches: Sequence[Sequence[Transform]]) -> None:
        super().settle_branches(branches)
        skips_rows = all(op.skips_rows for op in self._inner_ops)
        self.settle(skips_rows=skips_rows, takes_objects=not skips_rows)

    def choose(self, draws: Draws) -> Iterable[np.ndarray]:
        """For each turn, every row's branch."""
        raise NotImplementedError

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        for choices in self.choose(draws):
            columns = self._take_turn(choices, columns, draws, context)
        return columns

    def _take_turn(self, choices: np.ndarray, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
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

    transforms: Transforms
    prob: Probability = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle_branches([self.transforms, []])

    def __repr__(self) -> str:
        return f"{self.name}({describe(self.transforms)}, prob={self.prob})"

    def choose(self, draws: Draws) -> Iterable[np.ndarray]:
        return [(draws.uniform() >= self.prob).astype(np.int64)]


@dataclass(frozen=True, repr=False)
class RandomChoice(_Choosing):
    """Run one of `transforms`, each as likely as the others. Use `Compose` for a choice of several steps."""

    transforms: Transforms

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle_branches([[transform] for transform in self.transforms])

    def __repr__(self) -> str:
        return f"{self.name}({describe(self.transforms)})"

    def choose(self, draws: Draws) -> Iterable[np.ndarray]:
        return [draws.integers(len(self.transforms))]


class RandomOrder(RandomChoice):
    """Run all of `transforms`, in an order drawn for each row."""

    def choose(self, draws: Draws) -> Iterable[np.ndarray]:
        return draws.uniforms(len(self.transforms)).argsort(axis=1).T


@dataclass(frozen=True, repr=False)
class UniformAugment(_Choosing):
    """Draw `num_ops` different ones of `transforms`, and run each with probability one half."""

    transforms: Transforms
    num_ops: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle(num_ops=checks.integer(self.name, "num_ops", self.num_ops, 1, len(self.transforms)))
        self.settle_branches([*([transform] for transform in self.transforms), []])

    def __repr__(self) -> str:
        return f"{self.name}({describe(self.transforms)}, num_ops={self.num_ops})"

    def choose(self, draws: Draws) -> Iterable[np.ndarray]:
        drawn = draws.uniforms(count := len(self.transforms)).argsort(axis=1)[:, : self.num_ops]
        return np.where(draws.uniforms(self.num_ops) < 0.5, drawn, count).T


@dataclass(frozen=True, repr=False)
class RandomSelectSubpolicy(_Choosing):
    """Draw one list of (op, probability) pairs from `policy`, and run each of its ops with its probability."""

    policy: Any

    def __post_init__(self) -> None:
        try:
            policy = tuple(tuple((op, prob) for op, prob in pairs) for pairs in self.policy)
        except (TypeError, ValueError):
            policy = ()
        if not policy or not all(policy):
            raise ValueError(f"{self.name}: policy must be lists of (op, probability) pairs, not {self.policy!r}.")
        branches = [[RandomApply([op], prob) for op, prob in pairs] for pairs in policy]
        self.settle(policy=tuple(tuple((*each.transforms, each.prob) for each in steps) for steps in branches))
        self.settle_branches(branches)

    def __repr__(self) -> str:
        lists = (", ".join(f"({describe(op)}, {prob})" for op, prob in pairs) for pairs in self.policy)
        return f"{self.name}([{', '.join(f'[{pairs}]' for pairs in lists)}])"

    def choose(self, draws: Draws) -> Iterable[np.ndarray]:
        return [draws.integers(len(self.policy))]


@dataclass(frozen=True)
class Duplicate(Op):
    """Give the column twice.

    >>> [each.tolist() for each in Duplicate()(np.uint8([1, 2]))]
    [[1, 2], [1, 2]]
    """

    takes_objects = True

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        return [column.branch() for _ in range(2) for column in columns]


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
        self.settle(
            views=tuple(() if ops in ([], ()) else checked_transforms(self.name, "transforms", ops) for ops in listed)
        )
        self.settle_branches(self.views)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(map(describe, self.views))})"

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        inner = replace(context, outputs=None)
        return [
            view
            for number in range(len(self.views))
            for view in self.run_branch(number, [column.branch() for column in columns], draws, inner)
        ]
