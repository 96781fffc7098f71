"""Warps against OpenCV, Pillow and torchvision, and what they do to masks."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image

import gpuloader as ds
from gpuloader import vision
from gpuloader.vision import Inter
from tests import images as files
from tests.ops.harness import assert_same, noise, run, run_columns

IMAGES = [noise(30, 41, 3), noise(17, 9, 3), noise(1, 1, 3)]
FILL = (10, 200, 30)


def assert_nearest(actual, expected):
    """A place within rounding of the line between two pixels may go to either."""
    for got, wanted in zip(actual, expected, strict=True):
        assert got.shape == wanted.shape
        assert (got != wanted).mean() < 0.01


@pytest.mark.parametrize("degrees", [-31, 0, 117.5, 180])
@pytest.mark.parametrize("center", [None, (10, 5)])
def test_nearest_rotation_matches_pillow(backend, degrees, center):
    corner_based = center and (center[0] + 0.5, center[1] + 0.5)
    expected = [np.asarray(Image.fromarray(x).rotate(degrees, center=corner_based, fillcolor=FILL)) for x in IMAGES]
    assert_nearest(run([vision.Rotate(degrees, center=center, fill_value=FILL)], IMAGES), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize(("mode", "flag"), [(Inter.BILINEAR, cv2.INTER_LINEAR), (Inter.BICUBIC, cv2.INTER_CUBIC)])
def test_blended_rotation_matches_opencv(backend, dtype, mode, flag):
    # OpenCV 4 rounds places to 1/32 of a pixel, which costs under one level where neighbours differ by 30 or less.
    for channels in (1, 3):
        image = (noise(30, 41, channels) // 16 + 100).astype(dtype)
        matrix = cv2.getRotationMatrix2D((20, 14.5), 33, 1)
        expected = cv2.warpAffine(image, matrix, (41, 30), flags=flag, borderValue=(90,) * 4).reshape(image.shape)
        assert_same(run([vision.Rotate(33, mode, fill_value=90)], [image]), [expected], 1)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, np.int32, np.float64])
def test_quarter_turns_move_any_dtype_exactly(backend, dtype):
    images = [(image % 7).astype(dtype) for image in IMAGES]
    for turns in (1, 2, 3):
        assert_same(run([vision.Rotate(90 * turns, expand=True)], images), [np.rot90(x, turns) for x in images])


def test_expand_has_mindspores_size_and_keeps_the_area(backend):
    [turned] = run([vision.Rotate(30, expand=True)], [np.ones((30, 41), np.uint8)])
    assert turned.shape == (46, 51)
    assert turned.sum() == pytest.approx(30 * 41, rel=0.01)


def test_every_frame_of_a_row_is_warped_alike(backend):
    clip = noise(3, 12, 10, 3)
    for op in (vision.RandomRotation(90, Inter.BILINEAR), vision.RandomRotation(90, expand=True)):
        assert_same(run([op], [clip]), [np.stack([run([op], [frame])[0] for frame in clip])])


@pytest.mark.parametrize(
    ("options", "place"),
    [
        ({"translate": (0.1, 0.1, 0.2, 0.2)}, (18.2, 34.1)),
        ({"shear": (30, 30)}, (10, 35.8)),
        ({"shear": (20, 20, 30, 30)}, (2.1, 33.6)),
        ({"scale": (0.5, 0.5)}, (15, 25)),
        ({"degrees": (90, 90)}, (30, 30)),
    ],
)
def test_affine_moves_a_dot_in_mindspores_directions(backend, options, place):
    dot = np.zeros((41, 41), np.float32)
    dot[10, 30] = 1
    [moved] = run([vision.RandomAffine(**{"degrees": 0, **options}, resample=Inter.BILINEAR)], [dot])
    np.testing.assert_allclose((np.indices(dot.shape) * moved).sum(axis=(1, 2)) / moved.sum(), place, atol=0.15)


def test_affine_matches_torchvision(backend):
    functional = pytest.importorskip("torchvision.transforms.functional")
    image = noise(40, 50, 3)
    op = vision.RandomAffine((27, 27), (0.1, 0.1, -0.2, -0.2), (1.3, 1.3), (10, 10, -20, -20), fill_value=FILL)
    expected = functional.affine(Image.fromarray(image), 27, (5, -8), 1.3, (10, -20), fill=FILL)
    assert_nearest(run([op], [image]), [np.asarray(expected)])


def test_perspective_is_projective_and_pulls_corners_in(backend):
    # Each pixel holds its own place, from 1, so the result shows the map.
    places = np.float32(np.indices((40, 60))[::-1].transpose(1, 2, 0)) + 1
    source = np.dstack([places, np.ones((40, 60), np.float32)])
    corners, pulls = np.float32([[0, 0], [60, 0], [0, 40], [60, 40]]), []
    for warped in run([vision.RandomPerspective(0.6, 1.0, Inter.BILINEAR)], [source] * 30):
        whole = warped[..., 2] > 1 - 1e-6
        matrix, _ = cv2.findHomography(warped[whole][:, :2] - 1, places[whole] - 1)
        np.testing.assert_allclose(cv2.warpPerspective(source, matrix, (60, 40))[whole], warped[whole], atol=0.05)
        pulls.append((cv2.perspectiveTransform(corners[None] - 0.5, matrix)[0] + 0.5 - corners) / ([30, 20] - corners))
    np.testing.assert_allclose(np.quantile(pulls, [0, 0.5, 1]), [0, 0.3, 0.6], atol=0.06)


def test_perspective_and_rotation_draw_as_asked():
    rows = run([vision.RandomPerspective(prob=0.3, interpolation=Inter.NEAREST)], np.ones((1000, 20, 20), np.uint8))
    assert np.mean([not row.all() for row in rows]) == pytest.approx(0.3, abs=0.05)
    ramps = np.tile(np.float32(np.arange(5)), (1000, 5, 1))
    turned = np.array(run([vision.RandomRotation(40, Inter.BILINEAR)], ramps))
    degrees = np.degrees(np.arcsin(2 - turned[:, 3, 2]))
    np.testing.assert_allclose(np.quantile(degrees, [0, 0.25, 0.5, 1]), [-40, -20, 0, 40], atol=3)


WARPS = [
    lambda mode: vision.RandomRotation(80, mode, fill_value=99),
    lambda mode: vision.RandomRotation(80, mode, expand=True, fill_value=99),
    lambda mode: vision.RandomAffine(30, (-0.2, 0.2), (0.7, 1.3), 10, mode, 99),
    lambda mode: vision.RandomPerspective(0.5, 0.8, mode),
]


@pytest.mark.parametrize("make", WARPS)
def test_a_mask_shares_the_draw_and_gains_no_class(backend, make):
    masks = [np.int64([3, 40, 250])[noise(13, 18, seed=seed) % 3] for seed in range(6)]
    images = [np.uint8(mask)[..., None].repeat(3, 2) for mask in masks]
    _, moved = run_columns([make(Inter.BICUBIC)], [images, masks], masks=[False, True])
    assert set(np.concatenate(moved, axis=None)) == {0, 3, 40, 250}
    assert_same(moved, [np.int64(row[..., 0]) * (row[..., 0] != 99) for row in run([make(Inter.NEAREST)], images)])
    with pytest.raises(ValueError, match="masks="):
        run_columns([make(Inter.BICUBIC)], [images, masks])


def test_files_and_palette_masks_go_through_a_pipeline(backend):
    classes = np.uint8([[1, 7], [20, 1]]).repeat(15, 0).repeat(20, 1)
    mask, palette_file = Image.fromarray(classes), io.BytesIO()
    mask.putpalette(noise(768).tobytes())
    mask.save(palette_file, "PNG")
    pair = [np.frombuffer(file, np.uint8) for file in (files.png(np.uint16(classes) * 3000), palette_file.getvalue())]
    ops = [
        vision.Decode(mode="uint16"),
        vision.RandomResizedCrop(32, (0.5, 1)),
        vision.RandomHorizontalFlip(),
        vision.RandomRotation(30, Inter.BILINEAR),
        vision.GaussianBlur(3, 0.3),
    ]
    dataset = ds.GeneratorDataset([pair] * 6, ["image", "mask"]).map(ops, ["image", "mask"], masks=["mask"]).batch(6)
    [(images, masks)] = [[array.asnumpy() for array in batch] for batch in dataset]
    assert (images.dtype, masks.dtype) == (np.uint16, np.uint8)
    assert set(masks.ravel()) == {0, 1, 7, 20}
    # They differ only along the edges of classes, where the image is blended.
    for image, moved in zip(images[..., 0], masks.reshape(6, 32, 32), strict=True):
        square = np.ones((7, 7), np.uint8)
        inner = cv2.erode(moved, square, borderValue=0) == cv2.dilate(moved, square, borderValue=255)
        assert inner.sum() > 50
        np.testing.assert_array_equal(image[inner], np.uint16(moved[inner]) * 3000)
