"""Fuzz the compiled parsers and decoders: python -m tests.backends.jpeg_fuzz COUNT [SEED]

The decoders work through raw addresses, so every buffer is put against a page that may not be touched, at its start
or its end by turns. Set NUMBA_BOUNDSCHECK=1 and a fresh NUMBA_CACHE_DIR to check the arrays' indices too.
"""

import ctypes
import mmap
import sys
import warnings
import zlib
from collections import Counter
from pathlib import Path

import numpy as np

from gpuloader.backends.cpu.codecs.chunk import decode_regular
from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows, DamagedSampleError
from gpuloader.core.settings import settings
from gpuloader.formats.image import decode_file, read_headers
from gpuloader.formats.jpeg import DHT, DQT
from gpuloader.native import simd
from tests import images

REGION_BYTES = 1 << 28


def guarded_region():
    memory = np.frombuffer(mmap.mmap(-1, REGION_BYTES + 2 * mmap.PAGESIZE), np.uint8)
    for guard in (memory, memory[-mmap.PAGESIZE :]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return memory[mmap.PAGESIZE : -mmap.PAGESIZE]


def seed_files():
    files = [
        images.jpeg(images.picture(*size, kind), sampling, quality, restart=restart, optimize=quality < 95)
        for sampling in images.SAMPLINGS
        for size, kind, quality, restart in [
            ((33, 47), "photo", 85, 0),
            ((40, 70), "photo", 20, 2),
            ((17, 20), "noisy", 100, 0),
            ((20, 3), "noisy", 95, 1),
            ((64, 64), "flat", 75, 0),
        ]
    ]
    pixels = images.picture(24, 24)
    return [*files, images.jpeg(pixels, orientation=6), images.jpeg(pixels, progressive=True)]


def other_seed_files():
    progressive = [
        images.jpeg(images.picture(*size, kind), sampling, quality, restart=restart, progressive=True)
        for sampling in images.SAMPLINGS
        for size, kind, quality, restart in [((33, 47), "photo", 85, 2), ((17, 20), "noisy", 100, 0)]
    ]
    scripts = sorted((Path(__file__).parents[1] / "fixtures" / "scan_scripts").glob("*.jpg"))
    webp = [images.encode(images.picture(33, 47), "WEBP", **options) for options in ({}, {"lossless": True})]
    return [*progressive, *(path.read_bytes() for path in scripts), *images.every_png(9, 43).values(), *webp]


def with_valid_checksums(file, rng):
    """A PNG with a fault in one chunk, or in its inflated data."""
    chunks = [(kind, body) for kind, body in images.png_chunks(file) if kind != b"IDAT"]
    lines = zlib.decompress(b"".join(body for kind, body in images.png_chunks(file) if kind == b"IDAT"))
    chunks.insert(-1, (b"IDAT", zlib.compress(images.mutate(lines, rng) if rng.integers(2) else lines)))
    return file[:8] + b"".join(
        images.chunk(kind, images.mutate(body, rng) if rng.integers(4) == 0 else body) for kind, body in chunks
    )


def faulty(file, rng):
    if file.startswith(b"\x89PNG") and rng.integers(4):
        return with_valid_checksums(file, rng)
    return with_odd_tables(file, rng) if file[0] == 0xFF and rng.integers(5) == 0 else images.mutate(file, rng)


def with_odd_tables(file, rng):
    """Still a valid header, with symbols and steps that no encoder uses: blind mutation seldom gets this far."""
    data = bytearray(file)
    for marker, skipped in ((DHT, 21), (DQT, 5)):
        for start, end in images.segments(file, marker):
            for at in rng.integers(start + skipped, end, rng.integers(3)):
                data[at] = rng.integers(16 if marker == DHT and file[start + 4] < 16 else 256)
    return bytes(data[:-2]) + rng.bytes(2000).replace(b"\xff", b"\xff\0") + b"\xff\xd9"


def check(file, rng, allocate):
    data = allocate(len(file))
    data[:] = np.frombuffer(file, np.uint8)
    encoded = Column.from_array(data[None])
    try:
        encoded.headers = read_headers(encoded)
    except BadRows:
        return "refused"
    size = np.array(encoded.headers[["height", "width"]].item())
    extent = size if rng.integers(2) else rng.integers(1, size + 1)
    top, left = rng.integers(0, size - extent + 1)
    out = Column.from_array(allocate(3 * extent.prod()).reshape(1, *extent, 3))
    if not decode_regular(encoded, np.array([[top, left, *extent]]), out):
        window = np.s_[top : top + extent[0], left : left + extent[1]]
        if file[0] == 0xFF:
            assert np.array_equal(out.row(0), images.pillow_pixels(file)[window])
        if (extent == size).all() or file[0] == 0x89:
            assert np.array_equal(out.row(0), decode_file(data)[window])  # so a verdict does not depend on the decoder
        return "fast"
    try:
        assert decode_file(data).shape == (*size, 3)
    except DamagedSampleError:
        return "refused"
    return "reader"


def main(count, seed=0):
    warnings.simplefilter("ignore")
    settings.threads, settings.max_image_pixels = 1, 1 << 19
    files, regions, free = seed_files() + other_seed_files(), [guarded_region() for _ in range(12)], []
    verdicts = Counter()

    def allocate(size_bytes):
        assert size_bytes <= REGION_BYTES
        return free.pop()[REGION_BYTES - size_bytes if verdicts.total() % 2 else 0 :][:size_bytes]

    simd.aligned_empty = allocate
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        free[:] = regions
        try:
            verdicts[check(faulty(files[rng.integers(len(files))], rng), rng, allocate)] += 1
        except Exception as error:
            error.add_note(f"input {index} of seed {seed}")
            raise
    assert len(verdicts) == 3 and min(verdicts.values()) > count // 50, verdicts
    print(f"{count} inputs: {dict(verdicts)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
