"""Drawing a dataset's first images as a labelled grid, with their annotations."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gpuloader.core.column import BFLOAT16
from gpuloader.core.errors import UsageError
from gpuloader.core.settings import settings
from gpuloader.core.spec import UNKNOWN, Role, Spec
from gpuloader.datasets import overlay
from gpuloader.ops.decode import Decode
from gpuloader.order.epochs import Position
from gpuloader.pipeline.chain import steps
from gpuloader.pipeline.loading import queries
from gpuloader.pipeline.planning.planner import Request

MOST_IMAGES = 4096
LABEL_COLUMNS = ("category_id", "label", "labels", "fine_label", "cls")
_CELL, _ANNOTATED_CELL, _CAPTION, _GAP = 160, 320, 16, 4  # pixels
_CHANNELS = (1, 3, 4)


class Shown(Protocol):
    """What is asked of a dataset."""

    step: steps.Step

    def first_rows(self, count: int) -> list[tuple[Any, ...]]: ...

    def get_batch_size(self) -> int: ...

    def get_class_indexing(self) -> dict[str, int]: ...


def draw_dataset(dataset: Shown, count: int, column: str | None) -> Image.Image:
    shown = _shown(dataset, column)
    if dataset.step.has(steps.Batch):
        batches = dataset.first_rows(-(-count // max(dataset.get_batch_size(), 1)))
        rows = [row for batch in batches for row in zip(*batch, strict=False)][:count]
    else:
        rows = dataset.first_rows(count)
    if not rows:
        raise UsageError("show: the dataset is empty.")
    if _annotations_of(dataset.step, shown) and _is_file(np.asarray(rows[0][dataset.step.columns.index(shown)])):
        return draw_dataset(decoded(dataset, shown), count, shown)
    return draw_rows(dataset, rows, shown)


def decoded(dataset: Any, column: str) -> Any:
    """With that column's files decoded, and its annotations turned with it."""
    return dataset.map(Decode(), [column, *_annotations_of(dataset.step, column)])


def _shown(dataset: Shown, column: str | None) -> str:
    names = dataset.step.columns
    if (shown := column or ("image" if "image" in names else names[0])) not in names:
        raise UsageError(f"show: column names {shown!r}, but the columns are {list(names)}.")
    return shown


def _annotations_of(step: steps.Step, image: str) -> list[str]:
    return [name for name, owner in step.owners.items() if image in (owner, step.owners.get(owner))]


def _specs(step: steps.Step) -> Mapping[str, Spec]:
    """Only running the chain tells what its ops have made of them."""
    with closing(
        queries.chunks(step, Request.of(step, settings.seed, Position(0)), step.columns, settings.device)
    ) as chunks:
        return next((chunk.specs for chunk in chunks if chunk.columns), {})


def draw_rows(dataset: Shown, rows: Sequence[Sequence[Any]], column: str | None) -> Image.Image:
    names, shown = dataset.step.columns, _shown(dataset, column)
    # Where COCO's own ids are among the columns, the class names go by those.
    drawn = sorted(_annotations_of(dataset.step, shown), key=lambda name: name != "category_id")
    specs = {name: spec for name, spec in _specs(dataset.step).items() if name in drawn} if drawn else {}
    for name in set(drawn).intersection(LABEL_COLUMNS):
        specs[name] = replace(specs.get(name, UNKNOWN), role=Role.LABEL)
    label = next((name for name in LABEL_COLUMNS if name in names and name not in (shown, *dataset.step.owners)), None)
    class_names = {number: name for name, number in dataset.get_class_indexing().items()}
    images = _as_uint8([_as_hwc(shown, np.asarray(row[names.index(shown)])) for row in rows])
    cells = []
    for row, image in zip(rows, images, strict=True):
        picture = _fitted(image, _ANNOTATED_CELL if drawn else _CELL)
        annotations = [(specs.get(name, UNKNOWN), row[names.index(name)]) for name in drawn]
        cells.append(overlay.annotated(picture, (image.shape[1], image.shape[0]), annotations, class_names))
    captions = [_caption(row[names.index(label)], class_names) if label else "" for row in rows]
    return _sheet(cells, captions, _ANNOTATED_CELL if drawn else _CELL)


def _as_uint8(images: list[np.ndarray]) -> list[np.ndarray]:
    """Images that are not uint8, such as normalised ones, are stretched together to the full range."""
    if images[0].dtype == np.uint8:
        return images
    low, high = min(float(image.min()) for image in images), max(float(image.max()) for image in images)
    return [np.rint((image.astype(float) - low) * 255 / (high - low or 1)).astype(np.uint8) for image in images]


def _fitted(image: np.ndarray, side: int) -> Image.Image:
    picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image[..., :3]).convert("RGB")
    method = Image.Resampling.NEAREST if max(picture.size) < side else Image.Resampling.BICUBIC
    width, height = (max(round(each * side / max(picture.size)), 1) for each in picture.size)
    return picture.resize((width, height), method)


def _sheet(pictures: Sequence[Image.Image], captions: Sequence[str], side: int) -> Image.Image:
    across = math.ceil(math.sqrt(len(pictures)))
    width, height = side + _GAP, side + _CAPTION + _GAP
    sheet = Image.new("RGB", (across * width + _GAP, -(-len(pictures) // across) * height + _GAP), "white")
    for number, (picture, caption) in enumerate(zip(pictures, captions, strict=True)):
        cell = Image.new("RGB", (side, side + _CAPTION), "white")
        cell.paste(picture, (round((side - picture.width) / 2), round((side - picture.height) / 2)))
        ImageDraw.Draw(cell).text((0, side + 1), caption, "black", ImageFont.load_default(12))
        sheet.paste(cell, (_GAP + number % across * width, _GAP + number // across * height))
    return sheet


def _is_file(value: np.ndarray) -> bool:
    return (value.ndim == 1 and value.dtype == np.uint8) or value.dtype.kind in "SO"


def _as_hwc(name: str, image: np.ndarray) -> np.ndarray:
    if image.dtype == BFLOAT16:
        image = (image.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if _is_file(image):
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
