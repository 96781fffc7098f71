"""The ranks of a process group share out one order, or are told why not."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")
from tests.training import group_job

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo", "GPULOADER_DEVICE": "cpu", "JAX_PLATFORMS": "cpu"}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    subprocess.run(
        [sys.executable, "-m", group_job.__name__, folder], cwd=ROOT, env=os.environ | ENVIRONMENT, check=True
    )
    return lambda work: [json.loads((folder / f"{work.__name__}.{rank}.json").read_text()) for rank in range(2)]


def test_each_epoch_has_every_row_once_in_a_new_order(outcomes):
    for work in group_job.RIGHT:
        epochs = [first + second for first, second in zip(*outcomes(work), strict=True)]
        assert [sorted(epoch) for epoch in epochs] == [list(range(120))] * len(epochs), work
        assert len(set(map(tuple, epochs))) == len(epochs) > 0, work


def test_ranks_that_disagree_are_told_in_what(outcomes):
    for work, words in group_job.REFUSED.items():
        assert all(isinstance(outcome, str) for outcome in outcomes(work)), work
        assert words in "".join(outcomes(work)), work


JAX_RANK = """
import sys, jax, gpuloader as ds
rank = int(sys.argv[2])
jax.distributed.initialize(sys.argv[1], 2, rank, coordinator_bind_address=sys.argv[1])
loader = ds.Loader(ds.NumpySlicesDataset(list(range(40)), shuffle=True).shard().batch(5), seed=rank)
try:
    list(loader)
except ValueError as error:
    print(error)
"""


def test_jaxs_processes_compare_their_seeds():
    pytest.importorskip("jax")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    environment = os.environ | ENVIRONMENT
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", JAX_RANK, address, rank], env=environment, stdout=subprocess.PIPE, text=True
        )
        for rank in "01"
    ]
    assert "different seeds" in "".join(rank.communicate(timeout=120)[0] for rank in ranks)
