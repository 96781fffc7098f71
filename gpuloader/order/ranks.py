"""Finding this process's rank. No library is imported for it: one that is not loaded has no ranks."""

import os
import sys

from gpuloader.core.errors import UsageError
from gpuloader.order.cuts import Share

_FIRST_SPECIAL_SLURM_STEP = 0xFFFFFFF0  # the batch script, an interactive shell and the like


def _number(*names: str) -> int | None:
    for name in names:
        if text := os.environ.get(name):
            try:
                return int(text)
            except ValueError:
                raise UsageError(f"The environment variable {name} must be an integer, not {text!r}.") from None
    return None


def _launched_by_srun() -> bool:
    """A script under `sbatch` has SLURM_PROCID and SLURM_NTASKS too, but is alone."""
    step = _number("SLURM_STEP_ID", "SLURM_STEPID")
    return "SLURM_STEP_NUM_TASKS" in os.environ if step is None else 0 <= step < _FIRST_SPECIAL_SLURM_STEP


def current_share() -> Share:
    """From torch.distributed, JAX, torchrun or srun, in that order; everything for a process that runs alone."""
    torch_group = sys.modules.get("torch.distributed")
    if torch_group and torch_group.is_available() and torch_group.is_initialized():
        return Share(torch_group.get_world_size(), torch_group.get_rank())
    jax = sys.modules.get("jax")
    if jax and jax.distributed.is_initialized():
        return Share(jax.process_count(), jax.process_index())
    world, rank = _number("WORLD_SIZE"), _number("RANK")
    if rank is None and _launched_by_srun():
        world, rank = _number("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"), _number("SLURM_PROCID")
    if (world or 1) == 1 and not rank:
        return Share()
    if world is None or rank is None or not 0 <= rank < world:
        raise UsageError(
            f"shard: the environment gives rank {rank} of {world}. Set both RANK and WORLD_SIZE, start "
            "torch.distributed before using the dataset, or call shard(num_shards, shard_id)."
        )
    return Share(world, rank)


def local_rank() -> int | None:
    """This process's number on its machine, if it is a rank."""
    return _number("LOCAL_RANK", *(["SLURM_LOCALID"] if _launched_by_srun() else []))


def ranks_on_this_machine() -> int:
    if count := _number("LOCAL_WORLD_SIZE"):
        return count
    if _launched_by_srun():
        tasks, nodes = _number("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"), _number("SLURM_STEP_NUM_NODES", "SLURM_NNODES")
        return -(-(tasks or 1) // (nodes or 1))
    return 1
