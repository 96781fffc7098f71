"""Moving pixels with no arithmetic: strided windows, flips, folded padding, nearest neighbours and planes."""

import numpy as np

from gpuloader.backends.cpu.passes import blocks
from gpuloader.backends.cpu.passes.blocks import BLOCK, REVERSE_BLOCK
from gpuloader.backends.cpu.passes.job import X, Y, inside, job_at, shown
from gpuloader.backends.cpu.passes.weights import nearest_tap
from gpuloader.core.passes import OUT_W, RESIZED_H, RESIZED_W, STEP_X, WINDOW_H, WINDOW_W, Filter
from gpuloader.native.routines import at, call, copy_bytes, inner


@inner
def _move(to: int, start: int, item: int) -> None:
    if item == 1:
        at(to, np.uint8)[0] = at(start, np.uint8)[0]
    elif item == 4:
        at(to, np.uint32)[0] = at(start, np.uint32)[0]
    else:
        copy_bytes(to, start, item)


def copy_pixels(to: int, start: int, count: int, stride_x: int, stride_c: int, channels: int, item: int) -> None:
    """A routine that copies strided pixels to interleaved ones."""
    size = channels * item
    interleaved = channels == 1 or stride_c == item
    if interleaved and stride_x == size:
        copy_bytes(to, start, count * size)
    elif interleaved and stride_x == -size and count >= REVERSE_BLOCK and size != 2 and size <= 4:
        for block in range(0, count, REVERSE_BLOCK):
            first = min(block, count - REVERSE_BLOCK)  # the last block overlaps the one before it
            target, source = to + first * size, start - (first + REVERSE_BLOCK - 1) * size
            if size == 3:
                blocks.reverse(target, source, 3)
            elif size == 1:
                blocks.reverse(target, source, 1)
            else:
                blocks.reverse(target, source, 4)
    else:
        for channel in range(channels):
            for pixel in range(count):
                _move(to + pixel * size + channel * item, start + pixel * stride_x + channel * stride_c, item)


@inner
def split(address: int, to: int, pitch: int, start: int, count: int) -> None:
    """Deal interleaved pixels out to planes that are `pitch` apart."""
    job = job_at(address)
    if job.lanes == 3 and job.item == 1 and count >= BLOCK:
        for block in range(0, count, BLOCK):
            first = min(block, count - BLOCK)
            blocks.split_three(to + first, pitch, start + 3 * first)
    else:
        for lane in range(job.lanes):
            source = start + lane * job.item
            call(job.copy_pixels, (to + lane * pitch, source, count, job.lanes * job.item, 0, 1, job.item))


@inner
def _gather(to: int, row: int, offsets: int, count: int, stride_c: int, channels: int, item: int) -> None:
    if channels == 3 and item == 1 and stride_c == 1:
        for pixel in range(count):
            copy_bytes(to + 3 * pixel, row + at(offsets, np.int64)[pixel], 3)
        return
    for channel in range(channels):
        for pixel in range(count):
            source = row + at(offsets, np.int64)[pixel] + channel * stride_c
            _move(to + (pixel * channels + channel) * item, source, item)


def sample_exactly(scratch: int, address: int, to: int, top: int, bottom: int) -> None:
    """The sampler for the filters up to NEAREST. Like all, it writes output rows from `job.left` to `job.right`."""
    job = job_at(address)
    geometry = at(job.geometry, np.int64)
    nearest, border, columns = job.filter != Filter.NONE, job.border, job.right - job.left
    stride_x, stride_c, lanes, item = job.stride_x, job.stride_c, job.lanes, job.item
    size, step = lanes * item, stride_x * geometry[STEP_X]
    first, end = inside(geometry, X, geometry[OUT_W])
    first, end = first - job.left, end - job.left  # these columns are one run of the source; the rest are gathered
    if nearest:
        first = end = 0
    offsets = at(scratch, np.int64)
    if job.fresh:
        for column in range(columns if end - first < columns else 1):
            x = shown(geometry, X, job.left + column, border)
            x = nearest_tap(job.filter, x, geometry[WINDOW_W], geometry[RESIZED_W]) if nearest else x
            offsets[column] = stride_x * x
    for index in range(top, bottom):
        y = shown(geometry, Y, index, border)
        y = nearest_tap(job.filter, y, geometry[WINDOW_H], geometry[RESIZED_H]) if nearest else y
        row = job.window + job.stride_y * y
        target = to + (index - top) * job.pitch
        if first < end:
            run = (target + first * size, row + offsets[first], end - first, step, stride_c, lanes, item)
            call(job.copy_pixels, run)
        if first > 0:
            _gather(target, row, scratch, first, stride_c, lanes, item)
        if end < columns:
            _gather(target + end * size, row, scratch + 8 * end, columns - end, stride_c, lanes, item)
