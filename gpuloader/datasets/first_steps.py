"""The steps that read a source in the order that its arguments ask for."""

from collections.abc import Sized
from typing import Any, cast

from gpuloader.core.errors import UsageError
from gpuloader.order.batches import Shard
from gpuloader.order.chained import Chained
from gpuloader.order.own_samplers import as_sampler
from gpuloader.order.samplers import DistributedSampler, Parent, RandomSampler, SequentialSampler, Shuffle
from gpuloader.pipeline.chain import steps
from gpuloader.sources.base import Source


def streamed(source: Source, columns: tuple[str, ...], level: Shuffle | bool, window_rows: int) -> steps.Step:
    step = steps.Read((), columns, source, None)
    if not level:
        return step
    level = Shuffle.GLOBAL if level is True else level
    return steps.Shuffle((step,), columns, max(window_rows, steps.FEWEST_WINDOW_ROWS), level)


def sampled(source: Source, columns: tuple[str, ...], sampler: Any) -> steps.Step:
    """A DistributedSampler becomes a shard of an order that all ranks share, and its parents steps after that."""
    size, samplers = len(cast(Sized, source)), [sampler]
    while isinstance(samplers[0], Parent) and (child := samplers[0].get_child()) is not None:
        samplers.insert(0, child)
    after: list[Any] = []
    for place, each in enumerate(samplers):
        if isinstance(each, DistributedSampler):
            samplers, after = [*samplers[:place], default_sampler(each.shuffle)], samplers[place:]
            break
    whole = as_sampler(samplers[0], size)
    for parent in samplers[1:]:
        whole = Chained(as_sampler(parent, size), whole)
    whole.check(size)
    step: steps.Step = steps.Read((), columns, source, whole)
    for each in after:
        step = _on_each_rank(step, each, size)
        step = steps.Take((step,), columns, int(each.num_samples)) if each.num_samples else step
    return step


def default_sampler(level: Shuffle | bool) -> RandomSampler | SequentialSampler:
    return RandomSampler(shuffle=level) if level else SequentialSampler()


def _on_each_rank(step: steps.Step, sampler: Any, size: int) -> steps.Step:
    if isinstance(sampler, DistributedSampler) and not step.has(steps.Shard):
        return steps.Shard((step,), step.columns, Shard(int(sampler.num_shards), int(sampler.shard_id)))
    if isinstance(sampler, SequentialSampler):
        return steps.Skip((step,), step.columns, sampler.start_index) if sampler.start_index else step
    if isinstance(sampler, RandomSampler) and not sampler.replacement:
        return steps.Shuffle((step,), step.columns, size) if sampler.shuffle else step
    raise UsageError(
        f"add_child: a {type(sampler).__name__} cannot pick among one rank's rows, which are not the same for every "
        "number of ranks. Use one DistributedSampler, as the parent: distributed.add_child(sampler)."
    )
