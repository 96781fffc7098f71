"""Fuzz the JPEG parser and the CPU decoder: python -m tests.backends.jpeg_fuzz COUNT [SEED]

The decoder works through raw addresses, so every buffer is put against a page that may not be touched, at its start
or its end by turns. Set NUMBA_BOUNDSCHECK=1 and a fresh NUMBA_CACHE_DIR to check the arrays' indices too.
"""

import ctypes
import mmap
import sys
import warnings
from collections import Counter

import numpy as np

from gpuloader.backends.cpu.jpeg.decoder import decode_baseline
from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows, DamagedSampleError
from gpuloader.core.settings import settings
from gpuloader.formats.image import decode_file, read_headers
from gpuloader.formats.jpeg import DHT, DQT
from gpuloader.native import simd
from tests import images

REGION_BYTES = 1 << 23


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
    if decode_baseline(encoded, np.array([[top, left, *extent]]), out)[0]:
        assert np.array_equal(out.row(0), images.pillow_pixels(file)[top : top + extent[0], left : left + extent[1]])
        if (extent == size).all():
            assert np.array_equal(out.row(0), decode_file(data))  # so a verdict does not depend on the decoder
        return "fast"
    try:
        assert decode_file(data).shape == (*size, 3)
    except DamagedSampleError:
        return "refused"
    return "pillow"


def main(count, seed=0):
    warnings.simplefilter("ignore")
    settings.threads, settings.max_image_pixels = 1, 1 << 19
    files, regions, free = seed_files(), [guarded_region() for _ in range(12)], []
    verdicts = Counter()

    def allocate(size_bytes):
        return free.pop()[REGION_BYTES - size_bytes if verdicts.total() % 2 else 0 :][:size_bytes]

    simd.aligned_empty = allocate
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        fault = with_odd_tables if rng.integers(5) == 0 else images.mutate
        free[:] = regions
        try:
            verdicts[check(fault(files[rng.integers(len(files))], rng), rng, allocate)] += 1
        except Exception as error:
            error.add_note(f"input {index} of seed {seed}")
            raise
    assert len(verdicts) == 3 and min(verdicts.values()) > count // 50, verdicts
    print(f"{count} inputs: {dict(verdicts)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
