"""Arrays in memory or mapped from disk. Reading chooses rows of one buffer, and copies nothing."""

import abc
import functools
import hashlib
import math
import mmap
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from gpuloader.core import checks
from gpuloader.core.column import BFLOAT16, Column, Staging, same_shapes
from gpuloader.core.errors import DataError
from gpuloader.core.values import check_not_rounded, column_of, has_gaps_among_integers, snapshot
from gpuloader.sources.base import IndexedSource

_OWNER = "NumpySlicesDataset"
_FINGERPRINT_ROWS, _FINGERPRINT_ITEMS = 64, 4096
_ANY_ROW_COUNT = 1 << 40


class Rows(abc.ABC):
    """The values of one column."""

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def take(self, rows: np.ndarray) -> Column: ...


class _Regular(Rows):
    """Rows of one shape, which need no table of offsets."""

    def __init__(self, array: np.ndarray, lasting: bool) -> None:
        self._array, self._lasting = array.view(np.ndarray), lasting
        self._array.flags.writeable = False
        self._flat = self._array.reshape(-1) if array.flags.c_contiguous and array.dtype.isnative else None
        self._row_size = math.prod(array.shape[1:])
        self._shapes = same_shapes(_ANY_ROW_COUNT, array.shape[1:])

    def __reduce__(self) -> tuple[Any, ...]:
        return _Regular, (self._array, self._lasting)  # pickle would write out every row of the broadcast shapes

    def __len__(self) -> int:
        return len(self._array)

    def take(self, rows: np.ndarray) -> Column:
        if self._flat is None:
            return Column.from_array(self._array[rows].astype(self._array.dtype.newbyteorder("="), copy=False))
        return Column(self._flat, rows * self._row_size, self._shapes[: len(rows)], self._lasting)


class ArraySource(IndexedSource):
    """A list or array is one column, sliced on its first axis; a tuple or dict holds one of those for each column.

    Writable data is copied once, so that later changes to it cannot make the CPU and a GPU's copy disagree.
    Read-only arrays and memory maps are used where they lie.
    """

    def __init__(self, data: Any, column_names: str | Sequence[str] | None = None, owner: str = _OWNER) -> None:
        named = _name_columns(owner, data, column_names)
        self.columns = tuple(named)
        self._stored = {name: _store(f"{owner}: column {name!r}", values) for name, values in named.items()}
        lengths = {name: len(rows) for name, rows in self._stored.items()}
        if len(set(lengths.values())) > 1:
            raise DataError(f"{owner}: all columns must have the same number of rows, but they have {lengths}.")
        self._rows = lengths[self.columns[0]]

    def __repr__(self) -> str:
        return f"arrays ({', '.join(self.columns)})"

    def __len__(self) -> int:
        return self._rows

    def fingerprint(self) -> str:
        digest, spelled = hashlib.sha256(repr((self._rows, self.columns)).encode()), functools.cache(str)
        for index in np.linspace(0, self._rows - 1, min(self._rows, _FINGERPRINT_ROWS), dtype=np.int64):
            for stored in self._stored.values():
                row = stored.take(np.array([index])).row(0)
                if isinstance(row, np.ndarray) and not row.dtype.hasobject:
                    sample = row.reshape(-1)[max(row.size - _FINGERPRINT_ITEMS, 0) // 2 :][:_FINGERPRINT_ITEMS]
                    digest.update(f"{spelled(row.dtype)}{row.shape}".encode() + sample.tobytes())
                elif isinstance(row, str | bytes):
                    digest.update(ascii(row[:_FINGERPRINT_ITEMS]).encode())
        return f"arrays:{self._rows}:{digest.hexdigest()[:16]}"

    def only(self, names: Sequence[str]) -> Self:
        narrow = self._with_columns(names)
        narrow._stored = {name: self._stored[name] for name in names}
        return narrow

    def read(self, indices: np.ndarray, staging: Staging) -> dict[str, Column]:
        return {name: stored.take(indices) for name, stored in self._stored.items()}

    def read_column(self, name: str) -> Column | None:
        return self._stored[name].take(np.arange(self._rows)) if name in self._stored else None


def _name_columns(owner: str, data: Any, column_names: Any) -> dict[str, Any]:
    if isinstance(data, Mapping) or hasattr(data, "columns") and hasattr(data, "keys"):  # or a data frame
        names, values = list(data.keys()), [values for _, values in data.items()]
    else:
        values = list(data) if isinstance(data, tuple) else [data]
        names = [f"column_{place}" for place in range(len(values))]
    if not values:
        raise DataError(f"{owner}: the data is empty. Pass at least one column.")
    if column_names is None:
        return dict(zip(checks.names(owner, "the data's keys", names), values, strict=True))
    chosen = checks.names(owner, "column_names", column_names)
    if len(chosen) != len(values):
        raise ValueError(
            f"{owner}: column_names has {len(chosen)} names, but the data has {len(values)} columns. "
            "A list or array is one column; pass a tuple or dict for several."
        )
    if set(chosen) == set(names):  # the same names in another order must not swap the columns' contents
        return {name: values[names.index(name)] for name in chosen}
    return dict(zip(chosen, values, strict=True))


def _store(owner: str, values: Any) -> Rows | Column:
    if isinstance(values, Rows):
        return values
    if isinstance(values, str | bytes) or not (isinstance(values, Sequence) or hasattr(values, "shape")):
        raise TypeError(
            f"{owner} must be a list or an array, not {type(values).__name__}. A tuple holds one for each column."
        )
    if not isinstance(values, Sequence):
        given, values = values, _to_array(values)
        if has_gaps_among_integers(given, values):
            check_not_rounded(given, values, f"{owner}: ")
        if values.ndim == 0:
            raise TypeError(f"{owner} is a single value, and must be a list or an array with one entry for each row.")
    if not len(values):
        raise DataError(f"{owner} is empty. Pass at least one row.")
    if not isinstance(values, np.ndarray) or values.dtype == object:
        return _store_rows(owner, list(values))
    if values.dtype.kind == "T":
        return _store_rows(owner, values.tolist())
    bases: list[Any] = [values]
    while isinstance(bases[-1], np.ndarray | memoryview):
        bases.append(bases[-1].base if isinstance(bases[-1], np.ndarray) else bases[-1].obj)
    if isinstance(bases[-1], mmap.mmap):
        return _Regular(values, lasting=False)
    is_fixed = not any(base.flags.writeable for base in bases if isinstance(base, np.ndarray))
    return _Regular(np.asarray(values).astype(values.dtype.newbyteorder("="), order="C", copy=not is_fixed), True)


def _store_rows(owner: str, rows: list[Any]) -> _Regular | Column:
    kinds = set(map(type, rows))
    if kinds <= {str} or kinds <= {bytes}:
        return _Regular(np.fromiter(rows, object, len(rows)), lasting=False)
    if all(issubclass(kind, int | float | complex | np.number | np.bool_) for kind in kinds):
        return _Regular(_numbers(owner, rows), lasting=True)
    for index, row in enumerate(rows):
        try:
            rows[index] = snapshot(_to_array(row) if hasattr(row, "shape") and not np.isscalar(row) else row)
        except DataError as error:
            raise DataError(f"{owner}, row {index}: {error} A tuple of lists gives several columns.") from error
    if not any(isinstance(row, dict) for row in rows):
        rows = _one_type(owner, rows)
    column = column_of(rows)
    column.host.flags.writeable, column.lasting = False, column.is_numeric
    if column.shape is None:
        return column
    return _Regular(column.host.reshape(len(rows), *column.shape), column.lasting)


def _numbers(owner: str, rows: list[Any]) -> np.ndarray:
    array = np.array(rows)
    if array.dtype.kind in "fO" and not any(isinstance(row, float | complex | np.inexact) for row in rows):
        raise DataError(f"{owner} holds integers that no one type fits. Pass an array, or strings.")
    check_not_rounded(rows, array, f"{owner}: ")
    return array


def _one_type(owner: str, rows: list[Any]) -> list[Any]:
    """The type that NumPy would give the whole list, if its rows were alike. An empty row has no say in it."""
    arrays = [np.asarray(row) for row in rows]
    dtypes = {array.dtype for array in arrays if array.size} or {arrays[0].dtype}
    texts = [dtype for dtype in dtypes if dtype.kind in "USO"]
    if texts and len(texts) < len(dtypes):
        raise DataError(f"{owner} mixes strings with numbers. Fill in missing values, or convert all to one type.")
    if texts:
        return [row if array.size else array.astype(texts[0].kind) for row, array in zip(rows, arrays, strict=True)]
    dtype = np.result_type(*dtypes)
    alike = [array.astype(dtype, copy=False) for array in arrays]
    for array, made in zip(arrays, alike, strict=True) if len(dtypes) > 1 else ():
        check_not_rounded(array, made, f"{owner}: ")
    return alike


def _to_array(value: Any) -> np.ndarray:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        if value.dtype == torch.bfloat16:
            return value.detach().view(torch.int16).numpy(force=True).view(BFLOAT16)
        return value.numpy(force=True)
    if hasattr(value, "asnumpy"):
        return value.asnumpy()
    if hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):
        return value.get()
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise TypeError(f"{_OWNER}: a masked array would lose its mask. Pass its filled() values.")
    return np.asarray(value)
