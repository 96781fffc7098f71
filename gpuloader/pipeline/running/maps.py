"""What all stages of a map share, and the stage for a run of built-in ops.

A chunk goes through `MapStage.__call__`, which leaves out its failed rows, and `Ops.make` to `Ops._apply`, which calls
the engine. The rest is for annotations, rows that stand for PIL images, and chunks too large to run whole.
"""

from __future__ import annotations  # or those of inner functions are evaluated for each chunk

import abc
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuloader.core import random
from gpuloader.core.column import Column, runs
from gpuloader.core.errors import BadRows, UsageError
from gpuloader.core.ragged import Ragged
from gpuloader.core.spec import COORDINATES, Role, Spec
from gpuloader.engine import attaching
from gpuloader.engine.chain import Context, run_ops
from gpuloader.engine.draft import Draft
from gpuloader.engine.execute import Executor, TooLarge
from gpuloader.ops.base import Op
from gpuloader.pipeline.chain.steps import Following
from gpuloader.pipeline.running import stacking
from gpuloader.pipeline.running.chunk import Chunk, common_spec, join_columns
from gpuloader.pipeline.running.run import Job, Made
from gpuloader.pipeline.running.stages import Stage

_BETWEEN = "\0"  # starts the names of the columns between two stages of one map, whose count only the data tells
_AS_PIL = "\1"  # names the column between two stages that says which rows stand for PIL images
_TEMPORARIES_IN_LIMIT = 8  # an image between two passes may take this fraction of the memory limit

Specced = tuple[Column, Spec]


@dataclass(frozen=True, kw_only=True)
class MapStage(Stage):
    reads: tuple[str, ...]  # the map's; a stage that is not its first takes what the one before gave
    writes: tuple[str, ...]  # likewise
    is_first: bool = True
    is_last: bool = True
    masks: tuple[str, ...] | None = None
    following: Following = Following()
    on_batches: bool = False

    def __call__(self, chunk: Chunk, job: Job) -> Chunk:
        reads = self.reads if self.is_first else tuple(name for name in chunk.columns if name.startswith(_BETWEEN))

        def work(good: Chunk) -> Made:
            specs = [self.as_read(name, good) if self.is_first else good.spec(name) for name in reads]
            made = self.make([(good.columns[name], spec) for name, spec in zip(reads, specs, strict=True)], good, job)
            job.run.runtime.explained.setdefault(self.key, [self.line])
            return made

        done = job.run.attempt(chunk, work)
        if done.columns:
            others = {name: column for name, column in chunk.columns.items() if name not in (*reads, _AS_PIL)}
            done.columns = others | done.columns
        return done

    def as_read(self, name: str, rows: Chunk) -> Spec:
        """The spec of one of the map's inputs."""
        spec = rows.spec(name)
        if self.masks is None:
            return spec
        if name in self.masks:
            return replace(spec, role=Role.MASK)
        return replace(spec, role=Role.CONTINUOUS) if spec.role is Role.OTHER else spec

    def marking(self, made: Made, as_pil: np.ndarray) -> Made:
        """With word for the next stage of which rows are PIL images. None is after the map."""
        if self.is_last or self.on_batches or not as_pil.any():
            return made
        return replace(made, columns={**made.columns, _AS_PIL: Column.from_array(as_pil)})

    def named(self, made: Sequence[Specced], errors: dict[int, BaseException] | None = None) -> Made:
        if made and self.is_last and len(made) != len(self.writes):
            raise UsageError(
                f"map: {self.name} gave {len(made)} columns for {list(self.writes)}. Name one output column for "
                "each value it gives; a function gives several by returning a tuple."
            )
        names = self.writes if self.is_last else [f"{_BETWEEN}{number}" for number in range(len(made))]
        return _by_name(names, made, errors)

    @property
    def columns(self) -> frozenset[str] | None:
        whole = self.is_first and self.is_last
        return frozenset(self.reads + self.writes + self.following.reads + self.following.writes) if whole else None

    @property
    def title(self) -> str:
        return ", ".join(self.reads) if self.is_first else "then"

    @property
    @abc.abstractmethod
    def name(self) -> str: ...

    @property
    @abc.abstractmethod
    def key(self) -> Any:
        """The same in every epoch's plan."""

    @property
    def line(self) -> str:
        """For `explain()`."""
        return f"{self.title}: {self.name}"

    @abc.abstractmethod
    def make(self, given: list[Specced], rows: Chunk, job: Job) -> Made:
        """The new columns of the rows that worked, and the errors of the others."""


def pil_rows(rows: Chunk) -> np.ndarray:
    marks = rows.columns.get(_AS_PIL)
    return np.zeros(len(rows.keys), bool) if marks is None else marks.host[marks.offsets]


def _by_name(names: Sequence[str], made: Sequence[Specced], errors: dict[int, BaseException] | None = None) -> Made:
    pairs = list(zip(names, made, strict=False))
    return Made({name: each[0] for name, each in pairs}, errors or {}, {name: each[1] for name, each in pairs})


@dataclass(frozen=True)
class Ops(MapStage):
    """Built-in ops, which the engine fuses. On rows that are batches, they work on each sample."""

    ops: tuple[tuple[int, Op], ...]
    ops_on_pil: tuple[tuple[int, Op], ...] = ()  # for PIL images, in place of as many; later maps' ops may follow
    gives_pil: tuple[bool, bool] = (False, False)  # from arrays, and from PIL images

    @property
    def name(self) -> str:
        return repr(self.ops[-1][1])

    @property
    def key(self) -> Any:
        return self.reads, self.ops[0][0]

    def make(self, given: list[Specced], rows: Chunk, job: Job) -> Made:
        if _AS_PIL not in rows.columns or not (as_pil := pil_rows(rows)).any():
            made = self._make(given, rows, job)
            return self.marking(made, np.ones(len(rows.keys), bool)) if self.gives_pil[0] else made
        on_pil = replace(self, ops=self.ops_on_pil + self.ops[len(self.ops_on_pil) :])
        if as_pil.all():
            made = on_pil._make(given, rows, job)
        else:
            made = _made_apart([(self._make, ~as_pil), (on_pil._make, as_pil)], given, rows, job)
        return self.marking(made, np.where(as_pil, self.gives_pil[1], self.gives_pil[0]))

    def _make(self, given: list[Specced], rows: Chunk, job: Job) -> Made:
        carried = {name: (rows.columns[name], rows.spec(name)) for name in self.following.reads}
        if self.on_batches:  # objects are no longer rows, so they cannot follow
            carried = {name: each for name, each in carried.items() if each[1].per != "object"}
        inputs = [*given, *carried.values()]
        apply = functools.partial(self._apply, len(given), tuple(carried), job)
        with job.run.stage("transform"):
            if self.on_batches and (sizes := stacking.batch_sizes([column for column, _ in inputs])) is not None:
                made = self._on_samples(apply, inputs, rows, sizes, job)
            else:
                made = apply(inputs, rows.keys, None if rows.sizes is None else rows.sizes[rows.sizes > 0])
        if not carried:
            return self.named(made)
        names = self.following.writes if self.is_last else self.following.reads
        if not self.is_last and len(made) != len(inputs):
            raise UsageError(f"map: {list(carried)} cannot follow several views into a function. Use two maps.")
        names = names if len(carried) == len(self.following.reads) else tuple(carried)
        own, followers = self.named(made[: -len(names)]), _by_name(names, made[-len(names) :])
        return Made({**own.columns, **followers.columns}, {}, {**own.specs, **followers.specs})

    def _on_samples(
        self, apply: Callable[..., list[Specced]], inputs: list[Specced], batches: Chunk, sizes: np.ndarray, job: Job
    ) -> list[Specced]:
        inner = batches.inner_keys
        if inner is not None and np.array_equal(inner.sizes, sizes):
            keys = inner.host[runs(inner.offsets, sizes)]
        else:  # a function changed the number of samples
            pairs = zip(batches.keys.tolist(), sizes.tolist(), strict=True)
            keys = np.concatenate([random.row_keys(key, np.arange(size)) for key, size in pairs])
        try:
            made = apply([(stacking.unstack(column), spec) for column, spec in inputs], keys, sizes)
        except BadRows as bad:
            raise BadRows(bad.among(np.repeat(np.arange(len(sizes)), sizes)).reasons) from None
        objects = [column.row(0) for column, _ in inputs if column.dtype == object]
        ragged = stacking.ragged if any(isinstance(each, Ragged) for each in objects) else stacking.stack
        return [
            ((ragged if spec.per == "object" else stacking.stack)(self.name, column, sizes, job.workspace), spec)
            for column, spec in made
        ]

    def _apply(
        self,
        given: int,
        carried: tuple[str, ...],
        job: Job,
        inputs: list[Specced],
        keys: np.ndarray,
        sizes: np.ndarray | None,
    ) -> list[Specced]:
        """The first `given` inputs are the map's own. What comes of them is first, then what comes of the others."""
        runtime, batches = job.run.runtime, sizes if any(op.mixes_rows for _, op in self.ops) else None
        bounds = range(len(keys) + 1) if batches is None else [0, *batches.cumsum().tolist()]
        names = [*(self.reads if given == len(self.reads) else map(str, range(given))), *carried]

        def work(rows: slice, limit_bytes: int | None) -> list[Specced]:
            lines: list[str] | None = None if self.key in runtime.explained else []
            executor = Executor(job.workspace, limit_bytes, functools.partial(job.run.stage, "decode"), lines)
            whole = rows.stop - rows.start == len(keys)
            taken = inputs if whole else [(column.take(rows), spec) for column, spec in inputs]
            inside = None if batches is None else batches[bounds.index(rows.start) : bounds.index(rows.stop)]
            drafts = self._drafts(dict(zip(names, taken, strict=True)), carried, executor)
            outputs = len(self.writes) * len(drafts) // given if self.is_last else None
            context = Context(executor, outputs, inside)
            if len(drafts) < len(names):
                context.named = tuple("" if name in drafts else name for name in names[:given])
            if inputs[0][1].role is Role.MASK and self.masks is None:
                context.changes_masks = all(draft.is_mask for draft in drafts.values())
            made = run_ops(self.ops, [*drafts.values()], random.Draws(keys[rows]), context)
            if lines is not None:
                runtime.explained[self.key] = [f"{self.title}: {line}" for line in lines]
            if context.named:
                made = context.apart(made) + (context.apart(made, carried) if carried else [])
            return [(draft.column(), draft.spec) for draft in made]

        return _within(max(runtime.backend.memory_limit // _TEMPORARIES_IN_LIMIT, 1), work, bounds, job)

    def _drafts(self, inputs: dict[str, Specced], carried: tuple[str, ...], executor: Executor) -> dict[str, Draft]:
        """The columns that ops are given. The annotations that follow one of them are inside it."""
        following = self.following
        if not (following.owners or following.left_behind):
            return {name: Draft(*each).doubting() for name, each in inputs.items()}
        linked = {name: inputs[name][1] for name, owner in following.owners if {name, owner} <= inputs.keys()}
        if unsaid := [name for name, spec in linked.items() if spec.role is Role.OTHER and not spec.per]:
            raise UsageError(
                f"map: {unsaid} should follow the image, but in some rows nobody has said what they are. Call "
                "declare() after joining datasets, or on each of them."
            )
        owners = {
            name: owner
            for name, owner in following.owners
            if name in linked and (name in carried or linked[name].role in COORDINATES or linked[name].per == "object")
        }
        drafts = {
            name: attaching.annotation(name, column, spec, executor)
            if name in owners or (spec.role is Role.BOXES and name in owners.values())
            else Draft(column, spec).doubting()
            for name, (column, spec) in inputs.items()
        }
        for name, owner in owners.items():
            drafts[owner].annotations[name] = drafts[name]
            if drafts[owner].role is Role.BOXES:
                attaching.check_field(name, drafts[name], owner, drafts[owner])
        merged = [name for name, _ in following.owners if name in self.reads] if len(inputs) == 1 else []
        if merged and (blending := next((op for _, op in self.ops if op.resamples), None)):
            raise UsageError(
                f"map: a function has made one column of {merged} and their image, which {blending.name} would "
                "resample as an image. If that is meant, put the function in a map of its own."
            )
        unable = [(name, owner) for name, owner in following.owners if name not in (*inputs, *merged)]
        for name, image in (*following.left_behind, *unable):
            if draft := drafts.get(image, drafts.get("0")):
                draft.left_behind += (name,)
        if lost := [name for name in carried if name not in owners]:
            raise UsageError(f"map: {lost} cannot follow where a function changes the number of columns. Use two maps.")
        return {name: draft for name, draft in drafts.items() if name not in owners}


def _made_apart(
    ways: Sequence[tuple[Callable[..., Made], np.ndarray]], given: list[Specced], rows: Chunk, job: Job
) -> Made:
    """Each way on the rows that are marked for it, with the results back in order."""
    groups, parts = [np.flatnonzero(marked) for _, marked in ways], []
    for (make, _), group in zip(ways, groups, strict=True):
        try:
            parts.append(make([(column.take(group), spec) for column, spec in given], rows.take_rows(group), job))
        except BadRows as bad:
            raise bad.among(group) from None
    order, names = np.concatenate(groups).argsort(), parts[0].columns
    return Made(
        {name: join_columns([part.columns[name] for part in parts], job.workspace).take(order) for name in names},
        specs={name: common_spec(name, [part.specs[name] for part in parts]) for name in names},
    )


def _within(
    limit_bytes: int, work: Callable[[slice, int | None], list[Specced]], bounds: Sequence[int], job: Job
) -> list[Specced]:
    """`work` on the rows from the first bound to the last, which are cut at bounds if its plan is too large."""
    rows, count, workspace = slice(bounds[0], bounds[-1]), len(bounds) - 1, job.workspace
    try:
        return work(rows, limit_bytes if count > 1 else None)
    except TooLarge as refusal:
        cuts = min(refusal.times, count)
    pieces, failures = [], []
    for first, last in itertools.pairwise(count * cut // cuts for cut in range(cuts + 1)):
        try:
            with workspace.scratch():
                made = _within(limit_bytes, work, bounds[first : last + 1], job)
                pieces.append([_outside_scratch(column, job) for column, _ in made])
        except BadRows as bad:
            failures.append(bad.among(range(bounds[first] - rows.start, rows.stop)))
    if failures:  # those of the other kind fail again when the rest is retried
        alike = [bad.reasons for bad in failures if bad.damaged == failures[0].damaged]
        raise BadRows({row: why for reasons in alike for row, why in reasons.items()}, failures[0].damaged)
    joined = [join_columns(columns, workspace) for columns in zip(*pieces, strict=True)]
    return [(column, spec) for column, (_, spec) in zip(joined, made, strict=True)]


def _outside_scratch(column: Column, job: Job) -> Column:
    """Ops may give a temporary column, which on the device ends with its scope."""
    if not column.on_device:
        return column
    kept = job.workspace.empty(column.shapes, column.dtype)
    job.workspace.copy(column, kept)
    return replace(kept, headers=column.headers)
