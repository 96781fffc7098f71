import functools
import itertools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuloader as ds
from gpuloader import transforms, vision
from tests.pipeline.helpers import KINDS, augmented, column, draws, flat, numbers, plain

STEP = st.one_of(
    st.tuples(st.sampled_from(["take", "batch", "batch_drop", "filter", "map", "concat", "zip"]), st.integers(1, 6)),
    st.tuples(st.sampled_from(["skip", "cast", "rename", "batched_map"]), st.integers(0, 4)),
    st.tuples(st.just("repeat"), st.integers(1, 3)),
    st.tuples(st.just("shard"), st.integers(0, 2)),
)


def apply_to_both(dataset, model, name, n, kind):
    """One step on the dataset and on a list of arrays; None where the step would be refused."""
    if name == "take":
        return dataset.take(n), model[:n]
    if name == "skip":
        return dataset.skip(n), model[n:]
    if name == "repeat":
        return dataset.repeat(n), model * n
    if name == "map":
        return dataset.map(lambda x: x * n + 1), [x * n + 1 for x in model]
    if name == "batched_map":
        return (dataset.map(lambda x: x + n, batched=True), [x + n for x in model])
    if name == "cast":
        return dataset.map([transforms.TypeCast("int32"), transforms.TypeCast("int64")]), model
    if name == "filter":
        return dataset.filter(lambda x: x.sum() % (n + 1)), [x for x in model if x.sum() % (n + 1)]
    if name == "rename":
        return dataset.rename("x", "y").project("y").rename("y", "x"), model
    if name == "concat":
        return dataset + dataset.take(n), model + model[:n]
    if name == "zip":
        paired = dataset.zip(numbers(3 * n, kind, "y")).map(lambda x, y: x + y, ["x", "y"], "x")
        return paired, [x + y for x, y in zip(model, range(3 * n), strict=False)]
    groups = [model[start : start + n] for start in range(0, len(model), n)]
    groups = [group for group in groups if name == "batch" or len(group) == n]
    if name == "shard" or any(len({x.shape for x in group}) > 1 for group in groups):
        return None
    return dataset.batch(n, name == "batch_drop"), [np.stack(group) for group in groups]


@pytest.mark.filterwarnings("ignore:This epoch is empty")
@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 30), st.sampled_from(KINDS), st.lists(STEP, max_size=6), st.integers(0, 3))
def test_random_chains_equal_a_plain_python_model(count, kind, chain, rank):
    dataset, model = numbers(count, kind), list(np.arange(count))
    for name, n in chain:
        if name != "shard":
            dataset, model = apply_to_both(dataset, model, name, n, kind) or (dataset, model)
    if rank < 3:
        dataset, model = dataset.shard(3, rank), model[rank::3]
    assert column(dataset) == [x.tolist() for x in model]
    assert len(dataset) == len(model)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("window", [2, 7, 64])
def test_shuffle_is_a_sliding_window_that_changes_each_epoch(kind, window):
    dataset = numbers(500, kind).shuffle(window)
    first, second = column(dataset), column(dataset)
    assert sorted(first) == sorted(second) == list(range(500)) and first != second
    assert max(row - place for place, row in enumerate(first)) == window - 1


def test_a_stream_is_shuffled_as_an_indexed_source_is():
    assert column(numbers(3000, "stream").shuffle(50)) == column(numbers(3000).shuffle(50))


@pytest.mark.parametrize("size", [3, 5])
def test_every_permutation_is_about_equally_likely(size):
    from gpuloader.order.permutation import shuffled

    orders = list(itertools.permutations(range(size)))
    seen = [orders.index(tuple(shuffled(size, key))) for key in range(100 * len(orders))]
    chi_square = ((np.bincount(seen, minlength=len(orders)) - 100) ** 2 / 100).sum()
    assert chi_square < len(orders) + 5 * (2 * len(orders)) ** 0.5


@pytest.mark.parametrize("kind", KINDS)
def test_endless_repeat_ends_at_take_and_has_no_length(kind):
    endless = numbers(3, kind).repeat()
    assert column(endless.take(7)) == [0, 1, 2, 0, 1, 2, 0]
    assert column(endless.batch(2).take(2)) == [[0, 1], [2, 0]]
    assert set(column(endless.shuffle(5).take(40))) == {0, 1, 2}
    assert endless.get_repeat_count() == -1
    with pytest.raises(TypeError, match="without end"):
        len(endless)


def test_each_repeat_pass_has_its_own_order_and_draws():
    first, second = draws(augmented(20, shuffle=True).repeat(2).batch(20))
    assert [row for row, _ in first] != [row for row, _ in second]
    assert dict(first).keys() == dict(second).keys() and dict(first) != dict(second)


def test_a_dataset_feeds_any_number_of_others():
    base = numbers(10)
    head, tail, twice = base.take(7), base.skip(7), base + base
    assert (column(head), column(tail), len(column(twice))) == (list(range(7)), [7, 8, 9], 20)


def test_map_takes_the_first_column_and_orders_its_outputs_as_mindspore():
    abc = ds.NumpySlicesDataset({"a": [1], "b": [2], "c": [3]})
    assert [int(value) for value in next(iter(abc.map(lambda a: a + 10)))] == [11, 2, 3]
    assert abc.map(lambda b: b, "b", "p").get_col_names() == ["a", "p", "c"]
    wider = abc.map([lambda b: (b, b, b), lambda x, y, z: (x + y + z, [x, y])], "b", ["p", "q"])
    assert {name: plain(value) for name, value in next(wider.create_dict_iterator()).items()} == {
        "p": 6, "q": [2, 2], "a": 1, "c": 3
    }  # fmt: skip
    assert wider.get_col_names() == ["p", "q", "a", "c"]
    with pytest.raises(ValueError, match="'a' already exists"):
        abc.map(lambda b: b, "b", "a")
    with pytest.raises(RuntimeError, match="gave 2 columns"):
        list(abc.map(lambda a: (a, a)))


def test_a_function_that_changes_its_input_leaves_the_source_alone(backend):
    def spoil(x):
        x += 1
        return x

    data = np.zeros((4, 3), np.float32)
    for dataset in (ds.NumpySlicesDataset(data).map(spoil), ds.NumpySlicesDataset(data).map(spoil, batched=True)):
        assert column(dataset) == column(dataset) == [[1, 1, 1]] * 4
    assert not data.any()


def test_functions_and_ops_mix_in_one_chain(backend):
    pixels = np.arange(2 * 4 * 6 * 3, dtype=np.uint8).reshape(2, 4, 6, 3)
    chain = [vision.Crop((1, 2), (2, 3)), lambda x: x[::-1], transforms.Compose([vision.HWC2CHW(), lambda x: x + 1])]
    [(batch,)] = ds.NumpySlicesDataset(pixels).map(chain).batch(2)
    np.testing.assert_array_equal(batch.asnumpy(), pixels[:, 2:0:-1, 2:5].transpose(0, 3, 1, 2) + 1)


def test_ops_draw_the_same_before_and_after_batch(backend):
    grid = np.tile(np.arange(256, dtype=np.uint8).reshape(16, 16, 1), (11, 1, 1, 1))

    def source():
        return ds.NumpySlicesDataset((grid, np.arange(11)), ["image", "id"])

    crop = vision.RandomCrop(1)
    before = draws(source().map(crop).batch(4))
    assert len({draw for _, draw in flat(before)}) > 5
    assert draws(source().batch(4).map(crop)) == before
    assert draws(source().padded_batch(4).map(crop)) == before


def test_batched_functions_get_whole_batches_on_the_device(backend):
    seen = []

    def double(x):
        seen.append((isinstance(x, np.ndarray), x.shape))
        return x * 2

    data = np.arange(10, dtype=np.float32).reshape(5, 2)
    for dataset in (
        ds.NumpySlicesDataset(data).batch(3).map(double, batched=True),
        ds.NumpySlicesDataset(data).map(double, batched=True).batch(3),
    ):
        seen.clear()
        assert flat(column(dataset)) == (data * 2).tolist()
        assert seen == [(backend == "cpu", (3, 2)), (backend == "cpu", (2, 2))]


def test_work_on_labels_never_pulls_images_off_the_gpu(emulator):
    dataset = augmented(40).map(lambda id: id + 1, "id").filter(lambda id: id % 2, "id").batch(8)
    with emulator.counting() as counts:
        batches = list(ds.Loader(dataset))
    assert counts["downloads"] == 0
    assert flat(column(batches, 1)) == list(range(1, 41, 2))


def test_neighbouring_maps_fuse_into_one_pass():
    chain = augmented(4).map(lambda id: id, "id").shuffle(2).map(vision.Rescale(1, 0)).batch(2).map(vision.HWC2CHW())
    [line] = [line for line in ds.Loader(chain).explain().split("plan:")[1].splitlines() if "image:" in line]
    assert "RandomCrop" in line and "Rescale" in line and "HWC2CHW" in line


def test_zip_keeps_shuffled_sources_paired_but_draws_apart():
    left, right = augmented(30, shuffle=True), augmented(30, shuffle=True).rename(["image", "id"], ["view", "twin"])
    [(image, row, view, twin)] = ds.zip((left, right)).batch(30)
    assert plain(row) == plain(twin) != sorted(plain(row))
    assert plain(image) != plain(view)
    with pytest.raises(ValueError, match="more than one dataset"):
        left.zip(left)


def test_concat_joins_device_columns_and_checks_types(backend):
    def part(value):
        return ds.NumpySlicesDataset(np.full((3, 2, 2, 1), value, np.uint8), ["x"]).map(vision.Rescale(2, 0))

    assert [np.ravel(batch)[::4].tolist() for batch in column((part(1) + part(5)).batch(4))] == [
        [2, 2, 2, 10],
        [10, 10],
    ]
    with pytest.raises(ValueError, match="concat: column 'x' is"):
        list(part(1) + numbers(2))
    with pytest.raises(ValueError, match="differ"):
        numbers(2) + numbers(2, name="y")


def test_information_about_a_chain():
    rows = [(np.zeros((n, 2), np.float32), "word") for n in (3, 4)]
    dataset = ds.GeneratorDataset(rows, ["points", "text"])
    assert dataset.output_shapes() == [[3, 2], []]
    assert dataset.output_shapes(estimate=True) == [[None, 2], []]
    assert dataset.output_types() == [np.float32, np.dtype("<U4")]
    assert (dataset.num_classes(), dataset.get_class_indexing(), dataset.get_batch_size()) == (None, {}, 1)
    chain = dataset.padded_batch(2).repeat(3)
    assert (chain.get_batch_size(), chain.get_repeat_count(), chain.get_dataset_size()) == (2, 3, 3)
    assert "length 3" in repr(chain) and "padded_batch(2)" in repr(chain) and "points" in repr(chain)


def test_indexing_is_stable_but_draws_anew(backend):
    dataset = augmented(9, shuffle=True)
    order = column(dataset, 1)
    assert [int(dataset[i][1]) for i in range(-9, 9)] == order * 2
    assert len({int(dataset[0][0].asnumpy().item()) for _ in range(10)}) > 3
    assert plain(numbers(9).batch(4)[2][0]) == [8]
    with pytest.raises(IndexError):
        dataset[9]
    with pytest.raises(TypeError, match="stream"):
        numbers(3, "stream")[0]


@pytest.mark.parametrize(
    ("build", "kind", "words"),
    [
        (lambda d: d.shuffle(1), ValueError, "buffer_size"),
        (lambda d: d.take(0), ValueError, "count"),
        (lambda d: d.skip(-1), ValueError, "count"),
        (lambda d: d.repeat(0), ValueError, "count"),
        (lambda d: d.batch(0), ValueError, "batch_size"),
        (lambda d: d.batch(2.5), TypeError, "batch_size"),
        (lambda d: d.batch(2, input_columns=["x"]), ValueError, "per_batch_map"),
        (lambda d: d.map(3), TypeError, "callable"),
        (lambda d: d.map(vision.Decode), TypeError, r"Decode\(\)"),
        (lambda d: d.map(abs, "nope"), ValueError, r"'nope'.*\['x'\]"),
        (lambda d: d.project("nope"), RuntimeError, "'nope'"),
        (lambda d: d.shard(2), RuntimeError, "both"),
        (lambda d: d.shard(2, 2), ValueError, "shard_id"),
        (lambda d: d.shard(2, 0).shard(), ValueError, "already sharded"),
        (lambda d: ds.Loader(d, framework="tf"), ValueError, "framework"),
        (lambda d: ds.Loader([1, 2]), TypeError, "GeneratorDataset"),
    ],
)
def test_bad_arguments_fail_at_the_call(build, kind, words):
    with pytest.raises(kind, match=words):
        build(numbers(4))


def test_many_datasets_can_be_added_one_by_one():
    dataset = functools.reduce(operator.add, (ds.NumpySlicesDataset([n, -n], ["x"]) for n in range(600)))
    assert sorted(flat(column(dataset.shuffle(1200).batch(500)))) == sorted([*range(600), *range(0, -600, -1)])


def test_len_works_out_no_order(monkeypatch):
    part, _ = numbers(100, shuffle=True).split([60, 40])
    weighted = numbers(100, sampler=ds.WeightedRandomSampler(np.ones(100), 30))
    for name in ("order.permutation.slide", "order.permutation._permute", "order.samplers._draws"):
        monkeypatch.setattr(f"gpuloader.{name}", None)
    assert len((part + weighted).shuffle(8).batch(10)) == 9


def test_a_window_over_a_very_long_repeat_lists_no_positions():
    dataset = numbers(1000).repeat(10**8).shuffle(16).batch(50)
    assert len(dataset) == 2 * 10**9
    assert column(dataset.take(3)) == column(numbers(1000).shuffle(16).batch(50).take(3))


def test_questions_give_a_batched_function_the_arrays_that_a_loop_does(backend):
    kinds = set()

    def note(batch):
        kinds.add(type(batch))
        return batch

    dataset = numbers(4).batch(2).map(note, batched=True)
    assert column(dataset) == [[0, 1], [2, 3]] and dataset.output_shapes() == [[2]] and len(kinds) == 1


def test_an_op_takes_rows_of_mixed_types_wherever_chunks_end(backend):
    rows = [0, 0.5, 1, 2, 2.5, True, 3] * 9
    dataset = ds.GeneratorDataset(rows, ["x"]).map(transforms.TypeCast(np.float32))
    assert column(dataset) == flat(column(dataset.batch(4))) == rows


def test_a_dataset_added_to_its_own_augmented_copy_cannot_be_split():
    source = numbers(4)
    with pytest.raises(ValueError, match="more than once"):
        (source + source.map(abs)).split([4, 4])
    assert len((source.take(2) + source.skip(2)).split([2, 2])) == 2


def test_an_empty_dataset_cannot_be_split_by_class():
    with pytest.raises(ValueError, match="0 rows"):
        numbers(3).skip(3).split([0.5, 0.5], stratify="x")
