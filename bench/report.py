"""A run as JSON, Markdown and a chart."""

import importlib.util
import json
import os
import platform
import re
from pathlib import Path
from typing import Any

from bench.timing import SETTLED_BYTES

FORMAT_VERSION = 1
Report = dict[str, Any]


def hardware(device: str) -> dict[str, Any]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    found = {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "system": platform.platform(),
        "python": platform.python_version(),
    }
    if device == "cuda":
        import cupy

        runtime = cupy.cuda.runtime
        found |= {"gpu": runtime.getDeviceProperties(0)["name"].decode(), "cuda_driver": runtime.driverGetVersion()}
    return found


def write(report: Report, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    (out / "report.json").write_text(json.dumps(report, indent=1) + "\n")
    sections = [heading(report)]
    sections += [contest_section(name, contest, report["device"]) for name, contest in report["workloads"].items()]
    sections += [probe_section(name, probe) for name, probe in report["probes"].items()]
    (out / "report.md").write_text("\n".join(sections))


def heading(report: Report) -> str:
    machine, contests = report["hardware"], report["workloads"]
    results = [result for contest in contests.values() for result in contest["results"]]
    versions = {f"gpuloader {report['gpuloader']}": None} | dict.fromkeys(
        f"{name} {version}" for result in results for name, version in result.get("versions", {}).items()
    )
    parts = [machine["cpu"], f"{machine['cores']} cores", f"{machine['memory_bytes'] / 1e9:.0f} GB", machine.get("gpu")]
    lines = [
        f"# Benchmark on {report['device']}\n",
        f"- Command: `{report['command']}`, on {report['date']}",
        f"- Hardware: {', '.join(filter(None, parts))}",
        f"- Versions: {', '.join(['Python ' + machine['python'], *versions])}",
        f"- Data: {report['data']}",
        f"- Medians of {report['rounds']} rounds of {report['seconds']} s; spread is the range over the median\n",
    ]
    rows = [
        {
            "Workload": name,
            "gpuloader, samples/s": _rate(contest["results"][0]),
            "Fastest peer": contest["fastest_peer"],
            "Its samples/s": next((_rate(r) for r in contest["results"] if r["name"] == contest["fastest_peer"]), None),
            "Ratio": _shown("{:.2f}x", contest["results"][0].get("ratio_to_fastest_peer")),
        }
        for name, contest in contests.items()
    ]
    return "\n".join(lines + _table(rows))


def contest_section(name: str, contest: Report, device: str) -> str:
    rows, remarks = [], []
    has_variants = sum(result["ours"] for result in contest["results"]) > 1
    for result in contest["results"]:
        if result["status"] != "ok":
            remarks.append(f"- {result['name']}: **{result['status']}**: {result['reason']}")
            continue
        if result["note"]:
            remarks.append(f"- {result['name']} {result['note']}")
        if result["grown_bytes"] > SETTLED_BYTES:
            grown = result["grown_bytes"] / 1e6
            remarks.append(f"- {result['name']} took {grown:,.0f} MB more in a turn, so its time includes allocations")
        if "kernels_failure" in result:
            remarks.append(f"- {result['name']}: **its kernels could not be timed**: {result['kernels_failure']}")
        rate = result["samples_per_second"]
        rows.append(
            {
                "Loader": result["name"],
                "Samples/s": rate["median"],
                "Spread": f"{(rate['max'] - rate['min']) / rate['median']:.0%}",
                "To fastest peer": _shown("{:.2f}x", result.get("ratio_to_fastest_peer")),
                "To gpuloader": _shown("{:.0%}", result.get("ratio_to_main")) if has_variants else None,
                "Waiting": _shown("{:.1%}", result.get("waiting_share", {}).get("median")),
                "CPU s per 1,000": result["cpu_seconds_per_1000"]["median"],
                "Host MB": result["peak_host_bytes"] / 1e6,
                "Device MB": result["peak_device_bytes"] / 1e6 if device == "cuda" else None,
                "First batch, s": result["first_batch_seconds"],
                "Setting": ", ".join(f"{key}={value}" for key, value in result["setting"].items()) or None,
            }
        )
    kernels = _table(contest["results"][0].get("kernels", []))
    title = f"## {name}: {contest['summary']}; batch {contest['batch_size']}\n"
    return "\n".join([title, *_table(rows), *remarks, *[""] * bool(remarks), *kernels])


def probe_section(name: str, probe: Report) -> str:
    body = _table(probe["rows"]) if probe["status"] == "ok" else [f"**{probe['status']}**: {probe['reason']}\n"]
    return "\n".join([f"## {name}: {probe['summary']}\n", *body])


def draw(report: Report, out: Path) -> None:
    """A panel of bars for each workload, if matplotlib is installed."""
    panels = {
        name: timed
        for name, contest in report["workloads"].items()
        if (timed := [result for result in contest["results"] if result["status"] == "ok"])
    }
    (out / "chart.png").unlink(missing_ok=True)
    if not panels or not importlib.util.find_spec("matplotlib"):
        return
    from matplotlib.figure import Figure

    across, machine = min(len(panels), 3), report["hardware"]
    down = -(-len(panels) // across)
    figure = Figure((5 * across, 2.6 * down + 0.4), layout="constrained")
    figure.suptitle(f"Samples/s on {machine.get('gpu', machine['cpu'])}, {machine['cores']} cores", fontsize=10)
    for place, (name, results) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(down, across, place)
        rates = [result["samples_per_second"] for result in results]
        bars = axes.barh(
            [result["name"] for result in results],
            [rate["median"] for rate in rates],
            xerr=[[abs(rate[end] - rate["median"]) for rate in rates] for end in ("min", "max")],
            color=["#2a7f62" if result["ours"] else "#a8adb3" for result in results],
        )
        axes.bar_label(bars, [_cell(rate["median"]) for rate in rates], padding=4)
        axes.set(title=name, xticks=[], xlim=(0, 1.3 * max(rate["max"] for rate in rates)))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(out / "chart.png", dpi=100)


def _rate(result: Report) -> float | str:
    return result["samples_per_second"]["median"] if result["status"] == "ok" else result["status"]


def _shown(form: str, value: float | None) -> str | None:
    return None if value is None else form.format(value)


def _cell(value: Any) -> str:
    if isinstance(value, int | float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return value or ""


def _table(rows: list[dict[str, Any]]) -> list[str]:
    """Columns with no value in any row are left out."""
    if not rows:
        return []
    names = [name for name in rows[0] if any(row.get(name) is not None for row in rows)]
    lines = [names, ["---"] * len(names), *([_cell(row.get(name)) for name in names] for row in rows)]
    return [f"| {' | '.join(line)} |" for line in lines] + [""]
