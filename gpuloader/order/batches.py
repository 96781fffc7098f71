"""Which rows form which batch on which rank.

A step covers a range of the order that all ranks have in common, and a rank takes the positions in it that equal its
number modulo the number of ranks. What has been delivered is thus a prefix of the order, for any number of ranks.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuloader.core.column import runs
from gpuloader.core.errors import UsageError
from gpuloader.order.samplers import Order


@dataclass(frozen=True)
class Shard:
    """One rank's positions: every `world`-th."""

    world: int = 1
    rank: int = 0

    def first(self, start: int | np.ndarray) -> int | np.ndarray:
        """This rank's first position from `start` on."""
        return start + (self.rank - start) % self.world

    def count(self, start: int | np.ndarray, end: int | np.ndarray) -> int | np.ndarray:
        return (end - self.first(start) + self.world - 1) // self.world


def out_of_step(cause: str, way_out: str) -> UsageError:
    return UsageError(
        f"{cause}, so the ranks would make unequal numbers of steps and wait for one another for ever. {way_out} "
        "To evaluate, where every row counts and steps do not, turn shuffling off."
    )


@dataclass(frozen=True)
class BatchPlan:
    """The one account of batches, for indexed data and for streams."""

    size: int | Callable[[int], int]  # or a function of the batch's number
    drop_remainder: bool = False
    shard: Shard = Shard()
    in_step: bool = False  # every rank must make as many steps, as in training

    def size_of(self, number: int) -> int:
        return self.size(number) if callable(self.size) else self.size

    def lookahead(self, size: int) -> int:
        """The positions that must be left for `span` to be the same as if there were no end."""
        world = self.shard.world
        return size * world + (world if world > 1 else 0)

    def span(self, size: int, left: int) -> int:
        """How many of the `left` positions the next step covers, at this batch size; 0 ends the epoch."""
        world = self.shard.world
        full = size * world
        if self.drop_remainder:
            return full if left >= full else 0
        if 0 < left < world and size > 1:
            raise UsageError(
                f"batch: {left} rows are left for {world} ranks, so some ranks would get no batch and the rest would "
                "wait for them. Use fewer ranks, or drop_remainder=True."
            )
        if 0 < left < world and self.in_step:
            raise out_of_step(f"batch: at size 1, {left} rows are left for {world} ranks", "Pass drop_remainder=True.")
        if size > 1 and full < left < full + world:
            return left - world  # leaves one row for each rank's last batch
        return min(left, full)

    def bounds(self, start: int, end: int, first_number: int = 0) -> Order:
        """Where each step over these positions begins, and where the last ends."""
        whole = 0 if callable(self.size) else self.size * self.shard.world
        regular = max((end - start) // whole - 1, 0) if whole else 0
        listed = [start + regular * whole]
        while listed[-1] < end:
            if not (span := self.span(self.size_of(first_number + len(listed) - 1), end - listed[-1])):
                break
            listed.append(listed[-1] + span)
        return _Bounds(start, whole, regular, np.array(listed))

    def rows(self, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """This rank's positions in the steps between these bounds, and how many it has in each."""
        sizes = np.asarray(self.shard.count(starts, ends))
        return runs(np.asarray(self.shard.first(starts)), sizes, self.shard.world), sizes


class _Bounds:
    """Regular steps, which take no memory, and then listed ones."""

    def __init__(self, start: int, span: int, regular: int, listed: np.ndarray) -> None:
        self.start, self.span, self.regular, self.listed = start, span, regular, listed

    def __len__(self) -> int:
        return self.regular + len(self.listed)

    def __getitem__(self, steps: np.ndarray) -> np.ndarray:
        listed = self.listed[np.maximum(steps - self.regular, 0)]
        return np.where(steps < self.regular, self.start + steps * self.span, listed)
