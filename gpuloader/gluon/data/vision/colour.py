"""Transforms of the colour of RGB images. An amount `x` draws a factor from max(0, 1 - x) to 1 + x."""

from dataclasses import dataclass

from gpuloader.core import checks
from gpuloader.gluon.data.vision.base import Alias
from gpuloader.ops import arguments, colour


class _Jitter(Alias):
    """Its fields are arguments of `RandomColorAdjust`."""

    def __post_init__(self) -> None:
        amounts = {
            name: checks.within(self.name, name, given, 0, arguments.MOST_FACTOR) for name, given in vars(self).items()
        }
        amounts["hue"] = min(amounts.get("hue", 0), 0.5)  # half a turn each way is the whole circle
        self.stand_for(colour.RandomColorAdjust(**amounts))


@dataclass(frozen=True)
class RandomBrightness(_Jitter):
    """Multiply every level by a random factor."""

    brightness: float


@dataclass(frozen=True)
class RandomContrast(_Jitter):
    """Scale each level's distance from the image's mean grey by a random factor."""

    contrast: float


@dataclass(frozen=True)
class RandomSaturation(_Jitter):
    """Scale each pixel's distance from its own grey by a random factor."""

    saturation: float


@dataclass(frozen=True)
class RandomHue(_Jitter):
    """Turn the hue by up to `hue` of a full circle, either way."""

    hue: float


@dataclass(frozen=True)
class RandomColorJitter(_Jitter):
    """All four changes, in an order drawn for each image."""

    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    hue: float = 0


@dataclass(frozen=True)
class RandomLighting(Alias):
    """Add AlexNet's lighting noise, of deviation `alpha`, to levels of 0 to 255."""

    alpha: float

    def __post_init__(self) -> None:
        self.stand_for(colour.RandomLighting(self.alpha))
