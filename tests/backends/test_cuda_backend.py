"""What a batch costs on the GPU, how much memory the back end holds, and how it fails."""

import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import cupy
import cv2
import numpy as np
import pytest

import gpuloader as ds
from gpuloader.backends import open_backend
from gpuloader.backends.cuda.queue import Queue
from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows
from gpuloader.core.passes import Pass
from tests import images
from tests.backends import chunks
from tests.backends.chunks import decoded_rows, mixed_files, parcel_of, received, training_batch

MB = 1 << 20


@pytest.fixture(scope="module")
def photos():
    sizes = np.random.default_rng(0).integers(40, 90, (12, 2)).tolist()
    return [images.jpeg(images.picture(*size), images.SAMPLINGS[row % 3]) for row, size in enumerate(sizes)]


def held(backend):
    return backend.held_bytes()["device"] + backend.held_bytes()["pinned"]


def live(emulator):
    return emulator.live_bytes("device") + emulator.live_bytes("pinned")


def resized(file, side=16):
    return cv2.resize(images.pillow_pixels(file), (side, side)).transpose(2, 0, 1)


def assert_shows(batch, files):
    levels = batch.asnumpy().reshape(len(files), 3, 16, 16) * 255
    np.testing.assert_allclose(levels, [resized(file) for file in files], atol=1.001)  # OpenCV may use IPP


def test_a_jpeg_batch_in_steady_state(arenas, photos):
    backend, random = open_backend(), np.random.default_rng(0)
    for step in range(12):
        files = [photos[row] for row in random.permutation(12)[:8]]
        with arenas.counting() as cost:
            batch, labels = received(training_batch(backend, files))
        if step >= 4:
            assert cost["uploads"] <= 2 and cost["launches"] <= 12 and cost["downloads"] == 1
            assert not cost["device_allocations"] + cost["pinned_allocations"] + cost["device_syncs"]
            assert not cost["pageable_copies"] + cost["stream_syncs"]
    assert_shows(batch, files)
    assert labels.asnumpy().tolist() == list(range(8))


def test_sizes_that_vary_stop_allocating(arenas):
    arenas.skip_device_work = True
    backend, random = open_backend(), np.random.default_rng(0)

    def step():
        with backend.workspace() as workspace:
            sizes = random.integers(10_000, 200_000, (64, 1))
            source = Column.packed(workspace.staging(int(sizes.sum())), sizes)
            middle = workspace.empty(sizes, np.uint8, temporary=True)
            workspace.copy(source, middle)
            return workspace.finish([middle])

    for _ in range(10):
        received(step())
    with arenas.counting() as cost:
        for _ in range(100):
            received(step())
    assert cost["uploads"] == 100
    assert not cost["device_allocations"] + cost["pinned_allocations"] + cost["device_syncs"]


def test_staged_bytes_are_uploaded_in_place_and_once(arenas):
    backend = open_backend()
    with backend.workspace() as workspace:
        staged = workspace.staging(4 * MB)
        staged[:] = np.arange(4 * MB) % 251
        for _ in range(2):
            out = workspace.empty(np.array([[4 * MB]]), np.uint8, temporary=True)
            workspace.copy(Column.from_array(staged[None]), out)
            assert np.array_equal(
                workspace.to_host(Column(out.data, out.offsets, np.array([[999]]))).host, staged[:999]
            )
    assert arenas.counters["upload_bytes"] < 4.1 * MB and arenas.counters["pinned_allocations"] == 1


def test_staging_filled_late_and_uploads_that_kernels_changed_both_survive(cuda):
    queue = Queue()
    first, late, changed = queue.staging(8), queue.staging(8), queue.upload(np.full(8, 1, np.uint8))
    last = queue.staging(8)
    queue.upload(first)
    queue.copy(changed, queue.upload(np.zeros(8, np.uint8)), 8)
    queue.wait()
    late[:], last[:] = 5, 6
    addresses = [queue.upload(late), changed, queue.upload(last)]
    assert [queue.download(address, 8).tolist() for address in addresses] == [[5] * 8, [0] * 8, [6] * 8]


@pytest.mark.parametrize(("lasting", "limit", "resident"), [(1, None, 1), (0, None, 0), (1, 8 * MB, 0)])
def test_a_small_lasting_source_stays_on_the_device(arenas, lasting, limit, resident):
    pictures = np.random.default_rng(0).integers(0, 256, (1000, 32, 32, 3), np.uint8)
    backend, plan = open_backend(memory_limit=limit), Pass(chunks.whole_images([(32, 32)] * 16), 3, table=chunks.TABLE)
    for step in range(3):
        rows = np.random.default_rng(step).permutation(1000)[:16]
        with arenas.counting() as cost, backend.workspace() as workspace:
            out = workspace.empty(np.tile([32, 32, 3], (16, 1)), np.float32)
            workspace.run_pass(plan, Column.from_array(pictures, bool(lasting)).take(rows), out)
            output = workspace.finish([out, Column.from_array(np.arange(1000), lasting=True).take(rows)])
        batch, labels = received(output)
        assert np.array_equal(batch.asnumpy(), chunks.TABLE[0][pictures[rows]].ravel())
        assert np.array_equal(labels.asnumpy(), rows)
    assert cost["uploads"] == 1 and cost["launches"] == 2
    assert cost["upload_bytes"] < 10_000 + (0 if resident else pictures[rows].nbytes)
    assert (backend.held_bytes()["device"] > pictures.nbytes) == resident


def test_a_resident_copy_goes_with_its_source(cuda):
    backend = open_backend()
    for value in range(4):  # the allocator tends to give each array the address of the last
        source = np.full((2000, 1000), value, np.uint8)
        with backend.workspace() as workspace:
            output = workspace.finish([Column.from_array(source, lasting=True).take(np.array([7, 3]))])
        assert (received(output)[0].asnumpy() == value).all()
        del source
    parcel_of(backend, np.zeros(1))
    assert backend.held_bytes()["device"] < MB


@pytest.mark.parametrize(("decoder", "expected"), [("auto", {"kernels": 3, "host": 3}), ("host", {"host": 6})])
def test_mixed_files_land_in_one_batch(cuda, decoder, expected):
    files, windows = mixed_files(), [(row, 5 - row, 11, 9 + row) for row in range(6)]
    rows, paths = decoded_rows(open_backend(decoder=decoder), files, windows)
    for pixels, file, (top, left, height, width) in zip(rows, files, windows, strict=True):
        np.testing.assert_array_equal(pixels, images.pillow_pixels(file)[top : top + height, left : left + width])
    assert paths == expected


@pytest.mark.parametrize("decoder", ["auto", "host"])
def test_damaged_rows_are_named_by_their_place_in_the_chunk(cuda, decoder):
    files, backend = mixed_files(), open_backend(decoder=decoder)
    with backend.workspace() as workspace:
        encoded, windows = chunks.staged_files(workspace, files)
        encoded.shapes[[3, 5]] -= 150
        with pytest.raises(BadRows) as error:
            workspace.decode(encoded, windows)
    assert list(error.value.reasons) == [3, 5] and error.value.damaged
    np.testing.assert_array_equal(decoded_rows(backend, files)[0][5], images.pillow_pixels(files[5]))


def test_the_host_decodes_while_the_kernels_run(emulator, monkeypatch):
    from gpuloader.backends.cuda import workspace

    launched, decode = [], workspace.decode_rows_on_host

    def noting(*arguments):
        launched.append((emulator.launched["jpeg_colour"], emulator.counters["download_bytes"]))
        decode(*arguments)

    monkeypatch.setattr(workspace, "decode_rows_on_host", noting)
    decoded_rows(open_backend(), mixed_files())
    assert launched == [(1, 0)]


def test_files_cached_on_the_device_are_downloaded_only_for_the_host_decoder(emulator):
    files, backend = mixed_files(), open_backend()
    with backend.workspace() as workspace:
        encoded, windows = chunks.staged_files(workspace, files)
        cached = Column(backend.reserve(encoded.data.size), encoded.offsets, encoded.shapes, headers=encoded.headers)
        workspace.copy(encoded, cached)
        backend.settle(workspace)
        with backend.workspace() as other:
            with emulator.counting() as cost:
                pixels = other.decode(cached, windows)
            rows = other.to_host(pixels).rows()
    for row, file in zip(rows, files, strict=True):
        np.testing.assert_array_equal(row, images.pillow_pixels(file))
    assert 0 <= cost["download_bytes"] - sum(len(files[row]) for row in (1, 3, 4)) < 200


def test_threads_run_workspaces_at_once(cuda, photos):
    backend, together = open_backend(), threading.Barrier(3, timeout=30)

    def make(step):
        with backend.workspace():
            together.wait()
        return training_batch(backend, photos[step : step + 2])

    with ThreadPoolExecutor(3) as pool:
        for step, output in enumerate(pool.map(make, range(9))):
            assert_shows(received(output)[0], photos[step : step + 2])


def test_memory_is_flat_and_close_gives_it_all_back(arenas, photos):
    before, backend, sizes = live(arenas), open_backend(), []
    for step in range(40):
        batch = received(training_batch(backend, photos[step % 5 :][:2]))
        sizes.append(live(arenas))
    assert len(set(sizes[5:])) == 1
    backend.close()
    assert held(backend) == 0
    assert 0 < live(arenas) - before < 2 * sum(array.nbytes + 512 for array in batch)
    del batch
    assert live(arenas) == before


def test_held_bytes_is_what_the_driver_sees(arenas, photos):
    before, backend = live(arenas), open_backend()
    for _ in range(3):
        received(training_batch(backend, photos[:2]))
    assert held(backend) == live(arenas) - before > 0


def test_a_loader_that_is_dropped_gives_its_memory_back(arenas):
    before = live(arenas)
    received(parcel_of(open_backend(), np.zeros((8, 1000))))
    assert live(arenas) == before


@pytest.mark.parametrize(("limit", "patience"), [(None, 40), (16 * MB, 1)])
def test_one_huge_chunk_does_not_raise_memory_for_good(arenas, limit, patience):
    arenas.skip_device_work = True
    before, backend = live(arenas), open_backend(memory_limit=limit)
    received(parcel_of(backend, np.zeros((1, 50 * MB), np.uint8)))
    for _ in range(patience):
        received(parcel_of(backend, np.zeros((4, 100))))
    assert held(backend) == live(arenas) - before < 2 * MB


def test_dropping_many_held_batches_comes_back_under_the_limit(arenas):
    backend = open_backend(memory_limit=4 * MB)
    batches = [received(parcel_of(backend, numbers)) for numbers in np.zeros((30, 1, MB // 4), np.uint8)]
    assert held(backend) < 2 * MB
    del batches
    parcel_of(backend, np.zeros(1))
    assert held(backend) <= 4 * MB


@pytest.mark.parametrize("decoder", ["auto", "host"])
def test_decoding_in_parts_reuses_its_scratch_memory(arenas, decoder):
    file, backend = images.jpeg(images.picture(256, 256, "flat")), open_backend(decoder=decoder, memory_limit=8 * MB)
    with backend.workspace() as workspace:
        encoded, windows = chunks.staged_files(workspace, [file] * 40)
        assert workspace.decode_cost(encoded, windows).max() <= workspace.scratch_limit_bytes
        out = workspace.empty(np.tile([4, 4, 3], (40, 1)), np.uint8)
        for row in range(40):
            with workspace.scratch():
                part = slice(row, row + 1)
                pixels = workspace.decode(encoded.take(part), windows[part])
                workspace.run_pass(Pass(chunks.whole_images([(4, 4)]), 3), pixels, out.take(part))
        assert held(backend) < 3 * MB
        assert (workspace.to_host(out).host.reshape(-1, 3) == images.pillow_pixels(file)[0, 0]).all()


@pytest.mark.parametrize(("control", "words"), [("total_bytes", "GPU"), ("pinned_limit_bytes", "pinned host")])
def test_running_out_of_memory_gives_advice_and_can_be_survived(arenas, control, words):
    backend = open_backend()
    setattr(arenas, control, live(arenas) + 4 * MB)
    with pytest.raises(MemoryError, match=f"Out of {words} memory.*Lower the batch size"):
        parcel_of(backend, np.zeros((1, 8 * MB), np.uint8))
    assert received(parcel_of(backend, np.arange(3)))[0].asnumpy().tolist() == [0, 1, 2]


def test_a_fault_reaches_worker_and_consumer_with_advice(emulator, photos):
    backend = open_backend()
    output = training_batch(backend, photos[:1])
    emulator.inject_fault()
    for step in (lambda: training_batch(backend, photos[:1]), lambda: output.claim(None)):
        with pytest.raises(RuntimeError, match="CUDA failed on cuda:0.*CUDA_LAUNCH_BLOCKING"):
            step()
    backend.close()
    assert held(backend) == 0


def test_an_error_inside_a_workspace_keeps_its_type_and_spoils_nothing(cuda):
    backend = open_backend()
    with pytest.raises(KeyError), backend.workspace() as workspace:
        workspace.own_array(Column.from_array(np.ones((2, 2))))
        workspace.copy(Column.from_array(np.ones(3)), workspace.empty(np.zeros((3, 0), np.int64), np.float64))
        raise KeyError
    assert cupy.cuda.get_current_stream().ptr == 0
    assert received(parcel_of(backend, np.arange(3.0)))[0].asnumpy().tolist() == [0, 1, 2]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_to_use_spawn(cuda):
    backend = open_backend()
    parcel_of(backend, np.arange(3))
    if not (child := os.fork()):
        signal.alarm(20)
        try:
            backend.close()
            parcel_of(backend, np.arange(3))
        except RuntimeError as error:
            os._exit(0 if '"spawn"' in str(error) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_another_gpu_is_used_without_changing_the_callers(emulator):
    emulator.device_count = 2
    backend = open_backend("cuda:1")

    def work():
        return parcel_of(backend, np.arange(3)), cupy.cuda.runtime.getDevice()

    with ThreadPoolExecutor(1) as pool:
        output, workers_device = pool.submit(work).result()
    [array] = received(output)
    assert (array.device.id, array.asnumpy().tolist()) == (1, [0, 1, 2])
    assert (cupy.cuda.runtime.getDevice(), workers_device) == (0, 0)
    with pytest.raises(ValueError, match="on cuda:0 was given to a loader on cuda:1"):
        stranger = cupy.zeros((2, 2))
        with backend.workspace() as workspace:
            workspace.adopt(stranger)


@pytest.mark.parametrize("threaded", [False, True])
def test_a_rank_leaves_no_context_on_gpu_0(arenas, monkeypatch, threaded):
    arenas.reset()  # forgets the context in which earlier tests' arrays were collected
    arenas.device_count = 4
    monkeypatch.setenv("LOCAL_RANK", "2")

    def train():
        numbers = ds.NumpySlicesDataset(np.arange(64), shuffle=False).batch(4).map(lambda rows: rows + 1, batched=True)
        with ds.Loader(numbers, device="auto") as loader:
            batches = [batch for (batch,) in loader]
        assert np.concatenate([batch.asnumpy() for batch in batches]).tolist() == list(range(1, 65))
        next(iter(ds.Loader(numbers, device="auto")))  # left to the collector, with chunks on their way

    with ThreadPoolExecutor(1) as pool:
        pool.submit(train).result() if threaded else train()
    gc.collect()
    assert arenas.contexts == {2} and cupy.cuda.runtime.getDevice() == 0


def test_a_stage_is_an_nvtx_range(emulator):
    with pytest.raises(KeyError), open_backend().stage("read"):
        assert emulator.thread.ranges == 1
        raise KeyError
    assert emulator.thread.ranges == 0
