"""A DDP job that logs each sample and checkpoints each step. It dies by SIGKILL after a given number of steps."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import gpuloader as ds
from tests.pipeline.helpers import augmented


def train(folder, last_step):
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    loader = ds.Loader(augmented(101, shuffle=True).shard().batch(4), framework="torch", device="cpu")
    if (folder / "state.json").exists():
        loader.load_state_dict(json.loads((folder / "state.json").read_text()))

    for step, (crops, ids) in enumerate(loader, 1):
        model(crops.reshape(-1, 1).float()).sum().backward()  # waits for every rank, so unequal steps would hang
        with open(folder / f"seen-{dist.get_world_size()}-{dist.get_rank()}.txt", "a") as log:
            log.writelines(f"{row} {draw}\n" for row, draw in zip(ids.tolist(), crops.flatten().tolist(), strict=True))
        if dist.get_rank() == 0:
            (folder / "state.json").write_text(json.dumps(loader.state_dict()))
        dist.barrier()
        if step == last_step:
            os.kill(os.getpid(), signal.SIGKILL)
    # As the group's last owner, the model would join gloo's threads while holding the GIL, which they may need.
    del model
    dist.destroy_process_group()


if __name__ == "__main__":
    train(Path(sys.argv[1]), int(sys.argv[2]))
