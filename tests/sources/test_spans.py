import os
import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpuloader.core.settings import settings
from gpuloader.storage import shards
from gpuloader.storage.blocks import BlockCache
from gpuloader.storage.spans import LocalFiles
from tests.records import staging


def spans_of(files, numbers, starts, sizes):
    data, offsets, failures = files.read_spans(
        *(np.array(each, np.int64) for each in (numbers, starts, sizes)), staging
    )
    return [data[offset : offset + size].tobytes() for offset, size in zip(offsets, sizes, strict=True)], failures


def written(folder, contents):
    for number, data in enumerate(contents):
        (folder / str(number)).write_bytes(data)
    return LocalFiles([str(folder / str(number)) for number in range(len(contents))])


def test_many_threads_read_any_spans_of_shared_files(tmp_path):
    settings.threads = 4
    contents = [np.random.default_rng(number).bytes(200_000) for number in range(3)]
    files = written(tmp_path, contents)

    def check(seed):
        rng = np.random.default_rng(seed)
        numbers, starts, sizes = (
            rng.integers(3, size=300),
            rng.integers(190_000, size=300),
            rng.integers(2000, size=300),
        )
        if seed % 2:  # neighbours, some overlapping and some close enough to share a read
            numbers, starts = np.sort(numbers), np.sort(starts)
        expected = [contents[at][start : start + size] for at, start, size in zip(numbers, starts, sizes, strict=True)]
        return spans_of(files, numbers, starts, sizes) == (expected, {})

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(check, range(32)))


def test_thousands_of_files_need_only_a_few_descriptors_and_leak_none(tmp_path):
    contents = [b"%04d" % number for number in range(2000)]
    files = written(tmp_path, contents)
    spans_of(files, [0], [0], [4])
    (tmp_path / "7").unlink()
    before, limits = os.listdir("/proc/self/fd"), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(map(int, before)) + 300, limits[1]))
    try:
        found, failures = spans_of(files, range(2000), [0] * 2000, [4] * 2000)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert list(failures) == [7] and found[8:] == contents[8:]
    assert len(os.listdir("/proc/self/fd")) <= len(before)


@pytest.mark.parametrize(
    "change, reason",
    [
        (lambda path: path.write_bytes(b"ABCD"), "changed or cut"),
        (lambda path: path.write_bytes(b"abc"), "changed or cut"),
        (lambda path: path.write_bytes(b"abcde"), "changed or cut"),
        (lambda path: path.unlink(), "missing"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "changed or cut"),
    ],
)
def test_only_the_spans_of_a_changed_file_fail(tmp_path, change, reason):
    files = written(tmp_path, [b"abcd", b"efgh"])
    change(tmp_path / "0")
    found, failures = spans_of(files, [0, 1, 0], [0, 0, 1], [2, 2, 1])
    assert list(failures) == [0, 2] and reason in failures[0] and found[1] == b"ef"


def test_a_change_of_permissions_does_not_end_a_run(tmp_path):
    files = written(tmp_path, [b"abcd"])
    (tmp_path / "0").chmod(0o400)
    assert spans_of(files, [0], [1], [2]) == ([b"bc"], {})


def test_patterns_keep_their_order_and_name_each_file_once(tmp_path):
    for name in ["s8.tar", "s9.tar", "s10.tar", ".s1.tar", "notes.txt", "{a,b}.rec"]:
        (tmp_path / name).touch()

    def names(value, **options):
        return [os.path.basename(name) for name in shards.find("X", "files", value, (".tar",), **options).names]

    assert names(f"{tmp_path}/s{{8..10}}.tar") == ["s8.tar", "s9.tar", "s10.tar"]
    assert names([tmp_path / "s9.tar", f"{tmp_path}/*.tar"]) == ["s9.tar", "s10.tar", "s8.tar"]
    assert names(tmp_path) == names(f"{tmp_path}/s{{8..10}}.tar", sort=True) == ["s10.tar", "s8.tar", "s9.tar"]
    assert names(tmp_path / "{a,b}.rec") == ["{a,b}.rec"]
    for value, message in [
        (f"{tmp_path}/s{{8..11}}.tar", "s11.tar does not exist"),
        (f"{tmp_path}/*.parquet", "no file matches"),
        (f"{tmp_path}/{{0..99999}}{{0..99999}}", "more than 1,000,000 files"),
        ([tmp_path / "s9.tar", "memory://a.tar"], "mixes URLs and local paths"),
        ([], "is empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            names(value)


@pytest.mark.parametrize("pattern", ["a{000..011}.tar", "{8..11}-{x,y,}", "{10..8}", "{0..010}", "{a}{1..1}", "plain"])
def test_braces_expand_as_the_webdataset_package_expands_them(pattern):
    assert shards.expand_braces(pattern) == list(pytest.importorskip("braceexpand").braceexpand(pattern))


def test_the_block_cache_keeps_the_blocks_used_last_within_its_budget():
    cache, fetched = BlockCache(25), []

    def fetch(keys):
        fetched.extend(keys)
        return [(f"block {key}", 10) for key in keys]

    for keys in [1, 2], [1], [3], [1, 2], [4, 5, 6]:
        assert cache.get(keys, fetch) == [f"block {key}" for key in keys]
    assert fetched == [1, 2, 3, 2, 4, 5, 6] and cache.held_bytes == 20


def test_a_thread_that_waited_for_a_failed_fetch_makes_its_own():
    cache, started, waiting = BlockCache(100), threading.Event(), threading.Event()

    def failing(keys):
        started.set()
        waiting.wait()
        raise OSError("down")

    def working(keys):
        waiting.set()  # by now this thread has noted that block 1 is on its way
        return [(key, 1) for key in keys]

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(cache.get, [1], failing)
        started.wait()
        assert cache.get([1, 2], working) == [1, 2]
        assert isinstance(first.exception(), OSError)
