"""Each source names its rows by their files or keys."""

import gzip
import json

import numpy as np
import pytest

import gpuloader as ds
from tests.records import image_record, tar_bytes, write_recordio
from tests.sources.reading import write_tree


def source_of(dataset):
    return next(dataset.step.upstream()).source


def names(dataset, *rows):
    return source_of(dataset).names(np.array(rows))


def test_rows_without_files_go_by_their_numbers():
    assert names(ds.NumpySlicesDataset([5, 6, 7]), 2, 0) == ["2", "0"]
    assert names(ds.GeneratorDataset(lambda: iter([5, 6, 7]), ["x"]), 1) == ["1"]


def test_files_go_by_their_paths_from_the_root_or_as_listed(tmp_path):
    write_tree(tmp_path / "pets", ["cat/1.jpg", "cat/in/2.jpg", "dog/1.jpg"])
    assert names(ds.ImageFolderDataset(tmp_path / "pets"), 2, 1, 0) == ["dog/1.jpg", "cat/in/2.jpg", "cat/1.jpg"]
    lines = [
        {"source": f"pets/{name}/1.jpg", "usage": "train", "annotation": {"type": kind, "name": name}}
        for kind in ["modelarts/image_classification"]
        for name in ("cat", "dog")
    ]
    (tmp_path / "m").write_text("\n".join(map(json.dumps, lines)))
    assert names(ds.ManifestDataset(tmp_path / "m", class_indexing={"dog": 0}), 0) == ["pets/dog/1.jpg"]


def test_recordio_gives_the_keys_of_its_idx_file(tmp_path):
    records = [image_record(1, b"x", key=99)] * 2
    write_recordio(tmp_path / "a.rec", records, keys=[70, 30])
    write_recordio(tmp_path / "b.rec", records, idx=False)
    for kind in (ds.ImageRecordDataset, ds.RecordFileDataset):
        assert names(kind(tmp_path), 0, 1, 2, 3) == ["70", "30", "2", "3"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_tar_shards_give_their_keys(tmp_path, pack):
    for shard in "ab":
        members = [(f"{shard}/{key}.bin", bytes(1 << 20)) for key in range(6)]  # more than one window
        (tmp_path / f"{shard}.tar").write_bytes(pack(tar_bytes(members)))
    dataset = ds.WebDataset(tmp_path)
    assert len(list(dataset)) == len(list(dataset)) == 12
    assert sorted(names(dataset, *range(12))) == [f"{shard}/{key}" for shard in "ab" for key in range(6)]


def test_parquet_gives_the_paths_that_hugging_face_stored(tmp_path):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    images = [{"bytes": b"x", "path": path} for path in ("a.jpg", None, "c.jpg", "d.jpg", "e.jpg")]
    pq.write_table(pa.table({"image": images}), tmp_path / "a.parquet", row_group_size=2)
    assert names(ds.ParquetDataset(tmp_path), 4, 0, 1, 3) == ["e.jpg", "a.jpg", "1", "d.jpg"]
