"""Turning image files into pixels."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from gpuloader.backends.cpu.decode import decode_whole
from gpuloader.core import checks
from gpuloader.core.column import Column
from gpuloader.core.errors import refuse
from gpuloader.core.random import Draws
from gpuloader.engine import annotations, attaching, files
from gpuloader.engine.chain import Context, lower, with_annotations
from gpuloader.engine.draft import Draft
from gpuloader.engine.execute import Executor
from gpuloader.engine.geometry import TURNS
from gpuloader.ops import arguments
from gpuloader.ops.base import Op
from gpuloader.ops.conversion import ToPIL

_UNDOING = np.array([0, 1, 2, 3, 4, 5, 8, 7, 6])  # by EXIF orientation


@dataclass(frozen=True)
class Decode(Op):
    """Decode the bytes of an image file to upright RGB uint8 of shape (H, W, 3).

    Only the pixels that later ops keep are decoded. `mode="grey"` gives one uint8 channel, `"uint16"` keeps 16-bit
    samples, and `"unchanged"` gives every channel in the file's dtype; these decode on the host. A transparent image
    is laid on `background`, an RGB colour, or else loses its alpha. A mask keeps its stored values or palette indices.
    `to_pil` adds a `ToPIL`.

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
    background: Any = None

    decodes = takes_objects = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.one_of(self.name, "mode", self.mode, ("rgb", "grey", "uint16", "unchanged"))
        if self.background is not None:
            if self.mode == "unchanged":
                raise ValueError('Decode: mode="unchanged" keeps the alpha channel, so it takes no background.')
            levels = arguments.integers(self.name, "background", self.background, (1, 3), 0, 255)
            self.settle(background=levels * (3 // len(levels)))

    def taking(self, as_pil: bool) -> tuple[Op, bool]:
        return self, self.to_pil

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        decoded = self.decode(columns, context.executor, self.name)
        return lower([(0, ToPIL())], decoded, draws, context) if self.to_pil else decoded

    def decode(self, columns: list[Draft], executor: Executor, owner: str) -> list[Draft]:
        """The decoded columns; errors name `owner`."""
        encoded = {
            index: files.with_headers(column.column(), executor, owner)
            for index, column in enumerate(columns)
            if not column.is_mask
        }
        headers = next((column.headers for column in encoded.values()), None)
        if 1 < len(encoded) < len(columns) and self.apply_exif_orientation:
            turns = np.array([column.headers["orientation"] for column in encoded.values()])  # type: ignore[index]
            advice = "so which one a mask follows matters. Decode each image, with its masks, in a map of its own."
            refuse(owner, (turns != turns[0]).any(axis=0), lambda row: f"the images' EXIF turns differ, {advice}")
        decoded = [
            self._image(column, encoded[index], executor, owner)
            if index in encoded
            else self._mask(column, headers, executor, owner)
            for index, column in enumerate(columns)
        ]
        for each in with_annotations(decoded) if len(decoded) > 1 or decoded[0].annotations else ():
            if each.spec.upright:  # it no longer says anything, and must not keep datasets from being joined
                each.hold(each.column(), replace(each.spec, upright=False))
        return decoded

    def _orientations(self, headers: np.ndarray) -> np.ndarray:
        return headers["orientation"] if self.apply_exif_orientation else np.ones(len(headers), np.int64)

    def _image(self, column: Draft, encoded: Column, executor: Executor, owner: str) -> Draft:
        headers = encoded.headers
        assert headers is not None
        orientations = self._orientations(headers)
        if self.mode == "rgb" and (self.background is None or headers["baseline"].all()):
            images = column.decoding(encoded, orientations, owner)
        else:
            pixels = _on_host(encoded, self.mode, self.background, executor, owner)
            executor.workspace.decoded["host"] += len(pixels)
            images = column.holding(files.upright(pixels, orientations), replace(column.spec, axes="HWC"))
        if images.left_behind and (orientations != 1).any():
            annotations.check_none_left_behind(images, f"{owner}, in turning a photo upright,")
        if images.annotations:
            images.annotations = {
                name: self._annotation(name, each, images, headers, executor, owner)
                for name, each in images.annotations.items()
            }
        return images

    def _annotation(
        self, name: str, draft: Draft, images: Draft, headers: np.ndarray, executor: Executor, owner: str
    ) -> Draft:
        """The annotation, on the decoded image."""
        masks = {
            field: self._annotation(field, each, images, headers, executor, owner)
            for field, each in draft.annotations.items()
            if each.is_mask
        }
        if draft.is_mask:
            draft = self._mask(draft, headers, executor, owner)
            sized = draft  # masks of 8 and 16 bits lie together as objects, which have no sides
            if draft.dtype == object:
                sized = Draft(replace(draft.column(), shapes=attaching.shapes_of(draft.column())), draft.spec)
            annotations.check_mask_size(name, sized, images.heights, images.widths, owner)
        elif (headers["orientation"] != 1).any() and draft.spec.upright != self.apply_exif_orientation:
            after = annotations.sizes_of(images)
            before = np.where(TURNS[headers["orientation"], :1], after[:, ::-1], after)
            forward = files.turn_matrices(headers["orientation"], headers["height"], headers["width"])
            forward = np.linalg.inv(forward) if draft.spec.upright else forward
            draft = annotations.moved(draft, forward, before, after, turning=True)
        draft.annotations = draft.annotations | masks
        return draft

    def _turns(self, mask: Draft, headers: np.ndarray) -> np.ndarray:
        """The orientation that lays each mask on its decoded image."""
        if mask.spec.upright == self.apply_exif_orientation:
            return np.ones(len(headers), np.int64)
        return _UNDOING[headers["orientation"]] if mask.spec.upright else headers["orientation"]

    def _mask(self, column: Draft, image_headers: np.ndarray | None, executor: Executor, owner: str) -> Draft:
        """A mask, from files or already pixels, turned as its image is."""
        if column.axes:
            if image_headers is None or (self._turns(column, image_headers) == 1).all():
                return column
            pixels, headers, spec = executor.on_host(column.column()).rows(), image_headers, column.spec
        else:
            encoded = files.with_headers(column.column(), executor, owner)
            assert encoded.headers is not None
            pixels, spec = _on_host(encoded, "mask", None, executor, owner), replace(column.spec, axes="HWC")
            headers = encoded.headers if image_headers is None else image_headers
        orientations, stacked = self._turns(column, headers), column.spec.per == "object"
        pixels = [np.moveaxis(masks, 0, -1) for masks in pixels] if stacked else pixels
        heights, widths = np.array([mask.shape[:2] for mask in pixels]).T
        fits_only_upright = (heights == headers["width"]) & (widths == headers["height"]) & (heights != widths)
        turned_already = fits_only_upright & (TURNS[orientations, 0] == 1) & (not column.spec.upright)
        turned = files.upright(pixels, np.where(turned_already, 1, orientations))
        return column.holding(
            Column.from_rows([np.moveaxis(each, -1, 0) for each in turned.rows()]) if stacked else turned, spec
        )


def _on_host(encoded: Column, mode: str, background: Any, executor: Executor, owner: str) -> list[np.ndarray]:
    """Now, since only the pixels tell the dtype and channels."""
    executor.note(f"{owner} on the host")
    with executor.decoding():
        return decode_whole(executor.workspace.to_host(encoded), mode, background)
