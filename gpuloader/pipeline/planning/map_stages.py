"""How the operations of one map are divided into stages."""

import itertools
from collections.abc import Iterator
from typing import Any, cast

from gpuloader.ops.base import Op
from gpuloader.pipeline.chain import steps
from gpuloader.pipeline.running.maps import BatchFunction, Function, Ops
from gpuloader.pipeline.running.stages import Stage


def map_stages(step: steps.Map, batched: bool) -> Iterator[Stage]:
    """A stage for each run of ops and for each function."""
    placed = enumerate(step.operations, step.first_place)
    runs = [list(run) for _, run in itertools.groupby(placed, lambda item: isinstance(item[1], Op) or -item[0] - 1)]
    common: dict[str, Any] = {name: getattr(step, name) for name in ("reads", "writes", "masks", "following")}
    for run in runs:
        place, function = run[0]
        common |= {"is_first": run is runs[0], "is_last": run is runs[-1], "on_batches": batched}
        if isinstance(function, Op):
            yield Ops(cast(Any, tuple(run)), **common)
        elif step.batched:
            yield BatchFunction(function, place, **common)
        else:
            yield Function(function, place, step.workers, **common)
