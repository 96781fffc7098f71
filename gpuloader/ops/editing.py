"""What the augmentations share: they give each row edits, which run together after the column's last pass."""

from collections.abc import Sequence

import numpy as np

from gpuloader.core.edits import EDIT, MOST_MEASURED_CHANNELS, Edits, Kind
from gpuloader.core.random import Draws
from gpuloader.engine.chain import Context
from gpuloader.engine.lazy import LazyColumn
from gpuloader.native import jit
from gpuloader.ops.base import Op

RGB, MEASURABLE = (3,), range(1, MOST_MEASURED_CHANNELS + 1)  # counts of channels
BLENDABLE = ("uint8", "uint16", "float32")
_MOST_ELEMENTS = 2**31 - 1
_MOST_COLOUR_CHANNELS = 4


def copies(records: np.ndarray, count: int = 1) -> np.ndarray:
    """All the records, `count` times over. NumPy would copy them field by field."""
    return np.frombuffer(bytearray(records.tobytes()) * count, EDIT)


class EditOp(Op):
    """Subclasses define `lower`. Those that keep each row's shape give only `Edits`, so any rows can be left out."""

    skips_rows = True
    dtypes: tuple[str, ...] | None = ("uint8", "float32")  # None for all
    channel_counts: Sequence[int] | None = None
    channels_first: bool = False  # it takes CHW images too

    def apply(self, columns: list[LazyColumn], draws: Draws, context: Context) -> list[LazyColumn]:
        for column, primitive in self.lowered(columns, draws, context):
            if context.active is not None:
                assert isinstance(primitive, Edits)
                primitive.records["kind"] *= context.active[primitive.records["row"]]
            column.add(primitive)
        return columns

    def image_sizes(self, images: LazyColumn) -> tuple[np.ndarray, np.ndarray]:
        if self.channels_first and images.layout == "CHW":
            self.refuse_empty(images)
            return images.heights, images.widths
        return super().image_sizes(images)

    def read_layout(self, images: LazyColumn, is_hwc: bool, setting: str) -> None:
        """Take the images to have the layout that `setting` states, unless they plainly have the other."""
        wanted = "HWC" if is_hwc else "CHW"
        if images.layout not in ("HWC", "CHW"):
            return
        shapes = images.shapes
        stated, other = (shapes[:, -1], shapes[:, -3]) if is_hwc else (shapes[:, -3], shapes[:, -1])
        self.refuse(
            (stated > _MOST_COLOUR_CHANNELS) & ((other == 1) | (other == 3)) | (is_hwc and images.layout == "CHW"),
            lambda row: (
                f"shape {tuple(shapes[row].tolist())} has its channels {'first' if is_hwc else 'last'}, but "
                f"{setting} means {wanted}. Change that, or move the op to the other side of HWC2CHW or ToTensor."
            ),
        )
        images.read_as(wanted)

    def records(self, images: LazyColumn, kinds: Kind | np.ndarray) -> np.ndarray:
        """A record for each row of images that this op can take. A mask is only moved, so it may have any dtype."""
        heights, widths = self.image_sizes(images)
        channels = images.channels
        if not images.is_mask:
            self._check_pixels(images, channels)
        self.refuse_huge(heights * widths * channels)
        records = np.frombuffer(bytearray(len(images) * EDIT.itemsize), EDIT)
        records["kind"] = kinds
        _describe_images(records, heights, widths, channels, images.layout == "CHW")
        return records

    def refuse_huge(self, elements: np.ndarray) -> None:
        self.refuse(
            elements > _MOST_ELEMENTS,
            lambda row: f"an image of {elements[row]} values is over the limit of {_MOST_ELEMENTS}. Make it smaller.",
        )

    def _check_pixels(self, images: LazyColumn, channels: np.ndarray) -> None:
        if self.dtypes is not None and images.dtype not in self.dtypes:
            advice = "Put it before Normalize, Rescale and ToTensor, or put TypeCast first."
            self.refuse_all(images, f"it needs {' or '.join(self.dtypes)} pixels. {advice}")
        if (counts := self.channel_counts) is not None:
            wanted = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
            self.refuse(
                (channels < counts[0]) | (channels > counts[-1]),
                lambda row: (
                    f"it needs {wanted} channels, last, but shape {tuple(images.shapes[row].tolist())} has "
                    f"{channels[row]}. Convert the image to RGB first."
                ),
            )


# np.zeros and np.arange would each give up the GIL.
@jit()
def _describe_images(
    records: np.ndarray, heights: np.ndarray, widths: np.ndarray, channels: np.ndarray, planar: bool
) -> None:
    for row in range(len(records)):
        edit = records[row]
        edit.row, edit.height, edit.width = row, heights[row], widths[row]
        edit.out_height, edit.out_width = heights[row], widths[row]
        edit.planes, edit.channels = (channels[row], 1) if planar else (1, channels[row])
