"""Ops that paint over boxes. They take any dtype and leave masks alone."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.random import Draws, unit
from gpuloader.engine import edits, values
from gpuloader.engine.draft import Draft
from gpuloader.native import jit
from gpuloader.ops import arguments
from gpuloader.ops.arguments import Check, Offset, Probability, Side
from gpuloader.ops.base import EditOp
from gpuloader.ops.crop import fitting_box

_MOST_PATCHES = _MOST_ATTEMPTS = 1 << 12


class _Erasing(EditOp):
    is_random = True
    skips_masks = True
    value: Any

    def _check_value(self, images: Draft) -> None:
        channels, count = images.channels, len(self.value)
        self.refuse(
            (channels != count) & (count > 1),
            lambda row: f"value has {count} numbers, but the image has {channels[row]} channels. Give one for each.",
        )
        with np.errstate(all="ignore"):
            if images.dtype.kind in "biu" and (values.cast(np.array(self.value), images.dtype) != self.value).any():
                self.refuse_all(images, f"that cannot hold the value {self.value}. Change it, or put TypeCast first.")


def clipped_boxes(images: Draft, heights: Any, widths: Any, draws: Draws) -> np.ndarray:
    """For each image, a box of this size around any of its pixels, less what falls outside."""
    boxes = np.empty((len(images), 4), np.int64)
    for axis, (sizes, sides) in enumerate(((images.heights, heights), (images.widths, widths))):
        starts = draws.integers(sizes) - sides // 2
        boxes[:, axis] = np.maximum(starts, 0)
        boxes[:, 2 + axis] = np.minimum(starts + sides, sizes) - boxes[:, axis]
    return boxes


@dataclass(frozen=True)
class CutOut(_Erasing):
    """Set `num_patches` squares of side `length` to 0. Each is centred on any pixel, so it may hang over the edge."""

    length: Side
    num_patches: Annotated[int, Check(checks.integer, 1, _MOST_PATCHES)] = 1
    is_hwc: bool = True

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        self.read_axes(images, self.is_hwc, f"is_hwc={self.is_hwc}")
        return [edits.Fill(clipped_boxes(images, self.length, self.length, draws)) for _ in range(self.num_patches)]


@dataclass(frozen=True)
class Erase(_Erasing):
    """Set this box, which must fit, to `value`: one number, or one for each channel. The input is never changed.

    >>> Erase(0, 1, 1, 1, 9)(np.uint8([[1, 2]])).tolist()
    [[1, 9]]
    """

    top: Offset
    left: Offset
    height: Side
    width: Side
    value: Annotated[Any, Check(arguments.numbers)] = 0.0
    inplace: bool = False

    is_random = False

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        self._check_value(images)
        return [edits.Fill(fitting_box(self, images, self.top, self.left, self.height, self.width), self.value)]


@dataclass(frozen=True)
class RandomErasing(_Erasing):
    """With probability `prob`, set a box to `value`: one number, one for each channel, or "random" for noise.

    The box has a share of the area drawn from `scale`, and a height over width drawn log-uniformly from `ratio`.
    If none fits in `max_attempts` draws, nothing is erased. Images are CHW unless `is_hwc`. Noise is standard normal
    for floats and uniform over 0 to 255 for integers. The input is never changed, whatever `inplace` is.

    >>> int(RandomErasing(1.0, scale=(0.25, 0.25), ratio=(1, 1), value=1)(np.zeros((3, 8, 8))).sum())
    48
    """

    prob: Probability = 0.5
    scale: Annotated[Any, Check(arguments.interval, 0, 1)] = (0.02, 0.33)
    ratio: Annotated[Any, Check(arguments.interval, 0)] = (0.3, 3.3)
    value: Any = 0
    inplace: bool = False
    max_attempts: Annotated[int, Check(checks.integer, 1, _MOST_ATTEMPTS)] = 10
    _: KW_ONLY
    is_hwc: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ratio[0] == 0:
            raise ValueError(f"{self.name}: ratio must be above 0, not {self.ratio!r}.")
        if isinstance(self.value, str):
            checks.one_of(self.name, "value, if it is a string,", self.value, ["random"])
        else:
            self.settle(value=arguments.numbers(self.name, "value", self.value))

    def lower(self, images: Draft, draws: Draws) -> list[edits.Edit]:
        self.read_axes(images, self.is_hwc, f"is_hwc={self.is_hwc}")
        chosen, keys = draws.uniform() < self.prob, draws.integers(2**32)
        sizes = images.heights, images.widths
        boxes = _draw_boxes(chosen, *sizes, draws.keys, draws.used, self.scale, self.ratio, self.max_attempts)
        if self.value == "random":
            return [edits.Noise(boxes, keys, chosen=chosen)]
        self._check_value(images)
        return [edits.Fill(boxes, self.value, chosen=chosen)]


@jit()
def _draw_boxes(
    chosen: np.ndarray,
    heights: np.ndarray,
    widths: np.ndarray,
    keys: np.ndarray,
    used: int,
    scale: tuple[float, float],
    ratio: tuple[float, float],
    tries: int,
) -> np.ndarray:
    """A row where no box fits stops being chosen."""
    boxes = np.empty((len(keys), 4), np.int64)
    for row in range(len(keys)):
        key = keys[row]
        for counter in range(used + 2, used + 2 + 2 * tries * chosen[row], 2):
            area = heights[row] * widths[row] * (scale[0] + (scale[1] - scale[0]) * unit(key, counter))
            aspect = ratio[0] * (ratio[1] / ratio[0]) ** unit(key, counter + 1)
            height, width = np.rint(math.sqrt(area * aspect)), np.rint(math.sqrt(area / aspect))
            if 0 < height < heights[row] and 0 < width < widths[row]:
                boxes[row, 0] = int(unit(key, used) * (heights[row] - height + 1))
                boxes[row, 1] = int(unit(key, used + 1) * (widths[row] - width + 1))
                boxes[row, 2], boxes[row, 3] = int(height), int(width)
                break
        else:
            chosen[row] = False
    return boxes
