"""The command for real GPUs, in the parts that need none."""

import os
import subprocess
import sys

import pytest

from tests import gpu_check, pool
from tests.gpu_check import Stage


def python(code):
    return [sys.executable, "-c", code]


def test_without_a_gpu_it_says_so_and_fails(tmp_path):
    command = [sys.executable, "-m", "tests.gpu_check", "--logs", tmp_path]
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, cwd=pool.ROOT, env=hidden, capture_output=True, text=True)

    assert result.returncode == 1
    assert result.stderr.startswith("No usable NVIDIA GPU: ")
    assert "Traceback" not in result.stderr


def test_the_probe_names_the_gpu(emulator, capsys):
    exec(gpu_check.PROBE, {})
    assert capsys.readouterr().out.startswith("Emulated GPU (sm_90), driver for CUDA 13.0, CuPy 14")


def test_the_limits_add_up_to_under_nine_minutes(tmp_path):
    limits = [gpu_check.PROBE_SECONDS, *(stage.limit_seconds for stage in gpu_check.stages(tmp_path))]
    assert sum(limits) + len(limits) * pool.GRACE_SECONDS < 9 * 60


def test_later_stages_run_after_one_fails_or_hangs(tmp_path, capsys):
    planned = [
        Stage("hung", 0.2, python("import time; time.sleep(600)")),
        Stage("broken", 60, python("raise SystemExit('2 failed')")),
        Stage("fine", 60, python("print('3 passed')")),
    ]
    assert not gpu_check.check(planned, tmp_path, "a GPU")

    hung, broken, fine, verdict = [line.split() for line in capsys.readouterr().out.splitlines()[-4:]]
    assert (broken[:2], broken[-2:]) == (["broken", "FAILED"], ["2", "failed"])
    assert hung[:3] == ["hung", "TIMED", "OUT"]
    assert (fine[:2], verdict[0]) == (["fine", "passed"], "FAILED.")
    assert (tmp_path / "fine.log").read_text() == "3 passed\n"


def test_a_skipped_stage_is_named_in_the_verdict(tmp_path, capsys):
    assert gpu_check.check([Stage("fine", 60, python("")), Stage("memcheck", 60, [], "no tool")], tmp_path, "a GPU")
    assert capsys.readouterr().out.splitlines()[-1].startswith("Passed, without memcheck.")


def test_a_stage_gets_the_time_that_earlier_ones_left(tmp_path):
    planned = [Stage("quick", 60, python("")), Stage("slow", 0.01, python("import time; time.sleep(0.3)"))]
    assert gpu_check.check(planned, tmp_path, "a GPU")


def test_the_cuda_tests_come_first_and_the_sanitized_ones_exist(tmp_path):
    first, *_, last = gpu_check.stages(tmp_path)
    assert (first.command[-2:], last.command[-2:]) == (["-m", "gpu"], ["-m", "not gpu"])
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-m", "gpu", *gpu_check.SANITIZED_TESTS]
    assert gpu_check.SANITIZED_TESTS[-1] in subprocess.check_output(command, cwd=pool.ROOT, text=True)


TROUBLED_TESTS = """
import ctypes, os, signal, sys, types
import pytest

def note(name):
    with open(os.path.dirname(__file__) + "/ran", "a") as ran:
        print(name, file=ran)

def test_fails():
    assert 1 + 1 == 3

def test_hangs_with_the_gil():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    ctypes.PyDLL(None).sleep(600)

def test_crashes():
    os.kill(os.getpid(), signal.SIGKILL)

@pytest.mark.gpu
def test_spoils_the_context():
    def synchronize():
        raise RuntimeError("an illegal memory access")
    runtime = types.SimpleNamespace(deviceSynchronize=synchronize)
    sys.modules["cupy"] = types.SimpleNamespace(cuda=types.SimpleNamespace(runtime=runtime))

def test_skips():
    pytest.skip()

@pytest.mark.parametrize("number", range(6))
def test_passes(number):
    assert "cupy" not in sys.modules
    note(number)
"""


def bare_pytest(folder, monkeypatch, **files):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text)
    return [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--rootdir", str(folder), str(folder)]


@pytest.mark.parametrize("processes", [1, 3])
def test_no_test_is_lost_to_a_hang_a_crash_or_a_fault(tmp_path, monkeypatch, capsys, processes):
    command = bare_pytest(tmp_path, monkeypatch, test_all=TROUBLED_TESTS, test_absent="import an_absent_library")
    monkeypatch.setattr(pool, "GRACE_SECONDS", 0.1)
    tests = pool.Pool(command, tmp_path / "logs", test_seconds=4)
    assert tests.run(processes, 300)

    assert tests.summary() == "5 failed, 6 passed, 1 skipped"
    assert sorted((tmp_path / "ran").read_text().split()) == list("012345")
    printed = capsys.readouterr().out
    for name, cause in [
        ("test_all.py::test_fails", "assert (1 + 1) == 3"),
        ("test_all.py::test_hangs_with_the_gil", "still running after 4 s"),
        ("test_all.py::test_crashes", "its process ended with status -9"),
        ("test_all.py::test_spoils_the_context", "left a CUDA fault: an illegal memory access"),
        ("test_absent.py", "ModuleNotFoundError: No module named 'an_absent_library'"),
    ]:
        assert printed.count(f"FAILED {name}: {cause}") == 1, printed
    assert any("in test_hangs_with_the_gil" in log.read_text() for log in (tmp_path / "logs").glob("*.log"))


def test_a_failure_is_named_while_later_tests_still_run(tmp_path, monkeypatch):
    told = tmp_path / "told"
    source = f"import os, time\ndef test_a(): assert 0\ndef test_b():\n while not os.path.exists({str(told)!r}): pass"
    monkeypatch.setattr(pool, "print", lambda line, flush: told.write_text(line), raising=False)
    tests = pool.Pool(bare_pytest(tmp_path, monkeypatch, test_all=source), tmp_path / "logs", test_seconds=60)
    assert tests.run(1, 300) and tests.summary() == "1 failed, 1 passed"


def test_a_pytest_that_runs_no_test_fails_its_stage(tmp_path, monkeypatch, capsys):
    command = bare_pytest(tmp_path, monkeypatch)
    planned = [Stage("odd", 60, [*command, "--odd"], processes=1), Stage("empty", 60, command, processes=1)]
    assert not gpu_check.check(planned, tmp_path, "a GPU")
    printed = capsys.readouterr().out
    assert "status 4" in printed and "status 5" in printed and "Passed" not in printed


def test_a_stage_that_runs_out_of_time_says_what_is_left(tmp_path, monkeypatch, capsys):
    source = "import time\ndef test_a(): pass\ndef test_b(): time.sleep(600)\ndef test_c(): pass"
    tests = pool.Pool(bare_pytest(tmp_path, monkeypatch, test_all=source), tmp_path / "logs", test_seconds=600)
    monkeypatch.setattr(tests, "_is_late", lambda: tests.workers[0].running == "test_all.py::test_b")
    assert not tests.run(1, 300)
    assert tests.summary() == "1 passed, 2 not finished"
    assert "test_all.py::test_b was running" in capsys.readouterr().out
