"""`GeneratorDataset`'s `batch_sampler` and `collate_fn`. The listed batches are what MindSpore 2.10 gives."""

import itertools
import random

import numpy as np
import pytest

import gpuloader as ds
from gpuloader.gluon import data as gluon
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


class Told:
    """Each way to tell it an epoch leaves no whole number on it."""

    def __init__(self, held, tell, order):
        self.held, self._tell, self._order = held, tell, order

    def set_epoch(self, epoch):
        self._tell(self, epoch)

    def __iter__(self):
        return iter(self._order(self.held))


def replacing(make):
    return lambda sampler, epoch: setattr(sampler, "held", make(epoch))


def reseeding(sampler, epoch):
    getattr(sampler.held, "manual_seed", sampler.held.seed)(epoch)


def torch_sampler():
    torch = pytest.importorskip("torch")
    return Told(torch.Generator(), reseeding, lambda held: torch.randperm(6, generator=held).tolist())


def rolled(shift):
    return np.roll(np.arange(6), int(shift))


TOLD = {
    "float": lambda: Told(0.0, replacing(float), rolled),
    "array": lambda: Told(None, replacing(rolled), list),
    "new generator": lambda: Told(None, replacing(np.random.default_rng), lambda held: held.permutation(6)),
    "numpy": lambda: Told(np.random.RandomState(), reseeding, lambda held: held.permutation(6)),
    "python": lambda: Told(random.Random(), reseeding, lambda held: held.sample(range(6), 6)),
    "torch": torch_sampler,
    "dict": lambda: Told({}, lambda self, epoch: self.held.update(shift=epoch), lambda held: rolled(held["shift"])),
    "inner": lambda: Told([TOLD["float"]()], lambda self, epoch: self.held[0].set_epoch(epoch), lambda held: held[0]),
}


@pytest.mark.parametrize("way", TOLD)
def test_a_look_ahead_does_not_fix_the_order_however_the_sampler_keeps_its_epoch(way):
    sampler, twin = TOLD[way](), TOLD[way]()
    loader = ds.Loader(ds.GeneratorDataset(ROWS, ["a", "b"], sampler=sampler))
    for epoch in range(3):
        sampler.set_epoch(epoch), twin.set_epoch(epoch)
        assert np.ravel(column(loader, 1)).tolist() == [row * 10 for row in twin]
        len(loader)


@pytest.mark.parametrize("way", ["float", "numpy"])
def test_a_look_ahead_loses_no_rows_that_roll_over(way):
    def epochs(look):
        sampler = TOLD[way]()
        loader = gluon.DataLoader(list(range(6)), 4, sampler=sampler, last_batch="rollover")
        for epoch in range(4):
            sampler.set_epoch(epoch)
            yield from (batch.asnumpy().tolist() for batch in loader)
            look(loader.loader)

    twin, expected = TOLD[way](), []
    for epoch in range(4):
        twin.set_epoch(epoch)
        expected += twin
    assert list(epochs(len)) == list(epochs(bool)) == np.reshape(expected, (-1, 4)).tolist()


class Shuffled:
    def __init__(self, *shape):
        self._shape = shape

    def __iter__(self):
        return iter(np.random.permutation(24).reshape(self._shape).tolist())


COUNTED_BY_DRAWING = {
    "sampler": lambda: ds.Loader(ds.GeneratorDataset(ROWS, ["a", "b"], sampler=Shuffled(24)).batch(2)),
    "batch_sampler": lambda: ds.Loader(batches(Shuffled(12, 2))),
    "rollover": lambda: gluon.DataLoader(ROWS, 5, sampler=Shuffled(24), last_batch="rollover").loader,
}


@pytest.mark.parametrize("whole_epoch", [False, True])
@pytest.mark.parametrize("kind", COUNTED_BY_DRAWING)
def test_a_loop_that_asks_for_the_length_resumes_on_the_same_rows(kind, whole_epoch):
    np.random.seed(0)
    loader, seen = COUNTED_BY_DRAWING[kind](), []
    for step, (_, labels) in enumerate(loader):
        seen += labels.asnumpy().tolist()
        assert len(loader) > step
        if step == 2 and not whole_epoch:
            break
    resumed = COUNTED_BY_DRAWING[kind]()
    resumed.load_state_dict(loader.state_dict())
    seen += flat(column(resumed, 1)) + flat(column(resumed, 1))
    assert sorted(seen[:24]) == [row * 10 for row in range(24)]


LOOKS = {
    "index": lambda rows, loader: rows[0],
    "shapes": lambda rows, loader: rows.output_shapes(),
    "show": lambda rows, loader: rows.show(),
    "explain": lambda rows, loader: loader.explain(),
}


@pytest.mark.parametrize("look", LOOKS)
def test_a_loop_that_looks_at_its_dataset_resumes_on_the_same_rows(look):
    np.random.seed(0)
    rows = ds.NumpySlicesDataset((np.zeros((24, 2, 2), np.uint8), np.arange(24)), sampler=Shuffled(24)).batch(2)
    loader = ds.Loader(rows)
    loader.set_epoch(1)
    seen = flat(column(itertools.islice(loader, 3), 1))
    LOOKS[look](rows, loader)
    resumed = ds.Loader(rows)
    resumed.load_state_dict(loader.state_dict())
    assert sorted(seen + flat(column(resumed, 1))) == list(range(24))
