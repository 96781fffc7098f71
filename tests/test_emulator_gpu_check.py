"""The command for real GPUs, in the parts that need none."""

import os
import subprocess
import sys

from tests import gpu_check
from tests.gpu_check import Stage


def python(code):
    return [sys.executable, "-c", code]


def test_without_a_gpu_it_says_so_and_fails(tmp_path):
    command = [sys.executable, "-m", "tests.gpu_check", "--logs", tmp_path]
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, cwd=gpu_check.ROOT, env=hidden, capture_output=True, text=True)

    assert result.returncode == 1
    assert result.stderr.startswith("No usable NVIDIA GPU: ")
    assert "Traceback" not in result.stderr


def test_the_probe_names_the_gpu(emulator, capsys):
    exec(gpu_check.PROBE, {})
    assert capsys.readouterr().out.startswith("Emulated GPU (sm_90), driver for CUDA 13.0, CuPy 14")


def test_the_limits_add_up_to_under_eight_minutes():
    limits = [gpu_check.PROBE_SECONDS, *(stage.limit_seconds for stage in gpu_check.stages())]
    assert sum(limits) + len(limits) * gpu_check.GRACE_SECONDS < 8 * 60


def test_later_stages_run_after_one_fails_or_hangs(tmp_path, capsys):
    planned = [
        Stage("broken", 60, python("raise SystemExit('2 failed')")),
        Stage("hung", 0.2, python("import time; time.sleep(600)")),
        Stage("fine", 60, python("print('3 passed')")),
    ]
    assert not gpu_check.check(planned, tmp_path, "a GPU")

    broken, hung, fine, verdict = [line.split() for line in capsys.readouterr().out.splitlines()[-4:]]
    assert (broken[:2], broken[-2:]) == (["broken", "FAILED"], ["2", "failed"])
    assert hung[:3] == ["hung", "TIMED", "OUT"]
    assert (fine[:2], verdict[0]) == (["fine", "passed"], "FAILED.")
    assert (tmp_path / "fine.log").read_text() == "3 passed\n"


def test_a_skipped_stage_is_named_in_the_verdict(tmp_path, capsys):
    assert gpu_check.check([Stage("fine", 60, python("")), Stage("memcheck", 60, [], "no tool")], tmp_path, "a GPU")
    assert capsys.readouterr().out.splitlines()[-1].startswith("Passed, without memcheck.")
