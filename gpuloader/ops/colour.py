"""Ops on colour. They leave masks alone, round and clip uint8, and never clip floats."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.edits import Edits, Kind
from gpuloader.core.random import Draws
from gpuloader.engine.lazy import LazyColumn
from gpuloader.native import jit
from gpuloader.ops import arguments
from gpuloader.ops.editing import MEASURABLE, RGB, EditOp, copies

MOST_FACTOR = 1 << 24
# ImageNet's principal components of colour (Krizhevsky et al., 2012), each times its eigenvalue, in levels of 255.
_AXES = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
_COMPONENTS = _AXES * [55.46, 4.794, 1.148]
_ADJUSTMENTS = (Kind.SCALE.value, Kind.CONTRAST.value, Kind.BLEND.value, Kind.HUE.value)


class _ColourOp(EditOp):
    skips_masks = True


@dataclass(frozen=True)
class RandomColorAdjust(_ColourOp):
    """Change brightness, contrast, saturation and hue, in an order drawn for each image.

    Each argument is a (min, max) range or a number: `x` stands for (1 - x, 1 + x), or (-x, x) turns of hue.

    >>> RandomColorAdjust(brightness=(2, 2))(np.uint8([[[10, 100, 200]]])).tolist()
    [[[20, 200, 255]]]
    """

    brightness: Any = (1, 1)
    contrast: Any = (1, 1)
    saturation: Any = (1, 1)
    hue: Any = (0, 0)

    is_random = True
    channel_counts = RGB

    def __post_init__(self) -> None:
        for name in ("brightness", "contrast", "saturation"):
            self.settle(**{name: arguments.around(self.name, name, getattr(self, name), 1, 0, MOST_FACTOR)})
        self.settle(hue=arguments.around(self.name, "hue", self.hue, 0, -0.5, 0.5))

    def lower(self, images: LazyColumn, draws: Draws) -> list[Edits]:
        records = copies(self.records(images, Kind.NOTHING), len(_ADJUSTMENTS))
        ranges = np.array([self.brightness, self.contrast, self.saturation, self.hue])
        _draw_adjustments(records, draws.uniforms(2 * len(_ADJUSTMENTS)), ranges)
        return [Edits(records)]


@jit()
def _draw_adjustments(records: np.ndarray, uniforms: np.ndarray, ranges: np.ndarray) -> None:
    """`records` holds every row's first step, then every row's second, and so on."""
    rows, steps = len(uniforms), len(_ADJUSTMENTS)
    for row in range(rows):
        for step in range(steps):
            turn = 0  # the steps are in the order of one draw each
            for other in range(steps):
                turn += (uniforms[row, other], other) < (uniforms[row, step], step)
            edit, kind = records[turn * rows + row], _ADJUSTMENTS[step]
            amount = ranges[step, 0] + (ranges[step, 1] - ranges[step, 0]) * uniforms[row, steps + step]
            if amount != (0 if kind == Kind.HUE else 1):
                edit.kind, edit.values[0] = kind, amount
                edit.values[2 if kind == Kind.CONTRAST else 1] = int(255 * amount) if kind == Kind.HUE else 1 - amount


@dataclass(frozen=True)
class RandomGrayscale(_ColourOp):
    """With probability `prob`, put the grey level in all three channels.

    >>> RandomGrayscale(1.0)(np.uint8([[[255, 0, 0]]])).tolist()
    [[[76, 76, 76]]]
    """

    prob: float = 0.1

    is_random = True

    def __post_init__(self) -> None:
        self.settle(prob=checks.within(self.name, "prob", self.prob, 0, 1))

    def lower(self, images: LazyColumn, draws: Draws) -> list[Edits]:
        records = self.records(images, Kind.BLEND * (draws.uniform() < self.prob))
        channels = records["channels"]
        self.refuse(
            (channels != 1) & (channels != 3),
            lambda row: f"it needs 1 or 3 channels, not {channels[row]}. Convert the image to RGB first.",
        )
        records["kind"] *= channels == 3
        records["values"][:, 1] = 1
        return [Edits(records)]


@dataclass(frozen=True)
class RandomLighting(_ColourOp):
    """Add AlexNet's lighting noise, of deviation `alpha` along ImageNet's colour axes, to levels of 0 to 255."""

    alpha: float = 0.05

    is_random = True
    channel_counts = RGB

    def __post_init__(self) -> None:
        self.settle(alpha=checks.within(self.name, "alpha", self.alpha, 0, MOST_FACTOR))

    def lower(self, images: LazyColumn, draws: Draws) -> list[Edits]:
        records = self.records(images, Kind.BLEND)
        normals = np.sqrt(-2 * np.log1p(-draws.uniforms(3))) * np.cos(2 * math.pi * draws.uniforms(3))
        records["values"][:, 0] = 1
        records["values"][:, 3:6] = self.alpha * (normals[:, None] * _COMPONENTS).sum(axis=2)
        return [Edits(records)]


@dataclass(frozen=True)
class Invert(_ColourOp):
    """`255 - x`.

    >>> Invert()(np.uint8([[0, 200]])).tolist()
    [[255, 55]]
    """

    channels_first = True

    def lower(self, images: LazyColumn, draws: Draws) -> list[Edits]:
        records = self.records(images, Kind.SCALE)
        records["values"][:, :4] = -1, 0, 0, 255
        return [Edits(records)]


@dataclass(frozen=True)
class RandomSolarize(_ColourOp):
    """Invert the levels in a range drawn from inside `threshold`. With equal ends, invert that level and all above.

    >>> RandomSolarize((128, 128))(np.uint8([[127, 128, 250]])).tolist()
    [[127, 127, 5]]
    """

    threshold: Any = (0, 255)

    is_random = True
    dtypes = ("uint8",)

    def __post_init__(self) -> None:
        self.settle(threshold=arguments.integer_range(self.name, "threshold", self.threshold, (2,), 0, 255))

    def lower(self, images: LazyColumn, draws: Draws) -> list[Edits]:
        records, (low, high) = self.records(images, Kind.LEVELS), self.threshold
        first, second = (low + draws.integers(high - low + 1) for _ in range(2))
        values = records["values"]
        values[:, 0], values[:, 2] = np.minimum(first, second), 255
        values[:, 1] = 255 if low == high else np.maximum(first, second)
        return [Edits(records)]


@dataclass(frozen=True)
class RandomPosterize(_ColourOp):
    """Keep the highest `bits` bits of each level: a number, or a (min, max) range to draw from.

    >>> RandomPosterize(2)(np.uint8([[63, 200]])).tolist()
    [[0, 192]]
    """

    bits: Any = (8, 8)

    is_random = True
    dtypes = ("uint8",)

    def __post_init__(self) -> None:
        self.settle(bits=arguments.integer_range(self.name, "bits", self.bits, (1, 2), 1, 8))

    def lower(self, images: LazyColumn, draws: Draws) -> list[Edits]:
        bits = self.bits[0] + draws.integers(self.bits[1] - self.bits[0] + 1)
        records = self.records(images, Kind.LEVELS * (bits < 8))
        records["values"][:, 0], records["values"][:, 2] = 255, 256 - (256 >> bits)
        return [Edits(records)]


@dataclass(frozen=True)
class AutoContrast(_ColourOp):
    """Spread each channel over 0 to 255, after leaving out `cutoff` percent of its pixels at each end.

    The levels in `ignore` are not counted.

    >>> AutoContrast()(np.uint8([[10, 20, 60]])).tolist()
    [[0, 51, 255]]
    """

    cutoff: float = 0.0
    ignore: Any = None

    dtypes = ("uint8",)
    channel_counts = MEASURABLE

    def __post_init__(self) -> None:
        listed = np.asarray([] if self.ignore is None else self.ignore, object).ravel()
        self.settle(
            cutoff=checks.within(self.name, "cutoff", self.cutoff, 0, 50),
            ignore=tuple(checks.integer(self.name, "ignore", level, 0, 255) for level in listed),
        )

    def lower(self, images: LazyColumn, draws: Draws) -> list[Edits]:
        records, counted = self.records(images, Kind.STRETCH), np.ones(256, np.uint8)
        records["values"][:, 0], counted[list(self.ignore)] = self.cutoff / 100, 0
        return [Edits(records, counted.tobytes())]


@dataclass(frozen=True)
class Equalize(_ColourOp):
    """Flatten each channel's histogram, as OpenCV's `equalizeHist` does.

    >>> Equalize()(np.uint8([[10, 11, 12, 200]])).tolist()
    [[0, 85, 170, 255]]
    """

    dtypes = ("uint8",)
    channel_counts = MEASURABLE

    def lower(self, images: LazyColumn, draws: Draws) -> list[Edits]:
        return [Edits(self.records(images, Kind.EQUALIZE))]
