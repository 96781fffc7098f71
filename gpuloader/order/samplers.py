"""Samplers: which rows of an indexed source an epoch reads, and in what order."""

import abc
import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuloader.core import checks, random
from gpuloader.core.errors import UsageError
from gpuloader.order.permutation import shuffled

_MOST_DRAWS = 1 << 30  # an order with replacement is listed, at 8 bytes a draw


class Shuffle(enum.Enum):
    """MindSpore's shuffle levels: the order of the `FILES`, the rows within each (`INFILE`), or else all rows."""

    FALSE = "false"
    GLOBAL = "global"
    FILES = "files"
    INFILE = "infile"
    PARTIAL = "partial"
    ADAPTIVE = "adaptive"


def shuffle_level(owner: str, shuffle: Any) -> Shuffle | bool:
    """One form for each behaviour: `FILES`, `INFILE`, True or False."""
    if not isinstance(shuffle, Shuffle):
        return checks.flag(owner, "shuffle", shuffle)
    return shuffle if shuffle in (Shuffle.FILES, Shuffle.INFILE) else shuffle is not Shuffle.FALSE


class Order(Protocol):
    """Row numbers by position."""

    def __len__(self) -> int: ...

    def __getitem__(self, positions: np.ndarray, /) -> np.ndarray: ...


class Progression:
    def __init__(self, start: int, size: int, step: int = 1) -> None:
        self.start, self.size, self.step = start, size, step

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        return self.start + positions * self.step


class Composed:
    """The rows of `inner`, in the order of `outer`."""

    def __init__(self, inner: Order, outer: Order) -> None:
        self.inner, self.outer = inner, outer

    def __len__(self) -> int:
        return len(self.outer)

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        return self.inner[self.outer[positions]]


class Population(NamedTuple):
    """What a sampler may know of its source."""

    size: int
    shuffled: Callable[[int, Shuffle | bool], Order]  # the source's best shuffle for a key and a level
    column: Callable[[str], np.ndarray]
    from_version_1: bool = False  # the epoch goes on from such a state


class Parent:
    """What our samplers and users' have in common."""

    num_samples: int | None = None  # the order is cut to this length
    _child: "Parent | None" = None

    def add_child(self, sampler: "Parent") -> None:
        """Pick among the rows that `sampler` gives, in its order. Call it before the dataset is made."""
        if not isinstance(sampler, Parent):
            raise TypeError(f"add_child: expected a sampler, not {sampler!r:.80}. Wrap row numbers in SubsetSampler.")
        if self._child is not None:
            raise UsageError("add_child: this sampler has a child already. Add the new one to get_child().")
        if isinstance(level := getattr(self, "shuffle", None), Shuffle):
            raise UsageError(f"add_child: a child's rows lie in no files, so give {level} to the child.")
        below: Parent | None = sampler
        while below is not None:
            if below is self:
                raise UsageError("add_child: a sampler cannot be its own child. Make another.")
            below = below._child
        self._child = sampler

    def get_child(self) -> "Parent | None":
        return self._child

    def get_num_samples(self) -> int | None:
        """The least `num_samples` of this sampler and its children."""
        counts = self.num_samples, None if self._child is None else self._child.get_num_samples()
        return min((count for count in counts if count is not None), default=None)


class BuiltinSampler(Parent, abc.ABC):
    def __post_init__(self) -> None:
        if self.num_samples is not None:
            checks.integer(type(self).__name__, "num_samples", self.num_samples, 0)

    @property
    def shuffles(self) -> bool:
        return True

    @property
    def repeats_rows(self) -> bool:
        return False

    @property
    def is_permutation(self) -> bool:
        """Whether it gives every row once."""
        return False

    @abc.abstractmethod
    def order(self, rows: Population, key: int) -> Order: ...

    def length(self, rows: Population, key: int) -> int:
        """The length of `order`, up to `num_samples`; without drawing it, where that can be known."""
        return len(self.order(rows, key))

    def check(self, size: int) -> None:
        """Raise if the sampler cannot work on a source of this size."""

    def parts(self) -> Iterator["BuiltinSampler"]:
        """The samplers that it is made of."""
        yield self


@dataclass(eq=False)
class SequentialSampler(BuiltinSampler):
    """Rows in file order, from `start_index`."""

    start_index: int | None = None
    num_samples: int | None = None
    shuffles = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.start_index = checks.integer("SequentialSampler", "start_index", self.start_index or 0, 0)

    @property
    def is_permutation(self) -> bool:
        return not (self.start_index or self.num_samples)

    def check(self, size: int) -> None:
        if self.start_index and self.start_index >= size:
            raise UsageError(f"SequentialSampler: start_index is {self.start_index}, but there are {size} rows.")

    def order(self, rows: Population, key: int) -> Order:
        return Progression(self.start_index or 0, rows.size - (self.start_index or 0))


@dataclass(eq=False)
class RandomSampler(BuiltinSampler):
    """Rows in a new random order each epoch. With `replacement` there may be more draws than rows."""

    replacement: bool = False
    num_samples: int | None = None
    shuffle: Shuffle | bool = Shuffle.GLOBAL

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.flag("RandomSampler", "replacement", self.replacement)
        self.shuffle = shuffle_level("RandomSampler", self.shuffle)

    @property
    def shuffles(self) -> bool:
        return bool(self.shuffle)

    @property
    def repeats_rows(self) -> bool:
        return self.replacement

    @property
    def is_permutation(self) -> bool:
        return not (self.replacement or self.num_samples)

    def length(self, rows: Population, key: int) -> int:
        return self.num_samples or rows.size if self.replacement else rows.size

    def order(self, rows: Population, key: int) -> Order:
        if self.replacement:
            return _draws(key, self.length(rows, key)).integers(rows.size)
        return rows.shuffled(key, self.shuffle) if self.shuffle else Progression(0, rows.size)


@dataclass(eq=False)
class DistributedSampler(BuiltinSampler):
    """Every `num_shards`-th row of an order that all ranks share. No row is repeated, whatever `offset` is."""

    num_shards: int
    shard_id: int
    shuffle: Shuffle | bool = True
    num_samples: int | None = None
    offset: int = -1

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.integer("DistributedSampler", "num_shards", self.num_shards, 1)
        checks.integer("DistributedSampler", "shard_id", self.shard_id, 0, self.num_shards - 1)
        checks.integer("DistributedSampler", "offset", self.offset, high=self.num_shards)
        self.shuffle = shuffle_level("DistributedSampler", self.shuffle)

    def order(self, rows: Population, key: int) -> Order:
        """The shared order; the dataset adds the shard as a step of its own."""
        return RandomSampler(shuffle=self.shuffle).order(rows, key)


@dataclass(eq=False)
class SubsetSampler(BuiltinSampler):
    """The rows at `indices`, in that order."""

    indices: Any = field(repr=False)
    num_samples: int | None = None
    shuffles = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.indices = row_numbers(type(self).__name__, self.indices)

    @property
    def repeats_rows(self) -> bool:
        return len(np.unique(self.indices)) < len(self.indices)

    def check(self, size: int) -> None:
        check_range(type(self).__name__, self.indices, size)

    def length(self, rows: Population, key: int) -> int:
        return len(self.indices)

    def order(self, rows: Population, key: int) -> Order:
        return self.indices


class SubsetRandomSampler(SubsetSampler):
    """The rows at `indices`, in a new random order each epoch."""

    shuffles = True

    def order(self, rows: Population, key: int) -> Order:
        return self.indices[shuffled(len(self.indices), key)]


@dataclass(eq=False)
class WeightedRandomSampler(BuiltinSampler):
    """Rows drawn in proportion to `weights`. Rows past the last weight are not drawn."""

    weights: Any = field(repr=False)
    num_samples: int | None = None
    replacement: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.flag("WeightedRandomSampler", "replacement", self.replacement)
        self.weights = weights = np.atleast_1d(np.asarray(self.weights)).astype(np.float64)
        if weights.ndim != 1 or not np.isfinite(weights).all() or (weights < 0).any() or not weights.any():
            raise UsageError("WeightedRandomSampler: weights must be a list of finite numbers from 0 up, not all 0.")

    @property
    def repeats_rows(self) -> bool:
        return self.replacement

    def check(self, size: int) -> None:
        if len(self.weights) > size:
            raise UsageError(f"WeightedRandomSampler: there are {len(self.weights)} weights for {size} rows.")
        draws, possible = min(self.num_samples or size, size), np.count_nonzero(self.weights)
        if not self.replacement and draws > possible:
            raise UsageError(
                f"WeightedRandomSampler: {draws} different rows are wanted, but only {possible} have a weight above 0. "
                "Lower num_samples or pass replacement=True."
            )

    def length(self, rows: Population, key: int) -> int:
        return self.num_samples or rows.size if self.replacement else rows.size

    def order(self, rows: Population, key: int) -> Order:
        if self.replacement:
            totals = self.weights.cumsum()
            draws = _draws(key, self.length(rows, key)).uniform()
            return np.searchsorted(totals / totals[-1], draws, "right")
        # Sorting exponential waiting times draws without replacement.
        candidates = np.flatnonzero(self.weights)
        return candidates[np.argsort(-np.log1p(-_draws(key, len(candidates)).uniform()) / self.weights[candidates])]


@dataclass(eq=False)
class PKSampler(BuiltinSampler):
    """`num_val` random rows of each class, or of `num_class` random classes. Only a short class repeats rows."""

    num_val: int
    num_class: int | None = None
    shuffle: bool = False
    class_column: str = "label"
    num_samples: int | None = None
    repeats_rows = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.integer("PKSampler", "num_val", self.num_val, 1)
        checks.flag("PKSampler", "shuffle", self.shuffle)
        self._classes: np.ndarray | None = None
        if self.num_class is not None:
            checks.integer("PKSampler", "num_class", self.num_class, 1)

    def order(self, rows: Population, key: int) -> Order:
        if self._classes is None:
            self._classes = rows.column(self.class_column)
        mixed, starts, counts = grouped_by_class(self._classes, key)
        classes = shuffled(len(starts), random.derive(key, "classes"))[: self.num_class]
        if not self.shuffle:
            classes.sort()
        return mixed[starts[classes, None] + np.arange(self.num_val) % counts[classes, None]].ravel()


def grouped_by_class(labels: np.ndarray, key: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Row numbers sorted by class, at random within each unless `key` is None; and each class's start and count."""
    rows = np.arange(len(labels)) if key is None else shuffled(len(labels), key)
    rows = rows[labels[rows].argsort(kind="stable")]
    _, starts, counts = np.unique(labels[rows], return_index=True, return_counts=True)
    return rows, starts, counts


def _draws(key: int, count: int) -> random.Draws:
    if count > _MOST_DRAWS:
        raise UsageError(f"num_samples is {count:,}, over the limit of {_MOST_DRAWS:,} draws. Use repeat().")
    return random.Draws(random.row_keys(key, np.arange(count)))


def row_numbers(owner: str, indices: Any) -> np.ndarray:
    array = np.atleast_1d(np.asarray(list(indices) if isinstance(indices, Iterator) else indices))
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(
            f"{owner}: row numbers must be a flat list of integers, not {array.dtype} of shape {array.shape}."
        )
    return array.astype(np.int64)


def check_range(owner: str, indices: np.ndarray, size: int) -> None:
    outside = indices[(indices < 0) | (indices >= size)]
    if len(outside):
        raise UsageError(f"{owner}: there is no row {outside[0]}; the source has rows 0 to {size - 1}.")
