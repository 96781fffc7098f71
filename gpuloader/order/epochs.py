"""Which epoch it is, and how far it has come."""

import enum
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

_MANY_PEEKS = 20


@dataclass(frozen=True)
class Position:
    epoch: int
    step: int = 0  # elements delivered in this epoch
    row: int | None = 0  # how far those reach in the order of all ranks; None where that says too little to resume
    finished: bool = False  # the epoch's last element has been delivered
    one_lane: bool = False  # begun under version 1, which shuffled blocks in one lane and keyed samplers otherwise


class Sharing(enum.IntEnum):
    """How likely it is that all ranks make a loop together."""

    NONE = 0  # over the whole dataset, or over one element
    PERHAPS = 1  # over a shard that take() cuts short, or that is meant to hold all rows
    SURELY = 2


class EpochCount:
    """The epochs begun through a dataset. One that is built on it starts from there, so a rebuilt chain never replays.

    Each level of sharing has a count that loops of lower levels do not move, since one rank may make those alone.
    """

    def __init__(self, upstream: Sequence["EpochCount"] = ()) -> None:
        self._upstream: list[EpochCount] = []
        self._begun = [0] * len(Sharing)
        for count in upstream:
            self.follow(count)

    def follow(self, upstream: "EpochCount") -> None:
        self._upstream.append(upstream)
        self._begun = list(map(max, self._begun, upstream._begun))

    def begun(self, sharing: Sharing) -> int:
        return self._begun[sharing]

    def note(self, epoch: int, sharing: Sharing) -> None:
        waiting = [self]
        while waiting:
            count = waiting.pop()
            count._begun = [max(begun, (epoch + 1) * (level <= sharing)) for level, begun in enumerate(count._begun)]
            waiting += count._upstream


@dataclass(eq=False)
class Progress:
    """How far a loop has come. It holds nothing of the loop, so keeping it keeps no thread running."""

    start: Position
    size: int | None  # the elements in its plan; None for a stream
    reached: Callable[[int], int] | None  # from delivered elements to the position in the order of all ranks
    done: int = 0
    running: bool = True
    ended: bool = False
    ahead: int = 0  # delivered elements that the consumer holds and has not begun on
    drawn: dict[Any, Any] = field(default_factory=dict)  # the records of each order that a user's code makes

    @property
    def first(self) -> int:
        """The plan's own number for the first element. A plan that knows its rows begins where the loop does."""
        return 0 if self.reached else self.start.step

    def position(self) -> Position:
        if self.ended:
            return Position(self.start.epoch + 1)
        if (done := self.done - self.ahead) <= 0:
            return self.start
        step = self.start.step + done
        if not self.reached:
            return replace(self.start, step=step, row=None, finished=self.first + done == self.size)
        # Finished for all ranks, since others may have a row more than this one.
        row = self.reached(done)
        return replace(self.start, step=step, row=row, finished=row == self.reached(done + 1))


class Claim:
    """Decides when a loop becomes the one that its loader's state describes.

    While another is open, that takes two elements in a row, so that a peek or a preview leaves the position alone.
    """

    def __init__(self) -> None:
        self._rival: tuple[Any, int] | None = None

    def succeeds(self, current: Any, done: int) -> bool:
        """Called when an element is asked for, with the current loop's position and the elements that it has given."""
        before, self._rival = self._rival, (current, done)
        return before == self._rival


class EpochClock:
    """A loader's one account of where its next loop starts, and of where its current one is."""

    def __init__(self, count: EpochCount, sharing: Sharing) -> None:
        self._count, self._sharing = count, sharing
        self._next = Position(count.begun(sharing))
        self.named = False  # the program names the epochs
        self.progress: Progress | None = None
        self._peeks: tuple[Position | None, int] = None, 0  # where the latest loops began, and how many

    @property
    def start(self) -> Position:
        """Where the next loop begins."""
        return Position(self._next.epoch + 1) if self._next.finished else self._next

    def position(self) -> Position:
        """After the last delivered element."""
        return self.progress.position() if self.progress else self._next

    def set_epoch(self, epoch: int) -> None:
        if epoch != self._next.epoch:
            self._next = Position(epoch)
        elif self._next.finished:  # the caller's loop has this epoch still to end, so it must find it empty
            self._next = replace(self._next, finished=False)
        self.named = True
        # Lightning names the epoch after it has begun to read a stream, and that loop's position must stand.
        if self.progress and not (self.progress.running and self.progress.start.epoch == epoch):
            self.progress = None

    def go_to(self, position: Position) -> None:
        self._next, self.named, self.progress = position, False, None

    def catch_up(self) -> None:
        """Go on from the loops that others have made through the dataset."""
        self.go_to(Position(self._count.begun(self._sharing)))

    def count(self, epoch: int) -> None:
        """This epoch has been begun in earnest, so the next loop runs another."""
        self._next = Position(epoch + 1)
        self._count.note(epoch, self._sharing)
        self._peeks = None, 0

    def warn_if_stuck(self) -> None:
        """For a loop over a shuffled shard. No error, since a program that only logs that batch looks just the same."""
        start, peeks = self._peeks
        self._peeks = self.start, 1 + peeks * (start == self.start)
        if self._peeks[1] == _MANY_PEEKS + 1:
            warnings.warn(
                f"The last {_MANY_PEEKS} loops over this shard each took only its first batch, which was the same one. "
                "To get other batches, call iter() once, and next() for each.",
                stacklevel=4,
            )
