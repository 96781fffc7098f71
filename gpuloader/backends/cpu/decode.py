"""Decoding a chunk's images on the host: regular files by the compiled `codecs`, and the rest by `formats.readers`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from gpuloader.backends.cpu.codecs.chunk import decode_regular
from gpuloader.core import threads
from gpuloader.core.column import Column, packed_offsets
from gpuloader.core.errors import BadRows, DamagedSampleError
from gpuloader.formats.headers import BASELINE, OTHER, PROGRESSIVE, WEBP
from gpuloader.formats.image import check_mode, decode_file
from gpuloader.formats.parsing import parse_headers
from gpuloader.formats.picture import Colour

_FORM = ["height", "width", "kind", "components", "bits", "indexed"]


def decode_windows(encoded: Column, windows: np.ndarray, out: Column) -> None:
    """Write the RGB pixels of each row's window (top, left, height, width), as stored, to the same row of `out`.

    Raises `BadRows` for the damaged rows, once all others are written.
    """

    def decode(row: int) -> None:
        top, left, height, width = windows[row].tolist()
        out.row(row)[...] = decode_file(encoded.row(row))[top : top + height, left : left + width]

    _each(decode, decode_regular(encoded, windows, out))


def decode_whole(files: Column, mode: str, background: Colour | None = None) -> list[np.ndarray]:
    """Each row's pixels as stored, not turned, as `formats.image.decode_file` describes them.

    Raises `BadRows` for the damaged rows. The arrays may be read-only, and need not be contiguous.
    """
    check_mode(mode, background)
    files = files if files.headers is not None else replace(files, headers=parse_headers(files)[0])
    pixels = _whole_regular(files, mode, background is not None)

    def decode(row: int) -> None:
        pixels[row] = decode_file(files.row(row), mode, background)

    _each(decode, [row for row in range(len(files)) if row not in pixels])
    return [pixels[row] for row in range(len(files))]


def _whole_regular(files: Column, mode: str, blends: bool) -> dict[int, np.ndarray]:
    assert files.headers is not None
    by_size: dict[int, dict[int, tuple[int, int, int]]] = {}
    for row, (height, width, *form) in enumerate(files.headers[_FORM].tolist()):
        channels, sample_bytes = _regular_form(mode, blends, *form)
        if channels:
            by_size.setdefault(sample_bytes, {})[row] = height, width, channels
    pixels = {}
    for sample_bytes, listed in by_size.items():
        rows, shapes = list(listed), np.array(list(listed.values()))
        offsets, total = packed_offsets(shapes)
        out, windows = Column(np.empty(total, f"u{sample_bytes}"), offsets, shapes), np.zeros((len(rows), 4), np.int64)
        windows[:, 2:] = shapes[:, :2]
        left = set(decode_regular(files.take(np.array(rows)), windows, out))
        for index, (row, image) in enumerate(zip(rows, out.rows(), strict=True)):
            if index not in left:
                pixels[row] = image[..., 0] if mode == "mask" and image.shape[2] == 1 else image
    return pixels


def _regular_form(mode: str, blends: bool, kind: int, components: int, bits: int, indexed: int) -> tuple[int, int]:
    """The channels and the bytes in a sample with which a compiled decoder gives this mode, or zeros."""
    is_jpeg = kind in (BASELINE, PROGRESSIVE)
    if kind == OTHER or blends and not is_jpeg or kind == WEBP and mode != "rgb":
        return 0, 0
    if mode == "rgb":
        return 3, 1
    as_stored = {
        "grey": is_jpeg or (components, bits, indexed) == (1, 8, 0),
        "uint16": (components, bits) == (3, 16),
        "mask": indexed or components in (1, 3) and bits not in (2, 4),
        "unchanged": not indexed,
    }
    return (1 if mode == "grey" else components, max(bits // 8, 1)) if as_stored[mode] else (0, 0)


def _each(decode: Callable[[int], None], rows: Sequence[int]) -> None:
    reasons = {}

    def attempt(index: int) -> None:
        try:
            decode(rows[index])
        except DamagedSampleError as error:
            reasons[rows[index]] = str(error)

    threads.each(attempt, len(rows))
    if reasons:
        raise BadRows(dict(sorted(reasons.items())), damaged=True)
