"""Transforms that turn CHW or NCHW images counter-clockwise, bilinearly, keeping their size."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.edits import Edits
from gpuloader.core.random import Draws
from gpuloader.engine.lazy import LazyColumn
from gpuloader.gluon.data.vision.base import Transform
from gpuloader.ops import arguments
from gpuloader.ops.resize import Inter
from gpuloader.ops.warp import WarpOp, middle, set_affine


class _Turning(Transform, WarpOp):
    channels_first = True
    zoom_in: bool
    zoom_out: bool

    def __post_init__(self) -> None:
        self.settle_sampling("interpolation", Inter.BILINEAR)
        if checks.flag(self.name, "zoom_in", self.zoom_in) & checks.flag(self.name, "zoom_out", self.zoom_out):
            raise ValueError(f"{self.name}: set zoom_in or zoom_out, not both.")

    def turn(self, images: LazyColumn, degrees: np.ndarray) -> list[Edits]:
        self.read_layout(images, False, "Gluon's rotation")
        records = self.records(images, self.kind_for(images) * (degrees != 0))
        cos, sin, heights, widths = (
            np.cos(np.radians(degrees)),
            np.sin(np.radians(degrees)),
            images.heights,
            images.widths,
        )
        growth = abs(cos) + abs(sin) * np.maximum(heights / widths, widths / heights)
        scale, centre = growth ** (self.zoom_out - self.zoom_in), middle(heights, widths)
        set_affine(records, (scale * cos, -scale * sin, scale * sin, scale * cos), centre, centre)
        return [Edits(records, self.fill_for(images))]


@dataclass(frozen=True)
class Rotate(_Turning):
    """Turn by `rotation_degrees`. `zoom_in` leaves no padding in view, and `zoom_out` keeps the whole image in view.

    >>> Rotate(90)(np.float32([[[1, 2], [3, 4]]])).round().tolist()
    [[[2.0, 4.0], [1.0, 3.0]]]
    """

    rotation_degrees: float
    zoom_in: bool = False
    zoom_out: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle(rotation_degrees=arguments.number(self.name, "rotation_degrees", self.rotation_degrees))

    def lower(self, images: LazyColumn, draws: Draws) -> list[Edits]:
        return self.turn(images, np.full(len(images), self.rotation_degrees))


@dataclass(frozen=True)
class RandomRotation(_Turning):
    """With probability `rotate_with_proba`, `Rotate` by an angle drawn from `angle_limits`, (min, max)."""

    angle_limits: Any
    zoom_in: bool = False
    zoom_out: bool = False
    rotate_with_proba: float = 1.0

    is_random = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle(
            angle_limits=arguments.interval(self.name, "angle_limits", self.angle_limits),
            rotate_with_proba=checks.within(self.name, "rotate_with_proba", self.rotate_with_proba, 0, 1),
        )

    def lower(self, images: LazyColumn, draws: Draws) -> list[Edits]:
        return self.turn(images, draws.uniform(*self.angle_limits) * (draws.uniform() < self.rotate_with_proba))
