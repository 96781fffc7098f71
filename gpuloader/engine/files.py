"""Columns of encoded images: their bytes, their headers, and the decoding that only the host does."""

from dataclasses import replace

import numpy as np

from gpuloader.core import threads
from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows, DamagedSampleError
from gpuloader.engine.geometry import TURNS
from gpuloader.engine.lazy import LazyColumn
from gpuloader.formats import image


def with_headers(lazy: LazyColumn, owner: str) -> Column:
    """The rows as uint8 vectors, with their image headers set."""
    column = lazy.column(temporary=True)
    if column.headers is not None:
        return column
    column = lazy.workspace.to_host(column) if column.on_device else column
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


def decode_on_host(files: Column, mode: str) -> list[np.ndarray]:
    """Each row's pixels as stored, in a mode of `formats.image.decode_file`."""
    pixels, reasons = {}, {}

    def decode(row: int) -> None:
        try:
            pixels[row] = image.decode_file(files.row(row), mode)
        except DamagedSampleError as error:
            reasons[row] = str(error)

    threads.each(decode, len(files))
    if reasons:
        raise BadRows(dict(sorted(reasons.items())), damaged=True)
    return [pixels[row] for row in range(len(files))]


def upright(pixels: list[np.ndarray], orientations: np.ndarray) -> Column:
    turned = []
    for array, (transposed, upside_down, mirrored) in zip(pixels, TURNS[orientations].tolist(), strict=True):
        array = array.swapaxes(0, 1) if transposed else array
        turned.append(array[:: -1 if upside_down else 1, :: -1 if mirrored else 1])
    return Column.from_rows(turned)
