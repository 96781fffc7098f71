"""Random ops draw from the distributions that they state. Bounds are about five standard errors."""

import numpy as np
import pytest

from gpuloader import vision
from gpuloader.core.column import Column
from tests import images
from tests.ops.harness import record, run

ROWS = 4000


def coordinates(height, width):
    """`ROWS` rows of one image whose pixels hold their own (y, x), counted from 1."""
    image = np.dstack(np.mgrid[1 : height + 1, 1 : width + 1]).astype(np.uint8)
    return Column.from_array(image[None]).take(np.zeros(ROWS, np.int64))


def test_flips_are_independent_and_follow_prob():
    result = np.array(run([vision.RandomVerticalFlip(0.2), vision.RandomHorizontalFlip()], coordinates(2, 2)))
    vertical, horizontal = (result[:, 0, 0] == 2).T
    assert [vertical.mean(), horizontal.mean(), (vertical & horizontal).mean()] == pytest.approx(
        [0.2, 0.5, 0.1], abs=0.04
    )
    assert (np.array(run([vision.RandomHorizontalFlip(0)], coordinates(1, 2)))[:, 0, 0] == 1).all()


@pytest.mark.parametrize(
    ("op", "shape", "places"),
    [
        (vision.RandomCrop(5), (7, 8), 3 * 4),
        (vision.RandomCrop(5, padding=(1, 2)), (5, 5), 5 * 3),
        (vision.RandomCrop(5, pad_if_needed=True), (3, 6), 3 * 2),
    ],
)
def test_random_crop_reaches_every_place_equally(op, shape, places):
    centres, counts = np.unique(np.array(run([op], coordinates(*shape)))[:, 2, 2], axis=0, return_counts=True)
    assert len(counts) == places
    assert centres.mean(axis=0).tolist() == [(shape[0] + 1) / 2, (shape[1] + 1) / 2]
    assert abs(counts - ROWS / places).max() < 5 * (ROWS / places) ** 0.5


def drawn_boxes(op, height, width):
    """(top, left, height, width) vectors, read from the windows that the op asks to have decoded."""
    calls, file = [], images.jpeg(np.zeros((height, width, 3), np.uint8))
    run([op], images.column([file]).take(np.zeros(ROWS, np.int64)), watch=record("decode", calls))
    return np.concatenate([windows for _, windows, _ in calls]).T


def test_random_resized_crop_is_uniform_in_area_log_ratio_and_place():
    tops, lefts, heights, widths = drawn_boxes(vision.RandomCropDecodeResize(2, (0.1, 0.3), (0.5, 2)), 120, 160)
    shares = [0, 0.25, 0.5, 0.75, 1]
    assert np.quantile(heights * widths / (120 * 160), shares) == pytest.approx(np.linspace(0.1, 0.3, 5), abs=0.01)
    assert np.quantile(np.log2(widths / heights), shares) == pytest.approx(np.linspace(-1, 1, 5), abs=0.08)
    for place in (tops / (120 - heights), lefts / (160 - widths)):
        assert np.quantile(place, shares) == pytest.approx(shares, abs=0.05)


def test_with_no_fitting_attempt_the_box_is_central():
    op = vision.RandomCropDecodeResize(2, scale=(0.9, 1))
    assert np.unique(drawn_boxes(op, 9, 61), axis=1).T.tolist() == [[0, 25, 9, 12]]
    assert np.unique(drawn_boxes(op, 61, 9), axis=1).T.tolist() == [[25, 0, 12, 9]]
