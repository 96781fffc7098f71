"""Handing device arrays to JAX, as copies that the host does not wait for.

XLA lets go of memory that it has borrowed as soon as its kernels are queued, and names no stream to order a reuse
after. So it borrows only for one copy, and the loan is kept here until that copy has run.
"""

import functools
import itertools
import math
import threading
from collections import deque
from typing import Any

import numpy as np

from gpuloader.core.column import BFLOAT16

_XLA_ALIGNMENT_BYTES = 16
# A loop that runs further ahead of the GPU than this gains nothing, and each of its batches takes memory twice.
_MOST_CHUNKS_ON_LOAN = 3


class Loans:
    """The arrays that XLA has borrowed from one back end. Dropping this waits until they are copied."""

    def __init__(self) -> None:
        # Oldest first: a chunk's number, its array, and a JAX array that is ready once that is copied.
        self._open: deque[tuple[int, Any, Any]] = deque()
        self._lock = threading.Lock()
        self.new_chunk = itertools.count().__next__

    def __del__(self) -> None:
        self.end()

    def copy(self, array: Any, dtype: np.dtype, chunk: int) -> Any:
        """A JAX array with the values of a CuPy array, whose device is current. `chunk` is from `new_chunk`."""
        import jax

        self.end(before_chunk=chunk - _MOST_CHUNKS_ON_LOAN + 1)
        if array.data.ptr % _XLA_ALIGNMENT_BYTES:  # XLA borrows at any address, and then refuses to run on it
            array = array.copy()
        with jax.set_mesh(None):  # under the user's mesh, JAX refuses to compute on one device
            borrowed = jax.dlpack.from_dlpack(array)
            copy, copied = _copier(borrowed.shape, borrowed.dtype, borrowed.device, dtype == BFLOAT16)(borrowed)
        self._open.append((chunk, array, copied))
        return copy

    def end(self, before_chunk: float = math.inf) -> None:
        """Let go of the arrays that are copied, and wait for those of the chunks before that one."""
        with self._lock:
            while self._open and (self._open[0][0] < before_chunk or self._open[0][2].is_ready()):
                self._open[0][2].block_until_ready()
                self._open.popleft()


@functools.lru_cache(maxsize=1024)
def _copier(shape: tuple[int, ...], dtype: Any, device: Any, bfloat16: bool) -> Any:
    """Compiled ahead for an argument that is on no device in particular, so that the copy is not committed to one.

    A borrowed array is committed, as is whatever `jit` makes of it, and a sharded `jit` refuses those.
    """
    import jax
    import jax.numpy as jnp

    def copy(array: Any) -> tuple[Any, Any]:
        # The user may donate the copy, so a second result tells when it is made.
        return array.view(jnp.bfloat16) if bfloat16 else jnp.copy(array), jnp.zeros((), bool)

    with jax.default_device(device):
        return jax.jit(copy).lower(jax.ShapeDtypeStruct(shape, dtype)).compile()
