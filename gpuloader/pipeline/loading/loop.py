"""One loop over a loader. `Maker` makes chunks on the loader's threads, and `Loop` hands out their elements in order.

`iter(loader)` gives an `Epoch`, whose first `next` has the loader plan a flow and build the `Loop`.
"""

import contextvars
import functools
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gpuloader.backends.base import Backend
from gpuloader.core import threads
from gpuloader.order.epochs import Claim, EpochClock, Progress
from gpuloader.order.own_samplers import IterableSampler
from gpuloader.pipeline.chain import steps
from gpuloader.pipeline.loading import trainers
from gpuloader.pipeline.loading.agreement import Agreement
from gpuloader.pipeline.loading.delivery import Delivery, Form, one_element
from gpuloader.pipeline.loading.prefetch import Prefetcher
from gpuloader.pipeline.planning.flow import Flow
from gpuloader.pipeline.running import streams
from gpuloader.pipeline.running.batching import NoGoodRow
from gpuloader.pipeline.running.chunk import Chunk
from gpuloader.pipeline.running.chunk_size import DEVICE_CHUNK_BYTES, HOST_CHUNK_BYTES, ChunkSizer
from gpuloader.pipeline.running.indexed import ENDLESS
from gpuloader.pipeline.running.run import Job, Run

# Chunks in the making at once. Each spreads its rows over all cores; the others fill the gaps between its stages.
_HOST_THREADS, _DEVICE_THREADS = 2, 3
_ROWS_PER_WORKER = 4
_CHUNKS_IN_MEMORY_LIMIT = 16
_NO_ROWS: Iterator[Any] = iter(())


@dataclass(frozen=True)
class Tuning:
    threads: int | None
    prefetch: int
    memory_limit: int | None


class Epoch:
    """An iterator that begins on first use, and can go on after raising the error of a batch."""

    def __init__(self, begin: Callable[[], "Loop"]) -> None:
        self._begin = begin
        self._loop: Loop | None = None

    def __iter__(self) -> "Epoch":
        return self

    def __next__(self) -> Any:
        if self._loop is not None:
            return self._loop.next()
        self._loop = self._begin()
        try:
            return self._loop.next()
        except StopIteration:
            if not self._loop.may_be_over:
                raise
        self._loop = self._begin()
        return self._loop.next()


class WatchedEpoch(Epoch):
    """One that tells accelerate of its last batch, so that gradients that are still accumulating get applied."""

    def __init__(self, begin: Callable[[], "Loop"], watch: Any) -> None:
        super().__init__(begin)
        self._watch, self._errors = watch, list[Exception]()
        self._unwatch: Callable[[], Any] | None = None

    def __next__(self) -> Any:
        if self._errors:
            raise self._errors.pop()
        if self._unwatch is None:
            self._watch.begin()
            self._unwatch = weakref.finalize(self, trainers.end_watch, self._watch)
        try:
            batch = super().__next__()
        except StopIteration:
            self._unwatch()
            raise
        try:
            self._watch.end_of_dataloader = self._loop is not None and self._loop.is_at_end()
        except Exception as error:  # it belongs to the next batch
            self._errors.append(error)
        return batch


@dataclass(frozen=True)
class Maker:
    """Makes a loop's chunks, on the loader's threads."""

    flow: Flow
    run: Run
    form: Form
    sizer: ChunkSizer
    agreement: Agreement | None

    def __call__(self, numbered: tuple[int, streams.Task]) -> tuple[streams.Task, Delivery]:
        """Fetch the task's rows from the flow's base, and run the stages on them."""
        number, task = numbered
        with threads.occupying(), self.run.job() as job:
            chunk = self.sizer.run(task, self.flow.stages, job)
            if not number and self.agreement and self.agreement.wants_first_batch:
                self.agreement.first_batch = _checksum(chunk.take(np.arange(1)), job)
            return task, Delivery(chunk, self.form, job)

    def start(self, first: int, count: int, prefetch: int, most: int) -> Prefetcher:
        """Threads that call this maker on the elements from `first` on, a few of them in each task."""
        tasks = streams.tasks(self.flow.base, first, self.sizer, self.run, self.flow.grain, most)
        numbered = (pair for pair in enumerate(tasks))  # unlike `enumerate`, a generator can be closed
        return Prefetcher(numbered, self, count, prefetch, functools.partial(setattr, self.run, "stopped", True))


class Clocked(Protocol):
    clock: EpochClock


class Loop:
    """The consumer's side. It takes one delivery at a time, and raises a failed element's error in its turn."""

    # A stream's state cannot say that it was saved after the last batch; finding nothing left says so.
    may_be_over = False

    def __init__(self, last: steps.Step, maker: Maker, tuning: Tuning, progress: Progress, loader: Clocked) -> None:
        self._maker, self._framework, self._progress = maker, maker.form.framework, progress
        self._stats, self._agreement = maker.run.runtime.stats, maker.agreement
        self._loader, self._epochs, self._to_position = loader, loader.clock, Claim()  # a loop keeps its loader alive
        # A look at one batch, which often only one rank takes, must not move that rank to the next epoch.
        peeks = maker.flow.sharded and not (progress.start.step and progress.first + 1 == progress.size)
        self._asked, self._counted_at, self._watched = 0, 1 + peeks, True
        # Then a batch whose every sample was skipped is made up for, by delivering a good one twice.
        drops = any(isinstance(step, steps.Batch) and step.drop_remainder for step in last.upstream())
        self._keeps_step = maker.flow.sharded and (drops or last.shuffles)
        self._last_good: tuple[streams.Task, int] | None = None
        self._owed: list[NoGoodRow] = []  # such batches, still to be made up for
        self._rows, self._claim = _NO_ROWS, _nothing
        self._failed: dict[int, BaseException | None] = {}
        self._at = self._size = self._earlier = 0  # the place in this delivery, its length, and that of those before
        self._plain = 0  # elements from here on with nothing to note: they are good, and not the delivery's last
        self._over, self._clock = False, time.perf_counter()
        context = contextvars.copy_context()
        context.run(threads.limit.set, tuning.threads)
        most = _HOST_THREADS if maker.run.runtime.backend.device == "cpu" else _DEVICE_THREADS
        count = 1 if 1 in _user_workers(last) else min(most, context.run(threads.available))
        self.prefetcher = context.run(maker.start, progress.first, count, tuning.prefetch, _most_elements(last, tuning))
        self._stop = weakref.finalize(self, _stop, self.prefetcher, progress)

    def next(self) -> Any:
        if self._watched:
            self._watch()
        current = self._epochs.progress
        if current is not self._progress and current and self._to_position.succeeds(current, current.done):
            self._epochs.progress = self._progress
        if self._plain:  # at batch size 1, the steps below would cost a tenth of the time
            self._claim(self._framework)
            self._plain -= 1
            self._at += 1
            self._progress.done += 1
            self._stats.batches += 1
            return next(self._rows)
        while True:
            if self._owed and self._last_good:
                self._owed.pop()
                self._count_delivered()
                maker, (task, at) = self._maker, self._last_good
                return one_element(task.only(at), maker.flow.stages, maker.form, maker.run)
            if self._at == self._size:
                self._receive()
            at, self._at = self._at, self._at + 1
            if at not in self._failed:
                self._claim(self._framework)
                self._count_delivered()
                row = next(self._rows)
                if self._keeps_step:
                    self._last_good = self._task, at
                if self._at == self._size:
                    self._claim, self._rows = _nothing, _NO_ROWS  # the chunk's memory is now the user's alone
                elif not (self._failed or self._owed):
                    self._plain = self._size - self._at - 1
                return row
            if isinstance(self._failed[at], NoGoodRow):
                self._owed += [self._failed[at]] * self._keeps_step  # type: ignore[list-item]
            elif self._failed[at] is not None:
                raise self._failed.pop(at)  # type: ignore[misc]

    def _count_delivered(self) -> None:
        self._progress.done = self._earlier + self._at - len(self._owed)
        self._stats.batches += 1

    def is_at_end(self) -> bool:
        """Whether the last element has been delivered. On a stream, that takes waiting for the next."""
        if self._progress.size is not None:
            return self._progress.first + self._progress.done == self._progress.size
        if self._at == self._size:
            with suppress(StopIteration):
                self._receive()
        return self._progress.ended

    def _watch(self) -> None:
        """The first few steps count the epoch, and are compared with the other ranks'."""
        self._asked += 1
        if self._asked == self._counted_at:
            self._count_epoch()
        comparing = self._agreement is not None and self._agreement.before_step(self._asked)
        self._watched = comparing or self._asked < self._counted_at

    def _count_epoch(self) -> None:
        self._epochs.count(self._progress.start.epoch)

    def _receive(self) -> None:
        if self._over:
            raise StopIteration
        self._claim, self._rows = _nothing, _NO_ROWS
        try:
            with self._stats.timing("waiting"):
                made = self.prefetcher.take()
        except Exception:
            self._end()
            raise
        finally:
            now = time.perf_counter()
            self._stats.add_seconds("elapsed", now - self._clock)
            self._clock = now
        if made is None:
            self._finish()
            raise StopIteration
        self._task, delivery = made
        self._claim = delivery.output.claim
        self._claim(self._framework)
        self._earlier += self._size
        self._rows, self._failed, self._at, self._size = delivery.rows(), delivery.failed, 0, delivery.size

    def _finish(self) -> None:
        self._end()
        self._progress.ended, self._watched = True, False
        if self._asked < self._counted_at:
            self._count_epoch()
        if self._owed:
            raise self._owed[0]
        if not self._progress.start.step:  # the rest of an epoch may be too few rows to judge by
            self._maker.run.finish()
        if self._agreement:
            self._agreement.end()

    def _end(self) -> None:
        self._over = True
        self._stop()


def _stop(prefetcher: Prefetcher, progress: Progress) -> None:
    progress.running = False
    prefetcher.stop()


def _nothing(framework: str | None) -> None:
    pass


def _user_workers(last: steps.Step) -> list[int]:
    return [count for step in last.upstream() for count in step.user_workers()]


def _most_elements(last: steps.Step, tuning: Tuning) -> int:
    """In a chunk. A state has only the last few orders of a user's sampler, so a loop must stay within a repetition."""
    orders = [each.drawn_rows for each in last.samplers() if isinstance(each, IterableSampler)]
    if not (orders and last.has(steps.Repeating)):
        return ENDLESS
    sizes = [ENDLESS if callable(step.size) else step.size for step in last.upstream() if isinstance(step, steps.Batch)]
    rows = max(sizes, default=1) * max((step.found.world for step in last.shards_among_ranks()), default=1)
    return max(min(orders) // (rows * (tuning.prefetch + _DEVICE_THREADS)), 1)


def new_sizer(last: steps.Step, backend: Backend, prefetch: int) -> ChunkSizer:
    room_bytes, workers = backend.memory_limit // max(_CHUNKS_IN_MEMORY_LIMIT, 2 * prefetch), _user_workers(last)
    sizes = HOST_CHUNK_BYTES if backend.device == "cpu" else DEVICE_CHUNK_BYTES
    # A user's code may sleep, so it is timed by the wall clock; ours would be misjudged by waits for the GIL.
    clock = time.perf_counter if workers else time.thread_time
    most = max(workers, default=1)
    return ChunkSizer(clock, [min(size, room_bytes) for size in sizes], _ROWS_PER_WORKER * most if most > 1 else 1)


def _checksum(element: Chunk, job: Job) -> int:
    """Ranks may read different data through chains that look the same, so the first batch has to tell."""
    checksum = 0
    for _, column in sorted(element.without_failures().columns.items()):
        for row in job.workspace.to_host(column).rows():
            plain = isinstance(row, np.ndarray) and not row.dtype.hasobject
            checksum = zlib.crc32(row.tobytes() if plain else ascii(getattr(row, "value", row)).encode(), checksum)
    return checksum
