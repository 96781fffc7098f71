"""What MindSpore's `Model` asks of a dataset. MindSpore is imported only where its tensors are wanted."""

import sys
from typing import Any, NoReturn

import numpy as np

from gpuloader.core.errors import UsageError
from gpuloader.core.ragged import Ragged
from gpuloader.core.settings import settings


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
