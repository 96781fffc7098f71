"""Running edits on the CPU. A thread takes a row through all of its edits while the row is in its cache.

Each kind is a routine of its own, compiled for a dtype when it is first drawn.
"""

import functools
from typing import Any

import numpy as np

from gpuloader.backends.cpu.edits import bilinear, colours, pillow, places
from gpuloader.core import threads
from gpuloader.core.column import Column
from gpuloader.core.edits import LAST_IN_PLACE, Edits, Kind, locate
from gpuloader.native import jit
from gpuloader.native.routines import call, prefetch, routine

_ELEMENTS_PER_THREAD = 1 << 18
_MOST_PREFETCHED_BYTES = 1 << 20  # a warp reads across lines, which the processor does not foresee
_ROUTINES = {
    Kind.CONTRAST: colours.contrast,
    Kind.EQUALIZE: colours.equalize,
    Kind.STRETCH: colours.stretch,
    Kind.BLEND: colours.blend,
    Kind.SCALE: colours.scale,
    Kind.HUE: colours.hue,
    Kind.HSV: colours.hsv,
    Kind.LEVELS: colours.levels,
    Kind.FILL: places.fill,
    Kind.NOISE: places.noise,
    Kind.NEAREST: places.nearest,
    Kind.LINEAR: places.linear,
    Kind.CUBIC: places.cubic,
    Kind.SHARPEN: places.sharpen,
    Kind.BLUR_DOWN: places.blur_down,
    Kind.BLUR_ACROSS: places.blur_across,
    Kind.PASTE: places.paste,
    Kind.MIX: places.mix,
    Kind.PILLOW_CONTRAST: pillow.contrast,
    Kind.PILLOW_EQUALIZE: pillow.equalize,
    Kind.PILLOW_BLEND: pillow.blend,
    Kind.PILLOW_HUE: pillow.hue,
    Kind.PILLOW_NEAREST: pillow.nearest,
    Kind.PILLOW_LINEAR: pillow.linear,
    Kind.PILLOW_CUBIC: pillow.cubic,
    Kind.PILLOW_SHARPEN: pillow.sharpen,
}
_FOR_ONE_DTYPE = {(Kind.MIX, "float16"): places.mix_halves, (Kind.LINEAR, "uint8"): bilinear.linear}
_MOVE_BITS = (Kind.FILL, Kind.NOISE, Kind.NEAREST, Kind.PILLOW_NEAREST, Kind.PASTE)


@functools.cache
def _routine(kind: Kind, dtype: np.dtype) -> Any:
    function = _FOR_ONE_DTYPE.get((kind, dtype.name), _ROUTINES[kind])
    if kind in _MOVE_BITS or dtype == np.float16:
        dtype = np.dtype(f"u{dtype.itemsize}")
    return routine(function, dtype, dtype)


def run_edits(edits: Edits, first: Column, second: Column) -> None:
    data = np.frombuffer(edits.data, np.uint8)
    records = locate(
        edits.records, (first, second), (first.host.ctypes.data, second.host.ctypes.data), data.ctypes.data
    )
    kinds, elements, scratch_bytes, starts = _survey(records)
    addresses = np.zeros(len(Kind), np.int64)
    for kind in _ROUTINES:
        if kinds >> kind & 1:
            addresses[kind] = _routine(kind, first.dtype).address
    threads.share(_run, records, starts, addresses, scratch_bytes, threads=elements // _ELEMENTS_PER_THREAD)


@jit()
def _survey(records: np.ndarray) -> tuple[int, int, int, np.ndarray]:
    """A bit for each kind, the amount of work, the scratch memory that a thread needs, and where each row starts."""
    kinds, elements, scratch_bytes, rows = 0, 0, colours.SCRATCH_BYTES, 0
    starts = np.empty(len(records) + 1, np.int64)
    for index in range(len(records)):
        edit = records[index]
        kinds |= 1 << edit.kind
        elements += edit.out_height * edit.out_width * edit.channels
        scratch_bytes = max(scratch_bytes, 8 * (edit.out_width + edit.radius) * edit.channels)
        if index == 0 or edit.row != records[index - 1].row:
            starts[rows] = index
            rows += 1
    starts[rows] = len(records)
    return kinds, elements, scratch_bytes, starts[: rows + 1]


@jit(nogil=True)
def _run(cursor: np.ndarray, records: np.ndarray, starts: np.ndarray, routines: np.ndarray, scratch_bytes: int) -> int:
    scratch = np.empty(scratch_bytes, np.uint8)
    while True:
        row = threads.claim(cursor)
        if row >= len(starts) - 1:
            return len(scratch)  # so that Numba frees it no sooner
        for index in range(starts[row], starts[row + 1]):
            edit, address = records[index], np.int64(records.ctypes.data) + index * records.itemsize
            size_bytes = edit.height * edit.width * edit.channels
            if index == starts[row] and edit.kind > LAST_IN_PLACE and size_bytes <= _MOST_PREFETCHED_BYTES:
                for line in range(edit.source, edit.source + size_bytes, 64):
                    prefetch(line)
            call(routines[edit.kind], (edit.target, edit.source, address, scratch.ctypes.data))
