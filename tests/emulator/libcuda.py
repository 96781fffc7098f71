"""The CUDA driver's functions that the back end calls by address, as C functions over the stand-in for CuPy."""

import ctypes
import types
from ctypes import POINTER, c_int, c_size_t, c_uint, c_uint64, c_void_p

from tests.emulator.machine import INVALID_CONTEXT, INVALID_VALUE, UNKNOWN, CUDARuntimeError, machine
from tests.emulator.standin._kernels import RawKernel
from tests.emulator.standin.cuda import runtime
from tests.emulator.standin.cuda.stream import Event, _look_up

library = types.SimpleNamespace()


def _exported(*parameters, needs_context=True):
    """Export a function with the parameters that cuda.h gives it. CUDADriverError tells why it failed."""

    def export(function):
        def guarded(*arguments):
            try:
                if needs_context and not machine.thread.has_context:
                    raise CUDARuntimeError(INVALID_CONTEXT, "this thread has no context")
                function(*arguments)
            except BaseException as error:
                machine.thread.driver_error = error
                return getattr(error, "status", UNKNOWN)
            return 0

        setattr(library, function.__name__, ctypes.PYFUNCTYPE(c_int, *parameters)(guarded))

    return export


@_exported(c_uint, needs_context=False)
def cuInit(flags):
    machine.check_driver()


@_exported(POINTER(c_int), c_int, needs_context=False)
def cuDeviceGet(device, ordinal):
    runtime._check_device(ordinal)
    device[0] = ordinal


@_exported(POINTER(c_void_p), c_int, needs_context=False)
def cuDevicePrimaryCtxRetain(context, device):
    context[0] = device + 1


@_exported(POINTER(c_void_p), needs_context=False)
def cuCtxGetCurrent(context):
    context[0] = machine.thread.device + 1 if machine.thread.has_context else None


@_exported(c_void_p, needs_context=False)
def cuCtxSetCurrent(context):
    machine.thread.device, machine.thread.has_context = context - 1 if context else machine.thread.chosen, False
    if context:
        machine.make_context()


@_exported(POINTER(c_int), needs_context=False)
def cuThreadExchangeStreamCaptureMode(mode):
    mode[0], machine.thread.capture_mode = machine.thread.capture_mode, mode[0]


@_exported(c_uint64, c_uint64, c_size_t, c_uint64)
def cuMemcpyHtoDAsync_v2(to, address, size, stream):
    runtime.memcpyAsync(to, address, size, runtime.memcpyHostToDevice, stream)


@_exported(c_uint64, c_uint64, c_size_t, c_uint64)
def cuMemcpyDtoHAsync_v2(to, address, size, stream):
    runtime.memcpyAsync(to, address, size, runtime.memcpyDeviceToHost, stream)


@_exported(c_uint64, c_uint64, c_size_t, c_uint64)
def cuMemcpyDtoDAsync_v2(to, address, size, stream):
    runtime.memcpyAsync(to, address, size, runtime.memcpyDeviceToDevice, stream)


@_exported(c_uint64, c_uint64)
def cuEventRecord(event, stream):
    runtime.eventRecord(event, stream)


@_exported(c_uint64, c_uint64, c_uint)
def cuStreamWaitEvent(stream, event, flags):
    runtime.streamWaitEvent(stream, event)


@_exported(c_uint64)
def cuEventSynchronize(event):
    _look_up(event, Event).synchronize()


@_exported(c_uint64, *[c_uint] * 7, c_uint64, POINTER(c_void_p), c_void_p)
def cuLaunchKernel(function, *arguments):
    *shape, shared_bytes, stream, pointers, extra = arguments
    if shared_bytes or extra:
        raise CUDARuntimeError(INVALID_VALUE, "dynamic shared memory and `extra` are not emulated")
    kernel = _look_up(function, RawKernel)
    kernel(tuple(shape[:3]), tuple(shape[3:]), kernel._unpack(pointers), stream=stream)


def install():
    """Make the back end call these. The driver sees only bytes, so a launch's values are checked before it."""
    from gpuloader.backends.cuda import driver

    def checked_launch(kernel, grid, threads, arguments, stream, launch=driver.launch):
        kernel._check_fit(arguments)
        return launch(kernel, grid, threads, arguments, stream)

    driver.library, driver.launch = lambda: library, checked_launch
