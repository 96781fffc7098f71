"""Baseline JPEG on the GPU: a descriptor for each image, and seven launches for the batch.

See docs/contributing/jpeg.md.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from gpuloader.core.column import Column, DeviceData
from gpuloader.native import jit

if TYPE_CHECKING:
    from gpuloader.backends.cuda.queue import Queue

# These mirror kernels/jpeg_batch.cuh, which explains them.
CHUNK_BYTES = 128
TILE_CHUNKS = 256
SPAN_CHUNKS, OVERLAP_CHUNKS = 192, 16
SPAN_THREADS = TILE_CHUNKS
TRANSFORM_THREADS = 128
COLOUR_THREADS = 256
COLOUR_QUADS = 8 * COLOUR_THREADS
_TABLE_BYTES, _CHUNK_STATE_BYTES, _TILE_SUMS_BYTES, _RECORD_BYTES = 2048, 24, 24, 8
_PROGRESS_WORDS = 5  # the first is set for a declined image

IMAGE = np.dtype(
    [
        ("file", "i8"),
        ("pixels", "i8"),
        ("parts", "i8", 9),  # tables, stream, segment ends, chunks, tile sums, records and three planes
        ("file_bytes", "i4"),
        ("scan_start", "i4"),
        ("quant", "i4", 3),
        ("huffman", "i4", 6),
        *((name, "i4") for name in ("components", "sampling_x", "sampling_y", "blend_x", "blend_y")),
        *((name, "i4") for name in ("mcus_x", "blocks", "segments", "segment_blocks", "first_record", "record_count")),
        ("window", "i4", 4),
        ("extents", "i4", 8),
        ("file_chunks", "i4"),
        ("first_group", "i4", 4),
    ],
    align=True,
)


# Each row's bytes of scratch memory; its thread blocks over tiles, blocks, pixels and spans; and all five totals.
Plan = tuple[np.ndarray, np.ndarray, tuple[int, int, int, int, int]]


def scratch_bytes(encoded: Column, windows: np.ndarray) -> np.ndarray:
    """The device memory that `decode` takes for each row, besides the file and the pixels; 0 unless `baseline`."""
    return _plan(np.empty(1, IMAGE), encoded, windows, encoded.offsets)[0]


def decode(
    queue: "Queue", encoded: Column, windows: np.ndarray, out: Column, meanwhile: Callable[[], None] | None = None
) -> np.ndarray:
    """Write each row's window to `out` as RGB, and return which rows the kernels declined and left unwritten.

    Both columns are on the device, and every header of `encoded` is `baseline`. Calls `meanwhile` once the kernels are
    sent, and then waits for the queue.
    """
    assert isinstance(encoded.data, DeviceData) and isinstance(out.data, DeviceData)
    rows = len(encoded)
    if not rows:
        return np.zeros(0, bool)
    images = queue.staging(rows * IMAGE.itemsize, temporary=True)
    _, groups, (size, tiles, transforms, colours, spans) = _plan(images.view(IMAGE), encoded, windows, out.offsets)
    work = queue.staging(4 * (_PROGRESS_WORDS * rows + tiles + transforms + colours + spans), temporary=True)
    _list_work(work.view(np.int32), groups)

    start, progress = queue.upload(images), queue.upload(work)
    owners = progress + 4 * _PROGRESS_WORDS * rows
    scratch, batch, files = queue.temporary(size), (progress, start), encoded.data.address
    over_tiles = scratch, *batch, owners, files
    queue.launch("jpeg", "jpeg_count", rows + tiles, TILE_CHUNKS, *over_tiles, rows)
    queue.launch("jpeg", "jpeg_unstuff", tiles, TILE_CHUNKS, *over_tiles)
    span_owners = owners + 4 * (tiles + transforms + colours)
    queue.launch("jpeg", "jpeg_synchronise", spans, SPAN_THREADS, scratch, *batch, span_owners, files)
    queue.launch("jpeg", "jpeg_mend", tiles, TILE_CHUNKS, *over_tiles)
    queue.launch("jpeg", "jpeg_index", tiles, TILE_CHUNKS, *over_tiles)
    owners += 4 * tiles
    queue.launch("jpeg", "jpeg_transform", transforms, TRANSFORM_THREADS, scratch, *batch, owners, files)
    owners += 4 * transforms
    queue.launch("jpeg", "jpeg_colour", colours, COLOUR_THREADS, out.data.address, *batch, owners, scratch)
    if meanwhile:
        queue.record()
        meanwhile()
    return queue.download(progress, 4 * _PROGRESS_WORDS * rows).view(np.uint32)[::_PROGRESS_WORDS] != 0


def _plan(images: np.ndarray, encoded: Column, windows: np.ndarray, pixels: np.ndarray) -> Plan:
    """Fills in each row's descriptor. Rows past the end of `images` share its last."""
    arrays = encoded.headers, encoded.offsets, encoded.shapes[:, 0], windows, pixels
    return _describe(images, *map(np.ascontiguousarray, arrays))


@jit()
def _divide_up(size: int, part: int) -> int:
    return (size + part - 1) // part


@jit()
def _chroma_extent(low: int, high: int, size: int, sampling: int, blend: int) -> tuple[int, int]:
    """The first and last chroma sample that pixels `low` to `high` of an axis need."""
    return max(low - blend, 0) // sampling, min(high + blend, size - 1) // sampling


@jit()
def _describe(
    images: np.ndarray,
    headers: np.ndarray,
    files: np.ndarray,
    file_bytes: np.ndarray,
    windows: np.ndarray,
    pixels: np.ndarray,
) -> Plan:
    sizes, groups = np.zeros(len(headers), np.int64), np.zeros((len(headers), 4), np.int64)
    used, totals = 0, np.zeros(4, np.int64)
    for row in range(len(headers)):
        image, header = images[min(row, len(images) - 1)], headers[row]
        if not header.baseline:
            continue
        image.file, image.file_bytes, image.pixels = files[row], file_bytes[row], pixels[row]
        for field in range(4):
            image.window[field] = windows[row, field]
        components, sampling_x, sampling_y = header.components, header.sampling_x, header.sampling_y
        image.components, image.sampling_x, image.sampling_y = components, sampling_x, sampling_y
        image.scan_start = header.scan_start
        for component in range(3):
            image.quant[component] = header.quant_offset[component]
            image.huffman[2 * component] = header.dc_offset[component]
            image.huffman[2 * component + 1] = header.ac_offset[component]

        # libjpeg repeats samples where it would blend across a plane that is only one or two samples wide.
        image.blend_x = sampling_x == 2 and header.width > 4
        image.blend_y = sampling_y == 2 and (sampling_x == 1 or header.width > 4)
        top, left, height, width = image.window[0], image.window[1], image.window[2], image.window[3]
        bottom, right = top + height - 1, left + width - 1
        low_y, high_y = _chroma_extent(top, bottom, header.height, sampling_y, image.blend_y)
        low_x, high_x = _chroma_extent(left, right, header.width, sampling_x, image.blend_x)
        for field, value in enumerate((np.int64(top), bottom, np.int64(left), right, low_y, high_y, low_x, high_x)):
            image.extents[field] = value
        luma_blocks = (bottom // 8 + 1 - top // 8) * (right // 8 + 1 - left // 8)
        chroma_blocks = (high_y // 8 + 1 - low_y // 8) * (high_x // 8 + 1 - low_x // 8) if components == 3 else 0

        mcu_blocks = sampling_x * sampling_y + components - 1
        image.mcus_x = _divide_up(header.width, 8 * sampling_x)
        row_blocks = image.mcus_x * mcu_blocks
        image.blocks = _divide_up(header.height, 8 * sampling_y) * row_blocks
        image.segment_blocks = header.restart_interval * mcu_blocks if header.restart_interval else image.blocks
        image.segments = _divide_up(image.blocks, image.segment_blocks)
        image.first_record = low_y // 8 * row_blocks
        image.record_count = (high_y // 8 + 1 - low_y // 8) * row_blocks
        image.file_chunks = _divide_up(image.file_bytes - image.scan_start + 15, CHUNK_BYTES)

        groups[row, 0] = _divide_up(image.file_chunks, TILE_CHUNKS)
        groups[row, 1] = _divide_up(luma_blocks, TRANSFORM_THREADS) + 2 * _divide_up(chroma_blocks, TRANSFORM_THREADS)
        groups[row, 2] = _divide_up(height * ((width + 6) // 4), COLOUR_QUADS)
        groups[row, 3] = _divide_up(max(image.file_chunks - OVERLAP_CHUNKS, 1), SPAN_CHUNKS - OVERLAP_CHUNKS)
        for launch in range(4):
            image.first_group[launch] = totals[launch]
            totals[launch] += groups[row, launch]

        parts = (
            2 * components * _TABLE_BYTES,
            image.file_chunks * CHUNK_BYTES,
            image.segments * 4,
            image.file_chunks * _CHUNK_STATE_BYTES,
            groups[row, 0] * _TILE_SUMS_BYTES,
            image.record_count * _RECORD_BYTES,
            luma_blocks * 64,
            chroma_blocks * 64,
            chroma_blocks * 64,
        )
        for part, size in enumerate(parts):
            image.parts[part] = used + sizes[row]
            sizes[row] += _divide_up(size + 16, 128) * 128  # readers load a few words past the stream and the planes
        used += sizes[row]
    return sizes, groups, (used, totals[0], totals[1], totals[2], totals[3])


@jit()
def _list_work(work: np.ndarray, groups: np.ndarray) -> None:
    """Zeroed progress for each image, then each thread block's image."""
    place = _PROGRESS_WORDS * len(groups)
    work[:place] = 0
    for launch in range(4):
        for row in range(len(groups)):
            for group in range(groups[row, launch]):
                work[np.uint64(place + group)] = row
            place += groups[row, launch]
