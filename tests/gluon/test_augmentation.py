"""Gluon's rotations, lighting noise and RandomApply."""

import cv2
import numpy as np
import pytest

from gpuloader.gluon.data.vision import transforms
from tests.gluon.test_transforms import IMAGE, loaded

PLANES = np.float32(IMAGE.transpose(2, 0, 1) / 255)


def test_rotate_matches_opencv(backend):
    matrix = cv2.getRotationMatrix2D((10.5, 6), 25, 1)
    expected = [cv2.warpAffine(plane, matrix, (22, 13)) for plane in PLANES]
    found = loaded(transforms.Compose([transforms.ToTensor(), transforms.Rotate(25)]), [IMAGE] * 2)
    # OpenCV 4 rounds places to 1/32 of a pixel.
    np.testing.assert_allclose(found, [expected] * 2, atol=1 / 32)
    np.testing.assert_array_equal(transforms.Rotate(25)(np.stack([PLANES] * 2)), found)


@pytest.mark.parametrize("degrees", [20, -70, 135])
def test_zooming_just_hides_the_padding_or_just_keeps_the_corners(degrees):
    ones = np.ones((1, 60, 100), np.float32)
    radians = np.radians(degrees)
    growth = (100 * abs(np.sin(radians)) + 60 * abs(np.cos(radians))) / 60
    assert transforms.Rotate(degrees, zoom_out=True)(ones).sum() == pytest.approx(6000 / growth**2, rel=0.01)
    assert transforms.Rotate(degrees)(ones).min() == 0
    assert 0.5 < transforms.Rotate(degrees, zoom_in=True)(ones).min() < 0.99


def test_random_rotation_turns_some_images(backend):
    found = loaded(transforms.RandomRotation((179.999, 180), rotate_with_proba=0.3), [PLANES] * 200)
    turned = (found != PLANES).any(axis=(1, 2, 3))
    assert turned.mean() == pytest.approx(0.3, abs=0.1)
    assert abs(found[turned] - PLANES[:, ::-1, ::-1]).max() < 1e-3


def test_lighting_shifts_each_image_by_one_colour(backend):
    shifts = loaded(transforms.RandomLighting(0.1), [np.float32(IMAGE)] * 200) - IMAGE
    assert np.ptp(shifts, axis=(1, 2)).max() < 1e-4
    assert shifts.std() == pytest.approx(0.1 * 55.46 / np.sqrt(3), rel=0.2)


@pytest.mark.parametrize("form", [transforms.Compose, list])
def test_random_apply_runs_all_or_nothing(backend, form):
    found = loaded(transforms.RandomApply(form([lambda x: x // 2, lambda x: x[::-1]]), p=0.3), [IMAGE] * 200)
    changed = (found != IMAGE).any(axis=(1, 2, 3))
    assert changed.mean() == pytest.approx(0.3, abs=0.1)
    assert (found[changed] == IMAGE[::-1] // 2).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: transforms.Rotate(5, zoom_in=True, zoom_out=True), "not both"),
        (lambda: transforms.Rotate(5)(IMAGE), "channels last"),
        (lambda: transforms.RandomRotation((9, 1)), "angle_limits"),
        (lambda: transforms.RandomRotation((1, 9), rotate_with_proba=2), "rotate_with_proba"),
        (lambda: transforms.RandomLighting(-1), "alpha"),
        (lambda: transforms.RandomApply(transforms.Cast(), 2), "p must"),
    ],
)
def test_misuse_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
