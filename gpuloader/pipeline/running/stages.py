"""Work that keeps a chunk's rows in place: ops, users' functions, and renaming."""

import abc
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuloader.backends.base import Workspace
from gpuloader.core import random, values
from gpuloader.core.column import Column, runs
from gpuloader.core.errors import BadRows, DataError, UsageError
from gpuloader.ops.base import Op
from gpuloader.ops.run import apply_ops, explain_ops
from gpuloader.pipeline.running import stacking
from gpuloader.pipeline.running.chunk import Chunk, join_columns
from gpuloader.pipeline.running.parts import run_in_parts
from gpuloader.pipeline.running.run import Job, Outcome
from gpuloader.pipeline.workers.user_code import (
    Arguments,
    RowCall,
    Workers,
    as_columns,
    name_of,
    not_an_end,
    transposed,
)

_TEMPORARY_SHARE = 8  # of the memory limit, for the images between two passes


class Stage(abc.ABC):
    @abc.abstractmethod
    def __call__(self, chunk: Chunk, job: Job) -> Chunk: ...

    @property
    def columns(self) -> frozenset[str] | None:
        """The columns that it reads or writes; None for all."""
        return None

    def touches(self, names: Iterable[str] | None) -> bool:
        return names is None or self.columns is None or not self.columns.isdisjoint(names)

    @abc.abstractmethod
    def explain(self) -> list[str]: ...


def run_stages(stages: Sequence[Stage], chunk: Chunk, job: Job) -> Chunk:
    for stage in stages:
        chunk = stage(chunk, job)
    return chunk


@dataclass(frozen=True)
class Rename(Stage):
    """Keeps only the columns in `taken`, under new names."""

    taken: dict[str, str]

    def __call__(self, chunk: Chunk, job: Job) -> Chunk:
        return replace(chunk, columns={new: chunk.columns[old] for new, old in self.taken.items() if chunk.columns})

    def explain(self) -> list[str]:
        return []


# While a map of several parts runs, the columns between two parts are numbered, since their count is not known.
_BETWEEN = "\0"


@dataclass(frozen=True)
class MapPart(Stage):
    """Replaces the columns `reads` by `writes`. None stands for those between two parts of one map."""

    reads: tuple[str, ...] | None
    writes: tuple[str, ...] | None

    def __call__(self, chunk: Chunk, job: Job) -> Chunk:
        reads = self.reads or tuple(name for name in chunk.columns if name.startswith(_BETWEEN))
        others = {name: column for name, column in chunk.columns.items() if name not in reads}

        def work(good: Chunk) -> Outcome:
            made, errors = self.make([good.columns[name] for name in reads], good, job)
            if made and self.writes and len(made) != len(self.writes):
                raise UsageError(
                    f"map: {self.name} gave {len(made)} columns for {list(self.writes)}. Name one output column for "
                    "each value it gives; a function gives several by returning a tuple."
                )
            names = self.writes or [f"{_BETWEEN}{number}" for number in range(len(made))]
            return Outcome(dict(zip(names, made, strict=False)), errors)

        done = job.run.attempt(chunk, work)
        return replace(done, columns=others | done.columns) if done.columns else done

    @property
    @abc.abstractmethod
    def name(self) -> str: ...

    @abc.abstractmethod
    def make(self, columns: list[Column], rows: Chunk, job: Job) -> tuple[list[Column], dict[int, BaseException]]:
        """The new columns of the rows that worked, and the errors of the others."""

    @property
    def columns(self) -> frozenset[str] | None:
        return frozenset(self.reads + self.writes) if self.reads and self.writes else None


@dataclass(frozen=True)
class Ops(MapPart):
    """Built-in ops, which the engine fuses. On rows that are batches, they work on each sample."""

    ops: tuple[tuple[int, Op], ...]
    masks: tuple[bool, ...] | None
    on_batches: bool = False

    @property
    def name(self) -> str:
        return repr(self.ops[-1][1])

    def explain(self) -> list[str]:
        return [f"{', '.join(self.reads or ['then'])}: {line}" for line in explain_ops([op for _, op in self.ops])]

    def make(self, columns: list[Column], rows: Chunk, job: Job) -> tuple[list[Column], dict[int, BaseException]]:
        with job.run.stage("transform"):
            if self.on_batches and (sizes := stacking.batch_sizes(columns)) is not None:
                return self._apply_to_samples(columns, rows, sizes, job), {}
            sizes = None if rows.sizes is None else rows.sizes[rows.sizes > 0]
            return self._apply(columns, rows.keys, sizes, job), {}

    def _apply(self, columns: list[Column], keys: np.ndarray, sizes: np.ndarray | None, job: Job) -> list[Column]:
        outputs = len(self.writes) if self.writes else None
        batches = sizes if any(op.mixes_rows for _, op in self.ops) else None
        bounds = range(len(keys) + 1) if batches is None else [0, *batches.cumsum().tolist()]

        def work(rows: slice, workspace: Workspace) -> list[Column]:
            taken = columns if rows.stop - rows.start == len(keys) else [column.take(rows) for column in columns]
            inside = None if batches is None else batches[bounds.index(rows.start) : bounds.index(rows.stop)]
            draws = random.Draws(keys[rows])
            return apply_ops(self.ops, taken, draws, workspace, outputs=outputs, masks=self.masks, batch_sizes=inside)

        limit_bytes = max(job.run.runtime.backend.memory_limit // _TEMPORARY_SHARE, 1)
        return run_in_parts(work, bounds, job.timed_workspace(), limit_bytes)

    def _apply_to_samples(self, columns: list[Column], batches: Chunk, sizes: np.ndarray, job: Job) -> list[Column]:
        inner = batches.inner_keys
        if inner is not None and np.array_equal(inner.sizes, sizes):
            keys = inner.host[runs(inner.offsets, sizes)]
        else:  # a function changed the number of samples
            pairs = zip(batches.keys.tolist(), sizes.tolist(), strict=True)
            keys = np.concatenate([random.row_keys(key, np.arange(size)) for key, size in pairs])
        try:
            made = self._apply([stacking.unstack(column) for column in columns], keys, sizes, job)
        except BadRows as bad:
            batch_of = np.repeat(np.arange(len(sizes)), sizes)
            raise BadRows({batch_of[row]: reason for row, reason in bad.reasons.items()}) from None
        return [stacking.stack(self.name, column, sizes, job.workspace) for column in made]


@dataclass(frozen=True)
class Function(MapPart):
    """A user's function on each row, as NumPy arrays."""

    function: Callable[..., Any]
    place: int
    workers: Workers

    @property
    def name(self) -> str:
        return name_of(self.function)

    def explain(self) -> list[str]:
        return [
            f"{', '.join(self.reads or ['then'])}: Python {self.name} on each row, {describe_workers(self.workers)}"
        ]

    def make(self, columns: list[Column], rows: Chunk, job: Job) -> tuple[list[Column], dict[int, BaseException]]:
        call = RowCall(self.function, as_columns, self.name)
        keys = random.Draws(rows.keys).fork(self.place).keys
        results = job.run.call(
            (id(self.function), self.place), call, self.workers, arguments_of(columns, job), rows, keys
        )
        return results.columns, results.errors


@dataclass(frozen=True)
class BatchFunction(MapPart):
    """A user's function on whole batches, as arrays on the device."""

    function: Callable[..., Any]
    place: int
    on_batches: bool

    @property
    def name(self) -> str:
        return name_of(self.function)

    def explain(self) -> list[str]:
        return [f"{', '.join(self.reads or ['then'])}: Python {self.name} on each batch, on the device"]

    def make(self, columns: list[Column], rows: Chunk, job: Job) -> tuple[list[Column], dict[int, BaseException]]:
        sizes = rows.sizes if rows.sizes is not None and not self.on_batches else np.ones(len(rows.keys), np.int64)
        made, errors, start = [], dict[int, BaseException](), 0
        keys = random.Draws(rows.keys).fork(self.place).keys
        with job.run.stage("user"), random.following_rows(keys, lambda: start):
            for start, size in zip((sizes.cumsum() - sizes).tolist(), sizes.tolist(), strict=True):
                if not size:
                    continue
                try:
                    made.append(self._call([column.take(slice(start, start + size)) for column in columns], job))
                except Exception as error:
                    named = job.run.named(not_an_end(error), self.name, rows, start)
                    errors.update(dict.fromkeys(range(start, start + size), named))
        return [join_columns(parts, job.workspace) for parts in transposed(made, self.name)], errors

    def _call(self, columns: list[Column], job: Job) -> list[Column]:
        arrays = [
            job.workspace.own_array(column)
            if column.is_numeric and column.shape is not None
            else stacking.stack_values("its input", values.rows_of(job.workspace.to_host(column)))
            for column in columns
        ]
        if self.on_batches:
            return [_adopt_batch(result, job) for result in as_columns(self.function(*(array[0] for array in arrays)))]
        made = [job.workspace.adopt(result) for result in as_columns(self.function(*arrays))]
        if any(len(column) != len(columns[0]) for column in made):
            raise DataError(
                f"it got {len(columns[0])} rows and returned {[len(column) for column in made]}. "
                "To change the number of rows, map it after batch()."
            )
        return made


def _adopt_batch(result: Any, job: Job) -> Column:
    if hasattr(result, "shape"):
        return job.workspace.adopt(result[None])
    return values.column_of([values.snapshot(result)])


def arguments_of(columns: Sequence[Column], job: Job) -> Arguments:
    """With one transfer for each column that is on the device."""
    return [values.rows_of(job.workspace.to_host(column)) for column in columns]


def describe_workers(workers: Workers) -> str:
    return "serially" if workers.count == 1 else f"in {workers.count} {'processes' if workers.processes else 'threads'}"
