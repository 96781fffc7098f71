"""Erasing, MixUp and CutMix, checked by working back from results to what was drawn."""

import numpy as np
import pytest

import gpuloader as ds
from gpuloader import transforms, vision
from gpuloader.vision import ImageBatchFormat
from tests import images as files
from tests.ops.harness import assert_same, noise, run, run_columns

NHWC, NCHW = ImageBatchFormat


def box_of(changed):
    """The (top, left, height, width) of a mask that must be one rectangle."""
    ys, xs = np.nonzero(changed)
    box = ys.min(), xs.min(), np.ptp(ys) + 1, np.ptp(xs) + 1
    assert box[2] * box[3] == len(ys)
    return box


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
def test_erasing_fills_one_box_in_either_layout(backend, dtype):
    images = (noise(12, 3, 19, 23) // 2 + 10).astype(dtype)
    erased = run([vision.RandomErasing(1.0, value=(1, 2, 3))], images)
    for image, row in zip(images, erased, strict=True):
        top, left, height, width = box_of(row[0] != image[0])
        expected = image.copy()
        expected[:, top : top + height, left : left + width] = np.array([1, 2, 3])[:, None, None]
        assert_same([row], [expected])
    last = run([vision.RandomErasing(1.0, value=(1, 2, 3), is_hwc=True)], images.transpose(0, 2, 3, 1))
    assert_same(last, [row.transpose(1, 2, 0) for row in erased])


def test_erasing_draws_as_asked():
    rows = run([vision.RandomErasing(0.7, (0.05, 0.2), (0.5, 2))], np.ones((2000, 60, 60), np.uint8))
    tops, _, heights, widths = np.array([box_of(row == 0) for row in rows if not row.all()]).T
    assert len(tops) / 2000 == pytest.approx(0.7, abs=0.03)
    np.testing.assert_allclose(np.quantile(heights * widths / 3600, [0, 0.5, 1]), [0.05, 0.125, 0.2], atol=0.01)
    np.testing.assert_allclose(np.quantile(np.log2(heights / widths), [0, 0.5, 1]), [-1, 0, 1], atol=0.12)
    assert (tops.min(), (tops + heights).max()) == (0, 60)
    assert run([vision.RandomErasing(1.0, (1, 1))], np.ones((1, 8, 8)))[0].all()


def test_noise_is_normal_and_independent(backend):
    op = vision.RandomErasing(1.0, (0.5, 0.5), (1, 1), "random")
    values = np.array([row[row != 9].reshape(3, -1) for row in run([op], np.full((4, 3, 64, 64), 9, np.float32))])
    np.testing.assert_allclose([values.mean(), values.std(), (abs(values) < 1).mean()], [0, 1, 0.683], atol=0.02)
    series = [*values.reshape(12, -1), np.roll(values[0, 0], 1), np.roll(values[0, 0], 45)]
    np.testing.assert_allclose(np.corrcoef(series), np.eye(14), atol=0.09)
    assert len(np.unique(run([op], np.zeros((1, 3, 64, 64), np.uint8))[0])) == 256


def test_cut_out_is_centred_on_any_pixel(backend):
    ones = np.ones((300, 6, 7, 3), np.uint8)
    boxes = {box_of((row == 0).all(axis=2)) for row in run([vision.CutOut(3)], ones)}
    spans = [{(max(at - 1, 0), min(at + 2, side) - max(at - 1, 0)) for at in range(side)} for side in (6, 7)]
    assert boxes == {(top, left, height, width) for top, height in spans[0] for left, width in spans[1]}
    several = run([vision.HWC2CHW(), vision.CutOut(1, 4, is_hwc=False)], ones[:20])
    assert max(int((row == 0).sum()) for row in several) == 4 * 3


def mixed(op, images, sizes):
    labels = np.eye(len(images), dtype=np.int32)
    return map(np.array, run_columns([op], [images, labels], batch_sizes=np.array(sizes)))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.uint8, 0.501), (np.float16, 0.07), (np.float32, 1e-4)])
def test_mix_up_weighs_images_as_their_labels_say(backend, dtype, tolerance):
    images = noise(13, 5, 7, 3, dtype=dtype)
    blended, labels = mixed(vision.MixUpBatch(4.0), images, [8, 1, 4])
    assert (blended.dtype, labels.dtype) == (dtype, np.float32)
    # The tolerance is half a step of the dtype at 255.
    np.testing.assert_allclose(blended, np.tensordot(np.float64(labels), images, 1), rtol=0, atol=tolerance)
    np.testing.assert_allclose([labels.sum(axis=0), labels.sum(axis=1)], 1, atol=1e-6)
    assert not labels[:8, 8:].any() and not labels[9:, :9].any()
    assert len({weight for weight in labels.diagonal()[:8] if weight < 0.9999}) == 1


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
@pytest.mark.parametrize("layout", ImageBatchFormat)
def test_cut_mix_pastes_a_box_and_weighs_labels_by_its_area(backend, dtype, layout):
    images = noise(12, 20, 24, 3) % 20 + 20 * np.arange(12)[:, None, None, None]
    given = (images if layout == NHWC else images.transpose(0, 3, 1, 2)).astype(dtype)
    pasted, labels = mixed(vision.CutMixBatch(layout), given, [6, 6])
    pasted = pasted if layout == NHWC else pasted.transpose(0, 2, 3, 1)
    owners = (pasted // 20).astype(int)
    np.testing.assert_array_equal(pasted, np.take_along_axis(images, owners, 0))
    np.testing.assert_allclose(labels, [np.bincount(row.ravel(), minlength=12) / row.size for row in owners], atol=1e-6)
    assert (owners // 6 == np.arange(12)[:, None, None, None] // 6).all()
    assert len([box_of(row[..., 0] != index) for index, row in enumerate(owners) if (row != index).any()]) > 5


@pytest.mark.parametrize("alpha", [0.001, 0.2, 1.0, 8.0])
def test_weights_follow_the_beta_distribution(alpha):
    columns = [np.zeros((24000, 1, 1), np.uint8), np.tile(np.eye(4), (6000, 1))]
    _, labels = run_columns([vision.MixUpBatch(alpha)], columns, batch_sizes=np.full(6000, 4))
    taken = (1 - np.array(labels).reshape(-1, 4, 4).diagonal(axis1=1, axis2=2)).max(axis=1)
    # One permutation in 24 moves no row.
    expected = np.random.default_rng(0).beta(alpha, alpha, 100_000) * (np.arange(100_000) % 24 > 0)
    for share in (0.01, 0.2, 0.45, 0.7, 0.99):
        assert (taken < share).mean() == pytest.approx((expected < share).mean(), abs=0.025)


def test_cut_mix_prob_is_for_each_image():
    _, labels = mixed(vision.CutMixBatch(NHWC, 8.0, 0.25), np.zeros((800, 16, 16), np.uint8), [800])
    assert (labels.diagonal() < 1).mean() == pytest.approx(0.25, abs=0.05)


def deit(images, labels, between=lambda batches: batches):
    ops = [
        vision.RandomResizedCrop(16),
        vision.RandomHorizontalFlip(),
        vision.RandAugment(),
        vision.Normalize([120] * 3, [60] * 3),
        vision.HWC2CHW(),
        vision.RandomErasing(0.25, value="random"),
    ]
    mix = transforms.RandomChoice([vision.MixUpBatch(0.8), vision.CutMixBatch(NCHW)])
    rows = ds.NumpySlicesDataset((images, labels), ["image", "label"]).map(ops, "image")
    return between(rows.map(transforms.OneHot(len(labels)), "label").batch(8)).map(mix, ["image", "label"])


def test_the_deit_recipe_mixes_within_batches_however_they_are_chunked(backend):
    images, labels = noise(60, 20, 24, 3), np.arange(60)
    batches = [[array.asnumpy() for array in batch] for batch in deit(images, labels)]
    assert [image.shape for image, _ in batches] == [(8, 3, 16, 16)] * 7 + [(4, 3, 16, 16)]
    for number, (_, soft) in enumerate(batches):
        np.testing.assert_allclose(soft[:, 8 * number : 8 * number + 8].sum(axis=1), 1, atol=1e-6)
    # MixUp has one weight for its batch, and CutMix one for each row.
    assert {len(set(soft[soft < 0.999].round(5))) <= 3 for _, soft in batches} == {True, False}
    later = ds.Loader(deit(images, labels, lambda batches: batches.skip(3)), device="cpu")
    for batch, expected in zip(later, batches[3:], strict=True):
        assert_same(list(batch), expected)


@pytest.mark.parametrize("batched", [lambda rows: rows.batch(4), lambda rows: rows.batch(4).shuffle(2)])
def test_a_skipped_sample_is_mixed_into_nothing(backend, batched):
    data = [files.png(np.full((4, 4, 3), 20 * row, np.uint8)) for row in range(12)]
    data[5] = data[5][:20]
    source = [(np.frombuffer(file, np.uint8), np.eye(12)[row]) for row, file in enumerate(data)]
    rows = ds.GeneratorDataset(source, ["image", "label"]).map(vision.Decode(), "image")
    with ds.Loader(batched(rows).map(vision.MixUpBatch(9.0), ["image", "label"]), on_error="skip") as loader:
        batches = [[array.asnumpy() for array in batch] for batch in loader]
    assert sorted(np.flatnonzero(labels.sum(axis=0)).tolist() for _, labels in batches) == [
        [0, 1, 2, 3],
        [4, 6, 7],
        [8, 9, 10, 11],
    ]
    for images, labels in batches:
        np.testing.assert_allclose(images[:, 0, 0, 0], labels @ (20 * np.arange(12)), atol=0.501)


def test_a_direct_call_takes_a_batch(backend):
    images = noise(6, 5, 7, 3, dtype=np.float32)
    given = images if backend == "cpu" else pytest.importorskip("cupy").asarray(images)
    blended, labels = (x if backend == "cpu" else x.get() for x in vision.MixUpBatch()(given, np.eye(6)))
    np.testing.assert_allclose(blended, np.tensordot(labels, images, 1), atol=1e-4)


@pytest.mark.parametrize("op", [vision.MixUpBatch(), vision.CutMixBatch(NHWC)])
def test_what_cannot_be_mixed_is_refused(op):
    images = noise(4, 8, 8, 3)
    for labels in (np.arange(4), np.arange(4)[:, None], np.full((4, 2), 3), np.full((4, 2), np.nan)):
        with pytest.raises(ValueError, match="OneHot"):
            op(images, labels)
    with pytest.raises(ValueError, match="one number of rows"):
        op(images, np.eye(3))
    with pytest.raises(ValueError, match="two columns"):
        op(images)
    with pytest.raises(ValueError, match="after batch"):
        list(ds.NumpySlicesDataset((images, np.eye(4)), ["image", "label"]).map(op, ["image", "label"]))
    with pytest.raises(ValueError, match="one shape"):
        mixed(op, [images[0], images[1, :5]], [2])
