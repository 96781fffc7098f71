"""Ops that look at an image's boxes, or change only those."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.errors import UsageError
from gpuloader.core.random import Draws, unit
from gpuloader.core.spec import Role
from gpuloader.engine import annotations, attaching
from gpuloader.engine.boxes import FORMATS
from gpuloader.engine.chain import Context
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import Frame
from gpuloader.native import jit
from gpuloader.ops import arguments
from gpuloader.ops.arguments import Check
from gpuloader.ops.base import Op

_MOST_TRIALS = 1 << 12
_MOST_OPTIONS_DRAWN = 64  # only matters where none of them is 1


class _OnBoxes(Op):
    def with_boxes(self, columns: list[Draft]) -> list[tuple[Draft, np.ndarray]]:
        """The boxes of every column, each with the sizes of its images."""
        self.check_has_boxes(columns)
        found = [(boxes, images) for images in columns for boxes in annotations.boxes_of(images).values()]
        return [(boxes, np.stack(self.image_sizes(images)[::-1], 1)) for boxes, images in found]

    def check_has_boxes(self, columns: list[Draft]) -> None:
        if not any(map(annotations.boxes_of, columns)):
            raise UsageError(
                f"{self.name} needs an image with its boxes. Say which they are with declare(), and leave out "
                "input_columns or name them there."
            )


@dataclass(frozen=True)
class ConvertBoxes(_OnBoxes):
    """Give the boxes as "xyxy", "xywh" or "cxcywh", in pixels or `normalized` to the image's sides."""

    format: str
    normalized: bool = False

    takes_objects = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_of(self.name, "format", self.format, FORMATS)

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        if not any(column.role is Role.BOXES for column in columns):
            self.check_has_boxes(columns)
        return [self._with_converted(column, context) for column in columns]

    def _with_converted(self, column: Draft, context: Context) -> Draft:
        if column.role is Role.BOXES:
            boxes = attaching.annotation("boxes", column.column(), column.spec, context.executor)
            return self._converted(column.holding(boxes.column()), None)
        for name, boxes in annotations.boxes_of(column).items():
            column.annotations = column.annotations | {name: self._converted(boxes, column)}
        return column

    def _converted(self, boxes: Draft, images: Draft | None) -> Draft:
        sizes = np.ones((len(boxes), 2))
        if boxes.spec.normalized != self.normalized:
            if images is None:
                raise UsageError(f"{self.name}: normalizing needs the image's size. Leave out input_columns.")
            self.image_sizes(images)
            sizes = annotations.sizes_of(images)
        return annotations.converted(boxes, self.format, self.normalized, sizes)


@dataclass(frozen=True)
class DropSmallBoxes(_OnBoxes):
    """Drop the boxes with a side under `min_size` pixels, or more than `max_aspect` times as long as the other."""

    min_size: Annotated[float, Check(arguments.number, 0)] = 1.0
    max_aspect: Annotated[float | None, Check(arguments.number, 1)] = None

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        for boxes, sizes in self.with_boxes(columns):
            corners, _ = annotations.in_pixels(boxes, sizes)
            short, long = np.sort(corners[:, 2:] - corners[:, :2], axis=1).T
            annotations.keep_objects(boxes, (short >= self.min_size) & (long / (self.max_aspect or np.inf) <= short))
        return columns


@dataclass(frozen=True)
class RandomIoUCrop(_OnBoxes):
    """SSD's crop, with torchvision's arguments. It keeps the boxes whose centres it holds.

    One of `sampler_options` is drawn: the least overlap (IoU) that some such box must have with the crop, or 1 for no
    crop. Up to `trials` crops are tried for it, with sides of `min_scale` to `max_scale` of the image's, and then
    another is drawn. An image with no boxes stays whole.
    """

    min_scale: float = 0.3
    max_scale: float = 1.0
    min_aspect_ratio: float = 0.5
    max_aspect_ratio: float = 2.0
    sampler_options: Annotated[Any, Check(arguments.numbers, 0)] = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
    trials: Annotated[int, Check(checks.integer, 1, _MOST_TRIALS)] = 40

    is_random = True

    def __post_init__(self) -> None:
        super().__post_init__()
        scales = arguments.interval(self.name, "the scales", (self.min_scale, self.max_scale), 0, 1)
        ratios = arguments.interval(self.name, "the aspect ratios", (self.min_aspect_ratio, self.max_aspect_ratio), 0)
        self.settle(min_scale=scales[0], max_scale=scales[1], min_aspect_ratio=ratios[0], max_aspect_ratio=ratios[1])

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        self.check_equal_sizes(columns)
        found = self.with_boxes(columns)
        first, sizes = found[0]
        corners, rows = annotations.in_pixels(first, sizes)
        limits = self.min_scale, self.max_scale, self.min_aspect_ratio, self.max_aspect_ratio
        starts, options = np.searchsorted(rows, np.arange(len(sizes) + 1)), np.array(self.sampler_options)
        crops = _draw_crops(draws.keys, sizes, corners, starts, limits, options, self.trials)
        for boxes, _ in found:
            corners, rows = annotations.in_pixels(boxes, sizes)
            centres = (corners[:, :2] + corners[:, 2:]) / 2 - crops[rows, 1::-1]
            whole = (crops[:, :1:-1] == sizes).all(axis=1)[rows]
            annotations.keep_objects(boxes, whole | ((centres > 0) & (centres < crops[rows, :1:-1])).all(axis=1))
        for column in columns:
            annotations.add(column, Frame(crops), self.name)
        return columns


@jit()
def _draw_crops(
    keys: np.ndarray,
    sizes: np.ndarray,
    corners: np.ndarray,
    starts: np.ndarray,
    limits: tuple[float, float, float, float],
    options: np.ndarray,
    trials: int,
) -> np.ndarray:
    crops = np.zeros((len(keys), 4), np.int64)
    for row in range(len(keys)):
        key, full_width, full_height, least = keys[row], sizes[row, 0], sizes[row, 1], 1.0
        crops[row, 2], crops[row, 3] = full_height, full_width
        for trial in range(_MOST_OPTIONS_DRAWN * trials * (starts[row + 1] > starts[row])):
            if trial % trials == 0:
                least = options[int(unit(key, 5 * trial) * len(options))]
            if least >= 1:
                break
            width = int(full_width * (limits[0] + (limits[1] - limits[0]) * unit(key, 5 * trial + 1)))
            height = int(full_height * (limits[0] + (limits[1] - limits[0]) * unit(key, 5 * trial + 2)))
            if min(width, height) < 1 or not limits[2] <= width / height <= limits[3]:
                continue
            left = int((full_width - width) * unit(key, 5 * trial + 3))
            top = int((full_height - height) * unit(key, 5 * trial + 4))
            best = -1.0
            for box in range(starts[row], starts[row + 1]):
                x0, y0, x1, y1 = corners[box, 0], corners[box, 1], corners[box, 2], corners[box, 3]
                if left < (x0 + x1) / 2 < left + width and top < (y0 + y1) / 2 < top + height:
                    shared = (min(x1, left + width) - max(x0, left)) * (min(y1, top + height) - max(y0, top))
                    best = max(best, shared / ((x1 - x0) * (y1 - y0) + width * height - shared))
            if best >= least:
                crops[row, 0], crops[row, 1], crops[row, 2], crops[row, 3] = top, left, height, width
                break
    return crops
