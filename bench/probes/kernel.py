"""The bytes that the fused kernel reads and writes in a second, against those of a copy on the device."""

import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np

import gpuloader as ds
from bench.probes import Rows, figures
from bench.workloads import SIDE
from gpuloader import vision
from gpuloader.backends.cuda.queue import Queue
from gpuloader.cli.recipes import train_ops


def _seconds(queue: Queue, note: Callable[[], None], repeats: int) -> float:
    note()
    queue.wait()
    start = time.perf_counter()
    for _ in range(repeats):
        note()
    queue.wait()
    return (time.perf_counter() - start) / repeats


def _pass_bandwidth(ops: list[Any], rows: int, side: int, repeats: int) -> float:
    """Run one batch through a loader, and repeat each launch of its pass on the spot."""
    images = np.random.default_rng(0).integers(0, 256, (rows, side, side, 3), np.uint8)
    launch, spent = Queue.launch, []

    def repeated(queue: Queue, module: str, *arguments: Any) -> None:
        if module.startswith("pass_"):
            spent.append(_seconds(queue, lambda: launch(queue, module, *arguments), repeats))
        else:
            launch(queue, module, *arguments)

    data = ds.NumpySlicesDataset(images, ["image"]).map(ops).batch(rows)
    with mock.patch.object(Queue, "launch", repeated), ds.Loader(data, device="cuda") as loader:
        next(iter(loader))
    return (images.nbytes + rows * SIDE * SIDE * 3 * 4) / sum(spent)


def run(rounds: int, rows: int = 256, repeats: int = 200) -> Rows:
    queue, size = Queue(), rows * SIDE * SIDE * 3 * 4
    to, source = queue.temporary(size), queue.temporary(size)
    copies = np.array(
        [2 * size / _seconds(queue, lambda: queue.copy(to, source, size), repeats) for _ in range(rounds)]
    )
    found, finish = {"copy, GB/s": (copies / 1e9).tolist()}, train_ops()[2:]
    cases = {
        "flip, normalise, CHW": (finish, SIDE),
        "the same after a resize from 288": ([vision.Resize(SIDE), *finish], 288),
    }
    for name, (ops, side) in cases.items():
        rates = np.array([_pass_bandwidth(ops, rows, side, repeats) for _ in range(rounds)])
        found[f"{name}, % of copy"] = (100 * rates / copies).tolist()
    return figures(found)
