"""The steps that take their rows from several datasets, with their arguments checked."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.errors import UsageError
from gpuloader.datasets.readable import Readable, rows_of
from gpuloader.pipeline.chain import steps
from gpuloader.pipeline.workers.user_code import name_of


def concatenated(inputs: Sequence[steps.Step]) -> steps.Concat:
    _check_in_turn("concat", inputs)
    # Flat, so that adding thousands of datasets one by one builds no deep chain.
    flat = tuple(inner for each in inputs for inner in (each.inputs if type(each) is steps.Concat else [each]))
    return steps.Concat(flat, inputs[0].columns)


def mixed(inputs: Sequence[steps.Step], weights: Any) -> steps.Mix:
    _check_columns("mix", inputs)
    weights = [1] * len(inputs) if weights is None else weights
    if not isinstance(weights, list | tuple | np.ndarray) or np.shape(weights) != (len(inputs),):
        raise ValueError(
            f"mix: weights must be a list with a number for each of {len(inputs)} datasets, not {weights}."
        )
    total = sum(numbers := [checks.within("mix", "each weight", weight, 0) for weight in weights])
    if not 0 < total < math.inf:
        raise ValueError(f"mix: weights must be finite and not all 0, not {numbers}.")
    if len({each.has(steps.Shard) for each in inputs}) > 1:
        raise UsageError("mix: only some of the datasets are sharded. Mix them unsharded, and then call shard().")
    shares = [(each, weight / total) for each, weight in zip(inputs, numbers, strict=True) if weight]
    return steps.Mix(tuple(each for each, _ in shares), inputs[0].columns, tuple(share for _, share in shares))


def flat_mapped(last: steps.Step, function: Callable[..., Any]) -> steps.FlatMap:
    """The rows are those of the first epoch, so that every rank and every later run makes the same datasets."""
    checks.function("flat_map", "func", function)
    if last.has(steps.Shard):
        raise UsageError("flat_map: on a shard, ranks would get unequal numbers of rows. Call shard() after it.")
    if last.never_ends:
        raise UsageError("flat_map: it goes through all rows at once, and these have no end. Call repeat() after it.")
    inputs = []
    with closing(rows_of(last, 0)) as rows:
        for row in rows:
            if not isinstance(made := function(*row), Readable):
                raise TypeError(f"flat_map: {name_of(function)} must return a dataset, not {made!r:.80}.")
            inputs.append(made.step)
    if not inputs:
        raise UsageError("flat_map: the dataset is empty, so there is nothing to tell the new columns by.")
    _check_in_turn("flat_map", inputs)
    step = steps.FlatMap(tuple(inputs), inputs[0].columns, name_of(function), last.shuffles)
    step.epochs.follow(last.epochs)
    return step


def _check_columns(owner: str, inputs: Sequence[steps.Step]) -> None:
    for each in inputs:
        if each.columns != inputs[0].columns:
            raise UsageError(
                f"{owner}: the columns {list(inputs[0].columns)} and {list(each.columns)} differ. "
                "Use rename() and project() to match them."
            )


def _check_in_turn(owner: str, inputs: Sequence[steps.Step]) -> None:
    _check_columns(owner, inputs)
    if any(each.never_ends for each in inputs[:-1]):
        raise UsageError(f"{owner}: a dataset that repeats without end would hide those after it. Repeat the whole.")
