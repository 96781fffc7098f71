import ctypes
import operator

from tests.emulator.machine import INVALID_DEVICE, INVALID_VALUE, CUDARuntimeError, machine
from tests.emulator.standin.cuda.stream import Event, _look_up, _queue_of

memcpyHostToDevice, memcpyDeviceToHost, memcpyDeviceToDevice = 1, 2, 3
hostAllocPortable = 1
cudaDevAttrMultiProcessorCount = 16


def driverGetVersion():
    return machine.driver_version


def runtimeGetVersion():
    return 13000


def getDeviceCount():
    machine.check_driver(initialising=True)
    return machine.device_count


def getDevice():
    machine.check_driver()
    return machine.thread.device


def _check_device(device):
    machine.check_driver()
    if not 0 <= device < machine.device_count:
        raise CUDARuntimeError(INVALID_DEVICE, "invalid device ordinal")


def setDevice(device):
    _check_device(device)
    machine.thread.device = machine.thread.chosen = device
    machine.make_context()


def getDeviceProperties(device):
    _check_device(device)
    return {
        "name": b"Emulated GPU",
        "major": 9,
        "minor": 0,
        "multiProcessorCount": machine.multiprocessors,
        "totalGlobalMem": machine.total_bytes,
    }


def deviceGetAttribute(attrib, device):
    _check_device(device)
    return {cudaDevAttrMultiProcessorCount: machine.multiprocessors}[attrib]


def memGetInfo():
    with machine:
        return max(machine.total_bytes - machine.live_bytes(), 0), machine.total_bytes


def deviceSynchronize():
    with machine:
        machine.count(device_syncs=1)
        machine.drain()
    memGetInfo()  # raises the fault, if the work had one


def _pointer(value):
    """CuPy takes NumPy's integers for sizes, but not for addresses and handles."""
    if not isinstance(value, int):
        raise TypeError("an integer is required")
    return value


def eventRecord(event, stream):
    _look_up(event, Event).record(_pointer(stream))


def streamWaitEvent(stream, event, flags=0):
    with machine:
        machine.enqueue(_queue_of(_pointer(stream)), after=[_look_up(event, Event)._mark])


def _span(address, size_bytes):
    allocation = machine.find(address)
    if allocation and address + size_bytes > allocation.address + allocation.size_bytes:
        raise CUDARuntimeError(INVALID_VALUE, f"{size_bytes} bytes at {address:#x} run past their allocation")
    return allocation


def _device_span(address, size_bytes):
    allocation = _span(address, size_bytes)
    if not allocation or allocation.device is None or allocation.dropped:
        raise CUDARuntimeError(INVALID_VALUE, f"{address:#x} is not in device memory")
    return allocation


def _host_span(address, size_bytes):
    """The pinned allocation, or None for pageable memory."""
    allocation = _span(address, size_bytes)
    if allocation and allocation.device is not None:
        raise CUDARuntimeError(INVALID_VALUE, f"{address:#x} is not in host memory")
    return allocation


def memsetAsync(ptr, value, size, stream):
    address, size = operator.index(ptr), operator.index(size)

    def work():
        machine.check_mapped([allocation], "a memset")
        ctypes.memset(address, value, size)

    with machine:
        queue = _queue_of(_pointer(stream))
        if size:
            allocation = _device_span(address, size)
            machine.count(memsets=1)
            machine.enqueue(queue, work)


def memcpyAsync(dst, src, size, kind, stream):
    """Pinned memory is read or written late. Pageable memory is read at once, and waited for when it is written."""
    target, source, size = _pointer(dst), _pointer(src), operator.index(size)
    name = {memcpyHostToDevice: "upload", memcpyDeviceToHost: "download", memcpyDeviceToDevice: "transfer"}[kind]

    def work():
        machine.check_mapped(filter(None, [written, read]), "a copy")
        ctypes.memmove(target, source, size)

    with machine:
        queue = _queue_of(_pointer(stream))
        if not size:
            return
        written = (_host_span if name == "download" else _device_span)(target, size)
        read = (_host_span if name == "upload" else _device_span)(source, size)
        machine.count(**{f"{name}s": 1, f"{name}_bytes": size, "pageable_copies": int(not (written and read))})
        if machine.skip_device_work:
            if name == "download":
                ctypes.memset(target, 0, size)
            return
        if not read:
            source = ctypes.string_at(source, size)
        machine.enqueue(queue, work)
        if not written:
            machine.wait(queue.mark())
