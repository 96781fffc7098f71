"""What the loader takes from a training program: its GPU's memory, and turns with the GIL."""

import itertools
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import gpuloader as ds
from gpuloader.cli import photos
from gpuloader.cli.recipes import train_ops
from gpuloader.pipeline.running import chunk_size
from tests.emulator import gil

GB = 10**9


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """1,024 files of ImageNet's usual size."""
    root = tmp_path_factory.mktemp("photos")
    (root / "class").mkdir()
    (root / "photo").write_bytes(photos.jpeg(0, (375, 500)))
    for number in range(1024):
        (root / f"class/{number}.jpg").hardlink_to(root / "photo")
    (root / "photo").unlink()
    return root


@pytest.fixture
def train(arenas, folder, monkeypatch):
    """Gives a function that takes steps of so many seconds on an 80 GB card, and tells the memory held after each."""
    arenas.skip_device_work, arenas.total_bytes, before = True, 80 << 30, arenas.live_bytes()
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(chunk_size, "time", clock)
    monkeypatch.setattr(chunk_size, "_CHUNK_SECONDS", 1e9)

    def start(**options):
        batches = iter(ds.Loader(ds.ImageFolderDataset(folder).repeat().map(train_ops()).batch(256), **options))

        def steps(count, seconds):
            held = []
            for _ in itertools.islice(batches, count):
                clock.now += seconds
                held.append(arenas.live_bytes() - before)
            return held

        return steps

    return start


@pytest.mark.parametrize("dtype", [None, "bfloat16"])
def test_the_quickest_loop_holds_under_3_gb_by_default(train, dtype):
    assert max(train(threads=3, dtype=dtype)(80, 0.001)) < 3 * GB


def test_what_a_quick_loop_was_allowed_comes_back_when_it_slows(train):
    steps = train(threads=3, memory_limit=24 << 30)
    slow, quick, slow_again = steps(30, 0.1), steps(60, 0.001), steps(160, 0.1)
    assert max(quick) > 2 * max(slow)
    assert slow_again[-1] < 1.25 * max(slow)


COUNT = """
import json, sys, time, zlib
from tests.emulator import gil, install, machine
install()
machine.skip_device_work, machine.total_bytes = True, 80 << 30
import gpuloader as ds
from gpuloader.cli.recipes import train_ops

megabyte = bytes(1 << 20)
with gil.Releases() as known:
    time.sleep(0), zlib.crc32(megabyte), zlib.crc32(b"short"), sum(range(1000))
files = ds.ImageFolderDataset(sys.argv[1]).map(train_ops())
print(json.dumps([known.by_line.total(), gil.per_chunk(files.batch(256)), gil.per_chunk(files.batch(1024))]))
"""


def test_a_chunk_gives_up_the_gil_twice_for_all_its_cuda_calls_and_seldom_otherwise(emulator, folder):
    command, root = [sys.executable, "-c", COUNT, folder], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, env=gil.environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    known, usual, large = json.loads(done.stdout)

    def in_the_back_end(releases):
        return sum(count for line, count in releases.items() if line.startswith("backends/"))

    assert known == 2
    assert in_the_back_end(usual) == 2 and in_the_back_end(large) <= 4, (usual, large)
    assert sum(usual.values()) <= 6 and sum(large.values()) <= 25, (usual, large)
