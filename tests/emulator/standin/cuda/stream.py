import functools
import itertools
import weakref

from tests.emulator.machine import INVALID_HANDLE, CUDARuntimeError, Queue, machine, reached

_handles = weakref.WeakValueDictionary()
_numbers = itertools.count(0x1000, 16)


def _register(owner):
    number = next(_numbers)
    _handles[number] = owner
    return number


def _look_up(number, kind):
    owner = _handles.get(number)
    if not isinstance(owner, kind):
        raise CUDARuntimeError(INVALID_HANDLE, f"{number!r} is not a live {kind.__name__}")
    return owner


@functools.cache
def _null_queue(device):
    return Queue(device, blocking=True, null=True)


def _queue_of(stream):
    """The queue of a Stream, of a handle, or for None of the current stream."""
    if stream is None:
        stream = get_current_stream()
    if not isinstance(stream, Stream):
        stream = Stream.null if stream in (0, 1) else _look_up(stream, Stream)
    return stream._queue or _null_queue(machine.thread.device)


def _poll(owner, mark):
    """False the first time that unfinished work is asked about. As in CuPy, also False for ever after a fault."""
    try:
        with machine:
            if owner._polled == mark:
                machine.wait(mark)
            owner._polled = mark
            return reached(mark)
    except CUDARuntimeError:
        return False


class Event:
    def __init__(self, block=False, disable_timing=False):
        with machine:
            self.ptr = _register(self)
            self._device = machine.thread.device
            self._mark = (_null_queue(self._device), 0)  # an event that was never recorded holds nothing up
            self._polled = None

    def __del__(self, make_context=machine.make_context):
        make_context()

    @property
    def done(self):
        return _poll(self, self._mark)

    def record(self, stream=None):
        with machine:
            queue = _queue_of(stream)
            if queue.device != self._device:
                raise CUDARuntimeError(INVALID_HANDLE, "the event and the stream are on different devices")
            machine.enqueue(queue)
            self._mark = queue.mark()

    def synchronize(self):
        with machine:
            machine.count(event_syncs=1)
            machine.wait(self._mark)


class Stream:
    def __init__(self, null=False, non_blocking=False, priority=None):
        self.ptr, self.device_id, self._queue, self._polled = 0, -1, None, None
        if not null:
            with machine:
                self.ptr, self.device_id = _register(self), machine.thread.device
                self._queue = Queue(self.device_id, blocking=not non_blocking)

    def __del__(self, make_context=machine.make_context):
        if self.ptr:
            make_context()

    def __enter__(self):
        self.use()
        machine.thread.entered_streams.append((machine.thread.device, self))
        return self

    def __exit__(self, *error):
        """As in CuPy, the enclosing `with` decides, and not a `use` before this one."""
        entered = machine.thread.entered_streams
        device, _ = entered.pop()
        machine.thread.streams[device] = dict(entered).get(device, Stream.null)

    def use(self):
        if self.device_id not in (-1, machine.thread.device):
            raise RuntimeError(f"This stream was not created on device {machine.thread.device}")
        machine.thread.streams[machine.thread.device] = self
        return self

    @property
    def done(self):
        return _poll(self, _queue_of(self).mark())

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        with machine:
            machine.enqueue(_queue_of(self), after=[event._mark])

    def synchronize(self):
        with machine:
            queue = _queue_of(self)
            machine.count(stream_syncs=1)
            machine.enqueue(queue)
            machine.wait(queue.mark())


Stream.null = Stream(null=True)


def get_current_stream(device_id=-1):
    machine.check_driver()
    return machine.thread.streams.get(machine.thread.device if device_id == -1 else device_id, Stream.null)
