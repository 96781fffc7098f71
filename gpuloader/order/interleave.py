"""Taking rows in turn from several inputs by weight, as arithmetic on positions.

Each block of positions holds every input's share to within a row or two, in a scattered pattern, so that ranks which
stride through it all meet all inputs. The pattern never changes; what varies between epochs is the inputs' own orders.
"""

from collections.abc import Sequence

import numpy as np

from gpuloader.core import random
from gpuloader.native import jit

_BLOCK = 64  # finding a position takes a draw for each one before it in its block
_PERIOD = 1 << 30  # weights without an end are kept to one part in so many


@jit(nogil=True)
def _counts_before(position: int, quotas: np.ndarray, out: np.ndarray) -> None:
    """Each input takes its share of what the earlier ones leave, so no count ever falls as the position grows."""
    rest = quotas.sum()
    for number, quota in enumerate(quotas):
        out[number] = 0
        if quota:
            # The product may overflow, but its distance from the estimate's does not.
            estimate = int(position * (quota / rest))
            error = np.int64(np.uint64(position) * np.uint64(quota) - np.uint64(estimate) * np.uint64(rest))
            out[number] = estimate + (error + rest // 2) // rest
        position, rest = position - out[number], rest - quota


@jit(nogil=True)
def _locate(positions: np.ndarray, quotas: np.ndarray, lanes: int, lane_size: int) -> tuple[np.ndarray, np.ndarray]:
    inputs, places = np.empty_like(positions), np.empty_like(positions)
    taken, due = np.empty_like(quotas), np.empty_like(quotas)
    for row, position in enumerate(positions):
        in_lane, lane = divmod(position, lanes)
        start = in_lane - in_lane % _BLOCK
        end = min(start + _BLOCK, lane_size)
        _counts_before(start, quotas, taken)
        _counts_before(end, quotas, due)
        chosen = 0
        for slot in range(start, in_lane + 1):
            draw, chosen = int(random.unit(np.uint64(lane), slot) * (end - slot)), 0
            while draw >= due[chosen] - taken[chosen]:
                draw, chosen = draw - (due[chosen] - taken[chosen]), chosen + 1
            taken[chosen] += 1
        inputs[row], places[row] = chosen, (taken[chosen] - 1) * lanes + lane
    return inputs, places


def quotas_for(weights: Sequence[float], sizes: Sequence[int]) -> list[int]:
    """The fewest rows, in the proportion of `weights`, that hold each input whole.

    >>> quotas_for([0.75, 0.25], [90, 10]), quotas_for([0.5, 0.5], [90, 10])
    ([90, 30], [90, 90])
    """
    total = max(size / weight for weight, size in zip(weights, sizes, strict=True))
    return [max(size, round(weight * total)) for weight, size in zip(weights, sizes, strict=True)]


class Interleave:
    """Gives the first `quotas[i]` positions of input `i`, each once.

    A position and the one that it gives are equal modulo `lanes`, but for the last few, so a rank still meets only its
    own blocks of an input that is shuffled in lanes. With one lane, each input's positions come in order.
    """

    def __init__(self, quotas: Sequence[int], lanes: int = 1) -> None:
        self._in_each_lane, self._left_over = np.divmod(np.array(quotas, np.int64), lanes)
        self._lanes, self._lane_size = lanes, int(self._in_each_lane.sum())

    @classmethod
    def endless(cls, weights: Sequence[float], lanes: int = 1) -> "Interleave":
        """For weights that sum to 1."""
        order = cls([max(round(weight * _PERIOD), 1) * lanes for weight in weights], lanes)
        order._lane_size = np.iinfo(np.int64).max // lanes
        return order

    def __call__(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each position's input, and the position in that."""
        lanes, end = self._lanes, self._lanes * self._lane_size
        inputs, places, late = np.empty_like(positions), np.empty_like(positions), positions >= end
        inputs[~late], places[~late] = _locate(positions[~late], self._in_each_lane, lanes, self._lane_size)
        if late.any():
            inputs[late], places[late] = _locate(positions[late] - end, self._left_over, 1, int(self._left_over.sum()))
            places[late] += self._in_each_lane[inputs[late]] * lanes
        return inputs, places
