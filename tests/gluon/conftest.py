import numpy as np
import pytest

from gpuloader.sources import cifar, mnist
from tests.gluon.helpers import DIGIT_LABELS, DIGITS, PHOTOS
from tests.images import png
from tests.sources.test_classic import idx, write


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    def refuse(published, *places):
        raise AssertionError(f"tried to download {published.name}")

    monkeypatch.setattr(mnist, "fetch_file", refuse)
    monkeypatch.setattr(cifar, "fetch_archive", refuse)


@pytest.fixture
def mnist_root(tmp_path):
    """Only the training files."""
    files = {"train-images-idx3-ubyte": idx(DIGITS[..., 0]), "train-labels-idx1-ubyte": idx(DIGIT_LABELS)}
    return write(tmp_path / "mnist", files)


@pytest.fixture
def photo_root(tmp_path):
    """Three photos of each of two classes, with an empty class between them."""
    names = np.repeat(["a", "猫"], 3)
    root = write(tmp_path / "photos", {f"{names[n]}/{n}.PNG": png(photo) for n, photo in enumerate(PHOTOS)})
    (root / "empty").mkdir()
    return root
