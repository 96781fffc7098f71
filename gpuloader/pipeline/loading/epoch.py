"""One pass of a loader, as the consumer's thread sees it."""

import contextvars
import functools
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from gpuloader.backends.base import Backend
from gpuloader.core import threads
from gpuloader.pipeline.chain import steps
from gpuloader.pipeline.loading.delivery import Delivery, Form
from gpuloader.pipeline.loading.prefetch import Prefetcher
from gpuloader.pipeline.loading.state import Position
from gpuloader.pipeline.planning.flow import Flow
from gpuloader.pipeline.running import streams
from gpuloader.pipeline.running.chunk_size import DEVICE_CHUNK_BYTES, HOST_CHUNK_BYTES, ChunkSizer
from gpuloader.pipeline.running.indexed import Indexed
from gpuloader.pipeline.running.run import Run

# Chunks in the making at once. Each spreads its rows over all cores; the others fill the gaps between its stages.
_HOST_THREADS, _DEVICE_THREADS = 2, 3
_ROWS_PER_WORKER = 4
_NO_ROWS: Iterator[Any] = iter(())
_CHUNKS_IN_MEMORY_LIMIT = 16


@dataclass(frozen=True)
class Tuning:
    threads: int | None
    prefetch: int
    memory_limit: int | None


class Progress:
    """How far a pass has come. The loader keeps it for `state_dict`, without keeping the pass running."""

    def __init__(self, start: Position, flow: Flow) -> None:
        self.start, self.sharded, self._reached = start, flow.sharded, flow.reached
        self.first = 0 if flow.reached else start.step  # the plan's own number for the first element
        self._size = flow.base.size if isinstance(flow.base, Indexed) else None
        self.done = 0
        self.running, self.ended = True, False

    @property
    def may_be_a_peek(self) -> bool:
        """A look at one batch, which often only one rank takes, must not move that rank to the next epoch."""
        return self.sharded and not (self.start.step and self.first + 1 == self._size)

    def position(self) -> Position:
        if self.ended:
            return Position(self.start.epoch + 1)
        if not self.done:
            return self.start
        step = self.start.step + self.done
        if not self._reached:
            return Position(self.start.epoch, step, None, self.first + self.done == self._size)
        # Finished for all ranks, since others may have a row more than this one.
        row = self._reached(self.done)
        return Position(self.start.epoch, step, row, row == self._reached(self.done + 1))


class Epoch:
    """An iterator that can go on after raising the error of a batch."""

    def __init__(self, begin: Callable[[], "Pass"]) -> None:
        self._begin = begin
        self._pass: Pass | None = None

    def __iter__(self) -> "Epoch":
        return self

    def __next__(self) -> Any:
        if self._pass is not None:
            return self._pass.next()
        self._pass = self._begin()
        try:
            return self._pass.next()
        except StopIteration:
            if not self._pass.may_be_over:
                raise
        self._pass = self._begin()
        return self._pass.next()


class Pass:
    # A stream's state cannot say that it was saved after the last batch; finding nothing left says so.
    may_be_over = False

    def __init__(
        self,
        step: steps.Step,
        flow: Flow,
        run: Run,
        form: Form,
        tuning: Tuning,
        progress: Progress,
        count: Callable[[], None],
    ) -> None:
        self._run, self._framework, self._progress, self._stats = run, form.framework, progress, run.runtime.stats
        self._count, self._calls_until_counted = count, 1 + progress.may_be_a_peek
        self._fates: deque[Any] = deque()
        self._rows: Iterator[Any] = _NO_ROWS
        self._claim: Callable[[str | None], None] = _nothing
        self._seen = 0
        self._over = False
        self._clock = time.perf_counter()
        context = contextvars.copy_context()
        context.run(threads.limit.set, tuning.threads)
        self.prefetcher = context.run(_start, step, flow, run, form, tuning, progress.first)
        self._stop = weakref.finalize(self, _stop, self.prefetcher, progress)

    def next(self) -> Any:
        if self._calls_until_counted:
            self._calls_until_counted -= 1
            if not self._calls_until_counted:
                self._count()
        while True:
            if not self._fates:
                self._receive()
            fate = self._fates.popleft()
            self._seen += 1
            if fate is True:
                self._claim(self._framework)
                self._progress.done = self._seen
                self._stats.batches += 1
                row = next(self._rows)
                if not self._fates:
                    self._claim, self._rows = _nothing, _NO_ROWS  # the output's memory is now the user's alone
                return row
            if fate is not False:
                raise fate

    def _receive(self) -> None:
        if self._over:
            raise StopIteration
        self._claim, self._rows = _nothing, _NO_ROWS
        try:
            with self._stats.timing("waiting"):
                delivery = self.prefetcher.take()
        except Exception:
            self._end()
            raise
        finally:
            now = time.perf_counter()
            self._stats.add_seconds("elapsed", now - self._clock)
            self._clock = now
        if delivery is None:
            self._end()
            self._progress.ended = True
            if self._calls_until_counted:
                self._calls_until_counted = 0
                self._count()
            if not self._progress.start.step:  # the rest of an epoch may be too few rows to judge by
                self._run.finish()
            raise StopIteration
        self._claim = delivery.output.claim
        self._claim(self._framework)
        self._rows, self._fates = delivery.rows(), deque(delivery.fates)

    def _end(self) -> None:
        self._over = True
        self._stop()


def _stop(prefetcher: Prefetcher, progress: Progress) -> None:
    progress.running = False
    prefetcher.stop()


def _nothing(framework: str | None) -> None:
    pass


def _new_sizer(backend: Backend, workers: list[int], prefetch: int) -> ChunkSizer:
    room_bytes = backend.memory_limit // max(_CHUNKS_IN_MEMORY_LIMIT, 2 * prefetch)
    sizes = HOST_CHUNK_BYTES if backend.device == "cpu" else DEVICE_CHUNK_BYTES
    # A user's code may sleep, so it is paced by the wall clock; ours would be misjudged by waits for the GIL.
    clock = time.perf_counter if workers else time.thread_time
    most = max(workers, default=1)
    return ChunkSizer(clock, [min(size, room_bytes) for size in sizes], _ROWS_PER_WORKER * most if most > 1 else 1)


def _start(step: steps.Step, flow: Flow, run: Run, form: Form, tuning: Tuning, first: int) -> Prefetcher:
    runtime = run.runtime
    on_device = runtime.backend.device != "cpu"
    workers = [count for before in step.upstream() for count in before.user_workers()]
    sizer = runtime.sizer = runtime.sizer or _new_sizer(runtime.backend, workers, tuning.prefetch)

    def make(task: streams.Task) -> Delivery:
        with threads.occupying(), run.job() as job:
            return Delivery(sizer.run(task, flow.stages, job), form, flow.sharded, job)

    count = 1 if 1 in workers else min(_DEVICE_THREADS if on_device else _HOST_THREADS, threads.available())
    on_stop = functools.partial(setattr, run, "stopped", True)
    return Prefetcher(streams.tasks(flow.base, first, sizer, run), make, count, tuning.prefetch, on_stop)
