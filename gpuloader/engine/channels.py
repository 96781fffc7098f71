"""Other channels and other levels, from the work that plans already have: copies of planes, and a pass's table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuloader.core.column import split_rows
from gpuloader.core.passes import Pass
from gpuloader.engine import geometry, plan
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import Store, per_row


def picked(images: Draft, picks: Sequence[int], op: str) -> Draft:
    """Images whose channels are these of the old ones, which may repeat. The channels stay at their end."""
    axes, planes = images.axes, _planes(images, picks, "CHW", op)
    if axes != "CHW":
        planes.add(Store("HWC"), op)
    return planes


def one_plane(images: Draft, op: str) -> Draft:
    """The first channel, with no axis for it."""
    return images if images.axes == "HW" else _planes(images, [0], "HW", op)


def _planes(images: Draft, picks: Sequence[int], axes: str, op: str) -> Draft:
    if images.axes != "CHW":
        images.add(Store("CHW"), op)
    source = images.column()
    frames, counts = source.shapes[:, :-3].prod(axis=1), source.shapes[:, -3]
    firsts = np.repeat(counts, frames).cumsum() - np.repeat(counts, frames)
    planes = split_rows(source, frames * counts).take((firsts[:, None] + picks).ravel())
    shapes = source.shapes.copy()
    shapes[:, -3] = len(picks)
    shapes = shapes if axes == "CHW" else np.delete(shapes, -3, axis=1)
    return images.holding(plan.regrouped(planes, shapes), replace(images.spec, axes=axes))


def looked_up(images: Draft, table: np.ndarray, op: str) -> Draft:
    """uint8 images with each level replaced by its entry among the 256 of `table`."""
    source, lines = images.column(), images.widths * (images.channels if images.axes == "HWC" else 1)
    fused = Pass(geometry.of_pixels(per_row(len(source), source.sizes // lines, lines, 1), False), 1, table=table[None])
    work = plan.Passes([(fused, None)], inputs=(source,), shapes=source.shapes, dtype=table.dtype, ops=(op,))
    return images.holding(work.column())
