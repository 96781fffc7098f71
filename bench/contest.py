"""One workload: start, tune and check each contestant, then time them in turns."""

import contextlib
import os
import re
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bench.data import Data, read_once
from bench.process import Failure, Process
from bench.workloads import FORMATS, WORKLOADS, Contestant, Job, contestants

_TUNING_SHARE = 0.5  # of a round's length, for each setting


@dataclass(frozen=True)
class Plan:
    data: Data
    device: str
    peers: list[str]
    rounds: int
    seconds: float
    batch_size: int | None
    out: Path
    mindspore_python: str
    variants: bool
    tune: bool
    last_start: float  # on the monotonic clock; no contestant is started after it

    def job(self, workload: str, variant: str = "") -> Job:
        kind = variant if variant in FORMATS else WORKLOADS[workload].data
        repeats = self.data.repeats if kind in ("once", *FORMATS) else 1
        threads = len(os.sched_getaffinity(0))
        return Job(workload, variant, self.data.timed(kind), self.rows(workload), self.device, threads, repeats)

    def rows(self, workload: str) -> int:
        return self.batch_size or WORKLOADS[workload].batch_sizes[self.device == "cuda"]

    def log(self, name: str) -> Path:
        return self.out / "logs" / ("-".join(re.findall(r"\w+", name)) + ".log")


def summary(values: list[float]) -> dict[str, Any]:
    return {"median": statistics.median(values), "min": min(values), "max": max(values), "rounds": values}


class _Entry:
    """A contestant in one workload. A failure ends its part and becomes its result."""

    def __init__(self, plan: Plan, workload: str, contestant: Contestant) -> None:
        self._plan, self._workload, self._contestant = plan, workload, contestant
        self._process: Process | None = None
        self._turns: list[dict[str, Any]] = []
        self._result: dict[str, Any] = {"name": contestant.name, "ours": contestant.is_ours, "status": "ok"}

    def prepare(self) -> None:
        plan, contestant, workload = self._plan, self._contestant, WORKLOADS[self._workload]
        with self._noting_failure():
            if time.monotonic() > plan.last_start:
                raise Failure("cannot run", "no time was left in this quick run")
            try:
                job = plan.job(self._workload, contestant.variant)
            except ModuleNotFoundError as error:
                raise Failure("not installed", str(error)) from error
            read_once(job.path)
            python = plan.mindspore_python if contestant.runner == "mindspore" else sys.executable
            process = self._process = Process(python, plan.log(f"{job.workload} {contestant.name}"), plan.device)
            self._result |= process.ask("start", runner=contestant.runner, job=asdict(job))
            settings = self._result.pop("settings")
            setting = self._best(process, settings) if plan.tune and len(settings) > 1 else settings[0]
            reference = plan.data.checked(workload.data, job.recipe)
            path = plan.data.checked(job.variant, job.recipe) if job.variant in FORMATS else reference
            checked = process.ask(
                "check", setting=setting, path=path, reference=reference, tolerance=contestant.tolerance
            )
            self._result |= {"setting": setting, "note": contestant.note, "error_levels": checked["error"]}

    def take_turn(self) -> None:
        if self._process:
            with self._noting_failure():
                turn = self._process.ask("measure", setting=self._result["setting"], seconds=self._plan.seconds)
                self._turns.append(turn | {"host": self._process.host_bytes(), "device": self._process.device_bytes})

    def profile(self) -> None:
        """After the timed turns, which a failure here does not take back."""
        if self._process:
            try:
                self._result |= self._process.ask("profile", seconds=self._plan.seconds)
            except Failure as failure:
                self._result["kernels_failure"] = str(failure)

    def result(self) -> dict[str, Any]:
        if self._result["status"] != "ok":
            return self._result
        turns, rows = self._turns, self._plan.rows(self._workload)
        figures = {
            "samples_per_second": summary([turn["batches"] * rows / turn["seconds"] for turn in turns]),
            "cpu_seconds_per_1000": summary([1000 * turn["cpu_seconds"] / (turn["batches"] * rows) for turn in turns]),
            "peak_host_bytes": max(turn["host"] for turn in turns),
            "peak_device_bytes": max(turn["device"] for turn in turns),
            "grown_bytes": max(turn["grown_bytes"] for turn in turns),
        }
        if "waiting_seconds" in turns[0]:
            figures["waiting_share"] = summary([turn["waiting_seconds"] / turn["seconds"] for turn in turns])
        return self._result | figures

    def close(self) -> None:
        if self._process:
            self._process.close()
            self._process = None

    def _best(self, process: Process, settings: list[dict[str, Any]]) -> dict[str, Any]:
        tried = self._result["tuning"] = []
        for setting in settings:
            try:
                turn = process.ask("measure", setting=setting, seconds=self._plan.seconds * _TUNING_SHARE)
                rate = turn["batches"] * self._plan.rows(self._workload) / turn["seconds"]
                tried.append({"setting": setting, "samples_per_second": rate})
            except Failure as failure:
                tried.append({"setting": setting, "samples_per_second": 0, "reason": str(failure)})
        return max(tried, key=lambda trial: trial["samples_per_second"])["setting"]

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            self._result |= {"status": failure.status, "reason": str(failure)}
            self.close()


def run(plan: Plan, workload: str) -> dict[str, Any]:
    entries = [_Entry(plan, workload, each) for each in contestants(workload, plan.peers, plan.device, plan.variants)]
    with contextlib.ExitStack() as stack:
        for entry in entries:
            stack.callback(entry.close)
            entry.prepare()
        for number in range(plan.rounds):
            # Back and forth, so that a drifting machine favours nobody.
            for entry in entries[:: -1 if number % 2 else 1]:
                entry.take_turn()
        if plan.device == "cuda":
            entries[0].profile()
    results = [entry.result() for entry in entries]
    rates = {each["name"]: each["samples_per_second"]["median"] for each in results if each["status"] == "ok"}
    peers = [each["name"] for each in results if each["name"] in rates and not each["ours"]]
    fastest = max(peers, key=rates.__getitem__, default=None)
    for each in results:
        if each["name"] in rates and fastest:
            each["ratio_to_fastest_peer"] = rates[each["name"]] / rates[fastest]
        if each["name"] in rates and each["ours"] and results[0]["name"] in rates:
            each["ratio_to_main"] = rates[each["name"]] / rates[results[0]["name"]]
    return {
        "summary": WORKLOADS[workload].summary,
        "batch_size": plan.rows(workload),
        "fastest_peer": fastest,
        "results": results,
    }
