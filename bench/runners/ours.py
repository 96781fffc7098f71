"""gpuloader with its default settings, through each of its interfaces."""

import itertools
from functools import partial
from typing import Any

import numpy as np

import gpuloader as ds
from bench import inputs
from bench.check_scenes import Boxes, from_centres
from bench.timing import Batches
from bench.workloads import CIFAR_PADDING, DEIT_CLASSES, DEIT_ERASING, DEIT_MIXUP, SCENE_SIDES, SIDE, CannotRun, Job
from gpuloader import recipes, transforms, vision
from gpuloader.cli.recipes import MEAN, STD, train_ops, val_ops

# By name, so that a job loads only the source that it reads, as a user's program does.
_RECORDS = {
    "tar": "WebDataset",
    "rec": "ImageRecordDataset",
    "tfrecord": "TFRecordDataset",
    "parquet": "ParquetDataset",
}


def versions(job: Job) -> dict[str, str]:
    import numba

    found = {"gpuloader": ds.__version__, "numba": numba.__version__}
    if job.device == "cuda":
        import cupy

        found["cupy"] = cupy.__version__
    return found


def settings(job: Job) -> list[dict[str, Any]]:
    return [{}]


def _source(job: Job) -> ds.Dataset:
    if job.recipe == "cifar":
        return ds.Cifar10Dataset(job.path, "train", shuffle=True)
    if job.recipe == "mnist":
        return ds.MnistDataset(job.path, "train", shuffle=True)
    if job.recipe == "patches":
        return ds.NumpySlicesDataset(inputs.arrays(job.recipe, job.path), ["image", "label"], shuffle=True)
    if job.recipe == "python":
        return ds.GeneratorDataset(inputs.Vectors(job.path), ["image", "label"], shuffle=True)
    layout = "rec" if job.recipe == "faces" else job.variant
    if layout not in _RECORDS:
        return ds.ImageFolderDataset(job.path, shuffle=True)
    rows = getattr(ds, _RECORDS[layout])(f"{job.path}/images.{layout}", shuffle=True)
    rows = rows.rename(["jpg", "cls"], ["image", "label"]) if layout == "tar" else rows
    return rows.project(["image", "label"])


def ops(recipe: str) -> list[Any]:
    decode, _, flip, *finish = train_ops()
    if recipe == "deit":
        crop = vision.RandomResizedCrop(SIDE, interpolation=vision.Inter.CUBIC, antialias=True)
        return [decode, crop, flip, vision.RandAugment(2, 9), *finish, vision.RandomErasing(DEIT_ERASING)]
    chains: dict[str, list[Any]] = {
        "train": train_ops(),
        "val": val_ops(),
        "antialiased": [decode, vision.RandomResizedCrop(SIDE, antialias=True), flip, *finish],
        "decode": [decode],
        "faces": [decode, flip, *finish],
        "cifar": [vision.RandomCrop(32, padding=CIFAR_PADDING), flip, *finish],
        "mnist": [vision.Rescale(1 / 255, 0)],
        "patches": [vision.Rescale(1 / 255, 0), vision.SlicePatches(2, 2)],
        "python": [],
    }
    return [decode, *chains["cifar"]] if recipe == "png32" else chains[recipe]


def rows(job: Job) -> ds.Dataset:
    """The chain before `batch`."""
    data, steps = _source(job), ops(job.recipe)
    if job.workload == "cached":
        data = data.map(steps.pop(0), "image").cache()
        with ds.Loader(data, device=job.device) as first_epoch:
            for _ in first_epoch:
                pass
    data = data.repeat(job.repeats) if job.repeats > 1 else data
    return data.map(steps, "image") if steps else data


def dataset(job: Job) -> ds.Dataset:
    data = rows(job)
    if len(data) < job.batch_size:
        raise CannotRun("the data has fewer rows than a batch; raise --images")
    if job.recipe == "decode":  # whole images of many sizes do not stack
        return data
    if job.recipe != "deit":
        return data.batch(job.batch_size, drop_remainder=True)
    mix = transforms.RandomChoice([vision.MixUpBatch(DEIT_MIXUP), vision.CutMixBatch(vision.ImageBatchFormat.NCHW)])
    data = data.map(transforms.OneHot(DEIT_CLASSES), "label").batch(job.batch_size, drop_remainder=True)
    return data.map(mix, ["image", "label"])


def _gluon_loader(job: Job) -> Any:
    from gpuloader.gluon import data
    from gpuloader.gluon.data.vision import transforms as gluon

    finish = [gluon.RandomFlipLeftRight(), gluon.ToTensor()]
    finish.append(gluon.Normalize([mean / 255 for mean in MEAN], [std / 255 for std in STD]))
    source: Any
    # Gluon has no padded crop and no rescale that keeps the layout, so those two come from `vision`.
    if job.recipe == "mnist":
        source, steps = data.vision.MNIST(job.path), ops("mnist")
    elif job.recipe == "cifar":
        source, steps = data.vision.CIFAR10(job.path), [ops("cifar")[0], *finish]
    else:
        source, steps = data.vision.ImageFolderDataset(job.path), [gluon.RandomResizedCrop(SIDE), *finish]
    transformed = source.transform_first(gluon.Compose(steps))
    return data.DataLoader(transformed, job.batch_size, shuffle=True, last_batch="discard")


def scenes(job: Job) -> ds.Dataset:
    side = SCENE_SIDES[job.recipe]
    if job.recipe == "masks":
        decode, _, *rest = train_ops()
        pairs = ds.SegmentationDataset(f"{job.path}/images", f"{job.path}/masks", shuffle=True)
        data = pairs.map([decode, vision.RandomResizedCrop(side), *rest])
    elif job.recipe == "yolo":
        data = recipes.yolo(ds.YoloDataset(f"{job.path}/data.yaml", shuffle=True), side)
    else:
        data = recipes.ssd(ds.CocoDataset(f"{job.path}/images", f"{job.path}/instances.json", shuffle=True), side)
    return data.batch(job.batch_size, drop_remainder=True)


def _corners(recipe: str, boxes: ds.Ragged) -> list[np.ndarray]:
    if recipe == "yolo":
        return [from_centres(each) for each in boxes.asnumpy()]
    return [np.hstack([each[:, :2], each[:, :2] + each[:, 2:]]) / SCENE_SIDES[recipe] for each in boxes.asnumpy()]


def batches(job: Job) -> Batches:
    ds.config.set_device(job.device)
    if job.recipe in SCENE_SIDES:
        with ds.Loader(scenes(job)) as loader:
            for images, marks, *_ in itertools.chain.from_iterable(itertools.repeat(loader)):
                yield images, marks if job.recipe == "masks" else Boxes(partial(_corners, job.recipe, marks))
    if job.variant == "gluon":
        loader = _gluon_loader(job)
        while True:
            yield from loader
    wants_torch = job.variant == "torch" or job.workload == "step"
    with ds.Loader(dataset(job), framework="torch" if wants_torch else None) as loader:
        while job.recipe != "decode":
            yield from loader
        decoded = itertools.chain.from_iterable(itertools.repeat(loader))
        while True:
            images, labels = zip(*itertools.islice(decoded, job.batch_size), strict=True)
            yield list(images), list(labels)
