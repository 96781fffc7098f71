"""Keeping the engine under accelerate and the Hugging Face Trainer, which build torch's own loader from ours."""

import inspect
from typing import Any

from torch.utils import data

from gpuloader.torch.dataloader import DataLoader


def _rebuilt(kind: type, loader: Any, **options: Any) -> Any:
    if isinstance(loader.dataset, data.IterableDataset):
        left_out = {"sampler", "batch_sampler"}
    elif loader.batch_size is None and loader.batch_sampler is not None:  # the batch sampler is the program's own
        left_out = {"batch_size", "sampler", "drop_last"}
    else:
        left_out = {"batch_sampler"}
    names = inspect.signature(data.DataLoader).parameters.keys() - {"shuffle", *left_out}
    return kind(**{name: getattr(loader, name) for name in names}, **options)


def adopt(loader: Any, **options: Any) -> Any:
    """Put the engine under a loader that a library has built, and return it. `options` are `DataLoader`'s own keywords.

    accelerate's wrapper stays, with its sharding and its care for gradient accumulation.
    """
    if "base_dataloader" in getattr(loader, "__dict__", ()):
        loader.base_dataloader = adopt(loader.base_dataloader, **options)
        return loader
    if type(loader) not in (data.DataLoader, DataLoader):
        raise TypeError(
            f"adopt: it takes torch's DataLoader or one that accelerate has prepared, not a {type(loader).__name__}."
        )
    return _rebuilt(DataLoader, loader, **getattr(loader, "_options", {}) | options)


def prepare(accelerator: Any, loader: DataLoader) -> Any:
    """`accelerator.prepare(loader)`, keeping the engine."""
    if type(loader) is not DataLoader:
        raise TypeError(f"prepare: it takes a gpuloader.torch.DataLoader, not a {type(loader).__name__}. Try adopt().")
    return adopt(accelerator.prepare(_rebuilt(data.DataLoader, loader)), **loader._options)
