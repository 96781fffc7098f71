"""Ops that change the number or the order of the channels. They leave masks alone."""

import enum
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.passes import Arithmetic
from gpuloader.core.random import Draws
from gpuloader.engine import channels, edits
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import Values
from gpuloader.ops.arguments import Check, Option
from gpuloader.ops.base import ConvertingOp
from gpuloader.ops.values import Normalize

_OPAQUE = {"uint8": 255, "uint16": 65535, "float32": 1}


class _ChannelOp(ConvertingOp):
    def check_channels(self, images: Draft, *wanted: int) -> None:
        self.image_sizes(images)
        counts, words = images.channels, " or ".join(map(str, wanted))
        self.refuse(
            ~np.isin(counts, wanted),
            lambda row: (
                f"it needs {words} channels, but shape {images.shape_of(row)} has {counts[row]}. "
                "Convert the image first."
            ),
        )

    def grey(self, images: Draft) -> Draft:
        images.add(edits.Grey(chosen=images.channels == 3), self.name)
        return images

    def with_last_channel(self, images: Draft, picks: list[int], level: float) -> Draft:
        """The channels `picks`, and one more that has this level."""
        images, kept = channels.picked(images, [*picks, 0], self.name), (1.0,) * len(picks)
        steps = (Arithmetic.MULTIPLY, (*kept, 0.0)), (Arithmetic.ADD, (0.0,) * len(picks) + (level,))
        images.add(Values(steps, images.dtype), self.name)
        return images


@dataclass(frozen=True)
class Grayscale(_ChannelOp):
    """The grey level, as (H, W), or with `num_output_channels=3` in all three channels.

    >>> Grayscale()(np.uint8([[[255, 0, 0]]])).tolist()
    [[76]]
    """

    num_output_channels: Annotated[int, Check(checks.integer)] = 1

    keeps_pil = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_of(self.name, "num_output_channels", self.num_output_channels, (1, 3))

    def converted(self, images: Draft, draws: Draws) -> Draft:
        self.check_channels(images, 1, 3)
        images = self.grey(images)
        if self.num_output_channels == 1:
            return channels.one_plane(images, self.name)
        return images if (images.channels == 3).all() else channels.picked(images, [0, 0, 0], self.name)


class ConvertMode(Option, enum.IntEnum):
    """OpenCV's codes. Names that do the same are aliases."""

    COLOR_BGR2BGRA = COLOR_RGB2RGBA = 0
    COLOR_BGRA2BGR = COLOR_RGBA2RGB = 1
    COLOR_BGR2RGBA = COLOR_RGB2BGRA = 2
    COLOR_RGBA2BGR = COLOR_BGRA2RGB = 3
    COLOR_BGR2RGB = COLOR_RGB2BGR = 4
    COLOR_BGRA2RGBA = COLOR_RGBA2BGRA = 5
    COLOR_BGR2GRAY = 6
    COLOR_RGB2GRAY = 7
    COLOR_GRAY2BGR = COLOR_GRAY2RGB = 8
    COLOR_GRAY2BGRA = COLOR_GRAY2RGBA = 9
    COLOR_BGRA2GRAY = 10
    COLOR_RGBA2GRAY = 11


@dataclass(frozen=True)
class ConvertColor(_ChannelOp):
    """Swap red and blue, add or drop alpha, or go to or from grey, as OpenCV's `cvtColor` does.

    >>> ConvertColor(ConvertMode.COLOR_RGB2BGRA)(np.uint8([[[1, 2, 3]]])).tolist()
    [[[3, 2, 1, 255]]]
    """

    convert_mode: ConvertMode

    def converted(self, images: Draft, draws: Draws) -> Draft:
        given, wanted = self.convert_mode.name.removeprefix("COLOR_").split("2")
        self.check_channels(images, 1 if given == "GRAY" else len(given))
        if images.dtype.name not in _OPAQUE:
            self.refuse_all(images, f"it needs {', '.join(_OPAQUE)} pixels. Put TypeCast first.")
        colours = "RGB" if wanted == "GRAY" else wanted[:3]
        picks = [0 if given == "GRAY" else given.index(colour) for colour in colours]
        if wanted == "GRAY":
            images = images if given == "RGB" else channels.picked(images, picks, self.name)
            return channels.one_plane(self.grey(images), self.name)
        if "A" in wanted and not given.endswith("A"):
            return self.with_last_channel(images, picks, _OPAQUE[images.dtype.name])
        return channels.picked(images, picks + [3] * ("A" in wanted), self.name)


@dataclass(frozen=True)
class NormalizePad(_ChannelOp):
    """`Normalize`, then one more channel of zeros, as "float32" or "float16".

    >>> NormalizePad([10], [2])(np.uint8([[14]])).tolist()
    [[[2.0, 0.0]]]
    """

    mean: Any
    std: Any
    dtype: str = "float32"
    is_hwc: bool = True

    def __post_init__(self) -> None:
        checks.one_of(self.name, "dtype", self.dtype, ("float32", "float16"))
        normalize = Normalize(self.mean, self.std, self.is_hwc).but(name=self.name)
        self.settle(_normalize=normalize, mean=normalize.mean, std=normalize.std)

    def converted(self, images: Draft, draws: Draws) -> Draft:
        for primitive in self._normalize.lower(images, draws):  # type: ignore[attr-defined]
            images.add(primitive, self.name)
        self.check_channels(images, count := max(len(self.mean), len(self.std)))
        images = self.with_last_channel(images, list(range(count)), 0)
        images.add(Values((), np.dtype(self.dtype)), self.name)
        return images
