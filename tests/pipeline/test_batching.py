import numpy as np
import pytest

import gpuloader as ds
from tests.pipeline.helpers import KINDS, column, numbers, plain


def rows(*values):
    return ds.GeneratorDataset([(value,) for value in values], ["x"])


def test_unequal_shapes_name_the_column_and_spare_the_other_batches(backend):
    batches = iter(rows([1], [2], [3], [4, 5], [6, 7], [8, 9]).batch(2))
    assert plain(next(batches)[0]) == [[1], [2]]
    with pytest.raises(ValueError, match=r"column 'x' has shape \(1,\) in row 0 but \(2,\) in row 1.*padded_batch"):
        next(batches)
    assert column(batches) == [[[6, 7], [8, 9]]]


def test_token_lists_are_never_mixed(backend):
    [(batch,)] = rows(["a", "b"], ["c"], [], ["d", "e", "f"]).batch(4)
    assert batch.dtype == object and [row.tolist() for row in batch.asnumpy()] == [
        ["a", "b"],
        ["c"],
        [],
        ["d", "e", "f"],
    ]
    assert column(rows(["a", "b"], ["c", "long"]).batch(2)) == [[["a", "b"], ["c", "long"]]]


def test_bytes_keep_their_trailing_zeros():
    assert column(rows(b"a\0", b"bc").batch(2)) == [[b"a\0", b"bc"]]
    assert column(rows(b"a\0", b"bc")) == [b"a\0", b"bc"]


def test_a_batch_promotes_its_own_rows_only(backend):
    batches = [batch for (batch,) in rows(1, 2, 3, 0.5, 4, 5).batch(2)]
    assert [(batch.dtype.name, plain(batch)) for batch in batches] == [
        ("int64", [1, 2]), ("float64", [3, 0.5]), ("int64", [4, 5])
    ]  # fmt: skip
    with pytest.raises(ValueError, match="strings in some rows and numbers in others"):
        list(rows(1, "a").batch(2))


def test_a_dict_is_one_column_and_batches_by_key(backend):
    [(batch,)] = rows({"n": 1, "s": "a", "v": [0.5]}, {"n": 2, "s": "b", "v": [1.5]}).batch(2)
    assert {key: plain(value) for key, value in batch.items()} == {"n": [1, 2], "s": ["a", "b"], "v": [[0.5], [1.5]]}


def test_padded_batch_pads_every_column_by_default(backend):
    data = [([1, 2, 3], ["a"], 7, "s"), ([4], ["bb", "c"], 8, "t"), ([], [], 9, "u")]
    [batch] = ds.GeneratorDataset(data, ["n", "w", "label", "name"]).padded_batch(3)
    assert list(map(plain, batch)) == [
        [[1, 2, 3], [4, 0, 0], [0, 0, 0]], [["a", ""], ["bb", "c"], ["", ""]], [7, 8, 9], ["s", "t", "u"]
    ]  # fmt: skip
    assert batch[0].dtype == np.int64


def test_pad_info_sets_shape_and_value_and_never_truncates():
    ragged = rows([[1, 2]], [[3], [4]])
    assert column(ragged.padded_batch(2, pad_info={"x": ([3, None], -1)})) == [
        [[[1, 2], [-1, -1], [-1, -1]], [[3, -1], [4, -1], [-1, -1]]]
    ]
    assert column(rows(["a"], []).padded_batch(2, pad_info={"x": (None, "<pad>")})) == [[["a"], ["<pad>"]]]
    for info, words in [(([1, 1], 0), "beyond"), (([2], 0), "rank"), ((None, 0.5), "cannot hold")]:
        with pytest.raises(ValueError, match=words):
            list(ragged.padded_batch(2, pad_info={"x": info}))


@pytest.mark.parametrize("kind", KINDS)
def test_batch_size_may_be_a_function(kind):
    growing = numbers(8, kind).batch(lambda info: info.get_batch_num() + 1)
    assert column(growing) == [[0], [1, 2], [3, 4, 5], [6, 7]]


def test_per_batch_map_gets_lists_and_keeps_the_column_order(backend):
    def spread(b, info):
        assert isinstance(b, list)
        return [x + 100 * info.get_batch_num() for x in b], np.full(len(b), info.get_epoch_num())

    abc = ds.NumpySlicesDataset({"a": [1, 2, 3], "b": [4, 5, 6], "c": [7, 8, 9]})
    batched = abc.batch(2, per_batch_map=spread, input_columns="b", output_columns=["p", "q"])
    assert batched.get_col_names() == ["p", "q", "a", "c"]
    assert [list(map(plain, row)) for row in batched] == [[[4, 5], [0, 0], [1, 2], [7, 8]], [[106], [0], [3], [9]]]
    assert column(batched, 1) == [[1, 1], [1]]
    with pytest.raises(ValueError, match="1 rows of 'b'"):
        list(abc.batch(2, per_batch_map=lambda b, info: (b[:1],), input_columns="b"))


def test_too_few_rows_to_drop_the_remainder_is_said():
    with pytest.warns(UserWarning, match="empty"):
        assert column(numbers(3).batch(4, drop_remainder=True)) == []


@pytest.mark.parametrize(
    "rows",
    [
        [([-1, 2**63 + 1],)] * 2,
        [np.uint64(2**63 + 1), np.int64(1)],
        [2**53 + 1, 0.5],
        ["a", b"b"],
        [(["a"],), ([b"b"],)],
    ],
)
def test_values_that_no_type_holds_unchanged_are_refused(rows):
    with pytest.raises(ds.DataError, match="row 0"):
        column(ds.GeneratorDataset(rows, ["x"]).batch(2))


def test_padded_batch_pads_inside_dicts(backend):
    rows = [{"ids": [1], "label": 7}, {"ids": [2, 3], "label": 8}]
    [(batch,)] = ds.GeneratorDataset(rows, ["x"]).padded_batch(2)
    assert {key: array.asnumpy().tolist() for key, array in batch.items()} == {"ids": [[1, 0], [2, 3]], "label": [7, 8]}
