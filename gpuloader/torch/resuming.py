"""A loop's way through torch's sampler, and the state from which it can be found again.

Such an order is no function of a seed, so a state keeps the generators as the sampler found them. Resuming runs the
sampler again, fetching nothing, and checks that it gives the same indices.
"""

import copy
import hashlib
import itertools
import struct
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, NamedTuple

import torch
from torch.utils.data import BatchSampler, DistributedSampler, IterableDataset

from gpuloader.core import launcher
from gpuloader.core.errors import UsageError
from gpuloader.order.own_samplers import Generators, States
from gpuloader.pipeline.loading import trainers

FORMAT_VERSION = 1
_WAY_OUT = "Build the loader as it was, or leave the state out to start the epoch again."


class Mark(NamedTuple):
    """How far a loop has come."""

    step: int = 0
    rows: int = 0
    checksum: int = 0  # of the indices so far, or of an iterable dataset's first labels


@dataclass(frozen=True)
class State:
    """With `step` 0, the next loop is a new epoch."""

    torch_loader: int = FORMAT_VERSION
    step: int = 0
    rows: int = 0
    checksum: int = 0
    seed: int = 0
    rank: int = 0
    ranks: int = 1
    size: int = 0  # of the dataset; 0 if it is iterable
    batch_size: int = 0
    sampler_epoch: int = 0
    loops_on_workers: int = 0  # that persistent workers had run before this epoch
    generators: dict[str, States] = field(default_factory=dict)  # "now", and before each phase that drew from them

    @classmethod
    def loaded(cls, saved: Any) -> "State":
        if not isinstance(saved, Mapping) or "torch_loader" not in saved:
            raise UsageError(
                f"load_state_dict: this is not a state of this loader: {saved!r:.100}. Pass what state_dict() gave."
            )
        if saved["torch_loader"] != FORMAT_VERSION:
            raise UsageError(
                f"load_state_dict: the state has format {saved['torch_loader']!r}. Upgrade gpuloader to read it."
            )
        for name, default in asdict(cls()).items():
            if not isinstance(value := saved.get(name), type(default)) or (isinstance(value, int) and value < 0):
                raise UsageError(f"load_state_dict: the state is damaged: {name!r} is {value!r:.100}.")
        return cls(**{each.name: saved[each.name] for each in fields(cls)})


def samplers_of(loader: Any) -> list[Any]:
    """The one that gives its batches, and each that it wraps."""
    found = [loader.sampler if loader.batch_sampler is None else loader.batch_sampler]
    for sampler in found:
        inner = [getattr(sampler, name, None) for name in ("batch_sampler", "sampler")]
        found += [each for each in inner if each is not None and all(each is not known for known in found)]
    return found


def generators_of(loader: Any) -> Generators:
    """With those that the loader and its samplers were given."""
    held = enumerate(getattr(each, "generator", None) for each in [loader, *samplers_of(loader)])
    return Generators({f"given {place}": each for place, each in held if isinstance(each, torch.Generator)})


def layout_of(loader: Any) -> State:
    """The state before any loop, but for its generators."""
    group, samplers = launcher.torch_group(), samplers_of(loader)
    epochs = [epoch for each in samplers if type(epoch := getattr(each, "epoch", None)) is int]
    sized = isinstance(loader.dataset, Sized) and not isinstance(loader.dataset, IterableDataset)
    return State(
        rank=group.get_rank() if group else 0,
        ranks=group.get_world_size() if group else 1,
        size=len(loader.dataset) if sized else 0,
        batch_size=samplers[0].batch_size if type(samplers[0]) is BatchSampler else 0,
        sampler_epoch=max([0, *epochs]),
    )


def check_fits(state: State, loader: Any) -> None:
    """For a state within an epoch."""
    now, samplers = layout_of(loader), samplers_of(loader)
    by_rows = now.batch_size and state.batch_size and now.size
    changed = {
        "size": state.size != now.size,
        "batch_size": state.batch_size != now.batch_size and not by_rows,
        "ranks": state.ranks != now.ranks and not (by_rows and isinstance(samplers[1], DistributedSampler)),
    }
    if name := next(filter(changed.get, changed), None):
        then, today = getattr(state, name), getattr(now, name)
        raise UsageError(f"load_state_dict: the state has {name} {then}, and now it is {today}. {_WAY_OUT}")
    if loader.num_workers and not getattr(loader, "in_order", True):
        raise UsageError("load_state_dict: with in_order=False, a state cannot tell which batches were delivered.")
    trainers.check_step_has_not_grown(state.ranks * state.batch_size, now.ranks * now.batch_size)


def rewind_generators(state: State, loader: Any) -> None:
    """Not among ranks: one's state is often loaded by all, which must not make their own draws alike."""
    Order.may_rewind = state.ranks == layout_of(loader).ranks == 1
    if Order.may_rewind:
        generators_of(loader).set(state.generators.get("now", {}))


def _checksum(indices: Any, before: int = 0) -> int:
    return zlib.crc32(struct.pack(f"<{len(indices)}q", *indices), before)


def _order_of_all(sampler: Any, dataset: Any, rows: int) -> list[int]:
    """The first indices that a `DistributedSampler` would give to a rank alone. No generator is left drawn from."""
    before = Generators().states()
    try:
        # A subclass may hold a generator, or as Lightning's does, another sampler in place of a dataset.
        is_plain = type(sampler) is DistributedSampler
        alone = copy.copy(sampler) if is_plain else copy.deepcopy(sampler, {id(dataset): dataset})
        alone.rank, alone.num_replicas = 0, 1
        alone.num_samples = alone.total_size = max(len(sampler) * sampler.num_replicas, rows)
        return list(itertools.islice(alone, rows))
    except Exception as error:
        raise _not_strided(sampler) from error
    finally:
        Generators().set(before)


def _not_strided(sampler: Any) -> UsageError:
    return UsageError(
        f"load_state_dict: the ranks of a {type(sampler).__name__} could not be shown to take turns through one "
        f"order, so on another number of ranks some rows might come twice and others never. {_WAY_OUT}"
    )


def _reordered(saved: State) -> UsageError:
    return UsageError(
        "load_state_dict: the sampler gives another order than when the state was saved, so some rows would "
        f"come twice and others never. Call its set_epoch({saved.sampler_epoch}) if it has one. {_WAY_OUT}"
    )


class Order:
    """The sampler that torch's inner loader is given. It yields tickets."""

    may_rewind = False  # only the first of several resumed loaders may, since it can draw its next epoch afterwards

    def __init__(self, loader: Any, loops_on_workers: int, last_seed: int, saved: State | None) -> None:
        self._sampler, self._batched = samplers_of(loader)[0], loader.batch_sampler is not None
        self._dataset = loader.dataset
        self._generators, self._layout = generators_of(loader), layout_of(loader)
        self._main = "given 0" if "given 0" in self._generators.given else "torch"  # from which torch seeds its workers
        self._at_first, self._loops = self._generators.states(), loops_on_workers
        self._persists = loader.persistent_workers
        # A program that has named a later epoch has left the saved one.
        self.saved = saved if saved and saved.step and self._layout.sampler_epoch <= saved.sampler_epoch else None
        # A loop on workers that persist draws no seed, so only the last one tells two loaders' loops apart.
        digest = hashlib.sha256(f"{self._at_first[self._main]}{loops_on_workers and last_seed}".encode()).digest()
        self.seed = self.saved.seed if self.saved else int.from_bytes(digest[:6])
        self._rewinds, Order.may_rewind = Order.may_rewind, Order.may_rewind and not saved
        self._phases: dict[str, States] = {}
        self._ahead: list[Any] | None = None  # the first batch, or nothing if there is none; None before it is drawn
        self.start = self._mark = Mark()
        self.marks: deque[Mark] = deque()  # after each batch that is drawn and not yet delivered

    def __iter__(self) -> "Order":
        self._batches = iter(self._sampler)
        return self

    def __next__(self) -> tuple[tuple[int, ...], Any]:
        if self._ahead is None:
            self.begin()
        indices = self._ahead.pop() if self._ahead else next(self._batches)
        self._note(indices if self._batched else [indices])
        self.marks.append(self._mark)
        return (self.seed, self._mark.rows, self._mark.checksum), indices

    def _note(self, indices: Any) -> None:
        step, rows, checksum = self._mark
        count = 1
        try:
            count = len(indices)
            checksum = _checksum(indices, checksum)
        except (TypeError, struct.error):
            pass  # an index may be anything
        self._mark = Mark(step + 1, rows + count, checksum)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Remembers the generators that are drawn from inside, or sets them as they were then."""
        replayed = self.saved.generators.get(name, {}) if self.saved else {}
        self._generators.set(replayed)
        before = self._generators.states()
        yield
        self._phases[name] = replayed if self.saved else self._generators.used_since(before)

    def begin(self) -> None:
        """Draw the first batch, which is when samplers shuffle."""
        if self._ahead is None:
            self._ahead = []
            with self.phase("order"):
                if self.saved:
                    self._skip(self.saved)
                self._ahead += itertools.islice(self._batches, 1)
            self.catch_up()

    def catch_up(self) -> None:
        """After the replay, the global generators go to where they were saved, or else to where they were found."""
        if self.saved:
            used = {name for states in self.saved.generators.values() for name in states}
            found = {name: state for name, state in self._at_first.items() if name in used}
            Generators().set(self.saved.generators.get("now", {}) if self._rewinds else found)

    def begin_stream(self, labels: Iterable[Any]) -> None:
        """An iterable dataset shows no indices, so the labels in its first batch stand for its order."""
        saved, checksum = self.saved, zlib.crc32(ascii(list(labels)).encode())
        self.start = Mark(saved.step if saved else 0, 0, checksum)
        if saved and saved.rank == self._layout.rank and saved.checksum not in (0, checksum):
            raise UsageError(
                "load_state_dict: the dataset begins with other labels than when the state was saved, so some rows may "
                f"come twice and others never. Make order and labels depend only on a seed and the epoch. {_WAY_OUT}"
            )

    def _skip(self, saved: State) -> None:
        now, sampler, step = self._layout, self._sampler, saved.step
        rows = saved.rows * saved.ranks
        shared = _order_of_all(sampler.sampler, self._dataset, rows) if now.ranks != saved.ranks else None
        if now.batch_size and saved.batch_size:
            numbers = iter(sampler.sampler)
            self._note(list(itertools.islice(numbers, rows // now.ranks)))
            self._batches = iter(BatchSampler(numbers, sampler.batch_size, sampler.drop_last))
            if (now.batch_size, now.ranks) != (saved.batch_size, saved.ranks) and isinstance(sampler.sampler, Sized):
                rest = range(self._mark.rows, len(sampler.sampler))
                step = len(sampler) - len(BatchSampler(rest, sampler.batch_size, sampler.drop_last))
        else:
            for indices in itertools.islice(self._batches, step):
                self._note(indices if self._batched else [indices])
        self.start = self._mark = self._mark._replace(step=step)
        alike = (self._mark.rows, self._mark.checksum) == (saved.rows, saved.checksum)
        if (now.rank, now.ranks) == (saved.rank, saved.ranks) and not alike:
            raise _reordered(saved)
        if shared is not None:
            if _checksum(shared[now.rank :: now.ranks][: self._mark.rows]) != self._mark.checksum:
                raise _not_strided(sampler.sampler)
            if _checksum(shared[saved.rank :: saved.ranks]) != saved.checksum:
                raise _reordered(saved)
        if now.rank != saved.rank and alike and saved.generators.get("order"):
            raise UsageError(
                f"load_state_dict: with rank {saved.rank}'s state, rank {now.rank} would read the same shuffled "
                "batches. Save and load a state on each rank, or use a DistributedSampler."
            )

    def end(self) -> None:
        """Let a sampler that has given its last batch finish, which may draw from its generator."""
        if self._ahead is not None and not self._ahead:
            self._ahead += itertools.islice(self._batches, 1)

    def state(self, mark: Mark, ended: bool = False) -> State:
        used = {self._main, *(name for states in self._phases.values() for name in states)}
        now = {name: state for name, state in self._generators.states().items() if name in used}
        generators = (self._phases if mark.step else {}) | {"now": now}
        loops = self._loops + (self._persists and ended)
        return replace(self._layout, **mark._asdict(), seed=self.seed, loops_on_workers=loops, generators=generators)

    def note_epoch(self, loader: Any) -> None:
        """Trainers may name it after the loop was opened."""
        self._layout = layout_of(loader)


class Position:
    """Where a loop is. It holds nothing of the loop, so keeping it keeps no worker running."""

    def __init__(self, to_resume: State | None) -> None:
        self.to_resume, self.ended = to_resume, False
        self.running, self.done = False, 0
        self._marks: deque[Mark] = deque()  # the first is that of the batch that the program is at

    def begin(self, order: Order, loader: Any) -> None:
        self._order, self._marks, self.to_resume = order, deque(maxlen=1 + bool(trainers.reading_ahead())), None
        self.running = True
        order.note_epoch(loader)

    def advance(self) -> None:
        self.done += 1
        if not self._marks:
            self._marks.append(self._order.start)
        last, marks = self._marks[-1], self._order.marks
        self._marks.append(marks.popleft() if marks else last._replace(step=last.step + 1))

    def state(self, loader: Any) -> State | None:
        """None before a new epoch's first batch."""
        if not self._marks and not self.ended:
            return self.to_resume
        ended = self.ended or trainers.is_saving_after_last_step()
        mark = Mark() if ended else self._marks[0]
        with suppress(TypeError):  # it has no length
            if mark.step == len(loader):
                self._order.end()
                ended, mark = True, Mark()
        return self._order.state(mark, ended)
