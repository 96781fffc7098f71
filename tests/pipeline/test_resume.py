import itertools
import json

import pytest

import gpuloader as ds
from gpuloader import vision
from tests.pipeline.helpers import augmented, column, draws, flat, image_folder, numbers


def saved_after(loader, batches):
    taken = list(itertools.islice(loader, batches))
    return taken, json.loads(json.dumps(loader.state_dict()))


CHAINS = {
    "indexed": lambda: augmented(23, shuffle=True).batch(4),
    "short rank": lambda: augmented(25, shuffle=True).shard(3, 2).batch(4),
    "dropping": lambda: augmented(23, shuffle=True).shard(2, 1).batch(4, drop_remainder=True),
    "stream": lambda: augmented(23, "stream").shuffle(5).shard(2, 1).batch(4),
    "filtered": lambda: augmented(23, shuffle=True).filter(lambda id: id % 3, "id").batch(4),
    "repeated batches": lambda: augmented(9, shuffle=True).batch(4).shuffle(2).repeat(2),
    "growing": lambda: augmented(23, shuffle=True).batch(lambda info: info.get_batch_num() + 1),
}


@pytest.mark.parametrize("name", CHAINS)
def test_restoring_at_every_step_gives_the_same_remaining_batches(name):
    reference = ds.Loader(CHAINS[name](), seed=5)
    epochs = [draws(reference) for _ in range(4)]
    used = ds.Loader(CHAINS[name]())
    for step in range(len(epochs[1]) + 2):
        reference.set_epoch(1)
        _, state = saved_after(reference, step)
        expected = [epochs[1][step:], epochs[2]] if step < len(epochs[1]) else epochs[2:]
        for loader in (ds.Loader(CHAINS[name]()), used):
            loader.load_state_dict(state)
            assert loader.state_dict() == state
            assert [draws(loader), draws(loader)] == expected


def test_a_resumed_run_can_be_saved_again():
    whole, state, seen = draws(CHAINS["indexed"]()), None, []
    for _ in range(3):
        loader = ds.Loader(CHAINS["indexed"]())
        if state:
            loader.load_state_dict(state)
        taken, state = saved_after(loader, 2)
        seen += draws(taken)
    assert seen == whole


def test_unbatched_rows_resume_too():
    _, state = saved_after(ds.Loader(numbers(10).shard(2, 0)), 2)
    loader = ds.Loader(numbers(10).shard(3, 1))
    loader.load_state_dict(state)
    assert column(loader) == [4, 7]


def test_set_epoch_keeps_a_loaded_position_in_that_epoch():
    for step, rest in [(1, [[2, 3], [4]]), (3, [])]:
        _, state = saved_after(ds.Loader(numbers(5).batch(2)), step)
        loader = ds.Loader(numbers(5).batch(2))
        loader.load_state_dict(state)
        loader.set_epoch(0)
        assert column(loader) == rest and len(column(loader)) == 3


@pytest.mark.parametrize(("before", "after", "batch_size"), [(2, 3, 4), (4, 1, 16), (1, 2, 3), (3, 2, 4)])
def test_one_ranks_state_resumes_another_number_of_ranks(backend, before, after, batch_size):
    def loader(world, rank, size):
        return ds.Loader(augmented(49, shuffle=True).shard(world, rank).batch(size))

    alone = sorted(flat(draws(loader(1, 0, 7))))
    for step in (1, len(loader(before, 0, 4)) - 2):
        runs = [saved_after(loader(before, rank, 4), step) for rank in range(before)]
        assert all(state == runs[0][1] for _, state in runs)
        resumed = [loader(after, rank, batch_size) for rank in range(after)]
        for rank in resumed:
            rank.load_state_dict(runs[0][1])
        rest = [draws(rank) for rank in resumed]
        assert len(set(map(len, rest))) == 1
        assert sorted(flat(flat([draws(taken) for taken, _ in runs] + rest))) == alone


def test_fewer_rows_left_than_ranks_is_an_error():
    _, state = saved_after(ds.Loader(numbers(10).batch(4)), 2)
    loader = ds.Loader(numbers(10).shard(3, 0).batch(4))
    loader.load_state_dict(state)
    with pytest.raises(ValueError, match="2 rows are left for 3 ranks"):
        next(iter(loader))


def test_resuming_reads_no_earlier_sample():
    class Rows:
        read = []

        def __len__(self):
            return 10_000_000

        def __getitem__(self, index):
            self.read.append(index)
            return index

    loader = ds.Loader(ds.GeneratorDataset(Rows(), ["x"], shuffle=True).batch(100))
    loader.load_state_dict(loader.state_dict() | {"step": 99_998, "row": 9_999_800})
    assert flat(column(loader)) == Rows.read and len(Rows.read) == 200


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (lambda: augmented(24, shuffle=True).batch(4), "another dataset"),
        (lambda: augmented(23).batch(4), "another dataset"),
        (lambda: augmented(23, shuffle=True).map(vision.HWC2CHW()).batch(4), "another pipeline.*HWC2CHW"),
        (lambda: augmented(23, shuffle=True).batch(4).take(2), "another pipeline"),
    ],
)
def test_a_state_from_elsewhere_is_refused_with_the_reason(other, words):
    with pytest.raises(ValueError, match=words):
        ds.Loader(other()).load_state_dict(saved_after(ds.Loader(CHAINS["indexed"]()), 1)[1])


def test_a_stream_resumes_only_on_as_many_ranks():
    _, state = saved_after(ds.Loader(numbers(20, "stream").shard(2, 0).batch(2)), 1)
    with pytest.raises(ValueError, match=r"ranks \[2\], and now it is \[3\]"):
        ds.Loader(numbers(20, "stream").shard(3, 0).batch(2)).load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "words"), [({"version": 99}, "Upgrade"), ({"step": -1}, "damaged"), ({"row": "x"}, "damaged")]
)
def test_a_damaged_or_newer_state_is_refused(change, words):
    loader = ds.Loader(numbers(4))
    with pytest.raises(ValueError, match=words):
        loader.load_state_dict(loader.state_dict() | change)


@pytest.mark.parametrize(
    ("saved", "resumed"),
    [
        (lambda: numbers(40).batch(2), lambda: numbers(40).batch(2).shard(2, 0)),
        (lambda: numbers(40).batch(2).shard(2, 0), lambda: numbers(40).shard(2, 0).batch(2)),
        (lambda: numbers(40).shard(1, 0).repeat(2), lambda: numbers(40).shard(2, 0).repeat(2)),
        (lambda: numbers(40).shard(2, 0).skip(3).batch(2), lambda: numbers(40).shard(3, 0).skip(3).batch(2)),
    ],
)
def test_a_position_that_would_mean_other_rows_is_refused(saved, resumed):
    _, state = saved_after(ds.Loader(saved()), 2)
    loader = ds.Loader(resumed())
    with pytest.raises(ValueError, match=r"set_epoch\(1\)"):
        loader.load_state_dict(state)
        next(iter(loader))


def test_a_peek_at_a_resumed_shard_keeps_its_position():
    _, state = saved_after(ds.Loader(numbers(16).shard(2, 0).batch(2)), 2)
    loader = ds.Loader(numbers(16).shard(2, 0).batch(2))
    loader.load_state_dict(state)
    next(iter(loader))
    assert column(loader) == [[8, 10], [12, 14]] and loader.epoch == 1


def test_a_damaged_last_batch_is_not_most_of_a_resumed_epoch(tmp_path):
    for path in image_folder(tmp_path, 11)[-2:]:
        path.write_bytes(b"junk")
    dataset = ds.ImageFolderDataset(tmp_path, shuffle=False, decode=True).batch(4)
    loader = ds.Loader(dataset, on_error="skip")
    loader.load_state_dict(saved_after(ds.Loader(dataset), 2)[1])
    assert column(loader, 1) == [[1]]


def test_a_resumed_shard_with_one_batch_left_moves_on():
    _, state = saved_after(ds.Loader(numbers(8).shard(2, 0).batch(2)), 1)
    loader = ds.Loader(numbers(8).shard(2, 0).batch(2))
    loader.load_state_dict(state)
    assert column([next(iter(loader))]) == [[4, 6]] and loader.epoch == 1


@pytest.mark.parametrize("chain", [lambda rows: rows, lambda rows: rows.batch(1)])
def test_the_state_of_a_short_rank_loses_no_row_of_the_others(chain):
    states = [saved_after(ds.Loader(chain(numbers(7).shard(2, rank))), 3)[1] for rank in range(2)]
    loader = ds.Loader(chain(numbers(7).shard(2, 0)))
    loader.load_state_dict(states[1])
    assert states[0] == states[1] and column(loader) in ([6], [[6]])
