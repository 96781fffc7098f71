"""Which device is chosen, and what is said when a GPU is missing or broken."""

import sys
import warnings
from types import SimpleNamespace

import pytest

from gpuloader.backends import check_usable, devices, open_backend, resolve_device
from gpuloader.core.settings import settings


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Set up a pretend machine, with no device configured."""
    monkeypatch.setattr(settings, "device", None)
    monkeypatch.setattr(devices, "DRIVER_FILES", (tmp_path / "nvidiactl",))
    monkeypatch.delenv("GPULOADER_DEVICE", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "jax", None)
    devices._warn_of_missing_cupy.cache_clear()

    def build(driver=True, cupy=True, gpus=4, status=0, version=13000, current=1):
        def count():
            if status:
                raise CUDARuntimeError(status)
            return gpus

        runtime = SimpleNamespace(
            getDeviceCount=count,
            getDevice=lambda: current,
            driverGetVersion=lambda: version,
            CUDARuntimeError=CUDARuntimeError,
        )
        module = SimpleNamespace(cuda=SimpleNamespace(runtime=runtime))
        monkeypatch.setitem(sys.modules, "cupy", module if cupy else None)
        if driver:
            (tmp_path / "nvidiactl").touch()

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield build


def test_the_argument_beats_the_setting_which_beats_the_environment(machine, monkeypatch):
    machine()
    assert resolve_device() == "cuda:1"
    monkeypatch.setenv("GPULOADER_DEVICE", "cuda:2")
    assert resolve_device() == "cuda:2"
    monkeypatch.setattr(settings, "device", "cpu")
    assert resolve_device() == "cpu"
    assert resolve_device("cuda:3") == "cuda:3"


@pytest.mark.parametrize(
    "options",
    [{"driver": False, "cupy": False}, {"driver": False, "status": 35, "version": 0}, {"status": 100}],
    ids=["nothing", "cupy without a driver", "no visible device"],
)
def test_without_a_gpu_auto_is_quiet_and_cuda_is_an_error(machine, options):
    machine(**options)
    assert resolve_device() == "cpu"
    with pytest.raises(RuntimeError, match="no NVIDIA GPU is visible"):
        resolve_device("cuda")


def test_a_gpu_without_cupy_warns_once_with_the_command(machine):
    machine(cupy=False)
    with pytest.warns(UserWarning, match=r'pip install "\.\[cuda13\]"'):
        assert resolve_device() == "cpu"
    assert resolve_device() == "cpu"
    with pytest.raises(RuntimeError, match="needs CuPy"):
        resolve_device("cuda")


def test_cupy_is_imported_only_where_there_is_a_driver(machine, monkeypatch, tmp_path):
    machine(driver=False)
    (tmp_path / "cupy.py").write_text("raise ImportError('libcudart is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy")
    assert resolve_device() == "cpu"
    (tmp_path / "nvidiactl").touch()
    with pytest.raises(RuntimeError, match="does not load: libcudart is missing"):
        resolve_device()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert resolve_device() == "cpu"


@pytest.mark.parametrize(
    ("status", "version", "advice"), [(35, 12040, "too old.*12.4"), (35, 0, "libcuda.so.1"), (999, 13000, "nvidia-smi")]
)
def test_a_broken_gpu_is_an_error_even_for_auto(machine, status, version, advice):
    machine(status=status, version=version)
    with pytest.raises(RuntimeError, match=advice):
        resolve_device()
    assert resolve_device("cpu") == "cpu"


def test_a_rank_that_has_chosen_no_gpu_takes_its_own(machine, monkeypatch):
    machine(current=0)
    monkeypatch.setenv("LOCAL_RANK", "3")
    assert resolve_device("auto") == resolve_device("cuda") == "cuda:3"
    monkeypatch.setenv("LOCAL_RANK", "4")
    for device in ["auto", "cuda:4"]:
        with pytest.raises(RuntimeError, match="numbered 0 to 3"):
            resolve_device(device)
    assert check_usable("auto") == 4  # the program may yet choose one
    machine(gpus=1, current=0)
    assert resolve_device("auto") == "cuda:0"


@pytest.mark.parametrize(
    ("rank", "current", "tensors", "expected"),
    [
        pytest.param("0", 2, {2: 9}, 2, id="Lightning with devices 2 and 3"),
        pytest.param("1", 0, {0: 9}, 0, id="Lightning with devices 1 and 0"),
        pytest.param("5", 1, {}, 1, id="more ranks than GPUs"),
        pytest.param("1", 0, {0: 9, 1: 5}, 1, id="a checkpoint loaded onto GPU 0"),
        pytest.param("1", 0, {0: 1, 3: 9}, 3, id="a model moved without set_device"),
        pytest.param("1", 0, {}, 1, id="nothing chosen"),
        pytest.param("", 0, {0: 1, 3: 9}, 0, id="no rank"),
    ],
)
def test_the_gpu_that_torch_works_on_beats_the_local_rank(machine, monkeypatch, rank, current, tensors, expected):
    machine(current=0)
    monkeypatch.setenv("LOCAL_RANK", rank)
    cuda = SimpleNamespace(
        is_initialized=lambda: True, current_device=lambda: current, memory_allocated=lambda gpu: tensors.get(gpu, 0)
    )
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    assert resolve_device() == f"cuda:{expected}"


def test_so_do_the_gpus_of_cupy_and_of_a_jax_process(machine, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=SimpleNamespace(is_initialized=lambda: False)))
    machine(current=2)
    assert resolve_device() == "cuda:2"
    machine(current=0)
    jax = SimpleNamespace(
        distributed=SimpleNamespace(is_initialized=lambda: True),
        local_devices=lambda: [SimpleNamespace(platform="gpu", local_hardware_id=3)],
    )
    monkeypatch.setitem(sys.modules, "jax", jax)
    assert resolve_device() == "cuda:3"


def test_bad_arguments_are_named(machine, monkeypatch):
    for device in ["gpu", "cuda:", "cuda:-1", "cpu:0", ""]:
        with pytest.raises(ValueError, match="device must be"):
            open_backend(device)
    for options in [{"decoder": "nvjpeg"}, {"decoder": "kernels"}, {"memory_limit": 0}]:
        with pytest.raises(ValueError, match=next(iter(options))):
            open_backend("cpu", **options)
    monkeypatch.setenv("GPULOADER_DEVICE", "gpu")
    with pytest.raises(ValueError, match="GPULOADER_DEVICE"):
        open_backend()
