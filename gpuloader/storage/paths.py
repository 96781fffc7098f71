"""Path arguments, and the names that are never data."""

import glob
import os
import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

from gpuloader.core.redaction import public, redacted
from gpuloader.storage import hub

Path = str | os.PathLike[str]
TOOL_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information")


def is_hidden(relative_path: str) -> bool:
    """Whether a name, or any part of a path inside a dataset or an archive, is one that tools leave behind.

    >>> is_hidden("./cat/1.jpg"), is_hidden("cat/._1.jpg"), is_hidden("__MACOSX/cat/1.jpg")
    (False, True, True)
    """
    return any(map(is_hidden_name, relative_path.split("/")))


def is_hidden_name(name: str) -> bool:
    return name in TOOL_FOLDERS or name.startswith(".") and name not in (".", "..")


def as_bytes(name: str) -> bytes:
    """UTF-8 in any locale, with the bytes of an undecodable file name put back."""
    return name.encode(errors="surrogateescape")


def printable(path: str | bytes) -> str:
    """A path that any UTF-8 stream accepts, even if its bytes are in another encoding, and that shows no secret."""
    return public((as_bytes(path) if isinstance(path, str) else os.fsencode(path)).decode(errors="backslashreplace"))


def some(names: Iterable[str], most: int = 5) -> str:
    """The first few names, for a message."""
    first = [printable(name) for name in islice(names, most + 1)]
    return ", ".join(first[:most] + ["..."] * (len(first) > most)) or "nothing"


def contents(folder: str) -> str:
    """What a folder holds, for a message."""
    with os.scandir(folder) as entries:
        return some(sorted(entry.name + "/" * os.path.isdir(entry) for entry in islice(entries, 1000)), 8)


def absolute(owner: str, name: str, value: Any) -> str:
    """A path argument with `~` expanded, and safe from later changes of the working folder."""
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{owner}: {name} must be a str or pathlib.Path, not {redacted(repr(value))}.")
    path = hub.fetch(owner, str(value)) if hub.is_hub(value) else os.path.expanduser(os.fsdecode(value))
    if not path:
        raise ValueError(f"{owner}: {name} is an empty string. Pass a path; '.' is the working folder.")
    # pathlib and os.path leave a URL with one slash, and fsspec chains them with "::".
    if (url := re.match(r"((?:\w+::)*[a-zA-Z][\w+.-]+):/+(.*)", path, re.DOTALL)) and not os.path.lexists(url[1] + ":"):
        raise ValueError(
            f"{owner}: {name} must be a local path, but {printable(f'{url[1]}://{url[2]}')} is a URL. Download or "
            "mount the data. Datasets of record files also read a plain URL that is given as a str."
        )
    # Dropping "link/.." by its spelling would lead to another place than the system goes to.
    return os.path.realpath(path) if ".." in path.split("/") else os.path.abspath(path)


def folder(owner: str, name: str, value: Any) -> str:
    """The absolute path of a folder that exists and can be read."""
    path = absolute(owner, name, value)
    if os.path.isfile(path):
        raise ValueError(f"{owner}: {name} must be a folder, but {printable(path)} is a file. Unpack or leave it out.")
    return _readable(owner, name, path)


def file(owner: str, name: str, value: Any) -> str:
    """The absolute path of a file that exists and can be read."""
    path = absolute(owner, name, value)
    if os.path.isdir(path):
        raise ValueError(
            f"{owner}: {name} must name a file, but {printable(path)} is a folder that holds {contents(path)}."
        )
    if not os.path.isfile(_readable(owner, name, path)):
        raise ValueError(f"{owner}: {printable(path)} is a pipe or a device. Save its data to a file first.")
    return path


def listed(value: Any) -> list[Any]:
    """An argument that is one path or several."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def files(owner: str, name: str, value: Any) -> list[str]:
    """The files that one or several paths or glob patterns name, each once, sorted as in MindSpore."""
    found: set[str] = set()
    for pattern in listed(value):
        path = absolute(owner, name, pattern)
        spelled = path if hub.is_hub(pattern) else os.path.expanduser(os.fsdecode(pattern))
        if os.path.lexists(path) or glob.escape(spelled) == spelled:
            found.add(file(owner, name, path))
            continue
        fixed_parts = set(spelled.split("/"))
        matches = [
            match
            for match in glob.glob(spelled, recursive=True)
            if not os.path.isdir(match) and not any(map(is_hidden, set(match.split("/")) - fixed_parts))
        ]
        if not matches:
            raise ValueError(f"{owner}: no file matches {name} {printable(path)}. {_nearest(path)}")
        found.update(file(owner, name, match) for match in matches)
    if not found:
        raise ValueError(f"{owner}: {name} is empty. Pass at least one path or pattern.")
    return sorted(found, key=os.fsencode)


def _readable(owner: str, name: str, path: str) -> str:
    if not os.path.exists(path):
        raise ValueError(f"{owner}: {name} {printable(path)} does not exist. {_nearest(path)}")
    if not os.access(path, os.R_OK):
        raise ValueError(f"{owner}: {name} {printable(path)} cannot be read. Check its permissions.")
    return path


def _nearest(path: str) -> str:
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    if not os.access(path, os.R_OK):
        return f"Check the path, and the permissions of {printable(path)}."
    return f"Check the path: {printable(path)} holds {contents(path)}."
