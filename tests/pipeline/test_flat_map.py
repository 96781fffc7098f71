"""A dataset for each row."""

import itertools

import numpy as np
import pytest

import gpuloader as ds
from tests.pipeline.helpers import KINDS, column, numbers


def counting_to(x, kind="indexed"):
    return numbers(int(x) + 1, kind, name="n").map(lambda n, x=x: 100 * x + n)


def test_mindspores_examples():
    pairs = ds.NumpySlicesDataset([[0, 1], [2, 3]])
    assert column(pairs.flat_map(lambda row: ds.NumpySlicesDataset(row).repeat(2))) == [0, 1, 0, 1, 2, 3, 2, 3]
    both = ds.NumpySlicesDataset(([[0, 1], [2, 3]], [[0, -1], [-2, -3]]))
    both = both.flat_map(lambda first, second: ds.NumpySlicesDataset((first + 1, second - 1)))
    assert (column(both), column(both, 1), len(both)) == ([1, 2, 3, 4], [-1, -2, -3, -4], 4)


@pytest.mark.parametrize("kind", KINDS)
def test_the_datasets_of_shuffled_rows_come_whole_in_a_new_order_each_epoch(kind):
    rows = numbers(8, shuffle=True)
    orders = [column(rows.flat_map(lambda x: counting_to(x, kind))) for _ in range(3)]
    assert len(set(map(tuple, orders))) == 3
    for order in orders:
        runs = [list(run) for _, run in itertools.groupby(order, lambda row: row // 100)]
        assert sorted(runs) == [list(range(100 * x, 101 * x + 1)) for x in range(8)]


def test_parts_of_it_stay_apart():
    train, val = numbers(8, shuffle=True).flat_map(counting_to).split([30, 6])
    assert sorted(column(val)) == sorted(column(val)) and len({*column(train), *column(val)}) == 36


def test_a_state_stays_small_and_tells_other_datasets():
    def loader(count):
        return ds.Loader(numbers(count).flat_map(counting_to).batch(4))

    state = loader(50).state_dict()
    assert len(state["pipeline"]) == 2
    with pytest.raises(ValueError, match=r"the step flat_map\(counting_to\) differs"):
        loader(51).load_state_dict(state)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: numbers(3).flat_map(3), "must be callable"),
        (lambda: numbers(3).flat_map(np.arange), "arange must return a dataset"),
        (lambda: numbers(3).flat_map(lambda x: numbers(2, name=f"c{x}")), r"\['c0'\] and \['c1'\] differ"),
        (lambda: numbers(3).flat_map(lambda x: numbers(2).repeat()), "would hide those after it"),
        (lambda: numbers(3).skip(3).flat_map(counting_to), "is empty"),
        (lambda: numbers(3).repeat().flat_map(counting_to), "have no end"),
        (lambda: numbers(3).shard(2, 0).flat_map(counting_to), r"Call shard\(\) after it"),
    ],
)
def test_what_cannot_be_flattened_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
