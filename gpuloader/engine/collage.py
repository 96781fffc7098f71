"""Laying several rows' images side by side on one canvas, with their annotations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuloader.core.column import Column, packed_offsets, same_shapes
from gpuloader.core.spec import Role
from gpuloader.engine import annotations, plan, values
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import Frame, per_row


@dataclass(frozen=True)
class Tile:
    """One image on each row's canvas. Tiles do not overlap, and those that share a line come from left to right."""

    rows: np.ndarray  # whose image it is
    tops: np.ndarray  # it may hang over the canvas's edges
    lefts: np.ndarray
    present: np.ndarray


def collage(images: Draft, tiles: Sequence[Tile], size: tuple[int, int], fill: tuple[int, ...], op: str) -> Draft:
    """HW or HWC images with one count of channels."""
    annotations.check_none_left_behind(images, op)
    sizes, source = annotations.sizes_of(images), images.column()
    places = [per_row(len(source), t.rows, t.tops, t.lefts, *(sizes[t.rows, ::-1].T * t.present)) for t in tiles]
    shapes = same_shapes(len(source), (*size, *source.shapes[0, 2:]))
    pixel = values.fill_pixel((images.spec.fill,) if images.is_mask else fill, int(images.channels[0]), images.dtype)
    work = plan.Collage(np.stack(places, 1), pixel, inputs=(source,), shapes=shapes, dtype=images.dtype, ops=(op,))
    canvas = images.holding(work.column())
    canvas.annotations = {
        name: collage(each, tiles, size, fill, op)
        if each.is_mask and not each.spec.per
        else _objects_of_all([_placed(each, tile, sizes, size, op) for tile in tiles])
        for name, each in images.annotations.items()
    }
    return canvas


def _placed(draft: Draft, tile: Tile, sizes: np.ndarray, size: tuple[int, int], op: str) -> Draft:
    """One tile's objects, on the canvas."""
    draft, frame = draft.take(tile.rows), Frame(per_row(len(sizes), -tile.tops, -tile.lefts, *size))
    if not draft.spec.per:  # the points of one object
        column = draft.column()
        shapes = np.insert(column.shapes, 0, 1, axis=1)
        draft = draft.holding(Column(column.data, column.offsets, shapes), replace(draft.spec, per="object"))
    annotations.keep_objects(draft, np.repeat(tile.present, draft.shapes[:, 0]))
    for mask in (draft, *draft.annotations.values()):
        if mask.is_mask:
            mask.add(frame, op)
    before = sizes[tile.rows]
    return annotations.moved(draft, frame.forward(*before.T[::-1]), before, same_shapes(len(sizes), size[::-1]))


def _objects_of_all(drafts: Sequence[Draft]) -> Draft:
    first, columns = drafts[0], [draft.column() for draft in drafts]
    if first.is_mask:
        shapes = columns[0].shapes.copy()
        shapes[:, 0] = sum(column.shapes[:, 0] for column in columns)
        offsets = np.cumsum([packed_offsets(shapes)[0], *(column.sizes for column in columns[:-1])], axis=0)
        joined = plan.Copying(tuple(offsets), inputs=tuple(columns), shapes=shapes, dtype=first.dtype).column()
    else:
        rows = zip(*(column.rows() for column in columns), strict=True)
        joined = Column.from_rows([_concatenated(arrays, first.role) for arrays in rows])
    whole = first.holding(joined)
    whole.annotations = {
        name: _objects_of_all([each.annotations[name] for each in drafts]) for name in first.annotations
    }
    return whole


def _concatenated(arrays: Sequence[np.ndarray], role: Role) -> np.ndarray:
    full = [array for array in arrays if len(array)] or arrays[:1]
    if role is Role.OUTLINES and len(full) > 1:  # a polygon is the same with its last corner repeated
        corners = max(array.shape[1] for array in full)
        full = [np.pad(array, [(0, 0), (0, corners - array.shape[1]), (0, 0)], "edge") for array in full]
    return np.concatenate(full)
