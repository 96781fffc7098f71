"""The pieces of a plan that can be read at any position.

Shuffling, sharding, skipping and batching are arithmetic on the positions asked for, so they touch no bytes.
"""

import abc
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpuloader.core import random
from gpuloader.core.column import all_alike, runs
from gpuloader.core.errors import DataError, UsageError
from gpuloader.core.spec import UNKNOWN, Spec
from gpuloader.order.batches import BatchPlan
from gpuloader.order.samplers import Order
from gpuloader.pipeline.running.chunk import Chunk, common_spec, join
from gpuloader.pipeline.running.reading import Reader
from gpuloader.pipeline.running.run import Job
from gpuloader.pipeline.running.stages import Stage, run_stages
from gpuloader.sources.base import Source

ENDLESS = 1 << 60  # the size of an endless repeat; anything near it is endless too
_START_AND_END = np.array([[0], [1]])
_CHUNKS_AT_ONCE = 4  # more than are ever in the making


def is_endless(size: int) -> bool:
    return size > ENDLESS >> 20


class Indexed(abc.ABC):
    size: int

    @abc.abstractmethod
    def fetch(self, positions: np.ndarray, job: Job) -> Chunk:
        """The elements at these positions, at least one. Any number of threads may call it."""


@dataclass
class Rows(Indexed):
    """A source in its sampler's order. A row's key comes from its position here, before any shard."""

    source: Source
    read: Reader
    order: Order
    size: int
    key: int

    def fetch(self, positions: np.ndarray, job: Job) -> Chunk:
        origins = job.run.origins(self.source, self.order[positions])
        keys = random.row_keys(self.key ^ job.run.direct_key, positions)
        return self.read(Chunk({}, keys, origins, specs=self.source.specs), job)


class Reordered(Indexed):
    def __init__(self, inner: Indexed, order: Order) -> None:
        self._inner, self._order, self.size = inner, order, len(order)

    def fetch(self, positions: np.ndarray, job: Job) -> Chunk:
        return self._inner.fetch(self._order[positions], job)


class Grouped(Indexed):
    """This rank's rows between each pair of neighbouring `bounds`."""

    def __init__(self, inner: Indexed, plan: BatchPlan, bounds: Order, first_number: int) -> None:
        self._inner, self._plan, self._bounds, self._first_number = inner, plan, bounds, first_number
        self.size = len(bounds) - 1
        # At batch size 1, a last step may hold no row for this rank.
        if self.size and not plan.shard.count(*bounds[np.array([self.size - 1, self.size])]):
            self.size -= 1

    def fetch(self, positions: np.ndarray, job: Job) -> Chunk:
        rows, sizes = self._plan.rows(*self._bounds[positions + _START_AND_END])
        return replace(self._inner.fetch(rows, job), sizes=sizes, numbers=positions + self._first_number)


class Staged(Indexed):
    def __init__(self, inner: Indexed, stages: Sequence[Stage]) -> None:
        self._inner, self._stages, self.size = inner, stages, inner.size

    def fetch(self, positions: np.ndarray, job: Job) -> Chunk:
        return run_stages(self._stages, self._inner.fetch(positions, job), job)


class InGroups(Indexed):
    """Stages that mix rows, run on fixed groups of one rank's neighbouring rows."""

    def __init__(self, inner: Indexed, stages: Sequence[Stage], group_rows: int, world: int) -> None:
        self._inner, self._stages, self._group_rows, self._world = inner, stages, group_rows, world
        self.size = inner.size

    def fetch(self, positions: np.ndarray, job: Job) -> Chunk:
        places = positions // self._world % self._group_rows
        firsts, groups = np.unique(positions - places * self._world, return_inverse=True)
        sizes = np.minimum(-((firsts - self.size) // self._world), self._group_rows)
        rows = replace(self._inner.fetch(runs(firsts, sizes, self._world), job), sizes=sizes, numbers=firsts)
        return run_stages(self._stages, rows, job).take_rows((sizes.cumsum() - sizes)[groups] + places)


class Zipped(Indexed):
    def __init__(self, inputs: Sequence[Indexed]) -> None:
        self._inputs, self.size = inputs, min(each.size for each in inputs)

    def fetch(self, positions: np.ndarray, job: Job) -> Chunk:
        return side_by_side([each.fetch(positions, job) for each in self._inputs])


def side_by_side(chunks: Sequence[Chunk]) -> Chunk:
    whole = replace(chunks[0], columns={name: column for chunk in chunks for name, column in chunk.columns.items()})
    whole.specs = {name: chunk.spec(name) for chunk in chunks for name in chunk.columns}
    for chunk in chunks[1:]:
        if chunk.errors is not None:
            first_to_fail = chunk.failed & ~whole.failed
            whole.errors = np.where(first_to_fail, chunk.errors, np.array(whole.errors))
            whole.origins = np.where(first_to_fail, chunk.origins, whole.origins)
    return whole if len(whole.good_rows) else replace(whole, columns={})


@dataclass
class SameTypes:
    """Checks that the inputs of a join agree on each column's type, rank and form."""

    method: str
    seen: dict[str, tuple[int, str]] = field(default_factory=dict)
    specs: dict[str, Spec] = field(default_factory=dict)

    def __call__(self, number: int, chunk: Chunk) -> Chunk:
        specs = {name: common_spec(name, [chunk.spec(name), self.specs.get(name, UNKNOWN)]) for name in chunk.columns}
        self.specs |= specs
        for name, column in chunk.columns.items():
            if column.is_numeric and column.sizes.any():
                found = f"{column.dtype} of rank {column.rank}"
                other_input, other = self.seen.setdefault(name, (number, found))
                if other != found and other_input != number:
                    raise DataError(
                        f"{self.method}: column {name!r} is {other} in dataset {other_input} but {found} in dataset "
                        f"{number}. Map one of them to match, with TypeCast for example."
                    )
        return chunk


Locate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # each position's input, and its position in that


class Joined(Indexed):
    def __init__(self, method: str, inputs: Sequence[Indexed], size: int, locate: Locate) -> None:
        self._inputs, self._check, self.size, self._locate = inputs, SameTypes(method), size, locate

    def fetch(self, positions: np.ndarray, job: Job) -> Chunk:
        owners, inner = self._locate(positions)
        return _from_inputs(owners, inner, lambda each, at: self._check(each, self._inputs[each].fetch(at, job)), job)


def concatenated(method: str, inputs: Sequence[Indexed]) -> Joined:
    starts = np.cumsum([0, *(each.size for each in inputs)])

    def locate(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        owners = starts.searchsorted(positions, "right") - 1
        return owners, positions - starts[owners]

    return Joined(method, inputs, int(starts[-1]), locate)


class Repeated(Indexed):
    """Keeps the latest chunks' repetitions open, since a user's sampler may give another order if asked twice."""

    def __init__(self, open_repetition: Callable[[int], Indexed], repetition_size: int, count: int | None) -> None:
        self._open_repetition, self._repetition_size = open_repetition, repetition_size
        self._lock = threading.Lock()
        self._open: dict[int, Indexed] = {}  # the last used last
        self._most_open = 0
        self.size = min(repetition_size * (count or ENDLESS), ENDLESS)

    def fetch(self, positions: np.ndarray, job: Job) -> Chunk:
        owners, inner = np.divmod(positions, self._repetition_size)
        repetitions = self._repetitions([int(owners[0])] if all_alike(owners[:, None]) else np.unique(owners).tolist())
        return _from_inputs(owners, inner, lambda number, at: repetitions[number].fetch(at, job), job)

    def _repetitions(self, numbers: list[int]) -> dict[int, Indexed]:
        with self._lock:
            for number in numbers:
                found = self._open.pop(number) if number in self._open else self._open_repetition(number)
                self._open[number] = found
                if found.size != self._repetition_size:
                    raise UsageError(
                        f"A repeated dataset has {self._repetition_size} elements at first and {found.size} later. "
                        "Make the sampler or batch size function give as many each time, or loop over epochs."
                    )
            self._most_open = max(self._most_open, _CHUNKS_AT_ONCE * len(numbers))
            while len(self._open) > self._most_open:
                del self._open[next(iter(self._open))]
            return {number: self._open[number] for number in numbers}


def _from_inputs(
    owners: np.ndarray, positions: np.ndarray, fetch: Callable[[int, np.ndarray], Chunk], job: Job
) -> Chunk:
    if all_alike(owners[:, None]):
        return fetch(int(owners[0]), positions)
    order = owners.argsort(kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)
    chunks = [fetch(int(owners[group[0]]), positions[group]) for group in groups]
    return join(chunks, job.workspace).take(order.argsort())
