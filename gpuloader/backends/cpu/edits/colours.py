"""The edits that change each pixel where it is, as core/edits.py defines them.

Routines take (target, source, record, scratch). These use `target` alone: LLVM will not vectorise a loop over two
pointers that overlap. Arithmetic stays in float32, which Numba does not widen as it does integers.
"""

from typing import Any

import numpy as np

from gpuloader.core.edits import EDIT, GREY, MOST_MEASURED_CHANNELS
from gpuloader.native.routines import at, inner, record_at, top_level

SCRATCH_BYTES = MOST_MEASURED_CHANNELS * 256 * (8 + 1)  # counts, then tables
_RED, _GREEN, _BLUE = GREY
_SUMMED_AT_ONCE = 48  # a whole number of pixels and of vectors
f32 = np.float32
edit_at = record_at(EDIT)


@inner
def store(pixels: Any, index: int, value: Any) -> None:
    top = top_level(pixels)
    if top:
        value = value if value > f32(0) else f32(0)
        pixels[index] = np.int32((value if value < top else top) + f32(0.5))
    else:
        pixels[index] = value


@inner
def _blend(pixels: Any, edit: Any, shift: Any) -> None:
    own, other = edit.values[0], edit.values[1]
    to_red, to_green, to_blue = edit.values[3] + shift, edit.values[4] + shift, edit.values[5] + shift
    for pixel in range(edit.height * edit.width):
        red, green, blue = f32(pixels[3 * pixel]), f32(pixels[3 * pixel + 1]), f32(pixels[3 * pixel + 2])
        grey = other * (f32(_RED) * red + f32(_GREEN) * green + f32(_BLUE) * blue)
        store(pixels, 3 * pixel, own * red + (grey + to_red))
        store(pixels, 3 * pixel + 1, own * green + (grey + to_green))
        store(pixels, 3 * pixel + 2, own * blue + (grey + to_blue))


def blend(pixels: Any, source: Any, record: int, scratch: int) -> None:
    _blend(pixels, edit_at(record), f32(0))


def contrast(pixels: Any, source: Any, record: int, scratch: int) -> None:
    edit, sums = edit_at(record), at(scratch, np.float64)
    size = 3 * edit.height * edit.width
    for lane in range(_SUMMED_AT_ONCE):
        sums[lane] = 0
    whole = size - size % _SUMMED_AT_ONCE
    for start in range(0, whole, _SUMMED_AT_ONCE):
        for lane in range(_SUMMED_AT_ONCE):
            sums[lane] += pixels[start + lane]
    for lane in range(size - whole):
        sums[lane] += pixels[whole + lane]
    for lane in range(3, _SUMMED_AT_ONCE):
        sums[lane % 3] += sums[lane]
    mean = (_RED * sums[0] + _GREEN * sums[1] + _BLUE * sums[2]) / (edit.height * edit.width)
    _blend(pixels, edit, edit.values[2] * f32(mean))


def scale(pixels: Any, source: Any, record: int, scratch: int) -> None:
    edit = edit_at(record)
    factor, shift = edit.values[0], edit.values[3]
    for index in range(edit.height * edit.width * edit.channels):
        store(pixels, index, factor * f32(pixels[index]) + shift)


@inner
def larger(first: Any, second: Any) -> Any:
    return first if first > second else second


@inner
def smaller(first: Any, second: Any) -> Any:
    return first if first < second else second


@inner
def rounded(value: Any) -> Any:
    return np.floor(value + f32(0.5))


@inner
def hue_channel(sixths: Any, top: Any, spread: Any) -> Any:
    sixths = sixths - f32(6) if sixths >= f32(6) else sixths
    return top - spread * smaller(larger(smaller(sixths, f32(4) - sixths), f32(0)), f32(1))


@inner
def _turn(pixels: Any, edit: Any, with_gains: bool) -> None:
    turn, steps, saturation_gain, value_gain = edit.values[0], edit.values[1], edit.values[1], edit.values[2]
    for pixel in range(edit.height * edit.width):
        red, green, blue = f32(pixels[3 * pixel]), f32(pixels[3 * pixel + 1]), f32(pixels[3 * pixel + 2])
        top = larger(larger(red, green), blue)
        spread = top - smaller(smaller(red, green), blue)
        angle = blue - red + f32(2) * spread if top == green else red - green + f32(4) * spread
        angle = green - blue if top == red else angle
        divisor = f32(6) * (spread if spread > f32(0) else f32(1))
        if top_level(pixels) and not with_gains:
            # OpenCV divides through tables of 12-bit reciprocals, and has 256 hues going in but 255 coming out.
            turns = (rounded(angle * rounded(f32(256 << 12) / divisor) * f32(2**-12)) + steps) * f32(1 / 256)
            sixths = (turns - np.floor(turns)) * f32(6 * 256 / 255)
            saturation = rounded(spread * rounded(f32(255 << 12) / larger(top, f32(1))) * f32(2**-12))
            spread = top * saturation * f32(1 / 255)
        else:
            turns = angle / divisor + turn
            sixths = (turns - np.floor(turns)) * f32(6)
        if with_gains:
            saturation = smaller(spread * saturation_gain / (top if top > f32(0) else f32(1)), f32(1))
            top = smaller(top * value_gain, f32(255)) if top_level(pixels) else top * value_gain
            spread = top * saturation
        store(pixels, 3 * pixel, hue_channel(sixths + f32(5), top, spread))
        store(pixels, 3 * pixel + 1, hue_channel(sixths + f32(3), top, spread))
        store(pixels, 3 * pixel + 2, hue_channel(sixths + f32(1), top, spread))


def hue(pixels: Any, source: Any, record: int, scratch: int) -> None:
    _turn(pixels, edit_at(record), False)


def hsv(pixels: Any, source: Any, record: int, scratch: int) -> None:
    _turn(pixels, edit_at(record), True)


def levels(pixels: Any, source: Any, record: int, scratch: int) -> None:
    edit = edit_at(record)
    low, high, bits = np.uint8(edit.values[0]), np.uint8(edit.values[1]), np.uint8(edit.values[2])
    lift = np.uint8(edit.values[3])
    for index in range(edit.height * edit.width * edit.channels):
        level = np.uint8(pixels[index] & bits)
        changed = np.uint8(min(level, np.uint8(~lift)) + lift) if lift else np.uint8(~level)
        pixels[index] = changed if (level >= low) & (level <= high) else level


@inner
def count_levels(pixels: Any, edit: Any, counts: Any) -> None:
    channels, size = edit.channels, edit.height * edit.width
    for index in range(256 * channels):
        counts[index] = 0
    if channels == 3:
        for pixel in range(size):
            counts[pixels[3 * pixel]] += 1
            counts[256 + pixels[3 * pixel + 1]] += 1
            counts[512 + pixels[3 * pixel + 2]] += 1
    else:
        for channel in range(channels):
            for pixel in range(size):
                counts[256 * channel + pixels[channels * pixel + channel]] += 1


@inner
def look_up(pixels: Any, edit: Any, tables: Any) -> None:
    channels, size = edit.channels, edit.height * edit.width
    if channels == 3:
        for pixel in range(size):
            pixels[3 * pixel] = tables[pixels[3 * pixel]]
            pixels[3 * pixel + 1] = tables[256 + pixels[3 * pixel + 1]]
            pixels[3 * pixel + 2] = tables[512 + pixels[3 * pixel + 2]]
    else:
        for channel in range(channels):
            for index in range(channel, size * channels, channels):
                pixels[index] = tables[256 * channel + pixels[index]]


def equalize(pixels: Any, source: Any, record: int, scratch: int) -> None:
    edit, counts = edit_at(record), at(scratch, np.int64)
    tables = at(scratch + MOST_MEASURED_CHANNELS * 256 * 8, np.uint8)
    count_levels(pixels, edit, counts)
    for start in range(0, 256 * edit.channels, 256):
        darkest = total = 0
        for level in range(256):
            total += counts[start + level]
            darkest = darkest if darkest else total
            others = edit.height * edit.width - darkest
            tables[start + level] = (
                np.int32(np.rint(f32(total - darkest) * (f32(255) / f32(others)))) if others else level
            )
    look_up(pixels, edit, tables)


def stretch(pixels: Any, source: Any, record: int, scratch: int) -> None:
    edit, counts = edit_at(record), at(scratch, np.int64)
    tables, counted = at(scratch + MOST_MEASURED_CHANNELS * 256 * 8, np.uint8), at(edit.data, np.uint8)
    count_levels(pixels, edit, counts)
    for start in range(0, 256 * edit.channels, 256):
        total = 0
        for level in range(256):
            total += counts[start + level] * counted[level]
            counts[start + level] = total
        cut, low, high = np.int64(f32(total) * edit.values[0]), 0, 0
        for level in range(256):
            low += counts[start + level] <= cut
            high += counts[start + level] < total - cut
        for level in range(256):
            tables[start + level] = min(max(level - low, 0) * 255 // (high - low), 255) if high > low else level
    look_up(pixels, edit, tables)
