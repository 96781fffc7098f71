"""Where batches begin and end in the order that all ranks share.

A step covers a range of that order, and a rank takes the positions in it that equal its number modulo the number
of ranks. What has been delivered is thus always a prefix of the order, whatever the number of ranks.
"""

from dataclasses import dataclass

import numpy as np

from gpuloader.core.errors import UsageError


@dataclass(frozen=True)
class Share:
    """One rank's part: every `world`-th position."""

    world: int = 1
    rank: int = 0

    def first(self, start: int | np.ndarray) -> int | np.ndarray:
        """This rank's first position from `start` on."""
        return start + (self.rank - start) % self.world

    def count(self, start: int | np.ndarray, end: int | np.ndarray) -> int | np.ndarray:
        return (end - self.first(start) + self.world - 1) // self.world


def next_span(left: int, batch_size: int, world: int, drop_remainder: bool) -> int:
    """How many of the `left` positions the next step covers; 0 ends the epoch.

    The answer is the same for every `left` from `lookahead` on.
    """
    full = batch_size * world
    if drop_remainder:
        return full if left >= full else 0
    if batch_size > 1 and 0 < left < world:
        raise UsageError(
            f"batch: {left} rows are left for {world} ranks, so some ranks would get no batch and the rest would wait "
            "for them. Use fewer ranks, or drop_remainder=True."
        )
    if batch_size > 1 and full < left < full + world:
        return left - world  # leaves one row for each rank's last batch
    return min(left, full)


def lookahead(batch_size: int, world: int) -> int:
    return batch_size * world + (world if world > 1 else 0)


class Cuts:
    """The bounds of the steps over positions `start` to `end`: full steps, then up to two listed ones."""

    def __init__(self, start: int, end: int, batch_size: int, world: int, drop_remainder: bool) -> None:
        self._start, self._span = start, batch_size * world
        self._full_steps = max((end - start) // self._span - 1, 0)
        last = [start + self._full_steps * self._span]
        while span := next_span(end - last[-1], batch_size, world, drop_remainder):
            last.append(last[-1] + span)
        self._last = np.array(last)

    def __len__(self) -> int:
        return self._full_steps + len(self._last)

    def __getitem__(self, steps: np.ndarray) -> np.ndarray:
        listed = self._last[np.maximum(steps - self._full_steps, 0)]
        return np.where(steps < self._full_steps, self._start + steps * self._span, listed)
