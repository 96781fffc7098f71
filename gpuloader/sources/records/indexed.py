"""What the sources of record files share: a saved index of where each row lies, and reading by it."""

import abc
import copy
import functools
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import numpy as np

from gpuloader.core import gather, random
from gpuloader.core.column import Column, Staging
from gpuloader.core.errors import BadRows, DamagedSampleError, DataError
from gpuloader.core.locks import LocalLock
from gpuloader.core.settings import settings
from gpuloader.formats.framing import over_limit
from gpuloader.sources.base import IndexedSource, StreamSource, digest, each_row, refuse_damaged
from gpuloader.storage import blocks, index_cache, paths
from gpuloader.storage.index_cache import Index
from gpuloader.storage.remote import PAGE_BYTES, RemoteFiles
from gpuloader.storage.spans import Files, LocalFiles

Read = Callable[[np.ndarray], dict[str, Column]]  # gives the columns of some rows


def saved_index(kind: str, files: Files, build: Callable[[], Index], *others: Files) -> Index:
    """The index of `files`, which also depends on the `others`."""
    stamps = [each.stamp for each in (files, *others)]
    if None in stamps:
        return build()
    return index_cache.cached_index(kind, files.location, digest(stamps), build)


def bounds_of(counts: list[int] | np.ndarray) -> np.ndarray:
    """Where each run of these lengths starts, then their sum."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def joined(parts: Sequence[Index]) -> Index:
    """The rows of these pieces of an index, in turn."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def read_in_parts(indices: np.ndarray, readers: Sequence[tuple[np.ndarray, Read]]) -> dict[str, Column]:
    """Rows that lie in several places. Each reader gets the indices where its mask is set."""
    parts, order = [], []
    for mask, read in readers:
        if len(places := np.flatnonzero(mask)):
            order.append(places)
            try:
                parts.append(read(indices[places]))
            except BadRows as bad:
                raise bad.among(places) from None
    if len(parts) == 1:
        return parts[0]
    back = np.concatenate(order).argsort()
    return {name: gather.concatenate([part[name] for part in parts]).take(back) for name in parts[0]}


def _warn_of_empty(names: list[str]) -> None:
    warnings.warn(f"There is no sample in {paths.some(names)}. Check for a failed copy.", stacklevel=1)


class _RemoteSpans:
    """Reads spans from blocks in memory. A block holds the records that start in one page of a file."""

    def __init__(self, files: RemoteFiles, index: Index, window_mb: float | None) -> None:
        self._files = files
        self._bases = bounds_of(-(-files.sizes // PAGE_BYTES) * PAGE_BYTES)  # lays the files end to end
        starts = np.repeat(self._bases[:-1], np.diff(index["first_rows"])) + index["starts"]
        pages, block_of = np.unique(starts // PAGE_BYTES, return_inverse=True)
        self._starts, self._stops = (pages + 1) * PAGE_BYTES, pages * PAGE_BYTES
        np.minimum.at(self._starts, block_of, starts)
        np.maximum.at(self._stops, block_of, starts + index["sizes"])
        self._reaches = np.maximum.accumulate(self._stops)
        self.row_bounds = np.concatenate([[0], np.flatnonzero(np.diff(block_of)) + 1, [len(starts)]])
        self.window_rows, self.open_blocks, self._cache = blocks.plan(
            len(starts), self._stops - self._starts, window_mb
        )

    def read_spans(
        self, files: np.ndarray, starts: np.ndarray, sizes: np.ndarray, staging: Staging
    ) -> tuple[np.ndarray, np.ndarray, dict[int, str]]:
        places = self._bases[files] + starts
        # A span's block is the first that reaches its end: records can overlap, as tar samples with mixed members do.
        block_of = self._reaches.searchsorted(places + sizes)
        keys, key_of = np.unique(block_of, return_inverse=True)
        buffers = self._cache.get(keys.tolist(), self._fetch)
        spans = gather.from_buffers(buffers, key_of, places - self._starts[block_of], sizes[:, None], staging)
        return spans.host, spans.offsets, {}

    def _fetch(self, keys: list[int]) -> list[tuple[np.ndarray, int]]:
        files = self._bases.searchsorted(self._starts[keys], "right") - 1
        ranges = np.stack([files, self._starts[keys] - self._bases[files], self._stops[keys] - self._bases[files]], 1)
        return [(data, len(data)) for data in self._files.fetch(list(map(tuple, ranges.tolist())))]


class RecordSource(IndexedSource):
    """Rows that are spans of files.

    The index has `starts` and `sizes` for each row, and `first_rows`: each file's first row, then the row count.
    """

    format_name: str
    _spans: LocalFiles | _RemoteSpans

    def __init__(self, files: Files, index: Index, shuffle_window_mb: float | None) -> None:
        self.files, self._index, self.file_bounds = files, index, index["first_rows"]
        if not len(self):
            raise DataError(
                f"There is no sample in {files!r}. Check that these are the right {self.format_name} files."
            )
        if empty := [files.names[file] for file in np.flatnonzero(np.diff(index["first_rows"]) == 0).tolist()]:
            _warn_of_empty(empty)
        if isinstance(files, RemoteFiles):
            self._spans = _RemoteSpans(files, index, shuffle_window_mb)
            self.block_bounds, self.shuffle_window_rows = self._spans.row_bounds, self._spans.window_rows
            self.shuffle_open_blocks = self._spans.open_blocks
        else:
            assert isinstance(files, LocalFiles)
            self._spans = files

    def __len__(self) -> int:
        return len(self._index["starts"])

    def __repr__(self) -> str:
        return f"{self.format_name} {self.files!r}"

    def fingerprint(self) -> str:
        return digest(self.columns, self.files.sizes, self.shuffle_window_rows, *self._index.values())

    def describe(self, index: int) -> str:
        file = int(self._file_of(np.asarray(index)))
        return f"record {index - self._index['first_rows'][file]} of {self.files.names[file]}"

    def _file_of(self, indices: np.ndarray) -> np.ndarray:
        return self._index["first_rows"].searchsorted(indices, "right") - 1

    def _read_rows(self, indices: np.ndarray, staging: Staging) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One buffer with each row's whole span, and their offsets and sizes."""
        sizes = self._index["sizes"][indices]
        return *self._read_spans(indices, self._index["starts"][indices], sizes, staging), sizes

    def _read_spans(
        self, indices: np.ndarray, starts: np.ndarray, sizes: np.ndarray, staging: Staging
    ) -> tuple[np.ndarray, np.ndarray]:
        """One buffer with each row's spans, and their offsets in it. `starts` has one or several for each row."""
        refuse_damaged(
            each_row(sizes.reshape(len(indices), -1).sum(axis=1) > settings.max_record_bytes, over_limit() + ".")
        )
        per_row = starts.size // len(indices)
        files = self._file_of(indices).repeat(per_row)
        data, offsets, failures = self._spans.read_spans(files, starts.ravel(), sizes.ravel(), staging)
        refuse_damaged({span // per_row: reason for span, reason in failures.items()})
        return data, offsets.reshape(starts.shape)


class RecordStream(StreamSource):
    """Compressed files, which can only be read from their start: one after another, in a shuffled order if asked.

    Nothing says how many rows the unread files hold, so a row's number is `record * len(files) + file`.
    """

    format_name: str
    row_bytes: float  # of the first few, on average

    def __init__(self, files: Files, shuffle_files: bool) -> None:
        self.files, self._shuffle_files = files, shuffle_files
        self._rows_seen, self._counting = np.zeros(len(files), np.int64), LocalLock()  # in each file, by any pass

    def __repr__(self) -> str:
        return f"compressed {self.format_name} {self.files!r}"

    def fingerprint(self) -> str:
        return digest(self.columns, self.files.sizes, self._shuffle_files)

    def chunks(self, key: int) -> Iterator[dict[str, Column]]:
        """The iterator raises `DamagedSampleError` in the place of a bad sample, and can go on after it."""
        return map(_or_raise, (item for file in self._order(key).tolist() for item in self._items(file)))

    def row_numbers(self, key: int, positions: np.ndarray) -> np.ndarray:
        order = self._order(key)
        bounds = bounds_of(self._rows_seen[order])
        places = bounds.searchsorted(positions, "right") - 1
        return (positions - bounds[places]) * len(order) + order[places]

    def file_of(self, index: int) -> int:
        return index % len(self.files)

    def describe(self, index: int) -> str:
        return f"record {index // len(self.files)} of {self.files.names[self.file_of(index)]}"

    def names(self, indices: np.ndarray) -> list[str]:
        records, files = np.divmod(indices, len(self.files))
        return list(map("{}:{}".format, self._file_names[files].tolist(), records.tolist()))

    @functools.cached_property
    def _file_names(self) -> np.ndarray:
        """Without the folder that all have in common."""
        folder = os.path.commonprefix(self.files.names).rpartition("/")[0]
        return np.array([name.removeprefix(folder + "/") for name in self.files.names], object)

    @functools.cached_property
    def unshuffled(self) -> Self:
        plain = copy.copy(self)
        plain._shuffle_files = False
        return plain

    def _order(self, key: int) -> np.ndarray:
        files = np.arange(len(self.files))
        return random.row_keys(key, files).argsort() if self._shuffle_files else files

    def _items(self, file: int) -> Iterator[dict[str, Column] | DataError]:
        """A file's chunks, with an error in the place of each bad sample."""
        seen = 0
        for rows, read in self._read_file(file):
            first, seen = seen, seen + rows
            with self._counting:
                self._rows_seen[file] = max(self._rows_seen[file], seen)
            yield from self._around_bad_rows(read, np.arange(first, seen) * len(self.files) + file)
        if not seen:
            _warn_of_empty([self.files.names[file]])

    @abc.abstractmethod
    def _read_file(self, file: int) -> Iterator[tuple[int, Read]]:
        """For each window of a file: how many rows it has, and what reads any of them."""

    def _around_bad_rows(self, read: Read, numbers: np.ndarray) -> Iterator[dict[str, Column] | DataError]:
        """What `read` gives for a window whose rows have these numbers, cut at the rows that it refuses."""
        rows = len(numbers)
        good, errors, columns = np.arange(rows), dict[int, DataError](), None
        while len(good) and columns is None:
            try:
                columns = read(good)
            except BadRows as bad:
                kind = DamagedSampleError if bad.damaged else DataError
                for row, why in bad.among(good).reasons.items():
                    errors[row] = kind(f"{self.describe(int(numbers[row]))}: {why}")
                good = np.delete(good, list(bad.reasons))
        done = 0
        for earlier_errors, row in enumerate([*sorted(errors), rows]):
            if columns is not None and done < row - earlier_errors:
                yield {name: column.take(slice(done, row - earlier_errors)) for name, column in columns.items()}
                done = row - earlier_errors
            if row in errors:
                yield errors[row]


def _or_raise(item: dict[str, Column] | DataError) -> dict[str, Column]:
    if isinstance(item, DataError):
        raise item
    return item
