"""Lists, data frames and files of every accepted kind, as named columns of plain values."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuloader.core.errors import DataError
from gpuloader.core.values import has_gaps_among_integers
from gpuloader.formats.image import IMAGE_EXTENSIONS
from gpuloader.sources import csv, lines
from gpuloader.storage import paths

OWNER = "ImageListDataset"
_PATH_AND_REST = re.compile(rf"(.*?\.(?:{'|'.join(IMAGE_EXTENSIONS)}))(?:[\s,;]+(.*))?", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d+)?|[+-]?inf", re.IGNORECASE | re.ASCII)
NOT_THERE = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
_OTHER_FILES = (".json", ".xls", ".xlsx", ".parquet", ".mat", ".zip", ".tar", ".gz", ".pkl")


class Table(NamedTuple):
    place: str
    columns: dict[str, list[Any] | np.ndarray]  # None is a missing value
    lines: Sequence[int] | None = None  # each row's, in a file
    is_text: bool = False  # so numbers are still spelled out

    def where(self, row: int) -> str:
        return f"row {row}" if self.lines is None else f"line {self.lines[row]}"

    def typed(self, name: str) -> list[Any] | np.ndarray:
        """A column as numbers if it is all numbers, else as it is. Ids with leading zeros are no numbers."""
        values = self.columns[name]
        if isinstance(values, np.ndarray):
            return values
        texts = [text for value in values if (text := value.strip()) not in NOT_THERE] if self.is_text else []
        if texts and all(map(_NUMBER.fullmatch, texts)):
            values = list(map(_number, values))
        kinds = set(map(type, values))
        may_be_rounded = int in kinds and (self.is_text or len(kinds) > 1)
        if may_be_rounded and any(type(value) is int and abs(value) >= 1 << 53 for value in values):
            return ["" if value is None else str(value) for value in self.columns[name]]
        if type(None) not in kinds and not (str in kinds and len(kinds) > 1):
            return values
        if kinds <= {int, float, bool, type(None)}:
            return np.array(values, float)
        empty: Any = [] if list in kinds and str not in kinds else ""
        return [empty if value is None else str(value) if str in kinds else value for value in values]


def _number(text: str) -> float:
    return np.nan if text.strip() in NOT_THERE else int(text) if text.strip().lstrip("+-").isdecimal() else float(text)


def in_memory(source: Any) -> Table:
    """A data frame, a dict of columns, or a list of paths, of (path, label) pairs or of dicts."""
    if isinstance(source, Mapping) or (hasattr(source, "columns") and not hasattr(source, "features")):
        names = list(source if isinstance(source, Mapping) else source.columns)
        columns = {name if isinstance(name, str) else f"column_{name}": _values(source[name]) for name in names}
        if len(columns) < len(names) or len(set(map(len, columns.values()))) > 1:
            raise DataError(f"{OWNER}: the table's columns must have different names and equal lengths.")
        return Table("the table", columns)
    if isinstance(source, bytes) or not hasattr(source, "__iter__") or hasattr(source, "features"):
        raise TypeError(
            f"{OWNER}: source must be a folder, a pattern, a file of labels, a list of paths or a DataFrame, not a "
            f"{type(source).__name__}."
        )
    rows = sorted(source) if isinstance(source, set | frozenset) else list(_values(source))
    if rows and all(isinstance(row, Mapping) for row in rows):
        return Table("the list", _of_dicts(rows))
    if rows and all(isinstance(row, tuple | list | np.ndarray) and len(row) == 2 for row in rows):
        return Table("the list", _of_dicts([{"path": path, "label": label} for path, label in rows]))
    return Table("the list", {"path": rows})


def _values(column: Any) -> list[Any] | np.ndarray:
    if isinstance(column, str | os.PathLike) or not hasattr(column, "__iter__"):
        raise TypeError(f"{OWNER}: each column must be a list, not {column!r:.60}. Give paths and labels as items().")
    array = np.asarray(column) if hasattr(column, "shape") else None
    if array is not None and has_gaps_among_integers(column, array):
        array = None
    if array is not None and array.dtype.kind in "biuf":
        return array
    values = list(column) if array is None else array.astype(str if array.dtype.kind in "Mm" else object).tolist()
    missing = column.isna().tolist() if hasattr(column, "isna") else [False] * len(values)
    return [None if gone else _plain(value) for value, gone in zip(values, missing, strict=True)]


def _plain(value: Any) -> Any:
    return (
        os.fspath(value) if isinstance(value, os.PathLike) else value.item() if isinstance(value, np.generic) else value
    )


def _of_dicts(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any] | np.ndarray]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [_plain(row.get(name)) for row in rows] for name in names}


def read_file(
    path: str, separator: str | None, encoding: str, names: tuple[str, ...] | None, is_row: Callable[[list[str]], bool]
) -> Table:
    """By its extension. `is_row` tells a first row from a header."""
    place, extension = paths.printable(path), os.path.splitext(path)[1].lower()
    if extension in _OTHER_FILES:
        raise ValueError(
            f"{OWNER}: {place} is no CSV, TSV, JSON-lines or text file. Unpack it, or read it with pandas and pass the "
            "DataFrame."
        )
    if separator or extension in (".csv", ".tsv", ".tab"):
        with csv.long_fields():
            table = csv.Table(OWNER, path, separator or ("," if extension == ".csv" else "\t"), encoding, names, is_row)
            records = list(table.rows())
        columns = {name: [fields[at] for _, fields in records] for at, name in enumerate(table.names)}
        return Table(place, {**columns}, [number for number, _ in records], is_text=True)
    numbered = [
        (at, text) for at, line in enumerate(lines.read_lines(OWNER, path, encoding), 1) if (text := line.strip())
    ]
    if extension in (".jsonl", ".ndjson"):
        return Table(place, _of_dicts(list(_objects(place, numbered))), [number for number, _ in numbered])
    files, labels = [], []
    for _, line in numbered:
        found = _PATH_AND_REST.fullmatch(line)  # a path may hold spaces, and so may a class's name
        file, *label = filter(None, found.groups()) if found else line.split("\t" if "\t" in line else None, 1)
        files.append(file)
        labels.append("".join(label))
    columns = {"path": files, "label": labels} if any(labels) else {"path": files}
    return Table(place, {**columns}, [number for number, _ in numbered], is_text=True)


def _objects(place: str, numbered: list[tuple[int, str]]) -> Iterator[dict[str, Any]]:
    for number, line in numbered:
        try:
            found = json.loads(line)
        except (ValueError, RecursionError):
            found = None
        if not isinstance(found, dict):
            raise DataError(
                f'{OWNER}: line {number} of {place} must be one whole JSON object, such as {{"file_name": "1.jpg", '
                f'"label": "cat"}}, but is {line!r:.120}.'
            )
        yield found
