"""Class folders inside a zip or tar archive, listed as they would be once unpacked, and read in place."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection

import numpy as np

from gpuloader.core.column import Column, Staging
from gpuloader.core.errors import DataError
from gpuloader.core.progress import progress
from gpuloader.core.settings import settings
from gpuloader.formats import archives
from gpuloader.formats.framing import over_limit
from gpuloader.sources import listing
from gpuloader.sources.base import digest, each_row, refuse_damaged
from gpuloader.sources.listing import Listing
from gpuloader.sources.records.indexed import saved_index
from gpuloader.storage import paths
from gpuloader.storage.files import host_bytes, unpack_names
from gpuloader.storage.index_cache import Index, notes_in
from gpuloader.storage.spans import LocalFiles

_ENTRIES_KEPT = 1000  # of each folder near the top, for messages


def archive_of(path: str) -> str | None:
    """The file that an absolute path names, or leads into as data.zip/train does."""
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return path if os.path.isfile(path) else None


class Members:
    """Reads like a `FileList`."""

    def __init__(self, archive: LocalFiles, members: np.ndarray) -> None:
        self._archive, self._members, self.sizes = archive, members, members["size"]

    def read(self, indices: np.ndarray, staging: Staging) -> Column:
        members = self._members[indices]
        methods, starts, stored, sizes = (members[part].copy() for part in ("method", "start", "stored_size", "size"))
        refuse_damaged(
            each_row(sizes == 0, "the file is empty. Restore or remove it.")
            | each_row(
                methods == archives.LINK, "it is a link or no plain file. Pack the file itself, as `tar -h` does."
            )
            | each_row(np.maximum(sizes, stored) > settings.max_record_bytes, over_limit() + ".")
        )
        in_place = archives.DEFLATED not in methods
        memory = staging if in_place else host_bytes
        data, offsets, failures = self._archive.read_spans(np.zeros_like(starts), starts, stored, memory)
        refuse_damaged(failures)
        total = int(sizes.sum())
        out = (
            Column(data, offsets, sizes[:, None]) if in_place else Column.packed(staging(total)[:total], sizes[:, None])
        )
        if methods[0] != archives.PLAIN:
            good = archives.unpack(out.host, out.offsets, data, offsets, members)
            refuse_damaged(
                each_row(~good, "it does not match its checksum, so the archive is damaged. Fetch it again.")
            )
        return out


def list_archive(
    owner: str, archive: str, root: str, extensions: tuple[str, ...], classes: Collection[str] | None
) -> Listing:
    """`root` is the archive or a folder in it. The listing's own root is below any folders that wrap the classes."""
    file, inner = LocalFiles([paths.file(owner, "dataset_dir", archive)]), root[len(archive) + 1 :]
    kind = f"archive-2-{digest(inner, extensions, classes and sorted(classes))}"
    index = saved_index(kind, file, lambda: _build(owner, archive, inner, extensions, classes))
    notes = notes_in(index)
    return Listing(f"{archive}/{notes['root']}".rstrip("/"), Members(file, index["members"]), index)


def _entries(owner: str, archive: str) -> dict[str, tuple[int, ...]]:
    """By name. Of several with one name the last counts, as in unpacking."""
    found: dict[str, tuple[int, ...]] = {}
    with open(archive, "rb") as file, progress(f"Listing {paths.printable(archive)}") as bar:
        try:
            for name, member in archives.entries(file):
                bar.update(1)
                if name != "/" and not paths.is_hidden(name):
                    found[name] = member
        except DataError as error:
            raise DataError(f"{owner}: {paths.printable(archive)} {error}.") from None
    return found


def _below_wrappers(root: str, images: list[str], classes: Collection[str] | None) -> str:
    """A folder wraps the classes if it is the only one with images, and most of those are in its own folders."""
    while True:
        nested = [name[len(root) :].split("/") for name in images if name.startswith(root) and "/" in name[len(root) :]]
        tops = {parts[0] for parts in nested}
        if (
            len(tops) != 1
            or not tops.isdisjoint(classes or ())
            or 2 * sum(len(parts) > 2 for parts in nested) <= len(nested)
        ):
            return root
        root += tops.pop() + "/"


def _build(owner: str, archive: str, inner: str, extensions: tuple[str, ...], classes: Collection[str] | None) -> Index:
    members, start = _entries(owner, archive), inner and f"{inner}/"
    if inner and not any(name.startswith(start) for name in members):
        folders = paths.some(sorted({"/".join(name.split("/")[:-1][:2]) for name in members} - {""}), 8)
        raise ValueError(f"{owner}: {paths.printable(archive)} has no folder {inner!r}. It holds {folders}.")
    root = _below_wrappers(start, [name for name in members if name.lower().endswith(extensions)], classes)
    files: dict[str, list[bytes]] = defaultdict(list)
    near_top: dict[str, dict[str, None]] = defaultdict(dict)
    left_out: list[tuple[str, str]] = []
    lost_folders = []
    for name, (*_, method, _) in members.items():
        if not name.startswith(root):
            if name.startswith(start) and not name.endswith("/"):
                left_out.append(("loose" if name.lower().endswith(extensions) else "other", name))
            continue
        folder, _, own = name[len(root) :].rpartition("/")
        top, is_image = folder.partition("/")[0], bool(own) and own.lower().endswith(extensions)
        near_top[""][top + "/" if top else own] = None
        if top and classes is not None and top not in classes:
            continue
        if method == archives.LINK and own and not listing.FILE_ENDING.search(own):
            lost_folders.append(name[len(root) :])
        if top and is_image:
            files[folder].append(os.fsencode(own))
        elif own:
            left_out.append(("loose" if is_image else "other", name[len(root) :]))
            near_top[folder][own] = None
    found = [name[:-1] for name in near_top[""] if name.endswith("/") and (classes is None or name[:-1] in classes)]
    notes = {
        "left_out": Counter(reason for reason, _ in left_out),
        "examples": [name for _, name in left_out[: listing.EXAMPLES]],
        "lost_folders": lost_folders,
        "root": root,
        "entries": {folder: list(names)[:_ENTRIES_KEPT] for folder, names in near_top.items() if "/" not in folder},
    }
    packed = {folder: listing.packed(names) for folder, names in files.items()}
    index = listing.index_of(sorted(found, key=os.fsencode), packed, notes)
    names = listing.names_in(index, unpack_names(index["folders"]))
    return index | {"members": np.array([members[root + name] for name in names], archives.MEMBER)}
