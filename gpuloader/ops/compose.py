"""Several ops as one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from gpuloader.core import pil
from gpuloader.core.random import Draws
from gpuloader.engine.chain import Context, lower
from gpuloader.engine.draft import Draft
from gpuloader.ops.arguments import Check
from gpuloader.ops.base import Op, as_images, call_ops, check_operation
from gpuloader.ops.functions import applied, runs_of, spread


def checked_transforms(owner: str, name: str, transforms: Any) -> tuple[Callable[..., Any], ...]:
    if not isinstance(transforms, list | tuple):
        raise TypeError(f"{owner}: {name} must be a list of ops or functions, not {transforms!r}.")
    if not transforms:
        raise ValueError(f"{owner}: {name} must hold at least one op or function.")
    for transform in transforms:
        check_operation(owner, "each transform", transform)
    return tuple(transforms)


Transforms = Annotated[Sequence[Callable[..., Any]], Check(checked_transforms)]


@dataclass(frozen=True, repr=False)
class Compose(Op):
    """Run ops and plain Python functions in turn. Neighbouring ops fuse just as they do in a list.

    >>> import numpy as np
    >>> from gpuloader.vision import HorizontalFlip, Rescale
    >>> Compose([HorizontalFlip(), np.negative, Rescale(2, 0)])(np.int8([[1, 2]])).tolist()
    [[-4.0, -2.0]]
    """

    transforms: Transforms

    takes_objects = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.take_traits_of([item for item in self.flatten() if isinstance(item, Op)])

    def __repr__(self) -> str:
        return f"{self.name}({describe(self.transforms)})"

    def flatten(self) -> list[Op | Callable[..., Any]]:
        return [part for item in self.transforms for part in (item.flatten() if isinstance(item, Op) else [item])]

    def __call__(self, *sample: Any, masks: Sequence[bool] | None = None) -> Any:
        result: Any = sample
        items, as_pil, given_pil = self.flatten(), False, True
        for are_ops, run in runs_of(items):
            if are_ops:
                values = [each if given_pil or not pil.is_image(each) else np.asarray(each) for each in spread(result)]
                result, as_pil = call_ops([op for _, op in run], values, masks)
                continue
            result, as_pil = as_images(result) if as_pil else result, False
            given_pil = all(map(pil.is_image, spread(result)))  # as in a map, a function does not begin a PIL image
            for _, function in run:
                result = applied(function, result)
        asked_for = as_pil and any(item.taking(False)[1] for item in items if isinstance(item, Op))
        return as_images(result) if asked_for else result

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        items = self.flatten()
        ops = [item for item in items if isinstance(item, Op)]
        if len(ops) < len(items):
            raise TypeError(f"{self!r} holds a Python function, so it cannot run inside another op. Move it out.")
        return lower(list(enumerate(ops)), columns, draws, context)


def describe(item: Any) -> str:
    """An op, a function or a tuple of them. A function's own repr holds its address, which differs from run to run."""
    if isinstance(item, tuple):
        return f"[{', '.join(map(describe, item))}]"
    if isinstance(item, Op):
        return repr(item)
    return getattr(item, "__qualname__", getattr(item, "__name__", type(item).__qualname__))
