"""Shuffles that keep to a source's files. `bounds` has each file's first row, then the row count; none is empty."""

import functools
from collections.abc import Callable

import numpy as np

from gpuloader.order.permutation import shuffled
from gpuloader.order.samplers import Order

_OPEN_FILES = 16  # more than the chunks in the making lie in, unless files are tiny


class FilesShuffled:
    """The files in random order, each with its rows as they lie."""

    def __init__(self, bounds: np.ndarray, key: int) -> None:
        files = shuffled(len(bounds) - 1, key)
        self._first_rows, self._starts = bounds[files], np.concatenate([[0], np.diff(bounds)[files].cumsum()])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        files = self._starts.searchsorted(positions, "right") - 1
        return self._first_rows[files] + positions - self._starts[files]


class EachFileShuffled:
    """The files as they lie, each in the order that `shuffle` gives the rows from its start to its end, from 0."""

    def __init__(self, bounds: np.ndarray, shuffle: Callable[[int, int], Order]) -> None:
        self._bounds, self._shuffle = bounds, functools.lru_cache(_OPEN_FILES)(shuffle)

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        files, rows = self._bounds.searchsorted(positions, "right") - 1, np.empty_like(positions)
        for file in np.unique(files).tolist():
            (start, end), inside = self._bounds[file : file + 2].tolist(), files == file
            rows[inside] = start + self._shuffle(start, end)[positions[inside] - start]
        return rows
