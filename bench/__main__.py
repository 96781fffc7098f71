"""Time gpuloader and each installed peer on the same files, and write JSON, a Markdown table and a chart."""

import argparse
import datetime
import math
import os
import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gpuloader
from bench import contest, probes, report
from bench.data import Data
from bench.workloads import OURS, PEERS, PROBES, WORKLOADS
from gpuloader.backends import resolve_device

_GROUPS = {"contests": list(WORKLOADS), "probes": list(PROBES), "all": [*WORKLOADS, *PROBES]}
_DEFAULTS = {"workloads": ["contests"], "rounds": 3, "seconds": 1.2, "images": 1024}
_QUICK = {"workloads": ["train", "cifar"], "rounds": 2, "seconds": 0.5, "images": 128}
_QUICK_LAST_START_SECONDS = 50
_EPOCH_FILES = {"cpu": 16, "cuda": 128}  # links to each photo, so that an epoch lasts over a second


def _positive(kind: Callable[[str], Any]) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not 0 < kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
        return kind(text)

    return number


def _parser() -> argparse.ArgumentParser:
    listed = {name: workload.summary for name, workload in WORKLOADS.items()}
    epilog = "\n".join(
        f"{group}:\n" + "".join(f"  {name:<12} {summary}\n" for name, summary in summaries.items())
        for group, summaries in (("contests", listed), ("probes", PROBES))
    )
    parser = argparse.ArgumentParser(
        "python -m bench", description=__doc__, epilog=epilog, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--quick", action="store_true", help="about a minute: train and cifar, with no tuning and no variants")
    add("--data", type=Path, metavar="FOLDER", help="class folders of JPEGs to sample (default: generated photos)")
    add(
        "--coco",
        type=Path,
        metavar="FOLDER",
        help="images/ and instances.json (default: generated scenes)",
    )
    add("--workloads", nargs="+", choices=[*_GROUPS, *WORKLOADS, *PROBES], metavar="NAME",
        help="names below, or contests (the default), probes or all")  # fmt: skip
    add("--peers", nargs="*", choices=PEERS, help="default: all that suit the device; give none for gpuloader alone")
    add("--no-variants", action="store_true", help="leave out gpuloader's other interfaces and formats")
    add("--device", choices=("auto", "cpu", "cuda"), help="CUDA_VISIBLE_DEVICES chooses among GPUs")
    add("--rounds", type=_positive(int), help=f"turns for each contestant (default: {_DEFAULTS['rounds']})")
    add("--seconds", type=_positive(float), help=f"the length of a turn (default: {_DEFAULTS['seconds']})")
    add("--batch-size", type=_positive(int), help="default: each workload's own")
    add(
        "--images",
        type=_positive(int),
        help=f"distinct photos; all data grows with it (default: {_DEFAULTS['images']})",
    )
    add("--out", type=Path, default=Path("out/bench"), metavar="FOLDER", help="default: out/bench")
    add("--mindspore-python", default=os.environ.get("MINDSPORE_PYTHON") or sys.executable, metavar="PYTHON",
        help="the interpreter of MindSpore's environment (default: $MINDSPORE_PYTHON, else this one)")  # fmt: skip
    return parser


def _has_failed(result: report.Report) -> bool:
    """A variant or a probe may need a library that gpuloader itself does not."""
    excused = ["ok", "cannot run", *["not installed"] * (result.get("name") != OURS)]
    return result["status"] not in excused or "kernels_failure" in result


def main(arguments: list[str]) -> int:
    parser, start = _parser(), time.monotonic()
    parser.set_defaults(**(_QUICK if parser.parse_args(arguments).quick else _DEFAULTS))
    options = parser.parse_args(arguments)
    try:
        device = resolve_device(options.device).partition(":")[0]
        data = Data(options.data, options.images, _EPOCH_FILES[device], options.coco)
        options.out.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError) as error:
        parser.error(str(error))
    plan = contest.Plan(
        data=data,
        device=device,
        peers=list(PEERS[: None if device == "cuda" else -2]) if options.peers is None else options.peers,
        rounds=options.rounds,
        seconds=options.seconds,
        batch_size=options.batch_size,
        out=options.out,
        mindspore_python=os.path.abspath(python) if os.sep in (python := options.mindspore_python) else python,
        variants=not (options.quick or options.no_variants),
        tune=not options.quick,
        last_start=start + _QUICK_LAST_START_SECONDS if options.quick else math.inf,
    )
    found: report.Report = {
        "format": report.FORMAT_VERSION,
        "command": shlex.join(["python", "-m", "bench", *arguments]),
        "date": datetime.date.today().isoformat(),
        "device": device,
        "hardware": report.hardware(device),
        "gpuloader": gpuloader.__version__,
        "data": data.describe(),
        "rounds": plan.rounds,
        "seconds": plan.seconds,
        "workloads": {},
        "probes": {},
    }
    for name in dict.fromkeys(name for given in options.workloads for name in _GROUPS.get(given, [given])):
        if name in WORKLOADS:
            found["workloads"][name] = contest.run(plan, name)
            print(report.contest_section(name, found["workloads"][name], device), flush=True)
        else:
            found["probes"][name] = probes.run(plan, name)
            print(report.probe_section(name, found["probes"][name]), flush=True)
        report.write(found, plan.out)  # an interrupted run keeps what it has
    report.draw(found, plan.out)
    print(report.heading(found), f"The report is in {plan.out} ({time.monotonic() - start:.0f} s).", sep="\n")

    ours = [result for each in found["workloads"].values() for result in each["results"] if result["ours"]]
    return int(any(map(_has_failed, [*ours, *found["probes"].values()])))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
