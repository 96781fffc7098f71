"""Cut an image into eight strips: first a column for each, then all in one column.

python examples/slice_patches.py
"""

import numpy as np

import gpuloader as ds
from gpuloader import vision


def run(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    dataset = ds.NumpySlicesDataset(images, column_names=["image"], shuffle=False)

    names = [f"patch_{number}" for number in range(8)]
    apart = dataset.map(vision.SlicePatches(1, 8), input_columns=["image"], output_columns=names)
    for row in apart.create_dict_iterator(num_epochs=1, output_numpy=True):
        tower = np.vstack([row[name] for name in names])  # np.hstack would give the image back
        print(f"Eight columns of {row['patch_0'].shape}, stacked vertically: {tower.shape}")

    together = dataset.map(vision.SlicePatches(1, 8), input_columns=["image"])
    for row in together.create_dict_iterator(num_epochs=1, output_numpy=True):
        patches = row["image"]
        print(f"One column: {patches.shape}")
    return tower, patches


if __name__ == "__main__":
    run(np.random.default_rng(0).integers(0, 256, (1, 100, 96), np.uint8))
