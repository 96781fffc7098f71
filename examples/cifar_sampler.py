"""Draw ten CIFAR-10 pictures at random: one with next(), and the other nine in a loop.

python examples/cifar_sampler.py [FOLDER]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import gpuloader as ds


def write_sample(folder: Path, count: int = 50) -> Path:
    """Noise in CIFAR-10's binary format: a label, and then the red, green and blue planes."""
    records = np.random.default_rng(0).integers(0, 256, (count, 1 + 3 * 32 * 32), np.uint8)
    records[:, 0] %= 10
    records.tofile(folder / "data_batch_1.bin")
    return folder


def run(folder: Path) -> list[dict]:
    pictures = ds.Cifar10Dataset(folder, sampler=ds.RandomSampler(num_samples=10))
    iterator = pictures.create_dict_iterator()

    rows = [next(iterator)]
    print(f"The first is {rows[0]['image'].dtype} {rows[0]['image'].shape}, labelled {int(rows[0]['label'])}")
    for row in iterator:
        rows.append(row)
        print(f"Number {len(rows)} is labelled {int(row['label'])}")
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="holds the binary files; by default a made-up sample")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run(options.folder or write_sample(Path(scratch)))
