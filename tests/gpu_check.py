"""Check a checkout on a real GPU, offline and in under 8 minutes: the suite, compute-sanitizer and a benchmark."""

import argparse
import contextlib
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PYTEST = [sys.executable, "-m", "pytest", "--real-gpu", "-q", "-rfEs", "--tb=short", "-p", "no:cacheprovider"]
# One run must tell as much as it can: go on past a module that does not import, and log where a hung test is.
PYTEST += ["--continue-on-collection-errors", "-o", "faulthandler_timeout=150"]
GRACE_SECONDS = 4  # for an interrupted stage to print what it has

PROBE_SECONDS = 30
PROBE = """
import cupy
runtime = cupy.cuda.runtime
runtime.getDeviceCount()
gpu = runtime.getDeviceProperties(0)
cupy.RawModule(code='extern "C" __global__ void probe() {}').get_function("probe")((1,), (1,), ())
runtime.deviceSynchronize()
name, driver = gpu["name"].decode(), runtime.driverGetVersion()
print(f"{name} (sm_{gpu['major']}{gpu['minor']}), driver for CUDA {driver // 1000}.{driver % 1000 // 10}, ", end="")
print(f"CuPy {cupy.__version__}")
"""


class Stage(NamedTuple):
    name: str
    limit_seconds: float
    command: list[str]
    missing: str = ""  # why it cannot run


class Result(NamedTuple):
    stage: str
    verdict: str  # "passed", "FAILED", "TIMED OUT" or "skipped"
    seconds: float
    output: str

    @property
    def last_line(self):
        return self.output.strip().rpartition("\n")[2].strip("= ")


def find_sanitizer():
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    toolkits += Path(sysconfig.get_path("platlib")).glob("nvidia/*")
    folders = [*os.get_exec_path(), *(f"{toolkit}/bin" for toolkit in toolkits if toolkit)]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def stages():
    # Each worker holds a CUDA context and compiles for itself, so more than 8 gain little.
    workers = ["-n", str(min(8, len(os.sched_getaffinity(0))))] if importlib.util.find_spec("xdist") else []
    yield Stage("suite", 240, [*PYTEST, *workers])

    sanitizer = find_sanitizer()
    missing = "" if sanitizer else "compute-sanitizer was not found; it comes with the CUDA toolkit"
    tests = [*PYTEST, "--separate-allocations", "-m", "gpu", "tests/test_emulator_backend.py"]
    for tool in ("memcheck", "racecheck"):
        options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no", "--launch-timeout", "0"]
        yield Stage(tool, 45, [sanitizer, *options, *tests], missing)

    yield Stage("benchmark", 90, [sys.executable, "-m", "bench", "--quick"])


def run(stage, logs):
    if stage.missing:
        return Result(stage.name, "skipped", 0, stage.missing)
    log, start = logs / f"{stage.name}.log", time.monotonic()
    environment = {**os.environ, "PYTHONUNBUFFERED": "1", "GPULOADER_DEVICE": "cuda"}
    with open(log, "w") as output:
        process = subprocess.Popen(
            stage.command, cwd=ROOT, env=environment, stdout=output, stderr=output, start_new_session=True
        )
    try:
        verdict = "FAILED" if process.wait(stage.limit_seconds) else "passed"
    except subprocess.TimeoutExpired:
        verdict = "TIMED OUT"
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # with the workers that it started
        process.wait()
    return Result(stage.name, verdict, time.monotonic() - start, log.read_text(errors="replace"))


def check(planned, logs, gpu):
    """Run the stages and print one summary. True unless a stage failed or ran out of time."""
    results = []
    for stage in planned:
        print(f"Running {stage.name}, for at most {stage.limit_seconds} s", flush=True)
        results.append(run(stage, logs))

    broken = [result for result in results if result.verdict.isupper()]
    for result in results:
        if result in broken or result.stage == "benchmark":
            lines = [line for line in result.output.splitlines() if not re.match(r"SKIPPED ", line)]
            print(f"\nThe end of {result.stage}.log:", *lines[-40:], sep="\n")
    print(f"\nGPU check on {gpu}")
    for result in results:
        print(f"  {result.stage:<10} {result.verdict:<9} {result.seconds:4.0f} s  {result.last_line[:100]}")
    skipped = ", ".join(result.stage for result in results if result.verdict == "skipped")
    print(f"{'FAILED' if broken else 'Passed'}{f', without {skipped}' if skipped else ''}. The logs are in {logs}")
    return not broken


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.gpu_check", description=__doc__)
    parser.add_argument("--logs", type=Path, help="the folder for each stage's output (default: a temporary one)")
    logs = parser.parse_args().logs or Path(tempfile.mkdtemp(prefix="gpu-check-"))
    logs.mkdir(parents=True, exist_ok=True)

    probe = run(Stage("probe", PROBE_SECONDS, [sys.executable, "-c", PROBE]), logs)
    if probe.verdict != "passed":
        sys.exit(
            f"No usable NVIDIA GPU: {probe.last_line or probe.verdict}\n"
            "This check needs a GPU, its driver, and the cuda13 or cuda12 extra. "
            "Without a GPU, `make test` runs the CUDA tests on the emulator."
        )
    sys.exit(0 if check(stages(), logs, probe.last_line) else 1)


if __name__ == "__main__":
    main()
