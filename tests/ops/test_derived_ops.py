"""What MindSpore's recorded rows cannot show: draws, other shapes, and bad input."""

import itertools
from collections import Counter

import cv2
import numpy as np
import pytest

import gpuloader as ds
from gpuloader import transforms, vision
from gpuloader.vision import ConvertMode
from tests.ops.harness import assert_same, noise, run

TENS = np.full((600, 1, 1, 3), 10, np.uint8)


def shares(op):
    levels = Counter(int(row[0, 0, 0]) for row in run([op], TENS))
    return {level: count / len(TENS) for level, count in levels.items()}


@pytest.mark.parametrize("last", [vision.AdjustBrightness(0.5), lambda x: x // 2], ids=["edits", "function"])
def test_every_order_is_as_likely(backend, last):
    steps = {vision.Invert(): lambda x: 255 - x, vision.Posterize(5): lambda x: x & 248}
    steps[last] = (lambda x: round(x / 2)) if isinstance(last, vision.AdjustBrightness) else last
    wanted = Counter(c(b(a(10))) for a, b, c in itertools.permutations(steps.values()))
    assert len(wanted) > 3
    assert shares(transforms.RandomOrder([*steps])) == pytest.approx({k: n / 6 for k, n in wanted.items()}, abs=0.06)


def test_uniform_augment_runs_different_ops_each_half_of_the_time(backend):
    ops = [vision.Invert(), vision.AdjustBrightness(2)]
    wanted = {10: 0.25, 20: 0.25, 245: 0.25, 235: 0.125, 255: 0.125}
    assert shares(vision.UniformAugment(ops, 2)) == pytest.approx(wanted, abs=0.06)
    assert shares(vision.UniformAugment(ops, 1)) == pytest.approx({10: 0.5, 20: 0.25, 245: 0.25}, abs=0.06)


def test_a_subpolicy_and_its_ops_are_drawn_apart(backend):
    policy = [[(vision.AdjustBrightness(2), 0.5), (vision.Invert(), 0.5)], [(vision.AdjustBrightness(3), 1)]]
    wanted = {30: 0.5} | dict.fromkeys([10, 20, 245, 235], 0.125)
    assert shares(vision.RandomSelectSubpolicy(policy)) == pytest.approx(wanted, abs=0.06)


def test_an_edit_is_made_with_its_probability(backend):
    assert shares(vision.RandomInvert(0.2)) == pytest.approx({10: 0.8, 245: 0.2}, abs=0.06)
    assert shares(transforms.RandomApply([vision.RandomInvert()])) == pytest.approx({10: 0.75, 245: 0.25}, abs=0.06)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_channels_change_in_rows_of_any_size_in_clips_and_in_either_layout(backend, dtype):
    rows = [noise(height, width, 3, dtype=dtype) for height, width in [(1, 1), (5, 33), (18, 7)]]
    op, wanted = (
        vision.ConvertColor(ConvertMode.COLOR_RGB2BGRA),
        [cv2.cvtColor(row, cv2.COLOR_RGB2BGRA) for row in rows],
    )
    assert_same(run([op, vision.VerticalFlip()], rows), [row[::-1] for row in wanted])
    assert_same(run([vision.HWC2CHW(), op], rows), [row.transpose(2, 0, 1) for row in wanted])
    assert_same(run([op], [np.stack([row, row[::-1]]) for row in rows]), [np.stack([x, x[::-1]]) for x in wanted])


def test_grayscale_takes_grey_and_colour_rows_together(backend):
    rows = [noise(5, 9, 3), noise(4, 7, 1), noise(6, 6)]
    wanted = [cv2.cvtColor(rows[0], cv2.COLOR_RGB2GRAY), rows[1][..., 0], rows[2]]
    assert_same(run([vision.Grayscale()], rows), wanted, 1)
    assert_same(run([vision.Grayscale(3)], rows), [np.dstack([row] * 3) for row in wanted], 1)


def test_normalize_pad_adds_a_last_channel_of_zeros(backend):
    rows, mean, std = [noise(5, 9, 3), noise(4, 7, 3)], np.float32([120, 110, 100]), np.float32([50, 60, 70])
    wanted = [np.pad((row - mean) / std, [(0, 0), (0, 0), (0, 1)]) for row in rows]
    assert_same(run([vision.NormalizePad(mean, std)], rows), wanted)


def test_gamma_works_on_rows_of_any_size_and_layout(backend):
    rows = [noise(5, 9, 3), noise(14, 7, 3)]
    wanted = [np.uint8(255 * (row / 255) ** 0.6 + 0.5).transpose(2, 0, 1) for row in rows]
    assert_same(run([vision.AdjustGamma(0.6), vision.HWC2CHW()], rows), wanted, 1)
    assert_same(run([vision.HWC2CHW(), vision.AdjustGamma(0.6)], rows), wanted, 1)


def test_token_lists_may_be_empty_and_of_any_length():
    steps = [transforms.Concatenate(prepend=["<s>"]), transforms.PadEnd([3], "<pad>")]
    data = ds.GeneratorDataset([("",), ("a b c",), ("cat",)], ["text"]).map([str.split, *steps]).batch(3)
    assert next(iter(data))[0].tolist() == [["<s>", "<pad>", "<pad>"], ["<s>", "a", "b"], ["<s>", "cat", "<pad>"]]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: vision.AdjustContrast(-1), "contrast_factor must be"),
        (lambda: vision.AdjustHue(0.6), "hue_factor must be"),
        (lambda: vision.Affine(0, 0.1, 1, 0), r"translate must be \(x, y\)"),
        (lambda: vision.Affine(0, (0, 0), 0, 0), "scale must be"),
        (lambda: vision.Perspective([[0, 0]] * 3, []), "four"),
        (lambda: vision.Perspective([[0, 0], [1, 1], [2, 2], [0, 5]], []), "one line"),
        (lambda: vision.Grayscale(2), "one of 1, 3"),
        (lambda: vision.Solarize((9, 3)), "min <= max"),
        (lambda: vision.UniformAugment([vision.Invert()]), "num_ops must be"),
        (lambda: vision.RandomSelectSubpolicy([(vision.Invert(), 0.5)]), "pairs"),
        (lambda: vision.PadToSize(9, 2)(noise(8, 4, 3)), r"8x4 image does not fit in 9x9 at \(2, 2\)"),
        (lambda: vision.ResizedCrop(2, 0, 7, 2, 4)(noise(8, 4, 3)), "ResizedCrop: a 7x2 box"),
        (lambda: vision.Erase(0, 3, 2, 2)(noise(8, 4, 3)), "Erase: a 2x2 box"),
        (lambda: vision.TenCrop(5)(noise(8, 4, 3)), "does not fit"),
        (lambda: vision.Grayscale()(noise(8, 4, 2)), "1 or 3 channels"),
        (lambda: vision.ConvertColor(ConvertMode.COLOR_RGBA2RGB)(noise(8, 4, 3)), "needs 4 channels"),
        (lambda: vision.AdjustGamma(2)(noise(8, 4, dtype="f4")), "needs uint8"),
        (lambda: transforms.Fill(300)(np.uint8([1])), "cannot hold 300"),
        (lambda: transforms.PadEnd([3], 0)(np.array(["a"])), "does not go with"),
        (lambda: transforms.PadEnd([3])(noise(2, 2)), "does not suit"),
        (lambda: transforms.Slice(5)([1, 2]), "out of bounds"),
        (lambda: transforms.Concatenate()([1], ["a"]), "does not go with"),
    ],
)
def test_bad_arguments_and_rows_are_named(make, words):
    with pytest.raises(ValueError, match=words):
        make()


def test_a_mask_of_bfloat16_holds_ones_and_zeros():
    answers = transforms.Mask(transforms.Relational.NE, 0, "bfloat16")(np.int8([5, 0]))
    assert (answers.view(np.uint16).astype(np.uint32) << 16).view(np.float32).tolist() == [1, 0]
