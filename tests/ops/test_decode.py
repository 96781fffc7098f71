"""Decoding: orientation, the forms that files come in, and masks."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from gpuloader import vision
from gpuloader.core.errors import BadRows, DataError
from tests import images
from tests.ops.harness import assert_same, noise, run, run_columns

PICTURE = images.picture(37, 53)
TURNED = [images.jpeg(PICTURE, orientation=orientation) for orientation in range(1, 9)]
IDS = noise(37, 53) % 5 * 50


def upright(file, mode="RGB"):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert(mode))


def palette_png(ids):
    image, file = Image.fromarray(ids).convert("P"), io.BytesIO()
    image.putpalette(noise(256, 3).tobytes())
    image.save(file, "PNG")
    return file.getvalue()


def test_every_orientation_is_applied_before_a_crop(backend):
    expected = [upright(file) for file in TURNED]
    assert_same(run([vision.Decode()], TURNED), expected)
    ops = [vision.Decode(), vision.HorizontalFlip(), vision.Crop((3, 9), (20, 11))]
    assert_same(run(ops, TURNED), [image[:, ::-1][3:23, 9:20] for image in expected])
    resized = [cv2.resize(image, (40, 30))[10:20, 15:25] for image in expected]
    assert_same(run([vision.Decode(), vision.Resize((30, 40)), vision.CenterCrop(10)], TURNED), resized, 1)


def test_images_one_pixel_wide_turn_too(backend):
    shapes = [(1, 5), (5, 1), (1, 1)]
    files = [images.png(noise(*shape, 3), exif=images.exif(turn)) for shape in shapes for turn in range(1, 9)]
    assert_same(run([vision.Decode()], files), [upright(file) for file in files])


def test_orientation_can_be_ignored(backend):
    assert_same(run([vision.Decode(apply_exif_orientation=False)], TURNED), [upright(TURNED[0])] * 8)


def test_files_may_be_bytes_vectors_or_byte_strings(backend):
    files = [TURNED[0], images.encode(np.zeros((3, 4, 3), np.uint8), "BMP"), images.png(PICTURE)]
    for rows in (files, images.column(files), np.array(files)):
        assert_same(run([vision.Decode()], rows), [upright(file) for file in files])


def test_the_padding_of_a_byte_string_does_not_complete_a_cut_file(backend):
    with pytest.raises(BadRows) as caught:
        run([vision.Decode()], np.array([images.png(noise(99, 99, 3)), TURNED[0][:-60]]))
    assert list(caught.value.reasons) == [1]


def test_grey_and_uint16_modes(backend):
    files = [images.png(PICTURE, exif=images.exif(orientation)) for orientation in range(1, 9)]
    assert_same(run([vision.Decode(mode="grey")], files), [upright(file, "L")[..., None] for file in files])
    deep = noise(6, 9).astype(np.uint16) * 251
    result = run([vision.Decode(mode="uint16"), vision.VerticalFlip()], [images.png(deep)])
    assert_same(result, [np.dstack([deep[::-1]] * 3)])


def test_the_fused_op_equals_its_two_parts(backend):
    fused = run([vision.VerticalFlip(), vision.RandomResizedCrop(9)], [np.flipud(upright(file)) for file in TURNED])
    assert_same(run([vision.Decode(), vision.RandomResizedCrop(9)], TURNED), fused)
    pixels = [upright(file) for file in TURNED]
    assert_same(run([vision.RandomCropDecodeResize(9)], TURNED), run([vision.RandomResizedCrop(9)], pixels))


def test_decoded_input_is_refused_but_not_called_damaged(backend):
    with pytest.raises(BadRows, match=r"RandomCropDecodeResize: .* uint8 of shape \(37, 53, 3\)") as caught:
        run([vision.RandomCropDecodeResize(9)], [PICTURE])
    assert not caught.value.damaged


@pytest.mark.parametrize("encode", [palette_png, np.asarray], ids=["file", "array"])
def test_a_mask_takes_its_images_orientation_unless_it_is_turned_already(backend, encode):
    turned = [upright(images.png(IDS, exif=images.exif(orientation)), "L") for orientation in range(1, 9)]
    masks = [encode(ids) for ids in [IDS] * 8 + turned[4:]]
    _, result = run_columns([vision.Decode()], [TURNED + TURNED[4:], masks], masks=[False, True])
    assert_same(result, turned + turned[4:])


def test_a_mask_shares_each_draw_and_keeps_its_ids(backend):
    def geometry(fill):
        return [
            vision.RandomResizedCrop(24, interpolation=vision.Inter.NEAREST),
            vision.RandomHorizontalFlip(),
            vision.RandomCrop(24, padding=5, fill_value=fill),
        ]

    ops = [vision.Decode(), *geometry(255), vision.Rescale(2, 1), vision.Normalize([1, 2, 3], [4]), vision.ToTensor()]
    pictures, masks = run_columns(ops, [TURNED[:1] * 8, [palette_png(IDS)] * 8], masks=[False, True])
    assert_same(pictures, run(ops, TURNED[:1] * 8))
    nearest = run([vision.Decode(), *geometry(0)], [images.png(IDS)] * 8)
    assert_same(masks, [image[None, :, :, 0] for image in nearest])
    assert set(np.unique(masks)) == set(np.unique(IDS))


def test_masks_of_several_kinds_share_a_chunk(backend):
    masks = [IDS, IDS.astype(np.uint16) * 300, np.dstack([IDS] * 3)]
    ops = [vision.Decode(), vision.HorizontalFlip()]
    pictures, result = run_columns(ops, [TURNED[:1] * 3, [images.png(mask) for mask in masks]], masks=[False, True])
    assert_same(result, [np.fliplr(mask) for mask in masks])
    assert_same(pictures, [np.fliplr(upright(TURNED[0]))] * 3)


def test_resampling_several_columns_needs_masks_stated(backend):
    with pytest.raises(DataError, match="masks="):
        run_columns([vision.Resize(8)], [[PICTURE], [IDS]])
    _, blended = run_columns([vision.Resize((8, 9))], [[PICTURE], [IDS]], masks=[False, False])
    assert_same(blended, [cv2.resize(IDS, (9, 8))], 1)


@pytest.mark.parametrize("op", [vision.RandomCrop(4), vision.RandomResizedCrop(4)], ids=lambda op: op.name)
def test_a_shared_random_crop_needs_equal_sizes(backend, op):
    with pytest.raises(BadRows, match="37x53 and 36x53") as caught:
        run_columns([op], [[PICTURE] * 2, [IDS, IDS[1:]]], masks=[False, True])
    assert list(caught.value.reasons) == [1]
