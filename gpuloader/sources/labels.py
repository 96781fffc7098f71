"""Numbering class names."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from gpuloader.core import checks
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
        return {name: label for label, name in enumerate(sorted(found, key=paths.as_bytes))}
    if absent := sorted(chosen.keys() - set(found)):
        warnings.warn(
            f"{owner}: class_indexing names classes that {paths.printable(place)} lacks: {paths.some(absent)}.",
            stacklevel=1,
        )
    return chosen
