"""Worker processes for users' code.

A worker is a new interpreter that gets its function by cloudpickle. Unlike a fork it inherits no CUDA context or
held lock; unlike `multiprocessing`'s spawn it does not run the user's script again, and takes lambdas.
"""

import hashlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np

from gpuloader.core.errors import UsageError
from gpuloader.core.settings import settings
from gpuloader.ops.functions import seed_global_generators
from gpuloader.pipeline.workers.user_code import Arguments, Results, RowCall

# Ctrl-C is the parent's to handle, and the parent's module path is needed before the first import.
_START = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[3:]; "
    "from gpuloader.pipeline.workers.processes import serve; serve(int(sys.argv[1]), int(sys.argv[2]))"
)
_THREADS_ADVICE = "pass python_multiprocessing=False to use threads (thread_pool=True in Gluon's DataLoader)."


class WorkerTraceback(Exception):
    """Shows where in a worker process an exception was raised."""


@dataclass(frozen=True)
class Program:
    name: str
    data: bytes
    digest: bytes


def pickled(call: RowCall) -> Program:
    try:
        data = cloudpickle.dumps((call, vars(settings)))
    except Exception as error:
        raise UsageError(
            f"{call.name} cannot be sent to a worker process: {error}. Open files and connections on first use rather "
            f"than in __init__. Or {_THREADS_ADVICE}"
        ) from error
    return Program(call.name, data, hashlib.sha1(data, usedforsecurity=False).digest())


class WorkerProcess:
    """Used by one thread at a time, but closed by any. One that died is replaced on its next call."""

    def __init__(self) -> None:
        self._closed = False
        self._start()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), str(os.getpid()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={"OMP_NUM_THREADS": "1", **os.environ},
            )
        self._connection = Connection(ours.detach())
        self._loaded: bytes | None = None

    def call(self, program: Program, arguments: Arguments, keys: np.ndarray) -> Results:
        if self._process.returncode is not None and not self._closed:
            self._start()
        request = cloudpickle.dumps((None if self._loaded == program.digest else program.data, arguments, keys))
        try:
            self._connection.send_bytes(request)
            reply = self._connection.recv_bytes()
        except (EOFError, OSError):
            raise self._death(program.name) from None
        columns, errors = pickle.loads(reply)
        if columns is None:
            raise _restored(*errors)
        self._loaded = program.digest
        return Results(columns, {row: _restored(*packed) for row, packed in errors.items()})

    def _death(self, name: str) -> RuntimeError:
        code = self._process.wait()
        cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
        return RuntimeError(
            f"A worker process running {name} {cause}. SIGKILL usually means that memory ran out: lower "
            "num_parallel_workers. To see a crash, run with num_parallel_workers=1."
        )

    def close(self) -> None:
        self._closed = True
        self._process.kill()
        self._process.wait()


def _packed(error: BaseException) -> tuple[bytes, str]:
    """Without calling its constructor again, which many exceptions do not survive."""
    trace = "".join(traceback.format_exception(error))
    for parts in (error, (type(error), error.args, vars(error)), (type(error), (str(error),), {})):
        try:
            data = cloudpickle.dumps(parts)
            if isinstance(parts, tuple) or str(pickle.loads(data)) == str(error):
                return data, trace
        except Exception:
            continue
    return pickle.dumps(RuntimeError(repr(error))), trace


def _restored(data: bytes, trace: str) -> BaseException:
    error = pickle.loads(data)
    if isinstance(error, tuple):
        kind, args, attributes = error
        error = kind.__new__(kind)
        error.args = args
        vars(error).update(attributes)
    error.__cause__ = WorkerTraceback(f"\n{trace}")
    return error


def _seeding(call: RowCall, keys: np.ndarray) -> RowCall:
    """Seeds before each row, so that a function's draws depend on no worker count and resume exactly."""
    remaining = iter(keys.tolist())

    def seeded(*arguments: Any) -> Any:
        seed_global_generators(next(remaining))
        return call.function(*arguments)

    return replace(call, function=seeded)


def _load(program: bytes) -> RowCall:
    try:
        call, parent_settings = pickle.loads(program)
    except Exception as error:
        raise UsageError(f"A worker process cannot load its function ({error!r}): {_THREADS_ADVICE}") from error
    vars(settings).update(parent_settings, device="cpu", threads=1)
    return call


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def serve(descriptor: int, parent: int) -> None:
    """A worker's main loop."""
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    connection, never = Connection(descriptor), SimpleNamespace(stopped=False)
    while True:
        try:
            program, arguments, keys = pickle.loads(connection.recv_bytes())
        except (EOFError, OSError):
            return
        try:
            if program is not None:
                call, program = _load(program), None
            results = _seeding(call, keys)(arguments, keys, never)
            reply = cloudpickle.dumps((results.columns, {row: _packed(error) for row, error in results.errors.items()}))
        except Exception as error:
            reply = pickle.dumps((None, _packed(error)))
        sys.stdout.flush()  # workers end by a signal, which would lose what the function printed
        connection.send_bytes(reply)
