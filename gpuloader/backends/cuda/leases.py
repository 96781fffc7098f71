"""Device memory that is lent to the user, and comes back when the last array on it is dropped.

Dropping an array says nothing about the kernels still queued to read it. So each block remembers the streams that
may read it. After the drop, an event is recorded on each of them, and the block's next writer waits for those.
"""

import threading
import weakref
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import cupy

from gpuloader.backends.cuda.memory import DeviceBlock, padded
from gpuloader.backends.cuda.queue import Event

_IDLE_ROUNDS = 32  # workspaces after which an unwanted block is freed
# Older blocks are likelier to have no reader left, but blocks beyond this many are left to expire.
_BLOCKS_IN_ROTATION = 4
_SIZE_BITS = 4  # so that rounding a size up wastes at most an eighth


@dataclass(eq=False, slots=True)
class Slot:
    """A block, and what its next writer must wait for."""

    block: DeviceBlock
    events: list[Event] = field(default_factory=list)
    streams: dict[int, Any] = field(default_factory=dict)  # by handle; the object keeps the handle valid
    handed_over: bool = False
    idle_since: int = 0


class Lease:
    """The owner of every array on a lent block."""

    __slots__ = ("slot", "_pool")

    def __init__(self, slot: Slot, pool: "LeasePool") -> None:
        self.slot, self._pool = slot, weakref.ref(pool)

    def __del__(self) -> None:
        # Any thread may get here, even inside the garbage collector, so this takes no lock. With no pool left, the
        # block is freed, which waits for every stream.
        if (pool := self._pool()) is not None and not pool.closed:
            pool.dropped.append(self.slot)


class LeasePool:
    """Never waits for a block: when none is idle it makes another, so the user may hold any number of batches."""

    def __init__(self) -> None:
        self.dropped: deque[Slot] = deque()
        self.closed = False
        self.own_bytes = 0  # idle, or lent but not yet handed over
        self._lock = threading.Lock()
        self._lent: dict[Slot, None] = {}
        self._unrecorded: list[Slot] = []  # dropped, and waiting for the consumer's thread to record their events
        self._idle: dict[int, deque[Slot]] = {}  # by size, oldest first
        self._round = 0

    def lend(self, size_bytes: int, headroom: float = 1.0) -> Lease:
        """The caller orders its writes after `lease.slot.events`, and then replaces them with its own."""
        with self._lock:
            self._collect()
            slot = self._take_idle(_rounded(padded(size_bytes)))
        if slot is None:
            slot = self._new_slot(_rounded(padded(int(size_bytes * headroom))))
        with self._lock:
            self._lent[slot] = None
        return Lease(slot, self)

    def add_reader(self, leases: Iterable[Lease], handle: int, stream: Any) -> None:
        """Hand leases over to a stream that has been ordered after their writes."""
        with self._lock:
            for lease in leases:
                lease.slot.streams[handle] = stream
                self.own_bytes -= 0 if lease.slot.handed_over else lease.slot.block.size_bytes
                lease.slot.handed_over = True

    def add_reader_at(self, address: int, handle: int, stream: Any) -> None:
        with self._lock:
            for slot in reversed(self._lent):
                if 0 <= address - slot.block.address < slot.block.size_bytes:
                    slot.streams[handle] = stream
                    return

    @property
    def has_unrecorded(self) -> bool:
        return bool(self.dropped or self._unrecorded)

    def record_releases(self, only: int | None = None) -> None:
        """Make the dropped blocks idle. This touches their readers' streams, so a worker asks for `only` its own."""
        with self._lock:
            self._collect()
            waiting, self._unrecorded = self._unrecorded, []
            slots: list[Slot] = []
            for slot in waiting:
                (slots if only is None or slot.streams.keys() == {only} else self._unrecorded).append(slot)
        released = {handle: Event() for handle in {handle for slot in slots for handle in slot.streams}}
        for handle, event in released.items():
            cupy.cuda.runtime.eventRecord(event.ptr, handle)
        with self._lock:
            for slot in slots:
                slot.events = [released[handle] for handle in slot.streams]
                self._make_idle(slot)

    def held_bytes(self) -> int:
        with self._lock:
            self._collect()
            return self.own_bytes

    def end_round(self, limit_bytes: int) -> None:
        """Free the blocks that nobody has wanted for a while, and more while over the limit."""
        with self._lock:
            self._round += 1
            self._collect()
            freed = []  # until the lock is released, because freeing waits for the device
            for size_bytes in sorted(self._idle, reverse=True):
                slots = self._idle[size_bytes]
                while slots and (self.own_bytes > limit_bytes or self._round - slots[0].idle_since > _IDLE_ROUNDS):
                    freed.append(slots.popleft())
                    self.own_bytes -= size_bytes
                if not slots:
                    del self._idle[size_bytes]
            while self._unrecorded and self.own_bytes > limit_bytes:
                freed.append(self._unrecorded.pop())
                self.own_bytes -= freed[-1].block.size_bytes

    def close(self) -> None:
        """Free the idle blocks now, and the lent ones as they are dropped."""
        self.closed = True
        self.end_round(-1)
        with self._lock:
            self._lent.clear()

    def _collect(self) -> None:
        while self.dropped:
            slot = self.dropped.popleft()
            self._lent.pop(slot, None)
            self.own_bytes += slot.block.size_bytes if slot.handed_over else 0
            slot.handed_over = False
            if slot.streams:
                self._unrecorded.append(slot)
            else:
                self._make_idle(slot)

    def _make_idle(self, slot: Slot) -> None:
        slot.streams, slot.idle_since = {}, self._round
        self._idle.setdefault(slot.block.size_bytes, deque()).append(slot)

    def _take_idle(self, size_bytes: int) -> Slot | None:
        # A small column must not keep a large block alive, nor chunks that have been halved their old blocks.
        fitting = [size for size, slots in self._idle.items() if slots and size_bytes <= size <= 1.75 * size_bytes]
        if not fitting:
            return None
        slots = self._idle[min(fitting)]
        index = max(len(slots) - _BLOCKS_IN_ROTATION, 0)
        slot = slots[index]
        del slots[index]
        return slot

    def _new_slot(self, size_bytes: int) -> Slot:
        try:
            block = DeviceBlock(size_bytes)
        except MemoryError:
            self.end_round(0)
            block = DeviceBlock(size_bytes)
        with self._lock:
            self.own_bytes += size_bytes
        return Slot(block)


def _rounded(size_bytes: int) -> int:
    unit = 1 << max(size_bytes.bit_length() - _SIZE_BITS, 0)
    return -(-size_bytes // unit) * unit
