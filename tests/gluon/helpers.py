import numpy as np

from gpuloader.gluon import data

RNG = np.random.default_rng(0)
DIGITS = RNG.integers(0, 256, (10, 28, 28, 1), np.uint8)
DIGIT_LABELS = np.arange(10)
PHOTOS = [RNG.integers(0, 256, (12 + n, 20 - n, 3), np.uint8) for n in range(6)]
PHOTO_LABELS = [0, 0, 0, 2, 2, 2]


class Listed(data.Dataset):
    """A user's own dataset."""

    def __init__(self, items):
        self.items = items

    def __getitem__(self, index):
        return self.items[index]

    def __len__(self):
        return len(self.items)


def lists(loader):
    return [batch.asnumpy().tolist() for batch in loader]


def joined(loader):
    """Each value of the items, over a whole epoch."""
    return [np.concatenate([batch.asnumpy() for batch in batches]) for batches in zip(*loader, strict=True)]


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)
