"""JAX gets arrays that any `jit` takes, and the loop does not wait for the model's queued work."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpuloader as ds
from gpuloader.backends import open_backend
from gpuloader.backends.cuda import to_jax
from tests.backends.chunks import parcel_of, received

jax = pytest.importorskip("jax")


class LateCopy:
    """A copy on XLA's stream behind a long step. As in XLA, it reads when it runs and keeps nothing alive."""

    def __init__(self, borrowed):
        self._address, self._shape, self._dtype = borrowed.unsafe_buffer_pointer(), borrowed.shape, borrowed.dtype
        self.values = None

    def is_ready(self):
        return self.values is not None

    def block_until_ready(self):
        if self.values is None:
            self.__array_interface__ = {"data": (self._address, True), "shape": self._shape, "typestr": self._dtype.str}
            self.values = np.array(self)


@pytest.fixture
def late_copies(emulator, monkeypatch):
    monkeypatch.setattr(to_jax, "_copier", lambda *kind: lambda borrowed: 2 * (LateCopy(borrowed),))


def test_the_loop_runs_ahead_of_the_copies_and_their_memory_waits_for_them(late_copies):
    backend, copies = open_backend(), []
    for step in range(12):
        copies += received(parcel_of(backend, np.full(5000, step, np.int32)), "jax")
        assert not any(copy.is_ready() for copy in copies[-3:])
        assert all(copy.is_ready() for copy in copies[:-3])
    backend.close()
    assert [np.unique(copy.values).tolist() for copy in copies] == [[step] for step in range(12)]


def test_memory_comes_back_once_it_is_copied(late_copies):
    backend, addresses = open_backend(), set()
    for step in range(12):
        output = parcel_of(backend, np.full(5000, step, np.int32))
        addresses.add(output.columns[0].data.address)
        received(output, "jax")[0].block_until_ready()
    assert len(addresses) <= 3


def test_jax_borrows_only_rows_that_xla_can_run_on(emulator, monkeypatch):
    addresses, borrow = [], jax.dlpack.from_dlpack
    monkeypatch.setattr(jax.dlpack, "from_dlpack", lambda array: addresses.append(array.data.ptr) or borrow(array))
    numbers = np.arange(90, dtype=np.uint8)
    loader = ds.Loader(ds.NumpySlicesDataset(numbers, shuffle=False).batch(3), framework="jax")
    assert [batch.tolist() for (batch,) in loader] == numbers.reshape(-1, 3).tolist()
    assert {address % 16 for address in addresses} == {0}  # XLA checks this for each argument on a GPU


def test_batches_may_be_donated_or_held(backend):
    values = np.arange(40, dtype=np.float32).repeat(1 << 16).reshape(40, -1)
    double = jax.jit(lambda batch: 2 * batch, donate_argnums=0)
    with ds.Loader(ds.NumpySlicesDataset(values, shuffle=False).batch(2), framework="jax") as loader:
        held, doubled = [batch for (batch,) in loader], [double(batch) for (batch,) in loader]
    assert np.array_equal(np.concatenate(held), values) and np.array_equal(np.concatenate(doubled), 2 * values)


SHARDED = """
import contextlib, jax, numpy as np, gpuloader as ds

mesh = jax.sharding.Mesh(jax.devices(), ("rows",))
by_rows = jax.NamedSharding(mesh, jax.P("rows"))
weights = jax.device_put(np.ones(4, np.int32), by_rows)
batches = ds.NumpySlicesDataset(np.arange(8), shuffle=False).batch(4)
for device in ("cpu", "cuda"):
    for context in (contextlib.nullcontext, lambda: jax.set_mesh(mesh)):
        with context():
            for (batch,) in ds.Loader(batches, framework="jax", device=device):
                stated = jax.jit(lambda batch: batch + 1, in_shardings=by_rows)(batch)
                implied = jax.jit(lambda batch, weights: batch + weights)(batch, weights)
        print(stated.tolist(), implied.tolist(), len(stated.devices()))
"""


def test_batches_go_into_a_sharded_jit(tmp_path):
    (tmp_path / "sharded.py").write_text(SHARDED)
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    command = [sys.executable, "-m", "tests.emulator", tmp_path / "sharded.py"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[5, 6, 7, 8] [5, 6, 7, 8] 2"] * 4, done.stderr
