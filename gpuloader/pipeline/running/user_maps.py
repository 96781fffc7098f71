"""The stages of a map that call a user's functions: on each row, or on whole batches."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuloader.core import pil, random, values
from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows, DamagedSampleError, DataError
from gpuloader.core.spec import UNKNOWN, Role, Spec, successors
from gpuloader.engine.draft import Draft
from gpuloader.ops.functions import InTurn, Placed, check_given, check_unmoved, given_to_function
from gpuloader.pipeline.running import stacking
from gpuloader.pipeline.running.chunk import Chunk, join_columns
from gpuloader.pipeline.running.maps import MapStage, Specced, pil_rows
from gpuloader.pipeline.running.run import Job, Made
from gpuloader.pipeline.workers.user_code import (
    Arguments,
    RowCall,
    Workers,
    as_columns,
    name_of,
    not_an_end,
    transposed,
)


@dataclass(frozen=True)
class _UserStage(MapStage):
    functions: Placed

    @property
    def name(self) -> str:
        return ", ".join(name_of(function) for _, function in self.functions)

    @property
    def key(self) -> Any:
        return self.reads, self.functions[0][0]

    def described(
        self, given: list[Specced], made: list[Column], errors: dict[int, BaseException], rows: Chunk
    ) -> Made:
        """A result is what the input of its name was; under a new name, only the axes are taken from an input."""
        reads = self.reads if len(given) == len(self.reads) else ()
        names = self.writes if self.is_last else self.reads if len(made) == len(self.reads) else ()
        found, origins = [], {new: old for old, new in successors(self.reads, names).items()}
        for place, column in enumerate(made):
            name = names[place] if place < len(names) else ""
            is_direct = origins.get(name) in reads
            source = reads.index(origins[name]) if is_direct else place if len(made) == len(given) else 0
            before, spec = given[source]
            if not reads and (old := origins.get(name, "")) in dict(self.following.owners):
                spec = replace(self.as_read(old, rows), axes=None)  # an earlier function changed the count of columns
            elif name in reads or (len(made) == len(given) and spec.role is not Role.IMAGE):
                spec = spec.returned(before, column)
            else:
                spec = Spec(axes=spec.axes).returned(before, column) if column.rank > 2 else UNKNOWN
            if is_direct:
                self._check_annotations_still_fit(reads[source], given[source], (column, spec), errors)
            found.append((column, spec))
        return self.named(found, errors)

    def _check_annotations_still_fit(self, name: str, before: Specced, after: Specced, failed: Iterable[int]) -> None:
        pairs = (*self.following.left_behind, *(pair for pair in self.following.owners if pair[0] not in self.reads))
        annotations = [annotation for annotation, image in pairs if image == name]
        if annotations and before[0].rank + after[0].rank > 4 * self.on_batches:
            worked = np.delete(np.arange(len(before[0])), list(failed))
            old = Draft(before[0].take(worked), before[1])
            try:
                check_unmoved(f"map: {self.name}", self.functions, old, Draft(*after), annotations)
            except BadRows as bad:
                raise bad.among(worked) from None


@dataclass(frozen=True)
class Functions(_UserStage):
    """A user's functions, in turn, on each row."""

    workers: Workers

    @property
    def line(self) -> str:
        return f"{self.title}: Python {self.name} on each row, {self.workers}"

    def make(self, given: list[Specced], rows: Chunk, job: Job) -> Made:
        check_given(self.functions, itertools.starmap(Draft, given))
        as_pil, in_turn = pil_rows(rows).tolist(), InTurn(self.functions, not_an_end)
        arguments = [given_to_function(job.workspace.to_host(column), spec, as_pil) for column, spec in given]
        first, keys = self.functions[0][1], in_turn.keys(random.Draws(rows.keys))
        call = RowCall(first, as_columns if self.is_last else _noting_pil, self.name)
        if len(self.functions) > 1:
            call, arguments = replace(call, function=in_turn), [keys.tolist(), *arguments]
        # Each epoch's plan has new stages, and two maps may begin with one function, so all of `call` names its pool.
        owner = tuple((place, id(function)) for place, function in self.functions), self.is_last, self.workers
        results = job.run.call(owner, call, self.workers, arguments, rows, keys[:, 0].copy())
        for error in results.errors.values() if len(self.functions) > 1 else ():
            self._blame_one(error)
        if self.is_last or not results.columns:
            return self.described(given, results.columns, results.errors, rows)
        columns, marks = zip(*map(_without_notes, results.columns), strict=True)
        stayed = np.delete(as_pil, list(results.errors))  # as in MindSpore, only an op begins a PIL image
        return self.marking(self.described(given, list(columns), results.errors, rows), marks[0] & stayed)

    def _blame_one(self, error: BaseException) -> None:
        """Where an error names all of the functions, name the one that raised it, or whose result was refused."""
        turn = vars(error).pop("raised_at_turn", -1)
        name = name_of(self.functions[turn][1])
        if type(error) in (DataError, DamagedSampleError):
            error.args = (str(error).replace(f"in {self.name}:", f"in {name}:", 1),)
        else:
            error.__notes__[-1] = error.__notes__[-1].replace(self.name, name, 1)


class _WasPil(values.Opaque):
    """The pixels of a PIL image that a function returned."""

    __slots__ = ()


def _noting_pil(result: Any) -> list[Any]:
    parts = as_columns(result)
    return [_WasPil(np.asarray(part)) for part in parts] if all(map(pil.is_image, parts)) else list(parts)


def _without_notes(column: Column) -> tuple[Column, np.ndarray]:
    """Plain values, and which rows were PIL images."""
    rows = column.rows() if column.dtype == object else []
    marks = [type(row) is _WasPil for row in rows]
    if not any(marks):
        return column, np.zeros(len(column), bool)
    return values.column_of([row.value if type(row) is _WasPil else row for row in rows]), np.array(marks)


@dataclass(frozen=True)
class BatchFunction(_UserStage):
    """A user's function on whole batches, as arrays on the device."""

    @property
    def line(self) -> str:
        return f"{self.title}: Python {self.name} on each batch, on the device"

    def make(self, given: list[Specced], rows: Chunk, job: Job) -> Made:
        sizes = rows.sizes if rows.sizes is not None and not self.on_batches else np.ones(len(rows.keys), np.int64)
        made, errors, start = [], dict[int, BaseException](), 0
        keys = random.Draws(rows.keys).fork(self.functions[0][0]).keys
        with job.run.stage("user"), random.following_rows(keys, lambda: start):
            for start, size in zip((sizes.cumsum() - sizes).tolist(), sizes.tolist(), strict=True):
                if not size:
                    continue
                try:
                    made.append(self._call([column.take(slice(start, start + size)) for column, _ in given], job))
                except Exception as error:
                    named = job.run.named(not_an_end(error), self.name, rows, start)
                    errors.update(dict.fromkeys(range(start, start + size), named))
        columns = [join_columns(pieces, job.workspace) for pieces in transposed(made, self.name)]
        return self.described(given, columns, errors, rows)

    def _call(self, columns: list[Column], job: Job) -> list[Column]:
        arrays = [
            job.workspace.own_array(column)
            if column.is_numeric and column.shape is not None
            else stacking.stack_values("its input", values.rows_of(job.workspace.to_host(column)))
            for column in columns
        ]
        ((_, function),) = self.functions
        if self.on_batches:
            return [_adopt_batch(result, job) for result in as_columns(function(*(array[0] for array in arrays)))]
        made = [job.workspace.adopt(result) for result in as_columns(function(*arrays))]
        if any(len(column) != len(columns[0]) for column in made):
            raise DataError(
                f"it got {len(columns[0])} rows and returned {[len(column) for column in made]}. "
                "To change the number of rows, map it after batch()."
            )
        return made


def _adopt_batch(result: Any, job: Job) -> Column:
    if hasattr(result, "ndim"):
        return job.workspace.adopt(result[None])
    return values.column_of([values.snapshot(result)])


def arguments_of(columns: Sequence[Column], job: Job) -> Arguments:
    """With one transfer for each column that is on the device."""
    return [values.arguments_in(job.workspace.to_host(column)) for column in columns]
