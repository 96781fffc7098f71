"""Where a JPEG's coded data ends, for telling a cut file from a whole one."""

import re
from typing import NamedTuple

from gpuloader.formats.jpeg import DAC, DHT, EOI, JPG, SOF0, SOF2, SOF9, SOF15, SOS

_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_END_OF_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")


class Scans(NamedTuple):
    end: int  # just after the last scan's data
    restarts: int  # markers in that scan
    closed: bool  # a marker follows, not the end of the file
    complete: bool  # a scan has begun for the last bit of every coefficient
    progressive: bool
    arithmetic: bool


def find_scans(file: bytes) -> Scans:
    """Walk a file that Pillow has opened, up to the scan that completes its picture."""
    at = end = components = restarts = 0
    progressive = arithmetic = closed = False
    finished: set[tuple[int, int]] = set()
    while (found := _SEGMENT.search(file, at)) and (marker := found[0][1]) != EOI:
        start = found.end()
        at = start + int.from_bytes(file[start : start + 2])
        body = file[start + 2 : at]
        if SOF0 <= marker <= SOF15 and marker not in (DHT, JPG, DAC):
            components, progressive, arithmetic = body[5], marker & 3 == SOF2 & 3, marker >= SOF9
        elif marker == SOS and at <= len(file):
            after = _END_OF_SCAN.search(file, at)
            closed = after is not None
            at = end = after.start() if after else len(file)
            restarts = len(_RESTART.findall(file, start + 2 + len(body), end))
            first, last, bits = body[-3:] if progressive else (0, 63, 0)
            if bits & 15 == 0:
                finished.update((name, index) for name in body[1:-3:2] for index in range(first, last + 1))
            if body[0] == components and not progressive or len(finished) >= 64 * components:
                return Scans(end, restarts, closed, True, progressive, arithmetic)
    return Scans(end, restarts, closed and found is not None, False, progressive, arithmetic)
