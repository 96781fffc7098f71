"""Drawing an image's boxes, points and masks on its picture."""

import colorsys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gpuloader.core.spec import Role, Spec
from gpuloader.engine.boxes import to_corners

Annotation = tuple[Spec, Any]

_GOLDEN_RATIO = 0.618034  # hues this far apart stay distinct for any count
_MASK_OPACITY, _POINT_RADIUS, _LINE = 0.5, 2, 2


def colour(number: int) -> tuple[int, ...]:
    return tuple(round(255 * share) for share in colorsys.hsv_to_rgb(number * _GOLDEN_RATIO % 1, 1, 1))


def annotated(
    picture: Image.Image, size: tuple[int, int], annotations: Sequence[Annotation], class_names: Mapping[int, str]
) -> Image.Image:
    """`picture` is a scaled copy of the image, whose own (width, height) is `size`."""
    arrays = [(spec, np.asarray(value)) for spec, value in annotations if np.size(value)]
    for spec, mask in arrays:
        if spec.role is Role.MASK:
            picture = _tinted(picture, spec, mask)
    classes: list[int] = next((value.ravel().tolist() for spec, value in arrays if spec.role is Role.LABEL), [])
    draw, shown = ImageDraw.Draw(picture), np.array(picture.size)
    for spec, value in arrays:
        if spec.role is Role.BOXES:
            corners = to_corners(value.reshape(-1, value.shape[-1]), spec, np.array(size)) * np.tile(shown / size, 2)
            names = [str(class_names.get(label, label)) for label in classes] if len(classes) == len(corners) else []
            _draw_boxes(draw, corners, names)
        elif spec.role in (Role.POINTS, Role.OUTLINES):
            objects = value if value.ndim > 2 else value.reshape(1, -1, value.shape[-1])
            for number, points in enumerate(objects):
                seen = points[np.isfinite(points).all(axis=-1) & points[..., 2:].all(axis=-1)][:, :2]
                _draw_points(draw, seen * shown / (1 if spec.normalized else size), spec.role is Role.OUTLINES, number)
    return picture


def _tinted(picture: Image.Image, spec: Spec, mask: np.ndarray) -> Image.Image:
    """Class 0 is the background, and is left as it is."""
    is_stack = mask.ndim == 3 and (spec.per == "object" or spec.axes == "HW")
    down, across = (1, 2) if is_stack or (mask.ndim == 3 and spec.axes == "CHW") else (0, 1)
    for axis, side in ((down, picture.height), (across, picture.width)):
        mask = mask.take(((np.arange(side) + 0.5) * mask.shape[axis] / side).astype(int), axis)
    if is_stack:
        ids = np.where(mask.any(axis=0), (mask != 0).argmax(axis=0) + 1, 0)
    else:
        channels = (np.moveaxis(mask, 0, -1) if down else np.atleast_3d(mask)).astype(np.int64)
        ids = channels @ 256 ** np.arange(channels.shape[2])
    found, places = np.unique(ids, return_inverse=True)
    colours = np.array([colour(number - 1) for number in found.tolist()])[places.reshape(ids.shape)]
    opacity = _MASK_OPACITY * (ids != 0)[..., None]
    return Image.fromarray(np.rint(np.asarray(picture) * (1 - opacity) + colours * opacity).astype(np.uint8))


def _draw_boxes(draw: ImageDraw.ImageDraw, corners: np.ndarray, names: Sequence[str]) -> None:
    font = ImageFont.load_default(10)
    for number, (left, top, right, bottom) in enumerate(corners.tolist()):
        if not (right > left and bottom > top):  # the padding of a batch
            continue
        draw.rectangle((left, top, max(right - 1, left), max(bottom - 1, top)), outline=colour(number), width=_LINE)
        if names:
            place = left + _LINE, top + _LINE
            draw.text(place, names[number], "white", font, stroke_width=1, stroke_fill="black")


def _draw_points(draw: ImageDraw.ImageDraw, points: np.ndarray, joined: bool, number: int) -> None:
    if joined and len(points) > 1:
        draw.polygon(points.ravel().tolist(), outline=colour(number))
    for point in () if joined else points.tolist():
        draw.circle(point, _POINT_RADIUS + 1, colour(number), "white")
