"""The binary versions of CIFAR-10 and CIFAR-100."""

import os
import re
import warnings
from typing import NamedTuple

import numpy as np

from gpuloader.core import checks
from gpuloader.core.errors import DataError
from gpuloader.sources import classic, lines
from gpuloader.storage import paths
from gpuloader.storage.download import Published, fetch_archive, turn

_IMAGE_BYTES = 3 * 32 * 32
_FULL_BATCH_ROWS, _FULL_BATCHES = 10_000, 5
_PICKLES = re.compile(r"data_batch_\d|test_batch|batches\.meta|meta|cifar-10-batches-py|cifar-100?-python(\.tar\.gz)?")

DOWNLOADS = {
    10: Published("https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz", "c32a1d4ab5d03f1284b67883e8d87530"),
    100: Published("https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz", "03b5dce01913d631647c71ecec9e9cb8"),
}


class _Layout(NamedTuple):
    owner: str
    folder: str  # that the archive unpacks to
    patterns: dict[str, str]  # of each split's file names
    examples: dict[str, str]
    labels: dict[str, int]  # each column's number of classes
    names_file: str  # of the last column's classes


_LAYOUTS = {
    10: _Layout(
        "Cifar10Dataset",
        "cifar-10-batches-bin",
        {"train": r"data_batch(_\d+)?\.bin", "test": r"test_batch(_\d+)?\.bin"},
        {"train": "data_batch_1.bin", "test": "test_batch.bin"},
        {"label": 10},
        "batches.meta.txt",
    ),
    100: _Layout(
        "Cifar100Dataset",
        "cifar-100-binary",
        {"train": r"train(_?\d+)?\.bin", "test": r"test(_?\d+)?\.bin"},
        {"train": "train.bin", "test": "test.bin"},
        {"coarse_label": 20, "fine_label": 100},
        "fine_label_names.txt",
    ),
}


class CifarSource(classic.ClassicSource):
    """Records of a label (coarse, then fine, for CIFAR-100) and the red, green and blue 32x32 planes.

    `class_indexing` is for the fine labels, if their file of names is there.
    """

    def __init__(
        self, dataset_dir: paths.Path, usage: str | None = None, *, classes: int = 10, download: bool = False
    ) -> None:
        checks.one_of("CifarSource", "classes", classes, _LAYOUTS)
        layout = _LAYOUTS[classes]
        owner = layout.owner
        splits = classic.splits(owner, usage, ("train", "test"))
        if checks.flag(owner, "download", download):
            root = paths.absolute(owner, "dataset_dir", dataset_dir)
            with turn(owner, root):
                if not all(_find(root, layout, split) for split in splits):
                    fetch_archive(DOWNLOADS[classes], root, layout.folder)
        root = classic.folder(owner, dataset_dir)
        files = [(path, _count_rows(path, layout)) for split in splits for path in _find(root, layout, split)]
        if not files:
            raise DataError(_nothing_found(root, layout, splits[0], DOWNLOADS[classes]))
        super().__init__(f"CIFAR-{classes} in {paths.printable(root)}", files, _read(files, layout))

        full = [path for path, rows in files if rows == _FULL_BATCH_ROWS and "data_batch" in os.path.basename(path)]
        if 0 < len(full) < _FULL_BATCHES:
            warnings.warn(f"{owner}: {paths.printable(root)} has {len(full)} of the 5 whole train files.", stacklevel=1)
        folders = [*(os.path.dirname(path) for path, _ in files), *_folders(root)]
        if names := _class_names(folders, layout, classes):
            self.class_indexing = {name: label for label, name in enumerate(names)}


def _folders(root: str) -> list[str]:
    below = [os.path.join(root, name) for name in sorted(os.listdir(root)) if not paths.is_hidden(name)]
    return [root, *(path for path in below if os.path.isdir(path) and os.access(path, os.R_OK))]


def _find(root: str, layout: _Layout, split: str) -> list[str]:
    """A split's files, from the root or else from the one folder in it that has them."""
    found = {}
    for folder in _folders(root):
        names = [name for name in os.listdir(folder) if re.fullmatch(layout.patterns[split], name, re.IGNORECASE)]
        if names:
            found[folder] = [os.path.join(folder, name) for name in sorted(names, key=lambda name: (len(name), name))]
    if len(found) > 1 and root not in found:
        raise DataError(f"{layout.owner}: there are {split} files in each of {paths.some(found)}. Pass one of those.")
    return next(iter(found.values()), [])


def _nothing_found(root: str, layout: _Layout, split: str, published: Published) -> str:
    way_out = "Check the path and usage, or pass download=True."
    if any(_PICKLES.fullmatch(name) for name in os.listdir(root)):
        way_out = (
            "That is the Python version, whose pickles can run code and are not read. "
            f"Pass download=True, or unpack the binary version there: {published.url}"
        )
    elif os.path.exists(os.path.join(root, published.name)):
        way_out = f"Unpack {published.name}, or pass download=True, which does so."
    return (
        f"{layout.owner}: expected files such as {layout.examples[split]} in {paths.printable(root)} or one folder "
        f"down, but it holds {paths.contents(root)}. {way_out}"
    )


def _count_rows(path: str, layout: _Layout) -> int:
    size, record_bytes = os.path.getsize(paths.file(layout.owner, "the file", path)), len(layout.labels) + _IMAGE_BYTES
    if not size or size % record_bytes:
        raise DataError(
            f"{layout.owner}: {paths.printable(path)} has {size:,} bytes, but must hold one or more whole records of "
            f"{record_bytes:,}. It is cut short or in another format; replace it with the binary version's file."
        )
    return size // record_bytes


def _read(files: list[tuple[str, int]], layout: _Layout) -> dict[str, np.ndarray]:
    total, start = sum(rows for _, rows in files), 0
    columns: dict[str, np.ndarray] = {"image": np.empty((total, 32, 32, 3), np.uint8)}
    columns |= {name: np.empty(total, np.uint32) for name in layout.labels}
    for path, rows in files:
        records = np.fromfile(path, np.uint8).reshape(rows, -1)
        planes = records[:, -_IMAGE_BYTES:].reshape(rows, 3, 32, 32)
        for channel in range(3):  # a whole transpose would have an inner loop of three bytes
            columns["image"][start : start + rows, :, :, channel] = planes[:, channel]
        for labels, (name, classes) in zip(records.T, layout.labels.items(), strict=False):
            if labels.max() >= classes:
                row = int(np.argmax(labels >= classes))
                raise DataError(
                    f"{layout.owner}: record {row} of {paths.printable(path)} has the {name} {labels[row]}, but there "
                    f"are {classes} classes. It is damaged or in another format; replace it."
                )
            columns[name][start : start + rows] = labels
        start += rows
    return columns


def _class_names(folders: list[str], layout: _Layout, classes: int) -> list[str] | None:
    path = next(filter(os.path.isfile, (os.path.join(folder, layout.names_file) for folder in folders)), None)
    if path is None:
        return None
    names = [line.strip() for line in lines.read_lines(layout.owner, path) if line.strip()]
    if len(set(names)) < len(names) or len(names) > classes:
        raise DataError(
            f"{layout.owner}: {paths.printable(path)} must name each of the {classes} classes on a line, but has "
            f"{len(names)} lines and {len(set(names))} names. Replace or remove it."
        )
    return names
