"""Where a loader's time goes."""

import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

_STAGES = ("read", "decode", "transform", "user", "waiting")
_DECODERS = ("kernels", "dali", "host")
_WAITING_SHARE_THAT_MATTERS = 0.1
_UNMARKED = nullcontext()


class Stats:
    """Totals since the loader was made. A stage's seconds leave out the stages inside it."""

    def __init__(self) -> None:
        self.batches = 0
        self._seconds = dict.fromkeys((*_STAGES, "elapsed"), 0.0)
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()
        self._inside = threading.local()

    @contextmanager
    def timing(self, stage: str, marking: AbstractContextManager[None] = _UNMARKED) -> Iterator[None]:
        outer = getattr(self._inside, "seconds", 0.0)
        self._inside.seconds, start = 0.0, time.perf_counter()
        try:
            with marking:
                yield
        finally:
            seconds = time.perf_counter() - start
            self.add_seconds(stage, seconds - self._inside.seconds)
            self._inside.seconds = outer + seconds

    def add_seconds(self, stage: str, seconds: float) -> None:
        with self._lock:
            self._seconds[stage] += seconds

    def count(self, counts: Iterable[tuple[str, int]]) -> None:
        with self._lock:
            for name, count in counts:
                self._counts[name] += count

    def report(self) -> dict[str, Any]:
        with self._lock:
            seconds, counts = dict(self._seconds), self._counts.copy()
        share = seconds["waiting"] / seconds["elapsed"] if seconds["elapsed"] else None
        return {
            "batches": self.batches,
            "read": {"source": counts["source"], "cache": counts["cache"]},
            "decoded": {decoder: counts[decoder] for decoder in _DECODERS},
            "seconds": {stage: seconds[stage] for stage in _STAGES},
            "waiting_share": share,
            "bottleneck": None if share is None else "loader" if share > _WAITING_SHARE_THAT_MATTERS else "model",
        }
