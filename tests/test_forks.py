"""A child that is forked while a loader's threads compile or import finds no lock held."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import os, signal, sys, threading, time
import gpuloader as ds
from llvmlite import binding
from numba.core.compiler_lock import global_compiler_lock

sys.path.insert(0, sys.argv[2])
busy = threading.Event()

def take(seconds):
    if sys.argv[1] == "import":
        import slow
        return
    with global_compiler_lock if sys.argv[1] == "numba" else binding.ffi.lib._lock:
        busy.set()
        time.sleep(seconds)

batches = iter(ds.Loader(ds.NumpySlicesDataset([0.5]).map(lambda row: take(float(row)) or row)))
taker = threading.Thread(target=list, args=[batches])
taker.start()
busy.wait()
time.sleep(0.1)
if not (child := os.fork()):
    signal.alarm(10)
    take(0)
    os._exit(0)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
SLOW = "import time, __main__\n__main__.busy.set()\ntime.sleep(0.5)\n"


@pytest.mark.parametrize("lock", ["numba", "llvm", "import"])
def test_the_child_can_take_a_lock_that_a_loaders_thread_held(lock, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW)
    command = [sys.executable, "-c", PROGRAM, lock, tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=120)
    assert done.stdout == "0\n", done.stderr
