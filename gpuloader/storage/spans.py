"""Spans of bytes from a set of large files, read into one buffer without the GIL.

No descriptor outlives a read, so any number of files and threads is safe. After each span the file's size and
modification time are compared with those at construction, so a changed file is never read by an old index.
"""

import abc
import io
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuloader.core import threads
from gpuloader.core.column import Staging
from gpuloader.core.errors import DamagedSampleError
from gpuloader.native import jit
from gpuloader.native.compiling import linked
from gpuloader.native.threads import run_together
from gpuloader.storage import index_cache, libc, paths
from gpuloader.storage.files import Names, fault, pack_names

CHANGED = "the file was changed or cut after it was indexed. Restore it, or create the dataset again."

_GAP_BYTES = 2048  # reading this much in between, such as a tar header and a label, costs less than a system call
_RUN_BYTES = 1 << 20  # longer runs would leave threads idle
_CALL_BYTES = 1 << 15  # a span's system calls take about as long as copying this much
_BYTES_PER_THREAD = 1 << 20


class Files(abc.ABC):
    """The files of one dataset, as they were when it was created."""

    names: list[str]  # for messages
    sizes: np.ndarray
    location: str  # tells these files from others
    stamp: str | None  # changes when any of them does; None if that cannot be told
    is_remote: bool
    window_bytes: int  # a good amount to ask for when reading a file from its start

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return self.names[0] + (f" and {len(self) - 1} more" if len(self) > 1 else "")

    @abc.abstractmethod
    def read_into(self, file: int, start: int, out: np.ndarray) -> None:
        """Fill `out`, or raise a `DataError` that names the file."""

    @abc.abstractmethod
    def map(self, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """What `work` makes of each item, as many at once as suit these files."""

    @abc.abstractmethod
    def companions(self, suffix: str) -> "dict[int, Files]":
        """By file number, the file with the same stem and this suffix, where there is one."""

    def read(self, file: int, start: int, stop: int) -> np.ndarray:
        out = np.empty(max(0, min(stop, self.sizes[file]) - start), np.uint8)
        self.read_into(file, start, out)
        return out


class FileView(io.RawIOBase):
    """One of the files, for libraries that read from file objects."""

    def __init__(self, files: Files, file: int) -> None:
        self._files, self._file, self._size, self._position = files, file, int(files.sizes[file]), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = (0, self._position, self._size)[whence] + offset
        if position < 0:
            raise OSError("an offset points before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        out = np.frombuffer(buffer, np.uint8)[: max(0, self._size - self._position)]
        if len(out):
            self._files.read_into(self._file, self._position, out)
        self._position += len(out)
        return len(out)

    def read(self, size: int = -1) -> Any:
        """A buffer that is not copied into `bytes`, and never larger than what is left."""
        data = self._files.read(self._file, self._position, self._size if size < 0 else self._position + size)
        self._position += len(data)
        return data.data


@jit()
def _plan(files: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Merge spans that follow one another into runs of (file, start, size, offset in the buffer).

    Returns the runs, each span's run and offset, and the size of the buffer. No two spans share a byte of it.
    """
    runs = np.empty((len(files), 4), np.int64)
    run_of, offsets = np.empty(len(files), np.int64), np.empty(len(files), np.int64)
    run, total = -1, 0
    for span in range(len(files)):
        gap = starts[span] - runs[run, 1] - runs[run, 2] if span and files[span] == runs[run, 0] else -1
        if not 0 <= gap <= _GAP_BYTES or runs[run, 2] >= _RUN_BYTES:
            run, gap = run + 1, 0
            runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3] = files[span], starts[span], 0, total
        runs[run, 2] += gap + sizes[span]
        run_of[span], offsets[span] = run, total + gap
        total += gap + sizes[span]
    return runs[: run + 1], run_of, offsets, total


@linked()
def _read_runs(
    cursor: np.ndarray,
    failed: np.ndarray,
    out: np.ndarray,
    runs: np.ndarray,
    names: np.ndarray,
    name_bounds: np.ndarray,
    versions: np.ndarray,
) -> None:
    words = np.empty(libc.STATX_WORDS + 1, np.int64)
    open_file = descriptor = -1
    while True:
        run = threads.claim(cursor)
        if run >= len(runs):
            break
        file, start, size, offset = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
        if file != open_file:
            if descriptor >= 0:
                libc.close(descriptor)
            open_file, descriptor = file, libc.open(np.int64(names.ctypes.data) + name_bounds[file], libc.OPEN_FLAGS)
        done = 0
        while done < size:
            count = libc.pread(descriptor, np.int64(out.ctypes.data) + offset + done, size - done, start + done)
            if count <= 0:
                break
            done += count
        failed[run] = done < size or libc.size_and_mtime(descriptor, words) != (versions[file, 0], versions[file, 1])
    if descriptor >= 0:
        libc.close(descriptor)


@jit(nogil=True)
def _read_together(count: int, arguments: tuple[np.ndarray, ...]) -> None:
    run_together(count, _read_runs, arguments)


class LocalFiles(Files):
    is_remote = False
    window_bytes = 1 << 22

    def __init__(self, absolute_paths: list[str]) -> None:
        self._paths, self._packed = absolute_paths, Names.of(pack_names(absolute_paths))
        states = [os.stat(path) for path in absolute_paths]
        self.stamp = index_cache.stamp_of(states)
        # Not the inode or ctime: some network file systems renumber files, and a chmod must not end a run.
        self._versions = np.array([(state.st_size, state.st_mtime_ns) for state in states], np.int64)
        self.names = [paths.printable(path) for path in absolute_paths]
        self.sizes = self._versions[:, 0].copy()
        self.location = "\0".join(absolute_paths)

    def read_into(self, file: int, start: int, out: np.ndarray) -> None:
        if self._read(out, np.array([[file, start, len(out), 0]], np.int64))[0]:
            raise DamagedSampleError(f"{self.names[file]}: {self._fault(file)}")

    def map(self, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        results: dict[int, Any] = {}
        threads.each(lambda at: results.setdefault(at, work(items[at])), len(items))
        return [results[at] for at in range(len(items))]

    def companions(self, suffix: str) -> dict[int, Files]:
        others = [os.path.splitext(path)[0] + suffix for path in self._paths]
        return {file: LocalFiles([other]) for file, other in enumerate(others) if os.path.isfile(other)}

    def read_spans(
        self, files: np.ndarray, starts: np.ndarray, sizes: np.ndarray, staging: Staging
    ) -> tuple[np.ndarray, np.ndarray, dict[int, str]]:
        """One staging buffer, each span's offset in it, and why any span could not be read."""
        runs, run_of, offsets, total = _plan(files, starts, sizes)
        out = staging(total)[:total]
        failed = self._read(out, runs, (total + len(runs) * _CALL_BYTES) // _BYTES_PER_THREAD)
        if not failed.any():
            return out, offsets, {}
        reasons = {file: self._fault(file) for file in set(runs[failed, 0].tolist())}
        return out, offsets, {span: reasons[files[span]] for span in np.flatnonzero(failed[run_of]).tolist()}

    def _read(self, out: np.ndarray, runs: np.ndarray, wanted_threads: int = 1) -> np.ndarray:
        failed = np.empty(len(runs), np.bool_)
        arguments = failed, out, runs, self._packed.data, self._packed.bounds, self._versions
        _read_together(threads.allowed(wanted_threads), (np.zeros(1, np.int64), *arguments))
        if failed.any():  # a signal, or a moment without free descriptors, must not cost a sample
            _read_together(1, (np.zeros(1, np.int64), *arguments))
        return failed

    def _fault(self, file: int) -> str:
        try:
            os.close(os.open(self._paths[file], libc.OPEN_FLAGS))
            state = os.stat(self._paths[file])
        except OSError:
            return fault(self._paths[file]) or CHANGED
        if [state.st_size, state.st_mtime_ns] != self._versions[file].tolist():
            return CHANGED
        return "the file does not read to its stated size. Check its disk."
