"""The edits with Pillow's arithmetic, as core/edits.py defines them."""

from typing import Any

import numpy as np

from gpuloader.backends.cpu.edits import places
from gpuloader.backends.cpu.edits.colours import (
    count_levels,
    edit_at,
    hue_channel,
    larger,
    look_up,
    rounded,
    smaller,
    store,
)
from gpuloader.core.edits import CUTTING_OFF, FIXED_ONE, MOST_MEASURED_CHANNELS
from gpuloader.native.routines import address_of, after, at, inner

f32 = np.float32


@inner
def _blended(base: Any, gain: Any, bias: Any, level: Any) -> Any:
    return np.int32(smaller(larger(base + gain * (f32(level) - base) + bias, f32(0)), f32(255)))


@inner
def _weights(edit: Any) -> Any:
    return edit.values[2], edit.values[3], edit.values[4], edit.values[5]


@inner
def _grey(weights: Any, pixels: Any, pixel: int) -> Any:
    red, green, blue = f32(pixels[3 * pixel]), f32(pixels[3 * pixel + 1]), f32(pixels[3 * pixel + 2])
    return np.floor(weights[0] * red + weights[1] * green + weights[2] * blue + weights[3])


def blend(pixels: Any, source: Any, record: int, scratch: int) -> None:
    edit = edit_at(record)
    gain, bias, weights = edit.values[0], edit.values[1], _weights(edit)
    for pixel in range(edit.height * edit.width):
        grey = _grey(weights, pixels, pixel)
        pixels[3 * pixel] = _blended(grey, gain, bias, pixels[3 * pixel])
        pixels[3 * pixel + 1] = _blended(grey, gain, bias, pixels[3 * pixel + 1])
        pixels[3 * pixel + 2] = _blended(grey, gain, bias, pixels[3 * pixel + 2])


def contrast(pixels: Any, source: Any, record: int, scratch: int) -> None:
    edit, total = edit_at(record), 0
    gain, bias, weights, size = edit.values[0], edit.values[1], _weights(edit), edit.height * edit.width
    if edit.channels == 1:
        for pixel in range(size):
            total += pixels[pixel]
    else:
        for pixel in range(size):
            total += int(np.int32(_grey(weights, pixels, pixel)))
    mean = f32(np.floor(total / size + 0.5) if weights[3] else total / size)
    for index in range(size * edit.channels):
        pixels[index] = _blended(mean, gain, bias, pixels[index])


def hue(pixels: Any, source: Any, record: int, scratch: int) -> None:
    edit = edit_at(record)
    steps = np.int32(edit.values[1])
    for pixel in range(edit.height * edit.width):
        red, green, blue = f32(pixels[3 * pixel]), f32(pixels[3 * pixel + 1]), f32(pixels[3 * pixel + 2])
        top = larger(larger(red, green), blue)
        spread = top - smaller(smaller(red, green), blue)
        ahead = blue if top == red else red if top == green else green
        behind = green if top == red else blue if top == green else red
        # Pillow's mix of float32 and float64 decides the hues that fall on a step, and a step is up to 6 levels.
        start, divisor = 0.0 if top == red else 2.0 if top == green else 4.0, larger(spread, f32(1))
        angle = f32(start + (top - ahead) / divisor - (top - behind) / divisor)
        turns = f32(angle * (1 / 6) + (1.0 if angle < 0 else 0.0))
        sixths = f32(np.int32(np.int32(turns * 255.0) + steps & 255)) * f32(6) / f32(255)
        spread = top * np.floor(spread * f32(255) / larger(top, f32(1))) * f32(1 / 255)
        store(pixels, 3 * pixel, hue_channel(sixths + f32(5), top, spread))
        store(pixels, 3 * pixel + 1, hue_channel(sixths + f32(3), top, spread))
        store(pixels, 3 * pixel + 2, hue_channel(sixths + f32(1), top, spread))


def equalize(pixels: Any, source: Any, record: int, scratch: int) -> None:
    edit, counts = edit_at(record), at(scratch, np.int64)
    tables = at(scratch + MOST_MEASURED_CHANNELS * 256 * 8, np.uint8)
    count_levels(pixels, edit, counts)
    for start in range(0, 256 * edit.channels, 256):
        brightest = 0
        for level in range(256):
            brightest = counts[start + level] if counts[start + level] else brightest
        step, darker = (edit.height * edit.width - brightest) // 255, 0
        for level in range(256):
            tables[start + level] = min((step // 2 + darker) // step, 255) if step else level
            darker += counts[start + level]
    look_up(pixels, edit, tables)


@inner
def _sharpened(gain: Any, bias: Any, value: Any, around: Any) -> Any:
    return f32(_blended(rounded((f32(4) * value + around) * f32(1 / 13)), gain, bias, value))


def sharpen(target: Any, source: Any, record: int, scratch: int) -> None:
    places.from_neighbours(target, source, edit_at(record), scratch, _sharpened)


def nearest(target: Any, source: Any, record: int, scratch: int) -> None:
    edit, numbers = edit_at(record), at(scratch, np.int32)
    height, width, matrix = edit.height, edit.width, edit.values
    x_step, y_step = np.int64(matrix[0] * FIXED_ONE), np.int64(matrix[3] * FIXED_ONE)
    for y in range(edit.out_height):
        x_start = edit.box[0] + np.int64(matrix[1] * FIXED_ONE) * y
        y_start = edit.box[1] + np.int64(matrix[4] * FIXED_ONE) * y
        for x in range(edit.out_width):
            left, top = x_start + x_step * x >> 16, y_start + y_step * x >> 16
            inside = (left >= 0) & (left < width) & (top >= 0) & (top < height)
            numbers[x] = np.int32(top * width + left) if inside else np.int32(-1)
        places.gather_line(target, source, edit, y, numbers)


@inner
def _cubic_weights(part: Any) -> Any:
    rest = f32(1) - part
    return (
        -part * rest * rest,
        (part - f32(2)) * part * part + f32(1),
        (rest - f32(2)) * rest * rest + f32(1),
        -rest * part * part,
    )


@inner
def _at_an_edge(pixel: Any, source: Any, edit: Any, top: int, left: int, down: Any, across: Any) -> None:
    height, width, channels = edit.height, edit.width, edit.channels
    for channel in range(channels):
        total = f32(0)
        for x in range(len(across)):
            taps, column = after(source, min(max(left + x, 0), width - 1) * channels + channel), f32(0)
            for y in range(len(down)):
                column += down[y] * f32(taps[min(max(top + y, 0), height - 1) * width * channels])
            total += across[x] * column
        store(pixel, channel, total + f32(CUTTING_OFF))


@inner
def _warp(target: Any, source: Any, edit: Any, scratch: int, weights: Any) -> None:
    height, width, channels, size = edit.height, edit.width, edit.channels, edit.out_width
    xs, ys, taps = at(scratch, np.float32), at(scratch + 4 * size, np.float32), len(weights(f32(0)))
    outside, bottom, right = at(edit.data, source), f32(height - 0.5), f32(width - 0.5)
    for y in range(edit.out_height):
        places.trace_line(edit, y, xs, ys)
        for x in range(size):
            pixel = after(target, (y * size + x) * channels)
            if not (f32(-0.5) <= ys[x] < bottom and f32(-0.5) <= xs[x] < right):
                for channel in range(channels):
                    pixel[channel] = outside[channel]
                continue
            line, column = np.floor(ys[x]), np.floor(xs[x])
            down, across = weights(ys[x] - line), weights(xs[x] - column)
            top, left = np.int64(line) - (taps // 2 - 1), np.int64(column) - (taps // 2 - 1)
            if channels == 3 and 0 <= top <= height - taps and 0 <= left <= width - taps - 2:
                corner = address_of(after(source, 3 * (top * width + left)))
                places.interpolate_rgb(address_of(pixel), corner, 3 * width, down, across, (f32(CUTTING_OFF),), source)
            else:
                _at_an_edge(pixel, source, edit, top, left, down, across)


def linear(target: Any, source: Any, record: int, scratch: int) -> None:
    _warp(target, source, edit_at(record), scratch, places.linear_weights)


def cubic(target: Any, source: Any, record: int, scratch: int) -> None:
    _warp(target, source, edit_at(record), scratch, _cubic_weights)
