import os
import socket
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.pipeline.helpers import augmented, draws, flat, image_folder

ROOT = Path(__file__).parents[2]
pytest.importorskip("torch")


def torchrun(processes, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [
        "torch.distributed.run",
        f"--nproc-per-node={processes}",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(ROOT), "GPULOADER_DEVICE": "cpu"}
    command = [sys.executable, "-m", *launcher, *map(str, arguments)]
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=PIPE, stderr=PIPE, text=True) as job:
        try:
            output, errors = job.communicate(timeout=400)
        finally:
            job.terminate()  # it then ends its ranks, which a kill would leave running
    return subprocess.CompletedProcess(command, job.returncode, output, errors)


def test_a_killed_job_resumes_on_more_processes_with_each_sample_once(tmp_path):
    def seen(world):
        lines = flat(path.read_text().splitlines() for path in tmp_path.glob(f"seen-{world}-*.txt"))
        return [tuple(map(int, line.split())) for line in lines]

    killed = torchrun(2, "tests/training/ddp_job.py", tmp_path, 5)
    assert "SIGKILL" in killed.stderr and len(seen(2)) == 40
    resumed = torchrun(3, "tests/training/ddp_job.py", tmp_path, -1)
    assert resumed.returncode == 0, resumed.stderr
    assert sorted(seen(2) + seen(3)) == sorted(flat(draws(augmented(101, shuffle=True).batch(16))))


def test_the_imagenet_example_trains_and_resumes(tmp_path):
    image_folder(tmp_path / "train", 12)
    image_folder(tmp_path / "val", 5)
    arguments = [
        "examples/imagenet_resnet.py",
        tmp_path,
        "--batch-size=3",
        "--image-size=32",
        "--checkpoint",
        tmp_path / "c",
    ]
    first, second = torchrun(2, *arguments, "--epochs=1"), torchrun(1, *arguments, "--epochs=2")
    assert first.returncode == 0 and "epoch 0: top-1" in first.stdout, first.stderr
    assert "epoch 1: top-1" in second.stdout and "epoch 0" not in second.stdout, second.stderr
