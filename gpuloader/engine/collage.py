"""Laying several rows' images side by side on one canvas, with their annotations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuloader.core.column import Column, same_shapes
from gpuloader.core.errors import UsageError
from gpuloader.core.spec import Role
from gpuloader.engine import annotations, plan, values
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import Frame, per_row


@dataclass(frozen=True)
class Tiles:
    """The images on each row's canvas, as (rows, tiles) arrays.

    Tiles do not overlap, and those that share a line come from left to right.
    """

    rows: np.ndarray  # whose image it is
    tops: np.ndarray  # it may hang over the canvas's edges
    lefts: np.ndarray
    present: np.ndarray


def collage(images: Draft, tiles: Tiles, size: tuple[int, int], fill: tuple[int, ...], op: str) -> Draft:
    """HW or HWC images with one count of channels."""
    annotations.check_none_left_behind(images, op)
    sizes, source = annotations.sizes_of(images), images.column()
    places = np.dstack([tiles.rows, tiles.tops, tiles.lefts, sizes[tiles.rows, ::-1] * tiles.present[..., None]])
    shapes = same_shapes(len(source), (*size, *source.shapes[0, 2:]))
    pixel = values.fill_pixel(images.mask_fill(op) if images.is_mask else fill, int(images.channels[0]), images.dtype)
    work = plan.Collage(places, pixel, inputs=(source,), shapes=shapes, dtype=images.dtype, ops=(op,))
    canvas = images.holding(work.column())
    canvas.annotations = {
        name: collage(each, tiles, size, fill, op)
        if each.is_mask and not each.spec.per
        else _joined(_placed(each, tiles, sizes, size, op), tiles.rows.shape[1])
        for name, each in images.annotations.items()
    }
    return canvas


def _placed(draft: Draft, tiles: Tiles, sizes: np.ndarray, size: tuple[int, int], op: str) -> Draft:
    """A row for each tile, with its objects on the canvas."""
    rows = tiles.rows.ravel()
    draft, frame = draft.take(rows), Frame(per_row(len(rows), -tiles.tops.ravel(), -tiles.lefts.ravel(), *size))
    if not draft.spec.per:  # the points of one object
        column = draft.column()
        if column.shape is None:
            raise UsageError(
                f"{op}: points of shape (k, 2) are one object's, so k must be the same in all rows. "
                "Give any number of single points as (n, 1, 2)."
            )
        shapes = np.insert(column.shapes, 0, 1, axis=1)
        draft = draft.holding(Column(column.data, column.offsets, shapes), replace(draft.spec, per="object"))
    annotations.keep_objects(draft, np.repeat(tiles.present.ravel(), draft.shapes[:, 0]))
    for mask in (draft, *draft.annotations.values()):
        if mask.is_mask:
            mask.add(frame, op)
    before = sizes[rows]
    return annotations.moved(draft, frame.forward(*before.T[::-1]), before, same_shapes(len(rows), size[::-1]))


def _joined(draft: Draft, count: int) -> Draft:
    """The objects of each `count` rows in one."""
    column = draft.column()
    if draft.is_mask:
        shapes = column.shapes[::count].copy()
        shapes[:, 0] = column.shapes[:, 0].reshape(-1, count).sum(axis=1)
        joined = plan.regrouped(column, shapes)
    else:
        rows = column.rows()
        joined = Column.from_rows(
            [_concatenated(rows[at : at + count], draft.role) for at in range(0, len(rows), count)]
        )
    whole = draft.holding(joined)
    whole.annotations = {name: _joined(each, count) for name, each in draft.annotations.items()}
    return whole


def _concatenated(arrays: Sequence[np.ndarray], role: Role) -> np.ndarray:
    full = [array for array in arrays if len(array)] or arrays[:1]
    if role is Role.OUTLINES and len(full) > 1:  # a polygon is the same with its last corner repeated
        corners = max(array.shape[1] for array in full)
        full = [array if array.size else np.full((len(array), corners, 2), np.nan, array.dtype) for array in full]
        full = [np.pad(array, [(0, 0), (0, corners - array.shape[1]), (0, 0)], "edge") for array in full]
    return np.concatenate(full)
