"""Telling the user, once, why the first run is slow. Called with the compiler's lock held."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 1.0
_MESSAGE = (
    "gpuloader: compiling for this machine, which takes some seconds and is kept for later runs. "
    "`gpuloader compile` does it ahead."
)


class _Wait:
    spent_seconds = 0.0
    began: float | None = None
    explained = False


@contextmanager
def timed() -> Iterator[None]:
    """Time spent compiling, or waiting for another process that does."""
    if _Wait.began is not None:
        yield
        return
    _Wait.began = began = time.monotonic()
    try:
        yield
    finally:
        _Wait.spent_seconds, _Wait.began = _Wait.spent_seconds + time.monotonic() - began, None


def give_if_slow() -> None:
    if _Wait.explained or _Wait.began is None:
        return
    if _Wait.spent_seconds + time.monotonic() - _Wait.began > _QUIET_SECONDS:
        _Wait.explained = True
        logging.getLogger("gpuloader").warning(_MESSAGE)
