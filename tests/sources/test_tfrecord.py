import csv
import gzip
import struct
import zlib

import numpy as np
import pytest

from gpuloader.core.errors import BadRows, DamagedSampleError, DataError
from gpuloader.formats.crc32c import crc32c
from gpuloader.sources.records.features import Field
from gpuloader.sources.records.tfrecord import TFRecordSource, TFRecordStream
from gpuloader.storage import scanning
from gpuloader.storage.spans import LocalFiles
from tests import records
from tests.records import as_bytes, example, read, read_stream, tfrecord_bytes, tfrecord_record, write_tfrecord


def indexed(*paths, schema=None, columns=None):
    return TFRecordSource(LocalFiles(list(map(str, paths))), schema, columns)


def stream(*paths):
    return TFRecordStream(LocalFiles(list(map(str, paths))))


def lists(rows):
    return [row if isinstance(row, str) else row.tolist() for row in rows]


def test_crc32c_equals_the_published_check_value_and_a_bytewise_reference():
    assert crc32c(np.frombuffer(bytearray(b"123456789"), np.uint8)) == 0xE3069283
    data = np.random.default_rng(0).integers(256, size=80, dtype=np.uint8)
    for start in range(9):
        for end in range(start, 80, 3):
            assert crc32c(data[start:end]) == records.crc32c(data[start:end].tobytes())


@pytest.mark.parametrize("packed", [True, False])
def test_without_a_schema_columns_are_sorted_and_as_stored(tmp_path, packed):
    numbers = [0, -1, 300, 2**63 - 1, -(2**63)]
    examples = [{"z": [b"ab\0"], "ints": numbers, "f": [0.5]}, {"f": [-2.0, 1e10], "ints": [], "z": [b""]}]
    rows = read(indexed(write_tfrecord(tmp_path / "a.tfrecord", examples, packed)))
    assert {name: rows[name][0].dtype.name for name in rows} == {"f": "float32", "ints": "int64", "z": "uint8"}
    assert list(rows) == ["f", "ints", "z"] and as_bytes(rows["z"]) == [b"ab\0", b""]
    assert lists(rows["ints"]) == [numbers, []] and lists(rows["f"]) == [[0.5], [-2.0, 1e10]]


def test_several_byte_strings_are_kept_apart_and_unpadded(tmp_path):
    path = write_tfrecord(tmp_path / "a.tfrecord", [{"t": [b"a", b"bcd\0"]}, {"t": [b"e"]}, {"t": []}])
    assert lists(read(indexed(path))["t"]) == [[b"a", b"bcd\0"], [b"e"], []]
    assert lists(read(indexed(path, schema=[Field("t", "string", (-1,))]))["t"]) == [["a", "bcd\0"], ["e"], []]
    with pytest.raises(BadRows, match="several byte strings"):
        read(indexed(path, schema=[Field("t", "uint8", (-1,))]))


def test_a_schema_sets_order_type_and_shape(tmp_path):
    features = {
        "label": [7],
        "boxes": [0.5] * 8,
        "name": ["猫".encode()],
        "pixels": [b"abcdef"],
        "rows": [b"ab", b"cd"],
    }
    schema = [Field("name", "string", ()), Field("label", "int32", ()), Field("boxes", "float64", (-1, 4))]
    schema += [Field("pixels", "int8", (2, 3)), Field("rows", "uint8", (-1, 2))]
    path = write_tfrecord(tmp_path / "a.tfrecord", [features | {"other": [1]}])
    rows = {name: column[0] for name, column in read(indexed(path, schema=schema)).items()}
    assert list(rows) == ["name", "label", "boxes", "pixels", "rows"] and rows.pop("name") == "猫"
    found = [(row.dtype.name, row.shape) for row in rows.values()]
    assert found == [("int32", ()), ("float64", (2, 4)), ("int8", (2, 3)), ("uint8", (2, 2))]
    assert rows["label"] == 7 and rows["pixels"].tobytes() == b"abcdef" and rows["rows"].tobytes() == b"abcd"
    assert indexed(path, schema=schema, columns=["label", "name"]).columns == ("label", "name")


@pytest.mark.parametrize(
    "good, bad, field, reason",
    [
        ([1], [256], Field("x", "uint8", ()), "a value that uint8 cannot hold"),
        ([1], [2**24 + 1], Field("x", "float32", ()), "a value that float32 cannot hold"),
        ([1], [1, 2], Field("x", "int64", ()), r"does not fit the shape \[\]"),
        ([1, 2], [1, 2, 3], Field("x", "int64", (-1, 2)), "does not fit the shape"),
        ([b"a"], [b"\xff"], Field("x", "string", ()), "not UTF-8"),
    ],
)
def test_a_value_that_does_not_fit_the_schema_is_an_error_and_never_changed(tmp_path, good, bad, field, reason):
    source = indexed(write_tfrecord(tmp_path / "a.tfrecord", [{"x": good}, {"x": bad}, {"x": good}]), schema=[field])
    with pytest.raises(BadRows, match=reason) as caught:
        read(source)
    assert list(caught.value.reasons) == [1] and not caught.value.damaged


def test_names_and_types_that_the_file_lacks_are_refused_at_once(tmp_path):
    path = write_tfrecord(tmp_path / "a.tfrecord", [{"x": [0.5], "y": [1]}])
    with pytest.raises(ValueError, match="has no feature 'z'. It has x, y"):
        indexed(path, columns=["z"])
    with pytest.raises(ValueError, match="'x' of .*a.tfrecord holds floats, not int32"):
        indexed(path, schema=[Field("x", "int32", ())])
    with pytest.raises(ValueError, match="names 'y', but the schema has only x"):
        indexed(path, schema=[Field("x")], columns=["y"])


def test_a_feature_that_few_records_have_is_reported(tmp_path):
    path = write_tfrecord(tmp_path / "a.tfrecord", [{"x": [1], "rare": [1]}, {"x": [2]}, {"x": [3]}])
    with pytest.warns(UserWarning, match="left out: rare"):
        assert indexed(path).columns == ("x",)


def test_the_last_of_two_entries_of_one_name_counts_as_in_any_protobuf_map(tmp_path):
    (tmp_path / "a.tfrecord").write_bytes(tfrecord_record(example({"x": [1], "y": [2]}) + example({"x": [3, 4]})))
    assert {name: lists(rows) for name, rows in read(indexed(tmp_path / "a.tfrecord")).items()} == {
        "x": [[3, 4]],
        "y": [[2]],
    }


BAD_RECORDS = {
    "fails its checksum": tfrecord_record(example({"x": [5]})).replace(b"\x01\x05", b"\x01\x06"),
    "not a tf.train.Example": tfrecord_record(b"\xff\xd8 a JPEG"),
    "no feature 'x'": tfrecord_record(example({})),
    "does not hold integers": tfrecord_record(example({"x": [0.5]})),
}


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("reason", BAD_RECORDS)
def test_a_bad_record_is_named_and_costs_no_other(tmp_path, reason, place):
    parts = [tfrecord_bytes([{"x": [value]}]) for value in (1, 2)]
    parts.insert(place, BAD_RECORDS[reason])
    (tmp_path / "a.tfrecord").write_bytes(b"".join(parts))
    source = indexed(tmp_path / "a.tfrecord")
    with pytest.raises(BadRows, match=reason) as caught:
        read(source)
    assert caught.value.damaged and list(caught.value.reasons) == [place]
    assert source.describe(place) == f"record {place} of {tmp_path}/a.tfrecord"

    (tmp_path / "a.gz").write_bytes(gzip.compress(b"".join(parts)))
    chunks = stream(tmp_path / "a.gz").chunks(0)
    before = [next(chunks) for _ in range(place)]
    with pytest.raises(DamagedSampleError, match=f"record {place} of .*a.gz: .*{reason}"):
        next(chunks)
    assert [row for chunk in [*before, *chunks] for row in lists(chunk["x"].rows())] == [[1], [2]]


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: data + b"\1", "cut short"),
        (lambda data: b"\1" + data[1:], "length fails its checksum"),
        (lambda data: records.with_checksum(struct.pack("<Q", 2**64 - 1)), "limit"),
        (lambda data: b"", "no sample"),
        (lambda data: tfrecord_record(b"\xff"), "not a tf.train.Example"),
        (gzip.compress, "pass compression_type"),
        (zlib.compress, "pass compression_type"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, damage, message):
    (tmp_path / "a.tfrecord").write_bytes(damage(tfrecord_bytes([{"x": [1]}] * 3)))
    with pytest.raises(DataError, match=message) as caught:
        indexed(tmp_path / "a.tfrecord")
    assert "a.tfrecord" in str(caught.value)


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_compressed_files_are_streams_of_the_same_rows(tmp_path, monkeypatch, compress):
    monkeypatch.setattr(scanning, "_UNPACKED_WINDOW_BYTES", 100)
    payloads = [bytes([size]) * size for size in range(0, 250, 7)]
    (tmp_path / "a").write_bytes(compress(tfrecord_bytes({"x": [payload]} for payload in payloads)))
    assert as_bytes(read_stream(stream(tmp_path / "a", tmp_path / "a"))["x"]) == payloads * 2


def test_a_failed_copy_among_compressed_files_is_named(tmp_path):
    (tmp_path / "a").write_bytes(gzip.compress(tfrecord_bytes([{"x": [1]}])))
    (tmp_path / "empty").touch()
    (tmp_path / "zeros").write_bytes(bytes(500))
    with pytest.warns(UserWarning, match="no sample in .*empty. Check for a failed copy"):
        assert lists(read_stream(stream(tmp_path / "a", tmp_path / "empty"))["x"]) == [[1]]
    with pytest.raises(DataError, match="zeros cannot be unpacked"):
        read_stream(stream(tmp_path / "a", tmp_path / "zeros"))


def test_a_plain_file_read_as_compressed_is_named(tmp_path):
    with pytest.raises(DataError, match="a.tfrecord cannot be unpacked"):
        stream(write_tfrecord(tmp_path / "a.tfrecord", [{"x": [1]}]))


def test_the_boxes_that_tensorflow_wrote_equal_their_csv(shared):
    rows, found = read(indexed(shared / "tfrecord" / "test.record")), []
    for at, name in enumerate(as_bytes(rows["image/filename"])):
        width, height = rows["image/width"][at].item(), rows["image/height"][at].item()
        sides = {"xmin": width, "ymin": height, "xmax": width, "ymax": height}
        boxes = np.stack([rows[f"image/object/bbox/{edge}"][at] * side for edge, side in sides.items()], axis=1)
        found += [[name.decode(), *map(str, [width, height, *box])] for box in boxes.round().astype(int).tolist()]
        assert rows["image/encoded"][at][:2].tobytes() == b"\xff\xd8"
    with open(shared / "tfrecord" / "test_labels.csv") as file:
        expected = [line[:3] + line[4:] for line in csv.reader(file)][1:]
    assert len(rows["image/encoded"]) == 40 and sorted(found) == sorted(expected)
