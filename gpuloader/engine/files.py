"""Columns of encoded images: their bytes, their headers, and turning them upright."""

from dataclasses import replace

import numpy as np

from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows
from gpuloader.engine.execute import Executor
from gpuloader.engine.geometry import TURNS
from gpuloader.engine.primitives import affine
from gpuloader.formats import image


def with_headers(column: Column, executor: Executor, owner: str) -> Column:
    """The rows as uint8 vectors, with their image headers set."""
    (column,) = executor.run([column])
    if column.headers is not None:
        return column
    column = executor.workspace.to_host(column) if column.on_device else column
    if column.dtype != np.uint8 or column.rank != 1:
        files = [_file_bytes(row) for row in column.rows()]
        advice = "Give it the bytes of an image file, or drop it if the images are decoded already."
        reasons = {
            row: f"{owner}: expected bytes or a uint8 vector, not {_describe(column.row(row))}. {advice}"
            for row, data in enumerate(files)
            if data is None
        }
        if reasons:
            raise BadRows(reasons)
        column = Column.from_rows(files)
    return replace(column, headers=image.read_headers(column))


def _file_bytes(value: object) -> np.ndarray | None:
    if isinstance(value, bytes | bytearray | memoryview):
        return np.frombuffer(value, np.uint8)
    if isinstance(value, np.ndarray) and value.dtype.kind == "S" and value.size == 1:
        # NumPy pads byte strings with zeros. A BMP or TIFF may really end in some; a cut JPEG must not gain any.
        padded = value.tobytes()
        return np.frombuffer(padded.rstrip(b"\0") if padded.startswith(b"\xff\xd8") else padded, np.uint8)
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim == 1:
        return value
    return None


def _describe(value: object) -> str:
    return f"{value.dtype} of shape {value.shape}" if isinstance(value, np.ndarray) else type(value).__name__


def turn_matrices(orientations: np.ndarray, heights: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The forward matrices from stored images of these sizes to upright ones."""
    transposed, upside_down, mirrored = TURNS[orientations].T
    heights, widths = np.where(transposed, widths, heights), np.where(transposed, heights, widths)
    down, across, straight = 1 - 2 * upside_down, 1 - 2 * mirrored, 1 - transposed
    x, y = (across * straight, across * transposed, mirrored * widths), (down * transposed, down * straight)
    return affine(len(orientations), *x, *y, upside_down * heights)


def upright(pixels: list[np.ndarray], orientations: np.ndarray) -> Column:
    """HW or HWC rows, turned."""
    turned = []
    for array, (transposed, upside_down, mirrored) in zip(pixels, TURNS[orientations].tolist(), strict=True):
        array = array.swapaxes(0, 1) if transposed else array
        turned.append(array[:: -1 if upside_down else 1, :: -1 if mirrored else 1])
    return Column.from_rows(turned)
