"""The object that runs a dataset."""

import copy
import functools
import itertools
import math
import os
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any, Protocol, Self

from gpuloader.backends import DECODERS, check_usable, open_backend, resolve_device
from gpuloader.core import checks
from gpuloader.core.errors import UsageError
from gpuloader.core.settings import settings
from gpuloader.core.spec import IMAGE_NAMES
from gpuloader.ops.delivery import ForDelivery
from gpuloader.order.epochs import EpochClock, Position, Progress
from gpuloader.order.own_samplers import OwnOrder, Records
from gpuloader.pipeline.chain import leaks, steps
from gpuloader.pipeline.loading import queries, state, trainers
from gpuloader.pipeline.loading.agreement import Agreement
from gpuloader.pipeline.loading.delivery import Form
from gpuloader.pipeline.loading.loop import Epoch, Loop, Maker, Tuning, WatchedEpoch, new_sizer
from gpuloader.pipeline.loading.prefetch import Prefetcher
from gpuloader.pipeline.planning.flow import Flow
from gpuloader.pipeline.planning.planner import Request, plan
from gpuloader.pipeline.running import streams
from gpuloader.pipeline.running.chunk_size import ChunkSizer
from gpuloader.pipeline.running.indexed import Indexed
from gpuloader.pipeline.running.maps import Ops
from gpuloader.pipeline.running.run import Run, Runtime
from gpuloader.pipeline.running.stages import run_stages
from gpuloader.pipeline.running.stats import Stats


class Chain(Protocol):
    step: steps.Step


class Loader:
    """Runs a dataset, one epoch for each loop over it.

    Args:
        device: "auto", "cpu", "cuda" or "cuda:N". The default is `config.get_device()`.
        framework: None for CuPy or NumPy arrays, "torch" or "jax".
        as_dict: yield dicts by column name in place of lists.
        seed: the root of all shuffles and random ops. The default is `config.get_seed()`.
        decoder: "auto", "kernels", "dali" or "host".
        on_error: "raise", or "skip" to pass over damaged samples and list them in `skipped`.
        dtype: the type, such as "bfloat16", of the floating-point images. Other columns keep theirs.
        channels_last: with torch, give (N, C, H, W) images in `torch.channels_last` memory order.
        output_numpy: give NumPy arrays, whichever device does the work.
        memory_limit: bytes of device memory, and of pinned memory, that the loader may keep for itself.
        threads: host threads for reading and decoding. The default is this rank's share of the cores.
        prefetch: chunks, of one batch or more, that are made ahead.

    >>> import gpuloader as ds
    >>> with ds.Loader(ds.NumpySlicesDataset([1, 2, 3]).batch(2)) as loader:
    ...     [batch.asnumpy().tolist() for (batch,) in loader]
    [[1, 2], [3]]
    """

    prefetch_factor = None  # for `skip_first_batches`, whose default torch refuses

    def __init__(
        self,
        dataset: Chain,
        *,
        device: str | None = None,
        framework: str | None = None,
        as_dict: bool = False,
        seed: int | None = None,
        decoder: str = "auto",
        on_error: str = "raise",
        dtype: Any = None,
        channels_last: bool = False,
        output_numpy: bool = False,
        memory_limit: int | None = None,
        threads: int | None = None,
        prefetch: int | None = None,
    ) -> None:
        if not isinstance(getattr(dataset, "step", None), steps.Step):
            raise TypeError(
                f"Loader: {type(dataset).__name__} is not a gpuloader dataset. Wrap it in GeneratorDataset."
            )
        checks.one_of("Loader", "framework", framework, (None, "torch", "jax"))
        checks.one_of("Loader", "decoder", decoder, DECODERS)
        checks.one_of("Loader", "on_error", on_error, ("raise", "skip"))
        for name, flag in {"as_dict": as_dict, "channels_last": channels_last, "output_numpy": output_numpy}.items():
            checks.flag("Loader", name, flag)
        for name, count in {"memory_limit": memory_limit, "threads": threads, "prefetch": prefetch}.items():
            if count is not None:
                checks.integer("Loader", name, count, 1)
        if (channels_last and framework != "torch") or (output_numpy and framework):
            raise UsageError("Loader: channels_last needs framework='torch', and output_numpy needs framework=None.")
        self._step, self._decoder = dataset.step, decoder
        self._device = str(device) if device is not None else settings.device
        check_usable(self._device)  # which GPU is left until the first use, when the program has made its choice
        self._seed = checks.integer("Loader", "seed", settings.seed if seed is None else seed, 0, 2**64 - 1)
        self._finish = ForDelivery(dtype, channels_last) if dtype is not None or channels_last else None
        names = self._step.columns
        self._form = Form(names, framework, as_dict, output_numpy)
        self._tuning = Tuning(threads, prefetch or settings.prefetch, memory_limit)
        self._skipped: dict[str, str] | None = {} if on_error == "skip" else None
        self.clock = EpochClock(self._step.epochs, self._step.sharing)
        self._stats: Stats | None = None
        self._session: _Session | None = None

    def __iter__(self) -> Iterator[Any]:
        watch = trainers.gradient_watch() if self._form.framework == "torch" else None
        return WatchedEpoch(self._begin, watch) if watch else Epoch(self._begin)

    def __len__(self) -> int:
        """The batches in a whole epoch, on this rank."""
        return self._length(self._step)

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        clock = copy.copy(self.clock)
        clock.progress = None
        return vars(self) | {"clock": clock, "_stats": None, "_session": None}

    @property
    def device(self) -> str:
        """ "cpu" or "cuda:N"."""
        return self._session.runtime.backend.device if self._session else resolve_device(self._device)

    @property
    def epoch(self) -> int:
        """The epoch that the next loop runs."""
        return self.clock.start.epoch

    @property
    def sampler(self) -> Self:
        """The loader itself, since Lightning and DDP scripts name the epoch through `loader.sampler.set_epoch`."""
        return self

    @property
    def dataset(self) -> trainers.Rows:
        """For `len(loader.dataset)`, which as in torch is the number of rows of all ranks together."""
        return trainers.Rows(lambda: self._length(self._rows), self._loop_from)

    @property
    def batch_size(self) -> int | None:
        """The size given to the last `batch`; None if there is none, or if it is a function."""
        sizes = [step.size for step in self._step.upstream() if isinstance(step, steps.Batch)]
        return sizes[-1] if sizes and not callable(sizes[-1]) else None

    @property
    def batch_sampler(self) -> trainers.Steps:
        """For accelerate's `skip_first_batches`, with which the Hugging Face Trainer resumes."""
        return trainers.Steps(self)

    @staticmethod
    def collate_fn(batch: Any) -> Any:
        """For the same; batches come whole."""
        return batch

    @property
    def skipped(self) -> list[str]:
        """Each damaged sample that was passed over, once: its name and what is wrong with it."""
        return list(dict(self._skipped or {}).values())

    def set_epoch(self, epoch: int) -> None:
        """Choose the next loop's epoch. Naming the epoch of a state just loaded keeps the position in it."""
        self.clock.set_epoch(checks.integer("set_epoch", "epoch", epoch, 0))

    def state_dict(self) -> dict[str, Any]:
        """The position after the last delivered batch. It is the same on every rank, and fits JSON."""
        return state.save(self._step, self._seed, self.clock)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next loop continue from a saved position, with the saved seed."""
        self._seed, position = state.load(self._step, state_dict)
        self.clock.go_to(position)

    def explain(self) -> str:
        """The device, the chain, and the passes that its first batch took. Before any loop, that batch is made now."""
        flow, session = self._plan(self.clock.start), self._open()
        runtime, failure = session.runtime, []
        if not runtime.stats.batches:
            run = Run(replace(runtime, stats=Stats()), self.epoch, self._form.framework)
            with closing(streams.tasks(flow.base, 0, session.sizer, run)) as tasks:
                for task in itertools.islice(tasks, 1):
                    with run.job() as job:
                        errors = run_stages(flow.stages, task.only(0)(job), job).errors
                    if errors is not None and errors[0]:
                        failure = [f"The plan may lack steps, since the first batch failed: {errors[0]}"]
        lines = [f"device: {runtime.backend.description}", "chain:"]
        lines += [f"  {step.label()}" for step in self._step.upstream()]
        reading = "by index; order and shards touch no bytes" if isinstance(flow.base, Indexed) else "as a stream"
        lines += ["plan:", f"  read {reading}"]
        lines += [f"  {line}" for found in list(runtime.explained.values()) for line in found]
        return "\n".join(lines + failure)

    def stats(self) -> dict[str, Any]:
        """Counts, seconds by stage, held memory, and whether the "loader" or the "model" is the bottleneck."""
        held = self._session.runtime.backend.held_bytes() if self._session else {"device": 0, "pinned": 0, "host": 0}
        return {
            "device": self.device,
            **(self._stats or Stats()).report(),
            "skipped": len(self.skipped),
            "memory": held,
        }

    def record_stream(self, batch: Any, stream: Any) -> None:
        """Keep a batch's memory from reuse until `stream` has done the work queued on it when the batch is dropped."""
        if isinstance(batch, Mapping | list | tuple):
            for item in batch.values() if isinstance(batch, Mapping) else batch:
                self.record_stream(item, stream)
        else:
            self._open().runtime.backend.record_stream(batch, stream)

    def close(self) -> None:
        """Stop all threads and workers and give back all memory but the batches you hold. A new loop starts afresh."""
        if self._session:
            self._session.close()
            self._session = None

    @functools.cached_property
    def _rows(self) -> steps.Step:
        return trainers.rows_of_all_ranks(self._step)

    def _length(self, step: steps.Step) -> int:
        if self._step.reads_a_stream and not self._step.counted:
            raise TypeError("A loader over a stream has no length until the dataset's get_dataset_size() counts it.")
        return queries.length(step, self._seed, self.epoch, self._device)

    def _loop_from(self, step: int) -> Iterator[Any]:
        """The coming epoch, less its first steps."""
        start = Position(self.epoch)
        reached = self._plan(start).reached
        self.clock.go_to(replace(start, step=step, row=reached(step) if reached else None) if step else start)
        self.clock.set_epoch(start.epoch)
        return iter(self)

    def _open(self) -> "_Session":
        if self._session is None or self._session.runtime.pid != os.getpid():
            backend = open_backend(self._device, decoder=self._decoder, memory_limit=self._tuning.memory_limit)
            self._stats = Stats() if self._stats is None or self._session else self._stats
            self._session = _Session(
                Runtime(backend, self._stats), new_sizer(self._step, backend, self._tuning.prefetch)
            )
        return self._session

    def _plan(self, position: Position, drawn: Mapping[OwnOrder, Records] | None = None) -> Flow:
        request = Request.of(self._step, self._seed, position)
        flow = plan(self._step, replace(request, drawn=drawn, skips=self._skipped is not None))
        if not self._finish:
            return flow
        names = self._form.names
        ranks = {name: 2 for name in names if name in IMAGE_NAMES} or {names[0]: 3}
        for name in names:
            finish = replace(self._finish, presumed_rank=ranks.get(name, math.inf))
            flow = flow.then(Ops(((-1, finish),), reads=(name,), writes=(name,), on_batches=flow.batched))
        return flow

    def _begin(self) -> Loop:
        leaks.check_parts_do_not_leak(self._step)
        clock, agreement = self.clock, Agreement.of(self._step, self._seed)
        if (trainer := trainers.reading_ahead()) and clock.start == Position(0):  # it has resumed, but not the loader
            clock.set_epoch(trainer.fit_loop.epoch_progress.current.processed)
        start = clock.start
        if agreement and not (clock.named or start.step):
            start = Position(agreement.epoch_of_all(start.epoch))
        repeats = self._step.has(steps.Repeating)
        drawn = {own: Records(own.to_replay if start.step else {}, repeats) for own in self._step.own_orders()}
        flow = self._plan(start, drawn)
        if start.step and (start.row is None) != (flow.reached is None):
            raise UsageError(
                "load_state_dict: the state was saved with the shard at another place in the chain, or with a number "
                "of ranks that counts positions differently. Resume as it was saved, or start the next epoch with "
                f"set_epoch({start.epoch + 1})."
            )
        if isinstance(flow.base, Indexed) and not flow.base.size and not start.step:
            warnings.warn("This epoch is empty. Are there fewer rows than one batch with drop_remainder?", stacklevel=3)
        if flow.sharded and self._step.shuffles:
            clock.warn_if_stuck()
        if agreement:
            agreement.begin(start.epoch, start.row)
        session, size = self._open(), flow.base.size if isinstance(flow.base, Indexed) else None
        progress = Progress(start, size, flow.reached, ahead=bool(trainer), drawn=drawn)
        if not (clock.progress and clock.progress.running):
            clock.progress = progress
        run = Run(session.runtime, start.epoch, self._form.framework, self._skipped)
        maker = Maker(flow, run, self._form, session.sizer, agreement)
        loop = Loop(self._step, maker, self._tuning, progress, self)
        loop.may_be_over = bool(start.step) and not clock.named and size is None
        session.prefetchers.add(loop.prefetcher)
        return loop


class _Session:
    """What `close` gives back. The garbage collector and the program's end do the same."""

    def __init__(self, runtime: Runtime, sizer: ChunkSizer) -> None:
        self.runtime, self.sizer = runtime, sizer  # kept, so that an epoch starts at the chunk size that the last found
        self.prefetchers: weakref.WeakSet[Prefetcher] = weakref.WeakSet()
        self.close = weakref.finalize(self, _release, runtime, self.prefetchers)


def _release(runtime: Runtime, prefetchers: "weakref.WeakSet[Prefetcher]") -> None:
    if runtime.pid != os.getpid():
        return
    running = list(prefetchers)
    for prefetcher in running:
        prefetcher.signal_stop()
    runtime.stop_workers()
    # A thread that is stuck in a user's code still has its workspace, so that memory is left to the collector.
    if all([prefetcher.stop() for prefetcher in running]):  # noqa: C419
        runtime.backend.close()
