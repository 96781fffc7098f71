"""What makes two chains the same, in words that outlast a release: public names, and arguments that are not defaults.

Saved states hold hashes of these texts. An inner name never enters them, nor does a new argument that is left alone.
"""

import dataclasses
import enum
import hashlib
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpuloader.order.own_samplers import IterableSampler
from gpuloader.pipeline.chain import steps
from gpuloader.pipeline.workers.user_code import name_of


def digest(texts: Iterable[str]) -> str:
    """Hashed, because a state is passed around more widely than the paths and arguments behind it."""
    return hashlib.sha256("\n".join(texts).encode(errors="replace")).hexdigest()[:12]


def identifying(last: steps.Step) -> list[steps.Step]:
    """The steps that a saved state must find again. A flat_map stands for all its inputs, which may be thousands."""
    earlier = [] if isinstance(last, steps.FlatMap) else [step for each in last.inputs for step in identifying(each)]
    return earlier if isinstance(last, steps.Shard | steps.Cache | steps.Declare | steps.Names) else [*earlier, last]


def signature(step: steps.Step) -> str:
    match step:
        case steps.Read():
            return f"read({step.source.fingerprint()}, {spelled(step.sampler)})"
        case steps.Shuffle():
            return f"shuffle({step.buffer_size}{f', {spelled(step.level)}' if step.level else ''})"
        case steps.Skip():
            return f"skip({step.count})"
        case steps.Take():
            return f"take({step.count})"
        case steps.Repeat():
            return f"repeat({step.count})"
        case steps.Split():
            return f"split({spelled(step.members)}, {step.total}, {step.key})"
        case steps.Select():
            return f"project({spelled(step.taken)}, {spelled(step.columns)})"
        case steps.Map():
            return f"map({spelled(step.operations)}, {spelled(step.reads)})"
        case steps.Filter():
            return f"filter({spelled(step.predicate)}, {spelled(step.reads)})"
        case steps.Bucketed():
            choices = step.measured, step.boundaries, step.sizes, step.length, step.drop_remainder
            return f"bucket_batch_by_length({spelled(choices)})"
        case steps.Batch():  # its size may change
            return f"batch({step.drop_remainder}, {spelled(list(step.padding))}, {spelled(step.function)})"
        case steps.Zip():
            return "zip()" if step.paired else "zip(paired=False)"
        case steps.Mix():
            return f"mix({spelled(step.weights)})"
        case steps.FlatMap():
            inputs = digest(signature(inner) for each in step.inputs for inner in identifying(each))
            return f"flat_map({inputs}, {step.shuffles_inputs})"
        case steps.Concat():
            return "concat()"
    raise NotImplementedError(step)


def spelled(value: Any) -> str:
    """An argument. Ops and samplers go by their class's public name, and users' code by its name alone."""
    if isinstance(value, IterableSampler):
        return "own sampler"  # its order is checked instead
    if dataclasses.is_dataclass(value) and type(value).__module__.startswith("gpuloader."):
        given = [field.name for field in dataclasses.fields(value) if not _is_default(value, field)]
        return f"{type(value).__name__}({', '.join(f'{name}={spelled(getattr(value, name))}' for name in given)})"
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, np.ndarray):
        return f"{zlib.crc32(value.tobytes()):08x}"
    if isinstance(value, list | tuple | range):
        return f"[{', '.join(map(spelled, value))}]"
    if isinstance(value, np.generic):
        return spelled(value.item())
    return name_of(value) if callable(value) else str(value)


def _is_default(owner: Any, field: dataclasses.Field) -> bool:
    """Arguments are stored in one plain form, so the default is put through the same checks."""
    if field.default is dataclasses.MISSING:
        return False
    try:
        twin = dataclasses.replace(owner, **{field.name: field.default})
    except (TypeError, ValueError):  # the default does not go with the other arguments
        return False
    return spelled(getattr(twin, field.name)) == spelled(getattr(owner, field.name))
