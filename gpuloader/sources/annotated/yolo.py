"""YOLO's layout: a YAML file names the classes and each split's images, and each image has a text file of objects.

The labels of `.../images/x/1.jpg` are `.../labels/x/1.txt`. A line is a class and then, as shares of the upright
image's sides: a box's centre and sides; those and key points; or the corners of an outline.
"""

import contextlib
import glob
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuloader.core.errors import DataError
from gpuloader.core.progress import progress
from gpuloader.core.spec import Role, Spec
from gpuloader.sources import labels, lines
from gpuloader.sources.annotated import source
from gpuloader.sources.annotated.source import CLASS, IMAGE, OBJECT_MASKS, AnnotatedSource
from gpuloader.sources.annotated.table import Fault, Table, check_box, numbers, whole
from gpuloader.sources.base import digest
from gpuloader.sources.listing import list_images
from gpuloader.storage import index_cache, paths, splits
from gpuloader.storage.index_cache import Index

_OWNER = "YoloDataset"
_USUAL = (IMAGE, "boxes", "labels")
_SETTINGS = ("path", "names", "nc", "kpt_shape", "kpt_names", "flip_idx", "download", "channels", "roboflow")
_MARGIN = 0.5  # how far beyond the image a share may reach before it is taken for pixels or percent
_MOST_CLASSES = 1 << 20


class _Settings(NamedTuple):
    places: list[str]  # folders of images, and text files that list images
    root: str
    classes: list[str]
    points: tuple[int, int] | None  # how many an object has, and the values of each
    flip_order: tuple[int, ...] | None


class YoloSource(AnnotatedSource):
    """An image without a label file has no objects."""

    def __init__(self, data_yaml: paths.Path, split: str = "train", columns_list: Sequence[str] | None = None) -> None:
        path = paths.file(_OWNER, "data_yaml", data_yaml)
        self._place, self._split = paths.printable(path), split
        settings = _read_settings(path, split)
        offered = (*_USUAL, "keypoints") if settings.points else (*_USUAL, "outlines", "masks")
        columns = source.chosen_columns(_OWNER, columns_list, _USUAL, offered)
        images = list(dict.fromkeys(image for place in settings.places for image in _images_in(place, settings.root)))
        if not images:
            raise DataError(f"{_OWNER}: there is no image in {paths.some(settings.places)}, the {self!r}.")
        files = list(map(_label_file, images))
        states = _states(files)
        if not states and splits.mentioned(split).isdisjoint(("test", "unlabelled")):
            raise DataError(
                f"{_OWNER}: none of the {len(images):,} images of the {self!r} has a label file, such as "
                f"{paths.printable(files[0])} for {paths.printable(images[0])}. Put the labels there."
            )
        stamp = digest("\0".join(images), "\0".join(states), index_cache.stamp_of([*states.values()]), settings)
        location = json.dumps([os.path.realpath(path), split, sorted(columns)])
        index = index_cache.cached_index(
            "yolo-1",
            location,
            stamp,
            lambda: _build(settings, columns, images, [file * (file in states) for file in files]),
        )
        shares = Spec(per="object", normalized=True, upright=True)
        annotations = {
            "boxes": replace(shares, role=Role.BOXES, format="cxcywh"),
            "labels": CLASS,
            "keypoints": replace(shares, role=Role.POINTS, flip_order=settings.flip_order),
            "outlines": replace(shares, role=Role.OUTLINES),
            "masks": replace(OBJECT_MASKS, upright=True),
        }
        super().__init__(_OWNER, settings.root, index, columns, annotations, upright=True)
        self.class_indexing = labels.told_apart(dict(enumerate(settings.classes)))
        if all(map(os.path.isdir, settings.places)):
            _warn_of_labels_without_images(files)

    def __repr__(self) -> str:
        return f"{self._split} split of {self._place}"


def _read_settings(path: str, split: str) -> _Settings:
    import yaml

    place = paths.printable(path)
    try:
        with open(path, "rb") as file:
            data = yaml.load(file, yaml.BaseLoader)  # all as text: classes are named "no" and "007" too
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"{_OWNER}: {place} is not YAML. Mend it: {error}") from None
    if not isinstance(data, dict) or not ("names" in data or "nc" in data):
        raise DataError(f"{_OWNER}: {place} has no `names` of classes, so it describes no YOLO dataset.")
    data = {key: value for key, value in data.items() if value and value not in ("null", "~")}
    offered = [key for key in data if key not in _SETTINGS]
    alike = [key for key in offered if splits.mentioned(key) == splits.mentioned(str(split)) == {"validation"}]
    if split not in offered and len(alike) != 1:
        raise ValueError(f"{_OWNER}: split is {split!r}, but {place} has {paths.some(offered)}.")
    try:
        root, places = _find(os.path.dirname(path), data.get("path", ""), data[split if split in offered else alike[0]])
        return _Settings(places, root, _classes(data), *_points(data))
    except Fault as fault:
        raise DataError(f"{_OWNER}: {place}: {fault}.") from None


def _find(beside: str, stated_root: Any, entries: Any) -> tuple[str, list[str]]:
    """The dataset's folder and a split's places. `path` is often where the data lay on its author's machine."""
    entries = entries if isinstance(entries, list) else [entries]
    if not all(isinstance(each, str) for each in (stated_root, *entries)):
        raise Fault(f"`path` and each split must be paths, not {stated_root!r:.80} and {entries!r:.80}")
    stated_root, *entries = (os.path.expanduser(each.replace("\\", "/")) for each in (stated_root, *entries))
    roots = [os.path.join(beside, stated_root), os.path.abspath(stated_root or beside), beside]
    # Roboflow writes ../train/images for a folder that is beside the file.
    for spellings in ([entry.removeprefix("../") for entry in entries] if not stated_root else entries, entries):
        for root in map(os.path.abspath, roots):
            places = [os.path.normpath(os.path.join(root, entry)) for entry in spellings]
            if all(map(os.path.exists, places)):
                return root, places
    looked = [os.path.normpath(os.path.join(roots[0], entry)) for entry in entries]
    missing = paths.some(each for each in looked if not os.path.exists(each))
    raise Fault(f"{missing} does not exist. Set `path` to the dataset's folder")


def _classes(data: dict[str, Any]) -> list[str]:
    names = data.get("names")
    count = whole("nc", data["nc"]) if "nc" in data else None
    if names is None and count and count <= _MOST_CLASSES:
        return list(map(str, range(count)))
    if isinstance(names, dict):
        numbered = {whole("key in `names`", key): name for key, name in names.items()}
        names = [numbered.get(label) for label in range(len(numbered))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise Fault("`names` must be a list of names, or give one for each number from 0")
    if count not in (None, len(names)):
        raise Fault(f"`nc` is {count}, but there are {len(names)} `names`. Make them agree")
    return names


def _points(data: dict[str, Any]) -> tuple[tuple[int, int] | None, tuple[int, ...] | None]:
    if "kpt_shape" not in data:
        return None, None
    count, values = (whole("kpt_shape", side) for side in numbers("kpt_shape", data["kpt_shape"], 2))
    if not count or values not in (2, 3):
        raise Fault(f"`kpt_shape` must be the number of points, and then 2 or 3, not {data['kpt_shape']}")
    order = tuple(whole("flip_idx", place) for place in numbers("flip_idx", data.get("flip_idx", [])))
    if order and sorted(order) != list(range(count)):
        raise Fault(f"`flip_idx` must hold each of the {count} points' numbers once, not {list(order)}")
    return (count, values), order or None


def _images_in(place: str, root: str) -> Iterator[str]:
    if os.path.isdir(place):
        yield from (f"{place}/{name}" for name in list_images(place).whole(_OWNER).names())
        return
    listed = [name.replace("\\", "/") for line in lines.read_lines(_OWNER, place) if (name := line.strip())]
    bases = (os.path.dirname(place), root, os.path.dirname(root), os.getcwd())
    base = max(bases, key=lambda base: sum(os.path.isfile(os.path.join(base, name)) for name in listed[:32]))
    yield from (os.path.normpath(os.path.join(base, name)) for name in listed)


def _label_file(image: str) -> str:
    """Beside the image, if no folder above it is named images."""
    return "/labels/".join(image.rsplit("/images/", 1)).rpartition(".")[0] + ".txt"


def _states(files: Sequence[str]) -> dict[str, os.stat_result]:
    states = {}
    for file in files:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            states[file] = os.stat(file)
    return states


def _warn_of_labels_without_images(files: Sequence[str]) -> None:
    folders = {file.rpartition("/")[0] for file in files}
    found = {f"{folder}/{name}" for folder in folders for name in glob.glob("*.[tT][xX][tT]", root_dir=folder)}
    if strays := sorted(file for file in found.difference(files) if not file.endswith(("/classes.txt", "/labels.txt"))):
        warnings.warn(
            f"{_OWNER}: {len(strays):,} label files have no image: {paths.some(strays)}. "
            "Each must have its image's stem, and .txt in lower case.",
            stacklevel=1,
        )


def _build(settings: _Settings, columns: Sequence[str], images: Sequence[str], files: Sequence[str]) -> Index:
    fields: dict[str, tuple[type, tuple[int, ...]]] = {"boxes": (np.float32, (4,)), "labels": (np.int32, ())}
    if settings.points and "keypoints" in columns:
        fields["keypoints"] = (np.float32, settings.points)
    table = Table(fields)
    with progress("Reading labels", len(images)) as bar:
        for image, file in zip(images, files, strict=True):
            row, number = table.add_image(image.removeprefix(f"{settings.root}/")), 0
            try:
                with open(file or os.devnull, encoding="utf-8-sig") as text:
                    for number, line in enumerate(text, 1):  # noqa: B007
                        if words := line.split():
                            _add_line(table, row, words, settings, columns)
            except Fault as fault:
                table.add_fault(row, f"line {number} of {paths.printable(file)}", fault)
            except (UnicodeError, IsADirectoryError) as error:
                table.add_fault(row, paths.printable(file), f"it is not UTF-8 text ({error})")
            bar.update(1)
    return table.index(settings.root)


def _add_line(table: Table, row: int, words: list[str], settings: _Settings, columns: Sequence[str]) -> None:
    label, values = whole("class", words[0]), numbers("coordinates", words[1:])
    if label >= len(settings.classes):
        raise Fault(f"its class {label} is out of range, as `names` has {len(settings.classes)}, numbered from 0")
    is_outline = not settings.points and len(values) >= 6 and len(values) % 2 == 0
    if not is_outline and len(values) != 4 + (settings.points[0] * settings.points[1] if settings.points else 0):
        wanted = (
            f"and the points of kpt_shape {list(settings.points)}" if settings.points else "or an outline's corners"
        )
        raise Fault(f"it has {len(values)} numbers after the class, and needs the 4 of a box {wanted}")
    if is_outline:
        left, top, right, bottom = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
        box = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
    else:
        x, y, width, height = box = values[:4].tolist()
        left, top, right, bottom = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    step = settings.points[1] if settings.points else 2
    shares = [left, top, right, bottom, *values[4::step], *values[5::step]]
    if max(shares) > 1 + _MARGIN or min(shares[:4]) < -_MARGIN:
        raise Fault(f"its coordinates must be shares of the image's sides, from 0 to 1, not {' '.join(words[1:]):.80}")
    check_box(box, "centre and sides", (left, top, right, bottom), 1, 1)
    if "masks" in columns and not is_outline:
        raise Fault("it is a box, and has no outline to make a mask of")
    polygons = [values] if is_outline and ("masks" in columns or "outlines" in columns) else []
    table.add_object(row, {"boxes": box, "labels": [label], "keypoints": values[4:]}, polygons)
