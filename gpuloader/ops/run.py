"""Applying ops to a chunk, and saying which passes that takes."""

from collections.abc import Sequence

import numpy as np

from gpuloader.backends.base import Workspace
from gpuloader.core.column import Column
from gpuloader.core.random import Draws
from gpuloader.engine.chain import Context, run_chain
from gpuloader.engine.lazy import LazyColumn
from gpuloader.engine.primitives import BLOCKED_BY, Slot
from gpuloader.ops.base import Op


def apply_ops(
    ops: Sequence[tuple[int, Op]],
    columns: Sequence[Column],
    draws: Draws,
    workspace: Workspace,
    *,
    outputs: int | None = None,
    masks: Sequence[bool] | None = None,
    batch_sizes: np.ndarray | None = None,
) -> list[Column]:
    """Run (place in the chain, op) pairs on a chunk's columns. Raises `BadRows` for rows that an op cannot take.

    `outputs` is how many columns the caller expects, which decides whether patches are stacked. A column that no op
    changes comes back as it is.
    """
    flags = [False] * len(columns) if masks is None else masks
    lazy = [LazyColumn(column, workspace, flag) for column, flag in zip(columns, flags, strict=True)]
    lazy = run_chain(ops, lazy, draws, Context(workspace, outputs, masks is None and len(columns) > 1, batch_sizes))
    return [column.column() for column in lazy]


def explain_ops(ops: Sequence[Op]) -> list[str]:
    """One line for each pass over uint8 images.

    Data can change the count: a crop that turns out to need padding may add a pass, and equal paddings share one.
    """
    passes: list[list[str]] = []
    filled: set[Slot] = set()
    editing = False
    for op in ops:
        after_edits, editing = editing, op.skips_rows and not op.mixes_rows
        if after_edits and editing:
            passes[-1].append(op.name)
            continue
        for index, slot in enumerate(op.slots):
            if not passes or filled & BLOCKED_BY[slot]:
                passes.append([op.name])
                filled = set()
            elif index == 0:
                passes[-1].append(op.name)
            filled.add(slot)
    return [" + ".join(names) for names in passes]
