"""What the annotated formats share: image files, each with its objects or its mask, read from an index's arrays.

A fault of one sample makes it a damaged row, so that `verify` lists them all and a loader may skip them. They are
known from the start, so they are also announced then.
"""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gpuloader.core import checks
from gpuloader.core.column import Column, Staging, runs, same_shapes
from gpuloader.core.errors import BadRows, DataError
from gpuloader.core.settings import settings
from gpuloader.core.spec import Role, Spec
from gpuloader.formats import regions
from gpuloader.formats.framing import over_limit
from gpuloader.formats.image import read_headers
from gpuloader.sources import decrypting
from gpuloader.sources.base import IndexedSource, checksum, each_row, refuse_damaged
from gpuloader.storage import paths
from gpuloader.storage.files import FileList, Names, fault
from gpuloader.storage.index_cache import Index, notes_in

IMAGE, STEM = "image", "_meta-filename"
FIELD, CLASS = Spec(per="object"), Spec(Role.LABEL, per="object")
OBJECT_MASKS = Spec(Role.MASK, "HW", per="object")

_FIRST_TRANSPOSING = 5  # of EXIF's orientations


def chosen_columns(owner: str, columns_list: Any, usual: Sequence[str], offered: Sequence[str]) -> tuple[str, ...]:
    if columns_list is None:
        return tuple(usual)
    names = checks.names(owner, "columns_list", columns_list)
    if unknown := [name for name in names if name not in offered]:
        raise ValueError(f"{owner}: columns_list names {unknown[0]!r}, but the columns are {list(offered)}.")
    return names


class AnnotatedSource(IndexedSource):
    """Rows of an index that `Table` made. `annotations` has the spec of each column that follows the image."""

    def __init__(
        self,
        owner: str,
        root: str,
        index: Index,
        columns: Sequence[str],
        annotations: Mapping[str, Spec],
        *,
        upright: bool = False,
        decrypt: decrypting.Decrypt = None,
    ) -> None:
        self.columns, self._index, self._upright = tuple(columns), index, upright
        self._annotations = {name: spec for name, spec in annotations.items() if name in columns}
        self._normalized = any(spec.normalized for spec in annotations.values())
        self.notes = notes_in(index)
        self._faults = {int(row): reason for row, reason in self.notes.pop("faults").items()}
        self._names = Names(index["names"], index["name_bounds"])
        self._files = FileList.under(root, self._names, index["file_sizes"])
        self._images, self.runs_user_code = decrypting.reader(owner, self._files, decrypt), decrypt is not None
        self._announce_faults(owner)
        if (boxes := index.get("field bbox")) is not None and boxes.max(initial=0) <= 1 and (boxes % 1).any():
            raise DataError(
                f"{owner}: no box of the {self!r} is larger than a pixel, so they must be shares of the image's sides. "
                "This format has pixels: multiply them by each image's width and height."
            )

    def __len__(self) -> int:
        return len(self._names)

    @property
    def specs(self) -> Mapping[str, Spec]:
        return self._annotations

    @property
    def owners(self) -> Mapping[str, str]:
        if IMAGE not in self.columns:
            return {}
        boxes = next((name for name, spec in self._annotations.items() if spec.role is Role.BOXES), IMAGE)
        return {name: IMAGE if name == boxes else boxes for name in self._annotations}

    def fingerprint(self) -> str:
        names = [
            name for name in sorted(self._index) if name in ("names", "first_objects") or name.startswith("field ")
        ]
        parts = (self._index[name].ravel() for name in names)
        return f"annotated:{len(self)}:{checksum(repr(self.columns).encode(), *parts)}"

    def describe(self, index: int) -> str:
        return paths.printable(self._files.path(index))

    def names(self, indices: np.ndarray) -> list[str]:
        return self._names.take(indices)

    def only(self, names: Sequence[str]) -> Self:
        return self._with_columns(names)

    def read(self, indices: np.ndarray, staging: Staging) -> dict[str, Column]:
        if self._faults:
            refuse_damaged({at: self._faults[row] for at, row in enumerate(indices.tolist()) if row in self._faults})
        masks = [name for name in self.columns if name in self._annotations and self.specs[name].role is Role.MASK]
        found = {}
        if masks or IMAGE in self.columns:
            images = self._images.read(indices, staging)
            headers = read_headers(images)
            self._check_sides(indices, headers)
            found = {IMAGE: replace(images, headers=headers)}
            found |= {name: self._masks(indices, headers, staging) for name in masks}
        return {name: found[name] if name in found else self._column(name, indices) for name in self.columns}

    def _announce_faults(self, owner: str) -> None:
        bad = sorted({*self._faults, *self._files.missing().tolist()})
        if not bad:
            return
        first = " ".join(
            f"{self.describe(row)}: {self._faults.get(row) or fault(self._files.path(row))}" for row in bad[:3]
        )
        count = f"{owner}: {len(bad):,} of the {len(self):,} samples of the {self!r} are bad"
        if 2 * len(bad) > len(self):
            raise DataError(f"{count}, so check the paths and the format. {first}")
        warnings.warn(
            f'{count}, and will raise when read, unless the Loader has on_error="skip". `gpuloader verify` lists them '
            f"all. {first}",
            stacklevel=1,
        )

    def _check_sides(self, indices: np.ndarray, headers: np.ndarray) -> None:
        stated, found = self._index["sides"][indices], sides_of(headers, self._upright)
        reasons = {}
        for row in np.flatnonzero((stated != found).any(axis=1) & stated.all(axis=1)).tolist():
            way_out = "If it was resized, scale its annotations and their size too"
            if headers["orientation"][row] >= _FIRST_TRANSPOSING and (stated[row] == found[row, ::-1]).all():
                way_out = f"Its EXIF data turn it: pass upright={not self._upright} if all annotations are made so"
            reasons[row] = (
                f"the image is {found[row, 1]} wide and {found[row, 0]} high, but {self._stated_in(indices[row])} "
                f"says {stated[row, 1]} and {stated[row, 0]}. {way_out}."
            )
        refuse_damaged(reasons)

    def _stated_in(self, row: int) -> str:
        """The file that gives this image's size."""
        return repr(self)

    def _objects(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of these rows' objects, and how many each row has."""
        firsts = self._index["first_objects"][indices]
        counts = self._index["first_objects"][indices + 1] - firsts
        return runs(firsts, counts), counts

    def _column(self, name: str, indices: np.ndarray) -> Column:
        """One that needs no file."""
        if name == STEM:
            return Column.from_objects([os.path.splitext(file)[0] for file in self.names(indices)])
        objects, counts = self._objects(indices)
        if self._annotations[name].role is not Role.OUTLINES:
            return per_object(self._index[f"field {name}"][objects], counts)
        outlines = np.full((len(objects), regions.OUTLINE_CORNERS, 2), np.nan, np.float32)
        regions.fill_outlines(outlines, *self._polygons(objects))
        return per_object(outlines, counts)

    def _polygons(self, objects: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._index["spans"][objects], self._index["polygon_bounds"], self._index["corners"]

    def _masks(self, indices: np.ndarray, headers: np.ndarray, staging: Staging) -> Column:
        """Like a mask's file, they lie on the photo as it is stored."""
        (objects, counts), sides = self._objects(indices), sides_of(headers, self._upright)
        sizes = counts * sides.prod(axis=1)
        refuse_damaged(each_row(sizes > settings.max_record_bytes, f"with a mask for each object, {over_limit()}."))
        masks = Column.packed(np.zeros(sizes.sum(), np.uint8), np.column_stack([counts, sides]))
        each_side = sides.repeat(counts, axis=0)
        regions.fill_masks(masks.host, each_side, self._normalized, *self._polygons(objects), self._index["runs"])
        return masks


def per_object(values: np.ndarray, counts: np.ndarray) -> Column:
    """Rows that have `counts` of these objects' values in turn."""
    return Column.packed(values.ravel(), np.column_stack([counts, same_shapes(len(counts), values.shape[1:])]))


def sides_of(headers: np.ndarray, upright: bool) -> np.ndarray:
    """Each image's (height, width)."""
    stored = np.column_stack([headers["height"], headers["width"]]).astype(np.int64)
    return (
        np.where(headers["orientation"][:, None] >= _FIRST_TRANSPOSING, stored[:, ::-1], stored) if upright else stored
    )


class MaskFileSource(AnnotatedSource):
    """Each image has one file of class ids, given as its bytes. The index's "masks" are their paths from a folder."""

    def __init__(
        self,
        owner: str,
        images: str,
        masks: str,
        index: Index,
        columns: Sequence[str],
        fill: int,
        decrypt: decrypting.Decrypt = None,
    ) -> None:
        self._place = paths.printable(images)
        self._mask_files = FileList.under(masks, Names.of(index["masks"]), index["mask_sizes"])
        self._mask_reader = decrypting.reader(owner, self._mask_files, decrypt)
        super().__init__(owner, images, index, columns, {columns[1]: Spec(Role.MASK, fill=fill)}, decrypt=decrypt)

    def __repr__(self) -> str:
        return f"images {self._place} with masks"

    def _masks(self, indices: np.ndarray, headers: np.ndarray, staging: Staging) -> Column:
        def about(row: int, reason: str) -> str:
            return f"its mask {paths.printable(self._mask_files.path(indices[row]))}: {reason}"

        try:
            masks = self._mask_reader.read(indices, staging)
            own = read_headers(masks)
        except BadRows as bad:
            raise BadRows({row: about(row, reason) for row, reason in bad.reasons.items()}, bad.damaged) from None
        found, stored = sides_of(own, False), sides_of(headers, False)
        wrong = np.flatnonzero((found != stored).any(axis=1) & (found != sides_of(headers, True)).any(axis=1))
        reason = "it is {1} wide and {0} high, but the image is {3} and {2}. Resize one of them."
        refuse_damaged({row: about(row, reason.format(*found[row], *stored[row])) for row in wrong.tolist()})
        return replace(masks, headers=own)
