"""Datasets of (image, label), where the image is uint8 HWC. `transform` is called as `transform(image, label)`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.random import Draws
from gpuloader.doors.recipe import Recipe
from gpuloader.doors.tables import ArrayTable, FileTable, with_asnumpy
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import Primitive
from gpuloader.gluon.data.dataset import BuiltinDataset
from gpuloader.ops.decode import Decode
from gpuloader.ops.values import TypeCast
from gpuloader.sources.cifar import CifarSource
from gpuloader.sources.classic import ClassicSource
from gpuloader.sources.folder import FolderSource
from gpuloader.sources.mnist import MnistSource
from gpuloader.sources.records import recordio
from gpuloader.storage import shards
from gpuloader.storage.paths import Path

Transform = Callable[..., Any] | None


class _Classic(BuiltinDataset):
    """Held in memory, with `np.int32` labels. Files that are missing from `root` are downloaded."""

    def __init__(self, source: ClassicSource, label_column: str, transform: Transform) -> None:
        images, labels = source.read_column("image"), source.read_column(label_column)
        assert images is not None and images.shape is not None and labels is not None
        self._data, self._label = images.host.reshape(len(images), *images.shape), labels.host.astype(np.int32)
        super().__init__(Recipe(ArrayTable((self._data, self._label), labelled=True)), transform)


def _folder(root: Path | None, name: str) -> Path:
    """By default where MXNet keeps it, so that nothing is fetched twice."""
    home = os.environ.get("MXNET_HOME", "~/.mxnet")
    return os.path.expanduser(os.path.join(home, "datasets", name) if root is None else root)


def _usage(owner: str, train: bool) -> str:
    return "train" if checks.flag(owner, "train", train) else "test"


class MNIST(_Classic):
    """Digits of shape (28, 28, 1), from idx files, plain or gzipped."""

    def __init__(self, root: Path | None = None, train: bool = True, transform: Transform = None) -> None:
        source = MnistSource(_folder(root, "mnist"), _usage("MNIST", train), download=True)
        super().__init__(source, "label", transform)


class FashionMNIST(_Classic):
    """Clothes of shape (28, 28, 1), from idx files, plain or gzipped."""

    def __init__(self, root: Path | None = None, train: bool = True, transform: Transform = None) -> None:
        source = MnistSource(_folder(root, "fashion-mnist"), _usage("FashionMNIST", train), fashion=True, download=True)
        super().__init__(source, "label", transform)


class CIFAR10(_Classic):
    """Pictures of shape (32, 32, 3), from the binary files."""

    def __init__(self, root: Path | None = None, train: bool = True, transform: Transform = None) -> None:
        source = CifarSource(_folder(root, "cifar10"), _usage("CIFAR10", train), download=True)
        super().__init__(source, "label", transform)


class CIFAR100(_Classic):
    """Pictures of shape (32, 32, 3). As in Gluon, the labels are the 20 coarse classes unless `fine_label`."""

    def __init__(
        self, root: Path | None = None, fine_label: bool = False, train: bool = True, transform: Transform = None
    ) -> None:
        column = "fine_label" if checks.flag("CIFAR100", "fine_label", fine_label) else "coarse_label"
        source = CifarSource(_folder(root, "cifar100"), _usage("CIFAR100", train), classes=100, download=True)
        super().__init__(source, column, transform)


def _decode(owner: str, flag: int) -> Decode:
    checks.one_of(owner, "flag", flag, (0, 1))
    return Decode(mode="rgb" if flag else "grey")


def _image_item(image: np.ndarray, label: np.ndarray) -> tuple[Any, Any]:
    return with_asnumpy(image), with_asnumpy(label) if label.ndim else label.item()


@dataclass(frozen=True)
class WidenScalars(TypeCast):
    """A lone label is a Python number in Gluon, so it batches as 64 bits. Vectors stay as they are stored."""

    def lower(self, images: Draft, draws: Draws) -> list[Primitive]:
        return [] if images.rank or images.dtype.itemsize == 8 else super().lower(images, draws)


class ImageFolderDataset(BuiltinDataset):
    """A folder of JPEG and PNG files for each class: RGB, or one grey channel with `flag=0`. Labels are `int`.

    `synsets` lists the classes in the order of their labels.
    """

    def __init__(self, root: Path, flag: int = 1, transform: Transform = None) -> None:
        ops = (_decode("ImageFolderDataset", flag),)
        self._source = FolderSource(os.path.expanduser(root), (".jpg", ".jpeg", ".png"))
        self.synsets = sorted(self._source.class_indexing, key=self._source.class_indexing.__getitem__)
        super().__init__(Recipe(FileTable(self._source, _image_item, WidenScalars(np.int64), ops=ops)), transform)

    @property
    def items(self) -> list[tuple[str, int]]:
        """Each image's path and label. To choose among them, use `sample`: changing this list changes nothing."""
        return self._items

    @cached_property
    def _items(self) -> list[tuple[str, int]]:
        return list(zip(self._source.paths(), self._source.labels.tolist(), strict=True))


class ImageRecordDataset(BuiltinDataset):
    """The images of a `.rec` file: RGB, or one grey channel with `flag=0`. A label is a `float` or a float32 vector."""

    def __init__(self, filename: Path, flag: int = 1, transform: Transform = None) -> None:
        self.filename, ops = filename, (_decode("ImageRecordDataset", flag),)
        source = recordio.ImageRecordSource(shards.find("ImageRecordDataset", "filename", filename, recordio.SUFFIXES))
        super().__init__(Recipe(FileTable(source, _image_item, WidenScalars(np.float64), ops=ops)), transform)
