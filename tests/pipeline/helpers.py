"""Small datasets, and reading them back as plain Python."""

import numpy as np

import gpuloader as ds
from gpuloader import vision
from tests import images

KINDS = ("indexed", "stream")


def numbers(count, kind="indexed", name="x", **arguments):
    if kind == "stream":
        return ds.GeneratorDataset(lambda: iter(range(count)), [name], **arguments)
    return ds.NumpySlicesDataset(np.arange(count), [name], **arguments)


def plain(array):
    return (array.asnumpy() if hasattr(array, "asnumpy") else array).tolist()


def column(rows, index=0):
    return [plain(row[index]) for row in rows]


def flat(batches):
    return [value for batch in batches for value in batch]


def augmented(count, kind="indexed", **arguments):
    """Rows of (crop, id). A crop's one pixel tells which of 256 offsets was drawn."""
    grid = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
    if kind == "stream":
        source = ds.GeneratorDataset(lambda: ((grid, row) for row in range(count)), ["image", "id"])
    else:
        source = ds.NumpySlicesDataset(
            (np.tile(grid, (count, 1, 1, 1)), np.arange(count)), ["image", "id"], **arguments
        )
    return source.map(vision.RandomCrop(1), "image")


def draws(batches):
    """Each batch of `augmented` as a list of (id, draw)."""
    return [list(zip(plain(ids), np.ravel(plain(crops)).tolist(), strict=True)) for crops, ids in batches]


def image_folder(root, count, classes=2, size=(24, 32)):
    """JPEGs named by their number in file order; returns their paths."""
    paths = []
    for number in range(count):
        path = root / f"class{number * classes // count:02}" / f"{number:04}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(images.jpeg(images.picture(*size, seed=number)))
        paths.append(path)
    return paths
