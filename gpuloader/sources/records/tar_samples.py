"""WebDataset's convention: neighbouring members of a tar whose names agree up to the first dot are one sample.

What follows that dot is a member's extension, and names its column.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuloader.core.errors import DataError
from gpuloader.formats import tar
from gpuloader.formats.image import IMAGE_EXTENSIONS
from gpuloader.native import jit
from gpuloader.storage import paths

KEY, LABEL, IMAGE = "__key__", "cls", "image"
NO_LABEL = np.iinfo(np.int64).min
MISSING, NOT_A_FILE, REPEATED = -1, -2, -3  # in the place of a member's size
SORT_ADVICE = "A sample's files must follow one another, as `tar --sort=name` puts them."

_MINUS = ord("-")


@dataclass(frozen=True)
class Samples:
    """The whole samples of a window of a tar."""

    count: int
    keys: np.ndarray  # bytes, each key ended by a zero
    labels: np.ndarray
    extensions: list[str]  # the distinct ones, in lower case; members that have none come under ""
    # One entry for each member:
    sample_of: np.ndarray
    extension_of: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray

    def have(self, extensions: Sequence[str] | frozenset[str]) -> np.ndarray:
        """How many members with these extensions each sample has."""
        wanted = np.array([extension in extensions for extension in self.extensions], bool)
        return np.bincount(self.sample_of[wanted[self.extension_of]], minlength=self.count)


@jit()
def _parse_labels(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    labels = np.empty(len(starts), np.int64)
    for row in range(len(starts)):
        negative = sizes[row] > 0 and data[starts[row]] == _MINUS
        value = tar.digits(data, starts[row] + negative, starts[row] + sizes[row], 10)
        labels[row] = NO_LABEL if value < 0 else -value if negative else value
    return labels


def _strings(packed: np.ndarray, ends: np.ndarray) -> np.ndarray:
    lengths = np.diff(ends, prepend=0)
    padded = np.zeros((len(ends), lengths.max() + 1), np.uint8)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = packed
    return padded.view(f"S{padded.shape[1]}")[:, 0]


def _zero_ended(strings: np.ndarray) -> np.ndarray:
    padded = strings.astype(f"S{strings.itemsize + 1}").view(np.uint8).reshape(len(strings), strings.itemsize + 1)
    return padded[np.arange(padded.shape[1]) <= np.strings.str_len(strings)[:, None]]


def _split_names(listing: tar.Listing) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The members that are not hidden, with their keys and extensions."""
    if not len(listing.members):
        return listing.members, np.empty(0, "S1"), np.empty(0, "S1")
    folders, slashes, names = np.char.rpartition(_strings(listing.names, listing.members["name_end"]), b"/").T
    stems, _, extensions = np.char.partition(names, b".").T
    distinct, folder_of = np.unique(folders, return_inverse=True)
    hidden = np.array([paths.is_hidden(os.fsdecode(folder)) for folder in distinct.tolist()])
    shown = ~hidden[folder_of] & (stems != b"")
    return listing.members[shown], (folders + slashes + stems)[shown], extensions[shown]


def scan(window: np.ndarray, at_end: bool) -> tuple[Samples, int]:
    """The whole samples in `window`, and the bytes that they take."""
    listing = tar.scan(window, at_end)
    members, keys, extensions = _split_names(listing)
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    used = len(window) if at_end else listing.last_entry
    if not at_end and len(keys):  # the last sample may go on in the next window
        held_back = np.flatnonzero(is_first)[-1]
        used = int(members["entry"][held_back])
        members, keys, extensions, is_first = (each[:held_back] for each in (members, keys, extensions, is_first))

    spellings, spelling_of = np.unique(extensions, return_inverse=True)
    numbers: dict[str, int] = {}
    lowered = [numbers.setdefault(paths.printable(spelling).lower(), len(numbers)) for spelling in spellings.tolist()]
    extension_of, sample_of = np.array(lowered, np.int32)[spelling_of], is_first.cumsum(dtype=np.int32) - 1
    starts, sizes = members["start"].copy(), np.where(members["is_file"], members["size"], NOT_A_FILE)
    labels = np.full(is_first.sum(), NO_LABEL)
    is_label = extension_of == numbers.get(LABEL, -1)
    labels[sample_of[is_label]] = _parse_labels(window, starts[is_label], sizes[is_label])
    found = Samples(
        len(labels), _zero_ended(keys[is_first]), labels, [*numbers], sample_of, extension_of, starts, sizes
    )
    return found, used


@dataclass(frozen=True)
class Layout:
    """Which extension goes to which column."""

    columns: tuple[str, ...]
    column_of: dict[str, int]
    usual: frozenset[str]  # a group of members with none of these extensions is a stray file, not a sample

    @classmethod
    def of(cls, place: str, parts: Sequence[Samples], columns_list: Sequence[str] | None) -> "Layout":
        """The listed columns, or else one for each extension that at least half of the samples have."""
        counts: dict[str, int] = {}
        for part in parts:
            for extension, count in zip(part.extensions, np.bincount(part.extension_of).tolist(), strict=True):
                counts[extension] = counts.get(extension, 0) + count
        total = sum(part.count for part in parts) - counts.pop("", 0)
        if not counts:
            raise DataError(f"There is no sample in {place}. Expected members such as 0001.jpg and 0001.cls.")
        found = paths.some(sorted(counts, key=lambda extension: -counts[extension]), 8)

        members: dict[str, Sequence[str]] = {extension: [extension] for extension in counts}
        pictures = [extension for extension in counts if extension in IMAGE_EXTENSIONS]
        one_picture = all(part.have(pictures).max(initial=0) <= 1 for part in parts)
        if pictures and one_picture and IMAGE not in counts:
            members[IMAGE] = IMAGE_EXTENSIONS
            if len(pictures) > 1:
                counts[IMAGE] = sum(map(counts.pop, pictures))
            elif IMAGE not in (columns_list or ()):
                members[pictures[0]] = IMAGE_EXTENSIONS  # a stream's later shards may hold other formats

        common = [name for name, count in counts.items() if 2 * count >= total]
        common.sort(key=lambda name: (name.rpartition(".")[2] not in (IMAGE, *IMAGE_EXTENSIONS), name))
        columns = tuple(columns_list or common)
        if not columns:
            raise DataError(f"The samples of {place} share no extension (found: {found}). {SORT_ADVICE}")
        if unknown := [name for name in columns if name != KEY and name not in members]:
            raise ValueError(f"columns_list names {unknown[0]!r}, but the extensions in {place} are {found}.")
        column_of = {extension: at for at, name in enumerate(columns) for extension in members.get(name, ())}
        return cls(columns, column_of, frozenset(column_of).union(*(members[name] for name in common)))

    def tabulate(self, samples: Samples) -> dict[str, np.ndarray]:
        """For each sample but stray files: its key and label, and the start and size of each column's member."""
        column_of = np.array([self.column_of.get(name, -1) for name in samples.extensions], int)[samples.extension_of]
        chosen, shape = column_of >= 0, (samples.count, len(self.columns))
        cells = np.ravel_multi_index((samples.sample_of[chosen], column_of[chosen]), shape) if chosen.any() else []
        starts, sizes = np.zeros(shape, np.int64), np.full(shape, MISSING)
        starts.flat[cells], sizes.flat[cells] = samples.starts[chosen], samples.sizes[chosen]
        sizes.flat[np.flatnonzero(np.bincount(np.array(cells, int)) > 1)] = REPEATED
        if KEY in self.columns:
            sizes[:, self.columns.index(KEY)] = 0
        kept = samples.have(self.usual) > 0
        keys = samples.keys[kept.repeat(np.diff(np.flatnonzero(samples.keys == 0), prepend=-1))]
        return {
            "keys": keys,
            "labels": samples.labels[kept],
            "member_starts": starts[kept],
            "member_sizes": sizes[kept],
        }

    def left_out(self, samples: Samples) -> set[str]:
        """The extensions of members that are in no column, other than usual ones that the user did not list."""
        return set(samples.extensions) - self.usual
