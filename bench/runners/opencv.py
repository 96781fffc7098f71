"""OpenCV on threads, each of which makes whole batches: the plainest fast loader for any image format."""

import math
import random
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from bench import inputs
from bench.timing import Batches
from bench.workloads import CIFAR_PADDING, MEAN, SIDE, STD, Job

_FLAGS = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION


def versions(job: Job) -> dict[str, str]:
    return {"opencv": cv2.__version__}


def settings(job: Job) -> list[dict[str, Any]]:
    return [{"processes": count} for count in dict.fromkeys([job.threads, 2 * job.threads, 1])]


def _random_crop(image: np.ndarray, rng: random.Random) -> np.ndarray:
    rows, columns = image.shape[:2]
    for _ in range(10):
        area, ratio = rows * columns * rng.uniform(0.08, 1), (4 / 3) ** rng.uniform(-1, 1)
        height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < height <= rows and 0 < width <= columns:
            top, left = rng.randint(0, rows - height), rng.randint(0, columns - width)
            return image[top : top + height, left : left + width]
    return image


def _normalize(pixels: np.ndarray, out: np.ndarray) -> None:
    for plane, target, mean, std in zip(cv2.split(pixels), out, MEAN, STD, strict=True):
        cv2.addWeighted(plane, 1 / std, plane, 0, -mean / std, target, cv2.CV_32F)


def _train(paths: list[str], rng: random.Random) -> np.ndarray:
    out = np.empty((len(paths), 3, SIDE, SIDE), np.float32)
    for path, target in zip(paths, out, strict=True):
        pixels = cv2.resize(_random_crop(_decode(path), rng), (SIDE, SIDE))
        _normalize(cv2.flip(pixels, 1) if rng.random() < 0.5 else pixels, target)
    return out


def _png32(paths: list[str], rng: random.Random) -> np.ndarray:
    """Only decoding and the crop are done for each image, since calls cost more than these pixels."""
    padded = np.pad(np.stack([_decode(path) for path in paths]), [(0, 0), *[(CIFAR_PADDING,) * 2] * 2, (0, 0)])
    crops = np.empty((len(paths), 32, 32, 3), np.uint8)
    for image, target in zip(padded, crops, strict=True):
        top, left = divmod(rng.randrange((2 * CIFAR_PADDING + 1) ** 2), 2 * CIFAR_PADDING + 1)
        target[...] = image[top : top + 32, left : left + 32][:, :: rng.choice((1, -1))]
    planes = np.empty((3, len(paths) * 32, 32), np.float32)
    _normalize(crops.reshape(-1, 32, 3), planes)
    return np.ascontiguousarray(planes.reshape(3, -1, 32, 32).swapaxes(0, 1))


def _decode(path: str) -> np.ndarray:
    return cv2.imdecode(np.frombuffer(Path(path).read_bytes(), np.uint8), _FLAGS)


_RECIPES = {"train": _train, "png32": _png32, "decode": lambda paths, rng: [_decode(path) for path in paths]}


def batches(job: Job, processes: int) -> Batches:
    """`processes` counts threads. It has that name so that the timer expects batches in bursts of that many."""
    cv2.setNumThreads(1)
    paths, classes = inputs.listing(job.path)
    labels, ahead = np.array(classes), deque[tuple[Future, np.ndarray]]()
    with ThreadPoolExecutor(processes) as pool:
        for number, order in enumerate(inputs.shuffled_batches(len(paths), job.batch_size)):
            chosen = [paths[row] for row in order.tolist()]
            ahead.append((pool.submit(_RECIPES[job.recipe], chosen, random.Random(number)), labels[order]))
            if len(ahead) > processes:
                images, numbers = ahead.popleft()
                yield images.result(), numbers
