"""Decoding a chunk's images on the host: baseline JPEGs by our decoder, the rest by `formats.readers`."""

from collections.abc import Callable, Sequence

import numpy as np

from gpuloader.backends.cpu.jpeg.decoder import decode_baseline
from gpuloader.core import threads
from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows, DamagedSampleError
from gpuloader.formats.image import check_mode, decode_file
from gpuloader.formats.picture import Colour


def decode_windows(encoded: Column, windows: np.ndarray, out: Column) -> None:
    """Write the RGB pixels of each row's window (top, left, height, width), as stored, to the same row of `out`.

    Raises `BadRows` for the damaged rows, once all others are written.
    """

    def decode(row: int) -> None:
        top, left, height, width = windows[row].tolist()
        out.row(row)[...] = decode_file(encoded.row(row))[top : top + height, left : left + width]

    _each(decode, np.flatnonzero(~decode_baseline(encoded, windows, out)).tolist())


def decode_whole(files: Column, mode: str, background: Colour | None = None) -> list[np.ndarray]:
    """Each row's pixels as stored, not turned, as `formats.image.decode_file` describes them.

    Raises `BadRows` for the damaged rows. The arrays may be read-only, and need not be contiguous.
    """
    check_mode(mode, background)
    pixels = {}

    def decode(row: int) -> None:
        pixels[row] = decode_file(files.row(row), mode, background)

    _each(decode, range(len(files)))
    return [pixels[row] for row in range(len(files))]


def _each(decode: Callable[[int], None], rows: Sequence[int]) -> None:
    reasons = {}

    def attempt(index: int) -> None:
        try:
            decode(rows[index])
        except DamagedSampleError as error:
            reasons[rows[index]] = str(error)

    threads.each(attempt, len(rows))
    if reasons:
        raise BadRows(dict(sorted(reasons.items())), damaged=True)
