"""The libraries' transforms in `map`, where a uint8 HW or HWC row stands for a PIL image and a CHW row for a tensor."""

import dataclasses
import itertools
import operator
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuloader.core import pil
from gpuloader.core.errors import DataError
from gpuloader.core.random import Draws
from gpuloader.core.spec import COORDINATES, MOST_COLOUR_CHANNELS, UNKNOWN, Role, guessed_axes
from gpuloader.engine.annotations import check_not_coordinates
from gpuloader.engine.chain import Context, lower
from gpuloader.engine.draft import Draft
from gpuloader.foreign.forms import RGB_IMAGE, Form, Kind
from gpuloader.foreign.pipeline import Pipeline
from gpuloader.foreign.recognising import library_of
from gpuloader.foreign.translating import is_torchvision
from gpuloader.ops.base import Op
from gpuloader.ops.choice import Views
from gpuloader.ops.compose import Compose
from gpuloader.ops.functions import LibraryFunction

Function = Callable[..., Any]
_USUAL_ROWS = list(itertools.product(("uint8", "float32"), ("HWC", "CHW"), (3, 1)))
# In the names of the libraries' classes that can change boxes, or move pixels with no change of size in the end.
_MOVING = re.compile(r"Flip|Rotation|Affine|Perspective|Elastic|Crop|Augment|AugMix|ZoomOut|BoundingBox|\bPad\b")
_RANDOM = re.compile("Random|ColorJitter|Augment|AugMix|Elastic|GaussianNoise")


def translated(function: Function) -> list[Function]:
    """What `map` runs for one operation: an op for the known transforms at its start, and Python for the rest."""
    if isinstance(function, Op):
        return [_within(function)]
    if not is_torchvision(function):
        return [function]
    pipeline = Pipeline(function)
    forms = [_form(axes, channels, dtype, pipeline.wants_picture) for dtype, axes, channels in _USUAL_ROWS]
    head = max((pipeline.translation(0, form) for form in forms if form), key=lambda each: each.count)
    if head.count == len(pipeline.steps):
        return [_OnEngine(function, head.ops)]
    if not head.count or not pipeline.wants_picture:
        return [_InPython(function, pipeline.steps, pipeline.wants_picture)]
    known, rest = pipeline.steps[: head.count], pipeline.steps[head.count :]
    whole = sys.modules["torchvision.transforms"].Compose
    return [_OnEngine(whole(known), head.ops), _InPython(rest[0], rest, True, head.form.kind)]


def _within(value: Any) -> Any:
    """An op that holds others, or one of its arguments, with the transforms in it translated."""
    if isinstance(value, tuple):
        items = tuple(map(_within, value))
        return value if all(map(operator.is_, items, value)) else items
    if not isinstance(value, Op):
        return Compose(translated(value)) if callable(value) and is_torchvision(value) else value
    fields: Sequence[Any] = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    old = {each.name: getattr(value, each.name) for each in fields}
    changes = {name: new for name, each in old.items() if (new := _within(each)) is not each}
    if not changes:
        return value
    return Views(*changes["views"]) if isinstance(value, Views) else dataclasses.replace(value, **changes)  # type: ignore[type-var]


def _is_the_librarys_own(step: Function) -> bool:
    return library_of(type(step).__module__) not in (None, "torch") and type(step).__name__ != "Lambda"


def _form(axes: str, channels: int, dtype: str, as_picture: bool) -> Form | None:
    """Of rows, for a transform that wants a picture or else takes arrays."""
    if channels not in (1, 3):
        return None
    if axes == "CHW":
        return Form(Kind.TENSOR, channels, dtype)
    return Form(Kind.PIL if as_picture else Kind.ARRAY, channels) if axes and dtype == "uint8" else None


class _OnEngine(Op):
    """It goes by the transform's class name, as a function does, and so do saved states."""

    def __init__(self, transform: Any, likely_ops: Sequence[Op]) -> None:
        self._pipeline, self.name = Pipeline(transform), type(transform).__name__
        self.take_traits_of(likely_ops)

    def __repr__(self) -> str:
        return self.name

    def taking(self, as_pil: bool) -> tuple[Op, bool]:
        """As the transform would hand on a PIL image, to a function that follows."""
        found = self._pipeline.translation(0, RGB_IMAGE if as_pil else Form(Kind.ARRAY, 3))
        return self.but(on_pil=as_pil), found.form.kind is Kind.PIL

    def apply(self, columns: list[Draft], draws: Draws, context: Context) -> list[Draft]:
        pipeline = self._pipeline = self._pipeline.of(self._pipeline.transform)
        context = dataclasses.replace(context, named=()) if context.named else context  # annotations only follow
        images = [each for each in columns if not each.is_mask] or columns
        as_picture = self.on_pil or pipeline.wants_picture
        rows = {(each.axes, count, str(each.dtype)) for each in images for count in set(each.channels.tolist())}
        forms = {_form(*each, as_picture) for each in rows}
        found = pipeline.translation(0, form) if len(forms) == 1 and (form := forms.pop()) else None
        if found and found.count == len(pipeline.steps):
            return lower(list(enumerate(found.ops)), columns, draws, context)
        if as_picture and any(each.annotations or each.left_behind or not each.axes for each in columns):
            self.image_sizes(images[0])
            self.refuse_all(images[0], "only its library can run it on that, where annotations cannot follow.")
        return Views([_InPython(pipeline.transform, pipeline.steps, as_picture)]).apply(columns, draws, context)


def _has_many_channels_last(images: Draft) -> bool:
    """Where nobody has said so, they are last only if they are fewer than the other two sides."""
    if images.axes != "HWC":
        return False
    is_declared = images.role is Role.IMAGE and not images.axes_are_guessed
    is_plain = is_declared | (images.channels < np.minimum(images.heights, images.widths))
    return bool((is_plain & (images.channels > MOST_COLOUR_CHANNELS)).any())


def _looks_otherwise(images: Draft) -> bool:
    """Functions are given plain arrays, so only their shapes can tell the axes."""
    return images.rank == len(images.axes) == 3 and UNKNOWN.axes_of(images.column()) != images.axes


def _tensor_if_channels_first(value: Any) -> Any:
    """`ToImage` and `ToPILImage` take any array to have its channels last."""
    is_first = isinstance(value, np.ndarray) and value.ndim == 3 and guessed_axes(*value.shape) == "CHW"
    return sys.modules["torch"].from_numpy(value) if is_first else value


class _InPython(LibraryFunction):
    def __init__(self, named_as: Any, steps: Sequence[Function], converts: bool, kind: Kind | None = None) -> None:
        self.__name__ = self.__qualname__ = type(named_as).__name__
        self._transform, self._steps, self._converts, self._kind = named_as, steps, converts, kind
        self._library_is_first = any(map(_is_the_librarys_own, steps[:1]))
        names = repr(steps)  # a container's repr names all that is in it
        self.moves_pixels, self.is_random = bool(_MOVING.search(names)), bool(_RANDOM.search(names))

    def __repr__(self) -> str:
        return self.__name__

    def check(self, columns: Sequence[Draft]) -> None:
        blends = len(columns) > 1 and self._library_is_first  # a user's function may tell the library which is which
        for each in columns:
            if blends and (each.is_mask or each.role in COORDINATES or each.spec.per == "object"):
                advice = "Map the transforms that the engine knows on their own, and give it the image alone."
                each.refuse_all(self.__name__, f"only its library can run it, which would blend masks. {advice}")
            if blends:
                check_not_coordinates(columns[0], each, self.__name__)
            if reason := self._misreading(each):
                each.refuse_all(self.__name__, reason)

    def _misreading(self, images: Draft) -> str | None:
        if self._converts and _has_many_channels_last(images):
            return 'it takes so many channels only in front. Put HWC2CHW() first, or if they are, declare it "CHW".'
        if self._converts or not self._library_is_first:
            return None
        if type(self._steps[0]).__name__ == "ToTensor" and images.axes == "CHW":
            return "it takes channels last. Drop it, or if they are, call it in a function of yours."
        if _looks_otherwise(images):
            return f"it would not be read as {images.axes}. Call it in a function of yours."
        return None

    def __call__(self, *arrays: Any) -> Any:
        if not self._converts or (len(arrays) > 1 and not any(isinstance(each, np.ndarray) for each in arrays)):
            return self._transform(*(map(_tensor_if_channels_first, arrays) if self._library_is_first else arrays))
        if len(arrays) > 1:
            raise DataError(
                "only its library can run it on these, and it cannot know which are masks. Give it one "
                "column, or use gpuloader's ops."
            )
        value = self._converted(arrays[0]) if isinstance(arrays[0], np.ndarray) else arrays[0]
        for step in self._steps:
            value = step(value)
        return value

    def _converted(self, array: np.ndarray) -> Any:
        channels_last = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= MOST_COLOUR_CHANNELS)
        if self._kind in (None, Kind.PIL) and channels_last and array.dtype == np.uint8:
            return pil.as_image(array)
        if array.ndim != 3 or (channels_last and self._kind in (None, Kind.PIL)):
            raise DataError(
                f"it takes a uint8 image of shape (H, W) or (H, W, C), or any of (C, H, W), not {array.dtype} of shape "
                f"{array.shape}. Put Decode() first for files, and HWC2CHW() for floats."
            )
        import torch
        from torchvision import tv_tensors

        return tv_tensors.Image(array) if self._kind is Kind.TV_IMAGE else torch.from_numpy(array)
