"""What Gluon's transforms share. Each is an op of the engine, so neighbours fuse."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpuloader.core import checks
from gpuloader.core.random import Draws
from gpuloader.doors.recipe import run_in_turn
from gpuloader.engine.chain import Context
from gpuloader.engine.draft import Draft
from gpuloader.ops import choice, compose
from gpuloader.ops.base import Op


class Transform(Op):
    def __call__(self, *sample: Any, masks: Sequence[bool] | None = None) -> Any:
        """Apply it to one image."""
        if len(sample) != 1 or masks is not None:
            raise TypeError(
                f"{self.name} takes one image, not {len(sample)} values. To leave the label alone, use "
                "dataset.transform_first() in place of transform."
            )
        return run_in_turn(self.flatten(), sample[0])


class Alias(Transform):
    """An op of the main interface under Gluon's name and arguments. `__post_init__` calls `stand_for`."""

    _op: Op

    def stand_for(self, op: Op) -> None:
        op.settle(name=self.name)
        self.settle(_op=op, is_random=op.is_random, skips_rows=op.skips_rows, mixes_rows=op.mixes_rows)

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        return self._op.apply(columns, draws, context)


class Compose(Transform, compose.Compose):
    """Run transforms and plain functions in turn."""


@dataclass(frozen=True, repr=False)
class RandomApply(Alias):
    """With probability `p`, run a transform or a list of them."""

    transforms: Any
    p: float = 0.5

    def __post_init__(self) -> None:
        listed = [self.transforms] if callable(self.transforms) else self.transforms
        self.stand_for(choice.RandomApply(listed, checks.within(self.name, "p", self.p, 0, 1)))

    def __repr__(self) -> str:
        return repr(self._op)
