"""Turns CUDA C into a host library with g++, cached on disk by content."""

import ctypes
import fcntl
import functools
import hashlib
import os
import re
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE / "__pycache__" / "kernels"
SANITIZING = hasattr(ctypes.CDLL(None), "__asan_init")

_FLAGS = (
    "-std=c++17 -shared -fPIC -w -fvisibility=hidden -fno-exceptions -fno-threadsafe-statics -fno-gnu-unique "
    "-fno-strict-aliasing -ffp-contract=off -fno-math-errno -fcf-protection=none"
)
_PLAIN = "-O2 -fwrapv -fsanitize=alignment,bounds"
_SANITIZED = "-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all"

_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_BOUNDS = rf"(?:__launch_bounds__\s*({_PARENTHESES})\s*)?"
_KERNEL = re.compile(rf"{_BOUNDS}__global__\s+{_BOUNDS}void\s+{_BOUNDS}(\w+)\s*{_PARENTHESES}\s*\{{")


class CompileException(Exception):
    pass


def sanitizer_environment():
    """The environment for a Python process whose kernels run under ASan and UBSan. A finding ends that process."""
    # ASan has to be loaded first, and looks for the C++ runtime at once.
    libraries = [_compiler([f"-print-file-name={name}"]).strip() for name in ("libasan.so", "libstdc++.so")]
    options = "detect_leaks=0:detect_stack_use_after_return=0:allocator_may_return_null=1"
    return {**os.environ, "LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": options}


@functools.cache
def load(source, defines=()):
    """The library of `source`, with the entry points of exports.h for each kernel."""
    flags = [*_FLAGS.split(), *(_SANITIZED if SANITIZING else _PLAIN).split(), *defines]
    shim = [path.read_text() for path in [*sorted(HERE.glob("*.h")), Path(__file__)]]

    def make(path):
        _compiler([*flags, f"-I{HERE}", "-xc++", "-", "-o", str(path)], _translate(source, defines))

    return ctypes.CDLL(str(cached_file((source, flags, shim, os.uname().machine), make)))


def cached_file(inputs, make):
    """The file that `make(path)` writes for these inputs. Processes that want it at the same time make it once."""
    path = CACHE / hashlib.sha256(repr(inputs).encode()).hexdigest()[:24]
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with open(path.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                make(path.with_suffix(".partial"))
                path.with_suffix(".partial").rename(path)
    return path


def kernels(source, defines=()):
    """The arguments of each kernel's `__launch_bounds__`, by the kernel's name."""
    text = re.sub(r"^#.*", "", _expand(source, defines), flags=re.MULTILINE)
    return {name: "".join(bounds)[1:-1] for *bounds, name in _KERNEL.findall(text)}


def _expand(source, defines):
    """Without comments, and with the kernels that macros define. Line numbers survive."""
    text = _compiler(["-E", "-std=c++17", "-nostdinc", *defines, "-xc++", "-"], source)
    return re.sub(r"^# (\d+) .*", r'#line \1 "kernel.cu"', text, flags=re.MULTILINE)


def _translate(source, defines):
    exports = [f"EMU_EXPORT({name}, {bounds})" for name, bounds in kernels(source, defines).items()]
    text = re.sub(r"(?:static\s+)?__shared__\b([^;]*);", _shared_variables, _expand(source, defines))
    # The namespace lets a kernel define names that the C library also has, such as uint64_t.
    return "\n".join(['#include "intrinsics.h"', "namespace kernels {", text, *exports, "}"])


def _shared_variables(match):
    declarators = re.sub(rf"\[[^]]*\]|{_PARENTHESES}", "", match[1])
    names = re.findall(r"(\w+)\s*(?:,|$)", re.sub(r"<.*>", " ", declarators))
    tracked = "".join(f" static bool emu_{name} = emu::share(&{name}, sizeof {name});" for name in names)
    return f"static {match[1]};{tracked}"


def _compiler(arguments, source=""):
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    result = subprocess.run(["g++", *arguments], input=source, capture_output=True, text=True, env=environment)
    if result.returncode:
        raise CompileException(result.stderr)
    return result.stdout
