"""The pieces of a plan that can only be read from their start.

A stream's chunks are on the host, own their memory and are never empty. One thread pulls them at a time.
"""

import functools
import itertools
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuloader.core import random
from gpuloader.core.column import Column
from gpuloader.core.errors import DamagedSampleError, DataError, UsageError
from gpuloader.order.batches import BatchPlan, Shard, out_of_step
from gpuloader.order.own_streams import OwnStream
from gpuloader.order.permutation import slide
from gpuloader.pipeline.chain import steps
from gpuloader.pipeline.running.chunk import Chunk, compact, detached, join
from gpuloader.pipeline.running.chunk_size import ChunkSizer
from gpuloader.pipeline.running.indexed import ENDLESS, Indexed, SameTypes, side_by_side
from gpuloader.pipeline.running.reading import as_wanted
from gpuloader.pipeline.running.run import Job, Run
from gpuloader.pipeline.running.stages import Stage
from gpuloader.pipeline.running.user_maps import arguments_of
from gpuloader.pipeline.workers.user_code import RowCall, Stopped, name_of
from gpuloader.sources.base import StreamSource

_COMPARED_ANSWERS = 256  # of a filter, between ranks

Stream = Callable[[Run], Iterator[Chunk]]


@dataclass(frozen=True)
class Task:
    """The making of one chunk."""

    fetch: Callable[[np.ndarray, Job], Chunk]
    positions: np.ndarray

    def __call__(self, job: Job) -> Chunk:
        return self.fetch(self.positions, job)

    def only(self, element: int) -> "Task":
        return Task(self.fetch, self.positions[element : element + 1])


def read(
    source: StreamSource,
    start: Callable[[], Iterator[dict[str, Column]]],
    names: Sequence[str],
    order_key: int,
    draws_key: int,
    run: Run,
) -> Iterator[Chunk]:
    chunks, position = start(), 0
    while not run.stopped:
        errors: dict[int, BaseException] = {}
        try:
            with run.stage("user" if source.runs_user_code else "read"):
                columns = next(chunks)
        except StopIteration:
            return
        except DamagedSampleError as error:
            if source.runs_user_code:  # a generator cannot go on after raising
                raise
            errors[0] = error
        rows = np.arange(position, position + (1 if errors else len(columns[source.columns[0]])))
        position += len(rows)
        run.runtime.stats.count([("source", len(rows))])
        if len(rows):
            wanted = {} if errors else as_wanted(source, columns, names, run)
            keys, origins = random.row_keys(draws_key, rows), run.origins(source, source.row_numbers(order_key, rows))
            yield Chunk(wanted, keys, origins, specs=source.specs).failing(errors)
    raise Stopped


def tasks(
    base: Indexed | Stream, first: int, sizer: ChunkSizer, run: Run, grain: int = 1, most: int = ENDLESS
) -> Generator[Task, None, None]:
    """The elements from `first` on, in pieces of the size that `sizer` asks for, or by index of `most`."""
    if isinstance(base, Indexed):
        while first < base.size:
            positions = np.arange(first, min(-(-(first + min(sizer.elements, most)) // grain) * grain, base.size))
            first += len(positions)
            yield Task(base.fetch, positions)
        return
    for chunk in between(base, first, None, run):
        start = 0
        while start < len(chunk):
            positions = np.arange(start, min(start + sizer.elements, len(chunk)))
            start += len(positions)
            yield Task(functools.partial(_already_read, chunk), positions)


def _already_read(chunk: Chunk, positions: np.ndarray, job: Job) -> Chunk:
    return chunk if len(positions) == len(chunk) else chunk.take(positions)


def staged(base: Indexed | Stream, stages: Sequence[Stage], run: Run) -> Iterator[Chunk]:
    """Runs the stages here and now, for a step that must see their results."""
    sizer = ChunkSizer(time.perf_counter)
    for task in tasks(base, 0, sizer, run):
        with run.job() as job:
            chunk = detached(sizer.run(task, stages, job), job.workspace)
        yield chunk


def in_groups(groups: Stream, stages: Sequence[Stage], run: Run) -> Iterator[Chunk]:
    """Runs stages that mix rows, and gives single rows again."""
    return (replace(chunk, sizes=None, numbers=None) for chunk in staged(groups, stages, run))


def _numbered(chunks: Iterable[Chunk]) -> Iterator[tuple[np.ndarray, Chunk]]:
    position = 0
    for chunk in chunks:
        yield np.arange(position, position + len(chunk)), chunk
        position += len(chunk)


def _where(chunk: Chunk, wanted: np.ndarray) -> Iterator[Chunk]:
    if wanted.any():
        yield chunk if wanted.all() else chunk.take(np.flatnonzero(wanted))


def between(inner: Stream, start: int, end: int | None, run: Run) -> Iterator[Chunk]:
    for positions, chunk in _numbered(inner(run)):
        yield from _where(chunk, (positions >= start) & (end is None or positions < end))
        if end is not None and positions[-1] + 1 >= end:
            return


def strided(inner: Stream, shard: Shard, in_step: bool, run: Run) -> Iterator[Chunk]:
    total = 0
    for positions, chunk in _numbered(inner(run)):
        total += len(chunk)
        yield from _where(chunk, positions % shard.world == shard.rank)
    if in_step:
        check_batches_divide(total, shard)


def check_batches_divide(batches: int, shard: Shard) -> None:
    if batches % shard.world:
        raise out_of_step(f"shard: {batches} batches do not divide among {shard.world} ranks", "Shard before batch().")


def members(inner: Stream, part: steps.Split, run: Run) -> Iterator[Chunk]:
    wanted, seen = np.zeros(part.total, bool), 0
    wanted[part.members] = True
    for positions, chunk in _numbered(inner(run)):
        seen += len(chunk)
        if seen > part.total:
            break
        yield from _where(chunk, wanted[positions])
    if seen != part.total:
        raise DataError(
            f"split: the stream had {part.total} rows at the split and has {'more' if seen > part.total else seen} "
            "now, so the parts could overlap. Make it give the same rows each time."
        )
    if any(map(OwnStream.is_reordered, part.own_streams(), part.tallies)):
        raise DataError(
            "split: the generator gives its rows in another order than at the split, so the parts overlap. Make it "
            "keep one order, and call shuffle() on the parts."
        )


def answers(
    step: steps.Filter | steps.Batch, call: RowCall, reads: Sequence[str], chunk: Chunk, run: Run
) -> tuple[Chunk, np.ndarray]:
    """The chunk with the errors that a user's function raised, and the function's scalar for each row still good."""
    if len(good := chunk.without_failures()):
        with run.job() as job:
            arguments = arguments_of([good.columns[name] for name in reads], job)
        results = run.call(step, call, step.workers, arguments, good, random.Draws(good.keys).fork(-1).keys)
        chunk = chunk.failing(results.errors)
        for column in results.columns:
            return chunk, column.host[column.offsets]
    return chunk, np.zeros(0, np.int64)


def filtered(inner: Stream, step: steps.Filter, run: Run) -> Iterator[Chunk]:
    call = RowCall(step.predicate, _verdict, name_of(step.predicate))
    first: list[bool] = []
    for chunk in inner(run):
        chunk, verdicts = answers(step, call, step.reads, chunk, run)
        wanted = np.ones(len(chunk), bool)
        wanted[chunk.good_rows] = verdicts
        if not first:
            step.first_answers = int(chunk.keys[0]), first
        first += wanted[: _COMPARED_ANSWERS - len(first)].tolist()
        yield from _where(chunk, wanted)


def _verdict(result: Any) -> tuple[bool]:
    return (bool(result),)


class _Backlog:
    """Elements that have been read from a stream but not yet passed on."""

    def __init__(self, chunks: Iterator[Chunk]) -> None:
        self._chunks, self._held = chunks, list[Chunk]()
        self.size = 0

    def fill(self, wanted: int) -> bool:
        """Read until `wanted` elements are held; False if the stream ends first."""
        while self.size < wanted and (chunk := next(self._chunks, None)) is not None:
            self.hold([chunk])
        return self.size >= wanted

    def hold(self, chunks: Iterable[Chunk]) -> None:
        for chunk in chunks:
            self._held.append(compact(chunk))
            self.size += len(chunk)

    def release(self, given: np.ndarray, kept: np.ndarray) -> Chunk | None:
        whole = join(self._held)
        self._held, self.size = [whole.take(kept)] if len(kept) else [], len(kept)
        return whole.take(given) if len(given) else None


def shuffled(inner: Stream, buffer_size: int, key: int, run: Run) -> Iterator[Chunk]:
    return _through_window(inner(run), buffer_size, key)


def _through_window(chunks: Iterator[Chunk], buffer_size: int, key: int) -> Iterator[Chunk]:
    backlog, drawn, more = _Backlog(chunks), 0, True
    while more:
        # The window is copied once a round, so a round takes in half as much again.
        more = backlog.fill(buffer_size + buffer_size // 2)
        if not backlog.size:
            return
        window = np.arange(min(buffer_size, backlog.size))
        leaving = slide(window, len(window), backlog.size, not more, np.uint64(key), drawn)
        drawn += len(leaving)
        if chunk := backlog.release(leaving, window if more else window[:0]):
            yield chunk


def each_file_shuffled(inner: Stream, buffer_size: int, key: int, run: Run) -> Iterator[Chunk]:
    """`inner` comes straight from a source, whose chunks each lie in one file."""

    def file_of(chunk: Chunk) -> int:
        source, row = run.source_of(int(chunk.origins[0]))
        assert isinstance(source, StreamSource)
        return source.file_of(row)

    for file, chunks in itertools.groupby(inner(run), file_of):
        yield from _through_window(chunks, buffer_size, random.derive(key, file))


class Grouper:
    """Cuts rows into a plan's batches as they come. Other ranks' rows are only counted, so they take no memory."""

    def __init__(self, plan: BatchPlan) -> None:
        self.seen = self._start = self._number = 0
        self._mine = _Backlog(iter(()))
        self.follow(plan)

    def follow(self, plan: BatchPlan) -> None:
        self.plan, self._size = plan, plan.size_of(self._number)

    def add(self, chunk: Chunk) -> None:
        shard, positions = self.plan.shard, np.arange(self.seen, self.seen + len(chunk))
        self.seen += len(chunk)
        self._mine.hold(_where(chunk, positions % shard.world == shard.rank))

    def batches(self, at_end: bool = False) -> Iterator[Chunk]:
        """Those that no later row can change, as one chunk or none."""
        plan, bounds = self.plan, [self._start]
        while at_end or self.seen - bounds[-1] >= plan.lookahead(self._size):
            if not (span := plan.span(self._size, self.seen - bounds[-1])):
                break
            bounds.append(bounds[-1] + span)
            if not at_end or bounds[-1] < self.seen:
                self._size = plan.size_of(self._number + len(bounds) - 1)
        if len(bounds) == 1:
            return
        sizes = np.trim_zeros(plan.rows(np.array(bounds[:-1]), np.array(bounds[1:]))[1])
        numbers = self._number + np.arange(len(sizes))
        self._start, self._number = bounds[-1], self._number + len(sizes)
        if count := int(sizes.sum()):
            chunk = self._mine.release(np.arange(count), np.arange(count, self._mine.size))
            assert chunk is not None
            yield replace(chunk, sizes=sizes, numbers=numbers)


def grouped(inner: Stream, plan: BatchPlan, run: Run) -> Iterator[Chunk]:
    grouper = Grouper(plan)
    for chunk in inner(run):
        grouper.add(chunk)
        yield from grouper.batches()
    yield from grouper.batches(at_end=True)


def zipped(
    error: UsageError | None, if_skipped: UsageError | None, inputs: Sequence[Stream], run: Run
) -> Iterator[Chunk]:
    """The errors are for inputs that turn out equally long, and so were meant as pairs."""
    backlogs = [_Backlog(stream(run)) for stream in inputs]
    while all(backlog.fill(1) for backlog in backlogs):
        count = min(backlog.size for backlog in backlogs)
        chunks = [backlog.release(np.arange(count), np.arange(count, backlog.size)) for backlog in backlogs]
        yield side_by_side([chunk for chunk in chunks if chunk])
    error = error or (if_skipped if run.rows_skipped else None)
    if error and not any(backlog.fill(1) for backlog in backlogs):
        raise error


def concatenated(method: str, inputs: Sequence[Stream], run: Run) -> Iterator[Chunk]:
    check = SameTypes(method)
    for number, stream in enumerate(inputs):
        for chunk in stream(run):
            yield check(number, chunk)


def repeated(open_repetition: Callable[[int], Stream], count: int | None, run: Run) -> Iterator[Chunk]:
    for number in itertools.islice(itertools.count(), count):
        empty = True
        for chunk in open_repetition(number)(run):
            empty = False
            yield chunk
        if empty and count is None:
            return
