"""torchvision's datasets, read without their `__getitem__`. Their attributes are looked up again for each batch."""

import abc
import bisect
import copy
import inspect
import itertools
import operator
import os
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Subset

from gpuloader.core.column import Column, same_shapes
from gpuloader.doors.filling import fill_now
from gpuloader.doors.requests import PATHS, Part, Request, Route
from gpuloader.foreign import recognising
from gpuloader.foreign.forms import GREY_IMAGE, RGB_IMAGE, Form
from gpuloader.foreign.pipeline import Pipeline
from gpuloader.foreign.translating import Translation
from gpuloader.torch import placeholders, structure
from gpuloader.torch.deferring import Deferred
from gpuloader.torch.gathering import NOTHING, Gathering

_READ = ("samples", "loader", "data", "targets", "transform", "target_transform", "compat")
_FILES_AT_ONCE = 32  # for Python code, which may be handed whole images


@dataclass
class Contents:
    """What differs once a table's transform, samples or targets have been replaced or edited."""

    objects: list[Any]  # held, since a new object may get the id of one that is gone
    checksums: list[int]

    def __eq__(self, other: Any) -> bool:
        alike = (len(self.objects), self.checksums) == (len(other.objects), other.checksums)
        return alike and all(map(operator.is_, self.objects, other.objects))


class Table(abc.ABC):
    """A dataset of (image, target) that we know."""

    form: Form | None  # of the image that the transform is given; None if only the dataset can make it
    holds: str

    def __init__(self, dataset: Any) -> None:
        self.dataset, self._pipeline, self._is_frozen = dataset, Pipeline(None), False

    def frozen(self) -> Self:
        """As a worker's copy would be: deaf to later changes of the transform, and to attributes that are replaced."""
        held = {name: getattr(self.dataset, name) for name in _READ if hasattr(self.dataset, name)}
        twin = type(self)(SimpleNamespace(**held))
        twin._pipeline, twin._is_frozen = self.pipeline, True
        return twin

    @property
    def pipeline(self) -> Pipeline:
        if self._is_frozen:
            return self._pipeline
        transform = self.dataset.transform
        defers = type(transform) is Deferred and self.form
        self._pipeline = self._pipeline.of(transform.transform if defers else transform)
        return self._pipeline

    @property
    def whole(self) -> Translation | None:
        """The transform's translation, if no Python code touches the image."""
        return self.pipeline.ending(0, self.form)

    def attributes(self) -> list[Any]:
        """One of them is another object once the transform has changed, or anything else has been replaced."""
        return [self.pipeline, *map(vars(self.dataset).get, _READ)]

    def contents(self) -> Contents:
        objects, checksums = self.attributes(), []
        for value in tuple(objects):
            if (array := _as_array(value)) is not None:
                checksums.append(zlib.crc32(array.tobytes()))
            elif isinstance(value, list):
                objects += itertools.chain(*value) if set(map(type, value)) == {list} else value
        return Contents(objects, checksums)

    @abc.abstractmethod
    def images(self, indices: Sequence[Any]) -> Any:
        """What a part holds."""

    @abc.abstractmethod
    def image(self, index: Any) -> Any:
        """What the transform is given."""

    @abc.abstractmethod
    def stored_targets(self, indices: Sequence[Any]) -> list[Any]: ...

    def targets(self, indices: Sequence[Any]) -> list[Any]:
        stored, change = self.stored_targets(indices), self.dataset.target_transform
        return stored if change is None else list(map(change, stored))

    def watch(self, indices: Sequence[Any]) -> Callable[[], bool]:
        """Tells later whether these rows have got other targets, and perhaps other pixels with them."""
        before = _snapshot(self.stored_targets(indices))
        return lambda: _snapshot(self.stored_targets(indices)) != before

    def part(self, indices: Sequence[Any], translation: Translation, places: np.ndarray, batch: Gathering) -> Part:
        return Part(Route(self.holds, translation.ops), self.images(indices), batch.keys(len(indices)), places)

    def items(self, indices: Sequence[Any], batch: Gathering) -> Iterator[Any]:
        """As `__getitem__` gives them, or `NOTHING` for one that is skipped. Python runs in the same order."""
        pipeline = self.pipeline
        head = self.form and pipeline.translation(0, self.form)
        if head and head.ops and head.count:
            start, images = head.count, self._made(indices, head, batch)
        else:
            start, images = 0, map(self.image, indices)
        for index, image in zip(indices, images, strict=True):
            made = NOTHING if batch.passes_over(image) else batch.unless_damaged(batch.finish, pipeline, start, image)
            yield NOTHING if made is NOTHING else (made, self.targets([index])[0])

    def _made(self, indices: Sequence[Any], head: Translation, batch: Gathering) -> Iterator[Any]:
        count = _FILES_AT_ONCE if self.holds == PATHS else len(indices)
        for some in (indices[start : start + count] for start in range(0, len(indices), count)):
            part = self.part(some, head, np.arange(len(some)), batch)
            batch.count([self.holds] * len(some))
            for row, made in enumerate(fill_now(Request([part]))):
                made = placeholders.in_form(made, head.form)
                yield placeholders.with_info(made, part.values[row]) if self.holds == PATHS else made


class _Folder(Table):
    holds = PATHS

    @property
    def form(self) -> Form | None:  # type: ignore[override]
        loader, vision = self.dataset.loader, sys.modules["torchvision"]
        if recognising.name_of_function(loader) == "torchvision.default_loader" and vision.get_image_backend() == "PIL":
            loader = vision.datasets.folder.pil_loader
        is_pillow = recognising.name_of_function(loader) == "torchvision.pil_loader"
        return RGB_IMAGE if is_pillow and isinstance(self.dataset.samples, list | tuple | np.ndarray) else None

    def images(self, indices: Sequence[Any]) -> list[str]:
        samples = self.dataset.samples
        return [os.fsdecode(samples[index][0]) for index in indices]

    def image(self, index: Any) -> Any:
        return self.dataset.loader(self.dataset.samples[index][0])

    def stored_targets(self, indices: Sequence[Any]) -> list[Any]:
        return [target for _, target in map(self.dataset.samples.__getitem__, indices)]


class _Arrays(Table):
    @abc.abstractmethod
    def pixels(self) -> np.ndarray: ...

    @property
    def form(self) -> Form | None:  # type: ignore[override]
        return GREY_IMAGE if self.pixels().ndim == 3 else RGB_IMAGE

    @property
    def holds(self) -> str:  # type: ignore[override]
        return "HW" if self.pixels().ndim == 3 else "HWC"

    def images(self, indices: Sequence[Any]) -> Column:
        pixels, rows = self.pixels(), _rows(indices)
        if not (pixels.flags.c_contiguous and rows.min() >= 0 and rows.max() < len(pixels)):
            return Column.from_array(pixels[rows])
        return Column(self._flat(pixels), rows * pixels[0].size, same_shapes(len(rows), pixels.shape[1:]))

    def _flat(self, pixels: np.ndarray) -> np.ndarray:
        """One object for all batches, by which they are seen to share a buffer."""
        place = pixels.ctypes.data, pixels.size
        if vars(self).get("_place") != place:
            self._place, self._buffer = place, pixels.reshape(-1)
        return self._buffer

    def watch(self, indices: Sequence[Any]) -> Callable[[], bool]:
        """The engine reads the pixels where they lie, since copying them with their targets would cost a fifth more."""
        if (array := _as_array(self.dataset.targets)) is None or array.dtype == object:
            return super().watch(indices)
        before = array[rows := _rows(indices)].tobytes()
        return lambda: array[rows].tobytes() != before

    def image(self, index: Any) -> Any:
        return Image.fromarray(self.pixels()[index])


class _Cifar(_Arrays):
    @staticmethod
    def fits(data: Any) -> bool:
        return (
            isinstance(data, np.ndarray) and data.dtype == np.uint8 and data.ndim > 2 and data.shape[3:] in ((), (3,))
        )

    def pixels(self) -> np.ndarray:
        return self.dataset.data

    def stored_targets(self, indices: Sequence[Any]) -> list[Any]:
        return list(map(self.dataset.targets.__getitem__, indices))


class _Mnist(_Arrays):
    @staticmethod
    def fits(data: Any) -> bool:
        return type(data) is torch.Tensor and data.dtype == torch.uint8 and data.ndim == 3 and data.is_cpu

    def pixels(self) -> np.ndarray:
        return self.dataset.data.numpy()

    def stored_targets(self, indices: Sequence[Any]) -> list[Any]:
        targets = self.dataset.targets
        if type(targets) is torch.Tensor and targets.dtype == torch.int64 and targets.ndim == 1 and targets.is_cpu:
            return targets.numpy()[_rows(indices)].tolist()
        return [int(targets[index]) for index in indices]


class _Qmnist(_Mnist):
    def stored_targets(self, indices: Sequence[Any]) -> list[Any]:
        stored = [self.dataset.targets[index] for index in indices]
        return [int(target[0]) for target in stored] if self.dataset.compat else stored


def _as_array(value: Any) -> np.ndarray | None:
    """A view, if it is an array or a tensor that NumPy can hold."""
    if type(value) is torch.Tensor and value.is_cpu and value.dtype != torch.bfloat16:
        return value.detach().numpy()
    return value if isinstance(value, np.ndarray) else None


def _snapshot(targets: list[Any]) -> list[Any]:
    """Equal to an earlier one unless a target has been replaced, or edited inside as soft labels are."""
    if all(issubclass(kind, int | np.integer) for kind in set(map(type, targets))):
        return targets
    return list(map(_value_of, structure.leaves(targets)))


def _value_of(leaf: Any) -> Any:
    """Any other object is held with its id, so that it is never asked to compare itself."""
    if (array := _as_array(leaf)) is not None:
        return array.tobytes()
    return repr(leaf) if isinstance(leaf, np.generic) else (id(leaf), leaf)


def _rows(indices: Sequence[Any]) -> np.ndarray:
    return np.fromiter(map(operator.index, indices), np.int64, len(indices))


_TABLES: dict[str | None, Any] = {
    "torchvision.DatasetFolder.__getitem__": _Folder,
    "torchvision.CIFAR10.__getitem__": _Cifar,
    "torchvision.MNIST.__getitem__": _Mnist,
    "torchvision.QMNIST.__getitem__": _Qmnist,
}


def _getter(dataset: Any, name: str = "__getitem__") -> str | None:
    return recognising.name_of_function(getattr(type(dataset), name, None))


def obstacle(dataset: Any) -> str | None:
    """Why it is no table."""
    kind, table = type(dataset), _TABLES.get(_getter(dataset))
    if table is None:
        inherited = any(recognising.name_of_function(vars(each).get("__getitem__")) in _TABLES for each in kind.__mro__)
        return "it overrides __getitem__" if inherited else "its __getitem__ is not one that the engine knows"
    if getattr(dataset, "__getitems__", None) or kind.__getattribute__ is not object.__getattribute__:
        return "it has its own way to fetch items"
    if computed := [name for name in _READ if hasattr(inspect.getattr_static(kind, name, None), "__set__")]:
        return f"its {computed[0]} is a property"
    return "its data are not uint8 images" if hasattr(table, "fits") and not table.fits(dataset.data) else None


def _is_subset(dataset: Any) -> bool:
    getters = _getter(dataset), _getter(dataset, "__getitems__")
    return isinstance(dataset, Subset) and getters == ("torch.Subset.__getitem__", "torch.Subset.__getitems__")


def _is_concatenation(dataset: Any) -> bool:
    plain = _getter(dataset) == "torch.ConcatDataset.__getitem__" and not hasattr(dataset, "__getitems__")
    return isinstance(dataset, ConcatDataset) and plain


def members(dataset: Any) -> list[Any]:
    """The datasets inside all subsets and concatenations."""
    if _is_subset(dataset):
        return members(dataset.dataset)
    return [inner for each in dataset.datasets for inner in members(each)] if _is_concatenation(dataset) else [dataset]


def subset_indices(dataset: Any) -> list[Any]:
    if _is_subset(dataset):
        return [dataset.indices, *subset_indices(dataset.dataset)]
    return [inner for each in dataset.datasets for inner in subset_indices(each)] if _is_concatenation(dataset) else []


def rewrapped(dataset: Any) -> Any:
    """The same members in new subsets and concatenations, which later edits of the old ones do not reach."""
    if _is_subset(dataset):
        indices = dataset.indices
        return Subset(rewrapped(dataset.dataset), indices.clone() if torch.is_tensor(indices) else copy.copy(indices))
    if not _is_concatenation(dataset):
        return dataset
    twin = ConcatDataset[Any](map(rewrapped, dataset.datasets))
    twin.cumulative_sizes = list(dataset.cumulative_sizes)
    return twin


def tables_in(dataset: Any) -> dict[int, Table]:
    """By the identity of the members that are tables."""
    return {id(each): _TABLES[_getter(each)](each) for each in members(dataset) if not obstacle(each)}


def located(
    dataset: Any, indices: Sequence[Any], places: np.ndarray
) -> Iterator[tuple[Any, Sequence[Any], np.ndarray]]:
    """Each member that has some of these items, with its own indices for them and their places."""
    if _is_subset(dataset):
        yield from located(dataset.dataset, list(map(dataset.indices.__getitem__, indices)), places)
    elif _is_concatenation(dataset):
        ends, shares = dataset.cumulative_sizes, dict[int, list[tuple[int, int]]]()
        for place, index in zip(places.tolist(), map(operator.index, indices), strict=True):
            if index < -ends[-1]:
                raise ValueError(f"There is no item {index} in a ConcatDataset of {ends[-1]}.")
            number = bisect.bisect_right(ends, index := index + ends[-1] * (index < 0))
            shares.setdefault(number, []).append((index - (number and ends[number - 1]), place))
        for number, share in sorted(shares.items()):
            inner, among = zip(*share, strict=True)
            yield from located(dataset.datasets[number], inner, np.array(among))
    else:
        yield dataset, indices, places
