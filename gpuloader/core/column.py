"""A column holds one value for each row of a chunk: a flat buffer, and each row's offset and shape in it.

Rows may lie anywhere in the buffer, in any order and more than once, so choosing rows copies no data.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuloader.native import jit

# NumPy has no bfloat16, so columns carry its bits under this type until torch or JAX takes them.
BFLOAT16 = np.dtype([("bfloat16", "<u2")])

Staging = Callable[[int], np.ndarray]  # gives that many bytes of the memory that the device reads fastest


def same_shapes(rows: int, shape: Sequence[int] | np.ndarray) -> np.ndarray:
    """One shape for every row, stored once."""
    sides = np.array(shape, np.int64)
    return np.ndarray((rows, len(sides)), np.int64, sides, strides=(0, sides.itemsize))


# These are compiled to keep the GIL, which NumPy gives up for each step on over 500 rows, and for any `arange`.
@jit()
def all_alike(shapes: np.ndarray) -> bool:
    for row in range(1, len(shapes) if shapes.strides[0] else 0):
        for axis in range(shapes.shape[1]):
            if shapes[row, axis] != shapes[0, axis]:
                return False
    return True


@jit()
def _measure(shapes: np.ndarray, running: bool) -> tuple[np.ndarray, int]:
    """Each row's size, or if `running` that of the rows before it; and the size of all."""
    found, total = np.empty(len(shapes), np.int64), 0
    for row in range(len(shapes)):
        size = 1
        for axis in range(shapes.shape[1]):
            size *= shapes[row, axis]
        found[row], total = total if running else size, total + size
    return found, total


@jit()
def _runs(starts: np.ndarray, counts: np.ndarray, step: int) -> np.ndarray:
    at = 0
    for run in range(len(counts)):
        if counts[run] < 0:
            raise ValueError("a run has a length below 0")
        at += counts[run]
    numbers, at = np.empty(at, np.int64), 0
    for run in range(len(counts)):
        for index in range(counts[run]):
            numbers[at + index] = starts[run] + index * step
        at += counts[run]
    return numbers


@jit()
def field_of(table: np.ndarray, index: int) -> np.ndarray:
    """A copy of `table[:, index]`."""
    values = np.empty(len(table), np.int64)
    for row in range(len(table)):
        values[row] = table[row, index]
    return values


def sizes_of(shapes: np.ndarray) -> np.ndarray:
    return _measure(shapes, False)[0]


def packed_offsets(shapes: np.ndarray) -> tuple[np.ndarray, int]:
    """Where rows of these shapes start when packed, and where the last one ends."""
    return _measure(shapes, True)


def runs(starts: np.ndarray, counts: np.ndarray, step: int = 1) -> np.ndarray:
    """`counts[i]` numbers from `starts[i]`, for each `i` in turn."""
    return _runs(np.ascontiguousarray(starts, np.int64), np.ascontiguousarray(counts, np.int64), step)


def split_offsets(offsets: np.ndarray, counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Where the pieces start, if row `i` is cut into `counts[i]` pieces of `sizes[i]` elements."""
    return np.repeat(offsets, counts) + runs(np.zeros_like(counts), counts) * np.repeat(sizes, counts)


@dataclass(frozen=True, eq=False)
class DeviceData:
    """A flat array in GPU memory. Only the CUDA back end looks inside."""

    address: int
    size: int
    dtype: np.dtype
    owner: Any = None


@dataclass(eq=False, slots=True)
class Column:
    """Row `i` is the C-ordered array of shape `shapes[i]` that starts at element `offsets[i]` of `data`.

    Values that fit no common dtype and rank are kept whole, as rows of shape () in an object array.
    """

    data: np.ndarray | DeviceData  # in a plan, the work that will write it
    offsets: np.ndarray  # int64 (rows,)
    shapes: np.ndarray  # int64 (rows, rank)
    lasting: bool = False  # `data` is a source's own unchanging array, so a GPU may keep a copy of it
    headers: np.ndarray | None = None  # the rows' image headers, where they are already parsed

    @classmethod
    def from_array(cls, array: np.ndarray, lasting: bool = False) -> "Column":
        """One row for each index of the first axis."""
        shapes = same_shapes(len(array), array.shape[1:])
        return cls(np.ascontiguousarray(array).reshape(-1), packed_offsets(shapes)[0], shapes, lasting)

    @classmethod
    def packed(cls, data: np.ndarray | DeviceData, shapes: np.ndarray) -> "Column":
        """Rows that follow one another from the start of `data`."""
        return cls(data, packed_offsets(shapes)[0], shapes)

    @classmethod
    def from_objects(cls, values: Sequence[Any]) -> "Column":
        return cls.from_array(np.fromiter(values, object, len(values)))

    @classmethod
    def from_rows(cls, rows: Sequence[Any]) -> "Column":
        """A copy of arrays, which may differ in shape; each keeps its dtype."""
        kinds = {(row.dtype, row.ndim) if isinstance(row, np.ndarray) else None for row in rows}
        text = len({kind and (kind[0].kind, kind[1]) for kind in kinds}) == 1
        if None in kinds or not (len(kinds) == 1 or text and rows[0].dtype.kind in "US"):
            return cls.from_objects(rows)
        shapes = np.array([row.shape for row in rows], np.int64).reshape(len(rows), rows[0].ndim)
        return cls.packed(np.concatenate(rows, axis=None), shapes)

    def __len__(self) -> int:
        return len(self.offsets)

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def rank(self) -> int:
        return self.shapes.shape[1]

    @property
    def on_device(self) -> bool:
        return isinstance(self.data, DeviceData)

    @property
    def is_numeric(self) -> bool:
        return self.dtype.kind in "biufc" or self.dtype == BFLOAT16

    @property
    def host(self) -> np.ndarray:
        assert isinstance(self.data, np.ndarray), "the column is on the GPU"
        return self.data

    @property
    def sizes(self) -> np.ndarray:
        """Elements in each row."""
        return sizes_of(self.shapes)

    @property
    def total_size(self) -> int:
        return packed_offsets(self.shapes)[1]

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The shape that all rows share, if they do."""
        return tuple(self.shapes[0].tolist()) if len(self) and all_alike(self.shapes) else None

    @property
    def is_packed(self) -> bool:
        """Whether each row starts where the one before it ends."""
        offsets = self.offsets - self.offsets[0] if len(self) and self.offsets[0] else self.offsets
        return offsets.tobytes() == packed_offsets(self.shapes)[0].tobytes()

    def take(self, rows: np.ndarray | slice) -> "Column":
        """The rows at these integer indices, sharing this column's buffer."""
        offsets = self.offsets[rows]
        if len(self) and self.shapes.strides[0] == 0:
            shapes = same_shapes(len(offsets), self.shapes[0])
        else:
            shapes = self.shapes[rows]
        headers = None if self.headers is None else self.headers[rows]
        return Column(self.data, offsets, shapes, self.lasting, headers)

    def row(self, index: int) -> Any:
        """A view of one row of a host column."""
        start, shape = int(self.offsets[index]), self.shapes[index].tolist()
        if self.dtype == object and not shape:
            return self.host[start]
        return self.host[start : start + math.prod(shape)].reshape(shape)

    def rows(self) -> list[Any]:
        return [self.row(index) for index in range(len(self))]


def split_rows(column: Column, counts: np.ndarray) -> Column:
    """Each row as `counts[row]` flat rows of equal size."""
    sizes = column.sizes // np.maximum(counts, 1)
    offsets = split_offsets(column.offsets, counts, sizes)
    return Column(column.data, offsets, np.repeat(sizes, counts)[:, None], column.lasting)
