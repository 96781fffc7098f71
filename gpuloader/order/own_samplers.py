"""Samplers that users bring. Their orders are no function of the seed, so a saved state keeps what drawing took."""

import base64
import copy
import itertools
import pickle
import random as python_random
import sys
import warnings
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from gpuloader.core import random
from gpuloader.core.errors import UsageError
from gpuloader.order.samplers import BuiltinSampler, Order, Parent, Population, SubsetSampler, check_range, row_numbers

_MOST_DRAWS_PER_ROW, _FEWEST_DRAWS_REFUSED = 1000, 10_000_000
_REMEMBERED_DRAWS = 4  # under repeat(), the loader has drawn a few orders beyond the one being delivered
_MOST_LOOKED_AT = 64  # of a list that a sampler holds, which may be one of all rows

States = dict[str, Any]  # of generators, by name, in JSON's types
Record = dict[str, Any]  # of one draw, in JSON's types: the order's checksum, and the generators that it used


class Records(dict[str, Record]):
    """One loop's draws of one order, by their keys, the latest last. A look at the dataset keeps none."""

    def __init__(self, loaded: Mapping[str, Record], repeats: bool) -> None:
        self.loaded, self._repeats = loaded, repeats  # `loaded` are those of the state that the loop resumes

    def note(self, key: str, record: Record) -> None:
        self.pop(key, None)
        self[key] = record
        if self._repeats and len(self) > _REMEMBERED_DRAWS:
            del self[next(iter(self))]


class OwnOrder:
    """An order that a user's code makes."""

    def __init__(self) -> None:
        self.to_replay: dict[str, Record] = {}

    def carried(self) -> Record:
        """For a state between epochs."""
        return {}

    def replay(self, saved: Record) -> None:
        """Make the orders that a state was saved in come out as they did."""
        self.to_replay = dict(saved.get("draws", {}))


class _Draw(NamedTuple):
    key: str
    indices: np.ndarray
    record: Record
    settings: list[Any]  # the sampler's, afterwards


class Sampler(Parent):
    """Base of your own samplers: yield row numbers from `__iter__`. `self.dataset_size` is the number of rows."""

    dataset_size = 0

    def __init__(self, num_samples: int | None = None) -> None:
        self.num_samples = num_samples

    def __iter__(self) -> Iterator[int]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")

    def reset(self) -> None:
        """Called after each epoch's order has been drawn."""


class IterableSampler(BuiltinSampler, OwnOrder):
    """A user's sampler, run once for each epoch. With `rows`, its numbers are places in that list."""

    repeats_rows = True  # for all we know

    def __init__(self, sampler: Any, rows: np.ndarray | None = None) -> None:
        super().__init__()
        self.sampler, self._rows = sampler, rows
        self.num_samples = getattr(sampler, "num_samples", None) if isinstance(sampler, Sampler) else None
        self._latest: _Draw | None = None
        self._used: _Draw | None = None  # by a loop
        self._ascends = False

    def __repr__(self) -> str:
        return type(self.sampler).__name__

    @property
    def shuffles(self) -> bool:
        return not self._ascends

    def length(self, rows: Population, key: int) -> int:
        # A draw made now would be kept for the coming epoch, which the sampler may not have been told of yet.
        return len(self.sampler) if isinstance(self.sampler, Sized) else len(self._drawn(rows, key).indices)

    @property
    def checksum(self) -> int | None:
        """Of the latest order."""
        return self._latest and self._latest.record["checksum"]

    @property
    def drawn_rows(self) -> int:
        return len(self._latest.indices) if self._latest else 0

    def carried(self) -> Record:
        """The rows that a rollover has left for the next epoch."""
        if self._latest and self._latest is not self._used:  # it was only counted or looked at
            return {"left_over": list(self._latest.record["left_over"])}
        return {"left_over": list(getattr(self.sampler, "left_over", ()))}

    def replay(self, saved: Record) -> None:
        super().replay(saved)
        self._latest = None
        self._carry(next(iter(self.to_replay.values()), saved))

    def use(self, records: Records) -> None:
        """The latest order is that of the loop with these records."""
        if latest := self._latest:
            self._used = latest
            self.to_replay.pop(latest.key, None)
            records.note(latest.key, latest.record)

    def _carry(self, record: Record) -> None:
        if hasattr(self.sampler, "left_over"):
            self.sampler.left_over = list(record.get("left_over", ()))

    def order(self, rows: Population, key: int) -> Order:
        return self._drawn(rows, key).indices

    def _drawn(self, rows: Population, key: int) -> _Draw:
        """One that was drawn early, as by `len`, serves its epoch unless the sampler is told something meanwhile."""
        latest = self._latest if self._latest and self._latest.key == str(key) else None
        if latest is None or latest.settings != _settings(self.sampler):
            latest = self._latest = self._recorded_draw(rows, key, latest.record if latest else self.carried())
        return latest

    def _recorded_draw(self, rows: Population, key: int, carried: Record) -> _Draw:
        self._carry(carried)
        saved = self.to_replay.get(str(key), {})
        # Under version 1, what a sampler drew from our seed went by the count of direct calls, not by the epoch.
        keyed = nullcontext() if rows.from_version_1 else random.following_rows(np.array([key], np.uint64), int)
        with recorded(saved.get("generators", {})) as used, keyed:
            indices = self.draw(rows.size)
        record = {"checksum": zlib.crc32(indices.data), "generators": used, "left_over": carried["left_over"]}
        if saved.get("checksum", record["checksum"]) != record["checksum"]:
            raise UsageError(
                f"load_state_dict: the sampler {self!r} gives another order than when the state was saved, so some "
                "rows would come twice and others never. Restore the sampler as it was when that epoch began, or "
                "start the next epoch with set_epoch()."
            )
        self._ascends = bool((indices[1:] >= indices[:-1]).all())
        if rows.from_version_1 and not (saved or self._ascends):
            warnings.warn(
                f"load_state_dict: a version 1 state does not hold the order of the sampler {self!r}. Unless that is "
                "as it was, this epoch repeats some rows and misses others. set_epoch() starts a whole epoch.",
                stacklevel=1,
            )
        return _Draw(str(key), indices, record, _settings(self.sampler))

    def draw(self, size: int) -> np.ndarray:
        """One run of the sampler, checked against a source of this size."""
        size = size if self._rows is None else len(self._rows)
        sampler, ours = self.sampler, isinstance(self.sampler, Sampler)
        if ours:
            sampler.dataset_size, sampler.num_samples = size, self.num_samples or size
        limit = self.num_samples or max(_MOST_DRAWS_PER_ROW * size, _FEWEST_DRAWS_REFUSED)
        try:
            indices = row_numbers(repr(self), itertools.islice(self.numbers(), limit))
        finally:
            if ours:
                sampler.num_samples = self.num_samples  # or another dataset would take this one's size as a limit
        if len(indices) == limit and not self.num_samples:
            raise UsageError(f"{self!r} gave {limit:,} rows and may never end. Yield one epoch, and use repeat().")
        if ours:
            sampler.reset()
        check_range(repr(self), indices, size)
        return indices if self._rows is None else self._rows[indices]

    def numbers(self) -> Iterable[int]:
        return self.sampler


class ListedBatches(IterableSampler):
    """A user's batch sampler, as an order and a batch size function. A plan asks for the first and then the second."""

    def __init__(self, sampler: Iterable[Iterable[int]], rows: np.ndarray | None = None) -> None:
        super().__init__(sampler, rows)
        self._sizes: list[int] = []

    def length(self, rows: Population, key: int) -> int:
        return len(self._drawn(rows, key).indices)

    def numbers(self) -> Iterable[int]:
        self._sizes = []
        for batch in self.sampler:
            if not isinstance(batch, Iterable) or not (indices := list(batch)):
                raise UsageError(f"batch_sampler must give lists of one index or more, not {batch!r}.")
            self._sizes.append(len(indices))
            yield from indices

    def batch_size(self, info: Any) -> int:
        return self._sizes[info.batch_num]


def as_sampler(sampler: Any, size: int) -> BuiltinSampler:
    """From anything that a `sampler` argument takes, for a source of this size."""
    if isinstance(sampler, IterableSampler):
        return sampler
    if isinstance(sampler, BuiltinSampler):
        return copy.copy(sampler)  # it may remember things about its source
    if isinstance(sampler, int | np.integer | list | tuple | range | np.ndarray):
        return SubsetSampler(sampler)
    if isinstance(sampler, Iterator) and not isinstance(sampler, Sampler):  # it can be run only once
        return SubsetSampler(IterableSampler(sampler).draw(size))
    if not hasattr(sampler, "__iter__") or isinstance(sampler, str):
        raise TypeError(f"sampler must be a sampler or an iterable of row numbers, not {sampler!r}.")
    return IterableSampler(sampler)


def _settings(thing: Any, depth: int = 4, outermost: bool = True) -> list[Any]:
    """Differs once a sampler, or one inside it, holds another value or object, or a generator of its own has moved."""
    if isinstance(thing, int | float | str | np.number):
        return [(type(thing), thing)]
    if type(thing) in (python_random.Random, np.random.Generator, np.random.RandomState):
        return [pickle.dumps(thing)]
    if (torch := sys.modules.get("torch")) and isinstance(thing, torch.Generator):
        return [thing.get_state().numpy().tobytes()]
    inner: Collection[Any]
    if depth and isinstance(thing, list | tuple | dict):
        inner = thing.values() if isinstance(thing, dict) else thing
    elif depth and (outermost or _is_sampler(thing)):
        inner = getattr(thing, "__dict__", {}).values()
    else:
        return [(id(thing), thing)]  # held, since a new object may get the id of one that is gone
    return [len(inner), *(_settings(each, depth - 1, False) for each in itertools.islice(inner, _MOST_LOOKED_AT))]


def _is_sampler(thing: Any) -> bool:
    """A dataset is none, since reading it may change it."""
    return isinstance(thing, Iterable) and (hasattr(thing, "set_epoch") or not hasattr(thing, "__getitem__"))


@contextmanager
def recorded(replayed: States) -> Iterator[States]:
    """Sets these global generators for the block. What it gives then gets the first states of those drawn from."""
    generators, used = Generators(), States()
    now = generators.states()
    generators.set(replayed)
    try:
        yield used
        used |= generators.used_since(now | replayed)
    finally:
        generators.set({name: state for name, state in now.items() if name in replayed})


class Generators:
    """The global ones of Python, NumPy and torch, and any others of torch's that are `given` by name."""

    def __init__(self, given: Mapping[str, Any] | None = None) -> None:
        self.given = given or {}

    def _torchs(self) -> dict[str, Any]:
        return {"torch": torch.default_generator, **self.given} if (torch := sys.modules.get("torch")) else {}

    def states(self) -> States:
        version, words, spare = python_random.getstate()
        kind, keys, *rest = np.random.get_state()
        torchs = {name: base64.b64encode(each.get_state().numpy()).decode() for name, each in self._torchs().items()}
        return {"python": [version, list(words), spare], "numpy": [kind, np.ravel(keys).tolist(), *rest], **torchs}

    def set(self, states: Mapping[str, Any]) -> None:
        if python := states.get("python"):
            python_random.setstate((python[0], tuple(python[1]), python[2]))
        if "numpy" in states:
            np.random.set_state(tuple(states["numpy"]))
        for name, each in self._torchs().items():
            if name in states:
                torch = sys.modules["torch"]
                each.set_state(torch.frombuffer(bytearray(base64.b64decode(states[name])), dtype=torch.uint8))

    def used_since(self, before: States) -> States:
        """The earlier states of those that have been drawn from."""
        return {name: before[name] for name, state in self.states().items() if state != before.get(name, state)}
