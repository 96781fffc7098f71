"""Image files that a folder, a pattern or a table lists, with the table's labels and other columns."""

import glob
import os
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuloader.core import checks
from gpuloader.core.column import Column, Staging
from gpuloader.core.errors import DataError
from gpuloader.sources import labels
from gpuloader.sources.arrays import ArraySource
from gpuloader.sources.base import IndexedSource, checksum
from gpuloader.sources.image_list import labelling, tables
from gpuloader.sources.image_list.finding import Finder, is_image_name, spelled
from gpuloader.sources.image_list.tables import OWNER, Table
from gpuloader.sources.listing import list_images
from gpuloader.storage import hub, paths, splits
from gpuloader.storage.files import FileList, Names, pack_names

_PROBES, _MISSING_NAMED = 32, 20
_ROWS_OF_FEW_CLASSES = 20  # in more rows than this, some class comes twice
_INDEX_NAME = re.compile(r"column_0|unnamed: \d+|index|level_0", re.IGNORECASE)  # what pandas saves beside a table
_PATH_WORDS = splits.IMAGE_WORDS | {"id", "file", "filename", "fname", "filepath", "path", "name", "photo", "picture"}
_OTHER_FILE_WORDS = {"mask", "masks", "label", "annotation", "segmentation", "seg", "gt", "depth", "url", "thumbnail"}
_LABEL_NAMES = (
    ("label",),
    ("labels", "class", "target", "category"),
    ("class name", "classname", "class id", "label id"),
)


class Options(NamedTuple):
    path_column: str | int | None = None
    label_column: str | int | None = None  # False for none
    class_indexing: Mapping[str, int] | None = None
    column_names: Sequence[str] | None = None
    field_delim: str | None = None
    encoding: str = "utf-8"


class ImageListSource(IndexedSource):
    """`listed` has what the list calls each of `files`."""

    def __init__(self, place: str, files: FileList, listed: Names, others: Mapping[str, Any] | None = None) -> None:
        self._place, self._files, self._listed = place, files, listed
        self._others = ArraySource(others, owner=OWNER) if others else None
        self.columns = ("image", *(others or ()))

    def __len__(self) -> int:
        return len(self._files)

    def __repr__(self) -> str:
        return f"images of {self._place}"

    def fingerprint(self) -> str:
        labels = self.read_column("label")
        values = labels.host if labels else np.empty(0)
        # With label_column=False it may be text, whose buffer holds only addresses.
        content = ascii(values.tolist()).encode() if values.dtype.hasobject else values.data
        return f"list:{len(self)}:{checksum(self._listed.data, content)}:{self.columns}"

    def describe(self, index: int) -> str:
        return paths.printable(self._files.path(index))

    def names(self, indices: np.ndarray) -> list[str]:
        return self._listed.take(indices)

    def read(self, indices: np.ndarray, staging: Staging) -> dict[str, Column]:
        others = self._others.read(indices, staging) if self._others else {}
        return {"image": self._files.read(indices, staging), **others}

    def read_column(self, name: str) -> Column | None:
        return self._others.read_column(name) if self._others else None


def open_list(source: Any, root: paths.Path | None, options: Options) -> ImageListSource:
    bases = None if root is None else [paths.folder(OWNER, "root", root)]
    if not isinstance(source, str | os.PathLike):
        return _of_table(tables.in_memory(source), Finder(bases or [os.getcwd()], bool(bases)), options)
    path = paths.absolute(OWNER, "source", source)
    if os.path.isdir(path) or is_image_name(path) or (not os.path.exists(path) and glob.escape(path) != path):
        if bases or options.path_column is not None or options.label_column or options.class_indexing:
            raise ValueError(f"{OWNER}: root and the columns are for a list or a table, not a folder or a pattern.")
        return _of_folder(path) if os.path.isdir(path) else _of_pattern(path if hub.is_hub(source) else source)
    path = paths.file(OWNER, "source", path)
    own_name = os.path.basename(path).replace("submission", "test")
    finder = Finder(bases or [os.path.dirname(path), os.getcwd()], True, splits.mentioned(own_name))

    def is_row(fields: list[str]) -> bool:
        cells = list(map(spelled, fields))
        ids = [cell for cell in cells if cell and not _is_heading(cell)]
        is_id_row = any(map(finder.has, ids))
        if is_id_row and [cell for cell in cells if cell] == list(map(str, range(len(ids)))) and len(ids) > 1:
            raise DataError(
                f"{OWNER}: the first line of {paths.printable(path)} may be a row, or the header that pandas writes "
                "for columns without names. Give the file a header of words."
            )
        return is_id_row or any(map(is_image_name, cells))

    names = checks.names(OWNER, "column_names", options.column_names) if options.column_names else None
    return _of_table(tables.read_file(path, options.field_delim, options.encoding, names, is_row), finder, options)


def _of_folder(folder: str) -> ImageListSource:
    listing, place = list_images(paths.folder(OWNER, "source", folder)).whole(OWNER), paths.printable(folder)
    if not (names := listing.names()):
        raise DataError(f"{OWNER}: there is no image in {place}, which holds {paths.contents(folder)}. Check the path.")
    _warn_of_others(place, listing.left_out.total(), listing.examples)
    assert isinstance(listing.files, FileList)
    return ImageListSource(place, listing.files, Names.of(pack_names(names)))


def _of_pattern(pattern: paths.Path) -> ImageListSource:
    matches, place = paths.files(OWNER, "source", pattern), paths.printable(os.fspath(pattern))
    if not (files := list(filter(is_image_name, matches))):
        raise DataError(f"{OWNER}: {place} matches no image, only {paths.some(matches)}. Pass one table at a time.")
    _warn_of_others(place, len(matches) - len(files), [match for match in matches if not is_image_name(match)])
    folder = os.path.join(os.path.commonpath(list(set(map(os.path.dirname, files)))), "")
    names = Names.of(pack_names(file.removeprefix(folder) for file in files))
    return ImageListSource(place, FileList.under(folder, names), names)


def _warn_of_others(place: str, count: int, examples: list[str]) -> None:
    if count:
        warnings.warn(
            f"{OWNER}: of {place}, {count:,} files that are no images were left out: {paths.some(examples)}.",
            stacklevel=1,
        )


def _of_table(table: Table, finder: Finder, options: Options) -> ImageListSource:
    if not table.columns or not len(next(iter(table.columns.values()))):
        raise DataError(f"{OWNER}: {table.place} lists no image.")
    chosen = labels.checked(OWNER, options.class_indexing)
    label = None if options.label_column is False else _named(table, "label_column", options.label_column)
    path = _named(table, "path_column", options.path_column) or _path_column(table, finder, label)
    if options.label_column is None:
        label = _label_column(table, path)
    if chosen and not label:
        raise ValueError(f"{OWNER}: class_indexing needs labels, and {table.place} has none.")
    found = labelling.of_column(table, label, chosen) if label else None
    rows = list(range(len(table.columns[path]))) if found is None else found.rows.tolist()
    others = {"label": found.values} if found else {}
    for name in table.columns:
        if name not in (path, label):
            values, own = table.typed(name), name
            while own == "image" or own in others:
                own += "_column"
            others[own] = values[rows] if isinstance(values, np.ndarray) else [values[row] for row in rows]
    listed = [spelled(table.columns[path][row]) for row in rows]
    files = _files(table, finder, path, listed, lambda at: table.where(rows[at]))
    source = ImageListSource(table.place, files, Names.of(pack_names(listed)), others)
    if found:
        source.class_indexing, source.label_columns = found.class_indexing, ("label",) * found.are_classes
    return source


def _named(table: Table, argument: str, given: str | int | None) -> str | None:
    names = list(table.columns)
    if isinstance(given, int) and not isinstance(given, bool) and -len(names) <= given < len(names):
        return names[given]
    if given is not None and given not in names:
        raise ValueError(f"{OWNER}: {argument} is {given!r}, but the columns of {table.place} are {names}.")
    return given and str(given) or None


def _probes(values: Sequence[Any] | np.ndarray) -> list[str]:
    return list(map(spelled, values[:: len(values) // _PROBES + 1]))


def _is_heading(text: str) -> bool:
    """Whether it says what a column of paths is, as "image_id" does and "img_1" does not."""
    return _PATH_WORDS.issuperset(splits.words(text)) and not any(map(str.isdigit, text))


def _plain_name(column: str) -> str:
    return " ".join(splits.words(column))


def _path_column(table: Table, finder: Finder, label: str | None) -> str:
    probes = {name: _probes(values) for name, values in table.columns.items() if name != label}
    if len(probes) == 1:
        return next(iter(probes))
    found = [name for name, cells in probes.items() if 2 * sum(map(is_image_name, cells)) > len(cells)]
    if len(found) != 1:
        ids = [
            name
            for name, cells in probes.items()
            if 2 * len(set(cells) - {""}) > len(cells) or _PATH_WORDS.intersection(splits.words(name))
            if not any(_plain_name(name) in names for names in _LABEL_NAMES)
        ]
        found = [name for name in found or ids if finder.place_of(probes[name])] or found or ids
    tests: list[Callable[[str], Any]] = [
        lambda name: _OTHER_FILE_WORDS.isdisjoint(splits.words(name)),
        lambda name: not _INDEX_NAME.fullmatch(name) or table.columns[name][0] not in (0, "0"),
        lambda name: _PATH_WORDS.issuperset(splits.words(name)),
    ]
    for test in tests:
        found = list(filter(test, found)) or found
    if len({tuple(os.path.basename(cell) for cell in probes[name]) for name in found}) != 1:
        raise DataError(
            f"{OWNER}: it is not plain which of the columns {found or list(probes)} of {table.place} names the images. "
            f"Pass path_column, and root if they are not in {paths.printable(finder.bases[0])}."
        )
    return found[0]


def _label_column(table: Table, path: str) -> str | None:
    others = [name for name in table.columns if name != path]
    others = [
        name
        for name in others
        if not _INDEX_NAME.fullmatch(name) or len(set(table.columns[name])) < len(table.columns[name])
    ]
    found = next(
        filter(None, ([name for name in others if _plain_name(name) in names] for names in _LABEL_NAMES)), None
    )
    if found is None and len(others) == 1:
        values = table.typed(others[0])
        is_unique = (
            len(values) > _ROWS_OF_FEW_CLASSES and isinstance(values[0], str) and len(set(values)) > 0.9 * len(values)
        )
        found = None if is_unique or is_image_name(spelled(values[0])) else others
    if others and (found is None or len(found) > 1):
        raise DataError(
            f"{OWNER}: it is not plain which of the columns {found or others} of {table.place} holds labels, if any "
            "does. Pass its name as label_column, or label_column=False for none."
        )
    return found[0] if found else None


def _files(table: Table, finder: Finder, column: str, listed: list[str], where: Callable[[int], str]) -> FileList:
    base, find = finder.place_of(_probes(listed)) or (finder.bases[0], lambda name: [])
    if table.lines and not _is_heading(column) and any(map(is_image_name, find(column))):
        raise DataError(f"{OWNER}: {table.place} has no header, as {column!r} is an image. Pass column_names.")
    files = FileList.under(base, Names.of(pack_names(listed)))
    unsure = np.flatnonzero((files.sizes <= 0) | ~np.array(list(map(is_image_name, listed)))).tolist()
    found = {row: find(listed[row]) if listed[row] else [] for row in unsure}
    if missing := [row for row, matches in found.items() if not matches]:
        named = paths.some((f"{listed[row]!r} ({where(row)})" for row in missing), _MISSING_NAMED)
        raise DataError(
            f"{OWNER}: {len(missing):,} of the {len(listed):,} images that {table.place} lists are not found from "
            f"{paths.printable(base)}: {named}. Restore them or remove their rows; if that is the wrong folder, pass "
            "the right one as root."
        )
    if unclear := [row for row, matches in found.items() if len(matches) > 1]:
        raise DataError(
            f"{OWNER}: {len(unclear):,} names in {table.place} fit several files, as {listed[unclear[0]]!r} "
            f"({where(unclear[0])}) does {paths.some(sorted(found[unclear[0]]))}. List whole paths, or pass root."
        )
    if not found:
        return files
    return FileList.under(
        base, Names.of(pack_names(found[row][0] if row in found else name for row, name in enumerate(listed)))
    )
