"""torchvision's rotation, affine map and perspective. Places are continuous, with (0, 0) at the image's corner."""

from dataclasses import dataclass

import numpy as np

from gpuloader.core.random import Draws
from gpuloader.engine import edits
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import per_row
from gpuloader.foreign.ops.changes import Painter, single
from gpuloader.foreign.ops.geometry import Pair
from gpuloader.ops.base import EditOp
from gpuloader.ops.policy import between_centres
from gpuloader.ops.warp import showing

_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


@dataclass(frozen=True)
class _Warping(EditOp):
    painter: Painter

    is_random = resamples = needs_equal_sizes = True


@dataclass(frozen=True)
class _Turning(_Warping):
    degrees: Pair
    center: Pair | None

    def centre(self, sizes: np.ndarray) -> np.ndarray:
        return sizes / 2 if self.center is None else np.array(self.center)[:, None]


@dataclass(frozen=True)
class RandomRotation(_Turning):
    """Counter-clockwise."""

    expand: bool

    def __post_init__(self) -> None:
        self.settle(skips_rows=not self.expand)

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        radians, sizes = np.radians(single(draws, *self.degrees)), np.array([images.widths, images.heights])
        cos, sin = np.cos(radians).round(15), np.sin(radians).round(15)  # as in Pillow, so that right angles are exact
        linear, centre = (cos, -sin, sin, cos), self.centre(sizes)
        backward = showing(centre, centre, linear)
        if not self.expand:
            return self.painter.warps(backward, np.ones(len(images), bool), draws)
        corners = backward[:, :2, :2] @ (_CORNERS.T * sizes.T[:, :, None]) + backward[:, :2, 2:]
        grown = (np.ceil(corners.max(axis=2)) - np.floor(corners.min(axis=2))).T
        if self.center is None:  # Pillow then transposes
            grown = np.where(cos == 0, sizes[::-1], grown)
        backward = between_centres(showing(centre, centre + (grown - sizes) / 2, linear))
        (resample,), fill = self.painter.filters, self.painter.fill
        return [edits.PillowWarp(backward, resample, fill, per_row(len(images), grown[1], grown[0]))]


@dataclass(frozen=True)
class RandomAffine(_Turning):
    """Clockwise, and shifted by whole pixels."""

    translate: Pair  # the most across and down, either way, in image sizes
    scale: Pair
    shear: tuple[Pair, Pair]

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        sizes, scale = np.array([images.widths, images.heights]), single(draws, *self.scale)
        turn, slant_x, slant_y = np.radians([single(draws, *each) for each in (self.degrees, *self.shear)])
        shift = np.rint([draws.uniform(-most, most) for most in self.translate] * sizes)
        down_by_x, down_by_y = -np.sin(turn - slant_y) / np.cos(slant_y), np.cos(turn - slant_y) / np.cos(slant_y)
        across = np.cos(turn) + np.tan(slant_x) * down_by_x, np.sin(turn) + np.tan(slant_x) * down_by_y
        linear, centre = tuple(each / scale for each in (*across, down_by_x, down_by_y)), self.centre(sizes)
        return self.painter.warps(showing(centre, centre + shift, linear), np.ones(len(images), bool), draws)


@dataclass(frozen=True)
class RandomPerspective(_Warping):
    distortion_scale: float
    prob: float

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        sizes = np.stack([images.widths, images.heights], axis=1)[:, None]
        pulls = np.floor(draws.uniforms(8).reshape(-1, 4, 2) * (np.floor(self.distortion_scale * (sizes // 2)) + 1))
        before = _CORNERS * (sizes - 1)
        after = before + pulls * (1 - 2 * _CORNERS)
        # Each corner gives an equation for x and one for y in the matrix's first eight entries.
        system = np.zeros((len(images), 4, 2, 8))
        for axis in range(2):
            system[:, :, axis, 3 * axis : 3 * axis + 2], system[:, :, axis, 3 * axis + 2] = after, 1
        system[..., 6:] = -before[..., None] * after[:, :, None]
        entries = (np.linalg.pinv(system.reshape(-1, 8, 8)) @ before.reshape(-1, 8, 1))[..., 0]
        backward = np.column_stack([entries.astype(np.float32), np.ones(len(images))]).reshape(-1, 3, 3)
        return self.painter.warps(backward, draws.uniform() < self.prob, draws)
