"""Ops on any column, with the names and arguments of `mindspore.dataset.transforms`."""

import sys

from gpuloader import mindspore_names
from gpuloader import vision as vision  # MindSpore has it here too
from gpuloader.ops.arrays import Concatenate, Fill, Mask, PadEnd, Relational, Slice, Unique
from gpuloader.ops.choice import Duplicate, RandomApply, RandomChoice, RandomOrder, Views
from gpuloader.ops.compose import Compose
from gpuloader.ops.labels import OneHot
from gpuloader.ops.values import TypeCast

__all__ = [
    "Compose",
    "Concatenate",
    "Duplicate",
    "Fill",
    "Mask",
    "OneHot",
    "PadEnd",
    "RandomApply",
    "RandomChoice",
    "RandomOrder",
    "Relational",
    "Slice",
    "TypeCast",
    "Unique",
    "Views",
]

mindspore_names.add_to(sys.modules[__name__])
