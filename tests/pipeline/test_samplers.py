import itertools
import time
from collections import Counter

import numpy as np
import pytest

import gpuloader as ds
from gpuloader.order.files import BlockShuffle
from tests.pipeline.helpers import KINDS, column, flat, image_folder, numbers


class Evens(ds.Sampler):
    def __iter__(self):
        yield from range(0, self.dataset_size, 2)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, list(range(10))),
        ({"num_samples": 3}, [0, 1, 2]),
        ({"num_samples": 0}, list(range(10))),
        ({"num_samples": 99, "shuffle": ds.Shuffle.FALSE}, list(range(10))),
        ({"sampler": [3, 3, 1]}, [3, 3, 1]),
        ({"sampler": np.array([9, 0])}, [9, 0]),
        ({"sampler": 4}, [4]),
        ({"sampler": ds.SequentialSampler(8, 5)}, [8, 9]),
        ({"sampler": ds.SubsetSampler([5, 2, 7], num_samples=2)}, [5, 2]),
        ({"sampler": Evens()}, [0, 2, 4, 6, 8]),
        ({"sampler": Evens(num_samples=2)}, [0, 2]),
    ],
)
@pytest.mark.parametrize("source", [numbers, lambda n, **k: ds.GeneratorDataset(list(range(n)), ["x"], **k)])
def test_fixed_orders(source, arguments, expected):
    dataset = source(10, **arguments)
    assert column(dataset) == column(dataset) == expected and len(dataset) == len(expected)


def test_an_iterator_as_sampler_serves_every_epoch():
    dataset = numbers(10, sampler=iter([2, 1]))
    assert column(dataset) == column(dataset) == [2, 1]


def test_num_samples_never_repeats_a_row():
    assert len(set(column(numbers(50, shuffle=True, num_samples=49)))) == 49
    assert sorted(column(numbers(50, sampler=ds.RandomSampler(num_samples=80)))) == list(range(50))
    assert len(set(column(numbers(50, sampler=ds.RandomSampler(replacement=True))))) < 50


def test_subset_random_sampler_permutes_its_indices():
    dataset = numbers(50, sampler=ds.SubsetRandomSampler(list(range(10, 40))))
    first, second = column(dataset), column(dataset)
    assert sorted(first) == sorted(second) == list(range(10, 40)) and first != second


def test_weighted_sampler_follows_its_weights():
    counts = Counter(flat(column(numbers(8000, sampler=ds.WeightedRandomSampler([1, 0, 3])).batch(8000))))
    assert counts.keys() == {0, 2} and abs(counts[2] - 6000) < 160  # four standard deviations
    once = numbers(5, sampler=ds.WeightedRandomSampler([1, 0, 9], num_samples=2, replacement=False))
    epochs = [column(once) for _ in range(200)]
    assert all(sorted(epoch) == [0, 2] for epoch in epochs) and 163 <= sum(epoch[0] == 2 for epoch in epochs) <= 197


def test_pk_sampler_repeats_rows_only_of_short_classes(tmp_path):
    labels = [2] * 6 + [0] * 5 + [1] * 2
    for dataset in (
        ds.NumpySlicesDataset({"x": range(13), "label": labels}, sampler=ds.PKSampler(3)),
        ds.GeneratorDataset(list(enumerate(labels)), ["x", "label"], sampler=ds.PKSampler(3)),
    ):
        rows = column(dataset)
        assert [labels[row] for row in rows] == [0, 0, 0, 1, 1, 1, 2, 2, 2]
        assert [len(set(rows[start : start + 3])) for start in (0, 3, 6)] == [3, 2, 3]
    image_folder(tmp_path, 12, classes=4)
    picked = column(ds.ImageFolderDataset(tmp_path, sampler=ds.PKSampler(2, num_class=3, shuffle=True)), 1)
    assert picked[::2] == picked[1::2] and len(set(picked)) == 3


@pytest.mark.parametrize(
    ("build", "kind", "words"),
    [
        (lambda: numbers(4, sampler=[0], shuffle=False), RuntimeError, "sampler and shuffle"),
        (lambda: numbers(4, sampler=[0], num_samples=1), RuntimeError, "sampler and num_samples"),
        (lambda: numbers(4, num_shards=2), RuntimeError, "both"),
        (lambda: numbers(4, num_samples=-1), ValueError, "num_samples"),
        (lambda: numbers(4, shuffle="yes"), TypeError, "shuffle"),
        (lambda: numbers(4, num_parallel_workers=0), ValueError, "num_parallel_workers"),
        (lambda: numbers(4, sampler=[4]), RuntimeError, "no row 4"),
        (lambda: numbers(4, sampler=[-1]), RuntimeError, "no row -1"),
        (lambda: numbers(4, sampler=[0.5]), TypeError, "integers"),
        (lambda: numbers(4, sampler=ds.SequentialSampler(4)), RuntimeError, "start_index"),
        (lambda: numbers(2, sampler=ds.WeightedRandomSampler([1, 1, 1])), RuntimeError, "3 weights"),
        (lambda: ds.WeightedRandomSampler([0, 0]), RuntimeError, "weights"),
        (lambda: numbers(3, sampler=ds.WeightedRandomSampler([1, 1], replacement=False)), RuntimeError, "only 2"),
    ],
)
def test_bad_sampling_fails_at_construction(build, kind, words):
    with pytest.raises(kind, match=words):
        build()


def test_block_shuffle_keeps_to_few_blocks_yet_mixes_a_sorted_file():
    bounds = np.arange(0, 20_001, 100)
    order = BlockShuffle(bounds, 2000, key=1)[np.arange(20_000)]
    assert sorted(order) == list(range(20_000))
    assert all(len(set(window // 100)) == 20 for window in order.reshape(10, -1))
    assert len(set(order[:256] // 1000)) == 20


@pytest.mark.parametrize(
    ("count", "sizes", "expected"),
    [
        (5, [0.5, 0.5], [3, 2]),
        (7, [0.5, 0.5], [3, 4]),
        (10, [0.25] * 4, [4, 2, 2, 2]),
        (11, [1 / 3] * 3, [3, 4, 4]),
        (5, [1, 4], [1, 4]),
    ],
)
def test_split_sizes_round_as_in_mindspore(count, sizes, expected):
    assert [len(part) for part in numbers(count).split(sizes)] == expected


@pytest.mark.parametrize(
    "build",
    [
        lambda: numbers(100),
        lambda: numbers(100, shuffle=True),
        lambda: numbers(200, shuffle=True).take(100),
        lambda: numbers(100, "stream").shuffle(10),
        lambda: numbers(200, shuffle=True).filter(lambda x: x % 2),
    ],
)
def test_split_parts_are_disjoint_and_stay_the_same(build):
    train, val = build().split([0.7, 0.3])
    members = [set(column(train)), set(column(val))]
    assert list(map(len, members)) == [70, 30] and not members[0] & members[1]
    assert [set(column(part)) for part in build().split([0.7, 0.3])] == members
    ds.config.set_seed(9)
    assert [set(column(train)), set(column(ds.Loader(val, seed=3)))] == members


def test_parts_of_a_shuffled_source_are_shuffled_each_epoch():
    head, tail = numbers(50, shuffle=True).split([40, 10], randomize=False)
    assert column(head) != column(head) and sorted(column(tail)) == list(range(40, 50))


@pytest.mark.parametrize("kind", KINDS)
def test_stratified_parts_have_the_same_mix_of_classes(kind):
    labels = ["a"] * 60 + ["b"] * 30 + ["c"] * 10
    rows = list(enumerate(labels))
    source = ds.GeneratorDataset(rows if kind == "indexed" else lambda: iter(rows), ["x", "label"])
    parts = source.split([0.7, 0.2, 0.1], stratify="label")
    assert [sorted(Counter(column(part, 1)).values()) for part in parts] == [[7, 21, 42], [2, 6, 12], [1, 3, 6]]
    assert sorted(flat(map(column, parts))) == list(range(100))


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: numbers(6).split([0.25] * 4), "none empty"),
        (lambda: numbers(6).split([3, 2]), "sum to the 6"),
        (lambda: numbers(6).split([3, 0.5]), "all row counts"),
        (lambda: numbers(6).shard(2, 0).split([1, 2]), "sharded"),
        (lambda: numbers(6).repeat(2).split([6, 6]), "overlap"),
    ],
)
def test_impossible_splits_are_refused(build, words):
    with pytest.raises(ValueError, match=words):
        build()


class Rotating:
    """Like torch's DistributedSampler, it is told the epoch."""

    epoch = 0

    def __len__(self):
        return 4

    def __iter__(self):
        return iter(np.roll(np.arange(4), self.epoch))


def test_len_does_not_draw_the_next_epoch_early():
    sampler = Rotating()
    loader = ds.Loader(numbers(4, sampler=sampler))
    for sampler.epoch in range(3):
        assert column(loader) == list(sampler) and len(loader) == 4


def test_each_pass_of_a_repeat_draws_once():
    class Slow:
        draws = 0

        def __iter__(self):
            self.draws += 1
            order = np.random.default_rng(self.draws).permutation(50)
            time.sleep(0.02)
            return iter(order)

    sampler = Slow()
    passes = np.reshape(column(ds.Loader(numbers(50, sampler=sampler).repeat(12), threads=2)), (12, 50))
    assert sampler.draws == 12 and (np.sort(passes) == np.arange(50)).all()


def test_a_users_sampler_serves_a_second_and_larger_dataset():
    class Everything(ds.Sampler):
        def __iter__(self):
            return iter(range(self.num_samples))

    sampler = Everything()
    assert [column(numbers(count, sampler=sampler)) for count in (2, 4)] == [[0, 1], [0, 1, 2, 3]]


def test_an_endless_iterator_is_refused_as_a_sampler(monkeypatch):
    monkeypatch.setattr("gpuloader.order.own_samplers._FEWEST_DRAWS_REFUSED", 100)
    with pytest.raises(ValueError, match="may never end"):
        numbers(3, sampler=itertools.cycle(range(3)))
