"""Gluon's `DataLoader`: its arguments, turned into one `Loader`."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, Self

from gpuloader.core import checks, random
from gpuloader.core.errors import UsageError
from gpuloader.core.settings import settings
from gpuloader.core.threads import MAX_THREADS
from gpuloader.datasets.readable import Readable
from gpuloader.doors.translation import Translated, translate
from gpuloader.gluon.data.dataset import Dataset, recipe_of
from gpuloader.gluon.data.sampler import BatchSampler, RandomSampler, SequentialSampler
from gpuloader.order import samplers
from gpuloader.order.epochs import EpochCount
from gpuloader.order.own_samplers import IterableSampler, ListedBatches
from gpuloader.pipeline.chain.steps import Step
from gpuloader.pipeline.loading.loader import Loader
from gpuloader.pipeline.workers.user_code import Workers


class DataLoader:
    """Batches of a dataset, on the device; one epoch for each loop.

    Args:
        dataset: anything with `__getitem__` and `__len__`.
        last_batch: "keep" (the default), "discard", or "rollover" to open the next epoch with the items left over.
        batch_sampler: lists of indices, in place of `batch_size`, `shuffle`, `sampler` and `last_batch`.
        batchify_fn: gets a list of items on the host. Its result is yielded as it is.
        num_workers: processes, or threads with `thread_pool`, for your own code. Built-in work needs none.
        prefetch: chunks, of one batch or more, that are made ahead.
        pin_memory, pin_device_id, timeout, auto_reload: have no effect.
        options: keywords of `gpuloader.Loader`, such as `device`, `framework`, `seed` and `on_error`.

    >>> from gpuloader.gluon.data import ArrayDataset
    >>> for x, y in DataLoader(ArrayDataset([0.5, 1.5, 2.5], [0, 1, 0]), batch_size=2):
    ...     print(x.asnumpy(), y.asnumpy())
    [0.5 1.5] [0 1]
    [2.5] [0]
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Iterable[int] | None = None,
        last_batch: str | None = None,
        batch_sampler: Iterable[Iterable[int]] | None = None,
        batchify_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float = 120,
        auto_reload: bool = False,
        **options: Any,
    ) -> None:
        if isinstance(dataset, Readable):
            raise TypeError("DataLoader: this dataset is of the main interface. Use its batch() and gpuloader.Loader.")
        if not hasattr(dataset, "__getitem__") or not hasattr(dataset, "__len__"):
            raise TypeError(f"DataLoader: a dataset needs __getitem__ and __len__, which {dataset!r:.80} lacks.")
        if batchify_fn is not None:
            checks.function("DataLoader", "batchify_fn", batchify_fn)
        self._recipe, self._batchify_fn = recipe_of(dataset), batchify_fn
        count = checks.integer("DataLoader", "num_workers", num_workers)
        self._workers = Workers(min(max(count, 1), MAX_THREADS), not thread_pool)
        self._choose_order(batch_size, bool(shuffle), sampler, last_batch, batch_sampler)

        is_ours = isinstance(dataset, Dataset)
        self._epochs = EpochCount([dataset._epochs] if is_ours else [])
        # A plain list cannot count its epochs, so each loader on one draws a seed, lest it replay the last one's.
        defaults = {"seed": settings.seed if is_ours else random.next_direct_key(), "device": settings.device}
        self._options: dict[str, Any] = defaults | {"prefetch": prefetch or None} | options
        if "as_dict" in options:
            raise TypeError("DataLoader: items have no column names, so there is no as_dict.")
        Loader(Readable(Step((), ())), **self._options)  # checks them now; the real one needs a look at an item

    def _choose_order(
        self, batch_size: Any, shuffle: bool, sampler: Any, last_batch: str | None, batch_sampler: Any
    ) -> None:
        size = len(self._recipe)
        self._drop_remainder = last_batch == "discard"
        if batch_sampler is not None:
            if batch_size is not None or shuffle or sampler is not None or last_batch is not None:
                raise UsageError(
                    "DataLoader: batch_sampler decides the batches, so leave out batch_size, shuffle, sampler and "
                    "last_batch."
                )
        elif batch_size is None:
            raise UsageError("DataLoader: give batch_size, or a batch_sampler.")
        elif shuffle and sampler is not None:
            raise UsageError("DataLoader: sampler and shuffle cannot both be given, as the sampler decides that.")
        order = sampler if sampler is not None else RandomSampler(size) if shuffle else SequentialSampler(size)
        self._batch_sampler = (
            BatchSampler(order, batch_size, last_batch or "keep") if batch_sampler is None else batch_sampler
        )
        # The engine's sampler picks among the rows of the recipe's base.
        self._sampler: samplers.BuiltinSampler
        rows, self._batch_size = self._recipe.rows, batch_size
        if batch_sampler is not None or last_batch == "rollover":
            self._sampler = ListedBatches(self._batch_sampler, rows)
            self._batch_size = self._sampler.batch_size
        elif sampler is not None:
            self._sampler = IterableSampler(sampler, rows)
        elif rows is not None:
            self._sampler = (samplers.SubsetRandomSampler if shuffle else samplers.SubsetSampler)(rows)
        else:
            self._sampler = samplers.RandomSampler(shuffle=shuffle)

    def __iter__(self) -> Iterator[Any]:
        return self._translated.batches(iter(self.loader)) if len(self._recipe) else iter(())

    def __len__(self) -> int:
        """The batches of the next loop."""
        return len(self._batch_sampler)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @cached_property
    def _translated(self) -> Translated:
        return translate(self._recipe, self._sampler, self._workers, self._batchify_fn is not None)

    @cached_property
    def loader(self) -> Loader:
        """The `gpuloader.Loader` that does the work, for its `explain()`, `stats()`, `skipped` and saved states."""
        chain = self._translated.batched(self._batch_size, self._drop_remainder, self._batchify_fn)
        chain.step.epochs.follow(self._epochs)
        return Loader(chain, **self._options)

    def close(self) -> None:
        """Stop all threads and workers, and give back the memory. A new loop starts them again."""
        if "loader" in vars(self):
            self.loader.close()
