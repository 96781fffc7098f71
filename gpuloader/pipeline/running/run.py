"""What the pieces of a plan have in common while it runs: for a loader's life, for an epoch, and for a chunk."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpuloader.backends.base import Backend, Workspace
from gpuloader.core.column import Column
from gpuloader.core.errors import BadRows, DamagedSampleError, DataError
from gpuloader.core.spec import Spec
from gpuloader.pipeline.running.chunk import ROW_BITS, Chunk
from gpuloader.pipeline.running.stats import Stats
from gpuloader.pipeline.workers.pool import WorkerPool
from gpuloader.pipeline.workers.user_code import Arguments, Results, RowCall, Stopped, Workers
from gpuloader.sources.base import Source


@dataclass
class Runtime:
    """The resources of one loader in one process."""

    backend: Backend
    stats: Stats = field(default_factory=Stats)
    pools: dict[Any, WorkerPool] = field(default_factory=dict)
    explained: dict[Any, list[str]] = field(default_factory=dict)  # what each stage did to its first chunk
    pid: int = field(default_factory=os.getpid)

    def stop_workers(self) -> None:
        while self.pools and self.pid == os.getpid():
            self.pools.popitem()[1].close()


@dataclass
class Made:
    """Values for the rows that worked, and errors for the rest."""

    columns: Mapping[str, Column]
    errors: Mapping[int, BaseException] = field(default_factory=dict)
    specs: Mapping[str, Spec] = field(default_factory=dict)  # where they change


class Run:
    """One loop over a dataset. `skipped` collects damaged samples by name; without it they are errors.

    With a `direct_key` it serves one `dataset[i]`: draws depend on that key too, and no workers are started.
    """

    def __init__(
        self,
        runtime: Runtime,
        epoch: int,
        framework: str | None = None,
        skipped: dict[str, str] | None = None,
        direct_key: int = 0,
    ) -> None:
        self.runtime, self.epoch, self.framework = runtime, epoch, framework
        self.direct_key = direct_key
        self.stopped = False
        self._skipped = skipped
        self._lock = threading.Lock()
        self._sources: list[Source] = []
        self._numbers: dict[int, int] = {}  # each source's place in that list, by its id
        self._callers: dict[Any, Callable[..., Results]] = {}
        self._rows_read = self.rows_skipped = 0
        self._damaged: dict[int, set[int]] = {}

    @contextmanager
    def job(self) -> Iterator["Job"]:
        if self.stopped:
            raise Stopped
        with self.runtime.backend.workspace() as workspace:
            try:
                yield Job(self, workspace)
            finally:
                self.runtime.stats.count(workspace.decoded.items())

    def stage(self, name: str) -> AbstractContextManager[None]:
        return self.runtime.stats.timing(name, self.runtime.backend.stage(name))

    def origins(self, source: Source, rows: np.ndarray) -> np.ndarray:
        """Notes that these rows are being read, and gives what `describe` needs to name them."""
        with self._lock:
            number = self._numbers.setdefault(id(source), len(self._sources))
            if number == len(self._sources):
                self._sources.append(source)
            self._rows_read += len(rows)
            return rows | number << ROW_BITS

    def source_of(self, origin: int) -> tuple[Source, int]:
        """A row's source, and its number there."""
        number, index = divmod(origin, 1 << ROW_BITS)
        return self._sources[number], index

    def describe(self, chunk: Chunk, row: int) -> str:
        source, index = self.source_of(int(chunk.origins[row]))
        return ("" if chunk.inner_keys is None else "the batch that starts with ") + source.describe(index)

    def call(
        self,
        owner: Any,
        call: RowCall,
        workers: Workers,
        arguments: Arguments,
        rows: Chunk,
        keys: np.ndarray,
    ) -> Results:
        """Call a user's function on each of `rows`. `owner` names its worker pool, which outlives this run."""
        caller: Callable[..., Results] = call
        if workers.count > 1 and not self.direct_key:
            with self._lock:
                if self.stopped:
                    raise Stopped
                if owner not in self.runtime.pools:
                    self.runtime.pools[owner] = WorkerPool(workers)
                if owner not in self._callers:
                    self._callers[owner] = self.runtime.pools[owner].caller(call)
            caller = self._callers[owner]
        with self.stage("user"):
            results = caller(arguments, keys, self)
        for row, error in results.errors.items():
            results.errors[row] = self.named(error, call.name, rows, row)
        return results

    def named(self, error: BaseException, function: str, rows: Chunk, row: int) -> BaseException:
        """An error from a user's function, with its sample's name; the user's own keep their type and message."""
        if type(error) in (DataError, DamagedSampleError):
            error.args = (f"{self.describe(rows, row)}: in {function}: {error}",)
        else:
            error.add_note(f"Raised by {function} on {self.describe(rows, row)}.")
        return error

    def attempt(self, chunk: Chunk, work: Callable[[Chunk], Made]) -> Chunk:
        """Give a chunk the columns that `work` makes of its good rows, trying again without any that it rejects."""
        while len((good := chunk.without_failures()).keys):
            try:
                made = work(good)
            except BadRows as bad:
                kind = DamagedSampleError if bad.damaged else DataError
                chunk = chunk.failing(
                    {row: kind(f"{self.describe(good, row)}: {why}") for row, why in bad.reasons.items()}
                )
            else:
                done = chunk.failing(made.errors).holding(made.columns)
                done.specs = {**chunk.specs, **made.specs}
                return done
        return replace(chunk, columns={})

    def skips(self, chunk: Chunk, row: int) -> bool:
        """Whether a failed row is passed over, which is then recorded."""
        assert chunk.errors is not None
        error = chunk.errors[row]
        if self._skipped is None or not isinstance(error, DamagedSampleError) or chunk.inner_keys is not None:
            return False
        number, index = divmod(int(chunk.origins[row]), 1 << ROW_BITS)
        with self._lock:
            self._skipped[self.describe(chunk, row)] = str(error)
            self.rows_skipped += 1
            self._damaged.setdefault(number, set()).add(index)
        if isinstance(source := self._sources[number], Sized):
            self._refuse_most(len(self._damaged[number]), len(source))
        return True

    def finish(self) -> None:
        self._refuse_most(self.rows_skipped, self._rows_read)

    def _refuse_most(self, skipped: int, total: int) -> None:
        if self._skipped and 2 * skipped > total:
            raise DataError(
                f"{skipped} of {total} samples are damaged, which is too many to skip. Check the path and the format; "
                f"`gpuloader verify` lists them all. One is {next(iter(self._skipped.values()))}"
            )


@dataclass
class Job:
    """The work on one chunk."""

    run: Run
    workspace: Workspace
    staged_bytes: int = 0

    def staging(self, size_bytes: int) -> np.ndarray:
        self.staged_bytes += size_bytes
        return self.workspace.staging(size_bytes)
