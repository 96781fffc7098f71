"""Ops that draw a few changes for each image from a fixed set, with torchvision's magnitudes."""

import enum
import functools
import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from gpuloader.core import checks
from gpuloader.core.passes import Filter
from gpuloader.core.random import Draws
from gpuloader.engine import edits
from gpuloader.engine.draft import Draft
from gpuloader.native import jit
from gpuloader.ops import learned_policies
from gpuloader.ops.arguments import Check, FillValue, Option
from gpuloader.ops.resize import Inter
from gpuloader.ops.warp import WarpOp

_MOST_OPS = 1 << 10
_Bins = Annotated[int, Check(checks.integer, 2, 1 << 24)]


class AutoAugmentPolicy(Option):
    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"


class Change(enum.IntEnum):
    """With its amount. Those up to ROTATE move pixels, and RandAugment draws those before INVERT."""

    IDENTITY = 0
    SHEAR_X = 1  # the slope, about the top left corner
    SHEAR_Y = 2
    TRANSLATE_X = 3  # pixels to the left
    TRANSLATE_Y = 4
    ROTATE = 5  # degrees, counter-clockwise
    BRIGHTNESS = 6  # a factor
    COLOR = 7
    CONTRAST = 8
    SHARPNESS = 9
    POSTERIZE = 10  # bits kept
    SOLARIZE = 11  # the threshold
    AUTOCONTRAST = 12
    EQUALIZE = 13
    INVERT = 14
    HUE = 15  # turns
    SOLARIZE_ADD = 16  # levels added to the darker half


class Limits(NamedTuple):
    """What the changes do at the greatest magnitude."""

    shear: float = 0.3
    shift_sides: float = 150 / 331
    shift_pixels: float = 0.0
    degrees: float = 30.0
    enhancement: float = 0.9
    lost_bits: float = 4.0


class _Policy(WarpOp):
    is_random = True
    limits = Limits()

    def draw(self, draws: Draws) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each step, every row's `Change` and its magnitude from 0 to 1."""
        raise NotImplementedError

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        sizes, found = (images.heights, images.widths), []
        for changes, magnitudes in self.draw(draws):
            made, backward, factors, bits, lowest = _amounts(changes, magnitudes, draws.uniform(), *sizes, self.limits)
            found += [
                self.warp(backward, made[Change.ROTATE]),
                edits.Warp(backward, Filter.NEAREST, self.fill_value, chosen=made[Change.TRANSLATE_X]),  # whole pixels
                edits.Scale(factors, chosen=made[Change.BRIGHTNESS]),
                edits.Blend(factors, chosen=made[Change.COLOR]),
                edits.Contrast(factors, chosen=made[Change.CONTRAST]),
                edits.Sharpen(factors, chosen=made[Change.SHARPNESS]),
                edits.Levels(bits, chosen=made[Change.POSTERIZE]),
                edits.Levels(8, lowest, 255, chosen=made[Change.SOLARIZE]),
                edits.Stretch(chosen=made[Change.AUTOCONTRAST]),
                edits.Equalize(chosen=made[Change.EQUALIZE]),
            ]
        return found


@dataclass(frozen=True)
class RandAugment(_Policy):
    """Make `num_ops` changes, each any of 14, at `magnitude` on a scale of `num_magnitude_bins` (arXiv 1909.13719)."""

    num_ops: Annotated[int, Check(checks.integer, 0, _MOST_OPS)] = 2
    magnitude: int = 9
    num_magnitude_bins: _Bins = 31
    interpolation: Inter = Inter.NEAREST
    fill_value: FillValue = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle(magnitude=checks.integer(self.name, "magnitude", self.magnitude, 0, self.num_magnitude_bins - 1))

    def draw(self, draws: Draws) -> list[tuple[np.ndarray, np.ndarray]]:
        magnitudes = np.full(len(draws), self.magnitude / (self.num_magnitude_bins - 1))
        return [(draws.integers(Change.INVERT.value), magnitudes) for _ in range(self.num_ops)]


@dataclass(frozen=True)
class TrivialAugmentWide(_Policy):
    """Make one of 14 changes, at any of `num_magnitude_bins` magnitudes on a wide scale (arXiv 2103.10158)."""

    num_magnitude_bins: _Bins = 31
    interpolation: Inter = Inter.NEAREST
    fill_value: FillValue = 0

    limits = Limits(shear=0.99, shift_sides=0.0, shift_pixels=32.0, degrees=135.0, enhancement=0.99, lost_bits=6.0)

    def draw(self, draws: Draws) -> list[tuple[np.ndarray, np.ndarray]]:
        bins = self.num_magnitude_bins
        return [(draws.integers(Change.INVERT.value), draws.integers(bins) / (bins - 1))]


@dataclass(frozen=True)
class AutoAugment(_Policy):
    """Run one of the 25 pairs of changes that were learned on ImageNet, CIFAR-10 or SVHN (arXiv 1805.09501)."""

    policy: AutoAugmentPolicy = AutoAugmentPolicy.IMAGENET
    interpolation: Inter = Inter.NEAREST
    fill_value: FillValue = 0

    def draw(self, draws: Draws) -> list[tuple[np.ndarray, np.ndarray]]:
        changes, chances, magnitudes = _steps(self.policy)
        pairs = draws.integers(len(changes))
        return [
            (changes[pairs, step] * (draws.uniform() < chances[pairs, step]), magnitudes[pairs, step])
            for step in range(2)
        ]


@functools.cache
def _steps(policy: AutoAugmentPolicy) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The changes, probabilities and magnitudes of a policy, each shaped (sub-policies, 2)."""
    words = getattr(learned_policies, policy.name).split()
    changes = np.array([Change[name] for name in words[::3]], np.int64)
    chances, levels = np.array(words[1::3], float), np.array(words[2::3], float)
    return changes.reshape(-1, 2), chances.reshape(-1, 2), levels.reshape(-1, 2) / 9


@jit()
def _amounts(
    changes: np.ndarray,
    magnitudes: np.ndarray,
    coins: np.ndarray,
    heights: np.ndarray,
    widths: np.ndarray,
    limits: Limits,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The rows that have each change, and their matrices, factors, bits kept and lowest levels inverted.

    Shears count as ROTATE, both shifts as TRANSLATE_X, and INVERT as SOLARIZE. The coin decides the direction.
    """
    rows = len(changes)
    made, backward = np.zeros((Change.INVERT.value, rows), np.bool_), np.zeros((rows, 3, 3))
    factors, bits, lowest = np.empty(rows), np.empty(rows, np.int64), np.empty(rows)
    for row in range(rows):
        change, magnitude, matrix = changes[row], magnitudes[row], backward[row]
        signed = magnitude if coins[row] < 0.5 else -magnitude
        factors[row], bits[row] = 1 + signed * limits.enhancement, 8 - round(magnitude * limits.lost_bits)
        lowest[row] = 0 if change == Change.INVERT else math.ceil(255 * (1 - magnitude) - 1e-9)
        matrix[0, 0] = matrix[1, 1] = matrix[2, 2] = 1
        if change == Change.SHEAR_X or change == Change.SHEAR_Y:
            # About the image's corner, which is half a pixel from the first centre.
            axis, change = change - Change.SHEAR_X.value, Change.ROTATE.value
            matrix[axis, 1 - axis], matrix[axis, 2] = signed * limits.shear, signed * limits.shear / 2
        elif change == Change.TRANSLATE_X or change == Change.TRANSLATE_Y:
            axis, change = change - Change.TRANSLATE_X.value, Change.TRANSLATE_X.value
            matrix[axis, 2] = -int(
                signed * (limits.shift_sides * (heights if axis else widths)[row] + limits.shift_pixels)
            )
        elif change == Change.ROTATE:
            radians, x, y = math.radians(signed * limits.degrees), (widths[row] - 1) / 2, (heights[row] - 1) / 2
            cos, sin = math.cos(radians), math.sin(radians)
            matrix[0, 0], matrix[0, 1], matrix[0, 2] = cos, -sin, x - cos * x + sin * y
            matrix[1, 0], matrix[1, 1], matrix[1, 2] = sin, cos, y - sin * x - cos * y
        made[Change.SOLARIZE.value if change == Change.INVERT else change, row] = True
    return made, backward, factors, bits, lowest
