"""Lowering: a draft is a column together with the pass that is being put together for it.

`add` lets a primitive join that pass if the bytes stay the same as running it alone. Otherwise `_close` turns the pass
into a `plan.Work`, and a new one begins on its result: a column whose `data` is that work, until `execute.py` runs it.
Edits, such as colour and warps, wait behind the pass and go into the same work, unless they resize or mix rows.

Read `add`, `_fill`, `_close` and `column` first. Nothing here touches a pixel.
"""

import copy
import enum
from dataclasses import replace

import numpy as np

from gpuloader.core import gather
from gpuloader.core.column import BFLOAT16, Column, field_of, same_shapes, sizes_of
from gpuloader.core.edits import Edits
from gpuloader.core.errors import refuse
from gpuloader.core.passes import OUT_H, OUT_W, Border, Filter, Pass
from gpuloader.core.settings import settings
from gpuloader.core.spec import MOST_COLOUR_CHANNELS, UNKNOWN, Role, Spec, are_squares
from gpuloader.engine import geometry, plan, values
from gpuloader.engine.edits import Edit, Mix, Paste, Warp
from gpuloader.engine.primitives import Flip, Frame, Merge, Patches, Primitive, Resample, Store, Values, per_row

_UINT8 = np.dtype(np.uint8)
_MOST_EDITED_ELEMENTS = 2**31 - 1
_NO_BORDER = Border.CONSTANT, (0,)


class _Slot(enum.IntEnum):
    """What a pass has room for."""

    DECODE = enum.auto()
    WINDOW = enum.auto()  # crops and flips
    RESAMPLE = enum.auto()
    PAD = enum.auto()
    VALUES = enum.auto()
    AXES = enum.auto()
    PATCHES = enum.auto()


# A primitive starts a new pass if the current one has filled any of these slots.
_BLOCKED_BY: dict[_Slot, set[_Slot]] = {
    _Slot.WINDOW: {_Slot.PATCHES},
    _Slot.RESAMPLE: {_Slot.RESAMPLE, _Slot.PAD, _Slot.VALUES, _Slot.PATCHES},
    _Slot.PAD: {_Slot.PAD, _Slot.VALUES, _Slot.PATCHES},
    _Slot.VALUES: set(),
    _Slot.AXES: set(),
    _Slot.PATCHES: {_Slot.PATCHES},
}


class Draft:
    """Ops read the attributes and properties, which describe the rows as they will be.

    `annotations` are the columns that follow this one, by name: an image's boxes, points and masks, or the boxes'
    fields. They go with it through `branch` and `take`, and `engine/annotations.py` moves them.
    """

    def __init__(self, source: Column, spec: Spec = UNKNOWN, annotations: "dict[str, Draft] | None" = None) -> None:
        self.axes = spec.axes_of(source)
        self.annotations = annotations or {}
        self.left_behind: tuple[str, ...] = ()  # annotations that cannot follow, so the pixels must stay in place
        self._spec = spec
        self.begin(source)

    def doubting(self) -> "Draft":
        """Itself, for a column that can be declared: rows such as (103, 9, 9) may as well have their channels first."""
        if self.axes == "HWC" and self.axes_are_guessed:
            self._doubt(are_squares(self._source))
        return self

    def _doubt(self, doubted: bool) -> None:
        if doubted != self._spec.doubted:
            self._spec = replace(self._spec, doubted=doubted)

    def holding(self, source: Column, spec: Spec | None = None) -> "Draft":
        """The draft that goes on with other values for these rows."""
        other = Draft(source, spec or self.spec, self.annotations)
        other.left_behind = self.left_behind
        return other

    def hold(self, source: Column, spec: Spec) -> None:
        """`holding`, in place: whatever this draft is an annotation of keeps it."""
        self.axes, self._spec = spec.axes_of(source), spec
        self.begin(source)

    def decoding(self, encoded: Column, orientations: np.ndarray, op: str) -> "Draft":
        """The upright RGB images of a column whose headers are set. Nothing is decoded until a pass needs it."""
        assert encoded.headers is not None
        stored = per_row(len(encoded), encoded.headers["height"], encoded.headers["width"], orientations)
        images = self.holding(encoded)
        images.axes, images._geometry, images._filled = "HWC", geometry.of_files(stored), {_Slot.DECODE}
        images._ops = (op,)
        return images

    def begin(self, source: Column) -> None:
        """Start a new pass, on these rows."""
        self.dtype = source.dtype
        self._source, self._source_axes = source, self.axes
        self._filled: set[_Slot] = set()
        self._geometry: np.ndarray | None = None
        self._filter = Filter.NONE
        self._padding = geometry.UNPADDED
        self._border: tuple[Border, tuple[int, ...]] = _NO_BORDER
        self._values: values.Chain = ()
        self._grid = (1, 1)
        self._edits: tuple[Edits, ...] = ()  # run in place on what the pass writes
        self._edited: np.ndarray | None = None  # the dimensions of those images
        self._ops: tuple[str, ...] = ()
        self._edit_ops: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self._source)

    @property
    def spec(self) -> Spec:
        axes = self.axes or None  # a file has none yet
        return self._spec if axes == self._spec.axes or self.dtype == object else replace(self._spec, axes=axes)

    @property
    def axes_are_guessed(self) -> bool:
        return self._spec.axes is None or self.axes_are_in_doubt

    @property
    def axes_are_in_doubt(self) -> bool:
        return self._spec.doubted and self.axes == "HWC"

    @property
    def role(self) -> Role:
        return self._spec.role

    @property
    def is_mask(self) -> bool:
        return self._spec.role is Role.MASK

    @property
    def heights(self) -> np.ndarray:
        return self._extent("H", OUT_H, self._grid[0])

    @property
    def widths(self) -> np.ndarray:
        return self._extent("W", OUT_W, self._grid[1])

    @property
    def channels(self) -> np.ndarray:
        if _Slot.DECODE in self._filled:
            return field_of(same_shapes(len(self), [3]), 0)
        return _axis(self._source.shapes, self._source_axes, "C")

    @property
    def may_be_empty(self) -> bool:
        """False once the rows are known to hold pixels, so that a chain checks them only once."""
        return self._edited is None and self._filled.isdisjoint((_Slot.DECODE, _Slot.WINDOW, _Slot.RESAMPLE))

    @property
    def white(self) -> int:
        """The greatest level, 255 or 1, or 0 if that is not known."""
        return 255 if self.dtype == _UINT8 else self._spec.white

    @property
    def rank(self) -> int:
        return self._leading_rank + (_Slot.PATCHES in self._filled) + len(self.axes)

    @property
    def shapes(self) -> np.ndarray:
        source = self._source
        if self._geometry is None:
            return source.shapes
        alike = (_Slot.DECODE in self._filled or source.shapes.strides[0] == 0) and geometry.is_uniform(self._geometry)
        extents = {"H": self.heights, "W": self.widths, "C": self.channels}
        axes = [source.shapes[:, axis] for axis in range(self._leading_rank)]
        if _Slot.PATCHES in self._filled:
            axes.append(np.full(len(self), self._grid[0] * self._grid[1]))
        axes += [extents[name] for name in self.axes]
        if alike and len(self):
            return same_shapes(len(self), [axis[0] for axis in axes])
        return per_row(len(self), *axes)

    def shape_of(self, row: int) -> tuple[int, ...]:
        return tuple(self.shapes[row].tolist())

    @property
    def _leading_rank(self) -> int:
        return 0 if _Slot.DECODE in self._filled else self._source.rank - len(self._source_axes)

    def _extent(self, name: str, field: int, patches: int) -> np.ndarray:
        if self._geometry is None:
            return _axis(self._source.shapes, self.axes, name)
        return field_of(self._geometry, field) if patches == 1 else self._geometry[:, field] // patches

    def refuse_all(self, op: str, reason: str) -> None:
        shapes, dtype = self.shapes, "bfloat16" if self.dtype == BFLOAT16 else self.dtype
        every = np.ones(len(self), bool)
        refuse(op, every, lambda row: f"got {dtype} of shape {tuple(shapes[row].tolist())}, but {reason}")

    def mask_fill(self, op: str) -> tuple[int]:
        """What pads a mask. Wrapped round to fit the dtype, it would be another class."""
        fill = self._spec.fill
        if fill and self.dtype.kind in "biu" and values.fill_pixel((fill,), 1, self.dtype).item() != fill:
            self.refuse_all(op, f"that cannot hold the mask's fill, {fill}. Map TypeCast on the mask first.")
        return (fill,)

    def read_as(self, axes: str) -> None:
        """Take the last axes to be these, moving no value."""
        self._doubt(False)
        if axes != self.axes:
            if self._geometry is not None or self._edits or values.is_per_channel(self._values):
                self._close()
            self.axes = self._source_axes = axes
            self._edited = None

    def branch(self) -> "Draft":
        """A second view of these rows. Decoding and resampling are planned first, so that views share them."""
        if self._edits or self._filled & {_Slot.DECODE, _Slot.RESAMPLE}:
            self._close()
        other = self._copy({name: each.branch() for name, each in self.annotations.items()})
        other._geometry = None if self._geometry is None else self._geometry.copy()
        return other

    def take(self, rows: np.ndarray) -> "Draft":
        """Some of the rows, with their pass still open."""
        if self._edits:
            self._close()
        other = self._copy({name: each.take(rows) for name, each in self.annotations.items()})
        other._source, other._edited = self._source.take(rows), None
        other._geometry = None if self._geometry is None else self._geometry[rows]
        return other

    def _copy(self, annotations: "dict[str, Draft]") -> "Draft":
        other = copy.copy(self)
        other._filled, other.annotations = set(self._filled), annotations
        return other

    def sources(self) -> list[Column]:
        """What the open passes of this column and of its annotations read."""
        return [self._source, *(source for each in self.annotations.values() for source in each.sources())]

    def keep_objects(self, counts: np.ndarray, objects: Column) -> None:
        """Leave `counts` entries on each row's first axis: `objects`, which are flat rows of `sources()[0]`."""
        shapes = self._source.shapes.copy()
        shapes[:, 0] = counts
        if self.is_mask:
            self._source = plan.regrouped(objects, shapes)
        else:
            self._source = Column.packed(gather.packed_copy(objects).host, shapes)

    def column(self) -> Column:
        """The rows. Where there is work to do, they are unwritten until an executor runs it."""
        self._close()
        return self._source

    def add(self, primitive: Primitive, op: str) -> None:
        """Lower one primitive that the op of this name asks for."""
        if isinstance(primitive, Edit):
            return self._edit(primitive, op)
        if self._edits:
            self._close()
        self._edited = None
        match primitive:
            case Frame():
                self._frame(primitive, op)
            case Flip():
                geometry.flip(self._fill(_Slot.WINDOW), primitive.axis, primitive.chosen)
            case Resample():
                if geometry.resample(self._fill(_Slot.RESAMPLE), primitive.sizes):
                    at_centres = self.is_mask and primitive.filter != Filter.NEAREST
                    self._filter = Filter.NEAREST_CENTRED if at_centres else primitive.filter
            case Values():
                if self.axes and self.white:
                    is_image = primitive.steps and not self.is_mask  # only an image's levels get rescaled
                    role = Role.IMAGE if is_image else self.role
                    self._spec = replace(self._spec, role=role, white=values.white_after(primitive, self.white))
                if not values.continues(self._values, primitive, self._source.dtype):
                    self._close()
                self._filled.add(_Slot.VALUES)
                self._values += (primitive,)
                self.dtype = primitive.dtype
            case Store():
                self._fill(_Slot.AXES)
                self.axes = primitive.axes
            case Patches():
                self._fill(_Slot.PATCHES)
                self._grid, self._spec = primitive.grid, replace(self._spec, per="patch")
            case Merge():
                return self._merge(primitive.grid, op)
        if self._ops[-1:] != (op,):
            self._ops += (op,)

    def _fill(self, slot: _Slot, harmless: tuple[_Slot, ...] = ()) -> np.ndarray:
        """Take a slot, in a new pass if need be. Returns that pass's geometry."""
        if (self._filled & _BLOCKED_BY[slot]).difference(harmless):
            self._close()
        self._filled.add(slot)
        if self._geometry is None:
            shapes, axes = self._source.shapes, self._source_axes
            dimensions = per_row(len(self), *(_axis(shapes, axes, name) for name in "HWC"))
            self._geometry = geometry.of_pixels(dimensions, axes == "CHW")
        return self._geometry

    def _frame(self, frame: Frame, op: str) -> None:
        placed = self._fill(_Slot.WINDOW)
        if geometry.reaches_outside(placed, frame.boxes):
            border = frame.border, frame.fill if frame.border == Border.CONSTANT else (0,)
            border = (Border.CONSTANT, self.mask_fill(op)) if self.is_mask else border
            placed = self._fill(_Slot.PAD, self._harmless_to_padding(*border))
            self._border = border
        self._padding = geometry.frame(placed, frame.boxes, self._border[0] == Border.CONSTANT)
        if self._padding == geometry.UNPADDED:
            self._filled.discard(_Slot.PAD)
            self._border = _NO_BORDER

    def _harmless_to_padding(self, border: Border, fill: tuple[int, ...]) -> tuple[_Slot, ...]:
        if border != Border.CONSTANT:
            return (_Slot.VALUES,)
        if self._values and not values.keeps_fill(self._values, fill, self._source.dtype):
            return ()
        extends = self._padding == geometry.PADDED and self._border == (border, fill)
        return (_Slot.VALUES, _Slot.PAD) if extends else (_Slot.VALUES,)

    def _edit(self, edit: Edit, op: str) -> None:
        if isinstance(edit, Warp) and self.is_mask:
            edit = replace(edit, filter=Filter.NEAREST, fill=self.mask_fill(op))
        dimensions = self._editable(edit, op)
        if not (len(self) if edit.chosen is None else np.count_nonzero(edit.chosen)):
            return
        packed, sizes = edit.pack(dimensions, self.axes == "CHW", self.dtype), getattr(edit, "sizes", None)
        if sizes is None and not isinstance(edit, Paste | Mix):
            self._edits += (packed,)
            self._edit_ops += (op,) * (self._edit_ops[-1:] != (op,))
            return
        source = self.column()
        shapes = source.shapes
        if sizes is not None:
            _refuse_huge(op, sizes[:, 0], sizes[:, 1])
            _refuse_many(op, sizes[:, 0] * sizes[:, 1] * dimensions[:, 2])
            shapes, axis = shapes.copy(), self.axes.index("H") - len(self.axes)
            shapes[:, axis], shapes[:, axis + 1] = sizes.T
        self.begin(plan.Rewriting(packed, inputs=(source,), shapes=shapes, dtype=self.dtype, ops=(op,)).column())

    def _editable(self, edit: Edit, op: str) -> np.ndarray:
        """Each row's height, width and channels, once it is certain that the edit can take them."""
        if self._edited is None:
            heights, widths, channels = self.heights, self.widths, self.channels
            _refuse_many(op, heights * widths * channels)
            self._edited = per_row(len(self), heights, widths, channels)
            self._channel_counts = set(channels.tolist())
        if edit.dtypes is not None and self.dtype not in edit.dtypes:
            advice = "Put it before Normalize, Rescale and ToTensor, or put TypeCast first."
            self.refuse_all(op, f"it needs {' or '.join(edit.dtypes)} pixels. {advice}")
        if (counts := edit.channels) is not None and self.axes == "CHW":
            self.refuse_all(op, "it needs channels last. Put it before HWC2CHW or ToTensor.")
        if counts is not None and not self._channel_counts.issubset(counts):
            wanted, channels = " to ".join(map(str, sorted({counts[0], counts[-1]}))), self.channels
            refuse(
                op,
                (channels < counts[0]) | (channels > counts[-1]),
                lambda row: (
                    f"it needs {wanted} channels, last, but shape {self.shape_of(row)} has "
                    f"{channels[row]}. Convert the image to RGB first."
                ),
            )
        return self._edited

    def _merge(self, grid: tuple[int, int], op: str) -> None:
        """Seen as an image with one patch in each line, a row of patches is put in order by cutting it in h columns."""
        source, (down, across) = self.column(), grid
        heights, shapes = source.shapes[:, 1], source.shapes[:, 1:].copy()
        lines = geometry.of_pixels(per_row(len(source), across, shapes.prod(axis=1), 1), False)
        shapes[:, :2] *= grid
        fused = [(Pass(lines, 1, grid=(1, h)), np.flatnonzero(heights == h)) for h in np.unique(heights).tolist()]
        frames = np.full(len(source), down)
        self._spec = replace(self._spec, per="")
        self.begin(plan.Passes([*fused], frames, inputs=(source,), shapes=shapes, dtype=self.dtype, ops=(op,)).column())

    def _close(self) -> None:
        """Put the open pass, and the edits after it, into the plan."""
        if not self._filled and not self._edits:
            return
        if self._filled & {_Slot.RESAMPLE, _Slot.PAD}:
            _refuse_huge(self._ops[-1] if self._ops else "map", self.heights, self.widths)
        common: dict = {"inputs": (self._source,), "shapes": self.shapes, "dtype": self.dtype, "ops": self._ops}
        work: plan.Work
        if not self._filled:
            work = plan.Copying(**common)
        elif _Slot.DECODE in self._filled:
            work = plan.Decoding(self._pass(3), **common)
        elif self._geometry is not None or values.is_per_channel(self._values):
            work = plan.Passes(*self._on_images(), **common)
            work.inputs = (_as_far_as_read(self._source, work.fused[0][0]),)
        elif self.axes:
            work = plan.Passes(self._on_elements(), **common)
        else:
            work = plan.OnNumbers(self._on_elements(), chain=self._values, **common)
        work.edits, work.edit_ops = self._edits, self._edit_ops
        self.begin(work.column())

    def _on_elements(self) -> list[tuple[Pass, np.ndarray | None]]:
        """Values alone, alike for all channels: any rows will do, seen as one-channel images."""
        shapes = self._source.shapes
        shapes = shapes[:1] if shapes.strides[0] == 0 else shapes
        sizes = sizes_of(shapes)
        widths = shapes[:, -1] if shapes.shape[1] else sizes
        if shapes.shape[1] > 1:
            widths = np.where(widths > MOST_COLOUR_CHANNELS, widths, widths * shapes[:, -2])
        table = geometry.of_pixels(per_row(len(shapes), sizes // np.maximum(widths, 1), widths, 1), False)
        self._geometry = table if len(table) == len(self) else same_shapes(len(self), table[0])
        return [(self._pass(1), None if sizes.all() else np.flatnonzero(self._source.sizes))]

    def _on_images(self) -> tuple[list[tuple[Pass, np.ndarray | None]], np.ndarray | None]:
        self._fill(_Slot.VALUES)
        source, channels = self._source, self.channels
        frames = source.shapes[:, : self._leading_rank].prod(axis=1) if self._leading_rank else None
        if len(self) and (source.shapes.strides[0] == 0 or (channels == channels[0]).all()):
            return [(self._pass(int(channels[0])), None)], frames
        counts = np.unique(channels).tolist()
        return [(self._pass(count), np.flatnonzero(channels == count)) for count in counts], frames

    def _pass(self, channels: int) -> Pass:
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
            self.axes == "CHW" and channels > 1,
            self._grid,
        )


def _as_far_as_read(source: Column, fused: Pass) -> Column:
    """A collage that is still to be made is made only where this pass reads it."""
    work: object = source.data
    if not isinstance(work, plan.Collage) or work.written is not None or source.shapes is not work.shapes:
        return source
    pixel = len(work.fill)
    return replace(work, windows=geometry.windows_read(fused, int(work.shapes[0, 1]) * pixel, pixel)).column()


def _refuse_huge(op: str, heights: np.ndarray, widths: np.ndarray) -> None:
    limit = settings.max_image_pixels
    advice = f"over the limit of {limit} pixels. Make it smaller, or raise config's max_image_pixels."
    refuse(op, heights * widths > limit, lambda row: f"the image would grow to {heights[row]}x{widths[row]}, {advice}")


def _refuse_many(op: str, elements: np.ndarray) -> None:
    advice = f"is over the limit of {_MOST_EDITED_ELEMENTS}. Make it smaller."
    refuse(op, elements > _MOST_EDITED_ELEMENTS, lambda row: f"an image of {elements[row]} values {advice}")


def _axis(shapes: np.ndarray, axes: str, name: str) -> np.ndarray:
    """Each row's extent along a named axis; 1 where there is no such axis."""
    if name not in axes:
        return np.ones(len(shapes), np.int64)
    return field_of(shapes, axes.index(name) - len(axes))
