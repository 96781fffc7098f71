"""`Dataset`: an immutable chain of steps. Each method checks its arguments and returns a longer chain."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpuloader.core import checks
from gpuloader.core.errors import UsageError
from gpuloader.datasets import arguments, joining, roles, separate_draws, splitting
from gpuloader.datasets.readable import Readable
from gpuloader.ops.base import Op
from gpuloader.pipeline.chain import leaks, steps
from gpuloader.pipeline.running.batching import BatchInfo
from gpuloader.pipeline.workers.user_code import Workers

Names = str | Sequence[str]


class Dataset(Readable):
    """Named columns of rows. Nothing is read until it is iterated, and any number of chains may be built on it.

    >>> import gpuloader as ds
    >>> numbers = ds.NumpySlicesDataset(list(range(7)), ["x"]).filter(lambda x: x != 3).map(lambda x: x * 10)
    >>> [batch.asnumpy().tolist() for (batch,) in numbers.batch(4)]
    [[0, 10, 20, 40], [50, 60]]
    """

    def _then(
        self, kind: Callable[..., steps.Step], *fields: Any, columns: Sequence[str] = (), **named: Any
    ) -> "Dataset":
        return Dataset(kind((self.step,), tuple(columns or self.step.columns), *fields, **named))

    def shuffle(self, buffer_size: int) -> "Dataset":
        """Shuffle through a sliding window, anew each epoch. A window as long as the dataset is a full shuffle."""
        return self._then(steps.Shuffle, checks.integer("shuffle", "buffer_size", buffer_size, 2))

    def shard(self, num_shards: int | None = None, shard_id: int | None = None) -> "Dataset":
        """Every `num_shards`-th row. With no arguments: this rank's rows, or everything when run alone."""
        if self.step.has(steps.Shard):
            raise UsageError("shard: the dataset is already sharded, and a second shard would lose rows. Keep one.")
        return self._then(steps.Shard, arguments.shard("shard", num_shards, shard_id))

    def declare(self, columns: Mapping[str, Any] | None = None, /, **named: Any) -> "Dataset":
        """Say what columns are: an `Image`, `Boxes`, `Points`, `Outlines` or a `Mask`; None takes a role away.

        Annotations then follow every op that moves their image. A dict gives names that cannot be keywords.
        """
        return Dataset(roles.declared(self.step, {**(columns or {}), **named}))

    def with_names(self, column: str = "name") -> "Dataset":
        """With one more column: each row's file name or key, or else its number in its source."""
        [name] = checks.names("with_names", "column", [column])
        if name in self.step.columns:
            raise UsageError(f"with_names: the column {name!r} already exists. Pass another, as in column='file'.")
        for step in self.step.upstream():
            if isinstance(step, steps.Batch | steps.Zip | steps.Mosaic):
                method = "mosaic()" if isinstance(step, steps.Mosaic) else step.label()
                raise UsageError(
                    f"with_names: {method} puts several rows together, which have no one name. "
                    "Call with_names() before it."
                )
        return self._then(steps.Names, columns=(*self.step.columns, name))

    def map(
        self,
        operations: Callable[..., Any] | Sequence[Callable[..., Any]],
        input_columns: Names | None = None,
        output_columns: Names | None = None,
        num_parallel_workers: int | None = None,
        *,
        python_multiprocessing: bool = True,
        batched: bool = False,
        masks: Names | None = None,
        follow: bool = True,
        cache: arguments.DatasetCache | None = None,
        max_rowsize: Any = None,
    ) -> "Dataset":
        """Apply ops and Python functions, in order, to `input_columns` (by default the first, with its annotations).

        A function gets one NumPy array for each column and returns a value or a tuple of them. With `batched=True` it
        gets whole batches on the device. `masks` names the inputs that are label maps. Moving an image away from
        annotations that are not named is an error, unless `follow` is False. `max_rowsize` has no effect,
        since rows of any size pass between processes.
        """
        listed = arguments.operations(operations)
        reads = self._known("map", "input_columns", self.step.columns[:1] if input_columns is None else input_columns)
        if input_columns is None:
            roles.check_is_no_annotation(self.step, listed)
        writes = reads if output_columns is None else checks.names("map", "output_columns", output_columns)
        workers = arguments.workers("map", num_parallel_workers, python_multiprocessing)
        if checks.flag("map", "batched", batched) and workers.count > 1:
            raise UsageError("map: a batched function runs on the device, serially. Leave out num_parallel_workers.")
        if masks is not None:
            masks = checks.names("map", "masks", masks) if len(masks) else ()
            if not set(masks) <= set(reads):
                raise UsageError(f"map: masks {list(masks)} must be among input_columns {list(reads)}.")
        mixing = [op for op in listed if isinstance(op, Op) and op.mixes_rows]
        if mixing and not self.step.has(steps.Batch):
            raise UsageError(f"map: {mixing[0]!r} mixes the rows of a batch, so it must come after batch().")
        follows = checks.flag("map", "follow", follow) and (input_columns is None or None)
        following, owners = roles.following(self.step, listed, reads, writes, masks, follows)
        changed = following.reads != following.writes
        columns = self._replacing("map", reads + following.reads * changed, writes + following.writes * changed)
        fields = listed, reads, writes, masks, workers, batched, following
        step = steps.Map((self.step,), tuple(columns), *fields, owners=owners)
        if follow:
            separate_draws.check_map(step)
        return Dataset(arguments.cached(step, cache))

    def mosaic(self, size: int | Sequence[int], prob: float = 1.0, *, fill_value: Any = 114) -> "Dataset":
        """With probability `prob`, four decoded images on one canvas of `size`, with their annotations.

        Each is fitted to a quarter of the canvas; an image alone is put in the middle. Partners come from the row's
        batch, or where that is under four rows from its neighbours, so each file is still decoded once.
        """
        from gpuloader.ops.mosaic import Mosaic  # it brings most of the ops, which are loaded on first use

        if self.step.has(steps.Batch):
            raise UsageError("mosaic: it works on single rows, so it must come before batch().")
        ops, image = (Mosaic(size, prob, fill_value),), self.step.columns[:1]
        following, _ = roles.following(self.step, ops, image, image, None, True)
        return self._then(steps.Mosaic, ops, image, image, None, Workers(), False, following)

    def filter(
        self,
        predicate: Callable[..., Any],
        input_columns: Names | None = None,
        num_parallel_workers: int | None = None,
        *,
        python_multiprocessing: bool = True,
    ) -> "Dataset":
        """The rows for which `predicate`, given `input_columns` (by default all), is true."""
        checks.function("filter", "predicate", predicate)
        reads = self._known("filter", "input_columns", input_columns)
        workers = arguments.workers("filter", num_parallel_workers, python_multiprocessing)
        return self._then(steps.Filter, predicate, reads, workers)

    def batch(
        self,
        batch_size: int | Callable[[BatchInfo], int],
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        *,
        per_batch_map: Callable[..., Any] | None = None,
        input_columns: Names | None = None,
        output_columns: Names | None = None,
        python_multiprocessing: bool = True,
        max_rowsize: Any = None,
    ) -> "Dataset":
        """Stack rows on a new first axis. After a shard, every rank gets the same number of batches.

        `per_batch_map` gets a list of rows for each of `input_columns` (by default all), then a `BatchInfo`, and
        returns a tuple of lists or arrays.
        """
        fields = arguments.batching("batch", batch_size, drop_remainder)
        workers = arguments.workers("batch", num_parallel_workers, python_multiprocessing)
        if per_batch_map is None:
            if input_columns is not None or output_columns is not None:
                raise UsageError("batch: input_columns and output_columns are for per_batch_map, which is not given.")
            return self._then(steps.Batch, *fields, {})
        checks.function("batch", "per_batch_map", per_batch_map)
        reads = self._known("batch", "input_columns", input_columns)
        writes = reads if output_columns is None else checks.names("batch", "output_columns", output_columns)
        columns = self._replacing("batch", reads, writes)
        following, owners = roles.following(self.step, [per_batch_map], reads, writes, None, None)
        mapping = per_batch_map, reads, writes, workers, following
        return self._then(steps.Batch, *fields, {}, *mapping, columns=columns, owners=owners)

    def padded_batch(
        self,
        batch_size: int | Callable[[BatchInfo], int],
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        pad_info: Mapping[str, tuple[Sequence[int | None] | None, Any]] | None = None,
    ) -> "Dataset":
        """`batch`, padding rows at their ends: every column, or those in `pad_info` as {name: (shape, value)}."""
        arguments.workers("padded_batch", num_parallel_workers)
        padding = arguments.padding(pad_info) if pad_info else dict.fromkeys(self.step.columns, (None, None))
        self._known("padded_batch", "pad_info", list(padding))
        return self._then(steps.Batch, *arguments.batching("padded_batch", batch_size, drop_remainder), padding)

    def bucket_batch_by_length(
        self,
        column_names: Names,
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        element_length_function: Callable[..., int] | None = None,
        pad_info: Mapping[str, tuple[Sequence[int | None] | None, Any]] | None = None,
        pad_to_bucket_boundary: bool = False,
        drop_remainder: bool = False,
    ) -> "Dataset":
        """Padded batches of rows of like length. After a shard, every rank takes the same bucket in each step.

        Bucket `i` has the lengths from boundary `i - 1` to below boundary `i`. A row's length is its first axis in the
        one named column, or what the function makes of the named columns. With `pad_to_bucket_boundary`, a side that
        is None in `pad_info` is the bucket's greatest length.
        """
        owner = "bucket_batch_by_length"
        measured = self._known(owner, "column_names", checks.names(owner, "column_names", column_names))
        padding = arguments.padding(pad_info) if pad_info else {}
        self._known(owner, "pad_info", list(padding) or None)
        boundaries, sizes = arguments.buckets(owner, bucket_boundaries, bucket_batch_sizes)
        if element_length_function is not None:
            checks.function(owner, "element_length_function", element_length_function)
        elif len(measured) != 1:
            raise UsageError(f"{owner}: name one column, or give an element_length_function for {list(measured)}.")
        return self._then(
            steps.Bucketed,
            *arguments.batching(owner, sizes.__getitem__, drop_remainder),
            dict.fromkeys(self.step.columns, (None, None)) | padding,
            boundaries=boundaries,
            sizes=sizes,
            measured=measured,
            length=element_length_function,
            to_boundary=checks.flag(owner, "pad_to_bucket_boundary", pad_to_bucket_boundary),
        )

    def take(self, count: int = -1) -> "Dataset":
        """The first `count` elements; -1 takes all."""
        if checks.integer("take", "count", count, -1) == 0:
            raise ValueError("take: count must be above 0, or -1 for all.")
        return Dataset(self.step) if count == -1 else self._cut(steps.Take, int(count))

    def skip(self, count: int) -> "Dataset":
        """All but the first `count` elements."""
        return self._cut(steps.Skip, checks.integer("skip", "count", count, 0))

    def _cut(self, kind: Callable[..., steps.Step], count: int) -> "Dataset":
        cut = self._then(kind, count)
        leaks.check_cut_does_not_leak(cut.step)
        return cut

    def repeat(self, count: int | None = None) -> "Dataset":
        """The dataset `count` times in one epoch, each with its own order and draws; None or -1 is without end."""
        if count is not None and checks.integer("repeat", "count", count, -1) == 0:
            raise ValueError("repeat: count must be above 0, or None for no end.")
        return self._then(steps.Repeat, None if count is None or count == -1 else int(count))

    def project(self, columns: Names) -> "Dataset":
        """Only these columns, in this order. Work on the others is not done."""
        names = self._known("project", "columns", checks.names("project", "columns", columns))
        return self._then(steps.Select, names, columns=names)

    def rename(self, input_columns: Names, output_columns: Names) -> "Dataset":
        """The same columns, in the same places, under new names."""
        old = self._known("rename", "input_columns", checks.names("rename", "input_columns", input_columns))
        new = checks.names("rename", "output_columns", output_columns)
        if len(old) != len(new):
            raise UsageError(f"rename: {list(old)} and {list(new)} must be equally long.")
        return self._then(steps.Select, self.step.columns, columns=self._replacing("rename", old, new))

    def zip(self, datasets: "Dataset | Sequence[Dataset]", *, paired: bool = True) -> "Dataset":
        """The columns of all the datasets side by side, until the shortest ends.

        The rows of equally long datasets stay paired through their shuffles, or it is an error; unless not `paired`.
        """
        inputs = (self.step, *_steps_of("zip", datasets))
        columns = [name for each in inputs for name in each.columns]
        if repeated := sorted({name for name in columns if columns.count(name) > 1}):
            raise UsageError(f"zip: more than one dataset has the columns {repeated}. Rename them first.")
        step = steps.Zip(inputs, tuple(columns), checks.flag("zip", "paired", paired))
        if paired:
            separate_draws.check_zip(step)
        return Dataset(step)

    def concat(self, datasets: "Dataset | Sequence[Dataset]") -> "Dataset":
        """The rows of one dataset after another. Their columns must agree in name, order, type, rank and classes."""
        return Dataset(joining.concatenated([self.step, *_steps_of("concat", datasets)]))

    __add__ = concat

    def flat_map(self, func: Callable[..., "Dataset"]) -> "Dataset":
        """The rows of the datasets that `func` makes of each row's values. It is called now, once for each row.

        If this dataset is shuffled, those datasets come in a new order each epoch.
        """
        return Dataset(joining.flat_mapped(self.step, func))

    def split(
        self, sizes: Sequence[float], randomize: bool = True, stratify: str | None = None
    ) -> tuple["Dataset", ...]:
        """Disjoint parts, by row counts or by shares that sum to 1, which stay the same across epochs and runs.

        With `stratify`, each part has the same mix of that column's classes.
        """
        if stratify is not None:
            self._known("split", "stratify", [stratify])
        checks.flag("split", "randomize", randomize)
        return tuple(map(Dataset, splitting.split(self.step, sizes, randomize, stratify)))

    def cache(self, size: int | arguments.DatasetCache | None = None) -> "Dataset":
        """Keep the rows as they are at this point, in up to `size` MB: on the device first, then on the host."""
        budget = size if isinstance(size, arguments.DatasetCache) else arguments.DatasetCache(size=size or 0)
        return Dataset(arguments.cached(self.step, budget))

    def apply(self, apply_func: Callable[["Dataset"], "Dataset"]) -> "Dataset":
        """`apply_func(self)`, for use in a chain."""
        return Dataset(*_steps_of("apply", apply_func(self)))

    def _replacing(self, owner: str, reads: Sequence[str], writes: Sequence[str]) -> list[str]:
        """The columns after `writes` replace `reads`: in their places if as many, else at the front."""
        others = [name for name in self.step.columns if name not in reads]
        if taken := [name for name in writes if name in others]:
            raise UsageError(f"{owner}: the column {taken[0]!r} already exists. Choose another name, or drop it first.")
        if len(reads) != len(writes):
            return [*writes, *others]
        return [writes[reads.index(name)] if name in reads else name for name in self.step.columns]


def _steps_of(owner: str, datasets: Any) -> list[steps.Step]:
    listed = datasets if isinstance(datasets, list | tuple) else [datasets]
    if not listed or not all(isinstance(dataset, Dataset) for dataset in listed):
        raise TypeError(f"{owner}: expected a dataset or a list of datasets, not {datasets!r}.")
    return [dataset.step for dataset in listed]


def zip_datasets(datasets: Sequence[Dataset], *, paired: bool = True) -> Dataset:
    """The columns of all the datasets side by side, until the shortest ends."""
    first, *others = map(Dataset, _steps_of("zip", datasets))
    return first.zip(others, paired=paired)


def mix(datasets: Sequence[Dataset], weights: Sequence[float] | None = None) -> Dataset:
    """Rows from all the datasets, interleaved in the proportion of `weights`, or else equally.

    An epoch lasts until every row has come, and a dataset that runs out before that starts again. One that repeats
    without end does not count.

    >>> import gpuloader as ds
    >>> many, few = ds.NumpySlicesDataset([1, 2, 3, 4, 5, 6]), ds.NumpySlicesDataset([10, 20])
    >>> sorted(int(x) for (x,) in ds.mix([many, few], [2, 1]))
    [1, 2, 3, 4, 5, 6, 10, 10, 20]
    """
    return Dataset(joining.mixed(_steps_of("mix", datasets), weights))
