"""Transforms that resize, crop and flip HWC images. Sizes are (width, height)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.random import Draws
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import Frame, Primitive, per_row
from gpuloader.gluon.data.vision.base import Alias, Transform
from gpuloader.ops import arguments, crop, resize
from gpuloader.ops.arguments import Offset, Side
from gpuloader.ops.resize import Inter

_BY_OPENCV_NUMBER = (Inter.NEAREST, Inter.BILINEAR, Inter.BICUBIC, Inter.AREA, Inter.LANCZOS)


def _inter(owner: str, interpolation: Any) -> Inter:
    if isinstance(interpolation, Inter):  # its numbers are MindSpore's, not OpenCV's
        return interpolation
    return _BY_OPENCV_NUMBER[checks.integer(owner, "interpolation", interpolation, 0, len(_BY_OPENCV_NUMBER) - 1)]


class _Resizing(Transform):
    _resize: resize.Resize

    resamples = True

    def settle_resize(self, size: Any, interpolation: Any) -> None:
        self.settle(
            _resize=resize.Resize(arguments.size(self.name, "size", size)[::-1], _inter(self.name, interpolation))
        )

    def to_size(self, images: Draft, heights: np.ndarray) -> list[Primitive]:
        return self._resize.resample(images, heights, *self._resize.size)


@dataclass(frozen=True)
class Resize(_Resizing):
    """Resize to (width, height). One number gives a square, or with `keep_ratio` the short side.

    >>> Resize((4, 2))(np.zeros((9, 9, 3), np.uint8)).shape
    (2, 4, 3)
    """

    size: Any
    keep_ratio: bool = False
    interpolation: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle_resize(self.size, self.interpolation)

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        heights, widths = self.image_sizes(images)
        if not self.keep_ratio or np.size(self.size) > 1:
            return self.to_size(images, heights)
        side, short = self._resize.size[0], np.minimum(heights, widths)
        return self._resize.resample(images, heights, heights * side // short, widths * side // short)


@dataclass(frozen=True)
class CenterCrop(_Resizing):
    """Cut out the middle of each image. One that is too small is cut to the shape of `size`, and enlarged.

    >>> CenterCrop((2, 1))(np.uint8([[1, 2, 3, 4, 5]])).tolist()
    [[2, 3]]
    """

    size: Any
    interpolation: int = 1

    def __post_init__(self) -> None:
        self.settle_resize(self.size, self.interpolation)

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        (heights, widths), (height, width) = self.image_sizes(images), self._resize.size
        tall = np.minimum(heights, height)
        wide = width * tall / height
        tall = np.where(widths < wide, tall * widths / wide, tall).astype(np.int64).clip(1)
        wide = np.minimum(widths, wide).astype(np.int64).clip(1)
        frame = Frame(per_row(len(images), (heights - tall) // 2, (widths - wide) // 2, tall, wide))
        # A resample that changes nothing would still part this crop from the pass of a Resize before it.
        return [frame, *self.to_size(images, tall)] if ((tall < height) | (wide < width)).any() else [frame]


@dataclass(frozen=True)
class CropResize(_Resizing):
    """Cut out the box whose corner is at (`x`, `y`), and resize it if `size` is given."""

    x: Offset
    y: Offset
    width: Side
    height: Side
    size: Any = None
    interpolation: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle(_crop=crop.Crop((self.y, self.x), (self.height, self.width)))
        if self.size is not None:
            self.settle_resize(self.size, 1 if self.interpolation is None else self.interpolation)

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        frames = self._crop.lower(images, draws)  # type: ignore[attr-defined]
        return frames if self.size is None else [*frames, *self.to_size(images, np.full(len(images), self.height))]


@dataclass(frozen=True)
class RandomResizedCrop(Alias):
    """Cut out a random box and resize it. `scale` bounds its share of the area, and `ratio` its width over height."""

    size: Any
    scale: Any = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: int = 1

    def __post_init__(self) -> None:
        size, inter = arguments.size(self.name, "size", self.size)[::-1], _inter(self.name, self.interpolation)
        scale = self.scale if np.ndim(self.scale) else (self.scale, 1.0)
        self.stand_for(resize.RandomResizedCrop(size, scale, self.ratio, inter))


@dataclass(frozen=True)
class RandomFlipLeftRight(Alias):
    """Mirror half of the images."""

    def __post_init__(self) -> None:
        self.stand_for(crop.RandomHorizontalFlip())


@dataclass(frozen=True)
class RandomFlipTopBottom(Alias):
    """Turn half of the images upside down."""

    def __post_init__(self) -> None:
        self.stand_for(crop.RandomVerticalFlip())
