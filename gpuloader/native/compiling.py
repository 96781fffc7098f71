"""The decorator for compiled functions that Python calls."""

from typing import Any

import numba


def jit(**options: Any) -> Any:
    """`numba.njit`, with the machine code kept between runs."""
    return numba.njit(cache=True, **options)
