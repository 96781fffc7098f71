"""Running a chain of ops over the columns of a chunk."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gpuloader.backends.base import Workspace
from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows
from gpuloader.core.random import Draws
from gpuloader.engine.lazy import LazyColumn


@dataclass(slots=True)
class Context:
    """What an op may need to know beyond its columns."""

    workspace: Workspace
    outputs: int | None = None  # how many columns the chain must give; None for as many as it takes
    masks_unstated: bool = False  # there are several columns, and nobody said which are masks
    batch_sizes: np.ndarray | None = None  # the rows in each batch of the chunk, for ops that mix rows
    stacked_patches: bool = False  # set once an op has put patches on each row's first axis
    active: np.ndarray | None = None  # bool (rows,): the rows to change, for ops that can skip rows; None for all


class Link(Protocol):
    """What the engine needs of an op."""

    @property
    def is_random(self) -> bool: ...

    @property
    def mixes_rows(self) -> bool: ...

    @property
    def takes_objects(self) -> bool: ...

    def apply(self, columns: list[LazyColumn], draws: Draws, context: Context) -> list[LazyColumn]: ...


def run_chain(
    links: Sequence[tuple[int, Link]], columns: list[LazyColumn], draws: Draws, context: Context
) -> list[LazyColumn]:
    """Apply each link with the draws of its place. The last pass is left for the caller to run or extend."""
    for index, (place, link) in enumerate(links):
        if not link.takes_objects and any(column.dtype.kind == "O" for column in columns):
            return _run_by_kind(links[index:], columns, draws, context)
        columns = link.apply(columns, draws.fork(place) if link.is_random else draws, context)
    return columns


def _run_by_kind(
    links: Sequence[tuple[int, Link]], columns: list[LazyColumn], draws: Draws, context: Context
) -> list[LazyColumn]:
    """Rows that share no dtype and rank, such as grey and colour images: run each kind apart, and join on the host."""
    workspace, name = context.workspace, type(links[0][1]).__name__
    sources = [column.column(temporary=True) for column in columns]
    arrays = {
        index: [np.asarray(row) for row in source.rows()]
        for index, source in enumerate(sources)
        if source.dtype.kind == "O"
    }
    groups = defaultdict(list)
    for row, parts in enumerate(zip(*arrays.values(), strict=True)):
        if any(part.dtype.kind == "O" for part in parts):
            raise BadRows({row: f"{name}: the row holds Python objects, not numbers. Turn it into an array first."})
        groups[tuple((part.dtype, part.ndim) for part in parts)].append(row)
    if len(groups) > 1 and any(link.mixes_rows for _, link in links):
        row = list(groups.values())[1][0]
        raise BadRows({row: f"{name}: rows that are mixed must share a dtype and rank. Convert them first."})

    results: dict[int, list[np.ndarray | None]] = defaultdict(lambda: [None] * len(draws))
    masks: list[bool] = []
    for rows in groups.values():
        chosen = np.array(rows)
        group = []
        for index, (column, source) in enumerate(zip(columns, sources, strict=True)):
            part = Column.from_rows([arrays[index][row] for row in rows]) if index in arrays else source.take(chosen)
            group.append(LazyColumn(part, workspace, column.is_mask))
        try:
            group = run_chain(links, group, Draws(draws.keys[chosen]), context)
            if len(groups) == 1:
                return group
            for index, column in enumerate(group):
                for row, value in zip(rows, workspace.to_host(column.column(temporary=True)).rows(), strict=True):
                    results[index][row] = value
        except BadRows as error:
            raise BadRows({rows[row]: reason for row, reason in error.reasons.items()}, error.damaged) from None
        masks = [column.is_mask for column in group]
    return [LazyColumn(Column.from_rows(results[index]), workspace, mask) for index, mask in enumerate(masks)]
