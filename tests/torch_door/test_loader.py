"""Programs that torch's loader takes give the same batches."""

import collections
import copy
import gc
import itertools
import os
import pickle
import struct
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

import gpuloader as ds
from tests import images
from tests.torch_door.helpers import (
    MEAN,
    STD,
    WORKERS,
    DataLoader,
    TorchLoader,
    assert_same,
    augmenting,
    cifar,
    compare,
    datasets,
    in_memory,
    labels,
    on_engine,
    plain,
    torch,
    transforms,
    v2,
)

data = torch.utils.data
FIXTURES = Path(__file__).parents[1] / "fixtures"
Pair = collections.namedtuple("Pair", "number name")
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:os.fork")


# Datasets


def write_idx(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes())


@pytest.mark.parametrize("name", ["MNIST", "FashionMNIST", "KMNIST", "EMNIST"])
def test_the_mnist_family(device, tmp_path, name):
    arguments, start = ({"split": "digits"}, "emnist-digits-train") if name == "EMNIST" else ({}, "train")
    for prefix in {start, "t10k"}:
        pixels = np.random.default_rng(0).integers(0, 256, (7, 28, 28), np.uint8)
        write_idx(tmp_path / name / "raw" / f"{prefix}-images-idx3-ubyte", pixels)
        write_idx(tmp_path / name / "raw" / f"{prefix}-labels-idx1-ubyte", np.arange(7, dtype=np.uint8))
    steps = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.1307,), (0.3081,))])
    assert on_engine(compare(getattr(datasets, name)(tmp_path, transform=steps, **arguments))) == 7


@pytest.mark.parametrize("compat", [True, False])
def test_qmnist(device, compat):
    digits = in_memory(datasets.QMNIST, torch.ones(6, 4, 4).byte(), torch.arange(48).view(6, 8), transforms.ToTensor())
    digits.compat = compat
    assert on_engine(compare(digits)) == 6


def test_cifar_and_imagenet(device, root, tmp_path):
    small = cifar(plain())
    assert on_engine(compare(small)) == 12
    assert on_engine(compare(in_memory(datasets.CIFAR100, small.data[::-2], np.int32(range(6)), plain()))) == 6
    (tmp_path / "val").symlink_to(root)
    torch.save(({f"class{number}": (str(number),) for number in range(3)}, []), tmp_path / "meta.bin")
    assert on_engine(compare(datasets.ImageNet(tmp_path, "val", transform=plain()))) == 12


@WORKERS
def test_subsets_and_concatenations(device, root, workers):
    photos, flipped = datasets.ImageFolder(root, plain()), v2.Compose([v2.RandomVerticalFlip(1), plain()])
    first, second = data.random_split(photos + cifar(flipped), [15, 9], torch.Generator().manual_seed(0))
    whole = data.ConcatDataset([data.Subset(first, torch.tensor([-1, 3, 3])), second, data.Subset(photos, [])])
    assert on_engine(compare(whole, shuffle=True, num_workers=workers)) == 12
    compare(whole, sampler=[-1, -12, 4], num_workers=workers)
    others = [(torch.full((3, 16, 16), 0.5), 7)] * 3
    halved = cifar(v2.Compose([lambda image: image.point(lambda level: level // 2), plain()]))
    compare(data.ConcatDataset([second, others, halved]), shuffle=True, num_workers=workers)


@pytest.mark.parametrize("collate_fn", [None, list])
@pytest.mark.parametrize("first_step", [torch.nn.Identity(), lambda image: image])
def test_members_with_equal_transforms_keep_their_labels(device, root, first_step, collate_fn):
    for make in (lambda steps: datasets.ImageFolder(root, steps), cifar):
        members = [make(transforms.Compose([first_step, plain()])) for _ in range(2)]
        compare(data.ConcatDataset(members), shuffle=True, collate_fn=collate_fn)


def test_every_kind_of_file_gives_pillows_pixels(device, tmp_path):
    deep = np.random.default_rng(0).integers(0, 400, (9, 8), np.uint16)
    made = {f"{kind}.png": file for kind, file in images.every_png(9, 11).items()}
    made |= {"deep.tif": images.tiff(deep[..., None]), "float.tif": images.tiff(np.float32(deep[..., None]))}
    made["turned.tif"] = images.encode(images.picture(6, 9), "TIFF", exif=images.exif(6))
    for path in [*(FIXTURES / "odd_images" / "ordinary").iterdir(), *(FIXTURES / "rare_jpegs").glob("*.jpg")]:
        made[path.name] = path.read_bytes()
    del made["jpeg_no_end_marker.jpg"]  # all of its pixels are there, but Pillow refuses it
    (tmp_path / "all").mkdir()
    for name, file in made.items():
        (tmp_path / "all" / name).write_bytes(file)
    photos = datasets.ImageFolder(tmp_path, transforms.PILToTensor(), is_valid_file=lambda path: True)
    assert on_engine(compare(photos, 1)) == len(made)
    photos.transform = plain()
    compare(photos, 50)


def test_the_png_suite_gives_pillows_pixels(shared):
    photos = datasets.ImageFolder(
        shared,
        v2.PILToTensor(),
        is_valid_file=lambda path: "pngsuite" in path and path.endswith(".png"),
        allow_empty=True,
    )
    assert on_engine(compare(photos, 1)) > 150


@pytest.fixture
def damaged(root, tmp_path):
    """Twelve photos that are their own targets, of which 2 is missing, 6 is cut short and 7 is no image."""
    photos = datasets.ImageFolder(root, plain())
    photos.samples = [(path, number) for number, (path, _) in enumerate(photos.samples)]
    (tmp_path / "cut.jpg").write_bytes(Path(photos.samples[6][0]).read_bytes()[:-300])
    (tmp_path / "text.jpg").write_text("<html>")
    for number, name in {2: "missing.jpg", 6: "cut.jpg", 7: "text.jpg"}.items():
        photos.samples[number] = tmp_path / name, number
    return photos


def outcomes(loader):
    batches = iter(loader)
    for _ in range(len(loader)):
        try:
            yield next(batches)
        except OSError as error:
            yield type(error)


@pytest.mark.parametrize("lenient", [False, True])
@pytest.mark.parametrize("collate_fn", [None, list])
def test_a_damaged_file_fares_as_in_pillow_and_the_loop_goes_on(device, damaged, monkeypatch, lenient, collate_fn):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
    ours, theirs = (list(outcomes(kind(damaged, 1, collate_fn=collate_fn))) for kind in (DataLoader, TorchLoader))
    assert_same(ours, theirs)
    assert (ours[6] is OSError) != lenient
    with pytest.raises(OSError, match="text.jpg"):
        list(DataLoader(damaged, sampler=[7]))


@pytest.mark.parametrize("collate_fn", [None, lambda items: data.default_collate(items)])
def test_damaged_files_can_be_skipped(device, damaged, collate_fn):
    def loader(*given, **more):
        return DataLoader(damaged, *given, on_error="skip", collate_fn=collate_fn, **more)

    good = [[0, 1, 3], [4, 5], [8, 9, 10, 11]]
    assert_same(list(skipping := loader(4)), list(TorchLoader(damaged, batch_sampler=good)))
    assert len(skipping.skipped) == skipping.stats()["skipped"] == 3 and "missing.jpg" in skipping.skipped[0]
    assert labels(loader(4, drop_last=True)) == [[0, 1, 3, 0], [4, 5, 4, 5], [8, 9, 10, 11]]
    assert labels(loader(2)) == [[0, 1], [3], [4, 5], [8, 9], [10, 11]]
    with pytest.raises(ds.DataError, match="3 of 4 samples"):
        list(loader(2, sampler=[2, 6, 7, 8]))


def test_errors_name_the_file_or_the_shapes(root):
    with pytest.raises(ValueError, match="00.jpg.*does not fit"):
        list(DataLoader(datasets.ImageFolder(root, v2.Compose([v2.RandomCrop(50), v2.ToImage()]))))
    with pytest.raises(RuntimeError, match="shape"):
        list(DataLoader(datasets.ImageFolder(root, v2.ToImage()), 2))
    photos = datasets.ImageFolder(root, plain())
    photos.samples[0] = f"{photos.samples[1][0]}\0{photos.samples[2][0]}", 0
    with pytest.raises(ValueError, match="null"):
        list(DataLoader(photos, 2))
    with pytest.raises(IndexError):
        list(DataLoader(cifar(plain()), sampler=[12]))


# What is the user's


class WithPaths(datasets.ImageFolder):
    def __getitem__(self, index):
        return *super().__getitem__(index), self.samples[index][0]


class Alternating(datasets.ImageFolder):
    calls = 0

    @property
    def transform(self):
        self.calls += 1
        return v2.Compose([v2.RandomHorizontalFlip(self.calls // 2 % 2), plain()])

    @transform.setter
    def transform(self, value):
        pass


class Backwards(data.Subset):
    def __getitem__(self, index):
        return super().__getitem__(-1 - index)

    def __getitems__(self, indices):
        return list(map(self.__getitem__, indices))


class FewerClasses(datasets.ImageFolder):
    def find_classes(self, directory):
        return ["class1"], {"class1": 7}


def test_subclasses_are_known_by_what_they_override(root, monkeypatch):
    assert "it overrides __getitem__" in compare(WithPaths(root, plain())).explain()
    assert "transform is a property" in compare(Alternating(root)).explain()
    assert on_engine(compare(Backwards(datasets.ImageFolder(root, plain()), range(9)))) == 0
    assert on_engine(compare(FewerClasses(root, plain()))) == 4
    monkeypatch.setattr(datasets.folder, "pil_loader", lambda path: Image.open(path).rotate(9))
    assert "reads the files" in compare(datasets.ImageFolder(root, plain())).explain()
    monkeypatch.setattr(datasets.DatasetFolder, "__getitem__", lambda self, index: index)
    assert on_engine(compare(datasets.ImageFolder(root, plain()))) == 0


@WORKERS
@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "P"])
def test_a_loader_of_your_own_reads_the_files(device, root, workers, mode):
    steps = transforms.Compose([transforms.Resize((9, 9)), transforms.ToTensor()])
    photos = datasets.ImageFolder(root, steps, loader=lambda path: ImageOps.mirror(Image.open(path)).convert(mode))
    assert on_engine(compare(photos, num_workers=workers)) == 12 * (mode in ("RGB", "L"))


def on_the_host(tensor):
    assert type(tensor) is torch.Tensor and tensor.is_cpu
    return torch.from_numpy(tensor.numpy() * 2)


def painted(picture):
    picture.paste(7, (0, 0, 3, 3))
    return picture


MIXED = {
    "first": [painted, plain()],
    "middle": [v2.Resize(20), transforms.Lambda(painted), v2.CenterCrop(9), transforms.ToTensor()],
    "last": [plain(), on_the_host],
    "between tensors": [plain(), on_the_host, transforms.Normalize(MEAN, STD)],
    "twice": [v2.Resize(20), painted, v2.CenterCrop(9), painted, v2.ToImage()],
    "grey": [v2.Resize((9, 9)), v2.Grayscale(), painted, v2.ToImage()],
    "an array": [v2.Resize((9, 9)), np.array, v2.RandomInvert(1), transforms.ToTensor()],
    "an image type": [v2.ToImage(), v2.CenterCrop(9), lambda image: (image, type(image).__name__)],
    "crops": [v2.Resize(20), transforms.FiveCrop(9), lambda crops: torch.stack([v2.ToImage()(each) for each in crops])],
}


@WORKERS
@pytest.mark.parametrize("name", MIXED)
def test_python_among_the_transforms(device, root, workers, name):
    for dataset in datasets.ImageFolder(root), cifar():
        dataset.transform = transforms.Compose(MIXED[name])
        assert on_engine(compare(dataset, num_workers=workers)) >= 12


def test_python_code_is_called_in_the_same_order(root):
    def note(name):
        return lambda value: calls.append(name) or value

    calls, steps = [], transforms.Compose([v2.Resize(20), note("a"), v2.CenterCrop(9), note("b"), v2.ToImage()])
    list(DataLoader(datasets.ImageFolder(root, steps, note("target")), 5))
    assert calls == ["a", "b", "target"] * 12


def test_python_code_finds_a_files_exif(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "1.jpg").write_bytes(images.jpeg(images.picture(20, 30), orientation=6))
    compare(datasets.ImageFolder(tmp_path, transforms.Compose([v2.Resize(9), ImageOps.exif_transpose, v2.ToImage()])))


@WORKERS
@pytest.mark.parametrize("transform", [None, v2.Resize(9), v2.ToImage(), plain()], ids=["none", "PIL", "v2", "v1"])
def test_a_collate_fn_gets_what_torch_would_give_it(device, root, workers, transform):
    def collate(items):
        return [type(image) for image, _ in items], items, data.get_worker_info() is None

    compare(datasets.ImageFolder(root, transform), collate_fn=collate, num_workers=workers)


@WORKERS
def test_targets_of_any_form(device, workers):
    dataset = cifar(
        plain(), target_transform=lambda target: {"half": target / 2, "hot": np.eye(12)[target], "name": "x"}
    )
    compare(dataset, num_workers=workers)
    dataset.targets, dataset.target_transform = [Pair(np.int16(number), str(number)) for number in range(12)], None
    compare(dataset, num_workers=workers)


@pytest.mark.parametrize("arguments", [{}, {"num_workers": 1, "persistent_workers": True}], ids=["plain", "persistent"])
@pytest.mark.parametrize("target_transform", [None, abs])
def test_changes_between_epochs_take_effect(device, root, arguments, target_transform):
    photos = datasets.ImageFolder(root, plain(), target_transform)
    small = cifar(plain(), target_transform=target_transform)
    changes = [
        (photos, lambda: setattr(photos, "transform", plain(8))),
        (photos, lambda: setattr(photos.transform.transforms[1], "size", (5, 6))),
        (photos, lambda: photos.transform.transforms.insert(0, v2.RandomInvert(1))),
        (photos, lambda: photos.samples.reverse()),
        (photos, lambda: setattr(photos, "samples", photos.samples[:7])),
        (photos, lambda: setattr(photos, "targets", [0] * 7)),  # which ImageFolder does not read
        (small, lambda: small.data[3].fill(9)),
        (small, lambda: small.targets.__setitem__(2, 40)),
        (small, lambda: setattr(small, "data", small.data[:5, :, ::-1])),
    ]
    loaders = {id(dataset): DataLoader(dataset, 5, **arguments) for dataset in (photos, small)}
    list(map(list, loaders.values()))
    for dataset, change in changes:
        change()
        assert_same(list(loaders[id(dataset)]), list(TorchLoader(dataset, 5)))


def test_without_workers_changes_within_an_epoch_take_effect_at_once(device):
    class HardestFirst:
        def __iter__(self):
            return ([hardest] for _ in range(9))

    def run(kind, **arguments):
        nonlocal hardest
        hardest, loader = 0, kind(cifar(plain()), **arguments)
        for step, batch in enumerate(loader):
            yield batch
            hardest = 7 * step % 12
            loader.dataset.transform = {1: plain(8), 3: v2.Compose([plain(), abs])}.get(step, loader.dataset.transform)

    hardest = 0
    for arguments in {"batch_size": 2}, {"batch_sampler": HardestFirst()}:
        assert_same(list(run(DataLoader, **arguments)), list(run(TorchLoader, **arguments)))


def test_nothing_of_the_users_is_modified(root):
    photos = datasets.ImageFolder(root, augmenting())
    before, loader = pickle.dumps(photos), DataLoader(photos, 4, shuffle=True)
    list(loader), loader.explain(), loader.state_dict()
    assert pickle.dumps(photos) == before
    twin = vars(TorchLoader(photos, 4, shuffle=True))
    assert {name: type(vars(loader)[name]) for name in twin} == {name: type(value) for name, value in twin.items()}
    assert isinstance(loader, TorchLoader) and loader.dataset is photos and len(loader) == len(iter(loader)) == 3


def test_worker_init_fn_runs_and_may_change_the_dataset(device, root):
    def start(number):
        dataset = data.get_worker_info().dataset
        assert type(dataset) is datasets.ImageFolder
        dataset.transform = plain(8 + number)

    assert on_engine(compare(datasets.ImageFolder(root, plain()), num_workers=2, worker_init_fn=start)) == 12


class Noisy(data.Dataset):
    def __len__(self):
        return 9

    def __getitem__(self, index):
        return {"index": index, "noise": torch.rand(2), "thread": threading.current_thread().name}


class Stream(data.IterableDataset):
    start, step = 0, 1

    def __iter__(self):
        return ((number, torch.rand(())) for number in range(self.start, 11, self.step))


def share_out(number):
    worker = data.get_worker_info()
    worker.dataset.start, worker.dataset.step = number, worker.num_workers


class Sliced(data.TensorDataset):
    def __getitems__(self, indices):
        return self[indices]


@pytest.mark.parametrize("arguments", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}], ids=str)
def test_what_is_not_recognised_is_torchs_own_down_to_the_draws(arguments):
    compare(Noisy(), 2, shuffle=True, epochs=2, **arguments)
    compare(Noisy(), None, **arguments)
    compare(Stream(), 2, drop_last=True, worker_init_fn=share_out, epochs=2, **arguments)
    compare(Stream(), None, **arguments)
    compare({"a": 1, "b": 2}, sampler=["b", "a"], **arguments)
    compare(Sliced(torch.arange(9)), collate_fn=tuple, **arguments)
    compare(Sliced(torch.arange(9)), None, sampler=data.BatchSampler(range(9), 4, False), **arguments)
    compare(cifar(plain()), None, **arguments)


class Slow(Noisy):
    def __getitem__(self, index):
        time.sleep(2)


def test_torchs_own_errors_and_warnings():
    with pytest.raises(RuntimeError, match="timed out"):
        next(iter(DataLoader(Slow(), num_workers=1, timeout=0.1)))
    with pytest.raises(ValueError, match="mutually exclusive"):
        DataLoader(Noisy(), shuffle=True, sampler=[0])
    with pytest.raises(ValueError, match="on_error"):
        DataLoader(Noisy(), on_error="ignore")
    with pytest.raises(TypeError, match="Loader"):
        DataLoader(ds.NumpySlicesDataset([1]))


def test_pinning_reaches_all_but_the_engines_images(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device("cuda"))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self, *device: -self)
    [(pictures, targets)] = DataLoader(cifar(transforms.ToTensor(), 3), 3, pin_memory=True)
    assert targets.tolist() == [0, -1, -2] and pictures.min() >= 0


def test_spawned_workers(root):
    photos = datasets.ImageFolder(root, transforms.Compose(MIXED["middle"]))
    ours = DataLoader(photos, 5, num_workers=1, multiprocessing_context="spawn")
    assert_same(list(ours), list(TorchLoader(photos, 5)))


# Order and draws


class Eager:
    def __iter__(self):
        return iter(torch.randperm(12).view(4, 3))


ORDERS = {
    "shuffle": lambda: {"batch_size": 5, "shuffle": True},
    "drop_last": lambda: {"batch_size": 5, "shuffle": True, "drop_last": True},
    "generator": lambda: {"batch_size": 5, "shuffle": True, "generator": torch.Generator().manual_seed(1)},
    "weighted": lambda: {"batch_size": 4, "sampler": data.WeightedRandomSampler(range(12), 20)},
    "subset": lambda: {"batch_size": 2, "sampler": data.SubsetRandomSampler(np.array([1, 5, 7]))},
    "distributed": lambda: {"batch_size": 2, "sampler": data.DistributedSampler(range(12), 5, 3)},
    "batch_sampler": lambda: {"batch_sampler": Eager()},
}


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}], ids=str)
@pytest.mark.parametrize("order", ORDERS)
def test_the_order_is_torchs(order, workers):
    def run(kind):
        torch.manual_seed(5)
        first, second = (kind(cifar(transforms.ToTensor()), **ORDERS[order](), **workers) for _ in range(2))
        zipped = [labels(pair) for pair in itertools.zip_longest(first, second)]
        return zipped, labels(first), labels(first), torch.rand(1)

    assert_same(run(DataLoader), run(TorchLoader))


def test_a_sampler_may_be_endless():
    loader = DataLoader(cifar(plain()), 5, sampler=itertools.cycle(range(12)))
    assert labels(itertools.islice(loader, 400))[-1] == [3, 4, 5, 6, 7]


@pytest.mark.parametrize("arguments", [{}, {"num_workers": 1, "persistent_workers": True}], ids=["plain", "persistent"])
def test_draws_differ_between_rows_and_epochs_and_repeat_under_a_seed(arguments):
    def epochs(seed, **more):
        torch.manual_seed(seed)
        loader = DataLoader(cifar(augmenting(), 1), 4, sampler=[0] * 8, **arguments, **more)
        return torch.cat([pictures for _ in range(3) for pictures, _ in loader])

    assert len(epochs(0).unique(dim=0)) == 24
    assert torch.equal(epochs(0), epochs(0, threads=1)) and not torch.equal(epochs(0), epochs(1))
    assert torch.equal(epochs(0), epochs(0, collate_fn=lambda items: data.default_collate(items)))
    assert torch.equal(*(epochs(seed, generator=torch.Generator().manual_seed(4)) for seed in (0, 1)))


def test_ranks_with_one_seed_draw_differently():
    dataset = cifar(augmenting(), 2)
    dataset.data[1] = dataset.data[0]
    ranks = [next(iter(DataLoader(dataset, sampler=[rank], generator=torch.Generator())))[0] for rank in range(2)]
    assert not torch.equal(*ranks)


# Our own


def test_dtype_and_channels_last(device):
    dataset = cifar(plain())
    [(pictures, targets)] = DataLoader(dataset, 12, dtype=torch.bfloat16, channels_last=True)
    assert_same(pictures, next(iter(TorchLoader(dataset, 12)))[0].bfloat16())
    assert pictures.is_contiguous(memory_format=torch.channels_last) and targets.is_cpu
    with pytest.raises(ValueError, match="explain"):
        list(DataLoader(dataset, dtype="float16", collate_fn=list))


def test_jpegs_are_decoded_on_the_device_and_no_worker_is_started(device, root, monkeypatch):
    monkeypatch.setattr(os, "fork", None)
    loader = DataLoader(datasets.ImageFolder(root, plain()), 5, num_workers=2)
    assert len(list(loader)) == loader.stats()["batches"] == 3
    assert loader.stats()["decoded"]["kernels" if device == "cuda" else "host"] == 12
    assert "Decode + Resize + CenterCrop + ToTensor + Normalize" in loader.explain()


def test_explain_says_what_runs_where(root):
    loader = DataLoader(datasets.ImageFolder(root, transforms.Compose(MIXED["middle"]), abs), num_workers=2)
    assert loader.explain().splitlines() == [
        "device: cpu",
        "ImageFolder:",
        "  engine, on the host: Resize",
        "  Python: Lambda. It begins because of Lambda: the engine has no such transform",
        "  to gain more, replace Lambda, or apply it to whole batches in the loop",
        "  engine, on cpu, if given an RGB or grey image: CenterCrop, ToTensor",
        "  Python: abs, on each target",
        "workers: 2",
    ]


def test_a_loader_can_be_pickled_and_copied_while_it_runs():
    loader = DataLoader(cifar(plain()), 5)
    running = iter(loader)
    first = next(running)
    for twin in pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader), copy.copy(loader), loader:
        assert_same(list(twin), list(TorchLoader(loader.dataset, 5)))
    assert_same([first, *running], list(loader))


def test_held_batches_stay_and_a_loop_that_is_left_stops_its_threads(device):
    def threads():
        return [each for each in threading.enumerate() if each.name == "gpuloader"]

    gc.collect()
    before, dataset = threads(), cifar(transforms.ToTensor(), 12, (200, 200))
    loader = DataLoader(dataset, 2)
    held = [batch for _ in range(3) for batch in loader]
    next(iter(loader))
    assert threads() == before
    loader.close()
    assert_same(held, list(TorchLoader(dataset, 2)) * 3)


@pytest.mark.parametrize("in_place", [False, True])
def test_with_workers_a_loop_keeps_the_dataset_that_it_began_with(device, in_place):
    def run(kind):
        dataset = cifar(plain())
        first = iter(kind(dataset, 2, num_workers=1))
        if in_place:
            dataset.transform.transforms[1].size = (8, 8)
        else:
            dataset.transform, dataset.targets = plain(8), dataset.targets[::-1]
        return list(zip(first, kind(dataset, 2, num_workers=1), strict=True))

    assert_same(run(DataLoader), run(TorchLoader))


@pytest.mark.parametrize("row", [tuple, list])
def test_persistent_workers_see_each_relabelling(root, row):
    photos = datasets.ImageFolder(root, plain(), abs)
    photos.samples = list(map(row, photos.samples))
    loader = DataLoader(photos, 12, num_workers=1, persistent_workers=True)
    for epoch in range(3):
        for label in 7, epoch:  # the second tuple takes the place in memory of the one that the first replaced
            if row is list:
                photos.samples[0][1] = label
            else:
                photos.samples[0] = photos.samples[0][0], label
        assert labels(loader)[0][0] == epoch


CHANGES_AT_EACH_STEP = {
    "target_transform": lambda step: lambda target: target + step,
    "transform": lambda step: transforms.Compose([plain(), lambda image: image + step]),
    "targets": lambda step: [step] * 12,
    "data": lambda step: np.full((12, 20, 24, 3), step, np.uint8),
}


@pytest.mark.parametrize("name", CHANGES_AT_EACH_STEP)
def test_without_workers_what_is_replaced_at_each_step_reaches_the_next_batch(device, name):
    def run(kind):
        dataset = cifar(plain())
        for step, batch in enumerate(kind(dataset, 2)):
            yield batch
            if step:
                setattr(dataset, name, CHANGES_AT_EACH_STEP[name](step))

    assert_same(list(run(DataLoader)), list(run(TorchLoader)))


@WORKERS
@pytest.mark.parametrize("targets", [list, np.array, torch.tensor])
def test_a_row_that_is_overwritten_within_an_epoch_comes_with_its_own_target(device, workers, targets):
    small = in_memory(datasets.CIFAR10, np.zeros((60, 4, 4, 3), np.uint8), targets([0] * 60), transforms.PILToTensor())
    loader = DataLoader(data.Subset(small, range(59, -1, -1)), 2, num_workers=workers)
    for step, (pixels, found) in enumerate(loader):
        assert pixels[:, 0, 0, 0].tolist() == found.tolist() == [step // 4 * 4] * 2
        if step % 4 == 3:
            small.data[:], small.targets[:] = step + 1, targets([step + 1] * 60)
    assert step == 29


@pytest.mark.parametrize("target", [lambda: torch.zeros(2), lambda: np.zeros(2), lambda: [0.0, 0.0]])
@pytest.mark.parametrize("kind", ["arrays", "files"])
def test_edits_inside_a_target_reach_the_next_batch(root, kind, target):
    def run(loader_class):
        dataset = cifar(plain()) if kind == "arrays" else datasets.ImageFolder(root, plain())
        dataset.targets = [target() for _ in range(len(dataset))]
        if kind == "files":
            dataset.samples = [(path, soft) for (path, _), soft in zip(dataset.samples, dataset.targets, strict=True)]
        for _, found in loader_class(dataset, 2):
            yield found
            for soft in dataset.targets:
                soft[0] += 1

    assert_same(list(run(DataLoader)), list(run(TorchLoader)))


def test_two_loaders_on_persistent_workers_give_two_views_in_every_epoch():
    loaders = [DataLoader(cifar(augmenting()), 12, num_workers=1, persistent_workers=True) for _ in range(2)]
    views = [images for _ in range(3) for batches in zip(*loaders, strict=True) for images, _ in batches]
    assert len({each.cpu().numpy().tobytes() for each in views}) == 6


def test_equal_generators_give_an_image_and_its_mask_one_draw_whatever_comes_before():
    moves = [transforms.RandomCrop(12), transforms.RandomHorizontalFlip()]
    found = []
    for steps in ([*moves, transforms.Grayscale()], [transforms.Grayscale(), *moves]):
        dataset = cifar(transforms.Compose([*steps, transforms.ToTensor()]))
        found.append(list(DataLoader(dataset, 4, num_workers=1, generator=torch.Generator().manual_seed(0))))
    assert_same(*found)


@pytest.mark.parametrize(("workers", "in_place"), [(0, False), (1, False), (1, True)])
def test_a_subsets_new_indices_come_when_they_do_under_torch(workers, in_place):
    def rows(kind):
        subset, found = torch.utils.data.Subset(cifar(plain(), 40), list(range(40))), []
        for _, targets in kind(torch.utils.data.ConcatDataset([subset]), 2, num_workers=workers):
            found += targets.tolist()
            if len(found) == 4 and in_place:
                subset.indices.reverse()
            elif len(found) == 4:
                subset.indices = subset.indices[::-1]
        return found

    assert rows(DataLoader) == rows(TorchLoader)
