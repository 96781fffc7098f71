"""The train pipeline over every real JPEG in the shared data, through the kernels and against Pillow."""

import numpy as np
import pytest

import gpuloader as ds
from gpuloader.cli.recipes import train_ops
from tests import images


def loose_files(shared):
    paths = [path for path in sorted(shared.rglob("*")) if path.suffix.lower() in (".jpg", ".jpeg")]
    return ds.GeneratorDataset([(np.fromfile(path, np.uint8),) for path in paths], ["image"], shuffle=False)


def tfrecord(shared):
    return ds.TFRecordDataset(str(next(shared.glob("tfrecord/*.record"))), shuffle=False)


def parquet(shared):
    pytest.importorskip("pyarrow")
    return ds.ParquetDataset(str(next(shared.glob("parquet/*.parquet"))), shuffle=False)


def by_pillow(file):
    return images.pillow_pixels(file.tobytes())


@pytest.mark.parametrize(
    ("source", "column"), [(loose_files, "image"), (tfrecord, "image/encoded"), (parquet, "image")]
)
def test_real_jpegs_equal_pillow_whole_and_in_the_train_pipeline(cuda, shared, source, column):
    encoded = source(shared).project([column])
    with ds.Loader(encoded, device="cpu") as loader:
        files = [np.asarray(file).tobytes() for (file,) in loader]
    decode, *augment = train_ops()

    with ds.Loader(encoded.map(decode, column)) as loader:
        for file, (pixels,) in zip(files, loader, strict=True):
            assert np.array_equal(pixels.asnumpy(), images.pillow_pixels(file))

    # Pillow takes Decode's place in the chain, so the draws are the same.
    expected = ds.Loader(encoded.map([by_pillow, *augment], column).batch(32), device="cpu")
    with ds.Loader(encoded.map([decode, *augment], column).batch(32)) as loader, expected:
        for (batch,), (reference,) in zip(loader, expected, strict=True):
            assert np.array_equal(batch.asnumpy(), reference)
        assert loader.stats()["decoded"]["kernels"] == len(files)
