# ruff: noqa: F401

from tests.emulator.standin.cuda import driver, memory, nvtx, runtime
from tests.emulator.standin.cuda.device import Device
from tests.emulator.standin.cuda.memory import Memory, MemoryPointer, UnownedMemory
from tests.emulator.standin.cuda.pinned_memory import PinnedMemory, PinnedMemoryPointer
from tests.emulator.standin.cuda.stream import Event, Stream, get_current_stream
