"""Users' functions among the ops: what they are given, and how neighbouring ones pass values on."""

import abc
import itertools
import os
import random as python_random
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuloader.core import pil, random, values
from gpuloader.core.column import Column
from gpuloader.core.errors import refuse
from gpuloader.core.spec import COORDINATES, Role, Spec
from gpuloader.engine.draft import Draft
from gpuloader.formats.parsing import parse_headers
from gpuloader.ops.base import Op, taking

Placed = tuple[tuple[int, Any], ...]  # ops or functions, each with its place in the chain


def runs_of(transforms: Sequence[Any], first_place: int = 0) -> Iterator[tuple[bool, Placed]]:
    """Each run of ops or of functions, after whether it is of ops."""
    for are_ops, run in itertools.groupby(enumerate(transforms, first_place), lambda item: isinstance(item[1], Op)):
        yield are_ops, tuple(run)


def placed_taking(placed: Placed, as_pil: bool) -> tuple[Placed, bool]:
    ops, as_pil = taking((op for _, op in placed), as_pil)
    return tuple((place, op) for (place, _), op in zip(placed, ops, strict=True)), as_pil


def given_to_function(column: Column, spec: Spec, as_pil: Sequence[bool] = ()) -> list[Any]:
    """A host column's rows, which the function may change. Those marked in `as_pil` are PIL images."""
    rows = values.arguments_in(column)
    if any(as_pil) and spec.role not in (*COORDINATES, Role.LABEL) and spec.per != "object":
        return [pil.as_image(row) if marked else row for row, marked in zip(rows, as_pil, strict=True)]
    return rows


class LibraryFunction(abc.ABC):
    """Another library's transforms that run in Python. More is known of them than of a user's function."""

    moves_pixels: bool
    is_random: bool

    @abc.abstractmethod
    def check(self, columns: Sequence[Draft]) -> None:
        """Raise if it would take these columns for something that they are not."""


def check_given(functions: Placed, columns: Iterable[Draft]) -> None:
    if isinstance(first := functions[0][1], LibraryFunction):
        first.check(list(columns))


def check_unmoved(
    owner: str, functions: Placed, old: Draft, new: Draft, annotations: Sequence[str], may_pad: bool = False
) -> None:
    """For an image whose functions were not given these annotations. Only a new size shows that it has moved.

    A `per_batch_map` `may_pad` below and to the right, and has no `follow` to say so.
    """
    if not annotations or not new.axes:
        return
    advice = f"which leaves its annotations {list(annotations)} behind."
    if any(isinstance(function, LibraryFunction) and function.moves_pixels for _, function in functions):
        new.refuse_all(
            owner,
            f"only its library can run it, {advice} Map the transforms that move pixels on their own, use "
            "gpuloader's ops on boxes, or pass follow=False.",
        )
    if old.axes:
        changed = np.greater if may_pad else np.not_equal
        resized = changed(old.heights, new.heights) | changed(old.widths, new.widths)
    elif old.rank == 1 and old.dtype == np.uint8:  # a file, which the function may have turned upright
        headers, unknown = parse_headers(old.column())
        stored, made = np.sort([headers["height"], headers["width"]], 0), np.sort([new.heights, new.widths], 0)
        resized = (stored != made).any(axis=0)
        resized[unknown] = False
    else:
        return
    advice += f" Name them in input_columns and move them too{'' if may_pad else ', or pass follow=False'}."
    refuse(owner, resized, lambda row: f"it changed the size of the image, {advice}")


def spread(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _passes_over_arrays(function: Any) -> bool:
    kind = type(function)
    is_v2 = kind.__module__.startswith("torchvision.transforms.v2") and kind.__name__ not in ("Lambda", "Identity")
    return is_v2 and all(map(_passes_over_arrays, getattr(function, "transforms", ())))


def applied(function: Callable[..., Any], given: Any) -> Any:
    """A function's result for a value or a tuple of them."""
    result = function(*spread(given))
    if _passes_over_arrays(function):
        first = spread(given)[0]
        if isinstance(first, np.ndarray) and first is spread(result)[0]:
            raise TypeError(f"{function!r} does nothing to an array. Put ToPIL() before it, or give it to map().")
    return result


@dataclass(frozen=True)
class InTurn:
    """Neighbouring functions as one. Each gets what the one before returned, and draws from a key of its own."""

    functions: Placed
    reported: Callable[[Exception], Exception] = lambda error: error  # what is raised for a function's exception
    loader_pid: int = field(default_factory=os.getpid)

    def keys(self, draws: random.Draws) -> np.ndarray:
        """Shaped (rows, functions)."""
        return np.stack([draws.fork(place).keys for place, _ in self.functions], axis=1)

    def __call__(self, keys: Any, *arguments: Any) -> Any:
        """An exception gains the attribute `raised_at_turn`."""
        result: Any = arguments
        for turn, (_, function) in enumerate(self.functions):
            if turn:
                result = _own(result)
                if os.getpid() != self.loader_pid:  # a worker has seeded them for the first
                    seed_global_generators(keys[turn])
            try:
                with random.following_rows(keys, turn.__index__):
                    result = applied(function, result)
            except Exception as error:
                vars(reported := self.reported(error))["raised_at_turn"] = turn
                raise reported  # noqa: B904  # it has its cause already
        return result


def seed_global_generators(key: int) -> None:
    python_random.seed(key)
    np.random.seed(key % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(key)


def _own(value: Any) -> Any:
    """A copy of arrays and plain containers: the next function may change them, and the last may have kept them."""
    kind = type(value)
    if kind is np.ndarray:
        return values.snapshot(value)
    if kind is dict:
        return {key: _own(item) for key, item in value.items()}
    if kind in (list, tuple):
        return kind(value if values.IMMUTABLE.issuperset(map(type, value)) else map(_own, value))
    return value
