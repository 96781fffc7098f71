"""From what a table calls its images to their files: ids have no extension, and tables seldom name the folder."""

import contextlib
import functools
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gpuloader.core.errors import DataError
from gpuloader.formats.image import IMAGE_EXTENSIONS
from gpuloader.sources.image_list.tables import OWNER
from gpuloader.sources.listing import list_images
from gpuloader.storage import paths, splits

Find = Callable[[str], list[str]]  # the files that a name may stand for


def is_image_name(name: str) -> bool:
    return "." in name and name.rpartition(".")[2].lower() in IMAGE_EXTENSIONS


def spelled(value: Any) -> str:
    """A cell as a path, or "" if it can be none."""
    if isinstance(value, str):
        return "" if "\0" in value else value.strip()
    is_whole = (
        isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool) and value % 1 == 0
    )
    return str(int(value)) if is_whole else ""


def _tidy(name: str) -> str:
    """The same for the spellings that Windows and macOS take for one name."""
    stem, dot, extension = unicodedata.normalize("NFC", name).rpartition(".")
    return stem + dot + (extension.lower() if dot and extension.lower() in IMAGE_EXTENSIONS else extension)


class _Files:
    """Paths by their last part: as it is, without its extension, and as a number that has lost its leading zeros."""

    def __init__(self, files: Iterable[str]) -> None:
        self._named: dict[str, list[str]] = defaultdict(list)
        self._numbered: dict[str, list[str]] = defaultdict(list)
        for file in files:
            name = _tidy(file.rpartition("/")[2])
            self._named[name].append(file)
            if is_image_name(name):
                self._named[stem := name.rpartition(".")[0]].append(file)
                if stem.isdecimal() and stem.startswith("0"):
                    self._numbered[stem.lstrip("0") or "0"].append(file)

    def matching(self, name: str) -> list[str]:
        return self._named.get(_tidy(name)) or self._numbered.get(name, [])


class Finder:
    """`bases` are the folders where relative paths may start. With `deep`, the first is also searched below.

    `split` is the kinds of split that the table's name speaks of.
    """

    def __init__(self, bases: Sequence[str], deep: bool, split: frozenset[str] = frozenset()) -> None:
        self.bases, self._deep, self._split = bases, deep, split
        self._folders: dict[str, _Files] = {}

    def place_of(self, names: Sequence[str]) -> tuple[str, Find] | None:
        """The folder where most of these names are found, and how to find any name there."""
        counts = {base: sum(bool(self._in(base, name)) for name in names) for base in self.bases}
        base = max(counts, key=counts.__getitem__)
        if 2 * counts[base] <= len(names) and self._deep and not any(map(os.path.isabs, names)):
            holders = Counter(folder for name in names for folder in self._holders(name))
            if folder := self._best(holders, len(names)):
                base = os.path.join(self.bases[0], folder)
            elif 2 * sum(len(self._below(name)) == 1 for name in names) > len(names):  # as in class folders
                return self.bases[0], self._below
        return (base, functools.partial(self._in, base)) if any(self._in(base, name) for name in names) else None

    def has(self, name: str) -> bool:
        """Whether a name is that of an image right in one of the bases."""
        return any(is_image_name(file) for base in self.bases for file in self._in(base, name))

    def _in(self, base: str, name: str) -> list[str]:
        if is_image_name(name) and os.path.isfile(os.path.join(base, name)):
            return [name]
        folder, slash, own = os.path.expanduser(name.removeprefix("file://").replace("\\", "/")).rpartition("/")
        if (path := os.path.join(base, folder + slash)) not in self._folders:
            found = []
            with contextlib.suppress(OSError), os.scandir(path) as entries:
                found = [entry.name for entry in entries if entry.is_file()]
            self._folders[path] = _Files(found)
        return [folder + slash + file for file in self._folders[path].matching(own)]

    @functools.cached_property
    def _all(self) -> _Files:
        return _Files(list_images(self.bases[0]).names())

    def _below(self, name: str) -> list[str]:
        """The files anywhere below whose paths end as this one does. Those of the table's own split come alone."""
        folder, _, own = os.path.normpath(name.replace("\\", "/")).rpartition("/")
        files = [
            file for file in self._all.matching(own) if f"/{os.path.dirname(file)}".endswith(folder and f"/{folder}")
        ]
        return [file for file in files if splits.mentioned(os.path.dirname(file)) & self._split] or files

    def _holders(self, name: str) -> set[str]:
        depth = os.path.normpath(name.replace("\\", "/")).count("/") + 1
        return {"/".join(file.split("/")[:-depth]) for file in self._below(name)}

    def _best(self, holders: Counter[str], names: int) -> str | None:
        """The one folder that has most of the names, unless the folders beside it share them out, as classes do."""
        most = max(holders.values(), default=0)
        best = sorted(folder for folder, count in holders.items() if count == most)
        if 2 * most <= names:
            return None
        if len(best) > 1:
            raise DataError(
                f"{OWNER}: the listed images are in several folders of {paths.printable(self.bases[0])}: "
                f"{paths.some(best)}. Pass the right one as root."
            )
        is_one_of_classes = (
            holders.total() <= names
            and len(holders) > 1
            and not splits.mentioned(best[0]) - splits.mentioned(os.path.dirname(best[0]))
        )
        return None if is_one_of_classes else best[0]
