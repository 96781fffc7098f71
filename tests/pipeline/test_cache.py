import numpy as np
import pytest

import gpuloader as ds
from gpuloader import vision
from tests.pipeline.helpers import column, image_folder, numbers

AUGMENT = [vision.RandomResizedCrop(16), vision.RandomHorizontalFlip()]
PLACES = {
    "none": lambda root, size: ds.ImageFolderDataset(root).map([vision.Decode(), *AUGMENT]),
    "encoded": lambda root, size: ds.ImageFolderDataset(root).cache(size).map([vision.Decode(), *AUGMENT]),
    "decoded": lambda root, size: ds.ImageFolderDataset(root).map(vision.Decode()).cache(size).map(AUGMENT),
    "argument": lambda root, size: ds.ImageFolderDataset(root, decode=True, cache=ds.DatasetCache(size=size)).map(
        AUGMENT
    ),
}


def epochs(loader, count=3):
    return [[[array.asnumpy().tolist() for array in batch] for batch in loader] for _ in range(count)]


@pytest.mark.parametrize("place", ["encoded", "decoded", "argument"])
@pytest.mark.parametrize("size", [0, 0.012])
def test_a_cache_changes_no_result(backend, tmp_path, place, size):
    image_folder(tmp_path, 20)
    loader = ds.Loader(PLACES[place](tmp_path, size).batch(6))
    assert epochs(loader) == epochs(ds.Loader(PLACES["none"](tmp_path, 0).batch(6)))
    from_cache = loader.stats()["read"]["cache"]
    assert from_cache == 40 if size == 0 else 0 < from_cache < 40


@pytest.mark.parametrize("place", ["encoded", "decoded"])
def test_later_epochs_and_loaders_need_no_files(backend, tmp_path, place):
    paths = image_folder(tmp_path, 8)
    dataset = PLACES[place](tmp_path, 0)
    first = epochs(ds.Loader(dataset.batch(4)), 1)
    for path in paths:
        path.unlink()
    loader = ds.Loader(dataset.batch(4))
    loader.set_epoch(0)
    assert epochs(loader, 1) == first
    assert sum(loader.stats()["decoded"].values()) == (8 if place == "encoded" else 0)


def test_jpegs_cached_on_the_gpu_are_not_uploaded_again(emulator, tmp_path):
    paths = image_folder(tmp_path, 8, size=(400, 400))
    loader = ds.Loader(PLACES["encoded"](tmp_path, 0).batch(4))
    list(loader)
    with emulator.counting() as counts:
        list(loader)
    assert counts["upload_bytes"] < min(path.stat().st_size for path in paths)
    assert loader.stats()["decoded"]["kernels"] == 16


@pytest.mark.parametrize("place", ["encoded", "decoded"])
def test_what_does_not_fit_the_device_goes_to_the_host(emulator, tmp_path, monkeypatch, place):
    from gpuloader.backends.cuda.backend import CudaBackend

    image_folder(tmp_path, 20)
    monkeypatch.setattr(CudaBackend, "total_bytes", lambda self: 100_000)  # a tenth holds a few images
    loader = ds.Loader(PLACES[place](tmp_path, 0).batch(6))
    assert epochs(loader) == epochs(ds.Loader(PLACES["none"](tmp_path, 0).batch(6)))
    assert loader.stats()["read"] == {"source": 20, "cache": 40}


def test_a_users_function_runs_once_for_each_row_and_cannot_spoil_the_cache(backend):
    calls = []

    def describe(x):
        calls.append(int(x))
        return np.full(int(x), x), ["w"] * int(x), {"n": x}

    def spoil(v):
        v += 1
        return v

    dataset = numbers(6).shuffle(6).map(describe, "x", ["v", "words", "info"]).cache().map(spoil, "v")
    for _ in range(3):
        rows = [(v.asnumpy().tolist(), words.tolist(), int(info["n"])) for v, words, info in dataset]
        assert sorted(rows) == [([n + 1] * n, ["w"] * n, n) for n in range(6)]
    assert sorted(calls) == list(range(6))


def test_a_cache_passes_through_concat_repeat_and_shard():
    dataset = (numbers(3) + numbers(2)).map(lambda x: x * 2).repeat(2).shard(2, 1).cache()
    assert column(dataset) == column(dataset) == [2, 0, 0, 4, 2]


def test_a_damaged_file_is_still_named_in_later_epochs(backend, tmp_path):
    paths = image_folder(tmp_path, 6)
    paths[1].write_bytes(b"not an image")
    paths[2].write_bytes(paths[2].read_bytes()[:-100])
    loader = ds.Loader(PLACES["encoded"](tmp_path, 0).batch(6), on_error="skip")
    assert [len(labels) for _ in range(2) for _, labels in loader] == [4, 4] and len(loader.skipped) == 2


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: numbers(4).map(vision.RandomHorizontalFlip()).map(abs).cache(), "random op RandomHorizontalFlip"),
        (lambda: numbers(4).batch(2).cache(), r"before batch\(2\)"),
        (lambda: numbers(4, "stream").cache(), "stream"),
    ],
)
def test_a_cache_that_would_be_wrong_is_refused(build, words):
    with pytest.raises(ValueError, match=words):
        build()


def test_branches_of_one_source_are_cached_apart(backend):
    source = numbers(3)
    dataset = (source.map(lambda x: x + 10) + source.map(lambda x: x + 20) + source).cache()
    assert column(dataset) == column(dataset) == [10, 11, 12, 20, 21, 22, 0, 1, 2]


def test_files_are_decoded_after_a_cached_zip(backend, tmp_path):
    image_folder(tmp_path, 4)
    pairs = ds.ImageFolderDataset(tmp_path, shuffle=False).zip(numbers(4))
    assert epochs(pairs.cache().map(vision.Decode())) == epochs(pairs.map(vision.Decode()))


def test_a_cached_list_may_grow():
    rows = [1, 2]
    dataset = ds.GeneratorDataset(rows, ["x"]).cache()
    assert column(dataset) == [1, 2]
    rows.insert(0, 3)
    assert column(dataset) == [3, 1, 2]
