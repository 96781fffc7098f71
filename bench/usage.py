"""CPU time and memory of a process group, which holds a contestant and its workers."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

_OWN_TICKS, _DEAD_CHILDREN_TICKS = slice(11, 13), slice(13, 15)  # in /proc/PID/stat, after the name


def _members(group: int) -> Iterator[tuple[int, list[str]]]:
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # it has ended
            if os.getpgid(int(name)) == group:
                yield int(name), Path(f"/proc/{name}/stat").read_text().rpartition(")")[2].split()


def cpu_seconds() -> float:
    """Of this process, which leads its group, and all its workers."""
    ticks = 0
    for pid, fields in _members(os.getpid()):
        ticks += sum(map(int, fields[_DEAD_CHILDREN_TICKS] + (fields[_OWN_TICKS] if pid != os.getpid() else [])))
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")


def forget_peak() -> None:
    with contextlib.suppress(OSError):  # where the kernel refuses, the peak covers the tuning too
        Path("/proc/self/clear_refs").write_text("5")


def peak_bytes(group: int) -> int:
    """Each process's peak, with pages that processes share divided among them."""
    kilobytes = 0
    for pid, _ in _members(group):
        with contextlib.suppress(OSError):
            text = Path(f"/proc/{pid}/status").read_text() + Path(f"/proc/{pid}/smaps").read_text()
            share, peak, now = (
                sum(map(int, re.findall(rf"^{name}:\s+(\d+)", text, re.M))) for name in ("Pss", "VmHWM", "VmRSS")
            )
            kilobytes += share + max(peak - now, 0)
    return kilobytes * 1024
