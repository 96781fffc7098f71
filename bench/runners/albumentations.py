"""Albumentations with OpenCV's decoders, on torch's loader."""

import os
from importlib import import_module, metadata
from typing import Any

import cv2
import torch

from bench.runners import dataloader
from bench.timing import Batches
from bench.workloads import SCENE_SIDES, Job


def versions(job: Job) -> dict[str, str]:
    return {"albumentations": metadata.version("albumentations"), "opencv": cv2.__version__} | dataloader.versions(job)


def settings(job: Job) -> list[dict[str, Any]]:
    counts = dataloader.worker_counts(job)
    return [*counts, counts[0] | {"floats_in_workers": True}]


class _Pairs(torch.utils.data.Dataset):
    def __init__(self, folder: str, normalize: bool) -> None:
        os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks a server for a newer version
        library = import_module("albumentations")
        steps = [library.RandomResizedCrop((SCENE_SIDES["masks"],) * 2), library.HorizontalFlip()]
        self._transform = library.Compose([*steps, *[library.Normalize()] * normalize, library.ToTensorV2()])
        self._folder, self._count = folder, len(os.listdir(f"{folder}/images"))

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image = cv2.imread(f"{self._folder}/images/{index:06}.jpg", cv2.IMREAD_COLOR_RGB)
        mask = cv2.imread(f"{self._folder}/masks/{index:06}.png", cv2.IMREAD_UNCHANGED)
        pair = self._transform(image=image, mask=mask)
        return pair["image"], pair["mask"]


def batches(job: Job, processes: int, floats_in_workers: bool = False) -> Batches:
    cv2.setNumThreads(0)  # as its authors advise under torch's workers
    for images, masks in dataloader.endless(job, _Pairs(job.path, floats_in_workers), processes):
        images, masks = dataloader.uploaded(job, [images, masks])
        yield images if floats_in_workers else dataloader.normalized(images), masks
