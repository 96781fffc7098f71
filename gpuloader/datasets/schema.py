"""MindSpore's `Schema`: the names, types and shapes of a dataset's columns."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpuloader.core import checks
from gpuloader.sources.records.features import STRING, Field
from gpuloader.storage import paths

_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_TYPES = ("bool", *_INTEGERS, "float16", "float32", "float64", STRING)


class Schema:
    """Columns, added one by one or read from a JSON file. Those of a JSON object come sorted by name.

    >>> schema = Schema()
    >>> schema.add_column("boxes", "float32", [-1, 4])
    >>> schema.columns
    {'boxes': {'type': 'float32', 'shape': [-1, 4]}}
    """

    def __init__(self, schema_file: paths.Path | None = None) -> None:
        self.columns: dict[str, dict[str, Any]] = {}
        self.names: tuple[str, ...] = ()  # in the order of a dataset's columns
        self._any_length: set[str] = set()  # columns whose -1 was given, unlike the default's
        self.num_rows = 0  # the most rows to read; 0 is all
        if schema_file is not None:
            path = paths.file("Schema", "schema_file", schema_file)
            try:
                with open(path, "rb") as file:
                    self.from_json(json.load(file))
            except (ValueError, TypeError) as error:
                raise ValueError(f"{paths.printable(path)} is not a schema in JSON: {error}") from None

    def add_column(self, name: str, de_type: Any, shape: Sequence[int] | None = None) -> None:
        """`de_type` is a NumPy type, its name, or "string". `shape` is [] for a scalar, and one size may be -1."""
        if not isinstance(name, str) or not name or name in self.columns:
            raise ValueError(f"Schema: a column needs a name of its own, not {name!r}.")
        kind = np.dtype(de_type).name if isinstance(de_type, type) else str(de_type).lower()
        kind = STRING if kind == "str" else kind
        checks.one_of("Schema", f"the type of {name!r}", kind, _TYPES)
        if not isinstance(shape, list | tuple | None):
            raise TypeError(f"Schema: the shape of {name!r} must be a list of sizes, not {shape!r}.")
        sizes = [-1] if shape is None else [checks.integer("Schema", "each size", size, -1, 2**31) for size in shape]
        if sizes.count(-1) > 1 or 0 in sizes or np.prod(np.abs(sizes), dtype=float) > 2**62:
            raise ValueError(f"Schema: the shape of {name!r} needs sizes above 0 and at most one -1, not {shape}.")
        self.columns[name] = {"type": kind, "shape": sizes}
        self.names += (name,)
        if shape is not None and -1 in sizes:
            self._any_length.add(name)

    def parse_columns(self, columns: Mapping[str, Mapping[str, Any]] | Sequence[Mapping[str, Any]]) -> None:
        """Add columns given as {name: {"type": ..., "shape": ...}}, or as a list of such dicts with a "name"."""
        if isinstance(columns, Mapping):
            earlier = self.names
            self.parse_columns([{**column, "name": name} for name, column in columns.items()])
            self.names = (*earlier, *sorted(columns))
            return
        for column in columns:
            if not isinstance(column, Mapping) or not {"name", "type"} <= column.keys():
                raise ValueError(f"Schema: each column needs a name and a type, but one is {column!r}.")
            self.add_column(
                column["name"], column["type"], column.get("shape", [] if column.get("rank") == 0 else None)
            )

    def from_json(self, json_obj: Mapping[str, Any]) -> None:
        if not isinstance(json_obj, Mapping) or "columns" not in json_obj:
            raise ValueError('Schema: expected a dict with "columns".')
        self.parse_columns(json_obj["columns"])
        self.num_rows = checks.integer("Schema", "numRows", json_obj.get("numRows", 0), 0)

    def to_json(self) -> str:
        columns = [{"name": name, **self.columns[name]} for name in self.names]  # a list keeps its order
        return json.dumps({"columns": columns} | ({"numRows": self.num_rows} if self.num_rows else {}), indent=2)

    def fields(self) -> list[Field]:
        return [
            Field(name, column["type"], tuple(column["shape"]), name in self._any_length)
            for name, column in self.columns.items()
        ]
