"""The flow of a mix, from those of its inputs."""

import functools
from collections.abc import Callable, Sequence

from gpuloader.core.errors import UsageError
from gpuloader.order.interleave import Interleave, quotas_for
from gpuloader.pipeline.chain import steps
from gpuloader.pipeline.planning.flow import Flow
from gpuloader.pipeline.running import indexed, mixed_streams
from gpuloader.pipeline.running.indexed import Indexed, is_endless
from gpuloader.pipeline.running.reading import blocks_of

Passes = Callable[[int], Flow]  # an input's flow, with no stage put off, for each time that it is gone through


def mixed(step: steps.Mix, inputs: Sequence[Passes]) -> Flow:
    firsts = [passes(0) for passes in inputs]
    if len({(flow.shard, flow.sharded, flow.batched) for flow in firsts}) > 1:
        raise UsageError(
            "mix: the datasets are not sharded and batched alike, so ranks could not share out the mix. "
            "Mix them first, and then call shard() and batch()."
        )
    again = [functools.partial(_pass, passes, first) for passes, first in zip(inputs, firsts, strict=True)]
    base: Indexed | mixed_streams.Stream
    if all(isinstance(flow.base, Indexed) for flow in firsts):
        base = _by_index(step, again)
    else:
        streams = [functools.partial(_stream, passes) for passes in again]
        finite = [number for number, each in enumerate(step.inputs) if not each.never_ends]
        base = functools.partial(mixed_streams.mixed, streams, finite, Interleave.endless(step.weights))
    return Flow(base, shard=firsts[0].shard, sharded=firsts[0].sharded, batched=firsts[0].batched)


def _pass(passes: Passes, first: Flow, number: int) -> Flow:
    """A user's sampler may give another order if it is asked twice."""
    return passes(number) if number else first


def _stream(passes: Passes, number: int) -> mixed_streams.Stream:
    return passes(number).stream


def _base(passes: Passes, number: int) -> Indexed:
    base = passes(number).base
    assert isinstance(base, Indexed)
    return base


def _by_index(step: steps.Mix, inputs: Sequence[Passes]) -> Indexed:
    sizes = [_base(passes, 0).size for passes in inputs]
    if 0 in sizes:
        raise mixed_streams.empty_input(sizes.index(0))
    repeated = [
        indexed.Repeated(functools.partial(_base, passes), size, None)
        for passes, size in zip(inputs, sizes, strict=True)
    ]
    if step.never_ends:
        return indexed.Joined("mix", repeated, indexed.ENDLESS, Interleave.endless(step.weights, _lanes(step)))
    quotas = quotas_for(step.weights, [0 if is_endless(size) else size for size in sizes])
    if is_endless(sum(quotas)):
        raise UsageError(
            f"mix: at these weights it takes {sum(quotas):.1e} rows to give every row once. Raise the least weight, "
            "or call repeat() on the datasets that an epoch need not give whole."
        )
    return indexed.Joined("mix", repeated, sum(quotas), Interleave(quotas, _lanes(step)))


def _lanes(step: steps.Mix) -> int:
    """Each count of lanes is a multiple of the smaller ones, so the largest serves all."""
    reads = [read for read in step.reads_of_sources() if read.shuffles]
    return max((blocks.lanes for read in reads if (blocks := blocks_of(read.source))), default=1)
