"""Choosing how many elements go into a chunk. This changes speed and memory, never results."""

from collections.abc import Callable, Sequence

from gpuloader.core import values
from gpuloader.pipeline.chunk import Chunk
from gpuloader.pipeline.run import Job
from gpuloader.pipeline.stages import Stage, run_stages

HOST_CHUNK_BYTES, DEVICE_CHUNK_BYTES = 8 << 20, 128 << 20
_CHUNK_SECONDS = 0.02
_MOST_ROWS = 16384
_GROWTH = 8


class Pace:
    """Starts with one element, for a quick first batch, and grows while chunks stay small and quick."""

    def __init__(self, clock: Callable[[], float], chunk_bytes: int = HOST_CHUNK_BYTES, fewest_rows: int = 1) -> None:
        self._clock, self._chunk_bytes, self._fewest_rows = clock, chunk_bytes, fewest_rows
        self.elements = 1

    def run(self, fetch: Callable[[Job], Chunk], stages: Sequence[Stage], job: Job) -> Chunk:
        """Make a chunk, and learn from it how large the next should be."""
        start = self._clock()
        chunk = run_stages(stages, fetch(job), job)
        seconds = self._clock() - start
        size_bytes = max(job.staged_bytes, sum(map(values.size_bytes, chunk.columns.values())), 1)
        rows = len(chunk.keys) if chunk.inner_keys is None else int(chunk.inner_keys.sizes.sum())
        by_time = max(_CHUNK_SECONDS / max(seconds, 1e-9), 1 if seconds < 2 * _CHUNK_SECONDS else 0)
        scale = min(_GROWTH, self._chunk_bytes / size_bytes, _MOST_ROWS / rows, by_time)
        self.elements = max(1, int(len(chunk) * max(scale, self._fewest_rows / rows)))
        return chunk
