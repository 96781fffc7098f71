"""From `tf.train.Example` records to columns."""

import dataclasses
import math
import re
import warnings
from collections.abc import Sequence

import numpy as np

from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows, DataError
from gpuloader.formats import tfrecord
from gpuloader.formats.tfrecord import BYTES, FLOATS, INTEGERS, KIND_NAMES, Feature
from gpuloader.sources.base import each_row, refuse_damaged
from gpuloader.storage import paths

STRING = "string"
_FOR_EACH_OBJECT = re.compile(r"(^|/)objects?/")  # as the Object Detection API and TFDS name features


@dataclasses.dataclass(frozen=True)
class Field:
    """What a schema asks of a column. Without a type or shape it is given as stored."""

    name: str
    type: str | None = None  # the name of a NumPy type, or STRING
    shape: tuple[int, ...] | None = None  # one size may be -1
    any_length: bool = dataclasses.field(default=False, repr=False)  # the -1 was asked for; no part of a fingerprint


class MissingFeature(DataError):
    """None of the records that were looked at has a feature that was asked for."""


class Examples:
    """Turns records into columns. The first few records decide which there are, and what each holds."""

    def __init__(
        self,
        place: str,
        first: Column,
        schema: Sequence[Field] | None = None,
        columns_list: Sequence[str] | None = None,
    ) -> None:
        records = first.rows()
        names = list(map(tfrecord.feature_names, records))
        features, problems = tfrecord.parse(first.host, first.offsets, first.sizes, [b"", *set().union(*names) - {b""}])
        good = [row for row in range(len(records)) if row not in problems]
        if not good:
            raise DataError(f"None of the first records of {place} can be read: {problems[0]}. Check the file.")
        self._stored_names = {paths.printable(name): name for row in good for name in sorted(names[row])}
        fields = {field.name: field for field in schema or map(Field, self._stored_names)}
        if schema is None and columns_list is None:
            usual = {
                name for name in fields if 2 * sum(self._stored_names[name] in names[row] for row in good) >= len(good)
            }
            if rare := sorted(fields.keys() - usual):
                warnings.warn(
                    f"Features of {place} that few records have are left out: {paths.some(rare)}. "
                    "Choose the columns with columns_list.",
                    stacklevel=1,
                )
            columns_list = sorted(usual)
        self.columns = tuple(fields if columns_list is None else columns_list)
        if not self.columns:
            raise DataError(f"The first records of {place} have no feature in common. Check the file.")
        for name in self.columns:
            if name not in self._stored_names:
                raise MissingFeature(f"{place} has no feature {name!r}. It has {paths.some(self._stored_names, 20)}.")
            if name not in fields:
                raise ValueError(f"columns_list names {name!r}, but the schema has only {paths.some(fields, 20)}.")
        self.fields = [fields[name] for name in self.columns]
        self._kinds = [_usual_kind(features[self._stored_names[name]].kinds[good]) for name in self.columns]
        self._lists = [
            _is_list(field, kind, features[self._stored_names[field.name]], good)
            for field, kind in zip(self.fields, self._kinds, strict=True)
        ]
        for field, kind in zip(self.fields, self._kinds, strict=True):
            if kind in KIND_NAMES and not _can_hold(field, kind):
                raise DataError(
                    f"The feature {field.name!r} of {place} holds {KIND_NAMES[kind]}, not {field.type}. "
                    "Correct the schema: byte strings can be uint8, int8 or string, and floats float32 or float64."
                )

    def parse(self, records: Column) -> dict[str, Column]:
        """Columns of single byte strings point into the buffer of `records`."""
        names = [self._stored_names[name] for name in self.columns]
        features, problems = tfrecord.parse(records.host, records.offsets, records.sizes, names)
        refuse_damaged({row: f"{problem}. Restore the file." for row, problem in problems.items()})
        columns = {}
        for field, name, kind, is_list in zip(self.fields, names, self._kinds, self._lists, strict=True):
            feature = features[name]
            if kind not in KIND_NAMES:  # the first records had only empty lists of no kind
                kinds = (_usual_kind(feature.kinds), INTEGERS, FLOATS, BYTES)
                kind = next(kind for kind in kinds if kind in KIND_NAMES and _can_hold(field, kind))
            absent = (
                f"it has no feature {field.name!r}. Add it, leave it out of columns_list, or give it the shape [-1] "
                "in a schema if it is a list that may be empty."
            )
            other = f"its feature {field.name!r} does not hold {KIND_NAMES[kind]}, as the first records' do."
            wrong = (feature.kinds != kind) & (feature.word_counts > 0)
            refuse_damaged(
                each_row((feature.kinds == tfrecord.ABSENT) & (not is_list), absent) | each_row(wrong, other)
            )
            columns[field.name] = (
                _byte_strings(field, feature, records.host, is_list)
                if kind == BYTES
                else _numbers(field, feature, kind)
            )
        return columns


def _usual_kind(kinds: np.ndarray) -> int:
    return int(np.bincount(kinds[kinds >= BYTES], minlength=1).argmax())


def _is_list(field: Field, kind: int, feature: Feature, rows: list[int]) -> bool:
    """Whether a feature has any number of values, so that a record which leaves it out has none."""
    if field.shape is not None and -1 not in field.shape:
        return False
    counts = set(feature.word_counts[rows][feature.kinds[rows] != tfrecord.ABSENT].tolist())
    if len(counts) > 1 or 0 in counts:
        return True
    if kind == BYTES and field.type in ("uint8", "int8"):  # a -1 then counts the bytes of one string
        return False
    has_several_strings = kind == BYTES and counts != {2}  # each takes two words
    return field.any_length or has_several_strings or bool(_FOR_EACH_OBJECT.search(field.name))


def _can_hold(field: Field, kind: int) -> bool:
    if field.type is None:
        return True
    if kind == INTEGERS:
        return field.type != STRING
    return field.type in (("uint8", "int8", STRING) if kind == BYTES else ("float32", "float64"))


def _misfit(mask: np.ndarray, field: Field, problem: str) -> None:
    if reasons := each_row(mask, f"its feature {field.name!r} {problem}. Correct the schema."):
        raise BadRows(reasons)


def _shapes(field: Field, counts: np.ndarray) -> np.ndarray:
    if field.shape is None:
        return counts.reshape(-1, 1).copy()
    fixed = math.prod(size for size in field.shape if size != -1)
    wrong = counts % fixed != 0 if -1 in field.shape else counts != fixed
    _misfit(wrong, field, f"has a number of values that does not fit the shape {list(field.shape)}")
    shape = np.array(field.shape, np.int64)
    return np.where(shape == -1, counts[:, None] // fixed, shape)


def _numbers(field: Field, feature: Feature, kind: int) -> Column:
    stored = feature.words.astype(np.uint32).view(np.float32) if kind == FLOATS else feature.words
    with np.errstate(all="ignore"):
        cast = stored.astype(field.type or stored.dtype, copy=False)
        # TensorFlow stores a uint64 as the int64 with the same bits, and that round trip is exact.
        if kind == INTEGERS and cast is not stored and (changed := cast.astype(np.int64) != stored).any():
            rows = feature.word_counts.cumsum().searchsorted(np.flatnonzero(changed), "right")
            _misfit(np.bincount(rows) > 0, field, f"has a value that {field.type} cannot hold")
    return Column.packed(cast, _shapes(field, feature.word_counts))


def _byte_strings(field: Field, feature: Feature, data: np.ndarray, is_list: bool) -> Column:
    (starts, sizes), counts = feature.words.reshape(-1, 2).T.copy(), feature.word_counts // 2
    as_objects = is_list and field.type is None
    if field.type != STRING and not as_objects and (counts == 1).all():
        return Column(data if field.type != "int8" else data.view(np.int8), starts, _shapes(field, sizes))

    spans = zip(starts.tolist(), sizes.tolist(), strict=True)
    strings = [data[start : start + size].tobytes() for start, size in spans]
    if as_objects:
        return Column.packed(np.array(strings, object), counts[:, None])
    rows = [strings[end - count : end] for end, count in zip(counts.cumsum().tolist(), counts.tolist(), strict=True)]
    if field.type is None:
        return Column.from_rows(
            [np.frombuffer(row[0], np.uint8) if len(row) == 1 else np.array(row, object) for row in rows]
        )
    if field.type == STRING:
        texts = [string.decode(errors="replace") for string in strings]
        is_binary = [text.encode() != string for text, string in zip(texts, strings, strict=True)]
        _misfit(
            np.bincount(np.arange(len(rows)).repeat(counts), is_binary) > 0,
            field,
            "is not UTF-8 text, so it needs uint8",
        )
        return Column.packed(np.array(texts, object), _shapes(field, counts))
    # Several strings as numbers: only as the rows of a matrix, so that it still shows where each one ends.
    lengths = [set(map(len, row)) for row in rows]
    uneven = [
        len(row) > 1 and (len(each) > 1 or len(field.shape or ()) < 2) for row, each in zip(rows, lengths, strict=True)
    ]
    _misfit(np.array(uneven), field, "has several byte strings, which need the type string, or one length and rank 2")
    flat = np.frombuffer(b"".join(strings), field.type)
    return Column.packed(flat, _shapes(field, np.array([sum(map(len, row)) for row in rows])))
