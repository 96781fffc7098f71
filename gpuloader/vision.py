"""Ops on images, with the names and arguments of `mindspore.dataset.vision`. Sizes are (height, width)."""

import functools
import sys
from typing import TYPE_CHECKING

from gpuloader import mindspore_names
from gpuloader.core import first_use
from gpuloader.core.passes import Border

# These are loaded on first use. A program needs few of them.
if TYPE_CHECKING:
    from gpuloader.ops.adjust import (
        AdjustBrightness,
        AdjustContrast,
        AdjustGamma,
        AdjustHue,
        AdjustSaturation,
        AdjustSharpness,
        GaussianBlur,
        Posterize,
        RandomAdjustSharpness,
        RandomAutoContrast,
        RandomColor,
        RandomEqualize,
        RandomInvert,
        RandomSharpness,
        Solarize,
    )
    from gpuloader.ops.channels import ConvertColor, ConvertMode, Grayscale, NormalizePad
    from gpuloader.ops.choice import RandomSelectSubpolicy, UniformAugment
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
    from gpuloader.ops.conversion import ToNumpy, ToPIL
    from gpuloader.ops.corners import FiveCrop, TenCrop
    from gpuloader.ops.crop import (
        CenterCrop,
        Crop,
        HorizontalFlip,
        Pad,
        PadToSize,
        RandomCrop,
        RandomHorizontalFlip,
        RandomVerticalFlip,
        VerticalFlip,
    )
    from gpuloader.ops.decode import Decode
    from gpuloader.ops.detection import ConvertBoxes, DropSmallBoxes, RandomIoUCrop
    from gpuloader.ops.erase import CutOut, Erase, RandomErasing
    from gpuloader.ops.fitting import LetterBox, RandomShortestSize, RandomZoomOut
    from gpuloader.ops.mix import CutMixBatch, ImageBatchFormat, MixUpBatch
    from gpuloader.ops.patches import MergePatches, SliceMode, SlicePatches
    from gpuloader.ops.policy import AutoAugment, AutoAugmentPolicy, RandAugment, TrivialAugmentWide
    from gpuloader.ops.resize import Inter, RandomCropDecodeResize, RandomResize, RandomResizedCrop, Resize, ResizedCrop
    from gpuloader.ops.values import HWC2CHW, Normalize, Rescale, ToTensor, ToType
    from gpuloader.ops.warp import Affine, Perspective, RandomAffine, RandomPerspective, RandomRotation, Rotate
    from gpuloader.ops.with_bbox import (
        RandomCropWithBBox,
        RandomHorizontalFlipWithBBox,
        RandomResizedCropWithBBox,
        RandomResizeWithBBox,
        RandomVerticalFlipWithBBox,
        ResizeWithBBox,
    )

__all__ = [
    "AdjustBrightness",
    "AdjustContrast",
    "AdjustGamma",
    "AdjustHue",
    "AdjustSaturation",
    "AdjustSharpness",
    "Affine",
    "AutoAugment",
    "AutoAugmentPolicy",
    "AutoContrast",
    "Border",
    "CenterCrop",
    "ConvertBoxes",
    "ConvertColor",
    "ConvertMode",
    "Crop",
    "CutMixBatch",
    "CutOut",
    "Decode",
    "DropSmallBoxes",
    "Equalize",
    "Erase",
    "FiveCrop",
    "GaussianBlur",
    "Grayscale",
    "HWC2CHW",
    "HorizontalFlip",
    "ImageBatchFormat",
    "Inter",
    "Invert",
    "LetterBox",
    "MergePatches",
    "MixUpBatch",
    "Normalize",
    "NormalizePad",
    "Pad",
    "PadToSize",
    "Perspective",
    "Posterize",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomAutoContrast",
    "RandomColor",
    "RandomColorAdjust",
    "RandomCrop",
    "RandomCropDecodeResize",
    "RandomCropWithBBox",
    "RandomEqualize",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHSV",
    "RandomHorizontalFlip",
    "RandomHorizontalFlipWithBBox",
    "RandomInvert",
    "RandomIoUCrop",
    "RandomLighting",
    "RandomPerspective",
    "RandomPosterize",
    "RandomResize",
    "RandomResizeWithBBox",
    "RandomResizedCrop",
    "RandomResizedCropWithBBox",
    "RandomRotation",
    "RandomSelectSubpolicy",
    "RandomSharpness",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomVerticalFlipWithBBox",
    "RandomZoomOut",
    "Rescale",
    "Resize",
    "ResizeWithBBox",
    "ResizedCrop",
    "Rotate",
    "SliceMode",
    "SlicePatches",
    "Solarize",
    "TenCrop",
    "ToNumpy",
    "ToPIL",
    "ToTensor",
    "ToType",
    "TrivialAugmentWide",
    "UniformAugment",
    "VerticalFlip",
]

_FAMILIES = """
    decode conversion crop resize values mix erase choice corners colour adjust patches channels fitting detection warp
    policy with_bbox
"""
mindspore_names.add_to(sys.modules[__name__], functools.partial(first_use.find, "gpuloader.ops", _FAMILIES))
