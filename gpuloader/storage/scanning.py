"""Reading a record file from its start, a window of whole records at a time: to index it, or as a stream."""

import io
import zlib
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from gpuloader.core.errors import DamagedSampleError, DataError
from gpuloader.core.progress import progress
from gpuloader.core.settings import settings
from gpuloader.formats.framing import Malformed, over_limit
from gpuloader.storage.spans import Files, FileView

Found = TypeVar("Found")
Scan = Callable[[np.ndarray, bool], tuple[Found, int]]  # (window, it ends the file) -> (records, bytes they take)

GZIP_MAGIC = b"\x1f\x8b\x08"
_UNPACKED_WINDOW_BYTES = 1 << 22
_PACKED_STEP_BYTES = 1 << 18
_HEADER_SLACK_BYTES = 1 << 16


class Window(NamedTuple, Generic[Found]):
    data: np.ndarray
    start: int  # in the file, once unpacked
    found: Found


def is_gzipped(files: Files, file: int) -> bool:
    return files.read(file, 0, len(GZIP_MAGIC)).tobytes() == GZIP_MAGIC


class _Inflater:
    """A zlib or gzip stream, or several in a row. Unlike `gzip.GzipFile`, it releases the GIL for long stretches."""

    def __init__(self, files: Files, file: int) -> None:
        self._packed = io.BufferedReader(FileView(files, file), files.window_bytes)
        self._stream: Any = None
        self._pending = b""

    def readinto(self, out: np.ndarray) -> int:
        done = 0
        while done < len(out):
            self._pending = self._pending or self._packed.read(_PACKED_STEP_BYTES)
            exhausted = not self._pending
            if self._stream is None or self._stream.eof:
                if exhausted:
                    break
                if self._stream is not None:
                    self._pending = self._pending.lstrip(b"\0")  # tar pads its output to whole blocks
                if not self._pending:
                    continue
                self._stream = zlib.decompressobj(zlib.MAX_WBITS | 32)  # 32: either kind of header
            data = self._stream.decompress(self._pending, len(out) - done)
            self._pending = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            if exhausted and not data and not self._stream.eof:
                raise zlib.error("the file is cut short")
            out[done : done + len(data)] = np.frombuffer(data, np.uint8)
            done += len(data)
        return done


def windows(files: Files, file: int, scan: Scan[Found], compressed: bool | None = False) -> Iterator[Window[Found]]:
    """Each window is new memory. Damage raises a `DataError` that names the file, and that no one may skip.

    If `compressed` is None, the file's first bytes tell.
    """
    rest, start, at_end = np.empty(0, np.uint8), 0, False
    try:
        compressed = is_gzipped(files, file) if compressed is None else compressed
        stream = _Inflater(files, file) if compressed else FileView(files, file)
        step = _UNPACKED_WINDOW_BYTES if compressed else min(files.window_bytes, int(files.sizes[file]) + 1)
        while not at_end:
            # Doubling keeps a large record's cost linear, and trusts no header with the size of an allocation.
            data = np.empty(len(rest) + max(step, len(rest)), np.uint8)
            data[: len(rest)] = rest
            size = len(rest) + stream.readinto(data[len(rest) :])
            data, at_end = data[:size], size < len(data)
            found, used = scan(data, at_end)
            rest = data[used:].copy()
            if len(rest) > settings.max_record_bytes + _HEADER_SLACK_BYTES:
                raise Malformed(used, over_limit())
            if at_end and len(rest):
                raise Malformed(used, "the file ends inside a record, so it is cut short or in another format")
            yield Window(data, start, found)
            start += used
    except Malformed as error:
        raise DataError(f"{files.names[file]}, at byte {start + error.at:,}: {error.reason}.") from None
    except zlib.error as error:
        raise DataError(f"{files.names[file]} cannot be unpacked ({error}). Restore the file.") from None
    except DamagedSampleError as error:
        raise DataError(str(error)) from None


def scan_all(files: Files, scan: Scan[Found], keep: Callable[[Window[Found]], Any]) -> list[list[Any]]:
    """For each file, what `keep` makes of each of its windows."""
    failed = False

    def scan_file(file: int) -> list[Any]:
        nonlocal failed
        kept, done = [], 0
        try:
            for window in windows(files, file, scan) if not failed else ():
                if failed:
                    break
                kept.append(keep(window))
                bar.update(window.start + len(window.data) - done)
                done = window.start + len(window.data)
        except BaseException:
            failed = True  # Ctrl-C or one damaged file must not wait for all the others
            raise
        return kept

    with progress("Indexing", int(files.sizes.sum()), "B") as bar:
        return files.map(scan_file, range(len(files)))
