"""The plans of direct calls that come down to one pass. For a small image, lowering takes longer than the pixels."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuloader.backends.base import Workspace
from gpuloader.core.column import BFLOAT16, Column
from gpuloader.core.passes import Pass
from gpuloader.engine import plan
from gpuloader.engine.chain import Link
from gpuloader.engine.draft import Draft
from gpuloader.engine.execute import Executor

_MOST_PLANS = 256


class Watched(Executor):
    """A plan holds for other values only if no op looked at these."""

    looked = False

    def on_host(self, column: Column) -> Column:
        self.looked = True
        return super().on_host(column)


@dataclass(frozen=True)
class OnePass:
    links: Sequence[Link]  # held, so that their ids stay theirs
    fused: Pass
    shapes: np.ndarray
    dtype: np.dtype

    def run(self, image: Column, workspace: Workspace) -> np.ndarray:
        workspace.run_pass(self.fused, image, out := workspace.empty(self.shapes, self.dtype))
        return out.host.reshape(self.shapes[0].tolist())


_plans: dict[Hashable, OnePass] = {}
recall = _plans.get


def key_of(links: Sequence[Link], sample: Sequence[Any]) -> Hashable:
    """All that the plan depends on, if no op draws."""
    is_array = len(sample) == 1 and isinstance(sample[0], np.ndarray)
    return (sample[0].shape, sample[0].dtype, *map(id, links)) if is_array else None


def remember(key: Hashable, links: Sequence[Link], image: Column, drafts: Sequence[Draft], executor: Watched) -> None:
    """`drafts` are lowered from `image`, and have yet to run."""
    if key is None or executor.looked or len(drafts) > 1 or drafts[0].spec.per or image.dtype == BFLOAT16:
        return
    work: object = drafts[0].column().data
    if type(work) is plan.Passes and work.inputs[0] is image and work.frames is None and not work.edits:
        (fused, rows), *_ = work.fused
        if rows is None:
            if len(_plans) >= _MOST_PLANS:
                _plans.clear()
            _plans[key] = OnePass(tuple(links), fused, work.shapes, work.dtype)
