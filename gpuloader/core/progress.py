"""A progress bar on stderr that stays out of sight when the work is quick."""

import threading
from typing import Any

QUIET_SECONDS = 1.0


def progress(title: str, total: int | None = None, unit: str = "files") -> Any:
    """A context manager with `update(count)`. The unit "B" counts bytes; TQDM_DISABLE=1 hides every bar."""
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # tqdm's watchdog thread would outlive the bar

    # tqdm's default lock is a multiprocessing one, and making it fixes the user's start method.
    Bar.set_lock(threading.RLock())
    unit = unit if unit == "B" else f" {unit}"
    return Bar(desc=title, total=total, unit=unit, unit_scale=True, delay=QUIET_SECONDS, mininterval=0.5, miniters=1)
