import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuloader as ds
from tests.pipeline.helpers import KINDS, augmented, column, draws, flat, numbers


@pytest.mark.filterwarnings("ignore:This epoch is empty")
@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 90), st.integers(2, 9), st.integers(1, 8), st.booleans(), st.sampled_from(KINDS))
def test_each_sample_once_and_all_ranks_in_step(count, batch_size, world, drop, kind):
    def rank_batches(rank):
        dataset = numbers(count, kind).shard(world, rank).shuffle(16).batch(batch_size, drop)
        assert len(ds.Loader(dataset) if kind == "indexed" else dataset) == len(batches := column(dataset))
        return batches

    if count < world and not drop:
        for rank in range(world):
            with pytest.raises(ValueError, match="ranks"):
                next(iter(numbers(count, kind).shard(world, rank).batch(batch_size)))
        return
    ranks = [rank_batches(rank) for rank in range(world)]
    seen = flat(flat(ranks))
    assert len({len(batches) for batches in ranks}) == 1
    assert all((batch_size if drop else 1) <= len(batch) <= batch_size for batch in flat(ranks))
    assert len(set(seen)) == len(seen) == (count - count % (world * batch_size) if drop else count)


def test_a_row_moves_between_the_last_two_batches():
    sizes = [list(map(len, column(numbers(33).shard(2, rank).batch(16)))) for rank in range(2)]
    assert sizes == [[16, 1], [15, 1]]


@pytest.mark.parametrize(
    "shard",
    [
        lambda rank: numbers(10).shard(3, rank),
        lambda rank: numbers(10, num_shards=3, shard_id=rank),
        lambda rank: numbers(10, sampler=ds.DistributedSampler(3, rank, shuffle=False)),
        lambda rank: numbers(10, "stream").shard(3, rank),
    ],
)
def test_shards_stride_and_never_wrap_around(shard):
    assert [column(shard(rank)) for rank in range(3)] == [[0, 3, 6, 9], [1, 4, 7], [2, 5, 8]]
    assert [column(shard(rank).batch(1)) for rank in range(3)] == [
        [[0], [3], [6], [9]],
        [[1], [4], [7]],
        [[2], [5], [8]],
    ]
    assert column(shard(1).skip(1).take(1)) == [4]


def test_ranks_stay_in_step_through_repeat_and_concat():
    for chain in (lambda part: part.repeat(5), lambda part: part + part + part + part + part):
        ranks = [column(chain(numbers(7).shard(2, rank)).batch(2)) for rank in range(2)]
        assert len(ranks[0]) == len(ranks[1]) and sorted(flat(flat(ranks))) == sorted(list(range(7)) * 5)


def test_num_samples_caps_each_shard():
    assert column(numbers(10, num_shards=2, shard_id=1, num_samples=3)) == [1, 3, 5]


@pytest.mark.parametrize("kind", KINDS)
def test_the_stream_is_the_same_for_any_threads_prefetch_batch_size_ranks_and_device(backend, kind):
    def run(batch_size=8, shard=(1, 0), **options):
        dataset = augmented(50, kind, shuffle=True).shard(*shard).shuffle(5).batch(batch_size)
        return flat(draws(ds.Loader(dataset, **options)))

    reference = run(device="cpu")
    assert (
        run(threads=1, prefetch=1) == run(threads=5, prefetch=7) == run(batch_size=1) == run(batch_size=33) == reference
    )
    assert [run(shard=(3, rank)) for rank in range(3)] == [reference[rank::3] for rank in range(3)]
    assert run(seed=1) != reference


def test_epochs_advance_by_themselves():
    loader = ds.Loader(augmented(20, shuffle=True).batch(20))
    epochs = [draws(loader) for _ in range(3)]
    assert epochs[0] != epochs[1] != epochs[2]
    base = augmented(20, shuffle=True)
    assert [draws(base.batch(20)) for _ in range(3)] == epochs
    loader.set_epoch(1)
    assert draws(loader) == epochs[1]


def test_a_pass_left_early_counts_except_a_peek_at_a_shard():
    def after_taking(batches, shard):
        dataset = numbers(40, shuffle=True).shard(*shard).batch(4)
        iterator = iter(dataset)
        for _ in range(batches):
            next(iterator)
        return column(dataset)

    assert after_taking(0, (1, 0)) != after_taking(1, (1, 0)) == after_taking(2, (1, 0))
    assert after_taking(0, (2, 0)) == after_taking(1, (2, 0)) != after_taking(2, (2, 0))


def test_questions_about_a_dataset_count_as_no_pass():
    dataset = numbers(40, shuffle=True).filter(lambda x: x > 3)
    len(dataset), dataset.output_shapes(), repr(dataset)
    assert column(dataset) == column(numbers(40, shuffle=True).filter(lambda x: x > 3))


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, slice(None)),
        ({"RANK": "1", "WORLD_SIZE": "3"}, slice(1, None, 3)),
        ({"SLURM_PROCID": "2", "SLURM_NTASKS": "4", "SLURM_STEP_ID": "0"}, slice(2, None, 4)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, slice(None)),  # the script under sbatch
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4", "SLURM_STEP_ID": "4294967290"}, slice(None)),  # salloc's shell
        (
            {"SLURM_PROCID": "0", "SLURM_NTASKS": "2", "SLURM_STEP_ID": "0", "RANK": "3", "WORLD_SIZE": "4"},
            slice(3, None, 4),
        ),
    ],
)
def test_shard_finds_its_rank(monkeypatch, environment, expected):
    dataset = numbers(12).shard()
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert column(dataset) == np.arange(12)[expected].tolist()


def test_half_a_rank_is_an_error(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(RuntimeError, match="RANK"):
        list(numbers(12).shard())


def test_auto_picks_the_gpu_of_the_local_rank(emulator, monkeypatch):
    emulator.device_count = 4
    monkeypatch.setenv("LOCAL_RANK", "2")
    loader = ds.Loader(numbers(4).batch(4), device="auto")
    [(batch,)] = loader
    assert (loader.device, batch.device.id) == ("cuda:2", 2)
