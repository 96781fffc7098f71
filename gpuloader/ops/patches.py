"""Cutting images into patches and joining them again."""

import enum
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from gpuloader.core import checks
from gpuloader.core.column import packed_offsets
from gpuloader.core.errors import DataError
from gpuloader.core.random import Draws
from gpuloader.engine import annotations, plan
from gpuloader.engine.chain import Context
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import Frame, Merge, Patches, Primitive, per_row
from gpuloader.ops.arguments import Check, Option, Side
from gpuloader.ops.base import Op


class SliceMode(Option, enum.IntEnum):
    """What happens at the bottom and right of an image that the patches do not divide."""

    PAD = 0
    DROP = 1


@dataclass(frozen=True)
class _Grid(Op):
    num_height: Side = 1
    num_width: Side = 1

    @property
    def _count(self) -> int:
        return self.num_height * self.num_width


@dataclass(frozen=True)
class SlicePatches(_Grid):
    """Cut each image into `num_height` x `num_width` equal patches, in row-major order.

    `map` gives a column for each patch if `output_columns` names that many, and otherwise stacks them in one.
    Later ops in the same `map` apply to each patch. A direct call gives a list.

    >>> [patch.tolist() for patch in SlicePatches(1, 2, fill_value=9)(np.uint8([[1, 2, 3]]))]
    [[[1, 2]], [[3, 9]]]
    """

    slice_mode: SliceMode = SliceMode.PAD
    fill_value: Annotated[int, Check(checks.integer, 0, 255)] = 0

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        """Pad or crop to a size that the patches divide."""
        heights, widths = self.image_sizes(images)
        down, across = self.num_height, self.num_width
        self.refuse(
            (heights < down) | (widths < across),
            lambda row: (
                f"shape {images.shape_of(row)} is read as an image {heights[row]} high and {widths[row]} "
                f"wide, too small for {down}x{across} patches. Ask for fewer, or give (H, W) or (H, W, C) rows."
            ),
        )
        if self.slice_mode == SliceMode.PAD:
            heights, widths = heights + (down - 1), widths + (across - 1)
        boxes = per_row(len(images), 0, 0, heights // down * down, widths // across * across)
        return [Frame(boxes, fill=(self.fill_value,))]

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        columns = super().apply(columns, draws, context)
        if self._count == 1:
            return columns
        if context.outputs == self._count * len(columns):
            if len(columns) > 1 and any(column.annotations for column in columns):
                raise DataError(f"{self.name}: leave out input_columns, so that all annotations follow each patch.")
            return [patch for column in columns for patch in self._as_columns(column)]
        if context.outputs not in (None, len(columns)) and context.outputs % self._count:
            raise DataError(
                f"{self.name}: output_columns must name {self._count * len(columns)} columns, one for each patch, "
                f"or {len(columns)} to stack the patches, not {context.outputs}."
            )
        for column in columns:
            annotations.add(column, Patches((self.num_height, self.num_width)), self.name)
        return columns

    def _as_columns(self, images: Draft) -> list[Draft]:
        heights, widths = images.heights // self.num_height, images.widths // self.num_width
        views = []
        for down, across in np.ndindex(self.num_height, self.num_width):
            views.append(images.branch())
            box = per_row(len(images), down * heights, across * widths, heights, widths)
            annotations.add(views[-1], Frame(box), self.name)
        return views


class MergePatches(_Grid):
    """The inverse of `SlicePatches`: join stacked patches, or one column for each patch, into one image.

    Padding that `SlicePatches` added stays; `Crop` removes it.

    >>> MergePatches(1, 2)([np.uint8([[1], [3]]), np.uint8([[2], [4]])]).tolist()
    [[1, 2], [3, 4]]
    """

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        if self._count == 1:
            return columns
        if len(columns) == self._count and context.outputs == 1:
            columns = [self._stack(columns)]
        for column in columns:
            self._merge(column)
        return columns

    def _stack(self, columns: list[Draft]) -> Draft:
        first = columns[0]
        self.check_channels_last(first)
        if any(column.annotations or column.left_behind for column in columns):
            raise DataError(f"{self.name}: annotations cannot follow patches into one image. Pass follow=False.")
        for other in columns[1:]:
            if other.dtype != first.dtype or other.rank != first.rank:
                self.refuse_all(other, "the first patch has another dtype or rank. Make them alike first.")
            self.refuse(
                (other.shapes != first.shapes).any(axis=1),
                lambda row: "the patches differ in shape. Resize them first.",
            )
        inputs = tuple(column.column() for column in columns)
        shapes = np.insert(inputs[0].shapes, 0, len(inputs), axis=1)
        offsets = tuple(packed_offsets(shapes)[0] + index * inputs[0].sizes for index in range(len(inputs)))
        return first.holding(plan.Copying(offsets, inputs=inputs, shapes=shapes, dtype=first.dtype).column())

    def _merge(self, stacked: Draft) -> None:
        wanted = f"({self._count}, h, w) or ({self._count}, h, w, c)"
        if stacked.rank not in (3, 4):
            self.refuse_all(stacked, f"it needs patches stacked as {wanted}. Check num_height and num_width.")
        if stacked.spec.per:
            self.check_channels_last(stacked)
        self.refuse(
            stacked.shapes[:, 0] != self._count,
            lambda row: (
                f"it needs patches stacked as {wanted}, not {stacked.shape_of(row)}. Check num_height and num_width."
            ),
        )
        stacked.read_as("HWC" if stacked.rank == 4 else "HW")
        self.image_sizes(stacked)
        annotations.add(stacked, Merge((self.num_height, self.num_width)), self.name)
