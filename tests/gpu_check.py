"""Check a checkout on a real GPU, offline and in under 9 minutes: the suite, a benchmark and compute-sanitizer."""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.pool import Pool, end_groups, start_group

PYTEST = [sys.executable, "-m", "pytest", "--real-gpu", "-q", "-rfEs", "--tb=short", "-p", "no:cacheprovider"]
SANITIZED_TESTS = [
    "tests/test_emulator_backend.py",
    "tests/backends/test_cuda_jpeg.py::test_a_long_search_and_a_leap_in_small_files",
]
TEST_SECONDS = 100  # the first tests wait for Numba and NVRTC
LISTED_FAILURES = 20  # in the summary, for each stage; all were named as they happened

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
    limit_seconds: float  # it also gets what earlier stages left unused
    command: list[str]
    missing: str = ""  # why it cannot run
    processes: int = 0  # that share the tests of a pytest command; 0 runs the command as it is


class Result(NamedTuple):
    stage: str
    verdict: str  # "passed", "FAILED", "TIMED OUT" or "skipped"
    seconds: float
    output: str
    failures: tuple[str, ...] = ()

    @property
    def last_line(self):
        return self.output.strip().rpartition("\n")[2].strip("= ")


def find_sanitizer():
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    toolkits += Path(sysconfig.get_path("platlib")).glob("nvidia/*")
    folders = [*os.get_exec_path(), *(f"{toolkit}/bin" for toolkit in toolkits if toolkit)]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def stages(logs):
    """What only a GPU can tell comes first."""
    cores = len(os.sched_getaffinity(0))
    # Each process holds a CUDA context and compiles for itself, so more than 8 gain little.
    yield Stage("cuda", 170, [*PYTEST, "-m", "gpu"], processes=min(8, cores))
    yield Stage("benchmark", 100, [sys.executable, "-m", "bench", "--quick", "--out", str(logs / "bench")])

    sanitizer = find_sanitizer()
    missing = "" if sanitizer else "compute-sanitizer was not found; it comes with the CUDA toolkit"
    tests = [*PYTEST, "--separate-allocations", "-m", "gpu", *SANITIZED_TESTS]
    for tool in ("memcheck", "racecheck"):
        options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no", "--launch-timeout", "0"]
        yield Stage(tool, 45, [sanitizer, *options, *tests], missing)

    yield Stage("host", 120, [*PYTEST, "-m", "not gpu"], processes=min(16, cores))


def run(stage, logs):
    if stage.missing:
        return Result(stage.name, "skipped", 0, stage.missing)
    start = time.monotonic()
    if stage.processes:
        tests = Pool(stage.command, logs / stage.name, TEST_SECONDS)
        finished = tests.run(stage.processes, stage.limit_seconds)
        verdict = "TIMED OUT" if not finished else "FAILED" if tests.failures else "passed"
        return Result(stage.name, verdict, time.monotonic() - start, tests.summary(), tuple(tests.failures.values()))
    log = logs / f"{stage.name}.log"
    process = start_group(stage.command, log, GPULOADER_DEVICE="cuda")
    try:
        verdict = "FAILED" if process.wait(stage.limit_seconds) else "passed"
    except subprocess.TimeoutExpired:
        verdict = "TIMED OUT"
    finally:
        end_groups([process])
    return Result(stage.name, verdict, time.monotonic() - start, log.read_text(errors="replace"))


def check(planned, logs, gpu):
    """Run the stages and print one summary. True unless a stage failed or ran out of time."""
    results, unused_seconds = [], 0
    for stage in planned:
        stage = stage._replace(limit_seconds=stage.limit_seconds + unused_seconds)
        print(f"Running {stage.name}, for at most {stage.limit_seconds:.0f} s", flush=True)
        results.append(result := run(stage, logs))
        unused_seconds = max(stage.limit_seconds - result.seconds, 0)
        if stage.name == "benchmark" or (result.verdict.isupper() and not stage.processes):
            lines = [line for line in result.output.splitlines() if not line.startswith("SKIPPED ")]
            print(f"The end of {stage.name}.log:", *lines[-80:], "", sep="\n", flush=True)

    print(f"\nGPU check on {gpu}")
    for result in results:
        print(f"  {result.stage:<10} {result.verdict:<9} {result.seconds:4.0f} s  {result.last_line[:100]}")
        for failure in result.failures[:LISTED_FAILURES]:
            print(f"      {failure}")
    broken = any(result.verdict.isupper() for result in results)
    skipped = ", ".join(result.stage for result in results if result.verdict == "skipped")
    print(f"{'FAILED' if broken else 'Passed'}{f', without {skipped}' if skipped else ''}. The logs are in {logs}")
    return not broken


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.gpu_check", description=__doc__)
    parser.add_argument("--logs", type=Path, help="the folder for each stage's output (default: a temporary one)")
    logs = (parser.parse_args().logs or Path(tempfile.mkdtemp(prefix="gpu-check-"))).resolve()
    logs.mkdir(parents=True, exist_ok=True)

    probe = run(Stage("probe", PROBE_SECONDS, [sys.executable, "-c", PROBE]), logs)
    if probe.verdict != "passed":
        sys.exit(
            f"No usable NVIDIA GPU: {probe.last_line or probe.verdict}\n"
            "This check needs a GPU, its driver, and the cuda13 or cuda12 extra. "
            "Without a GPU, `make test` runs the CUDA tests on the emulator."
        )
    sys.exit(0 if check(stages(logs), logs, probe.last_line) else 1)


if __name__ == "__main__":
    main()
