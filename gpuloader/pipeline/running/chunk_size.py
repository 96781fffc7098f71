"""Choosing how many elements go into a chunk. This changes speed and memory, never results."""

import time
from collections.abc import Callable, Sequence

from gpuloader.core import values
from gpuloader.pipeline.running.chunk import Chunk
from gpuloader.pipeline.running.run import Job
from gpuloader.pipeline.running.stages import Stage, run_stages

# A chunk's usual and greatest size. Each costs about a millisecond of Python: see the cifar and host benchmarks.
HOST_CHUNK_BYTES, DEVICE_CHUNK_BYTES = (32 << 20, 32 << 20), (160 << 20, 1280 << 20)
_CHUNK_SECONDS = 0.05
_MOST_ROWS = 16384
_GROWTH = 8
_HURRIED_SECONDS, _HURRIED_CHUNKS = 0.01, 4  # each element taken this quickly, for so many chunks in a row


class ChunkSizer:
    """Starts with one element, for a quick first batch, and grows while chunks stay small and quick.

    Chunks pass their usual size only for a consumer in a hurry. Any other has better use for the memory.
    """

    def __init__(
        self, clock: Callable[[], float], chunk_bytes: Sequence[int] = HOST_CHUNK_BYTES, fewest_rows: int = 1
    ) -> None:
        self._clock, (self._chunk_bytes, self._most_bytes), self._fewest_rows = clock, chunk_bytes, fewest_rows
        self._seconds, self._last_made, self._hurried = _CHUNK_SECONDS, 0.0, 0
        self.elements = 1

    def run(self, fetch: Callable[[Job], Chunk], stages: Sequence[Stage], job: Job) -> Chunk:
        """Make a chunk, and learn from it how large the next should be."""
        start = self._clock()
        chunk = run_stages(stages, fetch(job), job)
        seconds = self._clock() - start
        self._notice_hurry(len(chunk))
        size_bytes = max(job.staged_bytes, sum(map(values.size_bytes, chunk.columns.values())), 1)
        rows = len(chunk.keys) if chunk.inner_keys is None else chunk.inner_keys.total_size
        scale = min(_GROWTH, self._chunk_bytes / size_bytes, _MOST_ROWS / rows, self._seconds / max(seconds, 1e-9))
        best = len(chunk) * max(scale, self._fewest_rows / rows)
        # Powers of two that seldom change let buffers be reused, and an epoch's short last chunk says little.
        if best >= 2 * self.elements or (best < 0.6 * self.elements and scale < _GROWTH):
            self.elements = 1 << max(int(best).bit_length() - 1, 0)
        return chunk

    def _notice_hurry(self, elements: int) -> None:
        before, self._last_made = self._last_made, time.perf_counter()
        self._hurried = self._hurried + 1 if self._last_made - before < elements * _HURRIED_SECONDS else 0
        if self._hurried >= _HURRIED_CHUNKS and self._chunk_bytes < self._most_bytes:
            self._seconds += _CHUNK_SECONDS / 2
            self._chunk_bytes, self._hurried = min(2 * self._chunk_bytes, self._most_bytes), 0
