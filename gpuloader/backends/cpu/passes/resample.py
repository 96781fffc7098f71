"""Samplers that filter. Each source row is resampled across once, into a ring of rows that stays in cache.

Weights are made for output columns, after flips and folds, so only what the output shows is computed.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuloader.backends.cpu.passes import blocks
from gpuloader.backends.cpu.passes.blocks import BLOCK, HALF
from gpuloader.backends.cpu.passes.job import X, Y, job_at, shown
from gpuloader.backends.cpu.passes.weights import OPENCV_BITS, PILLOW_BITS, linear_taps, most_taps, taps
from gpuloader.core.passes import RESIZED_H, RESIZED_W, STEP_X, WINDOW_H, WINDOW_W, Border, Filter
from gpuloader.native.routines import address_of, at, call, copy_bytes, inner

_RING_BYTES = 1 << 22  # past this, rows are resampled again, four times at worst


class Layout(NamedTuple):
    """Where a sampler's buffers lie. Each has room for whole blocks."""

    taps: int  # one pixel's weights, as float64
    firsts: int  # each column's first source pixel
    counts: int
    weights: int
    line: int  # a source row that had to be gathered
    floats: int  # a source row as floating point, or source rows summed down
    line_totals: int
    totals: int
    result: int
    tags: int  # the source row in each place of the ring
    ring: int
    end: int
    ring_rows: int
    ring_pitch: int
    most: int  # taps across; even


@inner
def lay_out(start: int, address: int, geometry: Any, columns: int) -> Layout:
    job = job_at(address)
    most = (most_taps(job.filter, geometry[WINDOW_W], geometry[RESIZED_W]) + 1) & -2
    most_down = most_taps(job.filter, geometry[WINDOW_H], geometry[RESIZED_H])
    columns = (columns + 2 * BLOCK) & -BLOCK
    pitch = columns * job.channels * (8 if job.loader else 4) + 64  # an odd count of cache lines spreads over sets
    line_items = ((geometry[WINDOW_W] + most) * job.channels + 128) & -64
    ring_rows = min(most_down, max(_RING_BYTES // pitch, 2))
    firsts = start + 8 * ((max(most, most_down) + 8) & -8)
    weights = firsts + 16 * columns
    line = weights + 16 * most * columns
    floats = line + line_items * job.item
    line_totals = floats + 8 * line_items
    totals = line_totals + 8 * line_items
    tags = totals + 2 * pitch
    ring = tags + 8 * ((ring_rows + 8) & -8)
    end = ring + ring_rows * pitch
    counts, result = firsts + 8 * columns, totals + pitch
    buffers = (start, firsts, counts, weights, line, floats, line_totals, totals, result, tags, ring)
    return Layout(*buffers, end, ring_rows, pitch, most)


@inner
def _begin(address: int, layout: Layout) -> None:
    """Note the source columns in use, make `firsts` count items from the first of them, and empty the ring."""
    job = job_at(address)
    firsts, counts, columns = at(layout.firsts, np.int64), at(layout.counts, np.int64), job.right - job.left
    low, high, most = firsts[0], 0, 0
    for column in range(columns):
        low, high, most = (
            min(low, firsts[column]),
            max(high, firsts[column] + counts[column]),
            max(most, counts[column]),
        )
    job.first_column, job.columns, job.taps = low, high - low, most
    for column in range(columns + BLOCK):
        firsts[column] = (firsts[column] - low) * job.lanes if column < columns else 0
    for place in range(layout.ring_rows):
        at(layout.tags, np.int64)[place] = -1


@inner
def _line(address: int, row: int, spare: int) -> int:
    """A source row's columns in use, interleaved, with room after them for taps of no weight to be read."""
    job = job_at(address)
    start = job.window + row * job.stride_y + job.first_column * job.stride_x
    size = job.lanes * job.item
    in_order = job.stride_x == size and (job.lanes == 1 or job.stride_c == job.item)
    if in_order and start + (job.columns + job.taps) * size + 8 <= job.source_end:
        return start
    call(job.copy_pixels, (spare, start, job.columns, job.stride_x, job.stride_c, job.lanes, job.item))
    return spare


@inner
def _sums_down_first(kind: int, geometry: Any) -> bool:
    """Pillow rounds between the axes, and starts with the one that leaves it less to do."""
    lost_h, lost_w = geometry[WINDOW_H] - geometry[RESIZED_H], geometry[WINDOW_W] - geometry[RESIZED_W]
    return kind >= Filter.LINEAR_ANTIALIASED and lost_h > 0 and lost_h > 2 * lost_w


@inner
def _weight_place(column: int, lanes: int, steps: int) -> int:
    """The byte offset of a column's first pair of weights, where each block has `steps` vectors of them."""
    if lanes == 1:
        return (column >> 4) * steps * 64 + (column & 15) * 4
    return (column >> 2) * steps * 64 + (column & 1) * 32 + (column & 2) * 8


@inner
def _put_pair(place: int, lanes: int, first: int, second: int) -> None:
    pair = (first & 0xFFFF) | (second & 0xFFFF) << 16
    if lanes == 1:
        at(place, np.uint32)[0] = pair
    else:
        at(place, np.int64)[0] = at(place, np.int64)[1] = pair | pair << 32


@inner
def _copy_rows(address: int, to: int, top: int, bottom: int) -> None:
    """For an image that has its size already, as most of COCO's have for YOLO."""
    job = job_at(address)
    geometry = at(job.geometry, np.int64)
    start, step = job.window + shown(geometry, X, job.left, 0) * job.stride_x, job.stride_x * geometry[STEP_X]
    for index in range(top, bottom):
        target, line = to + (index - top) * job.pitch, start + shown(geometry, Y, index, 0) * job.stride_y
        call(job.copy_pixels, (target, line, job.right - job.left, step, job.stride_c, job.lanes, job.item))


def sample_linear(scratch: int, address: int, to: int, top: int, bottom: int) -> None:
    """OpenCV's fixed-point LINEAR on uint8, which is also its AREA for images that grow."""
    job = job_at(address)
    geometry, kind, lanes, columns = at(job.geometry, np.int64), job.filter, job.lanes, job.right - job.left
    layout = lay_out(scratch, address, geometry, columns)
    firsts, weights, tags = layout.firsts, layout.weights, at(layout.tags, np.int64)
    width, resized_width, height = geometry[WINDOW_W], geometry[RESIZED_W], geometry[WINDOW_H]
    if width == resized_width and height == geometry[RESIZED_H] and job.border == Border.CONSTANT:
        return _copy_rows(address, to, top, bottom)
    if job.fresh:
        for column in range(columns):
            x = shown(geometry, X, job.left + column, job.border)
            first, near, far = linear_taps(kind, x, width, resized_width, True)
            at(firsts, np.int64)[column], at(layout.counts, np.int64)[column] = first, min(2, width - first)
            _put_pair(weights + _weight_place(column, lanes, 1), lanes, near, far)
        _begin(address, layout)
    for index in range(top, bottom):
        first, near, far = linear_taps(kind, shown(geometry, Y, index, job.border), height, geometry[RESIZED_H], False)
        upper, lower = max(first, 0), min(first + 1, height - 1)
        for row in range(upper, lower + 1):
            if tags[row & 1] == row:
                continue
            tags[row & 1] = row
            line, sums = _line(address, row, layout.line), layout.ring + (row & 1) * layout.ring_pitch
            if lanes == 3:
                for column in range(0, columns, 4):
                    blocks.linear_across(sums + 6 * column, line, firsts + 8 * column, weights + 16 * column, 3)
            elif lanes == 1:
                for column in range(0, columns, 16):
                    blocks.linear_across(sums + 2 * column, line, firsts + 8 * column, weights + 4 * column, 1)
            else:
                for column in range(columns):
                    pair = at(weights + _weight_place(column, lanes, 1), np.int16)
                    pixel = at(line + at(firsts, np.int64)[column], np.uint8)
                    for lane in range(lanes):
                        total = pixel[lane] * pair[0] + pixel[lane + lanes] * pair[1]
                        at(sums, np.int16)[column * lanes + lane] = total >> 4
        upper, lower = layout.ring + (upper & 1) * layout.ring_pitch, layout.ring + (lower & 1) * layout.ring_pitch
        for item in range(0, columns * lanes, BLOCK):
            blocks.linear_down(layout.result + item, upper + 2 * item, lower + 2 * item, near, far)
        copy_bytes(to + (index - top) * job.pitch, layout.result, columns * lanes)


@inner
def _prepare_bytes(address: int, layout: Layout) -> None:
    job = job_at(address)
    geometry, lanes, columns = at(job.geometry, np.int64), job.lanes, job.right - job.left
    found = at(layout.taps, np.float64)
    for column in range(columns):
        x = shown(geometry, X, job.left + column, job.border)
        first, count = taps(job.filter, False, True, x, geometry[WINDOW_W], geometry[RESIZED_W], found)
        at(layout.firsts, np.int64)[column], at(layout.counts, np.int64)[column] = first, count
        place, low_bits = layout.weights + _weight_place(column, lanes, layout.most), (1 << OPENCV_BITS) - 1
        for tap in range(0, layout.most, 2):
            near, far = int(found[tap]) if tap < count else 0, int(found[tap + 1]) if tap + 1 < count else 0
            _put_pair(place + 64 * tap, lanes, near & low_bits, far & low_bits)
            _put_pair(place + 64 * tap + 64, lanes, near >> OPENCV_BITS, far >> OPENCV_BITS)
    _begin(address, layout)
    for item in range(columns * lanes + BLOCK):
        at(layout.totals, np.int32)[item] = HALF


@inner
def _bytes_across(address: int, layout: Layout, sums: int, line: int) -> None:
    job = job_at(address)
    lanes, columns, pairs = job.lanes, job.right - job.left, (job.taps + 1) >> 1
    rounds = job.filter >= Filter.LINEAR_ANTIALIASED
    firsts, weights, most = layout.firsts, layout.weights, layout.most
    if lanes == 3:
        for x in range(0, columns, 4):
            blocks.sum_across(sums + 12 * x, line, firsts + 8 * x, weights + 16 * most * x, pairs, rounds, 3)
    elif lanes == 1:
        for x in range(0, columns, 16):
            blocks.sum_across(sums + 4 * x, line, firsts + 8 * x, weights + 4 * most * x, pairs, rounds, 1)
    else:
        for x in range(columns):
            halves = at(weights + _weight_place(x, lanes, most), np.int16)
            pixels = at(line + at(firsts, np.int64)[x], np.uint8)
            for lane in range(lanes):
                total = 0
                for tap in range(at(layout.counts, np.int64)[x]):
                    low = 64 * (tap >> 1) + (tap & 1)
                    total += pixels[tap * lanes + lane] * (halves[low] + (halves[low + 32] << OPENCV_BITS))
                at(sums, np.int32)[x * lanes + lane] = (
                    min(max((total + HALF) >> PILLOW_BITS, 0), 255) if rounds else total
                )


@inner
def _bytes_down_first(address: int, layout: Layout, to: int, first: int, count: int) -> None:
    job = job_at(address)
    totals, items = at(layout.line_totals, np.int32), job.columns * job.lanes
    for item in range(items):
        totals[item] = HALF
    for tap in range(count):
        line = at(_line(address, first + tap, layout.line), np.uint8)
        weight = np.int32(at(layout.taps, np.float64)[tap])
        for item in range(items):
            totals[item] += line[item] * weight
    for item in range(0, items, BLOCK):
        blocks.round_down(layout.floats + item, layout.line_totals + 4 * item)
    _bytes_across(address, layout, layout.ring, layout.floats)
    sums, out = at(layout.ring, np.int32), at(to, np.uint8)
    for item in range((job.right - job.left) * job.lanes):
        out[item] = sums[item]


def sample_bytes(scratch: int, address: int, to: int, top: int, bottom: int) -> None:
    """Fixed-point filters of any width on uint8: OpenCV's CUBIC and LANCZOS, and Pillow's."""
    job = job_at(address)
    geometry, items = at(job.geometry, np.int64), (job.right - job.left) * job.lanes
    layout = lay_out(scratch, address, geometry, job.right - job.left)
    found, tags = at(layout.taps, np.float64), at(layout.tags, np.int64)
    if job.fresh:
        _prepare_bytes(address, layout)
    for index in range(top, bottom):
        y = shown(geometry, Y, index, job.border)
        first, count = taps(job.filter, False, True, y, geometry[WINDOW_H], geometry[RESIZED_H], found)
        if _sums_down_first(job.filter, geometry):
            _bytes_down_first(address, layout, to + (index - top) * job.pitch, first, count)
            continue
        for row in range(first, first + count):
            place = row % layout.ring_rows
            sums, weight = layout.ring + place * layout.ring_pitch, int(found[row - first])
            if tags[place] != row:
                tags[place] = row
                _bytes_across(address, layout, sums, _line(address, row, layout.line))
            for item in range(0, items, BLOCK):
                blocks.add_down(layout.totals + 4 * item, sums + 4 * item, weight)
        for item in range(0, items, BLOCK):
            blocks.round_down(layout.result + item, layout.totals + 4 * item)
        copy_bytes(to + (index - top) * job.pitch, layout.result, items)


@inner
def _floats_across(layout: Layout, sums: Any, columns: int, lanes: int) -> None:
    line, weights = at(layout.floats, sums), at(layout.weights, sums)
    for column in range(columns):
        first, count = at(layout.firsts, np.int64)[column], at(layout.counts, np.int64)[column]
        start = column * layout.most
        if lanes == 3:
            weight = weights[start]
            red, green, blue = line[first] * weight, line[first + 1] * weight, line[first + 2] * weight
            for tap in range(1, count):
                weight, item = weights[start + tap], first + 3 * tap
                red, green, blue = (
                    red + line[item] * weight,
                    green + line[item + 1] * weight,
                    blue + line[item + 2] * weight,
                )
            sums[3 * column], sums[3 * column + 1], sums[3 * column + 2] = red, green, blue
            continue
        for lane in range(lanes):
            total = line[first + lane] * weights[start]
            for tap in range(1, count):
                total += line[first + tap * lanes + lane] * weights[start + tap]
            sums[column * lanes + lane] = total


@inner
def _floats_down_first(address: int, layout: Layout, sums: Any, first: int, count: int) -> None:
    job = job_at(address)
    line, totals, items = at(layout.floats, sums), at(layout.line_totals, sums), job.columns * job.lanes
    for item in range(items):
        totals[item] = 0
    for tap in range(count):
        call(job.loader, (layout.floats, _line(address, first + tap, layout.line), items, 0, 1))
        weight = at(layout.taps, np.float64)[tap]
        for item in range(items):
            totals[item] += line[item] * weight
    call(job.rounder, (layout.line, layout.line_totals, items, job.item, 1))
    call(job.loader, (layout.floats, layout.line, items, 0, 1))
    _floats_across(layout, sums, job.right - job.left, job.lanes)


def sample_floats(scratch: Any, address: int, to: int, top: int, bottom: int) -> None:
    """Any filter on any dtype, in the floating-point type that `scratch` points to."""
    job = job_at(address)
    geometry, kind, lanes, columns = at(job.geometry, np.int64), job.filter, job.lanes, job.right - job.left
    layout = lay_out(address_of(scratch), address, geometry, columns)
    found, tags, items = at(layout.taps, np.float64), at(layout.tags, np.int64), columns * lanes
    totals, number = at(layout.totals, scratch), at(layout.result, scratch)  # storing to `number` rounds to the type
    height, width = geometry[WINDOW_H], geometry[WINDOW_W]
    resized_height, resized_width = geometry[RESIZED_H], geometry[RESIZED_W]
    shrinks = height >= resized_height and width >= resized_width
    whole_factors = kind == Filter.AREA and height % resized_height == 0 and width % resized_width == 0
    if job.fresh:
        for column in range(columns):
            x = shown(geometry, X, job.left + column, job.border)
            first, count = taps(kind, shrinks, False, x, width, resized_width, found)
            at(layout.firsts, np.int64)[column], at(layout.counts, np.int64)[column] = first, count
            for tap in range(count):
                at(layout.weights, scratch)[column * layout.most + tap] = 1.0 if whole_factors else found[tap]
        _begin(address, layout)
    for index in range(top, bottom):
        first, count = taps(kind, shrinks, False, shown(geometry, Y, index, job.border), height, resized_height, found)
        for item in range(items):
            totals[item] = 0
        if _sums_down_first(kind, geometry):
            _floats_down_first(address, layout, totals, first, count)
            count = 0
        for row in range(first, first + count):
            place = row % layout.ring_rows
            sums = at(layout.ring + place * layout.ring_pitch, scratch)
            if tags[place] != row:
                tags[place] = row
                call(job.loader, (layout.floats, _line(address, row, layout.line), job.columns * lanes, 0, 1))
                _floats_across(layout, sums, columns, lanes)
                if kind >= Filter.LINEAR_ANTIALIASED:  # Pillow stores an image between the two axes
                    call(job.rounder, (layout.result, address_of(sums), items, job.item, 1))
                    call(job.loader, (address_of(sums), layout.result, items, 0, 1))
            number[0] = 1.0 if whole_factors else found[row - first]
            weight = number[0]
            for item in range(items):
                totals[item] += sums[item] * weight
        if whole_factors:
            number[0] = np.float32(1) / np.float32((height // resized_height) * (width // resized_width))
            weight = number[0]
            for item in range(items):
                totals[item] *= weight
        call(job.rounder, (to + (index - top) * job.pitch, layout.totals, items, job.item, 1))
