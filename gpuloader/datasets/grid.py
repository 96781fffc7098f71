"""Drawing a dataset's first images as a labelled grid."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from gpuloader.core.column import BFLOAT16
from gpuloader.core.errors import UsageError
from gpuloader.ops.decode import Decode
from gpuloader.pipeline.chain import steps

MOST_IMAGES = 4096
LABEL_COLUMNS = ("label", "fine_label", "cls")
_CELL, _CAPTION, _GAP = 160, 16, 4  # pixels
_CHANNELS = (1, 3, 4)


class Shown(Protocol):
    """What is asked of a dataset."""

    step: steps.Step

    def first_rows(self, count: int) -> list[tuple[Any, ...]]: ...

    def get_batch_size(self) -> int: ...

    def get_class_indexing(self) -> dict[str, int]: ...


def draw_dataset(dataset: Shown, count: int, column: str | None) -> Image.Image:
    if dataset.step.has(steps.Batch):
        batches = dataset.first_rows(-(-count // max(dataset.get_batch_size(), 1)))
        rows = [row for batch in batches for row in zip(*batch, strict=False)][:count]
    else:
        rows = dataset.first_rows(count)
    if not rows:
        raise UsageError("show: the dataset is empty.")
    return draw_rows(dataset, rows, column)


def draw_rows(dataset: Shown, rows: Sequence[Sequence[Any]], column: str | None) -> Image.Image:
    names = dataset.step.columns
    if (shown := column or ("image" if "image" in names else names[0])) not in names:
        raise UsageError(f"show: column names {shown!r}, but the columns are {list(names)}.")
    label = next((name for name in LABEL_COLUMNS if name in names and name != shown), None)
    class_names = {number: name for name, number in dataset.get_class_indexing().items()}
    captions = [_caption(row[names.index(label)], class_names) if label else "" for row in rows]
    return draw_grid([_as_hwc(shown, np.asarray(row[names.index(shown)])) for row in rows], captions)


def draw_grid(images: Sequence[np.ndarray], captions: Sequence[str]) -> Image.Image:
    """Images that are not uint8, such as normalised ones, are stretched together to the full range."""
    if images[0].dtype != np.uint8:
        low, high = min(float(image.min()) for image in images), max(float(image.max()) for image in images)
        images = [np.rint((image.astype(float) - low) * 255 / (high - low or 1)).astype(np.uint8) for image in images]
    across = math.ceil(math.sqrt(len(images)))
    width, height = _CELL + _GAP, _CELL + _CAPTION + _GAP
    sheet = Image.new("RGB", (across * width + _GAP, -(-len(images) // across) * height + _GAP), "white")
    for number, (image, caption) in enumerate(zip(images, captions, strict=True)):
        picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image[..., :3]).convert("RGB")
        method = Image.Resampling.NEAREST if max(picture.size) < _CELL else Image.Resampling.BICUBIC
        cell = Image.new("RGB", (_CELL, _CELL + _CAPTION), "white")
        cell.paste(ImageOps.pad(picture, (_CELL, _CELL), method, "white"))
        ImageDraw.Draw(cell).text((0, _CELL + 1), caption, "black", ImageFont.load_default(12))
        sheet.paste(cell, (_GAP + number % across * width, _GAP + number // across * height))
    return sheet


def _as_hwc(name: str, image: np.ndarray) -> np.ndarray:
    if image.dtype == BFLOAT16:
        image = (image.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if (image.ndim == 1 and image.dtype == np.uint8) or image.dtype.kind in "SO":
        return Decode()(image.item() if image.dtype.kind in "SO" else image)
    if image.ndim == 2:
        return image[..., None]
    if image.ndim == 3 and (image.shape[2] in _CHANNELS or image.shape[0] in _CHANNELS):
        return image if image.shape[2] in _CHANNELS else image.transpose(1, 2, 0)
    raise UsageError(f"show: column {name!r} has shape {image.shape}, which is no image. Name another with column=.")


def _caption(label: Any, class_names: dict[int, str]) -> str:
    label = np.asarray(label)
    if label.size == 1:
        return str(class_names.get(label.item(), label.item()))
    if (
        label.ndim == 1
        and label.dtype.kind in "iuf"
        and label.min() >= 0
        and math.isclose(label.sum(), 1, rel_tol=1e-3)
    ):
        return _caption(label.argmax(), class_names)  # one-hot, or mixed
    return str(label.tolist())
