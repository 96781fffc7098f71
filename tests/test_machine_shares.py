"""Each rank takes its share of what the machine, its container or its Slurm job allows."""

import os
import sys
from types import SimpleNamespace

import pytest

import gpuloader as ds
from gpuloader.core import machine

GB = 1 << 30
SRUN = {"SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 8, "SLURM_STEP_NUM_NODES": 2}


@pytest.fixture
def node(monkeypatch, tmp_path):
    """Sets up a machine of 64 cores with 100 GB free: its variables, its files, and the cores of rank and launcher."""
    for name in list(os.environ):
        if name.startswith(("SLURM_", "LOCAL_", "WORLD_", "MASTER_", "OMPI_", "MPI_")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(machine, "PROC", tmp_path / "proc")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=SimpleNamespace(device_count=lambda: 4)))

    def build(variables=(), files=(), own=64, launcher=64):
        for name, value in dict(variables).items():
            monkeypatch.setenv(name, str(value))
        for name, text in {"proc/meminfo": f"MemTotal: 1 kB\nMemAvailable:  {100 << 20} kB\n", **dict(files)}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(launcher if pid else own)))
        machine._cpu_quota.cache_clear()

    yield build
    machine._cpu_quota.cache_clear()


@pytest.mark.parametrize(
    ("variables", "cores", "gigabytes"),
    [
        pytest.param({}, 64, 100, id="alone"),
        pytest.param({"LOCAL_WORLD_SIZE": 8, "WORLD_SIZE": 16}, 8, 12.5, id="torchrun"),
        pytest.param({"OMPI_COMM_WORLD_LOCAL_SIZE": 2}, 32, 50, id="mpirun"),
        pytest.param({"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1"}, 32, 50, id="Lightning on one machine"),
        pytest.param({"WORLD_SIZE": 16, "LOCAL_RANK": 1}, 16, 25, id="Lightning on machines of 4 GPUs"),
        pytest.param({"LOCAL_WORLD_SIZE": 100}, 1, 1, id="more ranks than cores"),
        pytest.param(SRUN | {"SLURM_CPUS_ON_NODE": 24, "SLURM_MEM_PER_NODE": 40 << 10}, 6, 10, id="srun"),
        pytest.param(SRUN | {"SLURM_CPUS_ON_NODE": 24, "SLURM_MEM_PER_CPU": 1 << 10}, 6, 6, id="--mem-per-cpu"),
        pytest.param({"SLURM_NTASKS": 8, "SLURM_CPUS_ON_NODE": 24, "SLURM_MEM_PER_NODE": 0}, 24, 100, id="sbatch"),
        pytest.param(SRUN | {"SLURM_STEP_NUM_TASKS": 2, "LOCAL_WORLD_SIZE": 4}, 16, 25, id="srun torchrun"),
    ],
)
def test_launchers(node, variables, cores, gigabytes):
    node(variables)
    assert (ds.config.get_num_parallel_workers(), machine.memory_bytes()) == (cores, gigabytes * GB)


@pytest.mark.parametrize(("own", "launcher", "cores"), [(8, 64, 8), (4, 64, 4), (32, 64, 8), (16, 16, 2)])
def test_cores_that_are_already_a_ranks_own_are_not_divided_again(node, own, launcher, cores):
    node({"LOCAL_WORLD_SIZE": 8}, own=own, launcher=launcher)
    assert machine.cores() == cores


CGROUPS = {
    "v2 container": {
        "proc/self/cgroup": "0::/",
        "cpu.max": "550000 100000",
        "memory.max": 10 * GB,
        "memory.high": "max",
        "memory.stat": f"anon {2 * GB}\nfile {7 * GB}\nanon_thp {GB}",
    },
    "v2 job above its task": {
        "proc/self/cgroup": "0::/job/step/task",
        "job/cpu.max": "600000 100000",
        "job/step/task/cpu.max": "max 100000",
        "job/memory.max": 8 * GB,
        "job/step/task/memory.max": "max",
    },
    "v1 container, which sees only its own folder": {
        "proc/self/cgroup": "5:memory:/docker/f00\n4:cpu,cpuacct:/docker/f00\n3:cpuset:/other\n0::/",
        "cpu/cpu.cfs_quota_us": 300000,
        "cpu/cpu.cfs_period_us": 50000,
        "memory/memory.limit_in_bytes": 9 * GB,
        "memory/memory.stat": f"rss {GB}\ntotal_rss {GB}\ntotal_rss_huge {GB}",
    },
    "v1 job": {
        "proc/self/cgroup": "5:memory:/job\n4:cpu:/job",
        "cpu/cpu.cfs_quota_us": -1,
        "cpu/cpu.cfs_period_us": 100000,
        "cpu/job/cpu.cfs_quota_us": 600000,
        "cpu/job/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": 2**63 - 4096,
        "memory/job/memory.limit_in_bytes": 8 * GB,
    },
}


@pytest.mark.parametrize("files", CGROUPS.values(), ids=CGROUPS)
def test_two_ranks_in_a_cgroup_of_six_cores_with_8_gb_left(node, files):
    node({"LOCAL_WORLD_SIZE": 2}, files)
    assert (machine.cores(), machine.memory_bytes()) == (3, 4 * GB)


def test_a_stated_number_of_threads_is_kept(node):
    node({"LOCAL_WORLD_SIZE": 8})
    ds.config.set_num_parallel_workers(40)
    assert ds.config.get_num_parallel_workers() == 40
