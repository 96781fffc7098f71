"""The same PyTorch program under torch's loader and under `gpuloader.torch.DataLoader`.

Both get the `num_workers` with which torch's is fastest, and every batch ends on the device.
"""

import itertools
import os
import statistics
from collections.abc import Callable
from typing import Any

import timm.data
import torch
from PIL import Image
from torch.utils import data
from torchvision import datasets, transforms

from bench import inputs, timing
from bench.check import WrongOutput
from bench.probes import Rows
from bench.workloads import CIFAR_PADDING, DEIT_ERASING, MEAN, SIDE, STD, VAL_SIDE
from gpuloader.torch import DataLoader, defer

_FINISH = [transforms.ToTensor(), transforms.Normalize(*([each / 255 for each in values] for values in (MEAN, STD)))]
_TRAIN = transforms.Compose([transforms.RandomResizedCrop(SIDE), transforms.RandomHorizontalFlip(), *_FINISH])
_VAL = transforms.Compose([transforms.Resize(VAL_SIDE), transforms.CenterCrop(SIDE), *_FINISH])
_CIFAR = transforms.Compose([transforms.RandomCrop(32, CIFAR_PADDING), transforms.RandomHorizontalFlip(), *_FINISH])


class _Photos(data.Dataset):
    def __init__(self, folder: str, transform: Callable[[str], Any]) -> None:
        (self._files, self._labels), self._transform = inputs.listing(folder), transform

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self._transform(self._files[index]), self._labels[index]


class _Cifar(datasets.CIFAR10):
    """Without the checksums of the real files."""

    def __init__(self, folder: str) -> None:
        datasets.VisionDataset.__init__(self, folder, transform=_CIFAR)
        self.data, labels = inputs.arrays("cifar", folder)
        self.targets = labels.tolist()


def _opened(path: str) -> torch.Tensor:
    return _TRAIN(Image.open(path).convert("RGB"))


def programs(folders: dict[str, str], photo_rows: int) -> dict[str, tuple[Any, int]]:
    """Each one's dataset and batch size."""
    photos = folders["folder"]
    deit: dict[str, Any] = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": DEIT_ERASING, "re_mode": "pixel"}
    timms = timm.data.create_transform(SIDE, is_training=True, interpolation="bicubic", **deit)
    return {
        "ImageFolder, train": (datasets.ImageFolder(photos, _TRAIN), photo_rows),
        "ImageFolder, val": (datasets.ImageFolder(photos, _VAL), photo_rows),
        "timm's training transform": (datasets.ImageFolder(photos, timms), photo_rows),
        "A Dataset with defer": (_Photos(photos, defer(_TRAIN)), photo_rows),
        "CIFAR10": (_Cifar(folders["cifar"]), 256),
        "Nothing recognised, photos": (_Photos(photos, _opened), photo_rows),
        "Nothing recognised, 32 floats": (inputs.Vectors(folders["vectors"]), 256),
    }


def _turn(kind: Any, dataset: Any, rows: int, workers: int, device: str, seconds: float) -> dict[str, float]:
    options: dict[str, Any] = {"persistent_workers": bool(workers), "pin_memory": device != "cpu"}
    if kind is DataLoader:
        options["device"] = device
    loader = kind(dataset, min(rows, len(dataset)), shuffle=True, num_workers=workers, drop_last=True, **options)
    epochs = itertools.chain.from_iterable(itertools.repeat(loader))
    batches = (tuple(each.to(device, non_blocking=True) for each in batch) for batch in epochs)
    next(batches)
    turn = timing.measure(batches, seconds, timing.synchronizer(device), max(workers, 1))
    samples = turn["batches"] * loader.batch_size
    return {"rate": samples / turn["seconds"], "cpu": 1e6 * turn["cpu_seconds"] / samples}


def _check(name: str, dataset: Any, device: str) -> None:
    """Rows, shapes and types; and pixels where nothing is drawn."""
    rows: dict[str, Any] = {"batch_size": 4, "sampler": range(0, len(dataset), max(len(dataset) // 4, 1))}
    ours, theirs = next(iter(DataLoader(dataset, device=device, **rows))), next(iter(data.DataLoader(dataset, **rows)))
    alike = (ours[0].shape, ours[0].dtype) == (theirs[0].shape, theirs[0].dtype) and torch.equal(ours[1], theirs[1])
    if not alike or (name.endswith("val") and (ours[0].cpu() - theirs[0]).abs().max() > 1.001 / min(STD)):
        raise WrongOutput(f"{name}: the loaders give different batches")


def run(folders: dict[str, str], batch_size: int, device: str, seconds: float, rounds: int) -> Rows:
    cores, table = len(os.sched_getaffinity(0)), []
    for name, (dataset, rows) in programs(folders, batch_size).items():
        _check(name, dataset, device)
        counts = dict.fromkeys([0, cores, cores * 3 // 2])
        workers = max(counts, key=lambda count: _turn(data.DataLoader, dataset, rows, count, device, seconds)["rate"])
        turns: dict[type, list[dict[str, float]]] = {data.DataLoader: [], DataLoader: []}
        for number in range(rounds):
            for kind in list(turns)[:: -1 if number % 2 else 1]:
                turns[kind].append(_turn(kind, dataset, rows, workers, device, seconds))
        theirs, ours = (
            {key: statistics.median(turn[key] for turn in each) for key in each[0]} for each in turns.values()
        )
        table.append(
            {"Program": name, "num_workers": workers, "torch, samples/s": theirs["rate"]}
            | {"gpuloader, samples/s": ours["rate"], "Ratio": ours["rate"] / theirs["rate"]}
            | {"torch, CPU µs a sample": theirs["cpu"], "gpuloader, CPU µs a sample": ours["cpu"]}
        )
    return table
