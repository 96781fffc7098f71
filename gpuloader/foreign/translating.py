"""From a list of transforms to ops, for as long as each is known. The rules for single ones register here."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuloader.core.passes import Border, Filter
from gpuloader.foreign import recognising
from gpuloader.foreign.forms import Form, Kind
from gpuloader.foreign.ops.layout import Layout
from gpuloader.ops import arguments
from gpuloader.ops.base import Op

# A transform's ops, and the new form unless that is `worked_on`. Between ops, uint8 is HWC or HW and float32 is CHW.
Made = list[Op | Form]
Rule = Callable[[Any, Form], Made]

_RULES: dict[str, Rule] = {}
_CONTAINERS = ("torchvision.Compose", "v2.Compose", "torch.Sequential")
_TAKING_ARRAYS = ("ToPILImage", "ToTensor", "MaybeToTensor", "ToImage", "Lambda")
_PILLOW_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # by Pillow's numbers
WARP_FILTERS = {"nearest": Filter.NEAREST, "bilinear": Filter.LINEAR, "bicubic": Filter.CUBIC}


class Unknown(Exception):
    """Says why a transform is left to its library."""


def rule(*names: str) -> Callable[[Rule], Rule]:
    """A bare name stands for both versions of torchvision's class."""

    def register(function: Rule) -> Rule:
        for name in names:
            _RULES.update(dict.fromkeys([name] if "." in name else [f"torchvision.{name}", f"v2.{name}"], function))
        return function

    return register


def flattened(transform: Any) -> list[Any]:
    """The transforms that it runs in turn."""
    base = recognising.library_class(transform)
    if recognising.name_of_class(base) not in _CONTAINERS or recognising.change_to_transform(transform, base):
        return [] if transform is None else [transform]
    inner = transform if base.__name__ == "Sequential" else transform.transforms
    return [step for each in inner for step in flattened(each)]


def is_torchvision(transform: Any) -> bool:
    """Whether it is of torchvision or timm, or begins with one that is, known or not."""
    first = next(iter(flattened(transform)), None)
    return any(
        recognising.library_of(recognising.library_class(each).__module__) not in (None, "torch")
        for each in (transform, first)
    )


def wants_picture(steps: Sequence[Any]) -> bool:
    """Whether the first is one of the libraries' that refuse an array, or hand it back untouched."""
    return bool(steps) and is_torchvision(steps[0]) and recognising.class_name(steps[0]) not in _TAKING_ARRAYS


@dataclass(frozen=True)
class Translation:
    ops: tuple[Op, ...]
    count: int  # of the transforms that they stand for
    form: Form  # of the result
    obstacle: str = ""  # why the next transform is not among them


def translate(steps: Sequence[Any], form: Form) -> Translation:
    """The known transforms at the start, for rows with the axes that this form has in Python."""
    ops: list[Op] = [Layout("HWC")] * (form.is_tensor and form.dtype == "uint8")
    count, obstacle = 0, ""
    try:
        for step in steps:
            more, form = ops_of([step], form)
            ops, count = [*ops, *more], count + 1
    except Unknown as unknown:
        obstacle = str(unknown)
    ops += [Layout("CHW")] * (form.is_tensor and (form.dtype == "uint8" or not ops))
    return Translation(tuple(ops), count, form, obstacle)


def ops_of(transforms: Sequence[Any], form: Form) -> tuple[tuple[Op, ...], Form]:
    ops = []
    for step in [step for transform in transforms for step in flattened(transform)]:
        base = recognising.library_class(step)
        if (found := _RULES.get(recognising.name_of_class(base))) is None:
            raise Unknown("the engine has no such transform")
        if change := recognising.change_to_transform(step, base):
            raise Unknown(change)
        if form.dtype not in ("uint8", "float32") or (form.kind is Kind.ARRAY and base.__name__ not in _TAKING_ARRAYS):
            raise Unknown(f"it is given {form}")
        try:
            made = found(step, form)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise Unknown(f"the engine does not take its arguments ({error})") from error
        ops += [each for each in made if isinstance(each, Op)]
        form = next((each for each in made if isinstance(each, Form)), worked_on(step, form) if made else form)
    return tuple(ops), form


def is_v2(transform: Any) -> bool:
    return recognising.name_of_class(recognising.library_class(transform)).startswith("v2.")


def worked_on(transform: Any, form: Form) -> Form:
    """Only version 2 keeps a tensor's subclass through its arithmetic."""
    return replace(form, kind=Kind.TENSOR) if form.kind is Kind.TV_IMAGE and not is_v2(transform) else form


def require(condition: Any, form: Form, what: str = "it") -> None:
    if not condition:
        raise Unknown(f"the engine does not do {what} on {form}")


def interpolation(given: Any) -> str:
    value = given.value if isinstance(given, enum.Enum) else given
    return _PILLOW_FILTERS[value] if isinstance(value, int) else value


def numbers(given: Any) -> tuple[float, ...]:
    """From a number, a sequence or a tensor."""
    return tuple(np.array(given.tolist() if hasattr(given, "tolist") else given, float, ndmin=1).tolist())


def pair(given: Any) -> tuple[float, float]:
    return arguments.interval("transform", "a range", numbers(given))


def size(given: Any) -> tuple[int, int]:
    return arguments.size("transform", "size", given)


def border(mode: str) -> Border:
    return Border[mode.upper()]


def fill(given: Any, form: Form) -> tuple[int, ...]:
    levels = numbers(0 if given is None else given)
    require(len(levels) in (1, form.channels) and all(level.is_integer() for level in levels), form, f"fill={given}")
    return arguments.fill("transform", "fill", [int(level) for level in levels])
