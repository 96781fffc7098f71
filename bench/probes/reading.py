"""Reading files on a background thread while the main thread is idle, and while it runs pure Python."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from bench import inputs
from bench.probes import Rows, figures
from gpuloader.sources.folder import FolderSource

_BATCH_SIZE = 256


def _files_per_second(read: Callable[[], int], seconds: float, spin: bool) -> float:
    def keep_reading() -> float:
        files, start = 0, time.perf_counter()
        while not files or time.perf_counter() < start + seconds:
            files += read()
        return files / (time.perf_counter() - start)

    ended: list[Any] = []
    with ThreadPoolExecutor(1) as pool:
        rate = pool.submit(keep_reading)
        rate.add_done_callback(ended.append)
        while spin and not ended:
            pass
        return rate.result()


def run(folder: str, rounds: int, seconds: float) -> Rows:
    source, buffer = FolderSource(folder), np.empty(0, np.uint8)
    orders, paths = inputs.shuffled_batches(len(source), min(_BATCH_SIZE, len(source))), source.paths()

    def staging(size_bytes: int) -> np.ndarray:
        nonlocal buffer
        if len(buffer) < size_bytes:
            buffer = np.empty(2 * size_bytes, np.uint8)
        return buffer[:size_bytes]

    def ours() -> int:
        return len(source.read(next(orders), staging)["image"])

    def python_loop() -> int:
        return len([Path(paths[row]).read_bytes() for row in next(orders)[:4]])

    found = {}
    for name, read in (("gpuloader", ours), ("a Python loop", python_loop)):
        read()
        rates = np.array([[_files_per_second(read, seconds, spin) for spin in (False, True)] for _ in range(rounds)])
        found[f"{name}, main thread idle, files/s"] = rates[:, 0].tolist()
        found[f"{name}, main thread spinning, files/s"] = rates[:, 1].tolist()
        found[f"{name}, rate kept, %"] = (100 * rates[:, 1] / rates[:, 0]).tolist()
    return figures(found)
