"""What a loader keeps from one loop to the next, in one process."""

import os
from typing import Any

import torch

from gpuloader.backends.devices import requested_device
from gpuloader.doors.filling import Filler
from gpuloader.pipeline.running.stats import Stats
from gpuloader.torch.datasets import Table

OPTIONS = ("device", "dtype", "channels_last", "on_error", "decoder", "memory_limit", "threads")


class Session:
    def __init__(self, options: dict[str, Any]) -> None:
        self.options, self.pid = options, os.getpid()
        device = requested_device(None if options["device"] is None else str(options["device"]))
        # A torch without CUDA could not take the batches.
        device = "cpu" if device == "auto" and not torch.cuda.is_available() else device
        self.filler = Filler(**options | {"device": device}, framework="torch")
        self.shapes_images = options["dtype"] is not None or options["channels_last"]
        self.stats, self.skipped = Stats(), dict[str, None]()
        self.waiting_seconds = self.elapsed_seconds = 0.0  # not yet in the stats, whose lock takes too long
        self.inner: Any = None  # torch's loader, with the workers that persist
        self.loops, self._copied = 0, list[Any]()
        self.seed = 0  # of the last loop's draws
        self._tables: dict[int, Table] = {}

    def loops_on_workers(self, tables: dict[int, Table], has_workers: bool) -> int:
        """How many loops the persistent workers have run. They hold copies, so they end when a table has changed."""
        self._tables = {key: self._tables.get(key, table) for key, table in tables.items()}
        copied = [table.contents() for table in self._tables.values()] if has_workers else []
        changed = has_workers and self.inner is not None and copied != self._copied
        self.loops, self._copied = 1 if changed else self.loops + 1, copied
        return self.loops - 1

    def close(self) -> None:
        self.filler.close()
        self.inner, self.loops = None, 0

    def report(self) -> dict[str, Any]:
        """The engine's figures, with those of the loop and of the work that was done beside the user's code."""
        self.stats.add_seconds("waiting", self.waiting_seconds)
        self.stats.add_seconds("elapsed", self.elapsed_seconds)
        self.waiting_seconds = self.elapsed_seconds = 0.0
        found, own = self.filler.stats(), self.stats.report()
        found["read"]["source"] += own["read"]["source"]
        found["decoded"]["host"] += own["decoded"]["host"]
        found["seconds"]["waiting"] = own["seconds"]["waiting"]
        found |= {name: own[name] for name in ("batches", "waiting_share", "bottleneck")}
        return found | {"skipped": len(self.skipped)}
