"""Images between passes stay within the memory limit, which changes no result."""

import numpy as np
import pytest
from PIL import Image, ImageOps

import gpuloader as ds
from gpuloader import transforms, vision
from tests.pipeline.helpers import column, image_folder

SIZE, COUNT = (48, 64), 8
IMAGE_BYTES = 48 * 64 * 3
LIMIT_BYTES = 8 * 2 * IMAGE_BYTES  # an eighth of it holds two images
RECOLOURED = [vision.Decode(), vision.RandomColorAdjust(0.4, 0.4), vision.Resize((8, 8))]


@pytest.fixture
def temporaries(backend, monkeypatch):
    """The elements in each temporary column."""
    if backend == "cuda":
        from gpuloader.backends.cuda.workspace import CudaWorkspace as Workspace
    else:
        from gpuloader.backends.cpu.backend import CpuWorkspace as Workspace
    sizes, empty = [], Workspace.empty

    def noting(self, shapes, dtype, temporary=False):
        made = empty(self, shapes, dtype, temporary)
        sizes.append(made.data.size if temporary else 0)
        return made

    monkeypatch.setattr(Workspace, "empty", noting)
    return sizes


def recoloured(source):
    return source.map(RECOLOURED, "image")


def two_views(source):
    views = transforms.Views([vision.RandomResizedCrop(8)], [vision.RandomCrop(4), vision.HWC2CHW()])
    return source.map([vision.Decode(), views], "image", ["first", "second"])


def chosen_last(source):
    """A choice gives a temporary column."""
    choice = transforms.RandomChoice([vision.RandomCrop(4), vision.Resize((4, 4))])
    return source.map([vision.Decode(), vision.RandomColorAdjust(0.4), choice], "image")


def everything(dataset, **arguments):
    loader = ds.Loader(dataset, seed=3, output_numpy=True, **arguments)
    loader.set_epoch(0)
    return [[array.tolist() for array in batch] for batch in loader]


@pytest.mark.parametrize("mapped", [recoloured, two_views, chosen_last])
def test_a_batch_of_large_images_runs_in_parts(temporaries, tmp_path, mapped):
    image_folder(tmp_path, COUNT, size=SIZE)
    dataset = mapped(ds.ImageFolderDataset(tmp_path, shuffle=False)).batch(COUNT)
    expected = everything(dataset)
    assert max(temporaries) == COUNT * IMAGE_BYTES
    temporaries.clear()
    assert everything(dataset, memory_limit=LIMIT_BYTES) == expected
    assert max(temporaries) <= 2 * IMAGE_BYTES


def test_rows_that_are_mixed_stay_together(temporaries, monkeypatch):
    monkeypatch.setattr(
        "gpuloader.pipeline.running.chunk_size._CHUNK_SECONDS", 1e9
    )  # so that chunks grow to several batches
    pixels = np.random.default_rng(0).integers(0, 256, (46, 8, 8, 3), np.uint8)
    source = ds.NumpySlicesDataset((pixels, np.eye(46, 4, dtype=np.float32)), ["image", "label"], shuffle=False)
    dataset = source.batch(4).map([vision.MixUpBatch(1.0), vision.MixUpBatch(0.5)], ["image", "label"])
    expected, batch_bytes = everything(dataset), pixels[:4].nbytes
    assert max(temporaries) > batch_bytes
    temporaries.clear()
    monkeypatch.setattr("gpuloader.pipeline.running.maps._TEMPORARIES_IN_LIMIT", 1 << 60)
    assert everything(dataset) == expected
    assert max(temporaries) == batch_bytes


def test_damage_in_several_parts_loses_only_those_rows(backend, tmp_path):
    paths = image_folder(tmp_path, COUNT, classes=COUNT, size=SIZE)
    for number in (3, 6):
        paths[number].write_bytes(paths[number].read_bytes()[:-200])
    dataset = recoloured(ds.ImageFolderDataset(tmp_path, shuffle=False)).batch(COUNT)
    loader = ds.Loader(dataset, on_error="skip", memory_limit=LIMIT_BYTES)
    assert column(loader, 1) == [[0, 1, 2, 4, 5, 7]]


def test_files_staged_by_two_sources_outlast_the_parts(temporaries, tmp_path):
    paths = image_folder(tmp_path / "a", 5, size=SIZE) + image_folder(tmp_path / "b", 3, size=(40, 72))
    first, second = (ds.ImageFolderDataset(tmp_path / name, shuffle=False) for name in "ab")
    ops = [vision.Decode(), transforms.Views([vision.Invert(), vision.Crop((0, 0), 4)])]
    [(crops, _)] = everything((first + second).map(ops, "image").batch(COUNT), memory_limit=LIMIT_BYTES)
    expected = [ImageOps.invert(Image.open(path)) for path in paths]
    assert crops == [np.array(image)[:4, :4].tolist() for image in expected]
    assert max(temporaries) <= 2 * IMAGE_BYTES
