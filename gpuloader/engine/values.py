"""Chains of `Values` in NumPy: the tables for uint8 images, and the whole job for labels on the host."""

import functools

import numpy as np

from gpuloader.core.column import BFLOAT16
from gpuloader.core.passes import Arithmetic
from gpuloader.engine.primitives import Values

Chain = tuple[Values, ...]
_UFUNCS = {Arithmetic.ADD: np.add, Arithmetic.MULTIPLY: np.multiply, Arithmetic.DIVIDE: np.divide}
_CACHED_CHAINS = 256
# Two ways from levels to shares, which differ in the last bit.
MULTIPLYING, DIVIDING = ((Arithmetic.MULTIPLY, (1 / 255,)),), ((Arithmetic.DIVIDE, (255.0,)),)


def cast(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`astype`, which also rounds to the nearest even bfloat16."""
    if dtype != BFLOAT16:
        return array.astype(dtype)
    single = array.astype(np.float32)
    bits = single.view(np.uint32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(single), 0x7FC0, rounded).astype(np.uint16).view(BFLOAT16)


def evaluate(chain: Chain, array: np.ndarray) -> np.ndarray:
    """The chain applied to an array whose last axis is the channels."""
    with np.errstate(all="ignore"):
        for values in chain:
            for kind, operand in values.steps:
                array = _UFUNCS[kind](array.astype(np.float32, copy=False), np.array(operand, np.float32))
            array = cast(array, values.dtype)
    return array


def is_per_channel(chain: Chain) -> bool:
    return any(len(operand) > 1 for values in chain for _, operand in values.steps)


def white_after(values: Values, white: int) -> int:
    """See `Spec.white`."""
    if not values.steps:
        return white
    return int(white == 255 and values.steps in (MULTIPLYING, DIVIDING))


def continues(chain: Chain, values: Values, source: np.dtype) -> bool:
    """Whether one pass over `source` can run `values` after `chain`. Without a table, it has only one cast."""
    if not chain or source == np.uint8:
        return True
    return chain[-1].dtype == np.float32 and any(link.steps for link in (*chain, values))


@functools.lru_cache(_CACHED_CHAINS)
def table(chain: Chain, channels: int) -> np.ndarray:
    levels = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None], (256, channels))
    return np.ascontiguousarray(evaluate(chain, levels).T)


@functools.lru_cache(_CACHED_CHAINS)
def arithmetic(chain: Chain, channels: int) -> tuple[tuple[Arithmetic, np.ndarray], ...]:
    return tuple((kind, np.full(channels, operand, np.float32)) for values in chain for kind, operand in values.steps)


@functools.lru_cache(_CACHED_CHAINS)
def fill_pixel(fill: tuple[float, ...], channels: int, dtype: np.dtype) -> np.ndarray:
    levels = np.resize(fill, channels)
    return cast(np.minimum(levels, 127) if dtype == np.int8 else levels, dtype)


@functools.lru_cache(_CACHED_CHAINS)
def keeps_fill(chain: Chain, fill: tuple[int, ...], source: np.dtype) -> bool:
    """Whether padding with `fill` before the chain gives the same bytes as padding after it."""
    if len(fill) > 1:
        return False
    before, after = evaluate(chain, fill_pixel(fill, 1, source)), fill_pixel(fill, 1, chain[-1].dtype)
    return before.tobytes() == after.tobytes() * len(before)
