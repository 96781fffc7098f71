"""Tar shards with one column for each extension. `cls` is an integer; other members are given as their bytes."""

import bisect
import functools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

import numpy as np

from gpuloader.core.column import Column, Staging
from gpuloader.core.errors import DataError
from gpuloader.core.locks import LocalLock
from gpuloader.formats import tar
from gpuloader.native import jit
from gpuloader.sources.base import digest, each_row, refuse_damaged
from gpuloader.sources.records import tar_samples
from gpuloader.sources.records.indexed import Read, RecordSource, RecordStream, bounds_of, joined, saved_index
from gpuloader.sources.records.tar_samples import KEY, LABEL, Endings, Layout, Samples
from gpuloader.storage import paths, scanning
from gpuloader.storage.files import Names
from gpuloader.storage.index_cache import Index
from gpuloader.storage.spans import CHANGED, Files

SUFFIXES = (".tar", ".tar.gz", ".tgz")
_MEMBER_PROBLEMS = {
    tar_samples.MISSING: "it has no member for the column {!r}. Add it, or leave the column out of columns_list.",
    tar_samples.NOT_A_FILE: "its {!r} member is a link or a sparse file. Pack with `tar -h --hard-dereference`.",
    tar_samples.REPEATED: "it has several members for the column {!r}. Give each sample a name of its own.",
}


def is_compressed(files: Files) -> bool:
    """Told by the first file's bytes and the others' names, so that thousands of shards need not be opened."""
    return scanning.is_gzipped(files, 0) or any(
        name.lower().endswith("gz") and scanning.is_gzipped(files, file) for file, name in enumerate(files.names)
    )


def _report_left_out(files: Files, extensions: Iterable[str]) -> None:
    if listed := sorted(f"*.{extension}" if extension else "files with no extension" for extension in extensions):
        warnings.warn(
            f"Members of {files!r} that few samples have are left out: {paths.some(listed)}. "
            "Choose the columns with columns_list. If these are samples, take the other dots out of their names.",
            stacklevel=1,
        )


def _check_members(columns: Sequence[str], sizes: np.ndarray, labels: np.ndarray) -> None:
    reasons: dict[int, str] = {}
    if LABEL in columns:
        reasons |= each_row(labels == tar_samples.NO_LABEL, "its cls member is not a whole number. Correct it.")
    if sizes.min() < 0:
        for row, column in np.argwhere(sizes < 0).tolist():
            reasons[row] = _MEMBER_PROBLEMS[sizes[row, column]].format(columns[column])
    refuse_damaged(reasons)


def _check_arrangement(files: Files, columns: Sequence[str], sizes: np.ndarray) -> None:
    missing = sizes == tar_samples.MISSING
    if 2 * missing.any(axis=1).sum() > len(sizes):
        raise DataError(
            f"Most samples of {files!r} lack a member, such as {columns[missing.sum(axis=0).argmax()]!r}. "
            f"{tar_samples.SORT_ADVICE} Or choose other columns with columns_list."
        )


def _keys(keys: Names, rows: np.ndarray) -> Column:
    return Column.from_objects([paths.printable(keys[row]) for row in rows.tolist()])


@jit()
def _headers_differ(data: np.ndarray, headers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    differ = np.zeros(len(headers), np.bool_)
    for row in range(headers.shape[0]):
        for column in range(headers.shape[1]):
            size = tar.member_size(data, headers[row, column])
            differ[row] |= size != sizes[row, column] and size != 0  # 0 where a pax header holds the size
    return differ


def _build_index(files: Files, columns_list: Sequence[str] | None) -> Index:
    def place(window: scanning.Window[Samples]) -> Samples:
        window.found.starts[:] += window.start
        return window.found

    found = scanning.scan_all(files, tar_samples.scan, place)
    parts = [part for in_file in found for part in in_file]
    parts = list(map(Endings(repr(files), parts, columns_list).regroup, parts))
    layout = Layout(repr(files), parts, columns_list)
    left_out = set().union(*map(layout.left_out, parts))
    tables = [layout.tabulate(part) for part in parts]
    index = joined(tables)
    starts, sizes = index["member_starts"], index["member_sizes"]
    _check_arrangement(files, layout.columns, sizes)
    first_bytes = np.where(starts > 0, starts - tar.BLOCK_BYTES, np.iinfo(np.int64).max).min(axis=1)
    ends = (starts + sizes.clip(0)).max(axis=1)
    first_bytes = np.minimum(first_bytes, ends)
    return index | {
        "starts": first_bytes,
        "sizes": ends - first_bytes,
        "first_rows": bounds_of([len(table["labels"]) for table in tables])[bounds_of(list(map(len, found)))],
        "columns": np.array(layout.columns),
        "left_out": np.array([] if columns_list else sorted(left_out), str),
        "dotted": np.array(sorted(layout.like_a_column(left_out)), str),
    }


class WebDatasetSource(RecordSource):
    format_name = "tar"

    def __init__(
        self, files: Files, columns_list: Sequence[str] | None = None, shuffle_window_mb: float | None = None
    ) -> None:
        index = saved_index(f"tar-2-{digest(columns_list)}", files, lambda: _build_index(files, columns_list))
        dotted = index.pop("dotted").tolist()  # no part of the fingerprint
        super().__init__(files, index, shuffle_window_mb)
        _report_left_out(files, index["left_out"].tolist() or dotted)
        self.columns, self._keys = tuple(index["columns"].tolist()), Names.of(index["keys"])
        self._indexed_columns = self.columns
        self.label_columns = (LABEL,) if LABEL in self.columns else ()
        # In the order of the file, so that a sample's members come in one read.
        in_file_order = index["member_starts"][0].argsort().tolist()
        self._stored = [column for column in in_file_order if self.columns[column] not in (KEY, LABEL)]

    def describe(self, index: int) -> str:
        return f"{paths.printable(self._keys[index])} ({super().describe(index)})"

    def names(self, indices: np.ndarray) -> list[str]:
        return self._keys.take(indices)

    def only(self, names: Sequence[str]) -> Self:
        narrow = self._with_columns(names)
        narrow._stored = [at for at in self._stored if self._indexed_columns[at] in names]
        return narrow

    def read(self, indices: np.ndarray, staging: Staging) -> dict[str, Column]:
        sizes, labels = self._index["member_sizes"][indices], self._index["labels"][indices]
        _check_members(self.columns, sizes[:, list(map(self._indexed_columns.index, self.columns))], labels)
        found = {LABEL: Column.from_array(labels)}
        if KEY in self.columns:
            found[KEY] = _keys(self._keys, indices)
        if self._stored:
            sizes = sizes.take(self._stored, axis=1)
            headers = self._index["member_starts"][indices].take(self._stored, axis=1) - tar.BLOCK_BYTES
            data, offsets = self._read_spans(indices, headers, sizes + tar.BLOCK_BYTES, staging)
            refuse_damaged(each_row(_headers_differ(data, offsets, sizes), CHANGED))
            for at, column in enumerate(self._stored):
                found[self._indexed_columns[column]] = Column(data, offsets[:, at] + tar.BLOCK_BYTES, sizes[:, [at]])
        return {name: found[name] for name in self.columns}

    def read_column(self, name: str) -> Column | None:
        if name == KEY:
            return _keys(self._keys, np.arange(len(self)))
        labels = self._index["labels"]
        return Column.from_array(labels) if name == LABEL and tar_samples.NO_LABEL not in labels else None


class _SeenKeys:
    """The keys in one file of a stream, as far as any pass has come."""

    def __init__(self) -> None:
        self._lock = LocalLock()
        self._windows: list[Names] = []
        self._bounds = [0]

    def add(self, first_row: int, keys: Names) -> None:
        with self._lock:
            if first_row == self._bounds[-1]:
                self._windows.append(keys)
                self._bounds.append(first_row + len(keys))

    def key(self, row: int) -> str:
        window = bisect.bisect(self._bounds, row) - 1
        return self._windows[window][row - self._bounds[window]]


class WebDatasetStream(RecordStream):
    """Gzipped shards. The first samples decide the columns."""

    format_name = "tar"

    def __init__(self, files: Files, columns_list: Sequence[str] | None = None, shuffle_files: bool = False) -> None:
        super().__init__(files, shuffle_files)
        parts = (window.found for file in range(len(files)) for window in self._windows(file))
        first = _first_samples(parts)
        self._endings = Endings(repr(files), first, columns_list)
        first = list(map(self._endings.regroup, first))
        self._layout = Layout(repr(files), first, columns_list)
        self.columns, self._chosen, self._reported = self._layout.columns, bool(columns_list), False
        self.label_columns = (LABEL,) if LABEL in self.columns else ()
        sizes = np.concatenate([self._layout.tabulate(part)["member_sizes"] for part in first])
        _check_arrangement(files, self.columns, sizes)
        self.row_bytes = float(sizes.clip(0).sum(axis=1).mean())
        self._seen = [_SeenKeys() for _ in range(len(files))]

    def describe(self, index: int) -> str:
        return f"{paths.printable(*self.names(np.array([index])))} ({super().describe(index)})"

    def names(self, indices: np.ndarray) -> list[str]:
        records, files = np.divmod(indices, len(self.files))
        return [self._seen[file].key(row) for file, row in zip(files.tolist(), records.tolist(), strict=True)]

    def _windows(self, file: int) -> Iterator[scanning.Window[Samples]]:
        return scanning.windows(self.files, file, tar_samples.scan, compressed=None)

    def _read_file(self, file: int) -> Iterator[tuple[int, Read]]:
        first_row = 0
        for window in self._windows(file):
            samples = self._endings.regroup(window.found)
            left_out = self._layout.left_out(samples)
            if not self._reported and (left_out := self._layout.like_a_column(left_out) if self._chosen else left_out):
                self._reported = True
                _report_left_out(self.files, left_out)
            table = self._layout.tabulate(samples)
            if keys := Names.of(table["keys"]):
                self._seen[file].add(first_row, keys)
                first_row += len(keys)
                yield len(keys), functools.partial(self._read_window, window.data, table, keys)

    def _read_window(self, data: np.ndarray, table: Index, keys: Names, rows: np.ndarray) -> dict[str, Column]:
        starts, sizes, labels = table["member_starts"][rows], table["member_sizes"][rows], table["labels"][rows]
        _check_members(self.columns, sizes, labels)
        found = {name: Column(data, starts[:, at].copy(), sizes[:, [at]]) for at, name in enumerate(self.columns)}
        if LABEL in found:
            found[LABEL] = Column.from_array(labels)
        if KEY in found:
            found[KEY] = _keys(keys, rows)
        return found


def _first_samples(parts: Iterable[Samples], enough: int = 16) -> list[Samples]:
    """Enough samples to tell their extensions from those of a stray README."""
    first = []
    for part in parts:
        first.append(part)
        if (enough := enough - part.count) <= 0:
            break
    return first
