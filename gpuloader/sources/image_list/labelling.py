"""A table's column of labels: numbers stay as they are, and names are numbered."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuloader.core.errors import DataError
from gpuloader.sources import labels
from gpuloader.sources.image_list.finding import is_image_name
from gpuloader.sources.image_list.tables import NOT_THERE, OWNER, Table
from gpuloader.storage import paths

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_LIKE_A_NUMBER = re.compile(r"[(+\-\N{MINUS SIGN}$€£]*\d[\d.,'\s]*[%)€-]?")
_SPELLED_LIST = re.compile(r"""[\[({]\s*([-+.\d'"\[({].*)?[\])}]""", re.DOTALL)  # as pandas saves a cell's list
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([. ]\d{3})+")


class Labels(NamedTuple):
    values: list[Any] | np.ndarray  # of the rows that are kept
    rows: np.ndarray
    class_indexing: dict[str, int] | None = None
    are_classes: bool = True


def of_column(table: Table, name: str, chosen: dict[str, int] | None) -> Labels:
    column = table.columns[name]
    cells = column.tolist() if isinstance(column, np.ndarray) else [_cell(value) for value in column]
    if table.is_text and not chosen:
        _check_thousands(table, cells)
        cells = _numbers(cells)
    place = f"the labels of {table.place}, in {name!r},"
    each = [cell if isinstance(cell, list) else [cell] for cell in cells]
    absent = [
        row
        for row, cell in enumerate(cells)
        if None in each[row] or cell != cell or (cell in NOT_THERE and cell not in (chosen or ()))
    ]
    if absent:
        raise DataError(
            f"{OWNER}: {len(absent):,} of {place} are missing: {paths.some(map(table.where, absent))}. Fill them in or "
            "remove those rows, or pass label_column=False for no labels."
        )
    flat, is_vector = [item for items in each for item in items], any(isinstance(cell, list) for cell in cells)
    if not chosen and all(isinstance(item, int | float) for item in flat):
        return _of_numbers(each if is_vector else cells, flat)
    names = [
        [str(int(item) if isinstance(item, float) and item.is_integer() else item) for item in items] for items in each
    ]
    classes = sorted({item for items in names for item in items})
    if not chosen:
        _check_names(table, place, names, classes)
    indexing = labels.number(OWNER, table.place, classes, chosen)
    numbers = [[indexing[item] for item in items if item in indexing] for items in names]
    rows = [row for row, found in enumerate(numbers) if found or not names[row]]
    if not rows:
        raise DataError(f"{OWNER}: class_indexing names none of {place} which are {paths.some(classes)}.")
    if is_vector:
        return Labels([np.array(numbers[row], np.int32) for row in rows], np.array(rows), indexing)
    return Labels(np.array([numbers[row][0] for row in rows], np.int32), np.array(rows), indexing)


def _cell(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) or hasattr(value, "tolist"):
        return value.tolist()
    return value.strip() if isinstance(value, str) else list(value) if isinstance(value, tuple) else value


def _check_thousands(table: Table, cells: list[str]) -> None:
    """1.000 beside 999 may be a thousand, and so may 1 000."""
    others = [row for row, cell in enumerate(cells) if not re.fullmatch(r"[+-]?\d{1,3}", cell)]
    if not others or not all(_THOUSANDS.fullmatch(cells[row]) for row in others):
        return
    if len(others) < len(cells) or all(cell.endswith("000") for cell in cells):
        raise DataError(
            f"{OWNER}: the label {cells[others[0]]!r} on {table.where(others[0])} of {table.place} may have a "
            "thousands separator. Write it without one, or read the file with pandas and pass the DataFrame."
        )


def _numbers(cells: list[str]) -> list[Any]:
    """Each cell's number, or its several numbers, if all cells are numbers."""
    words = [cell.split() for cell in cells]
    if not all(_NUMBER.fullmatch(word) for each in words for word in each):
        return cells
    numbers = [[int(word) if word.lstrip("+-").isdecimal() else float(word) for word in each] for each in words]
    return (
        [each or None for each in numbers]
        if max(map(len, words)) > 1
        else [each[0] if each else None for each in numbers]
    )


def _of_numbers(cells: list[Any], flat: Sequence[Any]) -> Labels:
    are_classes = all(item % 1 == 0 for item in flat)
    dtype = np.float32 if not are_classes else np.int32 if max(map(abs, flat), default=0) < 1 << 31 else np.int64
    try:
        values = [np.array(cell, dtype) for cell in cells] if isinstance(cells[0], list) else np.array(cells, dtype)
    except OverflowError:
        raise DataError(
            f"{OWNER}: the label {max(flat, key=abs)} is too large. Number them in class_indexing."
        ) from None
    return Labels(values, np.arange(len(cells)), None, are_classes)


def _check_names(table: Table, place: str, names: list[list[str]], classes: list[str]) -> None:
    """A few stray words or decimal commas among numbers would make classes of them all, and so would lists or paths."""
    if classes and all(map(_SPELLED_LIST.fullmatch, classes)):
        raise DataError(
            f"{OWNER}: {place} are no names or numbers, but such as {classes[0]!r:.60}. Give a row's several labels as "
            "a flat list, in a DataFrame or a JSON-lines file. To keep the column as it is, pass label_column=False."
        )
    if classes and all(map(is_image_name, classes)):
        raise DataError(
            f"{OWNER}: {place} are images, such as {classes[0]!r:.60}. SegmentationDataset reads images with their "
            "masks. To keep the column as text, pass label_column=False."
        )
    like_numbers = {name for name in classes if _LIKE_A_NUMBER.fullmatch(name)}
    odd = [row for row, items in enumerate(names) if not all(map(_NUMBER.fullmatch, items))]
    if odd and 2 * sum(like_numbers.issuperset(items) for items in names) > len(names):
        raise DataError(
            f"{OWNER}: most of {place} are numbers, but {table.where(odd[0])} has {names[odd[0]][0]!r:.60}. Write "
            "numbers with a decimal point and no units, or number them as names in class_indexing."
        )
    labels.refuse_near_twins(OWNER, table.place, classes)
