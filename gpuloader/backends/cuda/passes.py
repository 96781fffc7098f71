"""Launching the pass and copy kernels on device columns."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from gpuloader.backends.cuda.queue import Queue
from gpuloader.core.column import BFLOAT16, Column, DeviceData, all_alike
from gpuloader.core.passes import OUT_H, RESIZED_H, WINDOW_H, Filter, Pass

# This paragraph mirrors kernels/pass.cuh.
_ADDRESSES = "out out_offsets in in_offsets geometry tile_ends table fill arithmetic weights weight_starts"
_NUMBERS = (
    "rows tiles_per_row channels filter border steps planar in_dtype in_bytes out_dtype out_bytes "
    "grid_h grid_w tile_h tile_w tile_patches"
)
PASS = np.dtype([(name, np.uint64) for name in _ADDRESSES.split()] + [(name, np.int32) for name in _NUMBERS.split()])
_DTYPE_NAMES: tuple[Any, ...] = ("?", "i1", "i2", "u1", "u2", "f2", BFLOAT16, "f4", "i4", "i8", "u4", "u8", "f8")
_TILE_COLUMNS, _TILE_LINES, _TILE_PIXELS = 256, 128, 4096
_WEIGHT_BYTES = 8

DTYPES = {np.dtype(name): number for number, name in enumerate(_DTYPE_NAMES)}
_BYTE_KERNELS = {Filter.LINEAR: "pass_linear"} | {filter: "pass_point" for filter in Filter if filter <= Filter.NEAREST}
_OPENCV_TAPS = {Filter.LINEAR: 2, Filter.CUBIC: 4, Filter.LANCZOS: 8}
_PIECE_BYTES = 4096  # as in kernels/copy.cu
_IDENTITY = np.tile(np.arange(256, dtype=np.uint32), (3, 1))
_WARP = 32
_SMALL_BLOCK = 128


class Tiling(NamedTuple):
    h: int
    w: int
    patches: int
    threads: int


def address(column: Column) -> int:
    assert isinstance(column.data, DeviceData)
    return column.data.address


def run_pass(queue: Queue, plan: Pass, source: Column, out: Column) -> None:
    geometry = np.asarray(plan.geometry, np.int64)
    module = _fastest_module(plan, source, out)
    sizes = geometry[:, OUT_H : OUT_H + 2]
    uniform = all_alike(sizes)
    (grid_h, grid_w), (out_h, out_w) = plan.grid, (sizes[0] if uniform else sizes.max(axis=0)).tolist()
    if not (out_h and out_w and plan.channels):
        return
    # Elements are that kernel's unit of work, so its tiles have fewer pixels where there are many channels.
    most_pixels = max(_TILE_PIXELS // plan.channels, 1) if module == "pass_any" else _TILE_PIXELS
    tiling = _tiling(out_h // grid_h, out_w // grid_w, grid_w, most_pixels)
    heights, widths = (out_h, out_w) if uniform else sizes.T
    tiles = (
        grid_h * _ceil(grid_w, tiling.patches) * _ceil(heights // grid_h, tiling.h) * _ceil(widths // grid_w, tiling.w)
    )
    tiles_per_row, tile_ends, blocks = _shares(queue, tiles, len(geometry))

    def upload(array: np.ndarray | None) -> int:
        return 0 if array is None else queue.upload(array)

    table = plan.table if module == "pass_any" else _wide_table(plan.table, plan.channels)
    steps = [[operation, *operands] for operation, operands in plan.arithmetic]
    weighted = plan.filter > Filter.NEAREST and module != "pass_linear"
    fields = (
        *(address(out), _upload_integers(queue, out.offsets), address(source), _upload_integers(queue, source.offsets)),
        *(upload(geometry), tile_ends, upload(table), upload(plan.fill)),
        upload(np.array(steps, np.float32) if steps else None),
        *(_room_for_weights(queue, plan.filter, geometry) if weighted else (0, 0)),
        *(len(geometry), tiles_per_row, plan.channels, plan.filter, plan.border, len(steps), plan.planar),
        *(DTYPES[source.dtype], source.dtype.itemsize, DTYPES[out.dtype], out.dtype.itemsize),
        *(grid_h, grid_w, tiling.h, tiling.w, tiling.patches),
    )
    argument = np.array([fields], PASS).tobytes()
    if weighted:
        grid = (len(geometry), min(_ceil(out_h + out_w, _SMALL_BLOCK), 64))
        queue.launch("pass_weights", "pass_weights", grid, _SMALL_BLOCK, argument)
    variant = plan.channels if module != "pass_any" else "weighted" if weighted else "point"
    queue.launch(module, f"{module}_{variant}", blocks, tiling.threads, argument)


def copy_rows(queue: Queue, source: Column, out: Column) -> None:
    item_bytes, uniform = source.dtype.itemsize, all_alike(source.shapes)
    sizes = math.prod(source.shapes[0].tolist()) if uniform else source.sizes
    pieces_per_row, ends, pieces = _shares(queue, _ceil(sizes * item_bytes, _PIECE_BYTES), len(source))
    addresses = (
        *(address(out), _upload_integers(queue, out.offsets), address(source), _upload_integers(queue, source.offsets)),
        *(0 if isinstance(sizes, int) else _upload_integers(queue, sizes), ends),
    )
    arguments = (*addresses, sizes if uniform else 0, item_bytes, pieces_per_row, pieces, len(source))
    queue.launch("copy", "copy_rows", _ceil(pieces, _SMALL_BLOCK // _WARP), _SMALL_BLOCK, *arguments)


def _fastest_module(plan: Pass, source: Column, out: Column) -> str:
    looked_up = plan.table is not None or (out.dtype == np.uint8 and not plan.arithmetic)
    if source.dtype != np.uint8 or plan.channels not in (1, 3) or out.dtype.itemsize > 4 or not looked_up:
        return "pass_any"
    if source.data.size >= 2**31 and source.sizes.max() >= 2**31:
        return "pass_any"
    return _BYTE_KERNELS.get(plan.filter, "pass_weighted")


def _wide_table(table: np.ndarray | None, channels: int) -> np.ndarray:
    """The table's bits as 32-bit entries; without a table, each byte itself."""
    if table is None:
        return _IDENTITY[:channels]
    return table if table.itemsize == 4 else _widened(table.tobytes(), table.itemsize)


@functools.lru_cache(maxsize=64)
def _widened(entries: bytes, item_bytes: int) -> np.ndarray:
    return np.frombuffer(entries, f"u{item_bytes}").astype(np.uint32)


@functools.lru_cache(maxsize=256)
def _tiling(patch_h: int, patch_w: int, patches_across: int, most_pixels: int) -> Tiling:
    """Tiles of about equal size for the launch's largest patch."""
    most_columns = min(_TILE_COLUMNS, most_pixels)
    if patch_w <= most_columns:
        w, patches = patch_w, _even_share(patches_across, most_columns // patch_w)
    else:
        w, patches = min(_ceil(_even_share(patch_w, most_columns), _WARP) * _WARP, most_columns), 1
    columns = w * patches
    h = _even_share(patch_h, min(most_pixels // columns, _TILE_LINES))
    # A thread's set-up costs as much as several pixels, so small tiles get few threads.
    small = columns <= _SMALL_BLOCK and h * columns <= 8 * _SMALL_BLOCK
    threads = _SMALL_BLOCK if small else _ceil(_TILE_COLUMNS // columns * columns, _WARP) * _WARP
    return Tiling(h, w, patches, threads)


def _shares(queue: Queue, counts: int | np.ndarray, rows: int) -> tuple[int, int, int]:
    """What `find_row` needs, from the pieces in every row or in each: their count or their ends, and the total."""
    if isinstance(counts, int):
        return counts, 0, counts * rows
    ends = counts.cumsum()
    return 0, _upload_integers(queue, ends), int(ends[-1])


def _room_for_weights(queue: Queue, filter: Filter, geometry: np.ndarray) -> tuple[int, int]:
    """The addresses of `Pass.weights` and `Pass.weight_starts`."""
    window, resized, outputs = (geometry[:, field : field + 2] for field in (WINDOW_H, RESIZED_H, OUT_H))
    reach = 4 if filter == Filter.CUBIC_ANTIALIASED else 2
    most_taps = _OPENCV_TAPS.get(filter) or reach * np.maximum(window, resized) // np.maximum(resized, 1) + 2
    counts = (outputs * (most_taps + 1)).reshape(-1)
    ends = counts.cumsum()
    return queue.temporary(ends[-1] * _WEIGHT_BYTES), _upload_integers(queue, ends - counts)


def _upload_integers(queue: Queue, values: np.ndarray) -> int:
    return queue.upload(np.asarray(values, np.int64))


def _ceil(value: Any, divisor: int) -> Any:
    return -(-value // divisor)


def _even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts of at most `most`."""
    return _ceil(total, _ceil(total, most))
