"""No row is leaked, mispaired or drawn alike without a message."""

import gc
import json
import multiprocessing
import random

import numpy as np
import pytest

import gpuloader as ds
from gpuloader import vision
from gpuloader.gluon import data as gluon
from tests.pipeline.helpers import KINDS, column, flat, image_folder, numbers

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


@pytest.mark.parametrize("count", [3, 4])
def test_a_cut_that_leaves_no_row_leaks_none(count):
    with pytest.warns(UserWarning, match="epoch is empty"):
        assert column(shuffled().take(3).skip(count)) == []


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


@pytest.mark.parametrize(
    "look",
    [
        lambda data, train: column(train.take(1)),
        lambda data, train: column(train.take(3)),
        lambda data, train: column(data.shard(1, 0).batch(4)),
    ],
)
def test_a_short_or_whole_loop_of_one_rank_leaves_the_shards_whole(look):
    sources = [shuffled() for _ in range(2)]
    epochs = []
    for _ in range(3):
        look(sources[0], sources[0].shard(2, 0).batch(5))
        epochs.append(flat(flat(column(data.shard(2, rank).batch(5))) for rank, data in enumerate(sources)))
    assert all(sorted(epoch) == ROWS for epoch in epochs) and len(set(map(tuple, epochs))) == 3


def test_epochs_that_take_ends_advance_alike_though_one_rank_peeks():
    ranks, epochs = [shuffled().shard(2, rank).batch(5) for rank in range(2)], []
    for _ in range(3):
        column(ranks[0].take(1))
        epochs.append(flat(flat(column(rank.take(6)) for rank in ranks)))
    assert all(sorted(epoch) == ROWS for epoch in epochs) and len(set(map(tuple, epochs))) == 3


def is_even(x):
    return x % 2 == 0


@pytest.mark.parametrize("way", [lambda data: data.filter(is_even), lambda data: data + data.map(abs)])
def test_take_and_skip_are_refused_on_a_chain_that_is_written_twice(way):
    data = shuffled()
    validation = way(data).take(10)
    with pytest.raises(ValueError, match=r"Use split\(\)"):
        way(data).skip(10)
    assert len(column(validation)) == 10 and len(column(data.filter(lambda x: x % 2).skip(10))) == 20


@pytest.mark.parametrize(
    "validation",
    [
        lambda root: ds.ImageFolderDataset(root).take(4),
        lambda root: ds.ImageFolderDataset(root, shuffle=False).take(4),
        lambda root: ds.ImageFolderDataset(root, num_samples=4),
    ],
)
def test_take_and_skip_are_refused_on_files_that_are_opened_twice(validation, tmp_path):
    image_folder(tmp_path / "one", 12), image_folder(tmp_path / "other", 12)
    held = validation(tmp_path / "one")
    with pytest.raises(ValueError, match=r"Use split\(\)"):
        ds.ImageFolderDataset(tmp_path / "one").skip(4)
    assert len(ds.ImageFolderDataset(tmp_path / "one").skip(7)) == 5
    assert len(held) == 4 and len(ds.ImageFolderDataset(tmp_path / "other").skip(4)) == 8


@pytest.mark.parametrize(
    "wrap",
    [
        lambda rows, **order: ds.NumpySlicesDataset(np.array(rows), **order),
        lambda rows, **order: ds.GeneratorDataset(rows, ["x"], **order),
        lambda rows, shuffle: ds.GeneratorDataset(rows.__iter__, ["x"]).shuffle(8),
    ],
)
def test_take_and_skip_are_refused_on_data_that_is_wrapped_twice(wrap):
    rows, others = list(range(500, 560)), list(range(600, 660))
    validation = wrap(rows, shuffle=False).take(20)
    with pytest.raises(ValueError, match=r"Use split\(\)"):
        wrap(rows, shuffle=True).skip(20)
    assert len(column(validation)) == 20 and len(column(wrap(others, shuffle=True).skip(20))) == 40


def test_a_cut_that_nothing_reaches_any_more_refuses_no_other():
    held = shuffled().take(5)
    circle = [shuffled().take(20)]
    circle.append(circle)
    gc.collect()  # now only a full collection frees it
    del circle
    assert len(column(shuffled().skip(20))) == 40 and len(column(held)) == 5


def test_one_batch_is_no_peek_where_the_rest_is_skipped_to():
    batches = shuffled().batch(20)
    batches.take(1), batches.skip(2)
    with pytest.raises(ValueError, match=r"Use split\(\)"):
        batches.skip(1)


@pytest.mark.parametrize(
    "sides",
    [
        lambda: (shuffled().repeat(), numbers(60, name="y").repeat()),
        lambda: (shuffled().take(20), numbers(60, name="y")),
        lambda: (shuffled().batch(7, True), numbers(60, name="y").batch(7)),
        lambda: (shuffled(), numbers(60, name="y"), numbers(99, "stream", "z")),
        lambda: (numbers(60, sampler=Shuffling(np.random.permutation)), numbers(60, name="y")),
        lambda: (numbers(60, sampler=Shuffling(np.random.permutation)), shuffled("y")),
        lambda: (numbers(60, sampler=(both := Shuffling(np.random.permutation))), numbers(60, name="y", sampler=both)),
        lambda: (numbers(60).shard(2, 1), numbers(60, name="y")),
        lambda: (shuffled().shard(2, 1), numbers(60, name="y").shuffle(60)),
        lambda: (numbers(60).shard(2, 1).batch(5), numbers(60, name="y").batch(5).shard(2, 1)),
        lambda: (
            numbers(60).shuffle(5).zip(numbers(60, name="z").shuffle(5)).shuffle(9),
            numbers(60, name="y").shuffle(5).shuffle(9),
        ),
    ],
)
def test_zip_refuses_other_ways_to_mispair(sides):
    with pytest.raises(ValueError, match="paired=False"):
        next(iter(ds.zip(sides())))
    assert len(next(iter(ds.zip(sides(), paired=False)))) > 1


def test_zip_refuses_parts_of_which_one_is_shuffled_by_blocks(tmp_path):
    parquet(tmp_path)
    sides = numbers(60), ds.ParquetDataset(tmp_path / "y.parquet")
    with pytest.raises(ValueError, match="paired=False"):
        column(ds.zip([side.shuffle(60).split([50, 10])[0] for side in sides]))


def test_zip_pairs_samplers_that_agree_and_zips_of_zips():
    seeded = Shuffling(lambda size: np.random.default_rng(0).permutation(size))
    for rows in (
        ds.zip([numbers(60, name=name, sampler=seeded) for name in "xyz"]),
        shuffled().zip(shuffled("y")).zip(shuffled("z")),
    ):
        assert sorted(tuple(map(int, row)) for row in rows) == [(row, row, row) for row in ROWS]


def test_concat_refuses_to_train_every_rank_on_an_input_that_has_no_shard():
    with pytest.raises(ValueError, match=r"shard\(1, 0\)"):
        column((shuffled().shard(2, 0) + numbers(10)).batch(5))
    assert len(column((shuffled().shard(2, 0) + numbers(10).shard(1, 0)).batch(5))) == 8
    assert column(numbers(4).shard(2, 0) + numbers(2)) == [0, 2, 0, 1]


@pytest.mark.parametrize(
    "join", [lambda data: data.zip(numbers(7, name="y").repeat()), lambda data: data + numbers(10).shard(1, 0)]
)
@pytest.mark.parametrize("rank", [0, 1])
def test_unequal_steps_are_refused_where_a_shard_is_joined_with_a_whole(join, rank):
    with pytest.raises(ValueError, match="unequal numbers of steps"):
        column(join(numbers(61, shuffle=True).shard(2, rank)).batch(10))
    assert len(column(join(numbers(63, shuffle=True).shard(2, rank)).batch(10))) in (4, 5)


@pytest.mark.parametrize("later", [lambda data: data.shuffle(99), lambda data: data.repeat(2)])
def test_a_take_on_each_rank_that_shapes_the_order_resumes_only_on_as_many_ranks(later):
    loader, other = (ds.Loader(later(shuffled().shard(world, 0).take(12)).batch(2)) for world in (2, 3))
    next(iter(loader))
    with pytest.raises(ValueError, match="Use the same ranks"):
        other.load_state_dict(loader.state_dict())


def shuffling_rows():
    for row in random.sample(ROWS, 60):
        yield np.random.random(3), row


def shuffling_generator():
    return ds.GeneratorDataset(shuffling_rows, ["noise", "x"]).project("x")


@pytest.mark.parametrize("named", [int, "{:03}.jpg".format, lambda row: np.full(4, row / 2)])
def test_a_generator_that_shuffles_by_itself_is_not_split(named):
    data = ds.GeneratorDataset(lambda: ((noise, named(row)) for noise, row in shuffling_rows()), ["noise", "x"])
    with pytest.raises(ValueError, match="in another order"):
        column(data.split([40, 20])[0])


@pytest.mark.parametrize(
    "rows",
    [
        lambda: ((random.random(), row) for row in ROWS),
        lambda: zip(random.sample(ROWS, 60), ROWS, strict=True),
        lambda: ((random.random(), coin) for coin in random.sample([0, 1] * 30, 60)),
    ],
)
def test_a_generator_with_random_values_is_split(rows):
    assert [len(column(part)) for part in ds.GeneratorDataset(rows, ["a", "b"]).split([40, 20]) * 2] == [40, 20] * 2


def own_sampler():
    return numbers(60, sampler=Shuffling(np.random.permutation))


@pytest.mark.parametrize("rows", [shuffling_generator, own_sampler])
@pytest.mark.parametrize("chain", [lambda data: data, lambda data: data + data, lambda data: data.shard(2, 1)])
def test_a_users_shuffle_resumes_twice_on_the_same_rows(rows, chain):
    before, rest, resumed, *_ = restarted(lambda: ds.Loader(chain(rows()).batch(5)))
    assert resumed[:9] == rest[:9] and len(set(flat(before + resumed[:9]))) == len(flat(before + resumed[:9]))
    loader, seen = ds.Loader(chain(rows()).batch(5)), []
    for _ in range(3):
        batches = iter(loader)
        seen += column(next(batches) for _ in range(2))
        state, loader = json.loads(json.dumps(loader.state_dict())), ds.Loader(chain(rows()).batch(5))
        loader.load_state_dict(state)
    assert len(set(flat(seen))) == 30


def test_a_state_keeps_its_own_loaders_order():
    data = own_sampler().batch(5)
    loader, other = ds.Loader(data), ds.Loader(data)
    batches = iter(loader)
    next(batches), other.set_epoch(7), column(other)
    resumed = ds.Loader(own_sampler().batch(5))
    resumed.load_state_dict(loader.state_dict())
    assert column(resumed) == column(batches)


@pytest.mark.parametrize("rows", [shuffled, own_sampler, lambda: shuffled().shard(2, 0)])
@pytest.mark.parametrize(("look", "later"), [(lambda loader: next(iter(loader)), 0), (column, 2)])
def test_a_loop_inside_a_loop_does_not_keep_the_position(rows, look, later):
    loader, resumed = ds.Loader(rows().batch(5)), ds.Loader(rows().batch(5))
    batches = iter(loader)
    next(batches), look(loader), [next(batches) for _ in range(later)]
    resumed.load_state_dict(loader.state_dict())
    assert column(resumed) == column(batches)


def test_an_iterator_for_previews_does_not_take_the_position():
    loader = ds.Loader(shuffled().batch(5))
    previews = iter(loader)
    next(previews)
    for epoch in (1, 2):
        for step, _ in enumerate(loader, 1):
            if step % 4 == 0:
                next(previews)
                assert [loader.state_dict()[name] for name in ("epoch", "step")] == [epoch, step]


@pytest.mark.parametrize("chain", [lambda data: data.repeat().batch(5), lambda data: data.batch(5).repeat(900)])
def test_a_users_sampler_resumes_deep_in_a_repeat(chain):
    loader = ds.Loader(chain(own_sampler()))
    batches = iter(loader)
    for _ in range(3):
        for _ in range(12 * 40 + 1):
            next(batches)
        state, resumed = json.loads(json.dumps(loader.state_dict())), ds.Loader(chain(own_sampler()))
        resumed.load_state_dict(state)
        assert column([next(iter(resumed))]) == column([next(batches)])


def test_take_and_skip_are_refused_on_an_array_file_that_is_opened_twice(tmp_path):
    np.save(tmp_path / "x.npy", ROWS)
    validation = ds.NpyDataset(tmp_path / "x.npy").take(20)
    with pytest.raises(ValueError, match=r"Use split\(\)"):
        ds.NpyDataset(tmp_path / "x.npy", shuffle=True).skip(20)
    assert column(validation) == ROWS[:20]


@pytest.mark.parametrize(
    "opened",
    [
        lambda shuffle: numbers(60, shuffle=shuffle).filter(is_even),
        lambda shuffle: numbers(60).shuffle(16) if shuffle else numbers(60),
        lambda shuffle: numbers(60, shuffle=shuffle).zip(numbers(60, name="y", shuffle=shuffle)),
    ],
)
def test_data_that_is_shuffled_in_two_ways_is_not_split_twice(opened):
    training, validation = opened(True).split([0.5, 0.5])[0], opened(False).split([0.5, 0.5])[1]
    trained = set(column(training))
    with pytest.raises(ValueError, match="the two share rows"):
        column(validation)
    assert trained.isdisjoint(column(opened(True).split([0.5, 0.5])[1]))
    del training
    assert len(column(validation)) == len(trained)


@pytest.mark.parametrize("way", [lambda data: data, lambda data: data.map(abs).cache()])
def test_a_sources_own_shuffle_does_not_change_the_parts(way):
    training, validation = way(shuffled()).split([40, 20])[0], way(numbers(60)).split([40, 20])[1]
    assert sorted(column(training) + column(validation)) == ROWS


def test_a_sweep_may_split_the_data_anew_while_the_last_parts_live():
    kept = []
    for window in (8, 16, 60):
        training, validation = numbers(60).shuffle(window).split([40, 20])
        assert sorted(column(training) + column(validation)) == ROWS
        kept.append(validation)


def test_an_unpaired_zip_gives_rows_other_partners_in_each_epoch():
    data = shuffled().zip(shuffled("y"), paired=False)
    first, second = ({(int(x), int(y)) for x, y in data} for _ in range(2))
    assert len(first & second) < 10 and sorted(y for _, y in first) == ROWS


def test_skipping_is_refused_where_it_would_mispair_batches():
    def skipping(data):
        return len(list(ds.Loader(data, on_error="skip")))

    left, right = numbers(60).batch(4), numbers(60, name="y")
    with pytest.raises(ValueError, match=r"Call batch\(\) after the zip"):
        skipping(left.zip(right.batch(4).map(abs)))
    assert skipping(left.zip(right.batch(4), paired=False)) == skipping(left.zip(right.batch(2))) == 15
    assert skipping(numbers(60).batch(1).zip(right.batch(1))) == 60
    assert skipping(numbers(60).filter(is_even).batch(4).zip(numbers(200, name="y").filter(is_even).batch(4))) == 8


def test_batched_streams_that_turn_out_equally_long_are_refused_if_a_row_was_skipped():
    def skipping(rows, damaged, **options):
        def checked(x):
            if x == damaged:
                raise ds.DamagedSampleError("it is cut short")
            return x

        data = numbers(60, "stream").map(checked).batch(4).zip(numbers(rows, name="y").batch(4), **options)
        return len(list(ds.Loader(data, on_error="skip")))

    with pytest.raises(ValueError, match=r"Call batch\(\) after the zip"):
        skipping(60, 5)
    assert skipping(60, None) == skipping(100, 5) == skipping(60, 5, paired=False) == 15


@pytest.mark.parametrize("join", [lambda first, second: first + second, lambda *both: ds.mix(both)])
@pytest.mark.parametrize(
    "fold",
    [
        lambda data, number: data.shuffle(60).shard(3, number),
        lambda data, number: data.shard(3, number).shuffle(60),
        lambda data, number: data.shuffle(60).shard(3, number).map(abs).batch(4),
        lambda data, number: numbers(60, shuffle=True, num_shards=3, shard_id=number),
    ],
)
def test_shards_of_a_shuffled_dataset_are_no_folds(fold, join):
    data = numbers(60)
    with pytest.raises(ValueError, match=r"shard\(3, 1\) and shard\(3, 2\) .* split\(\)"):
        list(join(fold(data, 1), fold(data, 2)))


def test_folds_are_found_among_other_datasets():
    with pytest.raises(ValueError, match="Make folds with split"):
        list(numbers(30).shard(1, 0) + shuffled().shard(3, 1) + shuffled().shard(3, 2))


def test_shards_whose_rows_stay_may_be_joined():
    data, rest = numbers(60), [row for row in ROWS if row % 3]
    assert sorted(column((data.shard(3, 1) + data.shard(3, 2)).shuffle(60))) == rest
    first, second = (data.shard(3, number).batch(4).shuffle(5) for number in (1, 2))
    assert sorted(flat(column(first + second))) == rest
    assert len(column(shuffled().shard(3, 1) + shuffled().shard(3, 1))) == 40
    assert len(column(shuffled().shard(3, 1) + numbers(30, shuffle=True).shard(3, 2))) == 30


@pytest.mark.parametrize("opened", [ds.Loader, lambda data: data])
def test_steps_that_each_begin_a_loop_over_a_shard_are_told_of_their_one_batch(opened):
    batches = opened(shuffled().shard(2, 0).batch(4))
    with pytest.warns(UserWarning, match=r"call iter\(\) once") as given:
        for _ in range(50):
            next(iter(batches))
    assert [each.filename for each in given] == [__file__]
    assert column(batches) == column(shuffled().shard(2, 0).batch(4))


@pytest.mark.filterwarnings("error")
def test_a_look_in_each_epoch_or_at_an_unshuffled_shard_brings_no_warning():
    train, in_order = ds.Loader(shuffled().shard(2, 0).batch(10)), ds.Loader(numbers(60).shard(2, 0).batch(4))
    for _ in range(25):
        assert column([next(iter(train))]) == column(train)[:1]
        assert column([next(iter(in_order))]) == [[0, 2, 4, 6]]


def test_a_stream_that_is_spent_is_no_empty_epoch():
    spent = iter(ROWS)
    data = ds.GeneratorDataset(lambda: spent, ["x"])
    assert column(data) == ROWS
    with pytest.warns(UserWarning, match="had rows before and has none now"):
        assert not column(data)
