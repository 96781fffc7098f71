"""CPU time and memory of a process group, which holds a contestant and its workers."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path


def _members(group: int) -> Iterator[int]:
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):  # it has ended
            if os.getpgid(pid) == group:
                yield pid


def cpu_clock() -> Callable[[], float]:
    """CPU seconds of this process, the workers that its group has now, and its ended children.

    Reading the clock keeps the GIL, so it does not disturb what is timed.
    """
    clocks = [~pid << 3 | 2 for pid in {os.getpid(), *_members(os.getpid())}]  # as clock_getcpuclockid numbers them

    def read() -> float:
        times = os.times()
        seconds = times.children_user + times.children_system
        for clock in clocks:
            with contextlib.suppress(OSError):
                seconds += time.clock_gettime(clock)
        return seconds

    return read


def held_bytes(device: str) -> int:
    """What this process has resident, pinned memory included, and what is in use on the GPU."""
    held = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    if device == "cpu":
        return held
    import cupy

    free, total = cupy.cuda.runtime.memGetInfo()
    return held + total - free


def forget_peak() -> None:
    with contextlib.suppress(OSError):  # where the kernel refuses, the peak covers the tuning too
        Path("/proc/self/clear_refs").write_text("5")


def peak_bytes(group: int) -> int:
    """Each process's peak, with pages that processes share divided among them."""
    kilobytes = 0
    for pid in _members(group):
        with contextlib.suppress(OSError):
            text = Path(f"/proc/{pid}/status").read_text() + Path(f"/proc/{pid}/smaps").read_text()
            share, peak, now = (
                sum(map(int, re.findall(rf"^{name}:\s+(\d+)", text, re.M))) for name in ("Pss", "VmHWM", "VmRSS")
            )
            kilobytes += share + max(peak - now, 0)
    return kilobytes * 1024
