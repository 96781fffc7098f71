"""WebDataset's convention: neighbouring members of a tar whose names agree up to the first dot are one sample.

What follows that dot is a member's extension, and names its column. Since people also put dots in the names of
samples, `Endings` then tells those from the dots of extensions such as `seg.png`.
"""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuloader.core.errors import DataError
from gpuloader.core.settings import settings
from gpuloader.formats import tar
from gpuloader.formats.image import IMAGE_EXTENSIONS
from gpuloader.native import jit
from gpuloader.storage import paths

KEY, LABEL, IMAGE = "__key__", "cls", "image"
NO_LABEL = np.iinfo(np.int64).min
MISSING, NOT_A_FILE, REPEATED = -1, -2, -3  # in the place of a member's size
SORT_ADVICE = "A sample's files must follow one another, as `tar --sort=name` puts them."

_MINUS = ord("-")
_FEW_MEMBERS, _MOST_MEMBERS = 16, 4096  # of one sample


@dataclass(frozen=True)
class Samples:
    """The whole samples of a window of a tar."""

    count: int
    keys: np.ndarray  # bytes, each key ended by a zero
    labels: np.ndarray
    extensions: list[str]  # the distinct ones, in lower case; members that have none come under ""
    spellings: np.ndarray  # the same as they are written
    # One entry for each member:
    sample_of: np.ndarray
    extension_of: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray
    spelling_of: np.ndarray
    numbers: np.ndarray  # what a member holds, if its name ends like a label's

    def counts(self) -> Counter[str]:
        """How many members have each extension."""
        return Counter(dict(zip(self.extensions, np.bincount(self.extension_of).tolist(), strict=True)))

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
    return padded[np.arange(padded.shape[1]) <= np.char.str_len(strings)[:, None]]


def _split_names(members: np.ndarray, packed_names: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The members that are not hidden, with their keys and extensions."""
    if not len(members):
        return members, np.empty(0, "S1"), np.empty(0, "S1")
    folders, slashes, names = np.char.rpartition(_strings(packed_names, members["name_end"]), b"/").T
    stems, _, extensions = np.char.partition(names, b".").T
    distinct, folder_of = np.unique(folders, return_inverse=True)
    hidden = np.array([paths.is_hidden(os.fsdecode(folder)) for folder in distinct.tolist()])
    shown = ~hidden[folder_of] & (stems != b"")
    return members[shown], np.char.add(np.char.add(folders, slashes), stems)[shown], extensions[shown]


def _firsts(keys: np.ndarray) -> np.ndarray:
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    return is_first


def _lowered(spellings: np.ndarray) -> list[str]:
    return [paths.printable(spelling).lower() for spelling in spellings.tolist()]


def scan(window: np.ndarray, at_end: bool) -> tuple[Samples, int]:
    """The whole samples in `window`, and the bytes that they take."""
    members, names, last_entry = tar.scan(window, at_end)
    members, keys, extensions = _split_names(members, names)
    used = len(window) if at_end else last_entry
    if not at_end and len(keys):  # the last sample may go on in the next window
        held_back = np.flatnonzero(_firsts(keys))[-1]
        count, size = len(keys) - held_back, len(window) - members["entry"][held_back]
        if count > _MOST_MEMBERS or (count > _FEW_MEMBERS and 2 * size > settings.max_record_bytes):
            # No sample, but a run of names such as cat.1.jpg, which may fill the file.
            held_back += np.flatnonzero(_firsts(np.char.rpartition(extensions[held_back:], b".")[:, 0]))[-1]
        used = int(members["entry"][held_back])
        members, keys, extensions = members[:held_back], keys[:held_back], extensions[:held_back]

    spellings, spelling_of = np.unique(extensions, return_inverse=True)
    starts, sizes = members["start"].copy(), np.where(members["is_file"], members["size"], NOT_A_FILE)
    is_label = np.array([name.rpartition(".")[2] == LABEL for name in _lowered(spellings)], bool)[spelling_of]
    numbers = np.full(len(keys), NO_LABEL)
    numbers[is_label] = _parse_labels(window, starts[is_label], sizes[is_label])
    return _grouped(keys, spellings, spelling_of, starts, sizes, numbers), used


def _grouped(
    keys: np.ndarray,
    spellings: np.ndarray,
    spelling_of: np.ndarray,
    starts: np.ndarray,
    sizes: np.ndarray,
    numbers: np.ndarray,
) -> Samples:
    """Each run of members with one key is a sample."""
    is_first, known = _firsts(keys), dict[str, int]()
    extension_of = np.array([known.setdefault(name, len(known)) for name in _lowered(spellings)], np.int32)[spelling_of]
    labels, sample_of = np.full(is_first.sum(), NO_LABEL), is_first.cumsum(dtype=np.int32) - 1
    is_label = extension_of == known.get(LABEL, -1)
    labels[sample_of[is_label]] = numbers[is_label]
    members = sample_of, extension_of, starts, sizes, spelling_of.astype(np.int32), numbers
    return Samples(len(labels), _zero_ended(keys[is_first]), labels, [*known], spellings, *members)


def _counts(parts: Sequence[Samples]) -> tuple[Counter[str], int]:
    """How many members have each extension, and how many samples there are, less files with no extension."""
    counts: Counter[str] = Counter()
    for part in parts:
        counts.update(part.counts())
    return counts, sum(part.count for part in parts) - counts.pop("", 0)


def _suffixes(extension: str) -> list[str]:
    """The extension, and what follows each dot in it."""
    pieces = extension.split(".")
    return [".".join(pieces[first:]) for first in range(len(pieces))]


class Endings:
    """The extensions that the samples really have. What stands between one and the first dot belongs to a name."""

    def __init__(self, place: str, parts: Sequence[Samples], columns_list: Sequence[str] | None) -> None:
        counts, total = _counts(parts)
        ending_in: Counter[str] = Counter()
        for extension, count in counts.items():
            ending_in.update(dict.fromkeys(_suffixes(extension), count))

        def is_real(ending: str) -> bool:
            of_its_type = ending_in[ending.rpartition(".")[2]]
            # Where samples have v2.jpg in the place of jpg, and not beside it, v2 is a part of their names.
            takes_a_place = of_its_type <= total and ending_in[ending] < 0.9 * of_its_type
            return 2 * ending_in[ending] >= total and not takes_a_place

        known = set(filter(is_real, ending_in))
        numbered = sorted(name for name in known if any(map(str.isdigit, name.rpartition(".")[0])))
        if len(numbered) > total and not any("." not in name and 2 * counts[name] >= total for name in known):
            if columns_list is None:
                raise DataError(
                    f"The names in {place} have several dots, and make {total} samples with the extensions "
                    f"{paths.some(numbered)}. If the numbers belong to the samples' names, pass columns_list="
                    f"{sorted({name.rpartition('.')[2] for name in numbered})}. Otherwise list those extensions in it."
                )
            known.difference_update(numbered)
        self.known = known.union(set(columns_list or ()) - {KEY, IMAGE})

    def regroup(self, samples: Samples) -> Samples:
        """Make samples of their own of the members whose names only seemed to end at the first dot."""
        lowered, known = _lowered(samples.spellings), self.known.union(IMAGE_EXTENSIONS)
        endings = [next((each for each in _suffixes(name) if each in known), name) for name in lowered]
        if endings == lowered:
            return samples
        spelled = samples.spellings.tolist()
        cuts = [name.rsplit(b".", ending.count(".") + 1) for name, ending in zip(spelled, endings, strict=True)]
        middles = [b"." + cut[0] if end != name else b"" for cut, end, name in zip(cuts, endings, lowered, strict=True)]

        def of_members(values: list) -> np.ndarray:
            return np.array(values)[samples.spelling_of]

        keys = np.array(samples.keys.tobytes().split(b"\0"))[samples.sample_of]
        distinct, middle_of = np.unique(of_members(middles), return_inverse=True)
        _, firsts, group_of = np.unique(samples.sample_of.astype(np.int64) * len(distinct) + middle_of, True, True)
        sizes = np.bincount(group_of)[group_of]
        plain = np.bincount(samples.sample_of, of_members([name in known for name in lowered]))[samples.sample_of]
        # Alone, such a name is a sample unless it is a stray file. Beside a sample, it takes a label to tell.
        is_enough = (sizes > 1) | of_members([end in IMAGE_EXTENSIONS or len(self.known) == 1 for end in endings])
        is_labelled = np.bincount(group_of, of_members([end == LABEL for end in endings]))[group_of] > 0
        moved = (distinct[middle_of] != b"") & np.where(
            plain > 0, is_labelled & (sizes >= plain) & (sizes > 1), is_enough
        )

        stayed = np.full(samples.count, len(keys))
        np.minimum.at(stayed, samples.sample_of[~moved], np.flatnonzero(~moved))
        order = np.where(moved, firsts[group_of], stayed[samples.sample_of]).argsort(kind="stable")
        keys = np.where(moved, np.char.add(keys, distinct[middle_of]), keys)
        extensions = np.where(moved, of_members([b".".join(cut[1:]) for cut in cuts]), of_members(spelled))
        spellings, spelling_of = np.unique(extensions[order], return_inverse=True)
        members = samples.starts[order], samples.sizes[order], samples.numbers[order]
        return _grouped(keys[order], spellings, spelling_of, *members)


class Layout:
    """Which extension goes to which column."""

    def __init__(self, place: str, parts: Sequence[Samples], columns_list: Sequence[str] | None) -> None:
        """The listed columns, or else one for each extension that at least half of the samples have."""
        counts, total = _counts(parts)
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
        columns = self.columns = tuple(columns_list or common)
        if not columns:
            raise DataError(f"The samples of {place} share no extension (found: {found}). {SORT_ADVICE}")
        if unknown := [name for name in columns if name != KEY and name not in members]:
            raise ValueError(f"columns_list names {unknown[0]!r}, but the extensions in {place} are {found}.")
        self.column_of = {extension: at for at, name in enumerate(columns) for extension in members.get(name, ())}
        # A group of members with none of these extensions is a stray file, not a sample.
        self.usual = frozenset(self.column_of).union(*(members[name] for name in common))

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

    def like_a_column(self, extensions: set[str]) -> set[str]:
        """Those that end as a column's does, and so may be of samples that have a dot in their names."""
        return {name for name in extensions if not self.column_of.keys().isdisjoint(_suffixes(name))}
