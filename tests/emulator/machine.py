"""The emulated GPUs: their memory, their queues of late work, and the controls that tests use."""

import bisect
import contextlib
import ctypes
import gc
import mmap
import os
import random
import threading
from collections import Counter, deque
from dataclasses import dataclass, field

from tests.emulator.build import SANITIZING

POISON = 0xCB
GUARD_BYTES = 4096
_GUARD = b"\xa5" * GUARD_BYTES
_QUEUE_DEPTH = 1024  # a real launch blocks at about this many

INVALID_VALUE, NO_MEMORY, NOT_INITIALISED, NO_DRIVER, NO_DEVICE, INVALID_DEVICE = 1, 2, 3, 35, 100, 101
INVALID_CONTEXT, INVALID_HANDLE, ILLEGAL_ADDRESS, UNKNOWN = 201, 400, 700, 999


class CUDARuntimeError(RuntimeError):
    def __init__(self, status, reason="emulated"):
        super().__init__(f"CUDA error {status}: {reason}")
        self.status = status
        self._reason = reason

    def __reduce__(self):
        return type(self), (self.status, self._reason)


class Fault(Exception):
    """Raised by queued work. It becomes the sticky error that every later call gets."""


class Allocation:
    """Poisoned bytes between two guard zones. `device` is None for pinned memory."""

    def __init__(self, size_bytes, device, poison):
        self.size_bytes, self.device = size_bytes, device
        self.dropped = False
        self._map = mmap.mmap(-1, size_bytes + 2 * GUARD_BYTES, flags=mmap.MAP_PRIVATE)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._map)) + GUARD_BYTES
        if poison:
            ctypes.memset(self.address, POISON, size_bytes)
        self._guard()

    def _guard(self):
        if SANITIZING:
            self._tell_asan("__asan_poison_memory_region")
        else:
            self._map[:GUARD_BYTES] = self._map[-GUARD_BYTES:] = _GUARD

    def _tell_asan(self, function):
        for address in (self.address - GUARD_BYTES, self.address + self.size_bytes):
            ctypes.CDLL(None)[function](ctypes.c_void_p(address), ctypes.c_size_t(GUARD_BYTES))

    def check_guards(self, culprit):
        if SANITIZING:
            return
        for side, zone in (("before", self._map[:GUARD_BYTES]), ("after", self._map[-GUARD_BYTES:])):
            if zone != _GUARD:
                self._guard()
                raise Fault(f"{culprit} wrote out of bounds, {side} an allocation of {self.size_bytes} bytes")

    def unmap(self):
        if SANITIZING:
            self._tell_asan("__asan_unpoison_memory_region")
        self._map.close()
        self.dropped = True


@dataclass(eq=False)
class Queue:
    """A stream's work. A mark, (queue, count), is reached once that many of its items have run."""

    device: int
    blocking: bool  # ordered with the null stream
    null: bool = False
    items: deque = field(default_factory=deque)  # (function or None, marks to wait for)
    finished: int = 0

    def mark(self):
        return self, self.finished + len(self.items)


def reached(mark):
    return mark[0].finished >= mark[1]


class _ThreadState(threading.local):
    def __init__(self):
        self.device = self.chosen = 0  # the current one, and the last that was given to setDevice
        self.has_context = False
        self.capture_mode = 0
        self.driver_error = None
        self.streams = {}  # device: current stream
        self.outer_devices = []
        self.entered_streams = []  # (device, stream) for each `with`
        self.ranges = 0


class _Lock:
    """Re-entrant, and holds garbage collection off: a finaliser may call CUDA, or wait for a thread that does."""

    def __init__(self):
        self._lock = threading.RLock()
        self._collecting = []

    def acquire(self):
        self._lock.acquire()
        self._collecting.append(gc.isenabled())
        gc.disable()

    def release(self, *error):
        if self._collecting.pop():
            gc.enable()
        self._lock.release()

    __enter__, __exit__ = acquire, release


class Machine:
    """All emulated state. Each CUDA call runs inside `with machine:`, which locks it and raises pending errors.

    docs/contributing/testing.md describes the controls, which `reset` puts back.
    """

    def __init__(self):
        self.thread = _ThreadState()
        self._lock = _Lock()
        self._depth = 0
        self._allocations = {}
        self._addresses = []
        self._dropped = deque()
        self._busy = {}  # queues with work, in a repeatable order
        self._counters = Counter()
        self._launched = Counter()
        self._used = self._forked = False
        self._fault = None
        self.reset()
        os.register_at_fork(after_in_child=self._after_fork)

    # Controls

    def reset(self, seed=0):
        """Finish all work and restore the controls. Returns a fault that no call has reported, if there is one."""
        with self._lock:
            self._collect()
            self.drain()
            unreported = self._fault if self._fault and not self._fault_reported else None
            self._fault, self._fault_reported = None, False
            self._counters.clear()
            self._launched.clear()
            self.contexts = set()
            self.thread.__init__()
            self.random = random.Random(seed)
            self.device_count = 1
            self.driver_version = 13000
            self.total_bytes = 16 << 30
            self.pinned_limit_bytes = 16 << 30
            self.multiprocessors = 4
            self.schedule = "random"
            self.skip_device_work = False
            return unreported

    def inject_fault(self, status=ILLEGAL_ADDRESS):
        self._fault, self._fault_reported = (status, "an injected fault"), True

    @property
    def counters(self):
        with self._lock:
            self._collect()
            return self._counters.copy()

    @contextlib.contextmanager
    def counting(self):
        """Yields a Counter that holds, after the block, what happened in it."""
        before, change = self.counters, Counter()
        yield change
        change.update(self.counters - before)

    @property
    def launched(self):
        """Launches by kernel name."""
        return self._launched.copy()

    def live_bytes(self, kind="device"):
        """Bytes of "device" or "pinned" memory that are allocated and still referenced."""
        with self._lock:
            self._collect()
            live = [each for each in self._allocations.values() if not each.dropped]
            return sum(each.size_bytes for each in live if (each.device is None) == (kind == "pinned"))

    # Calls

    def __enter__(self):
        self._lock.acquire()
        try:
            self.check_driver(initialising=True)
            self.make_context()
            if self._dropped:
                self._collect()
            self._raise_fault()
        except BaseException:
            self._lock.release()
            raise
        self._depth += 1

    def __exit__(self, *error):
        self._depth -= 1
        self._lock.release()

    def make_context(self):
        """As nearly every call to CUDA's runtime does, also in a destructor."""
        self.thread.has_context = True
        self.contexts.add(self.thread.device)

    def check_driver(self, initialising=False):
        self._used |= initialising
        if self._forked:
            raise CUDARuntimeError(NOT_INITIALISED, "CUDA was used before this process was forked")
        if self.driver_version < 13000:
            raise CUDARuntimeError(NO_DRIVER, "CUDA driver version is insufficient for CUDA runtime version")
        if not self.device_count:
            raise CUDARuntimeError(NO_DEVICE, "no CUDA-capable device is detected")

    def count(self, kernel=None, **amounts):
        self._counters.update(amounts)
        if kernel:
            self._launched[kernel] += 1

    def _raise_fault(self):
        if self._fault:
            self._fault_reported = True
            raise CUDARuntimeError(*self._fault)

    def _after_fork(self):
        self._lock, self._depth = _Lock(), 0
        self._forked = self._used

    # Memory

    def allocate(self, size_bytes, pinned=False):
        kind = "pinned" if pinned else "device"
        if self.live_bytes(kind) + size_bytes > (self.pinned_limit_bytes if pinned else self.total_bytes):
            raise CUDARuntimeError(NO_MEMORY, "out of memory")
        allocation = Allocation(size_bytes, None if pinned else self.thread.device, not self.skip_device_work)
        self._allocations[allocation.address] = allocation
        bisect.insort(self._addresses, allocation.address)
        self._counters[f"{kind}_allocations"] += 1
        return allocation

    def drop(self, allocation, queue=None):
        """For finalisers, which may run anywhere: the next call does the freeing.

        With a `queue` the memory goes when that queue gets there, as in CuPy's pool. Without, all work runs first.
        """
        if not queue:
            self.make_context()
        allocation.dropped = True
        self._dropped.append((allocation, queue))

    def _collect(self):
        while self._dropped and not self._depth:
            allocation, queue = self._dropped.popleft()
            if queue:
                self._append(queue, allocation, [])
            else:
                self.count(frees=1, device_syncs=1)
                self.drain()
                self._unmap(allocation)

    def _unmap(self, allocation):
        del self._allocations[allocation.address]
        self._addresses.remove(allocation.address)
        allocation.unmap()

    def find(self, address):
        """The allocation that holds `address` or ends at it, or None."""
        place = bisect.bisect_right(self._addresses, address)
        allocation = self._allocations[self._addresses[place - 1]] if place else None
        return allocation if allocation and address <= allocation.address + allocation.size_bytes else None

    def check_mapped(self, allocations, user):
        for allocation in allocations:
            if allocation.device is None and allocation.dropped:
                raise Fault(f"pinned memory was freed while {user} was in flight")
            if self._allocations.get(allocation.address) is not allocation:
                raise Fault(f"device memory was freed before {user} ran")

    def check_guards(self, culprit):
        for allocation in self._allocations.values():
            allocation.check_guards(culprit)

    # Work

    def enqueue(self, queue, function=None, after=()):
        if self.skip_device_work:
            return
        implied = [
            other.mark()
            for other in self._busy
            if other.device == queue.device and other.blocking and queue.blocking and other.null != queue.null
        ]
        self._append(queue, function, [*after, *implied])
        if len(queue.items) > _QUEUE_DEPTH:
            self._reach((queue, queue.finished + 1))

    def _append(self, queue, work, marks):
        queue.items.append((work, marks))
        self._busy[queue] = None

    def wait(self, mark):
        """Run what `mark` needs. Other streams get ahead first, or stay behind, as `schedule` says."""
        if not reached(mark):
            if self.schedule == "early" or (self.schedule == "random" and self.random.random() < 0.5):
                self._reach_last(mark)
            self._reach(mark)
        self._raise_fault()

    def drain(self):
        with self._lock:
            while self._busy:
                self._reach(self.random.choice(list(self._busy)).mark())

    def _reach(self, mark):
        wanted = [mark]
        while wanted:
            if reached(wanted[-1]):
                wanted.pop()
            elif blockers := self._blockers(wanted[-1][0]):
                wanted.append(blockers[0])
            else:
                self._step(wanted[-1][0])

    def _reach_last(self, mark):
        while not reached(mark):
            others = [queue for queue in self._busy if queue is not mark[0] and not self._blockers(queue)]
            self._step(self.random.choice(others) if others else mark[0])

    def _blockers(self, queue):
        return [mark for mark in queue.items[0][1] if not reached(mark)]

    def _step(self, queue):
        work, _ = queue.items.popleft()
        queue.finished += 1
        if not queue.items:
            del self._busy[queue]
        self._depth += 1
        try:
            if isinstance(work, Allocation):
                self._unmap(work)
            elif work and not self._fault:
                work()
        except Fault as fault:
            self._fault = (ILLEGAL_ADDRESS, str(fault))
        finally:
            self._depth -= 1


machine = Machine()
