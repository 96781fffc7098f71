"""Ops that paint over boxes. They take any dtype and leave masks alone."""

import functools
import math
import statistics
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.edits import NOISE_BITS, Edits, Kind
from gpuloader.core.random import Draws, unit
from gpuloader.engine import values
from gpuloader.engine.lazy import LazyColumn
from gpuloader.native import jit
from gpuloader.ops import arguments
from gpuloader.ops.editing import EditOp

_MOST_PATCHES = _MOST_ATTEMPTS = 1 << 12


class _Erasing(EditOp):
    is_random = True
    skips_masks = True
    channels_first = True
    dtypes = None


def draw_clipped_boxes(records: np.ndarray, heights: Any, widths: Any, draws: Draws) -> None:
    """Give each record a box of this size around any of its pixels, less what falls outside the image."""
    boxes = records["box"]
    for axis, (sizes, sides) in enumerate(((records["height"], heights), (records["width"], widths))):
        starts = draws.integers(sizes) - sides // 2
        boxes[:, axis] = np.maximum(starts, 0)
        boxes[:, 2 + axis] = np.minimum(starts + sides, sizes) - boxes[:, axis]


@dataclass(frozen=True)
class CutOut(_Erasing):
    """Set `num_patches` squares of side `length` to 0. Each is centred on any pixel, so it may hang over the edge."""

    length: int
    num_patches: int = 1
    is_hwc: bool = True

    def __post_init__(self) -> None:
        checks.flag(self.name, "is_hwc", self.is_hwc)
        self.settle(
            length=checks.integer(self.name, "length", self.length, 1, arguments.MAX_SIDE),
            num_patches=checks.integer(self.name, "num_patches", self.num_patches, 1, _MOST_PATCHES),
        )

    def lower(self, images: LazyColumn, draws: Draws) -> list[Edits]:
        self.read_layout(images, self.is_hwc, f"is_hwc={self.is_hwc}")
        patches = [self.records(images, Kind.FILL) for _ in range(self.num_patches)]
        for records in patches:
            draw_clipped_boxes(records, self.length, self.length, draws)
        zeros = bytes(int(images.channels.max(initial=1)) * images.dtype.itemsize)
        return [Edits(records, zeros) for records in patches]


@dataclass(frozen=True)
class RandomErasing(_Erasing):
    """With probability `prob`, set a box to `value`: one number, one for each channel, or "random" for noise.

    The box has a share of the area drawn from `scale`, and a height over width drawn log-uniformly from `ratio`.
    If none fits in `max_attempts` draws, nothing is erased. Images are CHW unless `is_hwc`. Noise is standard normal
    for floats and uniform over 0 to 255 for integers. The input is never changed, whatever `inplace` is.

    >>> int(RandomErasing(1.0, scale=(0.25, 0.25), ratio=(1, 1), value=1)(np.zeros((3, 8, 8))).sum())
    48
    """

    prob: float = 0.5
    scale: Any = (0.02, 0.33)
    ratio: Any = (0.3, 3.3)
    value: Any = 0
    inplace: bool = False
    max_attempts: int = 10
    _: KW_ONLY
    is_hwc: bool = False

    def __post_init__(self) -> None:
        checks.flag(self.name, "inplace", self.inplace)
        checks.flag(self.name, "is_hwc", self.is_hwc)
        scale, ratio = (arguments.interval(self.name, name, getattr(self, name), 0) for name in ("scale", "ratio"))
        if ratio[0] == 0:
            raise ValueError(f"{self.name}: ratio must be above 0, not {self.ratio!r}.")
        if isinstance(self.value, str):
            checks.one_of(self.name, "value, if it is a string,", self.value, ["random"])
        else:
            self.settle(value=arguments.numbers(self.name, "value", self.value))
        self.settle(
            prob=checks.within(self.name, "prob", self.prob, 0, 1),
            scale=arguments.around(self.name, "scale", scale, 0, 0, 1),
            ratio=ratio,
            max_attempts=checks.integer(self.name, "max_attempts", self.max_attempts, 1, _MOST_ATTEMPTS),
        )

    def lower(self, images: LazyColumn, draws: Draws) -> list[Edits]:
        self.read_layout(images, self.is_hwc, f"is_hwc={self.is_hwc}")
        noisy = self.value == "random"
        records = self.records(images, (Kind.NOISE if noisy else Kind.FILL) * (draws.uniform() < self.prob))
        records["key"] = draws.integers(2**32)
        _draw_boxes(records, draws.keys, draws.used, self.scale, self.ratio, self.max_attempts)
        return [Edits(records, _noise(images.dtype) if noisy else self._pixel(images))]

    def _pixel(self, images: LazyColumn) -> bytes:
        channels, count = images.channels, len(self.value)
        self.refuse(
            (channels != count) & (count > 1),
            lambda row: f"value has {count} numbers, but the image has {channels[row]} channels. Give one for each.",
        )
        wanted = np.resize(self.value, channels.max(initial=1))
        with np.errstate(all="ignore"):
            pixel = values.cast(wanted, images.dtype)
        if images.dtype.kind in "biu" and (pixel != wanted).any():
            self.refuse_all(images, f"that cannot hold the value {self.value}. Change it, or put TypeCast first.")
        return pixel.tobytes()


@functools.cache
def _noise(dtype: np.dtype) -> bytes:
    """Evenly spaced quantiles, for the back ends to pick from."""
    shares = (np.arange(1 << NOISE_BITS) + 0.5) / (1 << NOISE_BITS)
    if dtype.kind in "biu":
        return (shares * (2 if dtype.kind == "b" else 256)).astype(np.uint8).astype(dtype).tobytes()
    return values.cast(np.array([statistics.NormalDist().inv_cdf(share) for share in shares]), dtype).tobytes()


@jit()
def _draw_boxes(
    records: np.ndarray, keys: np.ndarray, used: int, scale: tuple[float, float], ratio: tuple[float, float], tries: int
) -> None:
    for row in range(len(records)):
        edit, key = records[row], keys[row]
        for counter in range(used + 2, used + 2 + 2 * tries * (edit.kind != Kind.NOTHING), 2):
            area = edit.height * edit.width * (scale[0] + (scale[1] - scale[0]) * unit(key, counter))
            aspect = ratio[0] * (ratio[1] / ratio[0]) ** unit(key, counter + 1)
            height, width = np.rint(math.sqrt(area * aspect)), np.rint(math.sqrt(area / aspect))
            if 0 < height < edit.height and 0 < width < edit.width:
                edit.box[0] = int(unit(key, used) * (edit.height - height + 1))
                edit.box[1] = int(unit(key, used + 1) * (edit.width - width + 1))
                edit.box[2], edit.box[3] = int(height), int(width)
                break
        else:
            edit.kind = Kind.NOTHING.value
