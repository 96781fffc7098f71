"""MindSpore's iterator: one object for many epochs."""

from collections.abc import Iterator
from typing import Any

from gpuloader.core import checks
from gpuloader.core.errors import UsageError
from gpuloader.datasets.for_mindspore import as_tensors
from gpuloader.pipeline.loading.loader import Loader


class EpochIterator:
    """Raises StopIteration at the end of each epoch, and starts the next when asked again."""

    def __init__(self, loader: Loader, num_epochs: int, tensors: bool = False) -> None:
        if checks.integer("iterator", "num_epochs", num_epochs, -1) == 0:
            raise UsageError("iterator: num_epochs must be above 0, or -1 for any number.")
        self.loader, self._num_epochs, self._begun, self._tensors = loader, num_epochs, 0, tensors
        self._epoch: Iterator[Any] | None = None

    def __iter__(self) -> "EpochIterator":
        return self

    def __next__(self) -> Any:
        if self._epoch is None:
            if self._begun == self._num_epochs:
                raise UsageError(
                    f"This iterator has run its num_epochs={self._num_epochs}. Ask for more, or -1 for any."
                )
            self._begun += 1
            self._epoch = map(as_tensors, self.loader) if self._tensors else iter(self.loader)
        try:
            return next(self._epoch)
        except StopIteration:
            self._epoch = None
            if self._begun == self._num_epochs:
                self.loader.close()
            raise

    def stop(self) -> None:
        """Give back the threads and memory now."""
        self._epoch = None
        self.loader.close()
