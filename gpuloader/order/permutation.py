"""Shuffles as functions of a key."""

import numpy as np

from gpuloader.core import random
from gpuloader.native import jit

_ROUNDS = 8
_FEWEST_LOW_BITS = 4  # a smaller network reaches its permutations unevenly


@jit(inline="always")
def _noise(half: np.uint64, key: np.uint64) -> np.uint64:
    """32 random bits."""
    mixed = (half + key) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x94D049BB133111EB) >> np.uint64(32)


@jit()
def _encipher(values: np.ndarray, low_bits: int, highs: int, keys: np.ndarray) -> None:
    """A round at a time over all values, which lets the processor overlap them."""
    bits, count = np.uint64(low_bits), np.uint64(highs)
    mask = (np.uint64(1) << bits) - np.uint64(1)
    for first in range(0, _ROUNDS, 2):
        high_key, low_key = keys[first], keys[first + 1]
        for index in range(len(values)):
            high, low = values[index] >> bits, values[index] & mask
            high += _noise(low, high_key) * count >> np.uint64(32)
            high = min(high, high - count)  # modulo, by way of unsigned wrap-around
            values[index] = (high << bits) | ((low + _noise(high, low_key)) & mask)


@jit()
def _permute(positions: np.ndarray, size: int, low_bits: int, highs: int, keys: np.ndarray) -> np.ndarray:
    out = positions.copy()
    values = out.view(np.uint64)
    _encipher(values, low_bits, highs, keys)
    for index in range(len(out)):
        while out[index] >= size:
            _encipher(values[index : index + 1], low_bits, highs, keys)
    return out


@jit()
def _halves(size: int) -> tuple[int, int]:
    """The bits of a value's low half, and how many high halves there are."""
    length = 0
    while size >> length:
        length += 1
    low_bits = max(_FEWEST_LOW_BITS, length // 2)
    return low_bits, max(1 << _FEWEST_LOW_BITS, (size >> low_bits) + 1)


@jit()
def each(positions: np.ndarray, sizes: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each position's value in the `Permutation` of its own size and key."""
    out, round_keys = positions.copy(), np.empty(_ROUNDS, np.uint64)
    values = out.view(np.uint64)
    for index in range(len(out)):
        for number in range(_ROUNDS):
            round_keys[number] = random.mix(keys[index], number)
        low_bits, highs = _halves(sizes[index])
        _encipher(values[index : index + 1], low_bits, highs, round_keys)
        while out[index] >= sizes[index]:
            _encipher(values[index : index + 1], low_bits, highs, round_keys)
    return out


class Permutation:
    """A shuffle of `range(size)` that takes no memory and is read at any position in constant time.

    It is a Feistel network over a slightly larger range, applied again until the value is below `size`.
    """

    def __init__(self, size: int, key: int) -> None:
        self._size = int(size)
        self._low_bits, self._highs = _halves(self._size)
        self._keys = random.row_keys(key, np.arange(_ROUNDS))

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        return _permute(np.ascontiguousarray(positions, np.int64), self._size, self._low_bits, self._highs, self._keys)


def shuffled(size: int, key: int) -> np.ndarray:
    return Permutation(size, key)[np.arange(size)]


@jit(nogil=True)
def slide(window: np.ndarray, incoming: int, end: int, drain: bool, key: np.uint64, drawn: int) -> np.ndarray:
    """Rows leaving a shuffle window at random while rows `incoming` to `end` enter it, then all if `drain`.

    `drawn` counts the rows that left before, so a stream gets the same order however it is cut into chunks.
    """
    held = len(window)
    out = np.empty(end - incoming + (held if drain else 0), np.int64)
    for index in range(len(out)):
        slot = int(random.unit(key, drawn + index) * held)
        out[index] = window[slot]
        if incoming < end:
            window[slot] = incoming
            incoming += 1
        else:
            held -= 1
            window[slot] = window[held]
    return out


def window_shuffle(size: int, buffer_size: int, key: int) -> np.ndarray | Permutation:
    if buffer_size >= size:
        return Permutation(size, key)
    return slide(np.arange(buffer_size), buffer_size, size, True, np.uint64(key), 0)
