"""A GPU for machines without one: the real kernels built with g++, behind a strict stand-in for CuPy."""

import sys

from tests.emulator.build import sanitizer_environment
from tests.emulator.machine import machine

__all__ = ["install", "machine", "sanitizer_environment"]


def install():
    """Make `import cupy` give the stand-in."""
    from tests.emulator import standin

    for name, module in list(sys.modules.items()):
        if name.startswith(standin.__name__):
            sys.modules[name.replace(standin.__name__, "cupy")] = module
