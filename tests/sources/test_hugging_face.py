"""`HuggingFaceDataset` against what `datasets` itself gives, and hf:// paths against a hub on loopback."""

import hashlib
import io
import json
import os
import pickle
import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest

import gpuloader as ds
from gpuloader.sources.records import hugging_face
from tests.sources.annotated import photo, put, rows
from tests.sources.file_server import serving

datasets = pytest.importorskip("datasets")


def pets(folder, count=12, as_path=lambda row: False):
    files = [put(folder / f"{row}.jpg", photo(8, 8 + row)) for row in range(count)]
    features = {
        "image": datasets.Image(),
        "label": datasets.ClassLabel(names=["cat", "dog", "eel"]),
        "text": datasets.Value("string"),
        "tokens": datasets.List(datasets.Value("int32")),
        "words": datasets.List(datasets.Value("string")),
        "objects": {"bbox": datasets.List(datasets.List(datasets.Value("float32"), length=4))},
    }
    columns = {
        "image": [
            str(file) if as_path(row) else {"bytes": file.read_bytes(), "path": file.name}
            for row, file in enumerate(files)
        ],
        "label": [row % 3 for row in range(count)],
        "text": ["é" * row for row in range(count)],
        "tokens": [list(range(row % 4)) for row in range(count)],
        "words": [["a", "bc"][: row % 3] for row in range(count)],
        "objects": [{"bbox": [[row, 0, 1, 2]] * (row % 2 + 1)} for row in range(count)],
    }
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


@pytest.mark.parametrize("piece_bytes", [0, 1 << 24])
@pytest.mark.parametrize(
    "as_path", [lambda row: False, lambda row: True, lambda row: row % 2], ids=["bytes", "paths", "both"]
)
def test_rows_are_the_datasets_own_after_select_shuffle_and_filter(tmp_path, monkeypatch, as_path, piece_bytes):
    monkeypatch.setattr(hugging_face, "_PIECE_BYTES", piece_bytes)
    whole = pets(tmp_path, as_path=as_path)
    joined = datasets.concatenate_datasets([whole.select(range(5, 12)), whole.select(range(5))])
    for given in (whole, joined, joined.shuffle(seed=1).filter(lambda row: row["label"] != 1).select([5, 0, 0, 3])):
        dataset = ds.HuggingFaceDataset(given)
        assert dataset.class_names == ["cat", "dog", "eel"]
        for row, expected in zip(rows(pickle.loads(pickle.dumps(dataset))), given, strict=True):
            assert row.pop("image").tobytes() == photo(8, expected.pop("image").width)
            expected["objects.bbox"] = expected.pop("objects")["bbox"]
            assert {name: value.tolist() for name, value in row.items()} == expected


def test_a_saved_dataset_is_read_where_it_is_mapped(tmp_path, monkeypatch):
    import pyarrow as pa

    monkeypatch.setattr(hugging_face, "_PIECE_BYTES", 0)
    datasets.Dataset.from_dict({"image": [bytes(1 << 16)] * 64}).save_to_disk(tmp_path / "saved", num_shards=2)
    given, before = datasets.load_from_disk(tmp_path / "saved"), pa.total_allocated_bytes()
    dataset = ds.HuggingFaceDataset(given)
    assert pa.total_allocated_bytes() - before < 1 << 16 and rows(dataset)[63]["image"].shape == (1 << 16,)


def test_names_columns_and_fingerprints(tmp_path):
    whole = pets(tmp_path)
    source = ds.HuggingFaceDataset(whole.select([4, 2])).step.source
    assert source.names(np.array([1, 0])) == ["2.jpg", "4.jpg"]
    assert source.fingerprint() == ds.HuggingFaceDataset(pets(tmp_path).select([4, 2])).step.source.fingerprint()
    assert source.fingerprint() != ds.HuggingFaceDataset(whole.select([2, 4])).step.source.fingerprint()
    assert ds.HuggingFaceDataset(whole.with_format("numpy", ["label"])).get_col_names() == ["label"]
    assert ds.HuggingFaceDataset(whole, ["objects", "image"]).get_col_names() == ["objects.bbox", "image"]


def test_nulls_and_missing_files_are_damaged_samples(tmp_path):
    given = datasets.Dataset.from_dict({"n": [1, None, 3]})
    with pytest.raises(ds.DamagedSampleError, match="row 1 of Hugging Face dataset: its 'n' is null"):
        rows(ds.HuggingFaceDataset(given))
    assert [int(row["n"]) for row in rows(ds.HuggingFaceDataset(given, fill_nulls={"n": 0}))] == [1, 0, 3]
    dataset = ds.HuggingFaceDataset(pets(tmp_path, as_path=lambda row: row % 2))
    (tmp_path / "3.jpg").unlink()
    with pytest.raises(ds.DamagedSampleError, match=r"3.jpg \(row 3 .*the file is missing"):
        rows(dataset)


def test_fill_nulls_leaves_the_images_that_are_held_as_paths(tmp_path):
    images = [str(put(tmp_path / "a.jpg", photo(8, 9))), None, {"bytes": photo(8, 10), "path": None}]
    given = datasets.Dataset.from_dict({"image": images}, datasets.Features(image=datasets.Image()))
    found = rows(ds.HuggingFaceDataset(given, fill_nulls={"image": b"blank"}))
    assert [row["image"].tobytes() for row in found] == [photo(8, 9), b"blank", photo(8, 10)]


def test_what_would_give_other_rows_is_refused(tmp_path):
    whole = pets(tmp_path)
    for given, message in [
        (datasets.DatasetDict(train=whole, test=whole), "splits train, test"),
        (whole.to_iterable_dataset(), "without streaming"),
        (whole.with_transform(dict), "has a transform"),
        (whole.select([]), "no rows"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            ds.HuggingFaceDataset(given)


class Hub(BaseHTTPRequestHandler):
    """The three requests with which a client fetches the files of me/pets."""

    commit = "a" * 40

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        path, files = unquote(urlsplit(self.path).path), self.server.files
        name = path.partition(f"/datasets/me/pets/resolve/{self.commit}/")[2]
        if path.startswith("/api/datasets/me/pets/tree/"):
            listed = [
                {"type": "file", "path": each, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
                for each, data in files.items()
            ]
            body = json.dumps(listed).encode()
        elif path.startswith("/api/datasets/me/pets"):
            body = json.dumps(
                {"id": "me/pets", "sha": self.commit, "siblings": [{"rfilename": each} for each in files]}
            ).encode()
        elif (body := files.get(name)) is None:
            return self.send_error(404)
        self.send_response(200)
        for header in {
            "Content-Length": len(body),
            "ETag": hashlib.sha1(body).hexdigest(),
            "X-Repo-Commit": self.commit,
        }.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.server.fetched += [name] * bool(name)
            self.wfile.write(body)

    do_HEAD = do_GET


_OPEN_EACH = """
import sys, gpuloader as ds
for url in sys.argv[1:]:
    try:
        print([int(n) for (n,) in ds.ParquetDataset(url)] if "data/" in url else len(ds.ImageListDataset(url)))
    except ValueError as error:
        print(repr(str(error)))
"""


def test_hub_paths_are_fetched_once_and_then_open_offline(tmp_path):
    def parquet(*numbers):
        datasets.Dataset.from_dict({"n": numbers}).to_parquet(file := io.BytesIO())
        return file.getvalue()

    def opened(*paths, **more):
        """In a new process, since the client reads its address on import. Any other host would go to the proxy."""
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.lower().endswith("_proxy") and not name.startswith("HF_")
        }
        kept |= {"HF_ENDPOINT": server.url, "all_proxy": server.url, "no_proxy": "127.0.0.1", "HF_HOME": str(tmp_path)}
        kept |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1", "GPULOADER_DEVICE": "cpu"}
        command = [sys.executable, "-c", _OPEN_EACH, *(f"hf://datasets/me/{path}" for path in paths)]
        return subprocess.run(command, env=kept | more, capture_output=True, text=True, check=True).stdout.splitlines()

    with serving() as server:
        server.RequestHandlerClass, server.fetched = Hub, []
        parts = {"train-0": (1, 2), "train-1": (3,), "test-0": (4,), "old/0": (5,), "train-deeper/0": (6,)}
        server.files = {f"data/{name}.parquet": parquet(*numbers) for name, numbers in parts.items()}
        server.files |= {"README.md": b"#", "cat/1.jpg": b"1"}
        train, braces = "pets/data/train-*.parquet", "pets@main/data/train-{0..1}.parquet"
        *found, missing = opened(train, braces, "pets/data/old", "pets/cat", "other/data/a.parquet")
        assert found == ["[1, 2, 3]", "[1, 2, 3]", "[5]", "1"] and "me/other/data/a.parquet could not be" in missing
        assert sorted(server.fetched) == [
            "cat/1.jpg",
            *(f"data/{name}.parquet" for name in ("old/0", "train-0", "train-1")),
        ]
        whole, partial = opened(train, "pets/data/t*.parquet", HF_HUB_OFFLINE="1")
        assert whole == "[1, 2, 3]" and "incomplete" in partial and len(server.fetched) == 4
