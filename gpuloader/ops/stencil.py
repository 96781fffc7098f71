"""Ops that blend each pixel with its neighbours. They leave masks alone."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gpuloader.core.edits import Edits, Kind
from gpuloader.core.random import Draws
from gpuloader.engine.lazy import LazyColumn
from gpuloader.native import jit
from gpuloader.ops import arguments
from gpuloader.ops.colour import MOST_FACTOR
from gpuloader.ops.editing import BLENDABLE, EditOp

MOST_KERNEL_SIZE = 4095
SMOOTHING_TOTAL = 13  # of the 3x3 weights that sharpening moves away from: 5 in the middle, and 1 around it
_REACH_SIGMAS = 5.5  # the weights beyond this sum to less than float32 can show


@dataclass(frozen=True)
class GaussianBlur(EditOp):
    """Blur as OpenCV does. `kernel_size` and `sigma` are one number or (width, height).

    Without `sigma`, it follows from the size. With `sigma_range`, (min, max), each image draws its own.

    >>> GaussianBlur((3, 1), 1.0)(np.uint8([[0, 0, 100, 0, 0]])).tolist()
    [[0, 27, 45, 27, 0]]
    """

    kernel_size: Any
    sigma: Any = None
    _: KW_ONLY
    sigma_range: Any = None

    skips_masks = True
    channels_first = True
    dtypes = BLENDABLE

    def __post_init__(self) -> None:
        sizes = arguments.integers(self.name, "kernel_size", self.kernel_size, (1, 2), 1, MOST_KERNEL_SIZE)
        if not all(size % 2 for size in sizes):
            raise ValueError(f"{self.name}: kernel_size must be odd, not {self.kernel_size!r}.")
        self.settle(kernel_size=(sizes[0], sizes[-1]))
        if self.sigma_range is not None:
            if self.sigma is not None:
                raise ValueError(f"{self.name}: give sigma or sigma_range, not both.")
            self.settle(sigma_range=arguments.interval(self.name, "sigma_range", self.sigma_range, 0), is_random=True)
            return
        sigmas = (0.0,) if self.sigma is None else arguments.numbers(self.name, "sigma", self.sigma, 0)
        if len(sigmas) > 2:
            raise ValueError(f"{self.name}: sigma must be one number or (width, height), not {self.sigma!r}.")
        given = zip((sigmas[0], sigmas[-1]), self.kernel_size, strict=True)
        self.settle(sigma=tuple(sigma or 0.15 * size + 0.35 for sigma, size in given))

    def lower(self, images: LazyColumn, draws: Draws) -> list[Edits]:
        drawn = draws.uniform(*self.sigma_range) if self.is_random else None
        steps = []
        for axis, kind in enumerate((Kind.BLUR_ACROSS, Kind.BLUR_DOWN)):
            sigmas = np.array([self.sigma[axis]]) if drawn is None else drawn
            weights, radii = _half_kernels(sigmas, self.kernel_size[axis] // 2)
            records = self.records(images, kind * (radii > 0))
            records["radius"], records["data"] = radii, np.arange(len(sigmas)) * weights.strides[0]
            steps.append(Edits(records, weights.tobytes()))
        return steps


@jit()
def _half_kernels(sigmas: np.ndarray, most_radius: int) -> tuple[np.ndarray, np.ndarray]:
    weights, radii = np.zeros((len(sigmas), most_radius + 1), np.float32), np.empty(len(sigmas), np.int64)
    for row in range(len(sigmas)):
        radii[row], weights[row, 0], total = int(min(_REACH_SIGMAS * sigmas[row], most_radius)), 1, 1.0
        for distance in range(1, radii[row] + 1):
            weights[row, distance] = math.exp(-0.5 * (distance / sigmas[row]) ** 2)
            total += 2 * weights[row, distance]
        for distance in range(radii[row] + 1):
            weights[row, distance] /= total
    return weights, radii


@dataclass(frozen=True)
class RandomSharpness(EditOp):
    """Sharpen by a degree drawn from `degrees`, (min, max): 0 smooths, 1 changes nothing, and 2 sharpens."""

    degrees: Any = (0.1, 1.9)

    is_random = True
    skips_masks = True
    channels_first = True
    dtypes = BLENDABLE

    def __post_init__(self) -> None:
        degrees = arguments.interval(self.name, "degrees", self.degrees, 0)
        self.settle(degrees=arguments.around(self.name, "degrees", degrees, 1, 0, MOST_FACTOR))

    def lower(self, images: LazyColumn, draws: Draws) -> list[Edits]:
        records, degrees = self.records(images, Kind.SHARPEN), draws.uniform(*self.degrees)
        records["values"][:, 0], records["values"][:, 1] = degrees, (1 - degrees) / SMOOTHING_TOTAL
        return [Edits(records)]
