"""How long each of gpuloader's kernels and copies takes on the GPU, by events on either side of it."""

import contextlib
import itertools
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any
from unittest import mock

import cupy

from bench import timing
from gpuloader.backends.cuda import driver

_COPIES = {driver.UPLOAD: "(uploads)", driver.DOWNLOAD: "(downloads)", driver.TRANSFER: "(copies on the device)"}


def _name_and_stream(command: driver.Command) -> tuple[str, int] | None:
    """None for a command that only orders others."""
    if command.function in _COPIES:
        return _COPIES[command.function], command.arguments[-1]
    return (command.owner[0].name, command.arguments[-3]) if command.function == "cuLaunchKernel" else None


@contextlib.contextmanager
def _timing_commands() -> Iterator[dict[str, list[float]]]:
    """Milliseconds by name. The loader's threads take turns on the GPU meanwhile, so that no time includes another."""
    spent: dict[str, list[float]] = defaultdict(list)
    issue, turn = driver.issue, threading.Lock()

    def issue_with_events(commands: Sequence[driver.Command]) -> None:
        bracketed, timed = [], []
        for command in commands:
            if found := _name_and_stream(command):
                before, after, stream = cupy.cuda.Event(), cupy.cuda.Event(), SimpleNamespace(ptr=found[1])
                bracketed += [driver.record(before, stream), command, driver.record(after, stream)]
                timed.append((found[0], before, after))
            else:
                bracketed.append(command)
        with turn:
            issue(bracketed)
            for name, before, after in timed:
                after.synchronize()
                spent[name].append(cupy.cuda.get_elapsed_time(before, after))

    with mock.patch.object(driver, "issue", issue_with_events):
        yield spent


def profile(batches: timing.Batches, seconds: float) -> list[dict[str, Any]]:
    """A row for each kernel and kind of copy, longest first, and one for all kernels."""
    with _timing_commands() as spent:
        timing.take(batches, seconds / 2)  # batches that were made before would count with no launches
        starts = {name: len(times) for name, times in list(spent.items())}
        count = timing.take(batches, seconds)
        found = {name: times[starts.get(name, 0) :] for name, times in list(spent.items())}
    kernels = itertools.chain.from_iterable(times for name, times in found.items() if name not in _COPIES.values())
    return [
        {
            "Kernel": name,
            "ms per batch": sum(times) / count,
            "Launches per batch": len(times) / count,
            "Longest launch, ms": max(times),
        }
        for name, times in [*sorted(found.items(), key=lambda pair: -sum(pair[1])), ("all kernels", list(kernels))]
        if times
    ]
