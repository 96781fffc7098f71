"""PNG, inflated by zlib. The libraries' readers lack palette indices or 16-bit colour, and judge metadata."""

import contextlib
import itertools
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuloader.formats.fields import text
from gpuloader.formats.headers import IMAGE_HEADER
from gpuloader.formats.orientation import orientation_in
from gpuloader.formats.picture import Picture
from gpuloader.formats.png import EXIF_KEYWORD, INTERLACING, XMP_KEYWORD, parse_png
from gpuloader.formats.png_filters import unfiltered

# The passes of an interlaced file: first row, first column, and the steps between rows and between columns.
_ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
_MAX_TEXT_BYTES = 1 << 20


def header(file: bytes) -> tuple[int, int, int]:
    height, width = _parsed(file)[["height", "width"]].item()
    found = {}
    for kind, body, _ in _chunks(file):
        if kind == b"eXIf":
            found[kind] = bytes(body)
        elif kind in (b"tEXt", b"zTXt", b"iTXt"):
            keyword, _, rest = bytes(body).partition(b"\0")
            with contextlib.suppress(ValueError, zlib.error):  # broken metadata costs only the orientation
                if keyword == XMP_KEYWORD:
                    found[keyword] = _text(kind, rest)
                elif keyword == EXIF_KEYWORD:  # ImageMagick's: three lines, and then hexadecimal
                    found[keyword] = bytes.fromhex(_text(kind, rest).split(b"\n", 3)[-1].decode())
    exif = found.get(b"eXIf") or found.get(EXIF_KEYWORD, b"")
    return height, width, orientation_in(exif, found.get(XMP_KEYWORD, b""))


def picture(file: bytes, mode: str) -> Picture:
    height, width, channels, bits, indexed = _parsed(file)[["height", "width", "components", "bits", "indexed"]].item()
    parts: dict[bytes, list[memoryview]] = {b"IHDR": [], b"PLTE": [], b"tRNS": [], b"IDAT": []}
    for kind, body, checksum in _chunks(file):
        if kind in parts and zlib.crc32(body, zlib.crc32(kind)) == checksum:
            parts[kind].append(body)
        elif kind in parts and kind.isupper():
            raise ValueError(f"its {kind.decode()} chunk fails its checksum")
    palette, transparency, stream = (b"".join(parts[kind]) for kind in (b"PLTE", b"tRNS", b"IDAT"))
    samples = np.empty((height, width, channels), np.uint16 if bits == 16 else np.uint8)
    passes = [samples[y::down, x::across] for y, x, down, across in _ADAM7] if file[INTERLACING] else [samples]
    _fill([part for part in passes if part.size], stream, bits)
    if indexed:
        if not palette:
            raise ValueError("it has no palette")
        return Picture.indexed(samples, np.frombuffer(palette, np.uint8).reshape(-1, 3), transparency)
    has_clear_colour = channels in (1, 3) and len(transparency) == 2 * channels
    clear = struct.unpack(f">{channels}H", transparency) if has_clear_colour else None
    return Picture.plain(samples, (1 << bits) - 1, clear)


def _parsed(file: bytes) -> Any:
    [found] = np.zeros(1, IMAGE_HEADER)
    parse_png(text(file), found)
    if not found["components"]:
        raise ValueError("it does not start with a valid IHDR chunk")
    return found


def _chunks(file: bytes) -> Iterator[tuple[bytes, memoryview, int]]:
    """Each whole chunk's kind, body and checksum."""
    at, view = 8, memoryview(file)
    while (end := at + 12 + int.from_bytes(file[at : at + 4])) <= len(file):
        kind = file[at + 4 : at + 8]
        if kind == b"IEND" or not kind.isalpha():
            return
        yield kind, view[at + 8 : end - 4], int.from_bytes(file[end - 4 : end])
        at = end


def _text(kind: bytes, rest: bytes) -> bytes:
    """The start of a text chunk's text, from what follows its keyword."""
    if kind == b"tEXt":
        return rest
    data = rest[1:] if kind == b"zTXt" else rest[2:].split(b"\0", 2)[-1]
    is_compressed = kind == b"zTXt" or rest.startswith(b"\1")
    return zlib.decompressobj().decompress(data, _MAX_TEXT_BYTES) if is_compressed else data


def _fill(passes: list[np.ndarray], stream: bytes, bits: int) -> None:
    row_bytes = [1 + (part[0].size * bits + 7) // 8 for part in passes]
    sizes = [len(part) * size for part, size in zip(passes, row_bytes, strict=True)]
    data = zlib.decompressobj().decompress(stream, sum(sizes) + 1)  # one more, to reach the stream's own checksum
    if len(data) < sum(sizes):
        raise ValueError("its data ends before its last pixel")
    for part, size, end in zip(passes, sizes, itertools.accumulate(sizes), strict=True):
        values = unfiltered(data[end - size : end], len(part), max(part.shape[2] * bits // 8, 1))
        if bits == 16:
            values = values.view(">u2")
        elif bits < 8:
            shifts = np.arange(8 - bits, -1, -bits).astype(np.uint8)
            values = (values[..., None] >> shifts & (1 << bits) - 1).reshape(len(part), -1)[:, : part.shape[1]]
        part[...] = values.reshape(part.shape)
