"""A ModelArts manifest: one JSON object on each line, with an image's path, its usage and its class names."""

import json
import os
import warnings
from array import array
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.column import Column, Staging
from gpuloader.core.errors import DataError
from gpuloader.sources import labels, lines
from gpuloader.sources.base import IndexedSource, checksum
from gpuloader.storage import index_cache, paths
from gpuloader.storage.files import FileList, Names
from gpuloader.storage.index_cache import Index, notes_in, pack_notes

_OWNER = "ManifestDataset"
_USAGES = ("train", "eval", "inference")
_CLASSIFICATION = "modelarts/image_classification"
_EXAMPLE = json.dumps(
    {"source": "cat/1.jpg", "usage": "train", "annotation": [{"type": _CLASSIFICATION, "name": "cat"}]}
)
_PROBES = 32


class ManifestSource(IndexedSource):
    """Column "image" is the file's bytes. "label" is int32: a scalar, or a vector on rows without exactly one class.

    Classes are numbered over the whole file, so every usage agrees on them.
    """

    columns = ("image", "label")
    label_columns = ("label",)
    class_indexing: dict[str, int]

    def __init__(
        self, dataset_file: paths.Path, usage: str = "train", class_indexing: Mapping[str, int] | None = None
    ) -> None:
        path = paths.file(_OWNER, "dataset_file", dataset_file)
        usage = usage.lower() if isinstance(usage, str) else usage
        checks.one_of(_OWNER, "usage", usage, _USAGES)
        chosen = labels.checked(_OWNER, class_indexing)
        self._place, self._usage = paths.printable(path), usage
        location, stamp = f"{usage}:{os.path.realpath(path)}", index_cache.file_stamp([path])
        index = index_cache.cached_index("manifest-1", location, stamp, lambda: _build(path, usage))
        self._names, self._files = Names(index["names"], index["name_bounds"]), _file_list(path, index)

        notes = notes_in(index)
        if chosen is None:
            labels.refuse_near_twins(_OWNER, self._place, notes["classes"])
        self.class_indexing = labels.number(_OWNER, path, notes["classes"], chosen)
        listed = np.array([name in self.class_indexing for name in notes["classes"]], bool)[index["classes"]]
        numbers = np.array([self.class_indexing.get(name, 0) for name in notes["classes"]], np.int32)
        self._labels = numbers[index["classes"][listed]]
        bounds = np.concatenate([[0], listed.cumsum()])[index["class_bounds"]]
        # Rows to be classified have no class yet; all others need one.
        unlabelled = np.diff(index["class_bounds"]) == 0
        self._rows = np.flatnonzero((np.diff(bounds) > 0) | unlabelled)
        self._starts, self._counts = bounds[self._rows], np.diff(bounds)[self._rows]
        if not len(self):
            raise DataError(
                f"{_OWNER}: no {usage} row of {self._place} has a class that class_indexing names. "
                f"Its classes are {paths.some(notes['classes'])}."
            )
        if unknown := {name: count for name, count in notes["usages"].items() if name not in _USAGES}:
            warnings.warn(f"{_OWNER}: rows of {self._place} have a usage that is never read: {unknown}.", stacklevel=1)

    def __repr__(self) -> str:
        return f"{self._usage} rows of the manifest {self._place}"

    def __len__(self) -> int:
        return len(self._rows)

    def fingerprint(self) -> str:
        return f"manifest:{len(self)}:{checksum(self._names.data, self._rows, self._counts, self._labels)}"

    def describe(self, index: int) -> str:
        return paths.printable(self._files.path(int(self._rows[index])))

    def names(self, indices: np.ndarray) -> list[str]:
        return self._names.take(self._rows[indices])

    def read(self, indices: np.ndarray, staging: Staging) -> dict[str, Column]:
        return {"image": self._files.read(self._rows[indices], staging), "label": self._take_labels(indices)}

    def read_column(self, name: str) -> Column | None:
        return self._take_labels(np.arange(len(self))) if name == "label" else None

    def _take_labels(self, indices: np.ndarray) -> Column:
        starts, counts = self._starts[indices], self._counts[indices]
        if (counts == 1).all():
            return Column.from_array(self._labels[starts])
        rows = [self._labels[start : start + count] for start, count in zip(starts, counts, strict=True)]
        return Column.from_rows([np.array(row[0] if len(row) == 1 else row) for row in rows])


def _build(path: str, usage: str) -> Index:
    names, classes, class_bounds = bytearray(), array("q"), array("q", [0])
    known: dict[str, int] = {}
    usages: Counter[str] = Counter()
    for number, line in enumerate(lines.read_lines(_OWNER, path), 1):
        if not line.strip():
            continue
        try:
            source, row_usage, row_classes = _parse(line)
        except (ValueError, RecursionError) as error:
            reason = f"it is not JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else error
            raise DataError(
                f"{_OWNER}: cannot read line {number} of {paths.printable(path)}: {reason}. "
                f"Each line must be one whole object such as {_EXAMPLE}, but this is {line.strip()!r:.200}."
            ) from error
        usages[row_usage] += 1
        numbers = [known.setdefault(name, len(known)) for name in row_classes]
        if row_usage == usage:
            names += source + b"\0"
            classes.extend(numbers)
            class_bounds.append(len(classes))
    if not names:
        raise DataError(
            f"{_OWNER}: {paths.printable(path)} has no row with the usage {usage!r}. "
            + (f"Its rows by usage are {dict(usages)}; check the usage argument." if usages else "It is empty.")
        )
    listed = Names.of(np.frombuffer(names, np.uint8))
    index = {
        "names": listed.data,
        "name_bounds": listed.bounds,
        "classes": np.array(classes, np.int32),
        "class_bounds": np.array(class_bounds, np.int64),
        **pack_notes(classes=list(known), usages=usages),
    }
    return index | {"sizes": _file_list(path, index).sizes}


def _fields(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{what} is not an object")
    return {key.strip().lower(): item for key, item in value.items()}


def _text(fields: dict[str, Any], key: str) -> str:
    value = fields.get(key)
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError(
            f'"{key}" must be a string with text in it, but is {"missing" if value is None else repr(value)}'
        )
    return value


def _parse(line: str) -> tuple[bytes, str, list[str]]:
    fields = _fields(json.loads(line), "it")
    source, usage = _text(fields, "source"), _text(fields, "usage").strip().lower()
    annotation = fields.get("annotation") or []
    entries = [
        _fields(entry, "an annotation") for entry in (annotation if isinstance(annotation, list) else [annotation])
    ]
    classes = [_text(entry, "name") for entry in entries if _text(entry, "type").strip().lower() == _CLASSIFICATION]
    if not classes and usage in ("train", "eval"):
        raise ValueError(f"it has no annotation of the type {_CLASSIFICATION}")
    for name in classes:
        paths.as_bytes(name)  # refuses half of a surrogate pair
    return paths.as_bytes(os.path.expanduser(source.removeprefix("file://"))), usage, list(dict.fromkeys(classes))


def _file_list(path: str, index: Index) -> FileList:
    """Relative paths start at the working folder, as in MindSpore, unless more are found from the manifest's."""
    names = Names(index["names"], index["name_bounds"])
    probes = [names[row] for row in range(0, len(names), len(names) // _PROBES + 1)]
    found = {
        base: sum(os.path.isfile(os.path.join(base, name)) for name in probes)
        for base in (os.getcwd(), os.path.dirname(path))
    }
    base = max(found, key=found.__getitem__)
    if not found[base]:
        raise DataError(
            f"{_OWNER}: the images that {paths.printable(path)} lists are not there: {paths.some(probes, 2)}. Each "
            "source must be a local path with / between folders: absolute, or relative to the manifest's folder "
            "or the working folder."
        )
    return FileList.under(base, names, index.get("sizes"))
