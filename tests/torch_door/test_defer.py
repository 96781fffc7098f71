"""A dataset of the user's own with `defer`. Outside our loader it runs torchvision's code, which is the reference."""

import collections
import contextlib
import dataclasses
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests import images
from tests.torch_door.helpers import (
    WORKERS,
    DataLoader,
    TorchLoader,
    assert_same,
    augmenting,
    compare,
    datasets,
    defer,
    on_engine,
    plain,
    torch,
    torchvision,
    transforms,
    v2,
)

data = torch.utils.data
Views = collections.namedtuple("Views", "large small")
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:os.fork")


@pytest.fixture(autouse=True)
def files_count_as_old(monkeypatch):
    monkeypatch.setattr("gpuloader.torch.deferring._CLOCK_SLACK_SECONDS", 0)


class Photos(data.Dataset):
    def __init__(self, root, item, transform=None):
        self.paths, self.item, self.transform = sorted(root.rglob("*.jpg")), item, defer(transform or plain())

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.item(self.transform, self.paths[index])


INPUTS = {
    "path": lambda path: path,
    "str": str,
    "bytes": Path.read_bytes,
    "vector": lambda path: np.fromfile(path, np.uint8),
    "PIL": Image.open,
    "array": lambda path: np.array(Image.open(path))[:, ::-1],
}


@WORKERS
@pytest.mark.parametrize("name", INPUTS)
def test_each_kind_of_input(device, root, name, workers):
    photos = Photos(root, lambda transform, path: (transform(INPUTS[name](path)), int(path.stem)))
    assert on_engine(compare(photos, num_workers=workers)) == 12
    picture = Image.open(photos.paths[0])
    assert_same(photos[0][0], plain()(v2.RandomHorizontalFlip(name == "array")(picture)))


@pytest.mark.parametrize(
    ("transform", "read"),
    [
        (
            v2.Compose([v2.CenterCrop(9), v2.ToDtype(torch.float32, scale=True)]),
            lambda path: v2.ToImage()(Image.open(path)),
        ),
        (transforms.Compose([transforms.ToPILImage(), plain()]), INPUTS["array"]),
        (transforms.Compose([transforms.ToTensor(), v2.CenterCrop(9)]), lambda path: np.float32(Image.open(path))),
        (transforms.Compose([lambda array: array[:9, :9].copy(), transforms.ToTensor()]), INPUTS["array"]),
        (transforms.Compose([v2.Resize(20), lambda picture: picture.rotate(9), plain()]), str),
        (transforms.Compose([v2.Resize((9, 9)), v2.ToImage(), lambda image: [image, image + 1]]), str),
        (
            transforms.Compose([v2.Resize((9, 9)), v2.ToImage()]),
            lambda path: Image.open(path).convert("L").resize((1100, 1000)),
        ),
    ],
)
def test_other_inputs_and_transforms(device, root, transform, read):
    assert on_engine(compare(Photos(root, lambda transform, path: transform(read(path)), transform))) >= 12


@WORKERS
@pytest.mark.parametrize("collate_fn", [None, list])
def test_several_views_anywhere_in_an_item(device, root, workers, collate_fn):
    small = defer(v2.Compose([v2.Resize((5, 5)), v2.ToImage()]))

    def item(transform, path):
        return {"views": Views(transform(path), [small(path), small(path)]), "name": path.name}

    photos = Photos(root, item)
    assert on_engine(compare(photos, num_workers=workers, collate_fn=collate_fn)) == 36


def test_each_view_has_its_own_draws_whatever_the_workers(root):
    def views(workers):
        torch.manual_seed(0)
        photos = Photos(root, lambda transform, path: (once := transform(path), once, transform(path)), augmenting())
        return list(DataLoader(photos, 6, num_workers=workers))

    assert_same(views(0), views(2))
    assert all(torch.equal(first, same) and not torch.equal(first, other) for first, same, other in views(0))


def in_place(image):
    image[0] = 0
    return image.mul_(2)


USES = {
    "arithmetic": lambda image: 1 - image * 2,
    "in place": lambda image: [in_place(image), image][1],
    "stack": lambda image: torch.stack([image, image]),
    "shape": lambda image: (image, image.shape[1], len(image), isinstance(image, torch.Tensor), str(image.dtype)),
    "numpy": np.asarray,
    "as_tensor": lambda image: torch.as_tensor(image, dtype=torch.float64),
    "tensor": torch.tensor,
    "v2": lambda image: v2.RandomVerticalFlip(1)(image),
    "pickle": lambda image: pickle.loads(pickle.dumps(image)),
    "module": torch.nn.AvgPool2d(2),
    "deferred again": defer(v2.CenterCrop(4)),
}


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("name", USES)
def test_a_placeholder_that_is_used_is_the_tensor(root, name):
    compare(Photos(root, lambda transform, path: USES[name](transform(path))))


@dataclasses.dataclass
class Sample:
    image: torch.Tensor


@WORKERS
def test_a_collate_fn_sees_plain_tensors_even_inside_objects(device, root, workers):
    def collate(samples):
        assert all(type(each.image) is torch.Tensor and each.image.is_cpu for each in samples)
        return torch.stack([each.image for each in samples])

    with torch.inference_mode():
        compare(Photos(root, lambda transform, path: Sample(transform(path))), collate_fn=collate, num_workers=workers)


def test_inputs_may_be_reused_or_deleted_after_the_call(root, tmp_path):
    buffer, scratch = np.zeros((30, 30, 3), np.uint8), tmp_path / "scratch.bmp"

    def item(transform, path):
        buffer[:] = np.array(Image.open(path))[:30, :30]
        Image.fromarray(buffer).save(scratch)
        found = transform(buffer), transform(scratch)
        os.remove(scratch)
        return found

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gpuloader.torch.deferring._CLOCK_SLACK_SECONDS", 2)
        compare(Photos(root, item))


def test_a_transform_that_is_changed_for_each_item(root):
    def item(transform, path):
        transform.transform.transforms[0].size = 17 + int(path.stem)
        return transform(path)

    compare(Photos(root, item))


def test_a_cached_placeholder_keeps_its_pixels(root):
    cache = {}
    loader = DataLoader(Photos(root, lambda transform, path: cache.setdefault(path, transform(path)), augmenting()), 12)
    [first], [second] = loader, loader
    assert torch.equal(first, second) and torch.equal(torch.stack(list(cache.values())), first)


class Stream(data.IterableDataset):
    def __init__(self, photos):
        self.photos = photos

    def __iter__(self):
        worker = data.get_worker_info()
        return map(self.photos.__getitem__, range(worker.id if worker else 0, 12, worker.num_workers if worker else 1))


@WORKERS
@pytest.mark.parametrize("batch_size", [5, None])
def test_an_iterable_dataset(device, root, workers, batch_size):
    stream = Stream(Photos(root, lambda transform, path: (transform(path), path.name)))
    assert on_engine(compare(stream, batch_size, num_workers=workers)) == 12
    stream.photos.transform.transform, stream.photos.paths = augmenting(), stream.photos.paths[:1] * 12
    loader = DataLoader(stream, 3, num_workers=workers, persistent_workers=bool(workers))
    assert len(torch.cat([pictures for _ in range(2) for pictures, _ in loader]).unique(dim=0)) == 24


def test_a_subclass_of_image_folder_gains_through_its_arguments(root):
    class WithIndex(datasets.ImageFolder):
        def __getitem__(self, index):
            return *super().__getitem__(index), index

    loader = compare(WithIndex(root, defer(plain()), loader=str))
    assert loader.stats()["decoded"]["host"] == 12 and "engine, on cpu: Resize, CenterCrop" in loader.explain()
    assert "none are needed" in compare(datasets.ImageFolder(root, defer(plain()))).explain()


@pytest.mark.parametrize("collate_fn", [None, lambda items: data.default_collate(items)])
def test_damaged_files(device, root, tmp_path, collate_fn):
    photos = Photos(root, lambda transform, path: {"two": [transform(path), transform(path)], "name": path.name})
    photos.paths[1] = tmp_path / "cut.jpg"
    photos.paths[1].write_bytes(images.jpeg(images.picture(30, 30))[:-200])
    with pytest.raises(OSError, match="truncated"):
        list(DataLoader(photos, 3, collate_fn=collate_fn))
    first = next(iter(DataLoader(photos, 3, on_error="skip", collate_fn=collate_fn)))
    assert_same(first, next(iter(TorchLoader(photos, 2, sampler=[0, 2]))))


def test_a_missing_file_raises_in_the_call_and_bad_arguments_are_refused(root):
    def item(transform, path):
        try:
            return transform(path.with_suffix(".png"))
        except FileNotFoundError:
            return transform(path)

    compare(Photos(root, item))
    with pytest.raises(TypeError, match="callable"):
        defer([v2.ToImage()])
    with pytest.raises(TypeError, match="float32"):
        defer(v2.Resize(4))(np.zeros((8, 8, 3), np.float32))


@WORKERS
def test_equal_transforms_that_take_turns_keep_their_rows_in_order(device, root, workers):
    other = defer(plain())
    photos = Photos(root, lambda transform, path: (other if int(path.stem) % 2 else transform)(path))
    compare(photos, num_workers=workers)


def test_a_target_given_with_the_image_moves_with_it(root):
    def item(transform, path):
        return transform(path, torchvision.tv_tensors.Mask(np.array(Image.open(path))[..., 0]))

    both = v2.Compose([v2.ToImage(), v2.RandomCrop(16), v2.RandomHorizontalFlip()])
    pictures, masks = next(iter(DataLoader(Photos(root, item, both), 12)))
    assert pictures[:, 0].equal(masks)


def seed_all(seed):
    torch.manual_seed(seed)


def by_seed(transform, path):
    seed_all(int(path.stem) // 6)
    image = transform(path)
    seed_all(int(path.stem) // 6)
    return image, transform(path)


def by_state(transform, path):
    state = torch.get_rng_state()
    image = transform(path)
    torch.set_rng_state(state)
    return image, transform.transform(Image.open(path))


def by_fork(transform, path):
    with torch.random.fork_rng():
        image = transform(path)
    return image, transform(path)


def applied(transform, image):
    return transform(image)


def by_state_around_a_helper(transform, path):
    state = torch.get_rng_state()
    image = applied(transform, path)
    torch.set_rng_state(state)
    return image, applied(transform.transform, Image.open(path))


class Rewinding:
    def __enter__(self):
        self.state = torch.get_rng_state()

    def __exit__(self, *error):
        self.rewind()

    def rewind(self):
        torch.set_rng_state(self.state)


@contextlib.contextmanager
def rewinding():
    with Rewinding():
        yield


def by_state_in_a_helper(transform, path):
    with rewinding():
        image = transform(path)
    return image, transform(path)


@WORKERS
@pytest.mark.parametrize("item", [by_seed, by_state, by_fork, by_state_around_a_helper, by_state_in_a_helper])
def test_a_dataset_that_sets_the_generator_gets_the_same_draws_again(root, item, workers):
    photos = Photos(root, item, augmenting())
    for image, mask in DataLoader(photos, 4, num_workers=workers):
        assert image.equal(mask)
    compare(photos, num_workers=workers)


def test_seeding_where_the_dataset_is_made_leaves_the_work_to_the_engine(root):
    class Seeded(Photos):
        def __init__(self):
            torch.manual_seed(0)
            super().__init__(root, applied, augmenting())

    loader = DataLoader(Seeded(), 2)
    assert len(list(loader)) == 6 and on_engine(loader) == 12


def test_seeding_in_the_loop_leaves_the_work_to_the_engine(root):
    loader = DataLoader(Photos(root, lambda transform, path: transform(path), augmenting()), 2)
    for step, _ in enumerate(loader):
        seed_all(step)
    assert on_engine(loader) == 12


@pytest.mark.parametrize("collate_fn", [None, list])
@pytest.mark.parametrize("name", ["Lambda", "computed with", "subset", "ImageFolder"])
def test_a_damaged_file_is_skipped_also_where_python_needs_its_pixels(root, tmp_path, name, collate_fn):
    (cut := tmp_path / "cut.jpg").write_bytes(images.jpeg(images.picture(30, 30))[:-200])
    with_python = transforms.Compose([plain(), abs])
    if name == "ImageFolder":
        photos = datasets.ImageFolder(root, defer(with_python), loader=str)
        photos.samples[1] = cut, 0
    else:
        photos = Photos(root, lambda transform, path: 2 * transform(path), with_python if name == "Lambda" else None)
        photos.paths[1] = cut
        photos = data.Subset(photos, range(12)) if name == "subset" else photos
    loader = DataLoader(photos, 6, on_error="skip", collate_fn=collate_fn)
    expected = TorchLoader(photos, batch_sampler=[[0, 2, 3, 4, 5], range(6, 12)], collate_fn=collate_fn)
    assert_same(list(loader), list(expected))
    assert len(loader.skipped) == 1


def test_a_mask_that_torchvision_would_leave_behind_is_refused():
    flip, image = defer(v2.RandomHorizontalFlip(1)), images.picture(20, 24)
    with pytest.raises(TypeError, match=r"tv_tensors\.Mask"):
        flip(image, image[..., 0])
    flipped, mask, weights = flip(image, torchvision.tv_tensors.Mask(image[..., 0]), np.arange(3))
    np.testing.assert_array_equal(np.asarray(flipped)[..., 0], mask)
    assert weights.tolist() == [0, 1, 2]
