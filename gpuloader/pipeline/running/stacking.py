"""Turning runs of rows into batches, and back."""

import numbers
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuloader.backends.base import Workspace
from gpuloader.core import values
from gpuloader.core.column import Column, field_of, sizes_of, split_offsets
from gpuloader.core.errors import BadRows, DataError
from gpuloader.core.ragged import Ragged
from gpuloader.core.spec import Spec
from gpuloader.engine.draft import Draft
from gpuloader.engine.execute import Executor
from gpuloader.engine.primitives import Frame, per_row

Shape = Sequence[int | None] | None  # to pad to; None, as it or in it, means the longest in the batch


def stack(name: str, column: Column, sizes: np.ndarray, workspace: Workspace) -> Column:
    """A row for each run of `sizes` rows. Raises BadRows for the batches whose rows do not fit together."""
    starts = sizes.cumsum() - sizes
    if column.shape is None or column.dtype == object:
        unequal = (column.shapes != np.repeat(column.shapes[starts], sizes, axis=0)).any()
        if unequal or column.dtype == object:
            return each_batch(stack_values, name, workspace.to_host(column).rows(), sizes)
    if column.rank == 0 and not column.on_device:
        column = Column.from_array(column.host[column.offsets])
    elif not column.is_numeric:
        column = Column.from_rows(column.rows())
    elif not column.is_packed:
        packed = workspace.empty(column.shapes, column.dtype)
        workspace.copy(column, packed)
        column = packed
    sides = [field_of(column.shapes, axis)[starts] for axis in range(column.rank)]
    return Column(column.data, column.offsets[starts], per_row(len(sizes), sizes, *sides), column.lasting)


def ragged(name: str, column: Column, sizes: np.ndarray, workspace: Workspace) -> Column:
    """`stack`, for rows with an entry for each object."""
    return each_batch(_ragged_values, name, workspace.to_host(column).rows(), sizes)


def _ragged_values(name: str, rows: Sequence[Any]) -> Any:
    arrays = list(map(np.asarray, rows))
    if not all(array.ndim for array in arrays):
        return stack_values(name, rows)
    full = [array for array in arrays if len(array)] or arrays[:1]
    if other := next((array.shape[1:] for array in full if array.shape[1:] != full[0].shape[1:]), None):
        raise DataError(
            f"batch: column {name!r} has objects of shape {full[0].shape[1:]} and of shape {other}. "
            "Resize or crop the images to one shape before batch(), or use padded_batch()."
        )
    return Ragged(np.concatenate(full, dtype=_common_dtype(name, full), casting="unsafe"), list(map(len, arrays)))


def each_batch(stack_rows: Callable[[str, list[Any]], Any], name: str, rows: list[Any], sizes: np.ndarray) -> Column:
    """`stack_rows` on each run of `sizes` rows, in Python."""
    batches, reasons = [], {}
    for batch, (end, size) in enumerate(zip(sizes.cumsum().tolist(), sizes.tolist(), strict=True)):
        try:
            batches.append(stack_rows(name, rows[end - size : end]))
        except DataError as error:
            reasons[batch] = str(error)
    if reasons:
        raise BadRows(reasons)
    return Column.from_rows(batches)


def stack_values(name: str, rows: Sequence[Any]) -> Any:
    """One array from rows of one shape. Strings of unequal shapes, and Python objects, give an array of rows."""
    if all(isinstance(row, dict) for row in rows):
        return _for_each_key(name, rows, stack_values)
    if all(isinstance(row, str) for row in rows) or all(isinstance(row, bytes) for row in rows):
        text = np.array(rows)
        return text if text.tolist() == list(rows) else np.array(rows, object)
    arrays = [values.as_array(row) for row in rows]
    if not all(isinstance(array, np.ndarray) for array in arrays):
        return np.fromiter(arrays, object, len(arrays))
    dtype = _common_dtype(name, arrays)
    other = next((row for row, array in enumerate(arrays) if array.shape != arrays[0].shape), None)
    if other is None:
        stacked = np.stack(arrays, dtype=dtype, casting="unsafe")
        if dtype.kind == "f" and any(array.dtype.kind in "iu" for array in arrays):
            values.check_not_rounded([array.tolist() for array in arrays], stacked, f"batch: column {name!r}: ")
        return stacked
    if dtype.kind in "USO":
        return np.fromiter((array if array.size else array.astype(dtype) for array in arrays), object, len(arrays))
    first, second = arrays[0], arrays[other]
    advice = "Decode and resize it" if first.ndim == 1 and dtype == np.uint8 else "Resize or crop it to one shape"
    raise DataError(
        f"batch: column {name!r} has shape {first.shape} in row 0 but {second.shape} in row {other}. "
        f"{advice} before batch(), or use padded_batch()."
    )


def _for_each_key(name: str, rows: Sequence[dict], stack_rows: Callable[[str, list[Any]], Any]) -> dict:
    if any(row.keys() != rows[0].keys() for row in rows):
        raise DataError(f"batch: the dicts in column {name!r} have different keys. Give every row the same keys.")
    return {key: stack_rows(f"{name}[{key!r}]", [row[key] for row in rows]) for key in rows[0]}


def _common_dtype(name: str, arrays: Sequence[np.ndarray]) -> np.dtype:
    """Empty rows have no say, because an empty list is float64."""
    dtypes = {array.dtype for array in arrays if array.size} or {arrays[0].dtype}
    if len({dtype.kind in "USO" for dtype in dtypes}) > 1:
        raise DataError(f"batch: column {name!r} has strings in some rows and numbers in others. Give it one type.")
    common, kinds = np.result_type(*dtypes), {dtype.kind for dtype in dtypes}
    if kinds >= {"U", "S"} or (common.kind == "f" and "f" not in kinds):
        raise DataError(
            f"batch: column {name!r} has rows of {sorted(map(str, dtypes))}, which no type holds unchanged. "
            "Give it one type."
        )
    return common


def padded_images(
    column: Column, spec: Spec, sizes: np.ndarray, shapes: Sequence[Shape], value: Any, workspace: Workspace
) -> Column | None:
    """The rows, padded by a pass to their batches' shapes. None unless they are images, and padding is all it takes."""
    value = value or 0
    if not spec.axes or len(spec.axes) != column.rank or len(shapes[0] or spec.axes) != column.rank:
        return None
    with np.errstate(all="ignore"):
        if not isinstance(value, numbers.Real) or (
            column.dtype.kind in "biu" and np.array(value).astype(column.dtype) != value
        ):
            return None
    longest = np.repeat(np.maximum.reduceat(column.shapes, sizes.cumsum() - sizes), sizes, axis=0)
    asked = np.repeat([[side or 0 for side in shape or [None] * column.rank] for shape in shapes], sizes, axis=0)
    targets = np.where(asked, asked, longest)
    sides = [spec.axes.index("H"), spec.axes.index("W")]
    if (targets < longest).any() or not column.sizes.all() or np.delete(targets != column.shapes, sides, 1).any():
        return None
    images = Draft(column, Spec(axes=spec.axes))
    images.add(Frame(per_row(len(column), 0, 0, *targets[:, sides].T), fill=(value,)), "padded_batch")  # type: ignore[arg-type]
    return Executor(workspace).run([images.column()], temporary=False)[0]


def padded(name: str, rows: Sequence[Any], shape: Shape, value: Any) -> Any:
    """One array from rows padded at their ends."""
    if all(isinstance(row, dict) for row in rows):
        return _for_each_key(name, rows, lambda inner, items: padded(inner, items, shape, value))
    arrays = [values.as_array(row) for row in rows]
    if not all(isinstance(array, np.ndarray) for array in arrays):
        return stack_values(name, rows)
    ranks = {array.ndim for array in arrays} | (set() if shape is None else {len(shape)})
    if len(ranks) > 1:
        raise DataError(f"padded_batch: column {name!r} and its pad_info must have one rank, not {sorted(ranks)}.")
    longest = np.max([array.shape for array in arrays], axis=0).astype(int).tolist()
    target = [most if side is None else side for most, side in zip(longest, shape or longest, strict=True)]
    if any(most > side for most, side in zip(longest, target, strict=True)):
        raise DataError(
            f"padded_batch: column {name!r} reaches shape {tuple(longest)}, beyond {tuple(target)} in pad_info. "
            "Enlarge that, use None for the longest, or cut the rows in a map."
        )
    fill = _fill(name, value, arrays)
    out = np.full((len(arrays), *target), fill, fill.dtype)
    for row, array in enumerate(arrays):
        out[row, ...][tuple(slice(side) for side in array.shape)] = array
    return out


def _fill(name: str, value: Any, arrays: Sequence[np.ndarray]) -> np.ndarray:
    dtype = _common_dtype(name, arrays)
    if value is None and dtype.hasobject:
        return np.array(b"" if any(isinstance(array.flat[0], bytes) for array in arrays if array.size) else "", object)
    if value is None:
        return np.zeros((), dtype)
    given = np.asarray(value)
    if dtype.kind in "USO" and given.dtype.kind in "US":
        return given.astype(np.result_type(dtype, given))
    if dtype.kind not in "USO" and given.dtype.kind in "biuf":
        with np.errstate(invalid="ignore"):
            fill = given.astype(dtype)
        if dtype.kind == "f" or fill == given:
            return fill
    raise DataError(f"padded_batch: column {name!r} is {dtype}, which cannot hold the padding value {value!r}.")


def batch_sizes(columns: Sequence[Column]) -> np.ndarray | None:
    """The number of samples in each row, if the columns agree on one."""
    sizes, *others = map(_samples_in, columns)
    return sizes if sizes.all() and all(np.array_equal(other, sizes) for other in others) else None


def _samples_in(column: Column) -> np.ndarray:
    if column.rank:
        return np.ascontiguousarray(column.shapes[:, 0])
    if column.dtype != object:
        return np.zeros(len(column), np.int64)
    # Batches that differ in dtype or rank are kept as objects.
    return np.array([len(row) if isinstance(row, Ragged) or np.ndim(row) else 0 for row in column.rows()])


def unstack(column: Column) -> Column:
    """A row for each sample of each batch."""
    if not column.rank:
        return values.column_of([sample for batch in column.rows() for sample in batch])
    sizes, shapes = column.shapes[:, 0], column.shapes[:, 1:]
    offsets = split_offsets(column.offsets, sizes, sizes_of(shapes))
    return replace(column, offsets=offsets, shapes=np.repeat(shapes, sizes, axis=0))
