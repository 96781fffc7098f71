"""What Lightning, accelerate and the Hugging Face Trainer expect of a loader. None of them is imported."""

import itertools
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import FrameType
from typing import Any

from gpuloader.core.errors import UsageError
from gpuloader.pipeline.chain import steps


def _lightning_loops() -> list[FrameType]:
    frames = traceback.walk_stack(None) if {"lightning", "pytorch_lightning"} & sys.modules.keys() else ()
    return [frame for frame, _ in frames if re.search(r"lightning\S*\.loops\.", frame.f_globals.get("__name__", ""))]


def check_step_has_not_grown(saved_rows: int, rows: int) -> None:
    """Lightning goes on with its own count of batches, and ends the epoch when that reaches the loader's length."""
    if rows > saved_rows and _lightning_loops():
        raise UsageError(
            f"load_state_dict: a step of all ranks had {saved_rows} rows and now has {rows}, so Lightning would end "
            "this epoch early. Keep batch size times ranks as it was, or resume from the end of an epoch."
        )


def reading_ahead() -> Any:
    """Lightning's trainer, if that is asking for a first batch to stay one ahead, as it does where there is no length.

    Its checkpoints then find the loader one batch too far, and it names the epoch too late. Only the caller tells this.
    """
    return _trainer_within("__iter__")


def is_saving_after_last_step() -> bool:
    """Whether Lightning is asking for a state at the end of its epoch, which may come before the loader's end."""
    trainer = _trainer_within("on_save_checkpoint")
    return bool(trainer and trainer.fit_loop.epoch_loop.batch_progress.current.ready >= trainer.num_training_batches)


def _trainer_within(method: str) -> Any:
    loops = _lightning_loops()
    if not any(frame.f_code.co_name == method for frame in loops):
        return None
    return next(filter(None, (getattr(frame.f_locals.get("self"), "trainer", None) for frame in loops)), None)


def gradient_watch() -> Any:
    """What tells accelerate of a last batch, after which it steps the optimizer; None if it is not in use."""
    accelerate = sys.modules.get("accelerate")
    if accelerate is None or not accelerate.state.is_initialized():
        return None
    watch = accelerate.data_loader.DataLoaderStateMixin()
    watch.gradient_state = accelerate.state.GradientState()
    return watch


def end_watch(watch: Any) -> None:
    if watch in watch.gradient_state.dataloader_references:  # the program may have reset accelerate meanwhile
        watch.end()


def rows_of_all_ranks(last: steps.Step) -> steps.Step:
    """The chain up to its first batch, less any shard."""
    inputs = tuple(map(rows_of_all_ranks, last.inputs))
    if isinstance(last, steps.Batch | steps.Shard) or (len(inputs) == 1 and last.has(steps.Batch)):
        return inputs[0]
    return replace(last, inputs=inputs) if inputs else last


class Rows:
    """`loader.dataset`: a length, and the batches for a torch loader that `skip_first_batches` has built from ours."""

    def __init__(self, count: Callable[[], int], loop_from: Callable[[int], Iterator[Any]]) -> None:
        self._count, self._loop_from = count, loop_from

    def __len__(self) -> int:
        return self._count()

    def __getitems__(self, ticket: "Ticket") -> Any:
        if not isinstance(ticket, Ticket):
            raise UsageError("loader.dataset only tells its length. Index the dataset that the loader was given.")
        if not ticket.loop:
            ticket.loop.append(self._loop_from(ticket.step))
        return next(ticket.loop[0])


class Ticket:
    def __init__(self, step: int, loop: list[Iterator[Any]]) -> None:
        self.step, self.loop = step, loop  # the first that is handed in starts the loop for all


class Steps:
    """`loader.batch_sampler`: a ticket for each step, until the loop ends."""

    def __init__(self, loader: Any) -> None:
        self._loader, self.set_epoch = loader, loader.set_epoch

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Ticket]:
        loop: list[Iterator[Any]] = []
        return (Ticket(step, loop) for step in itertools.count())
