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
_NOISE = 1e-9  # keeps a product that should be whole from falling just short
_NO_THRESHOLDS = np.empty(0)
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

    def amounts(
        self, images: Draft, draws: Draws, thresholds: np.ndarray = _NO_THRESHOLDS
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each step, every row's `Change` and its amount. `thresholds` are of solarizing, by magnitude."""
        fixed = (images.widths, images.heights), self.limits, thresholds
        return [(step[0], _amounts(*step, draws.uniform(), *fixed)) for step in self.draw(draws)]

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        found = []
        for changes, amounts in self.amounts(images, draws):
            made, _, backward = sorted_changes(changes, amounts, images.heights, images.widths)
            backward, shifted = between_centres(backward), made[Change.TRANSLATE_X]
            found += [
                self.warp(backward, made[Change.ROTATE] ^ shifted),
                edits.Warp(backward, Filter.NEAREST, self.fill_value, chosen=shifted),  # whole pixels
                edits.Scale(amounts, chosen=made[Change.BRIGHTNESS]),
                edits.Blend(amounts, chosen=made[Change.COLOR]),
                edits.Contrast(amounts, chosen=made[Change.CONTRAST]),
                edits.Sharpen(amounts, chosen=made[Change.SHARPNESS]),
                edits.Levels(amounts.astype(np.int64), chosen=made[Change.POSTERIZE]),
                edits.Levels(8, amounts, 255, chosen=made[Change.SOLARIZE] | made[Change.INVERT]),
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
    sides: tuple[np.ndarray, ...],
    limits: Limits,
    thresholds: np.ndarray,
) -> np.ndarray:
    """The coin decides the direction."""
    amounts = np.zeros(len(changes))
    for row in range(len(changes)):
        change, magnitude, sign = changes[row], magnitudes[row], 1 if coins[row] < 0.5 else -1
        if change <= Change.SHEAR_Y:
            amounts[row] = sign * magnitude * limits.shear
        elif change <= Change.TRANSLATE_Y:
            most = limits.shift_sides * sides[change - Change.TRANSLATE_X.value][row] + limits.shift_pixels
            amounts[row] = -sign * int(magnitude * most + _NOISE)
        elif change == Change.ROTATE:
            amounts[row] = sign * magnitude * limits.degrees
        elif change <= Change.SHARPNESS:
            amounts[row] = 1 + sign * magnitude * limits.enhancement
        elif change == Change.POSTERIZE:
            amounts[row] = 8 - round(magnitude * limits.lost_bits)
        elif change == Change.SOLARIZE and len(thresholds):
            amounts[row] = thresholds[round(magnitude * (len(thresholds) - 1))]
        elif change == Change.SOLARIZE:
            amounts[row] = math.ceil(255 * (1 - magnitude) - _NOISE)
    return amounts


@jit()
def between_centres(backward: np.ndarray) -> np.ndarray:
    """The same maps, where pixel centres are whole numbers."""
    moved = backward.copy()
    for matrix in moved:
        for line in range(3):
            matrix[line, 2] += (matrix[line, 0] + matrix[line, 1]) / 2
        for line in range(2):
            for column in range(3):
                matrix[line, column] -= matrix[2, column] / 2
    return moved


@jit()
def sorted_changes(
    changes: np.ndarray, amounts: np.ndarray, heights: np.ndarray, widths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that have each change, the changes that any has, and the matrices. All moves count as ROTATE.

    Shifts count as TRANSLATE_X too. The matrices go backward, with (0, 0) at the image's corner.
    """
    made, backward = np.zeros((Change.SOLARIZE_ADD.value + 1, len(changes)), np.bool_), np.zeros((len(changes), 3, 3))
    present = np.zeros(len(made), np.bool_)
    for row in range(len(changes)):
        change, matrix = changes[row], backward[row]
        matrix[0, 0] = matrix[1, 1] = matrix[2, 2] = 1
        if change == Change.SHEAR_X or change == Change.SHEAR_Y:
            matrix[change - Change.SHEAR_X.value, Change.SHEAR_Y.value - change] = amounts[row]
        elif change == Change.TRANSLATE_X or change == Change.TRANSLATE_Y:
            matrix[change - Change.TRANSLATE_X.value, 2] = amounts[row]
            made[Change.TRANSLATE_X.value, row] = True
        elif change == Change.ROTATE:
            cos, sin = math.cos(math.radians(amounts[row])), math.sin(math.radians(amounts[row]))
            matrix[0, 0], matrix[0, 1], matrix[0, 2] = cos, -sin, ((1 - cos) * widths[row] + sin * heights[row]) / 2
            matrix[1, 0], matrix[1, 1], matrix[1, 2] = sin, cos, ((1 - cos) * heights[row] - sin * widths[row]) / 2
        change = max(change, Change.ROTATE.value) if change else change
        made[change, row] = present[change] = True
    return made, present, backward
