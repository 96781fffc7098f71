"""The changes that colour transforms and policies are made of, as edits on uint8 images.

torchvision has Pillow do them on a PIL image, and does them itself, rounding a little otherwise, on a tensor.
"""

from dataclasses import dataclass

import numpy as np

from gpuloader.core.passes import Filter
from gpuloader.core.random import Draws
from gpuloader.engine import edits
from gpuloader.engine.draft import Draft
from gpuloader.foreign.ops.geometry import IS_PILLOW_13
from gpuloader.ops.base import EditOp
from gpuloader.ops.policy import Change, between_centres, sorted_changes

_TENSOR_GREY = (0.2989, 0.587, 0.114, 0.0)
_LAST_DARK_LEVEL = 127


@dataclass(frozen=True)
class Painter:
    """Whose arithmetic it is, and how pixels are moved."""

    by_pillow: bool
    filters: tuple[Filter, ...] = (Filter.NEAREST,)  # one is drawn
    fill: tuple[int, ...] = (0,)

    @property
    def grey(self) -> tuple[float, ...]:
        return edits.PILLOW_GREY if self.by_pillow else _TENSOR_GREY

    def warps(self, backward: np.ndarray, chosen: np.ndarray, draws: Draws) -> list[edits.Edit]:
        """`backward` is between continuous places, with (0, 0) at the image's corner."""
        drawn, warp = draws.integers(len(self.filters)), edits.PillowWarp if self.by_pillow else edits.Warp
        backward = between_centres(backward)
        return [warp(backward, each, self.fill, chosen=chosen & (drawn == at)) for at, each in enumerate(self.filters)]

    def changed(
        self, images: Draft, changes: np.ndarray, amounts: np.ndarray, draws: Draws, moves: bool
    ) -> list[edits.Edit]:
        """Each row's own change. With `moves`, there are warps even if no row has one."""
        made, present, backward = sorted_changes(changes, amounts, images.heights, images.widths)
        # The draw is made for any rows, so that a row's later ones do not depend on its neighbours.
        found = self.warps(backward, made[Change.ROTATE], draws)[: None if moves or present[Change.ROTATE] else 0]
        for change in map(Change, np.flatnonzero(present).tolist()):
            if change > Change.ROTATE and (images.channels[0] == 3 or change not in (Change.COLOR, Change.HUE)):
                found.append(self._edit(change, amounts))
                found[-1].chosen = made[change]
        return found

    def _edit(self, change: Change, amounts: np.ndarray) -> edits.Edit:
        bias = 0.5 if self.by_pillow and IS_PILLOW_13 else 0
        match change:
            case Change.BRIGHTNESS:
                return edits.Scale(amounts, bias - 0.5)  # which rounds
            case Change.COLOR:
                return edits.PillowBlend(amounts, bias, self.grey)
            case Change.CONTRAST:
                return edits.PillowContrast(amounts, bias, self.grey)
            case Change.SHARPNESS:
                return edits.PillowSharpen(amounts, bias)
            case Change.POSTERIZE:
                return edits.Levels(amounts.clip(0, 8).astype(np.int64))
            case Change.SOLARIZE:
                lowest = np.ceil(amounts)
                return edits.Levels(8, lowest.clip(0, 255), 255 * (lowest <= 255))
            case Change.AUTOCONTRAST:
                return edits.Stretch()
            case Change.EQUALIZE:
                return edits.PillowEqualize()
            case Change.INVERT:
                return edits.Levels(8, 0, 255)
            case Change.HUE:
                return edits.PillowHue(amounts) if self.by_pillow else edits.Hsv(amounts, 1, 1)
            case Change.SOLARIZE_ADD:
                return edits.Levels(8, 255 * (amounts < 1), _LAST_DARK_LEVEL, amounts)
        raise NotImplementedError(change)


def single(draws: Draws, low: float | np.ndarray, high: float | np.ndarray) -> np.ndarray:
    """A uniform draw, which torch makes in float32."""
    return draws.uniform(low, high).astype(np.float32).astype(float)


@dataclass(frozen=True)
class Changing(EditOp):
    painter: Painter

    is_random = True

    def draw(self, images: Draft, draws: Draws) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each step, every row's `Change` and its amount."""
        raise NotImplementedError

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        moves = self.resamples and bool(images.annotations)  # a warp clips all rows' boxes, whatever each has drawn
        return [edit for step in self.draw(images, draws) for edit in self.painter.changed(images, *step, draws, moves)]


@dataclass(frozen=True)
class Adjust(Changing):
    change: Change
    amount: float
    prob: float

    def __post_init__(self) -> None:
        self.settle(name=self.change.name.title(), is_random=0 < self.prob < 1)

    def draw(self, images: Draft, draws: Draws) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(self.change.value * (draws.uniform() < self.prob), np.full(len(draws), float(self.amount)))]


@dataclass(frozen=True)
class ColorJitter(Changing):
    ranges: tuple[tuple[Change, float, float], ...]  # made in an order that is drawn

    def draw(self, images: Draft, draws: Draws) -> list[tuple[np.ndarray, np.ndarray]]:
        changes, lows, highs = np.array(self.ranges).T
        orders = draws.uniforms(len(changes)).argsort(axis=1).T
        return [(changes[turn].astype(np.int64), single(draws, lows[turn], highs[turn])) for turn in orders]
