"""A saved state goes on where the loop was, with the same rows and draws."""

import itertools
import json
import random
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from tests.pipeline.helpers import flat
from tests.torch_door.helpers import DataLoader, assert_same, augmenting, cifar, defer, labels, torch

data = torch.utils.data
pytestmark = pytest.mark.filterwarnings("ignore:os.fork")


class ByPython:
    def __iter__(self):
        rows = random.sample(range(12), 12)
        return iter([rows[:2], rows[2:9], rows[9:]])

    def __len__(self):
        return 3


class Noisy(data.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, index):
        return torch.rand(1), index


class Shuffling(data.IterableDataset):
    def __init__(self):
        self.pixels, self.transform = cifar().data, defer(augmenting())

    def __iter__(self):
        for row in random.sample(range(12), 12):
            yield self.transform(self.pixels[row]), row


def own(seed=1):
    return torch.Generator().manual_seed(seed)


LOADERS = {
    "shuffle": lambda: DataLoader(cifar(augmenting()), 5, shuffle=True),
    "needless workers": lambda: DataLoader(cifar(augmenting()), 5, shuffle=True, num_workers=1),
    "workers": lambda: DataLoader(cifar(augmenting(), target_transform=abs), 5, shuffle=True, num_workers=1),
    "needless persistent workers": lambda: DataLoader(
        cifar(augmenting()), 5, shuffle=True, num_workers=1, persistent_workers=True
    ),
    "persistent workers": lambda: DataLoader(
        cifar(augmenting(), target_transform=abs), 5, True, num_workers=1, persistent_workers=True, generator=own()
    ),
    "generator": lambda: DataLoader(cifar(augmenting()), 4, shuffle=True, drop_last=True, generator=own()),
    "sampler's generator": lambda: DataLoader(
        cifar(augmenting()), 5, sampler=data.RandomSampler(range(12), True, generator=own())
    ),
    "batch_sampler": lambda: DataLoader(cifar(augmenting()), batch_sampler=ByPython()),
    "not recognised": lambda: DataLoader(Noisy(), 4, shuffle=True),
    "not recognised, generator": lambda: DataLoader(data.TensorDataset(torch.arange(12)), 4, True, generator=own()),
    "iterable": lambda: DataLoader(Shuffling(), 5),
}


@pytest.mark.parametrize("name", LOADERS)
def test_a_state_from_any_step_continues_the_run(name):
    torch.manual_seed(0), random.seed(0)
    loader, whole = LOADERS[name](), []
    states = [(0, 0, loader.state_dict())]
    for epoch in range(3):
        for batch in loader:
            whole.append(batch)
            # Without a length, the last batch is not known to be the last.
            states.append((len(whole), epoch + (len(whole) % 3 == 0 and name != "iterable"), loader.state_dict()))
        states.append((len(whole), epoch + 1, loader.state_dict()))
    for done, epoch, state in states[name in ("batch_sampler", "iterable") : 8]:
        torch.manual_seed(done + 50), random.seed(done + 50)
        resumed = LOADERS[name]()
        resumed.load_state_dict(json.loads(json.dumps(state)))
        assert resumed.state_dict() == state
        assert_same([batch for _ in range(epoch, 3) for batch in resumed], whole[done:])


def stopped(loader, steps):
    seen = flat(labels(itertools.islice(loader, steps)))
    return seen, loader.state_dict()


def test_resuming_fetches_nothing_that_was_delivered_and_can_be_repeated():
    _, state = stopped(LOADERS["shuffle"](), 1)
    for rows in 7, 2:
        loader = LOADERS["shuffle"]()
        loader.load_state_dict(state)
        iter(loader)  # as Lightning opens a loop that it does not use
        _, state = stopped(loader, 1)
        assert loader.stats()["read"]["source"] <= rows


def test_another_batch_size_goes_on_with_the_next_row():
    seen, state = stopped(DataLoader(cifar(augmenting()), 5, shuffle=True), 1)
    loader = DataLoader(cifar(augmenting()), 2, shuffle=True)
    loader.load_state_dict(state)
    rest, state = stopped(loader, 4)
    assert sorted(seen + rest) == list(range(12)) and state["step"] == 0


@pytest.fixture
def as_rank(monkeypatch):
    def loader(rank, world, sampler=None, epoch=4):
        group = SimpleNamespace(get_rank=lambda: rank, get_world_size=lambda: world)
        monkeypatch.setattr("gpuloader.torch.resuming.launcher", SimpleNamespace(torch_group=lambda: group))
        sampler = sampler or data.DistributedSampler(range(24), world, rank)
        getattr(sampler, "set_epoch", id)(epoch)
        return DataLoader(cifar(augmenting(), 24), 3, sampler=sampler)

    return loader


@pytest.mark.parametrize("world", [2, 3, 1])
def test_one_ranks_state_resumes_any_number_of_ranks(as_rank, world):
    seen, states = zip(*(stopped(as_rank(rank, 2), 2) for rank in range(2)), strict=True)
    for rank in range(world):
        loader, before = as_rank(rank, world), torch.manual_seed(rank).get_state()
        loader.load_state_dict(states[0])
        seen += (flat(labels(loader)),)
        assert torch.equal(torch.get_rng_state(), before)
    assert sorted(flat(seen)) == list(range(24))


def test_what_cannot_be_resumed_is_refused(as_rank):
    def resume(loader, state):
        loader.load_state_dict(state)
        return list(loader)

    _, state = stopped(as_rank(0, 2), 2)
    with pytest.raises(ValueError, match=r"set_epoch\(4\)"):
        resume(as_rank(0, 2, epoch=0), state)
    assert len(resume(as_rank(0, 2, epoch=5), state)) == 4
    with pytest.raises(ValueError, match="ranks 2, and now it is 3"):
        resume(as_rank(0, 3, range(24)), state)
    _, state = stopped(as_rank(0, 2, data.RandomSampler(range(24))), 2)
    with pytest.raises(ValueError, match="same shuffled batches"):
        resume(as_rank(1, 2, data.RandomSampler(range(24))), state)
    for bad, words in ({}, "not a state"), (state | {"step": -1}, "damaged"), (state | {"torch_loader": 9}, "Upgrade"):
        with pytest.raises(ValueError, match=words):
            resume(as_rank(0, 2), bad)
    with pytest.raises(ValueError, match="size 24"):
        resume(LOADERS["shuffle"](), state)


@pytest.mark.parametrize("later", [0, 1, 2])
def test_a_peek_from_inside_a_loop_does_not_keep_the_position(later):
    loader = DataLoader(cifar(augmenting()), 2, shuffle=True)
    batches = iter(loader)
    next(batches), next(iter(loader)), [next(batches) for _ in range(later)]
    resumed = DataLoader(loader.dataset, 2, shuffle=True)
    resumed.load_state_dict(loader.state_dict())
    assert_same(list(resumed), list(batches))


def test_the_order_is_checked_on_another_number_of_ranks(as_rank):
    def resumed(state, **options):
        (loader := as_rank(1, 3, **options)).load_state_dict(state)
        return flat(labels(loader))

    _, in_turn = stopped(as_rank(0, 1, data.SequentialSampler(range(24))), 2)
    assert resumed(in_turn, sampler=data.DistributedSampler(range(24), 3, 1, False), epoch=0) == [*range(7, 24, 3)]
    for sampler in (None, data.RandomSampler(range(24)), data.SequentialSampler(range(24))):
        _, state = stopped(as_rank(0, 1, sampler), 2)
        with pytest.raises(ValueError, match="another order"):
            resumed(state, epoch=0)


class Drawing(data.DistributedSampler):
    def __iter__(self):
        self.random = getattr(self, "random", random.Random(0))
        return iter(self.random.sample(range(24), 24)[self.rank :: self.num_replicas])


def test_a_sampler_with_a_generator_of_its_own_draws_once_on_another_number_of_ranks(as_rank):
    seen, states = zip(*(stopped(as_rank(rank, 2, Drawing(range(24), 2, rank)), 2) for rank in range(2)), strict=True)
    (loader := as_rank(0, 1, Drawing(range(24), 1, 0))).load_state_dict(states[0])
    assert sorted(flat(seen) + flat(labels(loader))) == list(range(24))


class InRuns(data.DistributedSampler):
    def __iter__(self):
        return iter(range(self.rank * self.num_samples, (self.rank + 1) * self.num_samples))


@pytest.mark.parametrize("world", [1, 3])
def test_ranks_that_each_read_a_run_of_rows_keep_their_number(as_rank, world):
    _, state = stopped(as_rank(0, 2, InRuns(range(24), 2, 0)), 2)
    (loader := as_rank(0, world, InRuns(range(24), world, 0))).load_state_dict(state)
    with pytest.raises(ValueError, match="come twice and others never"):
        list(loader)


@pytest.mark.parametrize("replayable", [True, False])
def test_lightnings_wrapper_is_checked_on_another_number_of_ranks(as_rank, replayable):
    wrapper = pytest.importorskip("lightning.fabric.utilities.distributed").DistributedSamplerWrapper

    def loader_of(rank, world):
        own = None if replayable else torch.Generator().manual_seed(world)
        torch.manual_seed(world)
        return as_rank(rank, world, wrapper(data.RandomSampler(range(24), generator=own), world, rank, shuffle=False))

    seen, states = zip(*(stopped(loader_of(rank, 2), 2) for rank in range(2)), strict=True)
    with nullcontext() if replayable else pytest.raises(ValueError, match="another order"):
        for rank in range(3):
            (loader := loader_of(rank, 3)).load_state_dict(states[0])
            seen += (flat(labels(loader)),)
        assert sorted(flat(seen)) == list(range(24))


def test_workers_of_ranks_that_share_a_state_draw_differently(as_rank):
    def noisy(rank):
        torch.manual_seed(rank)
        return DataLoader(
            Noisy(), 2, sampler=as_rank(rank, 2, data.DistributedSampler(range(12), 2, rank)).sampler, num_workers=1
        )

    _, state = stopped(noisy(0), 1)
    draws = []
    for rank in range(2):
        (loader := noisy(rank)).load_state_dict(state)
        draws += torch.cat([noise for noise, _ in loader]).flatten().tolist()
    assert len(set(draws)) == 8


class Unrepeatable(data.IterableDataset):
    def __init__(self, seed):
        self.random = random.Random(seed)

    def __iter__(self):
        return ((torch.rand(1), row) for row in self.random.sample(range(12), 12))


def test_a_stream_that_begins_with_other_rows_is_not_resumed():
    seen, state = stopped(DataLoader(Unrepeatable(0), 4), 2)
    alike, other = DataLoader(Unrepeatable(0), 4), DataLoader(Unrepeatable(1), 4)
    alike.load_state_dict(state), other.load_state_dict(state)
    assert sorted(seen + flat(labels(alike))) == list(range(12))
    with pytest.raises(ValueError, match="begins with other labels"):
        list(other)


@pytest.mark.parametrize("saved_at", [2, 3, 4])
def test_two_loaders_of_unequal_length_resume_as_they_would_have_gone_on(saved_at):
    def steps(loaders, count):
        endless = [itertools.chain.from_iterable(itertools.repeat(loader)) for loader in loaders]
        return ([next(each) for each in endless] for _ in range(count))

    first, again = ([DataLoader(cifar(augmenting(), rows), 2, shuffle=True) for rows in (6, 30)] for _ in range(2))
    running = steps(first, 12)
    list(itertools.islice(running, saved_at))
    states, expected = [loader.state_dict() for loader in first], list(running)
    for loader, state in zip(again, states, strict=True):
        loader.load_state_dict(state)
    assert_same(list(steps(again, 12 - saved_at)), expected)


def test_draws_between_loading_a_state_and_the_loop_change_no_later_epoch():
    loader, resumed = LOADERS["shuffle"](), LOADERS["shuffle"]()
    next(batches := iter(loader))
    state, expected = loader.state_dict(), [*batches, *loader]
    resumed.load_state_dict(state)
    torch.nn.Linear(3, 3)
    assert_same([*resumed, *resumed], expected)
