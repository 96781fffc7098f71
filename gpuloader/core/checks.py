"""Argument checks whose messages name the owner, the argument and the value."""

import math
import numbers
from collections.abc import Collection
from typing import Any


def integer(owner: str, name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{owner}: {name} must be an integer, not {value!r}.")
    within(owner, name, value, low, high)
    return int(value)


def within(owner: str, name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{owner}: {name} must be a number, not {value!r}.")
    if not low <= float(value) <= high:
        wanted = f"at least {low}" if high == math.inf else f"between {low} and {high}"
        raise ValueError(f"{owner}: {name} must be {wanted}, not {value}.")
    return float(value)


def flag(owner: str, name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{owner}: {name} must be True or False, not {value!r}.")
    return value


def one_of(owner: str, name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise ValueError(f"{owner}: {name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def function(owner: str, name: str, value: Any) -> None:
    if not callable(value):
        raise TypeError(f"{owner}: {name} must be callable, not {value!r}.")


def names(owner: str, name: str, value: Any) -> tuple[str, ...]:
    """One column name or several, as a tuple without repeats."""
    listed = (value,) if isinstance(value, str) else value
    if not isinstance(listed, list | tuple) or not all(isinstance(item, str) for item in listed):
        raise TypeError(f"{owner}: {name} must be a column name or a list of them, not {value!r}.")
    if not listed or "" in listed or len(set(listed)) < len(listed):
        raise ValueError(f"{owner}: {name} must hold at least one name, none empty or repeated, not {value!r}.")
    return tuple(listed)
