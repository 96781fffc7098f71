"""Gathering the rows that users' code returns into columns, at a few hundred nanoseconds a value."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from gpuloader.core import values
from gpuloader.core.column import Column
from gpuloader.core.errors import DataError

_SMALL_ARRAY_BYTES = 4096


class Watch(Protocol):
    @property
    def stopped(self) -> bool: ...


class Collector:
    """Copies each value as it comes, since users' code may reuse its buffers.

    Where the first row has a small array, later ones of its dtype and shape are kept as bytes, which are several times
    cheaper to make and to join. Any other value in such a column is kept inside a tuple.
    """

    def __init__(self, split: Callable[[Any], Sequence[Any]]) -> None:
        """`split` gives a row's value for each column. Where it returns a tuple as it is, it may be skipped."""
        self._split = split
        self._kept: list[list[Any]] = []
        self._arrays: list[tuple[int, np.dtype, tuple[int, ...], list[Any]]] = []
        self._others: list[tuple[int, list[Any]]] = []
        self._plain_length = -1  # of the tuples that need no splitting

    def __len__(self) -> int:
        return min(map(len, self._kept), default=0)

    def take(self, rows: Iterator[Any], watch: Watch) -> None:
        """Keep rows until they end or the watch stops. After an exception, it may be called again for the rest."""
        arrays, others, length = self._arrays, self._others, self._plain_length
        ndarray, immutable, snapshot = np.ndarray, values.IMMUTABLE, values.snapshot
        try:
            for row in rows:
                if type(row) is not tuple or len(row) != length:
                    row = self._values_of(row)
                    length = self._plain_length
                for place, dtype, shape, kept in arrays:
                    value = row[place]
                    if type(value) is ndarray and value.dtype is dtype and value.shape == shape:
                        kept.append(value.tobytes())
                    else:
                        kept.append((snapshot(value),))
                for place, kept in others:
                    value = row[place]
                    kept.append(value if type(value) in immutable else snapshot(value))
                if watch.stopped:
                    return
        except Exception:
            whole_rows = len(self)
            for kept in self._kept:
                del kept[whole_rows:]
            raise

    def columns(self) -> list[Column]:
        """No columns if there are no rows."""
        if not len(self):
            return []
        made = {place: values.column_of(kept) for place, kept in self._others}
        made |= {place: _from_bytes(kept, dtype, shape) for place, dtype, shape, kept in self._arrays}
        return [made[place] for place in range(len(made))]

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
            self._kept.append([])
            if type(value) is np.ndarray and value.dtype.kind in "biufc" and 0 < value.nbytes <= _SMALL_ARRAY_BYTES:
                self._arrays.append((place, value.dtype, value.shape, self._kept[place]))
            else:
                self._others.append((place, self._kept[place]))


def unequal_rows(one: int, other: int) -> DataError:
    return DataError(f"it returned {one} values for one row and {other} for another. Return as many for every row.")


def _from_bytes(kept: list[Any], dtype: np.dtype, shape: tuple[int, ...]) -> Column:
    try:
        return Column.from_array(np.frombuffer(b"".join(kept), dtype).reshape(len(kept), *shape))
    except TypeError:  # there is a tuple among them
        return values.column_of([row[0] if type(row) is tuple else np.ndarray(shape, dtype, row) for row in kept])
