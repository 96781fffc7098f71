"""What stands in for the user's dataset and `collate_fn` in torch's own loader, which runs all of the user's code."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate, get_worker_info

from gpuloader.core import threads
from gpuloader.doors.requests import Request
from gpuloader.ops.functions import seed_global_generators
from gpuloader.torch import datasets
from gpuloader.torch.gathering import Gathering, Terms, current


class Fetcher:
    """A dataset from a ticket, which is the root of a batch's draws and its indices, to that whole batch."""

    def __init__(self, dataset: Any, terms: Terms) -> None:
        self.dataset, self._terms = dataset, terms

    @functools.cached_property
    def _tables(self) -> dict[int, datasets.Table]:
        """Looked for late, since `worker_init_fn` may change the dataset."""
        return datasets.tables_in(self.dataset) if self._terms.batched else {}

    @functools.cached_property
    def _splits(self) -> bool:
        """Whether items are fetched from the members. A subset's `__getitems__` could not leave one out."""
        members = datasets.members(self.dataset) if self._terms.skips and self._terms.batched else []
        return bool(self._tables or (members and not any(hasattr(each, "__getitems__") for each in members)))

    def freeze(self, tables: dict[int, datasets.Table]) -> None:
        """Where it stands in for workers. The tables must have been translated."""
        self._tables = {key: table.frozen() for key, table in tables.items()}
        self.dataset = datasets.rewrapped(self.dataset)

    def __getitem__(self, ticket: tuple[Any, Any]) -> Any:
        (name, indices), outer = ticket, getattr(current, "gathering", None)
        batch = current.gathering = Gathering(self._terms, name)
        try:
            if self._splits and (indices := list(indices)):
                shares = list(datasets.located(self.dataset, indices, np.arange(len(indices))))
                if self._terms.stacks and (parcel := self._without_items(shares, batch)):
                    if not get_worker_info():
                        parcel.ticket = name, indices
                        parcel.watches = [self._tables[id(member)].watch(own) for member, own, _ in shares]
                    return parcel
                items = self._items(shares, batch)
            elif not self._terms.batched:
                [items] = batch.items(self.dataset, [indices])
            elif getattr(self.dataset, "__getitems__", None):
                items = self.dataset.__getitems__(indices)
            else:
                items = batch.items(self.dataset, indices)
            current.gathering = None
            return batch.collated(items)
        finally:
            current.gathering = outer

    def _without_items(self, shares: list[Any], batch: Gathering) -> Any:
        """Where the engine does all the work on the images, no Python runs for each."""
        tables = [self._tables.get(id(member)) for member, _, _ in shares]
        wholes = [table and table.whole for table in tables]
        if not all(wholes):
            return None
        parts, targets = [], list[Any]()
        for table, whole, (_, indices, places) in zip(tables, wholes, shares, strict=True):
            targets += table.targets(indices)  # type: ignore[union-attr]
            parts.append(table.part(indices, whole, places, batch))  # type: ignore[union-attr, arg-type]
        if len(parts) > 1:
            targets = [targets[row] for row in np.concatenate([part.places for part in parts]).argsort().tolist()]
        request = Request(parts)
        return batch.parcel([request, default_collate(targets)], [request])

    def _items(self, shares: list[Any], batch: Gathering) -> list[Any]:
        found: dict[int, Any] = {}
        for member, indices, places in shares:
            table = self._tables.get(id(member))
            items = table.items(indices, batch) if table else batch.items(member, indices)
            found.update(zip(places.tolist(), items, strict=True))
        return [found[place] for place in sorted(found)]


class Collator:
    """The `collate_fn` for an iterable dataset, which is left as it is. One batch's end is the next one's beginning."""

    def __init__(self, terms: Terms, seed: int) -> None:
        self._terms, self._name, self._count = terms, (seed,), 0
        self._batch: Gathering | None = None

    def begin(self) -> None:
        """Have this thread's placeholders go into the coming batch."""
        if self._batch is None:
            worker, self._count = get_worker_info(), self._count + 1
            self._batch = Gathering(self._terms, (*self._name, worker.id if worker else 0, self._count))
        self._batch.torch_seed = torch.default_generator.initial_seed()  # the program may have seeded in between
        current.gathering = self._batch

    def __call__(self, items: Any) -> Any:
        batch, self._batch, current.gathering = self._batch, None, None
        assert batch is not None
        try:
            return batch.collated(items)
        finally:
            self.begin()


@dataclass(frozen=True)
class WorkerStart:
    """The `worker_init_fn`."""

    users: Callable[[int], None] | None
    collator: Collator | None
    seed_shift: int  # in whole sets of workers

    def __call__(self, number: int) -> None:
        current.gathering, worker = None, get_worker_info()
        threads.limit.set(max(threads.available() // worker.num_workers, 1))
        if isinstance(worker.dataset, Fetcher):
            object.__setattr__(worker, "dataset", worker.dataset.dataset)  # users' code looks for its own there
        if self.seed_shift:
            object.__setattr__(worker, "seed", worker.seed + self.seed_shift * worker.num_workers)
            seed_global_generators(worker.seed)
        if self.users:
            self.users(number)
        if self.collator:
            self.collator.begin()
