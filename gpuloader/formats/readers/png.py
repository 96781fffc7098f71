"""PNG, inflated by zlib. The libraries' readers give no palette indices or no 16-bit colour, and judge metadata."""

import contextlib
import struct
import zlib
from collections.abc import Iterator

import numpy as np

from gpuloader.formats.orientation import orientation_in
from gpuloader.formats.picture import Picture
from gpuloader.formats.png_filters import unfilter

_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_CHANNELS = {_GREY: 1, _RGB: 3, _PALETTE: 1, _GREY_ALPHA: 2, _RGBA: 4}
_BITS = {_GREY: (1, 2, 4, 8, 16), _RGB: (8, 16), _PALETTE: (1, 2, 4, 8), _GREY_ALPHA: (8, 16), _RGBA: (8, 16)}
# The passes of an interlaced file: first row, first column, and the steps between rows and between columns.
_ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
_EXIF_KEYWORD, _XMP_KEYWORD = b"Raw profile type exif", b"XML:com.adobe.xmp"
_MAX_TEXT_BYTES = 1 << 20


def header(file: bytes) -> tuple[int, int, int]:
    width, height = _description(file)[:2]
    found = {}
    for kind, body, _ in _chunks(file):
        if kind == b"eXIf":
            found[kind] = bytes(body)
        elif kind in (b"tEXt", b"zTXt", b"iTXt"):
            keyword, _, rest = bytes(body).partition(b"\0")
            with contextlib.suppress(ValueError, zlib.error):  # broken metadata costs only the orientation
                if keyword == _XMP_KEYWORD:
                    found[keyword] = _text(kind, rest)
                elif keyword == _EXIF_KEYWORD:  # ImageMagick's: three lines, and then hexadecimal
                    found[keyword] = bytes.fromhex(_text(kind, rest).split(b"\n", 3)[-1].decode())
    exif = found.get(b"eXIf") or found.get(_EXIF_KEYWORD, b"")
    return height, width, orientation_in(exif, found.get(_XMP_KEYWORD, b""))


def picture(file: bytes, mode: str) -> Picture:
    width, height, bits, colour, interlaced = _description(file)
    parts: dict[bytes, list[memoryview]] = {b"IHDR": [], b"PLTE": [], b"tRNS": [], b"IDAT": []}
    for kind, body, checksum in _chunks(file):
        if kind in parts and zlib.crc32(body, zlib.crc32(kind)) == checksum:
            parts[kind].append(body)
        elif kind in parts and kind.isupper():
            raise ValueError(f"its {kind.decode()} chunk fails its checksum")
    palette, transparency, stream = (b"".join(parts[kind]) for kind in (b"PLTE", b"tRNS", b"IDAT"))
    samples = np.empty((height, width, _CHANNELS[colour]), np.uint16 if bits == 16 else np.uint8)
    passes = [samples[y::down, x::across] for y, x, down, across in _ADAM7] if interlaced else [samples]
    _fill([part for part in passes if part.size], stream, bits)
    if colour == _PALETTE:
        if not palette:
            raise ValueError("it has no palette")
        return Picture.indexed(samples, np.frombuffer(palette, np.uint8).reshape(-1, 3), transparency)
    has_clear_colour = colour in (_GREY, _RGB) and len(transparency) == 2 * _CHANNELS[colour]
    clear = struct.unpack(f">{_CHANNELS[colour]}H", transparency) if has_clear_colour else None
    return Picture.plain(samples, (1 << bits) - 1, clear)


def _description(file: bytes) -> tuple[int, int, int, int, int]:
    """Width, height, bits in a sample, colour type and whether it is interlaced."""
    kind, width, height, bits, colour, methods, interlaced = struct.unpack_from(">4sIIBBHB", file, 12)
    if kind != b"IHDR" or bits not in _BITS.get(colour, ()) or methods or interlaced > 1:
        raise ValueError("it does not start with a valid IHDR chunk")
    return width, height, bits, colour, interlaced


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
    text = rest[1:] if kind == b"zTXt" else rest[2:].split(b"\0", 2)[-1]
    is_compressed = kind == b"zTXt" or rest.startswith(b"\1")
    return zlib.decompressobj().decompress(text, _MAX_TEXT_BYTES) if is_compressed else text


def _fill(passes: list[np.ndarray], stream: bytes, bits: int) -> None:
    row_bytes = [1 + (part[0].size * bits + 7) // 8 for part in passes]
    sizes = [len(part) * size for part, size in zip(passes, row_bytes, strict=True)]
    data = np.frombuffer(bytearray(zlib.decompressobj().decompress(stream, sum(sizes))), np.uint8)
    if len(data) < sum(sizes):
        raise ValueError("its data ends before its last pixel")
    for part, block in zip(passes, np.split(data, np.cumsum(sizes[:-1], dtype=int)), strict=True):
        rows = block.reshape(len(part), -1)
        if not unfilter(rows, max(part.shape[2] * bits // 8, 1)):
            raise ValueError("a row has an unknown filter")
        values: np.ndarray = rows[:, 1:]
        if bits == 16:
            values = values.view(">u2")
        elif bits < 8:
            shifts = np.arange(8 - bits, -1, -bits).astype(np.uint8)
            values = (values[..., None] >> shifts & (1 << bits) - 1).reshape(len(part), -1)[:, : part.shape[1]]
        part[...] = values.reshape(part.shape)
