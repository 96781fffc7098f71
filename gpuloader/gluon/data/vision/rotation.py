"""Transforms that turn CHW or NCHW images counter-clockwise, bilinearly, keeping their size."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from gpuloader.core.random import Draws
from gpuloader.engine.draft import Draft
from gpuloader.engine.edits import Warp
from gpuloader.gluon.data.vision.base import Transform
from gpuloader.ops import arguments
from gpuloader.ops.arguments import (
    Check,
    Probability,
)
from gpuloader.ops.warp import WarpOp, middle, showing


class _Turning(Transform, WarpOp):
    zoom_in: bool
    zoom_out: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.zoom_in and self.zoom_out:
            raise ValueError(f"{self.name}: set zoom_in or zoom_out, not both.")

    def turn(self, images: Draft, degrees: np.ndarray) -> list[Warp]:
        self.read_axes(images, False, "Gluon's rotation")
        radians, heights, widths = np.radians(degrees), images.heights, images.widths
        cos, sin = np.cos(radians), np.sin(radians)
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

    rotation_degrees: Annotated[float, Check(arguments.number)]
    zoom_in: bool = False
    zoom_out: bool = False

    def lower(self, images: Draft, draws: Draws) -> list[Warp]:
        return self.turn(images, np.full(len(images), self.rotation_degrees))


@dataclass(frozen=True)
class RandomRotation(_Turning):
    """With probability `rotate_with_proba`, `Rotate` by an angle drawn from `angle_limits`, (min, max)."""

    angle_limits: Annotated[Any, Check(arguments.interval)]
    zoom_in: bool = False
    zoom_out: bool = False
    rotate_with_proba: Probability = 1.0

    is_random = True

    def lower(self, images: Draft, draws: Draws) -> list[Warp]:
        return self.turn(images, draws.uniform(*self.angle_limits) * (draws.uniform() < self.rotate_with_proba))
