"""One suite, three targets: the CPU, emulated CUDA, and with --real-gpu a real GPU.

See docs/contributing/testing.md.
"""

import contextlib
import os
import signal
import tempfile
import zlib
from pathlib import Path

import pytest

from gpuloader.core.settings import Settings, settings
from tests.emulator import install, machine, separate_allocations

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_addoption(parser):
    parser.addoption("--real-gpu", action="store_true", help="run the CUDA tests on a GPU, not on the emulator")
    parser.addoption("--emulator-seed", type=int, default=0, help="try other orders of threads, blocks and streams")
    parser.addoption(
        "--separate-allocations", action="store_true", help="take the arenas apart, so that overruns hit a boundary"
    )


def pytest_configure(config):
    if not config.getoption("--real-gpu"):
        install()
    # A shell's background job ignores Ctrl-C, and so would the scripts that tests start and interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # JAX would take three quarters of the GPU, which the other workers share.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    cache = tempfile.TemporaryDirectory(prefix="gpuloader-tests-")
    config.add_cleanup(cache.cleanup)
    os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(__file__).with_name("__pycache__")))  # outlasts the run
    os.environ["XDG_CACHE_HOME"] = cache.name
    for name in ("GPULOADER_DEVICE", "GPULOADER_CACHE_DIR"):
        os.environ.pop(name, None)
    config.pluginmanager.register(EveryTest())
    config.addinivalue_line("markers", "gpu: runs on CUDA, emulated or real; set by the fixtures")


def pytest_make_parametrize_id(val, argname):
    """Every worker must collect the same ids, and a file's bytes may hold the time, as gzip's do."""
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        fixtures = getattr(item, "fixturenames", ())
        if "cuda" in fixtures or (hasattr(item, "callspec") and item.callspec.params.get("backend") == "cuda"):
            item.add_marker("gpu")


class EveryTest:
    """A plugin, so that it also reaches the doctests outside this folder."""

    def pytest_ignore_collect(self, collection_path):
        """Looking for doctests imports a module, and one missing optional library would then stop the whole run."""
        is_plain_module = collection_path.suffix == ".py" and not collection_path.name.startswith("test_")
        return True if is_plain_module and b">>>" not in collection_path.read_bytes() else None

    @pytest.fixture(autouse=True)
    def _fresh_state(self, request):
        vars(settings).update(vars(Settings(device="cpu")))
        machine.reset(zlib.crc32(request.node.nodeid.encode(), request.config.getoption("--emulator-seed")))
        with separate_allocations() if request.config.getoption("--separate-allocations") else contextlib.nullcontext():
            yield
        vars(settings).update(vars(Settings(device="cpu")))
        if fault := machine.reset():
            pytest.fail(f"A CUDA fault went unnoticed: {fault[1]}")


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    settings.device = request.param
    return request.param


@pytest.fixture
def cuda():
    settings.device = "cuda"
    return "cuda"


@pytest.fixture
def emulator(request, cuda):
    """The emulator's controls and counters."""
    if request.config.getoption("--real-gpu"):
        pytest.skip("needs the emulator")
    return machine


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip(f"needs the data in {SHARED}")
    return SHARED
