import datetime
import decimal
import json
import pickle
import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuloader as ds
from gpuloader.core.errors import BadRows, DataError
from gpuloader.core.settings import settings
from gpuloader.order.files import BlockShuffle
from gpuloader.storage.spans import LocalFiles
from tests.records import as_bytes, read

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


def source_of(*paths, **options):
    from gpuloader.sources.records.parquet import ParquetSource

    return ParquetSource(LocalFiles(list(map(str, paths))), **options)


def write(path, columns, names=None, **options):
    table = pa.table(columns)
    if names:
        features = {"label": {"_type": "ClassLabel", "names": names}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(table, path, **{"row_group_size": 2, **options})
    return path


def plain(rows):
    return [row.tolist() if isinstance(row, np.ndarray) else row for row in rows]


@pytest.mark.parametrize(
    "values, kind, dtype",
    [
        ([1, -2, 2**62 + 1], pa.int64(), "int64"),
        ([1, 2, 255], pa.uint8(), "uint8"),
        ([0.5, float("inf"), -1.0], pa.float32(), "float32"),
        ([True, False, True], pa.bool_(), "bool"),
        (["猫", "", "a\0"], pa.string(), "object"),
        (["b", "a", "b"], pa.dictionary(pa.int8(), pa.string()), "object"),
        ([datetime.datetime(2020, 1, day) for day in (1, 2, 3)], pa.timestamp("us"), "datetime64[us]"),
        ([[1, 2], [], [3]], pa.list_(pa.int32()), "int32"),
        ([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float64(), 2), "float64"),
        ([[[1, 2], [3, 4]], [], [[5], [6]]], pa.large_list(pa.list_(pa.int16())), "int16"),
        ([["a", "bc"], ["d"], []], pa.list_(pa.string()), "object"),
        ([[b"a\0", b""], [b"d"], []], pa.list_(pa.binary()), "object"),
    ],
)
def test_values_keep_their_types_in_any_order(tmp_path, values, kind, dtype):
    source = source_of(write(tmp_path / "a.parquet", {"x": pa.array(values, kind)}))
    rows = [2, 0, 1, 2, 0]
    column = source.read(np.array(rows), None)["x"]
    assert plain(column.rows()) == [values[row] for row in rows] and column.dtype == dtype
    assert plain(source.read_column("x").rows()) == values


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary(2)])
def test_binary_values_are_bytes(tmp_path, kind):
    values = [b"ab", b"\0\0", b"cd"] if kind == pa.binary(2) else [b"abc", b"", b""]
    source = source_of(write(tmp_path / "a.parquet", {"x": pa.array(values, kind)}))
    assert as_bytes(read(source, [2, 0, 1])["x"]) == [values[2], *values[:2]]


def test_tensors_keep_their_shape_and_decimals_their_digits(tmp_path):
    tensors = np.arange(18, dtype=np.uint8).reshape(3, 2, 3)
    columns = {"t": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors), "d": [decimal.Decimal("0.10")] * 3}
    rows = read(source_of(write(tmp_path / "a.parquet", columns)))
    assert plain(rows["t"]) == tensors.tolist() and rows["d"] == ["0.10"] * 3


def test_each_field_of_a_struct_is_a_column(tmp_path):
    columns = {"objects": [{"box": [[1, 2]], "id": [7]}], "people": [[{"age": 3}, {"age": 4}]], "a.b": [1]}
    path = write(tmp_path / "a.parquet", columns)
    rows = {name: plain(column)[0] for name, column in read(source_of(path)).items()}
    assert rows == {"objects.box": [[1, 2]], "objects.id": [7], "people.age": [3, 4], "a.b": 1}
    assert source_of(path, columns_list=["people.age", "objects"]).columns == (
        "people.age",
        "objects.box",
        "objects.id",
    )


@pytest.mark.parametrize(
    "values, fill, filled",
    [
        ([2**62 + 1, None, 3], -1, -1),
        ([0.5, None, 1.0], 0.0, 0.0),
        (["a", None, "b"], "", ""),
        ([[1], [2, None], [3]], 0, [2, 0]),
        ([[1], None, [3]], 0, []),
    ],
)
def test_a_null_is_an_error_for_its_row_unless_a_fill_is_given(tmp_path, values, fill, filled):
    path = write(tmp_path / "a.parquet", {"x": values})
    with pytest.raises(BadRows, match="'x' is null.*fill_nulls") as caught:
        read(source_of(path))
    assert caught.value.damaged and list(caught.value.reasons) == [1]
    assert plain(read(source_of(path), [0, 2])["x"]) == values[::2] and source_of(path).read_column("x") is None
    assert plain(read(source_of(path, fill_nulls={"x": fill}))["x"]) == [values[0], filled, values[2]]


@pytest.mark.parametrize("failures", [0, 2, 4, 6])
def test_img2datasets_files_give_the_images_that_were_fetched(tmp_path, failures):
    def column(fetched, failed, kind):
        return pa.array([failed] * failures + [fetched] * (8 - failures), kind)

    columns = {
        "caption": list("abcdefgh"),
        "error_message": column(None, "timed out", pa.string()),
        "width": column(8, None, pa.int32()),
        "score": pa.array([None] * 8, pa.float32()),
        "nothing": [None] * 8,
        "jpg": column(b"J", None, pa.binary()),
    }
    path = write(tmp_path / "a.parquet", columns)
    with pytest.warns(UserWarning, match="left out: error_message, score, nothing.*fill_nulls"):
        rows = read(source_of(path), range(failures, 8))
    assert list(rows) == ["caption", "width", "jpg"] and rows["caption"] == list("abcdefgh")[failures:]
    filled = source_of(path, fill_nulls={"error_message": "", "score": 0, "nothing": 0})
    assert read(filled, [7])["error_message"] == [""]


@pytest.mark.parametrize("order", ["ab", "ba"])
@pytest.mark.parametrize(("values", "fill"), [(pa.array([5], pa.int8()), 0), (["x"], ""), ([b"x"], b"")])
def test_a_column_that_is_null_throughout_one_file_has_the_type_of_the_others(tmp_path, order, values, fill):
    files = {"a": write(tmp_path / "a.parquet", {"x": [None]}), "b": write(tmp_path / "b.parquet", {"x": values})}
    rows = read(source_of(*map(files.get, order), fill_nulls={"x": fill}))["x"]
    rows = as_bytes(rows) if fill == b"" else plain(rows)
    assert dict(zip(order, rows, strict=True)) == {"a": fill, "b": pa.array(values)[0].as_py()}
    with pytest.raises(BadRows, match="is null") as caught:
        read(source_of(*map(files.get, order)))
    assert list(caught.value.reasons) == [order.index("a")]


def test_an_image_stored_as_a_path_alone_is_a_null(tmp_path):
    images = [{"bytes": None, "path": "a.jpg"}, {"bytes": b"B", "path": None}, None, None, {"bytes": b"C", "path": "c"}]
    source = source_of(write(tmp_path / "a.parquet", {"image": images}))
    with pytest.raises(BadRows) as caught:
        read(source)
    assert list(caught.value.reasons) == [0, 2, 3] and as_bytes(read(source, [1, 4])["image"]) == [b"B", b"C"]


def test_what_makes_no_array_is_refused_with_the_way_out(tmp_path):
    columns = {"uneven": [[[1], [2, 3]]], "map": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())), "n": [1]}
    path = write(tmp_path / "a.parquet", columns)
    with pytest.raises(DataError, match="'map' of .*a.parquet.*columns_list"):
        source_of(path)
    with pytest.raises(BadRows, match="unequal lengths"):
        read(source_of(path, columns_list=["uneven"]))
    with pytest.raises(ValueError, match="names 'x', but the columns"):
        source_of(path, columns_list=["x"])
    with pytest.raises(ValueError, match="0.5 does not fit the column 'n'"):
        source_of(path, columns_list=["n"], fill_nulls={"n": 0.5})


def test_files_must_agree_on_types_and_class_names(tmp_path):
    first = write(tmp_path / "a.parquet", {"label": [0, 1, 0]}, ["cat", "dog"])
    source = source_of(first, write(tmp_path / "b.parquet", {"label": [1]}, ["cat", "dog"]))
    assert source.class_indexing == {"cat": 0, "dog": 1} and source.label_columns == ("label",)
    assert source.describe(2) == f"row 2 of {first}" and source.describe(3) == f"row 0 of {tmp_path}/b.parquet"
    assert plain(read(pickle.loads(pickle.dumps(source)))["label"]) == [0, 1, 0, 1]
    for columns, names in [({"label": [0]}, ["dog", "cat"]), ({"label": [0.5]}, None), ({"other": [0]}, None)]:
        with pytest.raises(DataError, match="'label' of .*a.parquet is missing in .*c.parquet, or has another"):
            source_of(first, write(tmp_path / "c.parquet", columns, names))


@pytest.mark.parametrize("damage", [lambda data: data[:-5], lambda data: b"", lambda data: b"text" * 9])
def test_a_cut_or_foreign_file_is_named(tmp_path, damage):
    whole = write(tmp_path / "a.parquet", {"x": [1]})
    (tmp_path / "b.parquet").write_bytes(damage(whole.read_bytes()))
    with pytest.raises(DataError, match="b.parquet is cut short or is no Parquet file"):
        source_of(whole, tmp_path / "b.parquet")


def test_a_failed_page_checksum_costs_only_its_row_group(tmp_path):
    options = {"write_page_checksum": True, "compression": "none", "write_statistics": False}
    path = write(tmp_path / "a.parquet", {"x": [b"one", b"two", b"three", b"four"]}, **options)
    path.write_bytes(path.read_bytes().replace(b"three", b"thr3e"))
    with pytest.raises(BadRows, match="row group is damaged") as caught:
        read(source_of(path))
    assert caught.value.damaged and list(caught.value.reasons) == [2, 3]


def test_a_file_changed_after_indexing_is_not_misread_and_the_limit_holds(tmp_path):
    source = source_of(write(tmp_path / "a.parquet", {"x": [bytes(5000), b"a"]}))
    settings.max_record_bytes = 4000
    with pytest.raises(BadRows, match="limit of 4,000") as caught:
        read(source)
    assert list(caught.value.reasons) == [0]
    source = source_of(tmp_path / "a.parquet")
    write(tmp_path / "a.parquet", {"x": [b"b", b"c"]})
    with pytest.raises(BadRows, match="changed or cut"):
        read(source)


def test_rows_come_back_once_their_file_can_be_read_again(tmp_path):
    source = source_of(write(tmp_path / "a.parquet", {"x": [1, 2, 3]}))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    assert plain(read(source, [2])["x"]) == [3]
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        with pytest.raises(OSError, match="Too many open files"):  # no damage, so no loader skips it
            read(source)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    (tmp_path / "a.parquet").rename(tmp_path / "away")
    with pytest.raises(BadRows, match="the file is missing"):
        read(source)
    (tmp_path / "away").rename(tmp_path / "a.parquet")
    assert plain(read(source)["x"]) == [1, 2, 3]


def test_a_shuffled_epoch_mixes_classes_and_decodes_each_group_once_in_bounded_memory(tmp_path, monkeypatch):
    rng, labels = np.random.default_rng(0), np.arange(20).repeat(500)
    columns = {"image": [rng.bytes(1000) for _ in labels], "label": labels, "row": np.arange(len(labels))}
    source = source_of(write(tmp_path / "a.parquet", columns, row_group_size=50), shuffle_window_mb=2)
    decoded, original = [], pq.ParquetFile.read_row_group
    monkeypatch.setattr(
        pq.ParquetFile, "read_row_group", lambda *args, **kw: decoded.append(args[1]) or original(*args, **kw)
    )
    order = BlockShuffle(source.block_bounds, source.shuffle_window_rows, 1)[np.arange(len(source))]
    with ThreadPoolExecutor(3) as pool:
        batches = list(pool.map(lambda rows: read(source, rows), np.array_split(order, 40)))
    assert len({label.item() for label in batches[0]["label"]}) >= 19
    assert [image for batch in batches for image in as_bytes(batch["image"])] == [
        columns["image"][row] for row in order
    ]
    assert len(decoded) <= 1.1 * 200 and source._groups.held_bytes < 6.3 * 2**20


def test_the_public_file_reads_as_pyarrow_reads_it(shared):
    path = shared / "parquet" / "test-00000-of-00001.parquet"
    source, expected = source_of(path), pq.read_table(path).to_pydict()
    rows = read(source)
    assert as_bytes(rows["image"]) == [image["bytes"] for image in expected["image"]]
    assert plain(rows["label"]) == expected["label"] and source.class_indexing["truck"] == 9


@pytest.mark.parametrize(("value", "fill"), [(1, "7"), (1, True), (True, 0), ("a", 0), (decimal.Decimal("1.5"), 0)])
def test_a_fill_of_another_type_is_refused_and_not_taken_for_damage(tmp_path, value, fill):
    pq.write_table(pa.table({"x": [value, value, None]}), tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="does not fit the column 'x'"):
        ds.ParquetDataset(tmp_path / "a.parquet", fill_nulls={"x": fill})


@pytest.mark.filterwarnings("error:The partition keys")
def test_partition_keys_are_not_left_out_in_silence(tmp_path):
    pq.write_to_dataset(pa.table({"x": [1, 2], "label": [0, 1]}), tmp_path, ["label"])
    with pytest.warns(UserWarning, match="partition keys .* left out: label"):
        assert ds.ParquetDataset(f"{tmp_path}/*/*.parquet").get_col_names() == ["x"]
    assert len(ds.ParquetDataset(f"{tmp_path}/label=1/*.parquet")) == 1
