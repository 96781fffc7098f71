"""Colour ops and stencils against Pillow and OpenCV."""

import itertools

import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

from gpuloader import vision
from tests.ops.harness import assert_same, noise, run

# Odd sizes put rows at every alignment; the narrow ranges give the histogram ops something to do.
IMAGES = [noise(29, 17, 3), noise(8, 61, 3) // 3 + 40, noise(1, 1, 3), noise(2, 3, 3), np.full((5, 5, 3), 9, np.uint8)]
GREY = np.array([0.299, 0.587, 0.114])


def by_pillow(change, images=IMAGES):
    return [np.asarray(change(Image.fromarray(image))) for image in images]


@pytest.mark.parametrize("factor", [0, 0.6, 1.9])
@pytest.mark.parametrize(
    ("make", "enhancer"),
    [
        (lambda ends: vision.RandomColorAdjust(brightness=ends), ImageEnhance.Brightness),
        (lambda ends: vision.RandomColorAdjust(contrast=ends), ImageEnhance.Contrast),
        (lambda ends: vision.RandomColorAdjust(saturation=ends), ImageEnhance.Color),
        (vision.RandomSharpness, ImageEnhance.Sharpness),
    ],
)
def test_enhancements_match_pillow(backend, make, enhancer, factor):
    # Pillow rounds the image that it blends with, and then truncates; we round once.
    assert_same(run([make((factor, factor))], IMAGES), by_pillow(lambda image: enhancer(image).enhance(factor)), 1)


@pytest.mark.parametrize("turn", [-0.5, -0.1, 0.002, 0.3])
def test_hue_matches_opencv(backend, turn):
    image = noise(64, 67, 3)
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL)
    hsv[..., 0] += np.uint8(int(255 * turn) % 256)
    op = vision.RandomColorAdjust(hue=(turn, turn))
    # OpenCV's way back is in floats too, in another order.
    assert_same(run([op], [image]), [cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)], 1)

    floats = np.float32(image / 255)
    hsv = cv2.cvtColor(floats, cv2.COLOR_RGB2HSV)
    hsv[..., 0] = (hsv[..., 0] + 360 * turn) % 360
    assert_same(run([op], [floats]), [cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)], 1e-5)


def test_floats_are_not_clipped(backend):
    image = noise(9, 11, 3, dtype=np.float32) - 50
    grey = (image @ GREY)[..., None]
    for op, expected in [
        (vision.RandomColorAdjust(brightness=(2, 2)), 2 * image),
        (vision.RandomColorAdjust(contrast=(2, 2)), 2 * image - grey.mean()),
        (vision.RandomColorAdjust(saturation=(2, 2)), 2 * image - grey),
        (vision.RandomGrayscale(1), grey.repeat(3, 2)),
        (vision.Invert(), 255 - image),
    ]:
        assert_same(run([op], [image]), [np.float32(expected)], 1e-4, repr(op))


def test_adjustments_come_in_every_order(backend):
    steps = {"brightness": (1.7, 1.7), "contrast": (0.4, 0.4), "saturation": (1.8, 1.8), "hue": (0.2, 0.2)}
    image = noise(6, 6, 3)
    orders = {
        run([vision.RandomColorAdjust(**{name: steps[name]}) for name in order], [image], device="cpu")[0].tobytes()
        for order in itertools.permutations(steps)
    }
    assert len(orders) > 20
    assert {row.tobytes() for row in run([vision.RandomColorAdjust(**steps)], [image] * 250)} == orders


def test_a_number_is_a_range_around_no_change():
    op = vision.RandomColorAdjust(0.5, 2, 0, 0.25)
    assert (op.brightness, op.contrast, op.saturation, op.hue) == ((0.5, 1.5), (0, 3), (1, 1), (-0.25, 0.25))
    factors = np.array(run([vision.RandomColorAdjust(0.5)], np.ones((2000, 1, 1, 3), np.float32)))[:, 0, 0, 0]
    np.testing.assert_allclose(np.quantile(factors, [0, 0.25, 0.5, 1]), [0.5, 0.75, 1, 1.5], atol=0.04)


@pytest.mark.parametrize(
    ("op", "change", "tolerance"),
    [
        (vision.Invert(), ImageOps.invert, 0),
        (vision.RandomSolarize((100, 100)), lambda image: ImageOps.solarize(image, 100), 0),
        (vision.RandomPosterize(3), lambda image: ImageOps.posterize(image, 3), 0),
        (vision.RandomPosterize(), lambda image: image, 0),
        # Pillow's grey has 16-bit weights, and its table truncates a product in floats where ours is exact.
        (vision.RandomGrayscale(1), lambda image: image.convert("L").convert("RGB"), 1),
        (vision.AutoContrast(), ImageOps.autocontrast, 1),
        (vision.AutoContrast(12.5, [9, 40, 41]), lambda image: ImageOps.autocontrast(image, 12.5, [9, 40, 41]), 1),
        (vision.AutoContrast(50), lambda image: ImageOps.autocontrast(image, 50), 1),
    ],
)
def test_level_ops_match_pillow(backend, op, change, tolerance):
    for images in (IMAGES, [image[..., 0] for image in IMAGES])[: 1 if op.name == "RandomGrayscale" else 2]:
        assert_same(run([op], images), by_pillow(change, images), tolerance)


def test_equalize_matches_opencv(backend):
    images = [*IMAGES, noise(40, 41, 4) // 2, noise(7, 9, 2), noise(7, 9, 1)]
    expected = [np.dstack([cv2.equalizeHist(plane) for plane in cv2.split(image)]) for image in images]
    assert_same(run([vision.Equalize()], images), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize(("size", "sigma"), [((3, 7), (1.0, 2.0)), ((23, 23), (0.3, 9.0)), ((1, 5), None)])
def test_blur_matches_opencv(backend, dtype, size, sigma):
    images = [image.astype(dtype) for image in IMAGES]
    across, down = sigma or [0.3 * ((side - 1) / 2 - 1) + 0.8 for side in size]
    kernels = [cv2.getGaussianKernel(side, deviation) for side, deviation in zip(size, (across, down), strict=True)]
    exact = [cv2.sepFilter2D(np.float64(image), -1, *kernels) for image in images]
    # Integers are rounded after each axis.
    expected = [(image if dtype == np.float32 else image.round()).astype(dtype) for image in exact]
    assert_same(run([vision.GaussianBlur(size, sigma)], images), expected, 1e-3 if dtype == np.float32 else 1)


def test_each_image_draws_its_sigma(backend):
    dots = np.zeros((100, 1, 21), np.float32)
    dots[..., 10] = 1
    blurred = np.array(run([vision.GaussianBlur(21, sigma_range=(0.5, 2))], dots))[:, 0]
    sigmas = np.sqrt(0.5 / np.log(blurred[:, 10] / blurred[:, 11]))
    np.testing.assert_allclose(np.quantile(sigmas, [0, 0.5, 1]), [0.5, 1.25, 2], atol=0.2)
    np.testing.assert_allclose(blurred, [cv2.getGaussianKernel(21, sigma)[:, 0] for sigma in sigmas], atol=1e-5)


def test_channels_first_gives_the_same_pixels(backend):
    for op in (vision.GaussianBlur(5), vision.RandomSharpness(), vision.Invert()):
        first = run([vision.HWC2CHW(), op], IMAGES)
        assert_same(first, [image.transpose(2, 0, 1) for image in run([vision.Pad(0), op], IMAGES)])


def test_level_draws_cover_their_ranges():
    ramps = np.tile(np.arange(256, dtype=np.uint8), (600, 1, 1))
    counts = [len(np.unique(row)) for row in run([vision.RandomPosterize((2, 4))], ramps)]
    assert all(160 < counts.count(levels) < 240 for levels in (4, 8, 16))
    inverted = [np.flatnonzero(row != ramps[0]) for row in run([vision.RandomSolarize((100, 103))], ramps)]
    assert {tuple(levels) for levels in inverted} == {
        tuple(range(low, high + 1)) for low in range(100, 104) for high in range(low, 104)
    }
    rows = run([vision.RandomGrayscale(0.25)], np.tile(np.uint8([255, 0, 0]), (2000, 1, 1, 1)))
    assert np.mean([row[0, 0, 1] > 0 for row in rows]) == pytest.approx(0.25, abs=0.03)


def test_lighting_has_the_covariance_that_mindspore_gives():
    shifts = np.array(run([vision.RandomLighting(1.0)], np.zeros((8000, 1, 1, 3), np.float32))).reshape(-1, 3)
    measured = [[972.5, 988.0, 987.6], [988.0, 1018.8, 1028.1], [987.6, 1028.1, 1050.3]]  # from 2,000 of its draws
    np.testing.assert_allclose(np.cov(shifts.T), measured, rtol=0.08)
    np.testing.assert_allclose(np.linalg.eigvalsh(np.cov(shifts.T))[:2], np.linalg.eigvalsh(measured)[:2], rtol=0.3)
    np.testing.assert_allclose(shifts.mean(axis=0), 0, atol=1.2)
