from tests.emulator.machine import NO_MEMORY, CUDARuntimeError, machine
from tests.emulator.standin.cuda import runtime
from tests.emulator.standin.cuda.stream import _queue_of, get_current_stream


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(size, total, limit)

    def __str__(self):
        return f"Out of memory allocating {self.args[0]:,} bytes (allocated so far: {self.args[1]:,} bytes)."


class Memory:
    """Straight from the driver, so running out is a CUDARuntimeError."""

    _allocation = _pool_queue = None

    def __init__(self, size):
        with machine:
            self.size, self.device_id, self.ptr = int(size), machine.thread.device, 0
            if size:
                self._allocation = machine.allocate(self.size)
                self.ptr = self._allocation.address

    def __del__(self, drop=machine.drop):
        if self._allocation:
            drop(self._allocation, self._pool_queue)


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.size, self._owner = runtime._pointer(ptr), int(size), owner
        self.device_id = machine.thread.device if device_id < 0 else device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + int(offset), mem.device_id

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    def copy_from_host_async(self, mem, size, stream=None):
        if not isinstance(mem, int):
            raise TypeError(f"The address must be a Python int, not {type(mem).__name__}")
        runtime.memcpyAsync(self.ptr, mem, size, runtime.memcpyHostToDevice, (stream or get_current_stream()).ptr)


class MemoryPool:
    def free_all_blocks(self, stream=None):
        """`alloc` keeps no free blocks."""


def alloc(size):
    """As from CuPy's pool: once dropped, the memory is gone for all but the work already on the current stream."""
    try:
        mem = Memory(size)
    except CUDARuntimeError as error:
        if error.status != NO_MEMORY:
            raise
        raise OutOfMemoryError(size, machine.live_bytes()) from None
    mem._pool_queue = _queue_of(None)
    return MemoryPointer(mem, 0)
