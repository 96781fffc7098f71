"""Work that keeps a chunk's rows in place."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuloader.core.column import Column
from gpuloader.core.spec import COORDINATES, UNKNOWN, Role, Spec
from gpuloader.engine import attaching
from gpuloader.engine.execute import Executor
from gpuloader.pipeline.running.chunk import ROW_BITS, Chunk
from gpuloader.pipeline.running.run import Job, Made


class Stage(abc.ABC):
    @abc.abstractmethod
    def __call__(self, chunk: Chunk, job: Job) -> Chunk: ...

    @property
    def columns(self) -> frozenset[str] | None:
        """The columns that it reads or writes; None for all."""
        return None

    def touches(self, names: Iterable[str] | None) -> bool:
        return names is None or self.columns is None or not self.columns.isdisjoint(names)


def run_stages(stages: Sequence[Stage], chunk: Chunk, job: Job) -> Chunk:
    for stage in stages:
        chunk = stage(chunk, job)
    return chunk


@dataclass(frozen=True)
class Rename(Stage):
    """Keeps only the columns in `taken`, under new names."""

    taken: dict[str, str]

    def __call__(self, chunk: Chunk, job: Job) -> Chunk:
        columns = {new: chunk.columns[old] for new, old in self.taken.items() if chunk.columns}
        return replace(chunk, columns=columns, specs={new: chunk.spec(old) for new, old in self.taken.items()})


@dataclass(frozen=True)
class AddNames(Stage):
    name: str  # the new column's

    @property
    def columns(self) -> frozenset[str]:
        return frozenset([self.name])

    def __call__(self, chunk: Chunk, job: Job) -> Chunk:
        def work(good: Chunk) -> Made:
            sources, names = good.origins >> ROW_BITS, np.empty(len(good.keys), object)
            for number in np.unique(sources).tolist():
                rows = np.flatnonzero(sources == number)
                source, _ = job.run.source_of(int(good.origins[rows[0]]))
                names[rows] = source.names(good.source_rows[rows])
            # Text of one width is batched with no Python for each row.
            return Made(good.columns | {self.name: Column.from_array(names.astype(str))}, specs={self.name: UNKNOWN})

        with job.run.stage("read"):
            return job.run.attempt(chunk, work)


@dataclass(frozen=True)
class Declare(Stage):
    """Gives columns their specs, and checks annotations against them."""

    specs: Mapping[str, Spec]
    fields: Mapping[str, str]  # with their boxes

    @property
    def columns(self) -> frozenset[str]:
        return frozenset((*self.specs, *self.fields))

    def _spec(self, name: str, known: Spec) -> Spec:
        """The axes that ops have left pixels in stay known."""
        spec = self.specs.get(name, known)
        unsaid = spec.axes is None and spec.role not in COORDINATES
        is_mask_again = known.role is spec.role is Role.MASK and known.axes
        return replace(spec, axes=known.axes) if unsaid or is_mask_again else spec

    def __call__(self, chunk: Chunk, job: Job) -> Chunk:
        def work(good: Chunk) -> Made:
            specs = {name: self._spec(name, good.spec(name)) for name in good.columns if name in self.columns}
            specs |= {name: replace(specs[name], per="object") for name in self.fields if name in specs}
            drafts = {
                name: attaching.annotation(name, good.columns[name], spec, Executor(job.workspace))
                for name, spec in specs.items()
                if spec.per or spec.role in (*COORDINATES, Role.MASK)
            }
            for field, boxes in self.fields.items():
                if field in drafts and boxes in drafts:
                    attaching.check_field(field, drafts[field], boxes, drafts[boxes])
            columns = {name: draft.column() for name, draft in drafts.items()}
            return Made(good.columns | columns, specs=specs | {name: draft.spec for name, draft in drafts.items()})

        return job.run.attempt(chunk, work)
