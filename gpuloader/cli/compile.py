"""Compile ahead what the usual pipelines need, so that a first run starts as quickly as later ones."""

import argparse
import logging
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import gpuloader as ds
from gpuloader import vision
from gpuloader.cli import photos, recipes
from gpuloader.core import checks, threads
from gpuloader.core.passes import Filter
from gpuloader.foreign.ops import changes, geometry, layout, policies
from gpuloader.native import store

_ROWS = 8
_SIDE = 96


def _arrays() -> ds.Dataset:
    return ds.NumpySlicesDataset((np.zeros((_ROWS, _SIDE, _SIDE, 3), np.uint8), np.arange(_ROWS)), shuffle=True)


def _decoding(folder: Path) -> Iterator[ds.Dataset]:
    photos.write_folder(folder, _ROWS, (_SIDE, _SIDE))
    yield ds.ImageFolderDataset(folder).map(recipes.train_ops())
    picture = Image.new("RGB", (_SIDE, _SIDE))
    for ending in ("jpg", "png", "webp"):
        picture.save(folder / photos.SHAPES[0] / f"other.{ending}", progressive=True)
    for ops in (recipes.train_ops(), recipes.val_ops(), [vision.Decode()]):
        yield ds.ImageFolderDataset(folder).map(ops)


def _resizing(folder: Path) -> Iterator[ds.Dataset]:
    for resize in (vision.Inter.LINEAR, vision.Inter.ANTIALIAS, vision.Inter.NEAREST):
        yield _arrays().map([vision.RandomResizedCrop(64, interpolation=resize), *recipes.train_ops()[2:]])
    yield _arrays().map([vision.RandomCrop(_SIDE, 4), vision.ToTensor()])


def _augmenting(folder: Path) -> Iterator[ds.Dataset]:
    colours = [vision.RandomColorAdjust(0.4, 0.4, 0.4, 0.1), vision.GaussianBlur(3), vision.CutOut(8)]
    yield _arrays().map([*colours, vision.RandomRotation(30, vision.Inter.BILINEAR)])
    yield _arrays().repeat(16).map(vision.RandAugment())  # enough rows to draw each of its ops


def _detecting(folder: Path) -> Iterator[ds.Dataset]:
    rows = [(photos.jpeg(number, (_SIDE, _SIDE)), np.array([[8, 8, 64, 64]]), [1]) for number in range(_ROWS)]
    scenes = ds.GeneratorDataset(rows, ["image", "boxes", "labels"]).declare(boxes=ds.Boxes("xyxy", ["labels"]))
    yield ds.recipes.yolo(scenes, 64)
    yield ds.recipes.ssd(scenes, 64)


def _torchvision(folder: Path) -> Iterator[ds.Dataset]:
    """The ops that `gpuloader.torch` makes of the usual transforms. They need no torch."""
    photos.write_folder(folder, _ROWS, (_SIDE, _SIDE))
    files, painter = ds.ImageFolderDataset(folder), changes.Painter(by_pillow=True)
    crop = geometry.RandomResizedCrop(Filter.LINEAR_ANTIALIASED, (64, 64), (0.08, 1.0), (3 / 4, 4 / 3))
    jitters = changes.Change.BRIGHTNESS, changes.Change.CONTRAST, changes.Change.COLOR, changes.Change.HUE
    jitter = changes.ColorJitter(painter, tuple((change, 0.1, 0.4) for change in jitters))
    policy = policies.TorchvisionPolicy(painter, vision.RandAugment(), (128.0,) * 31)
    tensor = [layout.ToTensor(), vision.Normalize([0.5], [0.25], is_hwc=False)]
    train = [layout.Decode(), crop, vision.RandomHorizontalFlip()]
    val = [layout.Decode(), geometry.Resize(Filter.LINEAR_ANTIALIASED, (80,)), geometry.CenterCrop((64, 64))]
    for ops in (train, val, [*train, jitter]):
        yield files.map([*ops, *tensor])
    yield files.repeat(16).map([*train, policy, *tensor, vision.RandomErasing(is_hwc=False)])


_PARTS = {
    "decode": _decoding,
    "resize": _resizing,
    "augment": _augmenting,
    "detect": _detecting,
    "torchvision": _torchvision,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(_PARTS)}; by default all")
    parser.add_argument("--device", help="auto, cpu, cuda or cuda:N")
    parser.add_argument(
        "--portable", action="store_true", help="for any x86-64 processor with AVX2, as an image built elsewhere needs"
    )


def run(options: argparse.Namespace) -> int:
    parts = options.parts or list(_PARTS)
    for part in parts:
        checks.one_of("compile", "each part", part, tuple(_PARTS))
    if (folder := store.writable_folder()) is None:
        raise RuntimeError("There is no folder to keep compiled code in. Set NUMBA_CACHE_DIR to one that you own.")
    portable = options.portable and platform.machine() == "x86_64"
    if len(parts) == 1 and not portable:
        logging.getLogger("gpuloader").setLevel(logging.ERROR)  # its notice would advise this very command
        _compile(parts[0], options.device)
        print(f"{parts[0]}: compiled into {folder}")
        return 0

    # Numba compiles one function at a time in each process, and chooses its processor when it starts.
    environment = os.environ | (store.PORTABLE_SETTINGS if portable else {})
    command = [sys.executable, "-m", "gpuloader", "compile", *(["--device", options.device] if options.device else [])]
    statuses = []

    def compile_apart(index: int) -> None:
        statuses.append(subprocess.run([*command, parts[index]], env=environment, check=False).returncode)

    threads.each(compile_apart, len(parts))
    return int(any(statuses))


def _compile(part: str, device: str | None) -> None:
    with tempfile.TemporaryDirectory(prefix="gpuloader-compile-") as folder:
        for dataset in _PARTS[part](Path(folder)):
            for dtype in (None, "bfloat16"):
                with ds.Loader(dataset.batch(_ROWS // 2), device=device, dtype=dtype) as loader:
                    list(loader)
