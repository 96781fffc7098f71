"""Many small files, listed in a few arrays and read a chunk at a time without the GIL.

Each file's size is remembered, so a chunk's buffer can be laid out first and a file costs three system calls:
open, readv, close. The read asks for one byte more than expected, which shows whether the size still holds.
"""

import errno
import os
import stat
import unicodedata
from collections.abc import Iterable

import numpy as np

from gpuloader.core import threads
from gpuloader.core.column import Column, Staging, packed_offsets, runs
from gpuloader.core.errors import BadRows
from gpuloader.core.progress import progress
from gpuloader.core.settings import settings
from gpuloader.native import jit
from gpuloader.native.compiling import linked
from gpuloader.native.threads import run_together
from gpuloader.storage import libc

_PATH_MAX = 4096
_SLASH = ord("/")

_FILES_PER_THREAD = 16
_FILES_PER_PROGRESS_STEP = 1 << 14
_ATTEMPTS = 3
FAULTS_OF_THE_PROCESS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class Names:
    """Byte strings in one buffer of uint8, each ended by a zero byte. `bounds` has each one's start, then the end."""

    def __init__(self, data: np.ndarray, bounds: np.ndarray) -> None:
        self.data, self.bounds = data, bounds

    @classmethod
    def of(cls, data: np.ndarray) -> "Names":
        return cls(data, np.concatenate([[0], np.flatnonzero(data == 0) + 1]))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: int) -> str:
        return os.fsdecode(self.data[self.bounds[index] : self.bounds[index + 1] - 1].tobytes())

    def take(self, indices: np.ndarray) -> list[str]:
        starts = self.bounds[indices]
        return unpack_names(self.data[runs(starts, self.bounds[indices + 1] - starts)])


def pack_names(names: Iterable[str]) -> np.ndarray:
    """The buffer of `Names`."""
    return np.frombuffer(bytearray(os.fsencode("\0".join([*names, ""]))), np.uint8)


def unpack_names(data: np.ndarray) -> list[str]:
    return os.fsdecode(data.tobytes()).split("\0")[:-1]


def host_bytes(size_bytes: int) -> np.ndarray:
    """The `Staging` for bytes that go to no device."""
    return np.empty(size_bytes, np.uint8)


@linked()
def _visit(
    cursor: np.ndarray,
    found: np.ndarray,
    out: np.ndarray,
    offsets: np.ndarray,
    sizes: np.ndarray,
    files: np.ndarray,
    names: np.ndarray,
    name_bounds: np.ndarray,
    folder_of: np.ndarray,
    folders: np.ndarray,
    folder_bounds: np.ndarray,
) -> None:
    """Read each file that has a size above 0 into `out`, and measure the others; `found` gets the bytes, or -1."""
    path = np.empty(_PATH_MAX, np.uint8)
    words = np.empty(libc.STATX_WORDS, np.int64)
    while True:
        row = threads.claim(cursor)
        if row >= len(files):
            return
        found[row] = -1
        name, folder = name_bounds[files[row]], folder_bounds[folder_of[row]]
        name_length = name_bounds[files[row] + 1] - name
        folder_length = 0 if names[name] == _SLASH else folder_bounds[folder_of[row] + 1] - folder - 1
        if folder_length + name_length > _PATH_MAX:
            continue
        for index in range(folder_length):
            path[index] = folders[folder + index]
        for index in range(name_length):
            path[folder_length + index] = names[name + index]

        if sizes[row] == 0:
            if libc.statx(libc.AT_FDCWD, path.ctypes.data, 0, libc.STATX_SIZE, words.ctypes.data) == 0:
                found[row] = words[libc.STATX_SIZE_WORD]
            continue
        descriptor = libc.open(path.ctypes.data, libc.OPEN_FLAGS)
        if descriptor < 0:
            continue
        done = 0
        while done < sizes[row]:
            # Two iovecs: the rest of the file's place, then one spare byte.
            words[0], words[1] = np.int64(out.ctypes.data) + offsets[row] + done, sizes[row] - done
            words[2], words[3] = np.int64(words.ctypes.data) + 4 * words.itemsize, 1
            count = libc.readv(descriptor, words.ctypes.data, 2)
            if count <= 0:
                break
            done += count
        libc.close(descriptor)
        found[row] = done


@jit(nogil=True)
def _visit_together(count: int, arguments: tuple[np.ndarray, ...]) -> None:
    run_together(count, _visit, arguments)


@jit()
def _ranges_of(starts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The last start that is at most each value. NumPy's `searchsorted` would give up the GIL."""
    found = np.empty_like(values)
    for index in range(len(values)):
        low, high = 0, len(starts)
        while high - low > 1:
            middle = (low + high) >> 1
            low, high = (middle, high) if starts[middle] <= values[index] else (low, middle)
        found[index] = low
    return found


@jit(boundscheck=True)
def _room_for(known: np.ndarray, files: np.ndarray, most_bytes: int) -> tuple[np.ndarray, bool]:
    """The size of each file, or 0 where it must be measured first; and whether all have one."""
    sizes, complete = np.empty(len(files), np.int64), True
    for row in range(len(files)):
        sizes[row] = known[files[row]] if 0 < known[files[row]] <= most_bytes else 0
        complete &= sizes[row] > 0
    return sizes, complete


class FileList:
    """File `i` is `names[i]` in the folder whose range of `first_files` holds `i`, unless the name is absolute."""

    def __init__(self, folders: Names, first_files: np.ndarray, names: Names, sizes: np.ndarray | None = None) -> None:
        """`folders` end with a slash. `sizes` are measured if not given, and corrected as files change."""
        self._folders, self._first_files, self._names = folders, first_files, names
        self.sizes = self._measure_all() if sizes is None else sizes

    @classmethod
    def under(cls, folder: str, names: Names, sizes: np.ndarray | None = None) -> "FileList":
        """Files whose names are paths from one folder."""
        return cls(Names.of(pack_names([os.path.join(folder, "")])), np.array([0, len(names)]), names, sizes)

    def __len__(self) -> int:
        return len(self._names)

    def missing(self) -> np.ndarray:
        """The files that were not there or empty when last seen, and still are."""
        rows = np.flatnonzero(self.sizes <= 0)
        self.sizes[rows] = self._measure(rows)
        return rows[self.sizes[rows] <= 0]

    def folder_of(self, indices: np.ndarray) -> np.ndarray:
        return _ranges_of(self._first_files, np.ascontiguousarray(indices, np.int64))

    def path(self, index: int) -> str:
        return os.path.join(self._folders[int(self.folder_of(np.array([index]))[0])], self._names[index])

    def read(self, indices: np.ndarray, staging: Staging) -> Column:
        """The files' bytes as they are now, one after another in one staging buffer."""
        out, indices = np.empty(0, np.uint8), np.ascontiguousarray(indices, np.int64)
        for _ in range(_ATTEMPTS):
            sizes, complete = _room_for(self.sizes, indices, min(settings.max_record_bytes, 1 << 62))
            offsets, total = packed_offsets(sizes[:, None])
            out = staging(total) if len(out) < total else out
            found = self._visit(indices, out, offsets, sizes)
            if complete and found.tobytes() == sizes.tobytes():
                return Column(out[:total], offsets, sizes[:, None])
            rows = np.flatnonzero((found != sizes) | (sizes == 0))
            measured = self.sizes[indices[rows]] = self._measure(indices[rows])
            resized = (measured > 0) & (measured <= settings.max_record_bytes) & (measured != sizes[rows])
            if not resized.all():
                reasons = {row: reason for row in rows.tolist() if (reason := fault(self.path(indices[row])))}
                if reasons:
                    raise BadRows(reasons, damaged=True)
        reason = "the file does not read to its stated size. Wait for whatever writes it, or check the disk."
        raise BadRows(dict.fromkeys(rows.tolist(), reason), damaged=True)

    def _measure(self, indices: np.ndarray) -> np.ndarray:
        zeros = np.zeros(len(indices), np.int64)
        return self._visit(indices, np.empty(0, np.uint8), zeros, zeros)

    def _measure_all(self) -> np.ndarray:
        sizes = np.empty(len(self), np.int64)
        with progress("Measuring files", len(self)) as bar:
            for start in range(0, len(self), _FILES_PER_PROGRESS_STEP):
                indices = np.arange(start, min(start + _FILES_PER_PROGRESS_STEP, len(self)))
                sizes[indices] = self._measure(indices)
                bar.update(len(indices))
        return sizes

    def _visit(self, indices: np.ndarray, out: np.ndarray, offsets: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        found = np.empty(len(indices), np.int64)
        files = (indices, self._names.data, self._names.bounds)
        folders = (self.folder_of(indices), self._folders.data, self._folders.bounds)
        count, cursor = threads.allowed(len(indices) // _FILES_PER_THREAD), np.zeros(1, np.int64)
        _visit_together(count, (cursor, found, out, offsets, sizes, *files, *folders))
        return found


def fault(path: str) -> str | None:
    """Why a file cannot be a sample, if it cannot."""
    try:
        descriptor = os.open(path, libc.OPEN_FLAGS)
        try:
            state = os.fstat(descriptor)
            if not stat.S_ISREG(state.st_mode):
                return "it is not a regular file. Remove it, or put the sample in its place."
            os.read(descriptor, 1)
        finally:
            os.close(descriptor)
    except FileNotFoundError:
        if any(os.path.exists(unicodedata.normalize(form, path)) for form in ("NFC", "NFD")):
            return "the file's name on disk encodes its accents another way, as after a copy from macOS. Use that name."
        return "the file is missing: it was deleted or moved, or is a broken link. Restore it, or list the data again."
    except OSError as error:
        if error.errno in FAULTS_OF_THE_PROCESS:
            raise  # skipping would drop good samples
        return f"the file cannot be read ({error.strerror}). Check its permissions and its disk."
    if state.st_size == 0:
        return "the file is empty. Restore or remove it."
    if state.st_size > settings.max_record_bytes:
        return (
            f"the file has {state.st_size:,} bytes, over the limit of {settings.max_record_bytes:,}. "
            "Raise it with gpuloader.config.set_max_record_bytes()."
        )
    return None
