"""The stand-in for CuPy: as late and as strict as CUDA allows, and with no name that CuPy lacks."""

import importlib.machinery
import inspect
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.emulator.machine import POISON

cupy = pytest.importorskip("cupy")
runtime = cupy.cuda.runtime

pytestmark = pytest.mark.usefixtures("emulator")


def pinned(size_bytes):
    return np.frombuffer(cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(size_bytes), 0), np.uint8)


def side_stream():
    return cupy.cuda.Stream(non_blocking=True)


def run_python(*arguments, **options):
    root = Path(__file__).parents[1]
    return subprocess.run([sys.executable, *arguments], cwd=root, capture_output=True, text=True, **options)


@pytest.mark.parametrize(("waits", "seen"), [(True, 7), (False, POISON)])
def test_a_reader_that_does_not_wait_for_the_writer_sees_poison(emulator, waits, seen):
    emulator.schedule = "late"
    data = cupy.empty(4, np.uint8)
    with side_stream() as writer:
        data.fill(7)
        ready = writer.record()
    if waits:
        cupy.cuda.get_current_stream().wait_event(ready)
    assert data.tolist() == [seen] * 4
    writer.synchronize()


@pytest.mark.parametrize(("waits", "seen"), [(True, 0), (False, 7)])
def test_a_writer_that_does_not_wait_for_the_reader_overtakes_it(emulator, waits, seen):
    emulator.schedule = "early"
    data = cupy.zeros(4, np.uint8)
    runtime.deviceSynchronize()
    copy = data.copy()
    released = cupy.cuda.get_current_stream().record()
    with side_stream() as writer:
        if waits:
            writer.wait_event(released)
        data.fill(7)
    assert copy.tolist() == [seen] * 4


def test_the_default_schedule_takes_both_orders():
    seen = set()
    for _ in range(40):
        data = cupy.empty((), np.uint8)
        with side_stream():
            data.fill(7)
        seen.add(int(data))
        runtime.deviceSynchronize()
    assert seen == {7, POISON}


def test_blocking_streams_are_ordered_with_the_null_stream(emulator):
    emulator.schedule = "late"
    data = cupy.zeros(1, np.int32)
    with cupy.cuda.Stream():
        data += 2
    assert data.tolist() == [2]


def test_an_upload_reads_pinned_memory_late_and_pageable_memory_at_once():
    for host, seen in [(pinned(4), 2), (np.empty(4, np.uint8), 1)]:
        data = cupy.empty(4, np.uint8)
        host[:] = 1
        data.set(host)
        host[:] = 2
        assert data.tolist() == [seen] * 4


def test_a_download_to_pinned_memory_lands_only_after_a_wait():
    host, data = pinned(4), cupy.zeros(4, np.uint8)
    runtime.memcpyAsync(host.ctypes.data, data.data.ptr, 4, runtime.memcpyDeviceToHost, 0)
    landed = cupy.cuda.get_current_stream().record()
    assert not landed.done
    assert host.tolist() == [POISON] * 4
    assert landed.done
    assert host.tolist() == [0] * 4


def test_freeing_pinned_memory_in_flight_is_caught():
    data = cupy.empty(4, np.uint8)
    data.set(pinned(4))
    with pytest.raises(runtime.CUDARuntimeError, match="pinned memory was freed"):
        data.get()


def test_dropping_a_pooled_array_that_another_stream_reads_is_caught(emulator):
    emulator.schedule = "late"
    data = cupy.zeros(4)
    with side_stream() as reader:
        copy = data.copy()
    del data
    cupy.cuda.get_current_stream().synchronize()
    with pytest.raises(runtime.CUDARuntimeError, match="device memory was freed"):
        copy.get(reader)


def test_host_and_device_memory_do_not_mix():
    data, host = cupy.zeros(4, np.uint8), np.zeros(8, np.uint8)
    for mistake in (np.asarray, memoryview, lambda data: data + host[:4]):
        with pytest.raises(TypeError):
            mistake(data)
    with pytest.raises(runtime.CUDARuntimeError, match="not in device memory"):
        runtime.memcpyAsync(host.ctypes.data, data.data.ptr, 4, runtime.memcpyHostToDevice, 0)
    with pytest.raises(runtime.CUDARuntimeError, match="run past their allocation"):
        runtime.memcpyAsync(data.data.ptr, host.ctypes.data, 5, runtime.memcpyHostToDevice, 0)


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: x[1, ::-1, 1:3],
        lambda x: x[1, 2, 3],
        lambda x: x[:0],
        lambda x: x[:0].copy(),
        lambda x: x[[1, 0]],
        lambda x: x[x > 20],
        lambda x: x.reshape(6, 4).T.reshape(-1),
        lambda x: x.transpose(2, 0, 1).copy().ravel(),
        lambda x: x.view(np.uint8),
        lambda x: (255 - x.astype(np.float32) / 2).sum(axis=1),
        lambda x: np.maximum(x, 5).mean(),
    ],
)
def test_arrays_agree_with_numpy(expression):
    host = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    np.testing.assert_array_equal(expression(cupy.asarray(host)).get(), expression(host), strict=True)


def test_arrays_are_joined_and_copied():
    row = cupy.array([1, 2])
    twin = cupy.array(row)
    row[0] = 9
    assert cupy.asnumpy(cupy.stack([row, twin])).tolist() == [[9, 2], [1, 2]]
    assert cupy.concatenate([row, twin]).tolist() == [9, 2, 1, 2]


def test_views_keep_their_class_and_their_memory(emulator):
    class Batch(cupy.ndarray):
        pass

    before = emulator.live_bytes()
    batch = Batch((4, 2), np.int32, cupy.cuda.MemoryPointer(cupy.cuda.Memory(100), 8))
    batch.fill(3)
    row = batch[1]
    assert (type(row), row.data.ptr) == (Batch, batch.data.ptr + 8)

    exported = np.from_dlpack(row)
    del batch, row
    assert (exported.tolist(), emulator.live_bytes()) == ([3, 3], before + 100)
    del exported
    assert emulator.live_bytes() == before


def test_each_thread_has_its_own_device_and_stream(emulator):
    emulator.device_count = 2
    with cupy.cuda.Device(1), side_stream() as stream, ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: (runtime.getDevice(), cupy.cuda.get_current_stream().ptr)).result() == (0, 0)
        assert (cupy.empty(1).device.id, cupy.cuda.get_current_stream()) == (1, stream)
    with pytest.raises(runtime.CUDARuntimeError, match="different devices"):
        stream.record()


def test_threads_share_the_emulator():
    def work(number):
        with side_stream():
            return [int((cupy.asarray(np.arange(10)) * number).sum()) for _ in range(20)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [[45 * number] * 20 for number in range(8)]


def test_counters(emulator):
    with emulator.counting() as counted:
        host, memory = pinned(100), cupy.cuda.Memory(100)
        runtime.memcpyAsync(memory.ptr, host.ctypes.data, 60, runtime.memcpyHostToDevice, 0)
        del memory
    assert counted == {
        "pinned_allocations": 1,
        "device_allocations": 1,
        "uploads": 1,
        "upload_bytes": 60,
        "frees": 1,
        "device_syncs": 1,
    }


def test_running_out_of_memory_is_not_sticky(emulator):
    emulator.total_bytes = emulator.live_bytes() + 100
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(101, np.uint8)
    with pytest.raises(runtime.CUDARuntimeError) as error:
        cupy.cuda.Memory(101)
    assert error.value.status == 2
    assert cupy.zeros(100, np.uint8).get().sum() == 0


def test_after_a_fault_waits_raise_and_polls_never_succeed(emulator):
    event = side_stream().record()
    emulator.inject_fault()
    assert [event.done, event.done, event.done] == [False] * 3
    with pytest.raises(runtime.CUDARuntimeError) as error:
        event.synchronize()
    assert error.value.status == 700


@pytest.mark.parametrize(("control", "status"), [("driver_version", 35), ("device_count", 100)])
def test_a_machine_without_a_gpu(emulator, control, status):
    setattr(emulator, control, 0)
    with pytest.raises(runtime.CUDARuntimeError) as error:
        runtime.getDeviceCount()
    assert error.value.status == status


def test_skipping_device_work_downloads_zeros_and_still_counts(emulator):
    emulator.skip_device_work = True
    assert (cupy.asarray([1, 2]) + 1).tolist() == [0, 0]
    assert emulator.counters["uploads"] == 1


def test_the_command_runs_a_script_with_its_arguments_and_exit_status(tmp_path):
    (tmp_path / "beside.py").write_text("STATUS = 3")
    (tmp_path / "script.py").write_text(
        "import sys, beside, cupy.cuda.runtime as runtime\n"
        "print(__name__, runtime.getDeviceCount(), *sys.argv[1:])\n"
        "sys.exit(beside.STATUS)\n"
    )
    result = run_python("-m", "tests.emulator", tmp_path / "script.py", "--flag", "x")
    assert (result.returncode, result.stdout) == (3, "__main__ 1 --flag x\n")


def test_the_command_runs_a_module():
    result = run_python("-m", "tests.emulator", "-m", "json.tool", "--compact", input="[1, 2]")
    assert (result.returncode, result.stdout) == (0, "[1,2]\n")


def offered_names():
    """Each public dotted name of the stand-in, with the parameters that it takes by keyword."""

    def parameters(value):
        found = inspect.signature(value).parameters.values() if inspect.isfunction(value) else ()
        return [each.name for each in found if each.name != "self" and "VAR" not in each.kind.name]

    def is_ours(value):
        home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
        return home.startswith("tests.emulator.standin")

    names = {}
    for path, module in sys.modules.copy().items():
        if path.split(".")[0] != "cupy" or "._" in path:
            continue
        is_package = hasattr(module, "__path__")
        source = inspect.getsource(module)
        for name, value in vars(module).items():
            # A plain module offers what it defines; its imports are its own business.
            defined = any(form in source for form in (f"def {name}(", f"class {name}")) or (
                isinstance(value, int) and not name.isupper()
            )
            if name.startswith("_") or not (is_package or defined or name.endswith(("Error", "Exception"))):
                continue
            if inspect.isclass(value) and is_ours(value):
                names[f"{path}.{name}"] = parameters(value.__init__)
                members = {key: member for key, member in vars(value).items() if not key.startswith("_")}
                names.update({f"{path}.{name}.{key}": parameters(member) for key, member in members.items()})
            elif name != "CUDARuntimeError" or path.endswith("runtime"):
                names[f"{path}.{name}"] = parameters(value)
    return names


CHECK_NAMES = """
import inspect, json, pkgutil, re, sys

def parameters(value):
    # Compiled functions keep their signature in the first line of the docstring.
    try:
        return str(inspect.signature(value))
    except (TypeError, ValueError):
        return value.__doc__.strip().split("\\n\\n")[0]

for name, keywords in json.load(sys.stdin).items():
    try:
        value = pkgutil.resolve_name(name)
    except AttributeError:
        print(name)
        continue
    for keyword in keywords:
        if not re.search(rf"\\b{keyword}\\b", parameters(value) + (value.__doc__ or "").strip().split("\\n")[0]):
            print(f"{name}({keyword}=)")
"""


def test_every_name_and_keyword_exists_in_the_real_cupy():
    if not importlib.machinery.PathFinder.find_spec("cupy"):
        pytest.skip("needs CuPy")
    names = offered_names()
    assert "non_blocking" in names["cupy.cuda.Stream"]
    invented = {"cupy.cuda.Lane": [], "cupy.cuda.runtime.memGetInfo": ["colour"]}

    result = run_python("-c", CHECK_NAMES, input=json.dumps(names | invented))

    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.split()) == ["cupy.cuda.Lane", "cupy.cuda.runtime.memGetInfo(colour=)"]
