"""Datasets over image folders, the classic small sets and text files, with MindSpore's arguments."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpuloader.core import checks
from gpuloader.datasets.arguments import DatasetCache, Sampling
from gpuloader.datasets.dataset import Dataset
from gpuloader.ops.decode import Decode
from gpuloader.pipeline.chain import steps
from gpuloader.sources.base import Source
from gpuloader.sources.cifar import CifarSource
from gpuloader.sources.csv import CsvSource
from gpuloader.sources.folder import FolderSource
from gpuloader.sources.image_list.source import Options, open_list
from gpuloader.sources.manifest import ManifestSource
from gpuloader.sources.mnist import MnistSource
from gpuloader.sources.text import TextSource
from gpuloader.storage.paths import Path


def read_images(source: Source, sampling: Sampling, decode: bool, sorted_by_class: bool = False) -> steps.Step:
    """With `decode`, a cache keeps the decoded images, as in MindSpore."""
    if not checks.flag(sampling.owner, "decode", decode):
        return sampling.read(source, sorted_by_class)
    encoded = Dataset(replace(sampling, cache=None).read(source, sorted_by_class))
    if "image" not in source.columns:
        raise ValueError(f"{sampling.owner}: decode=True needs the column 'image' in columns_list.")
    # A map takes annotations along only for the first column, unless they are named.
    reads = None if source.columns[0] == "image" else ["image", *source.owners]
    return encoded.map(Decode(), reads, cache=sampling.cache).step


class ImageFolderDataset(Dataset):
    """A folder for each class, also in a zip or tar. Columns: `image` (encoded, unless `decode`) and `label`.

    It shuffles by default.
    """

    def __init__(
        self,
        dataset_dir: Path,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        extensions: Sequence[str] | None = None,
        class_indexing: Mapping[str, int] | None = None,
        decode: bool = False,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        decrypt: Callable[[str], bytes] | None = None,
    ) -> None:
        sampling = Sampling(
            "ImageFolderDataset", num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache
        )
        source = FolderSource(dataset_dir, extensions, class_indexing, decrypt)
        super().__init__(read_images(source, sampling, decode, sorted_by_class=True))


class ImageListDataset(Dataset):
    """Images named by a folder, a pattern, a list, a DataFrame, or a CSV, TSV, JSON-lines or `path label` text file.

    Columns: `image` (encoded, unless `decode`), `label` if there are labels, and the table's others. Relative paths
    start at `root`, or else beside the file. The two columns are found where that is plain; name them, or give their
    places, where it is not. `label_column=False` says that there is none.
    """

    def __init__(
        self,
        source: Any,
        root: Path | None = None,
        *,
        path_column: str | int | None = None,
        label_column: str | int | None = None,
        class_indexing: Mapping[str, int] | None = None,
        column_names: Sequence[str] | None = None,
        field_delim: str | None = None,
        encoding: str = "utf-8",
        decode: bool = False,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
    ) -> None:
        sampling = Sampling(
            "ImageListDataset", num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache
        )
        options = Options(path_column, label_column, class_indexing, column_names, field_delim, encoding)
        super().__init__(read_images(open_list(source, root, options), sampling, decode))


class ManifestDataset(Dataset):
    """Images listed in a manifest of JSON lines. Columns: `image` and `label`. Shuffles by default."""

    def __init__(
        self,
        dataset_file: Path,
        usage: str = "train",
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        class_indexing: Mapping[str, int] | None = None,
        decode: bool = False,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
    ) -> None:
        sampling = Sampling(
            "ManifestDataset", num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache
        )
        source = ManifestSource(dataset_file, usage, class_indexing)
        super().__init__(read_images(source, sampling, decode, sorted_by_class=True))


class _ClassicDataset(Dataset):
    _open: Callable[..., Source]

    def __init__(
        self,
        dataset_dir: Path,
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        *,
        download: bool = False,
    ) -> None:
        sampling = Sampling(
            type(self).__name__, num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache
        )
        super().__init__(sampling.read(type(self)._open(dataset_dir, usage, download=download)))


class MnistDataset(_ClassicDataset):
    """MNIST's idx files, plain or gzipped. Columns: `image` uint8 (28, 28, 1) and `label`."""

    _open = MnistSource


class FashionMnistDataset(_ClassicDataset):
    """Fashion-MNIST's idx files, plain or gzipped. Columns: `image` uint8 (28, 28, 1) and `label`."""

    _open = functools.partial(MnistSource, fashion=True)


class Cifar10Dataset(_ClassicDataset):
    """CIFAR-10's binary files. Columns: `image` uint8 (32, 32, 3) and `label`."""

    _open = functools.partial(CifarSource, classes=10)


class Cifar100Dataset(_ClassicDataset):
    """CIFAR-100's binary files. Columns: `image` uint8 (32, 32, 3), `coarse_label` and `fine_label`."""

    _open = functools.partial(CifarSource, classes=100)


class CSVDataset(Dataset):
    """A column for each field: strings, unless `column_defaults` gives an int or a float as the field's type."""

    def __init__(
        self,
        dataset_files: Path | Sequence[Path],
        field_delim: str = ",",
        column_defaults: Sequence[Any] | None = None,
        column_names: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        *,
        sampler: Any = None,
        encoding: str = "utf-8",
    ) -> None:
        sampling = Sampling(
            "CSVDataset", num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache
        )
        source = CsvSource(dataset_files, field_delim, column_defaults, column_names, encoding=encoding)
        super().__init__(sampling.read(source))


class TextFileDataset(Dataset):
    """A row for each line that is not empty. Column: `text`."""

    def __init__(
        self,
        dataset_files: Path | Sequence[Path],
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        *,
        sampler: Any = None,
        encoding: str = "utf-8",
    ) -> None:
        sampling = Sampling(
            "TextFileDataset", num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache
        )
        super().__init__(sampling.read(TextSource(dataset_files, encoding=encoding)))
