import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

from gpuloader.core.errors import BadRows, DataError
from gpuloader.core.settings import settings
from gpuloader.sources.records.recordio import ImageRecordSource, RecordFileSource
from gpuloader.storage.spans import LocalFiles
from tests.records import RECORDIO_MAGIC, as_bytes, image_record, read, write_recordio

FIXTURES = Path(__file__).parents[1] / "fixtures" / "recordio"
CASES = json.loads((FIXTURES / "expected.json").read_text())["files"]
EXPECTED = dict(np.load(FIXTURES / "expected.npz"))


def raw(*paths):
    return RecordFileSource(LocalFiles(list(map(str, paths))))


def images(*paths):
    return ImageRecordSource(LocalFiles(list(map(str, paths))))


@pytest.fixture(params=["with idx", "without idx"])
def folder(request, tmp_path):
    if request.param == "with idx":
        return FIXTURES
    for path in FIXTURES.glob("*.rec"):
        shutil.copy(path, tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", CASES)
def test_records_equal_those_that_mxnet_read(folder, name):
    expected = [EXPECTED[record["bytes"]].tobytes() for record in CASES[name]["records"]]
    source = raw(folder / f"{name}.rec")
    assert as_bytes(read(source)["data"]) == expected
    rows = [*range(len(expected))][::-1] + [1, 1, 2, 2]
    assert as_bytes(read(source, rows)["data"]) == [expected[row] for row in rows]


@pytest.mark.parametrize("name", [name for name in CASES if "raw" not in name])
def test_images_and_labels_equal_those_that_mxnet_read(folder, name):
    records = [record for record in CASES[name]["records"] if "rgb" in record]
    rows = read(images(folder / f"{name}.rec"))
    assert as_bytes(rows["image"]) == [EXPECTED[each["bytes"]][each["payload_offset"] :].tobytes() for each in records]
    labels = [np.ravel(each["label"])[0] if "insightface" in name else each["label"] for each in records]
    assert [label.tolist() for label in rows["label"]] == labels
    assert {label.dtype for label in rows["label"]} == {np.dtype(np.float32)}


def test_only_whole_number_labels_are_called_class_numbers():
    classes = {name for name in CASES if "raw" not in name and images(FIXTURES / f"{name}.rec").label_columns}
    assert classes == {"png_scalar", "multipart_jpeg", "insightface", "insightface_paired_labels"}
    assert images(FIXTURES / "png_scalar.rec").read_column("label").host.tolist() == [6, 3, 3, 4, 3]
    assert images(FIXTURES / "vector_labels.rec").read_column("label") is None


def test_labels_too_large_for_float32_are_reported(tmp_path):
    path = write_recordio(tmp_path / "a.rec", [image_record(2**24 + 3, b"x")])
    with pytest.warns(UserWarning, match="a.rec has labels above 16,777,216"):
        assert images(path).label_columns == ()


def test_scalar_and_vector_labels_in_one_file_keep_their_shapes(tmp_path):
    path = write_recordio(tmp_path / "a.rec", [image_record(label, b"x") for label in (3, [4], [5, 6])])
    assert [label.tolist() for label in read(images(path))["label"]] == [3, [4], [5, 6]]


def test_an_empty_first_image_among_pairs_of_labels_is_no_insightface_header(tmp_path):
    records = [image_record([2, 7], b"" if key == 0 else b"x", key) for key in range(6)]
    rows = read(images(write_recordio(tmp_path / "a.rec", records)))
    assert [label.tolist() for label in rows["label"]] == [[2, 7]] * 6


def test_insightface_keys_past_the_precision_of_float32_lose_no_image(tmp_path):
    end = 2**24 + 1  # stored as 2**24, the key of the last image
    keys = [0, end - 2, end - 1, end]
    records = [([end, end + 1], b""), (0, b"a"), (0, b"b"), ([1, end], b"")]
    path = write_recordio(tmp_path / "a.rec", [image_record(*record) for record in records], keys)
    assert as_bytes(read(images(path))["image"]) == [b"a", b"b"]


def test_rows_follow_the_lines_of_the_idx_file_and_an_edit_of_it_is_seen(tmp_path):
    path = write_recordio(tmp_path / "a.rec", [b"zero", b"one_", b"two_"])
    assert as_bytes(read(raw(path))["data"]) == [b"zero", b"one_", b"two_"]
    path.with_suffix(".idx").write_bytes(b"5\t24\r\n\r\n9\t0\r1\t12")
    assert as_bytes(read(raw(path))["data"]) == [b"two_", b"zero", b"one_"]
    path.with_suffix(".idx").write_text("5\t24\n")
    with pytest.warns(UserWarning, match="a.idx leaves out 2 of the records"):
        assert as_bytes(read(raw(path))["data"]) == [b"two_"]


@pytest.mark.parametrize("text", ["", "0\t4\n", "0\t999\n", "0\t-1\n", "0\n1\n", "0\tx\n", "0 0 0\n", "0\t" + "9" * 30])
def test_a_wrong_idx_file_is_named(tmp_path, text):
    path = write_recordio(tmp_path / "a.rec", [b"zero", b"one_"])
    path.with_suffix(".idx").write_text(text)
    with pytest.raises(DataError, match=r"a\.idx .*remove it"):
        raw(path)


@pytest.mark.parametrize("size", range(24))
def test_a_file_cut_anywhere_is_named(tmp_path, size):
    path = write_recordio(tmp_path / "a.rec", [b"zero", b"one"])
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(DataError, match=r"a\.rec.*cut short"):
        raw(path)


@pytest.mark.parametrize(
    "data, message",
    [
        (b"", "no sample in .*a.rec"),
        (b"\xff\xd8\xff\xe0 a JPEG file", "a.rec, at byte 0: RecordIO's magic number is missing"),
        (RECORDIO_MAGIC + struct.pack("<I", 3 << 29), "a.rec, at byte 0: the parts of a record are out of order"),
    ],
)
def test_other_files_are_refused(tmp_path, data, message):
    (tmp_path / "a.rec").write_bytes(data)
    with pytest.raises(DataError, match=message):
        raw(tmp_path / "a.rec")


def test_records_without_image_headers_point_to_the_other_class():
    with pytest.raises(DataError, match="raw.rec have no image header.*RecordFileDataset"):
        images(FIXTURES / "raw.rec")


def test_one_short_record_is_a_damaged_sample_with_its_file_and_number(tmp_path):
    first = write_recordio(tmp_path / "a.rec", [image_record(1, b"x")] * 2)
    second = write_recordio(tmp_path / "b.rec", [image_record(1, b"x"), b"short", image_record(1, b"x")])
    source = images(first, second)
    with pytest.raises(BadRows, match="shorter than its image header") as caught:
        read(source)
    assert caught.value.damaged and list(caught.value.reasons) == [3]
    assert source.describe(3) == f"record 1 of {second}"
    assert as_bytes(read(source, [0, 4])["image"]) == [b"x", b"x"]


def test_the_record_limit_holds_when_indexing_and_with_a_saved_index(tmp_path):
    path = write_recordio(tmp_path / "a.rec", [b"small", bytes(5000)])
    source = raw(path)
    settings.max_record_bytes = 1000
    with pytest.raises(BadRows, match="limit of 1,000 bytes") as caught:
        source.read(np.arange(2), lambda size: pytest.fail("memory was allocated"))
    assert list(caught.value.reasons) == [1]
    with pytest.raises(DataError, match="b.rec, at byte 16: .*set_max_record_bytes"):
        raw(shutil.copy(path, tmp_path / "b.rec"))


def test_records_of_any_size_cross_the_windows_of_a_scan(tmp_path, monkeypatch):
    monkeypatch.setattr(LocalFiles, "window_bytes", 50)
    rng = np.random.default_rng(0)
    words = [RECORDIO_MAGIC, b"abcd", b"\0\0\0\0", b"x"]
    records = [b"".join(words[at] for at in rng.integers(4, size=rng.integers(90))) for _ in range(200)]
    assert as_bytes(read(raw(write_recordio(tmp_path / "a.rec", records, idx=False)))["data"]) == records


def test_an_empty_file_among_others_is_reported(tmp_path):
    (tmp_path / "b.rec").touch()
    with pytest.warns(UserWarning, match="no sample in .*b.rec"):
        source = raw(tmp_path / "b.rec", write_recordio(tmp_path / "a.rec", [b"x"]))
    assert as_bytes(read(source)["data"]) == [b"x"] and source.describe(0) == f"record 0 of {tmp_path}/a.rec"
