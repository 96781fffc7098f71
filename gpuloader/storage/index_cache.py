"""Indexes saved in the user's cache folder, so that a dataset is scanned once.

A saved index is a fixed head (magic with the version, CRC-32 of the rest, length of the table), a JSON table
(the stamp, and each array's name, dtype, shape and offset), then the arrays' bytes.
"""

import contextlib
import fcntl
import functools
import hashlib
import json
import math
import os
import struct
import time
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpuloader.storage.atomic import make_private_folder, new_private_file

Index = dict[str, np.ndarray]

_MAGIC = b"GPLIDX01"
_HEAD = struct.Struct("<8sII")
_ALIGNMENT = 16
_SECOND_NS = 10**9
_FINE_TICK_NS = 20 * 10**6  # Linux stamps files with a clock that moves every 1 to 10 ms
_COARSE_TICK_NS = 2 * _SECOND_NS  # FAT; Lustre and HFS+ keep whole seconds
_CLOCK_SKEW_NS = 600 * _SECOND_NS  # a file server's clock may run ahead of ours


def cache_folder() -> Path:
    """GPULOADER_CACHE_DIR, else XDG_CACHE_HOME/gpuloader, else ~/.cache/gpuloader. It may not exist yet."""
    general = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(os.environ.get("GPULOADER_CACHE_DIR") or f"{general}/gpuloader")).absolute()


def cached_index(
    kind: str,
    location: str,
    stamp: str,
    build: Callable[[], Index],
    is_current: Callable[[Index], bool] = lambda index: True,
) -> Index:
    """The arrays that `build` returns (no object dtypes), from the saved copy while `stamp` stays the same.

    `kind` names the layout of the arrays, so give it a version ("tar-1"). `location` is the data's place with any
    option that changes the index. `is_current` is for checks that need the saved arrays. Of processes that start
    together, one builds while the others wait.
    """
    place = hashlib.sha256(os.fsencode(location)).hexdigest()[:32]
    path = cache_folder() / "indexes" / f"{kind}-{place}.index"

    def saved() -> Index | None:
        index = _load(path, stamp)
        return index if index is not None and is_current(index) else None

    if (index := saved()) is not None:
        return index
    with exclusive(path.with_suffix(".lock")):
        if (index := saved()) is not None:
            return index
        index = build()
        try:
            _save(path, stamp, index)
        except OSError as error:
            warnings.warn(
                f"Indexes cannot be saved in {path.parent} ({error.strerror}), so each run builds them again. "
                "Set GPULOADER_CACHE_DIR to a folder that can be written.",
                stacklevel=1,
            )
        return index


def pack_notes(**notes: Any) -> Index:
    """The part of an index that holds what is no array, as JSON."""
    return {"notes": np.frombuffer(json.dumps(notes).encode(), np.uint8)}


def notes_in(index: Index) -> dict[str, Any]:
    return json.loads(index["notes"].tobytes())


def file_stamp(paths: Iterable[str]) -> str:
    """A stamp for local files that any later write or replacement changes."""
    return stamp_of([os.stat(path) for path in paths])


def stamp_of(states: Sequence[os.stat_result]) -> str:
    """`file_stamp` from states that were just taken. Read the files only after it returns."""
    wait_for_next_tick(states)
    return hashlib.sha256(repr([version(state) for state in states]).encode()).hexdigest()


def version(state: os.stat_result) -> str:
    """Differs after a change, even one that puts the old mtime back, as `cp -p` and `rsync` do."""
    return f"{state.st_ino}:{state.st_size}:{state.st_mtime_ns}:{state.st_ctime_ns}"


def wait_for_next_tick(states: Sequence[os.stat_result]) -> None:
    """Call between `stat` and reading: a second change within one tick of the file clock gets the first's time."""
    now, wait_ns = time.time_ns(), 0
    for state in states:
        tick = _FINE_TICK_NS if state.st_ctime_ns % _SECOND_NS else _COARSE_TICK_NS
        if state.st_ctime_ns < now + _CLOCK_SKEW_NS:
            wait_ns = max(wait_ns, min(tick, state.st_ctime_ns + tick - now))
    if wait_ns:
        time.sleep(wait_ns / _SECOND_NS)


@contextlib.contextmanager
def exclusive(lock_path: Path) -> Iterator[None]:
    """Let one process in at a time where locks can be had. They only save work: writes are atomic without them."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            make_private_folder(lock_path.parent)
            lock = stack.enter_context(open(lock_path, "ab", opener=functools.partial(os.open, mode=0o600)))
            fcntl.flock(lock, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # closing would leave it held by a forked child
        yield


def _save(path: Path, stamp: str, index: Index) -> None:
    parts: list[bytes | memoryview] = []
    entries, offset = [], 0
    for name, array in index.items():
        entries.append((name, np.lib.format.dtype_to_descr(array.dtype), array.shape, offset))
        padding = bytes(-array.nbytes % _ALIGNMENT)
        parts += [np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, padding]
        offset += array.nbytes + len(padding)
    table = json.dumps({"stamp": stamp, "arrays": entries}).encode()
    table += b" " * (-len(table) % _ALIGNMENT)
    checksum = zlib.crc32(table)
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    with new_private_file(path) as out:
        out.writelines([_HEAD.pack(_MAGIC, checksum, len(table)), table, *parts])


def _load(path: Path, stamp: str) -> Index | None:
    try:
        # Read, not mapped: on NFS a mapped file that another node replaces kills the process.
        data = np.fromfile(path, np.uint8).data
        magic, checksum, table_bytes = _HEAD.unpack_from(data)
        if magic != _MAGIC or zlib.crc32(data[_HEAD.size :]) != checksum:
            return None
        start = _HEAD.size + table_bytes
        table = json.loads(data[_HEAD.size : start].tobytes())
    except (OSError, ValueError, struct.error):
        return None
    if table["stamp"] != stamp:
        return None
    return {
        name: np.frombuffer(data, np.lib.format.descr_to_dtype(dtype), math.prod(shape), start + offset).reshape(shape)
        for name, dtype, shape, offset in table["arrays"]
    }
