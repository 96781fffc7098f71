"""The saved position of a loader: a small dict of JSON values."""

import math
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from gpuloader.core.errors import UsageError
from gpuloader.order.epochs import EpochClock, Position
from gpuloader.order.own_samplers import OwnOrder
from gpuloader.pipeline.chain import identity, steps
from gpuloader.pipeline.loading import state_v1, trainers

FORMAT_VERSION = 2

_LIST = list | tuple
_FIELDS_OF_VERSION_1: dict[str, Any] = {"seed": int, "epoch": int, "step": int, "row": int | None, "finished": bool}
_FIELDS_OF_VERSION_1 |= {"ranks": _LIST, "batch_sizes": _LIST, "pipeline": _LIST}


def _layout(last: steps.Step) -> dict[str, list[int | None]]:
    batches = [step.size for step in last.upstream() if isinstance(step, steps.Batch)]
    return {
        "ranks": [step.found.world for step in last.shards_among_ranks()],
        "batch_sizes": [None if callable(size) else size for size in batches],
    }


def _rows_in_step(layout: Mapping[str, Any]) -> int:
    return max(layout["ranks"], default=1) * math.prod(filter(None, layout["batch_sizes"]))


def _hashes(last: steps.Step) -> list[str]:
    return [identity.digest([identity.signature(step)]) for step in identity.identifying(last)]


def save(last: steps.Step, seed: int, clock: EpochClock) -> dict[str, Any]:
    position, progress = clock.position(), clock.progress
    under_way = not position.finished and (position.step or (progress and progress.start == position))

    def saved(own: OwnOrder) -> dict[str, Any]:
        return {"draws": dict(progress.drawn[own] if progress else own.to_replay)} if under_way else own.carried()

    state = {"version": FORMAT_VERSION, "seed": seed, **asdict(position), **_layout(last)}
    return state | {"pipeline": _hashes(last), "samplers": list(map(saved, last.own_orders()))}


def load(last: steps.Step, state: Mapping[str, Any]) -> tuple[int, Position]:
    """The seed and position of a state that fits the chain ending in `last`, whose samplers are set to replay."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise UsageError(f"load_state_dict: this is not a loader's state: {state!r:.100}. Pass what state_dict() gave.")
    if state["version"] not in (1, FORMAT_VERSION):
        raise UsageError(f"load_state_dict: the state has format {state['version']!r}. Upgrade gpuloader to read it.")
    _check_fields(state, _FIELDS_OF_VERSION_1)
    if state["version"] == 1:
        state = state_v1.migrated(state, last)
    _check_fields(state, {"one_lane": bool, "samplers": _LIST})
    _check_pipeline(last, state["pipeline"])
    position = Position(**{field.name: state[field.name] for field in fields(Position)})
    if position.step and not position.finished and (position.row is None or _order_depends_on_ranks(last)):
        for name, now in _layout(last).items():
            if list(state[name]) != now:
                raise UsageError(
                    f"load_state_dict: the state has {name} {state[name] or [1]}, and now it is {now or [1]}. "
                    "A stream, a filter, a skip or take after a shard, or a step that picks among batches resumes "
                    "mid-epoch only as it was saved. "
                    f"Use the same {name}, or start the next epoch with set_epoch({position.epoch + 1})."
                )
    if position.step and not (position.finished or last.never_ends):
        trainers.check_step_has_not_grown(_rows_in_step(state), _rows_in_step(_layout(last)))
    for own, saved in zip(last.own_orders(), state["samplers"], strict=False):
        own.replay(saved)
    return state["seed"], position


def _order_depends_on_ranks(last: steps.Step, reordered_later: bool = False) -> bool:
    """A cut after a shard counts on each rank. That moves all rows after a skip, and those reordered after a take."""
    cuts = (isinstance(last, steps.Skip) and last.count) or (isinstance(last, steps.Take) and reordered_later)
    reordered_later |= isinstance(last, steps.Shuffle | steps.Repeat | steps.Join)
    return bool(cuts and last.has(steps.Shard)) or any(
        _order_depends_on_ranks(each, reordered_later) for each in last.inputs
    )


def _check_fields(state: Mapping[str, Any], kinds: Mapping[str, Any]) -> None:
    for name, kind in kinds.items():
        value = state.get(name, "missing")
        if not isinstance(value, kind) or (isinstance(value, int) and value < 0):
            raise UsageError(f"load_state_dict: the state is damaged: {name!r} is {value!r:.100}.")


def _check_pipeline(last: steps.Step, saved: list[str]) -> None:
    advice, chain = (
        "Build the dataset as it was when the state was saved, or start afresh with set_epoch().",
        _hashes(last),
    )
    for step, now, then in zip(identity.identifying(last), chain, saved, strict=False):
        if now != then:
            reads = isinstance(step, steps.Read)
            what = "another dataset: the data or sampler of" if reads else "another pipeline: the step"
            raise UsageError(f"load_state_dict: the state is from {what} {step.label()} differs. {advice}")
    if len(chain) != len(saved):
        raise UsageError(
            f"load_state_dict: the state is from another pipeline, with {len(saved)} steps where this has "
            f"{len(chain)}. {advice}"
        )
