"""What MindSpore's `Model` asks of a dataset, and its iterator. MindSpore is imported only for its tensors."""

import sys
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from gpuloader.core import checks
from gpuloader.core.errors import UsageError
from gpuloader.core.ragged import Ragged
from gpuloader.core.settings import settings
from gpuloader.pipeline.loading.loader import Loader


class ForModel:
    @property
    def input_indexs(self) -> tuple[int, ...]:
        """Empty. MindSpore reads it, under this spelling, on its way to `device_que`."""
        return ()

    def reset(self) -> None:
        """Does nothing, as in MindSpore: each loop runs the next epoch."""

    def get_init_step(self) -> int:
        """Always 0. To resume, use a `Loader`'s state."""
        return 0

    def device_que(self, *arguments: Any, **options: Any) -> NoReturn:
        """Not offered, since only MindSpore's own pipeline can fill its queue on the device."""
        raise UsageError(
            "A gpuloader dataset cannot be sunk into MindSpore's device queue. Pass dataset_sink_mode=False."
        )


def wants_tensors() -> bool:
    """Whether the program has said so, or the method that calls this was called by MindSpore itself.

    `Model` passes nothing that tells it from a program's own loop, and those keep their arrays.
    """
    return settings.mindspore_tensors or sys._getframe(2).f_globals.get("__name__", "").startswith("mindspore.")


def as_tensors(value: Any) -> Any:
    """An element whose arrays are on the host. The tensors share their memory; text stays as it is, as in MindSpore."""
    if isinstance(value, list):
        return list(map(as_tensors, value))
    if isinstance(value, dict):
        return {name: as_tensors(each) for name, each in value.items()}
    if isinstance(value, Ragged):
        return value.converted(as_tensors)
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
        return value
    import mindspore

    return mindspore.Tensor.from_numpy(np.asarray(value, value.dtype.newbyteorder("=")))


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
