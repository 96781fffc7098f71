"""The public classes over record files, through the whole pipeline."""

import gzip
import json
import subprocess
import sys

import numpy as np
import pytest

import gpuloader as ds
from gpuloader import vision
from tests import images
from tests.records import image_record, labelled_members, tar_bytes, write_recordio, write_tar, write_tfrecord
from tests.sources.test_recordio import CASES, EXPECTED, FIXTURES

INDEXED = ["rec", "tar", "tfrecord", "parquet"]


def written(folder, kind, payloads, labels):
    """A function from a source's arguments to a dataset of an image and a label."""
    path, pairs = folder / f"a.{kind}", list(zip(payloads, map(int, labels), strict=True))
    if kind == "rec":
        write_recordio(path, [image_record(label, payload) for payload, label in pairs])
    elif kind == "tar":
        write_tar(path, labelled_members(payloads, labels))
    elif kind == "tgz":
        path.write_bytes(gzip.compress(tar_bytes(labelled_members(payloads, labels))))
    elif kind == "tfrecord":
        write_tfrecord(path, [{"image": [payload], "label": [label]} for payload, label in pairs])
    else:
        table = pytest.importorskip("pyarrow").table({"image": payloads, "label": list(labels)})
        pytest.importorskip("pyarrow.parquet").write_table(table, path, row_group_size=100)
    classes = {"rec": ds.ImageRecordDataset, "tfrecord": ds.TFRecordDataset, "parquet": ds.ParquetDataset}
    return lambda **options: classes.get(kind, ds.WebDataset)(path, **options)


def labels_of(batches):
    return [int(label) for _, labels in batches for label in labels.asnumpy().ravel()]


@pytest.mark.parametrize("kind", INDEXED)
def test_the_first_shuffled_batch_of_a_class_sorted_file_holds_nearly_every_class(tmp_path, kind):
    dataset = written(tmp_path, kind, [b"x"] * 20_000, np.arange(20).repeat(1000))
    assert len(set(labels_of(dataset(shuffle=True).batch(256).take(1)))) >= 19
    assert set(labels_of(dataset().batch(256).take(1))) == {0}


@pytest.mark.parametrize("kind", [*INDEXED, "tgz"])
def test_one_shard_on_four_ranks_gives_equal_steps_and_each_sample_once(tmp_path, kind):
    dataset = written(tmp_path, kind, [b"x"] * 257, range(257))
    ranks = [list(dataset(shuffle=True, num_shards=4, shard_id=rank).batch(16)) for rank in range(4)]
    assert [len(batches) for batches in ranks] == [5] * 4
    seen = [label for batches in ranks for label in labels_of(batches)]
    assert sorted(seen) == list(range(257)) and seen[:16] != sorted(seen[:16])


@pytest.mark.parametrize("kind", [*INDEXED, "tgz"])
def test_images_decode_and_a_damaged_one_is_named_and_skipped(backend, tmp_path, kind):
    files = [images.jpeg(images.picture(16, 24, seed=seed)) for seed in range(5)]
    files[3] = b"no picture"
    dataset = written(tmp_path, kind, files, range(5))()
    with ds.Loader(dataset.map(vision.Decode(), dataset.get_col_names()[0]).batch(5), on_error="skip") as loader:
        [(pixels, labels)] = loader
        [skipped] = loader.skipped
    np.testing.assert_array_equal(pixels.asnumpy(), [images.pillow_pixels(files[row]) for row in (0, 1, 2, 4)])
    assert labels.asnumpy().ravel().tolist() == [0, 1, 2, 4]
    assert f"3 of {tmp_path}/a.{kind}" in str(skipped) or kind == "tgz" and "a.tgz" in str(skipped)


@pytest.mark.parametrize("kind", [*INDEXED, "tgz"])
def test_a_resumed_run_goes_on_where_the_first_stopped(tmp_path, kind):
    dataset = written(tmp_path, kind, [b"x"] * 50, range(50))
    with ds.Loader(dataset(shuffle=True).batch(8)) as first, ds.Loader(dataset(shuffle=True).batch(8)) as second:
        batches = iter(first)
        head = [next(batches), next(batches)]
        second.load_state_dict(first.state_dict())
        tail = labels_of(second)
        assert tail == labels_of(batches) and sorted(labels_of(head) + tail) == list(range(50))


@pytest.mark.parametrize("name", [name for name in CASES if "raw" not in name])
def test_decoded_records_equal_mxnets_pixels(backend, name):
    expected = [EXPECTED[record["rgb"]] for record in CASES[name]["records"] if "rgb" in record]
    for (image, _), pixels in zip(ds.ImageRecordDataset(FIXTURES / f"{name}.rec", decode=True), expected, strict=True):
        np.testing.assert_array_equal(image.asnumpy(), pixels)


def test_raw_records_may_be_empty(backend):
    expected = [EXPECTED[record["bytes"]].tobytes() for record in CASES["raw"]["records"]]
    assert [data.asnumpy().tobytes() for (data,) in ds.RecordFileDataset(FIXTURES / "raw.rec")] == expected


def test_torch_gets_int64_labels_only_where_that_loses_nothing():
    torch = pytest.importorskip("torch")
    for name, dtype in [("png_scalar", torch.int64), ("jpeg_scalar", torch.float32)]:
        [(labels,)] = ds.Loader(
            ds.ImageRecordDataset(FIXTURES / f"{name}.rec").project("label").batch(9), framework="torch"
        )
        assert labels.dtype == dtype and labels.tolist() == [record["label"] for record in CASES[name]["records"]]


def test_a_schema_comes_from_calls_or_from_mindspores_json(tmp_path):
    path = write_tfrecord(tmp_path / "a.tfrecord", [{"n": [row], "text": [b"a", b"bc"]} for row in range(5)])
    schema = ds.Schema()
    schema.add_column("text", "string")
    schema.add_column("n", np.int32, [])
    columns = {"text": {"type": "string", "rank": 1}, "n": {"type": "int32", "rank": 0}}
    (tmp_path / "schema.json").write_text(json.dumps({"datasetType": "TF", "numRows": 3, "columns": columns}))
    (tmp_path / "saved.json").write_text(schema.to_json())
    for given, count in [(schema, 5), (tmp_path / "saved.json", 5), (tmp_path / "schema.json", 3)]:
        [(text, numbers)] = ds.TFRecordDataset(path, given).project(["text", "n"]).batch(9)
        assert text.tolist() == [["a", "bc"]] * count
        assert numbers.dtype == np.int32 and numbers.tolist() == list(range(count))


@pytest.mark.parametrize("kind, shape", [("complex64", None), ("int32", [-1, -1]), ("int32", [0]), ("int32", 3)])
def test_a_bad_schema_column_is_refused(kind, shape):
    with pytest.raises((ValueError, TypeError), match="Schema: .*'x'"):
        ds.Schema().add_column("x", kind, shape)


def test_byte_strings_of_a_feature_survive_a_batch(tmp_path):
    path = write_tfrecord(tmp_path / "a.tfrecord", [{"t": [b"a", b"bc\0"]}, {"t": [b"d", b""]}])
    (tmp_path / "a.gz").write_bytes(gzip.compress(path.read_bytes()))
    [(batch,)] = ds.TFRecordDataset(tmp_path / "a.gz", compression_type="GZIP").batch(2)
    assert batch.tolist() == [[b"a", b"bc\0"], [b"d", b""]]


def test_hugging_faces_class_names_reach_the_dataset(shared):
    pytest.importorskip("pyarrow")
    dataset = ds.ParquetDataset(shared / "parquet")
    assert dataset.num_classes() == 10 and dataset.class_names[:2] == ["airplane", "automobile"]


def test_pyarrow_is_imported_late_and_its_absence_gives_the_install_command():
    script = "import sys; sys.modules.update(pyarrow=None, fsspec=None); import gpuloader as d; d.ParquetDataset('a')"
    errors = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=FIXTURES.parents[2]
    ).stderr
    assert errors.endswith('ImportError: Reading Parquet files needs PyArrow: pip install ".[parquet]"\n')


def test_the_columns_of_a_json_object_come_sorted_and_those_of_a_list_as_listed(tmp_path):
    """As in MindSpore 2.10."""
    write_tfrecord(tmp_path / "a.tfrecord", [{"label": [1], "image": [99], "Z": [5]}])
    as_object = {name: {"type": "int64", "shape": []} for name in ("label", "image", "Z")}
    as_list = [{"name": name, **column} for name, column in as_object.items()]

    def row(columns, **options):
        (tmp_path / "schema.json").write_text(json.dumps({"columns": columns}))
        [values] = ds.TFRecordDataset(tmp_path / "a.tfrecord", tmp_path / "schema.json", **options)
        return list(map(int, values))

    assert row(as_list) == row(json.loads(ds.Schema(tmp_path / "schema.json").to_json())["columns"]) == [1, 99, 5]
    assert row(as_object) == [5, 99, 1] and row(as_object, columns_list=["label", "image"]) == [1, 99]
    with pytest.raises(ValueError, match="Give column_names in place of the schema"):
        ds.GeneratorDataset([(1, 99, 5)], schema=tmp_path / "schema.json")
