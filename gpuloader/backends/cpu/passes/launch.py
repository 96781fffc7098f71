"""Running a pass on the CPU: choose its routines, describe it in a job, and share its rows among threads."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuloader.backends.cpu.passes import convert, place, resample, strips
from gpuloader.backends.cpu.passes.convert import F32, F64, U8
from gpuloader.backends.cpu.passes.job import FIELDS, JOB
from gpuloader.core import threads
from gpuloader.core.column import Column
from gpuloader.core.passes import RESIZED_H, WINDOW_H, Filter, Pass
from gpuloader.native.routines import routine

# Work is counted in bytes moved, at some 8 a nanosecond.
_WORK_PER_THREAD = 1 << 20
_WORK_PER_CLAIM = 1 << 17
_WORK_UNDER_GIL = 1 << 20  # getting the GIL back can take far longer than this
_CLAIMS_PER_THREAD = 4
_STREAMED_BYTES = 16 << 20
_BLANK_JOB = dict.fromkeys(FIELDS, 0) | {"bad_row": -1, "strip_bytes": strips.STRIP_BYTES}


def run_pass(plan: Pass, source: Column, out: Column) -> None:
    """Write each row of the host column `source`, through `plan`, to the same row of `out`."""
    if plan.filter <= Filter.NEAREST:
        _run(plan, source, out, sampler=routine(place.sample_exactly))
    elif source.dtype != U8:
        _run(plan, source, out, **_in_floats(plan, source.dtype))
    elif plan.filter == Filter.LINEAR:
        _run(plan, source, out, sampler=routine(resample.sample_linear))
    elif plan.filter != Filter.AREA:
        _run(plan, source, out, sampler=routine(resample.sample_bytes))
    else:
        size, resized = plan.geometry[:, WINDOW_H : WINDOW_H + 2], plan.geometry[:, RESIZED_H : RESIZED_H + 2]
        linear = (size < resized).any(axis=1) | (size == 2 * resized).all(axis=1)
        if len(rows := np.flatnonzero(linear)):
            _run(plan.take(rows), source.take(rows), out.take(rows), sampler=routine(resample.sample_linear))
        if len(rows := np.flatnonzero(~linear)):
            _run(plan.take(rows), source.take(rows), out.take(rows), **_in_floats(plan, U8))


def _in_floats(plan: Pass, dtype: np.dtype) -> dict[str, Any]:
    as_pillow = plan.filter >= Filter.LINEAR_ANTIALIASED
    number = F64 if dtype == F64 or as_pillow else F32
    to_integer = convert.round_half_up if as_pillow else convert.round_to_unsigned
    return {
        "sampler": routine(resample.sample_floats, number),
        "loader": routine(convert.cast, number, dtype),
        "rounder": routine(convert.cast if dtype.kind == "f" else to_integer, dtype, number),
    }


@functools.cache
def _entry(function: Callable[..., None], keep_gil: bool) -> Callable[..., None]:
    prototype = ctypes.PYFUNCTYPE if keep_gil else ctypes.CFUNCTYPE
    return prototype(None, *[ctypes.c_int64] * function.__code__.co_argcount)(routine(function).address)


def _run(plan: Pass, source: Column, out: Column, **routines: Any) -> None:
    rows = len(plan.geometry)
    if not rows == len(source) == len(out):
        raise ValueError(f"A pass over {rows} rows was given {len(source)} to read and {len(out)} to write.")
    if not rows or not plan.channels:
        return
    chain, operands = convert.choose(plan, source.dtype, out.dtype)
    routines |= {f"converter_{step}": converter for step, converter in enumerate(chain)}
    routines["copy_pixels"] = routine(place.copy_pixels)
    fill = np.zeros(plan.channels, source.dtype)
    if plan.fill is not None:
        fill[:] = plan.fill
    arrays = {  # the job holds only their addresses
        "geometries": np.ascontiguousarray(plan.geometry, np.int64),
        "source": np.ascontiguousarray(source.host),
        "source_offsets": np.ascontiguousarray(source.offsets, np.int64),
        "out": out.host,
        "out_offsets": np.ascontiguousarray(out.offsets, np.int64),
        "fill": fill,
        "operands": operands,
    }
    fields = _BLANK_JOB | {name: array.ctypes.data for name, array in arrays.items()}
    fields |= {name: compiled.address for name, compiled in routines.items()}
    fields.update(
        rows=rows,
        source_end=fields["source"] + source.host.nbytes,
        out_end=fields["out"] + out.host.nbytes,
        channels=plan.channels,
        item=source.dtype.itemsize,
        out_item=out.dtype.itemsize,
        filter=plan.filter,
        border=plan.border,
        planar=plan.planar and plan.channels > 1,
        streams=out.host.nbytes >= _STREAMED_BYTES,
        grid_y=plan.grid[0],
        grid_x=plan.grid[1],
        operands_pitch=operands.strides[0] if len(operands) > 1 else 0,
        converters=len(chain),
    )
    words = np.fromiter(fields.values(), np.int64, len(FIELDS))
    _share(words.view(JOB)[0], words.ctypes.data)


def _share(job: np.void, address: int) -> None:
    _entry(strips.measure, True)(address)
    if job["bad_row"] >= 0:
        raise ValueError(f"The geometry of row {job['bad_row']} of a pass does not fit its buffers.")
    rows, work = int(job["rows"]), int(job["work"])
    count = max(min(work // _WORK_PER_THREAD, threads.available()), 1)
    job["bands"] = -(-_CLAIMS_PER_THREAD * count // rows) if count > 1 else 1
    job["bands_per_claim"] = max(_WORK_PER_CLAIM * rows // work, 1)
    thread_bytes = strips.JOB_BYTES + int(strips.STRIPS * job["strip_bytes"] + job["sampler_bytes"])
    memory = np.empty(count * thread_bytes + 64, np.uint8)
    start, run_bands = (memory.ctypes.data + 63) & -64, _entry(strips.run_bands, work < _WORK_UNDER_GIL)
    threads.share(lambda cursor: run_bands(address, cursor.ctypes.data, start, thread_bytes), threads=count)
