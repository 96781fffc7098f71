"""Turning image files into pixels."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from gpuloader.core import checks
from gpuloader.core.random import Draws
from gpuloader.engine import files
from gpuloader.engine.chain import Context
from gpuloader.engine.geometry import TURNS
from gpuloader.engine.lazy import LazyColumn
from gpuloader.engine.primitives import Slot
from gpuloader.ops.base import Op


@dataclass(frozen=True)
class Decode(Op):
    """Decode JPEG, PNG, WebP, GIF, BMP or TIFF bytes to upright RGB uint8 of shape (H, W, 3).

    Only the pixels that later ops keep are decoded. `mode="grey"` gives one uint8 channel and `mode="uint16"`
    keeps 16-bit samples; both decode on the host. A mask keeps its stored values, palette indices included.

    >>> import io, PIL.Image
    >>> file = io.BytesIO()
    >>> PIL.Image.new("RGB", (2, 1), "red").save(file, "PNG")
    >>> Decode()(file.getvalue()).tolist()
    [[[255, 0, 0], [255, 0, 0]]]
    """

    to_pil: bool = False
    _: KW_ONLY
    apply_exif_orientation: bool = True
    mode: str = "rgb"

    slots = (Slot.DECODE,)
    takes_objects = True

    def __post_init__(self) -> None:
        checks.flag(self.name, "apply_exif_orientation", self.apply_exif_orientation)
        checks.one_of(self.name, "mode", self.mode, ("rgb", "grey", "uint16"))
        if checks.flag(self.name, "to_pil", self.to_pil):
            raise ValueError(
                "Decode: to_pil=True is not offered, because every op takes arrays. Drop it, and put "
                "PIL.Image.fromarray before any function of yours that needs a PIL image."
            )

    def apply(self, columns: list[LazyColumn], draws: Draws, context: Context) -> list[LazyColumn]:
        return self.decode(columns, self.name)

    def decode(self, columns: list[LazyColumn], owner: str) -> list[LazyColumn]:
        """The decoded columns; errors name `owner`."""
        decoded, first_headers = {}, None
        for index, column in enumerate(columns):
            if not column.is_mask:
                decoded[index], headers = self._image(column, owner)
                first_headers = headers if first_headers is None else first_headers
        return [
            self._mask(column, first_headers, owner) if column.is_mask else decoded[index]
            for index, column in enumerate(columns)
        ]

    def _orientations(self, headers: np.ndarray) -> np.ndarray:
        return headers["orientation"] if self.apply_exif_orientation else np.ones(len(headers), np.int64)

    def _image(self, column: LazyColumn, owner: str) -> tuple[LazyColumn, np.ndarray]:
        workspace, encoded = column.workspace, files.with_headers(column, owner)
        assert encoded.headers is not None
        orientations = self._orientations(encoded.headers)
        if self.mode == "rgb":
            return LazyColumn.of_files(encoded, orientations, workspace), encoded.headers
        pixels = files.decode_on_host(workspace.to_host(encoded), self.mode)
        workspace.decoded["host"] += len(pixels)
        return LazyColumn(files.upright(pixels, orientations), workspace), encoded.headers

    def _mask(self, column: LazyColumn, image_headers: np.ndarray | None, owner: str) -> LazyColumn:
        """A mask, from files or already pixels, turned as its image is."""
        workspace = column.workspace
        if column.layout:
            if image_headers is None or (self._orientations(image_headers) == 1).all():
                return column
            pixels, headers = workspace.to_host(column.column(temporary=True)).rows(), image_headers
        else:
            encoded = files.with_headers(column, owner)
            assert encoded.headers is not None
            pixels = files.decode_on_host(workspace.to_host(encoded), "mask")
            headers = encoded.headers if image_headers is None else image_headers
        orientations = self._orientations(headers)
        heights, widths = np.array([mask.shape[:2] for mask in pixels]).T
        fits_only_upright = (heights == headers["width"]) & (widths == headers["height"]) & (heights != widths)
        turned_already = fits_only_upright & (TURNS[orientations, 0] == 1)
        return LazyColumn(files.upright(pixels, np.where(turned_already, 1, orientations)), workspace, is_mask=True)
