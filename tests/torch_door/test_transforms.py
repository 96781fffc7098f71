"""Each transform that the engine knows, against torchvision's or timm's own."""

import copy
import random

import numpy as np
import PIL
import pytest

from tests import images
from tests.torch_door.helpers import (
    LEVEL,
    MEAN,
    STD,
    DataLoader,
    TorchLoader,
    cifar,
    compare,
    datasets,
    in_memory,
    torch,
    torchvision,
    transforms,
    v2,
)

Mode = transforms.InterpolationMode
VERSIONS = pytest.mark.parametrize("t", [transforms, v2], ids=["v1", "v2"])
pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")


def nearly(value):
    """A range that is one number in float32."""
    return value, value + 1e-12


# Each with all of its draws pinned.
MOVING = {
    "resize short": lambda t: t.Resize(23),
    "resize up": lambda t: t.Resize((70, 75)),
    "resize bounded": lambda t: t.Resize(30, max_size=35),
    "crop": lambda t: t.CenterCrop((20, 21)),
    "crop with padding": lambda t: t.CenterCrop((170, 40)),
    "pad": lambda t: t.Pad((1, 2, 3, 4), fill=1),
    "pad edge": lambda t: t.Pad((3, 2), padding_mode="edge"),
    "pad reflect": lambda t: t.Pad(5, padding_mode="reflect"),
    "pad symmetric": lambda t: t.Pad([5], padding_mode="symmetric"),
    "crop of all": lambda t: t.Compose([t.CenterCrop(20), t.RandomCrop((26, 24), (1, 2, 3, 4), fill=1)]),
    "no box fits": lambda t: t.RandomResizedCrop(20, scale=(3, 3), ratio=(0.9, 1.25)),
    "mirror": lambda t: t.RandomHorizontalFlip(1),
    "upside down": lambda t: t.RandomVerticalFlip(1),
    "never": lambda t: t.RandomApply([t.RandomVerticalFlip(1)], 0),
    "always": lambda t: t.RandomApply(torch.nn.ModuleList([t.RandomVerticalFlip(1), t.CenterCrop(9)]), 1),
    "weighed choice": lambda t: t.RandomChoice([t.RandomVerticalFlip(1), t.RandomHorizontalFlip(1)], [0, 2]),
    "rotate": lambda t: t.RandomRotation(nearly(31), fill=1),
    "rotate about": lambda t: t.RandomRotation(nearly(-100), center=(9, 14)),
    "affine": lambda t: t.RandomAffine(nearly(17), scale=(1.3, 1.3), shear=(11, 11, -7, -7)),
    "affine about": lambda t: t.RandomAffine(0, scale=nearly(0.7713), center=(3, 20), fill=1),
    "blur": lambda t: t.GaussianBlur((5, 9), 1.5),
}
COLOURING = {
    "brightness": lambda t: t.ColorJitter(brightness=(1.3, 1.3)),
    "contrast": lambda t: t.ColorJitter(contrast=(1.7, 1.7)),
    "saturation": lambda t: t.ColorJitter(saturation=(0.4, 0.4)),
    "hue": lambda t: t.ColorJitter(hue=(0.2, 0.2)),
    "hue back": lambda t: t.ColorJitter(hue=(-0.07, -0.07)),
    "grey": lambda t: t.Grayscale(),
    "grey thrice": lambda t: t.Grayscale(3),
    "grey at random": lambda t: t.RandomGrayscale(1),
    "invert": lambda t: t.RandomInvert(1),
    "posterize": lambda t: t.RandomPosterize(3, 1),
    "solarize": lambda t: t.RandomSolarize(100.5, 1),
    "sharpen": lambda t: t.RandomAdjustSharpness(2.5, 1),
    "autocontrast": lambda t: t.RandomAutocontrast(1),
    "equalize": lambda t: t.RandomEqualize(1),
}
ONLY_ON_PICTURES = {
    "bicubic": lambda t: t.Resize(21, Mode.BICUBIC),
    "nearest": lambda t: t.Resize((17, 90), Mode.NEAREST),
    "squash": lambda t: t.Resize((9, 60), Mode.BICUBIC),
    "pillow's number": lambda t: t.Resize(21, 3),
    "rotate bilinear": lambda t: t.RandomRotation((-20, -20), Mode.BILINEAR, fill=200),
    "rotate bicubic": lambda t: t.RandomRotation((50, 50), Mode.BICUBIC),
    "expand": lambda t: t.RandomRotation((25, 25), expand=True),
    "expand about": lambda t: t.RandomRotation((25, 25), Mode.BILINEAR, expand=True, center=(4, 5)),
    "right angle": lambda t: t.RandomRotation((90, 90), expand=True),
    "no perspective": lambda t: t.RandomPerspective(0, 1),
    "one after another": lambda t: t.Compose(
        [t.Resize(40, Mode.BICUBIC), *(make(t) for make in COLOURING.values() if "Gray" not in repr(make(t)))]
    ),
}
BLENDING = ("blur", "rotate bilinear", "rotate bicubic", "expand about", "no perspective")  # the others are exact
EARLY_PILLOW = int(PIL.__version__.partition(".")[0]) < 13  # stretches contrast in floats, and resizes across first
ONLY_ON_TENSORS = {
    "not antialiased": lambda t: t.Resize(19, antialias=False),
    "erase nothing": lambda t: t.RandomErasing(1, scale=(1, 1), ratio=(1, 1)),
}


def same_as_torchvision(root, steps, tolerance=LEVEL):
    loader = compare(datasets.ImageFolder(root, transforms.Compose(steps)), 1, tolerance)
    assert "Python" not in loader.explain() and loader.stats()["read"]["source"] == 12


@VERSIONS
@pytest.mark.parametrize("name", MOVING | COLOURING | ONLY_ON_PICTURES)
def test_on_pictures(root, device, t, name):
    tolerance = LEVEL * (name in BLENDING or (EARLY_PILLOW and name == "autocontrast"))
    same_as_torchvision(root, [(MOVING | COLOURING | ONLY_ON_PICTURES)[name](t), t.ToTensor()], tolerance)


@pytest.mark.parametrize("name", MOVING | COLOURING | ONLY_ON_PICTURES)
def test_on_grey_pictures(device, name):
    t = transforms
    digits = torch.from_numpy(np.stack([images.picture(29, 32, seed=number)[..., 0] for number in range(3)]))
    steps = t.Compose([(MOVING | COLOURING | ONLY_ON_PICTURES)[name](t), t.ToTensor()])
    loader = compare(in_memory(datasets.MNIST, digits, torch.arange(3), steps), 3, LEVEL)
    assert "Python" not in loader.explain()


@VERSIONS
@pytest.mark.parametrize("name", MOVING | COLOURING | ONLY_ON_TENSORS)
def test_on_uint8_tensors(root, device, t, name):
    start = v2.ToImage() if t is v2 and "always" not in name else t.PILToTensor()
    same_as_torchvision(root, [start, (MOVING | COLOURING | ONLY_ON_TENSORS)[name](t)])


@VERSIONS
@pytest.mark.parametrize("name", [*MOVING, *ONLY_ON_TENSORS, "bicubic"])
def test_on_float_tensors(root, device, t, name):
    make = (MOVING | ONLY_ON_TENSORS | ONLY_ON_PICTURES)[name]
    same_as_torchvision(root, [t.ToTensor(), make(t), t.Normalize(MEAN, [1])], 1e-4)  # float32 weights


CONVERSIONS = [
    [transforms.PILToTensor(), transforms.ConvertImageDtype(torch.float32), transforms.Normalize(MEAN, STD, True)],
    [v2.ToImage(), v2.ToDtype(torch.uint8, scale=True), v2.ToDtype(torch.float32, scale=True), v2.ToPureTensor()],
    [v2.RGB(), v2.PILToTensor(), v2.ToDtype(torch.float32), v2.Normalize([127], [64]), v2.ToDtype(torch.bfloat16)],
    [v2.ToImage(), v2.ToPILImage(), v2.Identity(), transforms.ToTensor(), transforms.Normalize(0.5, 0.25)],
    [
        v2.Grayscale(),
        v2.RGB(),
        transforms.ToTensor(),
        torch.nn.Sequential(transforms.CenterCrop(9), torch.nn.Identity()),
    ],
    [torchvision.models.ResNet18_Weights.DEFAULT.transforms(crop_size=20, resize_size=25)],
]


@pytest.mark.parametrize("steps", CONVERSIONS)
def test_conversions_are_exact(root, device, steps):
    same_as_torchvision(root, steps, 0)


def test_the_hue_of_every_kind_of_colour(device):
    colours = np.random.default_rng(0).integers(0, 256, (1, 300, 300, 3), np.uint8)
    colours[0, :100] &= 0xF0  # many of these hues fall just on a step
    steps = transforms.Compose([transforms.ColorJitter(hue=(0.3, 0.3)), transforms.ToTensor()])
    compare(in_memory(datasets.CIFAR10, colours, [0], steps), 1, LEVEL)


def outcomes(kind, transform, count, size=(24, 28)):
    """What becomes of one image, in levels, as a row of values each time."""
    dataset = cifar(transform, 1, size)
    dataset.data = dataset.data // 2 + 40
    torch.manual_seed(0), random.seed(0), np.random.seed(0)
    loader = kind(dataset, 200, sampler=[0] * count)
    found = torch.cat([batch.cpu().flatten(1) for batch, _ in loader])
    assert kind is TorchLoader or "Python" not in loader.explain()
    return found.double() * (1 if found.dtype == torch.uint8 else 255)


def assert_same_outcomes(transform, count, reference_count):
    """Each of ours is within a level of one of theirs, and the other way round."""
    ours = outcomes(DataLoader, transform, count).unique(dim=0)
    theirs = outcomes(TorchLoader, transform, reference_count).unique(dim=0)
    distances = torch.cdist(ours, theirs, torch.inf)
    assert distances.min(dim=1).values.max() <= 1.001 and distances.min(dim=0).values.max() <= 1.001


@VERSIONS
@pytest.mark.parametrize("mode", [Mode.NEAREST, Mode.BILINEAR, Mode.BICUBIC])
def test_policies_have_torchvisions_outcomes(device, t, mode):
    policy = t.RandAugment(1, 13, interpolation=mode, fill=(9, 90, 200))
    assert_same_outcomes(t.Compose([policy, t.PILToTensor()]), 400, 400)
    assert_same_outcomes(t.Compose([t.TrivialAugmentWide(4, mode), t.PILToTensor()]), 1200, 1200)


def assert_same_distribution(transform, count=600):
    """By Kolmogorov and Smirnov's test, of summaries that tell where things are, how bright and how sharp."""
    found = [outcomes(kind, transform, count) for kind in (DataLoader, TorchLoader)]
    assert found[0].shape == found[1].shape
    weights = torch.randn(found[0].shape[1], 4, generator=torch.Generator().manual_seed(1), dtype=torch.float64)
    weights = torch.cat([weights, weights.cumsum(0).sin(), torch.linspace(-1, 1, len(weights))[:, None]], 1)
    summaries = [
        torch.column_stack([each @ weights / len(weights), each.mean(1), each.std(1), each.diff().abs().mean(1)])
        for each in found
    ]
    for ours, theirs in zip(*(each.T.contiguous().sort().values for each in summaries), strict=True):
        # A level's difference must not move a value that many outcomes share past the other's.
        slack = 0.02 * theirs.std() + 1e-6
        ahead = [torch.searchsorted(a, b - slack) - torch.arange(count) for a, b in ((ours, theirs), (theirs, ours))]
        assert max(each.max() for each in ahead) / count < 2.3 * (2 / count) ** 0.5  # by chance, once in 20,000


RANDOM = {
    "crop": lambda t: t.RandomCrop(20, 3, padding_mode="reflect"),
    "grow": lambda t: t.RandomCrop((30, 20), pad_if_needed=True),
    "resized crop": lambda t: t.RandomResizedCrop(12),
    "flips": lambda t: t.Compose([t.RandomHorizontalFlip(0.2), t.RandomVerticalFlip()]),
    "jitter": lambda t: t.ColorJitter(0.8, 0.8, 0.8, 0.2),
    "rotation": lambda t: t.RandomRotation((10, 80)),
    "affine": lambda t: t.RandomAffine(0, (0.4, 0.1), (0.7, 1.1), 20),
    "perspective": lambda t: t.RandomPerspective(0.6, 0.8),
    "blur": lambda t: t.RandomApply([t.GaussianBlur(7)], 0.7),
    "choice": lambda t: t.RandomChoice(
        [t.RandomInvert(0.5), t.RandomCrop((24, 28), 4), t.RandomGrayscale(0.3)], [1, 3, 1]
    ),
    "order": lambda t: t.RandomOrder([t.RandomInvert(1), t.Pad(3), t.RandomSolarize(90, 0.8)]),
    "erasing": lambda t: t.Compose([t.ToTensor(), t.RandomErasing(0.7, value=(1, 0, 0.5))]),
    "noise": lambda t: t.Compose([t.ToTensor(), t.RandomErasing(0.7, value="random")]),
    "erasing levels": lambda t: t.Compose([t.PILToTensor(), t.RandomErasing(0.7, value=250)]),
    "rand": lambda t: t.RandAugment(),
    "trivial": lambda t: t.TrivialAugmentWide(),
    "rand on tensors": lambda t: t.Compose([t.PILToTensor(), t.RandAugment(3, 15)]),
    **{f"auto {each.value}": lambda t, each=each: t.AutoAugment(each) for each in transforms.AutoAugmentPolicy},
}


@pytest.mark.parametrize("name", RANDOM)
def test_random_transforms_have_torchvisions_distributions(name):
    t = v2 if list(RANDOM).index(name) % 2 else transforms  # the tests above show that both come to the same ops
    assert_same_distribution(v2.Compose([RANDOM[name](t), v2.PILToTensor()]))


def test_the_comparison_of_distributions_can_fail(monkeypatch):
    narrower = v2.Compose([v2.RandomResizedCrop(12, scale=(0.3, 1)), v2.PILToTensor()])
    monkeypatch.setitem(
        globals(), "TorchLoader", lambda dataset, *rest, **more: DataLoader(cifar(narrower, 1, (24, 28)), *rest, **more)
    )
    with pytest.raises(AssertionError):
        assert_same_distribution(v2.Compose([v2.RandomResizedCrop(12), v2.PILToTensor()]))


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
@pytest.mark.parametrize("name", RANDOM)
def test_both_devices_draw_alike(device, name):
    transform = v2.Compose([RANDOM[name](v2), v2.PILToTensor()])
    on_the_cpu = outcomes(lambda *given, **more: DataLoader(*given, **more, device="cpu"), transform, 60)
    assert torch.equal(outcomes(DataLoader, transform, 60), on_the_cpu)


@pytest.fixture
def timm():
    return pytest.importorskip("timm.data")


@pytest.mark.parametrize(
    "arguments",
    [
        {"interpolation": "bicubic", "crop_pct": 0.95},
        {"crop_mode": "squash", "normalize": False},
        {"crop_mode": "border", "crop_border_pixels": 2},
        {"input_size": (3, 20, 30), "use_prefetcher": True},
        {"is_training": True, "no_aug": True},
    ],
    ids=str,
)
def test_timms_deterministic_transforms(root, device, timm, arguments):
    tolerance = LEVEL * (EARLY_PILLOW and arguments.get("crop_mode") == "squash")
    same_as_torchvision(root, [timm.create_transform(**{"input_size": 24} | arguments)], tolerance)


def test_each_of_timms_policy_steps(device, timm):
    names = set(timm.auto_augment.NAME_TO_OP) - {"GaussianBlur", "GaussianBlurRand", "Desaturate"}
    for name, level in zip(sorted(names) * 2, [3.3] * len(names) + [10] * len(names), strict=True):
        step = timm.auto_augment.AugmentOp(name, 1, level, {"translate_const": 9, "img_mean": (1, 100, 200)})
        assert_same_outcomes(v2.Compose([timm.RandAugment([step], 1), v2.PILToTensor()]), 40, 40)


@pytest.mark.parametrize(
    "arguments",
    [
        {"interpolation": "random", "color_jitter_prob": 0.5, "grayscale_prob": 0.2, "gaussian_blur_prob": 0.3},
        {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.25, "re_mode": "pixel"},
        {"auto_augment": "rand-m7-n3-mstd101-p0.9", "scale": (1, 1), "hflip": 0},
        {"auto_augment": "rand-m12-mmax20-mstd4-tweights-p1", "scale": (1, 1), "hflip": 0},
        {"auto_augment": "original-mstd0.5", "scale": (1, 1), "hflip": 0},
        {"auto_augment": "v0", "vflip": 0.5},
        {"re_prob": 0.8, "re_count": 3, "color_jitter": None, "scale": (1, 1), "hflip": 0},
        {"train_crop_mode": "rkrc", "color_jitter": None},
        {"train_crop_mode": "rkrr", "color_jitter": None},
    ],
    ids=str,
)
def test_timms_training_transforms_have_its_distributions(timm, arguments):
    assert_same_distribution(timm.create_transform(24, is_training=True, **arguments))


def test_a_pretrained_network_gives_the_same_classes(shared, timm):
    import timm as models

    try:
        model = models.create_model("resnet18.a1_in1k", pretrained=True).eval()
    except Exception as error:
        pytest.skip(f"the weights cannot be had: {error}")
    photos = datasets.ImageFolder(
        shared / "imagenet_sample", timm.create_transform(**timm.resolve_model_data_config(model))
    )
    with torch.inference_mode():
        ours, theirs = (
            torch.cat([model(batch).argmax(1) for batch, _ in kind(photos, 30)]) for kind in (DataLoader, TorchLoader)
        )
    assert torch.equal(ours, theirs) and len(ours.unique()) > 100


class Louder(transforms.CenterCrop):
    def forward(self, image):
        return super().forward(image).point(lambda level: level // 2)


class FromTheCorner(transforms.RandomCrop):
    @staticmethod
    def get_params(image, size):
        return 0, 0, *size


class Inverting(v2.CenterCrop):
    def transform(self, image, parameters):
        return v2.functional.invert(super().transform(image, parameters))


def changed(transform, change):
    change(transform := copy.deepcopy(transform))
    return transform


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (Louder(16), "overrides forward"),
        (FromTheCorner(16), "overrides get_params"),
        (Inverting(16), "overrides transform"),
        (changed(v2.CenterCrop(16), lambda each: setattr(each, "forward", v2.Resize((16, 16)).forward)), "replaced"),
        (changed(v2.CenterCrop(16), lambda each: each.register_forward_hook(lambda *all: all[2].rotate(90))), "hooks"),
        (changed(transforms.AutoAugment(), lambda each: setattr(each, "policies", [[("Invert", 1, None)]])), "edited"),
        (transforms.Resize((16, 16), Mode.LANCZOS), "lanczos"),
        (v2.Compose([v2.PILToTensor(), v2.RandomAffine(0, scale=(2, 2)), v2.ToPILImage()]), "fixed map"),
        (transforms.Pad(-2), "arguments"),
        (transforms.RandomApply([lambda image: image.rotate(5)], 1), "no such transform"),
    ],
)
def test_what_differs_from_the_known_class_is_left_to_python(step, reason):
    loader = compare(cifar(transforms.Compose([transforms.RandomVerticalFlip(1), step, transforms.ToTensor()])))
    assert reason in loader.explain()


def test_a_subclass_that_only_fixes_arguments_is_known():
    class Small(v2.Resize):
        def __init__(self):
            super().__init__((8, 8))

    assert "Python" not in compare(cifar(v2.Compose([Small(), v2.ToImage()]))).explain()


def test_a_patched_class_and_another_default_dtype_are_heeded(monkeypatch):
    monkeypatch.setattr(transforms.CenterCrop, "forward", lambda self, image: image.resize((5, 5)))
    compare(cifar(transforms.Compose([transforms.CenterCrop(9), transforms.ToTensor()])))
    torch.set_default_dtype(torch.float64)
    try:
        compare(cifar(transforms.ToTensor()))
    finally:
        torch.set_default_dtype(torch.float32)
