"""Gluon's samplers: iterables of indices that have a length."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gpuloader.core import checks, random
from gpuloader.order.permutation import shuffled


class Sampler:
    """Base of your own samplers: define `__iter__` and `__len__`."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")

    def __len__(self) -> int:
        # A TypeError, because list() and tqdm ask for a length and can do without one.
        raise TypeError(f"{type(self).__name__} has no length. Define its __len__.")


class _Listed(Sampler):
    _indices: Sequence[int]

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


class SequentialSampler(_Listed):
    """`length` indices in order, from `start`."""

    def __init__(self, length: int, start: int = 0) -> None:
        start = checks.integer("SequentialSampler", "start", start, 0)
        self._indices = range(start, start + checks.integer("SequentialSampler", "length", length, 0))


class RandomSampler(Sampler):
    """The indices below `length`, in a new order each time. The orders follow `config.set_seed`."""

    def __init__(self, length: int) -> None:
        self._length = checks.integer("RandomSampler", "length", length, 0)

    def __iter__(self) -> Iterator[int]:
        return iter(shuffled(self._length, random.next_direct_key()).tolist())

    def __len__(self) -> int:
        return self._length


class FilterSampler(_Listed):
    """The indices of the items for which `fn(item)` is true. Every item is read once, now."""

    def __init__(self, fn: Callable[[Any], Any], dataset: Any) -> None:
        checks.function("filter", "fn", fn)
        self._indices = [index for index in range(len(dataset)) if fn(dataset[index])]


class BatchSampler(Sampler):
    """Lists of `batch_size` indices. A short last one is kept, discarded, or rolled over to open the next epoch.

    >>> batches = BatchSampler(SequentialSampler(5), 2, "rollover")
    >>> list(batches), list(batches)
    ([[0, 1], [2, 3]], [[4, 0], [1, 2], [3, 4]])
    """

    def __init__(self, sampler: Any, batch_size: int, last_batch: str = "keep") -> None:
        checks.one_of("BatchSampler", "last_batch", last_batch, ("keep", "discard", "rollover"))
        self._sampler, self._last_batch = sampler, last_batch
        self._batch_size = checks.integer("BatchSampler", "batch_size", batch_size, 1)
        self.left_over: list[int] = []  # a loader's saved state keeps it

    def __iter__(self) -> Iterator[list[int]]:
        indices, self.left_over = itertools.chain(self.left_over, self._sampler), []
        while len(batch := list(itertools.islice(indices, self._batch_size))) == self._batch_size:
            yield batch
        if self._last_batch == "rollover":
            self.left_over = batch
        elif batch and self._last_batch == "keep":
            yield batch

    def __len__(self) -> int:
        """The batches of the next epoch."""
        full, rest = divmod(len(self.left_over) + len(self._sampler), self._batch_size)
        return full + (rest > 0 and self._last_batch == "keep")
