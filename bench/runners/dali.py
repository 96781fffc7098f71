"""DALI: native readers, region decoding, the fused crop_mirror_normalize, and whole batches from external_source."""

from functools import partial
from typing import Any

import numpy as np
from nvidia import dali
from nvidia.dali import fn, types
from nvidia.dali.auto_aug import rand_augment

from bench import inputs
from bench.check_scenes import Boxes
from bench.timing import Batches
from bench.workloads import (
    CIFAR_PADDING,
    DEIT_CLASSES,
    DEIT_ERASING,
    DEIT_MIXUP,
    MEAN,
    SCENE_SIDES,
    SIDE,
    STD,
    VAL_SIDE,
    Job,
)

_ARRAYS = ("cifar", "mnist", "patches", "python")
_CROP: dict[str, Any] = {"random_area": [0.08, 1.0], "random_aspect_ratio": [3 / 4, 4 / 3], "num_attempts": 10}


def versions(job: Job) -> dict[str, str]:
    return {"dali": dali.__version__}


def settings(job: Job) -> list[dict[str, Any]]:
    if job.recipe in _ARRAYS:
        return [{"threads": threads} for threads in sorted({1, min(job.threads, 4), job.threads}, reverse=True)]
    if job.device == "cpu":
        return [{"threads": job.threads}, {"threads": 2 * job.threads}]
    return [{"threads": job.threads, "hw_decoder_load": load} for load in (0.65, 0, 0.5, 0.75, 0.9, 1)]


def _normalized(images: Any, **options: Any) -> Any:
    return fn.crop_mirror_normalize(images, dtype=types.FLOAT, output_layout="CHW", mean=MEAN, std=STD, **options)


def _cifar(images: Any) -> Any:
    # A window that leaves the image pads and crops in one op. crop_mirror_normalize would pad after normalising.
    padded = fn.slice(
        images,
        start=fn.random.uniform(values=list(range(-CIFAR_PADDING, CIFAR_PADDING + 1)), shape=2, dtype=types.INT32),
        shape=[32, 32],
        axes=[0, 1],
        out_of_bounds_policy="pad",
    )
    return _normalized(padded, mirror=fn.random.coin_flip())


def _from_arrays(job: Job) -> tuple[Any, Any]:
    if job.recipe == "python":
        vectors = inputs.Vectors(job.path)
        orders = inputs.shuffled_batches(len(vectors), job.batch_size)
        samples = (zip(*[vectors[row] for row in order.tolist()], strict=True) for order in orders)
        source: Any = ([np.array(part) for part in parts] for parts in samples)
    else:
        pixels, classes = inputs.arrays(job.recipe, job.path)
        source = ([pixels[order], classes[order]] for order in inputs.shuffled_batches(len(pixels), job.batch_size))
    images, labels = fn.external_source(source, 2, layout=["" if job.recipe == "python" else "HWC", ""])
    images = images.gpu() if job.device == "cuda" else images
    if job.recipe == "python":
        return images, labels
    if job.recipe == "cifar":
        return _cifar(images), labels
    if job.recipe == "patches":
        half = SIDE // 2
        grid = fn.transpose(fn.reshape(images, shape=[2, half, 2, half * 3]), perm=[0, 2, 1, 3])
        images = fn.reshape(grid, shape=[4, half, half, 3])
    return images * np.float32(1 / 255), labels


def _from_files(job: Job, decoding: dict[str, Any]) -> tuple[Any, Any]:
    if job.recipe == "faces":
        files, labels = fn.readers.mxnet(
            path=f"{job.path}/images.rec", index_path=f"{job.path}/images.idx", random_shuffle=True
        )
        return _normalized(fn.decoders.image(files, **decoding), mirror=fn.random.coin_flip()), labels
    if job.recipe == "ssd":
        return _ssd(job, decoding)
    paths, classes = inputs.listing(job.path)
    files, labels = fn.readers.file(files=paths, labels=classes, shuffle_after_epoch=True)
    if job.recipe == "decode":
        return fn.decoders.image(files, **decoding), labels
    if job.recipe == "png32":
        return _cifar(fn.decoders.image(files, **decoding)), labels
    if job.recipe == "val":
        images = fn.resize(fn.decoders.image(files, **decoding), resize_shorter=VAL_SIDE, antialias=False)
        return _normalized(images, crop=(SIDE, SIDE)), labels
    filtering = {"size": (SIDE, SIDE), "antialias": job.recipe != "train"}
    filtering["interp_type"] = types.INTERP_CUBIC if job.recipe == "deit" else types.INTERP_LINEAR
    if job.variant == "region":
        images = fn.resize(fn.decoders.image_random_crop(files, **_CROP, **decoding), **filtering)
    else:
        images = fn.random_resized_crop(fn.decoders.image(files, **decoding), **_CROP, **filtering)
    return (
        _deit(images, labels) if job.recipe == "deit" else (_normalized(images, mirror=fn.random.coin_flip()), labels)
    )


def _ssd(job: Job, decoding: dict[str, Any]) -> tuple[Any, Any]:
    """Only the crop is decoded."""
    files, boxes, labels = fn.readers.coco(
        file_root=f"{job.path}/images",
        annotations_file=f"{job.path}/instances.json",
        ratio=True,
        ltrb=True,
        shuffle_after_epoch=True,
    )
    start, shape, boxes, labels = fn.random_bbox_crop(
        boxes,
        labels,
        aspect_ratio=[0.5, 2.0],
        thresholds=[0, 0.1, 0.3, 0.5, 0.7, 0.9],
        scaling=[0.3, 1.0],
        bbox_layout="xyXY",
        num_attempts=40,
    )
    images = fn.decoders.image_slice(files, start, shape, **decoding)
    images = fn.resize(images, size=(SCENE_SIDES["ssd"],) * 2, antialias=False)
    ranges = {"brightness": (0.875, 1.125), "contrast": (0.5, 1.5), "saturation": (0.5, 1.5), "hue": (-18.0, 18.0)}
    images = fn.color_twist(images, **{name: fn.random.uniform(range=each) for name, each in ranges.items()})
    mirror = fn.random.coin_flip()
    return _normalized(images, mirror=mirror), fn.bb_flip(boxes, ltrb=True, horizontal=mirror)


def _deit(images: Any, labels: Any) -> tuple[Any, Any]:
    images = rand_augment.rand_augment(images, 2, 9, shape=(SIDE, SIDE), fill_value=0)
    erased = fn.random.uniform(range=(0.15, 0.57), shape=2) * fn.random.coin_flip(probability=DEIT_ERASING)
    anchor = fn.random.uniform(range=(0, 1), shape=2) * (1 - erased)
    images = fn.erase(images, anchor=anchor, shape=erased, normalized=True, axis_names="HW", fill_value=MEAN)
    images, labels = _normalized(images, mirror=fn.random.coin_flip()), fn.one_hot(labels, num_classes=DEIT_CLASSES)
    share, partners = fn.random.beta(alpha=DEIT_MIXUP, beta=DEIT_MIXUP), fn.batch_permutation()
    images = images * share + fn.permute_batch(images, indices=partners) * (1 - share)
    return images, labels * share + fn.permute_batch(labels, indices=partners) * (1 - share)


def _rows(tensors: Any) -> list[np.ndarray]:
    return [np.array(row) for row in tensors.as_cpu()]


def batches(job: Job, threads: int, hw_decoder_load: float | None = None) -> Batches:
    on_gpu = job.device == "cuda"
    decoding: dict[str, Any] = {"device": "mixed", "hw_decoder_load": hw_decoder_load} if on_gpu else {"device": "cpu"}

    def graph() -> tuple[Any, Any]:
        images, labels = _from_arrays(job) if job.recipe in _ARRAYS else _from_files(job, decoding)
        return images, labels.gpu() if on_gpu else labels

    pipeline = dali.pipeline_def(
        graph,
        batch_size=job.batch_size,
        num_threads=threads,
        device_id=0 if on_gpu else None,
        seed=1,
        enable_conditionals=job.recipe == "deit",
    )()
    while True:
        images, labels = pipeline.run()
        labels = Boxes(partial(_rows, labels)) if job.recipe == "ssd" else labels.as_tensor()
        yield images if job.recipe == "decode" else images.as_tensor(), labels
