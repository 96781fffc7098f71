"""Questions about a dataset that are answered in the caller's thread and count as no epoch."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from gpuloader.backends import open_backend
from gpuloader.core import random
from gpuloader.core.settings import settings
from gpuloader.order import ranks
from gpuloader.order.epochs import Position
from gpuloader.pipeline.chain import steps
from gpuloader.pipeline.loading.delivery import Form, one_element
from gpuloader.pipeline.planning.planner import Request, plan
from gpuloader.pipeline.running import streams
from gpuloader.pipeline.running.chunk import Chunk
from gpuloader.pipeline.running.indexed import Indexed, is_endless
from gpuloader.pipeline.running.run import Run, Runtime


@contextmanager
def _running(device: str | None, epoch: int) -> Iterator[Run]:
    runtime = Runtime(open_backend(device))
    try:
        yield Run(runtime, epoch)
    finally:
        runtime.stop_workers()
        runtime.backend.close()


def chunks(
    step: steps.Step, request: Request, names: Sequence[str], device: str | None = "cpu"
) -> Generator[Chunk, None, None]:
    """These columns of a whole epoch, on the host."""
    flow = plan(step, replace(request, needed=frozenset(names)))
    with _running(device, request.epoch) as run:
        yield from streams.staged(flow.base, flow.stages, run)


def good_chunks(step: steps.Step, request: Request, names: Sequence[str]) -> Generator[Chunk, None, None]:
    """`chunks`, raising the first error among their rows when it is reached."""
    # Both devices give the same values, but a batched function may be written for one's arrays.
    on_device = any(isinstance(before, steps.Map) and before.batched for before in step.upstream())
    with closing(chunks(step, request, names, settings.device if on_device else "cpu")) as found:
        for chunk in found:
            if chunk.errors is not None and chunk.failed.any():
                first = int(chunk.failed.argmax())
                if first:
                    yield chunk.take(np.arange(first))
                raise chunk.errors[first]
            yield chunk


def count(step: steps.Step, request: Request, device: str | None = "cpu") -> int:
    """The elements in an epoch. A stream or a filter is read through, making only what the filter reads."""
    if step.never_ends:
        raise TypeError("This dataset repeats without end, so it has no length. Give repeat() a count, or add take().")
    request = replace(request, needed=frozenset(), counting=True)
    base = plan(step, request).base
    return base.size if isinstance(base, Indexed) else sum(map(len, chunks(step, request, (), device)))


def length(step: steps.Step, seed: int, epoch: int, device: str | None = "cpu") -> int:
    """`count`, remembered where it takes reading."""
    request = Request.of(step, seed, Position(epoch))
    if not step.takes_counting:
        return count(step, request)
    shard = ranks.current_shard()
    if shard not in step.counted:
        step.counted[shard] = count(step, request, device)
    return step.counted[shard]


class RandomAccess:
    """Single elements, by their position in the first epoch, with new random draws on each call."""

    def __init__(self, step: steps.Step, seed: int, device: str | None) -> None:
        self._form, self._flow = Form(step.columns), plan(step, Request.of(step, seed, Position(0)))
        if not isinstance(self._flow.base, Indexed):
            raise TypeError(
                "A stream, or a filtered or bucketed dataset, cannot be indexed. Iterate it, or use skip() and take()."
            )
        self._base = self._flow.base
        self._runtime = Runtime(open_backend(device))

    def __getitem__(self, index: int) -> Any:
        size = self._base.size
        if not (0 if is_endless(size) else -size) <= index < size:
            raise IndexError(f"There is no element {index} in a dataset of {size}.")
        run = Run(self._runtime, 0, direct_key=random.next_direct_key())
        return one_element(streams.Task(self._base.fetch, np.array([index % size])), self._flow.stages, self._form, run)
