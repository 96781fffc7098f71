"""A dataset's chain as plain data. Nothing here reads or runs anything."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuloader.ops.base import Op
from gpuloader.order.cuts import Share
from gpuloader.order.samplers import BuiltinSampler
from gpuloader.pipeline.running.cache import Cache
from gpuloader.pipeline.workers.user_code import Workers, name_of
from gpuloader.sources.base import Source


@dataclass(eq=False)
class Step:
    inputs: tuple["Step", ...]
    columns: tuple[str, ...]

    def __post_init__(self) -> None:
        self.passes: int = max((step.passes for step in self.inputs), default=0)  # epochs begun through this step
        self.counted: dict[Share, int] = {}  # its length for a rank, where that took a pass to learn

    def upstream(self) -> Iterator["Step"]:
        """This step and all that feed it, sources first."""
        for step in self.inputs:
            yield from step.upstream()
        yield self

    def count_pass(self, epoch: int) -> None:
        for step in self.upstream():
            step.passes = max(step.passes, epoch + 1)

    @cached_property
    def first_place(self) -> int:
        """How many ops and functions come before this step. An op's draws depend on its place."""
        return sum(len(step.operations) for before in self.inputs for step in before.upstream() if type(step) is Map)

    def user_workers(self) -> list[int]:
        """The number of workers for each piece of a user's code in this step."""
        return []

    def label(self) -> str:
        """The step as its user wrote it."""
        return type(self).__name__.lower() + "()"

    def signature(self) -> str:
        """What must be the same for a saved state to fit."""
        return self.label()


@dataclass(eq=False)
class Read(Step):
    source: Source
    sampler: BuiltinSampler | None  # None for a stream

    def user_workers(self) -> list[int]:
        return [getattr(self.source, "workers", 1)] if self.source.runs_user_code else []

    def label(self) -> str:
        return f"{self.source!r}" + (f" by {self.sampler!r}" if self.sampler else "")

    def signature(self) -> str:
        return f"{self.source.fingerprint()} {self.sampler and self.sampler.signature()}"


@dataclass(eq=False)
class Shuffle(Step):
    buffer_size: int

    def label(self) -> str:
        return f"shuffle({self.buffer_size})"


@dataclass(eq=False)
class Shard(Step):
    share: Share | None  # None: found when the dataset is run

    def label(self) -> str:
        return f"shard({self.share.world}, {self.share.rank})" if self.share else "shard()"


@dataclass(eq=False)
class Skip(Step):
    count: int

    def label(self) -> str:
        return f"skip({self.count})"


@dataclass(eq=False)
class Take(Step):
    count: int

    def label(self) -> str:
        return f"take({self.count})"


@dataclass(eq=False)
class Repeat(Step):
    count: int | None

    def label(self) -> str:
        return f"repeat({self.count or ''})"


@dataclass(eq=False)
class Part(Step):
    """One part of a split: fixed positions in the order that `key` gives the input."""

    members: np.ndarray
    total: int
    key: int

    def label(self) -> str:
        return f"split: {len(self.members)} of {self.total} rows"

    def signature(self) -> str:
        return f"{self.label()} {self.key} {self.members[:16].tolist()}"


@dataclass(eq=False)
class Select(Step):
    """Column `columns[i]` is the input's `taken[i]`."""

    taken: tuple[str, ...]

    def label(self) -> str:
        return f"project({list(self.columns)})" if self.taken == self.columns else f"rename to {list(self.columns)}"


@dataclass(eq=False)
class Map(Step):
    operations: tuple[Callable[..., Any], ...]
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    masks: tuple[str, ...] | None
    workers: Workers
    batched: bool

    def user_workers(self) -> list[int]:
        return [self.workers.count for function in self.operations if not isinstance(function, Op)]

    def label(self) -> str:
        return f"map([{', '.join(map(name_of, self.operations))}], {list(self.reads)})"


@dataclass(eq=False)
class Filter(Step):
    predicate: Callable[..., Any]
    reads: tuple[str, ...]
    workers: Workers

    def user_workers(self) -> list[int]:
        return [self.workers.count]

    def label(self) -> str:
        return f"filter({name_of(self.predicate)}, {list(self.reads)})"


@dataclass(eq=False)
class Batch(Step):
    size: int | Callable[..., int]
    drop_remainder: bool
    padding: Mapping[str, tuple[Any, Any]]  # column name to (shape, value)
    function: Callable[..., Any] | None = None
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    workers: Workers = Workers()

    def user_workers(self) -> list[int]:
        return [self.workers.count] if self.function else []

    def label(self) -> str:
        size = name_of(self.size) if callable(self.size) else self.size
        return f"{'padded_' if self.padding else ''}batch({size}{', drop_remainder=True' * self.drop_remainder})"

    def signature(self) -> str:
        return f"batch {self.drop_remainder} {list(self.padding)} {self.function and name_of(self.function)}"


@dataclass(eq=False)
class Keep(Step):
    cache: Cache

    def label(self) -> str:
        return "cache()"


class Zip(Step):
    pass


class Concat(Step):
    pass
