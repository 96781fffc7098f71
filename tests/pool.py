"""Runs pytest in several processes, so that a test that hangs, crashes or spoils its CUDA context costs only itself.

It needs no plugin. Each process takes the next test that none has claimed and writes what happens to a journal, with
the hooks at the end of this file. The parent reads the journals, and replaces a process that is lost.
"""

import contextlib
import faulthandler
import hashlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
GRACE_SECONDS = 4  # for an interrupted process to print what it has, and to end the jobs that it started


def start_group(command, log, **environment):
    environment = os.environ | {"PYTHONUNBUFFERED": "1"} | environment
    with open(log, "w") as output:
        return subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=output, stderr=output, start_new_session=True
        )


def end_groups(processes):
    """Interrupt the processes and all that they started, then kill what is left."""
    for number, end in ((signal.SIGINT, time.monotonic() + GRACE_SECONDS), (signal.SIGKILL, None)):
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, number)
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(end and max(end - time.monotonic(), 0))


def _claim_file(folder, test):
    return folder / "claims" / hashlib.sha256(test.encode()).hexdigest()


class Worker:
    """The parent's view of one process."""

    def __init__(self, command, log):
        self.log, self._journal, self._read = log, log.with_suffix(".journal"), 0
        self._journal.touch()
        options = ["-p", __name__, f"--journal={self._journal}", "--continue-on-collection-errors"]
        self.process = start_group([*command, *options], log)
        self.claimed, self.running, self.since = set(), None, None

    def events(self):
        with open(self._journal, "rb") as journal:
            journal.seek(self._read)
            lines = [line for line in journal if line.endswith(b"\n")]
        self._read += sum(map(len, lines))
        return map(json.loads, lines)


class Pool:
    """Runs the tests of a pytest command, and prints each failure as it happens. `folder` is emptied for the logs."""

    def __init__(self, command, folder, test_seconds):
        self._command, self._folder, self._test_seconds = command, folder, test_seconds
        self._numbers, self._collected, self._outcomes = itertools.count(1), set(), {}
        self.workers, self.failures = [], {}

    def run(self, processes, seconds):
        """False if the time ran out."""
        self._end = time.monotonic() + seconds
        shutil.rmtree(self._folder, ignore_errors=True)
        (self._folder / "claims").mkdir(parents=True)
        try:
            for _ in range(processes):
                self._start()
            while self.workers and not self._is_late():
                time.sleep(0.05)
                for worker in list(self.workers):
                    self._watch(worker)
            for worker in self.workers:
                if worker.running:
                    print(f"Out of time while {worker.running} was running", flush=True)
            return not self.workers
        finally:
            end_groups([worker.process for worker in self.workers])

    def summary(self):
        counts = sorted(Counter(self._outcomes.values()).items())
        counts.append(("not finished", len(self._collected - self._outcomes.keys())))
        return ", ".join(f"{count} {outcome}" for outcome, count in counts if count)

    def _is_late(self):
        return time.monotonic() > self._end

    def _start(self):
        self.workers.append(Worker(self._command, self._folder / f"{next(self._numbers)}.log"))

    def _read(self, worker):
        for event, test, detail in worker.events():
            self._note(worker, event, test, detail)

    def _watch(self, worker):
        self._read(worker)
        hangs = worker.since and time.monotonic() - worker.since > self._test_seconds
        if hangs:
            worker.process.send_signal(signal.SIGUSR2)  # it logs every thread's traceback, and dies
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.process.wait(GRACE_SECONDS)
        elif worker.process.poll() is None:
            return

        end_groups([worker.process])
        self._read(worker)
        self.workers.remove(worker)
        status = worker.process.returncode
        cause = f"still running after {self._test_seconds} s" if hangs else f"its process ended with status {status}"
        if worker.running or status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            self._note(worker, "failed", worker.running or "pytest", cause)
        for test in worker.claimed:
            _claim_file(self._folder, test).unlink()
        if worker.claimed:
            self._start()

    def _note(self, worker, event, test, detail):
        if event in ("started", "ended"):
            worker.since = time.monotonic()
        if event == "collected":
            self._collected.update(detail)
        elif event == "claimed":
            worker.claimed.add(test)
        elif event == "started":
            worker.claimed.remove(test)
            worker.running = test
        elif event == "ended":
            worker.running = None
            self._outcomes.setdefault(test, "passed")
        elif test not in self.failures:
            self._outcomes[test] = event
            if event == "failed":
                self.failures[test] = f"{test}: {detail[:200]} ({self._folder.name}/{worker.log.name})"
                print(f"FAILED {self.failures[test]}", flush=True)


# In the pytest processes


def pytest_addoption(parser):
    parser.addoption("--journal", type=Path)


def pytest_configure(config):
    config.pluginmanager.register(Journal(config.getoption("--journal")))


class Journal:
    def __init__(self, path):
        self._path = path
        self._log = open(os.dup(sys.stderr.fileno()), "w", buffering=1)  # noqa: SIM115  (pytest captures stderr later)
        faulthandler.register(signal.SIGUSR2, self._log, chain=True)

    def _write(self, event, test=None, detail=None):
        with open(self._path, "a") as journal:
            journal.write(json.dumps([event, test, detail]) + "\n")

    def _claimed(self, items):
        for item in items:
            try:
                _claim_file(self._path.parent, item.nodeid).touch(exist_ok=False)
            except FileExistsError:
                continue
            self._write("claimed", item.nodeid)
            yield item

    def pytest_runtestloop(self, session):
        self._write("collected", detail=[item.nodeid for item in session.items])
        # pytest needs the next test, to know which fixtures to keep.
        for item, following in itertools.pairwise(itertools.chain(self._claimed(session.items), [None])):
            self._write("started", item.nodeid)
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            fault = item.get_closest_marker("gpu") and _cuda_fault()
            if fault:
                self._write("failed", item.nodeid, f"left a CUDA fault: {fault}")
            self._write("ended", item.nodeid)
            if fault:
                break  # every later CUDA call in this process would fail
        return True

    def pytest_runtest_logreport(self, report):
        if report.failed:
            # At once, since this process may not live to print its summary.
            print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", file=self._log)
            lines = report.longreprtext.splitlines()
            cause = next((line[1:].strip() for line in lines if line.startswith("E ")), lines[-1] if lines else "")
            self._write("failed", report.nodeid, cause)
        elif report.skipped:
            self._write("skipped", report.nodeid)

    def pytest_collectreport(self, report):
        if report.failed:
            self.pytest_runtest_logreport(report)


def _cuda_fault():
    try:
        if cupy := sys.modules.get("cupy"):
            cupy.cuda.runtime.deviceSynchronize()
    except RuntimeError as error:
        return error
    return None
