"""PBM, PGM and PPM: a few numbers and then the samples, which Pillow would stretch to 8 bits."""

import re

import numpy as np

from gpuloader.formats.picture import Picture

_COMMENT = re.compile(rb"#[^\r\n]*+")
_NUMBER = rb"(?:\s|#[^\r\n]*+)++(\d{1,10}+)"
_BITMAP_HEADER, _HEADER = (re.compile(rb"P(\d)" + _NUMBER * count + rb"\s") for count in (2, 3))


def header(file: bytes) -> tuple[int, int, int]:
    _, width, height, _, _ = _description(file)
    return height, width, 1


def picture(file: bytes, mode: str) -> Picture:
    kind, width, height, peak, start = _description(file)
    count = height * width * (3 if kind in (3, 6) else 1)
    dtype = np.dtype(np.uint8 if peak < 256 else np.uint16)
    if kind == 4:
        rows = np.frombuffer(file, np.uint8, height * -(-width // 8), start).reshape(height, -1)
        samples = np.unpackbits(rows, axis=1, count=width)
    elif kind > 4:
        samples = np.frombuffer(file, dtype.newbyteorder(">"), count, start).astype(dtype, copy=False)
    else:
        numbers = re.findall(rb"\S" if kind == 1 else rb"\S+", _COMMENT.sub(b"", file[start:]))
        samples = np.fromiter(map(int, numbers), dtype, count)
    samples = samples.reshape(height, width, -1)
    if kind in (1, 4):
        return Picture(samples, "white is zero", 1)
    # A mask's largest sample is its last class, which must not pass for the white of 2 or 4 bits.
    return Picture.plain(samples, 256**dtype.itemsize - 1 if mode == "mask" else peak)


def _description(file: bytes) -> tuple[int, int, int, int, int]:
    """The digit after the P, width, height, the largest sample, and where the samples start."""
    if found := (_BITMAP_HEADER if file[1] in b"14" else _HEADER).match(file):
        kind, width, height, peak = [*map(int, found.groups()), 1][:4]
        if 0 < peak < 1 << 16:
            return kind, width, height, peak, found.end()
    raise ValueError("its header is not valid")
