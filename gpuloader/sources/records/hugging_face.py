"""A `datasets.Dataset`, read from the Arrow buffers that it holds or maps. Importing this module imports PyArrow."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpuloader.core import gather
from gpuloader.core.column import Column, Staging
from gpuloader.core.errors import DataError
from gpuloader.sources.base import IndexedSource, digest
from gpuloader.sources.records import arrow
from gpuloader.sources.records.arrow import Leaf, pa, pc
from gpuloader.sources.records.indexed import bounds_of, read_in_parts
from gpuloader.storage import paths
from gpuloader.storage.files import FileList, Names, pack_names

_OWNER = "HuggingFaceDataset"
_FINGERPRINT_ROWS = 64
_PIECE_BYTES = 1 << 24  # a smaller column is joined into one buffer; a larger one stays where it is


class _Stored:
    """One column of the whole table: its pieces' buffers, and each row's place in them."""

    def __init__(self, table: Any, leaf: Leaf, fill: Any) -> None:
        self._leaf, self._is_text = leaf, leaf.rank == 0 and leaf.type in (pa.string(), pa.large_string())
        stored = replace(leaf, type=pa.large_binary()) if self._is_text else leaf
        table = table.select([leaf.path[0]])
        is_large = table.get_total_buffer_size() > _PIECE_BYTES
        pieces = [pa.table(batch) for batch in table.to_batches() if len(batch)] if is_large else [table]
        parts = [arrow.decode(piece, stored, fill) for piece in pieces]
        self._buffers = [part.column.host for part in parts]
        self._bounds = bounds_of([len(part.column) for part in parts])
        self._offsets = np.concatenate([part.column.offsets for part in parts])
        self._shapes = np.concatenate([part.column.shapes for part in parts])
        self.problems = np.concatenate([part.problems for part in parts])
        self._addresses = np.array([buffer.ctypes.data for buffer in self._buffers], np.int64)

    def samples(self) -> list[np.ndarray]:
        """What a fingerprint can cheaply know of the values."""
        good = np.flatnonzero(self.problems == arrow.GOOD)
        rows = good[:: len(good) // _FINGERPRINT_ROWS + 1]
        is_plain = len(rows) and not (self._is_text or self._buffers[0].dtype.hasobject)
        return [self._shapes[good], *([self.take(rows).host] if is_plain else [])]

    def take(self, rows: np.ndarray, staging: Staging | None = None) -> Column:
        arrow.refuse_problems(self._leaf, self.problems[rows])
        piece_of, dtype = self._bounds.searchsorted(rows, "right") - 1, self._buffers[0].dtype
        if dtype.hasobject:
            whole = [Column(self._buffers[piece], self._offsets, self._shapes) for piece in piece_of.tolist()]
            return Column.from_rows([column.row(row) for column, row in zip(whole, rows.tolist(), strict=True)])
        addresses = self._addresses[piece_of] + self._offsets[rows] * dtype.itemsize
        column = gather.from_addresses(addresses, self._shapes[rows], dtype, staging if self._leaf.is_bytes else None)
        return Column.from_objects([str(row.data, "utf-8") for row in column.rows()]) if self._is_text else column


class _StoredFiles:
    """Images or sounds, each held as bytes, or as a local path as `load_dataset("imagefolder")` has it."""

    def __init__(self, table: Any, held: _Stored, path: Leaf) -> None:
        self._held, self.paths = held, _Stored(table, path, "")
        # Not `held.problems`: `fill_nulls` has filled the bytes of those that have a file too.
        rows = np.flatnonzero(pc.struct_field(table.column(path.name), "bytes").is_null().to_numpy())
        listed = self.paths.take(rows).host.tolist() if len(rows) else []
        if remote := next((name for name in listed if "://" in name), None):
            raise DataError(
                f"{_OWNER}: the column {path.name!r} holds addresses and no bytes, such as {paths.printable(remote)}. "
                "save_to_disk() and load_from_disk() put the bytes in."
            )
        self._file_of = np.full(len(held.problems), -1)
        self._file_of[rows] = np.where(list(map(bool, listed)), np.arange(len(rows)), -1)
        self._files = FileList.under(os.getcwd(), Names.of(pack_names(listed)))

    def take(self, rows: np.ndarray, staging: Staging) -> Column:
        is_file = self._file_of[rows] >= 0
        readers = [
            (is_file, lambda rows: {"": self._files.read(self._file_of[rows], staging)}),
            (~is_file, lambda rows: {"": self._held.take(rows, staging)}),
        ]
        return read_in_parts(rows, readers)[""]


class HuggingFaceSource(IndexedSource):
    """The columns are those that its Parquet files would give."""

    def __init__(
        self, dataset: Any, columns_list: Sequence[str] | None = None, fill_nulls: Mapping[str, Any] | None = None
    ) -> None:
        _check_dataset(dataset)
        self._arguments = dataset, columns_list, dict(fill_nulls or {})
        table, form = dataset.data.table, dataset.format
        shown = None if form["output_all_columns"] or form["columns"] == dataset.column_names else form["columns"]
        leaves = arrow.chosen(repr(self), arrow.leaves_of(table.schema), columns_list or shown)
        arrow.check_fills(leaves, self._arguments[2])
        self.columns = tuple(leaf.name for leaf in leaves)
        features = {name: each for name, each in dataset.features.items() if type(each).__name__ == "ClassLabel"}
        self.label_columns, self.class_indexing = arrow.classes(
            leaves, {name: each.names for name, each in features.items()}
        )
        # select(), shuffle() and filter() leave the table as it is. Only copying it all would show their rows publicly.
        mapping = dataset._indices
        self._rows = np.arange(len(table)) if mapping is None else mapping.column(0).to_numpy().astype(np.int64)
        self._stored: dict[str, _Stored | _StoredFiles] = {}
        self._paths: _Stored | None = None
        samples = []
        file_names = {leaf.name: leaf for leaf in arrow.file_names(table.schema)}
        for leaf in leaves:
            self._stored[leaf.name] = held = _Stored(table, leaf, self._arguments[2].get(leaf.name))
            samples += held.samples()
            if leaf.name in file_names:
                self._stored[leaf.name] = files = _StoredFiles(table, held, file_names[leaf.name])
                self._paths = self._paths or files.paths
        # Not the dataset's own fingerprint, which is random after a function that cannot be hashed.
        self._fingerprint = digest(self.columns, self._rows, *samples)

    def __reduce__(self) -> tuple[Any, ...]:
        return HuggingFaceSource, self._arguments  # addresses mean nothing in another process

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        dataset = self._arguments[0]
        return " ".join(map(str, filter(None, ["Hugging Face dataset", dataset.info.dataset_name, dataset.split])))

    def fingerprint(self) -> str:
        return self._fingerprint

    def describe(self, index: int) -> str:
        [path] = self._paths.take(self._rows[[index]]).host if self._paths else [""]
        return f"{paths.printable(path)} ({super().describe(index)})" if path else super().describe(index)

    def names(self, indices: np.ndarray) -> list[str]:
        numbers = super().names(indices)
        stored = self._paths.take(self._rows[indices]).host if self._paths else numbers
        return [path or number for path, number in zip(stored, numbers, strict=True)]

    def only(self, names: Sequence[str]) -> Self:
        narrow = object.__new__(type(self))  # `copy` would go through `__reduce__`
        vars(narrow).update(vars(self), columns=tuple(names))
        return narrow

    def read(self, indices: np.ndarray, staging: Staging) -> dict[str, Column]:
        rows = self._rows[indices]
        return {name: self._stored[name].take(rows, staging) for name in self.columns}


def _check_dataset(dataset: Any) -> None:
    kinds = {kind.__name__ for kind in type(dataset).__mro__ if kind.__module__.startswith("datasets.")}
    if "DatasetDict" in kinds:
        raise TypeError(f"{_OWNER}: this is a dict of the splits {paths.some(map(str, dataset))}. Pass one of them.")
    if "Dataset" not in kinds:
        raise TypeError(
            f"{_OWNER}: expected a datasets.Dataset, as load_dataset(name, split=...) gives without streaming, not a "
            f"{type(dataset).__name__}. ParquetDataset reads hf:// paths, and GeneratorDataset any stream."
        )
    if dataset.format["type"] == "custom":
        raise ValueError(f"{_OWNER}: the dataset has a transform, which would not run. Pass dataset.with_format(None).")
    if not len(dataset):
        raise DataError(f"{_OWNER}: the dataset has no rows. Check its split and its filters.")
