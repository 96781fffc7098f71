"""Process-wide defaults. A loader takes them when it is made.

>>> import gpuloader as ds
>>> ds.config.set_seed(1)
>>> ds.config.get_seed()
1
"""

from gpuloader.backends import devices
from gpuloader.core import checks, machine, random, threads
from gpuloader.core.settings import settings


def set_seed(seed: int) -> None:
    """The root of all shuffles, splits and random ops. It starts as 0."""
    settings.seed = checks.integer("set_seed", "seed", seed, 0, 2**64 - 1)
    random.restart_direct_keys()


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
