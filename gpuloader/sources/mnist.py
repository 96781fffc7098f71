"""MNIST, Fashion-MNIST and their look-alikes."""

import os

import numpy as np

from gpuloader.core import checks
from gpuloader.core.errors import DataError
from gpuloader.formats.idx import read_idx
from gpuloader.sources import classic
from gpuloader.storage import paths
from gpuloader.storage.download import Published, fetch_file, turn

_STEMS = {
    "train": ("train-images-idx3-ubyte", "train-labels-idx1-ubyte"),
    "test": ("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"),
}
_FASHION_CLASSES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"


def _published(home: str, *checksums: str) -> dict[str, Published]:
    stems = _STEMS["train"] + _STEMS["test"]
    return {stem: Published(f"{home}/{stem}.gz", md5) for stem, md5 in zip(stems, checksums, strict=True)}


DOWNLOADS = {
    "MNIST": _published(
        "https://ossci-datasets.s3.amazonaws.com/mnist",  # the copy that torchvision reads first
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    ),
    "FashionMNIST": _published(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    ),
}


class MnistSource(classic.ClassicSource):
    """`train-*` and `t10k-*` idx files, plain or gzipped. With both, the test rows come first, as in MindSpore."""

    def __init__(
        self, dataset_dir: paths.Path, usage: str | None = None, *, fashion: bool = False, download: bool = False
    ) -> None:
        name, owner = ("FashionMNIST", "FashionMnistDataset") if fashion else ("MNIST", "MnistDataset")
        splits = classic.splits(owner, usage, ("test", "train"))
        if checks.flag(owner, "download", download):
            _download(owner, name, paths.absolute(owner, "dataset_dir", dataset_dir), splits)
        folder = _data_folder(classic.folder(owner, dataset_dir), name)

        pairs = [pair for split in splits if (pair := _read_split(owner, folder, split))]
        if not pairs:
            raise DataError(
                f"{owner}: expected {' and '.join(_STEMS[splits[-1]])} (plain or .gz) in {paths.printable(folder)}, "
                f"but it holds {paths.contents(folder)}. Check the path and usage, or pass download=True."
            )
        files, images, labels = zip(*pairs, strict=True)
        if images[0].shape[1:] != images[-1].shape[1:]:
            raise DataError(
                f"{owner}: {files[0]} has images of {images[0].shape[1:]} pixels, but {files[1]} of "
                f"{images[1].shape[1:]}. Read them apart, with usage='train' and usage='test'."
            )
        columns = {
            "image": np.concatenate([part[..., None] for part in images]),
            "label": np.concatenate(labels, dtype=np.uint32),
        }
        super().__init__(
            f"{name} in {paths.printable(folder)}", list(zip(files, map(len, images), strict=True)), columns
        )
        if fashion:
            self.class_indexing = {title: label for label, title in enumerate(_FASHION_CLASSES.split(","))}


def _find(folder: str, stem: str) -> str | None:
    spellings = [spelling + ending for ending in ("", ".gz") for spelling in (stem, stem.replace("-idx", ".idx"))]
    return next(filter(os.path.isfile, (os.path.join(folder, spelling) for spelling in spellings)), None)


def _data_folder(root: str, name: str) -> str:
    """The root itself, or where torchvision puts the files below it."""
    for folder in (root, os.path.join(root, name, "raw"), os.path.join(root, "raw")):
        if any(_find(folder, stem) for stem in DOWNLOADS[name]):
            return folder
    return root


def _read_split(owner: str, folder: str, split: str) -> tuple[str, np.ndarray, np.ndarray] | None:
    image_file, label_file = (_find(folder, stem) for stem in _STEMS[split])
    if not image_file and not label_file:
        return None
    if not image_file or not label_file:
        raise DataError(
            f"{owner}: found {image_file or label_file}, but no {_STEMS[split][bool(image_file)]} (plain or .gz) "
            "beside it. Add that file, or pass download=True."
        )
    images, labels = _read(owner, image_file, 3), _read(owner, label_file, 1)
    if len(images) != len(labels):
        raise DataError(
            f"{owner}: {image_file} has {len(images):,} images, but {label_file} has {len(labels):,} labels. "
            "Use files that belong together."
        )
    return image_file, images, labels


def _read(owner: str, path: str, rank: int) -> np.ndarray:
    with open(paths.file(owner, "the file", path), "rb") as file:
        try:
            return read_idx(file, rank)
        except DataError as error:
            raise DataError(
                f"{owner}: cannot read {paths.printable(path)}: {error}. "
                "Replace it, or delete it and pass download=True."
            ) from error


def _download(owner: str, name: str, root: str, splits: tuple[str, ...]) -> None:
    with turn(owner, root):
        folder = _data_folder(root, name)
        present = {stem: path for stem in DOWNLOADS[name] if (path := _find(folder, stem))}
        # The two sets have the same file names, so in a shared folder one would pass for the other.
        (other,) = DOWNLOADS.keys() - {name}
        if any("labels" in stem and DOWNLOADS[other][stem].is_at(path) for stem, path in present.items()):
            raise DataError(f"{owner}: {paths.printable(folder)} holds {other}. Give {name} a folder of its own.")
        for stem in (stem for split in splits for stem in _STEMS[split] if stem not in present):
            fetch_file(DOWNLOADS[name][stem], folder)
