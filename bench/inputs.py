"""Plain readers of the benchmark's files, for the reference and for peers that have no reader of their own."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

JPEGS = (".jpg", ".jpeg")
_RECORD_HEAD = struct.Struct("<IIIfQQ")  # magic, length, flag, label and two ids


def listing(folder: str | Path, endings: tuple[str, ...] = (*JPEGS, ".png", ".webp")) -> tuple[list[str], list[int]]:
    """The images in a folder's class folders, and their labels."""
    classes = sorted(entry.path for entry in os.scandir(folder) if entry.is_dir() and entry.name[0] != ".")
    found = [
        (os.path.join(place, name), label)
        for label, place in enumerate(classes)
        for name in sorted(os.listdir(place))
        if name.lower().endswith(endings) and name[0] != "."
    ]
    return [path for path, _ in found], [label for _, label in found]


def arrays(recipe: str, folder: str) -> tuple[np.ndarray, np.ndarray]:
    """HWC images and labels of the "cifar", "mnist" or "patches" data."""
    place = Path(folder)
    if recipe == "cifar":
        rows = np.concatenate([np.fromfile(path, np.uint8) for path in sorted(place.glob("*.bin"))]).reshape(-1, 3073)
        return rows[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1).copy(), rows[:, 0].astype(np.int64)
    if recipe == "mnist":
        images = np.fromfile(place / "train-images-idx3-ubyte", np.uint8, offset=16).reshape(-1, 28, 28, 1)
        return images, np.fromfile(place / "train-labels-idx1-ubyte", np.uint8, offset=8).astype(np.int64)
    return np.load(place / "images.npy"), np.load(place / "labels.npy")


def shuffled_batches(rows: int, batch_size: int) -> Iterator[np.ndarray]:
    """Row numbers, epoch after epoch, in whole batches."""
    rng = np.random.default_rng(0)
    while True:
        yield from rng.permutation(rows)[: rows - rows % batch_size].reshape(-1, batch_size)


class Vectors:
    """The user's class of the python workload."""

    def __init__(self, folder: str) -> None:
        self._vectors, self._labels = np.load(f"{folder}/vectors.npy"), np.load(f"{folder}/labels.npy").tolist()

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        return self._vectors[index], self._labels[index]


class Records:
    """The JPEGs and labels of a .rec file whose records have one part each."""

    def __init__(self, folder: str) -> None:
        self._bytes = np.memmap(f"{folder}/images.rec", np.uint8, "c").view(np.ndarray)
        self._starts = np.loadtxt(f"{folder}/images.idx", np.int64)[:, 1].tolist()

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        start = self._starts[index]
        _, length, _, label, _, _ = _RECORD_HEAD.unpack_from(self._bytes.data, start)
        return self._bytes[start + _RECORD_HEAD.size : start + 8 + length], int(label)
