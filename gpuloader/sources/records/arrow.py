"""From PyArrow's arrays to columns. Nested lists become arrays, and each field of a struct a column of its own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows, DataError
from gpuloader.sources.base import each_row, refuse_damaged
from gpuloader.storage import paths

try:
    import pyarrow as pa
    import pyarrow.compute as pc
except ImportError as error:
    raise ImportError('Reading Parquet files needs PyArrow: pip install ".[parquet]"') from error

GOOD, NULL, UNEVEN = range(3)
STRING_OVERHEAD_BYTES = 64  # of a Python string and the pointer to it
_LABEL_NAMES = ("label", "labels", "cls", "class", "target")
_PROBLEMS = {
    NULL: "its {0!r} is null or holds a null. Pass fill_nulls={{{0!r}: value}}, or leave it out of columns_list.",
    UNEVEN: "its {0!r} holds lists of unequal lengths, which make no array. Leave it out of columns_list.",
}


@dataclass(frozen=True)
class Leaf:
    """One column that a table's field gives."""

    name: str
    path: tuple[str, ...]  # the field, then the fields of the structs inside it
    type: Any  # of the values
    rank: int  # how many lists they are in

    @property
    def is_supported(self) -> bool:
        return not pa.types.is_nested(self.type)

    @property
    def is_bytes(self) -> bool:
        return self.rank == 0 and _is_binary(self.type)

    def is_like(self, other: "Leaf | None") -> bool:
        """Whether both give columns of one dtype and rank. One that holds only nulls takes this one's dtype."""
        if other is None or other.rank != self.rank:
            return False
        return _widened(other.type) in (_widened(self.type), pa.null())


class Decoded(NamedTuple):
    column: Column
    problems: np.ndarray  # of each row
    size_bytes: int


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(kind)


def _is_binary(kind: Any) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def _is_file(kind: Any) -> bool:
    """Hugging Face's images and sounds."""
    return pa.types.is_struct(kind) and sorted(field.name for field in kind) == ["bytes", "path"]


def file_names(schema: Any) -> list[Leaf]:
    """For each field that holds one file in a row, that file's path."""
    return [Leaf(field.name, (field.name, "path"), pa.string(), 0) for field in schema if _is_file(field.type)]


def leaves(name: str, kind: Any, path: tuple[str, ...] = (), rank: int = 0) -> Iterator[Leaf]:
    path = path or (name,)
    if isinstance(kind, pa.BaseExtensionType):
        yield from leaves(name, kind.storage_type, path, rank)
    elif pa.types.is_dictionary(kind) or _is_list(kind):
        yield from leaves(name, kind.value_type, path, rank + _is_list(kind))
    elif not pa.types.is_struct(kind):
        yield Leaf(name, path, kind, rank)
    elif _is_file(kind):
        yield from leaves(name, kind["bytes"].type, (*path, "bytes"), rank)
    else:
        for field in kind:
            yield from leaves(f"{name}.{field.name}", field.type, (*path, field.name), rank)


def leaves_of(schema: Any) -> list[Leaf]:
    return [leaf for field in schema for leaf in leaves(field.name, field.type)]


def chosen(place: str, offered: list[Leaf], columns_list: Sequence[str] | None) -> list[Leaf]:
    found = list(offered) if columns_list is None else []
    for name in columns_list or ():
        if not (matches := [leaf for leaf in offered if name in (leaf.name, leaf.path[0])]):
            listed = paths.some((leaf.name for leaf in offered), 20)
            raise ValueError(f"columns_list names {name!r}, but the columns of {place} are {listed}.")
        found += matches
    names = [leaf.name for leaf in found]
    if not names or len(set(names)) < len(names):
        raise DataError(f"{place} has no columns, or two of one name. Choose others with columns_list.")
    for leaf in found:
        if not leaf.is_supported:
            raise DataError(
                f"The column {leaf.name!r} of {place} is a {leaf.type}, which makes no array. "
                "Leave it out of columns_list."
            )
    return found


def check_fills(found: list[Leaf], fills: Mapping[str, Any]) -> None:
    types = {leaf.name: leaf.type for leaf in found}
    for name, fill in fills.items():
        if name not in types:
            raise ValueError(f"fill_nulls names {name!r}, but the columns are {paths.some(types, 20)}.")
        try:
            if types[name] != pa.null():
                pa.scalar(fill).cast(types[name])  # refuses what would be rounded
                pa.scalar(fill, _widened(types[name]))  # and this what `fill_null` would not convert
        except (pa.ArrowException, OverflowError):
            raise ValueError(
                f"fill_nulls: {fill!r} does not fit the column {name!r}, a {types[name]}. Give a value of that type, "
                "or a string for a decimal or a time of day."
            ) from None


def classes(found: list[Leaf], class_names: Mapping[str, list[str]]) -> tuple[tuple[str, ...], dict[str, int] | None]:
    """The columns of labels, and the labels by name, given the names that Hugging Face has for some columns."""
    columns = tuple(
        leaf.name
        for leaf in found
        if leaf.name in class_names or (leaf.name.lower() in _LABEL_NAMES and pa.types.is_integer(leaf.type))
    )
    named = [name for name in ("label", *class_names) if name in columns and name in class_names]
    return columns, {name: label for label, name in enumerate(class_names[named[0]])} if named else None


def refuse_problems(leaf: Leaf, problems: np.ndarray) -> None:
    if problems.any():
        refuse_damaged(each_row(problems == NULL, _PROBLEMS[NULL].format(leaf.name)))
        raise BadRows(each_row(problems == UNEVEN, _PROBLEMS[UNEVEN].format(leaf.name)))


def _widened(kind: Any) -> Any:
    """The type with 64-bit offsets, in which a row group's chunks can be joined past 2 GB."""
    if _is_binary(kind):
        return pa.large_binary()
    if pa.types.is_string(kind) or kind == pa.string_view() or pa.types.is_decimal(kind) or pa.types.is_time(kind):
        return pa.large_string()  # NumPy has no type for the last two, and text loses nothing
    return kind


def _tensor_shape(kind: Any) -> list[int] | None:
    """The shape of a tensor type that is stored in C order. Others are given flat, as stored."""
    is_tensor = isinstance(kind, pa.FixedShapeTensorType)
    return kind.shape if is_tensor and (kind.permutation or []) == sorted(kind.permutation or []) else None


def decode(table: Any, leaf: Leaf, fill: Any = None) -> Decoded:
    """One column of a table. A null value is replaced by `fill` if there is one, and is otherwise a problem."""
    array, fields = table.column(leaf.path[0]), iter(leaf.path[1:])
    rows = len(array)
    row_of, problems, sizes = np.arange(rows), np.zeros(rows, np.uint8), []
    tensor_shape = _tensor_shape(array.type)
    while True:
        kind = array.type
        if isinstance(kind, pa.BaseExtensionType):
            array = pa.chunked_array([chunk.storage for chunk in array.chunks], kind.storage_type)
        elif pa.types.is_dictionary(kind):
            array = array.cast(kind.value_type)
        elif pa.types.is_struct(kind):
            array = pc.struct_field(array, [next(fields)])
        elif _is_list(kind):
            if array.null_count and fill is None:
                problems[row_of[array.is_null().to_numpy()]] = NULL
            lengths, size = pc.list_value_length(array).fill_null(0).to_numpy(), np.zeros(rows, np.int64)
            size[row_of] = lengths
            problems[row_of[size[row_of] != lengths]] = UNEVEN
            sizes.append(size)
            array, row_of = pc.list_flatten(array), row_of.repeat(lengths)
        else:
            break

    array = array.cast(_widened(leaf.type) if leaf.type != pa.null() else pa.scalar(0 if fill is None else fill).type)
    if array.null_count and fill is not None:
        array = array.fill_null(fill)
    elif array.null_count:
        is_null = array.is_null().to_numpy()
        problems[row_of[is_null]] = NULL
        array, row_of = array.drop_null(), row_of[~is_null]
    array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    offsets = row_of.searchsorted(np.arange(rows))
    if leaf.is_bytes:
        _, stored, data = (np.frombuffer(buffer or b"", np.uint8) for buffer in array.buffers())
        bounds = stored.view(np.int64)[array.offset : array.offset + len(array) + 1] if len(array) else np.zeros(1, int)
        column = Column(data, bounds[offsets], np.diff(bounds, append=bounds[-1])[offsets, None])
    else:
        shapes = np.array(sizes, np.int64).reshape(len(sizes), rows).T
        if tensor_shape:
            problems[(shapes[:, 0] != np.prod(tensor_shape)) & (problems == GOOD)] = NULL
            shapes = np.tile(tensor_shape, (rows, 1))
        column = Column(array.to_numpy(zero_copy_only=False), offsets, shapes)
    held = column.host.nbytes + (array.nbytes + len(array) * STRING_OVERHEAD_BYTES) * (column.dtype == object)
    return Decoded(column, problems, held + column.offsets.nbytes + column.shapes.nbytes)
