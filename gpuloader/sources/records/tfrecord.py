"""TFRecord files of `tf.train.Example`s, with one column for each feature. Every checksum is verified."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from gpuloader.core.column import Column, Staging
from gpuloader.core.errors import BadRows, DataError
from gpuloader.formats import tfrecord
from gpuloader.formats.framing import Malformed
from gpuloader.sources.base import digest
from gpuloader.sources.records.features import Examples, Field, MissingFeature
from gpuloader.sources.records.indexed import Read, RecordSource, RecordStream, bounds_of, saved_index
from gpuloader.storage import scanning
from gpuloader.storage.files import host_bytes
from gpuloader.storage.index_cache import Index
from gpuloader.storage.spans import Files

SUFFIXES = (".tfrecord", ".tfrecords", ".tfrec", ".record", ".tfrecord.gz", ".tfrecords.gz", "")  # see `has_suffix`
_FIRST_RECORDS = 64  # these decide the columns
_FIRST_BYTES = 1 << 24
_COMPRESSED_STARTS = (scanning.GZIP_MAGIC[:2], b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")


def _scan_plain(window: np.ndarray, at_end: bool) -> tuple[np.ndarray, int]:
    try:
        return tfrecord.scan(window, at_end)
    except Malformed as error:
        if error.at == 0 and window[:2].tobytes() in _COMPRESSED_STARTS:
            raise Malformed(0, f"{error.reason}. If it is compressed, pass compression_type='GZIP' or 'ZLIB'") from None
        raise


def _build_index(files: Files) -> Index:
    found = scanning.scan_all(files, _scan_plain, lambda window: window.found + window.start)
    parts = [bounds for in_file in found for bounds in in_file]
    return {
        "starts": np.concatenate([bounds[:-1] for bounds in parts]),
        "sizes": np.concatenate([np.diff(bounds) for bounds in parts]),
        "first_rows": bounds_of([sum(len(bounds) - 1 for bounds in in_file) for in_file in found]),
    }


def _first(sizes: np.ndarray) -> np.ndarray:
    within_budget = int(sizes[:_FIRST_RECORDS].cumsum().searchsorted(_FIRST_BYTES))
    return np.arange(min(len(sizes), _FIRST_RECORDS, within_budget + 1))


class TFRecordSource(RecordSource):
    format_name = "TFRecord"

    def __init__(
        self,
        files: Files,
        schema: Sequence[Field] | None = None,
        columns_list: Sequence[str] | None = None,
        shuffle_window_mb: float | None = None,
    ) -> None:
        super().__init__(files, saved_index("tfrecord-1", files, lambda: _build_index(files)), shuffle_window_mb)
        sizes = self._index["sizes"]
        try:
            self._examples = Examples(repr(files), self._sample(_first(sizes)), schema, columns_list)
        except MissingFeature:  # a file may start with pictures that have no objects
            spread = np.arange(0, len(sizes), -(-len(sizes) // _FIRST_RECORDS))
            self._examples = Examples(repr(files), self._sample(spread), schema, columns_list)
        self.columns = self._examples.columns

    def _sample(self, rows: np.ndarray) -> Column:
        try:
            return self._read_records(rows, host_bytes)
        except BadRows as bad:
            raise DataError(f"{self.describe(rows[next(iter(bad.reasons))])}: {bad}") from None

    def fingerprint(self) -> str:
        return digest(super().fingerprint(), self._examples.fields)

    def _read_records(self, indices: np.ndarray, staging: Staging) -> Column:
        data, offsets, sizes = self._read_rows(indices, staging)
        return Column(data, offsets, sizes[:, None])

    def read(self, indices: np.ndarray, staging: Staging) -> dict[str, Column]:
        return self._examples.parse(self._read_records(indices, staging))


class TFRecordStream(RecordStream):
    """Files compressed with GZIP or ZLIB."""

    format_name = "TFRecord"

    def __init__(
        self,
        files: Files,
        schema: Sequence[Field] | None = None,
        columns_list: Sequence[str] | None = None,
        shuffle_files: bool = False,
    ) -> None:
        super().__init__(files, shuffle_files)
        first = next((records for file in range(len(files)) for records in self._windows(file) if len(records)), None)
        if first is None:
            raise DataError(f"There is no sample in {files!r}. Check that these are the right TFRecord files.")
        self._examples = Examples(repr(files), first.take(_first(first.sizes)), schema, columns_list)
        self.columns, self.row_bytes = self._examples.columns, float(first.sizes.mean())

    def _windows(self, file: int) -> Iterator[Column]:
        for data, _, bounds in scanning.windows(self.files, file, tfrecord.scan, compressed=True):
            yield Column(data, bounds[:-1], np.diff(bounds)[:, None])

    def _read_file(self, file: int) -> Iterator[tuple[int, Read]]:
        for records in self._windows(file):
            yield len(records), functools.partial(self._read_window, records)

    def _read_window(self, records: Column, rows: np.ndarray) -> dict[str, Column]:
        return self._examples.parse(records.take(rows))
