"""No row is leaked, mispaired or drawn alike without a message."""

import json
import multiprocessing
import random

import numpy as np
import pytest

import gpuloader as ds
from gpuloader import vision
from gpuloader.gluon import data as gluon
from tests.pipeline.helpers import KINDS, column, flat, numbers

ROWS = list(range(60))


def shuffled(name="x"):
    return numbers(60, name=name, shuffle=True)


@pytest.mark.parametrize(
    "cuts",
    [
        lambda data: (data.take(20), data.skip(20)),
        lambda data: (data.skip(20), data.map(abs).take(20)),
        lambda data: (data.batch(5).take(4), data.batch(10).skip(2)),
        lambda data: (data.skip(20).take(10), data.skip(30)),
        lambda data: (data.shard(2, 0).take(5), data.shard(2, 0).skip(5)),
    ],
)
@pytest.mark.parametrize("data", [shuffled, lambda: numbers(60).shuffle(8), lambda: shuffled().split([50, 10])[0]])
def test_take_and_skip_are_refused_as_a_split_of_shuffled_rows(data, cuts):
    with pytest.raises(ValueError, match=r"Use split\(\)"):
        cuts(data())
    assert len(cuts(numbers(60))) == 2


def test_shuffling_before_each_cut_is_refused_too_but_after_it_is_not():
    data = numbers(60)
    data.take(20).shuffle(60), data.skip(20).shuffle(60)
    with pytest.raises(ValueError, match=r"Use split\(\)"):
        data.shuffle(60).skip(20)


def test_a_peek_a_short_run_and_a_manual_resume_are_no_split():
    data = shuffled()
    assert [len(column(each)) for each in (data.take(1), data.skip(10), data.skip(20), data.take(30))] == [
        1,
        50,
        40,
        30,
    ]


def parquet(folder):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    pq.write_table(pa.table({"y": ROWS}), folder / "y.parquet", row_group_size=6)
    return ds.ParquetDataset(folder / "y.parquet", shuffle=True)


@pytest.mark.parametrize(
    "other",
    [parquet, lambda _: numbers(60, name="y").shuffle(9), lambda _: shuffled("y").map(abs).cache().shuffle(60)],
)
def test_zip_pairs_rows_however_each_side_is_shuffled(other, tmp_path):
    pairs = ds.zip([shuffled(), other(tmp_path)])
    first, second = ([(int(x), int(y)) for x, y in pairs] for _ in range(2))
    assert sorted(first) == sorted(second) == [(row, row) for row in ROWS] != first != second


@pytest.mark.parametrize(
    "other",
    [
        lambda: numbers(60, name="y"),
        lambda: numbers(60, "stream", "y"),
        lambda: numbers(60, "stream", "y").shuffle(9),
        lambda: numbers(30, name="y", shuffle=True) + numbers(30, name="y", shuffle=True),
    ],
)
def test_zip_refuses_what_it_cannot_pair_unless_told(other):
    with pytest.raises(ValueError, match="paired=False"):
        column(shuffled().zip(other()))
    assert sorted(column(shuffled().zip(other(), paired=False))) == ROWS


@pytest.mark.parametrize(
    "sides",
    [
        lambda: (numbers(60).shuffle(100), numbers(60, "stream", "y").shuffle(100)),
        lambda: (numbers(60).shuffle(100), numbers(60, name="y").filter(lambda y: True).shuffle(100)),
        lambda: (numbers(60).shuffle(5).batch(4), numbers(60, name="y").batch(4).shuffle(5)),
        lambda: (numbers(60).shuffle(5).repeat(2), numbers(60, name="y").repeat(2).shuffle(5)),
        lambda: (numbers(60).shuffle(100).take(9), numbers(60, name="y").take(9).shuffle(100)),
    ],
)
def test_zip_refuses_shuffles_that_only_look_alike(sides):
    with pytest.raises(ValueError, match="paired=False"):
        column(ds.zip(sides()))


@pytest.mark.parametrize(("kind", "window"), [("indexed", 9), ("indexed", 100), ("stream", 9)])
def test_zip_pairs_rows_under_one_window(kind, window):
    pairs = ds.zip([numbers(60).shuffle(window), numbers(60, kind, "y").shuffle(window)])
    assert sorted((int(x), int(y)) for x, y in pairs) == [(row, row) for row in ROWS]


def test_zip_pairs_the_parts_of_like_splits_and_refuses_others():
    labelled = ds.NumpySlicesDataset({"y": ROWS, "label": [row % 3 for row in ROWS]})
    first, second = numbers(60).split([30, 30])
    assert all(x == y for x, y, _ in first.zip(labelled.split([30, 30])[0]))
    assert column(numbers(60).split([30, 30], False)[0].zip(labelled.take(30))) == ROWS[:30]
    assert len(column(first.zip(second.rename("x", "y")))) == 30
    stream = numbers(60, "stream", "y")
    for parts in (labelled.split([30, 30], stratify="label"), labelled.split([30, 30], False), stream.split([30, 30])):
        with pytest.raises(ValueError, match="paired=False"):
            column(first.zip(parts[0]))


def test_each_repetition_of_paired_rows_has_its_own_order():
    pairs = [(int(x), int(y)) for x, y in shuffled().repeat(2).zip(numbers(60, name="y").shuffle(9).repeat(2))]
    assert sorted(pairs[:60]) == sorted(pairs[60:]) == [(row, row) for row in ROWS]
    assert pairs[:60] != pairs[60:]


@pytest.mark.parametrize("some", [lambda data: data.filter(lambda x: x < 10), lambda data: data.take(10).map(abs)])
def test_a_dataset_with_some_of_its_rows_again_is_not_split(some):
    data = numbers(60)
    with pytest.raises(ValueError, match="Split first"):
        (data + some(data)).split([0.5, 0.5])
    assert sorted(flat(map(column, (some(data) + data.skip(10)).split([0.5, 0.5])))) == ROWS


@pytest.mark.parametrize("kind", KINDS)
def test_datasets_of_unequal_lengths_are_not_pairs(kind):
    assert sorted(column(shuffled().zip(numbers(70, kind, "y")))) == ROWS


class Shuffling(ds.Sampler):
    def __init__(self, order):
        super().__init__()
        self.order = order

    def __iter__(self):
        return iter(self.order(self.dataset_size))


def by_torch(size):
    return pytest.importorskip("torch").randperm(size).tolist()


def restarted(make, epochs_before=0):
    """The batches of an epoch and of the next, with a restart after three of them."""
    first = make()
    for _ in range(epochs_before):
        list(first)
    batches = iter(first)
    before = column(next(batches) for _ in range(3))
    state = json.loads(json.dumps(first.state_dict()))
    rest, second = column(batches), make()
    second.load_state_dict(state)
    return before, rest, column(second), first, second


@pytest.mark.parametrize("order", [np.random.permutation, lambda size: random.sample(range(size), size), by_torch])
@pytest.mark.parametrize("repeats", [1, 2])
def test_a_sampler_on_a_global_generator_resumes_on_the_same_rows(order, repeats):
    order(1)  # imports its library
    before, rest, resumed, *_ = restarted(
        lambda: ds.Loader(numbers(60, sampler=Shuffling(order)).repeat(repeats).batch(7))
    )
    assert flat(resumed)[:39] == flat(rest)[:39]
    assert sorted(flat(before + resumed)) == sorted(ROWS * repeats)


def test_resuming_leaves_the_global_generator_as_the_program_set_it():
    loader = ds.Loader(numbers(60, sampler=Shuffling(np.random.permutation)).batch(7))
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    np.random.seed(3)
    list(loader)
    assert np.random.random() == np.random.RandomState(3).random()


def test_a_sampler_that_cannot_repeat_its_order_is_refused():
    with pytest.raises(ValueError, match="sampler Shuffling gives another order"):
        restarted(lambda: ds.Loader(numbers(60, sampler=Shuffling(np.random.default_rng().permutation)).batch(7)))


def test_gluons_rollover_resumes_with_the_rows_left_over():
    def make():
        return gluon.DataLoader(gluon.ArrayDataset(ROWS, ROWS), 7, shuffle=True, last_batch="rollover").loader

    _, rest, resumed, first, second = restarted(make, epochs_before=1)
    assert resumed == rest
    third = make()
    third.load_state_dict(first.state_dict())
    assert column(first) == column(second) == column(third)


@pytest.mark.parametrize("sampler", [ds.WeightedRandomSampler([1] * 60, 150), ds.RandomSampler(True, 150)])
def test_more_draws_than_rows_are_all_made(sampler):
    data = numbers(60, sampler=sampler)
    assert len(data) == len(column(data)) == 150


def corners(_=None):
    places = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
    return tuple(int(vision.RandomCrop(8)(places)[0, 0]) for _ in range(4))


def test_child_processes_draw_differently():
    ours, context = corners(), multiprocessing.get_context("fork")
    theirs = []
    for _ in range(3):
        with context.Pool(1) as pool:
            theirs += pool.map(corners, [0])
    assert len({ours, corners(), *theirs}) == 5


class Corners:
    def __len__(self):
        return 2

    __getitem__ = staticmethod(corners)


def test_torchs_workers_draw_differently_and_follow_its_seed():
    torch = pytest.importorskip("torch")
    loader = torch.utils.data.DataLoader(Corners(), None, num_workers=2, multiprocessing_context="fork")
    torch.manual_seed(0)
    first, second = list(loader), list(loader)
    torch.manual_seed(0)
    assert list(loader) == first and len(set(map(tuple, first + second))) == 4


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("chain", "words"),
    [
        (lambda data: data.shard(7, 0).batch(1), "drop_remainder=True"),
        (lambda data: data.shard(4, 0).filter(lambda x: x % 3).batch(2), "Filter first"),
        (lambda data: data.batch(4).shard(4, 0), "Shard before batch"),
    ],
)
def test_unequal_steps_are_refused_in_training_only(kind, chain, words):
    with pytest.raises(ValueError, match=words):
        column(chain(numbers(60, kind).shuffle(8)))
    assert column(chain(numbers(60, kind)))
    assert len(column(chain(numbers(60, kind).shuffle(8)).repeat().take(40))) == 40


@pytest.mark.parametrize("look", [lambda data: next(iter(data)), column, lambda data: column(ds.Loader(data.batch(4)))])
def test_a_look_at_the_whole_dataset_leaves_the_shards_whole(look):
    sources = [shuffled() for _ in range(2)]
    epochs = []
    for _ in range(3):
        look(sources[0])
        epochs.append(flat(flat(column(data.shard(2, rank).batch(5))) for rank, data in enumerate(sources)))
    assert all(sorted(epoch) == ROWS for epoch in epochs) and len(set(map(tuple, epochs))) == 3


def test_a_filter_after_the_shard_is_refused_where_the_shuffle_comes_later():
    data = numbers(40).shard(2, 0).filter(lambda x: x % 3)
    assert len(column(data.batch(4))) == 4
    with pytest.raises(ValueError, match="filter: it comes after the shard"):
        column(data.shuffle(8).batch(4))
