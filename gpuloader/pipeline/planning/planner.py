"""From a chain of steps to the plan of one epoch."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from gpuloader.core import random
from gpuloader.core.errors import UsageError
from gpuloader.ops.base import Op
from gpuloader.ops.decode import Decode
from gpuloader.ops.resize import RandomCropDecodeResize
from gpuloader.order import cuts, permutation, ranks
from gpuloader.order.samplers import Order, Progression, RandomSampler
from gpuloader.pipeline.chain import steps
from gpuloader.pipeline.planning.flow import Flow, fused
from gpuloader.pipeline.running import indexed, streams
from gpuloader.pipeline.running.batching import Stack, batch_size_at
from gpuloader.pipeline.running.indexed import Indexed, Reordered, is_endless
from gpuloader.pipeline.running.reading import population, reader
from gpuloader.pipeline.running.stages import BatchFunction, Function, Ops, Rename, Stage
from gpuloader.sources.base import StreamSource

_STREAM_PART_WINDOW = 1024  # rows over which a part of a shuffled stream is shuffled again
_MOST_LISTED_POSITIONS = 1 << 28  # a window shuffle lists them, at 8 bytes each; past this it runs as a stream


@dataclass(frozen=True)
class Request:
    """What the steps further down want from a step."""

    epoch: int
    order_key: int
    draws_key: int
    needed: frozenset[str]  # other columns are not read or made
    encoded: frozenset[str] = frozenset()  # columns that go straight to a decoder
    start: int = 0  # the position to resume from, in the order of all ranks
    first_batch: int = 0
    batch_follows: bool = False
    source_order: bool = False  # ignore the source's own shuffle
    counting: bool = False  # only the number of elements matters, so no order is worked out
    cache: "_CacheRequest | None" = None

    @classmethod
    def of(cls, step: steps.Step, seed: int, epoch: int) -> "Request":
        key = random.derive(seed, epoch)
        return cls(epoch, random.derive(key, "order"), random.derive(key, "draws"), frozenset(step.columns))

    def reordered(self, **changes: Any) -> "Request":
        """For the input of a step that changes positions."""
        return replace(self, **{"start": 0, "first_batch": 0, "source_order": False, **changes})

    def varied(self, name: str, number: int) -> "Request":
        return self.reordered(
            order_key=random.derive(self.order_key, name, number), draws_key=random.derive(self.draws_key, name, number)
        )


@dataclass(frozen=True)
class _CacheRequest:
    step: steps.Keep
    encoded: frozenset[str]
    stages: tuple[Stage, ...] = ()  # from the source to the cache
    path: tuple[steps.Step, ...] = ()  # the steps behind them; one source may reach a cache by several


def plan(step: steps.Step, request: Request) -> Flow:
    """The whole plan: nothing but stages is left put off."""
    flow = _plan(step, request)
    return flow if flow.reached and not flow.share else flow.with_share_applied(request.start)


@functools.singledispatch
def _plan(step: steps.Step, request: Request) -> Flow:
    raise NotImplementedError(step)


@_plan.register
def _read(step: steps.Read, request: Request) -> Flow:
    source, sampler, cache = step.source, step.sampler, request.cache
    names = [name for name in step.columns if name in request.needed]
    if isinstance(source, StreamSource):
        return Flow(functools.partial(streams.read, source, names, request.order_key, request.draws_key))
    assert sampler is not None
    rows = population(source)
    whole = type(sampler) is RandomSampler and not sampler.replacement and not sampler.num_samples
    order: Order
    if request.counting or (request.source_order and whole):
        order = Progression(0, sampler.length(rows, request.order_key))
    else:
        order = sampler.order(rows, request.order_key)
    read = reader(source, names)
    if cache:
        read = cache.step.cache.reader((step, *cache.path), rows.size, read, cache.stages, sorted(cache.encoded))
    return Flow(
        indexed.Rows(source, read, order, min(len(order), sampler.num_samples or len(order)), request.draws_key)
    )


@_plan.register
def _keep(step: steps.Keep, request: Request) -> Flow:
    if request.cache or not request.needed:  # a later cache holds all that this one would
        return _plan(step.inputs[0], request)
    cache = _CacheRequest(step, request.encoded)
    return _plan(step.inputs[0], replace(request, needed=frozenset(step.columns), cache=cache))


def _with_stages(step: steps.Step, request: Request, stages_for: Callable[[bool], list[Stage]]) -> Flow:
    """Plans a step that works on rows in place. Under a cache, its stages run inside that."""
    if request.cache:
        stages = functools.reduce(fused, (*stages_for(False), *request.cache.stages), tuple[Stage, ...]())
        cache = replace(request.cache, stages=stages, path=(step, *request.cache.path))
        return _plan(step.inputs[0], replace(request, cache=cache))
    flow = _plan(step.inputs[0], request)
    return functools.reduce(Flow.then, stages_for(flow.batched), flow)


@_plan.register
def _select(step: steps.Select, request: Request) -> Flow:
    taken = {new: old for new, old in zip(step.columns, step.taken, strict=True) if new in request.needed}
    encoded = frozenset(taken[name] for name in request.encoded if name in taken)
    inner = replace(request, needed=frozenset(taken.values()), encoded=encoded)
    changes = step.taken != step.columns or request.cache
    return _with_stages(step, inner, lambda batched: [Rename(taken)] if changes else [])


@_plan.register
def _map(step: steps.Map, request: Request) -> Flow:
    if request.needed.isdisjoint(step.writes):
        return _plan(step.inputs[0], request)
    encoded = request.encoded.difference(step.writes)
    if isinstance(step.operations[0], Decode | RandomCropDecodeResize):
        encoded = encoded.union(step.reads)
    inner = replace(request, needed=request.needed.difference(step.writes).union(step.reads), encoded=encoded)
    return _with_stages(step, inner, lambda batched: list(_map_parts(step, batched)))


def _map_parts(step: steps.Map, batched: bool) -> Iterator[Stage]:
    """A stage for each run of ops and for each function."""
    placed = enumerate(step.operations, step.first_place)
    parts = [list(part) for _, part in itertools.groupby(placed, lambda item: isinstance(item[1], Op) or -item[0] - 1)]
    masks = None if step.masks is None else tuple(name in step.masks for name in step.reads)
    for part in parts:
        reads, writes = step.reads if part is parts[0] else None, step.writes if part is parts[-1] else None
        place, function = part[0]
        if isinstance(function, Op):
            yield Ops(reads, writes, cast(Any, tuple(part)), masks, batched)
        elif step.batched:
            yield BatchFunction(reads, writes, function, place, batched)
        else:
            yield Function(reads, writes, function, place, step.workers)


@_plan.register
def _shard(step: steps.Shard, request: Request) -> Flow:
    return replace(_plan(step.inputs[0], request.reordered()), share=step.share or ranks.current_share(), reached=None)


@_plan.register
def _shuffle(step: steps.Shuffle, request: Request) -> Flow:
    flow = _plan(step.inputs[0], request.reordered())
    if request.counting:
        return flow
    key = random.derive(request.order_key, "shuffle", sum(type(other) is steps.Shuffle for other in step.upstream()))
    if isinstance(flow.base, Indexed) and flow.base.size <= max(_MOST_LISTED_POSITIONS, step.buffer_size):
        return flow.on(Reordered(flow.base, permutation.window_shuffle(flow.base.size, step.buffer_size, key)))
    return flow.on(functools.partial(streams.shuffled, flow.stream, step.buffer_size, key))


@_plan.register(steps.Skip)
@_plan.register(steps.Take)
def _slice(step: steps.Skip | steps.Take, request: Request) -> Flow:
    flow = _plan(step.inputs[0], request.reordered())
    count = step.count * (flow.share.world if flow.share else 1)
    start, end = (count, None) if isinstance(step, steps.Skip) else (0, count)
    if isinstance(flow.base, Indexed):
        return flow.on(Reordered(flow.base, Progression(start, len(range(flow.base.size)[start:end]))))
    return flow.on(functools.partial(streams.between, flow.base, start, end))


@_plan.register
def _part(step: steps.Part, request: Request) -> Flow:
    flow = _plan(step.inputs[0], request.reordered(order_key=step.key, source_order=True))
    key = random.derive(request.order_key, "part")
    shuffles = not request.counting and any(map(_shuffles, step.upstream()))
    if not isinstance(flow.base, Indexed):
        stream = functools.partial(streams.members, flow.base, step)
        return flow.on(functools.partial(streams.shuffled, stream, _STREAM_PART_WINDOW, key) if shuffles else stream)
    if flow.base.size != step.total:
        raise UsageError(f"split: the dataset had {step.total} rows when it was split and has {flow.base.size} now.")
    return flow.on(Reordered(flow.base, _part_order(step, key) if shuffles else step.members))


def _part_order(step: steps.Part, key: int) -> np.ndarray:
    """Members in a new order, which keeps to the source's blocks if it has them."""
    blocked = [
        s.source
        for s in step.upstream()
        if isinstance(s, steps.Read) and getattr(s.source, "block_bounds", None) is not None
    ]
    if len(blocked) == 1 and (rows := population(blocked[0])).size == step.total:
        order = rows.shuffled(key)[np.arange(step.total)]
        return order[np.isin(order, step.members)]
    return step.members[permutation.shuffled(len(step.members), key)]


def _shuffles(step: steps.Step) -> bool:
    return isinstance(step, steps.Shuffle) or (
        isinstance(step, steps.Read) and bool(step.sampler and step.sampler.shuffles)
    )


@_plan.register
def _repeat(step: steps.Repeat, request: Request) -> Flow:
    def open_pass(number: int) -> Flow:
        flow = _plan(step.inputs[0], request.varied("pass", number) if number else request.reordered())
        # Before a batch, the ranks stride through all the passes together, which keeps them in step.
        return flow if request.batch_follows else flow.with_share_applied()

    first = open_pass(0)

    def base(number: int) -> Any:
        return (open_pass(number) if number else first).base

    if isinstance(first.base, Indexed):
        return first.on(indexed.Repeated(base, first.base.size, step.count))
    return first.on(functools.partial(streams.repeated, base, step.count))


@_plan.register
def _filter(step: steps.Filter, request: Request) -> Flow:
    inner = request.reordered(needed=request.needed.union(step.reads), batch_follows=False, counting=False)
    flow = _plan(step.inputs[0], inner).with_share_applied()
    # Stages that the predicate does not depend on stay put off, so they run only on the rows that it keeps.
    flow = flow.with_stages_run(step.reads)
    return flow.on(functools.partial(streams.filtered, flow.stream, step))


@_plan.register
def _batch(step: steps.Batch, request: Request) -> Flow:
    names = tuple(name for name in step.columns if name in request.needed)
    needed = request.needed
    if not needed.isdisjoint(step.writes):
        needed = needed.difference(step.writes).union(step.reads)
    flow = _plan(step.inputs[0], request.reordered(needed=needed, encoded=frozenset(), batch_follows=True))
    if flow.is_grouped:
        flow = flow.with_stages_run()
    share = flow.share or cuts.Share()
    if not isinstance(flow.base, Indexed) or (callable(step.size) and is_endless(flow.base.size)):
        grouped = flow.on(functools.partial(streams.grouped, flow.stream, step, share))
    else:
        bounds = _bounds(step, request, flow.base.size, share.world)
        grouped = flow.on(indexed.Grouped(flow.base, bounds, share, request.first_batch))
        if not flow.sharded and not flow.batched:
            grouped = replace(grouped, reached=lambda count: int(bounds[np.array([min(count, len(bounds) - 1)])][0]))
    return replace(grouped, share=None, sharded=flow.sharded or share.world > 1, batched=True).then(Stack(step, names))


def _bounds(step: steps.Batch, request: Request, end: int, world: int) -> Order:
    if not callable(step.size):
        return cuts.Cuts(request.start, end, step.size, world, step.drop_remainder)
    bounds = [request.start]
    while bounds[-1] < end:
        size = batch_size_at(step.size, request.first_batch + len(bounds) - 1, request.epoch)
        if not (span := cuts.next_span(end - bounds[-1], size, world, step.drop_remainder)):
            break
        bounds.append(bounds[-1] + span)
    return np.array(bounds)


@_plan.register
def _zip(step: steps.Zip, request: Request) -> Flow:
    # The branches share their order, so that sources of equal length stay paired, but not their draws.
    requests = [
        request.reordered(
            needed=request.needed & set(part.columns), draws_key=random.derive(request.draws_key, "zip", n)
        )
        for n, part in enumerate(step.inputs)
    ]
    return _joined(step, requests, True, indexed.Zipped, streams.zipped)


@_plan.register
def _concat(step: steps.Concat, request: Request) -> Flow:
    requests = [request.varied("concat", number) for number in range(len(step.inputs))]
    requests = [replace(part, source_order=request.source_order) for part in requests]
    return _joined(step, requests, request.batch_follows, indexed.Concatenated, streams.concatenated)


def _joined(step: steps.Step, requests: Sequence[Request], share_later: bool, by_index: Any, as_stream: Any) -> Flow:
    flows = [_plan(part, request) for part, request in zip(step.inputs, requests, strict=True)]
    if not share_later or len({flow.share for flow in flows}) > 1:
        flows = [flow.with_share_applied() for flow in flows]
    if not requests[0].cache:
        flows = [flow.with_only(sorted(request.needed)) for flow, request in zip(flows, requests, strict=True)]
    bases = [flow.base for flow in flows]
    indexable = all(isinstance(base, Indexed) for base in bases)
    return Flow(
        by_index(bases) if indexable else functools.partial(as_stream, [flow.stream for flow in flows]),
        share=flows[0].share,
        sharded=any(flow.sharded for flow in flows),
        batched=all(flow.batched for flow in flows),
        earlier=tuple(stage for flow in flows for stage in flow.earlier),
    )
