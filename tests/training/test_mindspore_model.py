"""Datasets in MindSpore's hands. Only the first test has MindSpore itself; the others see what it would be handed."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gpuloader as ds

PYTHON = os.environ.get("MINDSPORE_PYTHON") or (importlib.util.find_spec("mindspore") and sys.executable)


@pytest.mark.skipif(not PYTHON, reason="needs MindSpore: make mindspore-setup")
def test_model_trains_and_evaluates_on_the_reviews_example(tmp_path):
    command = [os.path.abspath(PYTHON), "-m", "tests.training.mindspore_job", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    for model in found["models"]:  # one word gives the sentiment away
        assert (model["steps"], model["same batches"]) == (3 * 14, True) and model["accuracy"] > 0.95
    assert len(found["models"]) == 4 and found["own loop"] > 0.95
    assert "dataset_sink_mode=False" in found["queue"] and found["plain"] == "HostArray"


class Tensor:
    def __init__(self, array):
        assert type(array) is np.ndarray and array.flags.c_contiguous and array.dtype.isnative
        self.array = array


@pytest.fixture
def data(monkeypatch):
    monkeypatch.setitem(sys.modules, "mindspore", SimpleNamespace(Tensor=SimpleNamespace(from_numpy=Tensor)))
    rows = [(np.array([n, n], ">i4"), f"text {n}", {"weight": n / 2}) for n in range(4)]
    return ds.GeneratorDataset(rows, ["x", "text", "more"]).batch(2)


def test_only_mindspores_own_code_gets_tensors_unasked(data, backend):
    iterator = eval(
        "data.create_tuple_iterator(num_epochs=2)", {"__name__": "mindspore.train.dataset_helper", "data": data}
    )
    for _ in range(2):
        [_, (x, text, more)] = iterator
        assert x.array.tolist() == [[2, 2], [3, 3]] and more["weight"].array.tolist() == [1, 1.5]
        assert text.tolist() == ["text 2", "text 3"]
        data.reset()
    for rows in (data, data.create_tuple_iterator()):
        assert next(iter(rows))[0].asnumpy().tolist() == [[0, 0], [1, 1]]


def test_a_programs_own_loops_get_tensors_once_it_asks(data, backend):
    next(iter(data))
    ds.config.set_mindspore_tensors(True)
    firsts = next(iter(data))[0], next(data.create_tuple_iterator())[0], next(data.create_dict_iterator())["x"]
    assert [first.array.tolist() for first in firsts] == [[[0, 0], [1, 1]]] * 3
    assert isinstance(next(data.create_tuple_iterator(output_numpy=True))[0], np.ndarray)
    assert next(iter(ds.Loader(data)))[0].asnumpy().shape == (2, 2)
