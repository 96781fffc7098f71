import pickle
import tracemalloc

import numpy as np
import pytest

from gpuloader.core.column import BFLOAT16
from gpuloader.sources.arrays import ArraySource
from tests.sources.reading import read

GRID = np.arange(24, dtype=np.int16).reshape(4, 2, 3)


def column(source, indices=(0,)):
    return source.read(np.array(indices), None)[source.columns[0]]


def test_lists_and_arrays_are_one_column_and_tuples_and_dicts_several():
    assert read(ArraySource([[1, 2], [3, 4]])) == {"column_0": [[1, 2], [3, 4]]}
    assert read(ArraySource(([1, 2], [3, 4]))) == {"column_0": [1, 2], "column_1": [3, 4]}
    assert read(ArraySource({"x": GRID, "y": range(4)}), [3, 0]) == {"x": GRID[[3, 0]].tolist(), "y": [3, 0]}
    assert read(ArraySource(GRID, "image"), [1]) == {"image": [GRID[1].tolist()]}


def test_column_names_rename_a_dict_but_never_swap_its_contents():
    assert read(ArraySource({"a": [1], "b": [2]}, ["x", "y"])) == {"x": [1], "y": [2]}
    assert read(ArraySource({"a": [1], "b": [2]}, ["b", "a"])) == {"b": [2], "a": [1]}


@pytest.mark.parametrize(
    "rows",
    [
        ["a", "", "猫 dog"],
        [b"ab", b"c"],
        [["a", "bb"], ["ccc"], []],
        [["a", "b"], ["c", "d"]],
        [[1, 2], [], [3]],
        [1, [2, 3]],
        [[], []],
        [True, False],
        [1, 2.5],
        [2**63 + 1, 2**63 + 2],
    ],
    ids=repr,
)
def test_python_rows_come_back_as_they_went_in(rows):
    assert read(ArraySource(rows))["column_0"] == rows


def test_rows_share_one_type_and_bytes_keep_their_zeros():
    assert column(ArraySource([[], [1]])).dtype == np.int64
    assert column(ArraySource([[1], [1.5, 2]])).dtype == np.float64
    assert column(ArraySource([b"a\0", b"b"])).rows() == [b"a\0"]


@pytest.mark.parametrize(
    "array",
    [
        GRID.T,
        GRID[::-2],
        GRID.astype(">i4"),
        GRID.astype(str),
        GRID.astype(object),
        np.array(["a", "bc"], getattr(np.dtypes, "StringDType", str)),
    ],
    ids=["transposed", "strided", "big-endian", "strings", "objects", "variable strings"],
)
def test_any_memory_layout_gives_the_same_values(array):
    source = ArraySource(array)
    assert read(source)["column_0"] == array.tolist() and column(source).dtype.isnative


def test_reading_shares_one_lasting_buffer_that_later_writes_do_not_reach():
    array = GRID.copy()
    source = ArraySource(array)
    array[:] = 0
    first, second = column(source, [1]), column(source, [2, 3])
    assert first.data is second.data and first.lasting and not first.host.flags.writeable
    assert first.row(0).tolist() == GRID[1].tolist()
    array.flags.writeable = False
    assert np.shares_memory(column(ArraySource(array)).host, array)


def test_torch_tensors_keep_their_values_and_types():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    for data in (tensor, list(tensor)):
        assert read(ArraySource(data))["column_0"] == [[1, 2], [3, 4]] and column(ArraySource(data)).dtype == np.float32
    halves = column(ArraySource(tensor.bfloat16()))
    assert halves.dtype == BFLOAT16 and halves.row(0).view(np.uint16).tolist() == [0x3F80, 0x4000]


@pytest.mark.parametrize("view", [lambda map: map, np.asarray, lambda map: map[::2, 1:]], ids=["map", "array", "slice"])
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_a_memory_map_is_never_copied_or_lasting(tmp_path, view, dtype):
    mapped = view(np.memmap(tmp_path / "big", dtype, "w+", shape=(20_000_000, 3)))
    mapped[-1] = 5
    tracemalloc.start()
    source = ArraySource(mapped)
    source.fingerprint()
    last = column(source, [len(mapped) - 1])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 20 and not last.lasting and (last.row(0) == 5).all()


@pytest.mark.parametrize(
    ("data", "names", "error", "message"),
    [
        ([], None, ValueError, "empty"),
        ({}, None, ValueError, "empty"),
        (([1], [1, 2]), None, ValueError, "'column_0': 1, 'column_1': 2"),
        ([[1], [2]], ["a", "b"], ValueError, "pass a tuple"),
        ((1, 2), None, TypeError, "not int"),
        ("text", None, TypeError, "not str"),
        (np.array(1), None, TypeError, "single value"),
        ([1, "a"], None, ValueError, "mixes strings"),
        ([[1, "a"]], None, ValueError, "row 0.*mixes strings"),
        ([1, None], None, ValueError, "row 1: None"),
        ([(GRID, 1)], None, ValueError, "row 0.*tuple of lists"),
        ([-1, 2**63 + 1], None, ValueError, "no one type fits"),
        ([1.5, 2**53 + 1], None, ValueError, "'column_0': 9007199254740993 would be rounded"),
        ([[1.5], [2**53 + 1]], None, ValueError, "'column_0': 9007199254740993 would be rounded"),
        (np.ma.masked_equal([1, 2], 2), None, TypeError, "mask"),
    ],
)
def test_bad_data_is_refused_with_the_reason(data, names, error, message):
    with pytest.raises(error, match=message):
        ArraySource(data, names)


def test_integers_with_gaps_become_floats_only_where_those_hold_them():
    pd = pytest.importorskip("pandas")
    source = ArraySource(pd.DataFrame({"id": pd.array([2**60, None], "Int64")}))
    np.testing.assert_array_equal(source.read_column("id").rows(), [2.0**60, np.nan])
    with pytest.raises(ValueError, match="'id': 9007199254740993 would be rounded"):
        ArraySource(pd.DataFrame({"id": pd.array([2**53 + 1, None], "Int64")}))


def test_the_fingerprint_follows_the_values():
    datas = [GRID, GRID + 1, GRID[:3], GRID.astype(int), ["a"], ["b"]]
    assert len({ArraySource(data).fingerprint() for data in datas}) == len(datas)
    assert ArraySource(np.asfortranarray(GRID)).fingerprint() == ArraySource(GRID).fingerprint()


def test_a_pickle_is_the_size_of_the_data():
    rows = np.arange(10_000).reshape(100, 100)
    pickled = pickle.dumps(ArraySource(rows, "x"))
    assert len(pickled) < 1.1 * rows.nbytes
    np.testing.assert_array_equal(pickle.loads(pickled).read_column("x").rows(), rows)
