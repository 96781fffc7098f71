"""Transforms with the names and arguments of `mxnet.gluon.data.vision.transforms`. Sizes are (width, height)."""

from gpuloader.gluon.data.vision.base import Compose
from gpuloader.gluon.data.vision.colour import (
    RandomBrightness,
    RandomColorJitter,
    RandomContrast,
    RandomHue,
    RandomSaturation,
)
from gpuloader.gluon.data.vision.geometry import (
    CenterCrop,
    CropResize,
    RandomFlipLeftRight,
    RandomFlipTopBottom,
    RandomResizedCrop,
    Resize,
)
from gpuloader.gluon.data.vision.values import Cast, Normalize, ToTensor

__all__ = [
    "Cast",
    "CenterCrop",
    "Compose",
    "CropResize",
    "Normalize",
    "RandomBrightness",
    "RandomColorJitter",
    "RandomContrast",
    "RandomFlipLeftRight",
    "RandomFlipTopBottom",
    "RandomHue",
    "RandomResizedCrop",
    "RandomSaturation",
    "Resize",
    "ToTensor",
]
