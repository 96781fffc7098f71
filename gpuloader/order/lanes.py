"""Shuffling rows that are fetched in blocks, so that each rank needs only its own blocks.

Ranks stride through one order. That order takes its rows in turn from a number of lanes, each a run of whole blocks,
so a rank meets only its own lanes if the number of ranks divides theirs. With `gcd` as the largest number that divides
both, all ranks together fetch the data `ranks / gcd` times.

A lane is cut into strands that are read side by side, each one block at a time. The strands of all lanes are thus
the blocks that a batch can mix, and those that a process which is the only rank must hold.
"""

from dataclasses import dataclass, replace

import numpy as np

from gpuloader.core import random
from gpuloader.native import jit
from gpuloader.order import permutation
from gpuloader.order.files import BlockShuffle, InSequence
from gpuloader.order.samplers import Order

# Counts of lanes, each a multiple of the last, with the fewest strands that a lane must have. More lanes serve more
# ranks, but leave each of those with fewer blocks to mix.
_LANES = {2: 2, 4: 2, 8: 2, 16: 2, 32: 2, 64: 2, 192: 2, 384: 4, 768: 4, 1536: 4}
_FEWEST_BLOCKS_IN_A_LANE = 4  # a lane also shares a block with its neighbour
_FEW_BLOCKS = 32  # data of fewer that also fits in memory is better mixed whole than shared out


@dataclass(frozen=True)
class Blocks:
    """Where a source's blocks lie, and how much of it a shuffle may keep in use. None of it depends on the machine."""

    bounds: np.ndarray  # each block's first row, then the row count
    window_rows: int  # for one lane
    open_blocks: int  # for several

    @property
    def lanes(self) -> int:
        return lane_count(len(self.bounds) - 1, self.open_blocks)

    def between(self, start: int, end: int) -> "Blocks":
        """Of these rows alone, numbered from 0."""
        return replace(self, bounds=np.unique(self.bounds.clip(start, end)) - start)

    def shuffled(self, key: int, one_lane: bool = False, members: np.ndarray | None = None) -> Order:
        """All rows, or only `members`. With `one_lane`, it is the order that states of version 1 were saved in."""
        rows = None if members is None else np.sort(members)
        bounds = self.bounds if rows is None else np.unique(rows.searchsorted(self.bounds))
        lanes = 1 if one_lane else lane_count(len(bounds) - 1, self.open_blocks)
        if lanes > 1:
            return LaneShuffle(bounds, lanes, min(self.open_blocks, len(bounds) - 1) // lanes, key, rows)
        whole = BlockShuffle(self.bounds, self.window_rows, key)
        if rows is None:
            return whole
        order = whole[np.arange(len(whole))]
        return order[np.isin(order, rows)]


def lane_count(blocks: int, open_blocks: int) -> int:
    """The most lanes that these blocks fill.

    >>> lane_count(20, 20), lane_count(100, 100), lane_count(10_000, 128), lane_count(10_000, 1000)
    (1, 16, 64, 192)
    """
    if blocks < _FEW_BLOCKS and blocks <= open_blocks:
        return 1
    most = blocks // _FEWEST_BLOCKS_IN_A_LANE
    return max((lanes for lanes, strands in _LANES.items() if lanes <= min(most, open_blocks // strands)), default=1)


class LaneShuffle:
    """Position `p` is in lane `p % lanes`. Lanes and strands are runs of one sequence of all the blocks.

    They have equal numbers of rows, so a block may lie across two. Every other strand is read backwards, which makes
    both need that block at the same time.
    """

    def __init__(self, bounds: np.ndarray, lanes: int, strands: int, key: int, rows: np.ndarray | None = None) -> None:
        """`strands` are those of one lane. `rows` are the numbers to give in the place of 0, 1, 2 and so on."""
        self._blocks = InSequence(bounds, _sequence(len(bounds) - 1, lanes * strands, random.derive(key, "blocks")))
        # Sorted by their lowest bits first, the lanes of one rank are neighbours, and share their blocks.
        numbers = np.arange(lanes)
        in_sequence = np.lexsort([numbers >> bit & 1 for bit in reversed(range(6))])
        self._lane_sizes, self._places = (len(self) - numbers + lanes - 1) // lanes, in_sequence.argsort()
        self._lane_starts = (self._lane_sizes[in_sequence].cumsum() - self._lane_sizes[in_sequence])[self._places]
        self._strands, self._rows = strands, rows
        self._turns_key, self._rows_key = random.derive(key, "turns"), random.derive(key, "rows")

    def __len__(self) -> int:
        return len(self._blocks)

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        lanes, strands = len(self._places), self._strands
        in_lane, lane = np.divmod(positions, lanes)
        turn, slot = np.divmod(in_lane, strands)
        full_turns, longer_strands = np.divmod(self._lane_sizes[lane], strands)
        # Each turn starts at a random strand, so that ranks which share a lane all mix all its strands.
        first = (random.row_keys(self._turns_key, turn * lanes + lane) >> np.uint64(2)).astype(np.int64)
        strand = (first + slot) % np.where(turn < full_turns, strands, longer_strands)
        is_backwards = (self._places[lane] * strands + strand) % 2 == 1
        step = np.where(is_backwards, full_turns + (strand < longer_strands) - 1 - turn, turn)
        place = self._lane_starts[lane] + strand * full_turns + np.minimum(strand, longer_strands) + step

        block, in_block = self._blocks.locate(place)
        keys = random.row_keys(self._rows_key, block)
        rows = self._blocks.first_rows[block] + permutation.each(in_block, self._blocks.sizes[block], keys)
        return rows if self._rows is None else self._rows[rows]


def _sequence(blocks: int, strands: int, key: int) -> np.ndarray:
    """The blocks, strand after strand, such that those which a rank reads at one time are from all over the file."""
    dealt = _dealing_keys(blocks, (blocks - 1).bit_length(), np.uint64(key)).argsort()
    # Each place in the sequence lies in a strand and is reached at some time. One run of `dealt` serves each time.
    strand, along = np.divmod((2 * np.arange(blocks) + 1) * strands, 2 * blocks)
    time = np.where(strand % 2, 2 * blocks - 1 - along, along) // (2 * strands)
    sequence = np.empty(blocks, np.int64)
    sequence[time.argsort(kind="stable")] = dealt
    return sequence


@jit(nogil=True)
def _dealing_keys(count: int, rounds: int, key: np.uint64) -> np.ndarray:
    """Sorted by these, any run of items is spread evenly over all of them.

    Each two neighbours are dealt at random to two piles, and so again within each pile.
    """
    keys = np.empty(count, np.int64)
    for item in range(count):
        pile = 1
        for done in range(rounds):
            coin = int(random.unit(random.mix(key, pile), item >> done + 1) < 0.5)
            pile = pile << 1 | (item >> done & 1) ^ coin
        keys[item] = pile
    return keys
