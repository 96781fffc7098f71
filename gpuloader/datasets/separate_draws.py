"""Refusing a random op that is mapped once on an image and once on its target.

Under a seed, MindSpore gives both the same draws. Here each has its own, as two views of an image need.
"""

import itertools
import re
from collections.abc import Collection, Sequence

from gpuloader.core.errors import UsageError
from gpuloader.ops.base import Op
from gpuloader.pipeline.chain import steps

Drawn = set[tuple[str, steps.Map]]  # the name of each random op that a column has been through, with its map

_TARGET = re.compile(r"(?<![a-z])(mask|label|target|seg(mentation)?|gt|annotation|depth)s?(?![a-z])", re.IGNORECASE)


def check_map(step: steps.Map) -> None:
    if drawn := _random_ops(step):
        found = _draws_on(step.inputs[0])
        shared = set().union(*(found.get(name, ()) for name in step.reads))
        groups = [dict.fromkeys(_writes(step), drawn), {name: each - shared for name, each in found.items()}]
        _check(groups, step.owners, "If they are unrelated, pass follow=False.")


def check_zip(step: steps.Zip) -> None:
    advice = "Do that after the zip, which draws anew for each dataset. If they are unrelated, pass paired=False."
    _check(list(map(_draws_on, step.inputs)), step.owners, advice)


def _check(groups: Sequence[dict[str, Drawn]], annotations: Collection[str], advice: str) -> None:
    lone = [_without_pairs(group, annotations) for group in groups]
    for (images, _), (_, targets) in itertools.permutations(lone, 2):
        for image, target in itertools.product(images, targets):
            if alike := images[image] & targets[target]:
                raise UsageError(
                    f"{min(alike)} gives {image!r} and {target!r} separate draws, so they no longer line up. Give both "
                    f"to one map, as in map(ops, [{image!r}, {target!r}]). {advice}"
                )


def _without_pairs(group: dict[str, Drawn], annotations: Collection[str]) -> list[dict[str, set[str]]]:
    """The ops on its images, and those on its targets; but for draws that an image and a target have shared."""
    targets = {name: drawn for name, drawn in group.items() if name in annotations or _TARGET.search(name)}
    images = {name: drawn for name, drawn in group.items() if name not in targets}
    shared = set().union(*images.values()) & set().union(*targets.values())
    return [{name: {op for op, _ in drawn - shared} for name, drawn in each.items()} for each in (images, targets)]


def _random_ops(step: steps.Map) -> Drawn:
    ops = [op for op in step.operations if isinstance(op, Op) and op.is_random]
    return {(op.name, step) for op in ops if not ("Flip" in op.name and getattr(op, "prob", None) == 1)}


def _writes(step: steps.Map) -> tuple[str, ...]:
    return step.writes + step.following.writes


def _draws_on(step: steps.Step) -> dict[str, Drawn]:
    found = {name: drawn for each in step.inputs for name, drawn in _draws_on(each).items()}
    if isinstance(step, steps.Select):
        return {new: found[old] for old, new in zip(step.taken, step.columns, strict=True) if old in found}
    if isinstance(step, steps.Map):
        found |= dict.fromkeys(_writes(step), _random_ops(step).union(*(found.get(name, ()) for name in step.reads)))
    return {name: found[name] for name in step.columns if name in found}
