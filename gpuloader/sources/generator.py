"""Rows from a user's Python object: one that can be indexed, or one that can only be iterated."""

import inspect
import itertools
import operator
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuloader.core import random, values
from gpuloader.core.collector import Collector
from gpuloader.core.column import Column
from gpuloader.core.errors import DataError, UsageError
from gpuloader.core.locks import LocalLock
from gpuloader.sources.base import Source, StreamSource

_MOST_ROWS, _MOST_BYTES, _MOST_SECONDS = 8192, 8 << 20, 0.02  # of one chunk
REPLAY_LIMIT_BYTES = 256 << 20


@dataclass(frozen=True)
class RowFormat:
    """How a user's row becomes one value for each column."""

    columns: tuple[str, ...]
    types: tuple[np.dtype, ...] | None = None

    def split(self, row: Any) -> Sequence[Any]:
        if not isinstance(row, tuple | list):
            named = len(self.columns) > 1 and isinstance(row, Mapping) and set(row) == set(self.columns)
            row = [row[name] for name in self.columns] if named else (row,)
        if len(row) != len(self.columns):
            raise DataError(
                f"the row has {len(row)} values, but column_names is {list(self.columns)}. A tuple or list is one "
                "value for each column, so give a lone list as (values,)."
            )
        if self.types is not None:
            self._check_types(row, self.types)
            return list(row)  # not the tuple itself, or later ones would go unchecked
        return row

    def _check_types(self, row: Sequence[Any], types: tuple[np.dtype, ...]) -> None:
        for name, value, wanted in zip(self.columns, row, types, strict=True):
            found = np.asarray(value).dtype
            if found != wanted and not found.kind == wanted.kind in "US":
                raise DataError(f"column {name!r} is {found}, but column_types says {wanted}. Cast it in the source.")


class _Deadline:
    """Ends a chunk early, so that a slow source's rows are not held back."""

    def __init__(self) -> None:
        self._end = time.monotonic() + _MOST_SECONDS

    @property
    def stopped(self) -> bool:
        return time.monotonic() > self._end


class UserSource(Source):
    runs_user_code = True

    def __init__(self, source: Any, row_format: RowFormat) -> None:
        self.source, self.row_format, self.columns = source, row_format, row_format.columns

    def __repr__(self) -> str:
        return f"GeneratorDataset({getattr(self.source, '__name__', type(self.source).__name__)})"

    def fingerprint(self) -> str:
        return f"{self!r}{self.columns}"


class RandomAccessSource(UserSource):
    """An object with `__getitem__` and `__len__`. The pipeline calls it, perhaps in worker processes."""

    def __init__(self, source: Any, row_format: RowFormat, workers: int = 1, processes: bool = True) -> None:
        super().__init__(source, row_format)
        self.workers, self.processes = workers, processes
        if not len(source):
            raise ValueError(f"{self!r}: the source is empty.")

    def __len__(self) -> int:
        return len(self.source)

    def fingerprint(self) -> str:
        return f"{super().fingerprint()}{len(self)}"


class IterableSource(UserSource, StreamSource):
    """An iterable, a function that returns one, or an object with `__getitem__` alone."""

    _had_rows = False

    def chunks(self, key: int) -> Iterator[dict[str, Column]]:
        rows, position, count = self._rows(), 0, 1
        while True:
            taken, failure = Collector(self.row_format.split), None
            try:
                with random.following_rows(random.row_keys(key, np.arange(position, position + count)), taken.__len__):
                    taken.take(itertools.islice(rows, count), _Deadline())
            except Exception as error:
                error.add_note(f"Raised while reading {self.describe(position + len(taken))}.")
                failure = error
            if taken:
                columns = dict(zip(self.columns, taken.columns(), strict=True))
                count = max(1, min(4 * len(taken), _MOST_ROWS, _MOST_BYTES * len(taken) // _size_bytes(columns)))
                position, self._had_rows = position + len(taken), True
                yield columns
            if failure:
                raise failure
            if not position and self._had_rows:
                warnings.warn(
                    f"{self!r} had rows before and has none now. If it is spent, make it start again each time, as by "
                    "opening its file or creating its iterator inside the function or __iter__.",
                    stacklevel=1,
                )
            if not taken:
                return

    def _rows(self) -> Iterator[Any]:
        """Nothing is called before the first row is asked for. `yield from` would close the user's iterator."""
        if hasattr(self.source, "__iter__"):
            return itertools.chain(self.source)
        if hasattr(self.source, "__getitem__"):
            return _until_index_error(self.source.__getitem__)
        return itertools.chain.from_iterable(map(operator.call, [self.source]))


class RewindingSource(IterableSource):
    """An iterator that starts again in `__iter__`. It has one position, so a new pass ends the one before."""

    def __init__(self, source: Any, row_format: RowFormat) -> None:
        super().__init__(source, row_format)
        self._lock, self._passes = LocalLock(), 0

    def chunks(self, key: int) -> Iterator[dict[str, Column]]:
        chunks = super().chunks(key)
        with self._lock:
            mine = self._passes = self._passes + 1
        while True:
            with self._lock:
                if mine != self._passes:
                    raise UsageError(
                        f"{self!r} was started again during this pass, by another loop or by len(), and it has only "
                        "one position. Make its __iter__ a generator, or pass a function that makes a new one."
                    )
                chunk = next(chunks, None)
            if chunk is None:
                return
            yield chunk


class OneShotSource(IterableSource):
    """A generator object, which cannot start again: its rows are kept for later epochs, up to a limit."""

    def __init__(self, source: Any, row_format: RowFormat) -> None:
        super().__init__(source, row_format)
        self._lock = LocalLock()
        self._fresh: Iterator[dict[str, Column]] | None = None
        self._kept: list[dict[str, Column]] = []
        self._forgotten = self._kept_bytes = 0
        self._failure: Exception | None = None

    def chunks(self, key: int) -> Iterator[dict[str, Column]]:
        for number in itertools.count():
            with self._lock:
                chunk = self._chunk(number, key)
            if chunk is None:
                return
            yield chunk

    def _chunk(self, number: int, key: int) -> dict[str, Column] | None:
        if number < self._forgotten:
            raise UsageError(
                f"{self!r}: a generator object cannot start again, and its rows are too many to keep (over "
                f"{REPLAY_LIMIT_BYTES >> 20} MB). Pass the function that makes the generator, as in `lambda: rows()`."
            )
        if number - self._forgotten < len(self._kept):
            return self._kept[number - self._forgotten]
        if self._failure:
            raise self._failure
        self._fresh = self._fresh or super().chunks(key)
        try:
            chunk = next(self._fresh, None)
        except Exception as error:
            self._failure = error  # or later epochs would end here without a word
            raise
        if chunk is not None:
            self._kept.append(chunk)
            self._kept_bytes += _size_bytes(chunk)
            if self._kept_bytes > REPLAY_LIMIT_BYTES:
                self._forgotten += len(self._kept)
                self._kept.clear()
        return chunk


def open_user_source(source: Any, row_format: RowFormat, workers: int, processes: bool) -> Source:
    # A torch IterableDataset inherits a __getitem__ that only raises.
    only_iterable = any(base.__name__ == "IterableDataset" for base in type(source).__mro__)
    if isinstance(source, str | bytes | dict | type):
        raise TypeError(
            f"GeneratorDataset: source cannot be a {type(source).__name__}; give an object that holds rows."
        )
    if hasattr(source, "__getitem__") and hasattr(source, "__len__") and not only_iterable:
        return RandomAccessSource(source, row_format, workers, processes)
    if isinstance(source, Iterator) and not inspect.isgeneratorfunction(type(source).__iter__):
        return (RewindingSource if _restarts(source) else OneShotSource)(source, row_format)
    if hasattr(source, "__iter__") or hasattr(source, "__getitem__") or callable(source):
        return IterableSource(source, row_format)
    raise TypeError(f"GeneratorDataset: source must be indexable, iterable or callable, not {source!r}.")


def _restarts(iterator: Iterator[Any]) -> bool:
    """Whether `__iter__` does more than return the object, as in a class that rewinds there."""
    code = getattr(type(iterator).__iter__, "__code__", None)
    return code is not None and bool(code.co_names)


def _until_index_error(get: Callable[[int], Any]) -> Iterator[Any]:
    for index in itertools.count():
        try:
            row = get(index)
        except IndexError as error:
            try:
                get(index + 1)
            except IndexError:
                return
            raise error  # the next row exists, so this was a bug and not the end
        yield row


def _size_bytes(columns: Mapping[str, Column]) -> int:
    return max(1, sum(map(values.size_bytes, columns.values())))
