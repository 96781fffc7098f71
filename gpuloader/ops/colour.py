"""Ops on colour. They leave masks alone, round and clip uint8, and never clip floats."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.random import Draws
from gpuloader.engine import edits
from gpuloader.engine.chain import Context
from gpuloader.engine.channels import one_plane, picked
from gpuloader.engine.draft import Draft
from gpuloader.native import jit
from gpuloader.ops import arguments
from gpuloader.ops.arguments import Check, Factor, Probability
from gpuloader.ops.base import EditOp

# ImageNet's principal components of colour (Krizhevsky et al., 2012), each times its eigenvalue, in levels of 255.
_AXES = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])
_COMPONENTS = _AXES * [55.46, 4.794, 1.148]
_ADJUSTMENTS = (edits.Scale, edits.Contrast, edits.Blend, edits.Hue)
_UNADJUSTED = (1.0, 1.0, 1.0, 0.0)
_Jitter = Annotated[Any, Check(arguments.around, 1, 0, arguments.MOST_FACTOR)]


class ColourOp(EditOp):
    skips_masks = True


class RgbOp(ColourOp):
    """It needs three channels, which it lends to a grey PIL image, since Pillow takes those too."""

    keeps_pil = True

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        greys = [self.on_pil and column.axes == "HW" and not column.is_mask for column in columns]
        lent = [picked(each, [0, 0, 0], self.name) if grey else each for each, grey in zip(columns, greys, strict=True)]
        made = super().apply(lent, draws, context)
        return [one_plane(each, self.name) if grey else each for each, grey in zip(made, greys, strict=True)]


@dataclass(frozen=True)
class RandomColorAdjust(RgbOp):
    """Change brightness, contrast, saturation and hue, in an order drawn for each image.

    Each argument is a (min, max) range or a number: `x` stands for (1 - x, 1 + x), or (-x, x) turns of hue.

    >>> RandomColorAdjust(brightness=(2, 2))(np.uint8([[[10, 100, 200]]])).tolist()
    [[[20, 200, 255]]]
    """

    brightness: _Jitter = (1, 1)
    contrast: _Jitter = (1, 1)
    saturation: _Jitter = (1, 1)
    hue: Annotated[Any, Check(arguments.around, 0, -0.5, 0.5)] = (0, 0)

    is_random = True

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        ranges = np.array([self.brightness, self.contrast, self.saturation, self.hue])
        amounts, turns = _draw_adjustments(draws.uniforms(2 * len(_ADJUSTMENTS)), ranges)
        return [
            adjust(amount, chosen=chosen)
            for number, turn in enumerate(turns)
            for adjust, amount, chosen in zip(_ADJUSTMENTS, amounts, turn, strict=True)
            if np.count_nonzero(chosen) or not number  # so that the images are checked, whatever is drawn
        ]


@jit()
def _draw_adjustments(uniforms: np.ndarray, ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The amounts, by adjustment and row; and by turn, adjustment and row, whether it is made then."""
    rows, steps = len(uniforms), len(ranges)
    amounts, turns = np.empty((steps, rows)), np.zeros((steps, steps, rows), np.bool_)
    for row in range(rows):
        for step in range(steps):
            turn = 0  # the steps are in the order of one draw each
            for other in range(steps):
                turn += (uniforms[row, other], other) < (uniforms[row, step], step)
            amounts[step, row] = ranges[step, 0] + (ranges[step, 1] - ranges[step, 0]) * uniforms[row, steps + step]
            turns[turn, step, row] = amounts[step, row] != _UNADJUSTED[step]
    return amounts, turns


@dataclass(frozen=True)
class RandomHSV(ColourOp):
    """YOLO's jitter: turn the hue by up to `hue` of a circle, and scale saturation and value by up to these shares.

    >>> RandomHSV(0, 0, 0)(np.uint8([[[10, 100, 200]]])).tolist()
    [[[10, 100, 200]]]
    """

    hue: Annotated[float, Check(checks.within, 0, 0.5)] = 0.015
    saturation: Annotated[float, Check(checks.within, 0, 1)] = 0.7
    value: Annotated[float, Check(checks.within, 0, 1)] = 0.4

    is_random = True

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        ranges = (0, self.hue), (1, self.saturation), (1, self.value)
        return [edits.Hsv(*(draws.uniform(centre - most, centre + most) for centre, most in ranges))]


@dataclass(frozen=True)
class RandomGrayscale(ColourOp):
    """With probability `prob`, put the grey level in all three channels.

    >>> RandomGrayscale(1.0)(np.uint8([[[255, 0, 0]]])).tolist()
    [[[76, 76, 76]]]
    """

    prob: Probability = 0.1

    is_random = keeps_pil = True

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        channels = images.channels
        self.refuse(
            (channels != 1) & (channels != 3),
            lambda row: f"it needs 1 or 3 channels, not {channels[row]}. Convert the image to RGB first.",
        )
        return [edits.Grey(chosen=(draws.uniform() < self.prob) & (channels == 3))]


@dataclass(frozen=True)
class RandomLighting(ColourOp):
    """Add AlexNet's lighting noise, of deviation `alpha` along ImageNet's colour axes, to levels of 0 to 255."""

    alpha: Factor = 0.05

    is_random = keeps_pil = True

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        self.check_levels(images, "its noise is")
        normals = np.sqrt(-2 * np.log1p(-draws.uniforms(3))) * np.cos(2 * math.pi * draws.uniforms(3))
        return [edits.Blend(1, self.alpha * (normals[:, None] * _COMPONENTS).sum(axis=2))]


@dataclass(frozen=True)
class Invert(ColourOp):
    """`255 - x`.

    >>> Invert()(np.uint8([[0, 200]])).tolist()
    [[255, 55]]
    """

    keeps_pil = True

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        self.check_levels(images, "it is")
        return [edits.Scale(-1, 255)]


@dataclass(frozen=True)
class RandomSolarize(ColourOp):
    """Invert the levels in a range drawn from inside `threshold`. With equal ends, invert that level and all above.

    >>> RandomSolarize((128, 128))(np.uint8([[127, 128, 250]])).tolist()
    [[127, 127, 5]]
    """

    threshold: Annotated[Any, Check(arguments.integer_range, (2,), 0, 255)] = (0, 255)

    is_random = True

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        low, high = self.threshold
        first, second = (low + draws.integers(high - low + 1) for _ in range(2))
        return [edits.Levels(8, np.minimum(first, second), 255 if low == high else np.maximum(first, second))]


@dataclass(frozen=True)
class RandomPosterize(ColourOp):
    """Keep the highest `bits` bits of each level: a number, or a (min, max) range to draw from.

    >>> RandomPosterize(2)(np.uint8([[63, 200]])).tolist()
    [[0, 192]]
    """

    bits: Annotated[Any, Check(arguments.integer_range, (1, 2), 1, 8)] = (8, 8)

    is_random = True

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        bits = self.bits[0] + draws.integers(self.bits[1] - self.bits[0] + 1)
        return [edits.Levels(bits, chosen=bits < 8)]


@dataclass(frozen=True)
class AutoContrast(ColourOp):
    """Spread each channel over 0 to 255, after leaving out `cutoff` percent of its pixels at each end.

    The levels in `ignore` are not counted.

    >>> AutoContrast()(np.uint8([[10, 20, 60]])).tolist()
    [[0, 51, 255]]
    """

    cutoff: Annotated[float, Check(checks.within, 0, 50)] = 0.0
    ignore: Any = None

    keeps_pil = True

    def __post_init__(self) -> None:
        super().__post_init__()
        listed = np.asarray([] if self.ignore is None else self.ignore, object).ravel()
        self.settle(ignore=tuple(checks.integer(self.name, "ignore", level, 0, 255) for level in listed))

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        return [edits.Stretch(self.cutoff / 100, self.ignore)]


@dataclass(frozen=True)
class Equalize(ColourOp):
    """Flatten each channel's histogram, as OpenCV's `equalizeHist` does.

    >>> Equalize()(np.uint8([[10, 11, 12, 200]])).tolist()
    [[0, 85, 170, 255]]
    """

    keeps_pil = True

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        return [edits.Equalize()]
