"""nvImageCodec and torchvision's CUDA decoder. They only decode, so they are given whole batches of bytes in memory."""

import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torchvision import io

from bench import inputs
from bench.runners import dataloader
from bench.timing import Batches
from bench.workloads import Job

_CPU_ONLY_DEVICE = -99999  # NVIMGCODEC_DEVICE_CPU_ONLY


def versions(job: Job) -> dict[str, str]:
    if job.variant != "nvimagecodec":
        return dataloader.versions(job)
    from nvidia import nvimgcodec

    return dataloader.versions(job) | {"nvimagecodec": nvimgcodec.__version__}


def settings(job: Job) -> list[dict[str, Any]]:
    if job.variant != "nvimagecodec" or job.device == "cpu":
        return [{}]
    return [{}, *({"hardware_share": share} for share in (0, 0.65, 0.9))]


def _nvimagecodec(job: Job, hardware_share: float | None) -> Callable[[list[np.ndarray]], list[Any]]:
    from nvidia import nvimgcodec

    kind, options = nvimgcodec.BackendKind, {}
    if job.device == "cpu":
        options = {"device_id": _CPU_ONLY_DEVICE, "backends": [nvimgcodec.Backend(kind.CPU_ONLY)]}
    elif hardware_share is not None:
        engine = [nvimgcodec.Backend(kind.HW_GPU_ONLY, load_hint=hardware_share)] if hardware_share else []
        options = {
            "backends": engine + list(map(nvimgcodec.Backend, (kind.GPU_ONLY, kind.HYBRID_CPU_GPU, kind.CPU_ONLY)))
        }
    decoder = nvimgcodec.Decoder(max_num_cpu_threads=job.threads, options=":fancy_upsampling=1", **options)
    parameters = nvimgcodec.DecodeParams(apply_exif_orientation=False)

    def decode(files: list[np.ndarray]) -> list[Any]:
        images = decoder.decode(files, params=parameters)  # on the default stream, as torch is
        if any(image is None for image in images):
            raise RuntimeError("nvImageCodec could not decode an image")
        if job.recipe == "decode":
            return images
        tensor = torch.from_dlpack if job.device == "cuda" else lambda image: torch.from_numpy(np.asarray(image))
        return [tensor(image).permute(2, 0, 1) for image in images]

    return decode


def batches(job: Job, hardware_share: float | None = None) -> Batches:
    torch.manual_seed(0)
    paths, classes = inputs.listing(job.path)
    inodes = [os.stat(path).st_ino for path in paths]
    files: dict[int, Any] = {
        inode: np.fromfile(path, np.uint8) for inode, path in dict(zip(inodes, paths, strict=True)).items()
    }
    if job.variant == "nvimagecodec":
        decode = _nvimagecodec(job, hardware_share)
    else:
        files = {inode: torch.from_numpy(file) for inode, file in files.items()}
        decode = functools.partial(io.decode_jpeg, mode=io.ImageReadMode.RGB, device=job.device)
    transform, labels = dataloader.transform(job.recipe), torch.tensor(classes)
    for order in inputs.shuffled_batches(len(paths), job.batch_size):
        images: Any = decode([files[inodes[row]] for row in order.tolist()])
        if job.recipe != "decode":
            images = dataloader.normalized(torch.stack([transform(image) for image in images]))
        yield images, labels[order].to(job.device, non_blocking=True)
