"""A plan under construction: something to read, and the work on its rows that has been put off.

Work on rows commutes with choosing and ordering rows, so it is put off for as long as possible. Then it runs only
on the rows that are delivered, on several threads, and neighbouring maps fuse.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from gpuloader.ops.delivery import ForDelivery
from gpuloader.order.batches import Shard
from gpuloader.order.samplers import Progression
from gpuloader.pipeline.chain.steps import Following
from gpuloader.pipeline.running import streams
from gpuloader.pipeline.running.batching import Stack
from gpuloader.pipeline.running.indexed import Indexed, Reordered, Staged, is_endless
from gpuloader.pipeline.running.maps import Ops
from gpuloader.pipeline.running.stages import Rename, Stage
from gpuloader.pipeline.running.streams import Stream


@dataclass(frozen=True)
class Flow:
    base: Indexed | Stream
    stages: tuple[Stage, ...] = ()
    shard: Shard | None = None  # a shard that is put off too, so that later shuffles act on the order of all ranks
    sharded: bool = False  # whether a shard has been applied
    batched: bool = False  # whether the elements are batches, or will be
    grain: int = 1  # a chunk of a multiple of so many elements does no work twice
    # From a number of delivered elements to the position reached in the order of all ranks, where there is one.
    reached: Callable[[int], int] | None = None

    @property
    def stream(self) -> Stream:
        """`base`, read from its start."""
        return functools.partial(streams.staged, self.base, ()) if isinstance(self.base, Indexed) else self.base

    @property
    def is_grouped(self) -> bool:
        return any(isinstance(stage, Stack) for stage in self.stages)

    def on(self, base: Indexed | Stream) -> "Flow":
        """After a step that chooses or orders elements."""
        return replace(self, base=base, reached=None)

    def with_shard_applied(self, start: int = 0, in_step: bool = False) -> "Flow":
        """With `in_step`, batches that do not divide among the ranks are an error."""
        shard, flow, in_step = self.shard or Shard(), self, in_step and self.batched
        if isinstance(self.base, Indexed):
            size = self.base.size
            if in_step and not is_endless(size):
                streams.check_batches_divide(size, shard)
            if start or shard.world > 1:
                mine = Progression(int(shard.first(start)), int(shard.count(start, size)), shard.world)
                flow = self.on(Reordered(self.base, mine))
            if not self.sharded and not self.batched:
                flow = replace(flow, reached=lambda count: min(start + count * shard.world, size))
        elif shard.world > 1:
            flow = self.on(functools.partial(streams.strided, self.base, shard, in_step))
        return replace(flow, shard=None, sharded=self.sharded or shard.world > 1)

    def with_stages_run(self, names: Iterable[str] | None = None) -> "Flow":
        """With the stages that these columns depend on, or all, inside `base`."""
        now, later = tuple[Stage, ...](), tuple[Stage, ...]()
        for stage in reversed(self.stages):
            if stage.touches(names):
                now, names = (
                    (stage, *now),
                    None if names is None or stage.columns is None else stage.columns.union(names),
                )
            else:
                later = (stage, *later)
        if not now:
            return self
        base = (
            Staged(self.base, now)
            if isinstance(self.base, Indexed)
            else functools.partial(streams.staged, self.base, now)
        )
        return replace(self, base=base, stages=later)

    def with_only(self, names: Sequence[str]) -> "Flow":
        """With nothing put off but the shard, and just these columns: ready to be joined with another."""
        return self.then(Rename({name: name for name in names})).with_stages_run()

    def then(self, stage: Stage) -> "Flow":
        return replace(self, stages=fused(self.stages, stage))


def fused(stages: tuple[Stage, ...], stage: Stage) -> tuple[Stage, ...]:
    """`stages` and then `stage`, which joins the ops before it where that gives the same result."""
    if not isinstance(stage, Ops) or stage.columns is None:
        return (*stages, stage)
    reads, writes = stage.reads + stage.following.reads, stage.writes + stage.following.writes
    for index in reversed(range(len(stages))):
        before, head, tail = stages[index], stages[:index], stages[index + 1 :]
        if isinstance(before, Stack) and before.is_plain and stage.on_batches and not tail:
            names = tuple(name for name in before.names if name not in reads) + writes
            return (*fused(head, replace(stage, on_batches=False)), replace(before, names=names))
        if (
            isinstance(before, Ops)
            and _continues(before, stage)
            and not any(each.touches(stage.columns) for each in tail)
        ):
            return (*head, replace(before, ops=before.ops + stage.ops, writes=stage.writes), *tail)
        if before.touches(stage.columns):
            break
    return (*stages, stage)


def _continues(before: Ops, stage: Ops) -> bool:
    alike = before.is_last and (before.writes, before.on_batches) == (stage.reads, stage.on_batches)
    if not alike or len(stage.reads) != len(stage.writes) or stage.masks not in (None, before.masks):
        return False
    if all(isinstance(op, ForDelivery) for _, op in stage.ops):  # it moves nothing
        return True
    if stage.masks is None and set(before.masks or ()) == set(before.reads):  # only the later map changes masks' values
        return False
    return before.following == stage.following and (before.reads == stage.reads or stage.following == Following())
