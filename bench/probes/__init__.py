"""Measurements of gpuloader alone. Each gives the rows of a table, from fresh processes."""

import contextlib
import statistics
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.process import Failure, Process
from bench.workloads import PROBES, Job

if TYPE_CHECKING:  # the probes' own processes choose when gpuloader is imported
    from bench.contest import Plan

Rows = list[dict[str, Any]]


def figures(values: dict[str, list[float]]) -> Rows:
    return [
        {"Figure": name, "Median": statistics.median(each), "Lowest": min(each), "Highest": max(each)}
        for name, each in values.items()
    ]


def run(plan: "Plan", name: str) -> dict[str, Any]:
    try:
        rows = (
            {"startup": _startup, "million": _million}[name](plan)
            if name in ("startup", "million")
            else _ask(plan, name)
        )
    except Failure as failure:
        return {"summary": PROBES[name], "status": failure.status, "reason": str(failure)}
    return {"summary": PROBES[name], "status": "ok", "rows": rows}


def _ask(plan: "Plan", name: str) -> Rows:
    arguments: dict[str, Any] = {"rounds": plan.rounds}
    if name == "kernel" and plan.device != "cuda":
        raise Failure("cannot run", "it needs a GPU")
    if name == "resume":
        arguments |= {"rows": plan.data.images * 10_000, "device": plan.device}
    elif name == "sweep":
        arguments |= {"jobs": [asdict(plan.job(each)) for each in ("mnist", "cifar", "train")], "seconds": plan.seconds}
    elif name == "door":
        folders = {kind: plan.data.timed(kind) for kind in ("folder", "cifar", "vectors")}
        arguments |= {
            "folders": folders,
            "batch_size": plan.rows("train"),
            "device": plan.device,
            "seconds": plan.seconds,
        }
    elif name != "kernel":
        arguments |= {"folder": plan.data.timed("folder"), "seconds": plan.seconds}
    with contextlib.closing(Process(sys.executable, plan.log(name))) as process:
        return process.ask("probe", name=name, arguments=arguments)["rows"]


def _starts(plan: "Plan", job: Job, name: str, environment: dict[str, str] | None = None) -> list[dict[str, Any]]:
    """The first start fills the caches."""
    found = []
    for _ in range(1 + plan.rounds):
        with contextlib.closing(Process(sys.executable, plan.log(name), environment=environment)) as process:
            found.append(process.ask("start", runner="ours", job=asdict(job)))
    return found


def _startup(plan: "Plan") -> Rows:
    _, *starts = _starts(plan, plan.job("train"), "startup")
    return figures(
        {
            "import gpuloader after NumPy, s": [start["import_seconds"] for start in starts],
            "import to first batch, s": [start["first_batch_seconds"] for start in starts],
        }
    )


def _million(plan: "Plan") -> Rows:
    job, files = replace(plan.job("train"), path=plan.data.timed("million")), plan.data.images * 1000
    with tempfile.TemporaryDirectory() as cache:
        first, *starts = _starts(plan, job, "million", {"GPULOADER_CACHE_DIR": cache})
        index_bytes = sum(path.stat().st_size for path in Path(cache).rglob("*.index"))
    return figures(
        {
            "files": [files],
            "import to first batch, with no index, s": [first["first_batch_seconds"]],
            "import to first batch, s": [start["first_batch_seconds"] for start in starts],
            "constructor to first batch, s": [
                start["first_batch_seconds"] - start["import_seconds"] for start in starts
            ],
            "index bytes a file": [index_bytes / files],
        }
    )
