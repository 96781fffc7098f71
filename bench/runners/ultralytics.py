"""Ultralytics' dataset with its default settings, on torch's loader. It keeps recent images decoded."""

import os
import tempfile
from functools import partial
from importlib import import_module, metadata
from typing import Any

from bench.check_scenes import Boxes, from_centres
from bench.runners import dataloader
from bench.timing import Batches
from bench.workloads import COCO_CLASSES, SCENE_SIDES, Job


def versions(job: Job) -> dict[str, str]:
    return {"ultralytics": metadata.version("ultralytics")} | dataloader.versions(job)


def settings(job: Job) -> list[dict[str, Any]]:
    return dataloader.worker_counts(job)


def _corners(batch: dict[str, Any]) -> list[Any]:
    corners, rows = from_centres(batch["bboxes"].numpy()), batch["batch_idx"].numpy()
    return [corners[rows == row] for row in range(len(batch["img"]))]


def batches(job: Job, processes: int) -> Batches:
    # Importing it would otherwise look for a network and write to the user's settings.
    os.environ.update(YOLO_OFFLINE="1", NO_ALBUMENTATIONS_UPDATE="1", YOLO_CONFIG_DIR=tempfile.gettempdir())
    options = import_module("ultralytics.cfg").get_cfg(overrides={"imgsz": SCENE_SIDES["yolo"]})
    options.augmentations = []  # or it adds blurs wherever Albumentations is installed
    classes = {"names": dict(enumerate(map(str, range(COCO_CLASSES)))), "nc": COCO_CLASSES, "channels": 3}
    rows = import_module("ultralytics.data").build_yolo_dataset(options, f"{job.path}/images", job.batch_size, classes)
    for batch in dataloader.endless(job, rows, processes, rows.collate_fn):
        yield dataloader.uploaded(job, batch["img"]), Boxes(partial(_corners, batch))
