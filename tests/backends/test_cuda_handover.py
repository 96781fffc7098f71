"""A batch is the user's for as long as they hold it, or their queued kernels read it."""

import copy
import gc
import pickle
import sys
import types

import cupy
import numpy as np
import pytest

import gpuloader as ds
from gpuloader import vision
from gpuloader.backends import open_backend
from gpuloader.backends.cuda.queue import Queue
from gpuloader.core.column import BFLOAT16, Column
from tests.backends.chunks import parcel_of, received

STEPS = 24


def numbered(step, size=3000):
    return np.full((4, size), step, np.int32)


def slow_consumer(backend, read, framework=None):
    """What `read` saw of each batch. Its copies stay queued while the batches are dropped and others are made."""
    seen = [read(*received(parcel_of(backend, numbered(step)), framework)) for step in range(STEPS)]
    cupy.cuda.runtime.deviceSynchronize()
    return [np.unique(each.get()).tolist() for each in seen]


EXPECTED = [[step] for step in range(STEPS)]


@pytest.fixture
def torch_stream(emulator, monkeypatch):
    """A stand-in for torch whose tensors are CuPy arrays; gives its current stream, which is not CuPy's."""
    stream = cupy.cuda.Stream(non_blocking=True)
    monkeypatch.setattr(cupy.ndarray, "__dlpack__", lambda array, stream: {-1: array}[stream])
    current = types.SimpleNamespace(cuda_stream=stream.ptr)
    fake = types.SimpleNamespace(
        from_dlpack=lambda array: array,
        cuda=types.SimpleNamespace(current_stream=lambda device: current, is_initialized=lambda: False),
    )
    monkeypatch.setitem(sys.modules, "torch", fake)
    return stream


def copy_on(stream):
    def read(array):
        with stream:
            return array.copy()

    return read


def test_a_slow_consumer_on_its_own_stream_never_sees_a_batch_overwritten(cuda):
    with cupy.cuda.Stream(non_blocking=True):
        assert slow_consumer(open_backend(), lambda array: array.copy()) == EXPECTED


@pytest.mark.parametrize("schedule", ["late", "early"])
def test_that_holds_in_any_order_of_streams_while_memory_is_reused(emulator, schedule):
    emulator.schedule = schedule
    backend, addresses = open_backend(), set()
    with cupy.cuda.Stream(non_blocking=True):
        assert slow_consumer(backend, lambda array: addresses.add(array.data.ptr) or array.copy()) == EXPECTED
    assert len(addresses) <= 3


@pytest.mark.parametrize(("owner", "wait", "schedule"), [(Queue, "follow", "late"), (None, "streamWaitEvent", "early")])
def test_each_of_the_two_waits_is_needed(arenas, monkeypatch, owner, wait, schedule):
    arenas.schedule = schedule
    monkeypatch.setattr(owner or cupy.cuda.runtime, wait, lambda *arguments: None)
    with cupy.cuda.Stream(non_blocking=True):
        assert slow_consumer(open_backend(), lambda array: array.copy()) != EXPECTED


@pytest.mark.parametrize("schedule", ["late", "early"])
def test_tensors_are_ordered_on_torchs_current_stream(emulator, torch_stream, schedule):
    emulator.schedule = schedule
    assert slow_consumer(open_backend(), copy_on(torch_stream), "torch") == EXPECTED


@pytest.mark.parametrize("kind", ["cupy", "torch", "unrecorded"])
def test_record_stream_protects_a_view_read_on_another_stream(arenas, kind):
    arenas.schedule = "late"
    backend, other = open_backend(), cupy.cuda.Stream(non_blocking=True)

    def read(array):
        view = array[5000:]
        other.wait_event(cupy.cuda.get_current_stream().record())
        if kind == "cupy":
            backend.record_stream(view, other)
        elif kind == "torch":
            tensor = types.SimpleNamespace(data_ptr=lambda: view.data.ptr)
            backend.record_stream(tensor, types.SimpleNamespace(cuda_stream=other.ptr))
        return copy_on(other)(view)

    assert (slow_consumer(backend, read) == EXPECTED) == (kind != "unrecorded")


def test_record_stream_refuses_what_is_no_stream(cuda):
    with pytest.raises(TypeError, match="cupy.cuda.Stream or a torch.cuda.Stream"):
        open_backend().record_stream(np.zeros(1), "default")


def test_every_stream_that_claimed_a_parcel_is_protected(emulator):
    emulator.schedule = "late"
    backend, streams, copies = open_backend(), [cupy.cuda.Stream(non_blocking=True) for _ in range(2)], []
    for step in range(STEPS):
        output = parcel_of(backend, numbered(step))
        for stream in streams:
            with stream:
                copies.append(received(output)[0].copy())
    emulator.drain()
    assert [np.unique(read.get()).tolist() for read in copies] == [each for each in EXPECTED for _ in streams]


def test_writing_to_a_batch_leaves_the_gradient_of_the_last_one_whole(request, backend, monkeypatch):
    torch = pytest.importorskip("torch")
    if not request.config.getoption("--real-gpu"):
        monkeypatch.setattr(torch.cuda, "current_stream", lambda device: types.SimpleNamespace(cuda_stream=0))
    values = np.arange(400, dtype=np.float32)
    losses, weight = [], torch.ones((), requires_grad=True)
    for (batch,) in ds.Loader(ds.NumpySlicesDataset(values, shuffle=False).batch(2), framework="torch"):
        losses.append((weight * batch.mul_(2)).sum())
    sum(losses).backward()
    assert weight.grad == 2 * values.sum()


def test_all_batches_can_be_held_past_the_limit_and_outlive_the_loader(cuda):
    backend = open_backend(memory_limit=1 << 20)
    views = [received(parcel_of(backend, numbered(step, 20_000)))[0].reshape(4, -1)[1:] for step in range(STEPS)]
    backend.close()
    del backend
    gc.collect()
    received(parcel_of(open_backend(), numbered(-1, 20_000)))
    assert [np.unique(view.asnumpy()).tolist() for view in views] == EXPECTED
    assert all(isinstance(view, cupy.ndarray) and view.shape == (3, 20_000) for view in views)


def test_a_parcel_that_nobody_claims_is_reused_after_its_writes(arenas):
    backend = open_backend()
    for step in range(STEPS):
        parcel_of(backend, numbered(step))
    assert (received(parcel_of(backend, numbered(99)))[0].asnumpy() == 99).all()
    assert arenas.counters["device_allocations"] <= 3


def test_kept_labels_do_not_keep_their_images(arenas):
    backend = open_backend()
    before = arenas.live_bytes()
    labels = [received(parcel_of(backend, numbered(step, 100_000), np.full(4, step)))[1] for step in range(STEPS)]
    assert arenas.live_bytes() - before < 5 * numbered(0, 100_000).nbytes
    assert [np.unique(label.asnumpy()).tolist() for label in labels] == EXPECTED


def test_workers_never_touch_the_consumers_stream(emulator, monkeypatch):
    backend = open_backend()
    received(parcel_of(backend, numbered(0)))
    record, streams = cupy.cuda.runtime.eventRecord, []
    monkeypatch.setattr(cupy.cuda.runtime, "eventRecord", lambda *call: streams.append(call[1]) or record(*call))
    with backend.workspace() as workspace:
        assert (workspace.own_array(Column.from_array(numbered(1))).get() == 1).all()
    assert streams and cupy.cuda.get_current_stream().ptr not in streams


def test_real_torch_gets_the_same_memory_and_bfloat16(request, cuda, monkeypatch):
    torch = pytest.importorskip("torch")
    if not request.config.getoption("--real-gpu"):
        monkeypatch.setattr(torch.cuda, "current_stream", lambda device: types.SimpleNamespace(cuda_stream=0))
    values = torch.arange(12).bfloat16()
    backend = open_backend()
    output = parcel_of(backend, values.view(torch.uint16).numpy().view(BFLOAT16), np.arange(12) > 4)
    halves, flags = received(output, "torch")
    assert halves.data_ptr() == output.columns[0].data.address
    del output
    for _ in range(3):
        received(parcel_of(backend, np.zeros(12, np.uint16), np.zeros(12, bool)), "torch")
    assert torch.equal(halves.cpu(), values) and flags.tolist() == [False] * 5 + [True] * 7


def test_text_stays_on_the_host_and_outlives_the_staging(cuda):
    backend = open_backend()
    with backend.workspace() as workspace:
        text = workspace.staging(6).view("S3")
        text[:] = [b"cat", b"dog"]
        output = workspace.finish([Column.from_array(text), Column.from_array(np.empty((2, 0), np.float32))])
    received(parcel_of(backend, numbered(0)))
    assert output.columns[0].host.tolist() == [b"cat", b"dog"]
    assert output.array(output.columns[1].data).shape == (0,)


def test_big_endian_numbers_keep_their_values(cuda):
    [array] = received(parcel_of(open_backend(), np.array([1, 258], ">i4")))
    assert array.dtype == np.int32 and (array + 1).get().tolist() == [2, 259]


def test_on_host_gives_numpy_and_moves_only_what_is_on_the_device(emulator):
    backend = open_backend()
    with backend.workspace() as workspace:
        there = workspace.empty(np.array([[3], [3]]), np.int64)
        workspace.copy(Column.from_array(np.arange(6).reshape(2, 3)), there)
        output = workspace.finish([there.take(np.array([1, 0])), Column.from_array(np.float32([8, 9]))], on_host=True)
    assert [array.asnumpy().tolist() for array in received(output)] == [[3, 4, 5, 0, 1, 2], [8, 9]]
    assert emulator.counters["downloads"] == 1


def test_two_columns_on_the_same_data_get_memory_of_their_own(cuda):
    with open_backend().workspace() as workspace:
        out = workspace.empty(np.array([[3]]), np.int64)
        workspace.copy(Column.from_array(np.array([[1, 2, 3]])), out)
        output = workspace.finish([out, out])
    first, second = received(output)
    assert first.data.ptr == out.data.address != second.data.ptr
    assert first.asnumpy().tolist() == second.asnumpy().tolist() == [1, 2, 3]


def test_a_users_function_may_change_keep_and_reuse_arrays(cuda):
    backend, total, kept, results = open_backend(), None, [], []
    for step in range(8):
        with backend.workspace() as workspace, backend.workspace():  # so that the steps take turns on two queues
            source = Column.from_array(numbered(step, 50))
            array = workspace.own_array(source)
            kept.append(array)
            array += 100
            total = array.copy() if total is None else total.__iadd__(array)
            columns = [workspace.adopt(total), workspace.adopt(array.T[:4]), source]
            output = workspace.finish(columns)
        results.append(received(output))
    for step, (running, turned, unchanged) in enumerate(results):
        assert (running.asnumpy() == sum(range(100, 101 + step))).all()
        assert turned.asnumpy().tolist() == [100 + step] * 16
        assert (unchanged.asnumpy() == step).all() and (kept[step].asnumpy() == 100 + step).all()
    assert cupy.cuda.get_current_stream().ptr == 0


def test_arrays_lent_to_a_function_are_reused_though_no_parcel_is_claimed(emulator):
    backend = open_backend()
    for step in range(STEPS):
        with backend.workspace() as workspace:
            result = workspace.adopt(workspace.own_array(Column.from_array(numbered(step))) + 1)
            assert (workspace.finish([result], on_host=True).columns[0].host == step + 1).all()
    assert backend.held_bytes()["device"] < 12 * numbered(0).nbytes


def test_an_adopted_host_array_may_be_changed_afterwards(cuda):
    array = np.arange(6).reshape(3, 2)
    with open_backend().workspace() as workspace:
        column = workspace.adopt(array)
        array[:] = 0
        output = workspace.finish([column])
    assert received(output)[0].asnumpy().tolist() == list(range(6))


@pytest.mark.parametrize(
    "derive",
    [
        copy.copy,
        copy.deepcopy,
        lambda batch: pickle.loads(pickle.dumps(batch)),
        lambda batch: batch.copy(),
        lambda batch: batch.astype(np.float32).flatten(),
        lambda batch: batch.T.reshape(-1),
        lambda batch: batch[[1, 0]],
        lambda batch: (batch * 2).sum(axis=0),
        lambda batch: (batch @ batch.T).argmax(axis=1),
    ],
)
def test_what_is_made_of_a_batch_still_has_asnumpy(backend, derive):
    values = np.arange(6).reshape(2, 3)
    [(batch,)] = ds.Loader(ds.NumpySlicesDataset(values, shuffle=False).batch(2))
    np.testing.assert_array_equal(derive(batch).asnumpy(), derive(values), strict=True)


def test_the_stream_that_the_user_chose_stays_current(cuda):
    stream = cupy.cuda.Stream(non_blocking=True).use()
    try:
        flipped = vision.RandomHorizontalFlip(1.0)(cupy.asarray(np.uint8([[1, 2]])))
        assert cupy.cuda.get_current_stream() == stream and flipped.asnumpy().tolist() == [[2, 1]]
        with open_backend().workspace() as workspace:
            workspace.adopt(workspace.own_array(Column.from_array(np.ones((2, 2)))))
        assert cupy.cuda.get_current_stream() == stream
    finally:
        cupy.cuda.Stream.null.use()
