"""RandomApply, RandomChoice and Views."""

import numpy as np
import pytest

import gpuloader as ds
from gpuloader import transforms, vision
from gpuloader.transforms import RandomApply, RandomChoice, Views
from tests import images as files
from tests.ops.harness import assert_same, noise, run, run_columns

IMAGES = noise(90, 6, 8, 3)


def shares(op, outcomes):
    """How often each outcome came; every row must be one of them."""
    pairs = zip(IMAGES, run([op], IMAGES), strict=True)
    found = [[np.array_equal(row, outcome(image)) for outcome in outcomes].index(True) for image, row in pairs]
    return np.bincount(found, minlength=len(outcomes)) / len(found)


def test_random_apply_runs_all_or_nothing(backend):
    for ops, outcome in [
        ([vision.Invert(), vision.Rotate(180)], lambda x: 255 - x[::-1, ::-1]),
        ([vision.Invert(), vision.Crop((1, 2), 3)], lambda x: 255 - x[1:4, 2:5]),
        ([vision.Rescale(0.5, 0)], lambda x: x / 2),
        ([vision.VerticalFlip(), lambda x: x // 2, vision.Invert()], lambda x: 255 - x[::-1] // 2),
    ]:
        np.testing.assert_allclose(shares(RandomApply(ops, 0.3), [outcome, lambda x: x]), [0.3, 0.7], atol=0.12)
        assert shares(RandomApply(ops, 1), [outcome]) == shares(RandomApply(ops, 0), [lambda x: x]) == 1


@pytest.mark.parametrize("last", [vision.RandomPosterize(1), transforms.Compose([lambda x: x & 128, vision.Pad(0)])])
def test_choices_nest(backend, last):
    op = RandomChoice([vision.Invert(), RandomApply([vision.Rotate(180)]), last])
    outcomes = [lambda x: 255 - x, lambda x: x[::-1, ::-1], lambda x: x, lambda x: x & 128]
    np.testing.assert_allclose(shares(op, outcomes), [1 / 3, 1 / 6, 1 / 6, 1 / 3], atol=0.12)


def test_a_choice_after_decode_decodes_each_file_once(backend):
    data = [files.jpeg(files.picture(24, 32, seed=seed)) for seed in range(8)]
    op = RandomChoice([vision.Crop((0, 0), 8), vision.Crop((9, 9), (5, 7))])
    dataset = ds.GeneratorDataset([(np.frombuffer(file, np.uint8),) for file in data], ["image"])
    with ds.Loader(dataset.map([vision.Decode(), op])) as loader:
        rows = [row.asnumpy() for (row,) in loader]
        assert sum(loader.stats()["decoded"].values()) == 8
    assert {row.shape for row in rows} == {(8, 8, 3), (5, 7, 3)}
    for row, pixels in zip(rows, map(files.pillow_pixels, data), strict=True):
        assert_same([row], [pixels[:8, :8] if len(row) == 8 else pixels[9:14, 9:16]])


def test_an_error_in_a_branch_names_the_rows_of_the_chunk():
    images = [*IMAGES[:9], IMAGES[9, :2]] * 4
    with pytest.raises(ValueError, match="Crop") as caught:
        run([RandomApply([vision.Crop((0, 0), 4)], 0.7)], images)
    assert {row % 10 for row in caught.value.reasons} == {9}


def test_a_choice_with_mixing_is_made_for_each_batch(backend):
    op = RandomApply([vision.MixUpBatch(50.0), lambda image, label: (image[:1], label)])
    images, labels = run_columns([op], [IMAGES, np.eye(90, dtype=np.float32)], batch_sizes=np.full(9, 10))
    heights = np.array([len(image) for image in images]).reshape(9, 10)
    assert {tuple(set(batch)) for batch in heights.tolist()} == {(1,), (6,)}
    np.testing.assert_array_equal((np.diagonal(labels) < 0.9).reshape(9, 10).any(axis=1), heights[:, 0] == 1)


def test_views_share_one_decode_and_no_draws(backend):
    file = files.jpeg(files.picture(40, 50))
    crop = [vision.RandomCrop(16), RandomApply([vision.RandomColorAdjust(0.4)], 0.8)]
    dataset = ds.GeneratorDataset([(np.frombuffer(file, np.uint8), 7)] * 6, ["image", "label"])
    views = Views(crop, crop, vision.Invert(), [])
    with ds.Loader(dataset.map([vision.Decode(), views], "image", list("abcd")).batch(6), as_dict=True) as loader:
        [batch] = [{name: array.asnumpy() for name, array in batch.items()} for batch in loader]
        assert sum(loader.stats()["decoded"].values()) == 6
    assert len({view.tobytes() for view in [*batch["a"], *batch["b"]]}) == 12
    assert_same([*batch["d"], *(255 - batch["c"])], [files.pillow_pixels(file)] * 12)
    assert batch["label"].tolist() == [7] * 6


def test_each_view_has_its_own_mask(backend):
    op = Views(*[[vision.RandomRotation(90)]] * 2)
    first, first_mask, second, second_mask = run_columns([op], [IMAGES[:4], IMAGES[:4, ..., 0]], masks=[False, True])
    assert_same(first_mask + second_mask, [image[..., 0] for image in first + second])
    assert not np.array_equal(first, second)


def test_reprs_hold_no_address():
    op = Views([RandomApply([np.negative, lambda x: x], 0.25)], RandomChoice([vision.Invert()]))
    assert repr(op).startswith("Views([RandomApply([negative, ")
    assert repr(op).endswith("<lambda>], prob=0.25)], [RandomChoice([Invert()])])")
