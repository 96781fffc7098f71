"""From files to pixels, and from pixels to a tensor's dtype, channels and axes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from gpuloader.core.errors import BadRows
from gpuloader.core.random import Draws
from gpuloader.engine import channels, edits
from gpuloader.engine.chain import Context
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import Primitive, Store
from gpuloader.engine.values import DIVIDING
from gpuloader.formats.headers import OTHER
from gpuloader.formats.parsing import parse_headers
from gpuloader.native import jit
from gpuloader.ops import values
from gpuloader.ops.base import ConvertingOp, Op


@dataclass(frozen=True)
class Decode(Op):
    """`Image.open(file).convert("RGB")` on rows of bytes on the host. Files that only Pillow is sure to read as
    Pillow does are refused as damaged, for the caller to give to it.
    """

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        (files,) = columns
        headers, _ = parse_headers(files.column())
        if len(rows := _for_pillow(headers, int(Image.MAX_IMAGE_PIXELS or 1 << 62))):
            raise BadRows(dict.fromkeys(rows.tolist(), "it is left to Pillow."), damaged=True)
        return [files.decoding(replace(files.column(), headers=headers), np.ones(len(files), np.int64), self.name)]


@jit()
def _for_pillow(headers: np.ndarray, most_pixels: int) -> np.ndarray:
    rows, count = np.empty(len(headers), np.int64), 0
    for row in range(len(headers)):
        header, rows[count] = headers[row], row
        deep_grey = header["bits"] > 8 and header["components"] < 3  # Pillow clips it
        count += header["kind"] == OTHER or deep_grey or np.int64(header["height"]) * header["width"] > most_pixels
    return rows[:count]


@dataclass(frozen=True)
class Layout(Op):
    """An image with no channel axis gains one only if the channels go first."""

    axes: str

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        self.image_sizes(images)
        return [] if images.axes == self.axes or (images.axes, self.axes) == ("HW", "HWC") else [Store(self.axes)]


@dataclass(frozen=True)
class ToTensor(values.ToTensor):
    """The libraries divide in some places and multiply in others."""

    scaling: Any = DIVIDING


@dataclass(frozen=True)
class Grayscale(ConvertingOp):
    """From three channels to no channel axis."""

    weights: tuple[float, ...]

    def converted(self, images: Draft, draws: Draws) -> Draft:
        images.add(edits.PillowBlend(0, 0, self.weights), self.name)
        return channels.one_plane(images, self.name)


@dataclass(frozen=True)
class RGB(ConvertingOp):
    """From one channel to three."""

    def converted(self, images: Draft, draws: Draws) -> Draft:
        return channels.picked(images, [0, 0, 0], self.name)
