"""What the pipeline asks of a source. A source knows its format, and nothing of order, decoding or devices."""

import abc
import copy
import hashlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from gpuloader.core.column import Column, Staging
from gpuloader.core.errors import BadRows
from gpuloader.core.spec import Role, Spec

_FINGERPRINT_ROWS = 4096


class Source(abc.ABC):
    """Named columns of rows."""

    columns: tuple[str, ...]
    label_columns: tuple[str, ...] = ()  # integer class labels, which torch wants as int64
    class_indexing: Mapping[str, int] | None = None  # class name to label, where the format has names
    runs_user_code: bool = False  # if so, one thread makes all the calls, in order

    @property
    def specs(self) -> Mapping[str, Spec]:
        """What is known of the columns."""
        return dict.fromkeys(self.label_columns, Spec(Role.LABEL))

    @property
    def owners(self) -> Mapping[str, str]:
        """Each annotation column and the one that it follows: an image, or for a field its boxes."""
        return {}

    @abc.abstractmethod
    def __repr__(self) -> str:
        """The format and its place, in a few words."""

    @abc.abstractmethod
    def fingerprint(self) -> str:
        """Changes when the rows do, as far as is cheap to tell, and not when the same data is moved elsewhere."""

    def describe(self, index: int) -> str:
        """A sample's name in messages: its path, or its file and record number."""
        return f"row {index} of {self!r}"

    def names(self, indices: np.ndarray) -> list[str]:
        """Each row's file name or key, else its number. A stream knows them for the rows that it has given."""
        return list(map(str, indices.tolist()))

    def only(self, names: Sequence[str]) -> Self:
        """A source of the same rows, for reading these columns. It leaves out the others where that saves work."""
        return self

    def _with_columns(self, names: Sequence[str]) -> Self:
        """For `only`: a copy that shares all else."""
        narrow = copy.copy(self)
        narrow.columns = tuple(names)
        return narrow


class IndexedSource(Source):
    """A source that can read any rows, from many threads at once."""

    # Where scattered reads are dear: each block's first row, then the row count. Shuffles then mix a few blocks
    # at a time, which the source keeps cheap to read: see `order.lanes.Blocks`.
    block_bounds: np.ndarray | None = None
    shuffle_window_rows: int = 0
    shuffle_open_blocks: int = 0
    # Where each file holds many rows: its first row, then the row count. `Shuffle.FILES` and `INFILE` keep to these.
    file_bounds: np.ndarray | None = None

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def read(self, indices: np.ndarray, staging: Staging) -> dict[str, Column]:
        """Host columns of the rows at these int64 indices, at least one. Raises `BadRows(damaged=True)`."""

    def read_column(self, name: str) -> Column | None:
        """A whole column, such as the labels, if it can be had without reading the samples."""
        return None


class StreamSource(Source):
    """A source that can only be read from its start."""

    @abc.abstractmethod
    def chunks(self, key: int) -> Iterator[dict[str, Column]]:
        """One pass, as host columns of a few rows each, in memory of their own. `key` seeds any shuffling."""

    def row_numbers(self, key: int, positions: np.ndarray) -> np.ndarray:
        """Numbers for the rows that the pass with this key has given at these positions: the same in every pass."""
        return positions

    def file_of(self, index: int) -> int:
        """Which of its files the row with this number lies in."""
        return 0

    @property
    def unshuffled(self) -> Self:
        """The same rows under the same numbers, with the files in their own order."""
        return self


def digest(*parts: object) -> str:
    """A fingerprint of values and arrays, from a few thousand rows of each array."""
    samples = [
        (len(part), part[:: len(part) // _FINGERPRINT_ROWS + 1].tobytes()) if isinstance(part, np.ndarray) else part
        for part in parts
    ]
    return hashlib.sha256(repr(samples).encode()).hexdigest()[:32]


def checksum(*buffers: Any) -> str:
    """A fingerprint of every byte of these."""
    value = 0
    for buffer in buffers:
        value = zlib.crc32(buffer, value)
    return f"{value:08x}"


def refuse_damaged(reasons: dict[int, str]) -> None:
    """Raise for the damaged rows of a chunk, if there are any."""
    if reasons:
        raise BadRows(reasons, damaged=True)


def each_row(mask: np.ndarray, reason: str) -> dict[int, str]:
    return dict.fromkeys(np.flatnonzero(mask).tolist(), reason) if mask.any() else {}
