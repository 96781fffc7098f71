"""Refusing parts of one set of rows that look disjoint and are not."""

import gc
import math
import weakref
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from gpuloader.core.errors import UsageError
from gpuloader.pipeline.chain import steps
from gpuloader.sources.generator import UserSource


class _Window(NamedTuple):
    start: float
    end: float
    shuffled: bool
    is_peek: bool
    label: str

    def leaks_into(self, other: "_Window", of_one_dataset: bool) -> bool:
        gap = max(self.start, other.start) - min(self.end, other.end)
        # One batch, or a cut of the data opened anew, is a part only if the two meet.
        may_be_unrelated = self.is_peek or other.is_peek or not of_one_dataset
        return (self.shuffled or other.shuffled) and (gap == 0 if may_be_unrelated else gap >= 0)


class _Cuts(dict[_Window, weakref.WeakSet[steps.Step]]):
    """The windows on one set of rows, each with the living datasets that it was cut from."""

    def add(self, window: _Window, dataset: steps.Step) -> None:
        for other, datasets in self.items():
            if not (datasets and window.leaks_into(other, dataset in datasets)):
                continue
            gc.collect()  # so that a dataset which the program has dropped never counts
            if datasets:
                raise UsageError(
                    f"{window.label} and {other.label} cut one dataset whose order changes in every epoch, so the rows "
                    "of each would turn up in the other. Use split(), as in `train, val = dataset.split([0.8, 0.2])`."
                )
        self.setdefault(window, weakref.WeakSet()).add(dataset)


_cuts_by_rows = weakref.WeakValueDictionary[Hashable, _Cuts]()
_cuts_by_dataset = weakref.WeakKeyDictionary[steps.Step, _Cuts]()  # this one keeps them alive


def check_cut_does_not_leak(cut: steps.Step) -> None:
    """Ranges that take() and skip() cut from one dataset look disjoint, but are not if each epoch has another order."""
    step, start, end, shuffled = cut, 0, math.inf, False
    while True:
        if isinstance(step, steps.Skip | steps.Take) and not shuffled:
            start, end = (
                (start + step.count, end + step.count) if type(step) is steps.Skip else (start, min(end, step.count))
            )
        elif isinstance(step, steps.Batch) and isinstance(step.size, int):
            start, end = start * step.size, end * step.size
        elif isinstance(step, steps.Shuffle):
            shuffled = True
        elif not isinstance(step, steps.IN_PLACE | steps.Shard):
            break
        step = step.inputs[0]
    is_peek = isinstance(cut, steps.Take) and cut.count == 1
    if step.has(steps.Repeat) or end - start <= (1 if is_peek else 0):  # a count of steps, a look at one row, or none
        return
    if step not in _cuts_by_dataset:
        _cuts_by_dataset[step] = _cuts_by_rows.setdefault(_rows_in(step), _Cuts())
    _cuts_by_dataset[step].add(_Window(start, end, shuffled or step.shuffles, is_peek, cut.label()), step)


def check_shards_are_no_folds(join: steps.Join) -> None:
    """Joined datasets are shuffled each on its own, and a shard takes its rows from that order."""
    shards = list(filter(None, map(_shard_of, join.inputs)))
    if len({step.shard for step, _ in shards}) < 2:  # as on any rank
        return
    first_shards: dict[Hashable, tuple[steps.Shard, bool]] = {}
    for step, moves in shards:
        first, first_moves = first_shards.setdefault(_rows_in(step), (step, moves))
        if first.shard != step.shard and (moves or first_moves):
            raise UsageError(
                f"{join.method}: {first.label()} and {step.label()} of one shuffled dataset get other rows in each "
                "epoch, so some would come twice and others never. Make folds with split(), as in split([0.2] * 5)."
            )


def _shard_of(last: steps.Step) -> tuple[steps.Shard, bool] | None:
    """The named shard that its rows come from, and whether they change by epoch, as under a shuffle after it too."""
    step = last.before(steps.IN_PLACE | steps.Shuffle | steps.Skip | steps.Take | steps.Repeat)
    if isinstance(step, steps.Batch | steps.Filter):
        return _shard_of(step.inputs[0])
    return (step, last.shuffles) if isinstance(step, steps.Shard) and step.shard and step.shard.world > 1 else None


_parts_in_use = weakref.WeakSet[steps.Split]()
_first_members_in_use = weakref.WeakKeyDictionary[steps.Step, set[int]]()  # of its parts, living or not


def check_parts_do_not_leak(last: steps.Step) -> None:
    """Data that is opened twice, for two sets of transforms, is split alike only if it is shuffled alike before."""
    for part in last.upstream():
        if isinstance(part, steps.Split) and part not in _parts_in_use:
            _check_part(part)
            _parts_in_use.add(part)
            _first_members_in_use.setdefault(part.inputs[0], set()).add(int(part.members[0]))


def _check_part(part: steps.Split) -> None:
    if not _overlaps_unseen(part):
        return
    gc.collect()  # so that a part which the program has dropped never counts
    if _overlaps_unseen(part):
        raise UsageError(
            f"{part.label()}: another part comes from the same data, shuffled in another way before its split(), so "
            "the two share rows. Split once, and then shuffle and map each part."
        )


def _overlaps_unseen(part: steps.Split) -> bool:
    """A split of which several parts have been read is an experiment of its own, as in a sweep."""
    return any(
        len(_first_members_in_use[other.inputs[0]]) == 1
        and (other.key, other.total) == (part.key, part.total)
        and _shuffles_of_members(other.inputs[0], part.total) != _shuffles_of_members(part.inputs[0], part.total)
        and _rows_in(other.inputs[0]) == _rows_in(part.inputs[0])
        and not np.isin(part.members, other.members).any()
        for other in _parts_in_use
    )


def _shuffles_of_members(step: steps.Step, rows: int, in_source_order: bool = True) -> list[Hashable]:
    """A split passes over a source's own shuffle, as far as `Request.source_order` reaches."""
    if isinstance(step, steps.Read):
        return [step.shuffles and not in_source_order]
    in_source_order &= isinstance(step, steps.IN_PLACE | steps.Concat)
    before = [found for each in step.inputs for found in _shuffles_of_members(each, rows, in_source_order)]
    return [*before, step.level or min(step.buffer_size, rows)] if isinstance(step, steps.Shuffle) else before


def _rows_in(step: steps.Step) -> Hashable:
    """The same for chains that are written alike on the same data, though one of them is shuffled or mapped."""
    step = step.before(steps.IN_PLACE | steps.Shuffle | steps.Shard)
    if isinstance(step, steps.Filter):
        return id(step.predicate), step.reads, _rows_in(step.inputs[0])
    if isinstance(step, steps.Concat | steps.Zip):
        return step.label(), tuple(map(_rows_in, step.inputs))
    if not isinstance(step, steps.Read) or (step.sampler and not step.sampler.is_permutation):
        return id(step)
    if isinstance(source := step.source, UserSource):  # a method is another object each time that it is named
        return repr(source), id(getattr(source.source, "__self__", source.source))
    return repr(source), source.fingerprint()
