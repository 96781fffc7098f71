"""Where a column is a PIL image, functions get one and ops follow Pillow."""

import numpy as np
import pytest
from PIL import Image, ImageOps

import gpuloader as ds
from gpuloader import transforms, vision
from tests import images
from tests.ops.harness import assert_same, noise

PIXELS = noise(6, 24, 32, 3)
SHRINK = vision.Resize((6, 8))


def photos():
    return ds.NumpySlicesDataset(PIXELS, ["image"])


def rows(dataset, column=0):
    return [row[column] for row in ds.Loader(dataset, output_numpy=True)]


def kind(value):
    return getattr(value, "mode", "array")


def by_pillow(pixels):
    return np.asarray(Image.fromarray(pixels).resize((8, 6), Image.BILINEAR))


@pytest.mark.parametrize("workers", [1, 2])
def test_a_function_between_ops_gets_and_gives_pil_images(backend, workers):
    files = ds.GeneratorDataset([(images.png(pixels),) for pixels in PIXELS], ["image"])
    steps = [vision.Decode(to_pil=True), vision.Pad(0), ImageOps.mirror, SHRINK, ImageOps.invert]
    assert_same(rows(files.map(steps, num_parallel_workers=workers)), [255 - by_pillow(x[:, ::-1]) for x in PIXELS], 1)


def test_ops_on_pil_images_stay_in_one_pass_on_the_device(emulator):
    files = ds.GeneratorDataset([(images.jpeg(pixels),) for pixels in PIXELS], ["image"])
    steps = [vision.RandomResizedCrop(8), vision.RandomHorizontalFlip(), vision.ToNumpy(), vision.ToTensor()]
    for start in ([vision.Decode(to_pil=True)], [vision.Decode(), vision.ToPIL()]):
        loader = ds.Loader(files.map(start + steps).batch(6))
        list(loader)
        assert "Decode + RandomResizedCrop + RandomHorizontalFlip + ToTensor" in loader.explain()


def test_a_pil_image_ends_with_its_map(backend):
    for first in ([vision.ToPIL()], [Image.fromarray], [Image.fromarray, vision.Pad(0)]):
        assert_same(rows(photos().map(first).map(SHRINK)), [SHRINK(pixels) for pixels in PIXELS])
        assert {row.item() for row in rows(photos().map(first).map(kind))} == {"array"}
    assert_same(
        rows(photos().map(vision.Invert()).map([vision.ToPIL(), SHRINK])), list(map(by_pillow, 255 - PIXELS)), 1
    )


def test_only_an_op_begins_a_pil_image():
    steps = [Image.fromarray, SHRINK]
    assert {row.item() for row in rows(photos().map([*steps, kind]))} == {"array"}
    for found in (rows(photos().map(steps)), map(transforms.Compose(steps), PIXELS)):
        assert_same(list(found), [SHRINK(pixels) for pixels in PIXELS])
    assert_same(rows(photos().map([Image.fromarray, vision.ToPIL(), SHRINK])), list(map(by_pillow, PIXELS)), 1)


def test_each_row_is_what_its_function_returned(backend):
    def sometimes(image):
        return image if image.getpixel((0, 0))[0] % 2 else np.asarray(image)

    odd = PIXELS[:, 0, 0, 0] % 2
    assert 0 < odd.sum() < len(odd)
    wanted = [by_pillow(pixels) if is_odd else SHRINK(pixels) for pixels, is_odd in zip(PIXELS, odd, strict=True)]
    assert_same([*rows(photos().map([vision.ToPIL(), sometimes, SHRINK]).batch(6))[0]], wanted, 1)
    [kinds] = rows(photos().map([vision.ToPIL(), sometimes, SHRINK, kind]).batch(6))
    assert kinds.tolist() == ["RGB" if is_odd else "array" for is_odd in odd]


def test_a_row_that_fails_leaves_the_others_pil_images():
    def load(image):
        if (number := (np.asarray(image) == PIXELS).all(axis=(1, 2, 3)).argmax()) == 1:
            raise ds.DamagedSampleError("unreadable")
        return Image.fromarray(PIXELS[number]) if number % 2 else PIXELS[number]

    data = photos().map([vision.ToPIL(), load, SHRINK, kind])
    assert [row.item() for (row,) in ds.Loader(data, on_error="skip")] == ["array", "array", "RGB", "array", "RGB"]


def test_functions_inside_a_choice_get_pil_images(backend):
    steps = [vision.ToPIL(), transforms.RandomApply([ImageOps.mirror, ImageOps.flip, SHRINK], 1), ImageOps.invert]
    assert_same(rows(photos().map(steps)), [255 - by_pillow(pixels[::-1, ::-1]) for pixels in PIXELS], 1)


def test_a_mode_that_no_array_stands_for_stays_an_array():
    steps = [vision.ToPIL(), lambda image: image.convert("CMYK"), vision.Pad(1), kind]
    assert {row.item() for row in rows(photos().map(steps))} == {"array"}


def test_grey_and_colour_images_may_share_a_chunk(backend):
    mixed = ds.GeneratorDataset([(PIXELS[0],), (PIXELS[1, ..., :1],), (PIXELS[2],)], ["image"])
    assert [row.item() for row in rows(mixed.map([vision.ToPIL(), SHRINK, kind]))] == ["RGB", "L", "RGB"]
    assert [row.shape for row in rows(mixed.map(vision.ToPIL()))] == [(24, 32, 3), (24, 32), (24, 32, 3)]


def test_boxes_that_are_named_stay_arrays():
    data = ds.GeneratorDataset([(PIXELS[0], np.float32([[0, 0, 8, 8]]))], ["image", "boxes"])
    steps = [vision.ToPIL(), SHRINK, lambda image, boxes: (kind(image) + kind(boxes), boxes)]
    data = data.declare(boxes=ds.Boxes("xyxy")).map(steps, ["image", "boxes"])
    assert [value.tolist() for value in next(iter(data))] == ["RGBarray", [[0, 0, 2, 2]]]


@pytest.mark.parametrize(
    ("before", "words"), [(vision.Rescale(1, 0), "no mode for float32"), (vision.HWC2CHW(), "channels come first")]
)
def test_what_cannot_be_a_pil_image_is_refused(before, words):
    with pytest.raises(ds.DataError, match=f"ToPIL.*{words}"):
        rows(photos().map([before, vision.ToPIL()]))


def test_direct_calls_give_the_pixels_of_a_map_and_pil_images_only_if_asked():
    file, wanted = images.png(PIXELS[0]), [by_pillow(PIXELS[0])]
    assert kind(vision.Decode(to_pil=True)(file)) == "RGB" and kind(vision.Decode(True, mode="grey")(file)) == "L"
    assert_same([SHRINK(Image.fromarray(PIXELS[0]))], wanted, 1)
    made = transforms.Compose([vision.Decode(True), ImageOps.mirror, SHRINK, ImageOps.mirror, vision.Pad(0)])(file)
    assert kind(made) == "RGB"
    assert_same([vision.ToNumpy()(made)], wanted, 1)
