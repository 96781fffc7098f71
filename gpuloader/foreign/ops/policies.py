"""torchvision's and timm's policies: how each draws changes and their amounts."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuloader.core.random import Draws
from gpuloader.engine.draft import Draft
from gpuloader.foreign.ops.changes import Change, Changing
from gpuloader.native import jit
from gpuloader.ops import policy

_TOP_LEVEL = 10  # of timm's magnitudes


class _Policy(Changing):
    resamples = needs_equal_sizes = True


@dataclass(frozen=True)
class TorchvisionPolicy(_Policy):
    """`twin` is our op of the same name, which draws the same changes and magnitudes."""

    twin: policy.RandAugment | policy.TrivialAugmentWide | policy.AutoAugment
    thresholds: tuple[float, ...]  # of solarizing, by magnitude, in the library's own rounding

    def __post_init__(self) -> None:
        self.settle(name=self.twin.name)

    def draw(self, images: Draft, draws: Draws) -> list[tuple[np.ndarray, np.ndarray]]:
        return self.twin.amounts(images, draws, np.array(self.thresholds))


class Scale(NamedTuple):
    """From a magnitude of 0 to 1 to an amount: `start + span * magnitude`, within the bounds."""

    start: float = 0
    span: float = 0
    signed: bool = False  # the span points either way
    whole: bool = False  # the product loses its fraction
    of_side: bool = False  # the span is in image sizes
    low: float = -math.inf
    high: float = math.inf


class TimmStep(NamedTuple):
    """An `AugmentOp`."""

    change: Change
    prob: float
    level: float
    deviation: float  # infinite for a level that is uniform from 0
    most_level: float
    scale: Scale


@dataclass(frozen=True)
class _TimmPolicy(_Policy):
    steps: tuple[TimmStep, ...]

    def choose(self, draws: Draws) -> np.ndarray:
        """(turns, rows) places in `steps`."""
        raise NotImplementedError

    def draw(self, images: Draft, draws: Draws) -> list[tuple[np.ndarray, np.ndarray]]:
        table = np.array([(*step[:-1], *step.scale) for step in self.steps], float)
        sides = images.widths, images.heights
        return [_timm_changes(table[turn], draws.uniforms(4), sides) for turn in self.choose(draws)]


@jit()
def _timm_changes(steps: np.ndarray, uniforms: np.ndarray, sides: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    changes, amounts = np.empty(len(steps), np.int64), np.empty(len(steps))
    for row in range(len(steps)):
        change, prob, level, deviation, most_level, start, span, signed, whole, of_side, low, high = steps[row]
        made, direction, first, second = uniforms[row]
        if deviation == math.inf:
            level *= first
        elif deviation > 0:
            level += deviation * math.sqrt(-2 * math.log(1 - first)) * math.cos(2 * math.pi * second)
        span *= max(0, min(level, most_level)) / _TOP_LEVEL * (-1 if signed and direction < 0.5 else 1)
        span *= sides[int(change) - Change.TRANSLATE_X.value][row] if of_side else 1
        changes[row], amounts[row] = change * (made < prob), min(max(start + (int(span) if whole else span), low), high)
    return changes, amounts


@dataclass(frozen=True)
class RandAugment(_TimmPolicy):
    turns: int
    weights: tuple[float, ...] | None  # with them, no step is drawn twice

    def choose(self, draws: Draws) -> np.ndarray:
        if self.weights is None:
            return (draws.uniforms(self.turns).T * len(self.steps)).astype(np.int64)
        # The order in which exponential clocks of these rates ring is that of draws without replacement.
        rates = np.maximum(self.weights, np.finfo(np.float32).tiny)
        return (-np.log1p(-draws.uniforms(len(rates))) / rates).argsort(axis=1).T[: self.turns]


@dataclass(frozen=True)
class AutoAugment(_TimmPolicy):
    turns: int  # each run of this many steps is a sub-policy

    def choose(self, draws: Draws) -> np.ndarray:
        return draws.integers(len(self.steps) // self.turns) * self.turns + np.arange(self.turns)[:, None]
