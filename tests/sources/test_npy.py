import os
import pickle

import numpy as np
import pytest

import gpuloader as ds
from gpuloader.sources import npy
from gpuloader.sources.npy import NpySource
from tests.sources.reading import read

GRID = np.arange(24, dtype=np.int16).reshape(4, 2, 3)


@pytest.fixture(params=["held", "read"])
def is_held(request, monkeypatch):
    if request.param == "read":
        monkeypatch.setattr(npy, "_MOST_BYTES_HELD", 0)
    return request.param == "held"


def test_each_file_is_a_column(tmp_path, is_held):
    x, y = tmp_path / "x.npy", tmp_path / "y.npy"
    np.save(x, GRID)
    np.save(y, np.arange(4))
    assert read(NpySource([y, x]), [2]) == {"y": [2], "x": [GRID[2].tolist()]}
    assert read(NpySource({"label": y}), [1]) == read(NpySource(str(y), ["label"]), [1]) == {"label": [1]}
    assert read(NpySource([y, x], ["x", "y"]), [2]) == {"x": [2], "y": [GRID[2].tolist()]}
    assert read(pickle.loads(pickle.dumps(NpySource([y, x]).only(["x"]))), [3]) == {"x": [GRID[3].tolist()]}


@pytest.mark.parametrize(
    "array",
    [GRID, np.asfortranarray(GRID), GRID.astype(">f8"), GRID.astype(">i4", "F"), GRID.astype(str), GRID[:, 0, 0] > 9],
    ids=["plain", "Fortran", "big-endian", "both", "strings", "flags"],
)
def test_any_layout_gives_the_arrays_rows_and_fingerprint(tmp_path, is_held, array):
    np.save(tmp_path / "x.npy", array)
    source, rows = NpySource(tmp_path / "x.npy"), [3, 0, 2, 2, 3]
    assert read(source, rows) == {"x": array[rows].tolist()}
    assert source.fingerprint() == ds.NumpySlicesDataset({"x": array}).step.source.fingerprint()


@pytest.mark.parametrize("change", ["cut", "smaller", "same size", "removed"])
def test_a_file_that_changes_gives_its_old_rows_or_an_error(tmp_path, is_held, change):
    path = tmp_path / "x.npy"
    np.save(path, np.ones((100, 1000)))
    dataset = ds.NpyDataset(path).batch(100)
    if change == "cut":
        os.truncate(path, 200)
    elif change == "removed":
        path.unlink()
    else:
        np.save(path, np.zeros((100 if change == "same size" else 1, 1000)))
    if is_held:
        assert [batch.asnumpy().sum() for (batch,) in dataset] == [100_000]
    else:
        with pytest.raises(ds.DamagedSampleError, match="x.npy: the file (was changed|is missing)"):
            list(dataset)


@pytest.mark.parametrize("fault", ["cut", "empty", "pickle", "npz"])
def test_a_bad_npy_file_is_named(tmp_path, fault):
    path = tmp_path / "x.npy"
    with open(path, "wb") as file:
        (np.savez if fault == "npz" else np.save)(file, GRID.astype(object) if fault == "pickle" else GRID)
    path.write_bytes(path.read_bytes()[: {"cut": -1, "empty": 0}.get(fault)])
    with pytest.raises(ValueError, match="x.npy is not a whole .npy"):
        NpySource(path)
