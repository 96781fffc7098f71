"""Checks for the kinds of argument that many ops take. Each returns the argument in one plain form."""

import enum
import math
from typing import Any, TypeVar

import numpy as np

from gpuloader.core import checks
from gpuloader.core.column import BFLOAT16

MAX_SIDE = 1 << 24
_Member = TypeVar("_Member", bound=enum.Enum)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def integers(owner: str, name: str, value: Any, lengths: tuple[int, ...], low: int, high: int) -> tuple[int, ...]:
    """A sequence of one of these lengths; a bare integer counts as a sequence of one."""
    items = value if _is_sequence(value) else [value]
    if len(items) not in lengths:
        raise ValueError(f"{owner}: {name} must hold {' or '.join(map(str, lengths))} integers, not {value!r}.")
    return tuple(checks.integer(owner, name, item, low, high) for item in items)


def size(owner: str, value: Any) -> tuple[int, int]:
    """(height, width); one integer is a square."""
    sides = integers(owner, "size", value, (1, 2), 1, MAX_SIDE)
    return sides[0], sides[-1]


def box(owner: str, holder: Any) -> dict[str, int]:
    """The attributes `top`, `left`, `height` and `width`."""
    least = {"top": 0, "left": 0, "height": 1, "width": 1}
    return {name: checks.integer(owner, name, getattr(holder, name), low, MAX_SIDE) for name, low in least.items()}


def padding(owner: str, value: Any) -> tuple[int, ...]:
    """(left, top, right, bottom)."""
    sides = integers(owner, "padding", value, (1, 2, 4), 0, MAX_SIDE)
    return sides * (4 // len(sides))


def fill(owner: str, value: Any) -> tuple[int, ...]:
    """One level, or three that differ."""
    levels = integers(owner, "fill_value", value, (1, 3), 0, 255)
    return levels[:1] if len(set(levels)) == 1 else levels


def number(owner: str, name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    checked = checks.within(owner, name, value, low, high)
    if math.isinf(checked):
        raise ValueError(f"{owner}: {name} must be finite, not {value}.")
    return checked


def numbers(owner: str, name: str, value: Any, low: float = -math.inf) -> tuple[float, ...]:
    items = value if _is_sequence(value) else [value]
    if not len(items):
        raise ValueError(f"{owner}: {name} must hold at least one number.")
    return tuple(number(owner, name, item, low) for item in items)


def interval(owner: str, name: str, value: Any, low: float = -math.inf) -> tuple[float, float]:
    ends = numbers(owner, name, value, low)
    if len(ends) != 2 or ends[0] > ends[1]:
        raise ValueError(f"{owner}: {name} must be (min, max) with min <= max, not {value!r}.")
    return ends[0], ends[1]


def around(owner: str, name: str, value: Any, centre: float, low: float, high: float) -> tuple[float, float]:
    """(min, max) from `low` to `high`; one number is a distance to either side of `centre`."""
    if not _is_sequence(value):
        distance = number(owner, name, value, 0, high - centre)
        return max(centre - distance, float(low)), centre + distance
    first, last = interval(owner, name, value, low)
    return first, number(owner, name, last, low, high)


def integer_range(owner: str, name: str, value: Any, lengths: tuple[int, ...], low: int, high: int) -> tuple[int, int]:
    ends = integers(owner, name, value, lengths, low, high)
    interval(owner, name, (ends[0], ends[-1]))
    return ends[0], ends[-1]


def member(owner: str, name: str, value: Any, kind: type[_Member]) -> _Member:
    if not isinstance(value, kind):
        choices = ", ".join(f"{kind.__name__}.{choice}" for choice in kind.__members__)
        raise TypeError(f"{owner}: {name} must be one of {choices}, not {value!r}.")
    return value


def dtype(owner: str, name: str, value: Any) -> np.dtype:
    """A real or bool dtype, from NumPy, from a name, or from another library whose dtypes print as their names."""
    if isinstance(value, np.dtype) and value == BFLOAT16:
        return BFLOAT16
    spelled = value if isinstance(value, type | np.dtype) else str(value).rpartition(".")[2].lower()
    if isinstance(spelled, str) and spelled == "bfloat16":
        return BFLOAT16
    message = f"{owner}: {name} must be a bool, integer or floating dtype such as 'float32', not {value!r}."
    try:
        found = np.dtype(spelled)
    except TypeError:
        raise TypeError(message) from None
    if found.kind not in "biuf" or found.itemsize > 8 or not found.isnative:
        raise TypeError(message)
    return found
