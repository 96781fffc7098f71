"""Keeping the rows of zipped datasets paired, however each of them is shuffled."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuloader.core.errors import UsageError
from gpuloader.order.own_samplers import IterableSampler
from gpuloader.order.samplers import Shuffle
from gpuloader.pipeline.chain import identity, steps

SizeOf = Callable[[steps.Step], int | None]  # the elements that a step gives; None for a stream


def mispaired(step: steps.Zip) -> UsageError:
    return UsageError(
        "zip: the datasets are equally long but are not shuffled or split alike, so their rows would not stay paired. "
        "Turn their shuffling off, and call shuffle() or split() after the zip; if any row may meet any other, pass "
        f"paired=False. They are {' and '.join(_read_of(each).label() for each in step.inputs)}."
    )


def differ(inputs: Sequence[steps.Step], size_of: SizeOf) -> bool:
    """Whether they are shuffled in different ways. What a user's own samplers do together is the user's affair."""
    if any(isinstance(sampler, IterableSampler) for each in inputs for sampler in each.samplers()):
        return False
    # The parts of one dataset are plainly no pairs, but those of two datasets may be meant as such.
    split = {tuple(step.inputs[0] for step in each.upstream() if isinstance(step, steps.Split)) for each in inputs}
    return len({_way_of_shuffling(each, size_of, len(split) > 1) for each in inputs}) > 1


def _way_of_shuffling(last: steps.Step, size_of: SizeOf, with_members: bool) -> tuple[Any, ...]:
    way: list[Any] = []
    for step in last.upstream():
        if isinstance(step, steps.Read) and step.shuffles:
            way.append(id(step.source) if _has_blocks(step) or _by_files(step) else identity.spelled(step.sampler))
            way.append(len(step.source))  # type: ignore[arg-type]
        elif isinstance(step, steps.Shuffle):
            # A window that holds all of an indexed input is a permutation of it; any other slides, as on a stream.
            size = size_of(step.inputs[0])
            way.append((step.label(), step.has(steps.Batch), size if size and size <= step.buffer_size else None))
        elif isinstance(step, steps.Join | steps.Repeat) and step.shuffles:
            way.append(step.label() if isinstance(step, steps.Join) else "repeat")
        elif isinstance(step, steps.Split) and with_members and (step.shuffles or (np.diff(step.members) != 1).any()):
            streamed = size_of(step.inputs[0]) is None  # then the members come as they lie, or through a window
            way.append(
                (identity.spelled(np.sort(step.members) if streamed else step.members), streamed and step.shuffles)
            )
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
    return next(step for step in last.upstream() if isinstance(step, steps.Read))


def _has_blocks(read: steps.Read) -> bool:
    return getattr(read.source, "block_bounds", None) is not None


def _by_files(read: steps.Read) -> bool:
    return any(isinstance(getattr(sampler, "shuffle", None), Shuffle) for sampler in read.samplers())
