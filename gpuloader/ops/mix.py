"""Ops that mix each image and its label with those of a partner, given by a random permutation of its batch."""

import enum
import math
from dataclasses import dataclass

import numpy as np

from gpuloader.core.column import Column
from gpuloader.core.errors import UsageError
from gpuloader.core.random import Draws, mix, unit
from gpuloader.engine import edits
from gpuloader.engine.chain import Context
from gpuloader.engine.draft import Draft
from gpuloader.engine.primitives import Values
from gpuloader.native import jit
from gpuloader.ops import arguments
from gpuloader.ops.arguments import Option, Probability
from gpuloader.ops.base import EditOp
from gpuloader.ops.erase import clipped_boxes

_FLOAT32 = np.dtype(np.float32)
_ONE_HOT = "Put transforms.OneHot(num_classes) on the label column first."


class ImageBatchFormat(Option, enum.IntEnum):
    NHWC = 0
    NCHW = 1


def first_rows(owner: str, context: Context) -> np.ndarray:
    """For each row, the first row of its batch, whose draws are the batch's."""
    sizes = context.batch_sizes
    if sizes is None:
        raise UsageError(f"{owner} mixes the rows of a batch. Map it after batch(), on the image and label columns.")
    return np.repeat(sizes.cumsum() - sizes, sizes)


class _Mixing(EditOp):
    is_random = True
    mixes_rows = True
    alpha: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if arguments.number(self.name, "alpha", self.alpha) <= 0:
            raise ValueError(f"{self.name}: alpha must be above 0, not {self.alpha}.")
        self.settle(alpha=float(self.alpha))

    def _draw(
        self, images: Draft, draws: Draws, firsts: np.ndarray, partners: np.ndarray, active: np.ndarray
    ) -> tuple[edits.Edit, np.ndarray]:
        """The edit, which only copies the rows that are not active, and the share that each row keeps of itself."""
        raise NotImplementedError

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        if len(columns) != 2 or any(column.is_mask or column.annotations or column.left_behind for column in columns):
            raise UsageError(f"{self.name} takes two columns, images and then labels, and no masks or boxes.")
        (images, labels), firsts = columns, first_rows(self.name, context)
        active = np.ones(len(images), bool) if context.active is None else context.active
        partners = shuffled_within(firsts, draws.uniform())
        self.image_sizes(images)
        edit, shares = self._draw(images, draws, firsts, partners, active)
        self._check(images, labels, firsts)
        if not active.any():
            if labels.dtype != _FLOAT32:
                labels.add(Values((), _FLOAT32), self.name)
            return columns
        images.add(edit, self.name)
        return [images, labels.holding(self._mixed(context.executor.on_host(labels.column()), partners, shares))]

    def _check(self, images: Draft, labels: Draft, firsts: np.ndarray) -> None:
        self.check_numbers(labels)
        if not labels.rank or (labels.shapes[:, -1] < 2).any():
            self.refuse_all(labels, f"labels must be one-hot or soft, with a value for each class. {_ONE_HOT}")
        for shapes in (images.shapes, labels.shapes):
            if shapes.strides[0]:
                self._check_alike(shapes, firsts)

    def _check_alike(self, shapes: np.ndarray, firsts: np.ndarray) -> None:
        self.refuse(
            (shapes != shapes[firsts]).any(axis=1),
            lambda row: (
                f"the rows of a batch must have one shape, not {tuple(shapes[firsts[row]].tolist())} and "
                f"{tuple(shapes[row].tolist())}. Resize or crop them first."
            ),
        )

    def _mixed(self, rows: Column, partners: np.ndarray, shares: np.ndarray) -> Column:
        data = rows.host.astype(np.float32) if rows.dtype == np.float16 else rows.host
        mixed, bad = _mix_labels(data, np.array(rows.offsets), rows.sizes, partners, shares.astype(np.float32))
        self.refuse(bad, lambda row: f"labels must be one-hot or soft, with every value from 0 to 1. {_ONE_HOT}")
        return Column.packed(mixed, rows.shapes)


@dataclass(frozen=True)
class MixUpBatch(_Mixing):
    """Blend each image and label with its partner's, by one weight for the batch, drawn from Beta(alpha, alpha).

    Map it after `batch`, on the image and the one-hot or soft label. Labels come out as float32.

    >>> images, labels = MixUpBatch()(np.zeros((4, 8, 8, 3), np.uint8), np.eye(4))
    >>> labels.sum(axis=1).round(5).tolist()
    [1.0, 1.0, 1.0, 1.0]
    """

    alpha: float = 1.0

    def _draw(
        self, images: Draft, draws: Draws, firsts: np.ndarray, partners: np.ndarray, active: np.ndarray
    ) -> tuple[edits.Edit, np.ndarray]:
        shares = np.where(active, _betas(draws.fork(0).keys[firsts], self.alpha), 1)
        return edits.Mix(partners, shares), shares


@dataclass(frozen=True)
class CutMixBatch(_Mixing):
    """With probability `prob` for each image, paste in a box of its partner, and mix the labels by area.

    The box covers a share drawn from Beta(alpha, alpha), less what hangs over the edge. See `MixUpBatch` for its use.
    """

    image_batch_format: ImageBatchFormat
    alpha: float = 1.0
    prob: Probability = 1.0

    def _draw(
        self, images: Draft, draws: Draws, firsts: np.ndarray, partners: np.ndarray, active: np.ndarray
    ) -> tuple[edits.Edit, np.ndarray]:
        self.read_axes(images, self.image_batch_format == ImageBatchFormat.NHWC, repr(self.image_batch_format))
        heights, widths = images.heights, images.widths
        sides = np.sqrt(_betas(draws.fork(0).keys, self.alpha)) * (active & (draws.uniform() < self.prob))
        boxes = clipped_boxes(images, (heights * sides).astype(np.int64), (widths * sides).astype(np.int64), draws)
        return edits.Paste(partners, boxes), 1 - boxes[:, 2] * boxes[:, 3] / (heights * widths)


@jit()
def shuffled_within(firsts: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    order = np.arange(len(firsts))
    for row in range(len(order)):
        other = firsts[row] + int(uniforms[row] * (row - firsts[row] + 1))
        order[row], order[other] = order[other], order[row]
    return order


@jit()
def _mix_labels(
    labels: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, partners: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mixed rows, packed, and which rows hold a value that is no probability."""
    mixed, bad, start = np.empty(sizes.sum(), np.float32), np.empty(len(sizes), np.bool_), 0
    for row in range(len(sizes)):
        own, other, out = labels[offsets[row] :], labels[offsets[partners[row]] :], mixed[start:]
        kept, taken, fine = shares[row], np.float32(1) - shares[row], True
        for index in range(sizes[row]):
            value = np.float32(own[index])
            fine &= bool((value >= 0) & (value <= 1))
            out[index] = kept * value + taken * np.float32(other[index])
        bad[row], start = not fine, start + sizes[row]
    return mixed, bad


@jit()
def _betas(keys: np.ndarray, alpha: float) -> np.ndarray:
    """Beta(alpha, alpha) for each key, as the ratio of two gamma variates; in logarithms, since they can be tiny."""
    shares = np.empty(len(keys))
    for row in range(len(keys)):
        shares[row] = 1 / (1 + math.exp(_log_gamma(mix(keys[row], 0), alpha) - _log_gamma(mix(keys[row], 1), alpha)))
    return shares


@jit()
def _log_gamma(key: np.uint64, shape: float) -> float:
    """Marsaglia and Tsang's method for `shape` + 1, which one more draw brings down to `shape`."""
    scale, counter = shape + 2 / 3, 1
    while True:
        normal = math.sqrt(-2 * math.log(1 - unit(key, counter))) * math.cos(2 * math.pi * unit(key, counter + 1))
        cube = (1 + normal / math.sqrt(9 * scale)) ** 3
        if cube > 0 and math.log(1 - unit(key, counter + 2)) <= normal**2 / 2 + scale * (1 - cube + math.log(cube)):
            return math.log(scale * cube) + math.log(1 - unit(key, 0)) / shape
        counter += 3
