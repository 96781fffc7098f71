"""A batch of a column that has an entry for each object."""

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np


class Ragged:
    """Each image's objects, which all lie in one array: NumPy's, CuPy's or torch's, as the batch's other columns do.

    `values` holds the objects of all images in turn, and `rows` each object's image. `counts` is a list of how many
    each image has.

    >>> labels = Ragged(np.array([7, 8, 9]), [2, 0, 1])
    >>> len(labels), labels[0].tolist(), labels.rows.tolist(), labels.padded(-1).tolist()
    (3, [7, 8], [0, 0, 2], [[7, 8], [-1, -1], [9, -1]])
    """

    def __init__(self, values: Any, counts: Sequence[int], rows: Any = None) -> None:
        self.values, self.counts = values, list(counts)
        self.rows: Any = np.repeat(np.arange(len(counts)), counts) if rows is None else rows
        self._starts = [0, *itertools.accumulate(self.counts)]

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, index: int) -> Any:
        index = range(len(self))[index]
        return self.values[self._starts[index] : self._starts[index + 1]]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"Ragged(counts={self.counts}, shape={self.shape}, dtype={self.dtype})"

    @property
    def shape(self) -> tuple[int | None, ...]:
        return len(self), None, *self.values.shape[1:]

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def padded(self, fill: Any = 0) -> Any:
        """One array of shape (images, most objects, ...)."""
        shape, values = (len(self), max(self.counts, default=0), *self.values.shape[1:]), self.values
        if hasattr(values, "new_full"):
            out = values.new_full(shape, fill)
        else:
            library = np if isinstance(values, np.ndarray) else sys.modules["cupy"]
            out = library.empty(shape, values.dtype).view(type=type(values))
            out.fill(fill)
        for index, objects in enumerate(self):
            out[index, : len(objects)] = objects
        return out

    def converted(self, convert: Callable[[Any], Any]) -> "Ragged":
        """With `convert` applied to `values` and `rows`."""
        return Ragged(convert(self.values), self.counts, convert(self.rows))

    def asnumpy(self) -> "Ragged":
        return self.converted(lambda array: array.asnumpy() if hasattr(array, "asnumpy") else np.array(array))

    def to(self, *arguments: Any, **options: Any) -> "Ragged":
        """With torch, `Tensor.to`. `rows` follows to the device, and keeps its dtype."""
        values = self.values.to(*arguments, **options)
        return Ragged(values, self.counts, self.rows.to(values.device))
