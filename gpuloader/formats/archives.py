"""Where the files of a zip or tar archive lie in it, and unpacking those of a zip."""

import os
import posixpath
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from typing import IO

import numpy as np

from gpuloader.core import threads
from gpuloader.core.errors import DataError
from gpuloader.formats.fields import integers
from gpuloader.formats.tar import BLOCK_BYTES
from gpuloader.native import jit, libraries
from gpuloader.native.routines import call, copy_bytes

# How a member is stored. Only a tar's have no checksum.
PLAIN, STORED, DEFLATED, LINK = range(4)
MEMBER = integers("start", "stored_size", "size", "method", "checksum")

_LOCAL_HEADER_BYTES, _ENCRYPTED, _UTF8 = 30, 1, 1 << 11
_ZIP_METHODS = {zipfile.ZIP_STORED: STORED, zipfile.ZIP_DEFLATED: DEFLATED}
_BYTES_PER_THREAD = 1 << 18

Member = tuple[int, int, int, int, int]  # the fields of a MEMBER
Entry = tuple[str, Member]  # a folder's name ends with a slash


def entries(file: IO[bytes]) -> Iterator[Entry]:
    """Raises a `DataError` that says what is wrong with the archive, without naming it."""
    start = file.read(4)
    file.seek(0)
    try:
        if start.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zX", b"\x28\xb5\x2f\xfd")):
            raise DataError("is compressed as a whole, so it cannot be read in place. Unpack it, or gunzip it to a tar")
        yield from _zip_entries(file) if start in (b"PK\3\4", b"PK\5\6") else _tar_entries(file)
    except DataError:
        raise
    except (zipfile.BadZipFile, tarfile.TarError, ValueError, NotImplementedError) as error:
        raise DataError(f"is cut short, or is no zip or tar archive ({error}). Fetch it again, or unpack it") from None


def _tidy(name: str, is_folder: bool) -> str:
    return posixpath.normpath("/" + name).lstrip("/") + "/" * is_folder


def _zip_entries(file: IO[bytes]) -> Iterator[Entry]:
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
    for member in members:
        name = member.filename
        if not member.flag_bits & _UTF8 and name == member.orig_filename:
            name = os.fsdecode(name.encode("cp437"))  # the bytes, as `unzip` keeps them: macOS does not mark its UTF-8
        name = name.replace("\\", "/")
        if member.flag_bits & _ENCRYPTED or member.compress_type not in _ZIP_METHODS:
            raise DataError(f"holds {name!a} encrypted, or packed by another method than deflate. Unpack it")
        header = os.pread(file.fileno(), _LOCAL_HEADER_BYTES, max(member.header_offset, 0))
        if not header.startswith(b"PK\3\4"):
            raise ValueError(f"{name!a} is not where the directory says")
        lengths = int.from_bytes(header[-4:-2], "little") + int.from_bytes(header[-2:], "little")
        method = LINK if stat.S_ISLNK(member.external_attr >> 16) else _ZIP_METHODS[member.compress_type]
        place = member.header_offset + _LOCAL_HEADER_BYTES + lengths, member.compress_size, member.file_size
        yield _tidy(name, name.endswith("/")), (*place, method, member.CRC)


def _tar_entries(file: IO[bytes]) -> Iterator[Entry]:
    """`tarfile` seeks from header to header, so the files' bytes are not read."""
    found: dict[str, Member] = {}
    links, end = {}, 0
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for member in archive:
            name, size = _tidy(member.name, member.isdir()), member.size * member.isreg()
            found[name] = member.offset_data, size, size, PLAIN if member.isreg() and not member.issparse() else LINK, 0
            end = member.offset_data + size + -size % BLOCK_BYTES
            if member.islnk() or member.issym():
                links[name] = posixpath.join(posixpath.dirname(name) * member.issym(), member.linkname)
            yield name, found[name]
    rest = os.pread(file.fileno(), 1 << 20, end)
    if len(rest) < BLOCK_BYTES or any(rest):  # `tarfile` takes a missing or damaged header for the end
        raise ValueError(f"it has no valid header or end at byte {end:,}")
    for name, target in links.items():
        target = _tidy(target, False)
        yield name, found.get(_tidy(links.get(target, target), False), found[name])  # it may be a link itself


@jit(nogil=True)
def _unpack_members(
    cursor: np.ndarray,
    good: np.ndarray,
    targets: np.ndarray,
    sources: np.ndarray,
    members: np.ndarray,
    inflate: int,
    crc32: int,
    inflater: int,
) -> None:
    while True:
        row = threads.claim(cursor)
        if row >= len(members):
            return
        member = members[row]
        if member.method == DEFLATED:
            whole = call(inflate, (inflater, sources[row], member.stored_size, targets[row], member.size, 0)) == 0
        else:
            whole = member.stored_size == member.size
            if whole and targets[row] != sources[row]:
                copy_bytes(targets[row], sources[row], member.size)
        good[row] = whole and call(crc32, (0, targets[row], member.size)) & 0xFFFFFFFF == member.checksum


def unpack(out: np.ndarray, to: np.ndarray, data: np.ndarray, starts: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Put a zip's members in their places, which may be where they are, and tell which match their checksums."""
    if not (library := libraries.linked_by("deflate", "libdeflate_crc32")):
        raise RuntimeError("Reading a zip needs the libdeflate of imagecodecs' wheel. Install that, or unpack the zip.")
    good = np.zeros(len(members), np.bool_)
    functions = map(libraries.address, (library.libdeflate_deflate_decompress, library.libdeflate_crc32))
    arguments = good, out.ctypes.data + to, data.ctypes.data + starts, members, *functions

    def work(cursor: np.ndarray) -> None:
        with libraries.inflater(library) as inflater:
            _unpack_members(cursor, *arguments, inflater)

    threads.share(work, threads=0 if out is data else len(out) // _BYTES_PER_THREAD)
    return good
