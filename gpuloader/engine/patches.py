"""Joining patches, with the same store that cuts them."""

from dataclasses import dataclass

import numpy as np

from gpuloader.backends.base import Workspace
from gpuloader.core.column import Column
from gpuloader.core.passes import Pass
from gpuloader.engine import geometry, launch
from gpuloader.engine.primitives import Kernel, per_row


@dataclass(frozen=True)
class Merge(Kernel):
    """Rows of (patches, h, w) or (patches, h, w, c) become whole images."""

    grid: tuple[int, int]

    def result(self, shapes: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.dtype]:
        merged = shapes[:, 1:].copy()
        merged[:, :2] *= self.grid
        return merged, dtype

    def run(self, workspace: Workspace, source: Column, out: Column) -> None:
        # Seen as an image with one patch in each line, a row of patches is put in order by cutting it into h columns.
        (down, across), heights = self.grid, source.shapes[:, 1]
        lines = geometry.of_pixels(per_row(len(source), across, source.shapes[:, 1:].prod(axis=1), 1), False)
        for height in np.unique(heights).tolist():
            rows = np.flatnonzero(heights == height)
            plan = Pass(lines[rows], 1, grid=(1, height))
            launch.on_pixels(workspace, plan, source.take(rows), out.take(rows), np.full(len(rows), down))


def stack(workspace: Workspace, columns: list[Column]) -> Column:
    """Columns of one dtype whose rows match in shape, on a new first axis."""
    first = columns[0]
    out = workspace.empty(np.insert(first.shapes, 0, len(columns), axis=1), first.dtype, temporary=True)
    for index, column in enumerate(columns):
        workspace.copy(column, Column(out.data, out.offsets + index * first.sizes, first.shapes))
    return out
