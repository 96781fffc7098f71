"""The loop of a pass: threads claim bands of images, and work through each in strips that stay in the L1 cache.

A sampler fills a strip with output rows of interleaved input values; converters then store it.
"""

import numpy as np

from gpuloader.backends.cpu.passes.job import FIRST_CONVERTER, RECORD_BYTES, X, Y, inside, job_at, shown
from gpuloader.backends.cpu.passes.place import split
from gpuloader.backends.cpu.passes.resample import lay_out
from gpuloader.core.passes import (
    HIGH_Y,
    LOW_Y,
    OFFSET,
    OUT_H,
    OUT_W,
    RESIZED_H,
    RESIZED_W,
    STEP_X,
    STEP_Y,
    STRIDE_C,
    STRIDE_X,
    STRIDE_Y,
    WINDOW_H,
    WINDOW_W,
    Border,
    Filter,
)
from gpuloader.core.threads import claim
from gpuloader.native.routines import at, call, copy_bytes, inner, prefetch, stream_line

STRIP_BYTES = 6 << 10
# After the job come three strips (sampled, one patch's rows, planes), then two of 8-byte items between converters.
JOB_BYTES = (RECORD_BYTES + 63) & -64
STRIPS = 3 + 2 * 8
_LONG_RUN_BYTES = 256


def measure(address: int) -> None:
    """A routine that finds the work and memory that a job needs, and any row that would leave its buffers."""
    job = job_at(address)
    filtered = job.filter > Filter.NEAREST
    for row in range(job.rows):
        geometry = at(job.geometries + job.geometries_pitch * row, np.int64)
        height, width = geometry[OUT_H], geometry[OUT_W]
        out, size_bytes = (
            at(job.out_offsets, np.int64)[row] * job.out_item,
            height * width * job.channels * job.out_item,
        )
        sound = min(out, height, width) >= 0 and job.out + out + size_bytes <= job.out_end
        if size_bytes and job.grid_y * job.grid_x > 1:
            sound &= height % job.grid_y == 0 and width % job.grid_x == 0
        first = last = at(job.source_offsets, np.int64)[row] + geometry[OFFSET]
        reach = (job.channels - 1) * geometry[STRIDE_C]
        first, last, blank = first + min(reach, 0), last + max(reach, 0), size_bytes == 0
        shows_pixels = True
        for axis in range(2):
            low, high, stride = geometry[LOW_Y + axis], geometry[HIGH_Y + axis], geometry[STRIDE_Y + axis]
            blank |= low >= high and job.border == Border.CONSTANT
            shows_pixels &= low < high and abs(geometry[STEP_Y + axis]) == 1
            if job.filter != Filter.NONE and low < high:
                # Only the pixels under the output need to exist, since a decoder may have made no others.
                window, resized = geometry[WINDOW_H + axis], geometry[RESIZED_H + axis]
                shows_pixels &= low >= 0 and high <= resized and window > 0
                low, high = low * window // max(resized, 1), (high - 1) * window // max(resized, 1) + 1
            first += min(low * stride, (high - 1) * stride)
            last += max(low * stride, (high - 1) * stride)
        in_source = shows_pixels and first >= 0 and job.source + (last + 1) * job.item <= job.source_end
        if not sound or not (blank or in_source):
            job.bad_row = row
            return
        job.work += size_bytes + 16 * height + 256
        job.strip_bytes = max(job.strip_bytes, (width * job.channels * job.item + 63) & -64)
        if filtered and not blank:
            job.work += geometry[WINDOW_H] * min(geometry[WINDOW_W], 8 * geometry[RESIZED_W]) * job.channels
            job.sampler_bytes = max(job.sampler_bytes, lay_out(0, address, geometry, width).end)
        job.sampler_bytes = max(job.sampler_bytes, (8 * width + 63) & -64)


@inner
def _stream(to: int, start: int, size_bytes: int) -> None:
    """Copy without first reading the target's cache lines, which would double the traffic to memory."""
    head = -to & 63
    end = head + ((size_bytes - head) & -64)
    copy_bytes(to, start, head)
    for done in range(head, end, 64):
        stream_line(to + done, start + done)
    copy_bytes(to + end, start + end, size_bytes - end)


@inner
def _convert(address: int, to: int, start: int, count: int, channel: int, period: int) -> None:
    job = job_at(address)
    if job.converters == 0:
        copy_bytes(to, start, count * job.item)
    operands, size_bytes = job.operands + channel * job.operands_pitch, count * job.out_item
    streams = job.streams and job.converters > 0 and _LONG_RUN_BYTES <= size_bytes <= 8 * job.strip_bytes
    for step in range(job.converters):
        target = (
            to if step == job.converters - 1 and not streams else job.strips + (3 + 8 * (step & 1)) * job.strip_bytes
        )
        converter = at(address + FIRST_CONVERTER, np.int64)[step]
        call(converter, (target, start, count, operands, period if job.operands_pitch else 1))
        start = target
    if streams:
        _stream(to, start, size_bytes)


@inner
def _store_run(address: int, patch: int, patch_pixels: int, pixel: int, start: int, count: int) -> None:
    """Store pixels that follow one another both at `start` and in their patch."""
    job = job_at(address)
    if not job.planar:
        _convert(address, patch + pixel * job.lanes * job.out_item, start, count * job.lanes, 0, job.lanes)
        return
    pitch = patch_pixels * job.out_item
    to = patch + job.channel * pitch + pixel * job.out_item
    if job.lanes > 1:
        planes = job.strips + 2 * job.strip_bytes if job.converters else to
        split(address, planes, count * job.item if job.converters else pitch, start, count)
        if not job.converters:
            return
        start = planes
    for lane in range(job.lanes):
        _convert(address, to + lane * pitch, start + lane * count * job.item, count, job.channel + lane, 1)


@inner
def _store(address: int, out: int, start: int, pitch: int, top: int, bottom: int) -> None:
    """Store output rows that lie in one row of patches."""
    job = job_at(address)
    geometry = at(job.geometry, np.int64)
    height, width, rows = geometry[OUT_H] // job.grid_y, geometry[OUT_W] // job.grid_x, bottom - top
    row_bytes, patch_bytes = width * job.lanes * job.item, height * width * job.channels * job.out_item
    for across in range(job.grid_x):
        source, runs = start + across * row_bytes, 1 if pitch == row_bytes else rows
        if runs > 1 and row_bytes < _LONG_RUN_BYTES:
            joined = job.strips + job.strip_bytes
            for row in range(rows):
                copy_bytes(joined + row * row_bytes, source + row * pitch, row_bytes)
            source, runs = joined, 1
        patch, count = out + (top // height * job.grid_x + across) * patch_bytes, width * (rows if runs == 1 else 1)
        for run in range(runs):
            _store_run(address, patch, height * width, (top % height + run) * width, source + run * pitch, count)


@inner
def _run_band(address: int, out: int, top: int, bottom: int) -> None:
    job = job_at(address)
    geometry = at(job.geometry, np.int64)
    height, width, size = geometry[OUT_H], geometry[OUT_W], job.lanes * job.item
    (first, end), (left, right) = inside(geometry, Y, height), inside(geometry, X, width)
    in_order = job.stride_x * geometry[STEP_X] == size and (job.lanes == 1 or job.stride_c == job.item)
    as_it_lies = job.filter == Filter.NONE and in_order and first <= top and bottom <= end and right - left == width
    if job.border != Border.CONSTANT:
        first, end, left, right = 0, height, 0, width
    job.left, job.right, job.pitch, job.fresh = left, right, width * size, 1
    unchanged = job.converters == 0 and not job.planar and job.grid_x == 1
    strip_rows, patch_rows = job.strip_bytes // job.pitch, height // job.grid_y
    while top < bottom:
        stop = min(top + strip_rows, bottom, (top // patch_rows + 1) * patch_rows)
        if as_it_lies:
            strip = job.window + shown(geometry, Y, top, 0) * job.stride_y + shown(geometry, X, 0, 0) * job.stride_x
            pitch = job.stride_y * geometry[STEP_Y]
        else:
            strip, pitch = out + top * job.pitch if unchanged else job.strips, job.pitch
            low, high = max(top, first), min(stop, end)
            if high - low < stop - top or right - left < width:
                copy_bytes(strip, job.fill + job.channel * job.item, size)
                filled, total = size, (stop - top) * pitch
                while filled < total:
                    copy_bytes(strip + filled, strip, min(filled, total - filled))
                    filled *= 2
            if low < high and left < right:
                call(job.sampler, (job.scratch, address, strip + (low - top) * pitch + left * size, low, high))
                job.fresh = 0
        if as_it_lies or not unchanged:
            _store(address, out, strip, pitch, top, stop)
        top = stop


@inner
def _ask_for_row(address: int, row: int) -> None:
    """Start loading a small image. Shuffled ones lie far apart, and end before the processor sees their pattern."""
    job = job_at(address)
    geometry = at(job.geometries + job.geometries_pitch * row, np.int64)
    size_bytes = geometry[WINDOW_H] * geometry[WINDOW_W] * job.channels * job.item
    if size_bytes <= STRIP_BYTES:
        start = job.source + at(job.source_offsets, np.int64)[row] * job.item
        for line in range(start, start + size_bytes + 63, 64):
            prefetch(line)


def run_bands(shared: int, cursor: int, memory: int, thread_bytes: int) -> None:
    """The routine that each thread enters. `memory` has `thread_bytes` for each of them."""
    address = memory + claim(at(shared, np.int64)) * thread_bytes
    copy_bytes(address, shared, RECORD_BYTES)
    job = job_at(address)
    job.strips = address + JOB_BYTES
    job.scratch = job.strips + STRIPS * job.strip_bytes
    while True:
        first = claim(at(cursor, np.int64)) * job.bands_per_claim
        if first >= job.rows * job.bands:  # that atomic step also waited for the streamed writes
            return
        for task in range(first, min(first + job.bands_per_claim, job.rows * job.bands)):
            row, band = task // job.bands, task % job.bands
            job.geometry = job.geometries + job.geometries_pitch * row
            geometry = at(job.geometry, np.int64)
            top, bottom = geometry[OUT_H] * band // job.bands, geometry[OUT_H] * (band + 1) // job.bands
            if top == bottom or geometry[OUT_W] == 0:
                continue
            if job.bands == 1 and row + 1 < job.rows:
                _ask_for_row(address, row + 1)
            job.stride_y, job.stride_x = geometry[STRIDE_Y] * job.item, geometry[STRIDE_X] * job.item
            job.stride_c = geometry[STRIDE_C] * job.item
            window = job.source + (at(job.source_offsets, np.int64)[row] + geometry[OFFSET]) * job.item
            # Planes that stay planes are never interleaved.
            job.lanes = 1 if job.planar and job.filter == Filter.NONE and abs(geometry[STRIDE_X]) == 1 else job.channels
            for channel in range(0, job.channels, job.lanes):
                job.channel, job.window = channel, window + channel * job.stride_c
                _run_band(address, job.out + at(job.out_offsets, np.int64)[row] * job.out_item, top, bottom)
