"""Choosing among ops by weight."""

from dataclasses import dataclass

import numpy as np

from gpuloader.core.random import Draws
from gpuloader.ops import choice
from gpuloader.ops.base import Op


@dataclass(frozen=True, repr=False)
class RandomChoice(choice.RandomChoice):
    """Each row takes one of the runs of ops, which may be empty."""

    transforms: tuple[tuple[Op, ...], ...]  # type: ignore[assignment]
    weights: tuple[float, ...]

    def __post_init__(self) -> None:
        if len(self.weights) != len(self.transforms) or min(self.weights) < 0 or not sum(self.weights):
            raise ValueError(f"{self.weights} are not weights for {len(self.transforms)} choices")
        self.settle_branches(self.transforms)

    def choose(self, draws: Draws) -> list[np.ndarray]:
        return [np.searchsorted(np.cumsum(self.weights)[:-1], draws.uniform(0, sum(self.weights)), "right")]
