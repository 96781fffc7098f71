"""A dataset's chain as plain data. Nothing here reads or runs anything."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from gpuloader.core.spec import UNKNOWN, Spec
from gpuloader.ops.base import Op
from gpuloader.order import batches, ranks
from gpuloader.order.epochs import EpochCount, Sharing
from gpuloader.order.own_samplers import OwnOrder
from gpuloader.order.own_streams import OwnStream, Tallies
from gpuloader.order.samplers import BuiltinSampler
from gpuloader.order.samplers import Shuffle as Level
from gpuloader.pipeline.workers.user_code import Workers, name_of
from gpuloader.sources.base import Source, StreamSource

FEWEST_WINDOW_ROWS = 4096  # of a stream's own shuffle; version 1 states were saved with just so many


@dataclass(eq=False)
class Step:
    inputs: tuple["Step", ...]
    columns: tuple[str, ...]
    # Each annotation column and the one that it follows: an image, or for a field its boxes. None is as in the inputs.
    owners: Mapping[str, str] = field(default=None, kw_only=True)  # type: ignore[arg-type]

    def __post_init__(self) -> None:
        if self.owners is None:
            self.owners = {name: owner for step in self.inputs for name, owner in step.owners.items()}
        self.epochs: EpochCount = EpochCount([step.epochs for step in self.inputs])
        self.counted: dict[batches.Shard, int] = {}  # its length on a rank, where that took reading to learn

    def upstream(self) -> Iterator["Step"]:
        """This step and all that feed it, sources first."""
        for step in self.inputs:
            yield from step.upstream()
        yield self

    def has(self, kind: Any) -> bool:
        """Whether it is of this class, or fed by one that is."""
        return any(isinstance(step, kind) for step in self.upstream())

    def before(self, kind: Any) -> "Step":
        """Itself, or the nearest step that feeds it, that is not of this class."""
        return self.inputs[0].before(kind) if isinstance(self, kind) else self

    def reads_of_sources(self) -> list["Read"]:
        return [step for step in self.upstream() if isinstance(step, Read)]

    def samplers(self) -> list[BuiltinSampler]:
        """Those of its sources, and their children."""
        return [part for read in self.reads_of_sources() if read.sampler for part in read.sampler.parts()]

    def shards_among_ranks(self) -> list["Shard"]:
        return [step for step in self.upstream() if isinstance(step, Shard) and step.found.world > 1]

    def own_streams(self) -> list[OwnStream]:
        return [read.own_stream for read in self.reads_of_sources() if read.own_stream]

    def own_orders(self) -> list[OwnOrder]:
        """Those that a user's code makes, as a saved state lists them."""
        return [*(sampler for sampler in self.samplers() if isinstance(sampler, OwnOrder)), *self.own_streams()]

    @property
    def sharing(self) -> Sharing:
        shards = {step.shard for step in self.upstream() if isinstance(step, Shard)}
        if not shards or (isinstance(self, Take) and self.count == 1):
            return Sharing.NONE
        return Sharing.PERHAPS if isinstance(self, Take) or shards == {batches.Shard()} else Sharing.SURELY

    @property
    def shuffles(self) -> bool:
        """Whether each epoch has another order."""
        return any(step.shuffles for step in self.inputs)

    @property
    def reads_a_stream(self) -> bool:
        return any(isinstance(read.source, StreamSource) for read in self.reads_of_sources())

    @property
    def takes_counting(self) -> bool:
        """Whether only reading it through tells its length."""
        return self.reads_a_stream or self.has(Filter | Bucketed)

    @property
    def never_ends(self) -> bool:
        return any(step.never_ends for step in self.inputs)

    @cached_property
    def first_place(self) -> int:
        """How many ops and functions come before this step. An op's draws depend on its place."""
        return sum(
            len(step.operations) for before in self.inputs for step in before.upstream() if isinstance(step, Map)
        )

    def user_workers(self) -> list[int]:
        """The number of workers for each piece of a user's code in this step."""
        return []

    def label(self) -> str:
        """The step as its user wrote it."""
        return type(self).__name__.lower() + "()"


@dataclass(eq=False)
class Read(Step):
    source: Source
    sampler: BuiltinSampler | None  # None for a stream

    def __post_init__(self) -> None:
        self.owners = self.source.owners
        self.own_stream = OwnStream() if self.sampler is None and self.source.runs_user_code else None
        super().__post_init__()

    @property
    def shuffles(self) -> bool:
        return self.sampler is not None and self.sampler.shuffles

    def user_workers(self) -> list[int]:
        return [getattr(self.source, "workers", 1)] if self.source.runs_user_code else []

    def label(self) -> str:
        return f"{self.source!r}" + (f" by {self.sampler!r}" if self.sampler else "")


@dataclass(eq=False)
class Shuffle(Step):
    buffer_size: int
    level: Level | None = None  # set where it stands for a stream's `shuffle` argument, right after the `Read`
    shuffles = True

    @property
    def number(self) -> int:
        """Among the shuffles of the chain up to it, from 1. Its order depends on that."""
        return sum(type(step) is Shuffle for step in self.upstream())

    def label(self) -> str:
        if self.level is Level.FILES:
            return "shuffle of the files"
        return f"shuffle({self.buffer_size})" + " within each file" * (self.level is Level.INFILE)


@dataclass(eq=False)
class Shard(Step):
    shard: batches.Shard | None  # None: found when the dataset is run

    @property
    def found(self) -> batches.Shard:
        return self.shard or ranks.current_shard()

    def label(self) -> str:
        return f"shard({self.shard.world}, {self.shard.rank})" if self.shard else "shard()"


@dataclass(eq=False)
class Skip(Step):
    count: int

    def label(self) -> str:
        return f"skip({self.count})"


@dataclass(eq=False)
class Take(Step):
    count: int
    never_ends = False

    def label(self) -> str:
        return f"take({self.count})"


class Repeating(Step):
    """A step that may go through an input more than once in an epoch."""


@dataclass(eq=False)
class Repeat(Repeating):
    count: int | None

    @property
    def never_ends(self) -> bool:
        return self.count is None or super().never_ends

    def label(self) -> str:
        return f"repeat({self.count or ''})"


@dataclass(eq=False)
class Split(Step):
    """One part of a split: fixed positions in the order that `key` gives the input."""

    members: np.ndarray
    total: int
    key: int
    tallies: Sequence[Tallies]  # of each of `own_streams`, when the members were chosen

    def label(self) -> str:
        return f"split: {len(self.members)} of {self.total} rows"


@dataclass(eq=False)
class Select(Step):
    """Column `columns[i]` is the input's `taken[i]`."""

    taken: tuple[str, ...]

    def __post_init__(self) -> None:
        self.owners = renamed(self.inputs[0].owners, dict(zip(self.taken, self.columns, strict=True)))
        super().__post_init__()

    def label(self) -> str:
        return f"project({list(self.columns)})" if self.taken == self.columns else f"rename to {list(self.columns)}"


def renamed(owners: Mapping[str, str], names: Mapping[str, str]) -> dict[str, str]:
    """`owners` among the columns in `names`, under their new names. A field that lost its boxes follows their image."""
    found = {
        name: owner if owner in names else owners.get(owner, "") for name, owner in owners.items() if name in names
    }
    return {names[name]: names[owner] for name, owner in found.items() if owner in names}


@dataclass(eq=False)
class Declare(Step):
    specs: Mapping[str, Spec]
    fields: tuple[str, ...]  # they have an entry for each box, whatever else is known of them

    def label(self) -> str:
        return f"declare({', '.join(self.specs)})"


class Names(Step):
    """Its last column holds each row's name in its source."""

    def label(self) -> str:
        return f"with_names({self.columns[-1]!r})"


@dataclass(frozen=True)
class Following:
    """What becomes of the annotations of the columns that a map reads."""

    owners: tuple[tuple[str, str], ...] = ()  # of those that follow, whether the map names them or not
    reads: tuple[str, ...] = ()  # those that it does not name
    writes: tuple[str, ...] = ()  # their new names, for each view in turn
    left_behind: tuple[tuple[str, str], ...] = ()  # with their images, which therefore must not move


@dataclass(eq=False)
class Map(Step):
    operations: tuple[Callable[..., Any], ...]
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    masks: tuple[str, ...] | None
    workers: Workers
    batched: bool
    following: Following

    def user_workers(self) -> list[int]:
        return [self.workers.count for function in self.operations if not isinstance(function, Op)]

    def label(self) -> str:
        return f"map([{', '.join(map(name_of, self.operations))}], {list(self.reads)})"


class Mosaic(Map):
    """A map whose op mixes rows before they are batched."""

    operations: tuple[Any]


@dataclass(eq=False)
class Filter(Step):
    predicate: Callable[..., Any]
    reads: tuple[str, ...]
    workers: Workers
    first_answers: tuple[int, Sequence[bool]] = 0, ()  # of its latest pass, with the key of that one's first row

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
    following: Following = Following()

    def user_workers(self) -> list[int]:
        return [self.workers.count] if self.function else []

    def padded_shape(self, name: str, number: int) -> Sequence[int | None] | None:
        """Of a column's rows in the batch of this number; None is the longest there."""
        return self.padding[name][0]

    def label(self) -> str:
        size = name_of(self.size) if callable(self.size) else self.size
        return f"{'padded_' if self.padding else ''}batch({size}{', drop_remainder=True' * self.drop_remainder})"


@dataclass(eq=False, kw_only=True)
class Bucketed(Batch):
    """Batches of rows of like length. A batch's number, of which `size` is a function, is that of its bucket."""

    boundaries: tuple[int, ...]
    sizes: tuple[int, ...]
    measured: tuple[str, ...]  # the columns that tell a row's length
    length: Callable[..., Any] | None
    to_boundary: bool

    def user_workers(self) -> list[int]:
        return [self.workers.count] if self.length else []

    def padded_shape(self, name: str, number: int) -> Sequence[int | None] | None:
        shape = self.padding[name][0]
        return [side or self.boundaries[number] - 1 for side in shape] if shape and self.to_boundary else shape

    def label(self) -> str:
        return f"bucket_batch_by_length({list(self.measured)}, {list(self.boundaries)}, {list(self.sizes)})"


@dataclass(eq=False)
class Cache(Step):
    size_bytes: int | None


@dataclass(eq=False)
class Zip(Step):
    paired: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        parted = _parted_in(self.inputs if self.paired else ())
        self.owners = dict(self.owners) | {name: owner for name, owner in parted.items() if owner in self.columns}

    @property
    def never_ends(self) -> bool:
        return all(step.never_ends for step in self.inputs)


def _parted_in(inputs: Sequence[Step]) -> dict[str, str]:
    """The annotations whose owners a projection has dropped, with those owners. A zip may bring them back."""
    parted: dict[str, str] = {}
    for step in inputs:
        earlier = _parted_in(step.inputs)
        if isinstance(step, Select):
            names, owners = dict(zip(step.taken, step.columns, strict=True)), dict(step.inputs[0].owners) | earlier
            parted |= {names[name]: owner for name, owner in owners.items() if name in names and owner not in names}
        else:
            kept = set(step.columns).difference(step.specs if isinstance(step, Declare) else ())
            parted |= {name: owner for name, owner in earlier.items() if name in kept and owner not in step.columns}
    return parted


class Join(Step):
    """A step that gives the rows of several inputs with the same columns."""

    method: ClassVar[str]

    @cached_property
    def levelled_inputs(self) -> list[Step]:
        """They forget the annotations that only some of them have, or a row's meaning would depend on its chunk."""
        common = set(self.owners).intersection(*(each.owners for each in self.inputs))
        extras = [dict.fromkeys(each.owners.keys() - common, UNKNOWN) for each in self.inputs]
        return [
            Declare((each,), each.columns, specs, ()) if specs else each
            for each, specs in zip(self.inputs, extras, strict=True)
        ]


class Concat(Join):
    method = "concat"


@dataclass(eq=False)
class FlatMap(Concat):
    """Its inputs are what a function made of a dataset's rows."""

    function_name: str
    shuffles_inputs: bool  # that dataset was shuffled
    method = "flat_map"

    @property
    def shuffles(self) -> bool:
        return self.shuffles_inputs or super().shuffles

    def label(self) -> str:
        return f"flat_map({self.function_name})"


@dataclass(eq=False)
class Mix(Join, Repeating):
    weights: tuple[float, ...]  # they sum to 1
    method = "mix"

    @property
    def never_ends(self) -> bool:
        return all(step.never_ends for step in self.inputs)

    def label(self) -> str:
        return f"mix([{', '.join(f'{weight:.9g}' for weight in self.weights)}])"


IN_PLACE = Map | Select | Declare | Names | Cache  # each row stays, and stays where it is
