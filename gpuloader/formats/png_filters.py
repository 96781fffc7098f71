"""Undoing the prediction of a PNG's rows."""

import numpy as np

from gpuloader.formats.fields import signed
from gpuloader.native import jit


@jit(nogil=True)
def unfilter(rows: np.ndarray, pixel_bytes: int) -> bool:
    """In place, on rows that each start with their filter's number. Returns whether all those numbers are known."""
    for y in range(len(rows)):
        kind = rows[y, 0]
        if kind > 4:
            return False
        for x in range(1, rows.shape[1] if kind else 0):
            left = signed(rows[y, x - pixel_bytes]) if x > pixel_bytes else 0
            above = signed(rows[y - 1, x]) if y else 0
            corner = signed(rows[y - 1, x - pixel_bytes]) if y and x > pixel_bytes else 0
            if kind == 4:
                a, b, c = abs(above - corner), abs(left - corner), abs(left + above - 2 * corner)
                rows[y, x] += left if a <= b and a <= c else above if b <= c else corner
            else:
                rows[y, x] += left if kind == 1 else above if kind == 2 else (left + above) >> 1
    return True
