"""This rank's share of the cores and memory that its machine, container or Slurm job allows.

Use these for speed and budgets only. They differ between ranks and runs, so no order or draw may depend on them.
"""

import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from gpuloader.core import launcher

PROC, CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")


def cores() -> int:
    """How many threads this process can keep busy without taking time from the other ranks."""
    own = os.sched_getaffinity(0)
    # The launcher has the cores of all ranks, also where it has pinned each to a few of them.
    limits = [len(own | os.sched_getaffinity(os.getppid())), _cpu_quota(), launcher.number("SLURM_CPUS_ON_NODE")]
    return min(len(own), math.ceil(min(filter(None, limits)) / launcher.ranks_on_this_machine()))


def memory_bytes() -> int:
    """How much more host memory this process can take, if every rank on the machine takes as much."""
    limits = [_numbers(PROC / "meminfo", r"MemAvailable:\s*(\d+)")[0] << 10]
    for folder in _cgroups("memory"):
        # Cached files give way, so they do not count as used.
        used_bytes = sum(_numbers(folder / "memory.stat", r"(?m)^(?:anon|total_rss) (\d+)"))
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += [max(limit - used_bytes, 0) for limit in _numbers(folder / name)]
    for_each_core = (launcher.number("SLURM_MEM_PER_CPU") or 0) * (launcher.number("SLURM_CPUS_ON_NODE") or 0)
    if megabytes := launcher.number("SLURM_MEM_PER_NODE") or for_each_core:
        limits.append(megabytes << 20)
    return min(limits) // launcher.ranks_on_this_machine()


@functools.cache
def _cpu_quota() -> float | None:
    """The cores' worth of time that the cgroups allow, if they limit it."""
    quotas = []
    for folder in _cgroups("cpu"):
        found = [_numbers(folder / name) for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
        if len(quota_and_period := sum(found, [])) == 2:
            quotas.append(quota_and_period[0] / quota_and_period[1])
    return min(quotas, default=None)


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup and all above it. A container often sees only the top one, which is then its own."""
    for controllers, path in re.findall(r"(?m)^\d+:([^:]*):/(.*)$", _text(PROC / "self/cgroup")):
        if not controllers or controller in controllers.split(","):
            mount = CGROUPS / controller if controllers else CGROUPS
            yield from (mount / folder for folder in (Path(path), *Path(path).parents))


def _numbers(file: Path, pattern: str = r"(?<!\S)\d+") -> list[int]:
    """The numbers in a file. "max" and -1 mean no limit, and are left out."""
    return list(map(int, re.findall(pattern, _text(file))))


def _text(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:  # each kernel and container shows other files
        return ""
