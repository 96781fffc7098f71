"""The op behind `Dataset.mosaic`."""

from dataclasses import dataclass

import numpy as np

from gpuloader.core import checks
from gpuloader.core.passes import Filter
from gpuloader.core.random import Draws
from gpuloader.engine import annotations
from gpuloader.engine.chain import Context
from gpuloader.engine.collage import Tiles, collage
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import Resample
from gpuloader.ops.arguments import FillValue, Probability, Size
from gpuloader.ops.base import Op
from gpuloader.ops.fitting import fitted_sizes
from gpuloader.ops.mix import first_rows, shuffled_within


@dataclass(frozen=True)
class Mosaic(Op):
    """Each image, fitted to a quarter of the canvas, meets three others of its group at a point in the middle half."""

    size: Size
    prob: Probability = 1.0
    fill_value: FillValue = 114

    tiles = 4
    is_random = mixes_rows = True

    def __post_init__(self) -> None:
        self.settle(name="mosaic")
        super().__post_init__()
        checks.integer(self.name, "size", min(self.size), 2)

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        (images,), (height, width) = columns, self.size
        self.check_channels_last(images)
        self.check_blendable(images)
        if max(self.fill_value) > 1:
            self.check_levels(images, "fill_value is")
        if images.rank > len(images.axes):
            self.refuse_all(images, "it needs one image in each row, not a clip or patches. Put it before those.")
        self.refuse(
            images.channels != images.channels[0],
            lambda row: "the images must have one count of channels. Convert them to RGB first.",
        )
        sizes = fitted_sizes(images.heights, images.widths, height // 2, width // 2)
        annotations.add(images, Resample(sizes, Filter.LINEAR), self.name)
        mixed = (draws.uniform() < self.prob)[:, None]
        down, across = (draws.uniform(side / 4, 3 * side / 4).astype(np.int64)[:, None] for side in self.size)
        rows = np.where(mixed, self._members(draws, context).T, np.arange(len(images))[:, None])
        heights, widths, corners = sizes[rows, 0], sizes[rows, 1], np.arange(self.tiles)
        tops = np.where(mixed, down - (corners < 2) * heights, (height - heights) // 2)
        lefts = np.where(mixed, across - (corners % 2 == 0) * widths, (width - widths) // 2)
        tiles = Tiles(rows, tops, lefts, mixed | (corners == 0))
        return [collage(images, tiles, self.size, self.fill_value, self.name)]

    def _members(self, draws: Draws, context: Context) -> np.ndarray:
        """By corner and row: the row itself and the three after it in a ring, so that every image is used as often."""
        assert context.batch_sizes is not None
        firsts, counts = first_rows(self.name, context), np.repeat(context.batch_sizes, context.batch_sizes)
        ring = shuffled_within(firsts, draws.uniform())
        steps = draws.uniforms(self.tiles).argsort(axis=1).T
        return ring[firsts + (ring.argsort() - firsts + steps) % counts]
