"""PASCAL VOC's folders: JPEGImages, Annotations with an XML file for each, SegmentationClass, and ImageSets' lists."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from gpuloader.core import checks
from gpuloader.core.errors import DataError
from gpuloader.core.progress import progress
from gpuloader.core.spec import Role, Spec
from gpuloader.sources import decrypting, labels, lines
from gpuloader.sources.annotated.pairs import by_stem, paired_index
from gpuloader.sources.annotated.source import CLASS, FIELD, IMAGE, STEM, AnnotatedSource, MaskFileSource
from gpuloader.sources.annotated.table import Fault, Table, check_box, numbers, whole
from gpuloader.sources.base import digest
from gpuloader.sources.listing import list_folder, list_images
from gpuloader.storage import index_cache, paths
from gpuloader.storage.index_cache import Index

_OWNER = "VOCDataset"
LISTS = {"Segmentation": "ImageSets/Segmentation", "Detection": "ImageSets/Main"}
_VOID = 255  # marks the pixels that no loss counts
_CLASS_MARK = re.compile(r"\s+(-1|0|1)$")  # in the lists for one class, such as cat_train.txt


def open_voc(
    dataset_dir: paths.Path,
    task: str,
    usage: str,
    class_indexing: Mapping[str, int] | None,
    extra_metadata: bool,
    upright: bool,
    decrypt: decrypting.Decrypt,
) -> AnnotatedSource:
    checks.one_of(_OWNER, "task", task, LISTS)
    checks.flag(_OWNER, "upright", upright)
    root, chosen = paths.folder(_OWNER, "dataset_dir", dataset_dir), labels.checked(_OWNER, class_indexing)
    if chosen and task == "Segmentation":
        raise ValueError(f"{_OWNER}: class_indexing is for task='Detection'. A mask holds its own class numbers.")
    if chosen and min(chosen.values()) < 0:
        raise ValueError(f"{_OWNER}: labels are uint32, so class_indexing must have none below 0.")
    extra = (STEM,) * checks.flag(_OWNER, "extra_metadata", extra_metadata)
    folder = paths.folder(_OWNER, "the folder", os.path.join(root, "JPEGImages"))
    listed, files = _listed(root, task, usage), by_stem(list_images(folder).names())
    images = [
        (stem, f"{stem}.jpg" if f"{stem}.jpg" in files.get(stem, [f"{stem}.jpg"]) else files[stem][0])
        for stem in listed
    ]
    if task == "Detection":
        return VocSource(root, usage, images, chosen, extra, upright, decrypt)
    masks = paths.folder(_OWNER, "the folder", os.path.join(root, "SegmentationClass"))
    index = paired_index(folder, masks, images, by_stem(list_images(masks).names()))
    return MaskFileSource(_OWNER, folder, masks, index, (IMAGE, "target", *extra), _VOID, decrypt)


def _listed(root: str, task: str, usage: str) -> list[str]:
    path = paths.file(_OWNER, f"the list for task={task!r} and usage={usage!r},", f"{root}/{LISTS[task]}/{usage}.txt")
    listed = [stem for line in lines.read_lines(_OWNER, path) if (stem := line.strip())]
    if not listed:
        raise DataError(f"{_OWNER}: {paths.printable(path)} is empty. List an image's name on each line.")
    is_marked = all(map(_CLASS_MARK.search, listed))
    return [_CLASS_MARK.sub("", line) for line in listed] if is_marked else listed


class VocSource(AnnotatedSource):
    """Classes are numbered over all the XML files, so that every usage agrees on them."""

    def __init__(
        self,
        root: str,
        usage: str,
        images: Sequence[tuple[str, str]],
        chosen: dict[str, int] | None,
        extra: Sequence[str],
        upright: bool,
        decrypt: decrypting.Decrypt,
    ) -> None:
        self._place, self._usage = paths.printable(root), usage
        folder = self._folder = paths.folder(_OWNER, "the folder", os.path.join(root, "Annotations"))
        files = {name[:-4]: f"{folder}/{name}" for name in list_folder(folder, (".xml",), None, loose=True).names()}
        files = {stem: file for stem, file in files.items() if os.path.exists(file)}
        stamp = digest(index_cache.file_stamp(files.values()), list(files), images)
        location = json.dumps([os.path.realpath(root), usage, chosen])
        index = index_cache.cached_index("voc-2", location, stamp, lambda: _build(root, images, files, chosen))
        boxes = Spec(Role.BOXES, per="object", format="xywh", upright=upright)
        annotations = {"bbox": boxes, "label": CLASS, "difficult": FIELD, "truncate": FIELD}
        columns = (IMAGE, *annotations, *extra)
        super().__init__(_OWNER, f"{root}/JPEGImages", index, columns, annotations, upright=upright, decrypt=decrypt)
        self.class_indexing = labels.number(_OWNER, root, self.notes["classes"], chosen)

    def __repr__(self) -> str:
        return f"{self._usage} list of VOC {self._place}"

    def _stated_in(self, row: int) -> str:
        return paths.printable(f"{self._folder}/{self._names[row].rpartition('.')[0]}.xml")


class _Parsed(NamedTuple):
    sides: tuple[int, int] = (0, 0)
    objects: Sequence[tuple[str, dict[str, list[float]]]] = ()  # each one's class and values
    fault: tuple[str, object] | None = None  # its place, and what is wrong


def _parse(file: str) -> _Parsed:
    place, objects, fault = paths.printable(file), [], None
    try:
        root = ElementTree.parse(file).getroot()
        if root.tag != "annotation":
            raise Fault(f"it holds <{root.tag}> in the place of <annotation>")
        height, width = (whole(side, root.findtext(f"size/{side}", "").strip() or 0) for side in ("height", "width"))
    except (ElementTree.ParseError, ValueError, LookupError, Fault) as error:
        return _Parsed(fault=(place, error if isinstance(error, Fault) else f"it is not XML in UTF-8 ({error})"))
    for number, element in enumerate(root.iter("object")):
        name, values = element.findtext("name", "").strip(), {}
        try:
            values = _values(element, name, height, width)
        except Fault as error:
            fault = fault or (f"object {number} ({name}) of {place}", error)
        objects.append((name, values))
    return _Parsed((height, width), objects, fault)


def _values(element: ElementTree.Element, name: str, height: int, width: int) -> dict[str, list[float]]:
    if not name:
        raise Fault("it has no <name>")
    corners = numbers("bndbox", [element.findtext(f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")], 4)
    check_box(corners, "xmin, ymin, xmax, ymax", corners, height, width)
    values = {"bbox": [*corners[:2], corners[2] - corners[0], corners[3] - corners[1]]}
    for column, tag in (("difficult", "difficult"), ("truncate", "truncated")):
        text = element.findtext(tag, "").strip().lower()
        values[column] = [whole(tag, {"": 0, "unspecified": 0, "false": 0, "true": 1}.get(text, text))]
    return values


def _build(root: str, images: Sequence[tuple[str, str]], files: dict[str, str], chosen: dict[str, int] | None) -> Index:
    parsed = {}
    with progress("Reading annotations", len(files)) as bar:
        for stem, file in files.items():
            parsed[stem] = _parse(file)
            bar.update(1)
    classes = sorted({name for each in parsed.values() for name, _ in each.objects} - {""}, key=paths.as_bytes)
    if chosen is None:
        labels.refuse_near_twins(_OWNER, paths.printable(root), classes)
    numbering = chosen or {name: label for label, name in enumerate(classes)}
    table = Table({"bbox": (np.float32, (4,))} | dict.fromkeys(("label", "difficult", "truncate"), (np.uint32, (1,))))
    for stem, image in images:
        found = parsed.get(stem) or _Parsed(fault=(paths.printable(f"{root}/Annotations/{stem}.xml"), "it is missing"))
        objects = [values | {"label": [numbering[name]]} for name, values in found.objects if name in numbering]
        if found.fault:
            table.add_fault(table.add_image(image), *found.fault)
        elif objects or not found.objects:
            row = table.add_image(image, *found.sides)
            for values in objects:
                table.add_object(row, values)
    index = table.index(f"{root}/JPEGImages", classes=classes)
    if not len(index["names"]):
        raise DataError(
            f"{_OWNER}: no image has a class that class_indexing names. The classes are {paths.some(classes)}."
        )
    return index
