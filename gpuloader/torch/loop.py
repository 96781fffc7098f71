"""One loop over the loader, in the consumer's thread.

torch's own iterator is asked for batches a fixed way ahead, so that the order of all draws depends on no timing.
"""

import functools
import time
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch

from gpuloader.core import launcher
from gpuloader.core.errors import DataError, UsageError
from gpuloader.doors.filling import Feed
from gpuloader.doors.requests import Request
from gpuloader.order.epochs import Claim
from gpuloader.torch import structure
from gpuloader.torch.front import Front
from gpuloader.torch.gathering import NOTHING, Parcel
from gpuloader.torch.resuming import Position, State
from gpuloader.torch.session import Session

_PULLS_FOR_EACH_BATCH = 3  # so that the first comes soon, and a peek reads little


class Loop:
    def __init__(self, loader: Any, session: Session, saved: State | None) -> None:
        self._loader, self._session, self._saved = loader, session, saved
        # Lightning opens a loop before it names the epoch, so one that resumes is opened on first use.
        if not saved:
            self._front = Front(loader, session, None)
        self._feed: Feed | None = None
        self._pulled: deque[Any] = deque()
        self._stale: deque[Any] = deque()  # pulled before the dataset changed; they come again first
        self._ahead, self._drained, self._clock = 1, False, 0.0
        self._rows = self._damaged = 0
        self.position, self._to_position = Position(saved), Claim()
        self._stop = weakref.finalize(self, setattr, self.position, "running", False)

    @functools.cached_property
    def _front(self) -> Front:
        return Front(self._loader, self._session, self._saved)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        start, session, pulled = time.perf_counter(), self._session, self._pulled
        if self._loader._position is not self.position:
            self._claim(self._loader._position)
        if not self._clock:
            self.position.begin(self._front.order, self._loader)
            self._clock = start
        elif pulled and (self._front.has_changed() or _is_relabelled(pulled[0])):
            self._fetch_again()
        found: Any = NOTHING
        while found is NOTHING:
            for _ in range(_PULLS_FOR_EACH_BATCH):
                if len(pulled) >= self._ahead or (self._drained and not self._stale):
                    break
                self._pull()
            if not pulled:
                self._end()
                raise StopIteration
            found = pulled.popleft()
            self.position.advance()
            if type(found) is _Failure:
                raise found.take()
            if session.shapes_images and not (type(found) is Parcel and (found.requests or found.skipped)):
                raise UsageError(
                    "DataLoader: dtype and channels_last are for images that the engine delivers, and this batch has "
                    "none. explain() says why."
                )
            found = self._filled(found) if type(found) is Parcel else found
        end = time.perf_counter()
        session.stats.batches += 1
        session.waiting_seconds += end - start
        session.elapsed_seconds += end - self._clock
        self._clock = end
        return found

    def _claim(self, current: Position) -> None:
        """Become the loop that the loader's state describes, unless that is a loaded one or another open loop's."""
        begins_alone = not (self._clock or current.running)
        if current.to_resume is None and (begins_alone or self._to_position.succeeds(current, current.done)):
            self._loader._position = self.position

    def _pull(self) -> None:
        try:
            if not self._stale:
                found = self._front.next()
            elif type(found := self._stale.popleft()) is Parcel and found.ticket:
                found = self._front.fetcher[found.ticket]
        except StopIteration:
            self._drained = True
            return
        except Exception as error:
            found = _Failure(error)
        self._pulled.append(found)
        if type(found) is Parcel and found.requests:
            self._feed = self._feed or self._session.filler.begin()
            for request in found.requests:
                self._feed.put(request)
            self._ahead = self._front.batches_ahead(len(found.requests[0]))

    def _fetch_again(self) -> None:
        """Each in its turn, since user code may now run, or the dataset change again."""
        self._stale.extendleft(reversed(self._pulled))
        self._pulled.clear()
        self._feed, self._ahead = None, 1

    def _filled(self, parcel: Parcel) -> Any:
        made, errors = {}, []
        for request in parcel.requests:  # each is taken, so that the loop can go on after an error
            try:
                made[id(request)] = self._feed.take()  # type: ignore[union-attr]
            except Exception as error:
                errors.append(error)
        damaged = {place: why for request in parcel.requests for place, why in request.damaged.items()}
        count = len(parcel.requests[0]) if parcel.requests else 0
        if parcel.made:
            self._session.stats.count([("source", parcel.made), ("host", parcel.decoded)])
        reasons = [*parcel.skipped, *damaged.values()]
        self._session.skipped |= dict.fromkeys(reasons)
        self._rows += max(count, parcel.made)
        self._damaged += len(reasons)
        if parcel.batch is NOTHING or (damaged and len(damaged) == count):
            return self._without_batch(reasons[0])
        if errors:
            raise errors.pop(0)
        batch = structure.mapped(parcel.batch, lambda leaf: made[id(leaf)] if type(leaf) is Request else leaf)
        if not damaged:
            return batch
        rows = self._front.terms.rows_kept(count, damaged)
        return structure.mapped(
            batch, lambda leaf: leaf[rows] if torch.is_tensor(leaf) else type(leaf)(leaf[row] for row in rows)
        )

    def _without_batch(self, reason: str) -> Any:
        if (group := launcher.torch_group()) and group.get_world_size() > 1:
            raise DataError(f"Every sample of a batch is damaged, so this rank would fall out of step. {reason}")
        return NOTHING

    def _end(self) -> None:
        damaged, self._damaged, self._feed = self._damaged, 0, None
        self.position.ended = True
        self._stop()
        if 2 * damaged > self._rows:
            raise DataError(
                f"{damaged} of {self._rows} samples are damaged, which is too many to skip. Check the paths and the "
                f"format. {next(iter(self._session.skipped))}"
            )


def _is_relabelled(found: Any) -> bool:
    return type(found) is Parcel and any(watch() for watch in found.watches)


class _Failure:
    """An error that waits for its turn."""

    def __init__(self, error: Exception) -> None:
        self._errors = [error]

    def take(self) -> Exception:
        """It is let go of, or its traceback and the loop would keep each other alive."""
        return self._errors.pop()
