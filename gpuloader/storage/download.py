"""Fetching public datasets. Nothing appears in the user's folder before its checksum is right."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from gpuloader.core.progress import progress
from gpuloader.storage import index_cache, throttling
from gpuloader.storage.atomic import new_file

RETRY_WAITS_SECONDS = (1.0, 4.0)
_TIMEOUT_SECONDS = 30
_BLOCK_BYTES = 1 << 18


class Published(NamedTuple):
    url: str
    md5: str  # the only checksum that these datasets' makers publish

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    def is_at(self, path: str | Path) -> bool:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() == self.md5


@contextlib.contextmanager
def turn(owner: str, folder: str) -> Iterator[None]:
    """Make the folder, and keep other ranks waiting. Look for the files inside the block: one may have fetched them."""
    key = hashlib.sha256(os.fsencode(os.path.realpath(folder))).hexdigest()[:32]
    with index_cache.exclusive(index_cache.cache_folder() / "downloads" / f"{key}.lock"):
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise ValueError(f"{owner}: cannot make the folder {folder} ({error.strerror}). Pass another.") from error
        yield


def fetch_file(published: Published, folder: str) -> None:
    with new_file(Path(folder, published.name), overwrite=False) as out:
        _fetch(published, out, folder)


def fetch_archive(published: Published, folder: str, inner_folder: str) -> None:
    """Unpack a tar's files into `folder/inner_folder`. A copy of the tar that is already in `folder` is used."""
    import tarfile

    # Unpacked aside and moved as a whole, because a part of the files would pass for a smaller dataset.
    with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=folder) as aside:
        archive, unpacked = Path(folder, published.name), Path(aside, inner_folder)
        if not published.is_at(archive):
            archive = Path(aside, published.name)
            with open(archive, "wb") as out:
                _fetch(published, out, folder)
        unpacked.mkdir()
        with tarfile.open(archive, "r|gz") as tar:
            for member in tar:
                if member.isfile() and (data := tar.extractfile(member)):
                    with open(unpacked / os.path.basename(member.name), "wb") as out:
                        shutil.copyfileobj(data, out)
        target = Path(folder, inner_folder)
        try:
            unpacked.rename(target)
        except OSError:  # the folder has files already, which stay as they are
            for file in unpacked.iterdir():
                if not os.path.lexists(target / file.name):
                    file.rename(target / file.name)


def _fetch(published: Published, out: IO[bytes], folder: str) -> None:
    asked = 0.0
    for wait in (0.0, *RETRY_WAITS_SECONDS):
        if asked > throttling.LONGEST_WAIT_SECONDS:
            break
        time.sleep(max(wait, asked))
        out.seek(0)
        out.truncate()
        digest = hashlib.md5(usedforsecurity=False)
        try:
            for block in _blocks(published):
                digest.update(block)
                out.write(block)
        except ConnectionError as error:
            problem, asked = str(error), throttling.asked_wait(error.__cause__)
            continue
        if digest.hexdigest() == published.md5:
            return
        problem = f"the {out.tell():,} bytes that came have the MD5 checksum {digest.hexdigest()}, not {published.md5}"
    raise ConnectionError(
        f"Could not download {published.url}: {problem}. Check the network and any proxy (https_proxy), "
        f"or fetch the file another way and put it in {folder}."
    )


def _blocks(published: Published) -> Iterator[bytes]:
    """Every fault of the network becomes a ConnectionError, unlike a full disk, which no retry would help."""
    import http.client
    import urllib.request

    try:
        with (
            urllib.request.urlopen(published.url, timeout=_TIMEOUT_SECONDS) as response,
            progress(f"Downloading {published.name}", response.length, "B") as bar,
        ):
            while block := response.read(_BLOCK_BYTES):
                bar.update(len(block))
                yield block
    except (OSError, http.client.HTTPException) as error:
        raise ConnectionError(str(error)) from error
