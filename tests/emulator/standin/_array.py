"""Device arrays. Views are made at once; whatever reads or writes elements is late work on the current stream."""

import ctypes
import math
import types

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tests.emulator.machine import machine
from tests.emulator.standin.cuda import memory, runtime
from tests.emulator.standin.cuda.device import Device
from tests.emulator.standin.cuda.stream import _null_queue, _queue_of, get_current_stream


def _viewing(name):
    return lambda self, *args, **options: self._wrap(getattr(self._elements, name)(*args, **options))


def _computing(name):
    return lambda self, *args, **options: _compute(lambda host: getattr(host, name)(*args, **options), self)


def _property(name):
    return property(lambda self: getattr(self._elements, name))


def _reading(convert):
    return lambda self: convert(self.get())


class ndarray(NDArrayOperatorsMixin):
    # `_elements` is a NumPy view that keeps nothing alive, just as queued work on a GPU does not.
    __slots__ = ("_elements", "data", "__weakref__")

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        dtype = np.dtype(dtype)
        if dtype.kind not in "biufcV":
            raise ValueError(f"Unsupported dtype {dtype}")
        shape = tuple(map(int, shape)) if np.iterable(shape) else (int(shape),)
        self.data = memptr or memory.alloc(math.prod(shape) * dtype.itemsize)
        room_bytes = self.data.mem.ptr + self.data.mem.size - self.data.ptr
        self._elements = np.ndarray(shape, dtype, (ctypes.c_char * room_bytes).from_address(self.data.ptr), 0, strides)

    shape, dtype, strides, ndim, size, nbytes, itemsize, flags = map(
        _property, ["shape", "dtype", "strides", "ndim", "size", "nbytes", "itemsize", "flags"]
    )
    transpose, squeeze, swapaxes = map(_viewing, ["transpose", "squeeze", "swapaxes"])
    copy, sum, mean, min, max, any, all, clip = map(
        _computing, ["copy", "sum", "mean", "min", "max", "any", "all", "clip"]
    )
    flatten, take, repeat, round, prod, std, var, argmin, argmax, cumsum = map(
        _computing, ["flatten", "take", "repeat", "round", "prod", "std", "var", "argmin", "argmax", "cumsum"]
    )
    __int__, __float__, __bool__, __repr__, __str__ = map(_reading, [int, float, bool, repr, str])
    item, tolist, tobytes = map(_reading, [np.ndarray.item, np.ndarray.tolist, np.ndarray.tobytes])

    @property
    def device(self):
        return Device(self.data.device_id)

    @property
    def T(self):
        return self.transpose()

    def _wrap(self, elements, kind=None):
        view = object.__new__(kind or type(self))
        view._elements = elements
        view.data = self.data + (elements.ctypes.data - self._elements.ctypes.data if elements.size else 0)
        return view

    def view(self, dtype=None, type=None):
        if isinstance(dtype, ndarray.__class__) and issubclass(dtype, ndarray):
            dtype, type = None, dtype
        return self._wrap(self._elements.view(self.dtype if dtype is None else dtype), type)

    def reshape(self, *shape):
        elements = self._elements.reshape(*shape)
        copied = self.size and not np.may_share_memory(elements, self._elements)
        return self.copy().reshape(*shape) if copied else self._wrap(elements)

    def ravel(self):
        return self.reshape(-1)

    def astype(self, dtype, copy=True):
        return self if not copy and self.dtype == dtype else _compute(lambda host: host.astype(dtype), self)

    def dot(self, b):
        return _compute(np.dot, self, b)

    def __copy__(self):
        return ndarray.copy(self)

    def __deepcopy__(self, memo):
        return ndarray.copy(self)

    def __reduce__(self):
        return array, (self.get(),)

    def __len__(self):
        return len(self._elements)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key):
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, list | np.ndarray | ndarray) for part in parts):
            parts = [asarray(part) if isinstance(part, list | np.ndarray) else part for part in parts]
            if any(isinstance(part, ndarray) and part.dtype == bool for part in parts):
                return asarray(self.get()[tuple(part.get() if isinstance(part, ndarray) else part for part in parts)])
            return _compute(lambda host, *index: host[index], self, *parts)
        # The ellipsis keeps NumPy from reading a single element.
        return self._wrap(self._elements[parts if ... in parts else (*parts, ...)])

    def __setitem__(self, key, value):
        parts = key if isinstance(key, tuple) else (key,)
        _later(lambda host, new, *index: host.__setitem__(index, new), self, value, *parts)

    def fill(self, value):
        self[...] = value

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, out=None, **options):
        result = _compute(lambda *hosts: getattr(ufunc, method)(*hosts, **options), *inputs)
        if out is None:
            return result if ufunc is np.matmul else result.view(self.__class__)
        if not np.can_cast(result.dtype, out[0].dtype, "same_kind"):
            raise TypeError(f"Cannot cast {result.dtype} to {out[0].dtype}")
        out[0][...] = result
        return out[0]

    def get(self, stream=None):
        stream = stream or get_current_stream(self.data.device_id)
        host = np.empty(self.shape, self.dtype)
        with self.device:
            current = get_current_stream()
            stream.use()
            packed = ascontiguousarray(self)
            current.use()
            runtime.memcpyAsync(host.ctypes.data, packed.data.ptr, host.nbytes, runtime.memcpyDeviceToHost, stream.ptr)
        return host

    def set(self, arr, stream=None):
        if (arr.shape, arr.dtype) != (self.shape, self.dtype) or not self.flags.c_contiguous:
            raise ValueError("set needs a contiguous array, and a source of the same shape and dtype")
        packed = np.ascontiguousarray(arr)
        self.data.copy_from_host_async(packed.ctypes.data, packed.nbytes, stream)

    def __dlpack_device__(self):
        return self._elements.__dlpack_device__()

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """A host tensor over the same bytes, which shows what work on the consumer's stream would see now."""
        with machine:
            machine.wait(_null_queue(self.data.device_id).mark())
            machine.wait(_queue_of(get_current_stream(self.data.device_id)).mark())
        owner = types.SimpleNamespace(__array_interface__=self._elements.__array_interface__, array=self)
        return np.asarray(owner).__dlpack__(max_version=max_version)


def _later(function, *operands):
    if any(isinstance(operand, np.ndarray) and operand.ndim for operand in operands):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    hosts = [operand._elements if isinstance(operand, ndarray) else operand for operand in operands]

    def work():
        machine.check_mapped(used, "an array operation")
        with np.errstate(all="ignore"):
            function(*hosts)

    with machine:
        arrays = [operand for operand in operands if isinstance(operand, ndarray) and operand.size]
        used = [runtime._device_span(each.data.ptr, 0) for each in arrays]
        if any(allocation.device != machine.thread.device for allocation in used):
            raise ValueError("The array is not on the current device")
        machine.count(array_operations=1)
        machine.enqueue(_queue_of(None), work)


def _compute(function, *operands):
    blanks = [np.zeros(each.shape, each.dtype) if isinstance(each, ndarray) else each for each in operands]
    with np.errstate(all="ignore"):
        like = np.asarray(function(*blanks))
    result = ndarray(like.shape, like.dtype)
    _later(lambda out, *hosts: np.copyto(out, function(*hosts)), result, *operands)
    return result


def empty(shape, dtype=float):
    return ndarray(shape, dtype)


def zeros(shape, dtype=float):
    result = ndarray(shape, dtype)
    runtime.memsetAsync(result.data.ptr, 0, result.nbytes, get_current_stream().ptr)
    return result


def asarray(a, dtype=None):
    if isinstance(a, ndarray):
        return a if dtype is None else a.astype(dtype, copy=False)
    host = np.asarray(a, dtype)
    result = ndarray(host.shape, host.dtype)
    result.set(host)
    return result


def array(obj, dtype=None):
    return asarray(obj, dtype).copy()


def ascontiguousarray(a, dtype=None):
    if not isinstance(a, ndarray):
        raise TypeError(f"Expected a cupy.ndarray, got {type(a).__name__}")
    return asarray(a if a.flags.c_contiguous else a.copy(), dtype)


def asnumpy(a, stream=None):
    return a.get(stream) if isinstance(a, ndarray) else np.asarray(a)


def from_dlpack(array):
    """Takes what `ndarray.__dlpack__` gave to another library."""
    elements = np.from_dlpack(array)
    address = elements.ctypes.data
    allocation = runtime._device_span(address, 0)
    mem = memory.UnownedMemory(allocation.address, allocation.size_bytes, elements, allocation.device)
    return ndarray(elements.shape, elements.dtype, memory.MemoryPointer(mem, address - mem.ptr), elements.strides)


def concatenate(tup, axis=0):
    return _compute(lambda *hosts: np.concatenate(hosts, axis), *tup)


def stack(tup, axis=0):
    return _compute(lambda *hosts: np.stack(hosts, axis), *tup)
