"""What all ops share."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gpuloader.core.column import BFLOAT16
from gpuloader.core.errors import BadRows, DataError
from gpuloader.core.random import Draws
from gpuloader.engine.chain import Context
from gpuloader.engine.direct import run_on_sample
from gpuloader.engine.lazy import LazyColumn
from gpuloader.engine.primitives import Primitive, Slot


class Op:
    """A transform of rows. Subclasses are frozen dataclasses that define `lower`, or `apply` if they need more."""

    # Subclasses set these without annotations, so that they do not become dataclass fields.
    slots: tuple[Slot, ...] = (Slot.WHOLE,)  # what its primitives fill, for `explain_ops`
    is_random: bool = False
    mixes_rows: bool = False  # a row's result depends on the other rows of its batch
    resamples: bool = False  # it blends neighbouring pixels, so it must know which columns are masks
    skips_masks: bool = False  # a colour or value op
    needs_equal_sizes: bool = False  # its draws mean the same only on columns of one size
    takes_objects: bool = False  # it handles columns of Python objects itself
    skips_rows: bool = False  # it keeps every row's shape, and leaves alone the rows outside `Context.active`

    @property
    def name(self) -> str:
        return type(self).__name__

    def __call__(self, *sample: Any, masks: Sequence[bool] | None = None) -> Any:
        """Apply the op to one array, `bytes` or PIL image, or with one draw to several."""
        return run_on_sample([self], sample, masks)

    def flatten(self) -> "list[Op | Callable[..., Any]]":
        """The ops and plain functions that this op runs in turn."""
        return [self]

    def lower(self, images: LazyColumn, draws: Draws) -> Sequence[Primitive]:
        """The primitives for one column. Every column is given the same draws."""
        raise NotImplementedError

    def apply(self, columns: list[LazyColumn], draws: Draws, context: Context) -> list[LazyColumn]:
        """Add the op's work to the columns, and return the columns that follow."""
        for column, primitive in self.lowered(columns, draws, context):
            column.add(primitive)
        return columns

    def lowered(
        self, columns: list[LazyColumn], draws: Draws, context: Context
    ) -> Iterator[tuple[LazyColumn, Primitive]]:
        if self.resamples and context.masks_unstated:
            raise DataError(
                f"{self.name}: resampling several columns would blend the class ids of a mask. "
                "Say which columns are masks with masks=[...], even if that list is empty."
            )
        if self.needs_equal_sizes:
            for other in columns[1:]:
                self._check_sizes(columns[0], other)
        for column in columns:
            if not (self.skips_masks and column.is_mask):
                for primitive in self.lower(column, Draws(draws.keys, draws.used)):
                    yield column, primitive

    def _check_sizes(self, first: LazyColumn, other: LazyColumn) -> None:
        heights, widths = self.image_sizes(first)
        other_heights, other_widths = self.image_sizes(other)
        self.refuse(
            (heights != other_heights) | (widths != other_widths),
            lambda row: (
                f"columns that share a draw must have one size, not {heights[row]}x{widths[row]} and "
                f"{other_heights[row]}x{other_widths[row]}. Resize them first, or map each column on its own."
            ),
        )

    def settle(self, **fields: Any) -> None:
        """Store checked arguments in their plain form, so that equal ops compare, hash and print alike."""
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def refuse(self, bad: np.ndarray, reason: Callable[[int], str]) -> None:
        """Raise for the rows where `bad` is set, if there are any."""
        if np.count_nonzero(bad):
            raise BadRows({row: f"{self.name}: {reason(row)}" for row in np.flatnonzero(bad).tolist()})

    def refuse_all(self, column: LazyColumn, reason: str) -> None:
        shapes = column.shapes
        self.refuse(
            np.ones(len(column), bool),
            lambda row: f"got {_dtype_name(column.dtype)} of shape {tuple(shapes[row].tolist())}, but {reason}",
        )

    def check_numbers(self, column: LazyColumn) -> None:
        if column.dtype == BFLOAT16:
            self.refuse_all(column, "bfloat16 can only be moved, not computed with. Cast to it last.")
        elif column.dtype.kind not in "biuf":
            self.refuse_all(column, "it needs real numbers. Decode or convert the column first.")

    def image_sizes(self, images: LazyColumn) -> tuple[np.ndarray, np.ndarray]:
        """The heights and widths of rows that must be HW or HWC images."""
        if not images.layout or (images.dtype.kind not in "biuf" and images.dtype != BFLOAT16):
            self.refuse_all(images, "it needs an image of shape (H, W) or (H, W, C). Put Decode() first for files.")
        if images.layout == "CHW":
            self.refuse_all(images, "it needs channels last. Put it before HWC2CHW or ToTensor.")
        self.refuse_empty(images)
        return images.heights, images.widths

    def refuse_empty(self, images: LazyColumn) -> None:
        if images.may_be_empty:
            self.refuse(
                images.heights * images.widths * images.channels == 0,
                lambda row: f"the image of shape {tuple(images.shapes[row].tolist())} is empty. Filter such rows out.",
            )


def _dtype_name(dtype: np.dtype) -> str:
    return "bfloat16" if dtype == BFLOAT16 else str(dtype)
