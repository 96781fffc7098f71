"""Whole maps against the rows that MindSpore itself gave."""

import numpy as np
import pytest

import gpuloader as ds
from gpuloader import transforms, vision
from tests.ops.mindspore_chains import FOLDER, chains, run

ARRAYS = dict(np.load(FOLDER / "arrays.npz"))
CHAINS = chains(vision, transforms)


@pytest.mark.parametrize("name", CHAINS)
def test_a_map_gives_mindspores_rows(backend, name):
    given, operations, outputs, levels = CHAINS[name]
    for row in run(ds, ARRAYS[given], operations, outputs):
        for place, got in enumerate(row):
            wanted = ARRAYS[f"{name}/{place}"]
            if wanted.dtype.kind == "U":
                assert got.tolist() == wanted.tolist()
            else:
                assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
                np.testing.assert_allclose(got.astype(float), wanted, rtol=0, atol=levels)
