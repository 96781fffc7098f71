"""Batches by length. The listed batches are what MindSpore 2.10 gives."""

import json
import random
from collections import Counter

import numpy as np
import pytest

import gpuloader as ds
from gpuloader import vision
from tests.pipeline.helpers import KINDS, column, flat, plain

LENGTHS = [1, 5, 2, 7, 3, 4, 9, 1, 6, 2, 8]


def texts(lengths=LENGTHS, kind="indexed", **options):
    rows = [(number, np.arange(1, length + 1)) for number, length in enumerate(lengths)]
    return ds.GeneratorDataset(rows if kind == "indexed" else lambda: iter(rows), ["id", "tokens"], **options)


def padded(numbers, width, value=0):
    return [[*range(1, LENGTHS[number] + 1), *[value] * (width - LENGTHS[number])] for number in numbers]


@pytest.mark.parametrize("kind", KINDS)
def test_batches_come_as_they_fill_and_then_the_remainders(kind, backend):
    data = texts(kind=kind).bucket_batch_by_length(["tokens"], [3, 6], [3, 2, 3])
    ids = [[1, 4], [0, 2, 7], [3, 6, 8], [9], [5], [10]]
    assert column(data) == ids and len(data) == 6
    assert column(data, 1) == list(map(padded, ids, [5, 2, 9, 2, 4, 8]))
    assert column(texts(kind=kind).bucket_batch_by_length("tokens", [3, 6], [3, 2, 3], drop_remainder=True)) == ids[:3]


def test_a_function_gives_the_length_and_a_scalars_is_0():
    data = texts().bucket_batch_by_length(["id", "tokens"], [3, 6], [3, 2, 3], lambda number, _: number)
    assert column(data) == [[0, 1, 2], [3, 4], [6, 7, 8], [5], [9, 10]]
    assert column(texts().bucket_batch_by_length("id", [1], [6, 1])) == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10]]
    mixed_types = ds.GeneratorDataset([(["a"],), ([1.5, 2],), (["b"],), ("text",)], "x").bucket_batch_by_length(
        "x", [1, 2], [9] * 3
    )
    assert column(mixed_types) == [["text"], [["a"], ["b"]], [[1.5, 2]]]


def test_free_sides_are_padded_to_the_boundary():
    def data(boundaries):
        return texts().bucket_batch_by_length("tokens", boundaries, [3, 2, 3, 1], None, {"tokens": ([None], -1)}, True)

    ids = [[1, 4], [0, 2, 7], [3, 6, 8], [9], [5], [10]]
    wanted = [padded(rows, width, -1) for rows, width in zip(ids, [5, 2, 10, 2, 5, 10], strict=True)]
    assert column(data([3, 6, 11]), 1) == wanted
    with pytest.raises(ds.DataError, match="row 6 of .*its length is 9, so there is no boundary"):
        column(data([3, 6, 9]))


def test_images_are_padded_to_their_buckets_width(backend):
    images = [np.full((2, width, 1), width, np.uint8) for width in (3, 9, 2, 5, 8)]
    data = ds.GeneratorDataset([(image,) for image in images], "image").map(vision.HorizontalFlip())
    pad_info = {"image": ([2, None, 1], 77)}
    data = data.bucket_batch_by_length("image", [4, 10], [2, 2, 2], lambda image: image.shape[1], pad_info, True)
    for batch, rows, width in zip(column(data), [[0, 2], [1, 3], [4]], [3, 9, 9], strict=True):
        sides = [[(0, 0), (0, width - images[row].shape[1]), (0, 0)] for row in rows]
        assert batch == [
            np.pad(images[row], each, constant_values=77).tolist() for row, each in zip(rows, sides, strict=True)
        ]


def by_the_book(lengths, boundaries, sizes):
    buckets, batches = [[] for _ in sizes], []
    for row, length in enumerate(lengths):
        number = sum(length >= boundary for boundary in boundaries)
        buckets[number].append(row)
        if len(buckets[number]) == sizes[number]:
            batches.append(buckets[number])
            buckets[number] = []
    return batches + list(filter(None, buckets))


@pytest.mark.parametrize("seed", range(40))
def test_ranks_make_equal_steps_give_each_row_once_and_resume(seed):
    rng = random.Random(seed)
    world, drop, kind = rng.randint(2, 6), rng.random() < 0.2, rng.choice(KINDS)
    lengths = [int(rng.expovariate(0.2)) for _ in range(rng.choice([world, 12, 150]))]
    boundaries = sorted(rng.sample(range(1, 25), rng.randint(1, 5)))
    sizes = [rng.randint(2, 5) for _ in range(len(boundaries) + 1)]
    assert column(texts(lengths, kind).bucket_batch_by_length("tokens", boundaries, sizes)) == by_the_book(
        lengths, boundaries, sizes
    )

    def loader(rank):
        data = texts(lengths, kind).shuffle(20).shard(world, rank)
        return ds.Loader(data.bucket_batch_by_length("tokens", boundaries, sizes, drop_remainder=drop))

    ranks = [column(loader(rank)) for rank in range(world)]
    steps, buckets = list(zip(*ranks, strict=True)), np.searchsorted(boundaries, lengths, "right")
    counts, seen = np.bincount(buckets, minlength=len(sizes)), Counter(flat(flat(ranks)))
    assert set(seen.values()) <= {1} and len(seen) == len(lengths) - drop * (counts % np.multiply(sizes, world)).sum()
    for step in steps:
        used = set(buckets[flat(step)])
        assert all(step) and sum(counts[bucket] >= world for bucket in used) <= 1
        assert max(map(len, step)) <= max(sizes[bucket] for bucket in range(min(used), len(sizes)))
    if len(steps) > 2:
        first, resumed = loader(0), loader(1)
        batches = iter(first)
        next(batches), next(batches)
        resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
        assert column(resumed) == ranks[1][2:]


def test_a_bucket_with_fewer_rows_than_ranks_is_batched_as_the_longer_one():
    def rank(number):
        data = texts([1] * 6 + [8]).shard(2, number)
        return data.bucket_batch_by_length("tokens", [2, 10], [4, 2, 1], None, {"tokens": ([None], 0)}, True)

    assert [column(rank(number)) for number in (0, 1)] == [[[0, 2], [4, 6]], [[1, 3], [5]]]
    assert {len(tokens[0]) for number in (0, 1) for tokens in column(rank(number), 1)} == {9}


def test_work_that_the_lengths_do_not_need_runs_on_this_ranks_rows_only():
    calls = []
    data = texts().shard(2, 1).map(lambda number: calls.append(int(number)) or number, "id")
    assert flat(column(data.bucket_batch_by_length("tokens", [5], [2, 2]))) == calls and len(calls) == 5


def test_a_damaged_row_is_skipped_and_a_functions_error_names_its_row():
    def load(tokens):
        if len(tokens) == 7:
            raise ds.DamagedSampleError("unreadable")
        return tokens

    loader = ds.Loader(texts().map(load, "tokens").bucket_batch_by_length("tokens", [3], [2, 2]), on_error="skip")
    assert sorted(flat(plain(ids) for ids, _ in loader)) == [0, 1, 2, 4, 5, 6, 7, 8, 9, 10] and len(loader.skipped) == 1
    with pytest.raises(ds.DataError, match="row 0 of .*returned .*0.5.*Return the row's length"):
        column(texts().bucket_batch_by_length("id", [3], [2, 2], lambda number: number + 0.5))


def test_steps_that_cannot_be_equal_are_refused_in_training():
    with pytest.raises(ValueError, match="at size 1, 1 rows are left for 2 ranks"):
        column(texts(shuffle=True).shard(2, 0).bucket_batch_by_length("tokens", [7], [2, 1]))
    partly = texts(shuffle=True).shard(2, 0) + texts().shard(1, 0)
    with pytest.raises(ValueError, match=r"Call shard\(\) just before it"):
        column(partly.bucket_batch_by_length("tokens", [7], [2, 2]))


def test_a_state_of_other_buckets_is_refused():
    state = ds.Loader(texts().bucket_batch_by_length("tokens", [3], [2, 2])).state_dict()
    with pytest.raises(ValueError, match="the step bucket_batch_by_length"):
        ds.Loader(texts().bucket_batch_by_length("tokens", [3], [2, 3])).load_state_dict(state)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["words"], [3], [2, 2]), "names 'words'"),
        ((["id", "tokens"], [3], [2, 2]), "name one column"),
        (("tokens", [], [2]), "one or more"),
        (("tokens", [3, 3], [2, 2, 2]), "each above the last"),
        (("tokens", [0], [2, 2]), "at least 1"),
        (("tokens", 3, [2, 2]), "a list of integers"),
        (("tokens", [3], [2]), "make 2 buckets, but there are 1"),
        (("tokens", [3], [2, 2.5]), "must be an integer"),
        (("tokens", [3], [2, 2], 5), "must be callable"),
        (("tokens", [3], [2, 2], None, {"words": (None, 0)}), "pad_info names 'words'"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        texts().bucket_batch_by_length(*arguments)
