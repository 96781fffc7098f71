"""A column holds one value for each row of a chunk: a flat buffer, and each row's offset and shape in it.

Rows may lie anywhere in the buffer, in any order and more than once, so choosing rows copies no data.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

# NumPy has no bfloat16, so columns carry its bits under this type until torch or JAX takes them.
BFLOAT16 = np.dtype([("bfloat16", "<u2")])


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

    data: np.ndarray | DeviceData
    offsets: np.ndarray  # int64 (rows,)
    shapes: np.ndarray  # int64 (rows, rank)
    lasting: bool = False  # `data` is a source's own unchanging array, so a GPU may keep a copy of it
    headers: np.ndarray | None = None  # the rows' image headers, where they are already parsed

    @classmethod
    def from_array(cls, array: np.ndarray, lasting: bool = False) -> "Column":
        """One row for each index of the first axis."""
        rows, shape = len(array), array.shape[1:]
        offsets = np.arange(rows, dtype=np.int64) * math.prod(shape)
        shapes = np.broadcast_to(np.array(shape, np.int64), (rows, len(shape)))
        return cls(np.ascontiguousarray(array).reshape(-1), offsets, shapes, lasting)

    @classmethod
    def packed(cls, data: np.ndarray | DeviceData, shapes: np.ndarray) -> "Column":
        """Rows that follow one another from the start of `data`."""
        sizes = shapes.prod(axis=1)
        return cls(data, sizes.cumsum() - sizes, shapes)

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
        return self.shapes.prod(axis=1)

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The shape that all rows share, if they do."""
        if len(self) and (self.shapes.strides[0] == 0 or (self.shapes == self.shapes[0]).all()):
            return tuple(self.shapes[0].tolist())
        return None

    @property
    def is_packed(self) -> bool:
        """Whether each row starts where the one before it ends."""
        return bool((self.offsets[1:] == (self.offsets + self.sizes)[:-1]).all())

    def take(self, rows: np.ndarray | slice) -> "Column":
        """The rows at these integer indices, sharing this column's buffer."""
        offsets = self.offsets[rows]
        if len(self) and self.shapes.strides[0] == 0:
            shapes = np.broadcast_to(self.shapes[0], (len(offsets), self.rank))
        else:
            shapes = self.shapes[rows]
        headers = None if self.headers is None else self.headers[rows]
        return replace(self, offsets=offsets, shapes=shapes, headers=headers)

    def row(self, index: int) -> Any:
        """A view of one row of a host column."""
        start, shape = int(self.offsets[index]), self.shapes[index].tolist()
        if self.dtype == object and not shape:
            return self.host[start]
        return self.host[start : start + math.prod(shape)].reshape(shape)

    def rows(self) -> list[Any]:
        return [self.row(index) for index in range(len(self))]
