"""`DataLoader` gives Gluon's batches, and runs built-in work without Python for each item."""

import itertools
import os
import sys
import threading

import cv2
import numpy as np
import pytest

import gpuloader as ds
from gpuloader.gluon import data
from gpuloader.gluon.data import DataLoader, vision
from gpuloader.gluon.data.vision import transforms
from tests.gluon.helpers import DIGITS, PHOTO_LABELS, PHOTOS, Listed, assert_same, joined, lists
from tests.records import write_recordio

KINDS = pytest.mark.parametrize("kind", [list, np.array, Listed, data.SimpleDataset])
TEN = list(range(10))


@KINDS
@pytest.mark.parametrize(
    ("last_batch", "epochs"),
    [
        (None, ["0123 4567 89"] * 2),
        ("discard", ["0123 4567"] * 2),
        ("rollover", ["0123 4567", "8901 2345 6789", "0123 4567"]),
    ],
)
def test_last_batch_and_len(kind, last_batch, epochs, backend):
    loader = DataLoader(kind(TEN), 4, last_batch=last_batch)
    for epoch in epochs:
        assert len(loader) == len(epoch.split())
        assert lists(loader) == [list(map(int, batch)) for batch in epoch.split()]


@KINDS
@pytest.mark.parametrize("last_batch", ["keep", "rollover"])
def test_shuffles_are_new_each_epoch_and_follow_the_seed(kind, last_batch):
    def orders(seed):
        ds.config.set_seed(seed)
        np.random.seed()
        numbers = kind(list(range(30)))
        loader = DataLoader(numbers, 30, True, last_batch=last_batch)
        return lists(loader) + lists(loader) + lists(DataLoader(numbers, 30, True, last_batch=last_batch))

    first = orders(1)
    assert len(set(map(tuple, first))) == 3 and all(sorted(order) == list(range(30)) for order in first)
    assert orders(1) == first != orders(2)


def test_a_dataset_derived_anew_each_epoch_never_replays():
    numbers = Listed(list(range(30)))
    first, second = (lists(DataLoader(numbers.take(20), 20, shuffle=True))[0] for _ in range(2))
    assert first != second and sorted(first) == sorted(second) == list(range(20))


@pytest.mark.parametrize("kind", [Listed, data.SimpleDataset])
def test_samplers_index_the_derived_dataset(kind, backend):
    upper = kind(TEN).shard(2, 1)
    assert lists(DataLoader(upper, 2, sampler=[4, 0, 0])) == [[9, 5], [5]]
    assert lists(DataLoader(upper, 2, sampler=data.SequentialSampler(3, 1), last_batch="discard")) == [[6, 7]]
    assert lists(DataLoader(upper, 5, sampler=data.FilterSampler(lambda n: n % 2, upper))) == [[5, 7, 9]]
    loader = DataLoader(upper, batch_sampler=[[1], [4, 3, 2], np.array([0, 0])])
    assert len(loader) == 3 and lists(loader) == lists(loader) == [[6], [9, 8, 7], [5, 5]]
    with pytest.raises(ValueError, match="no row 5"):
        list(DataLoader(upper, 2, sampler=[5]))


def test_a_users_batch_sampler_runs_once_for_each_epoch():
    class Growing(data.Sampler):
        size = 0

        def __iter__(self):
            self.size += 1
            return iter([range(self.size)] * self.size)

    loader = DataLoader(TEN, batch_sampler=Growing())
    assert [lists(loader), lists(loader), len(list(loader))] == [[[0]], [[0, 1], [0, 1]], 3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "give batch_size"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"batch_size": 2, "shuffle": True, "sampler": [0]}, "cannot both"),
        ({"batch_size": 2, "last_batch": "pad"}, "last_batch must be"),
        ({"batch_size": 2, "framework": "mxnet"}, "framework must be"),
        *[
            ({"batch_sampler": [[0]], name: value}, "leave out")
            for name, value in {"batch_size": 1, "shuffle": True, "sampler": [0], "last_batch": "keep"}.items()
        ],
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, message):
    with pytest.raises(ValueError, match=message):
        DataLoader(TEN, **arguments)


def test_arguments_go_in_gluons_order():
    loader = DataLoader(TEN, 6, False, None, "keep", None, sum, 0, True, 0, 4, False, 5, True)
    assert list(loader) == [15, 30]


def test_default_batches_keep_dtypes_and_nesting(backend):
    items = [(n, n / 2, [n, n], (np.uint32(n), ("word", {"key": np.float16(n)}))) for n in range(2)]
    [batch] = DataLoader(items, 2)
    whole, half, pair, (unsigned, (words, named)) = batch
    assert type(batch) is type(batch[3]) is list and words.tolist() == ["word", "word"]
    found = [whole, half, pair, unsigned, named["key"]]
    expected = [
        np.int64([0, 1]),
        np.float64([0, 0.5]),
        np.int64([[0, 0], [1, 1]]),
        np.uint32([0, 1]),
        np.float16([0, 1]),
    ]
    for array, values in zip(found, expected, strict=True):
        assert_same(array.asnumpy(), values)
        assert isinstance(array, np.ndarray) == (backend == "cpu")
    assert [[part.asnumpy().tolist() for part in batch] for batch in DataLoader([(1,), (2,)], 2)] == [[[1, 2]]]


def test_unequal_items_are_an_error_and_the_next_batch_follows():
    batches = iter(DataLoader([np.zeros((5, 4, 3)), np.zeros((4, 5, 3)), np.ones(1)], 2))
    with pytest.raises(ds.DataError, match=r"\(5, 4, 3\).*\(4, 5, 3\)"):
        next(batches)
    assert lists(batches) == [[[1]]]
    with pytest.raises(ds.DataError, match="row 1.*tuple of 2"):
        list(DataLoader([(1, 2), (1, 2, 3)], 2))


def test_batchify_fn_gets_the_items_themselves(backend):
    things = [object(), None, {"a": [1]}]
    batches = list(DataLoader(things, 2, batchify_fn=lambda items: (items, None)))
    assert batches == [(things[:2], None), (things[2:], None)] and batches[1][0][0] is things[2]
    assert list(DataLoader(things, 2, batchify_fn=lambda items: None)) == [None, None]


def test_batchify_fn_on_images_of_unequal_sizes(photo_root, backend):
    [items] = DataLoader(vision.ImageFolderDataset(photo_root).transform_first(transforms.Cast()), 6, batchify_fn=list)
    for (image, label), photo, expected in zip(items, PHOTOS, PHOTO_LABELS, strict=True):
        assert_same(image.asnumpy(), np.float32(photo))
        assert type(label) is int and label == expected


def test_processes_take_a_dataset_that_opens_its_handle_late(photo_root):
    class Late(data.Dataset):
        handle, photos = None, vision.ImageFolderDataset(photo_root)

        def __getitem__(self, index):
            self.handle = self.handle or threading.Lock()
            return self.photos[index][0][0, 0], os.getpid()

        def __len__(self):
            return 6

    with DataLoader(Late().transform_first(lambda pixel: pixel.asnumpy()[::-1]), 3, num_workers=2) as loader:
        for _ in range(2):
            pixels, pids = joined(loader)
            assert_same(pixels, np.array([photo[0, 0, ::-1] for photo in PHOTOS]))
            assert os.getpid() not in pids


def test_threads_get_the_right_records(tmp_path):
    records = [b"%d" % n * (n % 7 + 1) for n in range(300)]
    file = data.RecordFileDataset(write_recordio(tmp_path / "numbers.rec", records))
    for dataset in (file, Listed(file)):
        loader = DataLoader(dataset, 50, batchify_fn=list, num_workers=4, thread_pool=True)
        assert list(itertools.chain(*loader)) == records


def test_a_users_error_keeps_its_type():
    with pytest.raises(ZeroDivisionError):
        list(DataLoader(data.SimpleDataset([1, 0]).transform(lambda n: 1 // n), 1))


def test_a_subclass_of_a_built_in_dataset_is_obeyed(mnist_root):
    class Indexed(vision.MNIST):
        def __getitem__(self, index):
            return *super().__getitem__(index), -index

    images, _, indices = joined(DataLoader(Indexed(mnist_root).take(3), 2))
    assert_same(images, DIGITS[:3])
    assert indices.tolist() == [0, -1, -2]


def test_built_in_work_is_one_pass(photo_root, backend):
    photos = vision.ImageFolderDataset(photo_root).filter(lambda item: item[1] == 2 or item[0].shape[0] == 12)
    photos = photos.transform_first(transforms.Resize((10, 8), interpolation=0)).sample([3, 0, 1, 2]).shard(1, 0)
    rest = transforms.Compose([transforms.CenterCrop(6), transforms.ToTensor(), transforms.Normalize(0.5, (1, 2, 4))])
    loader = DataLoader(photos.transform_first(rest).take(3), 2, num_workers=2)
    plan = loader.loader.explain()
    assert "image: Decode + Resize + CenterCrop + ToTensor + Normalize" in plan and "Python" not in plan

    images, labels = joined(loader)
    small = np.array([cv2.resize(PHOTOS[n], (10, 8), interpolation=0)[1:7, 2:8] for n in (5, 0, 3)], np.float32)
    assert_same(images, ((small / 255 - 0.5) / np.float32([1, 2, 4])).transpose(0, 3, 1, 2))
    assert_same(labels, np.int64([2, 0, 2]))


@pytest.mark.parametrize("arguments", [{}, {"last_batch": "rollover"}, {"sampler": data.RandomSampler(4096)}])
def test_python_calls_do_not_grow_with_the_items(arguments):
    arrays = data.ArrayDataset(np.zeros((4096, 2, 2, 1), np.uint8), np.arange(4096))
    loader = DataLoader(arrays.transform_first(transforms.ToTensor()), 1024, **arguments)
    list(loader)
    calls = itertools.count()

    def count(frame, event, argument):
        if event == "call" and "gluon" in frame.f_code.co_filename:
            next(calls)

    threading.setprofile(count)
    sys.setprofile(count)
    try:
        batches = len(list(loader))
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    assert batches == 4 and 0 < next(calls) < 100


@pytest.mark.parametrize("source", ["built-in", "folder", "own"])
def test_ops_fuse_around_a_users_function(source, mnist_root, photo_root, backend):
    dataset, originals = {
        "built-in": (vision.MNIST(mnist_root), DIGITS),
        "folder": (vision.ImageFolderDataset(photo_root), PHOTOS),
        "own": (Listed([(digit, 0) for digit in DIGITS]), DIGITS),
    }[source]
    parts = [
        transforms.CropResize(1, 0, 5, 4),
        lambda x: 255 - x.asnumpy(),
        transforms.ToTensor(),
        transforms.Cast("f8"),
    ]
    dataset = dataset.transform_first(transforms.Compose(parts))
    loader = DataLoader(dataset, 4)
    assert "ToTensor + Cast" in loader.loader.explain()
    expected = np.float64([np.float32(255 - image[:4, 1:6]).transpose(2, 0, 1) / 255 for image in originals])
    assert_same(joined(loader)[0], expected)
    assert_same(dataset[3][0].asnumpy(), expected[3])


def test_a_transform_may_change_the_form_of_an_item(photo_root, backend):
    photos = vision.ImageFolderDataset(photo_root, transform=lambda image, label: (label + 0.5, image[0, 0], label))
    [((halves, negated), pixels, labels)] = DataLoader(photos.transform_first(lambda x: (x, -x)), 6)
    assert_same(pixels.asnumpy(), np.array([photo[0, 0] for photo in PHOTOS]))
    assert (halves.asnumpy() - 0.5).tolist() == (-negated.asnumpy() - 0.5).tolist() == labels.asnumpy().tolist()
    assert_same(labels.asnumpy(), np.int64(PHOTO_LABELS))


def test_a_damaged_file_is_named_or_skipped(photo_root):
    (photo_root / "a" / "0.PNG").write_bytes(b"not a picture")
    heights = vision.ImageFolderDataset(photo_root).transform(lambda image, label: len(image))
    with pytest.raises(ds.DamagedSampleError, match="0.PNG"):
        list(DataLoader(heights, 6))
    assert lists(DataLoader(heights, 6, on_error="skip")) == [[13, 14, 15, 16, 17]]


def test_torch_gets_int64_labels(mnist_root):
    torch = pytest.importorskip("torch")
    [(images, labels)] = DataLoader(vision.MNIST(mnist_root), 10, framework="torch")
    assert labels.dtype == torch.int64 and labels.tolist() == TEN
    assert lists(DataLoader(torch.arange(3), 2)) == [[0, 1], [2]]
