"""Signed URLs, proxies and servers that ask for a pause."""

import email.utils
import time

import pytest

import gpuloader as ds
from tests.records import labelled_members, tar_bytes
from tests.sources.file_server import serving

pytest.importorskip("fsspec")
pytest.importorskip("aiohttp")

SHARD = tar_bytes(labelled_members([b"A", b"B"], [3, 4]))
SPELLINGS = [
    ("a.tar?Credential=id%2F2024%2Fs3&Signature=ab%2Bcd%3D", None),
    ("%7eteam/a%3Ab.tar?sig=a%7Eb+c/d", None),
    ("my 100%.tar?sig=a%2Fb", "my%20100%25.tar?sig=a%2Fb"),
]


@pytest.fixture
def server():
    with serving() as server:
        yield server


def labels(url):
    return [int(label) for _, label in ds.WebDataset(url)]


@pytest.mark.parametrize(("written", "sent"), [*SPELLINGS, ("猫.tar", "%E7%8C%AB.tar")])
def test_a_url_is_sent_as_written_but_for_what_must_be_quoted(server, written, sent):
    server.files = {sent or written: SHARD}
    assert labels(f"{server.url}/{written}") == [3, 4]
    assert set(server.targets) == {f"/{sent or written}"}


@pytest.mark.parametrize(("written", "sent"), SPELLINGS)
def test_so_is_the_url_that_a_server_redirects_to(server, written, sent):
    with serving() as front:
        server.files = {sent or written: SHARD}
        front.fault = lambda method, count: (302, {"Location": f"{server.url}/{written}"})
        assert labels(f"{front.url}/a.tar") == [3, 4]


@pytest.mark.parametrize("method", ["HEAD", "GET"])
@pytest.mark.parametrize("as_date", [False, True])
def test_a_server_is_left_alone_for_as_long_as_it_asks(server, method, as_date):
    opens, arrivals = [], []

    def throttle(requested, count):
        if opens:
            arrivals.append(time.time())
        elif requested == method:
            opens.append(int(time.time()) + 2 if as_date else time.time() + 1)
            return 429, {"Retry-After": email.utils.formatdate(opens[0], usegmt=True) if as_date else 1}

    server.files, server.fault = {"a.tar": SHARD}, throttle
    assert labels(f"{server.url}/a.tar") == [3, 4]
    assert min(arrivals) > opens[0] - 0.01


def test_a_pause_that_would_look_like_a_hang_is_an_error(server):
    server.fault = lambda method, count: (503, {"Retry-After": 3600})
    with pytest.raises(ds.DataError, match="a.tar asks for a pause of 3,600 seconds"):
        labels(f"{server.url}/a.tar")


def test_the_proxy_of_the_environment_is_used_unless_the_host_is_exempt(server, monkeypatch):
    with serving() as proxy, monkeypatch.context() as patch:
        url = f"{server.url}/a.tar"
        server.files, proxy.files = {"a.tar": SHARD}, {url[1:]: SHARD}
        patch.setenv("http_proxy", proxy.url)
        assert labels(url) == [3, 4] and not proxy.requests
        server.requests.clear()
        patch.setenv("no_proxy", "")
        assert labels(url) == [3, 4] and not server.requests
