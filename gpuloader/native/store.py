"""Machine code on disk: one folder for each version of the package's source, and one file for each compiled function.

Numba's own cache notices edits only in a function's own file, writes beside the source, and lets processes overwrite
each other's entries. Loading a file runs what is in it, so only folders that no other user can write to are read.
"""

import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
import stat
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import llvmlite
import numba
import numpy as np

# Numba's settings for code that any x86-64 processor with these features can run.
PORTABLE_SETTINGS = {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": "+crc32"}
PORTABLE_FEATURES = frozenset({"+avx2", "+bmi", "+bmi2", "+crc32", "+f16c", "+fma", "+lzcnt", "+movbe"})

_PACKAGE = Path(__file__).parents[1]
_VERSIONS_KEPT = 8
_MOST_WAIT_SECONDS = 60.0  # for another process, which may have been stopped


def _version() -> str:
    digest = hashlib.sha256(repr((sys.version, numba.__version__, llvmlite.__version__, np.__version__)).encode())
    for folder, inside, names in os.walk(_PACKAGE):
        inside[:] = sorted(set(inside) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith(".py") and not name.startswith("."):  # editors' lock files end so too
                digest.update(Path(folder, name).read_bytes())
    return digest.hexdigest()[:20]


_VERSION = _version()  # now, since the files may be replaced while this process runs


def read(name: str) -> bytes | None:
    for folder in _folders()[0]:
        with contextlib.suppress(OSError, zlib.error):  # absent, or cut short by a crash
            return zlib.decompress((folder / name).read_bytes())
    return None


def write(name: str, content: bytes) -> None:
    """Keep it if that can be done. A full disk costs only the time to compile again."""
    if folder := writable_folder():
        with contextlib.suppress(OSError):
            if _version() != _VERSION:  # a module that was imported since may be of another version
                return
            with tempfile.TemporaryDirectory(dir=folder) as partial:
                with open(Path(partial, name), "wb", opener=_open_privately) as file:
                    file.write(zlib.compress(content, 1))
                os.replace(file.name, folder / name)


@contextlib.contextmanager
def reserved(name: str, waiting: Callable[[], None]) -> Iterator[None]:
    """Let one process at a time make this file, so that ranks compile it once. Safety does not depend on it."""
    with contextlib.ExitStack() as stack:
        if folder := writable_folder():
            with contextlib.suppress(OSError):  # not every network file system has locks
                lock = stack.enter_context(open(folder / f"{name}.lock", "wb", opener=_open_privately))
                deadline = time.monotonic() + _MOST_WAIT_SECONDS
                while not _try_to_lock(lock.fileno()) and time.monotonic() < deadline:
                    waiting()
                    time.sleep(0.01)
        yield


def writable_folder() -> Path | None:
    return _folders()[1]


def _try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


@functools.cache
def _folders() -> tuple[list[Path], Path | None]:
    """The folders to read, and the one to write to. Root's is read too: an image is built by root and run by anyone."""
    readable, user = [], os.geteuid()
    for place in _places():
        own, roots = (Path(place, f"gpuloader-code-{owner}") for owner in (user, 0))
        with contextlib.suppress(OSError):
            own.mkdir(0o700, parents=True, exist_ok=True)
        if user and _is_kept_by(0, roots):
            readable.append(roots / _VERSION)
        if _is_kept_by(user, own):
            readable.append(own / _VERSION)
            with contextlib.suppress(OSError):
                _begin_using(own / _VERSION)
                return readable[::-1], own / _VERSION
    return readable, None


def _places() -> Iterator[str]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield os.path.abspath(chosen)
    if os.path.isabs(users := os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")):
        yield users
    with contextlib.suppress(FileNotFoundError):  # no folder at all can be written
        yield tempfile.gettempdir()


def _is_kept_by(owner: int, folder: Path) -> bool:
    try:
        found = folder.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(found.st_mode) and found.st_uid == owner and not found.st_mode & 0o022


def _begin_using(folder: Path) -> None:
    """Raises unless it can be written. The versions that have rested longest make room for a new one."""
    is_new = not folder.is_dir()
    folder.mkdir(0o700, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    os.utime(folder)
    with contextlib.suppress(OSError):  # another rank is removing them too
        versions = sorted(folder.parent.iterdir(), key=os.path.getmtime) if is_new else []
        for old in versions[:-_VERSIONS_KEPT]:
            shutil.rmtree(old)
