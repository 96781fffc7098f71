import gzip
import io
import os
import pickle
import sys
import traceback

import numpy as np
import pytest

import gpuloader as ds
from gpuloader.storage import remote
from tests.records import (
    image_record,
    labelled_members,
    recordio_record,
    tar_bytes,
    tfrecord_bytes,
)
from tests.sources.file_server import serving

pytest.importorskip("fsspec")
pytest.importorskip("aiohttp")

PAYLOADS = [np.random.default_rng(row).bytes(500 + 37 * row) for row in range(40)]
EXPECTED = [(payload, row) for row, payload in enumerate(PAYLOADS)]


def parquet_bytes(rows):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    out = io.BytesIO()
    pq.write_table(pa.table({"image": [PAYLOADS[row] for row in rows], "label": list(rows)}), out, row_group_size=8)
    return out.getvalue()


def tar_of(rows):
    return tar_bytes(labelled_members([PAYLOADS[row] for row in rows], rows))


FORMATS = {
    "rec": (ds.ImageRecordDataset, lambda rows: b"".join(recordio_record(image_record(r, PAYLOADS[r])) for r in rows)),
    "tar": (ds.WebDataset, tar_of),
    "tgz": (ds.WebDataset, lambda rows: gzip.compress(tar_of(rows))),
    "tfrecord": (ds.TFRecordDataset, lambda rows: tfrecord_bytes({"image": [PAYLOADS[r]], "label": [r]} for r in rows)),
    "parquet": (ds.ParquetDataset, parquet_bytes),
}


def two_shards(suffix):
    return {f"{at}.{suffix}": FORMATS[suffix][1](range(20 * at, 20 * at + 20)) for at in range(2)}


def rows_of(dataset, **options):
    with ds.Loader(dataset, **options) as loader:
        return [(image.tobytes(), int(label.item())) for image, label in loader]


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(remote, "RETRY_SECONDS", (0,) * len(remote.RETRY_SECONDS))


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture(scope="module")
def s3():
    """fsspec's options for an S3 server on loopback that has the bucket `data`."""
    moto, s3fs = pytest.importorskip("moto.server"), pytest.importorskip("s3fs")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("NO_PROXY", "127.0.0.1")
        server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        options = {
            "key": "dummy",
            "secret": "dummy",
            "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        }
        s3fs.S3FileSystem(**options).mkdir("data")
        yield s3fs.S3FileSystem(**options), options
        server.stop()


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_format_reads_from_s3_by_a_glob(s3, suffix):
    system, options = s3
    system.pipe({f"data/set/{name}": data for name, data in (two_shards(suffix) | {f"._0.{suffix}": b"x"}).items()})
    assert rows_of(FORMATS[suffix][0](f"s3://data/set/*.{suffix}", storage_options=options)) == EXPECTED


def test_an_s3_object_that_is_missing_or_replaced_is_named(s3):
    system, options = s3
    with pytest.raises(ValueError, match="s3://data/absent.tar is missing"):
        ds.WebDataset("s3://data/absent.tar", storage_options=options)
    with pytest.raises(ValueError, match="no file matches"):
        ds.WebDataset("s3://data/absent/*.tar", storage_options=options)
    system.pipe("data/replaced.tar", tar_of([0, 1]))
    dataset = ds.WebDataset("s3://data/replaced.tar", storage_options=options)
    system.pipe("data/replaced.tar", tar_of([1, 0]))
    with pytest.raises(ds.DataError, match="s3://data/replaced.tar: the file was changed"):
        rows_of(dataset)
    assert rows_of(ds.WebDataset("s3://data/replaced.tar", storage_options=options)) == EXPECTED[1::-1]


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_server_that_fails_now_and_then_loses_nothing(server, monkeypatch, suffix):
    faults = {"GET": iter([503, "cut", None, "drop", "shift", None, 429, None] * 99), "HEAD": iter([500, None] * 999)}
    server.files, server.fault = two_shards(suffix), lambda method, count: next(faults[method])
    monkeypatch.setattr(remote, "RETRY_SECONDS", (0,) * 30)  # threads share the faults, so one may meet many in a row
    assert rows_of(FORMATS[suffix][0](f"{server.url}/{{0..1}}.{suffix}")) == EXPECTED


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_server_that_keeps_failing_is_named_without_secrets_and_is_not_skipped(server, suffix):
    server.files = two_shards(suffix)
    url = server.url.replace("//", "//me:SECRET@") + f"/0.{suffix}?X-Amz-Signature=SECRET"
    dataset = pickle.loads(pickle.dumps(FORMATS[suffix][0](url)))  # a copy has no blocks in memory
    assert "SECRET" not in repr(dataset)
    server.fault, before = lambda method, count: 500, len(server.requests)
    for attempt in lambda: rows_of(dataset, on_error="skip"), lambda: FORMATS[suffix][0](url):
        with pytest.raises(ds.DataError, match=f"{server.url}/0.{suffix} could not be read in 6 tries") as caught:
            attempt()
        assert not isinstance(caught.value, ds.DamagedSampleError)
        assert "SECRET" not in "".join(traceback.format_exception(caught.value))
    assert len(server.requests) - before < 200


def test_a_missing_file_is_not_asked_for_again(server):
    with pytest.raises(ValueError, match=r"a.tar is missing or forbidden \(HTTP 404\)"):
        ds.WebDataset(f"{server.url}/a.tar")
    assert len(server.requests) <= 2


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_server_that_ignores_ranges_is_not_misread(server, monkeypatch, suffix):
    server.files, server.honours_ranges = two_shards(suffix), False
    assert rows_of(FORMATS[suffix][0](f"{server.url}/{{0,1}}.{suffix}")) == EXPECTED
    monkeypatch.setattr(remote, "_UNRANGED_BYTES", 1000)
    with pytest.raises(ds.DataError, match=f"0.{suffix} cannot send parts of a file"):
        rows_of(FORMATS[suffix][0](f"{server.url}/0.{suffix}"))


@pytest.mark.parametrize("replacement", [[1, 0], []])
def test_a_file_replaced_or_cut_on_the_server_is_not_misread(server, replacement):
    build = FORMATS["rec"][1]
    server.files = {"a.rec": build([0, 1])}
    dataset = ds.ImageRecordDataset(f"{server.url}/a.rec")
    server.files = {"a.rec": build(replacement)}
    with pytest.raises(ds.DataError, match="a.rec: the file was changed"):
        rows_of(dataset)


def test_a_remote_idx_file_sets_the_order(server):
    data = FORMATS["rec"][1]([0])
    server.files = {"a.rec": data + FORMATS["rec"][1]([1]), "a.idx": b"1\t%d\n0\t0\n" % len(data)}
    dataset = ds.ImageRecordDataset(f"{server.url}/a.rec")
    assert rows_of(dataset) == rows_of(pickle.loads(pickle.dumps(dataset))) == EXPECTED[1::-1]


def test_files_that_differ_only_in_their_query_or_have_no_version_are_not_confused(server, tmp_path):
    server.files = {"get?id=1": tar_of([0, 1]), "get?id=2": tar_of([1, 0])}
    assert rows_of(ds.WebDataset(f"{server.url}/get?id={{1,2}}", disk_cache=tmp_path)) == [
        *EXPECTED[:2],
        *EXPECTED[1::-1],
    ]
    server.gives_etags = False
    for rows in [0, 1], [1, 0]:
        server.files = {"a.tar": tar_of(rows)}
        with pytest.warns(UserWarning, match="no ETag"):
            dataset = ds.WebDataset(f"{server.url}/a.tar", disk_cache=tmp_path)
        assert rows_of(dataset) == [EXPECTED[row] for row in rows]


def test_few_requests_index_a_shard_and_a_shuffled_epoch_fetches_each_byte_about_once(server):
    labels, rng = np.arange(20).repeat(100), np.random.default_rng(0)
    payloads = [rng.bytes(20_000) for _ in labels]
    data = server.files["a.rec"] = b"".join(map(recordio_record, map(image_record, labels, payloads)))
    dataset = ds.ImageRecordDataset(f"{server.url}/a.rec", shuffle=True, shuffle_window_mb=10)
    assert server.gets() <= 7
    server.sent_bytes = 0
    rows = rows_of(dataset)
    assert sorted(rows) == sorted(zip(payloads, labels.tolist(), strict=True))
    assert len({label for _, label in rows[:256]}) >= 10 and server.sent_bytes <= 1.2 * len(data)

    server.requests.clear()
    again = ds.ImageRecordDataset(f"{server.url}/a.rec")
    assert server.gets() == 1  # for the .idx file that is not there
    assert [label for _, label in rows_of(again)] == labels.tolist()


def test_project_leaves_the_other_columns_of_a_parquet_file_on_the_server(server):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rng, out = np.random.default_rng(0), io.BytesIO()
    table = pa.table({"image": [rng.bytes(40_000) for _ in range(40)], "id": range(40), "label": range(40, 80)})
    pq.write_table(table, out, row_group_size=10)
    server.files = {"a.parquet": out.getvalue()}
    dataset = ds.ParquetDataset(f"{server.url}/a.parquet")
    server.sent_bytes = 0
    assert [(int(label), int(id)) for label, id in dataset.project(["label", "id"])] == [(40 + n, n) for n in range(40)]
    assert server.sent_bytes < 40_000
    assert [image.tobytes() for image, _, _ in dataset] == table["image"].to_pylist()


def test_tar_samples_whose_members_are_mixed_are_read_across_pages(server):
    big = np.random.default_rng(0).bytes(remote.PAGE_BYTES)
    members = [("a.cls", b"0"), ("a.bin", big), ("a.b.bin", b""), ("a.b.cls", b"1"), ("a.b.jpg", b"B"), ("a.jpg", big)]
    members += [(f"{key}.{ending}", b"2") for key in "cde" for ending in ("bin", "cls", "jpg")]
    server.files = {"a.tar": tar_bytes(members)}
    dataset = ds.WebDataset(f"{server.url}/a.tar").project(["jpg", "cls"])
    assert rows_of(dataset) == [(big, 0), (b"B", 1), *[(b"2", 2)] * 3]


def test_the_disk_cache_serves_later_runs_and_new_signatures_and_repairs_itself(server, tmp_path):
    server.files = two_shards("tar")

    def run(signature):
        server.requests.clear()
        url = f"{server.url}/{{0..1}}.tar?X-Amz-Signature={signature}"
        assert rows_of(ds.WebDataset(url, disk_cache=tmp_path)) == EXPECTED
        return server.gets()

    assert run("SECRET") == 2 and run("OTHER") == 0
    pages = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(pages) == 2 and not any("SECRET" in str(path) or b"SECRET" in path.read_bytes() for path in pages)
    pages[0].write_bytes(pages[0].read_bytes()[::-1])
    assert run("THIRD") == 1


def test_a_disk_cache_that_cannot_be_written_is_reported_and_costs_no_data(server, tmp_path):
    server.files = two_shards("tar")
    (tmp_path / "file").touch()
    with pytest.warns(UserWarning, match="cannot be written"):
        assert rows_of(ds.WebDataset(f"{server.url}/{{0..1}}.tar", disk_cache=tmp_path / "file")) == EXPECTED


def test_a_missing_package_gives_the_install_command(monkeypatch, server):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[remote\]"'):
        ds.WebDataset(f"{server.url}/a.tar")
