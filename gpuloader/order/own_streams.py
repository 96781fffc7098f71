"""The order of a user's generator, which may shuffle by itself, and may also give other values each time."""

import zlib
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from gpuloader.core import random
from gpuloader.core.column import Column
from gpuloader.order.own_samplers import OwnOrder, Records, recorded

_FEWEST_KINDS = 8  # with fewer kinds of value, random ones may add up alike by chance
_REMEMBERED_PASSES = 4

Tally = list[list[int]]  # for each column that tells rows apart: its place, and checksums without and with their order
Tallies = Mapping[str, Tally]  # of whole passes, by the key of their order


class OwnStream(OwnOrder):
    def __init__(self) -> None:
        super().__init__()
        self.tallies: dict[str, Tally] = {}

    def begun(self, chunks: Iterator[dict[str, Column]], key: int, records: Records) -> Iterator[dict[str, Column]]:
        """A generator shuffles before its first row, so the global generators are recorded or replayed for that."""
        with recorded(records.loaded.get(str(key), {}).get("generators", {})) as used:
            first = next(chunks, None)
        if used:
            records.note(str(key), {"generators": used})
        if first is not None:
            yield first
            yield from chunks

    def tallied(self, chunks: Iterator[dict[str, Column]], key: int) -> Iterator[dict[str, Column]]:
        sums, kinds, position = Counter[tuple[int, bool]](), dict[int, set[int]](), 0
        for columns in chunks:
            for place, marks in enumerate(map(_marks, columns.values())):
                positions = np.arange(position, position + len(marks))
                sums[place, False] += int(random.row_keys(0, marks).sum())
                sums[place, True] += int(random.row_keys(0, marks ^ random.row_keys(0, positions).view(np.int64)).sum())
                if len(kinds.setdefault(place, set())) < _FEWEST_KINDS:
                    kinds[place].update(marks.tolist())
            position += len(marks)
            yield columns
        telling = [place for place, seen in kinds.items() if len(seen) >= _FEWEST_KINDS]
        tally = [[place, sums[place, False] % 2**64, sums[place, True] % 2**64] for place in telling]
        self.tallies = dict([*self.tallies.items(), (str(key), tally)][-_REMEMBERED_PASSES:])

    def is_reordered(self, others: Tallies) -> bool:
        """Whether a pass had the same rows in another order: some columns have the same values, and none in place."""
        for key, tally in self.tallies.items():
            in_place = [ours == theirs for ours in tally for theirs in others.get(key, ()) if ours[:2] == theirs[:2]]
            if in_place and not any(in_place):
                return True
        return False


def _marks(column: Column) -> np.ndarray:
    """A number for each row that costs little: from its text, or from its size and its first and middle values."""
    if not column.is_numeric:
        texts = (row if isinstance(row, str | bytes) else "" for row in column.rows())
        return np.array([zlib.crc32(ascii(text[-256:]).encode()) for text in texts], np.int64)
    marks, filled = column.sizes.astype(np.int64), column.sizes > 0
    for places in (column.offsets, column.offsets + column.sizes // 2):
        marks[filled] = marks[filled] * 31 + column.host[places[filled]].real.astype(np.float64).view(np.int64)
    return marks
