"""Process-wide defaults. A loader takes them when it is made.

>>> import gpuloader as ds
>>> ds.config.set_seed(1)
>>> ds.config.get_seed()
1
"""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from gpuloader.backends import devices
from gpuloader.core import checks, machine, random, threads
from gpuloader.core.settings import settings


def set_seed(seed: int) -> None:
    """The root of all shuffles, splits and random ops. It starts as 0."""
    settings.seed = seed = checks.integer("set_seed", "seed", seed, 0, 2**64 - 1)
    random.restart_direct_keys(seed)


def get_seed() -> int:
    return settings.seed


def set_device(device: str | None) -> None:
    """One of "auto", "cpu", "cuda" and "cuda:N"; None goes back to GPULOADER_DEVICE, or else "auto"."""
    settings.device = None if device is None else devices.check_device("set_device", str(device))


def get_device() -> str:
    return devices.requested_device()


def set_num_parallel_workers(num: int) -> None:
    """Host threads for reading and for built-in ops. It starts as this rank's share of the cores."""
    settings.threads = checks.integer("set_num_parallel_workers", "num", num, 1, threads.MAX_THREADS)


def get_num_parallel_workers() -> int:
    return settings.threads or machine.cores()


def set_prefetch_size(size: int) -> None:
    """Chunks, of one batch or more, that are made ahead of the loop."""
    settings.prefetch = checks.integer("set_prefetch_size", "size", size, 1)


def get_prefetch_size() -> int:
    return settings.prefetch


def set_max_image_pixels(pixels: int) -> None:
    """An image whose header claims more is refused before any memory is set aside for it."""
    settings.max_image_pixels = checks.integer("set_max_image_pixels", "pixels", pixels, 1)


def get_max_image_pixels() -> int:
    return settings.max_image_pixels


def set_max_record_bytes(size_bytes: int) -> None:
    """A file or record that is larger is refused before it is read."""
    settings.max_record_bytes = checks.integer("set_max_record_bytes", "size_bytes", size_bytes, 1)


def get_max_record_bytes() -> int:
    return settings.max_record_bytes


def set_mindspore_tensors(enable: bool) -> None:
    """Whether loops over a dataset, and its iterators, give `mindspore.Tensor`s. `mindspore.Model` always gets them."""
    settings.mindspore_tensors = checks.flag("set_mindspore_tensors", "enable", enable)


def get_mindspore_tensors() -> bool:
    return settings.mindspore_tensors


def _without_effect(name: str, **defaults: Any) -> tuple[Callable[..., None], Callable[[], Any]]:
    """The setter and getter of what only tunes MindSpore's own workers. The setting is the setter's first argument."""
    parameters = [Parameter(key, Parameter.POSITIONAL_OR_KEYWORD, default=value) for key, value in defaults.items()]
    signature, (first, value) = Signature(parameters), next(iter(defaults.items()))

    def setter(*args: Any, **kwargs: Any) -> None:
        """Has no effect. It lets MindSpore programs run."""
        nonlocal value
        given, kind = signature.bind(*args, **kwargs).arguments.get(first, defaults[first]), type(defaults[first])
        if type(given) is not kind:
            raise TypeError(f"set_{name}: {first} must be of type {kind.__name__}, not {given!r}.")
        value = given

    def getter() -> Any:
        return value

    setter.__signature__ = signature  # type: ignore[attr-defined]
    return setter, getter


set_auto_num_workers, get_auto_num_workers = _without_effect("auto_num_workers", enable=False)
set_auto_offload, get_auto_offload = _without_effect("auto_offload", offload=False)
set_autotune_interval, get_autotune_interval = _without_effect("autotune_interval", interval=0)
set_callback_timeout, get_callback_timeout = _without_effect("callback_timeout", timeout=60)
set_dynamic_shape, get_dynamic_shape = _without_effect("dynamic_shape", is_dynamic=False)
set_enable_autotune, get_enable_autotune = _without_effect("enable_autotune", enable=False, filepath_prefix=None)
set_enable_shared_mem, get_enable_shared_mem = _without_effect("enable_shared_mem", enable=True)
set_enable_watchdog, get_enable_watchdog = _without_effect("enable_watchdog", enable=True)
set_fast_recovery, get_fast_recovery = _without_effect("fast_recovery", fast_recovery=True)
set_numa_enable, get_numa_enable = _without_effect("numa_enable", numa_enable=False)
set_monitor_sampling_interval, get_monitor_sampling_interval = _without_effect(
    "monitor_sampling_interval", interval=1000
)
set_multiprocessing_start_method, get_multiprocessing_start_method = _without_effect(
    "multiprocessing_start_method", start_method="fork"
)
set_multiprocessing_timeout_interval, get_multiprocessing_timeout_interval = _without_effect(
    "multiprocessing_timeout_interval", interval=300
)

_iterator_mode = {"do_copy": False, "parallel_convert": False}


def set_iterator_mode(do_copy: bool = False, parallel_convert: bool = False) -> None:
    """Has no effect, since a batch is always yours to keep."""
    for name, value in {"do_copy": do_copy, "parallel_convert": parallel_convert}.items():
        _iterator_mode[name] = checks.flag("set_iterator_mode", name, value)


def get_iterator_mode() -> dict[str, bool]:
    return dict(_iterator_mode)
