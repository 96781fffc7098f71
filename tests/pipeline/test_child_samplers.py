"""Samplers with children. The listed orders are what MindSpore 2.10 gives on ten rows."""

from collections import Counter

import numpy as np
import pytest

import gpuloader as ds
from tests.pipeline.helpers import column, flat, numbers


class Backwards(ds.Sampler):
    def __iter__(self):
        yield from reversed(range(self.dataset_size))


class Drawn(ds.Sampler):
    def __iter__(self):
        yield from np.random.permutation(self.dataset_size)


def over(parent, *children):
    parent.add_child(over(*children) if len(children) > 1 else children[0])
    return parent


def odd():
    return ds.SubsetSampler([9, 7, 5, 3])


@pytest.mark.parametrize(
    ("samplers", "rows"),
    [
        ((ds.SequentialSampler(1, 2), ds.SequentialSampler(2, 5)), [3, 4]),
        ((ds.SequentialSampler(1, 20), odd()), [7, 5, 3]),
        ((ds.SubsetSampler([3, 0]), odd()), [3, 9]),
        ((ds.DistributedSampler(2, 1, False), odd()), [7, 3]),
        ((ds.SequentialSampler(1, 3), ds.DistributedSampler(2, 1, False)), [3, 5, 7]),
        ((ds.WeightedRandomSampler([1, 0, 0, 0], 4), odd()), [9, 9, 9, 9]),
        ((ds.SequentialSampler(1), ds.SubsetSampler([3, 0, 1]), odd()), [9, 7]),
        ((Backwards(), odd()), [3, 5, 7, 9]),
        ((ds.SequentialSampler(1, 3), Backwards()), [8, 7, 6]),
    ],
)
def test_a_parent_picks_among_its_childs_rows(samplers, rows):
    data = numbers(10, sampler=over(*samplers))
    assert (len(data), column(data)) == (len(rows), rows)


def test_a_parent_sees_only_as_many_rows_as_its_child_gives():
    sampler = over(ds.RandomSampler(), ds.SequentialSampler(20, 30))
    data = numbers(100, sampler=sampler)
    first, second = column(data), column(data)
    assert sorted(first) == sorted(second) == list(range(20, 50)) and first != second
    assert (sampler.get_num_samples(), sampler.get_child().start_index) == (30, 20)
    with pytest.raises(ValueError, match="no row 4; the source has rows 0 to 3"):
        column(numbers(10, sampler=over(ds.SubsetSampler([4]), odd())))


def test_classes_are_those_of_the_rows_that_the_child_gives_this_time():
    sampler = over(ds.PKSampler(2), ds.RandomSampler(num_samples=40))
    data = ds.NumpySlicesDataset({"label": np.arange(90) % 3}, sampler=sampler)
    assert column(data) == column(data) == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("make", "rows"),
    [
        (lambda rank: over(ds.DistributedSampler(3, rank), ds.SubsetSampler(range(10, 50))), range(10, 50)),
        (lambda rank: over(ds.RandomSampler(), ds.DistributedSampler(3, rank, False)), range(61)),
    ],
)
def test_ranks_share_out_the_rows_in_equal_steps(make, rows):
    ranks = [column(numbers(61, sampler=make(rank)).batch(4)) for rank in range(3)]
    assert Counter(flat(flat(ranks))) == Counter(rows) and len(set(map(len, ranks))) == 1
    assert flat(ranks[0]) != sorted(flat(ranks[0]))


@pytest.mark.parametrize("samplers", [lambda: (Drawn(), ds.RandomSampler()), lambda: (ds.RandomSampler(), Drawn())])
def test_a_chain_with_a_users_sampler_resumes(samplers):
    loader, resumed = (ds.Loader(numbers(40, sampler=over(*samplers())).batch(4)) for _ in range(2))
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert column(resumed) == column(batches) != []
    with pytest.raises(ValueError, match="another dataset"):
        ds.Loader(numbers(40, sampler=samplers()[0]).batch(4)).load_state_dict(loader.state_dict())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: over(ds.RandomSampler(), [1, 2]), "Wrap row numbers in SubsetSampler"),
        (lambda: over(over(ds.RandomSampler(), odd()), odd()), "has a child already"),
        (lambda: over(same := odd(), same), "its own child"),
        (lambda: over(ds.RandomSampler(shuffle=ds.Shuffle.FILES), odd()), "give Shuffle.FILES to the child"),
        (lambda: over(odd(), ds.DistributedSampler(2, 0)), "as the parent"),
        (lambda: over(ds.DistributedSampler(2, 0), ds.DistributedSampler(2, 0)), "Use one DistributedSampler"),
    ],
)
def test_chains_that_cannot_work_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        numbers(20, sampler=make())
