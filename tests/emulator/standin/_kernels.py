"""Launches. CuPy passes whatever bytes it is given; these check them against the kernel's signature."""

import ctypes
import math
import types

import numpy as np

from tests.emulator import build
from tests.emulator.machine import INVALID_VALUE, CUDARuntimeError, Fault, machine
from tests.emulator.standin._array import ndarray
from tests.emulator.standin.cuda.memory import MemoryPointer
from tests.emulator.standin.cuda.stream import _queue_of, _register

_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_MAX_PARAMETER_BYTES = 4096


class RawModule:
    def __init__(self, *, code, options=()):
        if not isinstance(options, tuple):
            raise TypeError("options must be a tuple")
        self._source = code
        self._defines = tuple(option for option in options if option.startswith("-D"))

    def compile(self):
        machine.check_driver()
        build.load(self._source, self._defines)

    def get_function(self, name):
        machine.check_driver()
        return RawKernel(build.load(self._source, self._defines), name)


class RawKernel:
    def __init__(self, library, name):
        if not hasattr(library, f"emu_launch_{name}"):
            raise CUDARuntimeError(500, f"no kernel is named {name!r}")
        self.name, self._function = name, types.SimpleNamespace(ptr=_register(self))
        self.max_threads_per_block = library[f"emu_max_threads_{name}"]()
        self._launch = library[f"emu_launch_{name}"]
        self._launch.restype = ctypes.c_char_p
        describe = library[f"emu_describe_{name}"]
        describe.restype = ctypes.POINTER(ctypes.c_int)
        fields = describe()
        self._parameters = [(chr(field & 255), field >> 8) for field in fields[1 : 1 + fields[0]]]
        if sum(size for _, size in self._parameters) > _MAX_PARAMETER_BYTES:
            raise CUDARuntimeError(INVALID_VALUE, f"{name} takes over {_MAX_PARAMETER_BYTES} bytes of parameters")

    @property
    def kernel(self):
        return self._function

    def __call__(self, grid, block, args, *, stream=None):
        with machine:
            machine.count(self.name, launches=1)
            if machine.skip_device_work:
                return
            queue = _queue_of(stream)
            if queue.device != machine.thread.device:
                raise CUDARuntimeError(INVALID_VALUE, f"{self.name}: the stream is not on the current device")
            shape = [*self._dimensions("grid", grid, _MAX_GRID), *self._dimensions("block", block, _MAX_BLOCK)]
            if math.prod(block) > self.max_threads_per_block:
                raise CUDARuntimeError(
                    INVALID_VALUE, f"{self.name}: block {block} has over {self.max_threads_per_block} threads"
                )
            self._check_count(args)
            used = []
            values = [self._pack(place, value, used) for place, value in enumerate(args)]
            machine.enqueue(queue, lambda: self._run(shape, values, used))

    def _check_count(self, args):
        if len(args) != len(self._parameters):
            raise TypeError(f"{self.name} takes {len(self._parameters)} arguments, but got {len(args)}")

    def _check_fit(self, args):
        """Refuse an integer or a struct's bytes that its parameter would read as something else."""
        self._check_count(args)
        for place, (value, (kind, size)) in enumerate(zip(args, self._parameters, strict=True)):
            if isinstance(value, bytes):
                fits = kind == "V" and len(value) == size
            else:
                fits = kind in "Piu" and 0 <= value < 2 ** (8 * size - (kind == "i"))
            if not fits:
                raise TypeError(f"{self.name}: argument {place}, of kind {kind} and {size} bytes, cannot be {value!r}")

    def _unpack(self, pointers):
        """The arguments that the driver reads through these pointers."""
        kinds = [np.dtype(np.uint64 if kind == "P" else f"{kind}{size}") for kind, size in self._parameters]
        read = ctypes.string_at
        return [np.frombuffer(read(pointers[place], kind.itemsize), kind)[0] for place, kind in enumerate(kinds)]

    def _dimensions(self, what, sizes, limits):
        if not isinstance(sizes, tuple) or not 1 <= len(sizes) <= 3:
            raise TypeError(f"{self.name}: the {what} must be a tuple of 1 to 3 sizes, not {sizes!r}")
        # CuPy would turn 0 into 1, and run a block that nobody asked for.
        if not all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=False)):
            raise CUDARuntimeError(INVALID_VALUE, f"{self.name}: {what} {sizes} is outside 1 to {limits}")
        return (*sizes, 1, 1)[:3]

    def _pack(self, place, value, used):
        kind, size = self._parameters[place]
        where = f"{self.name}: argument {place}"
        if kind == "P":
            return np.uint64(self._address(where, value, used)).tobytes()
        given = np.asarray(value) if type(value) in (bool, int, float) else value
        if isinstance(given, np.generic | np.ndarray) and given.size == 1 and given.itemsize == size:
            same_number = {kind, given.dtype.kind} == {"i", "u"} and 0 <= given.item() < 2 ** (8 * size - 1)
            if given.dtype.kind == kind or same_number:
                return given.tobytes()
        wanted = f"a struct of {size} bytes" if kind == "V" else np.dtype(f"{kind}{size}")
        raise TypeError(f"{where} must be {wanted}, but got {type(value).__name__} {value!r}")

    def _address(self, where, value, used):
        if isinstance(value, ndarray):
            if not value.flags.c_contiguous:
                raise TypeError(f"{where} is not contiguous, and a kernel sees no strides")
            value = value.data
        if isinstance(value, MemoryPointer):
            address = value.ptr
        elif value is None or isinstance(value, np.uint64):
            address = int(value or 0)
        else:
            raise TypeError(f"{where} must be a device array or an np.uint64 address, but got {type(value).__name__}")
        if address:
            allocation = machine.find(address)
            if not allocation or allocation.dropped or allocation.device not in (None, machine.thread.device):
                raise CUDARuntimeError(INVALID_VALUE, f"{where} is not an address on the current device")
            used.append(allocation)
        return address

    def _run(self, shape, values, used):
        machine.check_mapped(used, self.name)
        pointers = (ctypes.c_char_p * len(values))(*values)
        seed = ctypes.c_uint64(machine.random.getrandbits(64))
        if fault := self._launch(pointers, (ctypes.c_uint * 6)(*shape), seed):
            raise Fault(f"{self.name}: {fault.decode()}")
        machine.check_guards(self.name)
