"""A folder, or a zip or tar archive, with one folder of images for each class."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpuloader.core.column import Column, Staging
from gpuloader.core.errors import DataError
from gpuloader.formats.image import IMAGE_EXTENSIONS
from gpuloader.sources import archive, arrangement, decrypting, labels
from gpuloader.sources.base import IndexedSource, checksum
from gpuloader.sources.listing import Listing, Readable, list_folder
from gpuloader.storage import paths
from gpuloader.storage.files import FileList

_OWNER = "ImageFolderDataset"
_LEFT_OUT = {
    "other": "without one of the extensions {extensions}",
    "loose": "outside the class folders",
    "repeat": "linking to a folder that is already listed or above the dataset",
}


class FolderSource(IndexedSource):
    """`dataset_dir/class/.../file`. Column "image" is the file's bytes, and "label" is int32."""

    columns = ("image", "label")
    label_columns = ("label",)
    class_indexing: dict[str, int]

    def __init__(
        self,
        dataset_dir: paths.Path,
        extensions: Sequence[str] | None = None,
        class_indexing: Mapping[str, int] | None = None,
        decrypt: decrypting.Decrypt = None,
    ) -> None:
        root = paths.absolute(_OWNER, "dataset_dir", dataset_dir)
        endings, chosen = _endings(extensions), labels.checked(_OWNER, class_indexing)
        if packed := archive.archive_of(root):
            listing = archive.list_archive(_OWNER, packed, root, endings, chosen)
        else:
            listing = list_folder(paths.folder(_OWNER, "dataset_dir", root), endings, chosen)
        _check_layout(listing.whole(_OWNER, chosen), endings, chosen is not None)
        self.root, self.files, self._listing = listing.root, listing.files, listing
        self._images: Readable | decrypting.Decrypted = listing.files
        if decrypt is not None:
            if not isinstance(listing.files, FileList):
                raise ValueError(f"{_OWNER}: decrypt opens files by their paths. Unpack {paths.printable(root)} first.")
            self._images, self.runs_user_code = decrypting.Decrypted(_OWNER, listing.files, decrypt), True
        self.class_indexing = labels.number(_OWNER, self.root, listing.classes, chosen)
        folder_labels = [self.class_indexing[folder.partition("/")[0]] for folder in listing.folders]
        self.labels = np.repeat(np.array(folder_labels, np.int32), np.diff(listing.index["first_files"]))
        self.labels.flags.writeable = False
        if listing.left_out:
            warnings.warn(f"{_OWNER}: in {paths.printable(self.root)}, {_left_out(listing, endings)}.", stacklevel=1)

    def __repr__(self) -> str:
        return f"image folder {paths.printable(self.root)}"

    def __len__(self) -> int:
        return len(self.labels)

    def paths(self) -> list[str]:
        """Each row's absolute path."""
        return [os.path.join(self.root, name) for name in self._listing.names()]

    def fingerprint(self) -> str:
        parts = (self._listing.index[name] for name in ("folders", "first_files", "names"))
        return f"folder:{len(self)}:{checksum(*parts, self.labels)}"

    def describe(self, index: int) -> str:
        return paths.printable(os.path.join(self.root, *self.names(np.array([index]))))

    def names(self, indices: np.ndarray) -> list[str]:
        return self._listing.names(indices)

    def read(self, indices: np.ndarray, staging: Staging) -> dict[str, Column]:
        return {"image": self._images.read(indices, staging), "label": Column.from_array(self.labels[indices])}

    def read_column(self, name: str) -> Column | None:
        return Column.from_array(self.labels) if name == "label" else None


def _endings(extensions: Any) -> tuple[str, ...]:
    listed = [extensions] if isinstance(extensions, str) else [] if extensions is None else extensions
    if not isinstance(listed, list | tuple | set | frozenset) or not all(isinstance(item, str) for item in listed):
        raise TypeError(f"{_OWNER}: extensions must be a list such as ['.jpg', '.png'], not {extensions!r}.")
    bare = {item.lower().lstrip("*.") for item in listed or IMAGE_EXTENSIONS}
    return tuple(sorted(item and f".{item}" for item in bare))


def _left_out(listing: Listing, endings: tuple[str, ...]) -> str:
    counts = [f"{count:,} {_LEFT_OUT[reason]}" for reason, count in sorted(listing.left_out.items())]
    reasons = "; ".join(counts).format(extensions=" ".join(endings))
    return f"files were left out: {reasons} (such as {paths.some(listing.examples)})"


def _check_layout(listing: Listing, endings: tuple[str, ...], classes_chosen: bool) -> None:
    place = paths.printable(listing.root)
    if not len(listing.files.sizes):
        if classes_chosen and not listing.classes:
            way_out = "No folder has a name in class_indexing; check its spelling and case."
        elif listing.left_out["loose"]:
            way_out = "Pass the folder above this one. Images without a folder for each class need ImageListDataset."
        elif listing.left_out["other"]:
            way_out = "Pass a zip or tar archive by its own path, or name other kinds of file with extensions=[...]."
        else:
            way_out = "Check the path."
        held = paths.contents(listing.root) if listing.archived is None else paths.some(sorted(listing.entries()), 8)
        left_out = f", and {_left_out(listing, endings)}" if listing.left_out else ""
        raise DataError(
            f"{_OWNER}: found no images in class folders, such as {os.path.join(place, 'cat/1.jpg')}. "
            f"The folder holds {held}{left_out}. {way_out}"
        )
    if not classes_chosen and (objection := arrangement.objection(listing)):
        raise DataError(f"{_OWNER}: {objection}. If the folders are the classes, name them in class_indexing.")
