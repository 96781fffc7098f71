"""A pass: all the work on an image that fits between one read and one write of its pixels.

The slots come in a fixed order, and both back ends implement exactly this:

1. Window. Pixel (y, x, c) is element `offset + y * stride_y + x * stride_x + c * stride_c` of the row. Strides
   are signed, so crops, flips, EXIF turns and CHW input cost nothing.
2. Resample the window to `resized_h` x `resized_w`. The result has the input's dtype, rounded as if stored.
3. Place. Output row `y` shows resampled row `v = origin_y + y * step_y`, with `step_y` +1 or -1. A `v` outside
   `[low_y, high_y)` is padding: `fill` under `Border.CONSTANT`, else folded into that range as `np.pad` does.
   Columns likewise.
4. Values. uint8 goes through `table`; other dtypes go through `arithmetic` and a cast. `fill` does too.
5. Store, as HWC or CHW, cut into a row-major grid of equal patches that follow one another.
"""

import enum
from dataclasses import dataclass, replace

import numpy as np


class Filter(enum.IntEnum):
    """How a pass resamples. The centred and the antialiased ones follow Pillow's `resize`, the others OpenCV's."""

    NONE = 0
    NEAREST_CENTRED = 1
    NEAREST = 2
    LINEAR = 3
    CUBIC = 4
    AREA = 5
    LANCZOS = 6
    LINEAR_ANTIALIASED = 7
    CUBIC_ANTIALIASED = 8


class Border(enum.IntEnum):
    """What padding shows: a constant, or the image continued as by `np.pad`."""

    CONSTANT = 0
    EDGE = 1
    REFLECT = 2
    SYMMETRIC = 3


class Arithmetic(enum.IntEnum):
    ADD = 0
    MULTIPLY = 1
    DIVIDE = 2


# Columns of `Pass.geometry`. Each y entry is followed by its x entry, so `[:, WINDOW_H : WINDOW_H + 2]` is a size.
(
    OFFSET, STRIDE_C, STRIDE_Y, STRIDE_X, WINDOW_H, WINDOW_W, RESIZED_H, RESIZED_W,
    ORIGIN_Y, ORIGIN_X, STEP_Y, STEP_X, LOW_Y, LOW_X, HIGH_Y, HIGH_X, OUT_H, OUT_W,
    GEOMETRY_FIELDS,
) = range(19)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Pass:
    """One pass over a chunk. The dtypes are those of the columns that it is run on.

    Input is any real or bool dtype without a filter, and uint8, uint16, float32 or float64 with one past
    `NEAREST`. Output is any real or bool dtype, or `BFLOAT16`.
    """

    geometry: np.ndarray  # int64 (rows, GEOMETRY_FIELDS)
    channels: int
    filter: Filter = Filter.NONE
    border: Border = Border.CONSTANT
    fill: np.ndarray | None = None  # input dtype (channels,); None is zero
    # Output dtype (channels, 256), for uint8 input only and built on the host, so both back ends round alike.
    table: np.ndarray | None = None
    # Steps on float32 values, each rounded before the next, with float32 (channels,) operands. The cast that
    # follows acts as NumPy's `astype`. Unused where there is a table.
    arithmetic: tuple[tuple[Arithmetic, np.ndarray], ...] = ()
    planar: bool = False  # store CHW
    grid: tuple[int, int] = (1, 1)  # patches down and across; they divide the output exactly

    def take(self, rows: np.ndarray | slice) -> "Pass":
        return replace(self, geometry=self.geometry[rows])
