"""Ops on images, with the names and arguments of `mindspore.dataset.vision`. Sizes are (height, width)."""

from gpuloader.core.passes import Border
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
    "Border",
    "CenterCrop",
    "Crop",
    "Decode",
    "HWC2CHW",
    "HorizontalFlip",
    "Inter",
    "MergePatches",
    "Normalize",
    "Pad",
    "RandomCrop",
    "RandomCropDecodeResize",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomVerticalFlip",
    "Rescale",
    "Resize",
    "SliceMode",
    "SlicePatches",
    "ToTensor",
    "VerticalFlip",
]
