"""Ops that move pixels by a matrix. A mask shares the draw, takes the nearest pixel, and is filled with 0."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.edits import Edits, Kind
from gpuloader.core.random import Draws
from gpuloader.core.settings import settings
from gpuloader.engine import values
from gpuloader.engine.editing import Rewrite
from gpuloader.engine.lazy import LazyColumn
from gpuloader.engine.primitives import Primitive
from gpuloader.ops import arguments
from gpuloader.ops.editing import BLENDABLE, EditOp
from gpuloader.ops.resize import Inter

_KINDS = {Inter.NEAREST: Kind.NEAREST, Inter.BILINEAR: Kind.LINEAR, Inter.AREA: Kind.LINEAR, Inter.BICUBIC: Kind.CUBIC}
_MOST_DEGREES = 1 << 24


class WarpOp(EditOp):
    resamples = True
    needs_equal_sizes = True
    _kind: Kind
    _fill: tuple[int, ...]

    def settle_sampling(self, name: str, interpolation: Any, fill_value: Any = 0) -> None:
        checks.one_of(self.name, name, arguments.member(self.name, name, interpolation, Inter), _KINDS)
        kind, fill = _KINDS[interpolation], arguments.fill(self.name, fill_value)
        self.settle(_kind=kind, _fill=fill, fill_value=fill, dtypes=None if kind == Kind.NEAREST else BLENDABLE)

    def kind_for(self, images: LazyColumn) -> Kind:
        return Kind.NEAREST if images.is_mask else self._kind

    def fill_for(self, images: LazyColumn) -> bytes:
        fill = (0,) if images.is_mask else self._fill
        return values.fill_pixel(fill, int(images.channels.max(initial=1)), images.dtype).tobytes()


def set_affine(records: np.ndarray, linear: tuple[Any, ...], source: np.ndarray, target: np.ndarray) -> None:
    """Make the point `target` show the point `source`; `linear` is the 2x2 matrix from target steps to source steps."""
    matrices = records["values"]
    for axis, (by_x, by_y) in enumerate((linear[:2], linear[2:])):
        matrices[:, 3 * axis], matrices[:, 3 * axis + 1] = by_x, by_y
        matrices[:, 3 * axis + 2] = source[axis] - by_x * target[0] - by_y * target[1]
    matrices[:, 8] = 1


def middle(heights: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The (x, y) of each image's centre, shaped (2, rows)."""
    return (np.array([widths, heights]) - 1) / 2


@dataclass(frozen=True)
class Rotate(WarpOp):
    """Turn each image counter-clockwise by `degrees`, about the pixel `center`, (x, y), or else its middle.

    With `expand`, the image grows to hold all of the result.

    >>> Rotate(90, expand=True)(np.uint8([[1, 2, 3]])).tolist()
    [[3], [2], [1]]
    """

    degrees: Any
    resample: Inter = Inter.NEAREST
    expand: bool = False
    center: Any = None
    fill_value: Any = 0

    def __post_init__(self) -> None:
        self.settle_sampling("resample", self.resample, self.fill_value)
        self.settle(degrees=self._checked_degrees(), skips_rows=not checks.flag(self.name, "expand", self.expand))
        if self.center is not None:
            point = arguments.numbers(self.name, "center", self.center)
            if len(point) != 2 or max(map(abs, point)) > arguments.MAX_SIDE:
                raise ValueError(f"{self.name}: center must be (x, y) in pixels, not {self.center!r}.")
            self.settle(center=point)

    def _checked_degrees(self) -> Any:
        return arguments.number(self.name, "degrees", self.degrees, -_MOST_DEGREES, _MOST_DEGREES)

    def _angles(self, draws: Draws) -> np.ndarray:
        return np.full(len(draws), self.degrees)

    def lower(self, images: LazyColumn, draws: Draws) -> list[Primitive]:
        records, radians = self.records(images, self.kind_for(images)), np.radians(self._angles(draws))
        cos, sin, heights, widths = np.cos(radians), np.sin(radians), images.heights, images.widths
        linear, centre = (cos, -sin, sin, cos), middle(heights, widths)
        if not self.expand:
            centre = centre if self.center is None else np.array(self.center)
            set_affine(records, linear, centre, centre)
            return [Edits(records, self.fill_for(images))]
        cos, sin, limit = abs(cos), abs(sin), settings.max_image_pixels
        heights, widths = np.rint([heights * cos + widths * sin, widths * cos + heights * sin]).astype(np.int64)
        self.refuse(
            heights * widths > limit,
            lambda row: (
                f"the image would grow to {heights[row]}x{widths[row]}, over the limit of {limit} pixels. "
                "Make it smaller, or raise config's max_image_pixels."
            ),
        )
        self.refuse_huge(heights * widths * images.channels)
        set_affine(records, linear, centre, middle(heights, widths))
        shapes, axis = images.shapes.copy(), -len(images.layout)
        records["out_height"] = shapes[:, axis] = heights
        records["out_width"] = shapes[:, axis + 1] = widths
        return [Rewrite(Edits(records, self.fill_for(images)), shapes)]


@dataclass(frozen=True)
class RandomRotation(Rotate):
    """`Rotate` by an angle drawn from `degrees`: (min, max), or a number `x` for (-x, x)."""

    is_random = True

    def _checked_degrees(self) -> Any:
        return arguments.around(self.name, "degrees", self.degrees, 0, -_MOST_DEGREES, _MOST_DEGREES)

    def _angles(self, draws: Draws) -> np.ndarray:
        return draws.uniform(*self.degrees)


@dataclass(frozen=True)
class RandomAffine(WarpOp):
    """Shear, scale, turn clockwise and shift each image about its middle, by amounts drawn from these ranges.

    `translate` is in image sizes and `shear` in degrees; both are (x_min, x_max) or (x_min, x_max, y_min, y_max).

    >>> RandomAffine(0, translate=(0.5, 0.5))(np.uint8([[1, 2, 3, 4]])).tolist()
    [[0, 0, 1, 2]]
    """

    degrees: Any
    translate: Any = None
    scale: Any = None
    shear: Any = None
    resample: Inter = Inter.NEAREST
    fill_value: Any = 0

    is_random = True

    def __post_init__(self) -> None:
        self.settle_sampling("resample", self.resample, self.fill_value)
        scale = (1.0, 1.0) if self.scale is None else arguments.interval(self.name, "scale", self.scale, 0)
        if scale[1] == 0:
            raise ValueError(f"{self.name}: scale must reach above 0, not {self.scale!r}.")
        shear = self.shear
        if shear is not None and np.ndim(shear) == 0:
            shear = arguments.around(self.name, "shear", shear, 0, -180, 180)
        self.settle(
            degrees=arguments.around(self.name, "degrees", self.degrees, 0, -_MOST_DEGREES, _MOST_DEGREES),
            translate=self._for_both_axes("translate", self.translate, 1),
            scale=scale,
            shear=self._for_both_axes("shear", shear, 180),
        )

    def _for_both_axes(self, name: str, value: Any, most: float) -> tuple[float, ...]:
        ends = (0.0, 0.0) if value is None else arguments.numbers(self.name, name, value)
        if len(ends) not in (2, 4):
            raise ValueError(
                f"{self.name}: {name} must be (x_min, x_max) or (x_min, x_max, y_min, y_max), not {value!r}."
            )
        check = functools.partial(arguments.around, self.name, name, centre=0, low=-most, high=most)
        return *check(ends[:2]), *check(ends[2:] or (0, 0))

    def lower(self, images: LazyColumn, draws: Draws) -> list[Primitive]:
        records, heights, widths = self.records(images, self.kind_for(images)), images.heights, images.widths
        radians, scale = np.radians(draws.uniform(*self.degrees)), np.maximum(draws.uniform(*self.scale), 1e-9)
        shift = np.array([draws.uniform(*self.translate[:2]) * widths, draws.uniform(*self.translate[2:]) * heights])
        slant_x, slant_y = np.tan(np.radians([draws.uniform(*self.shear[:2]), draws.uniform(*self.shear[2:])]))
        # Undo the steps from last to first: the turn and scale, the shear along y, the shear along x.
        cos, sin = np.cos(radians) / scale, np.sin(radians) / scale
        y_by_x, y_by_y = slant_y * cos - sin, slant_y * sin + cos
        centre = middle(heights, widths)
        set_affine(records, (cos + slant_x * y_by_x, sin + slant_x * y_by_y, y_by_x, y_by_y), centre, centre + shift)
        return [Edits(records, self.fill_for(images))]


@dataclass(frozen=True)
class RandomPerspective(WarpOp):
    """With probability `prob`, pull each corner inwards by up to `distortion_scale` of half of each side."""

    distortion_scale: float = 0.5
    prob: float = 0.5
    interpolation: Inter = Inter.BICUBIC

    is_random = True

    def __post_init__(self) -> None:
        self.settle_sampling("interpolation", self.interpolation)
        self.settle(
            distortion_scale=checks.within(self.name, "distortion_scale", self.distortion_scale, 0, 1),
            prob=checks.within(self.name, "prob", self.prob, 0, 1),
        )

    def lower(self, images: LazyColumn, draws: Draws) -> list[Primitive]:
        records = self.records(images, self.kind_for(images) * (draws.uniform() < self.prob))
        sizes = np.stack([images.widths, images.heights], axis=1)[:, None]
        corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
        pulls = draws.uniforms(8).reshape(-1, 4, 2) * (0.5 - corners) * self.distortion_scale
        before, after = (_projection(points * sizes - 0.5) for points in (corners, corners + pulls))
        records["values"] = (before @ np.linalg.inv(after)).reshape(-1, 9)
        return [Edits(records, self.fill_for(images))]


def _projection(points: np.ndarray) -> np.ndarray:
    """For each four points, the matrix that takes the three axes and (1, 1, 1) to them."""
    columns = np.concatenate([points, np.ones((len(points), 4, 1))], axis=2).transpose(0, 2, 1)
    return columns[..., :3] * np.linalg.solve(columns[..., :3], columns[..., 3:]).transpose(0, 2, 1)
