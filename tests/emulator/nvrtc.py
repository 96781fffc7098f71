"""What NVIDIA's compiler makes of the kernels. It needs no GPU.

usage: python -m tests.emulator.nvrtc [ARCHITECTURE] [MODULE ...]
"""

import ctypes
import json
import math
import re
import sys
from typing import NamedTuple

from gpuloader.backends.cuda.source import COMPILE_OPTIONS, KERNELS, kernel_source
from tests.emulator.build import CompileException, cached_file


class Multiprocessor(NamedTuple):
    warps: int
    blocks: int
    shared_bytes: int
    reserved_bytes: int  # shared memory that the driver takes for each block
    shared_unit_bytes: int


ARCHITECTURES = {
    "sm_75": Multiprocessor(32, 16, 64 << 10, 0, 256),
    "sm_80": Multiprocessor(64, 32, 164 << 10, 1024, 128),
    "sm_90": Multiprocessor(64, 32, 228 << 10, 1024, 128),
    "sm_120": Multiprocessor(48, 24, 100 << 10, 1024, 128),
}
MODULES = sorted(path.stem for path in KERNELS.glob("*.cu"))


class Resources(NamedTuple):
    registers: int
    shared_bytes: int
    stack_bytes: int
    spill_bytes: int
    threads: int | None  # from __launch_bounds__

    def occupancy(self, architecture):
        """The share of a multiprocessor's warps that can be resident, in blocks of `threads` (256 if unbounded)."""
        chip = ARCHITECTURES[architecture]
        warps = math.ceil((self.threads or 256) / 32)
        # Each quarter of a multiprocessor has 16,384 registers, and gives them to warps in units of 256.
        by_registers = 16384 // _round_up(32 * self.registers, 256) * 4 // warps
        shared_bytes = _round_up(self.shared_bytes + chip.reserved_bytes, chip.shared_unit_bytes)
        by_shared = chip.shared_bytes // max(shared_bytes, 1)
        return min(chip.blocks, chip.warps // warps, by_registers, by_shared) * warps / chip.warps


def _round_up(value, unit):
    return math.ceil(value / unit) * unit


def resources(source, architecture):
    """Each kernel's `Resources` by name, when compiled as CuPy would compile it for the back end."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    nvrtc = ctypes.CDLL(load_nvidia_dynamic_lib("nvrtc").abs_path)
    version = ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(*map(ctypes.byref, version))
    options = [*COMPILE_OPTIONS, f"-arch={architecture}", "-ftz=true", "-default-device", "--ptxas-options=-v"]
    path = cached_file(
        (source, options, version), lambda path: path.write_text(json.dumps(_compile(nvrtc, source, options)))
    )
    log, ptx = json.loads(path.read_text())

    entries = dict(re.findall(r"\.entry (\w+)\(([^{]*)", ptx))
    found = {}
    for name, report in re.findall(r"Compiling entry function '(\w+)'(.*?Used [^\n]*)", log, re.DOTALL):
        found[name] = Resources(
            registers=_number(r"Used (\d+) registers", report),
            shared_bytes=_number(r"(\d+) bytes smem", report) or 0,
            stack_bytes=_number(r"(\d+) bytes stack frame", report),
            spill_bytes=_number(r"(\d+) bytes spill stores", report),
            threads=_number(r"\.maxntid (\d+)", entries[name]),
        )
    return found


def _number(pattern, text):
    match = re.search(pattern, text)
    return int(match[1]) if match else None


def _compile(nvrtc, source, options):
    def text(what):
        size = ctypes.c_size_t()
        nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{what}"](program, buffer)
        return buffer.value.decode()

    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    try:
        encoded = (ctypes.c_char_p * len(options))(*map(str.encode, options))
        if nvrtc.nvrtcCompileProgram(program, len(options), encoded):
            raise CompileException(text("ProgramLog"))
        return text("ProgramLog"), text("PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def main(architecture="sm_90", *modules):
    if architecture not in ARCHITECTURES or not set(modules) <= set(MODULES):
        sys.exit(f"{__doc__}\nArchitectures: {', '.join(ARCHITECTURES)}\nModules: {', '.join(MODULES)}")
    print(f"{architecture:<40}  registers  shared  stack  spills  threads  occupancy")
    for module in modules or MODULES:
        for name, used in sorted(resources(kernel_source(module), architecture).items()):
            print(
                f"{module + '.' + name:<40}{used.registers:>11}{used.shared_bytes:>8}{used.stack_bytes:>7}"
                f"{used.spill_bytes:>8}{used.threads or '-':>9}{used.occupancy(architecture):>11.0%}"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
