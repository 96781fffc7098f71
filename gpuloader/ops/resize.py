"""Ops that resample."""

import enum
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.passes import Filter
from gpuloader.core.random import Draws, unit
from gpuloader.engine.chain import Context
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import Frame, Primitive, Resample, per_row
from gpuloader.native import jit
from gpuloader.ops import arguments
from gpuloader.ops.arguments import Check, Offset, Option, Side, Size
from gpuloader.ops.base import Op
from gpuloader.ops.choice import RandomChoice
from gpuloader.ops.crop import fitting_box
from gpuloader.ops.decode import Decode


class Inter(Option, enum.IntEnum):
    """How to resample. `ANTIALIAS` is Pillow's bicubic and `PILCUBIC` MindSpore's copy of it; the rest are OpenCV's."""

    NEAREST = 0
    ANTIALIAS = 1
    BILINEAR = 2
    LINEAR = 2
    BICUBIC = 3
    CUBIC = 3
    AREA = 4
    PILCUBIC = 5
    LANCZOS = 6


# Each mode's filter without and with `antialias`.
_FILTERS = {
    Inter.NEAREST: (Filter.NEAREST, None),
    Inter.ANTIALIAS: (Filter.CUBIC_ANTIALIASED, Filter.CUBIC_ANTIALIASED),
    Inter.BILINEAR: (Filter.LINEAR, Filter.LINEAR_ANTIALIASED),
    Inter.BICUBIC: (Filter.CUBIC, Filter.CUBIC_ANTIALIASED),
    Inter.AREA: (Filter.AREA, Filter.AREA),
    Inter.PILCUBIC: (Filter.CUBIC_ANTIALIASED, Filter.CUBIC_ANTIALIASED),
    Inter.LANCZOS: (Filter.LANCZOS, None),
}
# The modes that MindSpore leaves to Pillow on a PIL image.
_PILLOW_FILTERS = {
    Inter.NEAREST: Filter.NEAREST_CENTRED,
    Inter.ANTIALIAS: Filter.CUBIC_ANTIALIASED,
    Inter.BILINEAR: Filter.LINEAR_ANTIALIASED,
    Inter.BICUBIC: Filter.CUBIC_ANTIALIASED,
}


class Resampling(Op):
    """An op with `interpolation` and `antialias` arguments."""

    interpolation: Inter
    antialias: bool

    resamples = True

    def taking(self, as_pil: bool) -> tuple[Op, bool]:
        return super().taking(as_pil and self.interpolation in _PILLOW_FILTERS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if _FILTERS[self.interpolation][self.antialias] is None:
            raise ValueError(
                f"{self.name}: {self.interpolation!r} has no antialiased form. Use Inter.BILINEAR or Inter.BICUBIC."
            )

    def resample(
        self, images: Draft, old_heights: np.ndarray, heights: int | np.ndarray, widths: int | np.ndarray
    ) -> list[Primitive]:
        chosen = _PILLOW_FILTERS[self.interpolation] if self.on_pil else _FILTERS[self.interpolation][self.antialias]
        assert chosen is not None
        if self.interpolation != Inter.NEAREST:
            self.check_blendable(images)
        whole = Resample(per_row(len(images), heights, widths), chosen)
        if self.interpolation == Inter.PILCUBIC:
            # MindSpore always resizes across first. Pillow 13 may not, and clipping between the axes makes it matter.
            return [Resample(per_row(len(images), old_heights, widths), chosen), whole]
        return [whole]


@dataclass(frozen=True)
class Resize(Resampling):
    """Resize to (height, width), or so that the short side is `size`. `antialias=True` resamples as Pillow does.

    >>> Resize(2)(np.zeros((4, 6, 3), np.uint8)).shape
    (2, 3, 3)
    """

    size: Any
    interpolation: Inter = Inter.BILINEAR
    _: KW_ONLY
    antialias: bool = False

    keeps_pil = True

    def __post_init__(self) -> None:
        super().__post_init__()
        sides = arguments.integers(self.name, "size", self.size, (1, 2), 1, arguments.MAX_SIDE)
        self.settle(size=sides[0] if len(sides) == 1 else sides)

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        heights, widths = self.image_sizes(images)
        if isinstance(self.size, tuple):
            return self.resample(images, heights, *self.size)
        if self.on_pil:  # MindSpore's arithmetic for PIL images
            aspects, upright = widths / heights, widths < heights
            tall, wide = np.where(upright, self.size / aspects, self.size), np.where(upright, 1, aspects) * self.size
            as_it_is = np.minimum(heights, widths) == self.size
            return self.resample(images, heights, np.where(as_it_is, heights, tall), np.where(as_it_is, widths, wide))
        # In float32, so that every size equals MindSpore's; the long side can be one short of the exact value.
        tall, wide = heights.astype(np.float32), widths.astype(np.float32)
        short = np.minimum(tall, wide)
        return self.resample(images, heights, tall / short * self.size, wide / short * self.size)


@dataclass(frozen=True)
class ResizedCrop(Resampling):
    """Cut out this box, which must fit, and resize it to `size`.

    >>> ResizedCrop(0, 1, 1, 1, 2)(np.uint8([[1, 2]])).tolist()
    [[2, 2], [2, 2]]
    """

    top: Offset
    left: Offset
    height: Side
    width: Side
    size: Size
    interpolation: Inter = Inter.BILINEAR
    _: KW_ONLY
    antialias: bool = False

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        boxes = fitting_box(self, images, self.top, self.left, self.height, self.width)
        return [Frame(boxes), *self.resample(images, boxes[:, 2], *self.size)]


@dataclass(frozen=True)
class RandomResize(Op):
    """`Resize` by nearest, bilinear, bicubic or area, drawn for each image."""

    size: Any

    is_random = resamples = True

    def __post_init__(self) -> None:
        modes = (Inter.NEAREST, Inter.BILINEAR, Inter.BICUBIC, Inter.AREA)
        self.settle(_choice=RandomChoice([Resize(self.size, mode) for mode in modes]), size=Resize(self.size).size)

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        return self._choice.apply(columns, draws, context)  # type: ignore[attr-defined]


@jit(inline="always")
def _rounded(side: float, as_python: bool) -> float:
    return np.rint(side) if as_python else np.floor(side + 0.5)


@jit()
def random_boxes(
    keys: np.ndarray,
    heights: np.ndarray,
    widths: np.ndarray,
    scale: tuple[float, float],
    ratio: tuple[float, float],
    attempts: int,
    as_python: bool,
) -> np.ndarray:
    """MindSpore rounds halves up, and torchvision as Python does."""
    boxes = np.empty((len(keys), 4), np.int64)
    log_ratio, log_span = math.log(ratio[0]), math.log(ratio[1] / ratio[0])
    for row in range(len(keys)):
        key, full_height, full_width = keys[row], heights[row], widths[row]
        height = max(min(full_height, int(_rounded(full_width / ratio[0], as_python))), 1)
        width = max(min(full_width, int(_rounded(full_height * ratio[1], as_python))), 1)
        top, left = (full_height - height + 1 - as_python) // 2, (full_width - width + 1 - as_python) // 2
        for attempt in range(attempts):
            area = full_height * full_width * (scale[0] + (scale[1] - scale[0]) * unit(key, 2 + 2 * attempt))
            aspect = math.exp(log_ratio + log_span * unit(key, 3 + 2 * attempt))
            tall, wide = _rounded(math.sqrt(area / aspect), as_python), _rounded(math.sqrt(area * aspect), as_python)
            if 1 <= tall <= full_height and 1 <= wide <= full_width:
                height, width = int(tall), int(wide)
                top, left = int(unit(key, 0) * (full_height - height + 1)), int(unit(key, 1) * (full_width - width + 1))
                break
        boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3] = top, left, height, width
    return boxes


@dataclass(frozen=True)
class RandomResizedCrop(Resampling):
    """Cut out a random box and resize it to `size`.

    `scale` bounds the box's share of the area and `ratio` its width over height, which is drawn log-uniformly.
    If no attempt fits, the box is the largest central one within `ratio`.

    >>> RandomResizedCrop(4)(np.zeros((9, 7, 3), np.uint8)).shape
    (4, 4, 3)
    """

    size: Size
    scale: Annotated[Sequence[float], Check(arguments.interval, 0)] = (0.08, 1.0)
    ratio: Annotated[Sequence[float], Check(arguments.interval, 1 / arguments.MAX_SIDE)] = (3 / 4, 4 / 3)
    interpolation: Inter = Inter.BILINEAR
    max_attempts: Annotated[int, Check(checks.integer, 1, 2**31 - 1)] = 10
    _: KW_ONLY
    antialias: bool = False

    is_random = needs_equal_sizes = keeps_pil = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scale[1] == 0 or self.ratio[1] > arguments.MAX_SIDE:
            raise ValueError(f"{self.name}: no box has scale {self.scale} and ratio {self.ratio}.")

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        boxes = random_boxes(draws.keys, *self.image_sizes(images), self.scale, self.ratio, self.max_attempts, False)
        return [Frame(boxes), *self.resample(images, boxes[:, 2], *self.size)]


class RandomCropDecodeResize(RandomResizedCrop):
    """`Decode` and then `RandomResizedCrop`, which fuse to the same work when they are written apart."""

    decodes = takes_objects = True
    _decode = Decode()

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        return super().apply(self._decode.decode(columns, context.executor, self.name), draws, context)
