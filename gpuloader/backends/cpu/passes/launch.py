"""Running a pass on the CPU: choose its routines, describe it in a job, and share its rows among threads."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuloader.backends.cpu.passes import convert, place, resample, strips
from gpuloader.backends.cpu.passes.convert import F32, F64, U8
from gpuloader.backends.cpu.passes.job import FIELDS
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


class _Job(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in FIELDS]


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
    fill = np.zeros(plan.channels, source.dtype)
    if plan.fill is not None:
        fill[:] = plan.fill
    # The job holds only the addresses of these.
    geometries = np.ascontiguousarray(plan.geometry if plan.geometry.strides[0] else plan.geometry[:1], np.int64)
    pixels = np.ascontiguousarray(source.host)
    offsets, out_offsets = np.ascontiguousarray(source.offsets, np.int64), np.ascontiguousarray(out.offsets, np.int64)
    job = _Job.from_buffer_copy(_blank_job(*chain, **routines))
    job.rows, job.geometries, job.fill, job.operands = rows, _address(geometries), _address(fill), _address(operands)
    job.source, job.source_offsets, job.item = _address(pixels), _address(offsets), pixels.itemsize
    job.out, job.out_offsets, job.out_item = _address(target := out.host), _address(out_offsets), target.itemsize
    job.source_end, job.out_end = job.source + pixels.nbytes, job.out + target.nbytes
    job.channels, job.filter, job.border, (job.grid_y, job.grid_x) = plan.channels, plan.filter, plan.border, plan.grid
    job.planar, job.streams = plan.planar and plan.channels > 1, target.nbytes >= _STREAMED_BYTES
    job.geometries_pitch = geometries.strides[0] if len(geometries) > 1 else 0
    job.operands_pitch = operands.strides[0] if len(operands) > 1 else 0
    _share(job)


@functools.cache
def _blank_job(*converters: Any, **routines: Any) -> _Job:
    routines |= {f"converter_{step}": converter for step, converter in enumerate(converters)}
    addresses = {name: each.address for name, each in (routines | {"copy_pixels": routine(place.copy_pixels)}).items()}
    return _Job(bad_row=-1, strip_bytes=strips.STRIP_BYTES, converters=len(converters), **addresses)


def _address(array: np.ndarray) -> int:
    """`array.ctypes` takes three times as long, which is a fifth of a small image's pass."""
    if array.flags.writeable and array.size:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    return array.ctypes.data


def _share(job: _Job) -> None:
    address = ctypes.addressof(job)
    _entry(strips.measure, True)(address)
    if job.bad_row >= 0:
        raise ValueError(f"The geometry of row {job.bad_row} of a pass does not fit its buffers.")
    rows, work = job.rows, job.work
    count = max(min(work // _WORK_PER_THREAD, threads.available()), 1)
    job.bands = -(-_CLAIMS_PER_THREAD * count // rows) if count > 1 else 1
    job.bands_per_claim = max(_WORK_PER_CLAIM * rows // work, 1)
    thread_bytes = strips.JOB_BYTES + strips.STRIPS * job.strip_bytes + job.sampler_bytes
    memory = np.empty(count * thread_bytes + 64, np.uint8)
    start, run_bands = (_address(memory) + 63) & -64, _entry(strips.run_bands, work < _WORK_UNDER_GIL)
    threads.share(lambda cursor: run_bands(address, _address(cursor), start, thread_bytes), threads=count)
