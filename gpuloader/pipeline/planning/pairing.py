"""Keeping the rows of zipped datasets paired, however each of them is shuffled."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuloader.core.errors import UsageError
from gpuloader.order.own_samplers import IterableSampler
from gpuloader.order.samplers import Shuffle
from gpuloader.pipeline.chain import identity, steps
from gpuloader.pipeline.running.indexed import is_endless

SizeOf = Callable[[steps.Step], int | None]  # the elements that a step gives; None for a stream
_CUTTING_BATCHES = steps.IN_PLACE | steps.Shard | steps.Shuffle | steps.Take | steps.Repeat
_CUTTING = _CUTTING_BATCHES | steps.Batch  # datasets are also equally long if they are so before these steps


def checked(step: steps.Zip, size_of: SizeOf, has_leader: bool) -> UsageError | None:
    """Raises if equally long inputs would not stay paired. Gives the error for streams, should they turn out so."""
    error = None
    for pair in itertools.combinations(step.inputs, 2):
        unlike = not has_leader and differ(pair, size_of)
        if unlike or _way_of_sharding(pair[0]) != _way_of_sharding(pair[1]):
            for sizes in (set(map(size_of, pair)), {size_of(each.before(_CUTTING)) for each in pair}):
                if len(sizes) == 1 and (size := sizes.pop()) and not is_endless(size):
                    raise _mispaired(pair)
        if unlike:
            error = _mispaired(pair)
    return error


def checked_for_skipping(step: steps.Zip, size_of: SizeOf) -> UsageError | None:
    """As `checked`. A damaged row leaves only its own batch, so those behind it there would meet others' partners."""
    error = UsageError(
        'zip: the datasets are batched already, so on_error="skip" would take a row from one and leave its partner '
        "in the other. Call batch() after the zip; if any row may meet any other, pass paired=False."
    )
    batches = [each.before(_CUTTING_BATCHES) for each in step.inputs]
    found = [(each.size, size_of(each.before(_CUTTING))) for each in batches if isinstance(each, steps.Batch)]
    layouts = [(size, rows) for size, rows in found if size != 1 and not is_endless(rows or 0)]
    alike = [(rows, others) for (size, rows), (other, others) in itertools.combinations(layouts, 2) if size == other]
    if any(rows and rows == others for rows, others in alike):
        raise error
    return error if any(None in pair for pair in alike) else None


def _mispaired(pair: Sequence[steps.Step]) -> UsageError:
    return UsageError(
        "zip: the datasets are equally long but are not shuffled, split or sharded alike, so their rows would not stay "
        "paired. Turn their shuffling off, and call shuffle(), split() or shard() after the zip; if any row may meet "
        f"any other, pass paired=False. They are {' and '.join(_read_of(each).label() for each in pair)}."
    )


def _way_of_sharding(last: steps.Step) -> set[tuple[int, bool]]:
    return {(step.found.world, step.has(steps.Batch)) for step in last.shards_among_ranks()}


def differ(inputs: Sequence[steps.Step], size_of: SizeOf) -> bool:
    """Whether they are shuffled in different ways."""
    # The parts of one dataset are plainly no pairs, but those of two datasets may be meant as such.
    split = {frozenset(step.inputs[0] for step in each.upstream() if isinstance(step, steps.Split)) for each in inputs}
    return len({_way_of_shuffling(each, size_of, len(split) > 1) for each in inputs}) > 1


def _way_of_shuffling(step: steps.Step, size_of: SizeOf, with_members: bool) -> tuple[Any, ...]:
    ways = [_way_of_shuffling(each, size_of, with_members) for each in step.inputs]
    way: list[Any] = [*itertools.chain(*(dict.fromkeys(ways) if isinstance(step, steps.Zip) else ways))]
    if isinstance(step, steps.Read) and step.shuffles:
        way += [sampler.checksum for sampler in step.samplers() if isinstance(sampler, IterableSampler)]
        by_source = (_has_blocks(step) or _by_files(step)) and not isinstance(step.sampler, IterableSampler)
        way += [id(step.source) if by_source else identity.spelled(step.sampler), len(step.source)]  # type: ignore[arg-type]
    elif isinstance(step, steps.Shuffle):
        # A window that holds all of an indexed input is a permutation of it; any other slides, as on a stream.
        size = size_of(step.inputs[0])
        way.append(
            (step.label(), step.number, step.has(steps.Batch), size if size and size <= step.buffer_size else None)
        )
        if step.level in (Shuffle.FILES, Shuffle.GLOBAL):
            way.append(len(getattr(_read_of(step).source, "files", [None])))
    elif isinstance(step, steps.Join | steps.Repeat) and step.shuffles:
        way.append(step.label() if isinstance(step, steps.Join) else "repeat")
    elif isinstance(step, steps.Split) and with_members and (step.shuffles or (np.diff(step.members) != 1).any()):
        streamed = size_of(step.inputs[0]) is None  # then the members come as they lie, or through a window
        way.append((identity.spelled(np.sort(step.members) if streamed else step.members), streamed and step.shuffles))
        way += [id(read.source) for read in step.reads_of_sources() if step.shuffles and _has_blocks(read)]
    return tuple(way)


def leader(inputs: Sequence[steps.Step]) -> steps.Step | None:
    """The dataset whose order all can take, if each only shuffles one whole source and all are of one size."""
    sizes = set()
    for each in inputs:
        read, *later = each.upstream()
        last = max((place for place, step in enumerate(later, 1) if type(step) is steps.Shuffle), default=0)
        plain = all(isinstance(step, steps.IN_PLACE | steps.Shard | steps.Shuffle) for step in later[:last])
        assert isinstance(read, steps.Read)
        alone = not any(isinstance(step, steps.Read | steps.Split | steps.Join) for step in later)
        if not (plain and alone and each.shuffles and read.sampler and read.sampler.is_permutation):
            return None
        sizes.add(len(read.source))  # type: ignore[arg-type]
    # A source with blocks is quick to read only in its own order.
    return max(inputs, key=lambda each: _has_blocks(_read_of(each))) if len(sizes) == 1 else None


def _read_of(last: steps.Step) -> steps.Read:
    return last.reads_of_sources()[0]


def _has_blocks(read: steps.Read) -> bool:
    return getattr(read.source, "block_bounds", None) is not None


def _by_files(read: steps.Read) -> bool:
    return any(isinstance(getattr(sampler, "shuffle", None), Shuffle) for sampler in read.samplers())
