"""Numbering class names."""

import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.errors import DataError
from gpuloader.storage import paths


def checked(owner: str, class_indexing: Any) -> dict[str, int] | None:
    """The `class_indexing` argument; an empty one counts as unset, as in MindSpore."""
    if class_indexing is None:
        return None
    if not isinstance(class_indexing, Mapping) or not all(isinstance(name, str) for name in class_indexing):
        raise TypeError(f"{owner}: class_indexing must be a dict from class name to label, not {class_indexing!r}.")
    limits = np.iinfo(np.int32)
    return {
        name: checks.integer(owner, f"class_indexing[{name!r}]", label, limits.min, limits.max)
        for name, label in class_indexing.items()
    } or None


def number(owner: str, place: str, found: Collection[str], chosen: dict[str, int] | None) -> dict[str, int]:
    """The user's numbering, or else the names that were found, numbered in byte order."""
    if chosen is None:
        names = sorted(found, key=paths.as_bytes)
        _warn_of_numbers(owner, place, names)
        return {name: label for label, name in enumerate(names)}
    if absent := sorted(chosen.keys() - set(found)):
        warnings.warn(
            f"{owner}: class_indexing names classes that {paths.printable(place)} lacks: {paths.some(absent)}.",
            stacklevel=1,
        )
    return chosen


def told_apart(names: Mapping[int, str]) -> dict[str, int]:
    """Labels by name, in their order. A name that several have gets its label added."""
    uses = Counter(names.values())
    return {name if uses[name] == 1 else f"{name} ({label})": label for label, name in sorted(names.items())}


def refuse_near_twins(owner: str, place: str, classes: Collection[str]) -> None:
    seen: dict[str, str] = {}
    for name in classes:
        twin = seen.setdefault(unicodedata.normalize("NFKC", name).strip().casefold(), name)
        if twin != name:
            raise DataError(
                f"{owner}: {place} has the classes {twin!a} and {name!a}, which differ only in case, spaces or "
                "accents' encoding. Spell them alike, or give each its label in class_indexing."
            )


def _warn_of_numbers(owner: str, place: str, names: list[str]) -> None:
    """Byte order stays, since models that were trained with it, here or with other loaders, depend on it."""
    if not names or not all(name.isdecimal() for name in names):
        return
    numbers = list(map(int, names))
    are_identities = numbers == sorted(numbers) and numbers[-1] > 2 * len(numbers)
    first = min(*numbers, 1)
    wrong = [label for label, number in enumerate(numbers) if number != first + label]
    if wrong and not are_identities:
        warnings.warn(
            f"{owner}: the classes of {paths.printable(place)} are named by numbers, but labelled in the order of "
            f"their text, as torchvision and MindSpore do: {names[wrong[0]]!r} is label {wrong[0]}. For the numbers "
            f"as labels, pass class_indexing={{name: int(name) for name in names}}, where names are the classes.",
            stacklevel=1,
        )
