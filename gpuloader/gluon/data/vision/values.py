"""Transforms of values, dtypes and the order of axes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuloader.core.passes import Arithmetic
from gpuloader.core.random import Draws
from gpuloader.engine.chain import Context
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import Primitive, Store, Values
from gpuloader.gluon.data.vision.base import Alias, Transform
from gpuloader.ops import values


@dataclass(frozen=True)
class Cast(Alias):
    """Cast as NumPy's `astype` does."""

    dtype: Any = "float32"

    def __post_init__(self) -> None:
        self.stand_for(values.TypeCast(self.dtype))


@dataclass(frozen=True)
class ToTensor(Transform):
    """From HWC or NHWC to float32 CHW or NCHW, divided by 255.

    >>> ToTensor()(np.uint8([[[0], [255]]])).tolist()
    [[[0.0, 1.0]]]
    """

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        self.check_channels_last(images)
        self.check_numbers(images)
        # MindSpore's multiplies by 1/255, which differs in the last bit.
        return [Values(((Arithmetic.DIVIDE, (255.0,)),), np.dtype(np.float32)), Store("CHW")]


@dataclass(frozen=True)
class Normalize(Alias):
    """float32 `(x - mean) / std` of CHW or NCHW images, with one value of each or one per channel.

    >>> Normalize((10, 20), (2, 5))(np.uint8([[[14]], [[10]]])).tolist()
    [[[2.0]], [[-2.0]]]
    """

    mean: Any = 0.0
    std: Any = 1.0

    def __post_init__(self) -> None:
        self.stand_for(values.Normalize(self.mean, self.std, is_hwc=False))

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        images, count = columns[0], max(np.size(self.mean), np.size(self.std))
        if count > 1 and (images.rank < 3 or (images.shapes[:, -3] != count).all()):
            self.refuse_all(images, f"mean and std are for {count} channels, on the first axis. Is ToTensor before it?")
        return super().apply(columns, draws, context)
