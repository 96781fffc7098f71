"""From a finished chunk to the rows that the consumer gets."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from gpuloader.backends.base import Output
from gpuloader.backends.cpu.arrays import HostArray
from gpuloader.core import gather, values
from gpuloader.core.column import Column
from gpuloader.core.errors import DataError, UsageError
from gpuloader.core.ragged import Ragged
from gpuloader.pipeline.running.chunk import Chunk
from gpuloader.pipeline.running.run import Job, Run
from gpuloader.pipeline.running.stages import Stage, run_stages


@dataclass(frozen=True)
class Form:
    """How rows are handed out."""

    names: tuple[str, ...]
    framework: str | None = None
    as_dict: bool = False
    on_host: bool = False


@dataclass(frozen=True)
class _Inner:
    """A numeric array from inside a Python value: row `row` of the output's column for `kind`."""

    kind: tuple[np.dtype, int]
    row: int


class Delivery:
    """A chunk on its way from the thread that made it to the consumer."""

    def __init__(self, chunk: Chunk, form: Form, job: Job) -> None:
        self._form, self._specs, self.size = form, chunk.specs, len(chunk)
        # The elements that are not delivered: the error to raise in each one's place, or None for a skipped sample.
        self.failed: dict[int, BaseException | None] = {}
        if chunk.errors is not None:
            for row in np.flatnonzero(chunk.failed).tolist():
                self.failed[row] = None if job.run.skips(chunk, row) else chunk.errors[row]
        good = chunk.without_failures()
        self._inner: dict[tuple[np.dtype, int], list[np.ndarray]] = {}
        self._values: dict[str, list[Any]] = {}
        numeric = {}
        for name in form.names if len(good) else ():
            if (column := good.columns[name]).is_numeric:
                numeric[name] = column
            else:
                self._values[name] = [self._pack(row) for row in values.rows_of(column)]
        columns = numeric | {kind: Column.from_rows(arrays) for kind, arrays in self._inner.items()}
        if form.framework:
            columns = {key: gather.in_native_order(column) for key, column in columns.items()}
        if form.framework == "jax":
            _check_fit_for_jax(columns, job)
        self._keys = list(columns)
        self.output: Output = job.workspace.finish(list(columns.values()), form.on_host)
        self._inner.clear()

    def _pack(self, value: Any) -> Any:
        """Numeric arrays inside dicts, or in a column of mixed types, go to the device like any other."""
        if isinstance(value, dict):
            return {key: self._pack(item) for key, item in value.items()}
        if isinstance(value, Ragged):
            if self._form.framework == "jax":
                raise UsageError(
                    "JAX needs fixed shapes, so use padded_batch() for columns with an entry for each object."
                )
            return value.converted(self._pack)
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
            return value
        kind = value.dtype, value.ndim
        self._inner.setdefault(kind, []).append(value)
        return _Inner(kind, len(self._inner[kind]) - 1)

    def rows(self) -> Iterator[Any]:
        """The delivered elements. Call `output.claim` first, and again before taking each.

        They are made one at a time, because thousands of new lists at once would set off the garbage collector.
        """
        form = self._form
        arrays = {key: self._arrays(key, column) for key, column in zip(self._keys, self.output.columns, strict=True)}
        inner = {key: list(found) for key, found in arrays.items() if not isinstance(key, str)}
        arrays |= {name: map(self._unpack, rows, repeat(inner)) for name, rows in self._values.items()}
        rows = zip(*(arrays[name] for name in form.names if arrays), strict=True)
        return map(dict, map(zip, repeat(form.names), rows)) if form.as_dict else map(list, rows)

    def _unpack(self, value: Any, arrays: dict[Any, list[Any]]) -> Any:
        if isinstance(value, dict):
            return {key: self._unpack(item, arrays) for key, item in value.items()}
        if isinstance(value, Ragged):
            return value.converted(lambda array: self._unpack(array, arrays))
        if isinstance(value, _Inner):
            return arrays[value.kind][value.row]
        if isinstance(value, values.Opaque):
            return value.value
        return value.view(HostArray) if isinstance(value, np.ndarray) else value

    def _arrays(self, key: Any, column: Column) -> Iterable[Any]:
        flat = self.output.array(column.data)
        shape = column.shape
        arrays: Iterable[Any]
        if shape is None:
            spans = zip(column.offsets.tolist(), column.shapes.tolist(), strict=True)
            arrays = (flat[start : start + math.prod(sides)].reshape(sides) for start, sides in spans)
        else:
            start = int(column.offsets[0])
            block = flat[start : start + len(column) * math.prod(shape)].reshape((len(column), *shape))
            rows = range(len(column))
            arrays = map(block.__getitem__, rows if shape else zip(rows, repeat(...)))  # `...` keeps a scalar an array
        if key in self._specs and self._specs[key].permuted:
            arrays = (array.swapaxes(-1, -2).swapaxes(-2, -3) for array in arrays)
        if framework := self._form.framework:
            return map(self.output.convert, arrays, repeat(column.dtype), repeat(framework))
        return arrays


def one_element(fetch: Callable[[Job], Chunk], stages: Sequence[Stage], form: Form, run: Run) -> Any:
    """Made here and now."""
    with run.job() as job:
        delivery = Delivery(run_stages(stages, fetch(job), job), form, job)
    if error := delivery.failed.get(0):
        raise error
    delivery.output.claim(form.framework)
    return next(delivery.rows())


def _check_fit_for_jax(columns: dict[Any, Column], job: Job) -> None:
    """JAX cuts 64-bit integers to 32 bits without a word."""
    import jax

    for name, column in columns.items():
        if column.dtype.kind in "iu" and (narrow := jax.dtypes.canonicalize_dtype(column.dtype)) != column.dtype:
            found = np.concatenate(job.workspace.to_host(column).rows(), axis=None)
            if len(wide := found[found.astype(narrow) != found]):
                raise DataError(
                    f"Column {name!r} holds {wide[0]}, which does not fit JAX's {narrow}. Call "
                    "jax.config.update('jax_enable_x64', True), or leave the column out with project()."
                )
