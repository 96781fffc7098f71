"""Ops that draw a few changes for each image from a fixed set, with torchvision's magnitudes."""

import enum
import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuloader.core import checks
from gpuloader.core.edits import Edits, Kind
from gpuloader.core.random import Draws
from gpuloader.engine.lazy import LazyColumn
from gpuloader.native import jit
from gpuloader.ops import arguments, learned_policies
from gpuloader.ops.editing import RGB, copies
from gpuloader.ops.resize import Inter
from gpuloader.ops.stencil import SMOOTHING_TOTAL
from gpuloader.ops.warp import WarpOp

_MOST_OPS, _MOST_BINS = 1 << 10, 1 << 24
_ALL_LEVELS = bytes([1] * 256)


class AutoAugmentPolicy(enum.Enum):
    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"

    def __repr__(self) -> str:
        return f"AutoAugmentPolicy.{self.name}"


class Change(enum.IntEnum):
    """Those up to ROTATE move pixels. Only AutoAugment has INVERT."""

    IDENTITY = 0
    SHEAR_X = 1
    SHEAR_Y = 2
    TRANSLATE_X = 3
    TRANSLATE_Y = 4
    ROTATE = 5
    BRIGHTNESS = 6
    COLOR = 7
    CONTRAST = 8
    SHARPNESS = 9
    POSTERIZE = 10
    SOLARIZE = 11
    AUTOCONTRAST = 12
    EQUALIZE = 13
    INVERT = 14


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
    channel_counts = RGB
    limits = Limits()
    interpolation: Inter
    fill_value: Any

    def __post_init__(self) -> None:
        self.settle_sampling("interpolation", self.interpolation, self.fill_value)
        self.settle(dtypes=("uint8",))

    def draw(self, draws: Draws) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each step, every row's `Change` and its magnitude from 0 to 1."""
        raise NotImplementedError

    def lower(self, images: LazyColumn, draws: Draws) -> list[Edits]:
        blank, data, steps = self.records(images, Kind.NOTHING), _ALL_LEVELS + self.fill_for(images), []
        for changes, magnitudes in self.draw(draws):
            records = copies(blank)
            changes = changes * (changes <= Change.ROTATE) if images.is_mask else changes
            _describe(records, changes, magnitudes, draws.uniform(), self.limits, int(self.kind_for(images)))
            steps.append(Edits(records, data))
        return steps


@dataclass(frozen=True)
class RandAugment(_Policy):
    """Make `num_ops` changes, each any of 14, at `magnitude` on a scale of `num_magnitude_bins` (arXiv 1909.13719)."""

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Inter = Inter.NEAREST
    fill_value: Any = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        bins = checks.integer(self.name, "num_magnitude_bins", self.num_magnitude_bins, 2, _MOST_BINS)
        self.settle(
            num_ops=checks.integer(self.name, "num_ops", self.num_ops, 0, _MOST_OPS),
            magnitude=checks.integer(self.name, "magnitude", self.magnitude, 0, bins - 1),
            num_magnitude_bins=bins,
        )

    def draw(self, draws: Draws) -> list[tuple[np.ndarray, np.ndarray]]:
        magnitudes = np.full(len(draws), self.magnitude / (self.num_magnitude_bins - 1))
        return [(draws.integers(Change.INVERT.value), magnitudes) for _ in range(self.num_ops)]


@dataclass(frozen=True)
class TrivialAugmentWide(_Policy):
    """Make one of 14 changes, at any of `num_magnitude_bins` magnitudes on a wide scale (arXiv 2103.10158)."""

    num_magnitude_bins: int = 31
    interpolation: Inter = Inter.NEAREST
    fill_value: Any = 0

    limits = Limits(shear=0.99, shift_sides=0.0, shift_pixels=32.0, degrees=135.0, enhancement=0.99, lost_bits=6.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        bins = checks.integer(self.name, "num_magnitude_bins", self.num_magnitude_bins, 2, _MOST_BINS)
        self.settle(num_magnitude_bins=bins)

    def draw(self, draws: Draws) -> list[tuple[np.ndarray, np.ndarray]]:
        bins = self.num_magnitude_bins
        return [(draws.integers(Change.INVERT.value), draws.integers(bins) / (bins - 1))]


@dataclass(frozen=True)
class AutoAugment(_Policy):
    """Run one of the 25 pairs of changes that were learned on ImageNet, CIFAR-10 or SVHN (arXiv 1805.09501)."""

    policy: AutoAugmentPolicy = AutoAugmentPolicy.IMAGENET
    interpolation: Inter = Inter.NEAREST
    fill_value: Any = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.member(self.name, "policy", self.policy, AutoAugmentPolicy)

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
def _describe(
    records: np.ndarray, changes: np.ndarray, magnitudes: np.ndarray, coins: np.ndarray, limits: Limits, warp: int
) -> None:
    """Turn each row's change into its edit. The coin decides the direction of those that have one."""
    for row in range(len(records)):
        edit, change, magnitude = records[row], changes[row], magnitudes[row]
        signed, values = magnitude if coins[row] < 0.5 else -magnitude, edit.values
        factor = 1 + signed * limits.enhancement
        if change == Change.IDENTITY:
            continue
        if change <= Change.ROTATE:
            edit.kind, edit.data = warp, 256
            values[0] = values[4] = values[8] = 1
        if change == Change.SHEAR_X:  # about the image's corner, which is half a pixel from the first centre
            values[1], values[2] = signed * limits.shear, signed * limits.shear / 2
        elif change == Change.SHEAR_Y:
            values[3], values[5] = signed * limits.shear, signed * limits.shear / 2
        elif change <= Change.TRANSLATE_Y:
            side, place = (edit.width, 2) if change == Change.TRANSLATE_X else (edit.height, 5)
            values[place] = -int(signed * (limits.shift_sides * side + limits.shift_pixels))
            edit.kind = Kind.NEAREST.value  # whole pixels need no blending
        elif change == Change.ROTATE:
            radians, x, y = math.radians(signed * limits.degrees), (edit.width - 1) / 2, (edit.height - 1) / 2
            cos, sin = math.cos(radians), math.sin(radians)
            values[0], values[1], values[2] = cos, -sin, x - cos * x + sin * y
            values[3], values[4], values[5] = sin, cos, y - sin * x - cos * y
        elif change == Change.BRIGHTNESS:
            edit.kind, values[0] = Kind.SCALE.value, factor
        elif change == Change.COLOR:
            edit.kind, values[0], values[1] = Kind.BLEND.value, factor, 1 - factor
        elif change == Change.CONTRAST:
            edit.kind, values[0], values[2] = Kind.CONTRAST.value, factor, 1 - factor
        elif change == Change.SHARPNESS:
            edit.kind, values[0], values[1] = Kind.SHARPEN.value, factor, (1 - factor) / SMOOTHING_TOTAL
        elif change == Change.POSTERIZE:
            edit.kind, values[0], values[2] = Kind.LEVELS.value, 255, 256 - (1 << round(magnitude * limits.lost_bits))
        elif change == Change.AUTOCONTRAST:
            edit.kind = Kind.STRETCH.value
        elif change == Change.EQUALIZE:
            edit.kind = Kind.EQUALIZE.value
        else:
            lowest = math.ceil(255 * (1 - magnitude) - 1e-9) if change == Change.SOLARIZE else 0
            edit.kind, values[0], values[1], values[2] = Kind.LEVELS.value, lowest, 255, 255
