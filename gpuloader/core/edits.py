"""An edit: one step on one image, as a record. Rows of a chunk may each have other edits, and any number of them.

Both back ends implement exactly this, in float32 with every operation rounded. Integer pixels are clipped and
rounded half up when stored; floats are never clipped. `v` stands for `values`, and grey is 0.299 R + 0.587 G + 0.114 B.

In place:

- BLEND, 3 channels: `v[0] * x + (v[1] * grey + v[3 + channel])`. CONTRAST adds `v[2]` times the image's mean grey.
- SCALE: `v[0] * x + v[3]`, on any number of channels.
- HUE, 3 channels: floats turn by `v[0]` of a circle. uint8 goes through OpenCV's full-range HSV, adding `v[1]` to H.
- HSV, 3 channels: turn by `v[0]` of a circle, and multiply saturation by `v[1]`, up to 1, and value by `v[2]`.
- LEVELS, uint8: keep the bits of `v[2]`, then add `v[3]` to the levels from `v[0]` to `v[1]`; 0 inverts them.
- EQUALIZE, uint8: OpenCV's `equalizeHist` on each channel.
- STRETCH, uint8: spread each channel over 0 to 255, leaving out the share `v[0]` of its pixels at each end. `data` is
  256 bytes, 0 for the levels that are not counted.
- FILL: set `box` to the pixel in `data`. NOISE: set each element to the `data` item that its hash with `key` picks.

From one buffer to the other:

- NEAREST, LINEAR, CUBIC: `v` is the 3x3 matrix from a target pixel's (x, y, 1) to its place in the source, where pixel
  centres are whole numbers. Pixels outside the source are the one in `data`. CUBIC is OpenCV's.
- SHARPEN: `v[0] * x + v[1] * (4 * x + the sum of the 3x3 pixels)`. The outermost pixels are copied.
- BLUR_DOWN, BLUR_ACROSS: `data` holds float32 weights for the distances 0 to `radius`. Edges reflect as in OpenCV.
- PASTE: the partner's pixels inside `box`, and the source's outside it. With an empty box, a copy.
- MIX: `v[0] * x + v[1] * partner`.

With Pillow's arithmetic, on uint8. They store by cutting the fraction off, and their grey is
`floor(v[2] * R + v[3] * G + v[4] * B + v[5])`:

- PILLOW_BLEND, 3 channels: `base + v[0] * (x - base) + v[1]`, where the base is the pixel's grey. In PILLOW_CONTRAST,
  on 1 or 3 channels, it is the image's mean grey, rounded if `v[5]` is not 0. In PILLOW_SHARPEN it is the rounded mean
  of the 3x3 pixels, with the middle counted 5 times.
- PILLOW_HUE, 3 channels: through Pillow's HSV, adding `v[1]` to H. PILLOW_EQUALIZE: `ImageOps.equalize`.
- PILLOW_LINEAR, PILLOW_CUBIC: a place outside the source gives the pixel in `data`; taps outside repeat its edge.
- PILLOW_NEAREST, any dtype: an affine map in 16.16 fixed point. `box` starts with the first pixel's (x, y).
"""

import enum
import math
from dataclasses import dataclass

import numpy as np

from gpuloader.core.column import Column
from gpuloader.native import jit


class Kind(enum.IntEnum):
    """Mirrored in kernels/edit.cuh. The order groups them: measured first, then in place, then moving."""

    NOTHING = 0
    CONTRAST = 1
    PILLOW_CONTRAST = 2
    EQUALIZE = 3
    PILLOW_EQUALIZE = 4
    STRETCH = 5
    BLEND = 6
    PILLOW_BLEND = 7
    SCALE = 8
    HUE = 9
    PILLOW_HUE = 10
    HSV = 11
    LEVELS = 12
    FILL = 13
    NOISE = 14
    NEAREST = 15
    PILLOW_NEAREST = 16
    LINEAR = 17
    PILLOW_LINEAR = 18
    PILLOW_CUBIC = 19
    CUBIC = 20
    SHARPEN = 21
    PILLOW_SHARPEN = 22
    BLUR_DOWN = 23
    BLUR_ACROSS = 24
    PASTE = 25
    MIX = 26


LAST_MEASURED, LAST_IN_PLACE = Kind.STRETCH, Kind.NOISE
MOST_MEASURED_CHANNELS = 4
NOISE_BITS = 10  # NOISE picks among this power of two of items
GREY = (0.299, 0.587, 0.114)
FIXED_ONE = 1 << 16
# Rounding after adding this cuts the fraction off, and leaves a flat area its level though the weights sum to under 1.
CUTTING_OFF = 2**-10 - 0.5

EDIT = np.dtype(
    [
        *((name, np.int32) for name in ("kind", "height", "width", "channels", "out_height", "out_width")),
        ("planes", np.int32),  # a CHW image is this many images of one channel, each with its own item of a fill
        ("radius", np.int32),
        ("row", np.int32),
        ("partner_row", np.int32),
        ("round", np.int32),  # how many edits of its row come before it
        ("reads", np.int32),  # which of the two buffers; a moving edit writes the other
        ("box", np.int32, 4),  # top, left, height, width
        ("values", np.float32, 9),
        ("key", np.uint32),
        ("data", np.int64),  # a byte offset in `Edits.data`; `locate` makes it an address
        *((name, np.int64) for name in ("source", "target", "partner")),  # set by `locate`
    ]
)


@dataclass(frozen=True, eq=False)
class Edits:
    records: np.ndarray  # EDIT; a row's records are in the order that they run
    data: bytes = b""


def locate(records: np.ndarray, buffers: tuple[Column, Column], addresses: tuple[int, int], data: int) -> np.ndarray:
    """A record with addresses for each image that a record covers: rows may hold planes, frames or patches."""
    first, second = (np.array(column.offsets, np.int64) for column in buffers)
    # Side by side, because NumPy gives up the GIL for a call on more than 500 numbers.
    sizes = math.prod(buffers[0].shapes.T)
    return _locate(records, first, second, sizes, *addresses, data, buffers[0].dtype.itemsize)


@jit()
def _locate(
    records: np.ndarray,
    first_offsets: np.ndarray,
    second_offsets: np.ndarray,
    sizes: np.ndarray,
    first: int,
    second: int,
    data: int,
    item_bytes: int,
) -> np.ndarray:
    count = 0
    for edit in records:
        count += sizes[edit.row] // (edit.height * edit.width * edit.channels)
    located, count = np.empty(count, records.dtype), 0
    for edit in records:
        size, out_size = edit.height * edit.width * edit.channels, edit.out_height * edit.out_width * edit.channels
        starts = first + first_offsets[edit.row] * item_bytes, second + second_offsets[edit.row] * item_bytes
        for image in range(sizes[edit.row] // size):
            located[count] = edit
            placed = located[count]
            placed.source = starts[edit.reads] + image * size * item_bytes
            placed.target = starts[edit.reads ^ (edit.kind > LAST_IN_PLACE)] + image * out_size * item_bytes
            placed.partner = first + (first_offsets[edit.partner_row] + image * size) * item_bytes
            placed.data = data + edit.data
            if edit.kind == Kind.FILL or Kind.NEAREST <= edit.kind <= Kind.CUBIC:
                placed.data += image % edit.planes * item_bytes
            placed.key += image * size
            count += 1
    return located
