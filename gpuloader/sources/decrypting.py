"""MindSpore's `decrypt` argument: a user's function that reads the image files."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.column import Column, Staging
from gpuloader.sources.base import refuse_damaged
from gpuloader.storage import paths
from gpuloader.storage.files import FileList, fault

Decrypt = Callable[[str], bytes] | None


class Decrypted:
    """Reads like a `FileList`."""

    def __init__(self, owner: str, files: FileList, decrypt: Callable[[str], bytes]) -> None:
        checks.function(owner, "decrypt", decrypt)
        self._owner, self._files, self._decrypt = owner, files, decrypt

    def read(self, indices: np.ndarray, staging: Staging) -> Column:
        files = [self._files.path(index) for index in indices.tolist()]
        refuse_damaged({row: reason for row, path in enumerate(files) if (reason := fault(path))})
        rows = []
        for path in files:
            data: Any = self._decrypt(path)
            if not isinstance(data, bytes | bytearray | memoryview | np.ndarray):
                raise TypeError(
                    f"{self._owner}: decrypt must return bytes, but gave {type(data).__name__} for "
                    f"{paths.printable(path)}."
                )
            rows.append(np.frombuffer(bytes(data), np.uint8))
        return Column.from_rows(rows)


def reader(owner: str, files: FileList, decrypt: Decrypt) -> FileList | Decrypted:
    return files if decrypt is None else Decrypted(owner, files, decrypt)
