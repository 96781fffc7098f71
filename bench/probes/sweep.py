"""Every interface at batch sizes from 1 to 1,024, to show where the worst gap is."""

import contextlib
import importlib.util
import itertools
import statistics
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import gpuloader as ds
from bench import inputs, timing
from bench.probes import Rows
from bench.runners import ours
from bench.workloads import Job

BATCH_SIZES = (1, 4, 16, 64, 256, 1024)
_CELL_SHARE = 1 / 8  # of a contest's turn, since there are about a hundred cells


def _epochs(iterable: Any) -> Iterator[Any]:
    while True:
        yield from iterable


def _calls(function: Any, arguments: Any) -> Iterator[Any]:
    return (function(argument) for argument in itertools.cycle(arguments))


def _op_calls(job: Job) -> Iterator[tuple[str, Iterator[Any]]]:
    """Each op of the recipe, on what the one before it gives."""
    if job.recipe == "train":
        sample = np.fromfile(inputs.listing(job.path)[0][0], np.uint8)
    else:
        sample = inputs.arrays(job.recipe, job.path)[0][0]
    for op in ours.ops(job.recipe):
        yield f"{type(op).__name__}(image)", _calls(op, [sample])
        sample = op(sample)


_INTERFACES = {
    "Loader": ours.batches,
    "tuple iterator": lambda job: _epochs(ours.dataset(job).create_tuple_iterator()),
    "dict iterator": lambda job: _epochs(ours.dataset(job).create_dict_iterator()),
    "torch": lambda job: ours.batches(replace(job, variant="torch")),
    "Gluon": lambda job: ours.batches(replace(job, variant="gluon")),
}


def run(jobs: list[dict[str, Any]], rounds: int, seconds: float) -> Rows:
    def rate(source: Any, job: Job, batch_size: int) -> float:
        with contextlib.closing(source):
            next(source)
            turns = [
                timing.measure(source, seconds * _CELL_SHARE, timing.synchronizer(job.device)) for _ in range(rounds)
            ]
        return statistics.median(turn["batches"] * batch_size / turn["seconds"] for turn in turns)

    table: Rows = []
    for job in (Job(**each) for each in jobs):
        ds.config.set_device(job.device)
        rows = ours.rows(job)
        sizes = [size for size in BATCH_SIZES if size <= len(rows)]
        found = {
            name: {size: rate(make(replace(job, batch_size=size)), job, size) for size in sizes}
            for name, make in _INTERFACES.items()
            if name != "torch" or importlib.util.find_spec("torch")
        }
        singles = [("rows, no batch", _epochs(rows)), ("dataset[i]", _calls(rows.__getitem__, range(len(rows))))]
        found |= {name: {1: rate(source, job, 1)} for name, source in [*singles, *_op_calls(job)]}
        for name, rates in found.items():
            worst = min(value / found["Loader"][size] for size, value in rates.items())
            table.append(
                {"Workload": job.workload, "Interface": name}
                | {f"Batch {size}": rates.get(size) for size in BATCH_SIZES}
                | {"Worst, to Loader": None if name.endswith("(image)") else f"{worst:.0%}"}
            )
    return table
