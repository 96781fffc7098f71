"""Making a fork wait until no other thread holds a lock that the child would need and could never get."""

import os
import sys
import threading
import time
import traceback

from gpuloader.native.compiling import COMPILER_LOCKS

_MOST_IMPORT_SECONDS = 10.0  # the import may itself be waiting for the thread that forks


def _is_importing(thread: threading.Thread) -> bool:
    frame = sys._current_frames().get(thread.ident or 0)
    callers = traceback.walk_stack(frame) if frame else ()
    return any(caller.f_code.co_filename == "<frozen importlib._bootstrap>" for caller, _ in callers)


def _before() -> None:
    for lock in COMPILER_LOCKS:
        lock.__enter__()
    # Each module has a lock while it is imported, and our threads import libraries when a file first needs them.
    ours = [thread for thread in threading.enumerate() if thread.name.startswith("gpuloader")]
    others = [thread for thread in ours if thread is not threading.current_thread()]
    deadline = time.monotonic() + _MOST_IMPORT_SECONDS
    while any(map(_is_importing, others)) and time.monotonic() < deadline:
        time.sleep(0.005)


def _after() -> None:
    for lock in reversed(COMPILER_LOCKS):
        lock.__exit__(None, None, None)


def guard() -> None:
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after)
