"""MNIST's idx format: two zero bytes, a type code, the rank, a big-endian uint32 for each axis, then the values."""

import gzip
import io
import math
import struct
import zlib

import numpy as np

from gpuloader.core.errors import DataError

_GZIP_MAGIC = b"\x1f\x8b"
_UNSIGNED_BYTE = 0x08
_BLOCK_BYTES = 1 << 22


def read_idx(file: io.BufferedReader, rank: int) -> np.ndarray:
    """The uint8 array in a plain or gzipped file. Raises `DataError` with the reason."""
    try:
        return _parse(gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file, rank)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise DataError(f"its gzip stream is cut or damaged ({error})") from error


def _parse(stream: io.BufferedIOBase, rank: int) -> np.ndarray:
    magic, header_bytes = bytes([0, 0, _UNSIGNED_BYTE, rank]), 4 + 4 * rank
    header = stream.read(header_bytes)
    if not magic.startswith(header[:4]):
        raise DataError(f"an idx file of bytes with {rank} axes starts with {magic!r}, but this has {header!r}")
    if len(header) < header_bytes:
        raise DataError(f"it ends after {len(header)} bytes, inside its header of {header_bytes}")
    shape = struct.unpack_from(f">{rank}I", header, 4)
    size = math.prod(shape)
    if not size:
        raise DataError(f"it holds no values: its header gives the shape {shape}")
    # In blocks, so that memory follows the bytes that are there and not the header's claim.
    data = bytearray()
    while block := stream.read(min(_BLOCK_BYTES, size + 1 - len(data))):
        data += block
    if len(data) != size:
        found = f"it is cut short after {len(data):,}" if len(data) < size else "more follow"
        raise DataError(f"its header gives the shape {shape}, which is {size:,} bytes, but {found}")
    return np.frombuffer(data, np.uint8).reshape(shape)
