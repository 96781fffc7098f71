"""Text files, and rows of text kept in about as much memory as their files take."""

import codecs
import os
import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from typing import TypeVar

import numpy as np

from gpuloader.core.column import Column, Staging
from gpuloader.core.errors import DataError
from gpuloader.core.progress import progress
from gpuloader.core.settings import settings
from gpuloader.sources.base import IndexedSource, checksum
from gpuloader.storage import paths

T = TypeVar("T")

ROWS_PER_BLOCK = 4096
_UNDECODED = re.compile("[\udc00-\udcff]")
_BYTE_ORDER_MARK = "\ufeff"


def read_lines(owner: str, path: str, encoding: str | None = None) -> Iterator[str]:
    """Each line, with its ending as "\\n". Without an `encoding` the format demands UTF-8."""
    place, limit = paths.printable(path), settings.max_record_bytes
    way_out = "Unpack it if it is compressed, or save it as UTF-8 text"
    way_out += ", or pass its encoding, such as encoding='utf-16' or 'cp1252'." if encoding else "."
    encoding = encoding or "utf-8"
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise ValueError(
            f"{owner}: encoding must be one that Python knows, such as 'utf-8', not {encoding!r}."
        ) from None
    number = 0
    with (
        open(path, encoding=encoding, errors="surrogateescape") as file,
        progress(f"Reading {place}", os.path.getsize(path), "B") as bar,
    ):
        try:
            while line := file.readline(limit + 1):
                number += 1
                if not line.isascii():
                    if _UNDECODED.search(line):
                        raise DataError(f"{owner}: line {number} of {place} is not {encoding} text. {way_out}")
                    line = line.removeprefix(_BYTE_ORDER_MARK)  # on any line, since files get joined
                if "\0" in line:
                    raise DataError(f"{owner}: line {number} of {place} has zero bytes, unlike text. {way_out}")
                if len(line) > limit:
                    raise DataError(
                        f"{owner}: line {number} of {place} is longer than the limit of {limit:,}. "
                        "Raise it with gpuloader.config.set_max_record_bytes()."
                    )
                if number % ROWS_PER_BLOCK == 0:
                    bar.update(os.lseek(file.fileno(), 0, os.SEEK_CUR) - bar.n)
                yield line
        except UnicodeError as error:
            raise DataError(f"{owner}: {place} is not {encoding} text ({error}). {way_out}") from error


def blocks(rows: Iterator[tuple[int, T]]) -> Iterator[tuple[Sequence[int], Sequence[T]]]:
    """Numbered rows, some thousands at a time, as their numbers and their values."""
    while block := list(islice(rows, ROWS_PER_BLOCK)):
        numbers, values = zip(*block, strict=True)
        yield numbers, values


class Strings:
    """A column of strings as UTF-8 in one buffer."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._bounds = array("q", [0])

    def extend(self, strings: Sequence[str]) -> None:
        encoded = list(map(str.encode, strings))
        self._bounds.extend(accumulate(map(len, encoded), initial=self._bounds.pop()))
        self.data += b"".join(encoded)

    def take(self, rows: np.ndarray) -> Column:
        data, bounds = self.data, self._bounds
        return Column.from_objects([data[bounds[row] : bounds[row + 1]].decode() for row in rows.tolist()])


class Numbers:
    """A column of scalars that can grow until it is first read."""

    def __init__(self, dtype: type[np.number]) -> None:
        self.data, self.dtype = bytearray(), dtype

    def extend(self, values: np.ndarray) -> None:
        self.data += values.astype(self.dtype).tobytes()

    def take(self, rows: np.ndarray) -> Column:
        return Column.from_array(np.frombuffer(self.data, self.dtype)[rows])


class LineSource(IndexedSource):
    """Rows parsed from the lines of text files, which are taken in the order of their names."""

    _stored: dict[str, Strings | Numbers]

    def __init__(self, owner: str, dataset_files: paths.Path | Sequence[paths.Path]) -> None:
        self.files = paths.files(owner, "dataset_files", dataset_files)
        self._line_numbers = array("q")
        self._file_ends: list[int] = []

    def __len__(self) -> int:
        return len(self._line_numbers)

    @property
    def file_bounds(self) -> np.ndarray:  # type: ignore[override]
        return np.array([0, *self._file_ends])

    def fingerprint(self) -> str:
        values = (stored.data for stored in self._stored.values())
        return f"lines:{len(self)}:{checksum(repr(self.columns).encode(), *values)}"

    def describe(self, index: int) -> str:
        path = self.files[int(np.searchsorted(self._file_ends, index, side="right"))]
        return f"line {self._line_numbers[index]} of {paths.printable(path)}"

    def read(self, indices: np.ndarray, staging: Staging) -> dict[str, Column]:
        return {name: stored.take(indices) for name, stored in self._stored.items()}

    def read_column(self, name: str) -> Column | None:
        return self._stored[name].take(np.arange(len(self))) if name in self._stored else None
