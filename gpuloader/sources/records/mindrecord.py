"""MindRecord files, with a column for each field. Scalars are kept in the index, and the `.db` files are not needed."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from gpuloader.core import gather
from gpuloader.core.column import Column, Staging, same_shapes
from gpuloader.core.errors import DataError
from gpuloader.core.progress import progress
from gpuloader.formats import mindrecord
from gpuloader.formats.mindrecord import LENGTH_BYTES
from gpuloader.sources.base import digest, each_row, refuse_damaged
from gpuloader.sources.records.indexed import RecordSource, bounds_of, joined, read_in_parts, saved_index
from gpuloader.storage import paths
from gpuloader.storage.index_cache import Index
from gpuloader.storage.spans import Files

SUFFIXES = (".mindrecord",)
_OWNER = "MindDataset"
_NUMBERS = ("int32", "int64", "float32", "float64")
_MOST_HEADER_BYTES = 1 << 27
_NAME_COLUMNS = ("file_name", "filename", "img_name", "image_name", "name")


class Field(NamedTuple):
    type: str
    shape: tuple[int, ...] | None  # of an array, with -1 for a side that varies


class Group(NamedTuple):
    rows: int
    blobs_start: int
    blobs_stop: int
    scalars_start: int
    scalars_stop: int


class Header(NamedTuple):
    fields: dict[str, Field]
    blob_fields: list[str]  # in their order in a blob
    shards: list[str]  # the names of all the files that were written together
    number: int  # this file's, among those
    groups: list[Group]


def read_header(files: Files, file: int) -> Header:
    size = int.from_bytes(files.read(file, 0, LENGTH_BYTES).tobytes(), "little")
    try:
        stored = json.loads(files.read(file, LENGTH_BYTES, LENGTH_BYTES + size * (size < _MOST_HEADER_BYTES)).tobytes())
        [schema] = stored["schema"]
        fields = {
            name: Field(field["type"], tuple(field["shape"]) if "shape" in field else None)
            for name, field in sorted(schema["schema"].items())
        }
        for name, field in fields.items():
            if field.type not in _NUMBERS and (field.type not in ("string", "bytes") or field.shape):
                raise ValueError(f"the field {name!r} is {field}")
        if stored["version"] != "3.0":
            raise ValueError(f"it is of version {stored['version']}, and not 3.0")
        shards = [name.replace("\\", "/").rpartition("/")[2] for name in stored["shard_addresses"]]
        header = Header(fields, schema["blob_fields"], shards, range(len(shards))[stored["shard_id"]], _groups(stored))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(
            f"{_OWNER}: {files.names[file]} is no MindRecord file, or is damaged or encrypted ({error!r:.200}). "
            "Name the file without .db, and write it without set_enc_key."
        ) from None
    if any(max(group[1:]) > files.sizes[file] for group in header.groups):
        raise DataError(f"{_OWNER}: {files.names[file]} is cut short: its header lists more than it holds. Restore it.")
    return header


def _groups(stored: dict[str, Any]) -> list[Group]:
    blobs, scalars = {}, dict[int, tuple[int, int]]()
    for page in stored["page"] or ():
        start = stored["header_size"] + page["page_id"] * stored["page_size"]
        if page["page_type"] == "BLOB_DATA":
            blobs[page["page_type_id"]] = page["end_row_id"] - page["start_row_id"], start, start + page["page_size"]
            continue
        groups = page["row_group_ids"]
        stops = [group["offset"] for group in groups[1:]] + [page["page_size"]]
        scalars |= {
            each["id"]: (start + each["offset"], start + stop) for each, stop in zip(groups, stops, strict=False)
        }
    found = [Group(*blobs[group], *scalars[group]) for group in sorted(blobs) if blobs[group][0]]
    if not all(isinstance(value, int) and value > 0 for group in found for value in group):
        raise ValueError("its pages are out of place")
    return found


def _index_group(files: Files, file: int, header: Header, group: Group) -> Index:
    import msgpack

    rows, blobs_start, blobs_stop, scalars_start, scalars_stop = group
    blobs = mindrecord.entry_bounds(files.read(file, blobs_start, blobs_stop), rows)
    page = files.read(file, scalars_start, scalars_stop)
    bounds = mindrecord.entry_bounds(page, rows).tolist()
    index = {"starts": blobs_start + blobs[:-1] + LENGTH_BYTES, "sizes": np.diff(blobs) - LENGTH_BYTES}
    try:
        if min(len(blobs), len(bounds)) <= rows:
            raise ValueError("it has fewer rows than the header says")
        entries = [msgpack.unpackb(page.data[bounds[row] + LENGTH_BYTES : bounds[row + 1]]) for row in range(rows)]
        for name, field in header.fields.items():
            if field.type == "string":
                texts = [entry[name].encode() for entry in entries]
                index[f"values {name}"] = np.frombuffer(b"".join(texts), np.uint8)
                index[f"lengths {name}"] = np.array(list(map(len, texts)), np.int64)
            elif name not in header.blob_fields:
                index[f"values {name}"] = np.array([entry[name] for entry in entries], field.type).reshape(rows)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise DataError(
            f"{_OWNER}: the page at byte {blobs_start:,} of {files.names[file]}, or its scalars, are damaged "
            f"({error!r:.200}). Restore the file."
        ) from None
    return index


def _build_index(files: Files) -> Index:
    headers = [read_header(files, file) for file in range(len(files))]
    if other := next((file for file, header in enumerate(headers) if header.fields != headers[0].fields), None):
        raise DataError(f"{_OWNER}: {files.names[other]} has another schema than {files.names[0]}. Leave one out.")
    first_rows = bounds_of([sum(group.rows for group in header.groups) for header in headers])

    def index_of(item: tuple[int, Group]) -> Index:
        file, group = item
        index = _index_group(files, file, headers[file], group)
        bar.update(group.rows)
        return index

    with progress("Indexing", int(first_rows[-1]), "rows") as bar:
        parts = files.map(index_of, [(file, group) for file, header in enumerate(headers) for group in header.groups])
    return joined(parts or [{"starts": np.zeros(0, np.int64)}]) | {"first_rows": first_rows}


class MindRecordSource(RecordSource):
    """Bytes are uint8 vectors. `padding` is a row's values and how often it follows the files' rows."""

    format_name = "MindRecord"

    def __init__(
        self,
        files: Files,
        columns_list: Sequence[str] | None = None,
        padding: tuple[Mapping[str, Any], int] = ({}, 0),
        shuffle_window_mb: float | None = None,
    ) -> None:
        header = read_header(files, 0)
        self._fields, self._blob_fields = header.fields, header.blob_fields
        self.columns = tuple(columns_list or header.fields)
        if unknown := [name for name in self.columns if name not in header.fields]:
            raise ValueError(f"{_OWNER}: columns_list names {unknown[0]!r}, but {files!r} has {list(header.fields)}.")
        self._padded_rows = 0
        super().__init__(files, saved_index("mindrecord-1", files, lambda: _build_index(files)), shuffle_window_mb)
        self._stored_rows, self._padded_rows = len(self), padding[1]
        self._padding = {name: self._padding_of(name, padding[0]) for name in self.columns if padding[1]}
        if self.block_bounds is not None:
            self.block_bounds = np.append(self.block_bounds[:-1], len(self))
        strings = [name for name, field in header.fields.items() if field.type == "string"]
        self._text_bounds = {name: bounds_of(self._index[f"lengths {name}"]) for name in strings}
        self._name_column = next((name for name in _NAME_COLUMNS if name in strings), None)
        self.label_columns = tuple(
            name for name in self.columns if name in ("label", "labels") and self._fields[name].type.startswith("int")
        )

    def __len__(self) -> int:
        return super().__len__() + self._padded_rows

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), self._padded_rows)

    def describe(self, index: int) -> str:
        return super().describe(index) if index < self._stored_rows else "padded_sample"

    def names(self, indices: np.ndarray) -> list[str]:
        if self._name_column is None:
            return super().names(indices)
        stored = iter(self._scalars(self._name_column, indices[indices < self._stored_rows]).rows())
        return [next(stored) if row < self._stored_rows else str(row) for row in indices.tolist()]

    def only(self, names: Sequence[str]) -> Self:
        return self._with_columns(names)

    def read(self, indices: np.ndarray, staging: Staging) -> dict[str, Column]:
        if not self._padded_rows or indices.max() < self._stored_rows:
            return self._read_stored(indices, staging)
        is_padding = indices >= self._stored_rows
        readers = [(~is_padding, lambda rows: self._read_stored(rows, staging)), (is_padding, self._read_padding)]
        return read_in_parts(indices, readers)

    def _read_padding(self, indices: np.ndarray) -> dict[str, Column]:
        return {name: self._padding[name].take(np.zeros_like(indices)) for name in self.columns}

    def _padding_of(self, name: str, sample: Mapping[str, Any]) -> Column:
        field = self._fields[name]
        try:
            if field.type == "string":
                return Column.from_objects([str(sample[name])])
            if field.type == "bytes":
                return Column.from_rows([np.frombuffer(sample[name], np.uint8)])
            return Column.from_rows([np.array(sample[name], field.type).reshape(field.shape or ())])
        except (KeyError, ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"{_OWNER}: padded_sample needs a value for {name!r}, a {field} ({error!r}).") from None

    def _read_stored(self, indices: np.ndarray, staging: Staging) -> dict[str, Column]:
        found = {name: self._scalars(name, indices) for name in self.columns if name not in self._blob_fields}
        if len(found) < len(self.columns):
            data, offsets, sizes = self._read_rows(indices, staging)
            spans = mindrecord.field_spans(data, offsets, sizes, len(self._blob_fields))
            refuse_damaged(
                each_row(spans[0, 1] < 0, "its fields do not fill the record, so it is damaged. Restore the file.")
            )
            for name in set(self.columns).difference(found):
                found[name] = self._array(name, data, *spans[self._blob_fields.index(name)])
        return {name: found[name] for name in self.columns}

    def _scalars(self, name: str, indices: np.ndarray) -> Column:
        values = self._index[f"values {name}"]
        if name not in self._text_bounds:
            return Column.from_array(values[indices])
        bounds = self._text_bounds[name]
        spans = zip(bounds[indices].tolist(), bounds[indices + 1].tolist(), strict=True)
        return Column.from_objects([str(values.data[start:stop], "utf-8") for start, stop in spans])

    def _array(self, name: str, data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> Column:
        field, stored = self._fields[name], Column(data, starts, sizes[:, None])
        if field.type == "bytes":
            return stored
        dtype, shape = np.dtype(field.type), field.shape or ()
        if dtype.kind == "i":
            values, counts = mindrecord.unpack_integers(data, starts, sizes)
        else:
            values = gather.packed_copy(stored).host
            counts = np.where(sizes % dtype.itemsize, -1, sizes // dtype.itemsize)
        fixed = math.prod(side for side in shape if side != -1)
        misfit = (counts < 0) | (counts % fixed > 0 if -1 in shape else counts != fixed)
        refuse_damaged(
            each_row(misfit, f"its {name!r} is no {field.type} array of shape {list(shape)}. Write the file again.")
        )
        shapes = np.where(same_shapes(len(counts), shape) < 0, (counts // fixed)[:, None], np.array(shape, np.int64))
        return Column.packed(values.astype(dtype) if dtype.kind == "i" else values.view(dtype), shapes)


def shards_of(files: Files, given: str) -> list[str]:
    """The paths or URLs of all the files that were written together with the one that was `given`."""
    header, (place, mark, query) = read_header(files, 0), given.partition("?") if files.is_remote else (given, "", "")
    folder, _, name = place.rpartition("/")
    if len(header.shards) > 1 and name != header.shards[header.number]:
        raise DataError(
            f"{_OWNER}: {files.names[0]} was written as one of {paths.some(header.shards, 3)}, and has been renamed, "
            "so the others cannot be found. Pass a list of all the files, or a pattern."
        )
    return [f"{folder}/{shard}{mark}{query}" for shard in header.shards] if len(header.shards) > 1 else [given]
