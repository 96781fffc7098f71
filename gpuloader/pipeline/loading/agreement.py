"""Checking that the ranks of a process group read one order between them.

Each rank leaves notes in the group's key-value store and reads those of the next rank. It never waits for a note for
long, and calls no collective, so a loader that one rank runs alone cannot hang.
"""

import json
import operator
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from gpuloader.core.errors import UsageError
from gpuloader.order import ranks
from gpuloader.order.own_samplers import IterableSampler
from gpuloader.pipeline.chain import identity, steps

_EARNEST_STEP = 2  # a loop that asks for its second batch is no peek
# At the judged step, a rank that trains with this one is at most this many steps away, trainers' look-ahead included.
_JUDGED_STEP, _SLACK_STEPS = 6, 2
_PROBE_SECONDS, _LATE_SECONDS, _POLL_SECONDS = 0.25, 2.0, 0.02
_MOST_ORDERS = 16
_ON_EVERY_RANK = "Build the dataset alike on every rank, from the same files and after the same config.set_seed()."


@dataclass
class _Notes:
    """What this process has told one group."""

    orders: list[list[Any]] = field(default_factory=list)  # the data and seed of its first sharded loops
    running: dict[str, int] = field(default_factory=dict)  # the step of each sharded loop that has just begun
    # A sweep runs the same epochs again, so a run is shared only if the next rank has made one more than those before.
    runs: Counter[str] = field(default_factory=Counter)
    shared: Counter[str] = field(default_factory=Counter)
    awaited: WeakKeyDictionary[steps.Step, dict[str, int]] = field(default_factory=WeakKeyDictionary)  # by source
    unsharded: set[str] = field(default_factory=set)  # the data of its first shuffled loops that have no shard


_notes: dict[Any, _Notes] = {}


def _data_digest(last: steps.Step) -> str:
    """Of the steps that decide the order. Ranks may differ in what they do to a row, and in how far they read."""
    return identity.digest(
        identity.signature(step)
        for step in identity.identifying(last)
        if not isinstance(step, steps.IN_PLACE | steps.Batch)
        and not (isinstance(step, steps.Take) and step.has(steps.Shard))
    )


class Agreement:
    """The checks on one chain's loops."""

    def __init__(self, group: ranks.Group, last: steps.Step, seed: int, sharded: bool) -> None:
        self._group, self._last, self._seed, self._sharded = group, last, seed, sharded
        self._notes, self._data = _notes.setdefault(group.identity, _Notes()), _data_digest(last)
        self._awaited = self._notes.awaited.setdefault(last.reads_of_sources()[0], {})
        self.first_batch = 0  # a checksum, wanted where the chain is not sharded
        self.wants_first_batch, self._is_counted = not sharded, False

    @classmethod
    def of(cls, last: steps.Step, seed: int) -> "Agreement | None":
        """None without a group, and where the program has said how its rows are shared out, as by `shard(1, 0)`."""
        if (group := ranks.current_group()) is None:
            return None
        shards = [step.found for step in last.upstream() if isinstance(step, steps.Shard)]
        if shards:
            return cls(group, last, seed, True) if all(shard.world == group.shard.world for shard in shards) else None
        return cls(group, last, seed, False) if last.shuffles else None

    def epoch_of_all(self, epoch: int) -> int:
        """`epoch`, less those before it that this rank ran alone."""
        deadline, shared = time.monotonic() + _LATE_SECONDS, self._notes.shared
        while self._sharded and self._last.shuffles and (key := self._counted_key(epoch - 1)) in self._awaited:
            if self._comes(f"{key}/{self._awaited[key]}", deadline):
                shared[key] = max(shared[key], self._awaited[key])
                break
            epoch -= 1
        return epoch

    def _comes(self, key: str, deadline: float) -> bool:
        while not (found := self._group.read_next(key)) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return bool(found)

    def _counted_key(self, epoch: int) -> str:
        return f"counted/{self._data}/{epoch}"

    def begin(self, epoch: int, row: int | None) -> None:
        """Call it once the epoch is planned, and its samplers have drawn."""
        drawn = [sampler.checksum for sampler in self._last.samplers() if isinstance(sampler, IterableSampler)]
        self._order = [self._data, [self._seed, *drawn] if self._last.shuffles else None]
        self._epoch, self._began = epoch, time.monotonic()
        self._loop = identity.digest([str([self._order, epoch if self._last.shuffles else None, row])])

    def before_step(self, step: int) -> bool:
        """Called when the `step`-th batch is asked for, from 1. False once it need not be called again."""
        if step in (_EARNEST_STEP, _JUDGED_STEP):
            self._compare()
        going_on = step <= _JUDGED_STEP + _SLACK_STEPS
        if self._sharded:
            self._note_step(step if going_on else None)
            if step == _JUDGED_STEP:
                self._check_same_loop()
        return going_on

    def end(self) -> None:
        if self._sharded:
            self._note_step(None)
        self._compare()

    def _compare(self) -> None:
        group, notes = self._group, self._notes
        if not self._sharded:
            group.write(key := f"unsharded/{self._loop}/{self.first_batch}", "1")
            if self._data not in notes.unsharded and len(notes.unsharded) < _MOST_ORDERS:
                # Or the rank that is first would go on alone, and meet only the other's broken connection.
                notes.unsharded.add(self._data)
                group.write(turn := f"unsharded/{len(notes.unsharded)}", "1")
                self._comes(turn, time.monotonic() + _LATE_SECONDS)
            if group.read_next(key):
                raise UsageError(
                    f"Ranks {group.shard.rank} and {group.next_rank} are reading the same shuffled batches, so each "
                    "does the other's work again. Add .shard() before batch(). If every rank is meant to read all "
                    "rows, say so with .shard(1, 0), or turn shuffling off."
                )
            return
        if not self._is_counted:
            self._is_counted, key = True, self._counted_key(self._epoch)
            notes.runs[key] += 1
            self._awaited[key] = notes.shared[key] + 1
            group.write(f"{key}/{notes.runs[key]}", "1")
        if self._order not in notes.orders and len(notes.orders) < _MOST_ORDERS:
            notes.orders.append(self._order)
            group.write("orders", json.dumps(notes.orders))
        theirs = json.loads(group.read_next("orders") or "[]")
        if theirs and not any(order in theirs for order in notes.orders):
            if any(data == self._data for data, _ in theirs):
                self._refuse("seeds or samplers", "Give every rank the same seed: each row gets its own draws anyway.")
            self._refuse("data", _ON_EVERY_RANK)
        self._compare_users_code()

    def _compare_users_code(self) -> None:
        """Each rank runs all that comes before its shard, and random code there gives each another order."""
        earlier = [step for shard in self._last.shards_among_ranks() for step in shard.upstream()]
        for place, step in enumerate(earlier):
            if isinstance(step, steps.Read) and (own := step.own_stream):
                if own.is_reordered(self._exchanged(place, own.tallies)):
                    self._refuse("orders of a generator", "Make it keep one order, and call shuffle() on the dataset.")
            elif isinstance(step, steps.Filter):
                (key, ours), (their_key, theirs) = step.first_answers, self._exchanged(place, step.first_answers)
                if key == their_key and any(map(operator.ne, ours, theirs)):
                    self._refuse("answers from filter()", "Decide by the row alone, or use a WeightedRandomSampler.")

    def _exchanged(self, place: int, ours: Any) -> Any:
        """What the next rank has noted of this step, or `ours` if it has not come so far."""
        self._group.write(key := f"steps/{self._data}/{place}", text := json.dumps(ours))
        return json.loads(self._group.read_next(key) or text)

    def _note_step(self, step: int | None) -> None:
        running = self._notes.running
        # A loop that was left early never says so; it is forgotten when newer ones have begun.
        kept = [pair for pair in running.items() if pair[0] != self._loop][-_MOST_ORDERS:]
        self._notes.running = dict(kept if step is None else [*kept, (self._loop, step)])
        self._group.write("running", json.dumps(self._notes.running))

    def _check_same_loop(self) -> None:
        """Ranks that train together keep step, so one that does it in another loop stalls when this one does."""

        def strangers() -> set[str]:
            theirs = json.loads(self._group.read_next("running") or "{}")
            near = {loop for loop, step in theirs.items() if abs(step - _JUDGED_STEP) <= _SLACK_STEPS}
            return set() if self._loop in theirs else near - self._notes.running.keys()

        if (found := strangers()) and not self._group.read_next(f"passed/{self._loop}"):
            time.sleep(_PROBE_SECONDS + (time.monotonic() - self._began) / 2)
            if found & strangers():
                advice = (
                    f"This one is in epoch {self._epoch}. Call set_epoch() and load_state_dict() on all ranks or none."
                )
                self._refuse("epochs, positions, seeds or data", f"{advice} {_ON_EVERY_RANK}")
        self._group.write(f"passed/{self._loop}", "1")

    def _refuse(self, what: str, way_out: str) -> None:
        raise UsageError(
            f"shard: ranks {self._group.shard.rank} and {self._group.next_rank} have different {what}, so they take "
            f"their shards of different orders: some rows would come twice and others never. {way_out}"
        )
