"""Ops on images, with the names and arguments of `mindspore.dataset.vision`. Sizes are (height, width)."""

from gpuloader.core.passes import Border
from gpuloader.ops.colour import (
    AutoContrast,
    Equalize,
    Invert,
    RandomColorAdjust,
    RandomGrayscale,
    RandomLighting,
    RandomPosterize,
    RandomSolarize,
)
from gpuloader.ops.crop import (
    CenterCrop,
    Crop,
    HorizontalFlip,
    Pad,
    RandomCrop,
    RandomHorizontalFlip,
    RandomVerticalFlip,
    VerticalFlip,
)
from gpuloader.ops.decode import Decode
from gpuloader.ops.patches import MergePatches, SliceMode, SlicePatches
from gpuloader.ops.resize import Inter, RandomCropDecodeResize, RandomResizedCrop, Resize
from gpuloader.ops.values import HWC2CHW, Normalize, Rescale, ToTensor

__all__ = [
    "AutoContrast",
    "Border",
    "CenterCrop",
    "Crop",
    "Decode",
    "Equalize",
    "HWC2CHW",
    "HorizontalFlip",
    "Inter",
    "Invert",
    "MergePatches",
    "Normalize",
    "Pad",
    "RandomColorAdjust",
    "RandomCrop",
    "RandomCropDecodeResize",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomLighting",
    "RandomPosterize",
    "RandomResizedCrop",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Rescale",
    "Resize",
    "SliceMode",
    "SlicePatches",
    "ToTensor",
    "VerticalFlip",
]
