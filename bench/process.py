"""The parent's end of a worker.

A worker and its own workers are stopped between requests. They pay for imports once, and can neither take cores from
another contestant nor fill their queues while they wait.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
from pathlib import Path
from typing import Any

from bench import usage

ROOT = Path(__file__).resolve().parents[1]
_REPLY_SECONDS = 600


class Failure(Exception):
    def __init__(self, status: str, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Process:
    def __init__(self, python: str, log: Path, device: str = "cpu", environment: dict[str, str] | None = None) -> None:
        self._log, self._device = log, device
        self.device_bytes = 0
        log.parent.mkdir(parents=True, exist_ok=True)
        with open(log, "w") as errors:
            try:
                self._process = subprocess.Popen(
                    [python, "-m", "bench.worker"],
                    cwd=ROOT,
                    env=os.environ | (environment or {}),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    bufsize=0,
                    process_group=0,
                )
            except OSError as error:
                raise Failure("cannot run", f"{python}: {error.strerror}") from error

    def ask(self, do: str, **arguments: Any) -> dict[str, Any]:
        free_bytes = self._free_device_bytes()
        self._signal(signal.SIGCONT)
        line = self._exchange(json.dumps({"do": do, **arguments}))
        self._signal(signal.SIGSTOP)
        # Containers hide which process holds what, but only this one was running.
        self.device_bytes += free_bytes - self._free_device_bytes()
        reply = json.loads(line)
        if "status" in reply:
            raise Failure(reply["status"], reply["reason"])
        return reply

    def host_bytes(self) -> int:
        return usage.peak_bytes(self._process.pid)

    def close(self) -> None:
        """Let it clean up its shared memory, but do not wait long for that."""
        assert self._process.stdin and self._process.stdout
        if self._process.stdout.closed:
            return
        self._signal(signal.SIGCONT)
        self._process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self._signal(signal.SIGKILL)
        self._process.wait()
        self._process.stdout.close()

    def _exchange(self, request: str) -> bytes:
        assert self._process.stdin and self._process.stdout
        if self._process.poll() is None:
            self._process.stdin.write(request.encode() + b"\n")
        # Its workers inherit the pipe, so a crash need not close it.
        for _ in range(_REPLY_SECONDS):
            if select.select([self._process.stdout], [], [], 1)[0] and (line := self._process.stdout.readline()):
                return line
            with contextlib.suppress(subprocess.TimeoutExpired):
                code = self._process.wait(0.01)
                raise Failure("failed", f"its process ended with status {code}; see logs/{self._log.name}")
        raise Failure("failed", f"no answer in {_REPLY_SECONDS} s; see logs/{self._log.name}")

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def _free_device_bytes(self) -> int:
        if self._device == "cpu":
            return 0
        import cupy

        return cupy.cuda.runtime.memGetInfo()[0]
