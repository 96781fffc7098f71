"""Calling a user's function on each row of a chunk."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from gpuloader.core import random, values
from gpuloader.core.errors import DataError
from gpuloader.ops.base import Op


class Stopped(BaseException):
    """Unwinds a thread whose consumer has gone."""


class Watch(Protocol):
    stopped: bool


@dataclass(frozen=True)
class Workers:
    count: int = 1
    processes: bool = True


def name_of(function: Any) -> str:
    if isinstance(function, Op):
        return repr(function)
    if isinstance(function, functools.partial):
        return name_of(function.func)
    return getattr(function, "__name__", type(function).__name__)


@dataclass
class Results:
    """The values of each row that worked, and the exception of each that did not."""

    rows: list[list[Any]] = field(default_factory=list)
    errors: dict[int, BaseException] = field(default_factory=dict)


@dataclass(frozen=True)
class RowCall:
    function: Callable[..., Any]
    split: Callable[[Any], Sequence[Any]]  # from its result to one value for each column
    name: str

    def __call__(self, arguments: Iterable[Sequence[Any]], keys: np.ndarray, watch: Watch) -> Results:
        function, split, snapshot, results = self.function, self.split, values.snapshot, Results()
        keep = results.rows.append
        with random.following_rows(keys) as current:
            for argument in arguments:
                if watch.stopped:
                    raise Stopped
                try:
                    keep([*map(snapshot, split(function(*argument)))])
                except Exception as error:
                    results.errors[current.index] = not_an_end(error)
                current.index += 1
        return results


def not_an_end(error: Exception) -> Exception:
    """A StopIteration from a user's function would end the consumer's loop as if the epoch were over."""
    if not isinstance(error, StopIteration):
        return error
    wrapped = RuntimeError("A function in the pipeline raised StopIteration.")
    wrapped.__cause__ = error
    return wrapped


def as_columns(result: Any) -> Sequence[Any]:
    """A returned tuple is several columns; anything else is one."""
    if result is None:
        raise DataError("the function returned None. Return the new value, or a tuple with one for each column.")
    return result if isinstance(result, tuple) else (result,)
