"""The CUDA C in `kernels/`, as text to compile."""

import re
from pathlib import Path

# Without fused multiply-add, floats round as they do on the CPU.
COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel has the folder inside the package; a checkout has it beside the package.
KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"

_INCLUDE = re.compile(r'^#include "([^"]+)".*$', re.MULTILINE)


def kernel_source(module: str) -> str:
    """`kernels/<module>.cu` with each header pasted in once, because CuPy's disk cache does not notice headers."""
    pasted: set[str] = set()

    def paste(name: str) -> str:
        if name in pasted:
            return ""
        pasted.add(name)
        text = (KERNELS / name).read_text(encoding="utf-8").replace("#pragma once\n", "")
        return _INCLUDE.sub(lambda match: paste(match[1]), text)

    return paste(f"{module}.cu")
