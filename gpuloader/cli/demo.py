"""Run the ImageNet training pipeline on a folder, or on generated JPEGs, and report its speed."""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import gpuloader as ds
from gpuloader.cli import photos, recipes
from gpuloader.core import checks
from gpuloader.core.progress import progress

_GENERATED_FILES = 256
_WARM_UP_BATCHES = 4  # more than are made ahead, so that none is ready when the clock starts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, help="a folder with a subfolder of images for each class")
    parser.add_argument("--device", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--decoder", default="auto", help="auto, kernels, dali or host")
    parser.add_argument("--batch-size", type=int, help="default: 256 on a GPU, 64 on the CPU")
    parser.add_argument("--seconds", type=float, default=5, help="how long to measure (default: 5)")
    parser.add_argument("--out", type=Path, default=Path("out/batch.png"), help="where to save a picture of a batch")


def run(options: argparse.Namespace) -> int:
    checks.within("demo", "--seconds", options.seconds, 0)
    with tempfile.TemporaryDirectory(prefix="gpuloader-demo-") as generated:
        if options.data is None:
            photos.write_folder(Path(generated), _GENERATED_FILES)
        files = ds.ImageFolderDataset(options.data or generated, shuffle=True)
        print(f"{len(files):,} images in {files.num_classes():,} classes, {options.data or 'generated'}")
        ds.config.set_device(options.device)
        size = options.batch_size or (64 if ds.Loader(files).device == "cpu" else 256)
        train = files.shard().map(recipes.train_ops(), input_columns="image").repeat().batch(size)
        with ds.Loader(train, decoder=options.decoder) as loader:
            print(loader.explain())
            print("Warming up. The first run on a machine compiles, which can take a minute.", flush=True)
            rate = _images_per_second(loader, options.seconds)
            decoded = ", ".join(f"{count:,} by {name}" for name, count in loader.stats()["decoded"].items() if count)
            print(f"{rate:,.0f} images/s on {loader.device}; decoded {decoded}")
        options.out.parent.mkdir(parents=True, exist_ok=True)
        train.show(options.out)
        print(f"Saved a picture of a batch to {options.out}")
    return 0


def _images_per_second(loader: ds.Loader, seconds: float) -> float:
    batches, count = iter(loader), 0
    for _, labels in itertools.islice(batches, _WARM_UP_BATCHES):
        labels.asnumpy()
    start = time.perf_counter()
    with progress("Loading", unit="images") as bar:
        while not count or time.perf_counter() - start < seconds:
            _, labels = next(batches)
            count += len(labels)
            bar.update(len(labels))
    labels.asnumpy()  # waits for the device
    return count / (time.perf_counter() - start)
