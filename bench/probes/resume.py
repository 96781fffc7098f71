"""From `load_state_dict` to the first batch, nine tenths of the way through a shuffled epoch."""

import itertools
import time

import numpy as np

import gpuloader as ds
from bench.check import WrongOutput
from bench.probes import Rows, figures

_BATCH_SIZE = 256


def run(rows: int, device: str, rounds: int) -> Rows:
    data = ds.NumpySlicesDataset(np.arange(rows), ["row"], shuffle=True).batch(_BATCH_SIZE)
    with ds.Loader(data, device=device) as loader:
        batches = iter(loader)
        for _ in itertools.islice(batches, len(loader) * 9 // 10):
            pass
        state, expected = loader.state_dict(), next(batches)[0].asnumpy()
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        with ds.Loader(data, device=device) as loader:
            loader.load_state_dict(state)
            got = next(iter(loader))[0].asnumpy()
            seconds.append(time.perf_counter() - start)
        if not np.array_equal(got, expected):
            raise WrongOutput("the restored loader gave another batch")
    return figures({"rows": [rows], "restore to first batch, s": seconds})
