"""What holds for every augmentation: the same bytes everywhere, few launches, and clear refusals."""

import pickle

import numpy as np
import pytest

from gpuloader import transforms, vision
from gpuloader.core.random import Draws
from gpuloader.vision import ImageBatchFormat, Inter
from tests.ops.harness import assert_same, draws_for, explain_ops, noise, run, run_columns

IMAGES = [noise(5 + row % 7, 6 + row % 11, 3, seed=row) for row in range(24)]
ON_FLOATS_TOO = [
    vision.RandomColorAdjust(0.4, 0.4, 0.4, 0.1),
    vision.RandomGrayscale(0.5),
    vision.RandomLighting(0.5),
    vision.Invert(),
    vision.RandomSharpness(),
    vision.GaussianBlur(9, sigma_range=(0.1, 2)),
    vision.CutOut(4, 3),
    vision.RandomErasing(value="random", is_hwc=True),
]
COLOURS = [
    *ON_FLOATS_TOO,
    vision.RandomSolarize(),
    vision.RandomPosterize((1, 8)),
    vision.AutoContrast(3),
    vision.Equalize(),
]
WARPS = [
    vision.RandomRotation(180, Inter.BICUBIC, expand=True, fill_value=(1, 2, 3)),
    vision.RandomAffine(30, (-0.2, 0.2), (0.5, 2), 20, Inter.BILINEAR, 7),
    vision.RandomPerspective(1.0, interpolation=Inter.NEAREST),
]
POLICIES = [vision.RandAugment(3, 20, interpolation=Inter.BICUBIC), vision.TrivialAugmentWide(), vision.AutoAugment()]
OPS = [*COLOURS, *WARPS, *POLICIES, transforms.RandomChoice(COLOURS), transforms.RandomChoice(WARPS)]


def name_of(op):
    return op.name


@pytest.mark.parametrize("op", OPS, ids=name_of)
def test_both_back_ends_give_the_same_bytes(cuda, op):
    assert_same(run([op], IMAGES), run([op], IMAGES, device="cpu"))
    if op in ON_FLOATS_TOO + WARPS:
        floats = [np.float32(image) / 3 for image in IMAGES]
        # A float image's mean is summed in another order.
        assert_same(run([op], floats), run([op], floats, device="cpu"), 1e-4 * (op is COLOURS[0]))


@pytest.mark.parametrize("op", OPS, ids=name_of)
def test_a_row_depends_on_its_key_alone(op):
    before, keys = [image.copy() for image in IMAGES], draws_for(len(IMAGES)).keys
    alone = [run([op], [image], draws=Draws(keys[row : row + 1]))[0] for row, image in enumerate(IMAGES)]
    assert_same(run([pickle.loads(pickle.dumps(op))], IMAGES), alone)
    assert_same(IMAGES, before)


def test_fusion_changes_no_byte(backend):
    ops = [
        vision.RandomHorizontalFlip(),
        *POLICIES,
        *COLOURS[:8],
        vision.Pad(1),
        *WARPS,
        vision.Resize(9),
        *COLOURS[8:],
    ]
    assert_same(run(ops, IMAGES), run(ops, IMAGES, fused=False))


def test_large_images_are_shared_among_threads_and_blocks(cuda):
    images = [noise(300, 320, 3), noise(3, 5, 3), noise(310, 200, 3) // 2]
    ops = [vision.Equalize(), COLOURS[0], vision.RandomRotation(20), vision.RandomSharpness()]
    assert_same(run(ops, images), run(ops, images, device="cpu"))


def test_a_chunk_may_have_no_rows(backend):
    assert run(OPS, np.zeros((0, 4, 4, 3), np.uint8)) == []


def test_neighbours_are_explained_as_one_pass():
    ops = [vision.Resize(8), vision.RandAugment(), vision.Invert(), vision.HWC2CHW(), vision.RandomErasing()]
    assert explain_ops(ops, noise(64, 9, 9, 3)) == ["Resize", "RandAugment + Invert", "HWC2CHW", "RandomErasing"]


def test_colour_ops_leave_masks_alone(backend):
    assert_same(run_columns(COLOURS, [IMAGES, IMAGES], masks=[False, True])[1], IMAGES)


@pytest.mark.parametrize(
    ("op", "most"),
    [
        (vision.RandAugment(), 6),
        (vision.TrivialAugmentWide(), 4),
        (transforms.RandomChoice([*COLOURS[1:6], *COLOURS[7:], *WARPS[1:]]), 4),
        (transforms.RandomApply(COLOURS, 0), 1),
    ],
)
def test_rows_that_drew_different_ops_share_launches(emulator, op, most):
    with emulator.counting() as counted:
        run([vision.HorizontalFlip(), op], noise(100, 6, 6, 3))
    assert counted["launches"] <= most
    assert counted["uploads"] == counted["downloads"] == 1  # the download is the test's own


@pytest.mark.parametrize(
    ("op", "image", "message"),
    [
        (vision.RandomColorAdjust(), noise(4, 4), "3 channels"),
        (vision.RandAugment(), noise(4, 4, 4), "3 channels"),
        (vision.RandomGrayscale(), noise(4, 4, 2), "1 or 3 channels"),
        (vision.Equalize(), noise(4, 4, 5), "1 to 4 channels"),
        (vision.RandAugment(), np.zeros((4, 4, 3), np.float32), "needs uint8 pixels"),
        (vision.Rotate(5, Inter.BILINEAR), np.zeros((4, 4), np.int32), "uint8 or uint16 or float32"),
        (vision.Invert(), noise(9), "Decode"),
        (vision.Invert(), noise(0, 4, 3), "empty"),
        (transforms.Compose([vision.HWC2CHW(), vision.Equalize()]), noise(4, 4, 3), "channels last"),
        (vision.RandomErasing(), noise(8, 8, 3), "is_hwc=False means CHW"),
        (vision.CutOut(2), noise(3, 8, 8), "is_hwc=True means HWC"),
        (vision.RandomErasing(value=0.5), noise(3, 8, 8), "cannot hold"),
        (vision.RandomErasing(value=(1, 2)), noise(3, 8, 8), "3 channels"),
        (vision.Rotate(45, expand=True), np.zeros((1, 100_000), np.uint8), "max_image_pixels"),
    ],
)
def test_images_that_an_op_cannot_take_are_refused(op, image, message):
    with pytest.raises(ValueError, match=message):
        op(image)


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        (vision.RandomColorAdjust, {"brightness": -1}),
        (vision.RandomColorAdjust, {"contrast": (2, 1)}),
        (vision.RandomColorAdjust, {"hue": 0.6}),
        (vision.RandomColorAdjust, {"hue": (-0.6, 0)}),
        (vision.RandomGrayscale, {"prob": 2}),
        (vision.RandomLighting, {"alpha": float("nan")}),
        (vision.RandomSolarize, {"threshold": (9, 1)}),
        (vision.RandomSolarize, {"threshold": 9}),
        (vision.RandomPosterize, {"bits": 0}),
        (vision.RandomSharpness, {"degrees": 1}),
        (vision.AutoContrast, {"cutoff": 51}),
        (vision.AutoContrast, {"ignore": [256]}),
        (vision.GaussianBlur, {"kernel_size": 4}),
        (vision.GaussianBlur, {"kernel_size": 3, "sigma": -1}),
        (vision.GaussianBlur, {"kernel_size": 3, "sigma": 1, "sigma_range": (1, 2)}),
        (vision.Rotate, {"degrees": (1, 2)}),
        (vision.Rotate, {"degrees": 1, "center": 3}),
        (vision.Rotate, {"degrees": 1, "resample": Inter.LANCZOS}),
        (vision.RandomRotation, {"degrees": -5}),
        (vision.RandomAffine, {"degrees": 0, "translate": (0, 2)}),
        (vision.RandomAffine, {"degrees": 0, "scale": (0, 0)}),
        (vision.RandomAffine, {"degrees": 0, "shear": (1, 2, 3)}),
        (vision.RandomPerspective, {"distortion_scale": 1.5}),
        (vision.RandomErasing, {"value": "noise"}),
        (vision.RandomErasing, {"ratio": (0, 1)}),
        (vision.RandomErasing, {"scale": (0, 2)}),
        (vision.CutOut, {"length": 0}),
        (vision.RandAugment, {"magnitude": 31}),
        (vision.RandAugment, {"fill_value": 256}),
        (vision.TrivialAugmentWide, {"num_magnitude_bins": 1}),
        (vision.AutoAugment, {"policy": "imagenet"}),
        (vision.MixUpBatch, {"alpha": 0}),
        (vision.CutMixBatch, {"image_batch_format": "NCHW"}),
        (vision.CutMixBatch, {"image_batch_format": ImageBatchFormat.NCHW, "prob": -1}),
        (transforms.RandomApply, {"transforms": []}),
        (transforms.RandomApply, {"transforms": [vision.Invert()], "prob": 2}),
        (transforms.RandomChoice, {"transforms": vision.Invert()}),
    ],
)
def test_a_bad_argument_is_named(op, arguments):
    with pytest.raises((TypeError, ValueError), match=f"{op.__name__}: .*{list(arguments)[-1]}"):
        op(**arguments)
