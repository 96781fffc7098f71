"""torchvision's and timm's transforms in `map`."""

import pickle

import numpy as np
import pytest
from PIL import Image

import gpuloader as ds
from gpuloader import vision
from tests import images
from tests.torch_door.helpers import MEAN, STD, TorchLoader, augmenting, datasets, plain, torch, transforms, v2

PIXELS = np.stack([images.picture(20, 24, seed=number) for number in range(4)])


def photos(pixels=PIXELS, **others):
    return ds.NumpySlicesDataset({"image": pixels, **others})


def column(dataset, name="image"):
    return np.stack([row[name] for row in ds.Loader(dataset, as_dict=True, output_numpy=True)])


def by_torchvision(transform, pixels=PIXELS):
    return np.stack([np.asarray(transform(Image.fromarray(each))) for each in pixels])


def test_a_compose_fuses_with_decode(backend, root):
    chain = ds.ImageFolderDataset(root, shuffle=False).map([vision.Decode(), plain()]).batch(12)
    [(expected, _)] = TorchLoader(datasets.ImageFolder(root, plain()), 12)
    np.testing.assert_array_equal(column(chain)[0], expected)
    assert "Decode + Resize + CenterCrop + ToTensor + Normalize" in ds.Loader(chain).explain()


KNOWN = [
    v2.RandomHorizontalFlip(1),
    v2.Grayscale(),
    v2.RGB(),
    transforms.ToTensor(),
    v2.Compose([v2.Resize(9), v2.ToImage()]),
]
UNKNOWN = [
    v2.Resize(9, transforms.InterpolationMode.LANCZOS),
    transforms.Compose([v2.Resize(9), lambda picture: picture.rotate(30), v2.ToImage()]),
    transforms.Compose([v2.Resize(9), transforms.ToTensor(), lambda tensor: tensor.flip(1)]),
]


@pytest.mark.parametrize("pixels", [PIXELS, PIXELS[..., 0], PIXELS[..., [0, 1, 2, 0]]], ids=["RGB", "L", "RGBA"])
@pytest.mark.parametrize("transform", KNOWN + UNKNOWN)
def test_a_row_stands_for_a_pil_image(backend, transform, pixels):
    np.testing.assert_array_equal(column(photos(pixels).map(transform)), by_torchvision(transform, pixels), strict=True)


def test_a_row_with_its_channels_first_stands_for_a_tensor(backend):
    steps = [v2.RandomVerticalFlip(1), v2.Normalize(MEAN, STD), v2.RandomInvert(1)]
    found = column(photos().map([transforms.ToTensor(), *steps]))
    np.testing.assert_array_equal(found, by_torchvision(v2.Compose([transforms.ToTensor(), *steps])))


def test_a_function_among_them_gets_what_they_would_hand_on():
    def turned(picture):
        return picture.rotate(30)

    steps = [transforms.Resize(9), turned, v2.CenterCrop(5), transforms.Lambda(turned), transforms.ToTensor()]
    for start in vision.ToPIL(), transforms.ToPILImage():
        np.testing.assert_array_equal(column(photos().map([start, *steps])), by_torchvision(transforms.Compose(steps)))


def test_inside_our_containers_and_on_batches():
    flip = v2.RandomHorizontalFlip(1)
    ours = ds.transforms
    for op in (
        ours.RandomApply([flip], 1),
        ours.RandomChoice([ours.Compose([flip])]),
        ours.Views([flip]),
        ours.RandomOrder([flip]),
    ):
        np.testing.assert_array_equal(column(photos().map(op)), PIXELS[:, :, ::-1])
    np.testing.assert_array_equal(column(photos().batch(4).map(flip))[0], PIXELS[:, :, ::-1])


def test_annotations_follow(backend):
    mask = np.zeros((4, 20, 24), np.int64)
    mask[:, 4:10, 6:12] = 300
    marked = photos(boxes=np.float32([[[6, 4, 12, 10]]] * 4), mask=mask).declare(boxes=ds.Boxes("xyxy"), mask=ds.Mask())
    steps = [v2.Resize(40), v2.RandomRotation((90, 90), expand=True), v2.ColorJitter(0.5), transforms.ToTensor()]
    moved = marked.map(v2.Compose(steps))
    np.testing.assert_allclose(column(moved, "boxes"), [[[8, 24, 20, 36]]] * 4, atol=1e-4)
    np.testing.assert_array_equal(column(moved, "mask"), np.rot90(mask.repeat(2, 1).repeat(2, 2), axes=(1, 2)))


def test_draws_follow_the_seed_and_the_epoch():
    chain = photos().map(augmenting())
    first, second = column(chain), column(chain)
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(column(pickle.loads(pickle.dumps(photos().map(augmenting())))), first)
    with pytest.raises(ValueError, match="random op"):
        chain.cache()
    photos().map(plain()).cache()


def test_timms_transform(backend):
    transform = pytest.importorskip("timm.data").create_transform(16, interpolation="bicubic")
    np.testing.assert_array_equal(column(photos().map(transform)), by_torchvision(transform))


def test_what_is_no_image_is_refused(root):
    for transform in plain(), UNKNOWN[0]:
        with pytest.raises(ValueError, match="Decode"):
            column(ds.ImageFolderDataset(root).map(transform))
    with pytest.raises(ValueError, match="HWC2CHW"):
        column(photos().map([vision.Rescale(1, 0), v2.RandomHorizontalFlip(1)]))
    with pytest.raises(ValueError, match="one column"):
        column(photos(mask=PIXELS[..., 0]).map(UNKNOWN[0], ["image", "mask"]))


def test_a_state_names_a_transform_as_it_names_a_function():
    """Transforms that take arrays have always run in `map`, as functions, and their states are stored."""

    class Compose:
        def __call__(self, image):
            return torch.from_numpy(image)

    for steps in [transforms.ToTensor()], [v2.ToImage(), v2.CenterCrop(4), abs]:
        states = [ds.Loader(photos().map(each)).state_dict() for each in (Compose(), v2.Compose(steps))]
        assert states[0] == states[1]


def test_a_change_to_a_transform_that_a_tuple_holds_is_heeded():
    whole = transforms.Compose((transforms.CenterCrop(8), transforms.ToTensor()))
    cropped = photos().map(whole)
    for size in (8, 12):
        whole.transforms[0].size = size, size
        np.testing.assert_array_equal(column(cropped), by_torchvision(whole))


def test_a_pipeline_that_runs_in_python_is_not_given_masks_to_blend():
    data = photos(mask=PIXELS[..., 0]).declare(mask=ds.Mask())
    pipeline = v2.Compose([v2.ToImage(), v2.ElasticTransform(), v2.Resize(10)])
    with pytest.raises(ValueError, match="would blend masks"):
        column(data.map(pipeline, ["image", "mask"]))


def test_many_channels_that_are_declared_last_are_not_handed_over_as_first():
    bands = photos(np.tile(PIXELS, 2)).declare(image=ds.Image("HWC"))
    with pytest.raises(ValueError, match="Put HWC2CHW"):
        column(bands.map(v2.ElasticTransform()))


@pytest.mark.parametrize("container", [ds.transforms.Compose, lambda listed: ds.transforms.RandomApply(listed, 1)])
def test_a_direct_call_refuses_a_transform_that_would_pass_over_an_array(container):
    with pytest.raises(TypeError, match="does nothing to an array"):
        container([v2.RandomHorizontalFlip(1)])(PIXELS[0])


def test_a_cache_refuses_a_random_transform_that_runs_in_python():
    with pytest.raises(ValueError, match="follows the random op ElasticTransform"):
        photos().map(v2.ElasticTransform()).cache()


def test_a_function_at_the_head_of_a_v2_compose_takes_arrays_and_masks():
    both = v2.Compose([lambda image, mask: (image[:, ::-1], mask[:, ::-1])])
    data = photos(mask=PIXELS[..., 0]).map(both, ["image", "mask"], masks=["mask"])
    np.testing.assert_array_equal(column(data, "mask"), PIXELS[:, :, ::-1, 0])
    unchanged = ds.transforms.Compose([v2.Identity(), v2.RandomApply([np.negative], 0)])(PIXELS[0])
    np.testing.assert_array_equal(unchanged, PIXELS[0])


@pytest.mark.parametrize("first", [v2.ToImage(), v2.ToPILImage()], ids=str)
@pytest.mark.parametrize("rest", [v2.CenterCrop(9), v2.Lambda(lambda image: image)], ids=["known", "unknown"])
def test_channels_first_rows_stand_for_tensors_whatever_the_first_transform(first, rest):
    planes, pipeline = PIXELS.transpose(0, 3, 1, 2).copy(), v2.Compose([first, rest, v2.ToImage()])
    expected = [pipeline(torch.from_numpy(each)) for each in planes]
    np.testing.assert_array_equal(column(photos(planes).map(pipeline)), np.stack(expected))


def test_many_bands_are_flipped_only_with_the_channels_first():
    bands, flip = np.concatenate([PIXELS, 255 - PIXELS], -1), transforms.RandomHorizontalFlip(1)
    with pytest.raises(ValueError, match="Put HWC2CHW"):
        column(photos(bands).map(flip))
    planes = bands.transpose(0, 3, 1, 2)
    for data in (photos(bands).map(vision.HWC2CHW()), photos(planes)):
        np.testing.assert_array_equal(column(data.map(flip)), planes[..., ::-1])


def test_undeclared_boxes_are_not_given_to_torchvision_as_an_image():
    data = photos(boxes=np.ones((4, 1, 4), np.float32))
    with pytest.raises(ValueError, match="looks like boxes"):
        column(data.map(v2.Compose([v2.ToImage(), v2.RandomHorizontalFlip(1)]), ["image", "boxes"]))


@pytest.mark.parametrize(("shape", "axes"), [((16, 64, 40), "HWC"), ((6, 16, 16), "CHW")])
def test_declared_axes_that_torchvision_would_not_see_are_refused(shape, axes):
    with pytest.raises(ValueError, match=f"would not be read as {axes}"):
        column(photos(np.zeros((2, *shape), np.uint8)).declare(image=ds.Image(axes)).map(v2.ToImage()))


def test_to_tensor_refuses_channels_first_rows():
    with pytest.raises(ValueError, match="takes channels last"):
        column(photos().map([vision.HWC2CHW(), transforms.ToTensor()]))
