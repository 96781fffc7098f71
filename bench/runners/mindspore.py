"""mindspore.dataset: its C++ sources and ops in one map, RandomCropDecodeResize, and NumPy output."""

import itertools
from typing import Any

import mindspore
import mindspore.dataset as ds
from mindspore.dataset import transforms, vision

from bench import inputs
from bench.timing import Batches
from bench.workloads import (
    CIFAR_PADDING,
    DEIT_CLASSES,
    DEIT_ERASING,
    DEIT_MIXUP,
    MEAN,
    SIDE,
    STD,
    VAL_SIDE,
    CannotRun,
    Job,
)

_COLUMNS = ["image", "label"]


def versions(job: Job) -> dict[str, str]:
    return {"mindspore": mindspore.__version__}


def settings(job: Job) -> list[dict[str, Any]]:
    if job.workload == "step":
        raise CannotRun("the network is torch's, and MindSpore has its own environment")
    if job.recipe in ("cifar", "mnist", "patches", "python"):
        return [{"threads": threads} for threads in sorted({1, job.threads}, reverse=True)]
    return [{"threads": job.threads}]  # it refuses more threads than cores


def _source(job: Job, threads: int) -> Any:
    if job.recipe in ("cifar", "mnist"):
        kind = ds.Cifar10Dataset if job.recipe == "cifar" else ds.MnistDataset
        return kind(job.path, "train", num_parallel_workers=threads, shuffle=True)
    if job.recipe == "patches":
        return ds.NumpySlicesDataset(inputs.arrays(job.recipe, job.path), _COLUMNS, shuffle=True)
    if job.recipe in ("python", "faces"):
        rows = inputs.Vectors(job.path) if job.recipe == "python" else inputs.Records(job.path)
        return ds.GeneratorDataset(rows, _COLUMNS, shuffle=True)
    return ds.ImageFolderDataset(job.path, num_parallel_workers=threads, shuffle=True)


def _ops(recipe: str) -> list[Any]:
    flip, finish = vision.RandomHorizontalFlip(), [vision.HWC2CHW(), vision.Normalize(MEAN, STD, is_hwc=False)]
    if recipe == "antialiased":
        raise CannotRun("its C++ ops have no antialiased bilinear resize")
    if recipe == "deit":
        crop = vision.RandomCropDecodeResize(SIDE, interpolation=vision.Inter.BICUBIC)
        return [crop, flip, vision.RandAugment(2, 9), *finish, vision.RandomErasing(DEIT_ERASING)]
    return {
        "train": [vision.RandomCropDecodeResize(SIDE), flip, *finish],
        "val": [vision.Decode(), vision.Resize(VAL_SIDE), vision.CenterCrop(SIDE), *finish],
        "decode": [vision.Decode()],
        "faces": [vision.Decode(), flip, *finish],
        "cifar": [vision.RandomCrop(32, padding=CIFAR_PADDING), flip, *finish],
        "mnist": [vision.Rescale(1 / 255, 0)],
    }[recipe]


def _dataset(job: Job, threads: int) -> Any:
    data, parallel = _source(job, threads), {"num_parallel_workers": threads}
    if job.recipe == "patches":
        steps = [vision.Rescale(1 / 255, 0), vision.SlicePatches(2, 2)]
        data = data.map(steps, "image", [f"patch{number}" for number in range(4)], **parallel)
    elif job.recipe != "python":
        data = data.map(_ops(job.recipe), "image", **parallel)
    if job.recipe == "decode":
        return data
    if job.recipe != "deit":
        return data.batch(job.batch_size, drop_remainder=True)
    mix = transforms.RandomChoice([vision.MixUpBatch(DEIT_MIXUP), vision.CutMixBatch(vision.ImageBatchFormat.NCHW)])
    data = data.map(transforms.OneHot(DEIT_CLASSES), "label").batch(job.batch_size, drop_remainder=True)
    return data.map(mix, _COLUMNS)


def batches(job: Job, threads: int) -> Batches:
    ds.config.set_seed(1)
    iterator = _dataset(job, threads).create_tuple_iterator(num_epochs=-1, output_numpy=True, do_copy=False)
    items = itertools.chain.from_iterable(itertools.repeat(iterator))
    try:
        while job.recipe == "decode":
            images, labels = zip(*itertools.islice(items, job.batch_size), strict=True)
            yield list(images), list(labels)
        if job.recipe == "patches":
            yield from ((list(zip(*patches, strict=True)), labels) for *patches, labels in items)
        yield from items
    finally:
        iterator.stop()
