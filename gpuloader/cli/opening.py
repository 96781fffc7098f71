"""Opening a path of any format, and reading through it, for the commands."""

import argparse
import fnmatch
import glob
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import gpuloader as ds
from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows
from gpuloader.core.progress import progress
from gpuloader.core.redaction import public
from gpuloader.formats.image import IMAGE_EXTENSIONS, read_headers
from gpuloader.order.epochs import Position
from gpuloader.pipeline.loading import queries
from gpuloader.pipeline.planning.planner import Request
from gpuloader.pipeline.running.chunk import Chunk
from gpuloader.sources.records import recordio, tfrecord, webdataset
from gpuloader.storage import paths

_ROWS_TO_RECOGNISE_IMAGES = 8


def _tfrecord(path: str, **options: Any) -> ds.Dataset:
    return ds.TFRecordDataset(path, compression_type="GZIP" if path.endswith(".gz") else None, **options)


def _ending(*suffixes: str) -> tuple[str, ...]:
    return tuple(f"*{suffix}" for suffix in suffixes)


@dataclass(frozen=True)
class Format:
    open: Callable[..., ds.Dataset]
    patterns: tuple[str, ...]  # of its files' names
    fills_folder: bool = True  # whether a folder of such files is a dataset


FORMATS = {
    "recordio": Format(ds.ImageRecordDataset, _ending(*recordio.SUFFIXES)),
    "webdataset": Format(ds.WebDataset, _ending(*webdataset.SUFFIXES)),
    "tfrecord": Format(_tfrecord, (*_ending(*filter(None, tfrecord.SUFFIXES)), "*.tfrecord-*", "*-of-?????")),
    "parquet": Format(ds.ParquetDataset, _ending(".parquet", ".pq")),
    "mnist": Format(ds.MnistDataset, ("*-images?idx3-ubyte*",)),
    "cifar10": Format(ds.Cifar10Dataset, ("data_batch_?.bin", "test_batch.bin", "cifar-10-batches-bin")),
    "cifar100": Format(ds.Cifar100Dataset, ("train.bin", "test.bin", "cifar-100-binary")),
    "manifest": Format(ds.ManifestDataset, ("*.manifest",), False),
    "npy": Format(ds.NpyDataset, ("*.npy",), False),
    "csv": Format(ds.CSVDataset, ("*.csv",), False),
    "text": Format(ds.TextFileDataset, ("*.txt",), False),
    "folder": Format(ds.ImageFolderDataset, ()),
}


def add_path(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a folder, file, glob, brace range or URL")
    parser.add_argument("--format", choices=FORMATS, help="where the names do not tell")


def format_of(options: argparse.Namespace) -> str:
    if options.format:
        return options.format
    path = os.path.expanduser(public(options.path))
    is_folder = os.path.isdir(path)
    names = os.listdir(path) if is_folder else glob.glob(path) or [path]
    names = [name.lower() for name in map(os.path.basename, names) if not paths.is_hidden_name(name)]
    for name, known in FORMATS.items():
        if (known.fills_folder or not is_folder) and any(fnmatch.filter(names, pattern) for pattern in known.patterns):
            return name
    if is_folder or not ("://" in path or glob.glob(path)):
        return "folder"  # which says what is wrong with a path that leads nowhere
    raise ValueError(f"The name of {os.path.basename(path)} tells no format. Give --format.")


def open_dataset(options: argparse.Namespace, shuffle: bool = False) -> ds.Dataset:
    return FORMATS[format_of(options)].open(options.path, shuffle=shuffle)


def open_for_checking(options: argparse.Namespace) -> ds.Dataset:
    """Where labels do not matter, the folders in a folder of images need not be classes."""
    if format_of(options) != "folder":
        return open_dataset(options)
    root = Path(paths.folder("ImageFolderDataset", "dataset_dir", options.path))
    folders = [entry.name for entry in root.iterdir() if entry.is_dir() and not paths.is_hidden_name(entry.name)]
    return ds.ImageFolderDataset(root, shuffle=False, class_indexing=dict.fromkeys(folders, 0))


def read_through(dataset: ds.Dataset, title: str | None, names: Sequence[str] | None = None) -> Iterator[Chunk]:
    """Every row, the failed ones too, with a progress bar."""
    total = None if dataset.step.reads_a_stream else len(dataset)
    with progress(title or "Reading", total, "rows") as bar:
        for chunk in queries.chunks(
            dataset.step, Request.of(dataset.step, 0, Position(0)), names or dataset.get_col_names()
        ):
            bar.update(len(chunk))
            yield chunk


def image_columns(dataset: ds.Dataset) -> list[str]:
    """The columns of encoded images, known by their name or by their first rows."""
    found: set[str] = set()
    for chunk in read_through(dataset.take(_ROWS_TO_RECOGNISE_IMAGES), None):
        for name, column in chunk.without_failures().columns.items():
            if len(column) and (files := as_files(column)) and (_named_as_image(name) or len(headers_of(files))):
                found.add(name)
        if not chunk.columns:  # nothing could be read, so only the names tell
            found.update(filter(_named_as_image, dataset.get_col_names()))
    return [name for name in dataset.get_col_names() if name in found]


def _named_as_image(column: str) -> bool:
    return column.rpartition(".")[2] in ("image", "image/encoded", *IMAGE_EXTENSIONS)


def as_files(column: Column) -> Column | None:
    if column.dtype == object and all(isinstance(row, bytes) for row in column.rows()):
        return Column.from_rows([np.frombuffer(row, np.uint8) for row in column.rows()])
    return column if column.dtype == np.uint8 and column.rank == 1 else None


def headers_of(files: Column) -> np.ndarray:
    """The headers of the rows that have one."""
    try:
        return read_headers(files)
    except BadRows as bad:
        return read_headers(files.take(np.setdiff1d(np.arange(len(files)), list(bad.reasons))))
