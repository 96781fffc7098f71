"""Collecting a dataset's images and objects into the few arrays of its index."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gpuloader.formats import regions
from gpuloader.storage.files import FileList, Names, pack_names
from gpuloader.storage.index_cache import Index, pack_notes

_CORNERS_AT_ONCE = 1 << 20
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_FARTHEST_CORNER = 1 << 16  # tracing an edge takes time by its length


class Fault(Exception):
    """What is wrong with one annotation. The caller knows its file and number."""


def numbers(what: str, values: Any, count: int | None = None) -> "array[float]":
    """Finite numbers, from a list of them or of their spellings."""
    try:
        found = values if isinstance(values, array) else array("d", map(float, values))
    except (TypeError, ValueError, OverflowError):
        found = None
    if found is None or isinstance(values, str) or count not in (None, len(found)):
        raise Fault(f"its {what} must be {count or 'a list of'} numbers, not {values!r:.80}")
    if not sum(map(abs, found)) <= _FLOAT32_MAX:
        raise Fault(f"its {what}, {found.tolist()!r:.80}, is not finite")
    return found


def whole(what: str, value: Any) -> int:
    """A count, a flag or a class, however it is spelled."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = -1.0
    if not (number.is_integer() and 0 <= number < 1 << 32):
        raise Fault(f"its {what} must be a whole number from 0, not {value!r:.80}")
    return int(number)


def check_box(spelled: Sequence[float], form: str, corners: Sequence[float], height: float, width: float) -> None:
    """A side of 0 is one that is not known."""
    left, top, right, bottom = corners
    if right < left or bottom < top:
        raise Fault(f"its box {list(spelled)} is inside out as {form}")
    if right < 0 or bottom < 0 or 0 < width < left or 0 < height < top:
        raise Fault(f"its box {list(spelled)}, as {form}, lies outside the image of {width} x {height}")


class Table:
    """Objects may come in any order. Those of a row with a fault are never read, so they need not be whole."""

    def __init__(self, fields: Mapping[str, tuple[type, tuple[int, ...]]]) -> None:
        """`fields` has the dtype and shape of each value that an object has."""
        self._fields = fields
        self._values = {name: array("d") for name in fields}
        self._names: list[str] = []
        self._sides, self._rows, self._spans = array("q"), array("q"), array("q")
        self._polygon_bounds, self._corners, self._runs = array("q", [0]), array("d"), array("q")
        self._faults: dict[int, str] = {}

    def add_image(self, name: str, height: int = 0, width: int = 0) -> int:
        """Returns its row. The sides are those that the annotations state, if they do."""
        self._names.append(name)
        self._sides.extend((height, width))
        return len(self._names) - 1

    def sides(self, row: int) -> tuple[int, int]:
        return self._sides[2 * row], self._sides[2 * row + 1]

    def add_object(
        self,
        row: int,
        values: Mapping[str, Iterable[float]],
        polygons: Sequence["array[float]"] = (),
        runs: np.ndarray | None = None,
    ) -> None:
        for polygon in polygons:
            if len(polygon) % 2 or max(max(polygon), -min(polygon)) > _FARTHEST_CORNER + max(self.sides(row)):
                raise Fault(f"its outline {polygon.tolist()!r:.80} must be pairs of x and y near the image")
        self._rows.append(row)
        for name, stored in self._values.items():
            stored.extend(values[name])
        first_polygon, first_run = len(self._polygon_bounds) - 1, len(self._runs)
        for polygon in polygons:
            self._corners.extend(polygon)
            self._polygon_bounds.append(len(self._corners) // 2)
        if runs is not None:
            self._runs.frombytes(runs.astype(np.int64).tobytes())
        self._spans.extend((first_polygon, first_polygon + len(polygons), first_run, len(self._runs)))

    def add_fault(self, row: int, place: str, fault: object) -> None:
        self._faults.setdefault(row, f"{place}: {fault}. Mend or remove it.")

    def index(self, root: str, **notes: Any) -> Index:
        """The images' names are paths from `root`. `notes` are kept as JSON."""
        names, rows = Names.of(pack_names(self._names)), np.array(self._rows, np.int64)
        order = rows.argsort(kind="stable")
        corners = np.frombuffer(self._corners)
        pieces = np.array_split(corners, len(corners) // _CORNERS_AT_ONCE + 1)
        index = {
            "names": names.data,
            "name_bounds": names.bounds,
            "sides": np.array(self._sides, np.int64).reshape(-1, 2),
            "first_objects": rows[order].searchsorted(np.arange(len(names) + 1)),
            "spans": np.array(self._spans, np.int64).reshape(-1, 4)[order],
            "polygon_bounds": np.array(self._polygon_bounds, np.int64),
            "corners": np.concatenate(list(map(regions.as_float32, pieces))).reshape(-1, 2),
            "runs": np.array(self._runs, np.uint32),
            "file_sizes": FileList.under(root, names).sizes,
            **pack_notes(faults=self._faults, **notes),
        }
        for name, (dtype, shape) in self._fields.items():
            index[f"field {name}"] = np.frombuffer(self._values[name]).reshape(len(rows), *shape)[order].astype(dtype)
        return index
