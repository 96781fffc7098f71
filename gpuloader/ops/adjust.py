"""Single changes of colour or sharpness: by a fixed or a drawn amount, or with a probability."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.random import Draws
from gpuloader.engine import channels, edits
from gpuloader.engine.draft import Draft
from gpuloader.ops import arguments
from gpuloader.ops.arguments import Check, Factor, FactorRange, Probability
from gpuloader.ops.base import ConvertingOp
from gpuloader.ops.colour import AutoContrast, ColourOp, Equalize, Invert, RgbOp

MOST_KERNEL_SIZE = 4095
_LEAST_BLURRING_SIGMA = 0.3  # below it, a neighbour's weight is under one level in 255


@dataclass(frozen=True)
class AdjustBrightness(ColourOp):
    """Multiply each level by `brightness_factor`.

    >>> AdjustBrightness(2)(np.uint8([[10, 200]])).tolist()
    [[20, 255]]
    """

    brightness_factor: Factor

    keeps_pil = True

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        return [edits.Scale(self.brightness_factor)]


@dataclass(frozen=True)
class AdjustContrast(RgbOp):
    """Scale each level's distance from the image's mean grey: 0 is flat, and 1 changes nothing."""

    contrast_factor: Factor

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        return [edits.Contrast(self.contrast_factor)]


@dataclass(frozen=True)
class AdjustSaturation(RgbOp):
    """Scale each pixel's distance from its grey: 0 is grey, and 1 changes nothing."""

    saturation_factor: Factor

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        return [edits.Blend(self.saturation_factor)]


@dataclass(frozen=True)
class AdjustSharpness(ColourOp):
    """Sharpen: 0 smooths, 1 changes nothing, and 2 sharpens."""

    sharpness_factor: Factor

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        return [edits.Sharpen(self.sharpness_factor)]


@dataclass(frozen=True)
class AdjustHue(RgbOp):
    """Turn the hue by `hue_factor` of a circle, from -0.5 to 0.5."""

    hue_factor: Annotated[float, Check(checks.within, -0.5, 0.5)]

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        return [edits.Hue(self.hue_factor)]


@dataclass(frozen=True)
class AdjustGamma(ConvertingOp):
    """`255 * gain * (x / 255) ** gamma`, on uint8.

    >>> AdjustGamma(2)(np.uint8([[0, 128, 255]])).tolist()
    [[0, 64, 255]]
    """

    gamma: Factor
    gain: Factor = 1

    keeps_pil = True

    def converted(self, images: Draft, draws: Draws) -> Draft:
        self.image_sizes(images)
        if images.dtype != np.uint8:
            self.refuse_all(images, "it needs uint8 pixels. Put it before Normalize, Rescale and ToTensor.")
        # MindSpore cuts the fraction off, from a scale that gives the top level as wide a share as the others.
        table = (255.999 * self.gain * (np.arange(256) / 255) ** self.gamma).clip(0, 255).astype(np.uint8)
        return channels.looked_up(images, table, self.name)


@dataclass(frozen=True)
class Posterize(ColourOp):
    """Keep the highest `bits` bits of each level.

    >>> Posterize(2)(np.uint8([[63, 200]])).tolist()
    [[0, 192]]
    """

    bits: Annotated[int, Check(checks.integer, 0, 8)]

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        return [edits.Levels(self.bits)]


@dataclass(frozen=True)
class Solarize(ColourOp):
    """Invert the levels from `threshold` up, or those in a (min, max) range.

    >>> Solarize(128)(np.uint8([[127, 128, 250]])).tolist()
    [[127, 127, 5]]
    """

    threshold: Any

    def __post_init__(self) -> None:
        ends = self.threshold if np.ndim(self.threshold) else (self.threshold,) * 2
        self.settle(threshold=arguments.interval(self.name, "threshold", ends, 0, 255))
        if 0 < self.threshold[1] < 1:
            raise ValueError(f"{self.name}: threshold is a level from 0 to 255, not a share. Multiply it by 255.")

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        low, high = self.threshold
        return [edits.Levels(8, math.ceil(low), 255 if low == high else math.floor(high))]


@dataclass(frozen=True)
class RandomColor(RgbOp):
    """`AdjustSaturation` by a factor drawn from `degrees`, (min, max)."""

    degrees: FactorRange = (0.1, 1.9)

    is_random = True

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        return [edits.Blend(draws.uniform(*self.degrees))]


@dataclass(frozen=True)
class RandomSharpness(ColourOp):
    """Sharpen by a degree drawn from `degrees`, (min, max): 0 smooths, 1 changes nothing, and 2 sharpens."""

    degrees: FactorRange = (0.1, 1.9)

    is_random = keeps_pil = True

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        return [edits.Sharpen(draws.uniform(*self.degrees))]


@dataclass(frozen=True)
class GaussianBlur(ColourOp):
    """Blur as OpenCV does. `kernel_size` and `sigma` are one number or (width, height).

    Without `sigma`, it follows from the size. With `sigma_range`, (min, max), each image draws its own.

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


class _Sometimes(ColourOp):
    """Makes the edit of the class after it with probability `prob`."""

    prob: float

    is_random, keeps_pil = True, False

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        (edit,) = super().lower(images, draws)
        assert isinstance(edit, edits.Edit)
        edit.chosen = draws.uniform() < self.prob
        return [edit]


@dataclass(frozen=True)
class RandomInvert(_Sometimes, Invert):
    """`Invert`, with probability `prob`."""

    prob: Probability = 0.5


@dataclass(frozen=True)
class RandomEqualize(_Sometimes, Equalize):
    """`Equalize`, with probability `prob`."""

    prob: Probability = 0.5


@dataclass(frozen=True)
class RandomAutoContrast(_Sometimes, AutoContrast):
    """`AutoContrast`, with probability `prob`."""

    prob: Probability = 0.5


@dataclass(frozen=True)
class RandomAdjustSharpness(ColourOp):
    """`AdjustSharpness` by `degree`, with probability `prob`."""

    degree: Factor
    prob: Probability = 0.5

    is_random = True

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        return [edits.Sharpen(self.degree, chosen=draws.uniform() < self.prob)]
