"""Choosing a device. A machine with an NVIDIA GPU never falls back to the CPU without saying so."""

import functools
import os
import re
import sys
import warnings
from typing import Any

from gpuloader.core import launcher
from gpuloader.core.settings import settings

# What an NVIDIA driver leaves on ordinary Linux, on Jetson and under WSL.
DRIVER_FILES = ("/dev/nvidiactl", "/dev/nvgpu", "/usr/lib/wsl/lib/libcuda.so.1")

_INSUFFICIENT_DRIVER, _NO_DEVICE = 35, 100  # cudaError_t
_INSTALL = 'In gpuloader\'s source folder, run `pip install ".[cuda13]"` (or ".[cuda12]" for a CUDA 12 driver)'
_USE_CPU = 'To run on the CPU, pass device="cpu" or set GPULOADER_DEVICE=cpu.'


def check_device(owner: str, device: Any) -> str:
    """The device's name, if it is well formed. This does not touch CUDA."""
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device):
        error = ValueError if isinstance(device, str) else TypeError
        raise error(f'{owner}: device must be "auto", "cpu", "cuda" or "cuda:N", not {device!r}.')
    return device


def requested_device(device: str | None = None) -> str:
    """The argument, else the configured device, else GPULOADER_DEVICE, else "auto"."""
    if device is not None:
        return check_device("Loader", device)
    if settings.device is not None:
        return check_device("config.set_device", settings.device)
    return check_device("GPULOADER_DEVICE", os.environ.get("GPULOADER_DEVICE") or "auto")


def check_usable(device: str | None = None) -> int:
    """How many GPUs there are for the device, 0 if it is the CPU. This chooses none, and makes no context on any."""
    device = requested_device(device)
    count = 0 if device == "cpu" else _count_gpus(device)
    if not count and device.startswith("cuda"):
        raise RuntimeError(
            f"device={device!r}, but no NVIDIA GPU is visible. Check nvidia-smi and CUDA_VISIBLE_DEVICES. {_USE_CPU}"
        )
    if ":" in device:
        _check_index(int(device.removeprefix("cuda:")), count, f"device={device!r}")
    return count


def resolve_device(device: str | None = None) -> str:
    """The device to use, as "cpu" or "cuda:N". With no number given, it is the GPU that the program works on."""
    device = requested_device(device)
    if not (count := check_usable(device)):
        return "cpu"
    return f"cuda:{int(device.removeprefix('cuda:')) if ':' in device else _programs_gpu(count)}"


def _check_index(index: int, count: int, asked: str) -> None:
    if not 0 <= index < count:
        raise RuntimeError(
            f"{asked}, but the visible GPUs are numbered 0 to {count - 1}. "
            'Pass one of them as device="cuda:N", or check CUDA_VISIBLE_DEVICES.'
        )


def _count_gpus(device: str) -> int:
    """The GPUs that can be used. One that is there but does not work is an error."""
    has_driver = any(map(os.path.exists, DRIVER_FILES))
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if sys.modules.get("cupy") is None and (hidden or not has_driver):
        return 0  # importing CuPy to learn the same takes a second
    try:
        import cupy
    except ImportError as error:
        if not isinstance(error, ModuleNotFoundError) or error.name != "cupy":
            raise RuntimeError(f"CuPy is installed but does not load: {error}\n{_INSTALL}. {_USE_CPU}") from error
        if device != "auto":
            raise RuntimeError(f"device={device!r} needs CuPy. {_INSTALL}. {_USE_CPU}") from error
        _warn_of_missing_cupy()
        return 0
    runtime = cupy.cuda.runtime
    try:
        return runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status == _NO_DEVICE:
            return 0
        if error.status != _INSUFFICIENT_DRIVER:
            advice = "Check nvidia-smi. In a child of a process that has used CUDA, start it with spawn, not fork"
        elif version := runtime.driverGetVersion():
            advice = f"The driver is too old: it offers CUDA {version // 1000}.{version % 1000 // 10}. Update it, "
            advice += "or install the CuPy built for that version"
        elif has_driver and not hidden:
            advice = "The driver's library, libcuda.so.1, was not found. Start a container with `--gpus all`"
        else:
            return 0
        raise RuntimeError(f"The NVIDIA GPU cannot be used ({error}). {advice}. {_USE_CPU}") from error


@functools.cache
def _warn_of_missing_cupy() -> None:
    message = f"This machine has an NVIDIA GPU but no CuPy, so gpuloader runs on the CPU. {_INSTALL}. "
    warnings.warn(message + 'To silence this, pass device="cpu" or set GPULOADER_DEVICE=cpu.', stacklevel=2)


def _programs_gpu(count: int) -> int:
    """The current GPU, else the one with torch's tensors or of this JAX process, else the local rank's."""
    if count == 1:  # a launcher that shows each rank one GPU numbers it 0 everywhere
        return 0
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch is not None and not torch.cuda.is_initialized():
        torch = None
    # GPU 0 is current in every thread that has chosen none, so it says nothing.
    if current := (torch.cuda.current_device() if torch else sys.modules["cupy"].cuda.runtime.getDevice()):
        return current
    index = launcher.local_rank() or 0
    used: list[int] = []
    if torch:
        held_bytes = {gpu: torch.cuda.memory_allocated(gpu) for gpu in range(count)}
        used = sorted(filter(held_bytes.get, held_bytes), key=held_bytes.__getitem__, reverse=True)
    elif jax is not None and jax.distributed.is_initialized():
        used = [each.local_hardware_id for each in jax.local_devices() if each.platform == "gpu"]
    if used and index not in used:
        return used[0]
    _check_index(index, count, f"This process has local rank {index}")
    return index
