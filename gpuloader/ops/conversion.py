"""Ops that say whether users' functions get PIL images, and so whether the ops between follow Pillow."""

from dataclasses import dataclass

import numpy as np

from gpuloader.core import pil
from gpuloader.core.random import Draws
from gpuloader.engine import channels
from gpuloader.engine.chain import Context, lower_apart
from gpuloader.engine.draft import Draft
from gpuloader.ops.base import Op


@dataclass(frozen=True)
class ToPIL(Op):
    """Make each image a PIL image, for the functions that follow in the same `map`. Ops on it still run fused.

    >>> ToPIL()(np.zeros((4, 6, 3), np.uint8)).size
    (6, 4)
    """

    def taking(self, as_pil: bool) -> tuple[Op, bool]:
        return self, True

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        return [column if column.is_mask else self._checked(column, context) for column in columns]

    def _checked(self, images: Draft, context: Context) -> Draft:
        self.check_channels_last(images)
        counts = images.channels
        self.refuse(
            ~pil.holds(images.dtype, counts),
            lambda row: (
                f"Pillow has no mode for {images.dtype} of shape {images.shape_of(row)}. "
                "Give it uint8 with up to 4 channels, last."
            ),
        )
        if images.axes == "HW" or (counts > 1).all():
            return images
        if (counts == 1).all():
            return channels.one_plane(images, self.name)
        groups = [np.flatnonzero(counts == 1), np.flatnonzero(counts > 1)]
        return lower_apart(
            self.name, groups, lambda _, taken: [self._checked(taken[0], context)], [images], context.executor
        )[0]


@dataclass(frozen=True)
class ToNumpy(Op):
    """Make a PIL image an array again.

    >>> ToNumpy()(ToPIL()(np.uint8([[1, 2]]))).tolist()
    [[1, 2]]
    """

    takes_objects = True

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        return columns
