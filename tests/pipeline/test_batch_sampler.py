"""`GeneratorDataset`'s `batch_sampler` and `collate_fn`. The listed batches are what MindSpore 2.10 gives."""

import numpy as np
import pytest

import gpuloader as ds
from tests.pipeline.helpers import column, flat

ROWS = [(np.array([row, row]), row * 10) for row in range(24)]
BATCHES = [[0, 1], [5, 2, 3], [4]]


def batches(sampler=BATCHES, source=ROWS, **options):
    return ds.GeneratorDataset(source, ["a", "b"], batch_sampler=sampler, **options)


class Own(ds.Sampler):
    def __iter__(self):
        yield from BATCHES


class Rewinding:
    def __iter__(self):
        self.left = list(BATCHES)
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        return self.left.pop(0)


class Drawn:
    def __iter__(self):
        return iter(np.split(np.random.permutation(24), np.sort(np.random.choice(range(1, 24), 7, replace=False))))


@pytest.mark.parametrize("make", [lambda: BATCHES, lambda: iter(BATCHES), Own, Rewinding])
def test_each_list_of_rows_is_a_batch_in_every_epoch(make):
    data = batches(make())
    assert column(data, 1) == column(data, 1) == [[0, 10], [50, 20, 30], [40]]
    assert (len(data), data.get_batch_size()) == (3, -1)
    assert column(data.map(lambda a: a.sum(), "a")) == [2, 20, 8]


@pytest.mark.parametrize("workers", [1, 2])
def test_collate_fn_gets_a_list_for_each_column(workers):
    def collate(a, b):
        assert type(a) is type(b) is list
        return np.stack(a) + 1, b[::-1]

    data = batches(collate_fn=collate, num_parallel_workers=workers, python_multiprocessing=False)
    assert column(data) == [[[1, 1], [2, 2]], [[6, 6], [3, 3], [4, 4]], [[5, 5]]]
    assert column(data, 1) == [[10, 0], [30, 20, 50], [40]]


def test_random_batches_differ_between_repetitions_and_resume():
    loader, resumed = ds.Loader(batches(Drawn())), ds.Loader(batches(Drawn()))
    running = iter(loader)
    next(running)
    resumed.load_state_dict(loader.state_dict())
    assert column(resumed, 1) == column(running, 1) != []
    twice = column(batches(Drawn()).repeat(2), 1)
    assert twice[:8] != twice[8:] and sorted(flat(twice[:8])) == sorted(flat(twice[8:])) == list(range(0, 240, 10))


def test_ranks_share_out_the_batches_or_refuse():
    four = [[3], [0, 1], [5, 2], [4]]
    assert [column(batches(four).shard(2, rank), 1) for rank in (0, 1)] == [[[30], [50, 20]], [[0, 10], [40]]]
    with pytest.raises(ValueError, match="3 batches do not divide among 2 ranks"):
        column(batches().shard(2, 0))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: batches(shuffle=False), "leave out shuffle"),
        (lambda: batches(num_shards=2, shard_id=0), "leave out num_shards"),
        (lambda: batches(None, collate_fn=print), "collate_fn needs a batch_sampler"),
        (lambda: batches(collate_fn=3), "must be callable"),
        (lambda: batches(ds.RandomSampler()), "must give lists of row numbers"),
        (lambda: batches([0, 1]), "must give lists of one index or more"),
        (lambda: batches([[24]]), "there is no row 24"),
        (lambda: batches(source=lambda: iter(ROWS)), "needs random access"),
        (lambda: batches(collate_fn=lambda a, b: a), "gave 1 columns"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        column(make())


@pytest.mark.parametrize("look", [len, ds.Loader.explain])
@pytest.mark.parametrize("argument", ["sampler", "batch_sampler"])
def test_a_look_ahead_does_not_fix_the_order_before_the_sampler_is_told_its_epoch(argument, look):
    data = pytest.importorskip("torch").utils.data
    inner = data.DistributedSampler(ROWS, 2, 0)
    sampler = inner if argument == "sampler" else data.BatchSampler(inner, 4, False)
    loader = ds.Loader(ds.GeneratorDataset(ROWS, ["a", "b"], **{argument: sampler}))
    for epoch in range(3):
        inner.set_epoch(epoch)
        assert np.ravel(column(loader, 1)).tolist() == [row * 10 for row in inner]
        look(loader)
