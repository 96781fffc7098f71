"""Calling an op on one sample."""

import copy

import numpy as np
import pytest
from PIL import Image

import gpuloader as ds
from gpuloader import transforms, vision
from gpuloader.core import random
from gpuloader.core.errors import DamagedSampleError, DataError
from gpuloader.engine import direct
from tests import images
from tests.ops.harness import assert_same, noise
from tests.ops.test_augmentation import OPS as AUGMENTATIONS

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
    for image in (IMAGE, IMAGE[::-1], 255 - IMAGE, IMAGE[:5], IMAGE.astype(">u2"), IMAGE.astype(">u2") + 256) * 5:
        assert_same([op(image) for op in ops], [image * np.float32(2) + 1, image * np.float32(3)])
    one_hot = transforms.OneHot(3)
    assert [one_hot(np.array(label)).tolist() for label in (0, 2) * 4] == [[1, 0, 0], [0, 0, 1]] * 4


_CROP, _FLIP = vision.RandomCrop(16, padding=3), vision.RandomHorizontalFlip()
_CHAINS = [
    [_CROP, _FLIP, vision.Normalize([1, 2, 3], [4, 5, 6]), vision.HWC2CHW(), vision.RandomErasing(value="random")],
    [vision.RandomResizedCrop(12), vision.RandomColorAdjust(0.4, 0.4, 0.4, 0.1)],
    [vision.RandomShortestSize([8, 12, 20]), vision.RandomZoomOut()],
    [transforms.RandomChoice([vision.Resize(8), _CROP])],
    [vision.RandomRotation(30, expand=True)],
    *([op] for op in AUGMENTATIONS),
]


@pytest.mark.parametrize("ops", _CHAINS, ids=lambda ops: "+".join(op.name for op in ops))
def test_repeated_calls_give_what_new_ops_would(ops):
    def calls(same):
        random.restart_direct_keys(0)
        return [transforms.Compose(list(map(same, ops)))(IMAGE + np.uint8(number)) for number in range(140)]

    assert_same(calls(lambda op: op), calls(copy.copy))


def test_repeated_calls_in_a_function_follow_their_row_and_are_seldom_lowered(monkeypatch):
    def rows(same):
        views = ds.NumpySlicesDataset(noise(300, 20, 30, 3), ["image"]).map(lambda x: [same(_CROP)(x) for _ in "ab"])
        return [np.asarray(row) for (row,) in views]

    expected, lowered, run_ops = rows(copy.copy), [], direct.run_ops
    monkeypatch.setattr(direct, "run_ops", lambda *given: lowered.append(1) or run_ops(*given))
    assert_same(rows(lambda op: op), expected)
    assert len(lowered) < 5


def test_repeated_calls_of_a_choice_among_edits_are_seldom_lowered(monkeypatch):
    op, lowered, run_ops = transforms.RandomApply([vision.Invert()]), [], direct.run_ops
    monkeypatch.setattr(direct, "run_ops", lambda *given: lowered.append(1) or run_ops(*given))
    assert {op(IMAGE).tobytes() for _ in range(100)} == {IMAGE.tobytes(), (255 - IMAGE).tobytes()}
    assert len(lowered) < 5


def test_only_the_call_that_draws_a_bad_branch_fails():
    op, outcomes = transforms.RandomApply([vision.CenterCrop(1), vision.RandomCrop(2)], 0.1), []
    for _ in range(100):
        try:
            outcomes.append(op(IMAGE).shape)
        except DataError:
            outcomes.append(None)
    assert set(outcomes) == {IMAGE.shape, None} and outcomes.count(None) < 30


def test_draws_differ_between_calls_and_repeat_from_the_seed():
    def crops():
        random.restart_direct_keys(0)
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
