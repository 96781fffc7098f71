"""What all ops share."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from gpuloader.core import checks, pil
from gpuloader.core.column import BFLOAT16
from gpuloader.core.errors import refuse
from gpuloader.core.random import Draws
from gpuloader.core.spec import COORDINATES, MOST_COLOUR_CHANNELS, Role, guessed_axes
from gpuloader.engine import annotations
from gpuloader.engine.chain import Context
from gpuloader.engine.direct import run_on_sample
from gpuloader.engine.draft import Draft
from gpuloader.engine.edits import Edit
from gpuloader.engine.primitives import Move, Primitive
from gpuloader.ops.arguments import Checked

_BLENDABLE = frozenset(map(np.dtype, ["uint8", "uint16", "float32", "float64"]))


class Op(Checked):
    """A transform of rows. Subclasses are frozen dataclasses that define `lower`, or `apply` if they need more."""

    # Subclasses set these without annotations, so that they do not become dataclass fields.
    is_random: bool = False
    mixes_rows: bool = False  # a row's result depends on the other rows of its batch
    resamples: bool = False  # it blends neighbouring pixels, so it must know which columns are masks
    skips_masks: bool = False  # it is not lowered for masks, since they would fail its checks
    needs_equal_sizes: bool = False  # its draws mean the same only on columns of one size
    decodes: bool = False  # it takes files, so a cache before it keeps their headers
    takes_objects: bool = False  # it handles columns of Python objects itself
    takes_boxes: bool = False  # of two columns, the second is the first one's boxes, though nobody has declared it
    skips_rows: bool = False  # it asks only for edits, so the rows outside `Context.active` can be left alone
    keeps_pil: bool = False  # MindSpore runs it through Pillow on a PIL image, and gives one
    on_pil: bool = False  # set on the copy that works on PIL images

    def __call__(self, *sample: Any, masks: Sequence[bool] | None = None) -> Any:
        """Apply the op to one array, `bytes` or PIL image, or with one draw to several."""
        result, as_pil = call_ops([self], sample, masks)
        return as_images(result) if as_pil and self.taking(False)[1] else result

    def taking(self, as_pil: bool) -> "tuple[Op, bool]":
        """The op to run on arrays or on those that stand for PIL images, and whether its results stand for such."""
        if not (as_pil and self.keeps_pil):
            return self, False
        return self.but(on_pil=True), True

    def but(self, **fields: Any) -> Self:
        twin = copy.copy(self)
        twin.settle(**fields)
        return twin

    def take_traits_of(self, ops: Sequence["Op"]) -> None:
        """For an op that runs these."""
        for trait in ("is_random", "mixes_rows", "resamples", "takes_boxes"):
            self.settle(**{trait: any(getattr(op, trait) for op in (self, *ops))})

    def flatten(self) -> "list[Op | Callable[..., Any]]":
        """The ops and plain functions that this op runs in turn."""
        return [self]

    def lower(self, images: Draft, draws: Draws) -> Sequence[Primitive]:
        """The primitives for one column. Every column is given the same draws."""
        raise NotImplementedError

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        """Add the op's work to the columns, and return the columns that follow."""
        if self.needs_equal_sizes and len(columns) > 1:
            self.check_equal_sizes(columns)
        for column in columns:
            spared = column.is_mask and not (self.skips_masks and context.changes_masks)
            if spared and self.skips_masks:
                continue
            for primitive in self.lower(column, Draws(draws.keys, draws.used)):
                if spared and isinstance(primitive, Edit) and not isinstance(primitive, Move):
                    continue
                if column is not columns[0] and isinstance(primitive, Move):
                    annotations.check_not_coordinates(columns[0], column, self.name)
                if (active := context.active) is not None:
                    assert isinstance(primitive, Edit)
                    primitive.chosen = active if primitive.chosen is None else primitive.chosen & active
                annotations.add(column, primitive, self.name)
        return columns

    def check_equal_sizes(self, columns: list[Draft]) -> None:
        for other in columns[1:]:
            self._check_sizes(columns[0], other)

    def _check_sizes(self, first: Draft, other: Draft) -> None:
        heights, widths = self.image_sizes(first)
        other_heights, other_widths = self.image_sizes(other)
        self.refuse(
            (heights != other_heights) | (widths != other_widths),
            lambda row: (
                f"columns that share a draw must have one size, not {heights[row]}x{widths[row]} and "
                f"{other_heights[row]}x{other_widths[row]}. Resize them first, or map each column on its own."
            ),
        )

    def refuse(self, bad: np.ndarray, reason: Callable[[int], str]) -> None:
        """Raise for the rows where `bad` is set, if there are any."""
        refuse(self.name, bad, reason)

    def refuse_all(self, column: Draft, reason: str) -> None:
        column.refuse_all(self.name, reason)

    def check_numbers(self, column: Draft) -> None:
        if column.dtype == BFLOAT16:
            self.refuse_all(column, "bfloat16 can only be moved, not computed with. Cast to it last.")
        elif column.dtype.kind not in "biuf":
            self.refuse_all(column, "it needs real numbers. Decode or convert the column first.")

    def check_levels(self, images: Draft, what: str, way_out: str = "Put it before that.") -> None:
        if images.white == 1:
            self.refuse_all(
                images, f"ToTensor or Rescale has made its levels 0 to 1, and {what} for 0 to 255. {way_out}"
            )

    def check_blendable(self, images: Draft) -> None:
        if not images.is_mask and images.dtype not in _BLENDABLE:
            advice = "TypeCast first, or use Inter.NEAREST."
            self.refuse_all(images, f"it blends only uint8, uint16, float32 and float64. {advice}")

    def image_sizes(self, images: Draft) -> tuple[np.ndarray, np.ndarray]:
        """The heights and widths of rows that must be images."""
        if images.role in COORDINATES:
            self.refuse_all(images, f"it needs an image, not {images.role.name.lower()}. Map them with their image.")
        if not images.axes and images.rank > 2 and not images.spec.per:
            advice = 'Say where they are with declare(), as ds.Image("HWC") or ds.Image("CHW").'
            examples = {guessed_axes(*shape[-3:]): tuple(shape) for shape in images.shapes.tolist()}
            shapes = " and ".join(map(str, examples.values()))
            self.refuse_all(images, f"rows such as {shapes} do not agree on which axis has the channels. {advice}")
        if not images.axes or (images.dtype.kind not in "biuf" and images.dtype != BFLOAT16):
            self.refuse_all(images, "it needs an image of shape (H, W) or (H, W, C). Put Decode() first for files.")
        heights, widths = images.heights, images.widths
        if images.may_be_empty:
            self.refuse(
                heights * widths * images.channels == 0,
                lambda row: f"the image of shape {images.shape_of(row)} is empty. Filter such rows out.",
            )
        return heights, widths

    def check_channels_last(self, images: Draft) -> None:
        self.image_sizes(images)
        if images.axes == "CHW":
            self.refuse_all(images, "its channels come first already. Put it before HWC2CHW or ToTensor, or drop it.")

    def read_axes(self, images: Draft, is_hwc: bool, setting: str) -> None:
        """Take the images to have the axes that `setting` states, unless they plainly have the others."""
        wanted = "HWC" if is_hwc else "CHW"
        if images.axes != ("CHW" if is_hwc else "HWC"):
            return
        shapes, is_known = images.shapes, is_hwc or (images.role is Role.IMAGE and not images.axes_are_guessed)
        self.refuse(
            (shapes[:, -3] > MOST_COLOUR_CHANNELS) & (shapes[:, -1] <= MOST_COLOUR_CHANNELS) | is_known,
            lambda row: (
                f"shape {tuple(shapes[row].tolist())} has its channels {'first' if is_hwc else 'last'}, but "
                f"{setting} means {wanted}. Change that, or move the op to the other side of HWC2CHW or ToTensor."
            ),
        )
        images.read_as(wanted)


class EditOp(Op):
    """A random or fixed choice of edits that keep each row's shape."""

    skips_rows = True

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        for column in columns:
            self.image_sizes(column)
        return super().apply(columns, draws, context)


class ConvertingOp(Op):
    """It puts another column in each image's place, and leaves masks alone."""

    def converted(self, images: Draft, draws: Draws) -> Draft:
        raise NotImplementedError

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        return [each if each.is_mask and not context.changes_masks else self.converted(each, draws) for each in columns]


def check_operation(owner: str, name: str, given: Any) -> None:
    checks.function(owner, name, given)
    if isinstance(given, type) and issubclass(given, Op):
        raise TypeError(f"{owner}: {given.__name__} is a class. Write {given.__name__}(), with any arguments.")


def taking(ops: Iterable[Op], as_pil: bool) -> tuple[tuple[Op, ...], bool]:
    """`Op.taking`, for ops that run in turn."""
    chosen = []
    for op in ops:
        twin, as_pil = op.taking(as_pil)
        chosen.append(twin)
    return tuple(chosen), as_pil


def call_ops(ops: Iterable[Op], sample: Sequence[Any], masks: Sequence[bool] | None) -> tuple[Any, bool]:
    """The arrays that a direct call gives, and whether they stand for PIL images."""
    chosen, as_pil = taking(ops, all(map(pil.is_image, sample)))
    return run_on_sample(chosen, sample, masks), as_pil


def as_images(result: Any) -> Any:
    return tuple(map(pil.as_image, result)) if isinstance(result, tuple) else pil.as_image(result)
