"""Finding this process's rank. No library is imported for it: one that is not loaded has no ranks."""

import sys

from gpuloader.core import launcher
from gpuloader.core.errors import UsageError
from gpuloader.order.cuts import Share


def current_share() -> Share:
    """From torch.distributed, JAX, torchrun or srun, in that order; everything for a process that runs alone."""
    if group := launcher.torch_group():
        return Share(group.get_world_size(), group.get_rank())
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        return Share(jax.process_count(), jax.process_index())
    world, rank = launcher.number("WORLD_SIZE"), launcher.number("RANK")
    if rank is None and (tasks := launcher.srun_tasks()):
        world, rank = tasks, launcher.number("SLURM_PROCID")
    if (world or 1) == 1 and not rank:
        return Share()
    if world is None or rank is None or not 0 <= rank < world:
        raise UsageError(
            f"shard: the environment gives rank {rank} of {world}. Set both RANK and WORLD_SIZE, start "
            "torch.distributed before using the dataset, or call shard(num_shards, shard_id)."
        )
    return Share(world, rank)
