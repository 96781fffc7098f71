"""How the operations of one map are divided into stages."""

from collections.abc import Iterator
from typing import Any

from gpuloader.ops.functions import placed_taking, runs_of
from gpuloader.pipeline.chain import steps
from gpuloader.pipeline.running.maps import Ops
from gpuloader.pipeline.running.stages import Stage
from gpuloader.pipeline.running.user_maps import BatchFunction, Functions


def map_stages(step: steps.Map, batched: bool) -> Iterator[Stage]:
    """A stage for each run of ops, for each run of functions on rows, and for each function on the device."""
    common: dict[str, Any] = {name: getattr(step, name) for name in ("reads", "writes", "masks", "following")}
    runs = [
        (are_ops, part)
        for are_ops, run in runs_of(step.operations, step.first_place)
        for part in ([(each,) for each in run] if step.batched and not are_ops else [run])
    ]
    for number, (are_ops, run) in enumerate(runs):
        common |= {"is_first": number == 0, "is_last": number == len(runs) - 1, "on_batches": batched}
        if are_ops:
            (ops, from_arrays), (ops_on_pil, from_pil) = placed_taking(run, False), placed_taking(run, True)
            yield Ops(ops, ops_on_pil, (from_arrays, from_pil), **common)
        elif step.batched:
            yield BatchFunction(run, **common)
        else:
            yield Functions(run, step.workers, **common)
