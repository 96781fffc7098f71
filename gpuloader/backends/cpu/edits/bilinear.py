"""`places.linear` for RGB bytes. A line's taps are gathered first, so that the same arithmetic runs in vectors."""

from typing import Any

import numpy as np

from gpuloader.backends.cpu.edits import places
from gpuloader.backends.cpu.edits.colours import edit_at
from gpuloader.native.routines import address_of, after, at, copy_bytes, inner

f32, i32, u32 = np.float32, np.int32, np.uint32
_OUTSIDE, _AT_AN_EDGE = -1, -2
_for_any_channels = inner(places.linear)


@inner
def _word(pixel: Any) -> Any:
    return u32(u32(pixel[0]) | u32(pixel[1]) << 8 | u32(pixel[2]) << 16)


@inner
def _gather(source: Any, edit: Any, xs: Any, ys: Any, taps: Any) -> None:
    """Four lines of words: each pixel's top left, top right, bottom left and bottom right tap."""
    height, width, count = i32(edit.height), i32(edit.width), np.int64(edit.out_width)
    start, outside, corners = address_of(source), _word(at(edit.data, source)), at(address_of(taps), np.int32)
    for x in range(count):
        left, top = i32(np.floor(xs[x])), i32(np.floor(ys[x]))
        inside = (left >= 0) & (left < width - 2) & (top >= 0) & (top < height - 1)  # two bytes too many are read
        touches = (left >= -1) & (left < width) & (top >= -1) & (top < height)
        corners[x] = i32(top * width + left) if inside else i32(_AT_AN_EDGE) if touches else i32(_OUTSIDE)
    for x in range(count):
        if corners[x] >= 0:
            first = start + 3 * corners[x]
            above, below = at(first, np.uint64)[0], at(first + 3 * width, np.uint64)[0]
            taps[x], taps[count + x] = above, above >> np.uint64(24)
            taps[2 * count + x], taps[3 * count + x] = below, below >> np.uint64(24)
        elif corners[x] == _OUTSIDE:
            taps[x] = taps[count + x] = taps[2 * count + x] = taps[3 * count + x] = outside
        else:
            for tap in range(4):
                column, line = i32(np.floor(xs[x])) + (tap & 1), i32(np.floor(ys[x])) + (tap >> 1)
                is_there = 0 <= column < width and 0 <= line < height
                taps[tap * count + x] = _word(after(source, 3 * (line * width + column))) if is_there else outside


@inner
def _level(word: Any, shift: int) -> Any:
    return f32(i32(u32(word >> u32(shift)) & u32(255)))


@inner
def _channel(words: Any, across: Any, down: Any, shift: int) -> Any:
    near = down[0] * _level(words[0], shift) + down[1] * _level(words[2], shift)
    far = down[0] * _level(words[1], shift) + down[1] * _level(words[3], shift)
    return u32(i32(across[0] * near + across[1] * far + f32(0.5)) << shift)


@inner
def _blend(xs: Any, ys: Any, taps: Any, count: int) -> None:
    """Leaves each pixel in the place of its first tap."""
    for x in range(count):
        across, down = places.linear_weights(xs[x] - np.floor(xs[x])), places.linear_weights(ys[x] - np.floor(ys[x]))
        words = taps[x], taps[count + x], taps[2 * count + x], taps[3 * count + x]
        taps[x] = (
            _channel(words, across, down, 0) | _channel(words, across, down, 8) | _channel(words, across, down, 16)
        )


def linear(target: Any, source: Any, record: int, scratch: int) -> None:
    edit = edit_at(record)
    if edit.channels != 3:
        return _for_any_channels(target, source, record, scratch)
    count = np.int64(edit.out_width)
    xs, ys, taps = at(scratch, np.float32), at(scratch + 4 * count, np.float32), at(scratch + 8 * count, np.uint32)
    for y in range(edit.out_height):
        places.trace_line(edit, y, xs, ys)
        _gather(source, edit, xs, ys, taps)
        _blend(xs, ys, taps, count)
        line, last = address_of(after(target, 3 * y * count)), count - 1
        for x in range(last):  # each word's fourth byte is overwritten by the next
            at(line + 3 * x, np.uint32)[0] = taps[x]
        copy_bytes(line + 3 * last, address_of(after(taps, last)), 3)
