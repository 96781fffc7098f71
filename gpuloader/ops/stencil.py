"""Ops that blend each pixel with its neighbours. They leave masks alone."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from gpuloader.core.random import Draws
from gpuloader.engine import edits
from gpuloader.engine.draft import Draft
from gpuloader.ops import arguments
from gpuloader.ops.arguments import FactorRange
from gpuloader.ops.colour import ColourOp

MOST_KERNEL_SIZE = 4095
_LEAST_BLURRING_SIGMA = 0.3  # below it, a neighbour's weight is under one level in 255


@dataclass(frozen=True)
class GaussianBlur(ColourOp):
    """Blur as OpenCV does. `kernel_size` and `sigma` are one number or (width, height).

    Without `sigma`, it follows from the size. With `sigma_range`, (min, max), each image draws its own.

    >>> import numpy as np
    >>> GaussianBlur((3, 1), 1.0)(np.uint8([[0, 0, 100, 0, 0]])).tolist()
    [[0, 27, 45, 27, 0]]
    """

    kernel_size: Any
    sigma: Any = None
    _: KW_ONLY
    sigma_range: Any = None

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
        if len(sigmas) == 2 and 0 < sigmas[0] < min(_LEAST_BLURRING_SIGMA, sigmas[1]) and sizes[0] > 1:
            raise ValueError(
                f"{self.name}: sigma={self.sigma!r} is (width, height) here, and would blur only downwards. For "
                f"torchvision's range to draw from, write sigma_range={self.sigma!r}; to blur along one axis, give "
                "the other a kernel_size of 1."
            )
        given = zip((sigmas[0], sigmas[-1]), self.kernel_size, strict=True)
        self.settle(sigma=tuple(sigma or 0.15 * size + 0.35 for sigma, size in given))

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        across, down = [draws.uniform(*self.sigma_range)] * 2 if self.is_random else self.sigma
        return [edits.Blur(1, across, self.kernel_size[0] // 2), edits.Blur(0, down, self.kernel_size[1] // 2)]


@dataclass(frozen=True)
class RandomSharpness(ColourOp):
    """Sharpen by a degree drawn from `degrees`, (min, max): 0 smooths, 1 changes nothing, and 2 sharpens."""

    degrees: FactorRange = (0.1, 1.9)

    is_random = keeps_pil = True

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        return [edits.Sharpen(draws.uniform(*self.degrees))]
