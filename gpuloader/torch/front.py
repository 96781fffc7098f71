"""torch's own loader behind ours: it runs the sampler, and all of the user's code in the workers they asked for."""

import operator
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import data

from gpuloader.core import random
from gpuloader.pipeline.loading.loader import Loader
from gpuloader.torch import datasets, structure
from gpuloader.torch.deferring import deferred_in
from gpuloader.torch.fetching import Collator, Fetcher, WorkerStart
from gpuloader.torch.gathering import Parcel, Terms, current
from gpuloader.torch.resuming import Order, State, layout_of, samplers_of
from gpuloader.torch.session import Session

_FEWEST_AHEAD, _MOST_AHEAD = 4, 256  # batches
# Rows. Indices and labels cost nothing to hold, and small images need long chunks; what workers give may be large.
_AHEAD_OF_TABLES, _AHEAD_OF_WORKERS = 16384, 256
_LIBRARIES = ("torch", "numpy", "accelerate", "lightning", "lightning_fabric", "pytorch_lightning")
_OF_WORKERS = ("num_workers", "timeout", "multiprocessing_context", "prefetch_factor", "persistent_workers", "in_order")


def terms_of(loader: Any) -> Terms:
    batched, skips = loader.batch_sampler is not None, loader._options["on_error"] == "skip"
    return Terms(
        loader.collate_fn, batched, skips, getattr(loader.batch_sampler, "drop_last", False) is True, time.time()
    )


def runs_user_code(loader: Any, tables: dict[int, datasets.Table]) -> bool:
    """Where none does, workers would only add copies."""
    if not terms_of(loader).stacks or (loader.num_workers and loader.worker_init_fn):
        return True
    found = [tables.get(id(member)) for member in datasets.members(loader.dataset)]
    return not all(table and table.whole and table.dataset.target_transform is None for table in found)


def _has_own_sampler(loader: Any) -> bool:
    kinds = set(map(type, samplers_of(loader))) - {list, tuple, range}
    return any(kind.__module__.partition(".")[0] not in _LIBRARIES for kind in kinds)


def _labels_in(found: Any) -> Iterator[Any]:
    """What augmentation seldom changes: one integer for each row."""
    for leaf in structure.leaves(found.batch if type(found) is Parcel else found):
        is_plain = torch.is_tensor(leaf) and leaf.layout == torch.strided and not leaf.is_nested
        if is_plain and leaf.ndim < 2 and leaf.dtype in (torch.int32, torch.int64):
            yield leaf.tolist()
        elif isinstance(leaf, int):
            yield hash(leaf)


class _CurrentOrder:
    """The sampler of a loader that outlasts a loop."""

    order: Order

    def __iter__(self) -> Iterator[Any]:
        return iter(self.order)


class Front:
    """It draws from torch's generators just when torch's loader would, so that samplers give the same orders."""

    def __init__(self, loader: Any, session: Session, saved: State | None) -> None:
        tables = datasets.tables_in(loader.dataset)
        self.terms, self._loader, self._tables = terms_of(loader), loader, tables
        self.fetcher, self._seen = Fetcher(loader.dataset, self.terms), self._attributes()
        self._runs_user_code, self._has_own_sampler = runs_user_code(loader, tables), _has_own_sampler(loader)
        has_workers = bool(loader.num_workers and self._runs_user_code)
        if loader.num_workers and not has_workers:
            self.fetcher.freeze(tables)
        if saved:
            session.inner, session.loops, session.seed = None, saved.loops_on_workers, saved.seed
        loops = session.loops_on_workers(tables, has_workers) if loader.persistent_workers else 0
        self.order, self._begun = Order(loader, loops, session.seed, saved), False
        session.seed = self.order.seed
        self._collator: Collator | None = None  # where it runs in this thread
        self._iterates = isinstance(loader.dataset, data.IterableDataset)
        goes_on = loops and has_workers and session.inner is not None
        inner = session.inner if goes_on else self._inner(loader, has_workers, loops)
        session.inner = inner if inner.persistent_workers else None
        if not self._iterates:
            inner.sampler.order = self.order
        if has_workers and (tables or deferred_in(loader.dataset)):
            random.derive(0, 0)  # sets Numba up, which would take each epoch's workers a third of a second
        with self.order.phase("opening"):
            self._batches = iter(inner)
            if loader.num_workers and not has_workers:  # workers would have started the sampler again, and been fed
                (self.order if loops else iter(self.order)).begin()

    def _inner(self, loader: Any, has_workers: bool, loops: int) -> data.DataLoader:
        # Workers that persist draw their seed once, so those that a resumed run starts must take it from elsewhere.
        generator = (
            torch.Generator().manual_seed(self.order.seed + layout_of(loader).rank) if loops else loader.generator
        )
        options = {"pin_memory": loader.pin_memory, "generator": generator}
        collator = Collator(self.terms, self.order.seed) if self._iterates else None
        if has_workers:
            options |= {name: getattr(loader, name) for name in _OF_WORKERS if hasattr(loader, name)}
            options["worker_init_fn"] = WorkerStart(loader.worker_init_fn, collator, self._ranks_from_saved())
        else:
            self._collator = collator
        if self._iterates:
            return data.DataLoader(
                loader.dataset, loader.batch_size, drop_last=loader.drop_last, collate_fn=collator, **options
            )
        return data.DataLoader(self.fetcher, None, sampler=_CurrentOrder(), collate_fn=Loader.collate_fn, **options)

    def _ranks_from_saved(self) -> int:
        """Another rank's state gives workers that rank's seeds. An iterable dataset's order may depend on them."""
        saved, now = self.order.saved, layout_of(self._loader)
        return (now.rank - saved.rank) % max(now.ranks, saved.ranks) if saved and not self._iterates else 0

    def batches_ahead(self, rows: int) -> int:
        """Without workers, torch runs the user's code only when a batch is asked for, which it may count on."""
        if not (self._runs_user_code or self._has_own_sampler):
            return min(max(_AHEAD_OF_TABLES // rows, _FEWEST_AHEAD), _MOST_AHEAD)
        return max(_AHEAD_OF_WORKERS // rows, _FEWEST_AHEAD) if self._loader.num_workers else 1

    def _attributes(self) -> list[Any]:
        of_tables = [each for table in self._tables.values() for each in table.attributes()]
        return of_tables + datasets.subset_indices(self._loader.dataset)

    def has_changed(self) -> bool:
        """Whether a transform was changed or an attribute replaced since the last call, where torch would heed it."""
        if self._loader.num_workers:
            return False
        before, self._seen = self._seen, self._attributes()
        if changed := not all(map(operator.is_, before, self._seen)):
            self._runs_user_code = runs_user_code(self._loader, self._tables)
        return changed

    def next(self) -> Any:
        """A batch or a parcel."""
        if self._begun or not self._iterates:
            return self._next()
        self._begun, saved = True, self.order.saved
        with self.order.phase("order"):
            first = self._next()
            self.order.begin_stream(_labels_in(first))
            if not saved:
                return first
            for _ in range(saved.step - 1):  # a stream can only be read again
                self._next()
        self.order.catch_up()
        return self._next()

    def _next(self) -> Any:
        if self._collator is None:
            return next(self._batches)
        outer = getattr(current, "gathering", None)
        try:
            self._collator.begin()
            return next(self._batches)
        finally:
            current.gathering = outer
