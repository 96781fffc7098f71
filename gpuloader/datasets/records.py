"""Datasets over record files: RecordIO, tar shards, TFRecord, MindRecord and Parquet. See docs/formats.md.

All of them take paths, folders, globs, brace ranges or URLs, and these keywords:
`storage_options` for fsspec; `disk_cache`, True or a folder, to keep what is downloaded; and `shuffle_window_mb`,
how much a shuffle mixes at a time where it works in blocks or on a stream.
"""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpuloader.core import checks
from gpuloader.core.errors import UsageError
from gpuloader.datasets.arguments import DatasetCache, Sampling
from gpuloader.datasets.dataset import Dataset
from gpuloader.datasets.files import read_images
from gpuloader.datasets.schema import Schema
from gpuloader.order.samplers import Shuffle
from gpuloader.sources.base import Source
from gpuloader.sources.records import mindrecord, recordio, tfrecord, webdataset
from gpuloader.sources.records.indexed import RecordStream
from gpuloader.storage import paths, remote, shards
from gpuloader.storage.paths import Path
from gpuloader.storage.spans import Files

Paths = Path | Sequence[Path]

_STREAM_WINDOW_MB = 512
_HELD_ROW_BYTES = 128  # what a row takes in a window besides its values: its key, origin, offsets and shapes


def _find(
    owner: str,
    dataset_files: Paths,
    suffixes: tuple[str, ...],
    storage_options: Mapping[str, Any] | None,
    disk_cache: bool | Path | None,
    shuffle_window_mb: float | None,
    sort: bool = False,
) -> Files:
    if shuffle_window_mb is not None:
        checks.within(owner, "shuffle_window_mb", shuffle_window_mb, 0, 2**30)
    return shards.find(owner, "dataset_files", dataset_files, suffixes, storage_options, disk_cache, sort)


def _columns(owner: str, columns_list: str | Sequence[str] | None) -> tuple[str, ...] | None:
    return None if columns_list is None else checks.names(owner, "columns_list", columns_list)


def _check_fills(owner: str, fill_nulls: Any) -> None:
    if not isinstance(fill_nulls, Mapping | None):
        raise TypeError(f"{owner}: fill_nulls must be a dict from column name to value, not {fill_nulls!r}.")


def _names_one(given: Path, files: Files) -> bool:
    """Whether it is a file's own path, and no folder or pattern."""
    return len(files) == 1 and os.path.basename(paths.printable(os.fspath(given))) == os.path.basename(files.names[0])


def _with_window(sampling: Sampling, source: RecordStream, shuffle_window_mb: float | None) -> Sampling:
    window_bytes = (_STREAM_WINDOW_MB if shuffle_window_mb is None else shuffle_window_mb) * 2**20
    largest = int(source.files.sizes.argmax())
    if sampling.stream_level in (True, Shuffle.INFILE) and source.files.sizes[largest] > window_bytes:
        warnings.warn(
            f"{sampling.owner}: {source.files.names[largest]} is compressed and larger than the shuffle's window, so "
            "its rows mix only with those near them. If they are sorted, unpack it or raise shuffle_window_mb.",
            stacklevel=3,
        )
    return replace(sampling, window_rows=int(window_bytes // (source.row_bytes + _HELD_ROW_BYTES)))


class RecordFileDataset(Dataset):
    """The records of MXNet's `.rec` files. Column: `data`, their bytes."""

    def __init__(
        self,
        dataset_files: Paths,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
        disk_cache: bool | Path | None = None,
        shuffle_window_mb: float | None = None,
    ) -> None:
        owner = "RecordFileDataset"
        sampling = Sampling(owner, num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache)
        files = _find(owner, dataset_files, recordio.SUFFIXES, storage_options, disk_cache, shuffle_window_mb)
        super().__init__(sampling.read(recordio.RecordFileSource(files, shuffle_window_mb)))


class ImageRecordDataset(Dataset):
    """The images in MXNet's `.rec` files. Columns: `image` (encoded, unless `decode`) and `label`, float32."""

    def __init__(
        self,
        dataset_files: Paths,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        decode: bool = False,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
        disk_cache: bool | Path | None = None,
        shuffle_window_mb: float | None = None,
    ) -> None:
        owner = "ImageRecordDataset"
        sampling = Sampling(owner, num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache)
        files = _find(owner, dataset_files, recordio.SUFFIXES, storage_options, disk_cache, shuffle_window_mb)
        super().__init__(read_images(recordio.ImageRecordSource(files, shuffle_window_mb), sampling, decode))


class WebDataset(Dataset):
    """Tar shards, with a column of bytes for each extension and `cls` as an integer. Gzipped shards are a stream."""

    def __init__(
        self,
        dataset_files: Paths,
        columns_list: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
        disk_cache: bool | Path | None = None,
        shuffle_window_mb: float | None = None,
    ) -> None:
        owner = "WebDataset"
        sampling = Sampling(owner, num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache)
        columns = _columns(owner, columns_list)
        files = _find(owner, dataset_files, webdataset.SUFFIXES, storage_options, disk_cache, shuffle_window_mb)
        source: Source
        if webdataset.is_compressed(files):
            source = webdataset.WebDatasetStream(files, columns, bool(sampling.stream_level))
            sampling = _with_window(sampling, source, shuffle_window_mb)
        else:
            source = webdataset.WebDatasetSource(files, columns, shuffle_window_mb)
        super().__init__(sampling.read(source))


class TFRecordDataset(Dataset):
    """TFRecord files, with a column for each feature. Compressed files are a stream.

    Shards always split rows and not files, whatever `shard_equal_rows` says.
    """

    def __init__(
        self,
        dataset_files: Paths,
        schema: Schema | Path | None = None,
        columns_list: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        shard_equal_rows: bool = False,
        cache: DatasetCache | None = None,
        compression_type: str | None = None,
        *,
        sampler: Any = None,
        storage_options: Mapping[str, Any] | None = None,
        disk_cache: bool | Path | None = None,
        shuffle_window_mb: float | None = None,
    ) -> None:
        owner = "TFRecordDataset"
        checks.flag(owner, "shard_equal_rows", shard_equal_rows)
        checks.one_of(owner, "compression_type", compression_type, (None, "", "GZIP", "ZLIB"))
        schema = schema if isinstance(schema, Schema) else Schema(schema)
        if num_samples is None and sampler is None:
            num_samples = schema.num_rows
        sampling = Sampling(owner, num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache)
        fields, columns = schema.fields() or None, _columns(owner, columns_list)
        files = _find(owner, dataset_files, tfrecord.SUFFIXES, storage_options, disk_cache, shuffle_window_mb, True)
        source: Source
        if compression_type:
            source = tfrecord.TFRecordStream(files, fields, columns, bool(sampling.stream_level))
            sampling = _with_window(sampling, source, shuffle_window_mb)
        else:
            source = tfrecord.TFRecordSource(files, fields, columns, shuffle_window_mb)
        # The source keeps the order in which the schema was written, since its fingerprint holds that.
        super().__init__(replace(sampling, columns=columns or schema.names).read(source))


class ParquetDataset(Dataset):
    """Parquet files, with Hugging Face's images as encoded bytes and its class names. Needs PyArrow.

    A null is an error unless `fill_nulls` maps its column to a value.
    """

    def __init__(
        self,
        dataset_files: Paths,
        columns_list: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        *,
        fill_nulls: Mapping[str, Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        disk_cache: bool | Path | None = None,
        shuffle_window_mb: float | None = None,
    ) -> None:
        from gpuloader.sources.records import parquet

        owner = "ParquetDataset"
        sampling = Sampling(owner, num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache)
        _check_fills(owner, fill_nulls)
        columns = _columns(owner, columns_list)
        files = _find(owner, dataset_files, parquet.SUFFIXES, storage_options, disk_cache, shuffle_window_mb)
        super().__init__(sampling.read(parquet.ParquetSource(files, columns, fill_nulls, shuffle_window_mb)))


class MindDataset(Dataset):
    """MindSpore's MindRecord files, with a column for each field. Bytes come as uint8 vectors.

    One path stands for all the shards that were written with it; a list or a pattern, for just those files.
    `padded_sample` follows their rows `num_padded` times.
    """

    def __init__(
        self,
        dataset_files: Paths,
        columns_list: Sequence[str] | None = None,
        num_parallel_workers: int | None = None,
        shuffle: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        sampler: Any = None,
        padded_sample: Mapping[str, Any] | None = None,
        num_padded: int | None = None,
        num_samples: int | None = None,
        cache: DatasetCache | None = None,
        *,
        storage_options: Mapping[str, Any] | None = None,
        disk_cache: bool | Path | None = None,
        shuffle_window_mb: float | None = None,
    ) -> None:
        owner = "MindDataset"
        sampling = Sampling(owner, num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache)
        if (padded_sample is None) != (num_padded is None) or not isinstance(padded_sample, Mapping | None):
            raise UsageError(f"{owner}: give both padded_sample, a dict of a row's values, and num_padded, or neither.")
        padding = padded_sample or {}, checks.integer(owner, "num_padded", num_padded or 0, 0)
        columns, options = _columns(owner, columns_list or None), (storage_options, disk_cache, shuffle_window_mb)
        files = _find(owner, dataset_files, mindrecord.SUFFIXES, *options)
        if isinstance(dataset_files, str | os.PathLike) and _names_one(dataset_files, files):
            given = str(dataset_files) if remote.is_url(dataset_files) else files.location
            files = _find(owner, mindrecord.shards_of(files, given), mindrecord.SUFFIXES, *options)
        super().__init__(sampling.read(mindrecord.MindRecordSource(files, columns, padding, shuffle_window_mb)))


class HuggingFaceDataset(Dataset):
    """A `datasets.Dataset`, with its images as encoded bytes and its class names.

    Its `select`, `shuffle` and `filter` hold. The columns and `fill_nulls` are as in `ParquetDataset`.
    """

    def __init__(
        self,
        dataset: Any,
        columns_list: Sequence[str] | None = None,
        *,
        fill_nulls: Mapping[str, Any] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
    ) -> None:
        from gpuloader.sources.records.hugging_face import HuggingFaceSource

        owner = "HuggingFaceDataset"
        sampling = Sampling(owner, num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache)
        _check_fills(owner, fill_nulls)
        super().__init__(sampling.read(HuggingFaceSource(dataset, _columns(owner, columns_list), fill_nulls)))
