"""Gluon's datasets give Gluon's items."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpuloader as ds
from gpuloader.gluon import data
from gpuloader.gluon.data import vision
from gpuloader.gluon.data.vision import transforms
from gpuloader.sources import mnist
from tests.gluon.helpers import DIGITS, PHOTO_LABELS, PHOTOS, Listed, assert_same, joined, lists
from tests.sources.test_classic import CIFAR10, GZIPPED, PICTURES, records, write

RECORDS = Path(__file__).parents[1] / "fixtures" / "recordio"
KINDS = pytest.mark.parametrize("kind", [Listed, data.SimpleDataset, data.ArrayDataset])


def test_one_import_reaches_the_transforms():
    code = "from gpuloader import gluon; print(gluon.data.vision.transforms.ToTensor())"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=RECORDS.parents[2], text=True) == "ToTensor()\n"


def test_array_items_are_tuples_or_bare():
    x, y = np.arange(12.0).reshape(6, 2), np.arange(6, dtype=np.int32)
    pairs = data.ArrayDataset(x, y)
    assert type(pairs[5]) is tuple and pairs[5][0].asnumpy().tolist() == [10, 11] and type(pairs[5][1]) is np.int32
    assert pairs[-2][1] == 4 and pairs[1:3][1].tolist() == [1, 2]
    assert data.ArrayDataset(x)[1].asnumpy().tolist() == [2, 3]
    with pytest.raises(IndexError):
        pairs[6]
    with pytest.raises(AssertionError, match=r"same length.*\[6, 2\]"):
        data.ArrayDataset(x, y[:2])


@KINDS
def test_choosing_items(kind):
    numbers = kind(list(range(10)))
    assert [list(numbers.shard(3, index)) for index in range(3)] == [[0, 1, 2, 3], [4, 5, 6], [7, 8, 9]]
    assert [len(numbers.take(count)) for count in (0, 3, 99, None)] == [0, 3, 10, 10]
    chosen = numbers.filter(lambda n: n % 2).transform(lambda n: n * 10).shard(2, 0).sample([2, 0, 0])
    assert list(chosen) == [50, 10, 10] and chosen[-3] == 50 and chosen[:2] == [50, 10]
    assert lists(data.DataLoader(chosen, 2)) == [[50, 10], [10]]
    assert list(data.DataLoader(numbers.take(0), 2)) == []
    with pytest.raises(IndexError):
        chosen[3]
    with pytest.raises(ValueError, match="no row 10"):
        numbers.sample([10])
    with pytest.raises(ValueError, match="index must be between 0 and 2"):
        numbers.shard(3, 3)


def test_sample_draws_once_and_filter_gets_whole_items():
    pairs = data.ArrayDataset(list(range(20)), list(range(20)))
    mixed = pairs.sample(data.RandomSampler(20))
    assert list(mixed) == list(mixed) != sorted(mixed) == list(pairs)
    assert list(pairs.filter(lambda item: item == (3, 3))) == [(3, 3)]


@KINDS
def test_tuples_are_spread_and_other_items_are_not(kind):
    assert kind([(1, 2)]).transform(lambda a, b: a + b)[0] == 3
    assert kind([[1, 2]]).transform(sum)[0] == 3
    assert kind([(1, 2, 3)]).transform_first(str)[0] == ("1", 2, 3)
    assert kind([1]).transform_first(str)[0] == "1"


@pytest.mark.parametrize(("lazy", "calls"), [(True, [1, 1]), (False, [0, 1, 2])])
def test_lazy_runs_on_each_access_and_eager_once(lazy, calls):
    seen = []
    numbers = data.SimpleDataset([0, 1, 2]).transform(lambda n: seen.append(n) or -n, lazy=lazy)
    assert [numbers[1], numbers[1]] == [-1, -1] and seen == calls


@pytest.mark.parametrize(("lazy", "looks"), [(True, 2), (False, 1)])
def test_eager_freezes_a_random_transform(mnist_root, lazy, looks):
    flipped = vision.MNIST(mnist_root).shard(2, 1).transform_first(transforms.RandomFlipLeftRight(), lazy=lazy)
    seen = {flipped[0][0].asnumpy().tobytes() for _ in range(40)}
    assert len(seen) == looks and seen <= {DIGITS[5].tobytes(), DIGITS[5, :, ::-1].tobytes()}
    assert type(flipped[0][1]) is np.int32 and flipped[0][1] == 5


def test_mnist_needs_only_its_own_files(mnist_root):
    digits = vision.MNIST(mnist_root)
    image, label = digits[-1]
    assert_same(image.asnumpy(), DIGITS[9])
    assert type(label) is np.int32 and label == 9
    image[:] = 0
    assert_same(digits[7:][0].asnumpy(), DIGITS[7:])
    assert vision.FashionMNIST(mnist_root, transform=lambda image, label: (label, image.shape))[2] == (2, (28, 28, 1))


def test_missing_files_are_fetched_into_the_folder_of_mxnet(tmp_path, monkeypatch):
    fetched = []

    def fetch(published, folder):
        fetched.append(published.name)
        write(Path(folder), {published.name: GZIPPED[published.name]})

    monkeypatch.setattr(mnist, "fetch_file", fetch)
    monkeypatch.setenv("MXNET_HOME", str(tmp_path))
    assert len(vision.MNIST(train=False)) == len(vision.MNIST(tmp_path / "datasets" / "mnist", False)) == 2
    assert fetched == ["t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"]


def test_the_real_mnist(shared):
    images, labels = joined(data.DataLoader(vision.MNIST(shared / "mnist", train=False), 1000))
    assert images.shape == (10000, 28, 28, 1) and labels[:5].tolist() == [7, 2, 1, 0, 4]


def test_cifar_and_its_coarse_default(tmp_path):
    ten, hundred = write(tmp_path / "10", CIFAR10), write(tmp_path / "100", {"train.bin": records([0, 1], 10, 50)})
    assert len(vision.CIFAR10(ten)) == 3
    assert_same(vision.CIFAR10(ten, False)[1][0].asnumpy(), PICTURES[4])
    assert [vision.CIFAR100(hundred)[1][1], vision.CIFAR100(hundred, True)[1][1]] == [11, 51]


def test_image_folder(photo_root, backend):
    (photo_root / "a" / "notes.txt").write_text("not an image")
    with pytest.warns(UserWarning, match="notes.txt"):
        photos, grey = vision.ImageFolderDataset(photo_root), vision.ImageFolderDataset(photo_root, flag=0)
    assert photos.synsets == ["a", "empty", "猫"] and photos.items[3] == (str(photo_root / "猫" / "3.PNG"), 2)
    for (image, label), photo, expected in zip(photos, PHOTOS, PHOTO_LABELS, strict=True):
        assert_same(image.asnumpy(), photo)
        assert type(label) is int and label == expected
    assert [label for _, label in photos[2:4]] == [0, 2]
    assert np.abs(grey[-1][0] - (PHOTOS[5] @ [0.299, 0.587, 0.114])[..., None]).max() <= 1  # rounding
    assert grey[-1][0].shape == (17, 15, 1)
    assert_same(pickle.loads(pickle.dumps(photos))[1][0].asnumpy(), PHOTOS[1])
    with pytest.raises(IndexError):
        photos[6]


def test_a_folder_without_classes_is_an_error(photo_root):
    with pytest.raises(ds.DataError, match="folder for each class"):
        vision.ImageFolderDataset(photo_root / "a")


@pytest.mark.parametrize(
    "name", ["jpeg_scalar", "png_scalar", "multipart_jpeg", "vector_labels", "vector_labels_ragged"]
)
def test_records_equal_those_of_mxnet(name, backend):
    listed = json.loads((RECORDS / "expected.json").read_text())["files"][name]["records"]
    arrays, path = np.load(RECORDS / "expected.npz"), RECORDS / f"{name}.rec"
    assert list(data.RecordFileDataset(path)) == [arrays[record["bytes"]].tobytes() for record in listed]
    images = vision.ImageRecordDataset(path)
    for (image, label), (batch, labels), record in zip(images, data.DataLoader(images, 1), listed, strict=True):
        assert_same(image.asnumpy(), arrays[record["rgb"]])
        assert_same(batch.asnumpy()[0], arrays[record["rgb"]])
        expected = np.float32(record["label"]) if record["flag"] else record["label"]
        assert_same(labels.asnumpy(), np.array([expected]))
        assert_same(label, expected)
        assert (type(label) is float) == (record["flag"] == 0)
    assert vision.ImageRecordDataset(path, flag=0)[0][0].shape == arrays[listed[0]["grey"]].shape


def test_insightface_gives_only_images():
    first, end = json.loads((RECORDS / "expected.json").read_text())["files"]["insightface"]["image_keys"]
    assert [image.ndim for image, _ in vision.ImageRecordDataset(RECORDS / "insightface.rec")] == [3] * (end - first)
