"""The plans of direct calls that come down to one pass. For a small image, lowering takes longer than the pixels.

Ops that draw nothing have one plan for each shape. Random ones are lowered once for the draws of many coming calls,
which gives the same bytes, since a row depends on its key alone.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

import numpy as np

from gpuloader.backends.base import Workspace
from gpuloader.core import random
from gpuloader.core.column import BFLOAT16, Column, same_shapes
from gpuloader.core.edits import Edits
from gpuloader.core.errors import BadRows
from gpuloader.core.passes import Pass
from gpuloader.engine import plan
from gpuloader.engine.chain import Context, Link, lower
from gpuloader.engine.draft import Draft
from gpuloader.engine.execute import Executor, in_turns

_MOST_SERIES, _CALLS_AHEAD, _MOST_CALLS_KEPT = 256, 128, 512
_CALLS_BEFORE_PLANNING = 3  # so that photos of ever new sizes pay nothing


class _NeedsPixels(Exception):
    """An op looks at values, or parts the rows."""


class _WithoutPixels(Executor):
    def run(self, columns: Sequence[Column], temporary: bool = True) -> NoReturn:
        raise _NeedsPixels


@dataclass(frozen=True)
class _Plan:
    """For several calls, as the rows of one chunk."""

    fused: Pass | None  # None copies
    edits: Edits | None
    shapes: np.ndarray
    dtype: np.dtype

    def run(self, row: int, image: Column, workspace: Workspace) -> np.ndarray:
        out = workspace.empty(self.shapes[row : row + 1], self.dtype)
        if self.fused is None:
            out.host[:] = image.host
        else:
            workspace.run_pass(
                self.fused if len(self.shapes) == 1 else self.fused.take(slice(row, row + 1)), image, out
            )
        if self.edits and len(records := self.edits.records.take((self.edits.records["row"] == row).nonzero()[0])):
            records["row"] = 0
            spare = workspace.empty(out.shapes, out.dtype, temporary=True)
            workspace.edit(Edits(records, self.edits.data), out, spare)
        return out.host.reshape(self.shapes[row].tolist())


@dataclass
class _Series:
    """Calls of the same ops on images of one shape and type."""

    links: Sequence[Link]  # held, so that their ids stay theirs
    calls: int = 0
    plannable: bool = True
    planned: dict[int, tuple[_Plan, int]] = field(default_factory=dict)  # by the key of the draws


_series: dict[Hashable, _Series] = {}


def run(links: Sequence[Link], image: Column, key: int | None, workspace: Workspace) -> np.ndarray | None:
    """What the ops make of a host column's one row, with the draws of the last direct key; None without a plan."""
    name = image.shapes.tobytes(), image.dtype, *map(id, links)
    if (series := _series.get(name)) is None:
        if len(_series) >= _MOST_SERIES:
            _series.clear()
        series = _series[name] = _Series(links)
    series.calls += 1
    known = series.planned.get(key or 0)
    if known is None and series.plannable and series.calls > _CALLS_BEFORE_PLANNING:
        keys = np.zeros(1, np.uint64) if key is None else random.coming_direct_keys(_CALLS_AHEAD)
        if made := _plan(links, image, keys, workspace):
            if len(series.planned) >= _MOST_CALLS_KEPT:
                series.planned.clear()
            series.planned.update({each: (made, row) for row, each in enumerate(keys.tolist())})
            known = series.planned.get(key or 0)
        series.plannable = made is not None
    return known and known[0].run(known[1], image, workspace)


def _plan(links: Sequence[Link], image: Column, keys: np.ndarray, workspace: Workspace) -> _Plan | None:
    images = Column(image.data, np.zeros(len(keys), np.int64), same_shapes(len(keys), image.shapes[0]))
    try:
        drafts = lower(list(enumerate(links)), [Draft(images)], random.Draws(keys), Context(_WithoutPixels(workspace)))
        work: object = drafts[0].column().data
    except (_NeedsPixels, BadRows):  # the call that draws a bad row raises for it
        return None
    if len(drafts) > 1 or drafts[0].spec.per or image.dtype == BFLOAT16 or image.dtype.hasobject:
        return None
    fused: Pass | None
    match work:
        case plan.OnNumbers():
            return None
        case plan.Passes(fused=[(fused, None)], frames=None, inputs=[source]) if source is images:
            pass
        case plan.Copying(offsets=(), inputs=[source]) if source is images:
            fused = None
        case _:
            return None
    return _Plan(fused, in_turns(work.edits, len(keys))[0] if work.edits else None, work.shapes, work.dtype)
