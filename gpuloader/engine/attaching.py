"""Checking a chunk's annotation columns, and putting them in the one form that the engine moves."""

from dataclasses import replace

import numpy as np

from gpuloader.core import gather
from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows, refuse
from gpuloader.core.spec import COORDINATES, MOST_COLOUR_CHANNELS, Role, Spec
from gpuloader.engine.annotations import objects_of
from gpuloader.engine.draft import Draft
from gpuloader.engine.execute import Executor

_FLOAT32 = np.dtype(np.float32)


def annotation(name: str, column: Column, spec: Spec, executor: Executor) -> Draft:
    """Coordinates become float32, and other rows keep their dtypes. All but masks are on the host."""
    if spec.role is Role.MASK:
        if column.dtype == object and any(np.ndim(row) > 1 for row in column.rows()):  # pixels, not files
            column = _alike(name, column, spec)
        if (shapes := shapes_of(column)).shape[1] == 3 and spec.axes == "HW" and not spec.per:
            colours = shapes[:, 2].max() <= MOST_COLOUR_CHANNELS
            spec = replace(spec, axes="HWC") if colours else replace(spec, per="object")
        if not spec.per or column.rank == 3:
            return Draft(column, spec)
    column = _alike(name, executor.on_host(column), spec)
    if spec.role in COORDINATES:
        _check_coordinates(name, column, spec)
        if column.rank > 2 or not column.total_size:
            spec = replace(spec, per="object")
        if column.dtype != _FLOAT32:
            column = Column.packed(gather.packed_copy(column).host.astype(_FLOAT32), column.shapes)
    draft = Draft(column, spec)
    if spec.role is Role.BOXES:
        _check_boxes(name, draft)
    return draft


def shapes_of(column: Column) -> np.ndarray:
    """Also of arrays that differ only in dtype, as 8-bit and 16-bit masks do, and so are kept as objects."""
    if column.dtype == object and not column.rank and len({np.ndim(row) for row in column.rows()}) == 1:
        return np.array([np.shape(row) for row in column.rows()], np.int64)
    return column.shapes


def check_field(name: str, field: Draft, boxes_name: str, boxes: Draft) -> None:
    found, counts = shapes_of(field.column())[:, 0], boxes.shapes[:, 0]
    refuse(
        f"column {name!r}",
        found != counts,
        lambda row: (
            f"it has {found[row]} entries for the {counts[row]} boxes of {boxes_name!r}. "
            "Give it one for each box, or leave it out of the boxes' fields."
        ),
    )


def _alike(name: str, column: Column, spec: Spec) -> Column:
    """Users write an image with no objects as [], which takes the dtype and rank of the other rows."""
    if column.dtype == object or not column.sizes.all():
        rows = [np.asarray(row) for row in column.rows()]
        full = [row for row in rows if row.size] or [row for row in rows if row.shape != (0,) or row.dtype != float]
        blank = {Role.BOXES: (4,), Role.POINTS: (2,), Role.OUTLINES: (0, 2), Role.MASK: (0, 0)}.get(spec.role, ())
        shape = full[0].shape[1:] if full and full[0].ndim > bool(blank) else blank
        shape = blank if spec.role in (Role.MASK, Role.OUTLINES) else shape  # their sides differ from row to row
        dtype = full[0].dtype if full else np.uint8 if spec.role is Role.MASK else np.int64
        rows = [row if row.size or row.ndim == len(shape) + 1 else np.empty((0, *shape)) for row in rows]
        if spec.role in COORDINATES and all(row.dtype.kind in "iuf" for row in full):
            rows, dtype = [row.astype(_FLOAT32, copy=False) for row in rows], _FLOAT32
        column = Column.from_rows([row if row.size else row.astype(dtype) for row in rows])
    if spec.per and not shapes_of(column).shape[1]:
        raise BadRows(
            {
                row: f"column {name!r} must be an array with an entry for each object, as in the other rows, not "
                f"{column.row(row)!r:.60}. Give one object as a list of one."
                for row in _odd_rows(column)
            }
        )
    return column


def _odd_rows(column: Column) -> list[int]:
    ranks = [np.ndim(row) for row in column.rows()]
    return [row for row, rank in enumerate(ranks) if rank < max(ranks)] or list(range(len(column)))


def _check_coordinates(name: str, column: Column, spec: Spec) -> None:
    shapes, every = column.shapes, np.ones(len(column), bool)
    if spec.role is Role.BOXES:
        wanted = "(n, 4), with any further values after the four, and alike in all rows"
        bad = every if column.rank != 2 else (shapes[:, 1] < 4) | (shapes[:, 1] != shapes[0, 1])
    elif spec.role is Role.OUTLINES:
        wanted, bad = "(n, corners, 2)", every if column.rank != 3 else shapes[:, 2] != 2
    else:
        count = None if spec.flip_order is None else len(spec.flip_order)
        wanted = "(..., 2) or (..., 3)" if count is None else f"(..., {count}, 2) or (..., {count}, 3), as flip_order"
        if column.rank <= bool(count):
            bad = every
        else:
            odd = (shapes[:, -1] != shapes[:, -1].max()) | (shapes[:, -1] < 2) | (shapes[:, -1] > 3)
            bad = (odd | (shapes[:, -2] != count) if count else odd) & (column.sizes > 0)
    refuse(
        f"column {name!r}",
        bad | (column.dtype.kind not in "iuf"),
        lambda row: (
            f"{spec.role.name.lower()} are numbers of shape {wanted}, not {column.dtype} of shape "
            f"{tuple(shapes[row].tolist())}. Reshape them before declare(), or if they are something else now, "
            f"call declare({name}=None)."
        ),
    )


def _check_boxes(name: str, boxes: Draft) -> None:
    (table, rows), format = objects_of(boxes), boxes.spec.format
    sides = table[:, 2:4] - table[:, :2] if format == "xyxy" else table[:, 2:4]
    bad = np.flatnonzero(~np.isfinite(table[:, :4]).all(axis=1) | (sides < 0).any(axis=1))[::-1]
    if len(bad):
        raise BadRows(
            {
                rows[box]: f"column {name!r}: box {box - np.searchsorted(rows, rows[box])}, {table[box, :4].tolist()}, "
                f"is not finite or is inside out as {format!r}. Mend it, or declare the format that it has."
                for box in bad
            }
        )
