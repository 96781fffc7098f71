"""MNIST and CIFAR, from disk and from a server on loopback."""

import gzip
import hashlib
import http.server
import io
import struct
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from gpuloader.core.errors import DataError
from gpuloader.formats.idx import read_idx
from gpuloader.sources import cifar, mnist
from gpuloader.sources.cifar import CifarSource
from gpuloader.sources.mnist import MnistSource
from gpuloader.storage import download
from tests.sources.reading import read

RNG = np.random.default_rng(0)
DIGITS = RNG.integers(0, 256, (5, 28, 28), np.uint8)
PICTURES = RNG.integers(0, 256, (5, 32, 32, 3), np.uint8)
FASHION = Path("/usr/share/datasets/fashion-mnist")


def idx(array):
    array = np.asarray(array, np.uint8)
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def records(rows, *labels):
    return b"".join(
        bytes(label + row for label in labels) + b"".join(PICTURES[row, :, :, plane].tobytes() for plane in range(3))
        for row in rows
    )


MNIST = {
    "t10k-images-idx3-ubyte": idx(DIGITS[:2]),
    "t10k-labels-idx1-ubyte": idx([0, 1]),
    "train-images-idx3-ubyte": idx(DIGITS[2:]),
    "train-labels-idx1-ubyte": idx([2, 3, 4]),
}
GZIPPED = {f"{name}.gz": gzip.compress(data) for name, data in MNIST.items()}
CIFAR10 = {
    "data_batch_1.bin": records([0, 1], 0),
    "data_batch_2.bin": records([2], 0),
    "test_batch.bin": records([3, 4], 0),
    "batches.meta.txt": b"".join(b"class %d\r\n" % label for label in range(10)) + b"\n",
}


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


@pytest.mark.parametrize(
    "files",
    [
        MNIST,
        GZIPPED,
        {name.removesuffix(".gz"): data for name, data in GZIPPED.items()},
        {name.replace("-idx", ".idx"): data for name, data in MNIST.items()},
        {f"MNIST/raw/{name}": data for name, data in (MNIST | GZIPPED).items()},
    ],
    ids=["plain", "gz", "gz without the name", "dotted", "torchvision"],
)
def test_mnist_gives_test_rows_then_train_rows(tmp_path, files):
    source = MnistSource(write(tmp_path, files))
    assert read(source) == {"image": DIGITS[..., None].tolist(), "label": [0, 1, 2, 3, 4]}
    assert source.read_column("label").dtype == np.uint32 and source.read_column("image").lasting
    assert source.class_indexing is None and source.label_columns == ("label",)
    assert source.describe(3).startswith("record 1 of") and "train-images" in source.describe(3)
    assert [read(MnistSource(tmp_path, usage))["label"] for usage in ("train", "test")] == [[2, 3, 4], [0, 1]]


def test_the_real_mnist_test_set(shared):
    labels = MnistSource(shared / "mnist").read_column("label").host
    assert len(labels) == 10_000 and labels[:10].tolist() == [7, 2, 1, 0, 4, 1, 4, 9, 5, 9]
    with pytest.raises(ValueError, match="expected train-images.*holds t10k-images.*download=True"):
        MnistSource(shared / "mnist", "train")


@pytest.mark.skipif(not FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_the_real_fashion_mnist():
    source = MnistSource(FASHION, "test", fashion=True)
    assert np.bincount(source.read_column("label").host).tolist() == [1000] * 10
    assert read(source, [0])["label"] == [source.class_indexing["Ankle boot"]]


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("train-images-idx3-ubyte", idx(DIGITS[2:])[:-1], "cut short"),
        ("train-images-idx3-ubyte", gzip.compress(idx(DIGITS[2:]))[:-4], "gzip stream is cut"),
        ("train-images-idx3-ubyte", idx(DIGITS[2:]) + b"\0", "more follow"),
        ("train-images-idx3-ubyte", b"", "ends after 0 bytes"),
        ("train-images-idx3-ubyte", b"<html>Not found</html>", "this has b'<html>"),
        ("train-images-idx3-ubyte", idx([1, 2, 3]), "3 axes"),
        ("train-images-idx3-ubyte", b"\0\0\x08\x03" + b"\xff" * 20, "cut short after 8"),
        ("train-images-idx3-ubyte", idx(DIGITS[2:, 1:]), r"of \(27, 28\)"),
        ("train-labels-idx1-ubyte", idx([1, 2]), "has 2 labels"),
        ("train-labels-idx1-ubyte", None, "beside it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_mnist_file_is_named(tmp_path, name, data, message):
    write(tmp_path, {key: value for key, value in (MNIST | {name: data}).items() if value is not None})
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        MnistSource(tmp_path)


def fuzz_idx(rounds):
    """How many mutated files were accepted. Each of those must hold exactly what was read from it."""
    rng, accepted = np.random.default_rng(1), 0
    for _ in range(rounds):
        rank = int(rng.choice([1, 3]))
        plain = idx(DIGITS[0, 0] if rank == 1 else DIGITS[:2, :3, :4])
        data = bytearray(gzip.compress(plain, mtime=0) if rng.random() < 0.5 else plain)
        for _ in range(rng.integers(1, 4)):
            at = rng.integers(len(data) + 1)
            data[at : at + rng.choice([0, 1, 1, 1, 4, 99])] = rng.bytes(rng.choice([0, 1, 1, 1, 4]))
        try:
            array = read_idx(io.BufferedReader(io.BytesIO(data)), rank)
        except DataError:
            continue
        assert idx(array) == (gzip.decompress(data) if data[0] else data)
        accepted += 1
    return accepted


def test_a_mutated_idx_file_is_refused_or_read_exactly():
    assert 0 < fuzz_idx(1000) < 1000


@pytest.mark.parametrize("folders", [("", ""), ("cifar-10-batches-bin", "cifar-10-batches-bin"), ("train", "test")])
def test_cifar10_gives_train_rows_then_test_rows_however_few(tmp_path, folders):
    write(tmp_path, {Path(folders[name.startswith("test")], name): data for name, data in CIFAR10.items()})
    source = CifarSource(tmp_path)
    assert read(source) == {"image": PICTURES.tolist(), "label": [0, 1, 2, 3, 4]}
    assert source.read_column("label").dtype == np.uint32
    assert source.class_indexing == {f"class {label}": label for label in range(10)}
    assert [read(CifarSource(tmp_path, usage))["label"] for usage in ("train", "test")] == [[0, 1, 2], [3, 4]]


def test_cifar100_has_coarse_then_fine_labels(tmp_path):
    files = {"train.bin": records([0, 1], 18, 98), "fine_label_names.txt": b"apple\nbaby\n"}
    source = CifarSource(write(tmp_path, files), classes=100)
    assert read(source) == {"image": PICTURES[:2].tolist(), "coarse_label": [18, 19], "fine_label": [98, 99]}
    assert source.class_indexing == {"apple": 0, "baby": 1}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"data_batch_1.bin": records([0], 0)[:-1]}, "data_batch_1.bin has 3,072 bytes"),
        ({"data_batch_1.bin": b""}, "data_batch_1.bin has 0 bytes"),
        ({"data_batch_1.bin": records([0, 1], 9)}, "record 1 of .*data_batch_1.bin has the label 10"),
        ({"test_batch.bin": records([0], 0)}, "expected files such as data_batch_1.bin.*holds test_batch.bin"),
        ({"cifar-10-batches-py/data_batch_1": b"x"}, "Python version.*cifar-10-binary.tar.gz"),
        ({"cifar-10-binary.tar.gz": b"x"}, "Unpack"),
        ({"a/data_batch_1.bin": b"x", "b/data_batch_1.bin": b"x"}, "in each of"),
        (CIFAR10 | {"batches.meta.txt": b"a\na\n"}, "batches.meta.txt must name each"),
    ],
)
def test_a_bad_cifar_folder_says_why(tmp_path, files, message):
    with pytest.raises(ValueError, match=message):
        CifarSource(write(tmp_path, files), "train")


@pytest.mark.parametrize("source", [MnistSource, CifarSource])
def test_a_bad_usage_or_path_is_refused(tmp_path, source):
    with pytest.raises(ValueError, match="usage must be one of"):
        source(tmp_path, "val")
    with pytest.raises(ValueError, match="nowhere does not exist.*download=True"):
        source(tmp_path / "nowhere")


@pytest.fixture
def server(monkeypatch):
    """Stands in for the home of every dataset. Its `faults` spoil the next answers."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, data in CIFAR10.items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    files = GZIPPED | {"cifar-10-binary.tar.gz": archive.getvalue()}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            home.requests.append(self.path)
            data, fault = files[self.path[1:]], home.faults.pop() if home.faults else None
            self.send_response(503 if fault == "busy" else 200)
            self.send_header("Content-Length", len(data))
            self.send_header("Retry-After", home.pause)
            self.end_headers()
            self.wfile.write({"cut": data[:9], "wrong": data[::-1]}.get(fault, data))

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as home:
        home.requests, home.faults, home.files, home.pause = [], [], files, 0
        published = {
            name: download.Published(f"http://127.0.0.1:{home.server_port}/{name}", hashlib.md5(data).hexdigest())
            for name, data in files.items()
        }
        digits = {stem: published[f"{stem}.gz"] for stem in MNIST}
        clothes = {stem: download.Published(file.url, "0" * 32) for stem, file in digits.items()}
        monkeypatch.setattr(mnist, "DOWNLOADS", {"MNIST": digits, "FashionMNIST": clothes})
        monkeypatch.setattr(cifar, "DOWNLOADS", {10: published["cifar-10-binary.tar.gz"]})
        monkeypatch.setattr(download, "RETRY_WAITS_SECONDS", (0, 0))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=home.serve_forever, args=(0.01,)).start()
        yield home
        home.shutdown()


@pytest.mark.parametrize(("source", "requests"), [(MnistSource, 4), (CifarSource, 1)])
def test_racing_ranks_download_once(server, tmp_path, source, requests):
    with ThreadPoolExecutor(3) as pool:
        ranks = list(pool.map(lambda _: source(tmp_path / "new/data", download=True), range(3)))
    assert [read(rank)["label"] for rank in ranks] == [[0, 1, 2, 3, 4]] * 3
    assert len(server.requests) == requests and not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize("source", [MnistSource, CifarSource])
@pytest.mark.parametrize(("fault", "message"), [("busy", "503"), ("cut", "the 9 bytes"), ("wrong", "MD5")])
def test_a_failing_server_leaves_nothing_and_a_flaky_one_loses_nothing(server, tmp_path, source, fault, message):
    server.faults = [fault] * 5
    with pytest.raises(ConnectionError, match=f"download http://127.0.0.1.*{message}"):
        source(tmp_path, download=True)
    assert not list(tmp_path.iterdir())
    assert len(source(tmp_path, download=True)) == 5


def test_a_download_waits_as_long_as_the_server_asks(server, tmp_path, monkeypatch):
    waits = []
    monkeypatch.setattr(download, "time", SimpleNamespace(sleep=waits.append))
    server.faults, server.pause = ["busy"], 20
    assert len(CifarSource(tmp_path, download=True)) == 5 and waits == [0, 20]


def test_a_download_adds_only_what_is_missing(server, tmp_path):
    write(tmp_path, {"t10k-labels-idx1-ubyte": idx([8, 9]), "cifar-10-batches-bin/test_batch.bin": records([0], 7)})
    assert read(MnistSource(tmp_path, "test", download=True))["label"] == [8, 9]
    assert read(CifarSource(tmp_path, download=True))["label"] == [0, 1, 2, 7]
    assert server.requests == ["/t10k-images-idx3-ubyte.gz", "/cifar-10-binary.tar.gz"]


def test_an_archive_that_is_already_there_is_unpacked(server, tmp_path):
    assert len(CifarSource(write(tmp_path, server.files), download=True)) == 5
    assert not server.requests


def test_digits_do_not_pass_for_a_download_of_fashion(server, tmp_path):
    with pytest.raises(ValueError, match="holds MNIST. Give FashionMNIST a folder"):
        MnistSource(write(tmp_path, GZIPPED), fashion=True, download=True)
