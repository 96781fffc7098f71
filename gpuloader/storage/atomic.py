"""Writing a file so that it appears whole or not at all."""

import contextlib
import functools
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def new_file(path: Path, overwrite: bool = True, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A hidden file that takes the place of `path` when the block ends well, and is removed when it does not."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "xb", opener=functools.partial(os.open, mode=mode)) as out:
            yield out
        if overwrite or not os.path.lexists(path):
            os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def new_private_file(path: Path) -> contextlib.AbstractContextManager[BinaryIO]:
    """`new_file` in a cache, where other users must not read what the data's own permissions may deny them."""
    make_private_folder(path.parent)
    return new_file(path, mode=0o600)


def make_private_folder(folder: Path) -> None:
    """Close a folder of ours to other users. Folders that are missing above it are made closed too."""
    for missing in reversed([each for each in (folder, *folder.parents) if not each.exists()]):
        missing.mkdir(0o700, exist_ok=True)
    with contextlib.suppress(OSError):  # not every file system has modes
        folder.chmod(0o700)
