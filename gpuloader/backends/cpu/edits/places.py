"""The edits that depend on where a pixel is, as core/edits.py defines them.

Routines take (target, source, record, scratch), where scratch has room for two lines of float32.
"""

import functools
import operator
from typing import Any

import numpy as np

from gpuloader.backends.cpu.edits.colours import edit_at, store
from gpuloader.backends.cpu.passes import convert
from gpuloader.core.edits import NOISE_BITS
from gpuloader.native.routines import address_of, after, at, copy_bytes, inner
from gpuloader.native.simd import Floats, Lanes, macro

f32 = np.float32
_from_half, _to_half = inner(convert.from_half), inner(convert.to_half)


@inner
def _copy(target: Any, source: Any, start: int, stop: int) -> None:
    to = address_of(after(target, start))
    copy_bytes(to, address_of(after(source, start)), address_of(after(target, stop)) - to)


def fill(target: Any, source: Any, record: int, scratch: int) -> None:
    edit = edit_at(record)
    channels, pixel = edit.channels, at(edit.data, target)
    first, size = after(target, (edit.box[0] * edit.width + edit.box[1]) * channels), edit.box[3] * channels
    for channel in range(channels):
        for index in range(channel, size, channels):
            first[index] = pixel[channel]
    for y in range(1, edit.box[2]):
        _copy(after(first, y * edit.width * channels), first, 0, size)


def noise(target: Any, source: Any, record: int, scratch: int) -> None:
    edit = edit_at(record)
    key, items = edit.key, at(edit.data, target)
    for y in range(edit.box[0], edit.box[0] + edit.box[2]):
        start = (y * edit.width + edit.box[1]) * edit.channels
        for index in range(start, start + edit.box[3] * edit.channels):
            bits = np.uint32((key + index) * 0x9E3779B1)
            bits = np.uint32((bits ^ bits >> 16) * 0x85EBCA6B)
            bits = np.uint32((bits ^ bits >> 13) * 0xC2B2AE35)
            target[index] = items[bits >> 32 - NOISE_BITS]


def paste(target: Any, source: Any, record: int, scratch: int) -> None:
    edit = edit_at(record)
    partner, done = at(edit.partner, target), 0
    for y in range(edit.box[0], edit.box[0] + edit.box[2]):
        start = (y * edit.width + edit.box[1]) * edit.channels
        _copy(target, source, done, start)
        done = start + edit.box[3] * edit.channels
        _copy(target, partner, start, done)
    _copy(target, source, done, edit.height * edit.width * edit.channels)


def mix(target: Any, source: Any, record: int, scratch: int) -> None:
    edit = edit_at(record)
    partner, own, other = at(edit.partner, target), edit.values[0], edit.values[1]
    for index in range(edit.height * edit.width * edit.channels):
        store(target, index, own * f32(source[index]) + other * f32(partner[index]))


def mix_halves(target: Any, source: Any, record: int, scratch: int) -> None:
    edit = edit_at(record)
    partner, own, other, size = at(edit.partner, target), edit.values[0], edit.values[1], edit.width * edit.channels
    first, second = at(scratch, np.float32), at(scratch + 4 * size, np.float32)
    for start in range(0, edit.height * size, size):
        _from_half(first, after(source, start), size, 0, 0)
        _from_half(second, after(partner, start), size, 0, 0)
        for index in range(size):
            first[index] = own * first[index] + other * second[index]
        _to_half(after(target, start), first, size, 0, 0)


@inner
def trace_line(edit: Any, y: int, xs: Any, ys: Any) -> None:
    """Where a line of the target lies in the source. What lies far outside is brought nearer, to fit an integer."""
    matrix, line = edit.values, f32(y)
    x_step, y_step, w_step = matrix[0], matrix[3], matrix[6]
    x_start, y_start, w_start = (
        matrix[1] * line + matrix[2],
        matrix[4] * line + matrix[5],
        matrix[7] * line + matrix[8],
    )
    right, bottom = f32(edit.width + 4), f32(edit.height + 4)
    for x in range(np.int64(edit.out_width)):
        column = f32(np.int32(x))
        shrink = f32(1) / (w_step * column + w_start)
        across, down = (x_step * column + x_start) * shrink, (y_step * column + y_start) * shrink
        xs[x] = (across if across < right else right) if across > f32(-4) else f32(-4)
        ys[x] = (down if down < bottom else bottom) if down > f32(-4) else f32(-4)


def nearest(target: Any, source: Any, record: int, scratch: int) -> None:
    edit = edit_at(record)
    height, width, out_width = edit.height, edit.width, edit.out_width
    xs, ys, places = at(scratch, np.float32), at(scratch + 4 * out_width, np.float32), at(scratch, np.int32)
    for y in range(edit.out_height):
        trace_line(edit, y, xs, ys)
        for x in range(out_width):
            left, top = np.int32(np.floor(xs[x] + f32(0.5))), np.int32(np.floor(ys[x] + f32(0.5)))
            inside = (left >= 0) & (left < width) & (top >= 0) & (top < height)
            places[x] = np.int32(top * width + left) if inside else np.int32(-1)
        gather_line(target, source, edit, y, places)


@inner
def gather_line(target: Any, source: Any, edit: Any, y: int, places: Any) -> None:
    """A line of the source's pixels with these numbers; -1 is outside."""
    channels, out_width, outside = edit.channels, edit.out_width, at(edit.data, source)
    line = after(target, y * out_width * channels)
    if channels == 3:
        for x in range(out_width):
            pixel = after(source, 3 * places[x]) if places[x] >= 0 else outside
            line[3 * x], line[3 * x + 1], line[3 * x + 2] = pixel[0], pixel[1], pixel[2]
    else:
        for x in range(out_width):
            pixel = after(source, channels * places[x]) if places[x] >= 0 else outside
            for channel in range(channels):
                line[channels * x + channel] = pixel[channel]


@inner
def linear_weights(part: Any) -> Any:
    return f32(1) - part, part


@inner
def _cubic_weights(part: Any) -> Any:
    rest = f32(1) - part
    return (
        f32(-0.75) * part * rest * rest,
        (f32(1.25) * part - f32(2.25)) * part * part + f32(1),
        (f32(1.25) * rest - f32(2.25)) * rest * rest + f32(1),
        f32(-0.75) * rest * part * part,
    )


@macro
def interpolate_rgb(
    pixel: Lanes,
    corner: Lanes,
    pitch: Lanes,
    down: list[Floats],
    across: list[Floats],
    shift: list[Floats],
    dtype: np.dtype,
) -> None:
    """`_interpolate` in vectors, for a square inside an RGB image. It reads 4 items a tap from each line, not 3."""
    taps, item_bytes = range(len(down)), dtype.itemsize
    lines = [Floats.load(corner + pitch * (y * item_bytes), dtype, 4 * len(taps)) for y in taps]
    columns = functools.reduce(operator.add, map(operator.mul, lines, down))
    pixels = [columns.pick(range(3 * x, 3 * x + 4)) for x in taps]
    total = functools.reduce(operator.add, map(operator.mul, pixels, across)) + shift[0]
    pixel.store(total.as_items(dtype).pick(range(3)))


@inner
def _interpolate(pixel: Any, source: Any, edit: Any, top: int, left: int, down: Any, across: Any) -> None:
    """One pixel from the square of source pixels that starts at (top, left) and touches the image."""
    height, width, channels, outside = edit.height, edit.width, edit.channels, at(edit.data, source)
    for channel in range(channels):
        total = f32(0)
        for x in range(len(across)):
            column = f32(0)
            for y in range(len(down)):
                inside = 0 <= top + y < height and 0 <= left + x < width
                tap = after(source, ((top + y) * width + left + x) * channels) if inside else outside
                column += down[y] * f32(tap[channel])
            total += across[x] * column
        store(pixel, channel, total)


@inner
def _warp(target: Any, source: Any, edit: Any, scratch: int, weights: Any) -> None:
    height, width, channels, out_width = edit.height, edit.width, edit.channels, edit.out_width
    xs, ys, outside = at(scratch, np.float32), at(scratch + 4 * out_width, np.float32), at(edit.data, source)
    taps = len(weights(f32(0)))
    for y in range(edit.out_height):
        trace_line(edit, y, xs, ys)
        for x in range(out_width):
            pixel, line, column = after(target, (y * out_width + x) * channels), np.floor(ys[x]), np.floor(xs[x])
            top, left = np.int64(line) - (taps // 2 - 1), np.int64(column) - (taps // 2 - 1)
            down, across = weights(ys[x] - line), weights(xs[x] - column)
            if channels == 3 and 0 <= top <= height - taps and 0 <= left <= width - taps - 2:
                corner = address_of(after(source, 3 * (top * width + left)))
                interpolate_rgb(address_of(pixel), corner, 3 * width, down, across, (f32(-0.0),), source)
            elif -taps < top < height and -taps < left < width:
                _interpolate(pixel, source, edit, top, left, down, across)
            else:
                for channel in range(channels):
                    pixel[channel] = outside[channel]


def linear(target: Any, source: Any, record: int, scratch: int) -> None:
    _warp(target, source, edit_at(record), scratch, linear_weights)


def cubic(target: Any, source: Any, record: int, scratch: int) -> None:
    _warp(target, source, edit_at(record), scratch, _cubic_weights)


@inner
def from_neighbours(target: Any, source: Any, edit: Any, scratch: int, result: Any) -> None:
    """Store `result(first amount, second amount, value, the sum of the 3x3 values)`, but copy the outermost pixels."""
    sums = at(scratch, np.float32)
    channels, size, own, other = edit.channels, edit.width * edit.channels, edit.values[0], edit.values[1]
    for y in range(edit.height):
        line, to = after(source, y * size), after(target, y * size)
        _copy(to, line, 0, size)
        if 0 < y < edit.height - 1:
            for index in range(size):
                sums[index] = f32(line[index - size]) + f32(line[index]) + f32(line[index + size])
            for index in range(channels, size - channels):
                value, around = f32(line[index]), sums[index - channels] + sums[index] + sums[index + channels]
                store(to, index, result(own, other, value, around))


@inner
def _sharpened(own: Any, other: Any, value: Any, around: Any) -> Any:
    return own * value + other * (f32(4) * value + around)


def sharpen(target: Any, source: Any, record: int, scratch: int) -> None:
    from_neighbours(target, source, edit_at(record), scratch, _sharpened)


@inner
def _reflected(place: int, size: int) -> int:
    if 0 <= place < size:
        return place
    place = abs(place) % max(2 * size - 2, 1)
    return place if place < size else 2 * size - 2 - place


def blur_down(target: Any, source: Any, record: int, scratch: int) -> None:
    edit, sums = edit_at(record), at(scratch, np.float32)
    size, weights = edit.width * edit.channels, at(edit.data, np.float32)
    for y in range(edit.height):
        weight = weights[0]
        for index in range(size):
            sums[index] = weight * f32(source[y * size + index])
        for distance in range(1, edit.radius + 1):
            above, weight = after(source, _reflected(y - distance, edit.height) * size), weights[distance]
            below = after(source, _reflected(y + distance, edit.height) * size)
            for index in range(size):
                sums[index] += weight * (f32(above[index]) + f32(below[index]))
        for index in range(size):
            store(target, y * size + index, sums[index])


def blur_across(target: Any, source: Any, record: int, scratch: int) -> None:
    edit, sums = edit_at(record), at(scratch, np.float32)
    width, channels, weights = edit.width, edit.channels, at(edit.data, np.float32)
    size = width * channels
    start = scratch + 4 * (size + edit.radius * channels)
    line = at(start, np.float32)
    for y in range(edit.height):
        weight = weights[0]
        for index in range(size):
            line[index] = f32(source[y * size + index])
            sums[index] = weight * line[index]
        for distance in range(1, edit.radius + 1):
            weight, step = weights[distance], distance * channels
            for x in (-distance, width - 1 + distance):
                for channel in range(channels):
                    line[x * channels + channel] = line[_reflected(x, width) * channels + channel]
            # With one pointer for both, LLVM's test for an overlap fails, and the loop does not run in vectors.
            before, behind = at(start - 4 * step, np.float32), at(start + 4 * step, np.float32)
            for index in range(size):
                sums[index] += weight * (before[index] + behind[index])
        for index in range(size):
            store(target, y * size + index, sums[index])
