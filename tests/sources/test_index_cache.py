import os
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from gpuloader.core import progress
from gpuloader.storage import index_cache
from gpuloader.storage.atomic import new_file
from gpuloader.storage.index_cache import cache_folder, cached_index, file_stamp

INDEX = {
    "odd": np.arange(3, dtype=np.uint8),
    "table": np.arange(12).reshape(3, 4)[:, ::2],
    "records": np.array([(1, (2.5, 3))], [("a", "<i2"), ("b", "<f4", (2,))]),
    "names": np.array(["猫", "dog"]),
    "scalar": np.array(7),
    "none": np.empty((0, 2)),
}


@pytest.fixture
def builds(tmp_path, monkeypatch):
    monkeypatch.setenv("GPULOADER_CACHE_DIR", str(tmp_path / "cache"))
    return []


def fetch(builds, stamp="one", location="here", seconds=0):
    index = cached_index("test-1", location, stamp, lambda: builds.append(1) or time.sleep(seconds) or INDEX)
    assert index.keys() == INDEX.keys()
    for name, array in INDEX.items():
        np.testing.assert_array_equal(index[name], array, strict=True)
    return len(builds)


def test_an_index_is_built_once_for_each_stamp_and_place(builds):
    assert [fetch(builds), fetch(builds)] == [1, 1]
    assert [fetch(builds, "two"), fetch(builds, "two", "there"), fetch(builds, "two")] == [2, 3, 3]


def test_a_changed_or_cut_index_is_built_again(builds):
    fetch(builds)
    [path] = cache_folder().rglob("*.index")
    good = path.read_bytes()
    flipped = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in [*range(20), *range(20, len(good), 11)]]
    for count, damaged in enumerate([b"", good[:9], good[:-1], good + b"x", *flipped], 2):
        path.write_bytes(damaged)
        assert fetch(builds) == count
    assert path.read_bytes() == good


def test_of_racing_ranks_one_builds(builds):
    with ThreadPoolExecutor(4) as pool:  # flock tells open files apart, so threads contend as processes do
        assert list(pool.map(lambda _: fetch(builds, seconds=0.1), range(4))) == [1] * 4


def test_a_cache_folder_that_cannot_be_written_only_costs_time(builds):
    cache_folder().write_text("a file in the folder's place")
    with pytest.warns(UserWarning, match="GPULOADER_CACHE_DIR"):
        assert [fetch(builds), fetch(builds)] == [1, 2]


def test_the_cache_folder_follows_the_environment(monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME")
    for name, folder in [
        ("HOME", "/a/.cache/gpuloader"),
        ("XDG_CACHE_HOME", "/a/gpuloader"),
        ("GPULOADER_CACHE_DIR", "/a"),
    ]:
        monkeypatch.setenv(name, "/a")
        assert str(cache_folder()) == folder


def test_a_stamp_sees_an_immediate_rewrite_that_restores_the_mtime(tmp_path):
    path, stamps = tmp_path / "file", set()
    for digit in "0123456789":
        path.write_text(digit)
        os.utime(path, (1, 1))
        stamps.add(file_stamp([path]))
    assert len(stamps) == 10 and file_stamp([path]) in stamps


@pytest.mark.parametrize(("changed_at", "waits"), [(1000, [1.5]), (990, []), (1000.495, [0.015]), (99999, [])])
def test_a_scan_waits_until_the_file_clock_has_moved_on(monkeypatch, changed_at, waits):
    slept = []
    monkeypatch.setattr(index_cache, "time", SimpleNamespace(time_ns=lambda: 1000_500_000_000, sleep=slept.append))
    index_cache.wait_for_next_tick([SimpleNamespace(st_ctime_ns=round(changed_at * 1e9))])
    assert slept == waits


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(KeyboardInterrupt), new_file(tmp_path / "file") as out:
        out.write(b"half")
        raise KeyboardInterrupt
    with new_file(tmp_path / "file", overwrite=False) as out:
        out.write(b"new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(("quiet_seconds", "shown"), [(1000, False), (0, True)])
def test_progress_shows_on_stderr_only_after_a_while(capsys, monkeypatch, quiet_seconds, shown):
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
    with progress.progress("Listing", 3) as bar:
        bar.update(3)
    out, err = capsys.readouterr()
    assert out == "" and ("Listing: 100%" in err if shown else err == "")
