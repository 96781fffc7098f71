"""No op misreads what a column or an argument means, whatever lies between two maps."""

import io

import numpy as np
import pytest
from PIL import Image

import gpuloader as ds
from gpuloader import transforms, vision
from tests.images import png
from tests.ops.harness import noise

IMAGES = noise(6, 10, 12, 3)  # too small for the axes to be told from the shape
FIRST = IMAGES.transpose(0, 3, 1, 2)


def photos(**others):
    return ds.NumpySlicesDataset({"image": IMAGES, **others})


def whole(dataset, name="image", **options):
    return np.stack([row[name] for row in ds.Loader(dataset, as_dict=True, output_numpy=True, **options)])


BETWEEN = {
    "cache": lambda data: data.cache(),
    "filter": lambda data: data.filter(lambda image: True),
    "concat": lambda data: data.take(2) + data.skip(2),
    "rename": lambda data: data.rename("image", "other").rename("other", "image"),
    "function": lambda data: data.map(lambda image: image + 0),
    "batched function": lambda data: data.map(lambda images: images, batched=True),
    "function in a choice": lambda data: data.map(transforms.RandomApply([np.copy])),
    "zip": lambda data: data.zip(ds.NumpySlicesDataset({"n": np.arange(6)})),
    "batch": lambda data: data.batch(6).filter(lambda images: True),
    "padded batch": lambda data: data.padded_batch(6),
    "per batch": lambda data: data.batch(6, per_batch_map=lambda images, info: images),
}


@pytest.mark.parametrize("between", BETWEEN)
def test_channels_stay_first_through_every_step(backend, between):
    data = BETWEEN[between](photos().map(vision.HWC2CHW()))
    for _ in range(2):
        found = whole(data.map([vision.HorizontalFlip(), vision.Crop((1, 2), (4, 3))]))
        np.testing.assert_array_equal(found.reshape(6, 3, 4, 3), FIRST[..., ::-1][..., 1:5, 2:5])


@pytest.mark.parametrize(
    "op",
    [
        vision.Resize((7, 20)),
        vision.Resize(5, vision.Inter.BICUBIC, antialias=True),
        vision.Pad((1, 2), (1, 2, 3)),
        vision.RandomCrop(9, 3, padding_mode=vision.Border.REFLECT),
        vision.RandomResizedCrop(6),
        vision.Rotate(30, expand=True, fill_value=(1, 2, 3)),
        vision.RandomPerspective(prob=1, interpolation=vision.Inter.NEAREST),
        vision.SlicePatches(2, 3),
    ],
    ids=repr,
)
def test_geometry_gives_the_same_pixels_on_either_side_of_hwc2chw(backend, op):
    last = whole(photos().map([np.copy, op]))
    first = whole(photos().map(vision.HWC2CHW()).cache().map(op))
    np.testing.assert_array_equal(np.moveaxis(first, -3, -1), last)


def test_a_function_may_move_the_channels_either_way():
    bands = noise(2, 9, 10, 13)
    data = ds.NumpySlicesDataset({"image": bands}).map(vision.Pad(0)).map(lambda image: image.transpose(2, 0, 1))
    np.testing.assert_array_equal(whole(data.map(vision.HorizontalFlip())), bands.transpose(0, 3, 1, 2)[..., ::-1])
    again = data.map(lambda image: image.transpose(1, 2, 0))
    np.testing.assert_array_equal(whole(again.map(vision.HorizontalFlip())), bands[:, :, ::-1])


def test_arrays_that_are_plainly_channels_first_are_read_so_and_others_can_be_declared():
    plain = noise(2, 3, 32, 32)
    flipped = ds.NumpySlicesDataset({"image": plain}).map(vision.HorizontalFlip())
    np.testing.assert_array_equal(whole(flipped), plain[..., ::-1])
    declared = ds.NumpySlicesDataset({"image": FIRST}).declare(image=ds.Image("CHW")).map(vision.HorizontalFlip())
    np.testing.assert_array_equal(whole(declared), FIRST[..., ::-1])


def test_stacked_grey_patches_are_not_taken_for_channels():
    patches = ds.NumpySlicesDataset({"image": IMAGES[..., 0]}).map(vision.SlicePatches(2, 4)).cache()
    np.testing.assert_array_equal(whole(patches.map(vision.HorizontalFlip())), whole(patches)[..., ::-1])


def test_datasets_with_the_channels_at_different_ends_do_not_join():
    with pytest.raises(ds.DataError, match="channels first in only some rows"):
        whole(photos().map(vision.HWC2CHW()) + photos().map(vision.HorizontalFlip()))


def test_dtype_casts_images_and_nothing_else(backend):
    exact = {"boxes": noise(6, 5, 4, dtype="f4"), "depth": noise(6, 10, 12, 1, dtype="f4") + 2000}
    data = photos(**exact, other=IMAGES, told=exact["depth"]).declare(told=ds.Image())
    data = data.map(vision.HorizontalFlip(), ["image", "depth"], masks=[]).map(vision.Rescale(1, 0), "boxes")
    data = data.map(vision.ToTensor(), "image").map(vision.Normalize([0], [2]), "other")
    [batch] = ds.Loader(data.batch(6), dtype="float16", as_dict=True, output_numpy=True)
    assert [name for name, array in batch.items() if array.dtype == np.float16] == ["image", "other", "told"]
    np.testing.assert_array_equal(batch["boxes"], exact["boxes"])
    np.testing.assert_array_equal(batch["depth"], exact["depth"][:, :, ::-1])


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_a_mask_is_resized_as_by_pillows_nearest(backend, dtype):
    rng = np.random.default_rng(0)
    for old, new in [*rng.integers(1, 90, (25, 2, 2)).tolist(), [(40, 70), (30, 21)], [(64, 20), (32, 30)]]:
        mask = rng.integers(0, 21, old).astype(dtype)
        _, found = vision.Resize(new)(np.zeros(old, np.uint8), mask, masks=[False, True])
        pairs = ds.NumpySlicesDataset({"image": np.zeros((1, *old), np.uint8), "mask": mask[None]})
        [mapped] = whole(pairs.map(vision.Resize(new), ["image", "mask"], masks=["mask"]), "mask")
        wanted = np.asarray(Image.fromarray(mask).resize(new[::-1], Image.Resampling.NEAREST))
        np.testing.assert_array_equal(found, wanted)
        np.testing.assert_array_equal(mapped, wanted)


def test_a_mask_stays_one_in_later_maps():
    pairs = photos(mask=IMAGES[..., 0] % 3 * 50).map(vision.HorizontalFlip(), ["image", "mask"], masks=["mask"])
    found = whole(pairs.cache().map([vision.Resize(17), vision.ToTensor(), transforms.TypeCast("float16")]), "mask")
    assert (found.shape, found.dtype, set(found.ravel())) == ((6, 17, 20), np.uint8, {0, 50, 100})


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: vision.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(IMAGES[0]), "Put ToTensor"),
        (lambda: vision.Normalize([0.5], [0.5])(IMAGES[0]), "multiply both by 255"),
        (lambda: vision.RandomAffine(0, translate=(0.1, 0.2)), r"write \(-0.1, 0.1, -0.2, 0.2\)"),
        (lambda: vision.RandomAffine(0, translate=(0.2, 0)), r"write \(-0.2, 0.2, 0, 0\)"),
        (lambda: vision.GaussianBlur(23, (0.1, 2.0)), r"sigma_range=\(0.1, 2.0\)"),
    ],
)
def test_torchvisions_spellings_are_refused_with_ours(make, words):
    with pytest.raises(ValueError, match=words):
        make()


@pytest.mark.parametrize(
    ("op", "reference"),
    [
        (vision.Rescale(0.5, 1), lambda mask: mask * 0.5 + 1),
        (vision.Invert(), lambda mask: 255 - mask),
        (vision.AdjustGamma(0), lambda mask: np.full_like(mask, 255)),
    ],
)
def test_an_op_on_values_changes_a_mask_that_is_mapped_alone(backend, op, reference):
    masks = IMAGES[..., 0]
    data = photos(mask=masks).map(vision.Pad(0), ["image", "mask"], masks=["mask"])
    flipped = data.map(op, "mask").map(vision.HorizontalFlip())
    np.testing.assert_array_equal(whole(flipped, "mask"), reference(masks)[..., ::-1])
    np.testing.assert_array_equal(whole(data.map(op, "mask", masks=["mask"]), "mask"), masks)


@pytest.mark.parametrize(
    ("images", "first", "function"),
    [
        (IMAGES[..., 0], vision.Pad(0), lambda image: image[None]),
        (IMAGES, vision.Pad(0), lambda image: np.stack([image[..., 0]] * 2)),
        (IMAGES, vision.HWC2CHW(), lambda image: np.concatenate([image] * 5)),
    ],
)
def test_a_function_may_put_any_number_of_channels_first(images, first, function):
    data = ds.NumpySlicesDataset({"image": images}).map(first).map(function).map(vision.HorizontalFlip())
    np.testing.assert_array_equal(whole(data), [function(first(image))[..., ::-1] for image in images])


def test_shares_that_were_scaled_back_take_constants_for_levels():
    for back in (vision.Rescale(255, 0), lambda image: image * 255):
        data = photos().map([vision.Rescale(1 / 255, 0), back, vision.Normalize([128], [64])])
        np.testing.assert_allclose(whole(data), IMAGES / 64 - 2, atol=1e-5)  # float32


def test_levels_that_were_only_cast_are_known_until_something_rescales_them():
    cast, normalize = photos().map(transforms.TypeCast("float32")).cache(), vision.Normalize([0.5], [0.25])
    with pytest.raises(ValueError, match="levels are 0 to 255"):
        whole(cast.map(normalize))
    for scale in (vision.Rescale(1 / 255, 0), lambda image: image / 255):
        np.testing.assert_allclose(whole(cast.map([scale, normalize])), IMAGES / 255 * 4 - 2, atol=1e-6)  # float32


@pytest.mark.parametrize("op", [vision.HWC2CHW(), transforms.RandomApply([vision.Pad(0)], 0.1)], ids=repr)
def test_grey_and_colour_rows_keep_their_own_axes(backend, op):
    images = [IMAGES[0] if row % 4 == 3 else IMAGES[0, ..., 0] for row in range(100)]
    data = ds.GeneratorDataset([(image,) for image in images], ["image"], shuffle=False)
    for (found,), image in zip(ds.Loader(data.map([op, vision.HorizontalFlip()]), seed=1), images, strict=True):
        wanted = image[:, ::-1]
        is_first = isinstance(op, vision.HWC2CHW) and image.ndim == 3
        np.testing.assert_array_equal(found.asnumpy(), wanted.transpose(2, 0, 1) if is_first else wanted)


def test_declaring_a_column_keeps_its_axes():
    data = photos().map(vision.HWC2CHW()).declare(image=ds.Image())
    np.testing.assert_array_equal(whole(data.map(vision.HorizontalFlip())), FIRST[..., ::-1])
    pairs = photos(mask=IMAGES[..., 0]).map(vision.ToTensor(), ["image", "mask"], masks=["mask"])
    found = whole(pairs.declare(mask=ds.Mask(255)).map(vision.HorizontalFlip()).batch(6), "mask")
    np.testing.assert_array_equal(found[0], FIRST[:, :1, :, ::-1])


def test_samples_draw_for_themselves_in_batches_of_several_dtypes(backend):
    def flipped(dtypes):
        rows = [(np.array([[0, 1]], dtypes[row // 4 % 2]),) for row in range(64)]
        data = ds.GeneratorDataset(rows, ["image"], shuffle=False).padded_batch(4)
        return whole(data.map(vision.RandomHorizontalFlip()), seed=1).tolist()

    assert flipped([np.uint8, np.uint16]) == flipped([np.uint8, np.uint8])


@pytest.mark.parametrize(
    ("ops", "words"),
    [
        (lambda: [transforms.TypeCast("float32"), vision.Normalize([0.5], [0.25])], "levels are 0 to 255"),
        (lambda: [vision.Normalize([0.5], [1])], "levels are 0 to 255"),
        (lambda: [vision.ToTensor(), vision.Normalize([128], [64], False)], "made its levels 0 to 1"),
        (lambda: [vision.Rescale(1 / 255, 0), vision.Normalize([128], [64])], "made its levels 0 to 1"),
        (lambda: [vision.Solarize(0.5)], "not a share"),
        (lambda: [vision.RandomCrop(224, 224)], r"write RandomCrop\(\(224, 224\)\)"),
        (lambda: [vision.RandomCrop(256, 128)], r"write RandomCrop\(\(256, 128\)\)"),
        (lambda: [vision.Rescale(1 / 255, 0), vision.ToTensor()], "divided its levels by 255 already"),
        (lambda: [vision.ToTensor(), vision.Invert()], "made its levels 0 to 1"),
        (lambda: [vision.ToTensor(), vision.RandomInvert(1)], "made its levels 0 to 1"),
        (lambda: [vision.Rescale(1 / 255, 0), vision.RandomLighting()], "made its levels 0 to 1"),
        (lambda: [vision.Rescale(1 / 255, 0), vision.LetterBox(16)], "fill_value is for 0 to 255"),
    ],
)
def test_arguments_on_another_scale_or_in_another_place_are_refused(ops, words):
    with pytest.raises(ValueError, match=words):
        whole(photos().map(ops()))


def test_dtype_casts_grey_and_colour_images_that_lie_together(backend):
    images = [np.float32(image) / 7 for image in (IMAGES[0], IMAGES[0, ..., 0])] * 8
    data = ds.GeneratorDataset([(image,) for image in images], ["image"], shuffle=False)
    for (found,), image in zip(ds.Loader(data, dtype="float16", output_numpy=True), images, strict=True):
        np.testing.assert_array_equal(found, image.astype(np.float16), strict=True)


@pytest.mark.parametrize("batch", [lambda data: data, lambda data: data.batch(2), lambda data: data.padded_batch(2)])
def test_channels_last_changes_no_shape_and_no_value(batch):
    pytest.importorskip("torch")
    rows = [(FIRST[0], np.arange(12.0).reshape(2, 3, 2), IMAGES[0].astype(kind)) for kind in ("u1", "i2")] * 3
    data = batch(ds.GeneratorDataset(rows, ["image", "joints", "mixed"], shuffle=False).declare(joints=ds.Points()))

    def listed(**options):
        return [
            [[each.tolist() for each in part] for part in row] for row in ds.Loader(data, framework="torch", **options)
        ]

    assert listed(channels_last=True) == listed()


def test_a_mosaic_does_not_fill_shares_with_a_level():
    shares = photos().map(vision.Rescale(1 / 255, 0))
    with pytest.raises(ValueError, match="fill_value is for 0 to 255"):
        whole(shares.mosaic(16).batch(6))
    assert whole(shares.mosaic(16, fill_value=0).batch(6)).max() <= 1


def test_values_of_0_and_1_can_be_normalized_as_the_error_says():
    bits = ds.NumpySlicesDataset({"image": IMAGES % 2})
    with pytest.raises(ValueError, match=r"put Rescale\(1, 0\) first"):
        whole(bits.map(vision.Normalize([0.5], [0.5])))
    found = whole(bits.map([vision.Rescale(1, 0), vision.Normalize([0.5], [0.5])]))
    np.testing.assert_array_equal(found, IMAGES % 2 * 2.0 - 1)


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 14, 9), (1, 40, 12)])
def test_small_or_narrow_images_with_their_channels_first_are_read_so(shape):
    images = noise(4, *shape)
    found = whole(ds.NumpySlicesDataset({"image": images}).map(vision.HorizontalFlip()))
    np.testing.assert_array_equal(found, images[..., ::-1])


@pytest.mark.parametrize("shape", [(103, 9, 9), (48, 64, 64), (4, 8, 8)])
@pytest.mark.parametrize("before", [lambda data: data, lambda data: data.map(vision.Rescale(1, 0)).cache().batch(2)])
def test_a_stack_of_squares_is_not_moved_on_a_guess(shape, before):
    images = noise(4, *shape)
    data = ds.NumpySlicesDataset({"image": images})
    with pytest.raises(ValueError, match="could be first or last"):
        list(before(data).map(vision.HorizontalFlip()))
    for axes, expected in {"CHW": images[..., ::-1], "HWC": images[..., ::-1, :]}.items():
        found = whole(before(data.declare(image=ds.Image(axes))).map(vision.HorizontalFlip()))
        np.testing.assert_array_equal(found.reshape(images.shape), expected)


@pytest.mark.parametrize("op", [vision.GaussianBlur(3), vision.AdjustSharpness(0.5), vision.Erase(1, 2, 3, 4)], ids=str)
def test_a_stack_of_squares_is_not_blurred_or_erased_on_a_guess(op):
    images = noise(2, 20, 9, 9)
    data = ds.NumpySlicesDataset({"image": images})
    with pytest.raises(ValueError, match="could be first or last"):
        list(data.map(op))
    each_band = [[op(band) for band in image] for image in images]
    np.testing.assert_array_equal(whole(data.declare(image=ds.Image("CHW")).map(op)), each_band)
    each_last = np.stack([[op(image[..., band]) for image in images] for band in range(9)], -1)
    np.testing.assert_array_equal(whole(data.map(lambda image: op(image))), each_last)


def test_an_op_may_say_where_the_channels_of_a_stack_of_squares_are():
    images = noise(4, 20, 9, 9)
    data, flip = ds.NumpySlicesDataset({"image": images}), vision.HorizontalFlip()
    halved = vision.Normalize([0] * 20, [2] * 20, is_hwc=False)
    np.testing.assert_array_equal(whole(data.map([halved, flip])), images[..., ::-1] / 2)
    np.testing.assert_array_equal(whole(data.map([vision.HWC2CHW(), flip])), images.transpose(0, 3, 1, 2)[..., ::-1])


def test_a_function_may_put_the_channels_of_doubtful_rows_first():
    images = noise(4, 20, 9, 9)
    ops = [vision.Rescale(1, 0), lambda image: image.transpose(2, 0, 1), vision.HorizontalFlip()]
    found = whole(ds.NumpySlicesDataset({"image": images}).map(ops))
    np.testing.assert_array_equal(found, images.transpose(0, 3, 1, 2)[..., ::-1])


def test_a_stack_of_square_masks_is_still_read_by_its_image_after_a_cast():
    masks = noise(4, 20, 32, 32)
    data = ds.NumpySlicesDataset({"image": noise(4, 32, 32, 3), "masks": masks})
    data = data.map(transforms.TypeCast(np.int32), "masks").map(
        vision.HorizontalFlip(), ["image", "masks"], masks="masks"
    )
    np.testing.assert_array_equal(whole(data, "masks"), masks[..., ::-1])


def test_rows_that_suggest_different_axes_must_be_declared():
    images = [noise(3, 20, 20), noise(3, 20, 4)] * 16
    data = ds.GeneratorDataset([(image,) for image in images], ["image"], shuffle=False)
    with pytest.raises(ValueError, match=r"\(3, 20, \d+\) and \(3, 20, \d+\) do not agree"):
        list(data.map(vision.HorizontalFlip()))
    for (found,), image in zip(data.declare(image=ds.Image("CHW")).map(vision.HorizontalFlip()), images, strict=True):
        np.testing.assert_array_equal(found, image[..., ::-1])


def test_a_setting_that_contradicts_the_channels_is_refused():
    rgba = ds.NumpySlicesDataset({"image": noise(2, 10, 12, 4)}).map(vision.Rescale(1 / 255, 0))
    bands = ds.NumpySlicesDataset({"image": np.float32(noise(2, 10, 12, 6))}).declare(image=ds.Image("HWC"))
    for data in (rgba, bands):
        with pytest.raises(ValueError, match="has its channels last"):
            whole(data.map(vision.CutOut(2, is_hwc=False)))


def test_a_stack_of_masks_is_read_by_the_size_of_its_image(backend):
    masks = noise(6, 25, 10, 12)
    data = photos(masks=masks).map(vision.HorizontalFlip(), ["image", "masks"], masks=["masks"])
    np.testing.assert_array_equal(whole(data, "masks"), masks[..., ::-1])


def test_dtype_prefers_a_column_named_as_an_image_to_the_first():
    data = ds.NumpySlicesDataset({"flow": np.float32(IMAGES), "pixel_values": np.float32(IMAGES)})
    assert [whole(data, name, dtype="float16").dtype for name in data.get_col_names()] == [np.float32, np.float16]


@pytest.mark.parametrize("between", [lambda data: data, lambda data: data.cache()])
def test_a_later_map_on_a_mask_alone_changes_it_whether_or_not_the_maps_fuse(between):
    data = between(photos().map(vision.HorizontalFlip(), "image", masks=["image"]))
    np.testing.assert_array_equal(whole(data.map(vision.Rescale(2, 0))), IMAGES[:, :, ::-1] * 2.0)


def boxed():
    return photos(boxes=np.tile(np.float32([1, 2, 5, 6]), (6, 1, 1))).declare(boxes=ds.Boxes("xyxy"))


def test_annotations_follow_their_image_again_after_a_zip_of_projections():
    data = boxed()
    images = data.project(["image"]).map(vision.Invert())
    flipped = images.zip(data.project(["boxes"])).map(vision.HorizontalFlip())
    assert [boxes.tolist() for _, boxes in flipped] == [[[7, 2, 11, 6]]] * 6
    plain = images.zip(data.project(["boxes"]).declare(boxes=None)).map(vision.HorizontalFlip())
    assert [boxes.tolist() for _, boxes in plain] == [[[1, 2, 5, 6]]] * 6


def test_a_zip_gives_annotations_no_other_owner_than_they_had():
    renamed = photos().zip(boxed().rename("image", "left")).map(vision.HorizontalFlip())
    assert [boxes.tolist() for *_, boxes in renamed] == [[[1, 2, 5, 6]]] * 6
    data = photos(boxes=np.tile(np.float32([[0, 0, 2, 2], [6, 6, 9, 9]]), (6, 1, 1)), labels=np.tile([3, 4], (6, 1)))
    data = data.declare(boxes=ds.Boxes("xyxy", fields=["labels"]))
    cropped = data.project(["image", "labels"]).zip(data.project(["boxes"])).map(vision.Crop((5, 5), (5, 5)))
    assert [(labels.tolist(), boxes.tolist()) for _, labels, boxes in cropped] == [([4], [[1, 1, 4, 4]])] * 6


def test_a_map_does_not_take_an_annotation_by_default():
    data = photos(mask=IMAGES[..., 0]).declare(mask=ds.Mask()).project(["mask", "image"])
    with pytest.raises(ValueError, match="'mask' is an annotation of 'image'"):
        data.map(vision.HorizontalFlip())


def test_a_per_batch_map_does_not_resize_an_image_away_from_its_boxes():
    data = boxed().batch(3, per_batch_map=lambda images, info: [each[::2] for each in images], input_columns="image")
    with pytest.raises(ValueError, match=r"changed the size .* \['boxes'\]"):
        list(data)


def test_a_per_batch_map_may_pad_an_image_whose_boxes_it_is_not_given():
    def padded(images, info):
        return [np.pad(each, ((0, 6), (0, 4), (0, 0))) for each in images]

    assert whole(boxed().batch(3, per_batch_map=padded, input_columns="image")).shape == (2, 3, 16, 16, 3)


def test_a_function_that_resizes_an_image_with_its_boxes_need_not_take_their_fields():
    data = boxed().zip(ds.NumpySlicesDataset({"labels": np.ones((6, 1), int)}))
    data = data.declare(boxes=ds.Boxes("xyxy", fields=["labels"]))
    halved = data.map(lambda image, boxes: (image[::2, ::2], boxes / 2), ["image", "boxes"])
    assert whole(halved, "labels").tolist() == [[1]] * 6


def test_a_small_crop_may_be_padded_by_half_its_size():
    assert vision.RandomCrop(32, padding=16)(IMAGES[0]).shape == (32, 32, 3)


def test_boxes_follow_an_image_that_a_per_batch_map_renamed():
    data = boxed().batch(3, per_batch_map=lambda images, info: images, input_columns="image", output_columns="x")
    with pytest.raises(ValueError, match=r"away from its annotations \['boxes'\]"):
        list(data.map(vision.HorizontalFlip(), "x"))


def test_a_function_that_decodes_does_not_resize_an_image_away_from_its_boxes():
    rows = [(np.frombuffer(png(image), np.uint8), np.float32([[1, 2, 5, 6]])) for image in IMAGES]
    data = ds.GeneratorDataset(rows, ["image", "boxes"], shuffle=False).declare(boxes=ds.Boxes("xyxy"))

    def decoded(file):
        return np.asarray(Image.open(io.BytesIO(file)))

    np.testing.assert_array_equal(whole(data.map(decoded)), IMAGES)
    with pytest.raises(ValueError, match="changed the size"):
        list(data.map(lambda file: decoded(file)[::2]))


@pytest.mark.parametrize(
    ("image", "stack", "masks"), [((16, 20, 24, 1), (16, 20, 24), "stack"), ((32, 24, 3), (13, 32, 24), [])]
)
def test_a_clips_mask_and_heat_maps_are_read_by_their_images_size(image, stack, masks):
    stacks = noise(2, *stack)
    data = ds.NumpySlicesDataset({"image": noise(2, *image), "stack": stacks})
    for names in (["image", "stack"], ["stack", "image"]):
        found = whole(data.map(vision.HorizontalFlip(), names, masks=masks), "stack")
        np.testing.assert_array_equal(found, stacks[..., ::-1])


def test_undeclared_points_of_several_people_are_not_moved_as_pixels():
    data = ds.NumpySlicesDataset({"image": noise(2, 20, 24, 3), "joints": np.ones((2, 2, 17, 3), np.float32)})
    with pytest.raises(ValueError, match="looks like boxes or points"):
        list(data.map(vision.HorizontalFlip(), ["image", "joints"]))


def test_a_random_op_is_not_mapped_on_an_image_and_its_target_separately():
    data, crop = photos(mask=IMAGES, view=IMAGES), vision.RandomCrop(4)
    for first, second in (("image", "mask"), ("mask", "image")):
        with pytest.raises(ValueError, match=r"RandomCrop gives 'image' and 'mask' separate .* follow=False"):
            data.map(crop, first).map(vision.RandomCrop(4, fill_value=255), second)
    masks = photos().map(crop).rename("image", "seg_label")
    with pytest.raises(ValueError, match="paired=False"):
        photos().map(crop).zip(masks)
    for apart, name in (
        (data.map(crop, "image").map(crop, "view"), "view"),
        (data.map(crop, "image").map(crop, "mask", follow=False), "mask"),
        (data.map(crop, ["image", "mask"]).map(crop, "image"), "view"),
        (photos().map(crop).zip(masks, paired=False), "seg_label"),
        (data.map(crop, ["image", "mask"]).map(crop, "view"), "view"),
        (data.map(crop, ["image", "mask"]).zip(masks.rename("seg_label", "unlabelled")), "unlabelled"),
    ):
        assert not np.array_equal(whole(apart), whole(apart, name))
    mirrored = data.map(vision.RandomHorizontalFlip(1), "image").map(vision.RandomHorizontalFlip(1), "mask")
    np.testing.assert_array_equal(whole(mirrored, "mask"), IMAGES[:, :, ::-1])


def test_a_zip_does_not_draw_anew_for_an_image_and_its_annotations():
    flipped = boxed().map(vision.RandomHorizontalFlip())
    with pytest.raises(ValueError, match="'image' and 'boxes' separate draws"):
        flipped.project(["image"]).zip(flipped.project(["boxes"]))


def test_a_tiny_image_is_moved_beside_a_large_one():
    small = noise(2, 4, 4, 3)
    data = ds.NumpySlicesDataset({"image": noise(2, 32, 32, 3), "small": small})
    np.testing.assert_array_equal(whole(data.map(vision.VerticalFlip(), ["image", "small"]), "small"), small[:, ::-1])


@pytest.mark.parametrize("workers", [1, 2])
def test_a_function_may_set_one_seed_twice_for_an_image_and_its_mask(workers):
    crop = vision.RandomCrop(4)

    def seeded(seed):
        ds.config.set_seed(int(seed))
        return crop(IMAGES[0])

    data = ds.NumpySlicesDataset({"seed": np.arange(40)})
    pairs = data.map(lambda seed: (seeded(seed), seeded(seed)), "seed", ["image", "mask"], workers)
    expected = list(map(seeded, range(40)))
    for name in ("image", "mask"):
        np.testing.assert_array_equal(whole(pairs, name), expected)
