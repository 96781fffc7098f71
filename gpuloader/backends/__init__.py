"""Back ends: memory and the primitives, on the CPU or on an NVIDIA GPU."""

from gpuloader.backends.base import Backend
from gpuloader.backends.devices import check_usable, resolve_device
from gpuloader.core import checks

__all__ = ["DECODERS", "Backend", "check_usable", "open_backend", "resolve_device"]

DECODERS = ("auto", "kernels", "host", "dali")


def open_backend(device: str | None = None, *, decoder: str = "auto", memory_limit: int | None = None) -> Backend:
    """A new back end on the device that `resolve_device` picks. `memory_limit` is in bytes.

    >>> open_backend("cpu").device
    'cpu'
    """
    checks.one_of("Loader", "decoder", decoder, DECODERS)
    if memory_limit is not None:
        memory_limit = checks.integer("Loader", "memory_limit", memory_limit, 1)
    device = resolve_device(device)
    if device != "cpu":
        from gpuloader.backends.cuda.backend import CudaBackend

        return CudaBackend(int(device.removeprefix("cuda:")), decoder, memory_limit)
    if decoder == "kernels":
        raise ValueError(
            'Loader: decoder="kernels" needs a GPU, but the device is the CPU. Use decoder="auto" or device="cuda".'
        )
    from gpuloader.backends.cpu.backend import CpuBackend

    return CpuBackend(decoder, memory_limit)
