"""From a chain of steps to the flow of one epoch: a base that gives rows, and the stages to run on them.

`_plan` has a function for each kind of step. Each plans its input first, passing a `Request` towards the source, and
then wraps the base (`Flow.on`) or adds a stage (`Flow.then`). Stages and a shard are "put off": they stay in the flow,
unapplied, so that stages run only on the rows that the finished base picks.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuloader.core import random
from gpuloader.core.column import Column
from gpuloader.core.errors import UsageError
from gpuloader.ops.base import Op
from gpuloader.order import permutation
from gpuloader.order.batches import BatchPlan, Shard, out_of_step
from gpuloader.order.epochs import Position
from gpuloader.order.own_samplers import IterableSampler, OwnOrder, Records
from gpuloader.order.samplers import Composed, Order, Progression, Shuffle
from gpuloader.pipeline.chain import classes, leaks, steps
from gpuloader.pipeline.planning import mixing, pairing
from gpuloader.pipeline.planning.flow import Flow, fused
from gpuloader.pipeline.planning.map_stages import map_stages
from gpuloader.pipeline.running import buckets, indexed, streams
from gpuloader.pipeline.running.batching import Stack, sizes_in
from gpuloader.pipeline.running.cache import cache_of
from gpuloader.pipeline.running.chunk import Chunk
from gpuloader.pipeline.running.indexed import Indexed, Reordered, is_endless
from gpuloader.pipeline.running.reading import blocks_of, population, reader
from gpuloader.pipeline.running.run import Run
from gpuloader.pipeline.running.stages import AddNames, Declare, Rename, Stage
from gpuloader.sources.base import StreamSource

_STREAM_PART_WINDOW = 1024  # rows over which a part of a shuffled stream is shuffled again
_MOSAIC_GROUP_ROWS = 12  # where there is no batch to take partners from; the small batch sizes divide it
_MOST_LISTED_POSITIONS = 1 << 28  # a window shuffle lists them, at 8 bytes each; past this it runs as a stream


@dataclass(frozen=True)
class Request:
    """What the steps further down want from a step."""

    last: steps.Step  # of the whole chain
    epoch: int
    order_key: int
    draws_key: int
    needed: frozenset[str]  # other columns are not read or made
    encoded: frozenset[str] = frozenset()  # columns that go straight to a decoder
    start: int = 0  # the position to resume from, in the order of all ranks
    first_batch: int = 0
    one_lane: bool = False  # sources shuffle as they did when version 1 states were saved
    batch_follows: bool = False
    batch_size: int = 0  # of a batch() that follows with nothing between that runs the stages; 0 if there is none
    world: int = 1  # the ranks of a shard that follows
    in_step: bool = True  # False where the steps are bounded further down, by take() or by the loop over a repeat
    leader: steps.Step | None = None  # its order takes the place of all shuffles, since a zip has to keep rows paired
    source_order: bool = False  # ignore the source's own shuffle
    files_in_order: bool = False  # a stream leaves its files unshuffled
    counting: bool = False  # only the number of elements matters, so no order is worked out
    cache: "_CacheRequest | None" = None
    drawn: Mapping[OwnOrder, Records] | None = None  # a loop's, for its state; None for a look at the dataset
    in_split: bool = False
    skips: bool = False  # damaged rows are passed over
    rank: int | None = None  # to plan for in the place of this process's; -1 is the last

    @classmethod
    def of(cls, step: steps.Step, seed: int, start: Position) -> "Request":
        key = random.derive(seed, start.epoch)
        keys = random.derive(key, "order"), random.derive(key, "draws")
        request = cls(step, start.epoch, *keys, frozenset(step.columns))
        first_batch = start.step if start.row else 0
        return replace(request, start=start.row or 0, first_batch=first_batch, one_lane=start.one_lane)

    @property
    def keeps_step(self) -> bool:
        """Whether ranks must make as many steps: in training, which a shuffle anywhere in the chain tells."""
        return self.in_step and self.last.shuffles

    def for_members(self, key: int) -> "Request":
        """For the input of a split, whose order must stay the same in every epoch and release."""
        return self.reordered(order_key=key, source_order=True, one_lane=True, in_split=True)

    def reordered(self, **changes: Any) -> "Request":
        """For the input of a step that changes positions."""
        return replace(self, **{"start": 0, "first_batch": 0, "source_order": False, **changes})

    def varied(self, name: str, number: int) -> "Request":
        return self.reordered(
            order_key=random.derive(self.order_key, name, number), draws_key=random.derive(self.draws_key, name, number)
        )


@dataclass(frozen=True)
class _CacheRequest:
    step: steps.Cache
    encoded: frozenset[str]
    stages: tuple[Stage, ...] = ()  # from the source to the cache
    path: tuple[steps.Step, ...] = ()  # the steps behind them; one source may reach a cache by several


def plan(step: steps.Step, request: Request) -> Flow:
    """The flow of the chain that ends in `step`, with its shard applied."""
    flow = _plan(step, request)
    return flow if flow.reached and not flow.shard else flow.with_shard_applied(request.start, step.shuffles)


@functools.singledispatch
def _plan(step: steps.Step, request: Request) -> Flow:
    raise NotImplementedError(step)


@_plan.register
def _read(step: steps.Read, request: Request) -> Flow:
    source, sampler, cache = step.source, step.sampler, request.cache
    names = [name for name in step.columns if name in request.needed]
    if isinstance(source, StreamSource):
        source = source.unshuffled if request.files_in_order else source
        start = functools.partial(_started, step, source, request)
        return Flow(functools.partial(streams.read, source, start, names, request.order_key, request.draws_key))
    assert sampler is not None
    rows = population(source, request.one_lane)
    order: Order
    if request.counting or (request.source_order and sampler.is_permutation):
        order = Progression(0, sampler.length(rows, request.order_key))
    else:
        order = sampler.order(rows, request.order_key) if request.leader is None else _order_of(request.leader, request)
        for own in sampler.parts():
            if request.drawn and isinstance(own, IterableSampler):
                own.use(request.drawn[own])
    read = reader(source, names)
    if cache:
        read = cache_of(cache.step).reader((step, *cache.path), rows.size, read, cache.stages, sorted(cache.encoded))
    return Flow(
        indexed.Rows(source, read, order, min(len(order), sampler.num_samples or len(order)), request.draws_key)
    )


def _started(step: steps.Read, source: StreamSource, request: Request) -> Iterator[dict[str, Column]]:
    chunks, own = source.chunks(request.order_key), step.own_stream
    if own and request.drawn:
        chunks = own.begun(chunks, request.draws_key, request.drawn[own])
    # The parts of a split, and the ranks, each count on finding the same order.
    return own.tallied(chunks, request.order_key) if own and (request.in_split or request.world > 1) else chunks


@_plan.register
def _cache(step: steps.Cache, request: Request) -> Flow:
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
def _declare(step: steps.Declare, request: Request) -> Flow:
    stage = Declare(step.specs, {name: step.owners[name] for name in step.fields})
    return _with_stages(step, request, lambda batched: [stage])


@_plan.register
def _names(step: steps.Names, request: Request) -> Flow:
    name = step.columns[-1]
    stages: list[Stage] = [AddNames(name)] if name in request.needed else []
    return _with_stages(step, replace(request, needed=request.needed - {name}), lambda batched: stages)


@_plan.register
def _map(step: steps.Map, request: Request) -> Flow:
    reads, writes = step.reads + step.following.reads, step.writes + step.following.writes
    if request.needed.isdisjoint(writes):
        return _plan(step.inputs[0], request)
    encoded = request.encoded.difference(writes)
    if isinstance(first := step.operations[0], Op) and first.decodes:
        encoded = encoded.union(step.reads)
    inner = replace(request, needed=request.needed.difference(writes).union(reads), encoded=encoded)
    return _with_stages(step, inner, lambda batched: list(map_stages(step, batched)))


@_plan.register
def _mosaic(step: steps.Mosaic, request: Request) -> Flow:
    if (
        request.batch_size >= step.operations[0].tiles
        or request.counting
        or request.needed.isdisjoint(step.writes + step.following.writes)
    ):
        return _map(step, request)
    flow = _map(step, replace(request, batch_size=_MOSAIC_GROUP_ROWS))
    if isinstance(flow.base, Indexed):
        world = flow.shard.world if flow.shard else request.world
        base: Any = indexed.InGroups(flow.base, flow.stages, _MOSAIC_GROUP_ROWS, world)
        grain = _MOSAIC_GROUP_ROWS // math.gcd(_MOSAIC_GROUP_ROWS, request.batch_size or 1)
        return replace(flow, base=base, stages=(), grain=grain)
    groups = functools.partial(streams.grouped, flow.base, BatchPlan(_MOSAIC_GROUP_ROWS))
    return replace(flow, base=functools.partial(streams.in_groups, groups, flow.stages), stages=())


@_plan.register
def _shard(step: steps.Shard, request: Request) -> Flow:
    shard = step.found if request.rank is None else replace(step.found, rank=request.rank % step.found.world)
    return replace(_plan(step.inputs[0], request.reordered(world=shard.world)), shard=shard, reached=None)


@_plan.register
def _shuffle(step: steps.Shuffle, request: Request) -> Flow:
    size, level = step.buffer_size, step.level
    if level and request.one_lane:
        size, level = steps.FEWEST_WINDOW_ROWS, None
    flow = _plan(step.inputs[0], request.reordered(files_in_order=level is Shuffle.INFILE))
    if request.counting or request.leader or level is Shuffle.FILES:
        return flow
    key = _shuffle_key(step, request)
    if level is Shuffle.INFILE:
        return flow.on(functools.partial(streams.each_file_shuffled, flow.stream, size, key))
    if isinstance(flow.base, Indexed) and flow.base.size <= max(_MOST_LISTED_POSITIONS, size):
        return flow.on(Reordered(flow.base, permutation.window_shuffle(flow.base.size, size, key)))
    return flow.on(functools.partial(streams.shuffled, flow.stream, size, key))


def _shuffle_key(step: steps.Shuffle, request: Request) -> int:
    return random.derive(request.order_key, "shuffle", step.number)


@_plan.register(steps.Skip)
@_plan.register(steps.Take)
def _slice(step: steps.Skip | steps.Take, request: Request) -> Flow:
    flow = _plan(step.inputs[0], request.reordered(in_step=request.in_step and isinstance(step, steps.Skip)))
    count = step.count * (flow.shard.world if flow.shard else 1)
    start, end = (count, None) if isinstance(step, steps.Skip) else (0, count)
    if isinstance(flow.base, Indexed):
        return flow.on(Reordered(flow.base, Progression(start, len(range(flow.base.size)[start:end]))))
    return flow.on(functools.partial(streams.between, flow.base, start, end))


@_plan.register
def _split(step: steps.Split, request: Request) -> Flow:
    flow = _plan(step.inputs[0], request.for_members(step.key))
    key = random.derive(request.order_key, "part")
    shuffles = not request.counting and step.shuffles
    if not isinstance(flow.base, Indexed):
        stream = functools.partial(streams.members, flow.base, step)
        window = _STREAM_PART_WINDOW if request.one_lane else _part_window(step)
        return flow.on(functools.partial(streams.shuffled, stream, window, key) if shuffles else stream)
    if flow.base.size != step.total:
        raise UsageError(f"split: the dataset had {step.total} rows when it was split and has {flow.base.size} now.")
    return flow.on(Reordered(flow.base, _part_order(step, key, request.one_lane) if shuffles else step.members))


def _part_window(step: steps.Split) -> int:
    """Members are chosen in an order that never changes, so the part makes up for its source's own wide window."""
    own = [each for each in step.upstream() if isinstance(each, steps.Shuffle) and each.level is Shuffle.GLOBAL]
    return max([_STREAM_PART_WINDOW, *(each.buffer_size for each in own)])


def _part_order(step: steps.Split, key: int, one_lane: bool) -> Order:
    """Members in a new order, which keeps to the source's blocks if it has them."""
    blocked = [found for read in step.reads_of_sources() if (found := blocks_of(read.source))]
    if len(blocked) == 1 and blocked[0].bounds[-1] == step.total:
        return blocked[0].shuffled(key, one_lane, step.members)
    return step.members[permutation.shuffled(len(step.members), key)]


@_plan.register
def _repeat(step: steps.Repeat, request: Request) -> Flow:
    request = replace(request, in_step=request.in_step and step.count is not None)

    def open_repetition(number: int) -> Flow:
        flow = _plan(step.inputs[0], request.varied("pass", number) if number else request.reordered())
        # Before a batch, the ranks stride through all the repetitions together, which keeps them in step.
        return flow if request.batch_follows else flow.with_shard_applied(0, request.keeps_step)

    first = open_repetition(0)

    def base(number: int) -> Any:
        return (open_repetition(number) if number else first).base

    if isinstance(first.base, Indexed):
        return first.on(indexed.Repeated(base, first.base.size, step.count))
    return first.on(functools.partial(streams.repeated, base, step.count))


@_plan.register
def _filter(step: steps.Filter, request: Request) -> Flow:
    inner = request.reordered(
        needed=request.needed.union(step.reads), batch_follows=False, batch_size=0, counting=False
    )
    flow = _plan(step.inputs[0], inner).with_shard_applied()
    if flow.sharded and request.keeps_step and not step.never_ends:
        raise out_of_step("filter: it comes after the shard", "Filter first and then call shard(), not num_shards=.")
    # Stages that the predicate does not depend on stay put off, so they run only on the rows that it keeps.
    flow = flow.with_stages_run(step.reads)
    return flow.on(functools.partial(streams.filtered, flow.stream, step))


@_plan.register
def _batch(step: steps.Batch, request: Request) -> Flow:
    needed = request.needed
    if not needed.isdisjoint(step.writes):
        needed = needed.difference(step.writes).union(step.reads)
    size = 0 if callable(step.size) else step.size
    flow = _to_be_batched(step, request, needed=needed, batch_size=size)
    batches = BatchPlan(
        sizes_in(request.epoch, step.size), step.drop_remainder, flow.shard or Shard(), request.keeps_step
    )
    if not isinstance(flow.base, Indexed) or (callable(step.size) and is_endless(flow.base.size)):
        grouped = flow.on(functools.partial(streams.grouped, flow.stream, batches))
    else:
        bounds = batches.bounds(request.start, flow.base.size, request.first_batch)
        grouped = flow.on(indexed.Grouped(flow.base, batches, bounds, request.first_batch))
        if flow.sharded and not is_endless(flow.base.size):
            _check_equal_steps(step, request)
        if not flow.sharded and not flow.batched:
            grouped = replace(grouped, reached=lambda count: int(bounds[np.array([min(count, len(bounds) - 1)])][0]))
    return _stacked(step, request, grouped)


def _check_equal_steps(step: steps.Batch, request: Request) -> None:
    """For a shard that was applied before the batches could even it out. The first rank has most, the last fewest."""
    if request.keeps_step and len({_size_of(replace(request, rank=rank), step) for rank in (0, -1)}) > 1:
        raise out_of_step("batch: a shard is joined with a dataset that has none", "Join first, and then call shard().")


@_plan.register
def _bucketed(step: steps.Bucketed, request: Request) -> Flow:
    flow = _to_be_batched(step, request, needed=request.needed.union(step.measured), batch_size=0, counting=False)
    if flow.sharded and request.keeps_step and not step.never_ends:
        raise out_of_step("bucket_batch_by_length: each rank has other rows by now", "Call shard() just before it.")
    plans = [BatchPlan(size, step.drop_remainder, flow.shard or Shard(), request.keeps_step) for size in step.sizes]
    # Stages that the lengths do not depend on stay put off, so they run only on this rank's rows.
    flow = flow.with_stages_run(step.measured)
    return _stacked(step, request, flow.on(functools.partial(buckets.bucketed, flow.stream, step, plans)))


def _to_be_batched(step: steps.Batch, request: Request, **changes: Any) -> Flow:
    flow = _plan(step.inputs[0], request.reordered(encoded=frozenset(), batch_follows=True, **changes))
    return flow.with_stages_run() if flow.is_grouped else flow


def _stacked(step: steps.Batch, request: Request, groups: Flow) -> Flow:
    """The groups hold this rank's rows only."""
    sharded = groups.sharded or (groups.shard or Shard()).world > 1
    names = tuple(name for name in step.columns if name in request.needed)
    return replace(groups, shard=None, sharded=sharded, batched=True).then(Stack(step, names))


@_plan.register
def _zip(step: steps.Zip, request: Request) -> Flow:
    # The inputs have one key for their orders, so that those that shuffle alike stay paired, but not for their draws.
    size_of, paired = functools.partial(_size_of, request), step.paired and not request.counting
    if paired and (leader := pairing.leader(step.inputs)) and pairing.differ(step.inputs, size_of):
        request = replace(request, leader=leader)
    requests = [
        request.reordered(
            needed=request.needed & set(each.columns), draws_key=random.derive(request.draws_key, "zip", number)
        )
        for number, each in enumerate(step.inputs)
    ]
    if not (step.paired or request.one_lane):  # or equally long ones would meet the same rows in every epoch
        requests[1:] = [each.varied("unpaired", number) for number, each in enumerate(requests[1:])]
    if_skipped = pairing.checked_for_skipping(step, size_of) if paired and request.skips else None
    flows = _planned(step.inputs, requests)  # users' samplers have now drawn their orders
    error = pairing.checked(step, size_of, request.leader is not None) if paired else None
    return _joined(flows, requests, True, indexed.Zipped, functools.partial(streams.zipped, error, if_skipped))


def _size_of(request: Request, step: steps.Step) -> int | None:
    base = _plan(step, request.reordered(needed=frozenset(), counting=True, in_step=False, cache=None)).base
    return base.size if isinstance(base, Indexed) else None


def _order_of(last: steps.Step, request: Request) -> Order:
    """The source's rows as the shuffles of a `pairing.leader` leave them."""
    read, *later = last.upstream()
    assert isinstance(read, steps.Read) and read.sampler is not None
    order = read.sampler.order(population(read.source, request.one_lane), request.order_key)
    for step in later:
        if isinstance(step, steps.Shuffle):
            order = Composed(
                order, permutation.window_shuffle(len(order), step.buffer_size, _shuffle_key(step, request))
            )
    return order


@_plan.register
def _concat(step: steps.Concat, request: Request) -> Flow:
    classes.check_numbered_alike(step, request.needed)
    leaks.check_shards_are_no_folds(step)
    if request.last.shuffles and step.shards_among_ranks() and not all(each.has(steps.Shard) for each in step.inputs):
        raise UsageError(
            f"{step.method}: only some of the datasets are sharded, so every rank would train on all rows of the "
            "others. Join them first, and then call shard(). If that is meant, say so with shard(1, 0) on those."
        )
    requests = [request.varied("concat", number) for number in range(len(step.inputs))]
    requests = [replace(each, source_order=request.source_order) for each in requests]
    turns = list(range(len(requests)))
    if isinstance(step, steps.FlatMap) and step.shuffles_inputs and not request.source_order:
        turns = permutation.shuffled(len(turns), random.derive(request.order_key, "inputs")).tolist()

    def by_index(bases: Sequence[Indexed]) -> Indexed:
        return indexed.concatenated(step.method, [bases[number] for number in turns])

    def as_stream(inputs: Sequence[streams.Stream], run: Run) -> Iterator[Chunk]:
        return streams.concatenated(step.method, [inputs[number] for number in turns], run)

    return _joined(_planned(step.levelled_inputs, requests), requests, request.batch_follows, by_index, as_stream)


@_plan.register
def _mix(step: steps.Mix, request: Request) -> Flow:
    classes.check_numbered_alike(step, request.needed)
    leaks.check_shards_are_no_folds(step)
    # As before a batch, the inputs leave their shards put off, so that the ranks stride through one mix.
    request = replace(request, batch_follows=True, batch_size=0)

    def passes(number: int, count: int) -> Flow:
        varied = request.varied("mix", number).varied("pass", count)
        return _ready_to_join(_plan(step.levelled_inputs[number], varied), request)

    return mixing.mixed(step, [functools.partial(passes, number) for number in range(len(step.inputs))])


def _ready_to_join(flow: Flow, request: Request) -> Flow:
    return flow if request.cache else flow.with_only(sorted(request.needed))


def _planned(inputs: Sequence[steps.Step], requests: Sequence[Request]) -> list[Flow]:
    return [_plan(each, replace(request, batch_size=0)) for each, request in zip(inputs, requests, strict=True)]


def _joined(flows: list[Flow], requests: Sequence[Request], shard_later: bool, by_index: Any, as_stream: Any) -> Flow:
    if not shard_later or len({flow.shard for flow in flows}) > 1:
        in_step = requests[0].keeps_step
        flows = [flow.with_shard_applied(0, in_step) for flow in flows]
    flows = list(map(_ready_to_join, flows, requests))
    bases = [flow.base for flow in flows]
    indexable = all(isinstance(base, Indexed) for base in bases)
    return Flow(
        by_index(bases) if indexable else functools.partial(as_stream, [flow.stream for flow in flows]),
        shard=flows[0].shard,
        sharded=any(flow.sharded for flow in flows),
        batched=all(flow.batched for flow in flows),
    )
