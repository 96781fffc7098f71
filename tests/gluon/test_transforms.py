"""Gluon's transforms against OpenCV and NumPy."""

import cv2
import numpy as np
import pytest

import gpuloader as ds
from gpuloader.gluon import data
from gpuloader.gluon.data.vision import transforms
from tests.gluon.helpers import assert_same

IMAGE = np.random.default_rng(1).integers(0, 256, (13, 22, 3), np.uint8)


def loaded(transform, images):
    loader = data.DataLoader(data.SimpleDataset(images).transform(transform), len(images))
    return next(iter(loader)).asnumpy()


def assert_close(found, expected):
    """Within the one level that resampling promises."""
    assert found.shape == expected.shape and found.dtype == np.uint8
    assert np.abs(found.astype(int) - expected).max() <= 1


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        *[(transforms.Resize((9, 7), interpolation=n), cv2.resize(IMAGE, (9, 7), interpolation=n)) for n in range(5)],
        (transforms.Resize(8), cv2.resize(IMAGE, (8, 8))),
        (transforms.Resize(8, keep_ratio=True), cv2.resize(IMAGE, (13, 8))),
        (transforms.Resize((5, 8), keep_ratio=True), cv2.resize(IMAGE, (5, 8))),
        (transforms.CenterCrop((5, 4)), IMAGE[4:8, 8:13]),
        (transforms.CenterCrop(20), cv2.resize(IMAGE[:, 4:17], (20, 20))),
        (transforms.CenterCrop((40, 10), 2), cv2.resize(IMAGE[4:9], (40, 10), interpolation=2)),
        (transforms.CenterCrop((60, 20)), cv2.resize(IMAGE[3:10], (60, 20))),
        (transforms.CropResize(3, 1, 6, 4), IMAGE[1:5, 3:9]),
        (transforms.CropResize(3, 1, 6, 4, (8, 5)), cv2.resize(IMAGE[1:5, 3:9], (8, 5))),
        (transforms.RandomResizedCrop((9, 7), (1, 1), (22 / 13, 22 / 13)), cv2.resize(IMAGE, (9, 7))),
    ],
    ids=lambda value: "" if isinstance(value, np.ndarray) else repr(value),
)
def test_geometry(transform, expected, backend):
    assert_close(transform(IMAGE).asnumpy(), expected)
    assert_close(loaded(transform, IMAGE[None])[0], expected)


@pytest.mark.parametrize("interpolation", range(5))
def test_a_small_neighbour_does_not_change_a_centre_crop(interpolation, backend):
    assert_same(loaded(transforms.CenterCrop(9, interpolation), [IMAGE, IMAGE[:4]])[0], IMAGE[2:11, 6:15])


def test_to_tensor_and_normalize_on_an_image_and_a_batch(backend):
    mean, std = np.float32([0.1, 0.2, 0.3]), np.float32([1, 2, 3])
    both = transforms.Compose([transforms.ToTensor(), transforms.Normalize(mean, std)])
    expected = ((np.float32(IMAGE) / 255 - mean) / std).transpose(2, 0, 1)
    assert_same(both(IMAGE).asnumpy(), expected)
    assert_same(both(IMAGE[None]).asnumpy()[0], expected)
    assert_same(transforms.Normalize(mean, std)(transforms.ToTensor()(IMAGE)).asnumpy(), expected)
    assert_same(loaded(both, IMAGE[None])[0], expected)


def test_normalize_of_bytes_gives_floats():
    assert_same(transforms.Normalize(100, 8)(IMAGE.T).asnumpy(), (np.float32(IMAGE.T) - 100) / 8)


@pytest.mark.parametrize(("flip", "axis"), [(transforms.RandomFlipLeftRight, 1), (transforms.RandomFlipTopBottom, 0)])
def test_half_of_the_images_flip(flip, axis, backend):
    small = IMAGE[:2, :2]
    images = loaded(flip(), np.array([small] * 200))
    kept, flipped = ((images == image).all(axis=(1, 2, 3)).sum() for image in (small, np.flip(small, axis)))
    assert kept + flipped == 200 and 70 < flipped < 130  # four standard deviations


def test_compose_hands_a_tuple_on_whole():
    halves = transforms.Compose([transforms.Cast("int32"), lambda x: (x, x), lambda pair: pair[0].asnumpy() + pair[1]])
    assert_same(halves(IMAGE).asnumpy(), np.int32(IMAGE) * 2)
    assert_same(loaded(halves, IMAGE[None])[0], np.int32(IMAGE) * 2)


def test_a_device_image_stays_on_the_device(cuda):
    [batch] = data.DataLoader(IMAGE[None], 1)
    cropped = transforms.CenterCrop((5, 4))(batch[0])
    assert not isinstance(cropped, np.ndarray)
    assert_same(cropped.asnumpy(), IMAGE[4:8, 8:13])


def test_mistakes_say_the_way_out():
    with pytest.raises(ds.DataError, match="Is ToTensor before it"):
        transforms.Normalize((0, 0, 0), (1, 1, 1))(IMAGE)
    with pytest.raises(TypeError, match="transform_first"):
        data.ArrayDataset(IMAGE[None], [0]).transform(transforms.ToTensor())[0]
    with pytest.raises(TypeError, match=r"ToTensor\(\)"):
        data.SimpleDataset([IMAGE]).transform_first(transforms.ToTensor)
    with pytest.raises(ValueError, match="interpolation must be between 0 and 4"):
        transforms.Resize(4, interpolation=9)


def test_a_random_resized_crop_in_a_map_must_be_told_which_columns_are_masks():
    rows = ds.GeneratorDataset([(IMAGE, 9 * (IMAGE[..., 0] // 128))], ["image", "mask"])
    crop = transforms.RandomResizedCrop(32)
    with pytest.raises(ds.DataError, match="would blend the class ids"):
        list(rows.map(crop, ["image", "mask"]))
    [(_, mask)] = rows.map([crop, transforms.ToTensor()], ["image", "mask"], masks="mask")
    assert np.unique(mask.asnumpy()).tolist() == [0, 9]
