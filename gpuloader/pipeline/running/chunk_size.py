"""Choosing how many elements go into a chunk. This changes speed and memory, never results."""

import time
from collections.abc import Callable, Sequence

from gpuloader.core import values
from gpuloader.pipeline.running.chunk import Chunk
from gpuloader.pipeline.running.run import Job
from gpuloader.pipeline.running.stages import Stage, run_stages

# A chunk's usual and greatest size. Each costs about a millisecond of Python: see the cifar and host benchmarks.
# On a GPU the size includes scratch memory, and a loader holds up to six times as much, which the model cannot use.
HOST_CHUNK_BYTES, DEVICE_CHUNK_BYTES = (32 << 20, 32 << 20), (240 << 20, 2 << 30)
_CHUNK_SECONDS = 0.05
_MOST_ROWS = 16384
_GROWTH = 8
_HURRIED_SECONDS = 0.01  # for each element; the hurry ends at twice that
_CHUNKS_TO_JUDGE = 8  # together, since the threads finish theirs in bursts


class ChunkSizer:
    """Starts with one element, for a quick first batch, and grows while chunks stay small and quick.

    Chunks pass their usual size only while the consumer is in a hurry. Any other has better use for the memory.
    """

    def __init__(
        self, clock: Callable[[], float], chunk_bytes: Sequence[int] = HOST_CHUNK_BYTES, fewest_rows: int = 1
    ) -> None:
        self._clock, self._chunk_bytes, self._fewest_rows = clock, chunk_bytes, fewest_rows
        self._hurried, self._judged_at = False, time.perf_counter()
        self._unjudged: list[int] = []  # the elements of each chunk made since
        self.elements = 1

    def run(self, fetch: Callable[[Job], Chunk], stages: Sequence[Stage], job: Job) -> Chunk:
        """Make a chunk, and learn from it how large the next should be."""
        start = self._clock()
        chunk = run_stages(stages, fetch(job), job)
        seconds = self._clock() - start
        pace_changed = self._notice_pace(len(chunk))
        result_bytes = sum(map(values.size_bytes, chunk.columns.values()))
        size_bytes = max(job.staged_bytes, job.workspace.device_bytes, result_bytes, 1)
        rows = len(chunk.keys) if chunk.inner_keys is None else chunk.inner_keys.total_size
        most_bytes = min(self._chunk_bytes[self._hurried], job.workspace.chunk_limit_bytes)
        most_seconds = _CHUNK_SECONDS * (1 + (most_bytes > self._chunk_bytes[0]))
        scale = min(_GROWTH, most_bytes / size_bytes, _MOST_ROWS / rows, most_seconds / max(seconds, 1e-9))
        best = len(chunk) * max(scale, self._fewest_rows / rows)
        # Powers of two that seldom change let buffers be reused, and an epoch's short last chunk says little.
        too_large = best < (1 if pace_changed else 0.6) * self.elements and scale < _GROWTH
        if best >= 2 * self.elements or too_large:
            self.elements = 1 << max(int(best).bit_length() - 1, 0)
        return chunk

    def _notice_pace(self, elements: int) -> bool:
        """True if a hurry has just begun or ended."""
        self._unjudged.append(elements)
        if len(self._unjudged) < _CHUNKS_TO_JUDGE:
            return False
        was_hurried, before, self._judged_at = self._hurried, self._judged_at, time.perf_counter()
        self._hurried = self._judged_at - before < sum(self._unjudged) * _HURRIED_SECONDS * (1 + was_hurried)
        self._unjudged = []
        return self._hurried != was_hurried and self._chunk_bytes[0] != self._chunk_bytes[1]
