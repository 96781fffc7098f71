"""A contestant's process. It answers one line of JSON with another, and may run in a peer's own environment."""

import functools
import gc
import importlib
import json
import os
import sys
import time
import traceback
from dataclasses import replace
from typing import Any

import numpy as np

from bench import check, check_scenes, timing, usage
from bench.workloads import SCENE_SIDES, CannotRun, Job

# `from nvidia import dali` does not tell a missing library from a broken one, so these are imported by name first.
_NVIDIA_LIBRARIES = {"dali": "nvidia.dali", "nvimagecodec": "nvidia.nvimgcodec"}
_QUIET_GPU_SECONDS = 0.5  # longer than gpuloader takes to notice a quick loop and grow its chunks


def to_numpy(array: Any) -> Any:
    if isinstance(array, list):
        return [to_numpy(row) for row in array]
    if hasattr(array, "as_cpu"):  # DALI
        array = array.as_cpu()
        return [np.array(row) for row in array] if hasattr(array, "as_tensor") else np.array(array)
    if hasattr(array, "asnumpy"):
        return array.asnumpy()
    return np.asarray(array.cpu() if hasattr(array, "cpu") else array)


class Worker:
    """A timed pipeline is opened just before it is read, so that it never has time to fill its queues."""

    def __init__(self) -> None:
        self._source: Any = None
        self._training: Any = None

    def start(self, runner: str, job: dict[str, Any]) -> dict[str, Any]:
        """Import the library and get one batch with its first setting."""
        self._job, start = Job(**job), time.perf_counter()
        for peer in _NVIDIA_LIBRARIES.keys() & {runner, self._job.variant}:
            importlib.import_module(_NVIDIA_LIBRARIES[peer])
        self._runner = importlib.import_module(f"bench.runners.{runner}")
        imported = time.perf_counter()
        settings = self._runner.settings(self._job)
        self._device = "cpu" if runner == "mindspore" else self._job.device
        self._synchronize = timing.synchronizer(self._device)
        self._open(self._job, settings[0])
        next(self._source)
        self._synchronize()
        first_batch_seconds = time.perf_counter() - start
        self._close()
        return {
            "import_seconds": imported - start,
            "first_batch_seconds": first_batch_seconds,
            "settings": settings,
            "versions": self._runner.versions(self._job) | {"numpy": np.__version__},
        }

    def check(self, setting: dict[str, Any], path: str, reference: str, tolerance: float) -> dict[str, Any]:
        self._open(replace(self._job, path=path, batch_size=check.BATCH_SIZE, repeats=1), setting)
        images, labels = next(self._source)
        self._synchronize()
        recipe, images, labels = self._job.recipe, to_numpy(images), np.array(to_numpy(labels))
        if recipe in SCENE_SIDES:
            error = check_scenes.verify(recipe, images, labels)
        else:
            error = check.verify(recipe, images, labels, reference, tolerance)
        self._close()
        return {"error": error}

    def measure(self, setting: dict[str, Any], seconds: float) -> dict[str, Any]:
        job = self._job
        if job.workload == "step" and self._training is None:
            from bench.step import Training

            self._training = Training(job.device, job.batch_size)
        if self._source is None or setting != self._setting:
            self._open(job, setting)
            next(self._source)
        waits: list[float] = []
        batches = self._training.over(self._source, waits) if self._training else self._source
        # Before every turn, since a loader may give memory back after the pause between turns.
        held_bytes = functools.partial(usage.held_bytes, self._device)
        settled = timing.settle(batches, held_bytes, seconds / 4 if self._device == "cpu" else _QUIET_GPU_SECONDS)
        burst = 1 if self._training else setting.get("processes") or 1
        result = timing.measure(batches, seconds, self._synchronize, burst) | {"grown_bytes": held_bytes() - settled}
        return result | ({"waiting_seconds": sum(waits[-int(result["batches"]) :])} if self._training else {})

    def profile(self, seconds: float) -> dict[str, Any]:
        """The time of each of gpuloader's kernels, in the pipeline that was just measured."""
        from bench import launches

        timing.settle(self._source, functools.partial(usage.held_bytes, self._device), _QUIET_GPU_SECONDS)
        return {"kernels": launches.profile(self._source, seconds)}

    def _open(self, job: Job, setting: dict[str, Any]) -> None:
        self._close()
        usage.forget_peak()
        self._setting, self._source = setting, self._runner.batches(job, **setting)

    def _close(self) -> None:
        if self._source is not None:
            self._source.close()
            self._source = None
            gc.collect()

    def probe(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        return {"rows": importlib.import_module(f"bench.probes.{name}").run(**arguments)}


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print
    worker = Worker()
    for line in sys.stdin:
        request = json.loads(line)
        try:
            reply = getattr(worker, request.pop("do"))(**request)
        except check.WrongOutput as error:
            reply = {"status": "wrong output", "reason": str(error)}
        except ModuleNotFoundError as error:
            reply = {"status": "not installed", "reason": str(error)}
        except CannotRun as error:
            reply = {"status": "cannot run", "reason": str(error)}
        except Exception as error:
            traceback.print_exc()
            reply = {"status": "failed", "reason": " ".join(f"{type(error).__name__}: {error}".split())[:300]}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
