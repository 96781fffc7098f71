"""Tables in CSV files. Python's csv module splits the fields; this module decides what is header, row and number."""

import contextlib
import csv
import itertools
import numbers
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.core.errors import DataError
from gpuloader.core.locks import LocalLock
from gpuloader.core.settings import settings
from gpuloader.sources import lines
from gpuloader.storage import paths

Default = int | float | str
Record = tuple[int, list[str]]  # the line that it starts on, and its fields

_OWNER = "CSVDataset"
_INDEX_NAME = "column_0"  # pandas leaves its index column without one
_SEPARATORS = ",;\t|"
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)  # Excel's way to state the separator
# pandas writes whole numbers as 3.0 when a column has gaps. Three zeros may be thousands, as in 3.000.
_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,20})(\.(0{0,2}|0{4,}))?")
_INT32, _FLOAT32_MAX = np.iinfo(np.int32), float(np.finfo(np.float32).max)
_field_limit_lock = LocalLock()


class CsvSource(lines.LineSource):
    """One scalar column for each field: a string, or int32 or float32 where `column_defaults` has such a number.

    A default fills its column's empty fields. Each file starts with a header, unless `column_names` is given.
    """

    def __init__(
        self,
        dataset_files: paths.Path | Sequence[paths.Path],
        field_delim: str = ",",
        column_defaults: Sequence[Default] | None = None,
        column_names: Sequence[str] | None = None,
        *,
        encoding: str = "utf-8",
    ) -> None:
        super().__init__(_OWNER, dataset_files)
        defaults = _checked_defaults(column_defaults)
        unset = column_names is None or isinstance(column_names, list) and not column_names
        given = None if unset else checks.names(_OWNER, "column_names", column_names)
        self._stored = {}
        with long_fields():
            for path in self.files:
                self._add(Table(_OWNER, path, field_delim, encoding, given), defaults)
                self._file_ends.append(len(self))
        if not len(self):
            raise DataError(
                f"{_OWNER}: there is no row in {paths.some(self.files)}. "
                "The first line is taken as the header; pass column_names if it is data."
            )

    def __repr__(self) -> str:
        return f"CSV files {paths.some(self.files, 2)}"

    def _add(self, table: "Table", defaults: list[Default]) -> None:
        if not table.names:
            return
        blocks = lines.blocks(table.rows())
        first_block = list(itertools.islice(blocks, 1))  # a title in the header's place shows here, so look first
        if not self._stored:
            if len(defaults) > len(table.names):
                raise ValueError(
                    f"{_OWNER}: column_defaults has {len(defaults)} values, but {table.place} has {len(table.names)} "
                    f"columns: {paths.some(table.names)}. Check field_delim, and give at most one value a column."
                )
            self.columns = tuple(table.names)
            self._defaults = dict(itertools.zip_longest(self.columns, defaults, fillvalue=""))
            self.label_columns = tuple(name for name, default in self._defaults.items() if isinstance(default, int))
            self._stored = {name: _new_column(default) for name, default in self._defaults.items()}
        names = _match(table, self.columns)
        for line_numbers, rows in itertools.chain(first_block, blocks):
            self._line_numbers.extend(line_numbers)
            for name, fields in zip(names, zip(*rows, strict=True), strict=True):
                stored, default = self._stored[name], self._defaults[name]
                if isinstance(stored, lines.Strings):
                    stored.extend([field or str(default) for field in fields] if default else fields)
                else:
                    stored.extend(_parse_numbers(fields, default, line_numbers, f"{table.place}, column {name!r}"))


class Table:
    """One file's column names, then its rows. If `is_row` says that there is no header, the columns are numbered."""

    def __init__(
        self,
        owner: str,
        path: str,
        separator: str,
        encoding: str,
        given: tuple[str, ...] | None,
        is_row: Callable[[list[str]], bool] = lambda fields: False,
    ) -> None:
        if not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n':
            raise ValueError(f"{owner}: field_delim must be one character, not a quote or line end: {separator!r}.")
        self._owner, self.place, self._separator = owner, paths.printable(path), separator
        self._records = self._split(lines.read_lines(self._owner, path, encoding), has_header=given is None)
        self._header: Record | None = None
        self.names = list(given or ())
        first = next(self._records, None)
        if first is not None and given is None and is_row(first[1]):
            width = max(place for place, field in enumerate(first[1], 1) if field.strip())
            self.names = [f"column_{place}" for place in range(width)]
        if first is not None and not self.names:
            self._header = first
            self._read_header(*first)
        elif first is not None:
            self._records = itertools.chain([first], self._records)
            if _folded(first[1]) == _folded(self.names):
                warnings.warn(
                    f"{self._owner}: line {first[0]} of {self.place} looks like a header, but with column_names it is "
                    "read as a row. Leave column_names out to use it.",
                    stacklevel=1,
                )

    def rows(self) -> Iterator[Record]:
        width = len(self.names)
        header = self._header[1] if self._header and width > 1 else None
        for number, fields in self._records:
            if fields == header:  # files that were joined keep their headers
                continue
            if len(fields) != width:
                if len(fields) < width or any(map(str.strip, fields[width:])):
                    raise DataError(self._misfit(number, fields))
                del fields[width:]
            yield number, fields

    def _split(self, text: Iterator[str], has_header: bool) -> Iterator[Record]:
        first = next(text, "")
        if stated := _SEPARATOR_LINE.fullmatch(first):
            first, self._separator = "\n", stated[1]
        # A header typed as "a, b, c" shows that a space after the separator is layout, not data.
        separator = self._separator
        spaced = has_header and separator != " " and first.count(separator) == first.count(f"{separator} ") > 0
        reader = csv.reader(itertools.chain([first], text), delimiter=separator, skipinitialspace=spaced, strict=True)
        number = 1
        try:
            for fields in reader:
                # A lone "" is how a table of one column writes an empty value.
                if any(map(str.strip, fields)) or fields == [""]:
                    yield number, fields
                number = reader.line_num + 1
        except csv.Error as error:
            raise DataError(
                f"{self._owner}: the row on line {number} of {self.place} is not valid CSV ({error}). Check that "
                f"field_delim={self._separator!r} is right, that the file is whole, and that quotes inside fields "
                "are doubled."
            ) from error

    def _read_header(self, number: int, fields: list[str]) -> None:
        names = [field.strip() for field in fields]
        start = f"{self._owner}: line {number} of {self.place} should name the columns, but"
        while names and not names[-1]:  # spreadsheets also save columns that were only formatted
            names.pop()
        if len(names) == 1 and (other := self._other_separator(names)):
            raise DataError(f"{start} is the one field {names[0]!r:.80}. {other}, or delete it if it is a title.")
        if len(set(names)) < len(names) or not names or not all(names[1:]):
            raise DataError(
                f"{start} some names are empty or repeated: {names!r:.200}. Give each column its own name on one "
                "line, delete any line above that, or pass column_names if the file has no header."
            )
        self.names = list(checks.names(self._owner, "the header", [names[0] or _INDEX_NAME, *names[1:]]))
        if all(map(_is_number, names)) and names != [str(place) for place in range(len(names))]:
            raise DataError(f"{start} holds numbers: {paths.some(names)}. Pass column_names if there is no header.")

    def _other_separator(self, fields: list[str]) -> str | None:
        text = "".join(fields)
        other = max(_SEPARATORS.replace(self._separator, ""), key=text.count)
        return f"Pass field_delim={other!r} if that separates the fields" if other in text else None

    def _misfit(self, number: int, fields: list[str]) -> str:
        width = len(self.names)
        expected = f"the header on line {self._header[0]}" if self._header else "the first row or column_names"
        if len(fields) == 1 and (other := self._other_separator(fields)):
            way_out = f"{other}."
        elif len(fields) < width:
            way_out = "Complete the row, or delete it if it is a note or a title; the file may also be cut short."
        else:
            way_out = f"Delete any title above the header, and put quotes around fields that hold {self._separator!r}."
        return (
            f"{self._owner}: line {number} of {self.place} has {len(fields)} fields ({paths.some(fields):.120}), "
            f"but {expected} has {width} ({paths.some(self.names):.120}). {way_out}"
        )


@contextlib.contextmanager
def long_fields() -> Iterator[None]:
    """The csv module's limit of 128 kB a field belongs to the whole process, so it is put back."""
    with _field_limit_lock:
        before = csv.field_size_limit(settings.max_record_bytes)
        try:
            yield
        finally:
            csv.field_size_limit(before)


def _checked_defaults(values: Any) -> list[Default]:
    listed = [] if values is None else values
    if not isinstance(listed, list | tuple) or any(
        isinstance(value, bool) or not isinstance(value, str | numbers.Real) for value in listed
    ):
        raise TypeError(f"{_OWNER}: column_defaults must be a list of ints, floats and strings, not {values!r}.")
    return [
        checks.integer(_OWNER, "an int in column_defaults", value, _INT32.min, _INT32.max)
        if isinstance(value, numbers.Integral)
        else value
        for value in listed
    ]


def _new_column(default: Default) -> lines.Strings | lines.Numbers:
    if isinstance(default, str):
        return lines.Strings()
    return lines.Numbers(np.int32 if isinstance(default, int) else np.float32)


def _folded(names: Sequence[str]) -> list[str]:
    return [name.strip().casefold() for name in names]


def _match(table: Table, columns: tuple[str, ...]) -> list[str]:
    """The column that each of a file's fields belongs to, whatever the order and letter case of its header."""
    if set(table.names) == set(columns):
        return table.names
    known = dict(zip(_folded(columns), columns, strict=True))
    if len(known) < len(columns) or sorted(_folded(table.names)) != sorted(known):
        raise DataError(
            f"{_OWNER}: the header of {table.place} has {paths.some(table.names, 12)}, but the files before it have "
            f"{paths.some(columns, 12)}. Give all files the same columns."
        )
    return [known[name] for name in _folded(table.names)]


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", text))


def _parse_numbers(fields: Sequence[str], default: Any, line_numbers: Sequence[int], place: str) -> np.ndarray:
    whole = isinstance(default, int)
    low, high = (_INT32.min, _INT32.max) if whole else (-_FLOAT32_MAX, _FLOAT32_MAX)
    if "_" not in "".join(fields):  # Python would read 1_0 as ten
        with contextlib.suppress(ValueError, OverflowError):
            values = np.fromiter(map(int if whole else float, fields), np.float64, len(fields))
            if low <= values.min() and values.max() <= high:
                return values

    values = np.full(len(fields), default, np.float64)
    for row, field in enumerate(fields):
        text = field.strip()
        if not text:
            continue
        value: float | None
        if whole:
            value = int(match[1]) if (match := _WHOLE_NUMBER.fullmatch(text)) else None
        elif re.fullmatch(r"[+-]?(nan|inf|infinity)", text, re.IGNORECASE):
            values[row] = float(text)
            continue
        else:
            value = float(text) if _is_number(text) else None
        if value is None or not low <= value <= high:
            wanted, other = ("an int32", "0.0 or ''") if whole else ("a float32", "''")
            raise DataError(
                f"{_OWNER}: line {line_numbers[row]} of {place}, holds {field!r:.80}, which is not {wanted}. Write "
                "numbers with a decimal point and no units or thousands separators, and leave missing ones empty; "
                f"or give this column the default {other} in column_defaults, which follows the order of the columns."
            )
        values[row] = value
    return values
