"""Each colour transform moves an image along its own line, over the whole of its range."""

import colorsys

import numpy as np
import pytest

from gpuloader.gluon.data.vision import transforms
from tests.gluon.test_transforms import loaded

IMAGE = np.uint8([[[140, 100, 70], [40, 60, 90]]])
IMAGES = np.array([IMAGE] * 100)
GREYS = (IMAGE @ [0.299, 0.587, 0.114])[..., None]


@pytest.mark.parametrize(
    ("transform", "centre"),
    [
        (transforms.RandomBrightness(0.5), 0.0),
        (transforms.RandomContrast(0.5), GREYS.mean()),
        (transforms.RandomSaturation(0.5), GREYS),
        (transforms.RandomColorJitter(0, 0, 0.5), GREYS),
    ],
)
def test_factors(transform, centre, backend):
    before, after = (IMAGE - centre).ravel(), (loaded(transform, IMAGES) - centre).reshape(100, -1)
    factors = after @ before / (before @ before)
    assert np.abs(after - factors[:, None] * before).max() < 1.5  # the grey and the result are rounded
    assert 0.45 < factors.min() < 0.6 and 1.4 < factors.max() < 1.55


@pytest.mark.parametrize(("hue", "reach"), [(0.1, 0.1), (2, 0.5)])
def test_hue(hue, reach, backend):
    after = [colorsys.rgb_to_hsv(*image[0, 0] / 255)[0] for image in loaded(transforms.RandomHue(hue), IMAGES)]
    turns = (np.array(after) - colorsys.rgb_to_hsv(*IMAGE[0, 0] / 255)[0] + 0.5) % 1 - 0.5
    assert np.allclose([turns.min(), turns.max()], [-reach, reach], rtol=0.2)


def test_a_negative_amount_is_refused():
    with pytest.raises(ValueError, match="RandomContrast: contrast"):
        transforms.RandomContrast(-1)
