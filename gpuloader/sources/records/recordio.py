"""MXNet's `.rec` files. Rows follow the lines of the `.idx` file of the same stem, or the file's order without one."""

import warnings
from collections.abc import Callable

import numpy as np

from gpuloader.core import gather
from gpuloader.core.column import Column, Staging
from gpuloader.core.errors import DataError
from gpuloader.formats import recordio
from gpuloader.sources.base import each_row, refuse_damaged
from gpuloader.sources.records.indexed import RecordSource, bounds_of, joined, saved_index
from gpuloader.storage import scanning
from gpuloader.storage.index_cache import Index
from gpuloader.storage.spans import CHANGED, Files

SUFFIXES = (".rec",)
_LARGEST_EXACT_LABEL = 1 << 24


def _indexed(kind: str, files: Files, select: Callable[[str, np.ndarray], Index]) -> Index:
    """`select` gets a file's name and its records in row order, with their keys as ids."""
    listings = files.companions(".idx")

    def place(window: scanning.Window[np.ndarray]) -> np.ndarray:
        window.found["start"] += window.start
        return window.found

    def build() -> Index:
        parts, unlisted = [], np.zeros(len(files), np.int64)
        for file, found in enumerate(scanning.scan_all(files, recordio.scan, place)):
            records = np.concatenate(found)
            found.clear()
            if file in listings:
                records, unlisted[file] = _as_listed(records, listings[file], files.names[file])
            parts.append(select(files.names[file], records))
            if file not in listings:
                parts[-1]["keys"] = np.arange(len(parts[-1]["keys"])) + sum(len(part["keys"]) for part in parts[:-1])
        index = joined(parts)
        return index | {"first_rows": bounds_of([len(part["starts"]) for part in parts]), "unlisted": unlisted}

    index = saved_index(kind, files, build, *listings.values())
    for file in np.flatnonzero(index["unlisted"])[:1].tolist():
        warnings.warn(
            f"{listings[file]!r} leaves out {index['unlisted'][file]:,} of the records in {files.names[file]}, "
            "so they are not read. Remove the .idx file to read them all.",
            stacklevel=1,
        )
    return index


def _as_listed(records: np.ndarray, listing: Files, name: str) -> tuple[np.ndarray, int]:
    """The records that an `.idx` file lists, and how many it leaves out."""
    way_out = "Restore it, or remove it: the records can be found without it."
    text = listing.read(0, 0, listing.sizes[0]).tobytes().rstrip()
    if not text and len(records):
        raise DataError(f"{listing!r} is empty, but {name} is not. {way_out}")
    try:
        lines = np.loadtxt(text.splitlines(), np.int64, comments=None, ndmin=2) if text else np.empty((0, 2), int)
        keys, offsets = lines.T
    except ValueError as error:
        raise DataError(f"{listing!r} must hold a key and an offset on each line ({error}). {way_out}") from None
    places = records["start"].searchsorted(offsets)
    if (wrong := (places == len(records)) | (np.append(records["start"], 0)[places] != offsets)).any():
        raise DataError(
            f"{listing!r} puts key {keys[wrong][0]} at byte {offsets[wrong][0]:,} of {name}, where no record starts. "
            f"Either that file is cut short or the .idx file is wrong. {way_out}"
        )
    listed = records[places]
    listed["id"] = keys
    return listed, int((np.bincount(places, minlength=len(records)) == 0).sum())


def _spans(name: str, records: np.ndarray) -> Index:
    return {"starts": records["start"].copy(), "sizes": records["size"].copy(), "keys": records["id"].copy()}


def _images(name: str, records: np.ndarray) -> Index:
    payloads = records["length"] - recordio.IMAGE_HEADER_BYTES - 4 * records["label_count"].astype(np.int64)
    if len(records) and (payloads < 0).mean() > 0.5:
        raise DataError(f"The records of {name} have no image header. Read their bytes with RecordFileDataset.")
    labels, is_vector = records["label"].view(np.float32), records["label_count"] > 0
    # InsightFace: key 0 is no image, but says where the images' keys end and those of the identities start.
    # That label is a float32, so keys are rounded like it.
    keys, is_range = records["id"].astype(np.float32), (payloads == 0) & (records["label_count"] == 2)
    images_end = labels[is_range & (keys == 0)].max(initial=0)
    if images_end >= 2 and images_end == np.floor(images_end) and (keys[payloads > 0] <= images_end).all():
        is_image = ~(is_range & ((keys == 0) | (keys >= images_end)))
        records, labels, is_vector = records[is_image], labels[is_image], np.zeros(is_image.sum(), bool)
        payloads = payloads[is_image]
    return _spans(name, records) | {"labels": labels.copy(), "is_vector": is_vector & (payloads >= 0)}


class _RecordIO(RecordSource):
    format_name = "RecordIO"

    def __init__(self, files: Files, index: Index, shuffle_window_mb: float | None) -> None:
        self._keys = index.pop("keys")  # no part of the fingerprint
        super().__init__(files, index, shuffle_window_mb)

    def names(self, indices: np.ndarray) -> list[str]:
        return super().names(self._keys[indices])

    def _read_records(self, indices: np.ndarray, staging: Staging) -> tuple[Column, np.ndarray]:
        """The records' bytes, and the first word of each."""
        data, offsets, sizes = self._read_rows(indices, staging)
        lengths, first_words = recordio.unpack(data, offsets, sizes)
        refuse_damaged(each_row(lengths < 0, CHANGED))
        return Column(data, offsets + recordio.PART_HEADER_BYTES, lengths[:, None]), first_words


class RecordFileSource(_RecordIO):
    """Each record's bytes."""

    columns = ("data",)

    def __init__(self, files: Files, shuffle_window_mb: float | None = None) -> None:
        super().__init__(files, _indexed("recordio-2", files, _spans), shuffle_window_mb)

    def read(self, indices: np.ndarray, staging: Staging) -> dict[str, Column]:
        return {"data": self._read_records(indices, staging)[0]}


class ImageRecordSource(_RecordIO):
    """Encoded images with float32 labels, each a scalar or a vector as stored.

    An InsightFace file gives only its images, each with its identity as a scalar.
    """

    columns = ("image", "label")

    def __init__(self, files: Files, shuffle_window_mb: float | None = None) -> None:
        super().__init__(files, _indexed("recordio-images-2", files, _images), shuffle_window_mb)
        labels, self._has_vectors = self._index["labels"], bool(self._index["is_vector"].any())
        if self._has_vectors or not (np.isfinite(labels).all() and (labels == np.floor(labels)).all()):
            return
        if np.abs(labels).max() <= _LARGEST_EXACT_LABEL:
            self.label_columns = ("label",)
        else:
            warnings.warn(
                f"{files!r} has labels above {_LARGEST_EXACT_LABEL:,}. RecordIO stores labels as float32, "
                "so neighbouring class numbers of that size were merged when the file was written.",
                stacklevel=1,
            )

    def read(self, indices: np.ndarray, staging: Staging) -> dict[str, Column]:
        records, label_counts = self._read_records(indices, staging)
        header_bytes = recordio.IMAGE_HEADER_BYTES + 4 * label_counts
        sizes = records.shapes - header_bytes[:, None]
        refuse_damaged(each_row(sizes[:, 0] < 0, "the record is shorter than its image header. Write the file again."))
        images = Column(records.data, records.offsets + header_bytes, sizes)
        return {"image": images, "label": self._labels(indices, records, label_counts)}

    def _labels(self, indices: np.ndarray, records: Column, counts: np.ndarray) -> Column:
        scalars = Column.from_array(self._index["labels"][indices])
        if not self._has_vectors:
            return scalars
        stored = Column(records.data, records.offsets + recordio.IMAGE_HEADER_BYTES, 4 * counts[:, None])
        vectors = Column.packed(gather.packed_copy(stored).host.view(np.float32), counts[:, None])
        is_vector = self._index["is_vector"][indices]
        if is_vector.all():
            return vectors
        return Column.from_rows([(vectors if wide else scalars).row(row) for row, wide in enumerate(is_vector)])

    def read_column(self, name: str) -> Column | None:
        return Column.from_array(self._index["labels"]) if name == "label" and not self._has_vectors else None
