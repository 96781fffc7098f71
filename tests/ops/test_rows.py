"""The forms that rows take: leading axes, patches, mixed kinds and labels; and the rows and arguments refused."""

import pickle

import cv2
import numpy as np
import pytest
from PIL import Image

from gpuloader import transforms, vision
from gpuloader.core.errors import BadRows, DataError
from gpuloader.vision import Inter
from tests.ops.harness import assert_same, noise, run, run_columns


def cut(image, down, across):
    return [patch for band in np.split(image, down) for patch in np.split(band, across, axis=1)]


def test_every_frame_of_a_clip_gets_the_rows_draw(backend):
    clips = [noise(3, 9, 11, 3), noise(1, 12, 8, 3), noise(2, 10, 10, 1)]
    ops = [vision.RandomResizedCrop(6), vision.RandomHorizontalFlip(), vision.Pad(1), vision.ToTensor()]
    result = run(ops, clips)
    for frame in range(3):
        stills = run(ops, [clip[frame % len(clip)] for clip in clips])
        assert_same([clip[frame % len(clip)] for clip in result], stills)


def test_rows_of_different_ranks_and_dtypes_share_a_chunk(backend):
    rows = [noise(4, 5), noise(4, 5, 3), noise(6, 3, dtype="float32"), Image.fromarray(noise(3, 3))]
    assert_same(run([vision.HorizontalFlip()], rows), [np.fliplr(row) for row in rows])
    with pytest.raises(BadRows) as caught:
        run([vision.Crop((0, 0), 4)], [rows[1], *rows[::3], rows[1]])
    assert list(caught.value.reasons) == [2]


def test_normalize_after_to_tensor(backend):
    image, mean, std = noise(4, 3, 3), np.float32([0.4, 0.5, 0.6]), np.float32([0.1, 0.2, 0.3])
    expected = ((image * np.float32(1 / 255) - mean) / std).transpose(2, 0, 1)
    assert_same(run([vision.ToTensor(), vision.Normalize(mean, std, is_hwc=False)], [image]), [expected])
    with pytest.raises(BadRows, match="is_hwc=False"):
        run([vision.ToTensor(), vision.Normalize(mean, std)], [image])


@pytest.mark.parametrize(("mode", "pillow"), [(Inter.LINEAR, Image.BILINEAR), (Inter.CUBIC, Image.BICUBIC)])
def test_antialias_follows_pillow(backend, mode, pillow):
    image = noise(41, 57, 3)
    expected = np.asarray(Image.fromarray(image).resize((13, 10), pillow))
    assert_same(run([vision.Resize((10, 13), mode, antialias=True)], [image]), [expected], 1)


def test_lanczos_follows_opencv(backend):
    image = noise(41, 57, 3)
    expected = cv2.resize(image, (70, 30), interpolation=cv2.INTER_LANCZOS4)
    assert_same(run([vision.Resize((30, 70), Inter.LANCZOS)], [image]), [expected], 1)


@pytest.mark.parametrize("tail", [(), (3,)])
@pytest.mark.parametrize("outputs", [1, 6])
def test_later_ops_apply_to_each_patch(backend, tail, outputs):
    rows = [noise(8, 12, *tail), noise(4, 9, *tail)]
    ops = [vision.SlicePatches(2, 3), vision.HorizontalFlip(), vision.Pad(1), vision.Rescale(2, 0)]
    columns = run_columns(ops, [rows], outputs=outputs)
    result = columns[0] if outputs == 1 else [np.stack(patches) for patches in zip(*columns, strict=True)]
    sides = [(0, 0), (1, 1), (1, 1)] + [(0, 0)] * len(tail)
    assert_same(result, [np.pad(np.stack(cut(row, 2, 3))[:, :, ::-1], sides) * np.float32(2) for row in rows])


@pytest.mark.parametrize("tail", [(), (3,)])
def test_merge_is_the_inverse_of_slice(backend, tail):
    rows = [noise(8, 12, *tail), noise(4, 9, *tail, seed=1), noise(8, 3, *tail)]
    merge, patches = vision.MergePatches(2, 3), [cut(row, 2, 3) for row in rows]
    assert_same(run([merge], [np.stack(row) for row in patches]), rows)
    assert_same(run_columns([merge], list(zip(*patches, strict=True)), outputs=1)[0], rows)
    assert_same(run([vision.SlicePatches(2, 3), merge, vision.VerticalFlip()], rows), [row[::-1] for row in rows])


def test_a_wrong_number_of_output_columns_is_refused():
    with pytest.raises(DataError, match="must name 4 columns"):
        run_columns([vision.SlicePatches(2, 2)], [[noise(4, 4)]], outputs=3)


def test_casts_keep_wide_integers_and_empty_rows(backend):
    boxes = [np.full((count, 4), 2**40 + 2**24 + 1) for count in (2, 0, 1)]
    assert_same(run([transforms.TypeCast("int32")], boxes), [row.astype("int32") for row in boxes])
    twice = [transforms.TypeCast("float32"), transforms.TypeCast("int64")]
    assert_same(run(twice, boxes), [row.astype("float32").astype("int64") for row in boxes])


def test_one_hot_of_ragged_labels(backend):
    labels, eye = [np.int32([2, 0]), np.int32([]), np.int32([1])], np.eye(3, dtype=np.int32)
    assert_same(run([transforms.OneHot(3)], labels[:2]), [eye[[2, 0]], eye[:0]])
    ops = [transforms.OneHot(3), transforms.TypeCast("float32")]
    assert_same(run(ops, labels), [np.float32(row) for row in (eye[[2, 0]], eye[:0], eye[1])])


@pytest.mark.parametrize(
    ("ops", "good", "bad", "message"),
    [
        ([vision.Crop((1, 1), 4)], noise(5, 5), noise(5, 4), "Crop: a 4x4 box at .* 5x4 image. Resize or Pad"),
        ([vision.RandomCrop(5)], noise(5, 5), noise(4, 9), "RandomCrop: .* 4x9 image.*pad_if_needed"),
        ([vision.CenterCrop(8)], noise(3, 3), noise(2, 9), "CenterCrop: .* 2x9 image"),
        ([vision.Resize(4)], noise(3, 3), noise(0, 9), r"Resize: .*\(0, 9\) is empty"),
        ([vision.Resize(4)], noise(3, 3), noise(3, 3, dtype="int32"), "Resize: got int32.*TypeCast"),
        ([vision.Resize(4)], noise(3, 3), noise(30), r"Resize: got uint8 of shape \(30,\).*Decode"),
        ([vision.Resize(400)], noise(3, 3), noise(1, 4000), "400x1600000, over the limit"),
        ([vision.Pad(1, (1, 2, 3))], noise(3, 3, 3), noise(3, 3, 4), "Pad: .* 4 channels"),
        ([vision.Normalize([1, 2, 3], [1])], noise(3, 3, 3), noise(3, 3, 1), r"Normalize: .*\(3, 3, 1\) has 1"),
        ([vision.SlicePatches(2, 8)], noise(9, 9, 3), noise(1, 100, 3), "1 high and 100 wide"),
        ([vision.MergePatches(2, 2)], noise(4, 3, 3), noise(5, 3, 3), r"not \(5, 3, 3\)"),
        ([transforms.OneHot(3)], np.array(2), np.array(-1), "OneHot: labels must be from 0 to 2, not -1"),
        ([transforms.OneHot(3)], np.ones((2, 1), int), np.ones((2, 2), int), r"not shape \(2, 2\)"),
        ([transforms.TypeCast("int32")], np.array(2), np.array("7"), "TypeCast: got <U1"),
        ([vision.Rescale(1, 0)], np.array(2), {"a": 1}, "Rescale: the row holds Python objects"),
        ([vision.Decode()], noise(1, 1), "a.jpg", "Decode: expected bytes"),
    ],
)
def test_a_bad_row_is_named_with_the_way_out(ops, good, bad, message):
    with pytest.raises(BadRows, match=message) as caught:
        run(ops, [good, bad, good])
    assert list(caught.value.reasons) == ([0, 1, 2] if ops[0].name == "Decode" else [1])
    assert not caught.value.damaged


def test_putting_the_channels_first_twice_is_refused():
    with pytest.raises(BadRows, match="before HWC2CHW"):
        run([vision.HWC2CHW(), vision.ToTensor()], [noise(4, 4, 3)])


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: vision.Resize(2.5), TypeError, "Resize: size"),
        (lambda: vision.Resize((1, 2, 3)), ValueError, "Resize: size"),
        (lambda: vision.Resize(4, 2), TypeError, "Inter.BILINEAR"),
        (lambda: vision.Resize(4, Inter.NEAREST, antialias=True), ValueError, "no antialiased form"),
        (lambda: vision.Crop(3, 4), ValueError, "coordinates"),
        (lambda: vision.Pad(-1), ValueError, "padding"),
        (lambda: vision.Pad(1, padding_mode="edge"), TypeError, "Border.EDGE"),
        (lambda: vision.RandomResizedCrop(4, scale=(1, 0.5)), ValueError, "scale"),
        (lambda: vision.RandomResizedCrop(4, ratio=(0, 1)), ValueError, "ratio"),
        (lambda: vision.RandomHorizontalFlip(1.5), ValueError, "RandomHorizontalFlip: prob"),
        (lambda: vision.Rescale(float("nan"), 0), ValueError, "rescale"),
        (lambda: vision.Normalize([1, 2], [1, 2, 3]), ValueError, "2 values"),
        (lambda: vision.Decode(1), TypeError, "to_pil"),
        (lambda: transforms.TypeCast("text"), TypeError, "data_type"),
        (lambda: transforms.TypeCast(None), TypeError, "data_type"),
        (lambda: transforms.OneHot(0), ValueError, "num_classes"),
        (lambda: transforms.Compose([vision.Decode]), TypeError, r"Write Decode\("),
        (lambda: transforms.Compose([3]), TypeError, "callable"),
    ],
)
def test_bad_arguments_fail_at_construction(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_ops_are_values():
    op = vision.RandomCrop([4, 4], padding=np.int64(2))
    assert op == vision.RandomCrop(4, (2, 2)) == pickle.loads(pickle.dumps(op))
    assert len({op, vision.RandomCrop(4, 2), vision.RandomCrop(5, 2)}) == 2
    composed = transforms.Compose([vision.Resize(3), transforms.Compose([np.negative, op])])
    assert composed.flatten() == [vision.Resize(3), np.negative, op] and composed.is_random
    assert "0x" not in repr(transforms.Compose([op, lambda image: image]))
