"""Shuffles that keep to a source's files, or to the blocks in them.

`bounds` has the first row of each, then the row count.
"""

import functools
from collections.abc import Callable

import numpy as np

from gpuloader.core import random
from gpuloader.order.permutation import Permutation, shuffled
from gpuloader.order.samplers import Composed, Order

_OPEN_FILES = 16  # more than the chunks in the making lie in, unless files are tiny


class InSequence:
    """The files or blocks in this sequence, each with its rows as they lie."""

    def __init__(self, bounds: np.ndarray, sequence: np.ndarray) -> None:
        self.first_rows, self.sizes = bounds[sequence], np.diff(bounds)[sequence]
        self.starts = np.concatenate([[0], self.sizes.cumsum()])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def locate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each one's place in the sequence, and its row within that."""
        places = self.starts.searchsorted(positions, "right") - 1
        return places, positions - self.starts[places]

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        places, rows = self.locate(positions)
        return self.first_rows[places] + rows


class FilesShuffled(InSequence):
    def __init__(self, bounds: np.ndarray, key: int) -> None:
        super().__init__(bounds, shuffled(len(bounds) - 1, key))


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


class BlockShuffle(Composed):
    """Blocks in random order, in windows of at least `window_rows` whose rows are mixed: the case of one lane.

    The blocks of a window are spread evenly over the file, so that a class-sorted file mixes well.
    """

    def __init__(self, bounds: np.ndarray, window_rows: int, key: int) -> None:
        count = len(bounds) - 1
        windows = int(np.clip(bounds[-1] // max(window_rows, 1), 1, count))
        # Each run of neighbouring blocks is dealt out, one block to a window.
        draws = random.row_keys(random.derive(key, "blocks"), np.arange(-(-count // windows) * windows))
        window_of = draws.reshape(-1, windows).argsort(axis=1).ravel()[:count]
        blocks = InSequence(bounds, window_of.argsort(kind="stable"))
        starts = blocks.starts[np.sort(window_of).searchsorted(np.arange(windows + 1))]

        def window(start: int, end: int) -> Order:
            return Permutation(end - start, random.derive(key, int(starts.searchsorted(start, "right")) - 1))

        super().__init__(blocks, EachFileShuffled(starts, window))
