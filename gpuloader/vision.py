"""Ops on images, with the names and arguments of `mindspore.dataset.vision`. Sizes are (height, width)."""

from gpuloader.core.passes import Border
from gpuloader.ops.colour import (
    AutoContrast,
    Equalize,
    Invert,
    RandomColorAdjust,
    RandomGrayscale,
    RandomHSV,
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
from gpuloader.ops.detection import ConvertBoxes, DropSmallBoxes, RandomIoUCrop
from gpuloader.ops.erase import CutOut, RandomErasing
from gpuloader.ops.fitting import LetterBox, RandomShortestSize, RandomZoomOut
from gpuloader.ops.mix import CutMixBatch, ImageBatchFormat, MixUpBatch
from gpuloader.ops.patches import MergePatches, SliceMode, SlicePatches
from gpuloader.ops.policy import AutoAugment, AutoAugmentPolicy, RandAugment, TrivialAugmentWide
from gpuloader.ops.resize import Inter, RandomCropDecodeResize, RandomResize, RandomResizedCrop, Resize
from gpuloader.ops.stencil import GaussianBlur, RandomSharpness
from gpuloader.ops.values import HWC2CHW, Normalize, Rescale, ToTensor
from gpuloader.ops.warp import RandomAffine, RandomPerspective, RandomRotation, Rotate
from gpuloader.ops.with_bbox import (
    RandomCropWithBBox,
    RandomHorizontalFlipWithBBox,
    RandomResizedCropWithBBox,
    RandomResizeWithBBox,
    RandomVerticalFlipWithBBox,
    ResizeWithBBox,
)

__all__ = [
    "AutoAugment",
    "AutoAugmentPolicy",
    "AutoContrast",
    "Border",
    "CenterCrop",
    "ConvertBoxes",
    "Crop",
    "CutMixBatch",
    "CutOut",
    "Decode",
    "DropSmallBoxes",
    "Equalize",
    "GaussianBlur",
    "HWC2CHW",
    "HorizontalFlip",
    "ImageBatchFormat",
    "Inter",
    "Invert",
    "LetterBox",
    "MergePatches",
    "MixUpBatch",
    "Normalize",
    "Pad",
    "RandAugment",
    "RandomAffine",
    "RandomColorAdjust",
    "RandomCrop",
    "RandomCropDecodeResize",
    "RandomCropWithBBox",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHSV",
    "RandomHorizontalFlip",
    "RandomHorizontalFlipWithBBox",
    "RandomIoUCrop",
    "RandomLighting",
    "RandomPerspective",
    "RandomPosterize",
    "RandomResize",
    "RandomResizeWithBBox",
    "RandomResizedCrop",
    "RandomResizedCropWithBBox",
    "RandomRotation",
    "RandomSharpness",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomVerticalFlipWithBBox",
    "RandomZoomOut",
    "Rescale",
    "Resize",
    "ResizeWithBBox",
    "Rotate",
    "SliceMode",
    "SlicePatches",
    "ToTensor",
    "TrivialAugmentWide",
    "VerticalFlip",
]
