"""A GIF's first frame, by giflib. It gives only colours, so it is handed that frame with each index as its colour."""

import struct
from typing import NamedTuple

import imagecodecs
import numpy as np

from gpuloader.formats.picture import Picture

_EXTENSION, _CONTROL, _IMAGE = 0x21, 0xF9, 0x2C
_HAS_PALETTE, _INTERLACED = 0x80, 0x40
_RAMP = np.arange(256, dtype=np.uint8).repeat(3).tobytes()


class _Frame(NamedTuple):
    canvas: tuple[int, int]
    box: tuple[int, int, int, int]  # left, top, width, height
    flags: int
    palette: bytes
    clear: int | None  # the transparent index
    start: int  # of its compressed indices


def header(file: bytes) -> tuple[int, int, int]:
    return *_first_frame(file).canvas, 1


def picture(file: bytes, mode: str) -> Picture:
    frame = _first_frame(file)
    left, top, width, height = frame.box
    screen = b"GIF89a" + struct.pack("<HHBxx", width, height, _HAS_PALETTE | 7) + _RAMP
    image = struct.pack("<B4xHHB", _IMAGE, width, height, frame.flags & _INTERLACED)
    data = file[frame.start : _after_blocks(file, frame.start + 1)]
    indices = np.full(frame.canvas, frame.clear or 0, np.uint8)
    indices[top : top + height, left : left + width] = imagecodecs.gif_decode(screen + image + data + b";", 0)[..., 0]
    colours = np.frombuffer(frame.palette or _RAMP, np.uint8).reshape(-1, 3)
    return Picture.indexed(indices, colours, b"" if frame.clear is None else b"\xff" * frame.clear + b"\0")


def _first_frame(file: bytes) -> _Frame:
    screen_width, screen_height, flags = struct.unpack_from("<HHB", file, 6)
    palette, at = _palette(file, 13, flags)
    clear = None
    while file[at] != _IMAGE:
        if file[at : at + 2] == bytes([_EXTENSION, _CONTROL]) and file[at + 3] & 1:
            clear = file[at + 6]
        at = _after_blocks(file, at + 2) if file[at] == _EXTENSION else at + 1
    left, top, width, height, flags = struct.unpack_from("<4HB", file, at + 1)
    own_palette, start = _palette(file, at + 10, flags)
    canvas = max(screen_height, top + height), max(screen_width, left + width)
    return _Frame(canvas, (left, top, width, height), flags, own_palette or palette, clear, start)


def _palette(file: bytes, at: int, flags: int) -> tuple[bytes, int]:
    end = at + (6 << (flags & 7) if flags & _HAS_PALETTE else 0)
    return file[at:end], end


def _after_blocks(file: bytes, at: int) -> int:
    while file[at]:
        at += 1 + file[at]
    return at + 1
