"""Going through the tuples, lists and dicts that items and batches are made of."""

import copy
import operator
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any


def is_text(value: Any) -> bool:
    """Whether it is a batch of strings, as `default_collate` leaves one."""
    return type(value) in (list, tuple) and bool(value) and all(isinstance(each, str | bytes) for each in value)


def mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    """With `function` applied to all that is no container. A container in which nothing changes is kept as it is."""
    if isinstance(value, Mapping):
        made = {key: mapped(each, function) for key, each in value.items()}
        if all(map(operator.is_, made.values(), value.values())):
            return value
        if not isinstance(value, MutableMapping):
            return type(value)(made)  # type: ignore[call-arg]
        (clone := copy.copy(value)).update(made)
        return clone
    if not isinstance(value, Sequence) or isinstance(value, str | bytes | bytearray | range) or is_text(value):
        return function(value)
    items = [mapped(each, function) for each in value]
    if all(map(operator.is_, items, value)):
        return value
    if not isinstance(value, MutableSequence):
        kind: Any = type(value)
        return getattr(kind, "_make", kind)(items)
    listed = copy.copy(value)
    for place, item in enumerate(items):
        listed[place] = item
    return listed


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(value, lambda leaf: found.append(leaf) or leaf)  # type: ignore[func-returns-value]
    return found
