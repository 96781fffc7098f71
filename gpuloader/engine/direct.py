"""Running ops on one sample, outside any pipeline."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuloader.backends import Backend, open_backend
from gpuloader.backends.base import Output, Workspace
from gpuloader.core import random
from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows, DamagedSampleError, DataError
from gpuloader.core.spec import UNKNOWN, Role, Spec
from gpuloader.engine import remembered
from gpuloader.engine.chain import Context, Link, run_ops
from gpuloader.engine.draft import Draft
from gpuloader.engine.execute import Executor

_MASK, _NO_MASK = Spec(Role.MASK), Spec(Role.CONTINUOUS)
_MEMORY_LIMIT = 256 << 20  # these back ends last as long as the process, so they keep little for reuse


@functools.cache
def _backend(device: str) -> Backend:
    return open_backend(device, memory_limit=_MEMORY_LIMIT)


def run_on_sample(links: Sequence[Link], sample: Sequence[Any], masks: Sequence[bool] | None) -> Any:
    """A new array for each value of `sample`, or a list of patches; several come as a tuple.

    Results are NumPy arrays, or CuPy arrays on the same GPU if any value is one. Ops that mix rows take whole batches.
    """
    name = links[0].name
    if not sample:
        raise TypeError(f"{name}: give the op a value to work on, as in op(image).")
    if masks is not None and (len(masks) != len(sample) or not all(isinstance(flag, bool) for flag in masks)):
        raise TypeError(f"{name}: masks must hold True or False for each of the {len(sample)} values, not {masks!r}.")
    gpu = next((value.device.id for value in sample if _is_cupy(value)), None)
    key = random.next_direct_key() if any(link.is_random for link in links) else None
    size = _batch_size(name, sample) if any(link.mixes_rows for link in links) else None
    is_one_array = len(sample) == 1 and isinstance(sample[0], np.ndarray) and masks is None and size is None
    try:
        with _backend("cpu" if gpu is None else f"cuda:{gpu}").workspace() as workspace:
            rows = [_column(value, workspace) if size is None else workspace.adopt(value) for value in sample]
            if is_one_array and (result := remembered.run(links, rows[0], key, workspace)) is not None:
                return result
            specs = [UNKNOWN] * len(sample) if masks is None else [_MASK if flag else _NO_MASK for flag in masks]
            keys = np.array([key or 0], np.uint64) if size is None else random.row_keys(key or 0, np.arange(size))
            context = Context(Executor(workspace), batch_sizes=None if size is None else np.array([size]))
            drafts = run_ops(list(enumerate(links)), list(map(Draft, rows, specs)), random.Draws(keys), context)
            output = workspace.finish([draft.column() for draft in drafts])
    except BadRows as error:
        raise (DamagedSampleError if error.damaged else DataError)(str(error)) from None
    output.claim(None)
    results = [_result(output, column, size) for column in output.columns]
    results = [list(each) if draft.spec.per == "patch" else each for each, draft in zip(results, drafts, strict=True)]
    return results[0] if len(results) == 1 else tuple(results)


def _batch_size(name: str, sample: Sequence[Any]) -> int:
    sizes = {len(value) if np.ndim(value) else 0 for value in sample}
    if len(sizes) > 1 or 0 in sizes:
        raise DataError(f"{name}: give it batches with one number of rows, not {sorted(sizes)}.")
    return sizes.pop()


def _result(output: Output, column: Column, batch_size: int | None) -> Any:
    if batch_size is None and not column.on_device:
        return column.row(0)
    flat = output.array(column.data) if column.on_device else column.host
    return flat.reshape((() if batch_size is None else (batch_size,)) + tuple(column.shapes[0].tolist()))


def _is_cupy(value: Any) -> bool:
    cupy = sys.modules.get("cupy")  # whoever holds such an array has imported it
    return cupy is not None and isinstance(value, cupy.ndarray)


def _column(value: Any, workspace: Workspace) -> Column:
    if _is_cupy(value):
        return workspace.adopt(value[None])
    array = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.asarray(value)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return Column(array.ravel(), np.zeros(1, np.int64), np.array([array.shape], np.int64))
