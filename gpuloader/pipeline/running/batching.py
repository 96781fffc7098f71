"""The stage that turns each group of rows into one batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuloader.core import checks, random, values
from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows, DamagedSampleError, DataError
from gpuloader.core.spec import UNKNOWN, Spec, successors
from gpuloader.engine.draft import Draft
from gpuloader.ops.functions import check_unmoved
from gpuloader.pipeline.chain import steps
from gpuloader.pipeline.running import stacking
from gpuloader.pipeline.running.chunk import Chunk
from gpuloader.pipeline.running.run import Job, Made
from gpuloader.pipeline.running.stages import Stage
from gpuloader.pipeline.workers.user_code import RowCall, as_columns, name_of


class NoGoodRow(DamagedSampleError):
    """Stands for a batch whose rows were all skipped."""


@dataclass(frozen=True)
class BatchInfo:
    """What a `per_batch_map` or a batch size function is told."""

    batch_num: int
    epoch_num: int

    def get_batch_num(self) -> int:
        return self.batch_num

    def get_epoch_num(self) -> int:
        return self.epoch_num


def sizes_in(epoch: int, size: int | Callable[[BatchInfo], int]) -> int | Callable[[int], int]:
    """A batch size, or a user's function for it, as a `BatchPlan` takes it."""
    if callable(size):
        return lambda number: checks.integer("batch", "batch_size", size(BatchInfo(number, epoch)), 1)
    return size


@dataclass(frozen=True)
class Stack(Stage):
    step: steps.Batch
    names: tuple[str, ...]  # the columns to make

    @property
    def calls_function(self) -> bool:
        return not set(self.names).isdisjoint(self.step.writes)

    @property
    def is_plain(self) -> bool:
        return not (self.step.padding or self.step.function)

    def __call__(self, chunk: Chunk, job: Job) -> Chunk:
        if self.step not in job.run.runtime.explained:
            function = f", through Python {name_of(self.step.function)} {self.step.workers}" * self.calls_function
            job.run.runtime.explained[self.step] = [self.step.label() + function]
        chunk, errors = (chunk, {}) if chunk.errors is None else self._settle_failures(chunk, job)
        assert chunk.sizes is not None
        starts = chunk.sizes.cumsum() - chunk.sizes
        inner_keys = Column(chunk.keys, starts, chunk.sizes[:, None])
        batches = Chunk({}, chunk.keys[starts], chunk.origins[starts], inner_keys=inner_keys, specs=chunk.specs)
        batches = batches.failing(errors)

        def work(good: Chunk) -> Made:
            assert good.inner_keys is not None
            whole = len(good) == len(chunk)
            return self._stack(
                chunk if whole else chunk.take(np.searchsorted(starts, good.inner_keys.offsets)), good, job
            )

        with job.run.stage("transform"):
            return job.run.attempt(batches, work)

    def _settle_failures(self, chunk: Chunk, job: Job) -> tuple[Chunk, dict[int, BaseException]]:
        """The groups less their skipped rows, and the error of each group that cannot become a batch."""
        assert chunk.sizes is not None and chunk.errors is not None
        groups, errors, any_failed = [], {}, chunk.failed
        for number, rows in enumerate(np.split(np.arange(len(chunk.keys)), chunk.sizes.cumsum()[:-1])):
            failed = any_failed[rows]
            raised = [chunk.errors[row] for row in rows[failed] if not job.run.skips(chunk, row)]
            if raised:
                errors[number] = _first_with_the_others(raised)
            elif failed.all():
                errors[number] = NoGoodRow(
                    "Every sample that this rank read is damaged, so it has no batch to keep step with the others. "
                    f"Mend or remove the files. One is {chunk.errors[rows[0]]}"
                )
            elif self.step.drop_remainder:
                rows = rows.copy()
                rows[failed] = np.resize(rows[~failed], failed.sum())
            else:
                rows = rows[~failed]
            groups.append(rows)
        settled = chunk.take_rows(np.concatenate(groups))
        settled.errors, settled.sizes, settled.numbers = None, np.array(list(map(len, groups))), chunk.numbers
        return settled, errors

    def _stack(self, groups: Chunk, batches: Chunk, job: Job) -> Made:
        assert groups.sizes is not None
        columns = {}
        for name in self.names:
            if name in self.step.padding and groups.columns[name].rank + (groups.columns[name].dtype == object):
                columns[name] = self._pad(name, groups, job)
            elif name not in self.step.writes:
                stack = stacking.ragged if groups.spec(name).per == "object" else stacking.stack
                columns[name] = stack(name, groups.columns[name], groups.sizes, job.workspace)
        if not self.calls_function:
            return Made(columns)
        made, errors = self._call_function(groups, batches, job)
        kept = np.setdiff1d(np.arange(len(batches)), list(errors))
        specs = dict.fromkeys(made, UNKNOWN)
        for old, new in successors(self.step.reads, self.step.writes).items():
            if made and (old == new or len(self.step.reads) == len(made)):
                specs[new] = groups.spec(old).returned(groups.columns[old], made[new])
                self._check_annotations_still_fit(old, groups, made[new], specs[new], kept)
        return Made({name: column.take(kept) for name, column in columns.items()} | made, errors, specs)

    def _check_annotations_still_fit(
        self, name: str, groups: Chunk, made: Column, spec: Spec, kept: np.ndarray
    ) -> None:
        annotations = [annotation for annotation, image in self.step.following.left_behind if image == name]
        if annotations and made.rank > 2:
            rows = groups.take(kept)
            assert rows.sizes is not None
            batches = np.repeat(np.arange(len(kept)), rows.sizes)
            old, new = Draft(rows.columns[name], rows.spec(name)), Draft(made.take(batches), spec)
            try:
                check_unmoved("per_batch_map", (), old, new, annotations, may_pad=True)
            except BadRows as bad:
                raise bad.among(kept[batches]) from None

    def _pad(self, name: str, groups: Chunk, job: Job) -> Column:
        assert groups.sizes is not None and groups.numbers is not None
        column, spec, value = groups.columns[name], groups.spec(name), self.step.padding[name][1]
        shapes = [self.step.padded_shape(name, number) for number in groups.numbers.tolist()]
        value = spec.fill or None if value is None else value
        if images := stacking.padded_images(column, spec, groups.sizes, shapes, value, job.workspace):
            return stacking.stack(name, images, groups.sizes, job.workspace)
        in_turn, rows = iter(shapes), job.workspace.to_host(column).rows()
        return stacking.each_batch(
            lambda name, rows: stacking.padded(name, rows, next(in_turn), value), name, rows, groups.sizes
        )

    def _call_function(
        self, groups: Chunk, batches: Chunk, job: Job
    ) -> tuple[dict[str, Column], dict[int, BaseException]]:
        step = self.step
        assert step.function is not None and groups.numbers is not None
        inputs = [
            _lists(values.arguments_in(job.workspace.to_host(groups.columns[name])), groups) for name in step.reads
        ]
        infos = [BatchInfo(number, job.run.epoch) for number in groups.numbers.tolist()]
        has_others = len(step.columns) > len(step.writes)
        call = RowCall(_PerBatchMap(step.function, step.writes, has_others), tuple, name_of(step.function))
        keys = random.Draws(batches.keys).fork(-1).keys
        results = job.run.call(step, call, step.workers, [*inputs, infos], batches, keys)
        return dict(zip(step.writes, results.columns, strict=False)), results.errors


@dataclass(frozen=True)
class _PerBatchMap:
    function: Callable[..., Any]
    writes: tuple[str, ...]
    keeps_count: bool  # other columns go past the function

    def __call__(self, *arguments: Any) -> list[Any]:
        count, results = len(arguments[0]), as_columns(self.function(*arguments))
        if len(results) != len(self.writes):
            raise DataError(
                f"it gave {len(results)} columns for {list(self.writes)}. Return a tuple with one for each."
            )
        batches = []
        for name, result in zip(self.writes, results, strict=True):
            if self.keeps_count and isinstance(result, list | np.ndarray) and len(result) != count:
                raise DataError(f"it gave {len(result)} rows of {name!r}, but the other columns have {count}.")
            is_rows = isinstance(result, list) and result
            batches.append(stacking.stack_values(name, list(map(values.snapshot, result))) if is_rows else result)
        return batches


def _lists(rows: list[Any], groups: Chunk) -> list[list[Any]]:
    assert groups.sizes is not None
    ends = groups.sizes.cumsum().tolist()
    return [rows[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _first_with_the_others(errors: list[BaseException]) -> BaseException:
    """The batch is lost with its first error, so that one names the other damaged samples too."""
    first = errors[0]
    others = [str(error) for error in errors[1:] if isinstance(error, DamagedSampleError)]
    if others and isinstance(first, DamagedSampleError):
        first.args = ("\n".join([str(first), "Also damaged in this batch:", *others]),)
    return first
