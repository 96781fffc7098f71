"""The unit of work: many rows, with what the pipeline must remember about each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpuloader.backends.base import Workspace
from gpuloader.core import gather
from gpuloader.core.column import Column, runs
from gpuloader.core.errors import DataError
from gpuloader.core.spec import COORDINATES, UNKNOWN, Role, Spec

ROW_BITS = 40  # of an origin; the rest is the source's number


@dataclass(eq=False)
class Chunk:
    """Its elements, which `len` counts and `take` picks, are rows; or groups of rows that will become batches.

    A failed row keeps its place and shows some good row's values. If every row failed, there are no columns.
    """

    columns: dict[str, Column]
    keys: np.ndarray  # uint64, the root of each row's random draws
    origins: np.ndarray  # int64, each row's source and number there, for messages
    errors: np.ndarray | None = None  # each row's exception or None
    sizes: np.ndarray | None = None  # rows in each group
    numbers: np.ndarray | None = None  # each group's batch number, or its bucket's
    inner_keys: Column | None = None  # where the rows are batches: the keys of their samples
    specs: Mapping[str, Spec] = field(default_factory=dict)  # of the columns of which anything is known

    def __len__(self) -> int:
        return len(self.keys if self.sizes is None else self.sizes)

    def spec(self, name: str) -> Spec:
        return self.specs.get(name, UNKNOWN)

    @property
    def source_rows(self) -> np.ndarray:
        return self.origins & (1 << ROW_BITS) - 1

    @property
    def failed(self) -> np.ndarray:
        return np.zeros(len(self.keys), bool) if self.errors is None else np.not_equal(self.errors, np.array(None))

    @property
    def good_rows(self) -> np.ndarray:
        return np.flatnonzero(~self.failed)

    def take(self, elements: np.ndarray) -> "Chunk":
        if self.sizes is None or self.numbers is None:
            return self.take_rows(elements)
        sizes = self.sizes[elements]
        rows = runs((self.sizes.cumsum() - self.sizes)[elements], sizes)
        return replace(self.take_rows(rows), sizes=sizes, numbers=self.numbers[elements])

    def take_rows(self, rows: np.ndarray) -> "Chunk":
        """These rows, in no groups."""
        return Chunk(
            {name: column.take(rows) for name, column in self.columns.items()},
            self.keys[rows],
            self.origins[rows],
            None if self.errors is None else self.errors[rows],
            inner_keys=None if self.inner_keys is None else self.inner_keys.take(rows),
            specs=self.specs,
        )

    def without_failures(self) -> "Chunk":
        """The good rows, in what is left of their groups."""
        if self.errors is None:
            return self
        good = self.good_rows
        sizes = None if self.sizes is None else np.diff(np.searchsorted(good, self.sizes.cumsum()), prepend=0)
        return replace(self.take_rows(good), errors=None, sizes=sizes, numbers=self.numbers)

    def failing(self, errors: Mapping[int, BaseException]) -> "Chunk":
        """With errors for some good rows, numbered as in `without_failures`."""
        if not errors:
            return self
        marked = np.full(len(self.keys), None) if self.errors is None else self.errors.copy()
        good = self.good_rows
        for row, error in errors.items():
            marked[good[row]] = error
        return replace(self, errors=marked)

    def holding(self, columns: Mapping[str, Column]) -> "Chunk":
        """With these columns, which have values for the good rows only."""
        if self.errors is None:
            return replace(self, columns=dict(columns))
        good = self.good_rows
        shown = np.zeros(len(self.keys), np.int64)
        shown[good] = np.arange(len(good))
        return replace(self, columns={name: column.take(shown) for name, column in columns.items() if len(good)})


def join_columns(columns: Sequence[Column], workspace: Workspace | None) -> Column:
    """The rows of all these columns in order; on the device if any of them is there."""
    first = columns[0]
    if len(columns) == 1:
        return first
    if workspace is None:
        joined = gather.concatenate(columns)
    elif not any(column.on_device for column in columns):
        joined = _in_common_buffer(columns) or gather.concatenate(columns)
    elif any((column.dtype, column.rank) != (first.dtype, first.rank) for column in columns):
        joined = gather.concatenate([workspace.to_host(column) for column in columns])
    else:
        joined = workspace.empty(np.concatenate([column.shapes for column in columns]), first.dtype)
        start = 0
        for column in columns:
            workspace.copy(column, joined.take(slice(start, start + len(column))))
            start += len(column)
    headers = [column.headers for column in columns if column.headers is not None]
    if len(headers) == len(columns):
        return replace(joined, headers=np.concatenate(headers))
    # Headers can only be parsed on the host.
    return workspace.to_host(joined) if headers and workspace else joined


def _in_common_buffer(columns: Sequence[Column]) -> Column | None:
    """Files that were staged in one buffer, joined with no copy."""
    buffer = columns[0].host.base
    if not isinstance(buffer, np.ndarray) or buffer.dtype != np.uint8 or buffer.strides != (1,):
        return None
    if any(
        each.host.base is not buffer or each.dtype != np.uint8 or each.rank != 1 or each.lasting for each in columns
    ):
        return None
    offsets = [each.offsets + (each.host.ctypes.data - buffer.ctypes.data) for each in columns]
    return Column(buffer, np.concatenate(offsets), np.concatenate([each.shapes for each in columns]))


def join(chunks: Sequence[Chunk], workspace: Workspace | None = None) -> Chunk:
    """The elements of all these chunks, in order."""
    if len(chunks) == 1:
        return chunks[0]

    def joined(field: str) -> np.ndarray:
        return np.concatenate([getattr(chunk, field) for chunk in chunks])

    whole = Chunk({}, joined("keys"), joined("origins"))
    if any(chunk.errors is not None for chunk in chunks):
        whole.errors = np.concatenate([np.full(len(c.keys), None) if c.errors is None else c.errors for c in chunks])
    if chunks[0].sizes is not None:
        whole.sizes, whole.numbers = joined("sizes"), joined("numbers")
    inner_keys = [chunk.inner_keys for chunk in chunks if chunk.inner_keys is not None]
    if len(inner_keys) == len(chunks):
        whole.inner_keys = gather.concatenate(inner_keys)
    pieces = [good for chunk in chunks if len((good := chunk.without_failures()).keys)]
    names = pieces[0].columns if pieces else ()
    whole.specs = {name: common_spec(name, [piece.spec(name) for piece in pieces]) for name in names}
    return whole.holding({name: join_columns([piece.columns[name] for piece in pieces], workspace) for name in names})


def common_spec(name: str, specs: Sequence[Spec]) -> Spec:
    """Of a column whose rows come from several places. What one of them knows holds for all."""
    if len(known := set(specs)) == 1:
        return specs[0]
    forms = {(spec.format, spec.normalized, spec.flip_order) for spec in known if spec.role in COORDINATES}
    if len(forms) > 1 or {"HWC", "CHW"} <= {spec.axes for spec in known}:
        what = "coordinates in several forms" if len(forms) > 1 else "its channels first in only some rows"
        raise DataError(
            f"Column {name!r} has {what}. Give the datasets that are joined the same ConvertBoxes, HWC2CHW or ToTensor."
        )
    if len({(spec.fill, spec.upright) for spec in known if spec.role in (*COORDINATES, Role.MASK)}) > 1:
        raise DataError(
            f"Column {name!r} has another `fill` or `upright` in only some rows. Before joining the datasets, declare "
            "one fill for all, and map Decode() on those that are upright."
        )
    return max(specs, key=lambda spec: (spec.role is not Role.OTHER, bool(spec.per), spec.reach))


def detached(chunk: Chunk, workspace: Workspace) -> Chunk:
    """The chunk in host memory that outlives the workspace."""

    def kept(column: Column) -> Column:
        if column.on_device:
            return workspace.to_host(column)
        return column if column.lasting else gather.packed_copy(column)

    return replace(chunk, columns={name: kept(column) for name, column in chunk.columns.items()})


def compact(chunk: Chunk) -> Chunk:
    """A host chunk that is to be kept for a while, no longer holding on to many rows that were left out of it."""

    def kept(column: Column) -> Column:
        return column if column.lasting or 2 * column.total_size >= column.data.size else gather.packed_copy(column)

    return replace(chunk, columns={name: kept(column) for name, column in chunk.columns.items()})
