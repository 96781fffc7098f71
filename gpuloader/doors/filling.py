"""Running requests: ahead of their consumer on a `Loader`'s threads and device, or here and now on the host."""

import functools
import itertools
import os
import queue
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuloader.backends import open_backend
from gpuloader.core.column import Column
from gpuloader.datasets.readable import Readable
from gpuloader.doors import requests
from gpuloader.doors.requests import COLUMNS, Request
from gpuloader.ops.base import Op
from gpuloader.order.epochs import Position
from gpuloader.pipeline.chain import steps
from gpuloader.pipeline.loading.delivery import Delivery, Form
from gpuloader.pipeline.loading.loader import Loader
from gpuloader.pipeline.planning.flow import Flow
from gpuloader.pipeline.running.batching import Stack
from gpuloader.pipeline.running.chunk import Chunk
from gpuloader.pipeline.running.run import Job, Run, Runtime
from gpuloader.pipeline.running.stages import Stage

_POLL_SECONDS = 0.02
_HOST_MEMORY_LIMIT = 512 << 20  # each worker keeps up to this much for reuse
_BATCH = steps.Batch((), COLUMNS, 1, False, {})


class Filler(Loader):
    """A loader whose elements are the requests that it is given while it runs."""

    def __init__(self, **options: Any) -> None:
        super().__init__(Readable(steps.Step((), COLUMNS)), **options)

    def begin(self) -> "Feed":
        self._coming: queue.SimpleQueue[Request] = queue.SimpleQueue()
        try:
            return Feed(self._coming, self._begin())
        finally:
            del self._coming

    def passes(self) -> list[str]:
        """What has run so far."""
        explained = self._session.runtime.explained.copy() if self._session else {}
        return [line.partition(": ")[2] for key, lines in explained.items() if key is not _BATCH for line in lines]

    def _plan(self, position: Position, drawn: Any = None) -> Flow:
        fill = _Fill((self._finish,) if self._finish else (), self._skipped is not None)
        return Flow(functools.partial(_arriving, self._coming), (fill,), batched=True)


class Feed:
    """One loop. `take` gives the requests' results, or raises their errors, in the order in which they were `put`."""

    def __init__(self, coming: "queue.SimpleQueue[Request]", loop: Any) -> None:
        self.put, self._loop = coming.put, loop

    def take(self) -> Any:
        return self._loop.next()[0]


def _arriving(coming: "queue.SimpleQueue[Request]", run: Run) -> Iterator[Chunk]:
    """All that have come, in runs that take the same routes: joining the results of several costs a copy."""
    while not run.stopped:
        try:
            arrived = [coming.get(timeout=_POLL_SECONDS)]
        except queue.Empty:
            continue
        arrived += [coming.get() for _ in range(coming.qsize())]
        for _, alike in itertools.groupby(arrived, lambda request: [part.route for part in request.parts]):
            column = Column.from_objects(list(alike))
            yield Chunk({"request": column}, np.zeros(len(column), np.uint64), column.offsets)


@dataclass(frozen=True)
class _Fill(Stage):
    last_ops: tuple[Op, ...]
    skips: bool

    def __call__(self, chunk: Chunk, job: Job) -> Chunk:
        listed: list[Request] = chunk.columns["request"].rows()
        own = Job(Run(job.run.runtime, 0), job.workspace)  # a run remembers its sources, and these last for one chunk
        rows = requests.make(listed, own, self.last_ops)
        sizes = np.array(list(map(len, listed)))
        if self.skips and rows.errors is not None:
            rows = rows.take(np.concatenate(list(map(functools.partial(_standing_in, rows), listed, sizes.cumsum()))))
        job.staged_bytes += own.staged_bytes
        return Stack(_BATCH, COLUMNS)(replace(rows, sizes=sizes, numbers=np.arange(len(sizes))), own)


def _standing_in(chunk: Chunk, request: Request, end: int) -> np.ndarray:
    """The request's rows, with another of them in the place of each damaged one."""
    assert chunk.errors is not None
    rows = np.arange(end - len(request), end)
    errors = enumerate(chunk.errors[rows])
    request.damaged = {
        place: requests.described(error) for place, error in errors if error and requests.is_damage(error)
    }
    if len(others := np.delete(rows, list(request.damaged))):
        rows[list(request.damaged)] = others[0]
    return rows


@functools.lru_cache(1)
def _host_runtime(pid: int) -> Runtime:
    return Runtime(open_backend("cpu", memory_limit=_HOST_MEMORY_LIMIT))


def fill_now(request: Request) -> list[Any]:
    """Each row as a NumPy array, or its error."""
    with Run(_host_runtime(os.getpid()), 0).job() as job:
        delivery = Delivery(requests.make([request], job), Form(COLUMNS), job)
    arrays = delivery.rows()
    return [delivery.failed.get(row) or next(arrays)[0].asnumpy() for row in range(len(request))]
