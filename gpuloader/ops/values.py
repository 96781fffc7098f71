"""Ops on values, dtypes and the order of axes."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from gpuloader.core.passes import Arithmetic
from gpuloader.core.random import Draws
from gpuloader.engine.chain import Context
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import Primitive, Store, Values
from gpuloader.engine.values import MULTIPLYING
from gpuloader.ops import arguments
from gpuloader.ops.arguments import Check, Dtype
from gpuloader.ops.base import Op

_FLOAT32 = np.dtype(np.float32)
_LEAST_CONSTANT_FOR_LEVELS = 8


@dataclass(frozen=True)
class Rescale(Op):
    """float32 `x * rescale + shift`.

    >>> Rescale(0.5, 1)(np.uint8([[2, 3]])).tolist()
    [[2.0, 2.5]]
    """

    rescale: Annotated[float, Check(arguments.number)]
    shift: Annotated[float, Check(arguments.number)]

    skips_masks = True

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        self.check_numbers(images)
        steps = ((Arithmetic.MULTIPLY, (self.rescale,)), (Arithmetic.ADD, (self.shift,)))
        return [Values(steps if self.shift else steps[:1], _FLOAT32)]


@dataclass(frozen=True)
class Normalize(Op):
    """float32 `(x - mean) / std`, with one value of each or one per channel. Nothing is divided by 255.

    >>> Normalize([10, 20], [2, 5])(np.uint8([[[14, 10]]])).tolist()
    [[[2.0, -2.0]]]
    """

    mean: Annotated[Any, Check(arguments.numbers)]
    std: Annotated[Any, Check(arguments.numbers)]
    is_hwc: bool = True

    skips_masks = True
    checks_scale = True  # not where it stands for another library's transform

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.std) <= 0:
            raise ValueError(f"{self.name}: std must be above 0, not {self.std!r}.")
        means, stds = len(self.mean), len(self.std)
        if means != stds and 1 not in (means, stds):
            raise ValueError(f"{self.name}: mean has {means} values but std has {stds}; give one per channel.")

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        self.check_numbers(images)
        count = max(len(self.mean), len(self.std))
        if not images.axes:
            self.image_sizes(images)
        for_shares = 0 < min(self.mean) <= max(self.mean) < 1 and max(self.std) <= 1
        if for_shares and self.checks_scale and images.white == 255:
            self.refuse_all(
                images,
                "its levels are 0 to 255, and mean and std are for 0 to 1. Put ToTensor() or Rescale(1 / 255, 0) "
                "first, or multiply both by 255. If the values are only 0 and 1, put Rescale(1, 0) first.",
            )
        if self.checks_scale and min(*self.mean, *self.std) >= _LEAST_CONSTANT_FOR_LEVELS:
            self.check_levels(images, "mean and std are", "Divide both by 255.")
        if count > 1:
            if self.is_hwc and images.axes == "CHW":
                self.refuse_all(images, "its channels come first, after HWC2CHW or ToTensor. Set is_hwc=False.")
            if images.axes == "HWC":
                images.read_as("HWC" if self.is_hwc else "CHW")
            channels = images.channels
            self.refuse(
                channels != count,
                lambda row: (
                    f"mean and std are for {count} channels, but shape {images.shape_of(row)} has "
                    f"{channels[row]} with is_hwc={self.is_hwc}. Give one value per channel, or change is_hwc."
                ),
            )
        steps = ((Arithmetic.ADD, tuple(-mean for mean in self.mean)), (Arithmetic.DIVIDE, self.std))
        return [Values(steps, _FLOAT32)]


@dataclass(frozen=True)
class HWC2CHW(Op):
    """Put the channels first. An image with no channel axis stays as it is.

    >>> HWC2CHW()(np.zeros((4, 5, 3))).shape
    (3, 4, 5)
    """

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        self.check_channels_last(images)
        return [Store("CHW")] if images.axes == "HWC" else []


@dataclass(frozen=True)
class ToTensor(Op):
    """Put the channels first and multiply by 1/255. A mask keeps its values and dtype.

    >>> ToTensor()(np.uint8([[0, 255]])).tolist()
    [[[0.0, 1.0]]]
    """

    output_type: Dtype = np.float32

    scaling = MULTIPLYING  # other libraries divide

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        self.check_channels_last(images)
        if images.is_mask:
            return [Store("CHW")]
        self.check_numbers(images)
        if images.white == 1:
            self.refuse_all(images, "Rescale has divided its levels by 255 already. Drop that, or use HWC2CHW instead.")
        return [Values(self.scaling, self.output_type), Store("CHW")]


@dataclass(frozen=True)
class TypeCast(Op):
    """Cast any numeric column as NumPy's `astype` does, or round it to "bfloat16".

    >>> TypeCast("uint8")(np.int64([1, 300])).tolist()
    [1, 44]
    """

    data_type: Dtype

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        if images.dtype == self.data_type:
            return []
        self.check_numbers(images)
        return [Values((), self.data_type)]

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        for each in super().apply(context.apart(columns), draws, context):
            if each not in columns and not each.is_mask:  # annotations are moved on the host
                each.begin(context.executor.on_host(each.column()))
        return columns


class ToType(TypeCast):
    """`TypeCast`, under its name in `vision`."""
