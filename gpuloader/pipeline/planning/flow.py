"""A plan under construction: something to read, and the work on its rows that has been put off.

Work on rows commutes with choosing and ordering rows, so it is put off for as long as possible. Then it runs only
on the rows that are delivered, on several threads, and neighbouring maps fuse.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from gpuloader.order.cuts import Share
from gpuloader.order.samplers import Progression
from gpuloader.pipeline.running import streams
from gpuloader.pipeline.running.batching import Stack
from gpuloader.pipeline.running.indexed import Indexed, Reordered, Staged
from gpuloader.pipeline.running.stages import Ops, Rename, Stage
from gpuloader.pipeline.running.streams import Stream


@dataclass(frozen=True)
class Flow:
    base: Indexed | Stream
    stages: tuple[Stage, ...] = ()
    share: Share | None = None  # a shard that is put off too, so that later shuffles act on the order of all ranks
    sharded: bool = False  # whether a shard has been applied
    batched: bool = False  # whether the elements are batches, or will be
    earlier: tuple[Stage, ...] = ()  # stages inside `base`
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

    def with_share_applied(self, start: int = 0) -> "Flow":
        share, flow = self.share or Share(), self
        if isinstance(self.base, Indexed):
            size = self.base.size
            if start or share.world > 1:
                mine = Progression(int(share.first(start)), int(share.count(start, size)), share.world)
                flow = self.on(Reordered(self.base, mine))
            if not self.sharded and not self.batched:
                flow = replace(flow, reached=lambda count: min(start + count * share.world, size))
        elif share.world > 1:
            flow = self.on(functools.partial(streams.strided, self.base, share))
        return replace(flow, share=None, sharded=self.sharded or share.world > 1)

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
        return replace(self, base=base, stages=later, earlier=self.earlier + now)

    def with_only(self, names: Sequence[str]) -> "Flow":
        """With nothing put off but the shard, and just these columns: ready to be joined with another."""
        return self.then(Rename({name: name for name in names})).with_stages_run()

    def then(self, stage: Stage) -> "Flow":
        return replace(self, stages=fused(self.stages, stage))


def fused(stages: tuple[Stage, ...], stage: Stage) -> tuple[Stage, ...]:
    """`stages` and then `stage`, which joins the ops before it where that gives the same result."""
    if not isinstance(stage, Ops) or not stage.reads or not stage.writes:
        return (*stages, stage)
    for index in reversed(range(len(stages))):
        before, head, tail = stages[index], stages[:index], stages[index + 1 :]
        if isinstance(before, Stack) and before.is_plain and stage.on_batches and not tail:
            names = tuple(name for name in before.names if name not in stage.reads) + stage.writes
            return (*fused(head, replace(stage, on_batches=False)), replace(before, names=names))
        if (
            isinstance(before, Ops)
            and (before.writes, before.masks, before.on_batches) == (stage.reads, stage.masks, stage.on_batches)
            and len(stage.reads) == len(stage.writes)
            and not any(later.touches(stage.reads + stage.writes) for later in tail)
        ):
            return (*head, replace(before, ops=before.ops + stage.ops, writes=stage.writes), *tail)
        if before.touches(stage.reads + stage.writes):
            break
    return (*stages, stage)
