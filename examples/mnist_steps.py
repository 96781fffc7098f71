"""Look at MNIST, then shuffle, rescale and batch it. Needs matplotlib.

python examples/mnist_steps.py [FOLDER] [--picture digits.png]
"""

import argparse
import struct
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

import gpuloader as ds
from gpuloader import vision


def write_sample(folder: Path, count: int = 100) -> Path:
    """Printed digits in MNIST's format."""
    labels = np.arange(count, dtype=np.uint8) % 10
    pictures = [Image.new("L", (28, 28)) for _ in labels]
    for picture, label in zip(pictures, labels, strict=True):
        ImageDraw.Draw(picture).text((14, 14), str(label), 255, anchor="mm", font_size=24)
    pixels = b"".join(picture.tobytes() for picture in pictures)
    (folder / "train-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, count, 28, 28) + pixels)
    (folder / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + labels.tobytes())
    return folder


def plot(dataset: ds.Dataset) -> Figure:
    figure = Figure(figsize=(4, 4), layout="tight")
    for place, (image, label) in enumerate(dataset.create_tuple_iterator(), 1):
        axes = figure.add_subplot(3, 3, place, title=int(label))
        axes.imshow(image.asnumpy().squeeze(), cmap="gray")
        axes.axis("off")
        if place == 9:
            break
    return figure


def run(folder: Path) -> tuple[Figure, np.ndarray, np.ndarray]:
    digits = ds.MnistDataset(folder, shuffle=False)
    figure = plot(digits)

    digits = digits.shuffle(buffer_size=64)
    digits = digits.map(vision.Rescale(1 / 255, 0), input_columns="image")
    digits = digits.batch(batch_size=32)
    images, labels = next(digits.create_tuple_iterator())
    print(f"A batch is {images.dtype} {images.shape}, with the labels {labels.asnumpy().tolist()}")
    return figure, images.asnumpy(), labels.asnumpy()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="holds MNIST's idx files; by default a made-up sample")
    parser.add_argument("--picture", default="digits.png", help="where to save the first nine digits")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        figure, *_ = run(options.folder or write_sample(Path(scratch)))
    figure.savefig(options.picture)
    print(f"The first nine digits are in {options.picture}")
