import ctypes

from tests.emulator.machine import machine


class PinnedMemory:
    _allocation = None

    def __init__(self, size, flags=0):
        with machine:
            self.size, self.ptr = int(size), 0
            if size:
                self._allocation = machine.allocate(self.size, pinned=True)
                self.ptr = self._allocation.address

    def __del__(self, drop=machine.drop):
        if self._allocation:
            drop(self._allocation)


def PinnedMemoryPointer(mem, offset):
    # A ctypes array, because a Python class cannot offer the buffer protocol before Python 3.12.
    pointer = (ctypes.c_ubyte * (mem.size - offset)).from_address(mem.ptr + offset)
    pointer.mem, pointer.ptr = mem, mem.ptr + offset
    return pointer
