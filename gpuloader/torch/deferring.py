"""`defer`, with which a `Dataset` of your own leaves its images to the loader."""

import inspect
import itertools
import os
import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import numpy as np
import torch

from gpuloader.core import checks, pil
from gpuloader.doors.requests import open_picture
from gpuloader.foreign.forms import RGB_IMAGE
from gpuloader.foreign.pipeline import Pipeline
from gpuloader.torch import gathering, placeholders, steering

_CLOCK_SLACK_SECONDS = 2.0  # some file systems keep times no finer
_MOST_LOOKED_AT = 16  # of a list, which may be one of all samples


class Deferred:
    """What `defer` gives. `transform` may be changed or replaced at any time."""

    def __init__(self, transform: Callable[[Any], Any]) -> None:
        self.transform = transform
        self._pipeline: Pipeline | None = None
        self._began = 0.0  # the loop that it is for
        self._was_reseeded = False
        self._callers: dict[int, bool] = {}  # whether each steers, by the id of its code; for one loop

    def __repr__(self) -> str:
        return f"defer({self.transform!r})"

    def __call__(self, image: Any, *targets: Any) -> Any:
        if isinstance(image, bytearray | memoryview) or (_is_bytes(image) and image.ndim == 1):
            image = bytes(image)
        batch = getattr(gathering.current, "gathering", None)
        pipeline = self._current_pipeline(batch.terms.began if batch else 0)
        # Targets and masks must get the image's draws, which they do only if those are torchvision's.
        if batch and (targets or self._is_steered(batch, sys._getframe(1))):
            batch = None
        is_file = isinstance(image, str | os.PathLike | bytes)
        if batch and is_file and (head := pipeline.translation(0, RGB_IMAGE)).ops:
            file = _kept(image, batch.terms.began)
            promise = batch.promise(placeholders.holds_of(file), file, head)
            if pipeline.ending(0, RGB_IMAGE):
                return batch.placeholder(promise)
            batch.keep([promise])
            if isinstance(promise.result, BaseException):
                raise promise.result
            return batch.finish(pipeline, head.count, placeholders.with_info(promise.result, file))
        if is_file:
            image = open_picture(image)
        elif isinstance(image, np.ndarray) and pipeline.wants_picture:
            if not _is_bytes(image):
                raise TypeError(
                    f"defer: an array of {image.dtype} is no picture. Give uint8, or begin with ToTensor()."
                )
            if any(isinstance(each, np.ndarray) and each.shape[:2] == image.shape[:2] for each in targets):
                raise TypeError("defer: torchvision would move the image and not its mask. Wrap it in tv_tensors.Mask.")
            image = pil.as_image(image)
        return batch.finish(pipeline, 0, image) if batch else self.transform(image, *targets)

    def _is_steered(self, batch: gathering.Gathering, caller: FrameType) -> bool:
        """Whether the dataset sets torch's generator so that draws repeat.

        A state that is put back leaves no trace, and comes after the first call, so only the callers' code shows it.
        """
        self._was_reseeded = self._was_reseeded or torch.default_generator.initial_seed() != batch.torch_seed
        return self._was_reseeded or steering.is_steered(caller, self._callers)

    def _current_pipeline(self, began: float) -> Pipeline:
        known = self._pipeline if began == self._began else None
        self._callers = self._callers if known else {}
        self._pipeline, self._began = known.of(self.transform) if known else Pipeline(self.transform), began
        return self._pipeline


def _is_bytes(image: Any) -> bool:
    return isinstance(image, np.ndarray) and image.dtype == np.uint8


def _kept(file: str | os.PathLike[str] | bytes, began: float) -> str | np.ndarray:
    """The path, if the file will still be there later. One that this loop has written may not, so it is read now."""
    if not isinstance(file, bytes):
        if os.stat(file).st_ctime < began - _CLOCK_SLACK_SECONDS:
            return os.fspath(file)
        with open(file, "rb") as opened:
            file = opened.read()
    return np.frombuffer(file, np.uint8)


def defer(transform: Callable[[Any], Any]) -> Deferred:
    """`transform`, for a `__getitem__` to call on a path, a file's bytes, an array, a tensor or a PIL image.

    Under `gpuloader.torch.DataLoader` the call gives a placeholder, which the loader fills together with the rest of
    the batch. Anywhere else it gives the tensor at once. A file is opened as by `Image.open(file).convert("RGB")`.
    """
    checks.function("defer", "transform", transform)
    return transform if isinstance(transform, Deferred) else Deferred(transform)


def deferred_in(thing: Any, depth: int = 4) -> list[Deferred]:
    """Those that a dataset holds in its attributes, or in theirs. Any others work too, but cannot be foreseen."""
    if isinstance(thing, Deferred):
        return [thing]
    inner: Iterable[Any]
    if isinstance(thing, list | tuple | dict):
        inner = itertools.islice(thing.values() if isinstance(thing, dict) else thing, _MOST_LOOKED_AT)
    else:
        inner = vars(thing).values() if hasattr(thing, "__dict__") and not inspect.ismodule(thing) else ()
    return list(
        {id(found): found for each in (inner if depth else ()) for found in deferred_in(each, depth - 1)}.values()
    )
