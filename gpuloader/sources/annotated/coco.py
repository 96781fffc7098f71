"""COCO's JSON files: "images", "categories", and "annotations" that name one of each."""

import contextlib
import itertools
import json
import os
import re
import warnings
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.column import Column
from gpuloader.core.errors import DataError
from gpuloader.core.progress import progress
from gpuloader.core.spec import Role, Spec
from gpuloader.formats import regions
from gpuloader.sources import decrypting, labels
from gpuloader.sources.annotated import source
from gpuloader.sources.annotated.source import CLASS, FIELD, IMAGE, OBJECT_MASKS, STEM, AnnotatedSource
from gpuloader.sources.annotated.table import Fault, Table, check_box, numbers, whole
from gpuloader.sources.base import digest
from gpuloader.storage import index_cache, paths
from gpuloader.storage.files import Names, pack_names
from gpuloader.storage.index_cache import Index, notes_in

_OWNER = "CocoDataset"
TASKS = {
    "Detection": ("bbox", "category_id", "iscrowd"),
    "Stuff": ("segmentation", "iscrowd"),
    "Panoptic": ("bbox", "category_id", "iscrowd", "area"),
    "Keypoint": ("keypoints", "num_keypoints"),
    "Captioning": ("captions",),
}
_OF_ANY_OBJECT = ("bbox", "category_id", "label", "iscrowd", "area")
_OF_INSTANCES = (*_OF_ANY_OBJECT, "segmentation", "outlines", "keypoints", "num_keypoints")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


class CocoSource(AnnotatedSource):
    """A row for each of the file's images, in its order."""

    def __init__(
        self,
        dataset_dir: paths.Path,
        annotation_file: paths.Path,
        task: str = "Detection",
        columns_list: Sequence[str] | None = None,
        extra_metadata: bool = False,
        upright: bool = False,
        decrypt: decrypting.Decrypt = None,
    ) -> None:
        checks.one_of(_OWNER, "task", task, TASKS)
        checks.flag(_OWNER, "upright", upright)
        offered = {"Panoptic": _OF_ANY_OBJECT, "Captioning": TASKS["Captioning"]}.get(task, _OF_INSTANCES)
        columns = source.chosen_columns(_OWNER, columns_list, (IMAGE, *TASKS[task]), (IMAGE, *offered, "image_id"))
        columns += (STEM,) * checks.flag(_OWNER, "extra_metadata", extra_metadata)
        root, path = (
            paths.folder(_OWNER, "dataset_dir", dataset_dir),
            paths.file(_OWNER, "annotation_file", annotation_file),
        )
        self._place, wanted = paths.printable(path), sorted(set(columns).intersection(offered))
        location = json.dumps([os.path.realpath(path), os.path.realpath(root), task, wanted])
        index = index_cache.cached_index(
            "coco-2", location, index_cache.file_stamp([path]), lambda: _Reader(path, task, wanted).index(root)
        )
        notes = notes_in(index)
        order = notes["flip_order"] and tuple(notes["flip_order"])
        annotations = {
            "bbox": Spec(Role.BOXES, per="object", format="xywh", upright=upright),
            "segmentation": replace(OBJECT_MASKS, upright=upright),
            "outlines": Spec(Role.OUTLINES, per="object", upright=upright),
            "keypoints": Spec(Role.POINTS, per="object", flip_order=order, upright=upright),
            **dict.fromkeys(("category_id", "label"), CLASS),
            **dict.fromkeys(("iscrowd", "area", "num_keypoints"), FIELD),
        }
        super().__init__(_OWNER, root, index, columns, annotations, upright=upright, decrypt=decrypt)
        self.class_indexing = notes["classes"]
        if "label" in columns and "category_id" not in columns:
            self.class_indexing = {name: label for label, name in enumerate(notes["classes"])}
        self._texts = {name: Names.of(index[name]) for name in ("captions", "text ids") if name in index}
        for warning in notes["warnings"]:
            warnings.warn(f"{_OWNER}: in {self._place}, {warning}", stacklevel=1)

    def __repr__(self) -> str:
        return f"COCO file {self._place}"

    def fingerprint(self) -> str:
        return super().fingerprint() + digest(*(texts.data for texts in self._texts.values()))[:8]

    def _stated_in(self, row: int) -> str:
        return self._place

    def _column(self, name: str, indices: np.ndarray) -> Column:
        if name == "image_id":
            if "ids" in self._index:
                return Column.from_array(self._index["ids"][indices])
            return Column.from_objects(self._texts["text ids"].take(indices))
        if name != "captions":
            return super()._column(name, indices)
        objects, counts = self._objects(indices)
        stored = self._texts["captions"].take(self._index["field caption"][objects])
        captions = [os.fsencode(caption).decode() for caption in stored]  # UTF-8 in any locale
        return source.per_object(np.array(captions, str)[:, None], counts)


def _key(identity: Any) -> Any:
    """Tools write one id as 7, 7.0 and "7"."""
    if isinstance(identity, str):
        return int(identity) if re.fullmatch(r"0|[1-9][0-9]{0,17}", identity) else identity
    return identity if isinstance(identity, int | float) else repr(identity)


def _flip_order(names: Sequence[str]) -> tuple[int, ...] | None:
    """Each point's twin on the other side, as far as the names tell."""
    words = [
        tuple(re.findall(r"[a-z]+|\d+", re.sub(r"(?<=.)(?=[A-Z][a-z])", " ", str(name)).lower())) for name in names
    ]
    twins = [tuple(_OTHER_SIDE.get(word, word) for word in each) for each in words]
    if twins == words or len(set(words)) < len(words):
        return None
    return tuple(words.index(twin) if twin in words else place for place, twin in enumerate(twins))


class _Reader:
    def __init__(self, path: str, task: str, wanted: Sequence[str]) -> None:
        self._place, self._task, self._wanted = paths.printable(path), task, frozenset(wanted)
        self._needs_regions = not self._wanted.isdisjoint(("segmentation", "outlines"))
        self._needs_points = not self._wanted.isdisjoint(("keypoints", "num_keypoints"))
        self._warnings: list[str] = []
        self._captions: list[str] = []
        with open(path, "rb") as file, progress(f"Reading {self._place}", None, "entries") as self._bar:
            try:
                self._data = json.load(file, object_hook=self._shrunk)
            except (ValueError, RecursionError) as error:
                raise DataError(
                    f"{_OWNER}: {self._place} is not JSON ({error!s:.200}). Unpack it, or fetch it again if it is cut."
                ) from None
        if not isinstance(self._data, dict) or not self._entries("images"):
            raise DataError(
                f'{_OWNER}: {self._place} has no list of "images", so it is no COCO annotation file. A list of a '
                "model's results is not one."
            )
        self._annotations, self._categories = self._entries("annotations"), self._entries("categories")
        self._check_task()
        self._read_categories()
        self._points = self._count_points()

    def _shrunk(self, entry: dict[str, Any]) -> dict[str, Any]:
        """Most of a file is coordinates, which would take gigabytes as Python's floats."""
        self._bar.update(1)
        if "category_id" in entry:
            if not self._needs_regions:
                entry.pop("segmentation", None)
            with contextlib.suppress(TypeError, OverflowError):  # left for `numbers` to convert or to name
                if isinstance(entry.get("segmentation"), list):
                    entry["segmentation"] = [array("d", polygon) for polygon in entry["segmentation"]]
                if "keypoints" in entry:
                    entry["keypoints"] = array("d", entry["keypoints"])
        return entry

    def _entries(self, name: str) -> list[dict[str, Any]]:
        entries = self._data.get(name) or []
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise DataError(f'{_OWNER}: "{name}" in {self._place} must be a list of objects, not {entries!r:.80}.')
        return entries

    def _check_task(self) -> None:
        marks = {"segments_info": "Panoptic", "category_id": "Detection", "caption": "Captioning"}
        found = next((task for entry in self._annotations for mark, task in marks.items() if mark in entry), None)
        if found not in (None, self._task if self._task in marks.values() else "Detection"):
            raise DataError(f"{_OWNER}: {self._place} is not for task={self._task!r}. Pass task={found!r}.")

    def _read_categories(self) -> None:
        try:
            named = {whole("id", each.get("id")): str(each.get("name") or each["id"]) for each in self._categories}
        except Fault as fault:
            raise DataError(f"{_OWNER}: a category of {self._place} is wrong: {fault}.") from None
        if len(named) < len(self._categories):
            raise DataError(f"{_OWNER}: two categories of {self._place} have the same id. Give each its own.")
        self._classes = labels.told_apart(named)
        self._labels = {id: label for label, id in enumerate(self._classes.values())}

    def _count_points(self) -> int:
        """The most that a category names, or else that most objects have."""
        if not self._needs_points:
            return 0
        self._named_points = {int(float(each["id"])): each.get("keypoints") or [] for each in self._categories}
        lengths = Counter(
            len(each["keypoints"]) // 3 for each in self._annotations if isinstance(each.get("keypoints"), array | list)
        )
        del lengths[0]
        if self._annotations and not lengths:
            raise DataError(
                f"{_OWNER}: no object of {self._place} has keypoints. COCO's are in person_keypoints_*.json."
            )
        return max(map(len, self._named_points.values()), default=0) or max(lengths, key=lengths.__getitem__, default=1)

    def _flip_order(self) -> tuple[int, ...] | None:
        orders = {
            (_flip_order(names) or tuple(range(len(names)))) + tuple(range(len(names), self._points))
            for names in (self._named_points.values() if "keypoints" in self._wanted else ())
            if names
        }
        if len(orders) > 1:
            self._warnings.append("the categories' keypoints differ in left and right, so a flip swaps none of them.")
        return orders.pop() if len(orders) == 1 and orders != {tuple(range(self._points))} else None

    def index(self, root: str) -> Index:
        fields: dict[str, tuple[type, tuple[int, ...]]] = {
            "bbox": (np.float32, (4,)),
            "label": (np.int32, ()),
            "area": (np.uint32 if self._task == "Panoptic" else np.float32, (1,)),
            "keypoints": (np.float32, (self._points, 3)),
            **dict.fromkeys(("category_id", "iscrowd", "num_keypoints"), (np.uint32, (1,))),
        }
        fields = {name: fields[name] for name in sorted(self._wanted.intersection(fields))}
        self._table = Table({"caption": (np.int64, ())} if "captions" in self._wanted else fields)
        rows = self._add_images()
        self._add_annotations(rows)
        index = self._table.index(root, classes=self._classes, flip_order=self._flip_order(), warnings=self._warnings)
        if all(isinstance(id, int) and abs(id) < 1 << 63 for id in rows):
            index["ids"] = np.array(list(rows), np.int64)
        else:
            index["text ids"] = pack_names(map(str, rows))
        return index | ({"captions": pack_names(self._captions)} if "captions" in self._wanted else {})

    def _add_images(self) -> dict[Any, int]:
        """Returns each id's row."""
        rows: dict[Any, int] = {}
        for number, image in enumerate(self._entries("images")):
            try:
                # LVIS has only addresses, which end in COCO's folder and file.
                name = image.get("file_name") or "/".join(str(image.get("coco_url", "")).split("/")[-2:])
                if not isinstance(name, str) or not name or "\0" in name or "id" not in image:
                    raise Fault("it needs an id and a file_name")
                if _key(image["id"]) in rows:
                    raise Fault(f"its id {image['id']!r} is another image's too")
                sides = (whole(side, image.get(side) or 0) for side in ("height", "width"))
                rows[_key(image["id"])] = self._table.add_image(name.replace("\\", "/"), *sides)
            except Fault as fault:
                raise DataError(f"{_OWNER}: image {number} of {self._place}, {image!r:.200}: {fault}.") from None
        return rows

    def _add_annotations(self, rows: dict[Any, int]) -> None:
        strays = []
        with progress("Indexing", len(self._annotations), "objects") as bar:
            for number, entry in enumerate(self._annotations):
                bar.update(1)
                if (row := rows.get(_key(entry.get("image_id")))) is None:
                    strays.append(f"{entry.get('image_id')!r:.40}")
                    continue
                try:
                    self._add_annotation(row, entry)
                except Fault as fault:
                    which = f"with the id {entry['id']!r:.40}" if "id" in entry else f"number {number}"
                    self._table.add_fault(row, f"the annotation {which} of {self._place}", fault)
        about = (
            f'{len(strays):,} annotations have an image_id that "images" lacks ({paths.some(dict.fromkeys(strays))})'
        )
        if strays and len(strays) == len(self._annotations):
            raise DataError(f"{_OWNER}: in {self._place}, all {about}. Make the ids agree.")
        if strays:
            self._warnings.append(f"{about}, and are left out.")

    def _add_annotation(self, row: int, entry: dict[str, Any]) -> None:
        if self._task == "Captioning":
            if not isinstance(entry.get("caption"), str) or re.search("[\0\ud800-\udfff]", entry["caption"]):
                raise Fault(f"its caption must be text, not {entry.get('caption')!r:.80}")
            self._table.add_object(row, {"caption": [len(self._captions)]})
            self._captions.append(os.fsdecode(entry["caption"].encode()))
            return
        segments = entry.get("segments_info") if self._task == "Panoptic" else [entry]
        if not isinstance(segments, list) or not all(isinstance(segment, dict) for segment in segments):
            raise Fault("its segments_info must be a list of objects")
        for segment in segments:
            self._table.add_object(row, self._values(row, segment), *self._region(row, segment))

    def _values(self, row: int, entry: dict[str, Any]) -> dict[str, Any]:
        category = whole("category_id", entry.get("category_id"))
        if category not in self._labels:
            raise Fault(f"its category_id {category} is not among the file's {len(self._labels)} categories")
        crowd = whole("iscrowd", entry.get("iscrowd") or 0)
        values: dict[str, Any] = {"category_id": [category], "label": [self._labels[category]], "iscrowd": [crowd]}
        if "bbox" in self._wanted:
            x, y, width, height = values["bbox"] = numbers("bbox", entry.get("bbox"), 4)
            check_box(values["bbox"], "x, y, width, height", (x, y, x + width, y + height), *self._table.sides(row))
        if "area" in self._wanted:
            values["area"] = numbers("area", [entry.get("area")], 1)
        if self._needs_points:
            count = len(self._named_points[category]) or self._points
            points = numbers("keypoints", entry.get("keypoints") or [0] * 3 * count, 3 * count)
            values["keypoints"] = [*points, *[0] * 3 * (self._points - count)]
            values["num_keypoints"] = [whole("num_keypoints", entry.get("num_keypoints", sum(map(bool, points[2::3]))))]
        return values

    def _region(self, row: int, entry: dict[str, Any]) -> tuple[list["array[float]"], np.ndarray | None]:
        if not self._needs_regions:
            return [], None
        region = entry.get("segmentation") or []
        if isinstance(region, dict):
            return [], self._runs(row, region) if "segmentation" in self._wanted else None
        if not isinstance(region, list):
            raise Fault(f"its segmentation must be polygons or run lengths, not {region!r:.80}")
        listed = [region] if region and isinstance(region[0], int | float) else region  # some tools nest no lists
        polygons = [polygon for each in listed if (polygon := numbers("outline", each))]
        if len(polygons) > 2 and all(len(polygon) == 2 for polygon in polygons):  # and some list each corner
            polygons = [array("d", itertools.chain.from_iterable(polygons))]
        if not polygons and "segmentation" in self._wanted:
            raise Fault("it has no segmentation to make a mask of")
        return polygons, None

    def _runs(self, row: int, region: dict[str, Any]) -> np.ndarray:
        counts, sides = region.get("counts"), self._table.sides(row)
        if isinstance(counts, str):
            runs = regions.unpack_runs(np.frombuffer(paths.as_bytes(counts), np.uint8))
        else:
            runs = np.frombuffer(numbers("run lengths", counts))
        if not all(sides) or tuple(numbers("segmentation's size", region.get("size"), 2)) != sides:
            raise Fault(f"its segmentation has the size {region.get('size')!r:.40}, but its image {list(sides)}")
        if runs.sum(dtype=float) != sides[0] * sides[1] or runs.min() < 0 or (runs % 1).any():
            raise Fault(f"its run lengths do not add up to the {sides[0]} x {sides[1]} pixels of its image")
        return runs
