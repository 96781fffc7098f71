"""Fuzz the JPEG kernels: python -m tests.emulator --sanitize -m tests.backends.test_cuda_jpeg_fuzz COUNT [SEED]

In the suite, GPULOADER_FUZZ_COUNT sets the number of inputs.
"""

import os
import subprocess
import sys
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np

from gpuloader.backends.cuda import jpeg
from gpuloader.core.errors import BadRows
from gpuloader.core.settings import settings
from gpuloader.formats.image import decode_file
from tests import images
from tests.backends.jpeg_fuzz import seed_files, with_odd_tables
from tests.backends.test_cuda_jpeg import crop, parsed, random_windows, run_kernels, whole
from tests.emulator import separate_allocations

COUNT = int(os.environ.get("GPULOADER_FUZZ_COUNT", 300))
BATCH = 48


def is_baseline(file):
    try:
        return bool(parsed([file]).headers["baseline"][0])
    except BadRows:
        return False


def with_other_values(file, rng):
    """One bit of the scan or of a quantiser changed. The kernels often take these, unlike coarser faults."""
    data = bytearray(file)
    start, end = images.segments(file, 0xDB)[0]
    at = (
        rng.integers(start + 5, end)
        if rng.integers(3) == 0
        else rng.integers(images.segments(file, 0xDA)[0][1], len(file))
    )
    data[at] ^= 1 << rng.integers(8)
    return bytes(data)


def run_with_parts_apart(encoded, windows):
    """Gives each part of each image's scratch memory its own allocation, so that an overrun meets a boundary."""
    from gpuloader.backends.cuda.memory import DeviceBlock
    from gpuloader.backends.cuda.queue import Queue

    descriptors = np.zeros(len(encoded), jpeg.IMAGE)
    sizes, groups, totals = jpeg._plan(descriptors, encoded, windows, encoded.offsets)
    lengths = np.diff(descriptors["parts"].ravel(), append=sizes.sum()).reshape(len(sizes), -1)
    leads = np.broadcast_to(np.arange(lengths.shape[1]) >= lengths.shape[1] - 3, lengths.shape) * 8  # before planes
    blocks = [DeviceBlock(size) for size in (lengths + leads).ravel().tolist()]
    addresses = np.reshape([block.address for block in blocks], lengths.shape) + leads

    def plan(images, encoded, windows, pixels):
        descriptors["pixels"], descriptors["parts"] = pixels, addresses - addresses.min()
        images[:] = descriptors
        return sizes, groups, totals

    with mock.patch.object(jpeg, "_plan", plan), mock.patch.object(Queue, "temporary", return_value=addresses.min()):
        return run_kernels(encoded, windows)


def fuzz(count, seed=0):
    """Only inputs whose headers still send them to the kernels are counted."""
    settings.max_image_pixels = 1 << 19
    small = list(filter(is_baseline, seed_files()))
    several_tiles = [images.jpeg(images.picture(160, 160, "noisy"), "420", 100, restart=restart) for restart in (0, 3)]
    verdicts = Counter()
    for batch in range(-(-count // BATCH)):
        rng, files = np.random.default_rng([seed, batch]), []
        while len(files) < BATCH:
            seeds = small if rng.integers(60) else several_tiles
            fault = rng.choice([images.mutate, images.mutate, with_odd_tables, with_other_values])
            original = seeds[rng.integers(len(seeds))]
            if (file := fault(original, rng)) != original and is_baseline(file):
                files.append(file)
        for place in range(0, BATCH + 7, 8):
            files.insert(place, small[rng.integers(len(small))])
        encoded = parsed(files)
        windows = np.where(rng.integers(2, size=(len(files), 1)), whole(encoded), random_windows(encoded, rng))
        with separate_allocations():
            rows = (run_with_parts_apart if batch % 2 else run_kernels)(encoded, windows)

        for row, (file, pixels) in enumerate(zip(files, rows, strict=True)):
            where = f"seed {seed}, batch {batch}, row {row}"
            if pixels is not None:  # then the host must take the file too, with the pixels that Pillow gives
                assert np.array_equal(pixels, crop(decode_file(encoded.row(row)), windows[row])), where
                assert np.array_equal(pixels, crop(images.pillow_pixels(file + b"\xff\xd9"), windows[row])), where
            if row % 8:
                verdicts["declined" if pixels is None else "taken"] += 1
            else:
                assert pixels is not None, where
    assert min(verdicts["taken"], verdicts["declined"]) > count // 20, verdicts
    return verdicts


def test_mutated_jpegs_are_declined_or_exact_and_leave_their_neighbours_alone(cuda):
    fuzz(COUNT, seed=1)


def test_mutated_jpegs_under_the_sanitizers(emulator):
    command = [sys.executable, "-m", "tests.emulator", "--sanitize", "-m", __spec__.name, str(COUNT)]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "taken" in result.stdout


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    found = fuzz(*map(int, sys.argv[1:]))
    print(f"{found.total()} inputs: {dict(found)}")
