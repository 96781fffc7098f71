"""Launching edits: one launch for each round, whatever kinds it holds, and one more if any of them is measured."""

import numpy as np

from gpuloader.backends.cuda.passes import DTYPES, address
from gpuloader.backends.cuda.queue import Queue
from gpuloader.core.column import Column
from gpuloader.core.edits import EDIT, LAST_MEASURED, MOST_MEASURED_CHANNELS, Edits, locate
from gpuloader.native import jit

# These mirror kernels/edit.cuh and kernels/edit_measure.cu.
_THREADS, _MEASURE_THREADS, _MEASURE_BYTES = 256, 768, MOST_MEASURED_CHANNELS * 256
_ELEMENTS_PER_BLOCK = 24 * _THREADS
_MOST_BLOCKS_PER_IMAGE = 1024


def run_edits(queue: Queue, edits: Edits, first: Column, second: Column) -> None:
    data = queue.upload(np.frombuffer(edits.data, np.uint8)) if edits.data else 0
    records, rounds = _by_round(locate(edits.records, (first, second), (address(first), address(second)), data))
    start, dtype = queue.upload(records), DTYPES[first.dtype]
    measures = queue.temporary(rounds[:, 0].max(initial=0) * _MEASURE_BYTES)
    for measured, others, elements in rounds.tolist():
        queue.launch("edit_measure", "edit_measure", measured, _MEASURE_THREADS, measures, start, dtype)
        grid = (measured + others, min(-(-elements // _ELEMENTS_PER_BLOCK), _MOST_BLOCKS_PER_IMAGE))
        queue.launch("edit", f"edit_{first.dtype.itemsize}", grid, _THREADS, start, measures, dtype)
        start += (measured + others) * EDIT.itemsize


@jit()
def _by_round(records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The records by round, measured ones first; and each round's count of those, of the others, and largest size."""
    count = 0
    for edit in records:
        count = max(count, edit.round + 1)
    rounds, places = np.zeros((count, 3), np.int64), np.zeros(2 * count, np.int64)
    for edit in records:
        rounds[edit.round, np.int64(edit.kind > LAST_MEASURED)] += 1
        rounds[edit.round, 2] = max(rounds[edit.round, 2], edit.out_height * edit.out_width * edit.channels)
    for group in range(2 * count - 1):
        places[group + 1] = places[group] + rounds[group // 2, group % 2]
    ordered = np.empty(len(records), records.dtype)
    for edit in records:
        group = 2 * edit.round + (edit.kind > LAST_MEASURED)
        ordered[places[group]] = edit
        places[group] += 1
    return ordered, rounds
