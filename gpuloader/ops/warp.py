"""Ops that move pixels by a matrix."""

import functools
import itertools
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.passes import Filter
from gpuloader.core.random import Draws
from gpuloader.engine import annotations, edits
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import Frame, Move, Primitive, Resample, affine, per_row
from gpuloader.ops import arguments
from gpuloader.ops.arguments import Check, DegreeRange, Degrees, FillValue, Probability, Size
from gpuloader.ops.base import EditOp, Op
from gpuloader.ops.fitting import scaled_sizes
from gpuloader.ops.resize import Inter

_FILTERS = {
    Inter.NEAREST: Filter.NEAREST,
    Inter.BILINEAR: Filter.LINEAR,
    Inter.AREA: Filter.LINEAR,
    Inter.BICUBIC: Filter.CUBIC,
}


class WarpOp(EditOp):
    resamples = True
    needs_equal_sizes = True
    fill_value: Any = (0,)
    _interpolation: Inter
    _filter: Filter

    def __post_init__(self) -> None:
        """MindSpore's ops have two names for one argument. An op with neither is bilinear."""
        super().__post_init__()
        name = "resample" if hasattr(self, "resample") else "interpolation"
        checks.one_of(self.name, name, interpolation := getattr(self, name, Inter.BILINEAR), _FILTERS)
        self.settle(_interpolation=interpolation, _filter=_FILTERS[interpolation])

    def taking(self, as_pil: bool) -> tuple[Op, bool]:
        return super().taking(as_pil and self._interpolation != Inter.AREA)

    def warp(self, backward: np.ndarray, chosen: np.ndarray | None = None) -> edits.Warp:
        return edits.Warp(backward, self._filter, self.fill_value, chosen=chosen)


def showing(source: np.ndarray, target: np.ndarray, linear: tuple[np.ndarray, ...]) -> np.ndarray:
    """Backward matrices by which the point `target` shows `source`. `linear` takes target steps to source steps."""
    lines = enumerate((linear[:2], linear[2:]))
    entries = [(by_x, by_y, source[axis] - by_x * target[0] - by_y * target[1]) for axis, (by_x, by_y) in lines]
    return affine(len(linear[0]), *entries[0], *entries[1])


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

    degrees: Degrees
    resample: Inter = Inter.NEAREST
    expand: bool = False
    center: Annotated[Any, Check(arguments.numbers)] = None
    fill_value: FillValue = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle(skips_rows=not self.expand)
        if self.center is not None and (len(self.center) != 2 or max(map(abs, self.center)) > arguments.MAX_SIDE):
            raise ValueError(f"{self.name}: center must be (x, y) in pixels, not {self.center!r}.")

    def _angles(self, draws: Draws) -> np.ndarray:
        return np.full(len(draws), self.degrees)

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        radians = np.radians(self._angles(draws))
        cos, sin, heights, widths = np.cos(radians), np.sin(radians), images.heights, images.widths
        linear, centre = (cos, -sin, sin, cos), middle(heights, widths)
        if not self.expand:
            centre = centre if self.center is None else np.array(self.center) - self.on_pil / 2  # Pillow's is a corner
            return [self.warp(showing(centre, centre, linear))]
        cos, sin = abs(cos), abs(sin)
        sizes = np.array([heights, widths])
        extents = sizes * cos + sizes[::-1] * sin
        if self.on_pil:  # Pillow takes in every pixel that the turned corners touch, unless it only transposes
            grown = np.ceil((sizes + extents) / 2) - np.floor((sizes - extents) / 2)
            extents = np.where(np.minimum(cos, sin) < 1e-12, extents, grown)
        heights, widths = np.rint(extents).astype(np.int64)
        backward = showing(centre, middle(heights, widths), linear)
        return [edits.Warp(backward, self._filter, self.fill_value, per_row(len(images), heights, widths))]


@dataclass(frozen=True)
class RandomRotation(Rotate):
    """`Rotate` by an angle drawn from `degrees`: (min, max), or a number `x` for (-x, x)."""

    degrees: DegreeRange

    is_random = keeps_pil = True

    def _angles(self, draws: Draws) -> np.ndarray:
        return draws.uniform(*self.degrees)


@dataclass(frozen=True)
class RandomAffine(WarpOp):
    """Shear, scale, turn clockwise and shift each image about its middle, by amounts drawn from these ranges.

    `translate` is in image sizes and `shear` in degrees; both are (x_min, x_max) or (x_min, x_max, y_min, y_max).
    With `output_size`, the middle goes to that of an image of this size, in which `translate` is then measured; if
    nothing turns or shears, that is a resize and a crop in whole pixels. A box is dropped if less than `min_visible`
    of it stays in view.

    >>> RandomAffine(0, translate=(0.5, 0.5, 0, 0))(np.uint8([[1, 2, 3, 4]])).tolist()
    [[0, 0, 1, 2]]
    """

    degrees: DegreeRange
    translate: Any = None
    scale: Annotated[Any, Check(arguments.interval, 0)] = None
    shear: Any = None
    resample: Inter = Inter.NEAREST
    fill_value: FillValue = 0
    _: KW_ONLY
    output_size: Size = None
    min_visible: Annotated[float, Check(checks.within, 0, 1)] = 0.0

    is_random = keeps_pil = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scale and self.scale[1] == 0:
            raise ValueError(f"{self.name}: scale must reach above 0, not {self.scale!r}.")
        if np.shape(self.translate) == (2,) and min(arguments.numbers(self.name, "translate", self.translate)) >= 0:
            across, down = self.translate
            if across or down:
                raise ValueError(
                    f"{self.name}: translate={self.translate!r} is (x_min, x_max) here, and would shift every image "
                    f"to the right. For torchvision's meaning, write ({-across}, {across}, {-down}, {down}); if that "
                    f"shift is meant, write ({across}, {down}, 0, 0)."
                )
        shear = self.shear
        if shear is not None and np.ndim(shear) == 0:
            shear = arguments.around(self.name, "shear", shear, 0, -180, 180)
        self.settle(
            translate=self._for_both_axes("translate", self.translate, 1),
            scale=self.scale or (1.0, 1.0),
            shear=self._for_both_axes("shear", shear, 180),
            skips_rows=not (self.output_size or self.min_visible),  # boxes are dropped for all rows at once
        )

    def _for_both_axes(self, name: str, value: Any, most: float) -> tuple[float, ...]:
        ends = (0.0, 0.0) if value is None else arguments.numbers(self.name, name, value)
        if len(ends) not in (2, 4):
            raise ValueError(
                f"{self.name}: {name} must be (x_min, x_max) or (x_min, x_max, y_min, y_max), not {value!r}."
            )
        check = functools.partial(arguments.interval, self.name, name, low=-most, high=most)
        return *check(ends[:2]), *check(ends[2:] or (0, 0))

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        heights, widths = images.heights, images.widths
        sizes = per_row(len(images), *(self.output_size or (heights, widths)))
        radians, scale = np.radians(draws.uniform(*self.degrees)), np.maximum(draws.uniform(*self.scale), 1e-9)
        shift = np.array([draws.uniform(*self.translate[:2]), draws.uniform(*self.translate[2:])]) * sizes.T[::-1]
        moves: list[Move]
        if self.output_size and not any(self.degrees + self.shear):
            resized = scaled_sizes(heights, widths, scale)
            corners = np.rint((resized - sizes) / 2 - shift.T[:, ::-1]).astype(np.int64)
            chosen = Filter.NEAREST_CENTRED if self._filter == Filter.NEAREST else self._filter
            if self._filter != Filter.NEAREST:
                self.check_blendable(images)
            moves = [Resample(resized, chosen), Frame(np.hstack([corners, sizes]), fill=self.fill_value)]
        else:
            linear = self._undoing(radians, scale, draws)
            backward = showing(middle(heights, widths), middle(*sizes.T) + shift, linear)
            moves = [edits.Warp(backward, self._filter, self.fill_value, sizes if self.output_size else None)]
        if self.min_visible:
            annotations.drop_hidden(images, moves, sizes[:, ::-1], self.min_visible)
        return [*moves]

    def _undoing(self, radians: np.ndarray, scale: np.ndarray, draws: Draws) -> tuple[np.ndarray, ...]:
        slant_x, slant_y = np.tan(np.radians([draws.uniform(*self.shear[:2]), draws.uniform(*self.shear[2:])]))
        # Undo the steps from last to first: the turn and scale, the shear along y, the shear along x.
        cos, sin = np.cos(radians) / scale, np.sin(radians) / scale
        y_by_x, y_by_y = slant_y * cos - sin, slant_y * sin + cos
        return cos + slant_x * y_by_x, sin + slant_x * y_by_y, y_by_x, y_by_y


@dataclass(frozen=True)
class Affine(WarpOp):
    """Shear, scale, turn clockwise and shift each image about its middle.

    `translate` is (x, y) in image sizes, and `shear` is x or (x, y) in degrees.

    >>> Affine(0, (0.5, 0), 1, 0)(np.uint8([[1, 2, 3, 4]])).tolist()
    [[0, 0, 1, 2]]
    """

    degrees: Degrees
    translate: Any
    scale: Annotated[float, Check(arguments.number, 1 / arguments.MAX_SIDE)]
    shear: Any
    resample: Inter = Inter.NEAREST
    fill_value: FillValue = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle(
            translate=self._pair("translate", self.translate, 1),
            shear=self._pair("shear", self.shear if np.ndim(self.shear) else (self.shear, 0), 180),
        )
        turn, shift, scale, shear = (np.repeat(x, 2) for x in (self.degrees, self.translate, self.scale, self.shear))
        self.settle(_drawn=RandomAffine(turn, shift, scale, shear, self.resample, self.fill_value))

    def _pair(self, name: str, value: Any, most: float) -> tuple[float, ...]:
        if np.shape(value) != (2,):
            raise ValueError(f"{self.name}: {name} must be (x, y), not {value!r}.")
        return tuple(checks.within(self.name, name, each, -most, most) for each in value)

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        return self._drawn.lower(images, draws)  # type: ignore[attr-defined]


def _quadrilateral(owner: str, name: str, value: Any) -> tuple[tuple[float, ...], ...]:
    if np.asarray(value, object).shape != (4, 2):
        raise ValueError(f"{owner}: {name} must be four (x, y) points, not {value!r}.")
    points = tuple(arguments.numbers(owner, name, point) for point in value)
    if any(np.linalg.matrix_rank(np.diff(three, axis=0)) < 2 for three in itertools.combinations(points, 3)):
        raise ValueError(f"{owner}: three of {name} {value!r} lie on one line. Give four corners.")
    return points


@dataclass(frozen=True)
class Perspective(WarpOp):
    """Warp each image so that the four (x, y) `start_points` go to `end_points`.

    >>> square = [[0, 0], [2, 0], [2, 2], [0, 2]]
    >>> Perspective(square, [[x + 1, y] for x, y in square])(np.uint8([[1, 2, 3]])).tolist()
    [[0, 1, 2]]
    """

    start_points: Annotated[Any, Check(_quadrilateral)]
    end_points: Annotated[Any, Check(_quadrilateral)]
    interpolation: Inter = Inter.BILINEAR

    keeps_pil = True

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        points = np.array([self.start_points, self.end_points]) - self.on_pil / 2  # Pillow's are pixels' corners
        before, after = _projection(points)
        return [self.warp(np.tile(before @ np.linalg.inv(after), (len(images), 1, 1)))]


@dataclass(frozen=True)
class RandomPerspective(WarpOp):
    """With probability `prob`, pull each corner inwards by up to `distortion_scale` of half of each side."""

    distortion_scale: Annotated[float, Check(checks.within, 0, 1)] = 0.5
    prob: Probability = 0.5
    interpolation: Inter = Inter.BICUBIC

    is_random = keeps_pil = True

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        chosen = draws.uniform() < self.prob
        sizes = np.stack([images.widths, images.heights], axis=1)[:, None]
        corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
        pulls = draws.uniforms(8).reshape(-1, 4, 2) * (0.5 - corners) * self.distortion_scale
        before, after = (_projection(points * sizes - 0.5) for points in (corners, corners + pulls))
        return [self.warp(before @ np.linalg.inv(after), chosen)]


def _projection(points: np.ndarray) -> np.ndarray:
    """For each four points, the matrix that takes the three axes and (1, 1, 1) to them."""
    columns = np.concatenate([points, np.ones((len(points), 4, 1))], axis=2).transpose(0, 2, 1)
    return columns[..., :3] * np.linalg.solve(columns[..., :3], columns[..., 3:]).transpose(0, 2, 1)
