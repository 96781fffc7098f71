"""A GPU for machines without one: the real kernels built with g++, behind a strict stand-in for CuPy."""

import sys
from unittest import mock

from tests.emulator.build import sanitizer_environment
from tests.emulator.machine import machine

__all__ = ["install", "machine", "sanitizer_environment", "separate_allocations"]


def install():
    """Make `import cupy` give the stand-in, and the back end call its driver."""
    from tests.emulator import libcuda, standin

    for name, module in list(sys.modules.items()):
        if name.startswith(standin.__name__):
            sys.modules[name.replace(standin.__name__, "cupy")] = module
    libcuda.install()


def separate_allocations():
    """A context in which each piece of an arena is an allocation, with only the slack that kernels are promised.

    Guard zones, ASan and compute-sanitizer cannot see an overrun from one piece of a block into the next.
    """
    from gpuloader.backends.cuda import memory

    def take(arena, size_bytes):
        arena.blocks.append(arena._new_block(size_bytes + memory.SLACK_BYTES))
        arena.top = (len(arena.blocks), 0, arena.used_bytes + size_bytes)
        return arena.blocks[-1], 0

    return mock.patch.object(memory.Arena, "take", take)
