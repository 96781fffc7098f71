"""Random chains of steps, on several ranks with peeks and resumes, against a model in plain Python."""

import json
import random
from collections import Counter

import pytest

import gpuloader as ds
from tests.pipeline.helpers import column, flat, numbers


def mixed_with_few(data, size, few):
    return ds.mix([data, numbers(few)], [size, 2 * few + 1])


def with_its_negative(x):
    return ds.NumpySlicesDataset({"x": [int(x), -int(x)]})


def random_chain(rng):
    """A function that builds the chain, the rows that it holds, and whether their order differs."""
    count, kind, shuffles = rng.randint(40, 90), rng.choice(["indexed", "indexed", "stream"]), rng.random() < 0.5
    source_shuffles = shuffles and kind == "indexed" and rng.random() < 0.5
    rows, mixed, steps = list(range(count)), source_shuffles, []
    by_index, interleaved = kind == "indexed", False
    for _ in range(rng.randint(0, 5)):
        n, size = rng.randint(2, 5), len(rows)
        choices = {
            "map": (lambda d, n=n: d.map(lambda x: x + n), [row + n for row in rows]),
            "filter": (lambda d, n=n: d.filter(lambda x: x % (n + 3) != 0), [row for row in rows if row % (n + 3)]),
            "repeat": (lambda d: d.repeat(2), rows * 2),
            "concat": (lambda d, n=n: d + numbers(n), rows + list(range(n))),
            "mix": (lambda d, n=n, size=size: mixed_with_few(d, size, n), rows + [*range(n), *range(n), 0]),
            "names": (lambda d: d.with_names().project("x"), rows),
            "rename": (lambda d: d.rename("x", "y").rename("y", "x"), rows),
            "zip": (lambda d: d.zip(numbers(10_000, name="z")).project("x"), rows),
        }
        if any(name == "zip" for name, _ in steps):
            del choices["names"]
        if not by_index:  # a mix of streams has no exact counts
            del choices["mix"]
        if len(rows) < 100:
            choices["flat_map"] = (lambda d: d.flat_map(with_its_negative), flat([row, -row] for row in rows))
        if shuffles:
            choices["shuffle"] = (lambda d, n=n: d.shuffle(n * n), rows)
        if not mixed and not interleaved:  # which rows these keep depends on the order
            choices["skip"] = (lambda d, n=n: d.skip(n), rows[n:])
            kept = len(rows) - n
            choices["take"] = (lambda d, kept=kept: d.take(kept), rows[:-n])
            if not any(name == "repeat" for name, _ in steps):
                sizes = [n, len(rows) - n]
                choices["split"] = (lambda d, sizes=sizes: d.split(sizes, randomize=False)[1], rows[n:])
        name = rng.choice(sorted(choices))
        (step, rows), mixed = choices[name], mixed or name == "shuffle"
        by_index, interleaved = name == "flat_map" or (by_index and name != "filter"), interleaved or name == "mix"
        steps.append((name, step))

    def build():
        data = numbers(count, kind, **({"shuffle": True} if source_shuffles else {}))
        for _, step in steps:
            data = step(data)
        return data

    return build, rows, mixed or interleaved, by_index


def in_turn(ranks):
    """The rows of all ranks, one from each in turn."""
    rows = list(map(flat, ranks))
    return [each[place] for place in range(len(rows[0])) for each in rows if place < len(each)]


@pytest.mark.parametrize("seed", range(80))
def test_ranks_deliver_the_models_rows_through_peeks_and_resumes(seed):
    rng = random.Random(seed)
    build, rows, mixed, by_index = random_chain(rng)
    world, size, drop = rng.randint(1, 8), rng.randint(2, 4), rng.random() < 0.3
    sources = [build() for _ in range(world)]
    alone = ds.Loader(build())

    def loaders(sources):
        return [ds.Loader(data.shard(len(sources), rank).batch(size, drop)) for rank, data in enumerate(sources)]

    for _ in range(2):
        order = column(alone)
        assert Counter(order) == Counter(rows) and (mixed or order == rows)
        looking = rng.choice(sources)
        rng.choice([column, lambda data: next(iter(data)), lambda data: data.output_shapes()])(looking)
        ranks = loaders(sources)
        if world > 1 and len(rows) >= 3 * size * world:
            next(iter(rng.choice(ranks)))
        delivered = list(map(column, ranks))
        assert in_turn(delivered) == order[: len(rows) - len(rows) % (size * world) * drop]
        assert len(set(map(len, delivered))) == 1 and all(0 < len(batch) <= size for batch in flat(delivered))

    order, steps = column(alone), rng.randint(1, 3)
    if len(rows) < (steps + 2) * size * world + 8 * size:
        return
    running = list(map(iter, ranks))
    before = [column(next(batches) for _ in range(steps)) for batches in running]
    states = [json.loads(json.dumps(rank.state_dict())) for rank in ranks]
    assert states == states[:1] * world
    resumed = loaders([build() for _ in range(rng.randint(1, 8) if by_index else world)])
    for rank in resumed:
        rank.load_state_dict(states[0])
    done, after = steps * size * world, list(map(column, resumed))
    left = len(rows) - done
    assert in_turn(before) == order[:done] and len(set(map(len, after))) == 1
    assert Counter(flat(flat(after))) == Counter(order[done:][: left - left % (size * len(resumed)) * drop])
