"""Writing a file so that it appears whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def new_file(path: Path, overwrite: bool = True) -> Iterator[BinaryIO]:
    """A hidden file that takes the place of `path` when the block ends well, and is removed when it does not."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "xb") as out:
            yield out
        if overwrite or not os.path.lexists(path):
            os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
