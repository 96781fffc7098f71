"""Gathering the rows that users' code returns into columns, at a few hundred nanoseconds a value."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from gpuloader.core import values
from gpuloader.core.column import Column
from gpuloader.core.errors import DataError

_SMALL_ARRAY_BYTES = 4096


class Watch(Protocol):
    @property
    def stopped(self) -> bool: ...


class _SmallArrays:
    """A column of arrays like its first, as bytes, which are several times cheaper to keep and to join."""

    def __init__(self, first: np.ndarray) -> None:
        self.dtype, self.shape, self._row_bytes = first.dtype, first.shape, first.nbytes
        self.data = bytearray()
        self._unlike: dict[int, Any] = {}  # by row; their bytes are blank

    def __len__(self) -> int:
        return len(self.data) // self._row_bytes

    def __delitem__(self, rows: slice) -> None:
        del self.data[rows.start * self._row_bytes :]
        self._unlike.pop(rows.start, None)

    def add_unlike(self, value: Any) -> None:
        self._unlike[len(self)] = values.snapshot(value)
        self.data += bytes(self._row_bytes)

    def column(self) -> Column:
        arrays = np.frombuffer(self.data, self.dtype).reshape(len(self), *self.shape)
        if not self._unlike:
            return Column.from_array(arrays)
        return values.column_of([self._unlike.get(row, arrays[row, ...]) for row in range(len(self))])


class Collector:
    """Copies each value as it comes, since users' code may reuse its buffers."""

    def __init__(self, split: Callable[[Any], Sequence[Any]]) -> None:
        """`split` gives a row's value for each column. Where it returns a tuple as it is, it may be skipped."""
        self._split = split
        self._kept: list[Any] = []  # for each column, a list or `_SmallArrays`
        self._arrays: list[tuple[int, np.dtype, tuple[int, ...], bytearray]] = []
        self._others: list[tuple[int, list[Any]]] = []
        self._plain_length = -1  # of the tuples that need no splitting

    def __len__(self) -> int:
        return min(map(len, self._kept), default=0)

    def take(self, rows: Iterator[Any], watch: Watch) -> None:
        """Keep rows until they end or the watch stops. After an exception, it may be called again for the rest."""
        try:
            self._take_any(itertools.islice(rows, not self._kept), watch)
            if self._kept and not watch.stopped:
                are_pairs = self._plain_length == 2 and [place for place, *_ in self._arrays] == [0]
                (self._take_pairs if are_pairs else self._take_any)(rows, watch)
        except Exception:
            whole_rows = len(self)
            for kept in self._kept:
                del kept[whole_rows:]
            raise

    def columns(self) -> list[Column]:
        """No columns if there are no rows."""
        kept = self._kept if len(self) else []
        return [values.column_of(each) if type(each) is list else each.column() for each in kept]

    def _take_any(self, rows: Iterable[Any], watch: Watch) -> None:
        arrays, others, length = self._arrays, self._others, self._plain_length
        ndarray, immutable, snapshot = np.ndarray, values.IMMUTABLE, values.snapshot
        for row in rows:
            if type(row) is not tuple or len(row) != length:
                row = self._values_of(row)
            for place, dtype, shape, data in arrays:
                value = row[place]
                if type(value) is ndarray and value.dtype is dtype and value.shape == shape:
                    data += value.tobytes()
                else:
                    self._kept[place].add_unlike(value)
            for place, kept in others:
                value = row[place]
                kept.append(value if type(value) in immutable else snapshot(value))
            if watch.stopped:
                return

    def _take_pairs(self, rows: Iterable[Any], watch: Watch) -> None:
        """An array and its label, as most rows are, take a quarter less time without the loops over columns."""
        ((_, dtype, shape, data),), ((_, labels),) = self._arrays, self._others
        ndarray, immutable = np.ndarray, values.IMMUTABLE
        for row in rows:
            value, label = row if type(row) is tuple and len(row) == 2 else (None, None)
            if type(value) is ndarray and value.dtype is dtype and value.shape == shape and type(label) in immutable:
                data += value.tobytes()
                labels.append(label)
            else:
                self._take_any((row,), watch)
            if watch.stopped:
                return

    def _values_of(self, row: Any) -> Sequence[Any]:
        parts = self._split(row)
        if not self._kept:
            self._plan(parts)
            self._plain_length = len(parts) if parts is row else -1
        if len(parts) != len(self._kept):
            raise unequal_rows(len(self._kept), len(parts))
        return parts

    def _plan(self, first: Sequence[Any]) -> None:
        for place, value in enumerate(first):
            if type(value) is np.ndarray and value.dtype.kind in "biufc" and 0 < value.nbytes <= _SMALL_ARRAY_BYTES:
                self._kept.append(arrays := _SmallArrays(value))
                self._arrays.append((place, arrays.dtype, arrays.shape, arrays.data))
            else:
                self._kept.append(kept := list[Any]())
                self._others.append((place, kept))


def unequal_rows(one: int, other: int) -> DataError:
    return DataError(f"it returned {one} values for one row and {other} for another. Return as many for every row.")
