"""The arithmetic of rows in a column, against plain Python."""

import itertools
import math

import numpy as np
import pytest

from gpuloader.core.column import Column, all_alike, field_of, packed_offsets, runs, same_shapes, sizes_of

RAGGED = np.random.default_rng(0).integers(0, 5, (600, 4))
SHAPES = {
    "ragged": RAGGED,
    "a view": RAGGED[::2, 1:3],
    "scalars": RAGGED[:, :0],
    "no rows": RAGGED[:0],
    "stored once": same_shapes(7, [1 << 20, 1 << 20]),
    "only the last differs": np.array([[2, 3]] * 9 + [[2, 4]]),
}


@pytest.mark.parametrize("name", SHAPES)
def test_sizes_and_offsets(name):
    shapes = SHAPES[name]
    sizes = list(map(math.prod, shapes.tolist()))
    *starts, end = itertools.accumulate(sizes, initial=0)

    offsets, total = packed_offsets(shapes)
    assert (sizes_of(shapes).tolist(), offsets.tolist(), total) == (sizes, starts, end)
    assert all_alike(shapes) == (len(set(map(tuple, shapes.tolist()))) <= 1)
    for axis in range(-shapes.shape[1], shapes.shape[1]):
        assert field_of(shapes, axis).tolist() == [shape[axis] for shape in shapes.tolist()]


def test_rows_are_packed_wherever_they_start_but_not_with_a_gap():
    column = Column.from_array(np.arange(12).reshape(6, 2))
    assert column.is_packed and column.take(slice(2, 5)).is_packed and column.take(slice(0, 0)).is_packed
    assert not column.take(np.array([0, 2])).is_packed and not column.take(np.array([3, 2])).is_packed


def test_runs_of_numbers():
    assert runs(np.array([5, 0, 20]), np.array([2, 0, 3]), 4).tolist() == [5, 9, 20, 24, 28]
    with pytest.raises(ValueError, match="below 0"):
        runs(np.array([0, 0]), np.array([4, -3]))
