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
from gpuloader.ops.erase import CutOut, RandomErasing
from gpuloader.ops.mix import CutMixBatch, ImageBatchFormat, MixUpBatch
from gpuloader.ops.patches import MergePatches, SliceMode, SlicePatches
from gpuloader.ops.policy import AutoAugment, AutoAugmentPolicy, RandAugment, TrivialAugmentWide
from gpuloader.ops.resize import Inter, RandomCropDecodeResize, RandomResizedCrop, Resize
from gpuloader.ops.stencil import GaussianBlur, RandomSharpness
from gpuloader.ops.values import HWC2CHW, Normalize, Rescale, ToTensor
from gpuloader.ops.warp import RandomAffine, RandomPerspective, RandomRotation, Rotate

__all__ = [
    "AutoAugment",
    "AutoAugmentPolicy",
    "AutoContrast",
    "Border",
    "CenterCrop",
    "Crop",
    "CutMixBatch",
    "CutOut",
    "Decode",
    "Equalize",
    "GaussianBlur",
    "HWC2CHW",
    "HorizontalFlip",
    "ImageBatchFormat",
    "Inter",
    "Invert",
    "MergePatches",
    "MixUpBatch",
    "Normalize",
    "Pad",
    "RandAugment",
    "RandomAffine",
    "RandomColorAdjust",
    "RandomCrop",
    "RandomCropDecodeResize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomLighting",
    "RandomPerspective",
    "RandomPosterize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSharpness",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Rescale",
    "Resize",
    "Rotate",
    "SliceMode",
    "SlicePatches",
    "ToTensor",
    "TrivialAugmentWide",
    "VerticalFlip",
]
