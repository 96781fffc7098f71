"""Each row's name, wherever in the chain it is asked for."""

import gzip

import numpy as np
import pytest
from PIL import Image

import gpuloader as ds
from gpuloader import vision
from gpuloader.sources.folder import FolderSource
from tests import records
from tests.pipeline.helpers import column, flat, image_folder, numbers, plain

CHAINS = {
    "source": lambda data: data.with_names(),
    "shuffle and shard": lambda data: data.shuffle(5).shard(2, 1).with_names(),
    "split": lambda data: data.split([0.5, 0.5])[1].with_names(),
    "after a cache": lambda data: data.cache().with_names(),
    "under a cache": lambda data: data.with_names().cache(),
    "filter and repeat": lambda data: data.filter(lambda label: label, "label").repeat(2).with_names(),
    "before a filter": lambda data: data.with_names().filter(lambda name: "3" not in str(name), "name"),
    "rename": lambda data: data.rename("label", "name").with_names("file").project(["image", "name", "file"]),
    "before a zip": lambda data: data.with_names().zip(numbers(99)),
}


@pytest.mark.parametrize("chain", CHAINS)
def test_a_name_is_that_of_the_file_whose_pixels_the_row_has(chain, backend, tmp_path):
    image_folder(tmp_path, 12)
    data = CHAINS[chain](ds.ImageFolderDataset(tmp_path, decode=True)).batch(5)
    for _ in range(2):
        rows = [row for batch in data for row in zip(plain(batch[0]), batch[2].tolist(), strict=True)]
        assert len(rows) >= 6 and all(image == np.array(Image.open(tmp_path / name)).tolist() for image, name in rows)


@pytest.mark.parametrize("join", [ds.mix, lambda parts: parts[0] + parts[1]], ids=["mix", "concat"])
def test_rows_of_several_sources_are_named_by_their_own(join, tmp_path):
    records.write_tar(tmp_path / "a.tar", [(f"key{n}.cls", b"%d" % (n + 50)) for n in range(4)])
    data = join([ds.WebDataset(tmp_path), numbers(4, name="cls")]).shuffle(8).with_names().batch(8)
    [(labels, names)] = data
    wanted = {n: str(n) for n in range(4)} | {n + 50: f"key{n}" for n in range(4)}
    assert dict(zip(plain(labels), names.tolist(), strict=True)) == wanted


@pytest.mark.parametrize("level", [False, True, ds.Shuffle.FILES, ds.Shuffle.INFILE])
def test_compressed_files_name_their_rows_alike_in_every_pass(level, tmp_path):
    files = {f"{file}": range(100 * file, 100 * file + size) for file, size in enumerate([3, 7, 1, 5])}
    for name, rows in files.items():
        tar = records.tar_bytes([(f"key{row}.cls", b"%d" % row) for row in rows])
        (tmp_path / f"{name}.tgz").write_bytes(gzip.compress(tar))
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(records.tfrecord_bytes([{"id": [row]} for row in rows])))
    tars = ds.WebDataset(sorted(tmp_path.glob("*.tgz")), shuffle=level)
    examples = ds.TFRecordDataset(sorted(tmp_path.glob("*.gz")), shuffle=level, compression_type="GZIP")
    for data, name_of in [(tars, "key{}".format), (examples, lambda row: f"{row // 100}.gz:{row % 100}")]:
        pairs = sorted((row.item(), str(name)) for row, name in data.repeat(3).shuffle(40).with_names())
        assert pairs == [(row, name_of(row)) for row in sorted(flat(files.values()) * 3)]


def test_names_and_files_are_fetched_only_when_they_are_wanted(tmp_path, monkeypatch):
    paths = image_folder(tmp_path, 6)
    data = ds.ImageFolderDataset(tmp_path, shuffle=False).with_names().map(vision.Decode())
    with monkeypatch.context() as patch:
        patch.setattr(FolderSource, "names", None)
        assert column(data.project("label")) == [0, 0, 0, 1, 1, 1]
    monkeypatch.setattr(FolderSource, "read", None)
    assert column(data.project("name")) == [str(path.relative_to(tmp_path)) for path in paths]


def test_names_stay_with_their_rows_past_a_damaged_one(tmp_path):
    paths = image_folder(tmp_path, 6)
    paths[1].write_bytes(b"no image")
    data = ds.ImageFolderDataset(tmp_path, shuffle=False, decode=True).with_names().batch(6)
    [(_, _, names)] = ds.Loader(data, on_error="skip")
    assert names.tolist() == [str(path.relative_to(tmp_path)) for path in paths if path != paths[1]]


def test_names_can_be_added_to_a_run_that_resumes():
    loader = ds.Loader(numbers(20, shuffle=True).batch(4))
    batches = iter(loader)
    next(batches)
    resumed = ds.Loader(numbers(20, shuffle=True).with_names().batch(4))
    resumed.load_state_dict(loader.state_dict())
    assert column(resumed, 1) == [list(map(str, batch)) for batch in column(batches)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: numbers(4).batch(2).with_names(), r"batch\(2\) puts several rows together"),
        (lambda: numbers(4).zip(numbers(4, name="y")).with_names(), r"zip\(\) puts several"),
        (lambda: numbers(4).mosaic(8).with_names(), r"mosaic\(\) puts several"),
        (lambda: numbers(4).with_names("x"), "'x' already exists"),
        (lambda: numbers(4).with_names(3), "must be a column name"),
    ],
)
def test_rows_that_have_no_one_name_are_refused(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
