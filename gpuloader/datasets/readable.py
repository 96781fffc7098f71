"""The half of `Dataset` that reads: iterating, indexing, and questions about size, shapes and classes."""

import itertools
import operator
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from gpuloader.core import checks, values
from gpuloader.core.errors import UsageError
from gpuloader.core.ragged import Ragged
from gpuloader.core.settings import settings
from gpuloader.datasets.for_mindspore import EpochIterator, ForModel, as_tensors, wants_tensors
from gpuloader.order.epochs import Position
from gpuloader.pipeline.chain import classes, steps
from gpuloader.pipeline.loading import queries
from gpuloader.pipeline.loading.loader import Loader
from gpuloader.pipeline.planning.planner import Request

_ROWS_TO_ESTIMATE_SHAPES = 64


def rows_of(step: steps.Step, epoch: int) -> Generator[tuple[Any, ...], None, None]:
    """As NumPy arrays, made in the caller's thread."""
    with closing(queries.good_chunks(step, Request.of(step, settings.seed, Position(epoch)), step.columns)) as chunks:
        for chunk in chunks:
            yield from zip(*(values.rows_of(chunk.columns[name]) for name in step.columns), strict=True)


class Readable(ForModel):
    def __init__(self, step: steps.Step) -> None:
        self.step = step
        self._runners: dict[type, tuple[Any, Any]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runners": {}}

    def _runner(self, kind: type, *arguments: Any, **options: Any) -> Any:
        """Kept between uses, with its device memory and workers, for as long as the settings stay the same."""
        made_under = (*vars(settings).values(), os.environ.get("GPULOADER_DEVICE"), os.getpid())
        if kind not in self._runners or self._runners[kind][0] != made_under:
            self._runners[kind] = made_under, kind(*arguments, **options)
        return self._runners[kind][1]

    def __iter__(self) -> Iterator[list[Any]]:
        """One epoch; the next loop gives the next."""
        loader = self._runner(Loader, Readable(self.step), output_numpy=settings.mindspore_tensors)
        loader.clock.catch_up()
        return map(as_tensors, loader) if settings.mindspore_tensors else iter(loader)

    def __getitem__(self, index: int) -> list[Any]:
        """Element `index` of the first epoch's order. Random ops draw anew on each call."""
        if not hasattr(index, "__index__"):
            raise TypeError(f"A dataset's index is an integer, not {index!r}. Use take(), skip() or project().")
        return self._runner(queries.RandomAccess, self.step, settings.seed, settings.device)[operator.index(index)]

    def __len__(self) -> int:
        return queries.length(self.step, settings.seed, self._coming_epoch, settings.device)

    @property
    def _coming_epoch(self) -> int:
        return self.step.epochs.begun(self.step.sharing)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        counts = self.step.takes_counting
        size = "endless" if self.step.never_ends else "length not known" if counts else f"length {len(self)}"
        lines = [f"Dataset(columns={self.get_col_names()}, {size})"]
        return "\n  ".join(lines + [step.label() for step in self.step.upstream()])

    def create_tuple_iterator(
        self,
        columns: str | Sequence[str] | None = None,
        num_epochs: int = -1,
        output_numpy: bool = False,
        do_copy: bool = False,
    ) -> EpochIterator:
        """An iterator of lists. One loop is one epoch; after `break` or `next`, the following loop goes on from there.

        Every batch is yours to keep, so `do_copy` changes nothing. MindSpore's own code, as in `Model`, gets Tensors.
        """
        names = self._known("create_tuple_iterator", "columns", columns)
        chain = self if columns is None else Readable(steps.Select((self.step,), names, names))
        tensors = not output_numpy and wants_tensors()
        return EpochIterator(Loader(chain, output_numpy=output_numpy or tensors), num_epochs, tensors)

    def create_dict_iterator(
        self, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> EpochIterator:
        """`create_tuple_iterator`, with dicts by column name."""
        tensors = not output_numpy and wants_tensors()
        return EpochIterator(Loader(self, as_dict=True, output_numpy=output_numpy or tensors), num_epochs, tensors)

    def _known(self, owner: str, argument: str, given: str | Sequence[str] | None) -> tuple[str, ...]:
        """The column names in an argument, checked to exist; None is all."""
        names = self.step.columns if given is None else checks.names(owner, argument, given)
        if unknown := [name for name in names if name not in self.step.columns]:
            raise UsageError(f"{owner}: {argument} names {unknown[0]!r}, but the columns are {self.get_col_names()}.")
        return names

    def get_col_names(self) -> list[str]:
        return list(self.step.columns)

    def get_dataset_size(self) -> int:
        """The rows, or batches, in an epoch. After a stream or a filter, the first call reads through to count them."""
        return len(self)

    def get_batch_size(self) -> int:
        """The size given to the last `batch`: 1 if there is none, -1 if it varies."""
        sizes = [step.size for step in self._trunk() if isinstance(step, steps.Batch)]
        return 1 if not sizes else -1 if callable(sizes[0]) else sizes[0]

    def get_repeat_count(self) -> int:
        """The count given to the last `repeat`: 1 if there is none, -1 if it has no end."""
        return next((step.count or -1 for step in self._trunk() if isinstance(step, steps.Repeat)), 1)

    def get_class_indexing(self) -> dict[str, int]:
        """Class names and their labels; empty where the source has no names, or several disagree."""
        return classes.class_indexing(self.step)

    @property
    def class_names(self) -> list[str]:
        """Class names, in the order of their labels."""
        indexing = self.get_class_indexing()
        return sorted(indexing, key=indexing.__getitem__)

    def num_classes(self) -> int | None:
        """None where the source has no class names."""
        return len(set(self.get_class_indexing().values())) or None

    def output_shapes(self, estimate: bool = False) -> list[list[int | None]]:
        """The shapes of the first element. With `estimate`, None marks axes that vary among the first 64."""
        columns = zip(*self.first_rows(_ROWS_TO_ESTIMATE_SHAPES if estimate else 1), strict=True)
        return [
            [sides[0] if len(set(sides)) == 1 else None for sides in itertools.zip_longest(*map(np.shape, column))]
            for column in columns
        ]

    def output_types(self) -> list[np.dtype]:
        """The dtypes of the first element."""
        return [
            (value if isinstance(value, Ragged) else np.asarray(value)).dtype
            for row in self.first_rows(1)
            for value in row
        ]

    def first_rows(self, count: int) -> list[tuple[Any, ...]]:
        """The start of the coming epoch as NumPy arrays. Looking at it counts as no epoch."""
        return list(rows_of(steps.Take((self.step,), self.step.columns, count), self._coming_epoch))

    def show(self, path: str | os.PathLike[str] | None = None, count: int = 16, column: str | None = None) -> Any:
        """A labelled grid of the first images, as a PIL image, which a notebook displays; also saved to `path`."""
        from gpuloader.datasets.grid import MOST_IMAGES, draw_dataset

        picture = draw_dataset(self, checks.integer("show", "count", count, 1, MOST_IMAGES), column)
        if path is not None:
            picture.save(path)
        return picture

    def _trunk(self) -> Iterator[steps.Step]:
        """From the last step back to the first source."""
        step = self.step
        yield step
        while step.inputs:
            step = step.inputs[0]
            yield step
