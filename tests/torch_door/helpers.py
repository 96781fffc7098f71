"""Running one program under both loaders."""

import numpy as np
import pytest
from PIL import Image

from tests import images

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")

from torchvision import datasets, transforms  # noqa: E402
from torchvision.transforms import v2  # noqa: E402

from gpuloader.torch import DataLoader, defer  # noqa: E402

__all__ = ["DataLoader", "TorchLoader", "datasets", "defer", "torch", "torchvision", "transforms", "v2"]

TorchLoader = torch.utils.data.DataLoader
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LEVEL = 1.001 / 255
WORKERS = pytest.mark.parametrize("workers", [0, 2])


def plain(size=16):
    steps = [transforms.Resize(size + 4), transforms.CenterCrop(size), transforms.ToTensor()]
    return transforms.Compose([*steps, transforms.Normalize(MEAN, STD)])


def augmenting(size=16):
    steps = [transforms.RandomResizedCrop(size), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    return transforms.Compose(steps)


def in_memory(kind, data, targets, transform=None, target_transform=None):
    """A dataset of torchvision's class, without the files whose checksums its constructor wants."""
    dataset = object.__new__(kind)
    datasets.VisionDataset.__init__(dataset, "", transform=transform, target_transform=target_transform)
    dataset.data, dataset.targets = data, targets
    return dataset


def cifar(transform=None, count=12, size=(20, 24), **arguments):
    """Each image's target is its number."""
    data = np.stack([images.picture(*size, seed=number) for number in range(count)])
    return in_memory(datasets.CIFAR10, data, list(range(count)), transform, **arguments)


def assert_same(found, expected, tolerance=0.0):
    """The same structure and types, and images within the tolerance."""
    assert type(found) is type(expected)
    if isinstance(expected, torch.Tensor):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        allowed = tolerance * (255 if expected.dtype == torch.uint8 else 1) * (expected.ndim > 2)
        torch.testing.assert_close(found.cpu().double(), expected.double(), atol=allowed, rtol=0)
    elif isinstance(expected, Image.Image):
        assert (found.mode, found.size) == (expected.mode, expected.size)
        np.testing.assert_allclose(np.asarray(found), np.asarray(expected), atol=255 * tolerance)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(found, expected, strict=True)
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        assert_same(list(found.values()), list(expected.values()), tolerance)
    elif isinstance(expected, list | tuple):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, tolerance)
    else:
        assert found == expected


def compare(dataset, batch_size=5, tolerance=0.0, epochs=1, **arguments):
    """Gives our loader, once its batches are found to be torch's."""
    results = []
    for kind in (TorchLoader, DataLoader):
        torch.manual_seed(3)
        loader = kind(dataset, batch_size, **arguments)
        results.append([list(loader) for _ in range(epochs)])
    assert_same(results[1], results[0], tolerance)
    return loader


def on_engine(loader):
    """The images that the engine has read."""
    return loader.stats()["read"]["source"]


def labels(batches):
    return [batch[1].tolist() for batch in batches]
