"""The saved position of a loader: a small dict of JSON values."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from gpuloader.core.errors import UsageError
from gpuloader.order import ranks
from gpuloader.pipeline.chain import steps

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Position:
    epoch: int
    step: int = 0  # elements delivered in this epoch
    row: int | None = 0  # how far those reach in the order of all ranks; None where that says too little to resume
    finished: bool = False  # the epoch's last element has been delivered


def _identifying(last: steps.Step) -> list[steps.Step]:
    return [step for step in last.upstream() if not isinstance(step, steps.Shard | steps.Keep)]


def _digest(step: steps.Step) -> str:
    # Hashed, because a state is shared more widely than the paths and arguments behind it.
    return f"{type(step).__name__}:{hashlib.sha256(step.signature().encode(errors='replace')).hexdigest()[:12]}"


def _layout(last: steps.Step) -> dict[str, list[int | None]]:
    shards = [step.share or ranks.current_share() for step in last.upstream() if isinstance(step, steps.Shard)]
    batches = [step.size for step in last.upstream() if isinstance(step, steps.Batch)]
    return {
        "ranks": [share.world for share in shards if share.world > 1],
        "batch_sizes": [None if callable(size) else size for size in batches],
    }


def save(last: steps.Step, seed: int, position: Position) -> dict[str, Any]:
    pipeline = [_digest(step) for step in _identifying(last)]
    return {"version": FORMAT_VERSION, "seed": seed, **asdict(position), **_layout(last), "pipeline": pipeline}


def load(last: steps.Step, state: Mapping[str, Any]) -> tuple[int, Position]:
    """The seed and position of a state that fits the chain ending in `last`."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise UsageError(f"load_state_dict: this is not a loader's state: {state!r:.100}. Pass what state_dict() gave.")
    if state["version"] != FORMAT_VERSION:
        raise UsageError(f"load_state_dict: the state has format {state['version']!r}. Upgrade gpuloader to read it.")
    _check_fields(state)
    _check_pipeline(_identifying(last), state["pipeline"])
    position = Position(**{field.name: state[field.name] for field in fields(Position)})
    if position.step and not position.finished and (position.row is None or _skips_on_each_rank(last)):
        for name, now in _layout(last).items():
            if list(state[name]) != now:
                raise UsageError(
                    f"load_state_dict: the state has {name} {state[name] or [1]}, and now it is {now or [1]}. "
                    "A stream, a filter, a skip after a shard, or a step that picks among batches resumes mid-epoch "
                    "only as it was saved. "
                    f"Use the same {name}, or start the next epoch with set_epoch({position.epoch + 1})."
                )
    return state["seed"], position


def _skips_on_each_rank(last: steps.Step) -> bool:
    """Then the rows are counted from a place that depends on the number of ranks."""
    skips = [step for step in last.upstream() if isinstance(step, steps.Skip) and step.count]
    return any(isinstance(before, steps.Shard) for skip in skips for before in skip.upstream())


def _check_fields(state: Mapping[str, Any]) -> None:
    kinds = dict.fromkeys(("seed", "epoch", "step"), int) | dict.fromkeys(
        ("ranks", "batch_sizes", "pipeline"), list | tuple
    )
    for name, kind in (kinds | {"row": int | None, "finished": bool}).items():
        value = state.get(name, "missing")
        if not isinstance(value, kind) or (isinstance(value, int) and value < 0):
            raise UsageError(f"load_state_dict: the state is damaged: {name!r} is {value!r:.100}.")


def _check_pipeline(chain: list[steps.Step], saved: list[str]) -> None:
    advice = "Build the dataset as it was when the state was saved, or start afresh with set_epoch()."
    for step, digest in zip(chain, saved, strict=False):
        if _digest(step) != digest:
            what = (
                "another dataset: the data or sampler of"
                if isinstance(step, steps.Read)
                else "another pipeline: the step"
            )
            raise UsageError(f"load_state_dict: the state is from {what} {step.label()} differs. {advice}")
    if len(chain) != len(saved):
        raise UsageError(
            f"load_state_dict: the state is from another pipeline, with {len(saved)} steps where this has "
            f"{len(chain)}. {advice}"
        )
