"""Tensors that are yet to be made. One that is used before its batch is made there and then, so none can be misread."""

import io
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from gpuloader.core import pil
from gpuloader.doors.filling import fill_now
from gpuloader.doors.requests import BYTES, PATHS, Part, Request, Route
from gpuloader.foreign.forms import Form, Kind
from gpuloader.torch import structure


@dataclass(slots=True, eq=False)
class Promise:
    route: Route
    value: Any  # a path, or an array that nobody else writes to
    key: int
    form: Form  # of the result
    result: Any = None  # or its error, once it is made


class Placeholder(torch.Tensor):
    promise: Promise
    ever_made = False  # until then, no batch need be searched for them

    def __new__(cls, promise: Promise) -> "Placeholder":
        made = torch.Tensor._make_wrapper_subclass(cls, (0,), dtype=getattr(torch, promise.form.dtype), device="cpu")
        made.promise, cls.ever_made = promise, True
        return made

    @classmethod
    def __torch_function__(cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        keep([each.promise for each in structure.leaves((args, kwargs)) if type(each) is cls])
        args, kwargs = structure.mapped((args, kwargs or {}), real)
        return function(*args, **kwargs)

    # torch.tensor() and a few others pass the first hook by.
    __torch_dispatch__ = __torch_function__

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _itself, (real(self),)


def _itself(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


def real(value: Any) -> Any:
    """The tensor that a placeholder stands for, and any other value as it is."""
    if type(value) is not Placeholder:
        return value
    keep([value.promise])
    if isinstance(value.promise.result, BaseException):
        raise value.promise.result
    return value.promise.result


def become_real(placeholder: Placeholder) -> None:
    """Turn the object itself into its tensor, wherever it is held."""
    promise, tensor = placeholder.promise, real(placeholder)
    twin = tensor.as_subclass(type(tensor))
    placeholder.__class__ = torch.Tensor
    with suppress(RuntimeError), torch._C.DisableTorchFunction():
        return torch.utils.swap_tensors(placeholder, twin)
    placeholder.__class__, placeholder.promise = Placeholder, promise  # something refers to it weakly


def request_of(promises: Sequence[Promise]) -> Request:
    by_route: dict[int, list[int]] = {}  # by identity, since hashing a route takes longer than a sample
    for place, promise in enumerate(promises):
        by_route.setdefault(id(promise.route), []).append(place)
    parts = []
    for places in by_route.values():
        route, values = promises[places[0]].route, [promises[place].value for place in places]
        keys = np.array([promises[place].key for place in places], np.uint64)
        parts.append(Part(route, values, keys, np.array(places)))
    return Request(parts)


def keep(promises: Sequence[Promise]) -> None:
    """Make those that are not made yet, together, on the host."""
    waiting = [promise for promise in promises if promise.result is None]
    # Results of several dtypes or ranks share no column.
    for form in {promise.form for promise in waiting}:
        alike = [promise for promise in waiting if promise.form == form]
        for promise, made in zip(alike, fill_now(request_of(alike)), strict=True):
            promise.result, promise.value = in_form(made, form), None


def in_form(made: Any, form: Form) -> Any:
    """What the engine has made, as the transforms would give it. An error stays."""
    if isinstance(made, BaseException) or form.kind is Kind.ARRAY:
        return made
    if form.kind is Kind.PIL:
        return pil.as_image(made).copy() if form.channels == 1 else pil.as_image(made)  # a grey one would be read-only
    tensor = torch.from_numpy(made).view(getattr(torch, form.dtype))
    return sys.modules["torchvision.tv_tensors"].Image(tensor) if form.kind is Kind.TV_IMAGE else tensor


def holds_of(value: Any) -> str:
    """How a route names an input: a path, a file's bytes, or pixels."""
    if isinstance(value, str):
        return PATHS
    return {1: BYTES, 2: "HW", 3: "HWC"}[value.ndim]


def with_info(made: Any, file: str | np.ndarray) -> Any:
    """A PIL image keeps its file's EXIF and colour profile through most transforms, for Python code to find."""
    if isinstance(made, Image.Image):
        with Image.open(file if isinstance(file, str) else io.BytesIO(file.data)) as picture:
            made.info = {key: value for key, value in picture.info.items() if key != "transparency"}
    return made
