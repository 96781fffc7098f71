"""Walking a folder of class folders, and telling later whether the walk would still give the same files.

Adding, removing or renaming a file changes its folder's times, so a saved listing is checked with one `stat` for
each folder. Overwriting a file does not, and need not: `files.FileList` notices when it reads.
"""

import ctypes
import json
import operator
import os
import re
from collections import Counter
from collections.abc import Collection
from typing import Any, Protocol

import numpy as np

from gpuloader.core.column import Column, Staging
from gpuloader.core.errors import DataError
from gpuloader.core.progress import progress
from gpuloader.formats.image import IMAGE_EXTENSIONS
from gpuloader.storage import index_cache, paths
from gpuloader.storage.files import FileList, Names, pack_names, unpack_names
from gpuloader.storage.index_cache import Index, notes_in, pack_notes

_FUSE_MAGIC = 0x65735546
EXAMPLES = 5
_FILES_PER_PROGRESS_STEP = 4096
FILE_ENDING = re.compile(r"\.[a-z]\w{0,3}$", re.IGNORECASE)  # a link without one is taken for a folder


class Readable(Protocol):
    sizes: np.ndarray

    def read(self, indices: np.ndarray, staging: Staging) -> Column: ...


class Listing:
    """What `index_of` made. `files` are by class, then folder, then name, each in byte order."""

    def __init__(self, root: str, files: Readable, index: Index) -> None:
        self.root, self.files, self.index, notes = root, files, index, notes_in(index)
        self.folders = unpack_names(index["folders"])  # those that hold files, relative to the root
        self.classes = unpack_names(index["classes"])  # every class folder that was walked, in byte order
        self.left_out: Counter[str] = Counter(notes["left_out"])  # how many other files there are, by the reason
        self.examples: list[str] = notes["examples"]  # a few of those
        self._lost_folders: list[str] = notes["lost_folders"]  # links that cannot be followed
        # In an archive, what the root and the folders in it hold besides samples.
        self.archived: dict[str, list[str]] | None = notes.get("entries")

    def whole(self, owner: str, classes: Collection[str] | None = None) -> "Listing":
        """Itself, unless a folder is lost. Its rows would be missing, and later classes would take other labels."""
        if lost := [link for link in self._lost_folders if classes is None or link.partition("/")[0] in classes]:
            way_out = "Restore what they lead to" if self.archived is None else "Pack the folders, as `tar -h` does"
            raise DataError(
                f"{owner}: in {paths.printable(self.root)}, the links {paths.some(sorted(lost))} cannot be followed, "
                f"so their images would be missing. {way_out}, or remove them."
            )
        return self

    def names(self, indices: np.ndarray | None = None) -> list[str]:
        """These files' paths from the root, or all."""
        return names_in(self.index, self.folders, indices)

    def entries(self, folder: str = "") -> list[str]:
        """What the root or a folder in it holds."""
        return os.listdir(os.path.join(self.root, folder)) if self.archived is None else self.archived.get(folder, [])


def names_in(index: Index, folders: list[str], indices: np.ndarray | None = None) -> list[str]:
    own = Names(index["names"], index["name_bounds"])
    rows, names = (np.arange(len(own)), unpack_names(own.data)) if indices is None else (indices, own.take(indices))
    used, folder_of = np.unique(index["first_files"].searchsorted(rows, "right") - 1, return_inverse=True)
    starts = np.array(list(map(folders.__getitem__, used.tolist())), object)
    starts[starts != ""] += "/"
    return list(map(operator.add, starts[folder_of], names))


def packed(names: list[bytes]) -> tuple[int, bytes]:
    """How many files a folder has, and their names in order."""
    return len(names), b"\0".join(sorted(names)) + b"\0"


def index_of(classes: list[str], files: dict[str, tuple[int, bytes]], notes: dict[str, Any]) -> Index:
    """`files` has what `packed` made of each folder, and is emptied."""
    folders = sorted(files, key=lambda folder: os.fsencode(folder).split(b"/"))
    counts = [files[folder][0] for folder in folders]
    names = Names.of(np.frombuffer(bytearray().join(files.pop(folder)[1] for folder in folders), np.uint8))
    return {
        "classes": pack_names(classes),
        "folders": pack_names(folders),
        "first_files": np.cumsum([0, *counts]),
        "names": names.data,
        "name_bounds": names.bounds,
        **pack_notes(**notes),
    }


def list_folder(
    root: str, extensions: tuple[str, ...], classes: Collection[str] | None, loose: bool = False
) -> Listing:
    """The files below `root`'s folders (or just `classes`) whose names, in lower case, have one of `extensions`.

    With `loose`, those in `root` itself too.
    """
    location = json.dumps([os.path.realpath(root), extensions, classes and sorted(classes), loose])
    index = index_cache.cached_index(
        "folder-2",
        location,
        "",
        lambda: _Walk(root, extensions, classes, loose).run(),
        lambda saved: _is_current(root, saved),
    )
    return Listing(root, _file_list(root, index), index)


def list_images(root: str) -> Listing:
    """Every image file in or below a folder."""
    return list_folder(root, tuple(f".{extension}" for extension in IMAGE_EXTENSIONS), None, loose=True)


def _file_list(root: str, index: Index) -> FileList:
    folders = pack_names(os.path.join(root, folder, "") for folder in unpack_names(index["folders"]))
    names = Names(index["names"], index["name_bounds"])
    return FileList(Names.of(folders), index["first_files"], names, index.get("sizes"))


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _version(state: os.stat_result | None) -> str:
    return index_cache.version(state) if state else "missing"


def _is_current(root: str, index: Index) -> bool:
    watched = zip(unpack_names(index["watched"]), unpack_names(index["versions"]), strict=True)
    return all(_version(_stat(os.path.join(root, folder))) == version for folder, version in watched)


def _keeps_folder_times(folder: str) -> bool:
    """Mounted buckets (s3fs, gcsfuse, rclone) make up their folders' times, and all are FUSE file systems."""
    state = (ctypes.c_long * 32)()
    return ctypes.CDLL(None).statfs(os.fsencode(folder), state) == 0 and state[0] != _FUSE_MAGIC


class _Walk:
    def __init__(self, root: str, extensions: tuple[str, ...], wanted: Collection[str] | None, loose: bool) -> None:
        self.root, self.extensions, self.wanted, self.loose = root, extensions, wanted, loose
        self.classes: list[str] = []
        self.names: dict[str, tuple[int, bytes]] = {}  # by folder, `packed`
        self.versions: dict[str, str] = {}
        self.left_out: Counter[str] = Counter()
        self.examples: list[str] = []
        self.lost_folders: list[str] = []

    def run(self) -> Index:
        self._walk()
        notes = {"left_out": self.left_out, "examples": self.examples, "lost_folders": self.lost_folders}
        index = index_of(self.classes, self.names, notes)
        index |= {"watched": pack_names(self.versions), "versions": pack_names(self.versions.values())}
        return index | {"sizes": _file_list(self.root, index).sizes}

    def _walk(self) -> None:
        """Level by level, so that there is one wait for the file clock at each depth, not at each folder."""
        above = [os.path.realpath(self.root)]
        while above[-1] != "/":
            above.append(os.path.dirname(above[-1]))
        outside = {(state.st_dev, state.st_ino) for state in map(_stat, above) if state}
        seen: set[tuple[str, int, int]] = set()
        trusted: dict[int, bool] = {}
        level = [""]
        with progress(f"Listing {paths.printable(self.root)}") as bar:
            while level:
                states = [os.stat(os.path.join(self.root, folder)) for folder in level]
                index_cache.wait_for_next_tick(states)
                below = []
                for folder, state in zip(level, states, strict=True):
                    if state.st_dev not in trusted:
                        trusted[state.st_dev] = _keeps_folder_times(os.path.join(self.root, folder))
                    self.versions[folder] = _version(state) if trusted[state.st_dev] else "unknown"
                    visit = (folder.partition("/")[0], state.st_dev, state.st_ino)
                    if folder and (visit in seen or visit[1:] in outside):
                        self._leave_out(folder, "repeat")
                        continue
                    seen.add(visit)
                    if folder and "/" not in folder:
                        self.classes.append(folder)
                    below += self._scan(folder, bar)
                level = below

    def _scan(self, folder: str, bar: Any) -> list[str]:
        """Note one folder's files, and return its folders."""
        files, folders = [], []
        try:
            with os.scandir(os.path.join(self.root, folder)) as entries:
                for entry in entries:
                    name = entry.name
                    if paths.is_hidden_name(name):
                        continue
                    if entry.is_symlink() and not os.path.exists(entry):
                        self.versions[os.path.join(folder, name)] = _version(None)  # it may come back as a folder
                        if not FILE_ENDING.search(name):
                            self.lost_folders.append(os.path.join(folder, name))
                        is_folder, is_file = False, True  # a lost sample must be named, not passed over
                    else:
                        is_folder, is_file = entry.is_dir(), entry.is_file()
                    if is_folder:
                        if folder or self.wanted is None or name in self.wanted:
                            folders.append(os.path.join(folder, name))
                    elif not (is_file and name.lower().endswith(self.extensions)):
                        self._leave_out(os.path.join(folder, name), "other")
                    elif not (folder or self.loose):
                        self._leave_out(name, "loose")
                    else:
                        files.append(os.fsencode(name))
                        if len(files) % _FILES_PER_PROGRESS_STEP == 0:
                            bar.update(_FILES_PER_PROGRESS_STEP)
        except OSError as error:
            place = paths.printable(os.path.join(self.root, folder))
            raise DataError(
                f"The folder {place} cannot be listed ({error.strerror}). Check its permissions, or move it away."
            ) from error
        bar.update(len(files) % _FILES_PER_PROGRESS_STEP)
        if files:
            self.names[folder] = packed(files)
        return sorted(folders, key=os.fsencode)

    def _leave_out(self, path: str, reason: str) -> None:
        self.left_out[reason] += 1
        if len(self.examples) < EXAMPLES:
            self.examples.append(path)
