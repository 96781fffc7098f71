"""The arguments of `bucket_batch_by_length`, checked and turned into its step."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.errors import UsageError
from gpuloader.pipeline.chain import steps

OWNER = "bucket_batch_by_length"


def bucketed(
    last: steps.Step,
    measured: tuple[str, ...],
    bucket_boundaries: Any,
    bucket_batch_sizes: Any,
    length: Callable[..., Any] | None,
    padding: dict[str, tuple[Any, Any]],
    to_boundary: bool,
    drop_remainder: bool,
) -> steps.Bucketed:
    boundaries = _positive_integers("bucket_boundaries", bucket_boundaries)
    sizes = _positive_integers("bucket_batch_sizes", bucket_batch_sizes)
    if not boundaries or any(low >= high for low, high in itertools.pairwise(boundaries)):
        raise ValueError(
            f"{OWNER}: bucket_boundaries must be one or more, each above the last, not {list(boundaries)}."
        )
    if len(sizes) != len(boundaries) + 1:
        raise UsageError(
            f"{OWNER}: these boundaries make {len(boundaries) + 1} buckets, but there are {len(sizes)} sizes."
        )
    if length is not None:
        checks.function(OWNER, "element_length_function", length)
    elif len(measured) != 1:
        raise UsageError(f"{OWNER}: name one column, or give an element_length_function for {list(measured)}.")
    return steps.Bucketed(
        (last,),
        last.columns,
        sizes.__getitem__,
        checks.flag(OWNER, "drop_remainder", drop_remainder),
        dict.fromkeys(last.columns, (None, None)) | padding,
        boundaries=boundaries,
        sizes=sizes,
        measured=measured,
        length=length,
        to_boundary=checks.flag(OWNER, "pad_to_bucket_boundary", to_boundary),
    )


def _positive_integers(name: str, given: Any) -> tuple[int, ...]:
    if not isinstance(given, list | tuple | range | np.ndarray):
        raise TypeError(f"{OWNER}: {name} must be a list of integers, not {given!r}.")
    return tuple(checks.integer(OWNER, f"each of {name}", number, 1) for number in given)
