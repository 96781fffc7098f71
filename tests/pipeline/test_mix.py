"""Mixing datasets by weight."""

import json
from collections import Counter

import numpy as np
import pytest

import gpuloader as ds
from gpuloader import transforms, vision
from gpuloader.order.interleave import Interleave
from tests.pipeline.helpers import KINDS, column, flat, image_folder, numbers, plain
from tests.sources.reading import write_tree


def part(number, count, kind="indexed", shuffle=False):
    """Its rows count from `1000 * number`."""
    rows = numbers(count, kind).map(lambda x: x + 1000 * number)
    return rows.shuffle(count) if shuffle else rows


def of_part(rows, number):
    return [row % 1000 for row in rows if row // 1000 == number]


@pytest.mark.parametrize("kind", KINDS)
def test_every_row_comes_and_every_stretch_has_the_weights_shares(kind):
    rows = column(ds.mix([part(0, 700, kind), part(1, 30), part(2, 50, kind)], [7, 2, 1]))
    assert of_part(rows, 0) == list(range(700)) and abs(len(rows) - 1000) <= (32 if kind == "stream" else 0)
    for number, size in [(1, 30), (2, 50)]:
        assert of_part(rows, number) == [n % size for n in range(len(of_part(rows, number)))]
    for start in range(0, len(rows) - 64, 64):
        counts = np.bincount(np.array(rows[start : start + 64]) // 1000)
        assert np.abs(counts - np.array([44.8, 12.8, 6.4])).max() < 2


def test_weights_like_the_sizes_give_each_row_once():
    rows = column(ds.mix([part(number, size) for number, size in enumerate([333, 7, 101])], [333, 7, 101]))
    assert sorted(rows) == [*range(333), *range(1000, 1007), *range(2000, 2101)] != rows


@pytest.mark.parametrize("kind", KINDS)
def test_a_smaller_input_comes_again_in_a_new_order_with_new_draws(kind):
    data = ds.mix([part(0, 200, kind), part(1, 20, kind, shuffle=True)])
    first, second = of_part(column(data), 1), of_part(column(data), 1)
    passes = [tuple(rows[start : start + 20]) for rows in (first, second) for start in range(0, 160, 20)]
    assert len(set(passes)) == 16 and all(sorted(each) == list(range(20)) for each in passes)
    assert len(first) == len(second) == len(data) - 200
    grid = ds.NumpySlicesDataset(np.arange(256, dtype=np.uint8).reshape(1, 16, 16, 1))
    crops = ds.mix([grid, grid.repeat(40)]).map(vision.RandomCrop(1))
    assert len(set(np.ravel(column(crops)))) > 55  # of 80


@pytest.mark.parametrize("kind", KINDS)
def test_an_endless_input_does_not_count_towards_the_end(kind):
    rows = column(ds.mix([part(0, 30, kind), part(1, 500, kind).repeat()], [3, 1]))
    assert of_part(rows, 0) == list(range(30)) and 3 < len(of_part(rows, 1)) < 17
    endless = ds.mix([part(0, 30, kind).repeat(), part(1, 7).repeat()], [3, 1])
    assert len(of_part(column(endless.take(640)), 1)) == 160
    with pytest.raises(TypeError, match="without end"):
        len(endless)


def test_an_input_of_weight_0_is_left_out():
    assert column(ds.mix([part(0, 5), part(1, 3)], np.array([0, 0.2]))) == [1000, 1001, 1002]


@pytest.mark.parametrize("world", [2, 3, 8])
@pytest.mark.parametrize("kind", KINDS)
def test_ranks_stride_through_one_mix_wherever_the_shard_is(kind, world):
    def parts():
        return [part(0, 301, kind, shuffle=True), part(1, 45, shuffle=True)]

    order, counts = column(ds.mix(parts())), set()
    for rank in range(world):
        batches = column(ds.mix(parts()).shard(world, rank).batch(8))
        assert flat(batches) == order[rank::world]
        assert batches == column(ds.mix([each.shard(world, rank) for each in parts()]).batch(8))
        assert 0.3 < len(of_part(flat(batches), 1)) / len(flat(batches)) < 0.7
        counts.add(len(batches))
    assert len(counts) == 1


def test_ranks_that_mix_batches_take_the_same_input_in_each_step():
    def on(rank):
        return column(ds.mix([part(n, size, shuffle=True).shard(3, rank).batch(4) for n, size in enumerate([97, 26])]))

    ranks = list(map(on, range(3)))
    assert all(len({row // 1000 for row in flat(step)}) == 1 for step in zip(*ranks, strict=True))
    assert sorted(of_part(flat(flat(ranks)), 0)) == list(range(97))


class Drawn(ds.Sampler):
    def __iter__(self):
        yield from np.random.permutation(self.dataset_size)


@pytest.mark.parametrize("kind", [*KINDS, "own sampler"])
def test_a_state_resumes_exactly_and_knows_the_weights(kind):
    def loader(weights=(3, 1)):
        few = numbers(40, sampler=Drawn()) if kind == "own sampler" else part(0, 40, kind, shuffle=True)
        return ds.Loader(ds.mix([part(1, 300, shuffle=True), few], weights).batch(16))

    first, resumed = loader(), loader([0.75, 0.25])
    batches = iter(first)
    for _ in range(21):  # into the smaller input's third pass
        next(batches)
    state = json.loads(json.dumps(first.state_dict()))
    resumed.load_state_dict(state)
    assert column(resumed) == column(batches) != []
    with pytest.raises(ValueError, match=r"the step mix\(\[0.5, 0.5\]\) differs"):
        loader([1, 1]).load_state_dict(state)


def test_a_mix_of_folders_reads_only_what_it_delivers_in_one_fused_pass(backend, tmp_path):
    image_folder(tmp_path / "a", 24)
    image_folder(tmp_path / "b", 6, size=(40, 40))
    folders = [ds.ImageFolderDataset(tmp_path / name).with_names() for name in "ab"]
    ops = [vision.Decode(), vision.CenterCrop(16), vision.ToTensor()]
    mixed = ds.Loader(ds.mix(folders, [2, 1]).shard(2, 1).map(ops).batch(6))
    rows = [(str(name), image) for images, _, names in mixed for name, image in zip(names, plain(images), strict=True)]
    alone = [(str(name), plain(image)) for each in folders for image, _, name in each.map(ops)]
    assert len(rows) == 18 == mixed.stats()["read"]["source"] and all(row in alone for row in rows)
    single = ds.Loader(folders[0].map(ops).batch(6))
    assert mixed.explain().partition("plan:")[2] == single.explain().partition("plan:")[2]


def test_a_cache_after_a_mix_reads_each_row_once():
    calls = Counter()
    parts = [part(n, size).map(lambda x: calls.update([int(x)]) or x) for n, size in enumerate([30, 4])]
    data = ds.mix(parts).cache()
    assert column(data) == column(data) == column(ds.mix([part(0, 30), part(1, 4)]))
    assert len(calls) == 34 and set(calls.values()) == {1}


@pytest.mark.parametrize("lanes", [1, 4, 64])
@pytest.mark.parametrize("quotas", [[5000, 1], [3, 0, 2], [1234, 777, 91, 4000], [1] * 300])
def test_the_order_gives_each_quota_once_and_keeps_to_the_lanes(quotas, lanes):
    positions = np.arange(sum(quotas))
    inputs, places = Interleave(quotas, lanes)(positions)
    assert [np.sort(places[inputs == n]).tolist() for n in range(len(quotas))] == [list(range(q)) for q in quotas]
    assert np.count_nonzero((places - positions) % lanes) <= sum(quota % lanes for quota in quotas)


def test_the_order_stays_exact_where_products_overflow():
    quotas = [7 * 10**11 + 1, 3 * 10**11 - 7, 12345]
    inputs, places = Interleave(quotas)(np.arange(sum(quotas) - 640, sum(quotas)))
    for number in (0, 1):
        mine = places[inputs == number].tolist()
        assert mine == list(range(quotas[number] - len(mine), quotas[number])) != []


@pytest.fixture
def pets(tmp_path):
    write_tree(tmp_path / "a", ["cat/1.jpg", "dog/1.jpg"])
    write_tree(tmp_path / "b", ["dog/2.jpg", "fox/2.jpg"])
    write_tree(tmp_path / "c", ["owl/3.jpg"])
    return lambda name, **options: ds.ImageFolderDataset(tmp_path / name, shuffle=False, **options)


@pytest.mark.parametrize("join", [ds.mix, lambda datasets: datasets[0] + datasets[1]], ids=["mix", "concat"])
def test_labels_that_stand_for_other_classes_are_refused(pets, join):
    cast = pets("b").map(transforms.TypeCast("int32"), "label", "y").rename("y", "label")
    for other, why in [(pets("b"), "'dog' is 1 in one and 0"), (cast, "'dog'"), (pets("c"), "0 is 'cat' in one and")]:
        with pytest.raises(ValueError, match=f"would hold wrong labels: {why}"):
            column(join([pets("a"), other]))
    assert len(column(join([pets("a"), pets("b")]).project("image"))) == 4
    shifted = join([pets("a"), pets("b").map(lambda label: label + np.int32(1), "label")])
    assert sorted(column(shifted, 1)) == [0, 1, 1, 2] and shifted.class_names == []
    assert sorted(column(join([pets("a"), pets("b").declare(label=None)]), 1)) == [0, 0, 1, 1]
    agreed = join([pets("a"), pets("b", class_indexing={"dog": 1, "fox": 2})])
    assert sorted(column(agreed, 1)) == [0, 1, 1, 2] and agreed.class_names == ["cat", "dog", "fox"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ds.mix([]), "expected a dataset"),
        (lambda: ds.mix([numbers(3), numbers(3, name="y")]), r"\['x'\] and \['y'\] differ"),
        (lambda: ds.mix([numbers(3), numbers(3).map(np.float32)]), "mix: column 'x' is int64"),
        (lambda: ds.mix([numbers(3, "stream"), numbers(3).map(np.float32)]), "mix: column 'x' is int64"),
        (lambda: ds.mix([numbers(3)] * 2, [1]), "a number for each of 2"),
        (lambda: ds.mix([numbers(3)] * 2, [1, -1]), "at least 0"),
        (lambda: ds.mix([numbers(3)] * 2, [1, np.nan]), "at least 0"),
        (lambda: ds.mix([numbers(3)] * 2, [1, np.inf]), "finite"),
        (lambda: ds.mix([numbers(3)] * 2, [0, 0]), "not all 0"),
        (lambda: ds.mix([numbers(3)] * 2, [1, 1e-30]), "Raise the least weight"),
        (lambda: ds.mix([numbers(3), numbers(3).skip(3)]), "dataset 1 is empty"),
        (lambda: ds.mix([numbers(3), numbers(3, "stream").skip(3)]), "dataset 1 is empty"),
        (lambda: ds.mix([numbers(9), numbers(9).shard(2, 0)]), "only some of the datasets are sharded"),
        (lambda: ds.mix([numbers(9).shard(3, 0), numbers(9).shard(2, 0)]), "not sharded and batched alike"),
        (lambda: ds.mix([numbers(9), numbers(9).batch(2)]), "not sharded and batched alike"),
        (lambda: ds.mix([numbers(9), numbers(3)]).split([0.5, 0.5]), "Split first"),
        (lambda: ds.mix([numbers(n, shuffle=n == 8).shard(2, 0).batch(1) for n in (8, 9)]), "unequal numbers of steps"),
    ],
)
def test_what_cannot_be_mixed_is_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        column(make())
