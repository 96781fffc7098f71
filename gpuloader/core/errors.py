"""Errors about data. Lower layers know a row's number; the pipeline adds the name of its file."""

from collections.abc import Mapping


class UsageError(RuntimeError, ValueError):
    """Arguments or steps that are each valid but cannot work together."""


class DataError(RuntimeError, ValueError):
    """Data that a step cannot work on. A RuntimeError as in MindSpore, and a ValueError as in NumPy."""


class DamagedSampleError(DataError):
    """A sample that cannot be read or decoded: the only kind that `Loader(on_error="skip")` passes over."""


class BadRows(DataError):
    """Raised by whole-chunk code for some of its rows; the caller may try again without them.

    `reasons` maps a row's place in the chunk to what is wrong and the way out. Report every bad row found.
    """

    def __init__(self, reasons: Mapping[int, str], damaged: bool = False) -> None:
        super().__init__(reasons, damaged)
        self.reasons = {int(row): reason for row, reason in reasons.items()}
        self.damaged = damaged

    def __str__(self) -> str:
        return next(iter(self.reasons.values()))
