"""From a dataset's arguments to its files: paths or URLs, with globs and brace ranges."""

import itertools
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpuloader.core.redaction import public
from gpuloader.storage import index_cache, paths, remote
from gpuloader.storage.spans import Files, LocalFiles

MAX_FILES = 1_000_000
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

    A glob's matches are sorted, and a local folder stands for its files that end with one of `suffixes`.
    """
    patterns = paths.listed(value)
    if not patterns:
        raise ValueError(f"{owner}: {name} is empty. Pass at least one path, pattern or URL.")
    if not isinstance(storage_options, Mapping | None):
        raise TypeError(f"{owner}: storage_options must be a dict of fsspec's options, not a {type(storage_options)}.")
    if not any(map(remote.is_url, patterns)):
        local = dict.fromkeys(path for pattern in patterns for path in _local(owner, name, pattern, suffixes))
        return LocalFiles(sorted(local, key=os.fsencode) if sort else list(local))
    if not all(map(remote.is_url, patterns)):
        raise ValueError(f"{owner}: {name} mixes URLs and local paths. Make a dataset of each, and concat() them.")

    storage = remote.Storage(storage_options or {}, _cache_folder(owner, disk_cache))
    urls: dict[str, None] = {}
    for pattern in itertools.chain.from_iterable(map(expand_braces, patterns)):
        if not (matches := storage.glob(pattern)):
            raise ValueError(f"{owner}: no file matches {name} {public(pattern)}. Check the URL.")
        urls |= dict.fromkeys(matches)
    return remote.RemoteFiles(sorted(urls) if sort else list(urls), storage)


def _local(owner: str, name: str, pattern: Any, suffixes: tuple[str, ...]) -> list[str]:
    path = paths.absolute(owner, name, pattern)
    if os.path.isdir(path):
        inside = [
            entry for entry in os.listdir(path) if entry.lower().endswith(suffixes) and not paths.is_hidden(entry)
        ]
        return paths.files(owner, name, [os.path.join(path, entry) for entry in inside] or path)
    spellings = [path] if os.path.lexists(path) else expand_braces(os.fsdecode(pattern))
    return [match for spelling in spellings for match in paths.files(owner, name, spelling)]


def _cache_folder(owner: str, disk_cache: bool | paths.Path | None) -> Path | None:
    if disk_cache is None or isinstance(disk_cache, bool):
        return index_cache.cache_folder() / "remote" if disk_cache else None
    return Path(paths.absolute(owner, "disk_cache", disk_cache))
