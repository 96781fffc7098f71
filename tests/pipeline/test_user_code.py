import os
import random
import signal
import threading
import traceback

import numpy as np
import pytest

import gpuloader as ds
from gpuloader import vision
from gpuloader.sources import generator
from tests.pipeline.helpers import column, flat, numbers, plain

ROWS = [(np.full(2, n, np.float32), n, f"row {n}") for n in range(5)]


class Indexed:
    def __getitem__(self, index):
        return ROWS[index]


class Sized(Indexed):
    def __len__(self):
        return len(ROWS)


class Rewinding:
    def __iter__(self):
        self.rows = iter(ROWS)
        return self

    def __next__(self):
        return next(self.rows)


@pytest.mark.parametrize(
    "source", [Sized, Indexed, Rewinding, lambda: ROWS, lambda: lambda: iter(ROWS), lambda: (row for row in ROWS)]
)
def test_every_kind_of_source_gives_all_rows_each_epoch(backend, source):
    dataset = ds.GeneratorDataset(source(), ["v", "n", "s"])
    for _ in range(2):
        assert [list(map(plain, row)) for row in dataset] == [[v.tolist(), n, s] for v, n, s in ROWS]
    assert len(dataset) == 5


def test_python_values_become_mindspores_types():
    row = (1, 0.5, True, "a", b"b", [1, 2], [], np.float16(1))
    [got] = ds.GeneratorDataset([row], list("abcdefgh"))
    assert [value.dtype.str.lstrip("<|") for value in got] == ["i8", "f8", "b1", "U1", "S1", "i8", "f8", "f2"]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ((None,), "cannot become"),
        (([[1], [2, 3]],), "unequal"),
        ([1, 2, 3], "3 values"),
        ((["a", 1],), "mixes"),
        ((2**70,), "int64"),
    ],
)
def test_values_that_cannot_become_arrays_are_named(row, words):
    with pytest.raises(ValueError, match=words):
        list(ds.GeneratorDataset([row], ["x"]))


def test_column_types_check_and_do_not_cast():
    assert column(ds.GeneratorDataset([1], ["x"], [np.int64])) == [1]
    with pytest.raises(ValueError, match="row 0.*'x' is int64"):
        list(ds.GeneratorDataset([1], ["x"], [np.int32]))


def test_a_reused_buffer_is_copied():
    def rows():
        buffer, window = np.zeros(1), [0]
        for buffer[0] in range(50):
            window[0] += 1
            yield buffer, window

    assert [list(map(plain, row)) for row in ds.GeneratorDataset(rows, ["a", "b"])] == [
        [[n], [n + 1]] for n in range(50)
    ]


def test_an_index_error_in_the_middle_is_a_bug_and_not_the_end():
    class Buggy:
        def __getitem__(self, index):
            return [][0] if index == 2 else range(5)[index]

    with pytest.raises(IndexError, match="list index"):
        list(ds.GeneratorDataset(Buggy(), ["x"]))


def test_a_stream_refuses_what_needs_random_access():
    for arguments in ({"shuffle": True}, {"num_shards": 2, "shard_id": 0}, {"sampler": [0]}):
        with pytest.raises(ValueError, match="stream"):
            numbers(4, "stream", **arguments)
    assert column(numbers(9, "stream", num_samples=2)) == [0, 1]


def test_a_generator_object_too_large_to_replay_says_so(monkeypatch):
    monkeypatch.setattr(generator, "REPLAY_LIMIT_BYTES", 100)
    loader = ds.Loader(ds.GeneratorDataset((n for n in range(100)), ["x"]))
    assert column(loader) == list(range(100))
    with pytest.raises(RuntimeError, match="Pass the function"):
        column(loader)


def test_a_loader_runs_a_stream_once_per_epoch():
    starts = []
    loader = ds.Loader(ds.GeneratorDataset(lambda: starts.append(1) or iter(range(5)), ["x"]).batch(2))
    assert len(list(loader)) == 3 and starts == [1]


def test_code_runs_serially_and_in_order_by_default():
    calls = []
    dataset = numbers(3000).map(lambda x: calls.append((int(x), threading.get_ident())) or x).batch(7)
    assert flat(column(ds.Loader(dataset, threads=4))) == [row for row, _ in calls] == list(range(3000))
    assert len({thread for _, thread in calls}) == 1


@pytest.mark.parametrize(
    "workers", [{}, {"num_parallel_workers": 2, "python_multiprocessing": False}, {"num_parallel_workers": 2}]
)
def test_an_exception_keeps_its_type_and_traceback_and_the_loop_goes_on(workers):
    class Odd(KeyError):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def picky(x):
        if x == 50:
            raise Odd("this", "that")
        return x

    batches = iter(numbers(100).map(picky, **workers).batch(10))
    assert [plain(next(batches)[0])[0] for _ in range(5)] == [0, 10, 20, 30, 40]
    with pytest.raises(Odd, match="this and that") as caught:
        next(batches)
    text = "".join(traceback.format_exception(caught.value))
    assert "in picky" in text and "row 50" in text
    assert flat(column(batches)) == list(range(60, 100))


def test_rows_before_a_generators_exception_are_delivered():
    def rows():
        yield from range(7)
        raise ZeroDivisionError

    seen = []
    with pytest.raises(ZeroDivisionError):
        for (batch,) in ds.GeneratorDataset(rows, ["x"]).batch(2):
            seen += plain(batch)
    assert seen == list(range(6))


def test_stop_iteration_from_a_function_does_not_end_the_epoch_quietly():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(numbers(3).map(lambda x: next(iter([]))))
    with pytest.raises(RuntimeError, match="StopIteration") as raised:
        list(numbers(4).map(lambda x: next(iter([x] if x else []))).batch(4))
    assert "row 0" in raised.value.__notes__[0]


def test_processes_run_lambdas_after_the_device_has_started(backend):
    offset = [0]
    list(numbers(2).batch(2))
    dataset = (
        numbers(40).map(lambda x: (x + offset[0], os.getpid()), "x", ["x", "pid"], num_parallel_workers=2).batch(20)
    )
    with ds.Loader(dataset) as loader:
        first = list(loader)
        offset[0] = 100  # workers see what changed between epochs
        assert flat(column(first)) == list(range(40)) and flat(column(loader)) == list(range(100, 140))
    pids = set(flat(column(first, 1)))
    assert len(pids) == 2 and os.getpid() not in pids
    assert not any(os.path.exists(f"/proc/{pid}") for pid in pids)


def test_draws_in_processes_depend_on_the_row_and_epoch_alone():
    class Noise:
        def __len__(self):
            return 12

        def __getitem__(self, index):
            return np.array([np.random.random(), random.random()])

    loader = ds.Loader(ds.GeneratorDataset(Noise(), ["x"], num_parallel_workers=2))
    first = column(loader)
    assert len(set(flat(first))) == 24 and column(loader) != first
    assert column(ds.GeneratorDataset(Noise(), ["x"], num_parallel_workers=3)) == first


def test_ops_called_inside_a_function_follow_the_row():
    grid, crop = np.arange(256, dtype=np.uint8).reshape(16, 16), vision.RandomCrop(1)

    def run(**workers):
        return column(numbers(30).map(lambda x: [crop(grid).item(), crop(grid).item()], **workers))

    serial = run()
    assert len(set(flat(serial))) > 40 and run(num_parallel_workers=3, python_multiprocessing=False) == serial


def test_a_worker_that_dies_raises_in_the_caller():
    dataset = numbers(9).map(lambda x: os.kill(os.getpid(), signal.SIGKILL), num_parallel_workers=2)
    with pytest.raises(RuntimeError, match="killed by SIGKILL"):
        list(dataset)


def test_what_cannot_be_sent_to_a_process_points_to_threads():
    lock = threading.Lock()
    with pytest.raises(RuntimeError, match="python_multiprocessing=False"):
        list(numbers(3).map(lambda x: lock and x, num_parallel_workers=2))


def test_iterators_span_epochs_and_resume_after_break():
    iterator = numbers(4).create_tuple_iterator(num_epochs=2, output_numpy=True)
    assert isinstance(next(iterator)[0], np.ndarray)
    assert column(iterator) == [1, 2, 3] and column(iterator) == [0, 1, 2, 3]
    with pytest.raises(RuntimeError, match="num_epochs=2"):
        next(iterator)
    pairs = ds.NumpySlicesDataset({"a": [1], "b": [2]})
    assert list(map(int, next(pairs.create_tuple_iterator(["b", "a"])))) == [2, 1]
    assert list(next(pairs.create_dict_iterator())) == ["a", "b"]


class Rewinding:
    closed = False

    def __iter__(self):
        self.next = 0
        return self

    def __next__(self):
        if self.next == 50_000 or self.closed:
            raise StopIteration
        self.next += 1
        return self.next - 1

    def close(self):
        self.closed = True


def test_two_passes_never_share_the_position_of_a_rewinding_iterator():
    dataset = ds.GeneratorDataset(Rewinding(), ["x"]).batch(100)
    first = iter(dataset)
    next(first)
    assert flat(column(dataset)) == list(range(50_000))
    with pytest.raises(ValueError, match="started again"):
        list(first)


def test_leaving_a_loop_does_not_close_the_users_iterator():
    dataset = ds.GeneratorDataset(Rewinding(), ["x"]).batch(100)
    next(iter(dataset))
    assert len(column(dataset)) == 500


def test_the_items_of_an_object_array_are_copies_too():
    items = np.fromiter([np.zeros(2), [1]], object)
    [(row,)] = ds.GeneratorDataset([(items,)], ["x"])
    row[0][:] = 5
    row[1].append(2)
    assert items[0].tolist() == [0, 0] and items[1] == [1]


def test_big_endian_rows_reach_torch():
    pytest.importorskip("torch")
    dataset = ds.GeneratorDataset([np.arange(3, dtype=">i4")] * 2, ["x"]).batch(2)
    assert column(ds.Loader(dataset, framework="torch")) == [[[0, 1, 2]] * 2]


def test_rows_that_depart_from_the_first_keep_their_own_type_and_shape():
    given = [np.float32([1, 2]), np.float32([3]), np.int64([4, 5]), b"12345678", np.float32([[6, 7], [8, 9]]).T[0], "a"]
    rows = [value for (value,) in ds.GeneratorDataset([(value,) for value in given * 40], ["x"])]
    assert [(row.dtype, plain(row)) for row in rows] == [
        (np.asarray(v).dtype, np.asarray(v).tolist()) for v in given * 40
    ]


def test_a_row_that_fails_half_way_leaves_the_columns_aligned():
    rows = iter(ds.GeneratorDataset([(np.int64([n]), n if n != 20 else None) for n in range(40)], ["a", "b"]))
    seen = [next(rows) for _ in range(20)]
    with pytest.raises(ValueError, match="row 20"):
        next(rows)
    assert [[plain(a), int(b)] for a, b in [*seen, *rows]] == [[[n], n] for n in range(40) if n != 20]


def test_a_masked_array_is_refused():
    with pytest.raises(ValueError, match="lose its mask"):
        list(ds.GeneratorDataset([np.ma.masked_equal([1, 2], 2)], ["x"]))


@pytest.mark.parametrize("processes", [False, True])
def test_maps_that_begin_with_one_function_each_run_their_own_others(processes):
    options = {"num_parallel_workers": 2, "python_multiprocessing": processes}
    lists = [abs, lambda x: x + 100], [abs, lambda x: x + 200], [abs]
    first, *others = (numbers(2).map(functions, **options) for functions in lists)
    assert column(first.concat(others)) == [100, 101, 200, 201, 0, 1]
