"""The last op on a column, which fuses a loader's `dtype` and `channels_last` into the final pass."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.column import BFLOAT16
from gpuloader.core.random import Draws
from gpuloader.core.spec import Role
from gpuloader.engine.chain import Context, lower
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import Primitive, Store, Values
from gpuloader.ops import arguments
from gpuloader.ops.base import Op


@dataclass(frozen=True)
class ForDelivery(Op):
    """Cast floating images to `dtype`, and leave all other values alone.

    A column that nobody has described is an image if its rows have `presumed_rank` axes or more.

    With `channels_last`, rows of real numbers and rank 3, unless they are objects', are taken as (C, H, W) and come
    out with shape (H, W, C), for the loader to show as a permuted view.
    """

    dtype: Any = None
    channels_last: bool = False
    presumed_rank: float = math.inf

    takes_objects = True

    def __post_init__(self) -> None:
        checks.flag("Loader", "channels_last", self.channels_last)
        if self.dtype is not None:
            self.settle(dtype=arguments.dtype("Loader", "dtype", self.dtype))

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        if columns[0].dtype == object and all(map(_is_numbers, columns[0].column().rows())):  # such as grey and colour
            return lower([(0, self.but(takes_objects=False, channels_last=False))], columns, draws, context)
        for images in super().apply(columns, draws, context):
            is_real = images.dtype.kind in "biuf" or images.dtype == BFLOAT16
            if self.channels_last and images.rank == 3 and is_real and images.spec.per != "object":
                images.read_as("CHW")
                images.add(Store("HWC"), self.name)
                images.hold(images.column(), replace(images.spec, permuted=True))
        return columns

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        floating = images.dtype.kind == "f" or images.dtype == BFLOAT16
        presumed = images.role in (Role.OTHER, Role.CONTINUOUS) and images.rank >= self.presumed_rank
        is_image = images.axes and (images.role is Role.IMAGE or presumed)
        if self.dtype is not None and floating and is_image and images.dtype != self.dtype:
            self.check_numbers(images)
            return [Values((), self.dtype)]
        return []


def _is_numbers(row: Any) -> bool:
    return isinstance(row, np.ndarray) and row.dtype.kind in "biuf"
