"""Ranks that agree or disagree. `python -m tests.training.group_job FOLDER` writes what each of two came to."""

import json
import multiprocessing
import signal
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch.distributed as dist

import gpuloader as ds
from tests.pipeline.helpers import column, flat, numbers


def train(loader):
    """Each step waits for the other rank, as a gradient's all-reduce does."""
    rows = []
    for (batch,) in loader:
        rows += batch.tolist()
        dist.monitored_barrier(timeout=timedelta(seconds=5))
    return rows


def shuffled(count=120):
    return numbers(count, shuffle=True)


def alone(rank, loop):
    result = loop() if rank == 0 else None
    dist.barrier()
    return result


def agreeing(rank):
    loader, validation = ds.Loader(shuffled().shard().batch(5)), ds.Loader(numbers(20).batch(5))
    next(iter(shuffled()))  # every rank peeks
    return [(train(loader), alone(rank, lambda: column(validation)), column(validation))[0] for _ in range(2)]


def not_in_step(rank):
    loader = ds.Loader(shuffled().shard().batch(5))
    return [flat(column(loader)) for _ in range(4)]


def statistics_on_one_rank(rank):
    data = shuffled().shard().batch(5)
    alone(rank, lambda: column(data))
    return [train(data) for _ in range(2)]


def statistics_in_each_trial(rank):
    return [statistics_on_one_rank(rank) for _ in range(2)][1]


def statistics_on_a_loader_of_their_own(rank):
    alone(rank, lambda: column(shuffled().shard().batch(5)))
    data = shuffled().shard().batch(5)
    return [train(data) for _ in range(3)]


def evaluations_on_one_rank(rank):
    data, epochs = shuffled().shard().batch(5), []
    for _ in range(2):
        epochs.append(train(data))
        for count in (2, 1):
            alone(rank, lambda: list(map(column, [shuffled().shard().batch(5)] * count)))  # noqa: B023
    return epochs


def first_batches_on_one_rank(rank):
    data = shuffled().shard().batch(5)
    alone(rank, lambda: column(data.take(3)))
    return [alone(1 - rank, lambda: flat(column(data))) or flat(column(data))]  # rank 1 is ahead


def own_slices(rank):
    data = ds.GeneratorDataset(list(range(rank, 120, 2)), ["x"], shuffle=True)
    return [train(ds.Loader(data.batch(5)))]


def all_rows_on_purpose(rank):
    return [train(ds.Loader(shuffled().shard(1, 0).batch(5)))[rank::2]]


def seed_plus_rank(rank):
    return train(ds.Loader(shuffled().shard().batch(5), seed=rank))


def other_files(rank):
    return train(ds.Loader(ds.NumpySlicesDataset(np.arange(120) + rank, shuffle=True).shard().batch(5)))


def resumed_on_one_rank(rank):
    loader = ds.Loader(shuffled().shard().batch(5))
    loader.set_epoch(3 * rank)
    return train(loader)


def shard_forgotten(rank):
    return train(ds.Loader(shuffled().batch(5)))


def generator_shuffled_alike(rank):
    order = np.random.default_rng(0)
    loader = ds.Loader(ds.GeneratorDataset(lambda: iter(order.permutation(120)), ["x"]).shard().batch(5))
    return [train(loader) for _ in range(2)]


def generator_shuffled_by_each_rank(rank):
    order = np.random.default_rng(rank)
    loader = ds.Loader(ds.GeneratorDataset(lambda: iter(order.permutation(120)), ["x"]).shard().batch(5))
    return [train(loader) for _ in range(2)]


def filtered_by_each_rank(rank):
    coins = np.random.default_rng(rank)
    return train(ds.Loader(shuffled().filter(lambda x: coins.random() < 0.8).shard().batch(5)))


def filtered_alike(rank):
    data = ds.NumpySlicesDataset(np.arange(200), shuffle=True).filter(lambda x: x < 120).shard().batch(5)
    return [train(data) for _ in range(2)]


RIGHT = [agreeing, not_in_step, statistics_on_one_rank, first_batches_on_one_rank, own_slices, all_rows_on_purpose]
RIGHT += [generator_shuffled_alike, filtered_alike, statistics_in_each_trial, statistics_on_a_loader_of_their_own]
RIGHT += [evaluations_on_one_rank]
REFUSED = {
    seed_plus_rank: "seeds",
    other_files: "different data",
    resumed_on_one_rank: "epochs",
    shard_forgotten: ".shard()",
    generator_shuffled_by_each_rank: "orders of a generator",
    filtered_by_each_rank: "answers from filter",
}


def run(work, rank, folder):
    signal.alarm(120)
    dist.init_process_group("gloo", init_method=(folder / work.__name__).as_uri(), world_size=2, rank=rank)
    try:
        outcome = work(rank)
    except RuntimeError as error:
        outcome = str(error)
    (folder / f"{work.__name__}.{rank}.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    column(shuffled().batch(5))  # compiles once for all
    for work in [*RIGHT, *REFUSED]:
        fork = multiprocessing.get_context("fork")
        processes = [fork.Process(target=run, args=(work, rank, Path(sys.argv[1]))) for rank in range(2)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
