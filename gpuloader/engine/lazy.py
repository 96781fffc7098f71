"""A column together with the pass that is still to be run on it.

Each primitive joins that pass if the bytes stay the same as running it alone; otherwise the pass runs first.
"""

import copy

import numpy as np

from gpuloader.backends.base import Workspace
from gpuloader.core import gather
from gpuloader.core.column import Column, same_shapes, sizes_of
from gpuloader.core.edits import Edits
from gpuloader.core.errors import BadRows
from gpuloader.core.passes import OUT_H, OUT_W, Border, Filter, Pass
from gpuloader.core.settings import settings
from gpuloader.engine import editing, geometry, launch, values
from gpuloader.engine.primitives import (
    BLOCKED_BY,
    Flip,
    Frame,
    Kernel,
    Patches,
    Primitive,
    Resample,
    Slot,
    Store,
    Values,
    per_row,
)

_UINT8 = np.dtype(np.uint8)
_MOST_COLOUR_CHANNELS = 4


class LazyColumn:
    """Ops read the attributes and properties, which describe the rows as they will be, and call `add`."""

    def __init__(self, source: Column, workspace: Workspace, is_mask: bool = False) -> None:
        self.workspace = workspace
        self.is_mask = is_mask
        # The last axes of a row: "HWC", "CHW" or "HW", and "" below rank 2.
        self.layout = "HWC" if source.rank > 2 else "HW" if source.rank == 2 else ""
        self._begin(source)

    @classmethod
    def of_files(cls, encoded: Column, orientations: np.ndarray | int, workspace: Workspace) -> "LazyColumn":
        """The upright RGB images of a column whose headers are set. Nothing is decoded until a pass needs it."""
        assert encoded.headers is not None
        stored = per_row(len(encoded), encoded.headers["height"], encoded.headers["width"], orientations)
        lazy = cls(encoded, workspace)
        lazy.layout, lazy._geometry, lazy._filled = "HWC", geometry.of_files(stored), {Slot.DECODE}
        return lazy

    def _begin(self, source: Column) -> None:
        self.dtype = source.dtype
        self._source = source
        self._source_layout = self.layout
        self._filled: set[Slot] = set()
        self._geometry: np.ndarray | None = None
        self._filter = Filter.NONE
        self._padding = geometry.UNPADDED
        self._border: tuple[Border, tuple[int, ...]] = (Border.CONSTANT, (0,))
        self._values: values.Chain = ()
        self._grid = (1, 1)
        self._kernel: Kernel | None = None
        self._edits: tuple[Edits, ...] = ()  # run in place on what the pass writes

    def __len__(self) -> int:
        return len(self._source)

    @property
    def heights(self) -> np.ndarray:
        return self._extent("H", OUT_H, self._grid[0])

    @property
    def widths(self) -> np.ndarray:
        return self._extent("W", OUT_W, self._grid[1])

    @property
    def channels(self) -> np.ndarray:
        if Slot.DECODE in self._filled:
            return np.full(len(self), 3)
        shapes = self.shapes if self._kernel else self._source.shapes
        return _axis(shapes, self._source_layout, "C")

    @property
    def may_be_empty(self) -> bool:
        """False once the rows are known to hold pixels, so that a chain checks them only once."""
        return self._filled.isdisjoint((Slot.DECODE, Slot.WINDOW, Slot.RESAMPLE))

    @property
    def rank(self) -> int:
        if self._kernel:
            return self.shapes.shape[1]
        return self._leading_rank + (Slot.PATCHES in self._filled) + len(self.layout)

    @property
    def shapes(self) -> np.ndarray:
        source = self._source
        if self._kernel:
            return self._kernel.result(source.shapes, source.dtype)[0]
        if self._geometry is None:
            return source.shapes
        alike = (Slot.DECODE in self._filled or source.shapes.strides[0] == 0) and geometry.is_uniform(self._geometry)
        extents = {"H": self.heights, "W": self.widths, "C": self.channels}
        axes = [source.shapes[:, axis] for axis in range(self._leading_rank)]
        if Slot.PATCHES in self._filled:
            axes.append(np.full(len(self), self._grid[0] * self._grid[1]))
        axes += [extents[name] for name in self.layout]
        if alike and len(self):
            return same_shapes(len(self), [axis[0] for axis in axes])
        return per_row(len(self), *axes)

    @property
    def _leading_rank(self) -> int:
        return 0 if Slot.DECODE in self._filled else self._source.rank - len(self._source_layout)

    def _extent(self, name: str, field: int, patches: int) -> np.ndarray:
        if self._geometry is None:
            return _axis(self.shapes, self.layout, name)
        return self._geometry[:, field].copy() if patches == 1 else self._geometry[:, field] // patches

    def read_as(self, layout: str) -> None:
        """Take the last axes to be `layout`, moving no value."""
        if layout != self.layout:
            if self._geometry is not None or values.is_per_channel(self._values):
                self._flush()
            self.layout = self._source_layout = layout

    def branch(self) -> "LazyColumn":
        """A second view of these rows. Decoding and resampling happen first, so that views share them."""
        if self._edits or self._filled & {Slot.DECODE, Slot.RESAMPLE, Slot.WHOLE}:
            self._flush()
        other = copy.copy(self)
        other._filled = set(self._filled)
        other._geometry = None if self._geometry is None else self._geometry.copy()
        return other

    def take(self, rows: np.ndarray) -> "LazyColumn":
        """Some of the rows, with their pass still to be run."""
        if self._edits or self._kernel:
            self._flush()
        other = copy.copy(self)
        other._source, other._filled = self._source.take(rows), set(self._filled)
        other._geometry = None if self._geometry is None else self._geometry[rows]
        return other

    def add(self, primitive: Primitive) -> None:
        if self._edits and not isinstance(primitive, Edits):
            self._flush()
        match primitive:
            case Edits():
                if np.count_nonzero(primitive.records["kind"]):
                    self._edits += (primitive,)
            case Frame():
                self._frame(primitive)
            case Flip():
                geometry.flip(self._fill(Slot.WINDOW), primitive.axis, primitive.chosen)
            case Resample():
                if geometry.resample(self._fill(Slot.RESAMPLE), primitive.sizes):
                    self._filter = Filter.NEAREST if self.is_mask else primitive.filter
            case Values():
                if self._kernel or not values.continues(self._values, primitive, self._source.dtype):
                    self._flush()
                self._filled.add(Slot.VALUES)
                self._values += (primitive,)
                self.dtype = primitive.dtype
            case Store():
                self._fill(Slot.LAYOUT)
                self.layout = primitive.layout
            case Patches():
                self._fill(Slot.PATCHES)
                self._grid = primitive.grid
            case Kernel():
                self._flush()
                self._filled, self._kernel = {Slot.WHOLE}, primitive
                self.dtype = primitive.result(self._source.shapes, self.dtype)[1]

    def _fill(self, slot: Slot, harmless: tuple[Slot, ...] = ()) -> np.ndarray:
        """Take a slot, in a new pass if need be. Returns that pass's geometry."""
        if (self._filled & BLOCKED_BY[slot]).difference(harmless):
            self._flush()
        self._filled.add(slot)
        if self._geometry is None:
            shapes, layout = self._source.shapes, self._source_layout
            dimensions = per_row(len(self), *(_axis(shapes, layout, name) for name in "HWC"))
            self._geometry = geometry.of_pixels(dimensions, layout == "CHW")
        return self._geometry

    def _frame(self, frame: Frame) -> None:
        placed = self._fill(Slot.WINDOW)
        if geometry.reaches_outside(placed, frame.boxes):
            constant = frame.border == Border.CONSTANT
            border = (Border.CONSTANT, (0,)) if self.is_mask else (frame.border, frame.fill if constant else (0,))
            placed = self._fill(Slot.PAD, self._harmless_to_padding(*border))
            self._border = border
        self._padding = geometry.frame(placed, frame.boxes, self._border[0] == Border.CONSTANT)
        if self._padding == geometry.UNPADDED:
            self._filled.discard(Slot.PAD)
            self._border = (Border.CONSTANT, (0,))

    def _harmless_to_padding(self, border: Border, fill: tuple[int, ...]) -> tuple[Slot, ...]:
        if border != Border.CONSTANT:
            return (Slot.VALUES,)
        if self._values and not values.keeps_fill(self._values, fill, self._source.dtype):
            return ()
        extends = self._padding == geometry.PADDED and self._border == (border, fill)
        return (Slot.VALUES, Slot.PAD) if extends else (Slot.VALUES,)

    def column(self, temporary: bool = False) -> Column:
        """The rows, computed now."""
        self._flush(temporary)
        return self._source

    def _flush(self, temporary: bool = True) -> None:
        if not self._filled and not self._edits:
            return
        source = self._source
        if not self.layout and not source.on_device and not self._kernel:
            packed = gather.packed_copy(source) if source.rank else Column.from_array(source.host[source.offsets])
            return self._begin(Column(values.evaluate(self._values, packed.host), packed.offsets, packed.shapes))
        if self._filled & {Slot.RESAMPLE, Slot.PAD}:
            self._refuse_huge()
        out = self.workspace.empty(self.shapes, self.dtype, temporary)
        if self._kernel:
            self._kernel.run(self.workspace, source, out)
        elif not self._filled:
            self.workspace.copy(source, out)
        elif Slot.DECODE in self._filled:
            launch.on_files(self.workspace, self._plan(3), source, out)
        elif self._geometry is None and not values.is_per_channel(self._values):
            self._run_on_elements(out)
        else:
            self._run_on_images(out)
        if self._edits:
            editing.run_in_place(self.workspace, self._edits, out)
        self._begin(out)

    def _refuse_huge(self) -> None:
        heights, widths, limit = self.heights, self.widths, settings.max_image_pixels
        huge = np.flatnonzero(heights * widths > limit).tolist()
        if huge:
            advice = f"over the limit of {limit} pixels. Make it smaller, or raise config's max_image_pixels."
            raise BadRows({row: f"the image would grow to {heights[row]}x{widths[row]}, {advice}" for row in huge})

    def _run_on_elements(self, out: Column) -> None:
        """Values alone, alike for all channels: any rows will do, seen as one-channel images."""
        shapes = self._source.shapes
        shapes = shapes[:1] if shapes.strides[0] == 0 else shapes
        sizes = sizes_of(shapes)
        widths = shapes[:, -1] if shapes.shape[1] else sizes
        if shapes.shape[1] > 1:
            widths = np.where(widths > _MOST_COLOUR_CHANNELS, widths, widths * shapes[:, -2])
        self._geometry = geometry.of_pixels(per_row(len(self), sizes // np.maximum(widths, 1), widths, 1), False)
        self._run(1, None if sizes.all() else np.flatnonzero(self._source.sizes), out, None)

    def _run_on_images(self, out: Column) -> None:
        self._fill(Slot.VALUES)
        source, channels = self._source, self.channels
        frames = source.shapes[:, : self._leading_rank].prod(axis=1) if self._leading_rank else None
        if len(self) and (source.shapes.strides[0] == 0 or (channels == channels[0]).all()):
            return self._run(int(channels[0]), None, out, frames)
        for count in np.unique(channels).tolist():
            self._run(count, np.flatnonzero(channels == count), out, frames)

    def _run(self, channels: int, rows: np.ndarray | None, out: Column, frames: np.ndarray | None) -> None:
        plan, source = self._plan(channels), self._source
        if rows is not None:
            plan, source, out = plan.take(rows), source.take(rows), out.take(rows)
            frames = None if frames is None else frames[rows]
        launch.on_pixels(self.workspace, plan, source, out, frames)

    def _plan(self, channels: int) -> Pass:
        assert self._geometry is not None
        (border, fill), chain, dtype = self._border, self._values, self._source.dtype
        return Pass(
            self._geometry,
            channels,
            self._filter,
            border,
            values.fill_pixel(fill, channels, dtype) if any(fill) else None,
            values.table(chain, channels) if chain and dtype == _UINT8 else None,
            values.arithmetic(chain, channels) if chain and dtype != _UINT8 else (),
            self.layout == "CHW" and channels > 1,
            self._grid,
        )


def _axis(shapes: np.ndarray, layout: str, name: str) -> np.ndarray:
    """Each row's extent along a named axis; 1 where there is no such axis."""
    if name not in layout:
        return np.ones(len(shapes), np.int64)
    return shapes[:, layout.index(name) - len(layout)].copy()
