"""What is secret in a URL reaches no message, and what is cached reaches no other user."""

import base64
import json
import os
import traceback
from pathlib import Path

import pytest

import gpuloader as ds
from gpuloader.cli import main
from gpuloader.core.redaction import public, redacted
from gpuloader.storage import remote
from tests.records import labelled_members, tar_bytes
from tests.sources.file_server import serving
from tests.sources.reading import write_tree

HIDDEN = "k7Qzx9Wm"
URL = f"http://me:{HIDDEN}@127.0.0.1/my holiday.csv?X-Amz-Signature=a/{HIDDEN}"


@pytest.fixture
def server(monkeypatch):
    pytest.importorskip("fsspec")
    pytest.importorskip("aiohttp")
    monkeypatch.setattr(remote, "RETRY_SECONDS", (0,))
    with serving() as server:
        yield server


def shown(caught):
    return "".join(traceback.format_exception(caught.value, limit=0)) + repr(caught.value)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://token@host/a.tar?0123", "https://host/a.tar"),
        ("http://me:p@ss@host:80/a.tar", "http://host:80/a.tar"),
        ("http://me:p/a?ss@host/a.tar?key=1", "http://host/a.tar"),
        ("http://host:80/a@2x.tar?mail=a@b", "http://host:80/a@2x.tar"),
        ("http://[::1]:80/a@2x.tar", "http://[::1]:80/a@2x.tar"),
        ("az://box/a.tar?sv=1&sig=2", "az://box/a.tar"),
        ("s3://bucket/shard-??.tar", "s3://bucket/shard-??.tar"),
        ("/data/a@b/what?x=1.jpg", "/data/a@b/what?x=1.jpg"),
    ],
)
def test_only_the_user_and_the_query_go(url, expected):
    assert public(url) == expected
    assert redacted(f"Read '{url}', then {url}.") == f"Read '{expected}', then {expected}."


@pytest.mark.parametrize("form", [str, Path, str.encode, lambda url: f"simplecache::{url}"])
@pytest.mark.parametrize("source", [ds.CSVDataset, ds.ImageFolderDataset, ds.MnistDataset, ds.NpyDataset, ds.Schema])
def test_a_url_in_the_place_of_a_local_path_is_refused_without_its_secrets(source, form):
    with pytest.raises((ValueError, TypeError), match="127.0.0.1/my holiday.csv") as caught:
        source(form(URL))
    assert HIDDEN not in shown(caught)


@pytest.mark.parametrize("url", [URL.replace("csv", "bin"), f"http://me:{HIDDEN}@127.0.0.1", URL])
def test_a_command_keeps_them_too(capsys, url):
    assert main(["inspect", url]) == 1
    assert HIDDEN not in capsys.readouterr().err


def test_urls_in_a_manifest_or_a_table_keep_their_secrets(tmp_path):
    row = {"usage": "train", "annotation": [{"type": "modelarts/image_classification", "name": "cat"}]}
    path = write_tree(tmp_path, ["a.jpg"]) / "list"
    path.write_text("".join(json.dumps(row | {"source": source}) + "\n" for source in ["a.jpg", "a.jpg", URL]))
    loader = ds.Loader(ds.ManifestDataset(path), on_error="skip")
    assert len(list(loader)) == 2
    assert "holiday.csv" in loader.skipped[0] and HIDDEN not in loader.skipped[0]

    for source, text in [(ds.ManifestDataset, json.dumps({"source": URL})), (ds.CSVDataset, f"a,b\n{URL}\n")]:
        path.write_text(text)
        with pytest.raises(ds.DataError, match="holiday") as caught:
            source(path)
        assert HIDDEN not in shown(caught)


@pytest.mark.parametrize("in_header", [False, True])
def test_a_failed_request_shows_none_of_its_headers(server, in_header):
    server.fault = lambda method, count: (302, {"Location": f"/a.tar?token={HIDDEN}"})
    url = server.url.replace("//", "//" if in_header else f"//me:{HIDDEN}@") + "/a.tar"
    with pytest.raises(ds.DataError, match="a.tar could not be read.*TooManyRedirects") as caught:
        ds.WebDataset(url, storage_options={"headers": {"X-Key": HIDDEN}} if in_header else None)
    assert HIDDEN not in shown(caught) and base64.b64encode(f"me:{HIDDEN}".encode()).decode() not in shown(caught)


def test_indexes_and_downloads_are_closed_to_other_users(server, tmp_path, monkeypatch, request):
    before = os.umask(0o022)
    request.addfinalizer(lambda: os.umask(before))
    monkeypatch.setenv("GPULOADER_CACHE_DIR", str(tmp_path / "new" / "cache"))
    server.files = {"a.tar": tar_bytes(labelled_members([b"A"], [0]))}
    ds.WebDataset(f"{server.url}/a.tar", disk_cache=True)
    assert {(path.is_dir(), path.stat().st_mode & 0o777) for path in tmp_path.rglob("*")} == {
        (True, 0o700),
        (False, 0o600),
    }
    indexes = tmp_path / "new" / "cache" / "indexes"
    indexes.chmod(0o755)  # as earlier versions left it
    server.files = {"a.tar": tar_bytes(labelled_members([b"B"], [1]))}
    ds.WebDataset(f"{server.url}/a.tar")
    assert indexes.stat().st_mode & 0o777 == 0o700
