"""`MindDataset`, on files that MindSpore wrote, against what MindSpore read from them."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import gpuloader as ds
from gpuloader import vision
from tests.sources.annotated import put, rows
from tests.sources.file_server import serving


def unpacked(folder):
    with tarfile.open(Path(__file__).parents[1] / "fixtures/mindrecord/files.tar.xz") as archive:
        for member in archive:
            put(folder / member.name, archive.extractfile(member).read())
    return folder


@pytest.fixture
def folder(tmp_path):
    return unpacked(tmp_path)


def labels(dataset):
    return [int(row["label"]) for row in rows(dataset)]


@pytest.mark.parametrize("name", ["images", "appended", "few", "many", "types", "tokens", "texts", "scalars"])
@pytest.mark.filterwarnings("ignore:There is no sample in .*few")
def test_rows_equal_mindspores(folder, name):
    for database in folder.glob("*.db"):
        database.unlink()
    found = rows(ds.MindDataset(max(folder.glob(f"{name}.mindrecord*"))))
    for row, expected in zip(found, json.loads((folder / f"{name}.json").read_text()), strict=True):
        assert list(row) == list(expected)
        for value, wanted in zip(row.values(), expected.values(), strict=True):
            assert value.dtype.name.startswith(wanted["dtype"]) and list(value.shape) == wanted["shape"]
            assert value.tolist() == (list(bytes.fromhex(wanted["hex"])) if "hex" in wanted else wanted["values"])


def test_empty_arrays_are_empty(folder):
    found = rows(ds.MindDataset(folder / "gaps.mindrecord"))
    assert [row["ids"].tolist() for row in found] == [[], [0], [0, 1]] * 2
    assert [row["boxes"].shape for row in found] == [(0, 4), (1, 4)] * 3


def test_a_list_or_pattern_reads_just_those_shards(folder):
    whole, first, last = (
        labels(ds.MindDataset(folder / "images.mindrecord1")),
        folder / "images.mindrecord0",
        folder / "images.mindrecord2",
    )
    head, tail = labels(ds.MindDataset([first])), labels(ds.MindDataset(folder / "images.mindrecord[2]"))
    assert whole[: len(head)] == head and whole[-len(tail) :] == tail and len(head + tail) < len(whole) == 50
    assert labels(ds.MindDataset([last, first])) == tail + head
    assert labels(ds.MindDataset(folder / "images.mindrecord*")) == whole
    (folder / "own").mkdir()
    for path in folder.glob("images.mindrecord*"):
        path.rename(folder / "own" / path.name)
    assert labels(ds.MindDataset(folder / "own")) == whole


def test_images_decode_and_have_their_names(backend, folder):
    dataset = ds.MindDataset(folder / "images.mindrecord0", ["data", "label"], shuffle=True)
    [(pixels, found)] = dataset.map([vision.Decode(), vision.CenterCrop(4)]).batch(50)
    np.testing.assert_allclose(pixels.asnumpy()[:, 0, 0, 0], 5 * found.asnumpy(), atol=2)  # JPEG's rounding
    assert dataset.step.source.names(np.array([3, 0])) == ["3.jpg", "0.jpg"]


def test_shards_behind_a_url(folder):
    pytest.importorskip("aiohttp")
    with serving() as server:
        server.files = {path.name: path.read_bytes() for path in folder.glob("images.mindrecord?")}
        remote = rows(ds.MindDataset(f"{server.url}/images.mindrecord1?token=x"))
    np.testing.assert_equal(remote, rows(ds.MindDataset(folder / "images.mindrecord1")))


def test_padding_follows_the_rows(folder):
    sample = {"data": b"ab", "label": -1, "file_name": "none"}
    found = rows(ds.MindDataset(folder / "appended.mindrecord", list(sample), padded_sample=sample, num_padded=4))
    assert [int(row["label"]) for row in found] == [*range(20), -1, -1, -1, -1]
    assert (
        found[-1]["data"].tobytes() == b"ab" and found[-1]["file_name"] == "none" and found[19]["file_name"] == "19.jpg"
    )
    with pytest.raises(ValueError, match="needs a value for 'data'"):
        ds.MindDataset(folder / "appended.mindrecord", padded_sample={"label": 0}, num_padded=1)


def test_wrong_missing_and_cut_files_are_named(folder):
    first, second = folder / "images.mindrecord0", folder / "images.mindrecord1"
    for given, message in [
        (folder / "types.mindrecord.db", "no MindRecord file"),
        (put(folder / "empty", b""), "no MindRecord file"),
        ([first, folder / "types.mindrecord"], "types.mindrecord has another schema"),
        (put(folder / "renamed", first.read_bytes()), "has been renamed"),
    ]:
        with pytest.raises(ds.DataError, match=message):
            ds.MindDataset(given)
    with pytest.raises(ValueError, match="columns_list names 'image'"):
        ds.MindDataset(first, ["image"])
    put(second, second.read_bytes()[:-1])
    with pytest.raises(ds.DataError, match="mindrecord1 is cut short"):
        ds.MindDataset(first)
    second.unlink()
    with pytest.raises(ValueError, match="mindrecord1 does not exist"):
        ds.MindDataset(first)


def test_a_wrong_length_anywhere_is_an_error_that_names_the_file(folder):
    path, refused = folder / "types.mindrecord", 0
    whole = path.read_bytes()
    for at in [*range(1 << 14, (1 << 14) + 120), *range(3 << 14, (3 << 14) + 12)]:  # the first blob and its scalars
        try:
            assert len(rows(ds.MindDataset(put(path, whole[:at] + b"\xfe" + whole[at + 1 :])))) == 6
        except ds.DataError as error:
            refused += 1
            assert str(path) in str(error)
    assert refused > 50
