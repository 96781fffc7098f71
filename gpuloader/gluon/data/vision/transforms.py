"""Transforms with the names and arguments of `mxnet.gluon.data.vision.transforms`. Sizes are (width, height)."""

from gpuloader.gluon.data.vision.base import Compose, RandomApply
from gpuloader.gluon.data.vision.colour import (
    RandomBrightness,
    RandomColorJitter,
    RandomContrast,
    RandomHue,
    RandomLighting,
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
from gpuloader.gluon.data.vision.rotation import RandomRotation, Rotate
from gpuloader.gluon.data.vision.values import Cast, Normalize, ToTensor

__all__ = [
    "Cast",
    "CenterCrop",
    "Compose",
    "CropResize",
    "Normalize",
    "RandomApply",
    "RandomBrightness",
    "RandomColorJitter",
    "RandomContrast",
    "RandomFlipLeftRight",
    "RandomFlipTopBottom",
    "RandomHue",
    "RandomLighting",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSaturation",
    "Resize",
    "Rotate",
    "ToTensor",
]
