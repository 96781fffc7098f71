"""Transforms with the names and arguments of `mxnet.gluon.data.vision.transforms`. Sizes are (width, height).

Each is an op of the engine, so neighbours fuse.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.random import Draws
from gpuloader.doors.recipe import run_in_turn
from gpuloader.engine.chain import Context
from gpuloader.engine.draft import Draft
from gpuloader.engine.edits import Warp
from gpuloader.engine.primitives import Frame, Primitive, per_row
from gpuloader.engine.values import DIVIDING
from gpuloader.ops import arguments, choice, colour, compose, crop, resize, values
from gpuloader.ops.arguments import Check, Offset, Probability, Side
from gpuloader.ops.base import Op
from gpuloader.ops.resize import Inter
from gpuloader.ops.warp import WarpOp, middle, showing

__all__ = [
    "Cast",
    "CenterCrop",
    "Compose",
    "CropResize",
    "Normalize",
    "RandomApply",
    "RandomBrightness",
    "RandomColorJitter",
    "RandomContrast",
    "RandomFlipLeftRight",
    "RandomFlipTopBottom",
    "RandomHue",
    "RandomLighting",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSaturation",
    "Resize",
    "Rotate",
    "ToTensor",
]

_BY_OPENCV_NUMBER = (Inter.NEAREST, Inter.BILINEAR, Inter.BICUBIC, Inter.AREA, Inter.LANCZOS)


class Transform(Op):
    def __call__(self, *sample: Any, masks: Sequence[bool] | None = None) -> Any:
        """Apply it to one image."""
        if len(sample) != 1 or masks is not None:
            raise TypeError(
                f"{self.name} takes one image, not {len(sample)} values. To leave the label alone, use "
                "dataset.transform_first() in place of transform."
            )
        return run_in_turn(self.flatten(), sample[0])


class Alias(Transform):
    """An op of the main interface under Gluon's name and arguments. `__post_init__` calls `stand_for`."""

    _op: Op

    def stand_for(self, op: Op) -> None:
        op.settle(name=self.name)
        self.settle(_op=op, skips_rows=op.skips_rows)
        self.take_traits_of([op])

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        return self._op.apply(columns, draws, context)


class Compose(Transform, compose.Compose):
    """Run transforms and plain functions in turn."""


@dataclass(frozen=True, repr=False)
class RandomApply(Alias):
    """With probability `p`, run a transform or a list of them."""

    transforms: Any
    p: float = 0.5

    def __post_init__(self) -> None:
        listed = [self.transforms] if callable(self.transforms) else self.transforms
        self.stand_for(choice.RandomApply(listed, checks.within(self.name, "p", self.p, 0, 1)))

    def __repr__(self) -> str:
        return repr(self._op)


@dataclass(frozen=True)
class Cast(Alias):
    """Cast as NumPy's `astype` does."""

    dtype: Any = "float32"

    def __post_init__(self) -> None:
        self.stand_for(values.TypeCast(self.dtype))


@dataclass(frozen=True)
class ToTensor(Alias):
    """From HWC or NHWC to float32 CHW or NCHW, divided by 255.

    >>> ToTensor()(np.uint8([[[0], [255]]])).tolist()
    [[[0.0, 1.0]]]
    """

    def __post_init__(self) -> None:
        self.stand_for(values.ToTensor().but(scaling=DIVIDING))


@dataclass(frozen=True)
class Normalize(Alias):
    """float32 `(x - mean) / std` of CHW or NCHW images, with one value of each or one per channel.

    >>> Normalize((10, 20), (2, 5))(np.uint8([[[14]], [[10]]])).tolist()
    [[[2.0]], [[-2.0]]]
    """

    mean: Any = 0.0
    std: Any = 1.0

    def __post_init__(self) -> None:
        self.stand_for(values.Normalize(self.mean, self.std, is_hwc=False))

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        images, count = columns[0], max(np.size(self.mean), np.size(self.std))
        if count > 1 and (images.rank < 3 or (images.shapes[:, -3] != count).all()):
            self.refuse_all(images, f"mean and std are for {count} channels, on the first axis. Is ToTensor before it?")
        return super().apply(columns, draws, context)


def _sampling(owner: str, size: Any, interpolation: Any) -> tuple[tuple[int, ...], Inter]:
    """The same, as the main interface's ops take them."""
    if not isinstance(interpolation, Inter):  # whose numbers are MindSpore's, not OpenCV's
        number = checks.integer(owner, "interpolation", interpolation, 0, len(_BY_OPENCV_NUMBER) - 1)
        interpolation = _BY_OPENCV_NUMBER[number]
    return arguments.size(owner, "size", size)[::-1], interpolation


class _Resizing(Transform):
    size: Any
    interpolation: int
    _resize: resize.Resize

    resamples = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle(_resize=resize.Resize(*_sampling(self.name, self.size, self.interpolation)))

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
class CropResize(Alias):
    """Cut out the box whose corner is at (`x`, `y`), and resize it if `size` is given."""

    x: Offset
    y: Offset
    width: Side
    height: Side
    size: Any = None
    interpolation: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size is None:
            self.stand_for(crop.Crop((self.y, self.x), (self.height, self.width)))
        else:
            sampling = _sampling(self.name, self.size, 1 if self.interpolation is None else self.interpolation)
            self.stand_for(resize.ResizedCrop(self.y, self.x, self.height, self.width, *sampling))


@dataclass(frozen=True)
class RandomResizedCrop(Alias):
    """Cut out a random box and resize it. `scale` bounds its share of the area, and `ratio` its width over height."""

    size: Any
    scale: Any = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: int = 1

    def __post_init__(self) -> None:
        size, inter = _sampling(self.name, self.size, self.interpolation)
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


class _Turning(Transform, WarpOp):
    """Turns CHW or NCHW images counter-clockwise, bilinearly, keeping their size."""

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


class _Jitter(Alias):
    """Its fields are arguments of `RandomColorAdjust`: an amount `x` draws a factor from max(0, 1 - x) to 1 + x."""

    def __post_init__(self) -> None:
        amounts = {
            name: checks.within(self.name, name, given, 0, arguments.MOST_FACTOR) for name, given in vars(self).items()
        }
        amounts["hue"] = min(amounts.get("hue", 0), 0.5)  # half a turn each way is the whole circle
        self.stand_for(colour.RandomColorAdjust(**amounts))


@dataclass(frozen=True)
class RandomBrightness(_Jitter):
    """Multiply every level by a random factor."""

    brightness: float


@dataclass(frozen=True)
class RandomContrast(_Jitter):
    """Scale each level's distance from the image's mean grey by a random factor."""

    contrast: float


@dataclass(frozen=True)
class RandomSaturation(_Jitter):
    """Scale each pixel's distance from its own grey by a random factor."""

    saturation: float


@dataclass(frozen=True)
class RandomHue(_Jitter):
    """Turn the hue by up to `hue` of a full circle, either way."""

    hue: float


@dataclass(frozen=True)
class RandomColorJitter(_Jitter):
    """All four changes, in an order drawn for each image."""

    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    hue: float = 0


@dataclass(frozen=True)
class RandomLighting(Alias):
    """Add AlexNet's lighting noise, of deviation `alpha`, to levels of 0 to 255."""

    alpha: float

    def __post_init__(self) -> None:
        self.stand_for(colour.RandomLighting(self.alpha))
