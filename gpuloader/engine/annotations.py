"""Keeping boxes, points and masks on what they mark, whichever primitive moves their image.

A mask is given the image's own primitive. Coordinates are a few numbers a row, so they are moved here and now, on the
host, by the primitive's forward matrices.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuloader.core import gather
from gpuloader.core.column import BFLOAT16, Column, split_rows
from gpuloader.core.errors import UsageError, refuse
from gpuloader.core.spec import Role, Spec
from gpuloader.engine import boxes as box_math
from gpuloader.engine.draft import Draft
from gpuloader.engine.edits import Blur, Fill, Noise, Sharpen, Warp
from gpuloader.engine.primitives import Merge, Move, Patches, Primitive, per_row

Sizes = np.ndarray  # (rows, 2): each image's width and height
_MOST_VALUES_OF_A_BOX, _LEAST_PLAIN_SIDE = 6, 17  # four coordinates, a class and a score


def add(images: Draft, primitive: Primitive, op: str) -> None:
    """`images.add`, with the annotations following."""
    moves = isinstance(primitive, Move | Patches | Merge)
    if images.axes_are_in_doubt and (moves or isinstance(primitive, Blur | Sharpen | Fill | Noise)):
        advice = 'Say which with declare(), as ds.Image("CHW") or ds.Image("HWC"), or for last call it in a function.'
        images.refuse_all(op, f"its channels could be first or last. {advice}")
    if not (moves and (images.annotations or images.left_behind)):
        return images.add(primitive, op)
    check_none_left_behind(images, op)
    heights, widths = images.heights, images.widths
    for name, mask in _masks(images):
        check_mask_size(name, mask, heights, widths, op)
        mask.add(primitive, op)
    images.add(primitive, op)
    if isinstance(primitive, Move):
        forward, sizes = primitive.forward(heights, widths), (np.stack([widths, heights], 1), sizes_of(images))
        warped = isinstance(primitive, Warp)
        images.annotations = {name: moved(each, forward, *sizes, warped) for name, each in images.annotations.items()}
    elif lost := [name for name, each in images.annotations.items() if not each.is_mask]:
        raise UsageError(f"{op}: {lost} cannot follow an image into stacked patches. Name a column for each patch.")


def check_none_left_behind(images: Draft, op: str) -> None:
    if images.left_behind:
        raise UsageError(
            f"{op} would move the image away from its annotations {list(images.left_behind)}. Leave out "
            "input_columns or name them too, and map before batch(), so that they follow; or pass follow=False to "
            "leave them as they are."
        )


def check_not_coordinates(images: Draft, other: Draft, op: str) -> None:
    are_levels = other.white and len(other.axes) == 3
    if images.axes and other.axes and other.role in (Role.OTHER, Role.CONTINUOUS) and not are_levels:
        thin = (sizes_of(other) <= _MOST_VALUES_OF_A_BOX) & (sizes_of(images) >= _LEAST_PLAIN_SIDE)
        refuse(
            op,
            thin[:, 0] | thin[:, 1],
            lambda row: (
                f"beside an image, shape {other.shape_of(row)} looks like boxes or points, and would be moved as "
                "pixels. Say what it is with declare(), as ds.Boxes, ds.Points or ds.Image."
            ),
        )


def check_mask_size(name: str, mask: Draft, heights: np.ndarray, widths: np.ndarray, op: str) -> None:
    if not mask.axes:
        mask.refuse_all(op, f"the mask {name!r} must be pixels. Decode it with its image, in one map.")
    wrong = (mask.heights != heights) | (mask.widths != widths)
    if mask.spec.per == "object" and (none := wrong & (mask.shapes[:, 0] == 0)).any():  # [] has no size of its own
        column, wrong = mask.column(), wrong & ~none
        shapes = np.where(none[:, None], per_row(len(mask), 0, heights, widths), column.shapes)
        mask.begin(Column(column.data, column.offsets, shapes))
    one_hot = " If its classes are on the last axis, name it in masks= and do not declare it." * (mask.rank > 2)
    refuse(
        op,
        wrong,
        lambda row: (
            f"the mask {name!r} is {mask.heights[row]}x{mask.widths[row]}, but its image is "
            f"{heights[row]}x{widths[row]}. Mend the file, or resize the mask in a map of its own first.{one_hot}"
        ),
    )


def _masks(draft: Draft) -> list[tuple[str, Draft]]:
    own = [(name, each) for name, each in draft.annotations.items() if each.is_mask]
    return own + [pair for each in draft.annotations.values() for pair in _masks(each)]


def sizes_of(images: Draft) -> Sizes:
    return np.stack([images.widths, images.heights], 1)


def moved(
    draft: Draft, forward: np.ndarray, before: Sizes, after: Sizes, warped: bool = False, turning: bool = False
) -> Draft:
    """Coordinates whose image `forward` has moved. `turning` a photo upright hides nothing, so it clips none."""
    if draft.role in (Role.POINTS, Role.OUTLINES):
        return draft.holding(_moved_points(draft.column(), draft.spec, forward, before, after))
    if draft.role is not Role.BOXES:
        return draft
    fields = {name: moved(each, forward, before, after, warped, turning) for name, each in draft.annotations.items()}
    table, rows = objects_of(draft)
    given = box_math.to_corners(table, draft.spec, before[rows])
    corners = box_math.transformed(given, forward[rows])
    outlines = next((each for each in fields.values() if each.role is Role.OUTLINES), None)
    if warped and outlines is not None and len(rows):
        points = _points_in_pixels(outlines, after)
        turned = (forward[rows] != np.eye(3)).any(axis=(1, 2))
        turned &= (box_math.past_horizon(given[:, box_math.RING], forward[rows]) <= 0).all(axis=1)
        box_math.tighten(corners, points, outlines.column().shapes[rows, 1], after[rows].astype(float), turned)
    if not turning:
        corners = corners.clip(0, np.tile(after[rows], 2))
    table[:, :4] = box_math.from_corners(corners, draft.spec, after[rows])
    draft = draft.holding(Column.packed(table.ravel(), draft.shapes))
    draft.annotations = fields
    if not turning:
        keep_objects(draft, (corners[:, 2:] - corners[:, :2] > box_math.NOTHING_PIXELS).all(axis=1))
    return draft


def boxes_of(images: Draft) -> dict[str, Draft]:
    return {name: each for name, each in images.annotations.items() if each.role is Role.BOXES}


def in_pixels(boxes: Draft, sizes: Sizes) -> tuple[np.ndarray, np.ndarray]:
    """All boxes as "xyxy" in pixels, and each one's row."""
    table, rows = objects_of(boxes)
    return box_math.to_corners(table, boxes.spec, sizes[rows]), rows


def drop_hidden(images: Draft, moves: Sequence[Move], after: Sizes, least_visible: float) -> None:
    """Drop the boxes of which these moves would leave less than this share in view.

    All but the first must move points alike whatever the image's size, as a frame does.
    """
    for boxes in boxes_of(images).values():
        corners, rows = in_pixels(boxes, sizes_of(images))
        for move in moves:
            corners = box_math.transformed(corners, move.forward(images.heights, images.widths)[rows])
        visible = corners.clip(0, np.tile(after[rows], 2))
        keep_objects(boxes, box_math.areas(visible) >= least_visible * box_math.areas(corners))


def objects_of(boxes: Draft) -> tuple[np.ndarray, np.ndarray]:
    """A copy of all boxes as one (objects, 4 or more) table, and each one's row."""
    column = boxes.column()
    counts = column.shapes[:, 0]
    return _numbers(column).reshape(-1, column.shapes[0, 1]), np.repeat(np.arange(len(counts)), counts)


def _numbers(coordinates: Column) -> np.ndarray:
    """A float32 copy, also of what an op has just cast."""
    if coordinates.dtype == BFLOAT16:
        raise UsageError("map: coordinates in bfloat16 cannot follow their image. Cast to it last.")
    return gather.packed_copy(coordinates).host.astype(np.float32, copy=False)


def keep_objects(boxes: Draft, kept: np.ndarray) -> None:
    """Drop the boxes where `kept`, which has an entry for each of all rows' boxes, is false, and their fields."""
    if kept.all():
        return
    counts = boxes.shapes[:, 0]
    left = np.bincount(np.repeat(np.arange(len(counts)), counts)[kept], minlength=len(counts))
    for draft in (boxes, *boxes.annotations.values()):
        draft.keep_objects(left, split_rows(draft.sources()[0], counts).take(np.flatnonzero(kept)))


def _points_of(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """A copy of all points as one (points, 2 or 3) table, and each one's row."""
    width = int(column.shapes[:, -1].max())
    return _numbers(column).reshape(-1, width), np.repeat(np.arange(len(column)), column.sizes // width)


def _points_in_pixels(draft: Draft, sizes: Sizes) -> np.ndarray:
    table, rows = _points_of(draft.column())
    return table[:, :2].astype(float) * (sizes[rows] if draft.spec.normalized else 1)


def _moved_points(column: Column, spec: Spec, forward: np.ndarray, before: Sizes, after: Sizes) -> Column:
    if not column.total_size:
        return column
    table, rows = _points_of(column)
    points = box_math.projected(table[:, :2] * (before[rows] if spec.normalized else 1), forward[rows])
    if table.shape[1] > 2:
        table[:, 2] *= ((points >= 0) & (points <= after[rows])).all(axis=1)
    table[:, :2] = points / (after[rows] if spec.normalized else 1)
    if spec.flip_order is not None:
        groups = table.reshape(-1, len(spec.flip_order), table.shape[1])
        mirrored = (np.linalg.det(forward) < 0)[rows[:: len(spec.flip_order)]]
        groups[mirrored] = groups[mirrored][:, spec.flip_order]
    return Column.packed(table.ravel(), column.shapes)


def converted(boxes: Draft, format: str, normalized: bool, sizes: Sizes) -> Draft:
    """The same boxes in another form."""
    (table, rows), spec = objects_of(boxes), replace(boxes.spec, format=format, normalized=normalized)
    table[:, :4] = box_math.from_corners(box_math.to_corners(table, boxes.spec, sizes[rows]), spec, sizes[rows])
    return boxes.holding(Column.packed(table.ravel(), boxes.shapes), spec)
