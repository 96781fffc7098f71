"""Finding this process's rank. No library is imported for it: one that is not loaded has no ranks."""

import functools
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gpuloader.core import launcher
from gpuloader.core.errors import UsageError
from gpuloader.order.batches import Shard


def current_shard() -> Shard:
    """From torch.distributed, JAX, torchrun or srun, in that order; everything for a process that runs alone."""
    if group := launcher.torch_group():
        return Shard(group.get_world_size(), group.get_rank())
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        return Shard(jax.process_count(), jax.process_index())
    world, rank = launcher.number("WORLD_SIZE"), launcher.number("RANK")
    if rank is None and (tasks := launcher.srun_tasks()):
        world, rank = tasks, launcher.number("SLURM_PROCID")
    if (world or 1) == 1 and not rank:
        return Shard()
    if world is None or rank is None or not 0 <= rank < world:
        raise UsageError(
            f"shard: the environment gives rank {rank} of {world}. Set both RANK and WORLD_SIZE, start "
            "torch.distributed before using the dataset, or call shard(num_shards, shard_id)."
        )
    return Shard(world, rank)


@dataclass(frozen=True)
class Group:
    """A process group's key-value store, in which each rank writes under its own number."""

    shard: Shard
    identity: Any  # differs once the group has been made anew
    _set: Callable[[str, str], None]
    _get: Callable[[str], str | None]

    @property
    def next_rank(self) -> int:
        return (self.shard.rank + 1) % self.shard.world

    def write(self, key: str, value: str) -> None:
        with suppress(RuntimeError):  # the store ends with rank 0, which may have finished
            self._set(f"gpuloader/{self.shard.rank}/{key}", value)

    def read_next(self, key: str) -> str | None:
        """What the next rank has written so far."""
        with suppress(RuntimeError):  # also how JAX says that there is no such key
            return self._get(f"gpuloader/{self.next_rank}/{key}")
        return None


def current_group() -> Group | None:
    """torch's or JAX's, if it has several ranks."""
    jax = sys.modules.get("jax")
    if (torch_group := launcher.torch_group()) and torch_group.get_world_size() > 1:
        store = torch_group.group.WORLD.get_group_store()
        identity = weakref.ref(torch_group.group.WORLD)
        return Group(
            current_shard(), identity, store.set, lambda key: store.get(key).decode() if store.check([key]) else None
        )
    if jax and jax.distributed.is_initialized() and jax.process_count() > 1:
        client = jax._src.distributed.global_state.client  # JAX has no public name for its store
        write = functools.partial(client.key_value_set, allow_overwrite=True)
        return Group(current_shard(), id(client), write, client.key_value_try_get)
    return None
