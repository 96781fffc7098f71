"""A lock for objects that belong to a dataset, and so go with it through forks and pickles."""

import os
import threading
from typing import Any


class LocalLock:
    """Each process has its own, so a child never waits for a thread that only its parent has."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalLock, ()

    def __enter__(self) -> None:
        self._locks.setdefault(os.getpid(), threading.Lock()).acquire()

    def __exit__(self, *exception: object) -> None:
        self._locks[os.getpid()].release()
