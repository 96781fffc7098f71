"""Calling an op on one sample."""

import numpy as np
import pytest
from PIL import Image

from gpuloader import transforms, vision
from gpuloader.core import random
from gpuloader.core.errors import DamagedSampleError, DataError
from tests import images
from tests.ops.harness import assert_same, noise

IMAGE = noise(20, 30, 3)


def test_arrays_views_pil_images_and_bytes_give_plain_numpy():
    flip = vision.HorizontalFlip()
    results = [
        flip(IMAGE),
        flip(np.asfortranarray(IMAGE)),
        flip(Image.fromarray(IMAGE)),
        transforms.Compose([vision.Decode(), flip])(images.png(IMAGE)),
    ]
    assert_same(results, [IMAGE[:, ::-1]] * 4)
    assert all(type(result) is np.ndarray and result.flags.writeable for result in results)
    assert flip(IMAGE.astype(">u2")).tolist() == IMAGE[:, ::-1].tolist()


def test_a_result_is_the_callers_own():
    assert not np.shares_memory(transforms.TypeCast("uint8")(IMAGE), IMAGE)
    large = noise(600, 600, 3)
    kept = vision.VerticalFlip()(large)
    for _ in range(3):
        vision.HorizontalFlip()(large)
    assert_same([kept], [large[::-1]])


def test_a_second_call_works_on_its_own_values_shape_and_op():
    ops = [vision.Rescale(2, 1), vision.Rescale(3, 0)]
    for image in (IMAGE, IMAGE[::-1], 255 - IMAGE, IMAGE[:5], IMAGE.astype(">u2"), IMAGE.astype(">u2") + 256, IMAGE):
        assert_same([op(image) for op in ops], [image * np.float32(2) + 1, image * np.float32(3)])
    one_hot = transforms.OneHot(3)
    assert [one_hot(np.array(label)).tolist() for label in (0, 2)] == [[1, 0, 0], [0, 0, 1]]


def test_draws_differ_between_calls_and_repeat_from_the_seed():
    def crops():
        random.restart_direct_keys()
        return [vision.RandomCrop(4)(IMAGE).tobytes() for _ in range(8)]

    assert crops() == crops() and len(set(crops())) > 4


def test_several_values_share_a_draw():
    image, mask = vision.RandomCrop(4)(IMAGE, IMAGE[..., 0])
    assert_same([image[..., 0]], [mask])
    _, mask = vision.Resize(7)(IMAGE, IMAGE[..., 0] & 128, masks=[False, True])
    assert set(np.unique(mask)) == {0, 128}


def test_compose_passes_values_through_functions():
    composed = transforms.Compose([lambda x: (x, x + 1), vision.VerticalFlip(), np.maximum, vision.HWC2CHW()])
    assert_same([composed(IMAGE)], [np.maximum(IMAGE, IMAGE + 1)[::-1].transpose(2, 0, 1)])


def test_errors_are_plain():
    with pytest.raises(DataError, match="RandomCrop") as caught:
        vision.RandomCrop(64)(IMAGE)
    assert type(caught.value) is DataError
    with pytest.raises(DamagedSampleError):
        vision.Decode()(b"not an image")


def test_a_cupy_array_stays_on_its_gpu(cuda):
    import cupy

    result = transforms.Compose([vision.HorizontalFlip(), vision.HWC2CHW()])(cupy.asarray(IMAGE))
    assert isinstance(result, cupy.ndarray)
    assert_same([result.get()], [IMAGE[:, ::-1].transpose(2, 0, 1)])
