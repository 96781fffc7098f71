"""Refusing a random op that is mapped once on an image and once on its target.

Under a seed, MindSpore gives both the same draws. Here each has its own, as two views of an image need.
"""

import itertools
import re
from collections.abc import Sequence

from gpuloader.core.errors import UsageError
from gpuloader.ops.base import Op
from gpuloader.pipeline.chain import steps

Draws = dict[str, set[tuple[str, steps.Map]]]  # by column: each random op that it has been through, with its map

_TARGET = re.compile(r"(?<![a-z])(mask|label|target|seg(mentation)?|gt|annotation|depth)s?(?![a-z])", re.IGNORECASE)


def check_map(step: steps.Map) -> None:
    if drawn := _random_ops(step):
        found = _draws_on(step.inputs[0])
        shared = set().union(*(found.get(name, ()) for name in step.reads))
        _check([dict.fromkeys(step.writes, drawn), {name: each - shared for name, each in found.items()}], "follow")


def check_zip(inputs: Sequence[steps.Step]) -> None:
    _check(list(map(_draws_on, inputs)), "paired")


def _check(groups: Sequence[Draws], keyword: str) -> None:
    for images, targets in itertools.permutations(groups, 2):
        for image, target in itertools.product(images, filter(_TARGET.search, targets)):
            if not _TARGET.search(image) and (alike := dict(images[image]).keys() & dict(targets[target])):
                op = min(alike).partition("(")[0]
                raise UsageError(
                    f"{op} is mapped on {image!r} and on {target!r} separately, so they get different draws "
                    f"and no longer line up. Give both to one map, as in map(ops, [{image!r}, {target!r}], "
                    f"masks=[{target!r}]). If they are unrelated, pass {keyword}=False."
                )


def _random_ops(step: steps.Map) -> set[tuple[str, steps.Map]]:
    return {(repr(op), step) for op in step.operations if isinstance(op, Op) and op.is_random}


def _draws_on(step: steps.Step) -> Draws:
    found = {name: drawn for each in step.inputs for name, drawn in _draws_on(each).items()}
    if isinstance(step, steps.Select):
        return {new: found[old] for old, new in zip(step.taken, step.columns, strict=True) if old in found}
    if isinstance(step, steps.Map):
        found |= dict.fromkeys(step.writes, _random_ops(step).union(*(found.get(name, ()) for name in step.reads)))
    return {name: found[name] for name in step.columns if name in found}
