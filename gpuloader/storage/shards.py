"""From a dataset's arguments to its files: paths or URLs, with globs and brace ranges."""

import fnmatch
import itertools
import math
import os
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuloader.core.redaction import public
from gpuloader.storage import hub, index_cache, paths, remote, splits
from gpuloader.storage.spans import Files, LocalFiles

MAX_FILES = 1_000_000
UNFINISHED = ".packing"  # stands in a folder until `pack` has put all its shards there
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+(?=(\.gz)?$)|(?<=\.mindrecord)\d+$")  # as TensorFlow and MindSpore write it
_ONE_OF = re.compile(r"(.*-)(\d+)(-of-(\d+))(.*)")
_SIDE_FILE = re.compile(r".*\.(json|txt|md|csv|idx|index|db|lst|crc|ya?ml)|_SUCCESS|LICENSE|README", re.IGNORECASE)
_SPARKS_DRAFTS = "/_temporary/"  # what its tasks left behind, which repeats rows
_BRACES = re.compile(r"\{(\d{1,18}\.\.\d{1,18}|[^{},]*(?:,[^{},]*)+)\}")


def expand_braces(pattern: str) -> list[str]:
    """Each name that a pattern's ranges and lists stand for, as in a shell.

    >>> expand_braces("{a,b}-{09..10}.tar")
    ['a-09.tar', 'a-10.tar', 'b-09.tar', 'b-10.tar']
    """
    parts = _BRACES.split(pattern)
    choices: list[Sequence[Any]] = [[part] for part in parts]
    widths = [0] * len(parts)
    for place in range(1, len(parts), 2):
        if "," in parts[place]:
            choices[place] = parts[place].split(",")
            continue
        first, last = ends = parts[place].split("..")
        step = 1 if int(first) <= int(last) else -1
        choices[place] = range(int(first), int(last) + step, step)
        widths[place] = max(map(len, ends)) if any(len(end) > 1 and end[0] == "0" for end in ends) else 0
    if math.prod(map(len, choices)) > MAX_FILES:
        raise ValueError(f"{public(pattern)} stands for more than {MAX_FILES:,} files. Check its ranges.")
    return ["".join(map(str.zfill, map(str, chosen), widths)) for chosen in itertools.product(*choices)]


def find(
    owner: str,
    name: str,
    value: Any,
    suffixes: tuple[str, ...],
    storage_options: Mapping[str, Any] | None = None,
    disk_cache: bool | paths.Path | None = None,
    sort: bool = False,
) -> Files:
    """The files that an argument names, each once and in its order unless `sort`.

    A glob's matches are sorted, and a local folder stands for its files that `has_suffix` accepts.
    """
    patterns = paths.listed(value)
    if not patterns:
        raise ValueError(f"{owner}: {name} is empty. Pass at least one path, pattern or URL.")
    if not isinstance(storage_options, Mapping | None):
        raise TypeError(f"{owner}: storage_options must be a dict of fsspec's options, not a {type(storage_options)}.")
    if disk_cache is None and all(map(hub.is_hub, patterns)):
        patterns = [
            hub.fetch(owner, url, storage_options, suffixes) for each in patterns for url in expand_braces(each)
        ]
    if not any(map(remote.is_url, patterns)):
        local = dict.fromkeys(path for pattern in patterns for path in _local(owner, name, pattern, suffixes))
        for folder in set(map(os.path.dirname, local)):
            if os.path.lexists(os.path.join(folder, UNFINISHED)):
                raise ValueError(
                    f"{owner}: `gpuloader pack` is still writing {paths.printable(folder)}, or was stopped, so shards "
                    "may be missing. Wait for it, or run it again."
                )
        _check_no_shard_is_missing(owner, patterns, local)
        return LocalFiles(sorted(local, key=os.fsencode) if sort else list(local))
    if not all(map(remote.is_url, patterns)):
        raise ValueError(f"{owner}: {name} mixes URLs and local paths. Make a dataset of each, and concat() them.")

    storage = remote.Storage(storage_options or {}, _cache_folder(owner, disk_cache))
    urls: dict[str, None] = {}
    for pattern in itertools.chain.from_iterable(map(expand_braces, patterns)):
        if not (matches := storage.glob(pattern)):
            raise ValueError(f"{owner}: no file matches {name} {public(pattern)}. Check the URL.")
        urls |= dict.fromkeys(_without_side_files(owner, pattern, matches))
    _check_no_shard_is_missing(owner, patterns, urls)
    return remote.RemoteFiles(sorted(urls) if sort else list(urls), storage)


def has_suffix(name: str, suffixes: tuple[str, ...]) -> bool:
    """Whether a file's name ends with one of `suffixes`, before any shard number. "" stands for that number alone.

    >>> has_suffix("pets.tfrecord-00000-of-00002", (".tfrecord",)), has_suffix("train-00000-of-01024", ("",))
    (True, True)
    """
    bare, numbered = _SHARD_NUMBER.subn("", name.lower())
    return any(bare.endswith(suffix) if suffix else numbered and "." not in bare for suffix in suffixes)


def _local(owner: str, name: str, pattern: Any, suffixes: tuple[str, ...]) -> list[str]:
    path = paths.absolute(owner, name, pattern)
    if os.path.isdir(path):
        inside = sorted(
            entry for entry in os.listdir(path) if has_suffix(entry, suffixes) and not paths.is_hidden(entry)
        )
        _check_one_split(owner, path, inside)
        return paths.files(owner, name, [os.path.join(path, entry) for entry in inside] or path)
    spellings = [path] if os.path.lexists(path) else expand_braces(os.fsdecode(pattern))
    return [match for each in spellings for match in _without_side_files(owner, each, paths.files(owner, name, each))]


def _without_side_files(owner: str, pattern: str, matches: list[str]) -> list[str]:
    """A wildcard's matches, less the notes and indexes that lie beside the records."""
    finished = [match for match in matches if _SPARKS_DRAFTS not in match or _SPARKS_DRAFTS in pattern]
    records = [match for match in finished if not _SIDE_FILE.fullmatch(os.path.basename(match))] or matches
    _check_one_split(owner, pattern, records)
    return records


def _check_no_shard_is_missing(owner: str, patterns: Sequence[Any], files: Collection[str]) -> None:
    """A pattern that takes any number of a set such as train-00000-of-00064 asks for all of that set."""
    sets = defaultdict[tuple[str, int], dict[int, str]](dict)  # not by the ending, where the hub puts a file's hash
    for each in filter(None, (_ONE_OF.match(os.path.basename(file)) for file in files)):
        sets[each[1], int(each[4])][int(each[2])] = each[1] + "?" * len(each[2]) + each[3] + each[5]
    partial = {min(found.values()): len(found) for (_, total), found in sets.items() if len(found) < total}
    for pattern in (each for given in patterns if partial for each in expand_braces(os.fsdecode(given))):
        last = "*" if os.path.isdir(os.path.expanduser(pattern)) else os.path.basename(pattern)
        for names in fnmatch.filter(partial, last) if "*" in last or "?" in last else ():
            raise ValueError(
                f"{owner}: {paths.printable(pattern)} has only {partial[names]:,} of the shards "
                f"{paths.printable(names)}. Fetch the others, or to read only these, pass a list of the files or "
                "choose them by number, as with a range in braces."
            )


def _check_one_split(owner: str, place: str, files: list[str]) -> None:
    """Raise if most of these files are of a split, by their names or the folders that part them, and not of one."""
    common = os.path.commonprefix(files).rfind("/") + 1
    names = [file[common:] for file in files] if len(files) > 1 else []
    kinds = list(map(splits.mentioned, names))
    examples = {kind: name for kind, name in zip(kinds[::-1], names[::-1], strict=True) if kind}
    if len(examples) > 1 and 2 * sum(map(bool, kinds)) > len(files):
        raise ValueError(
            f"{owner}: {paths.printable(place)} has the files of several splits, such as "
            f"{paths.some(sorted(examples.values()))}. Choose one with a pattern such as '*train*', or pass a list of "
            "patterns to read them together."
        )


def _cache_folder(owner: str, disk_cache: bool | paths.Path | None) -> Path | None:
    if disk_cache is None or isinstance(disk_cache, bool):
        return index_cache.cache_folder() / "remote" if disk_cache else None
    return Path(paths.absolute(owner, "disk_cache", disk_cache))
