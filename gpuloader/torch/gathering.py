"""One batch while its items are gathered, in a worker of torch's or in the loop's own thread.

Python code only ever meets tensors on the host. So the engine's work is put off, to be done on the loader's device,
only where no Python code comes after it. Otherwise it is done here, for the whole batch.
"""

import functools
import operator
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import collate, collate_tensor_fn, default_collate_fn_map

from gpuloader.core import gather, random
from gpuloader.core.column import Column, packed_offsets
from gpuloader.doors import requests
from gpuloader.doors.requests import BYTES, PATHS, Request, Route
from gpuloader.foreign.forms import Form, Kind, form_of
from gpuloader.foreign.ops.layout import Layout
from gpuloader.foreign.pipeline import Pipeline
from gpuloader.foreign.translating import Translation
from gpuloader.torch import placeholders, structure
from gpuloader.torch.placeholders import Placeholder, Promise

# A larger image is transformed at once: a batch of them would take long to pass on, and may not fit in memory.
_MOST_KEPT_BYTES = 1 << 20
_AS_IT_IS = {dtype: Route("CHW", (Layout("CHW"),)) for dtype in ("uint8", "float32")}  # a part has one dtype
NOTHING = ...  # an item that is skipped, or a batch of such; it keeps its identity through pickle

current = threading.local()  # `gathering` is the one that this thread is at


@dataclass(eq=False)
class Parcel:
    """A batch with a request in the place of each tensor that is yet to be made."""

    batch: Any
    requests: list[Request]
    skipped: list[str]
    made: int  # images that the engine has made already, on the host
    decoded: int
    ticket: Any = None  # where fetching it again would run no code of the user's twice
    watches: Sequence[Callable[[], bool]] = ()  # one is true once it has to be fetched again

    def pin_memory(self) -> "Parcel":
        """Called by torch, which leaves requests as they are."""
        return replace(self, batch=torch.utils.data._utils.pin_memory.pin_memory(self.batch))

    def share_memory(self) -> None:
        """Only tensors leave a worker without going through a pipe."""
        for part in (part for request in self.requests for part in request.parts if part.route.holds != PATHS):
            part.values = _Shared(part.values)


class _Shared:
    """Arrives as a column of the rows that it was made of."""

    def __init__(self, rows: Column | list[np.ndarray]) -> None:
        shapes = np.array([row.shape for row in rows], np.int64) if isinstance(rows, list) else rows.shapes
        dtype = rows[0].dtype if isinstance(rows, list) else rows.dtype
        data = torch.empty(packed_offsets(shapes)[1] * dtype.itemsize, dtype=torch.uint8, device="cpu").share_memory_()
        self._fields = data, dtype, shapes
        if isinstance(rows, list):
            np.concatenate(rows, axis=None, out=_column(*self._fields).host)
        else:
            gather.copy_rows(rows, _column(*self._fields))

    def __reduce__(self) -> tuple[Any, ...]:
        return _column, self._fields


def _column(data: torch.Tensor, dtype: np.dtype, shapes: np.ndarray) -> Column:
    return Column.packed(data.numpy().view(dtype), shapes)


@dataclass(frozen=True)
class Terms:
    """What all batches of a loop have in common."""

    collate_fn: Callable[[Any], Any]
    batched: bool
    skips: bool
    drop_last: bool
    began: float  # by the wall clock

    @functools.cached_property
    def stacks(self) -> bool:
        """Whether all that happens to an item's tensors is that they are stacked."""
        plain = self.collate_fn is default_collate and default_collate_fn_map.get(torch.Tensor) is collate_tensor_fn
        return self.batched and plain

    def rows_kept(self, count: int, damaged: Collection[int]) -> list[int]:
        """With `drop_last`, batches stay full: good rows come again in the place of the damaged."""
        good = [row for row in range(count) if row not in damaged]
        return (good * count)[:count] if self.drop_last else good


class Gathering:
    def __init__(self, terms: Terms, name: tuple[int, ...]) -> None:
        """`name` is the root of the batch's draws."""
        self.terms, self._name, self._drawn = terms, name, 0
        self.torch_seed = torch.default_generator.initial_seed()  # before the dataset's code runs
        self._made: list[Placeholder] = []
        self._promises: list[Promise] = []  # only where damaged files are skipped
        self._routes: dict[tuple[str, int], Route] = {}
        self._requests: list[Request] = []
        self.skipped: list[str] = []
        self._made_here = self._decoded_here = 0

    @functools.cached_property
    def _key(self) -> int:
        return random.derive(*self._name) >> 1

    def keys(self, count: int) -> np.ndarray:
        return np.arange(count, dtype=np.uint64) + np.uint64(self._take_keys(count))

    def _take_keys(self, count: int) -> int:
        self._drawn += count
        return self._key + self._drawn - count

    def promise(self, holds: str, value: Any, translation: Translation) -> Promise:
        if (route := self._routes.get((holds, id(translation.ops)))) is None:
            route = self._routes[holds, id(translation.ops)] = Route(holds, translation.ops)
        promise = Promise(route, value, self._take_keys(1), translation.form)
        if self.terms.skips:
            self._promises.append(promise)
        return promise

    def placeholder(self, promise: Promise) -> Placeholder:
        self._made.append(made := Placeholder(promise))
        return made

    def finish(self, pipeline: Pipeline, start: int, value: Any) -> Any:
        """`value` through the steps from `start` on: in Python, until the engine can take all that are left."""
        for place in range(start, len(pipeline.steps)):
            form = None if type(value) is Placeholder else form_of(value)
            if form and (ending := pipeline.ending(place, form)):
                return self._from_pixels(value, form, ending)
            value = pipeline.steps[place](value)
        return value

    def _from_pixels(self, value: Any, form: Form, ending: Translation) -> Placeholder:
        pixels = np.asarray(value) if form.kind is Kind.PIL else np.asarray(value).copy()
        promise = self.promise("CHW" if form.is_tensor else placeholders.holds_of(pixels), pixels, ending)
        if pixels.nbytes > _MOST_KEPT_BYTES:
            placeholders.keep([promise])
        return self.placeholder(promise)

    def keep(self, promises: Sequence[Promise]) -> None:
        waiting = [promise for promise in promises if promise.result is None]
        self.count([promise.route.holds for promise in waiting])
        placeholders.keep(waiting)

    def count(self, holds: Sequence[str]) -> None:
        self._made_here += len(holds)
        self._decoded_here += holds.count(PATHS) + holds.count(BYTES)

    def passes_over(self, result: Any) -> bool:
        """Whether it is the error of a damaged file that is to be skipped. Any other error is raised."""
        if not isinstance(result, BaseException):
            return False
        if not (self.terms.skips and requests.is_damage(result)):
            raise result
        self.skipped.append(requests.described(result))
        return True

    def unless_damaged(self, make: Callable[..., Any], *arguments: Any) -> Any:
        """What it makes, or `NOTHING` if it needed the pixels of a deferred file that is to be skipped."""
        try:
            return make(*arguments)
        except Exception as error:
            if any(error is each.result for each in self._promises) and self.passes_over(error):
                return NOTHING
            raise

    def items(self, dataset: Any, indices: Any) -> list[Any]:
        if self.terms.skips:
            return [self.unless_damaged(operator.getitem, dataset, index) for index in indices]
        return [dataset[index] for index in indices]

    def collated(self, items: Any) -> Any:
        """The batch, or a parcel if there is more to say of it."""
        terms, items = self.terms, items if self.terms.stacks else self._with_tensors(items)
        if self.skipped and terms.batched:
            damaged = [place for place, item in enumerate(items) if item is NOTHING]
            items = [items[place] for place in terms.rows_kept(len(items), damaged)] or NOTHING
        if items is NOTHING:
            return self.parcel(NOTHING, [])
        if not (terms.stacks and Placeholder.ever_made):
            return self.parcel(terms.collate_fn(items), [])
        functions = default_collate_fn_map | {torch.Tensor: self._stack}
        return self.parcel(collate(items, collate_fn_map=functions), self._requests)

    def _with_tensors(self, items: Any) -> Any:
        """With no placeholder left in them, and `NOTHING` for each item that has a damaged file."""
        if not self._made:
            return items
        self.keep([each.promise for each in self._made])
        failed = {id(each) for each in self._made if self.passes_over(each.promise.result)}
        for each in self._made:
            if id(each) not in failed:
                placeholders.become_real(each)

        def checked(item: Any) -> Any:
            return item if failed.isdisjoint(map(id, structure.leaves(item))) else NOTHING

        return items if not failed else list(map(checked, items)) if self.terms.batched else checked(items)

    def parcel(self, batch: Any, wanted: list[Request]) -> Any:
        made = max(self._made_here, sum(each.result is not None for each in self._promises))
        if not (wanted or self.skipped or made):
            return batch
        parcel = Parcel(batch, wanted, self.skipped, made, self._decoded_here)
        if torch.utils.data.get_worker_info():
            parcel.share_memory()
        return parcel

    def _stack(self, tensors: Sequence[Any], *, collate_fn_map: Any) -> Any:
        if Placeholder not in map(type, tensors):
            return collate_tensor_fn(tensors, collate_fn_map=collate_fn_map)
        promises = list(map(_unkept, tensors))
        if not all(promises):
            return collate_tensor_fn(list(map(placeholders.real, tensors)), collate_fn_map=collate_fn_map)
        self._requests.append(placeholders.request_of(promises))  # type: ignore[arg-type]
        return self._requests[-1]


def _unkept(tensor: Any) -> Promise | None:
    """A promise that is still to be kept, also for a tensor that exists. None where the engine could not hold it."""
    if type(tensor) is Placeholder and tensor.promise.result is None:
        return tensor.promise
    form = form_of(tensor := placeholders.real(tensor))
    return Promise(_AS_IT_IS[form.dtype], tensor.numpy(), 0, form) if form else None
