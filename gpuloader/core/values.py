"""Between the Python values of users' code and columns."""

import copy
import operator
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpuloader.core import gather
from gpuloader.core.column import Column
from gpuloader.core.errors import DataError
from gpuloader.core.ragged import Ragged

_NUMBERS = frozenset({bool, int, float, complex, *(np.dtype(code).type for code in "?bhilqBHILQefdFD")})
IMMUTABLE = _NUMBERS | {str, bytes}
_dtype_of, _shape_of = operator.attrgetter("dtype"), operator.attrgetter("shape")


class Opaque:
    """A value that travels through a pipeline and reaches the consumer untouched."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class Text(str):
    """A string as users' functions get it: a `str` that also answers as MindSpore's array of shape () does."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'str' object has no attribute {name!r}")
        return getattr(as_array(str(self)), name)

    def __getitem__(self, key: Any) -> Any:
        for_array = key is None or key is Ellipsis or isinstance(key, tuple)
        return as_array(str(self))[key] if for_array else super().__getitem__(key)

    # NumPy's booleans, for which `~` means "not".
    def __eq__(self, other: object) -> Any:
        return _numpy_bool(super().__eq__(other))

    def __ne__(self, other: object) -> Any:
        return _numpy_bool(super().__ne__(other))

    __hash__ = str.__hash__


def _numpy_bool(answer: Any) -> Any:
    return answer if answer is NotImplemented else np.bool_(answer)


def snapshot(value: Any) -> Any:
    """A value as an array, a scalar or a dict of those. It is copied, since users' code may reuse its buffers."""
    kind = type(value)
    if kind is np.ndarray:
        return _copy_of_objects(value) if value.dtype.hasobject else value.copy()
    if kind in IMMUTABLE or isinstance(value, Opaque):
        return value
    if kind is Ragged:
        return value.converted(np.array)
    if isinstance(value, Mapping):
        return {key: snapshot(item) for key, item in value.items()}
    if isinstance(value, str | bytes | bytearray | memoryview):
        return str.__str__(value) if isinstance(value, str) else bytes(value)
    if np.ma.is_masked(value):
        raise DataError("a masked array would lose its mask. Give value.filled(...), and the mask as another column.")
    if hasattr(value, "detach"):  # a torch tensor, which NumPy refuses while it tracks gradients
        value = value.detach().cpu()
    try:
        array = np.array(np.asarray(value))
    except ValueError as error:
        raise DataError(f"a {kind.__name__} of unequal parts cannot become an array. Pad it or split it.") from error
    if array.dtype == object and not isinstance(value, np.ndarray):
        raise DataError(f"{value!r:.80} cannot become an array. Give numbers, strings, arrays or lists of them.")
    if array.dtype.kind in "US" and isinstance(value, list | tuple):
        return _text_array(value, array)
    if kind in (list, tuple) and array.dtype == np.float64 and value and type(value[0]) is not float:
        check_not_rounded(value, array)
    return array


def _copy_of_objects(array: np.ndarray) -> np.ndarray:
    items = array.copy()
    for index, item in enumerate(items.flat):
        if isinstance(item, np.ndarray | list | dict):
            items[np.unravel_index(index, items.shape)] = copy.deepcopy(item)
    return items


def has_gaps_among_integers(given: Any, array: np.ndarray) -> bool:
    """Whether NumPy has made floats of one of pandas' integer columns."""
    return array.dtype.kind == "f" and getattr(getattr(given, "dtype", None), "kind", "") in ("i", "u")


def check_not_rounded(given: Any, array: np.ndarray, place: str = "") -> None:
    """Integers such as 64-bit hashes become floats beside a float, a gap, or one that shares no type with them."""
    if array.dtype == np.float64 and (large := np.abs(array) >= 2**53).any():
        for value in np.array(given, object)[large]:
            if isinstance(value, int | np.integer) and int(value) != float(value):
                raise DataError(
                    f"{place}{value} would be rounded to float64. Fill any gaps, and give arrays of the type you mean."
                )


def _text_array(value: Sequence[Any], array: np.ndarray) -> np.ndarray:
    """NumPy turns numbers among strings into strings, and drops trailing NULs; neither may pass unnoticed."""
    items = np.array(value, object)
    if array.tolist() == items.tolist():
        return array
    if all(isinstance(item, str | bytes) for item in items.flat):
        return items
    raise DataError(f"{value!r:.80} mixes strings and numbers. Put them in separate columns.")


def as_array(value: Any) -> Any:
    """A row as users see it: an array, or a dict of arrays."""
    if isinstance(value, str | bytes):
        array = np.array(value)
        return array if array.item() == value else np.array(value, object)
    if isinstance(value, dict):
        return {key: as_array(item) for key, item in value.items()}
    return np.array(value) if type(value) in _NUMBERS else value


def column_of(values: Sequence[Any]) -> Column:
    """A column from snapshots. Strings stay Python objects, so that one long row does not widen the others."""
    kinds = set(map(type, values))
    if len(kinds) == 1:
        (kind,) = kinds
        if kind is int:
            return Column.from_array(_integers(values))
        if kind in _NUMBERS:
            return Column.from_array(np.array(values))
        if kind is np.ndarray and len(set(map(_shape_of, values))) == len(set(map(_dtype_of, values))) == 1:
            return Column.from_array(np.array(values) if values[0].dtype != object else np.stack(values))
    return Column.from_rows([np.array(value) if type(value) in _NUMBERS else value for value in values])


def _integers(values: Sequence[int]) -> np.ndarray:
    try:
        return np.fromiter(values, np.int64, len(values))
    except OverflowError:
        raise DataError(f"{max(values, key=abs)} does not fit int64. Give it as np.uint64 or a string.") from None


def rows_of(column: Column) -> list[Any]:
    """The rows of a host column as arrays that users' code may change."""
    if column.dtype == object:
        return [as_array(snapshot(row)) for row in column.rows()]
    own, shape = gather.packed_copy(column), column.shape
    if shape is None:
        return own.rows()
    block = own.host.reshape(len(column), *shape)
    return list(block) if shape else [block[row, ...] for row in range(len(block))]


def arguments_in(column: Column) -> list[Any]:
    """`rows_of`, with a `Text` for each single string."""
    if column.dtype.kind == "U" and not column.rank:
        return list(map(Text, column.host[column.offsets].tolist()))
    return [_with_text(row) for row in rows_of(column)] if column.dtype == object else rows_of(column)


def _with_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_text(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and not value.ndim and isinstance(item := value.item(), str):
        return Text(item)
    return value


def size_bytes(column: Column) -> int:
    """About how much memory the rows take."""
    if column.dtype == object:
        return sum(map(_object_bytes, column.rows()))
    return column.total_size * column.dtype.itemsize


def _object_bytes(value: Any) -> int:
    if isinstance(value, dict):
        return sum(map(_object_bytes, value.values()))
    return value.nbytes if isinstance(value, np.ndarray | Ragged) else sys.getsizeof(value)
