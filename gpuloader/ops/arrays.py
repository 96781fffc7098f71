"""MindSpore's transforms of token lists and labels. They are plain functions of one row, in NumPy on the host."""

import enum
import operator
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.errors import DataError
from gpuloader.engine.values import cast
from gpuloader.ops.arguments import Check, Checked, Dtype


def _plain(owner: str, name: str, value: Any) -> Any:
    """One number or string, as a Python value."""
    if np.ndim(value) or np.asarray(value).dtype.kind not in "biufUS":
        raise TypeError(f"{owner}: {name} must be one number or string, not {value!r}.")
    return np.asarray(value).item()


def _check_alike(array: np.ndarray, value: Any) -> None:
    """NumPy would turn the one kind into the other."""
    kinds = {kind if kind in "US" else "" for kind in (array.dtype.kind, np.asarray(value).dtype.kind)}
    if len(kinds) > 1:
        raise DataError(f"{value!r:.60} does not go with a row of {array.dtype}. Give a value of the row's kind.")


def _filled(shape: tuple[int, ...], value: Any, like: np.ndarray) -> np.ndarray:
    _check_alike(like, value)
    if like.dtype.kind in "US":
        return np.full(shape, value, np.result_type(like.dtype, np.asarray(value).dtype))
    with np.errstate(invalid="ignore"):
        held = np.asarray(value).astype(like.dtype)
    if like.dtype.kind != "f" and held.item() != value:
        raise DataError(f"a row of {like.dtype} cannot hold {value}. Change it, or put TypeCast first.")
    return np.full(shape, held)


@dataclass(frozen=True)
class Fill(Checked):
    """Set every element to `fill_value`.

    >>> Fill(3)(np.int8([1, 2])).tolist()
    [3, 3]
    """

    fill_value: Annotated[Any, Check(_plain)]

    def __call__(self, row: Any) -> np.ndarray:
        return _filled(np.shape(row), self.fill_value, np.asarray(row))


@dataclass(frozen=True)
class PadEnd(Checked):
    """Pad each axis at its end, or cut it, to `pad_shape`. A side of None stays. The default value is 0 or "".

    >>> PadEnd([4], -1)(np.int8([1, 2])).tolist()
    [1, 2, -1, -1]
    """

    pad_shape: Any
    pad_value: Annotated[Any, Check(_plain)] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.pad_shape, list | tuple):
            raise TypeError(f"PadEnd: pad_shape must be a list of sides, not {self.pad_shape!r}.")
        sides = [side if side is None else checks.integer("PadEnd", "each side", side, 1) for side in self.pad_shape]
        self.settle(pad_shape=tuple(sides))

    def __call__(self, row: Any) -> np.ndarray:
        array = np.asarray(row)
        if array.ndim != len(self.pad_shape):
            raise DataError(
                f"pad_shape {list(self.pad_shape)} does not suit shape {array.shape}. Give each axis a side."
            )
        shape = tuple(wanted or side for wanted, side in zip(self.pad_shape, array.shape, strict=True))
        if not array.size and isinstance(self.pad_value, str | bytes):  # [] has no type of its own
            array = array.astype(type(self.pad_value))
        padded = np.zeros(shape, array.dtype) if self.pad_value is None else _filled(shape, self.pad_value, array)
        kept = tuple(map(slice, map(min, shape, array.shape)))
        padded[kept] = array[kept]
        return padded


@dataclass(frozen=True, init=False)
class Slice:
    """Choose along each axis in turn by an index, a list of them or a `slice`; None and `...` keep it whole.

    No axis is lost.

    >>> Slice(1, [2, 0])(np.arange(6).reshape(2, 3)).tolist()
    [[5, 3]]
    """

    slices: tuple[Any, ...]

    def __init__(self, *slices: Any) -> None:
        object.__setattr__(self, "slices", tuple(map(self._checked, slices)))

    @staticmethod
    def _checked(choice: Any) -> slice | list[int]:
        if choice is None or choice is Ellipsis or isinstance(choice, slice):
            return choice if isinstance(choice, slice) else slice(None)
        listed = choice if isinstance(choice, list) else [choice]
        return [checks.integer("Slice", "an index", index) for index in listed]

    def __call__(self, row: Any) -> np.ndarray:
        array = np.asarray(row)
        try:
            for axis, choice in enumerate(self.slices):
                array = array[(*[slice(None)] * axis, choice)]
        except IndexError as error:
            raise DataError(f"{error}, in a row of shape {np.shape(row)}. Put PadEnd first, or use a slice.") from None
        return array


@dataclass(frozen=True)
class Concatenate:
    """Join the vectors of all input columns into one, between `prepend` and `append`.

    >>> Concatenate(append=[9])(np.int8([1]), np.int8([2])).tolist()
    [1, 2, 9]
    """

    axis: int = 0
    prepend: Any = None
    append: Any = None

    def __post_init__(self) -> None:
        checks.one_of("Concatenate", "axis", self.axis, (0, -1))
        for name in ("prepend", "append"):
            given = getattr(self, name)
            if given is not None and np.ndim(given) != 1:
                raise ValueError(f"Concatenate: {name} must be a vector, not {given!r}.")
            items = () if given is None else given
            object.__setattr__(self, name, tuple(_plain("Concatenate", name, item) for item in items))

    def __call__(self, *rows: Any) -> np.ndarray:
        arrays = list(map(np.asarray, rows))
        if any(array.ndim != 1 for array in arrays):
            raise DataError(f"it joins vectors, not shapes {[array.shape for array in arrays]}. Flatten them first.")
        arrays = [array for array in arrays if array.size] or arrays[:1]
        for other in arrays[1:]:
            _check_alike(arrays[0], other)
        like = arrays[0] if arrays[0].size or not self.prepend + self.append else np.array(self.prepend + self.append)
        before, after = ([_filled((1,), item, like) for item in items] for items in (self.prepend, self.append))
        return np.concatenate([*before, *[array for array in arrays if array.size], *after] or arrays)


class Relational(enum.IntEnum):
    EQ = 0
    NE = 1
    GT = 2
    GE = 3
    LT = 4
    LE = 5


@dataclass(frozen=True)
class Mask(Checked):
    """Compare each element with `constant`, and give the answers as `dtype`.

    >>> Mask(Relational.NE, 0)(np.int8([5, 0])).tolist()
    [True, False]
    """

    operator: Relational
    constant: Annotated[Any, Check(_plain)]
    dtype: Dtype = bool

    def __call__(self, row: Any) -> np.ndarray:
        _check_alike(array := np.asarray(row), self.constant)
        return cast(np.asarray(getattr(operator, self.operator.name.lower())(array, self.constant)), self.dtype)


@dataclass(frozen=True)
class Unique:
    """Three columns: the different values in the order met, each element's place among them, and their counts.

    >>> [part.tolist() for part in Unique()(np.int8([[3, 1], [3, 2]]))]
    [[3, 1, 2], [0, 1, 0, 2], [2, 1, 1]]
    """

    def __call__(self, row: Any) -> tuple[np.ndarray, ...]:
        found, firsts, places, counts = np.unique(np.ravel(row), True, True, True)
        order = firsts.argsort()
        return found[order], order.argsort()[places].astype(np.int32), counts[order].astype(np.int32)
