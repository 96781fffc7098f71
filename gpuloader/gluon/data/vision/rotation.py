"""Transforms that turn CHW or NCHW images counter-clockwise, bilinearly, keeping their size."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.random import Draws
from gpuloader.engine.draft import Draft
from gpuloader.engine.edits import Warp
from gpuloader.gluon.data.vision.base import Transform
from gpuloader.ops import arguments
from gpuloader.ops.resize import Inter
from gpuloader.ops.warp import WarpOp, middle, showing


class _Turning(Transform, WarpOp):
    zoom_in: bool
    zoom_out: bool

    def __post_init__(self) -> None:
        self.settle_sampling("interpolation", Inter.BILINEAR)
        if checks.flag(self.name, "zoom_in", self.zoom_in) & checks.flag(self.name, "zoom_out", self.zoom_out):
            raise ValueError(f"{self.name}: set zoom_in or zoom_out, not both.")

    def turn(self, images: Draft, degrees: np.ndarray) -> list[Warp]:
        self.read_axes(images, False, "Gluon's rotation")
        cos, sin, heights, widths = (
            np.cos(np.radians(degrees)),
            np.sin(np.radians(degrees)),
            images.heights,
            images.widths,
        )
        growth = abs(cos) + abs(sin) * np.maximum(heights / widths, widths / heights)
        scale, centre = growth ** (self.zoom_out - self.zoom_in), middle(heights, widths)
        linear = scale * cos, -scale * sin, scale * sin, scale * cos
        return [self.warp(showing(centre, centre, linear), degrees != 0)]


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

    def lower(self, images: Draft, draws: Draws) -> list[Warp]:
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

    def lower(self, images: Draft, draws: Draws) -> list[Warp]:
        return self.turn(images, draws.uniform(*self.angle_limits) * (draws.uniform() < self.rotate_with_proba))
