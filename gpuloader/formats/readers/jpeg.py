"""JPEG, by libjpeg-turbo. It makes up whatever a scan lacks, so a cut file is told from a whole one here."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import imagecodecs
import numpy as np

from gpuloader.core.errors import DamagedSampleError
from gpuloader.formats.jpeg import (
    APP1,
    DAC,
    DHT,
    END_MARKER_BYTES,
    EOI,
    JPG,
    RST0,
    SOF0,
    SOF2,
    SOF9,
    SOF15,
    SOS,
    XMP_PREFIX,
)
from gpuloader.formats.orientation import EXIF_PREFIX, orientation_in
from gpuloader.formats.picture import Picture

_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_END_OF_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_FRAMES = set(range(SOF0, SOF15 + 1)) - {DHT, JPG, DAC}
_END_MARKER = bytes([0xFF, EOI])
_NOISE = bytes(index * 151 % 254 + 1 for index in range(1, 65))
_NOISES = (_NOISE, bytes(255 - byte for byte in _NOISE))  # they differ in every bit, and hold no marker
_CUT = "the JPEG is cut short: its data ends before its last pixel. Fetch it again or remove it."


class _Frame(NamedTuple):
    bits: int
    height: int
    width: int
    components: int
    progressive: bool
    arithmetic: bool
    orientation: int


class _Scans(NamedTuple):
    end: int  # just after the last scan's data
    restarts: int  # markers in that scan
    closed: bool  # a marker follows, not the end of the file
    complete: bool  # a scan has begun for the last bit of every coefficient


def header(file: bytes) -> tuple[int, int, int]:
    frame = _frame(file)
    return frame.height, frame.width, frame.orientation


def picture(file: bytes, mode: str) -> Picture:
    frame = _frame(file)
    space = "GRAYSCALE" if mode == "grey" and frame.components == 3 else None
    samples = _decode_if_whole(_without_zero_tail(file), frame, space)
    peak = (1 << frame.bits) - 1
    # Inks are stored inverted, as Photoshop began it.
    return Picture(peak - samples, "CMYK", peak) if frame.components == 4 else Picture.plain(samples, peak)


def _without_zero_tail(file: bytes) -> bytes:
    """An interrupted download ends in zeros, which are valid codes."""
    data = file.rstrip(b"\0")
    return data if len(file) - len(data) > END_MARKER_BYTES else file


def _segments(file: bytes) -> Iterator[tuple[int, bytes, int]]:
    """Each whole segment's marker, body and end, up to the end marker."""
    end = 0
    while found := _SEGMENT.search(file, end):
        marker, start = found[0][1], found.end()
        end = start if marker == EOI else start + int.from_bytes(file[start : start + 2])
        if end > len(file):
            return
        yield marker, file[start + 2 : end], end
        if marker == EOI:
            return


def _frame(file: bytes) -> _Frame:
    frames, metadata = [], []
    for marker, body, _ in _segments(file):
        if marker in _FRAMES:
            frames.append((*struct.unpack_from(">BHHB", body), marker & 3 == SOF2 & 3, marker >= SOF9))
        elif marker == APP1:
            metadata.append(body)
        elif marker == SOS:
            if len(frames) != 1:
                raise ValueError(f"it has {len(frames)} frame headers")
            exif, xmp = (
                next((body for body in metadata if body.startswith(prefix.tobytes())), b"")
                for prefix in (EXIF_PREFIX, XMP_PREFIX)
            )
            return _Frame._make((*frames[0], orientation_in(exif, xmp)))
    raise DamagedSampleError(_CUT)


def _scans(file: bytes, frame: _Frame) -> _Scans:
    """Walk up to the scan that completes the picture."""
    end = restarts = marker = 0
    finished: set[tuple[int, int]] = set()
    for marker, body, start in _segments(file):
        if marker == SOS:
            after = _END_OF_SCAN.search(file, start)
            end = after.start() if after else len(file)
            restarts = len(_RESTART.findall(file, start, end))
            first, last, bits = body[-3:] if frame.progressive else (0, 63, 0)
            if bits & 15 == 0:
                finished.update((name, index) for name in body[1:-3:2] for index in range(first, last + 1))
            if body[0] == frame.components and not frame.progressive or len(finished) >= 64 * frame.components:
                return _Scans(end, restarts, after is not None, True)
    return _Scans(end, restarts, marker == EOI, False)


def _decode_if_whole(file: bytes, frame: _Frame, space: str | None) -> np.ndarray:
    """A scan is whole only if the bytes after it change no pixel."""
    scans = _scans(file, frame)

    def decode(ending: bytes) -> np.ndarray:
        return imagecodecs.jpeg8_decode(file[: scans.end].rstrip(b"\xff") + ending, outcolorspace=space)

    # An arithmetic coder leaves out its last zero bytes, and a progressive file may leave out its last scans.
    if (scans.complete or scans.closed and frame.progressive) and (scans.closed or not frame.arithmetic):
        if frame.arithmetic:
            return decode(_END_MARKER)
        restart = bytes([0xFF, RST0 + scans.restarts % 8])  # in case the cut is just before this one
        first, second = (decode(noise + restart + noise + _END_MARKER) for noise in _NOISES)
        if np.array_equal(first, second):
            return first
    raise DamagedSampleError(_CUT)
