"""Batches of rows of like length.

Every rank measures all rows, and each bucket is batched as a stream of its own that the ranks stride through. So all
ranks take the same bucket in each step, and make as many steps.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuloader.core import values
from gpuloader.core.errors import DataError
from gpuloader.order.batches import BatchPlan
from gpuloader.pipeline.chain import steps
from gpuloader.pipeline.running.chunk import Chunk, compact, join
from gpuloader.pipeline.running.run import Run
from gpuloader.pipeline.running.streams import Grouper, Stream, answers
from gpuloader.pipeline.workers.user_code import RowCall, name_of


def bucketed(inner: Stream, step: steps.Bucketed, plans: Sequence[BatchPlan], run: Run) -> Iterator[Chunk]:
    """Batches come as they fill, and then the remainders from the shortest up. Their `numbers` are their buckets."""
    groupers, world = list(map(Grouper, plans)), plans[0].shard.world
    first_rows: list[list[Chunk]] = [[] for _ in plans]  # of all ranks, while there are too few to go round
    for chunk, buckets in _sorted_into_buckets(inner, step, run):
        ready, filled_at = [], []
        for bucket in np.unique(buckets).tolist():
            rows, grouper, size = np.flatnonzero(buckets == bucket), groupers[bucket], step.sizes[bucket]
            earlier, taken = grouper.seen, chunk.take(rows)
            grouper.add(taken)
            first_rows[bucket] = [*first_rows[bucket], compact(taken)] if grouper.seen < world else []
            for batches in grouper.batches():
                assert batches.numbers is not None
                filled_at.append(rows[batches.numbers * size * world + grouper.plan.lookahead(size) - 1 - earlier])
                ready.append(_of_bucket(batches, bucket))
        if ready:
            yield join(ready).take(np.concatenate(filled_at).argsort())
    remainders = dict(enumerate(groupers)) if step.drop_remainder else _with_rows_for_all_ranks(groupers, first_rows)
    for bucket, grouper in sorted(remainders.items()):
        yield from (_of_bucket(batches, bucket) for batches in grouper.batches(at_end=True))


def _of_bucket(batches: Chunk, bucket: int) -> Chunk:
    return replace(batches, numbers=np.full(len(batches), bucket))


def _with_rows_for_all_ranks(groupers: list[Grouper], first_rows: list[list[Chunk]]) -> dict[int, Grouper]:
    """A bucket with fewer rows than ranks shares a neighbour's last batches, which are made as the longer one's."""
    plans = [grouper.plan for grouper in groupers]
    kept = {bucket: each for bucket, each in enumerate(groupers) if each.seen and not first_rows[bucket]}
    for bucket in reversed(np.flatnonzero(list(map(len, first_rows))).tolist()):
        if not kept:
            kept[bucket] = groupers[bucket]
            continue
        if bucket > max(kept):
            kept[bucket] = kept.pop(max(kept))
            kept[bucket].follow(plans[bucket])
        for chunk in first_rows[bucket]:
            kept[min(other for other in kept if other >= bucket)].add(chunk)
    return kept


def _sorted_into_buckets(inner: Stream, step: steps.Bucketed, run: Run) -> Iterator[tuple[Chunk, np.ndarray]]:
    """A row that has failed goes with the row before it, so that its error is met soon."""
    latest = 0
    for chunk in inner(run):
        chunk, lengths = _measured(chunk, step, run)
        found = np.searchsorted(step.boundaries, lengths, "right")
        if step.to_boundary:
            fits = found < len(step.boundaries)
            errors = {
                row: _too_long(step, lengths[row], run.describe(chunk, chunk.good_rows[row]))
                for row in np.flatnonzero(~fits).tolist()
            }
            chunk, found = chunk.failing(errors), found[fits]
        buckets = np.append(latest, found)[(~chunk.failed).cumsum()]
        latest = buckets[-1]
        yield chunk, buckets


def _too_long(step: steps.Bucketed, length: int, name: str) -> DataError:
    return DataError(
        f"{name}: bucket_batch_by_length: its length is {length}, so there is no boundary to pad it to; the last is "
        f"{step.boundaries[-1]}. Add a larger one, or cut or filter such rows first."
    )


def _measured(chunk: Chunk, step: steps.Bucketed, run: Run) -> tuple[Chunk, np.ndarray]:
    """The chunk with any new errors, and the lengths of its good rows."""
    if step.length:
        return answers(step, RowCall(step.length, _checked_length, name_of(step.length)), step.measured, chunk, run)
    if not len(good := chunk.without_failures()):
        return chunk, np.zeros(0, np.int64)
    column = good.columns[step.measured[0]]
    if column.rank:
        return chunk, column.shapes[:, 0]
    if column.dtype != object:
        return chunk, np.zeros(len(column), np.int64)
    return chunk, np.array([len(row) if np.ndim(row) else 0 for row in values.rows_of(column)])


def _checked_length(result: Any) -> tuple[int]:
    length = np.asarray(result)
    if length.size != 1 or length.dtype.kind not in "iu" or length < 0:
        raise DataError(f"it returned {result!r:.80}. Return the row's length, as an integer from 0 up.")
    return (length.item(),)
