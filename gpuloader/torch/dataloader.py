"""The class itself. Its attributes are torch's, untouched, since trainers read them to build it again."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any, TypeVar

from torch.utils import data

from gpuloader.datasets.readable import Readable
from gpuloader.torch import explaining, resuming
from gpuloader.torch.loop import Loop, Position
from gpuloader.torch.resuming import Mark, Order, State
from gpuloader.torch.session import OPTIONS, Session

Item = TypeVar("Item", covariant=True)


class DataLoader(data.DataLoader[Item]):
    """torch's `DataLoader`, with the same arguments and batches. The transforms that it knows run on the engine.

    Their images come on `device`, unless Python code is the last to touch them. `explain()` tells what runs where.
    `device`, `dtype`, `channels_last`, `on_error`, `decoder`, `memory_limit` and `threads` are `gpuloader.Loader`'s.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        device: Any = None,
        dtype: Any = None,
        channels_last: bool = False,
        on_error: str = "raise",
        decoder: str = "auto",
        memory_limit: int | None = None,
        threads: int | None = None,
        **keywords: Any,
    ) -> None:
        if isinstance(dataset, Readable):
            raise TypeError(
                "DataLoader: this dataset is gpuloader's own. Use its batch() and Loader(framework='torch')."
            )
        ordering, working = (
            (batch_size, shuffle, sampler, batch_sampler),
            (num_workers, collate_fn, pin_memory, drop_last),
        )
        super().__init__(
            dataset, *ordering, *working, timeout, worker_init_fn, multiprocessing_context, generator, **keywords
        )
        options = (device, dtype, channels_last, on_error, decoder, memory_limit, threads)
        self._options = dict(zip(OPTIONS, options, strict=True))
        # Lightning finds arguments among the attributes. A subclass may have its own use for these names.
        self.__dict__.update(self._options | vars(self))
        self._kept: Session | None = Session(self._options)
        self._position = Position(None)

    def __iter__(self) -> Iterator[Any]:
        # A loop that was opened and never used leaves a loaded state to the next.
        loop = Loop(self, self._session, self._position.to_resume)
        if not self._position.running:
            self._position = loop.position
        return loop

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": None, "_position": Position(self._position.to_resume)}

    @property
    def _session(self) -> Session:
        if self._kept is None or self._kept.pid != os.getpid():
            self._kept = Session(self._options)
        return self._kept

    @property
    def _is_accelerate_prepared(self) -> bool:
        """accelerate asks this just before it builds torch's loader from our attributes."""
        warnings.warn(
            "accelerator.prepare() replaces gpuloader's DataLoader with torch's, which loses its speed and its own "
            "keywords. Call gpuloader.torch.prepare(accelerator, loader) for the loader instead.",
            stacklevel=2,
        )
        return False

    @property
    def skipped(self) -> list[str]:
        """Each damaged file that `on_error="skip"` has passed over, once, with what is wrong with it."""
        return list(self._session.skipped)

    def explain(self) -> str:
        """Which transforms run on the engine and which in Python, why, and what to change to gain more."""
        return explaining.explain(self, self._session)

    def stats(self) -> dict[str, Any]:
        """As `gpuloader.Loader.stats`."""
        return self._session.report()

    def state_dict(self) -> dict[str, Any]:
        """The position after the last delivered batch, as a dict of JSON values."""
        session, state = self._session, self._position.state(self)
        return asdict(state or replace(Order(self, session.loops, 0, None).state(Mark()), seed=session.seed))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next loop go on from a saved position. A process that runs alone gets its generators back too."""
        state = State.loaded(state_dict)
        if state.step:
            resuming.check_fits(state, self)
        resuming.rewind_generators(state, self)
        self._position = Position(state)

    def close(self) -> None:
        """Stop the engine's threads and any persistent workers, and give back their memory."""
        self._session.close()
