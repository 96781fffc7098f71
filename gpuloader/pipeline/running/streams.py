"""The parts of a plan that can only be read from their start.

A stream's chunks are on the host, own their memory and are never empty. One thread pulls them at a time.
"""

import functools
import itertools
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuloader.core import random
from gpuloader.core.column import runs
from gpuloader.core.errors import DamagedSampleError, DataError
from gpuloader.order import cuts
from gpuloader.order.permutation import slide
from gpuloader.pipeline.chain import steps
from gpuloader.pipeline.running.batching import batch_size_at
from gpuloader.pipeline.running.chunk import Chunk, detached, join
from gpuloader.pipeline.running.chunk_size import ChunkSizer
from gpuloader.pipeline.running.indexed import Indexed, SameTypes, side_by_side
from gpuloader.pipeline.running.reading import as_wanted
from gpuloader.pipeline.running.run import Job, Run
from gpuloader.pipeline.running.stages import Stage, arguments_of
from gpuloader.pipeline.workers.user_code import RowCall, Stopped, name_of
from gpuloader.sources.base import StreamSource

Stream = Callable[[Run], Iterator[Chunk]]
Task = Callable[[Job], Chunk]


def read(source: StreamSource, names: Sequence[str], order_key: int, draws_key: int, run: Run) -> Iterator[Chunk]:
    chunks, position = source.chunks(order_key), 0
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
            yield Chunk(wanted, random.row_keys(draws_key, rows), run.origins(source, rows)).failing(errors)
    raise Stopped


def tasks(base: Indexed | Stream, first: int, sizer: ChunkSizer, run: Run) -> Generator[Task, None, None]:
    """The elements from `first` on, in pieces of the size that `sizer` asks for."""
    if isinstance(base, Indexed):
        while first < base.size:
            positions = np.arange(first, min(first + sizer.elements, base.size))
            first += len(positions)
            yield functools.partial(base.fetch, positions)
        return
    for chunk in between(base, first, None, run):
        start = 0
        while start < len(chunk):
            end = min(start + sizer.elements, len(chunk))
            piece = chunk if end - start == len(chunk) else chunk.take(np.arange(start, end))
            start = end
            yield functools.partial(_already_read, piece)


def _already_read(chunk: Chunk, job: Job) -> Chunk:
    return chunk


def staged(base: Indexed | Stream, stages: Sequence[Stage], run: Run) -> Iterator[Chunk]:
    """Runs the stages here and now, for a step that must see their results."""
    sizer = ChunkSizer(time.perf_counter)
    for task in tasks(base, 0, sizer, run):
        with run.job() as job:
            chunk = detached(sizer.run(task, stages, job), job.workspace)
        yield chunk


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


def strided(inner: Stream, share: cuts.Share, run: Run) -> Iterator[Chunk]:
    for positions, chunk in _numbered(inner(run)):
        yield from _where(chunk, positions % share.world == share.rank)


def members(inner: Stream, part: steps.Part, run: Run) -> Iterator[Chunk]:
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


def filtered(inner: Stream, step: steps.Filter, run: Run) -> Iterator[Chunk]:
    call = RowCall(step.predicate, _verdict, name_of(step.predicate))
    for chunk in inner(run):
        good, wanted = chunk.without_failures(), np.ones(len(chunk), bool)
        if len(good):
            with run.job() as job:
                arguments = arguments_of([good.columns[name] for name in step.reads], job)
            results = run.call(step, call, step.workers, arguments, good, random.Draws(good.keys).fork(-1).keys)
            chunk = chunk.failing(results.errors)
            for verdicts in results.columns:
                wanted[chunk.good_rows] = verdicts.host[verdicts.offsets]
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
            self._held.append(chunk)
            self.size += len(chunk)
        return self.size >= wanted

    def release(self, given: np.ndarray, kept: np.ndarray) -> Chunk | None:
        whole = join(self._held)
        self._held, self.size = [whole.take(kept)] if len(kept) else [], len(kept)
        return whole.take(given) if len(given) else None


def shuffled(inner: Stream, buffer_size: int, key: int, run: Run) -> Iterator[Chunk]:
    backlog, drawn, more = _Backlog(inner(run)), 0, True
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


def grouped(inner: Stream, step: steps.Batch, share: cuts.Share, run: Run) -> Iterator[Chunk]:
    backlog, position, number = _Backlog(inner(run)), 0, 0
    size = batch_size_at(step.size, number, run.epoch)
    while True:
        more = backlog.fill(cuts.lookahead(size, share.world))
        bounds = [0]
        while not more or backlog.size - bounds[-1] >= cuts.lookahead(size, share.world):
            if not (span := cuts.next_span(backlog.size - bounds[-1], size, share.world, step.drop_remainder)):
                break
            bounds.append(bounds[-1] + span)
            if more or bounds[-1] < backlog.size:
                size = batch_size_at(step.size, number + len(bounds) - 1, run.epoch)
        edges = position + np.array(bounds)
        sizes = np.trim_zeros(np.asarray(share.count(edges[:-1], edges[1:])))
        if len(sizes):
            rows = runs(np.asarray(share.first(edges[: len(sizes)])), sizes, share.world) - position
            chunk = backlog.release(rows, np.arange(bounds[-1], backlog.size))
            assert chunk is not None
            yield replace(chunk, sizes=sizes, numbers=number + np.arange(len(sizes)))
        if not more:
            return
        position, number = position + bounds[-1], number + len(sizes)


def zipped(parts: Sequence[Stream], run: Run) -> Iterator[Chunk]:
    backlogs = [_Backlog(part(run)) for part in parts]
    while all(backlog.fill(1) for backlog in backlogs):
        count = min(backlog.size for backlog in backlogs)
        chunks = [backlog.release(np.arange(count), np.arange(count, backlog.size)) for backlog in backlogs]
        yield side_by_side([chunk for chunk in chunks if chunk])


def concatenated(parts: Sequence[Stream], run: Run) -> Iterator[Chunk]:
    check = SameTypes()
    for number, part in enumerate(parts):
        for chunk in part(run):
            yield check(number, chunk)


def repeated(open_pass: Callable[[int], Stream], count: int | None, run: Run) -> Iterator[Chunk]:
    for number in itertools.islice(itertools.count(), count):
        empty = True
        for chunk in open_pass(number)(run):
            empty = False
            yield chunk
        if empty and count is None:
            return
