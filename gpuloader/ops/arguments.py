"""Ops' arguments: their checks, each of which returns a value in one plain form, and the kinds that many ops take."""

import dataclasses
import enum
import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.column import BFLOAT16

MAX_SIDE = MOST_FACTOR = MOST_DEGREES = 1 << 24


class Check:
    """For an argument's annotation, as in `Annotated[int, Check(checks.integer, 0, 8)]`."""

    def __init__(self, function: Callable[..., Any], *limits: Any) -> None:
        self.function, self.limits = function, limits

    def __repr__(self) -> str:
        return f"{self.function.__name__}({', '.join(map(repr, self.limits))})"


class Checked:
    """A frozen dataclass of arguments. Flags, enums and those with a `Check` are checked, unless left at None."""

    name: str

    def __init_subclass__(cls) -> None:
        cls.name = cls.__name__

    def __post_init__(self: Any) -> None:
        for field in dataclasses.fields(self):
            if (value := getattr(self, field.name)) is None and field.default is None:
                continue
            if field.type is bool:
                checks.flag(self.name, field.name, value)
            elif isinstance(field.type, enum.EnumType):
                _check_member(self.name, field.name, value, field.type)
            for check in getattr(field.type, "__metadata__", ()):
                if isinstance(check, Check):
                    self.settle(**{field.name: check.function(self.name, field.name, value, *check.limits)})

    def settle(self, **fields: Any) -> None:
        """Store checked arguments in their plain form, so that equal ops compare, hash and print alike."""
        for name, value in fields.items():
            object.__setattr__(self, name, value)


class Option(enum.Enum):
    """It prints as users write it."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}.{self.name}"


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def integers(owner: str, name: str, value: Any, lengths: tuple[int, ...], low: int, high: int) -> tuple[int, ...]:
    """A sequence of one of these lengths; a bare integer counts as a sequence of one."""
    items = value if _is_sequence(value) else [value]
    if len(items) not in lengths:
        raise ValueError(f"{owner}: {name} must hold {' or '.join(map(str, lengths))} integers, not {value!r}.")
    return tuple(checks.integer(owner, name, item, low, high) for item in items)


def size(owner: str, name: str, value: Any) -> tuple[int, int]:
    """(height, width); one integer is a square."""
    sides = integers(owner, name, value, (1, 2), 1, MAX_SIDE)
    return sides[0], sides[-1]


def padding(owner: str, name: str, value: Any) -> tuple[int, ...]:
    """(left, top, right, bottom)."""
    sides = integers(owner, name, value, (1, 2, 4), 0, MAX_SIDE)
    return sides * (4 // len(sides))


def fill(owner: str, name: str, value: Any) -> tuple[int, ...]:
    """One level, or three that differ."""
    levels = integers(owner, name, value, (1, 3), 0, 255)
    return levels[:1] if len(set(levels)) == 1 else levels


def number(owner: str, name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    checked = checks.within(owner, name, value, low, high)
    if math.isinf(checked):
        raise ValueError(f"{owner}: {name} must be finite, not {value}.")
    return checked


def numbers(owner: str, name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> tuple[float, ...]:
    items = value if _is_sequence(value) else [value]
    if not len(items):
        raise ValueError(f"{owner}: {name} must hold at least one number.")
    return tuple(number(owner, name, item, low, high) for item in items)


def interval(owner: str, name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> tuple[float, float]:
    ends = numbers(owner, name, value, low, high)
    if len(ends) != 2 or ends[0] > ends[1]:
        raise ValueError(f"{owner}: {name} must be (min, max) with min <= max, not {value!r}.")
    return ends[0], ends[1]


def around(owner: str, name: str, value: Any, centre: float, low: float, high: float) -> tuple[float, float]:
    """(min, max) from `low` to `high`; one number is a distance to either side of `centre`."""
    if _is_sequence(value):
        return interval(owner, name, value, low, high)
    distance = number(owner, name, value, 0, high - centre)
    return max(centre - distance, float(low)), centre + distance


def integer_range(owner: str, name: str, value: Any, lengths: tuple[int, ...], low: int, high: int) -> tuple[int, int]:
    ends = integers(owner, name, value, lengths, low, high)
    interval(owner, name, (ends[0], ends[-1]))
    return ends[0], ends[-1]


def _check_member(owner: str, name: str, value: Any, kind: Any) -> None:
    if not isinstance(value, kind):
        choices = ", ".join(f"{kind.__name__}.{choice}" for choice in kind.__members__)
        raise TypeError(f"{owner}: {name} must be one of {choices}, not {value!r}.")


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


Probability = Annotated[float, Check(checks.within, 0, 1)]
Factor = Annotated[float, Check(checks.within, 0, MOST_FACTOR)]
FactorRange = Annotated[Any, Check(interval, 0, MOST_FACTOR)]
Degrees = Annotated[float, Check(number, -MOST_DEGREES, MOST_DEGREES)]
DegreeRange = Annotated[Any, Check(around, 0, -MOST_DEGREES, MOST_DEGREES)]
Offset = Annotated[int, Check(checks.integer, 0, MAX_SIDE)]
Side = Annotated[int, Check(checks.integer, 1, MAX_SIDE)]
Size = Annotated[Any, Check(size)]
FillValue = Annotated[Any, Check(fill)]
Dtype = Annotated[Any, Check(dtype)]
