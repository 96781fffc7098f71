"""Files behind URLs, read through fsspec in ranges: several at once, tried again on failure, and kept on disk if asked.

URLs can hold passwords and signatures, so messages show neither a URL's user nor its query.
"""

import contextlib
import functools
import hashlib
import os
import re
import time
import warnings
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import numpy as np

from gpuloader.core import threads
from gpuloader.core.errors import DataError
from gpuloader.core.redaction import public, redacted
from gpuloader.storage import paths, throttling
from gpuloader.storage.atomic import new_private_file
from gpuloader.storage.spans import CHANGED, Files

Range = tuple[int, int, int]  # file, start, stop

RETRY_SECONDS = (0.1, 0.3, 1.0, 3.0, 6.0)
PAGE_BYTES = 1 << 20
_REQUEST_BYTES = 8 << 20
_REQUESTS_AT_ONCE = 16
_FILES_AT_ONCE = 8
_UNRANGED_BYTES = 64 << 20  # the most that is fetched whole, again and again, from a server that ignores ranges
_VERSION_KEYS = ("ETag", "etag", "Content-MD5", "Digest", "LastModified", "Last-Modified", "mtime", "created")
_SIGNING_KEYS = re.compile(
    r"x-amz-.*|x-goog-.*|signature|expires|policy|key-pair-id|awsaccesskeyid|googleaccessid|(access_)?token"
    r"|sig|s[ept]|sk[est]",
    re.IGNORECASE,
)
_PACKAGES = {"gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs", "hf": "huggingface_hub"}


def is_url(path: Any) -> bool:
    return isinstance(path, str) and re.match(r"[a-zA-Z][\w+.-]*://", path) is not None


def _is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def _identity(url: str) -> str:
    """The same for every signature of one file."""
    query = parse_qsl(urlsplit(url).query, keep_blank_values=True)
    return repr((public(url), [(key, value) for key, value in query if not _SIGNING_KEYS.fullmatch(key)]))


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]


def _in_parallel(work: Callable[[Any], Any], items: Sequence[Any], most: int = _REQUESTS_AT_ONCE) -> list[Any]:
    """Waiting for a server takes no core, so these threads are not the loader's."""
    if len(items) <= 1:
        return list(map(work, items))
    pool = threads.Pool("gpuloader-remote")
    futures = [pool.submit(functools.partial(work, item)) for item in items]
    try:
        pool.grow(min(most, len(items)))
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()
        pool.close()


class Refused(DataError):
    """The server says that a file is missing or forbidden, which asking again does not change."""


def _retrying(url: str, request: Callable[[], Any]) -> Any:
    for pause in (*RETRY_SECONDS, None):
        try:
            return request()
        except DataError:
            raise
        except Exception as error:
            # fsspec's HTTP layer reports every failure to look a file up as FileNotFoundError, from the real one.
            cause = error.__cause__ if _is_http(url) and error.__cause__ else error
            status = getattr(cause, "status", None)
            # Not its repr, which can hold the request's headers.
            detail = f"HTTP {status}" if status else f"{type(cause).__name__}: {redacted(str(cause)):.300}"
            wait = throttling.asked_wait(cause)
            final = status in (400, 401, 403, 404, 410) or isinstance(cause, FileNotFoundError | PermissionError)
        if final:
            raise Refused(f"{public(url)} is missing or forbidden ({detail}). Check the URL and storage_options.")
        if wait > throttling.LONGEST_WAIT_SECONDS:
            raise DataError(f"The server of {public(url)} asks for a pause of {wait:,.0f} seconds. Try again then.")
        if pause is not None:
            time.sleep(pause)
    raise DataError(
        f"{public(url)} could not be read in {len(RETRY_SECONDS) + 1} tries ({detail}). "
        "Check the server, the network and storage_options."
    )


class Storage:
    """The way to the servers: fsspec's options, and the folder of the disk cache if there is one."""

    def __init__(self, options: Mapping[str, Any], disk_cache: Path | None) -> None:
        self._options, self.disk_cache = dict(options), disk_cache
        self._systems: dict[tuple[int, str], Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self._options, self.disk_cache)

    def system(self, url: str) -> Any:
        protocol = url.partition("://")[0]
        key = os.getpid(), protocol  # fsspec's connections do not survive a fork
        if key not in self._systems:
            try:
                import fsspec

                self._systems[key] = fsspec.filesystem(protocol, **self._options_for(url))
            except ImportError as error:
                command = f'pip install ".[remote]" {_PACKAGES.get(protocol, "")}'.strip()
                raise ImportError(f"Reading {protocol}:// URLs needs more packages: {command} ({error})") from error
        return self._systems[key]

    def _options_for(self, url: str) -> dict[str, Any]:
        if not _is_http(url):
            return self._options
        from gpuloader.storage import http

        return http.options(self._options)

    def glob(self, pattern: str) -> list[str]:
        """The URLs that a pattern stands for. One that has no wildcard stands for itself."""
        if not re.search(r"[*]" if _is_http(pattern) else r"[*?\[]", public(pattern)):
            return [pattern]
        system, fixed_parts = self.system(pattern), set(pattern.split("/"))
        system.invalidate_cache()
        found = _retrying(pattern, lambda: system.glob(pattern, detail=True))
        return sorted(
            name if is_url(name) else f"{pattern.partition('://')[0]}://{name}"
            for name, details in found.items()
            if details["type"] == "file" and not any(map(paths.is_hidden, set(name.split("/")) - fixed_parts))
        )

    def look_up(self, url: str) -> tuple[int, str | None]:
        """A file's size, and its version if the server gives one."""
        system = self.system(url)

        def request() -> Any:
            system.invalidate_cache(url)
            return system.info(url)

        details = _retrying(url, request)
        if details["type"] != "file":
            raise Refused(f"{public(url)} is a folder. Name its files, or end the URL with a pattern such as /*.tar.")
        if details["size"] is None:
            raise DataError(f"The server does not give the size of {public(url)}. Download the file first.")
        return details["size"], next((str(details[key]) for key in _VERSION_KEYS if details.get(key)), None)


class RemoteFiles(Files):
    is_remote = True
    window_bytes = 4 * _REQUEST_BYTES

    def __init__(self, urls: list[str], storage: Storage) -> None:
        self._urls, self._storage = urls, storage
        storage.system(urls[0])
        self._versions = _in_parallel(storage.look_up, urls)
        self.names = [public(url) for url in urls]
        self.sizes = np.array([size for size, _ in self._versions], np.int64)
        self.location = _digest([_identity(url) for url in urls])
        self.stamp = _digest(self._versions) if all(version for _, version in self._versions) else None
        if storage.disk_cache and self.stamp is None:
            warnings.warn(
                f"The server gives no ETag or date for {self!r}, so a copy on disk could go stale and none is kept.",
                stacklevel=1,
            )
        self._disk_cache = storage.disk_cache if self.stamp else None

    def read_into(self, file: int, start: int, out: np.ndarray) -> None:
        out[:] = self.fetch([(file, start, start + len(out))])[0]

    def map(self, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return _in_parallel(work, items, _FILES_AT_ONCE)

    def companions(self, suffix: str) -> dict[int, Files]:
        def companion(url: str) -> Files | None:
            path, mark, query = url.partition("?")
            with contextlib.suppress(Refused):
                return RemoteFiles([os.path.splitext(path)[0] + suffix + mark + query], self._storage)
            return None

        return {file: other for file, other in enumerate(_in_parallel(companion, self._urls)) if other is not None}

    def fetch(self, ranges: Sequence[Range]) -> list[np.ndarray]:
        """The bytes of each range, in memory of their own. Ranges that touch share a request."""
        layouts = [self._pieces(*wanted) for wanted in ranges]
        pieces = sorted({piece for layout in layouts for piece in layout})
        found = {piece: data for piece in pieces if (data := self._load_page(piece)) is not None}
        found |= self._download([piece for piece in pieces if piece not in found])
        results = []
        for (_, start, stop), layout in zip(ranges, layouts, strict=True):
            parts = [found[piece][max(0, start - piece[1]) : stop - piece[1]] for piece in layout]
            results.append(np.concatenate([np.empty(0, np.uint8), *parts]))
        return results

    def _pieces(self, file: int, start: int, stop: int) -> list[Range]:
        """A range cut where pages end; with a disk cache, those whole pages."""
        pages = range(start - start % PAGE_BYTES, stop, PAGE_BYTES) if start < stop else ()
        low, high = (0, int(self.sizes[file])) if self._disk_cache else (start, stop)
        return [(file, max(page, low), min(page + PAGE_BYTES, high)) for page in pages]

    def _download(self, pieces: list[Range]) -> dict[Range, np.ndarray]:
        runs: list[list[Range]] = []
        for file, start, stop in pieces:
            if not runs or runs[-1][-1][::2] != (file, start) or stop - runs[-1][0][1] > _REQUEST_BYTES:
                runs.append([])
            runs[-1].append((file, start, stop))
        found: dict[Range, np.ndarray] = {}
        for run, data in zip(runs, _in_parallel(self._request, runs), strict=True):
            found |= {piece: data[piece[1] - run[0][1] : piece[2] - run[0][1]] for piece in run}
        # Checked afterwards, so that the bytes in hand are known to be of the indexed version.
        _in_parallel(self._check_unchanged, list({file for file, _, _ in pieces}))
        if self._disk_cache:
            for piece, data in found.items():
                self._save_page(piece, data)
        return found

    def _request(self, run: list[Range]) -> np.ndarray:
        (file, start, _), stop = run[0], run[-1][2]
        url, size = self._urls[file], self.sizes[file]
        extra = {"raise_for_status": functools.partial(self._vet, file, start)} if _is_http(url) else {}
        system = self._storage.system(url)

        def request() -> np.ndarray:
            try:
                data = np.frombuffer(system.cat_file(url, start=start, end=stop, **extra), np.uint8)
            except Exception as error:
                if getattr(error, "status", None) == 416:  # the range is past the end
                    self._check_unchanged(file)
                raise
            if len(data) == size:  # the server ignored the range
                return data[start:stop].copy()
            if len(data) != stop - start:
                self._check_unchanged(file)
                raise OSError(f"{len(data)} bytes came in place of {stop - start}")
            return data

        return _retrying(url, request)

    async def _vet(self, file: int, start: int, response: Any) -> None:
        """Look at an HTTP response's head before its body is read."""
        response.raise_for_status()
        if response.status == 206 and not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
            response.close()
            raise OSError("the server sent another range than was asked for")
        if response.status == 200 and self.sizes[file] > _UNRANGED_BYTES:
            response.close()
            raise DataError(f"The server of {self.names[file]} cannot send parts of a file. Download the file first.")

    def _check_unchanged(self, file: int) -> None:
        if self._storage.look_up(self._urls[file]) != self._versions[file]:
            raise DataError(f"{self.names[file]}: {CHANGED}")

    def _page_path(self, page: Range) -> Path:
        assert self._disk_cache
        file, start, _ = page
        return self._disk_cache / f"v1-{_digest((_identity(self._urls[file]), self._versions[file]))}" / str(start)

    def _load_page(self, page: Range) -> np.ndarray | None:
        """A saved page is its bytes and their CRC-32."""
        if not self._disk_cache:
            return None
        try:
            saved = np.fromfile(self._page_path(page), np.uint8)
        except OSError:
            return None
        data, checksum = saved[:-4], saved[-4:].tobytes()
        return data if len(data) == page[2] - page[1] and zlib.crc32(data.data).to_bytes(4) == checksum else None

    def _save_page(self, page: Range, data: np.ndarray) -> None:
        path = self._page_path(page)
        try:
            with new_private_file(path) as out:
                out.writelines([data.data, zlib.crc32(data.data).to_bytes(4)])
        except OSError as error:
            warnings.warn(
                f"The disk cache {self._disk_cache} cannot be written ({error.strerror}), so files are fetched again. "
                "Free some space, or pass another folder as disk_cache.",
                stacklevel=1,
            )
