"""Nothing hangs and nothing leaks."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gpuloader as ds
from gpuloader import vision
from gpuloader.pipeline.workers.pool import WorkerPool
from gpuloader.pipeline.workers.user_code import RowCall, Stopped, Workers, as_columns
from tests.pipeline.helpers import augmented, column, draws, image_folder, numbers

ROOT = Path(__file__).parents[2]
ROUNDS = int(os.environ.get("GPULOADER_TEST_ROUNDS", 100))
HANG_SECONDS = 60  # only a hang takes this long, even on a busy machine

SCRIPT = """
import os, time, gpuloader as ds
def work(x):
    if x > 200:
        time.sleep(3600)
    return os.getpid()
rows = ds.NumpySlicesDataset(list(range(999))).map(work, num_parallel_workers={workers}).batch(8)
batches = iter(rows)
print(*set(next(batches)[0].tolist()), flush=True)
{ending}
"""


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    ("ending", "interrupt", "status"),
    [
        ("", None, 0),
        ("1 / 0", None, 1),
        ("list(batches)", signal.SIGINT, -signal.SIGINT),
        ("list(batches)", signal.SIGKILL, -9),
    ],
)
def test_a_script_exits_with_no_stray_process_even_while_user_code_is_stuck(workers, ending, interrupt, status):
    command = [sys.executable, "-c", SCRIPT.format(workers=workers, ending=ending)]
    environment = os.environ | {"GPULOADER_DEVICE": "cpu"}
    with subprocess.Popen(
        command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as script:
        pids = script.stdout.readline().split()
        if interrupt:
            script.send_signal(interrupt)
        try:
            assert script.wait(HANG_SECONDS) == status and pids
        finally:
            script.kill()
    assert eventually(lambda: not any(map(is_running, pids)))


def is_running(pid):
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def eventually(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def resources():
    gc.collect()
    resident_bytes = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    return np.array([threading.active_count(), len(os.listdir("/proc/self/fd")), resident_bytes])


def assert_flat(one_round, rounds, loader=None):
    def in_use():  # the loader's pool is bounded, but swings with the sizes it has just met
        return resources() - [0, 0, loader.stats()["memory"]["host"] if loader else 0]

    for _ in range(min(rounds, 10)):
        one_round()
    before = in_use()
    for _ in range(rounds):
        one_round()
    threads, descriptors, memory = in_use() - before
    assert threads <= 0 and descriptors <= 0 and memory < 32 << 20  # a leaked batch a round would be far more


@pytest.fixture
def photos(tmp_path):
    image_folder(tmp_path, 16)
    ops = [vision.Decode(), vision.RandomResizedCrop(160), vision.ToTensor()]
    return ds.ImageFolderDataset(tmp_path).map(ops).batch(4)


def test_dropped_iterators_leave_nothing_behind(photos):
    loader = ds.Loader(photos)
    assert_flat(lambda: next(iter(loader)), ROUNDS)


@pytest.mark.parametrize("close", [True, False])
def test_loaders_leave_nothing_behind(photos, close):
    def one_round():
        loader = ds.Loader(photos)
        assert len(list(loader)) == 4
        if close:
            loader.close()

    assert_flat(one_round, ROUNDS // 2)


def test_epochs_of_mixed_sizes_and_skipped_files_leave_memory_flat(tmp_path):
    for number, size in enumerate([(20, 30), (400, 300), (90, 900), (700, 700)]):
        image_folder(tmp_path / f"set{number}", 4, size=size)
    for number in range(12):
        (tmp_path / "set0" / f"{number}.jpg").write_bytes(b"junk")
    loader = ds.Loader(ds.ImageFolderDataset(tmp_path).map([vision.Decode(), vision.ToTensor()]), on_error="skip")
    assert_flat(lambda: sum(1 for _ in loader), ROUNDS // 2, loader)
    assert len(loader.skipped) == 12


def test_close_gives_back_all_device_and_pinned_memory(emulator):
    before = emulator.live_bytes("device"), emulator.live_bytes("pinned")
    with ds.Loader(augmented(64).batch(8)) as loader:
        iterator = iter(loader)
        next(iterator)
        assert loader.stats()["memory"]["device"] > 0
    del iterator
    gc.collect()
    assert emulator.live_bytes("device") <= before[0] and emulator.live_bytes("pinned") <= before[1]


def test_batches_outlive_their_loader_and_a_closed_loader_starts_afresh(backend):
    loader = ds.Loader(numbers(100_000).batch(10))
    iterator = iter(loader)
    first = next(iterator)
    loader.close()
    with pytest.raises(RuntimeError, match="closed"):
        list(iterator)
    assert column([first]) == column([next(iter(loader))]) == [list(range(10))]


def test_loaders_on_several_threads_do_not_disturb_each_other(backend):
    def run(seed):
        return draws(ds.Loader(augmented(200, shuffle=True).batch(16), seed=seed))

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, range(3))) == list(map(run, range(3)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_works_or_raises():
    loader = ds.Loader(augmented(100_000).batch(10).take(3000))
    started = iter(loader)
    next(started)
    if (pid := os.fork()) == 0:
        status = 1
        try:
            signal.alarm(HANG_SECONDS)
            with pytest.raises(RuntimeError, match="fork"):
                list(started)
            status = 0 if len(list(loader)) == 3000 else 2
        finally:
            os._exit(status)
    assert os.waitpid(pid, 0)[1] == 0
    assert len(list(started)) == 2999


def test_going_on_after_a_function_exits_does_not_hang():
    iterator = iter(numbers(100).map(sys.exit))
    with pytest.raises(SystemExit):
        next(iterator)
    with pytest.raises(RuntimeError, match="closed"):
        next(iterator)


def test_closed_workers_refuse_work():
    pool = WorkerPool(Workers(2, processes=False))
    call = pool.caller(RowCall(abs, as_columns, "abs"))
    pool.close()
    with pytest.raises(Stopped):
        call([(1,)], np.zeros(1, np.uint64), SimpleNamespace(stopped=False))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_while_a_thread_is_inside_a_source_does_not_hang():
    inside, go_on = threading.Event(), threading.Event()

    def rows():
        yield 0
        inside.set()
        go_on.wait(HANG_SECONDS)
        yield 1

    dataset = ds.GeneratorDataset(rows(), ["x"])
    started = iter(dataset)
    next(started)
    assert inside.wait(HANG_SECONDS)
    if (pid := os.fork()) == 0:
        status = 1
        try:
            signal.alarm(HANG_SECONDS)
            with pytest.raises(ValueError, match="already executing"):
                column(dataset)
            status = 0
        finally:
            os._exit(status)
    go_on.set()
    assert os.waitpid(pid, 0)[1] == 0 and column(started) == [1]
