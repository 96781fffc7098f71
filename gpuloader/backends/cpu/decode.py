"""Decoding a window of each image of a chunk on the host: baseline JPEGs by our decoder, the rest by Pillow."""

import numpy as np

from gpuloader.backends.cpu.jpeg.decoder import decode_baseline
from gpuloader.core import threads
from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows, DamagedSampleError
from gpuloader.formats.image import decode_file


def decode_windows(encoded: Column, windows: np.ndarray, out: Column) -> None:
    """Write the RGB pixels of each row's window (top, left, height, width), as stored, to the same row of `out`.

    Raises `BadRows` for the damaged rows, once all others are written.
    """
    others = np.flatnonzero(~decode_baseline(encoded, windows, out)).tolist()
    reasons = {}

    def decode_other(index: int) -> None:
        row = others[index]
        top, left, height, width = windows[row].tolist()
        try:
            out.row(row)[...] = decode_file(encoded.row(row))[top : top + height, left : left + width]
        except DamagedSampleError as error:
            reasons[row] = str(error)

    threads.each(decode_other, len(others))
    if reasons:
        raise BadRows(dict(sorted(reasons.items())), damaged=True)
