"""Errors about data. Lower layers know a row's number; the pipeline adds the name of its file."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gpuloader.core.redaction import redacted


class UsageError(RuntimeError, ValueError):
    """Arguments or steps that are each valid but cannot work together."""


class DataError(RuntimeError, ValueError):
    """Data that a step cannot work on. A RuntimeError as in MindSpore, and a ValueError as in NumPy."""

    def __init__(self, *arguments: object) -> None:
        """Messages quote the data, which may hold signed URLs."""
        super().__init__(*(redacted(each) if isinstance(each, str) else each for each in arguments))


class DamagedSampleError(DataError):
    """A sample that cannot be read or decoded: the only kind that `Loader(on_error="skip")` passes over."""


class BadRows(DataError):
    """Raised by whole-chunk code for some of its rows; the caller may try again without them.

    `reasons` maps a row's place in the chunk to what is wrong and the way out. Report every bad row found.
    """

    def __init__(self, reasons: Mapping[int, str], damaged: bool = False) -> None:
        self.reasons = {int(row): redacted(reason) for row, reason in reasons.items()}
        super().__init__(self.reasons, damaged)
        self.damaged = damaged

    def __str__(self) -> str:
        return next(iter(self.reasons.values()))

    def among(self, places: Any) -> "BadRows":
        """The same error, if row `i` was taken from place `places[i]`."""
        return BadRows({places[row]: reason for row, reason in self.reasons.items()}, self.damaged)


def refuse(owner: str, bad: np.ndarray, reason: Callable[[int], str]) -> None:
    """Raise for the rows where `bad` is set, if there are any."""
    if True in np.asarray(bad, bool).tobytes():  # NumPy's own ways to ask give up the GIL
        raise BadRows({row: f"{owner}: {reason(row)}" for row in np.flatnonzero(bad).tolist()})
