"""Version 1 states, which name each step by a hash of its class's name and its `repr`, as they were in release 0.1."""

import re
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuloader.order.own_samplers import IterableSampler, ListedBatches
from gpuloader.order.samplers import BuiltinSampler, Shuffle
from gpuloader.pipeline.chain import identity, steps
from gpuloader.pipeline.workers.user_code import name_of

# Arguments that ops have gained since, as they print at their defaults.
_NEWER_ARGUMENTS = re.compile(r", background=None|, output_size=None, min_visible=0.0")


def migrated(state: Mapping[str, Any], last: steps.Step) -> dict[str, Any]:
    """The same state in version 2. A step that does not fit the chain keeps its old hash, which fits nothing."""
    pipeline = list(state["pipeline"])
    for place, step in enumerate(identity.identifying(last)[: len(pipeline)]):
        name = "Part" if isinstance(step, steps.Split) else type(step).__name__
        if pipeline[place] == f"{name}:{identity.digest([_signature(step)])}":
            pipeline[place] = identity.digest([identity.signature(step)])
    return {**state, "version": 2, "pipeline": pipeline, "one_lane": bool(state["step"]), "samplers": []}


def _signature(step: steps.Step) -> str:
    match step:
        case steps.Read():
            return f"{step.source.fingerprint()} {step.sampler and _sampler(step.sampler)}"
        case steps.Shuffle() if step.level:
            return f"shuffle({steps.FEWEST_WINDOW_ROWS})"
        case steps.Split():
            return f"{step.label()} {step.key} {step.members[:16].tolist()}"
        case steps.Batch():
            return f"batch {step.drop_remainder} {list(step.padding)} {step.function and name_of(step.function)}"
    return _NEWER_ARGUMENTS.sub("", step.label())


def _sampler(sampler: BuiltinSampler) -> str:
    if isinstance(sampler, IterableSampler):
        return "_Flattened" if isinstance(sampler, ListedBatches) else repr(sampler)
    values = [value for name, value in vars(sampler).items() if not name.startswith("_")]
    values = [True if isinstance(value, Shuffle) else value for value in values]  # every level shuffled all rows
    hashed = [zlib.crc32(value.data) if isinstance(value, np.ndarray) else value for value in values]
    return f"{type(sampler).__name__}{hashed}"
