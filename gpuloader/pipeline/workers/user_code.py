"""Calling a user's function on each row of a chunk."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuloader.core import random
from gpuloader.core.collector import Collector, Watch, unequal_rows
from gpuloader.core.column import Column
from gpuloader.core.errors import DataError
from gpuloader.ops.base import Op

Arguments = Sequence[Sequence[Any]]  # for each of a function's arguments, its value in each row


class Stopped(BaseException):
    """Unwinds a thread whose consumer has gone."""


@dataclass(frozen=True)
class Workers:
    count: int = 1
    processes: bool = True

    def __str__(self) -> str:
        return "serially" if self.count == 1 else f"in {self.count} {'processes' if self.processes else 'threads'}"


def name_of(function: Any) -> str:
    if isinstance(function, Op):
        return repr(function)
    if isinstance(function, functools.partial):
        return name_of(function.func)
    return getattr(function, "__name__", type(function).__name__)


@dataclass
class Results:
    """The values of each row that worked, and the exception of each that did not."""

    columns: list[Column]  # none if no row worked
    errors: dict[int, BaseException]


@dataclass(frozen=True)
class RowCall:
    function: Callable[..., Any]
    split: Callable[[Any], Sequence[Any]]  # from its result to one value for each column
    name: str

    def __call__(self, arguments: Arguments, keys: np.ndarray, watch: Watch) -> Results:
        rows, collector, errors = map(self.function, *arguments), Collector(self.split), dict[int, BaseException]()

        def tried() -> int:
            return len(collector) + len(errors)

        with random.following_rows(keys, tried):
            while tried() < len(keys):
                try:
                    collector.take(rows, watch)
                    if watch.stopped:
                        raise Stopped
                    if tried() < len(keys):
                        raise StopIteration  # `map` took the function's for its own end
                except Exception as error:
                    errors[tried()] = not_an_end(error)
        return Results(collector.columns(), errors)


def not_an_end(error: Exception) -> Exception:
    """A StopIteration from a user's function would end the consumer's loop as if the epoch were over."""
    if not isinstance(error, StopIteration):
        return error
    wrapped = RuntimeError("A function in the pipeline raised StopIteration.")
    wrapped.__cause__ = error
    return wrapped


def as_columns(result: Any) -> Sequence[Any]:
    """A returned tuple is several columns; anything else is one."""
    if result is None or (isinstance(result, tuple) and not result):
        raise DataError(f"it returned {result}. Return the new value, or a tuple with one for each column.")
    return result if isinstance(result, tuple) else (result,)


def transposed(pieces: Sequence[Sequence[Column]], function: str) -> list[tuple[Column, ...]]:
    """Each column's pieces, from the columns that a function made of several runs of rows."""
    if len(counts := sorted(set(map(len, pieces)))) > 1:
        raise DataError(f"{function}: {unequal_rows(counts[0], counts[-1])}")
    return list(zip(*pieces, strict=True))
