"""Choosing the members of each part of a split."""

import math
import numbers
from collections import Counter
from collections.abc import Sequence

import numpy as np

from gpuloader.core import gather, random
from gpuloader.core.errors import UsageError
from gpuloader.core.settings import settings
from gpuloader.order.epochs import Position
from gpuloader.order.permutation import shuffled
from gpuloader.order.samplers import grouped_by_class
from gpuloader.pipeline.chain import steps
from gpuloader.pipeline.loading import queries
from gpuloader.pipeline.planning.planner import Request
from gpuloader.pipeline.running.reading import one_class_each


def split(step: steps.Step, sizes: Sequence[float], randomize: bool, stratify: str | None) -> list[steps.Split]:
    _check_rows_are_distinct(step)
    key = random.derive(settings.seed, "split", sum(isinstance(before, steps.Split) for before in step.upstream()))
    request = Request.of(step, settings.seed, Position(0)).for_members(key)
    mixing = random.derive(key, "members") if randomize else None
    if stratify is None:
        counts = _counts(sizes, total := queries.count(step, request))
        members = np.split(np.arange(total) if mixing is None else shuffled(total, mixing), np.cumsum(counts)[:-1])
    else:
        labels = [chunk.columns[stratify] for chunk in queries.good_chunks(step, request, [stratify])]
        counts = _counts(sizes, total := sum(map(len, labels)))
        members = _stratified(one_class_each("split", stratify, gather.concatenate(labels)), counts, mixing)
    tallies = [own.tallies for own in step.own_streams()]
    return [steps.Split((step,), step.columns, rows, total, key, tallies) for rows in members]


def _check_rows_are_distinct(last: steps.Step) -> None:
    for step in last.upstream():
        if isinstance(step, steps.Shard):
            raise UsageError("split: the dataset is sharded, so each rank would split other rows. Shard the parts.")
        if _repeats_rows(step):
            raise UsageError(
                f"split: {step.label()} can give a row more than once, so the parts could overlap. Split first."
            )


def _repeats_rows(step: steps.Step) -> bool:
    if isinstance(step, steps.Concat):
        # One input has all the rows of a step that another input also takes rows from.
        uses = Counter(before for each in step.inputs for before in set(each.upstream()))
        return any(uses[each.before(steps.IN_PLACE | steps.Shuffle)] > 1 for each in step.inputs)
    if isinstance(step, steps.Read):
        return step.sampler is not None and step.sampler.repeats_rows
    return isinstance(step, steps.Repeating)


def _counts(sizes: Sequence[float], total: int) -> list[int]:
    if not isinstance(sizes, list | tuple) or not sizes:
        raise TypeError(f"split: sizes must be a list of row counts or of shares, not {sizes!r}.")
    if all(isinstance(size, numbers.Integral) for size in sizes):
        if min(sizes) < 1 or sum(sizes) != total:
            raise UsageError(f"split: row counts must be above 0 and sum to the {total} rows, not {list(sizes)}.")
        return list(map(int, sizes))
    if not all(isinstance(size, float | np.floating) and size > 0 for size in sizes) or not math.isclose(
        sum(sizes), 1, abs_tol=1e-5
    ):
        raise UsageError(
            f"split: sizes must be all row counts, or all shares above 0 that sum to 1, not {list(sizes)}."
        )
    counts = [round(size * total) for size in sizes]
    surplus = sum(counts) - total
    absorbing = next((part for part, count in enumerate(counts) if count > surplus), None)
    if absorbing is None or 0 in counts:
        raise UsageError(
            f"split: {total} rows cannot be cut into shares {list(sizes)} with none empty. Give row counts."
        )
    counts[absorbing] -= surplus
    return counts


def _stratified(labels: np.ndarray, counts: Sequence[int], key: int | None) -> list[np.ndarray]:
    """Each part in turn takes evenly spaced rows from the class-sorted rest, which fixes its count in each class."""
    rest, starts, class_sizes = grouped_by_class(labels, key)
    classes, members = np.repeat(np.arange(len(starts)), class_sizes), []
    for count in counts:
        quotas = np.bincount(classes[(2 * np.arange(count) + 1) * len(rest) // (2 * count)], minlength=len(starts))
        taken = np.arange(len(rest)) - np.searchsorted(classes, classes) < quotas[classes]
        members.append(np.sort(rest[taken]) if key is None else rest[taken][shuffled(count, key)])
        rest, classes = rest[~taken], classes[~taken]
    return members
