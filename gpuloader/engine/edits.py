"""Primitives that each row may have or lack, and their packing into the records of `core/edits.py`.

A field that is an `Amount` holds one number, or one for each row. Masks get only the edits that are a `Move`.
"""

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from gpuloader.core.edits import EDIT, FIXED_ONE, MOST_MEASURED_CHANNELS, NOISE_BITS, Edits, Kind
from gpuloader.core.passes import Filter
from gpuloader.engine import values
from gpuloader.engine.primitives import Move, Primitive, affine
from gpuloader.native import jit

Amount = float | np.ndarray

PILLOW_GREY = (19595 / FIXED_ONE, 38470 / FIXED_ONE, 7471 / FIXED_ONE, 0.5)
BLENDABLE = ("uint8", "uint16", "float32")
_RGB, _MEASURABLE = range(3, 4), range(1, MOST_MEASURED_CHANNELS + 1)  # counts of channels
_SMOOTHING_TOTAL = 13  # of the 3x3 weights that sharpening moves away from: 5 in the middle, and 1 around it
_REACH_SIGMAS = 5.5  # the weights beyond this sum to less than float32 can show
_WARPS = {Filter.NEAREST: Kind.NEAREST, Filter.LINEAR: Kind.LINEAR, Filter.CUBIC: Kind.CUBIC}
_EVERY_ROW = np.ones(1, bool)


@dataclass(eq=False)
class Edit(Primitive):
    chosen: np.ndarray | None = field(default=None, kw_only=True)  # bool (rows,); None for all

    kind: ClassVar[Kind]
    channels: ClassVar[range | None] = None  # the counts that it takes, as HWC; None for any, and CHW too

    @property
    def dtypes(self) -> Sequence[str] | None:
        """The pixels that it takes; None for all."""
        return ("uint8", "float32")

    def pack(self, dimensions: np.ndarray, planar: bool, dtype: np.dtype) -> Edits:
        """A record for each chosen row, given every row's height, width and channels."""
        chosen = _EVERY_ROW if self.chosen is None else self.chosen
        count = len(dimensions) if self.chosen is None else int(np.count_nonzero(chosen))
        records = np.frombuffer(bytearray(count * EDIT.itemsize), EDIT)
        _describe(records, int(self.kind), chosen, dimensions, planar)
        return Edits(records, self.fill_in(records, dtype) or b"")

    def fill_in(self, records: np.ndarray, dtype: np.dtype) -> bytes | None:
        """Set the fields of this kind. Gives the bytes that their `data` points into."""
        return None


@dataclass(eq=False)
class Scale(Edit):
    """`gain * x + shift`."""

    gain: Amount
    shift: Amount = 0
    kind = Kind.SCALE

    def fill_in(self, records: np.ndarray, dtype: np.dtype) -> None:
        _set(records, {0: self.gain, 3: self.shift})


@dataclass(eq=False)
class Blend(Edit):
    """`gain` of each pixel and the rest of its grey, plus `shift`, which is (rows, 3)."""

    gain: Amount
    shift: np.ndarray | None = None
    kind = Kind.BLEND
    channels = _RGB

    def fill_in(self, records: np.ndarray, dtype: np.dtype) -> None:
        _set(records, {0: self.gain, 1: 1 - self.gain} | ({} if self.shift is None else {3: self.shift}))


@dataclass(eq=False)
class Grey(Blend):
    """Only the chosen rows need colours, since the others may be grey already."""

    gain: Amount = 0
    channels = range(1, 4)


@dataclass(eq=False)
class Contrast(Edit):
    """`gain` of each pixel and the rest of the image's mean grey."""

    gain: Amount
    kind, channels = Kind.CONTRAST, _RGB

    def fill_in(self, records: np.ndarray, dtype: np.dtype) -> None:
        _set(records, {0: self.gain, 2: 1 - self.gain})


@dataclass(eq=False)
class Hue(Edit):
    turns: Amount  # of a full circle
    kind, channels = Kind.HUE, _RGB

    def fill_in(self, records: np.ndarray, dtype: np.dtype) -> None:
        _set(records, {0: self.turns, 1: np.trunc(255 * self.turns)})


@dataclass(eq=False)
class Hsv(Edit):
    turns: Amount
    saturation_gain: Amount
    value_gain: Amount
    kind, channels = Kind.HSV, _RGB

    def fill_in(self, records: np.ndarray, dtype: np.dtype) -> None:
        _set(records, {0: self.turns, 1: self.saturation_gain, 2: self.value_gain})


@dataclass(eq=False)
class Levels(Edit):
    """Keep the highest `bits` of each level, then invert the levels in a range, which by default is empty.

    Where `lift` is not 0, it is added to those levels instead.
    """

    bits: int | np.ndarray = 8
    invert_from: Amount = 255
    invert_to: Amount = 0
    lift: Amount = 0
    kind, dtypes = Kind.LEVELS, ("uint8",)

    def fill_in(self, records: np.ndarray, dtype: np.dtype) -> None:
        _set(records, {0: self.invert_from, 1: self.invert_to, 2: 256 - (256 >> self.bits), 3: self.lift})


class Equalize(Edit):
    kind, channels, dtypes = Kind.EQUALIZE, _MEASURABLE, ("uint8",)


@dataclass(eq=False)
class Stretch(Edit):
    """Spread each channel over 0 to 255, leaving out the share `cutoff` of its pixels at each end."""

    cutoff: float = 0
    ignored_levels: Sequence[int] = ()
    kind, channels, dtypes = Kind.STRETCH, _MEASURABLE, ("uint8",)

    def fill_in(self, records: np.ndarray, dtype: np.dtype) -> bytes:
        _set(records, {0: self.cutoff})
        counted = bytearray(b"\1" * 256)
        for level in self.ignored_levels:
            counted[level] = 0
        return bytes(counted)


@dataclass(eq=False)
class Fill(Edit):
    boxes: np.ndarray  # per_row(top, left, height, width)
    pixel: tuple[float, ...] = (0,)
    kind, dtypes = Kind.FILL, None

    def fill_in(self, records: np.ndarray, dtype: np.dtype) -> bytes:
        _set_boxes(records, self.boxes)
        return _pixel(self.pixel, records, dtype)


@dataclass(eq=False)
class Noise(Edit):
    """Fill boxes with noise: standard normal for floats, and uniform over 0 to 255 for integers."""

    boxes: np.ndarray
    keys: np.ndarray
    kind, dtypes = Kind.NOISE, None

    def fill_in(self, records: np.ndarray, dtype: np.dtype) -> bytes:
        _set_boxes(records, self.boxes)
        records["key"] = self.keys[records["row"]]
        return _quantiles(dtype)


@dataclass(eq=False)
class Sharpen(Edit):
    degree: Amount  # 0 smooths, 1 changes nothing, and 2 sharpens
    kind, dtypes = Kind.SHARPEN, BLENDABLE

    def fill_in(self, records: np.ndarray, dtype: np.dtype) -> None:
        _set(records, {0: self.degree, 1: (1 - self.degree) / _SMOOTHING_TOTAL})


@dataclass(eq=False)
class Blur(Edit):
    """A Gaussian along one axis: 0 is down and 1 across."""

    axis: int
    sigma: Amount
    most_radius: int
    kind, dtypes = Kind.BLUR_DOWN, BLENDABLE

    def fill_in(self, records: np.ndarray, dtype: np.dtype) -> bytes:
        sigmas = np.atleast_1d(np.asarray(self.sigma, float))
        return _gaussians(records, self.kind + self.axis, sigmas, self.most_radius).tobytes()


@dataclass(eq=False)
class Warp(Edit, Move):
    """Each pixel shows a place in the old image. With `sizes`, the images change size, and every row is chosen."""

    backward: np.ndarray  # (rows, 3, 3): from a new pixel's (x, y, 1) to that place, where centres are whole numbers
    filter: Filter  # NEAREST, LINEAR or CUBIC
    fill: tuple[int, ...] = (0,)
    sizes: np.ndarray | None = None  # per_row(height, width)
    kind = Kind.NEAREST

    @property
    def dtypes(self) -> Sequence[str] | None:
        return None if self.filter == Filter.NEAREST else BLENDABLE

    def forward(self, heights: np.ndarray, widths: np.ndarray) -> np.ndarray:
        backward = self.backward if self.chosen is None else np.where(self.chosen[:, None, None], self.backward, _SAME)
        return _TO_CORNERS @ np.linalg.inv(backward) @ _TO_CENTRES

    def fill_in(self, records: np.ndarray, dtype: np.dtype) -> bytes:
        records["kind"] = _WARPS[self.filter]
        _set(records, {0: self.backward.reshape(-1, 9)})
        if self.sizes is not None:
            records["out_height"], records["out_width"] = self.sizes.T
        return _pixel(self.fill, records, dtype)


_SAME, _TO_CORNERS, _TO_CENTRES = (affine(1, 1, 0, shift, 0, 1, shift) for shift in (0, 0.5, -0.5))


@dataclass(eq=False)
class Paste(Edit):
    """Show a box of another row. Every row is chosen; an empty box changes nothing."""

    partners: np.ndarray
    boxes: np.ndarray
    kind, dtypes = Kind.PASTE, None

    def fill_in(self, records: np.ndarray, dtype: np.dtype) -> None:
        _set_boxes(records, self.boxes)
        records["partner_row"] = self.partners


@dataclass(eq=False)
class Mix(Edit):
    """`shares` of each row and the rest of another. Every row is chosen; a share of 1 copies it exactly."""

    partners: np.ndarray
    shares: np.ndarray
    kind, dtypes = Kind.MIX, (*BLENDABLE, "float16")

    def fill_in(self, records: np.ndarray, dtype: np.dtype) -> None:
        _set(records, {0: self.shares, 1: 1 - self.shares})
        records["partner_row"] = self.partners
        records["kind"][self.shares == 1] = Kind.PASTE


@dataclass(eq=False)
class PillowBlend(Edit):
    """`Blend`, cut to a whole number after adding `bias`. So is a grey, which is R, G, B and 1 times `weights`."""

    gain: Amount
    bias: float = 0
    weights: tuple[float, ...] = PILLOW_GREY
    kind, channels, dtypes = Kind.PILLOW_BLEND, _RGB, ("uint8",)

    def fill_in(self, records: np.ndarray, dtype: np.dtype) -> None:
        _set(records, {0: self.gain, 1: np.array([(self.bias, *self.weights)])})


class PillowContrast(PillowBlend):
    kind, channels = Kind.PILLOW_CONTRAST, range(1, 4, 2)


class PillowHue(Hue):
    kind, dtypes = Kind.PILLOW_HUE, ("uint8",)


class PillowEqualize(Equalize):
    kind = Kind.PILLOW_EQUALIZE


class PillowSharpen(PillowBlend):
    kind, channels = Kind.PILLOW_SHARPEN, _MEASURABLE


class PillowWarp(Warp):
    """As `Image.transform` samples."""

    @property
    def dtypes(self) -> Sequence[str] | None:
        return None if self.filter == Filter.NEAREST else ("uint8",)

    def fill_in(self, records: np.ndarray, dtype: np.dtype) -> bytes:
        pixel = super().fill_in(records, dtype)
        if self.filter == Filter.NEAREST:
            _use_fixed_point(records, self.backward)
        else:
            records["kind"] = Kind.PILLOW_LINEAR if self.filter == Filter.LINEAR else Kind.PILLOW_CUBIC
        return pixel


def _set(records: np.ndarray, amounts: dict[int, Amount]) -> None:
    """Put each row's numbers in `values`, from the given places on."""
    for place, amount in amounts.items():
        table = np.ascontiguousarray(amount, np.float64)
        _set_values(records, place, table.reshape(len(table), -1))


def _pixel(levels: tuple[float, ...], records: np.ndarray, dtype: np.dtype) -> bytes:
    return values.fill_pixel(levels, _most_channels(records), dtype).tobytes()


@functools.cache
def _quantiles(dtype: np.dtype) -> bytes:
    """Evenly spaced ones, for the back ends to pick from."""
    shares = (np.arange(1 << NOISE_BITS) + 0.5) / (1 << NOISE_BITS)
    if dtype.kind in "biu":
        return (shares * (2 if dtype.kind == "b" else 256)).astype(np.uint8).astype(dtype).tobytes()
    return values.cast(np.array([statistics.NormalDist().inv_cdf(share) for share in shares]), dtype).tobytes()


# These loops keep the GIL, which NumPy would give up for each field. An array of one stands for every row.
@jit()
def _describe(records: np.ndarray, kind: int, chosen: np.ndarray, dimensions: np.ndarray, planar: bool) -> None:
    count = 0
    for row in range(len(dimensions)):
        if chosen[min(row, len(chosen) - 1)]:
            edit, channels = records[count], dimensions[row, 2]
            edit.kind, edit.row = kind, row
            edit.height = edit.out_height = dimensions[row, 0]
            edit.width = edit.out_width = dimensions[row, 1]
            edit.planes, edit.channels = (channels, 1) if planar else (1, channels)
            count += 1


@jit()
def _set_values(records: np.ndarray, place: int, table: np.ndarray) -> None:
    for edit in records:
        for index in range(table.shape[1]):
            edit.values[place + index] = table[min(edit.row, len(table) - 1), index]


@jit()
def _set_boxes(records: np.ndarray, boxes: np.ndarray) -> None:
    for edit in records:
        for index in range(4):
            edit.box[index] = boxes[edit.row, index]


@jit()
def _use_fixed_point(records: np.ndarray, backward: np.ndarray) -> None:
    """Where Pillow does: for an affine map that turns or shears, and whose numbers fit."""
    for edit in records:
        matrix = backward[edit.row]
        fits = matrix[2, 0] == matrix[2, 1] == 0 and matrix[2, 2] == 1 and (matrix[0, 1] != 0 or matrix[1, 0] != 0)
        for axis in range(2):
            fits &= max(abs(matrix[axis, 0]), abs(matrix[axis, 1])) < 256 and abs(matrix[axis, 2]) < 32767
        for axis in range(2 * fits):
            edit.kind, edit.box[axis] = Kind.PILLOW_NEAREST.value, math.floor((matrix[axis, 2] + 0.5) * FIXED_ONE + 0.5)
            for step in range(2):
                edit.values[3 * axis + step] = math.floor(matrix[axis, step] * FIXED_ONE + 0.5) / FIXED_ONE


@jit()
def _most_channels(records: np.ndarray) -> int:
    most = 1
    for edit in records:
        most = max(most, edit.planes * edit.channels)
    return most


@jit()
def _gaussians(records: np.ndarray, kind: int, sigmas: np.ndarray, most_radius: int) -> np.ndarray:
    """The half kernel of each sigma, to which the records are pointed."""
    weights, radii = np.zeros((len(sigmas), most_radius + 1), np.float32), np.empty(len(sigmas), np.int64)
    for row in range(len(sigmas)):
        radii[row], weights[row, 0], total = int(min(_REACH_SIGMAS * sigmas[row], most_radius)), 1, 1.0
        for distance in range(1, radii[row] + 1):
            weights[row, distance] = math.exp(-0.5 * (distance / sigmas[row]) ** 2)
            total += 2 * weights[row, distance]
        for distance in range(radii[row] + 1):
            weights[row, distance] /= total
    for edit in records:
        row = min(edit.row, len(sigmas) - 1)
        edit.kind, edit.radius, edit.data = kind * (radii[row] > 0), radii[row], row * weights.strides[0]
    return weights
