"""What a launcher says of this process. No library is imported for it: one that is not loaded has no ranks."""

import os
import sys
from typing import Any

from gpuloader.core.errors import UsageError

_FIRST_SPECIAL_SLURM_STEP = 0xFFFFFFF0  # the batch script, an interactive shell and the like
# As set by torchrun, Open MPI, MPICH and DeepSpeed.
_LOCAL_SIZES = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "LOCAL_SIZE")


def number(*names: str) -> int | None:
    """The first of these environment variables that is set."""
    for name in names:
        if text := os.environ.get(name):
            try:
                return int(text)
            except ValueError:
                raise UsageError(f"The environment variable {name} must be an integer, not {text!r}.") from None
    return None


def srun_tasks() -> int | None:
    """How many tasks `srun` started, if it started this one. A script under `sbatch` has its variables but is alone."""
    step = number("SLURM_STEP_ID", "SLURM_STEPID")
    started = "SLURM_STEP_NUM_TASKS" in os.environ if step is None else 0 <= step < _FIRST_SPECIAL_SLURM_STEP
    return (number("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS") or 1) if started else None


def torch_group() -> Any:
    """`torch.distributed`, once it has a process group."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def local_rank() -> int | None:
    """This process's number on its machine, if it is a rank."""
    return number("LOCAL_RANK", *(["SLURM_LOCALID"] if srun_tasks() else []))


def ranks_on_this_machine() -> int:
    tasks = -(-(srun_tasks() or 1) // (number("SLURM_STEP_NUM_NODES", "SLURM_NNODES") or 1))
    if (stated := number(*_LOCAL_SIZES)) or tasks > 1:
        return max(stated or 1, tasks)
    # Lightning and torch.multiprocessing give only the whole world's size.
    world = group.get_world_size() if (group := torch_group()) else number("WORLD_SIZE") or 1
    if world == 1 or os.environ.get("MASTER_ADDR") in ("localhost", "127.0.0.1", "::1"):
        return world
    torch = sys.modules.get("torch")
    return max(min(world, torch.cuda.device_count() if torch else 1), (local_rank() or 0) + 1)
