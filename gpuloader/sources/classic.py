"""What MNIST and CIFAR share: train and test files, read whole into memory."""

import os
from collections.abc import Sequence

import numpy as np

from gpuloader.core import checks
from gpuloader.sources.arrays import ArraySource
from gpuloader.storage import paths


def splits(owner: str, usage: str | None, both: tuple[str, str]) -> tuple[str, ...]:
    """The splits that `usage` asks for; `both` is their order when it asks for all."""
    if usage is not None:
        checks.one_of(owner, "usage", usage, ("train", "test", "all"))
    return both if usage is None or usage == "all" else (usage,)


def folder(owner: str, dataset_dir: paths.Path) -> str:
    path = paths.absolute(owner, "dataset_dir", dataset_dir)
    if not os.path.exists(path):
        raise ValueError(
            f"{owner}: dataset_dir {paths.printable(path)} does not exist. Check the path, or pass download=True."
        )
    return paths.folder(owner, "dataset_dir", path)


class ClassicSource(ArraySource):
    """Column "image" is uint8 HWC, and the labels are uint32."""

    def __init__(self, title: str, files: Sequence[tuple[str, int]], columns: dict[str, np.ndarray]) -> None:
        """`files` are the paths with their row counts. The arrays become this source's own."""
        for array in columns.values():
            array.flags.writeable = False
        super().__init__(columns)
        self.label_columns = self.columns[1:]
        self._title, self._files = title, files

    def __repr__(self) -> str:
        return self._title

    def describe(self, index: int) -> str:
        for path, rows in self._files:
            if index < rows:
                return f"record {index} of {paths.printable(path)}"
            index -= rows
        raise IndexError(index)
