"""Where machine code is kept, who may supply it, and what a first run compiles."""

import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite import binding

from gpuloader.cli import photos
from gpuloader.native import store

ROOT = Path(__file__).parents[1]
# Gives `result`, and the functions that were compiled and not loaded.
WATCHED = """
import atexit, json
import gpuloader as ds
from gpuloader.native import store

compiled, write = [], store.write
store.write = lambda name, content: compiled.append(name) or write(name, content)
atexit.register(lambda: print(json.dumps([result, compiled])))
"""
SHUFFLE = "result = [int(row) for (row,) in ds.NumpySlicesDataset(list(range(40)), shuffle=True)]"


def start(program, package=ROOT, **variables):
    own = {"GPULOADER_DEVICE": "cpu", "PYTHONPATH": package, "PYTHONDONTWRITEBYTECODE": 1} | variables
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {name: str(value) for name, value in own.items()}
    command = [sys.executable, "-P", "-c", WATCHED + program]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    """The result, what was compiled, and what was said."""
    output, said = process.communicate()
    assert process.returncode == 0, said
    return *json.loads(output.splitlines()[-1]), said


def run(*arguments, **variables):
    return finish(start(*arguments, **variables))


def code_files(place):
    return [path for path in place.glob("gpuloader-code-*/*/*") if path.suffix != ".lock"]


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """Three ranks that start together with nothing compiled."""
    place = tmp_path_factory.mktemp("code")
    return place, [finish(rank) for rank in [start(SHUFFLE, NUMBA_CACHE_DIR=place) for _ in range(3)]]


@pytest.fixture
def warm(first_run, tmp_path):
    """A place with that code in it, and the order that it gives."""
    return shutil.copytree(first_run[0], tmp_path / "warm"), first_run[1][0][0]


def test_ranks_that_start_together_compile_each_function_once(first_run):
    place, ranks = first_run
    assert sorted(name for _, compiled, _ in ranks for name in compiled) == sorted(f.name for f in code_files(place))
    assert sorted(ranks[0][0]) == list(range(40)) and ranks[0][0] == ranks[1][0] == ranks[2][0]


def test_the_code_is_private(first_run):
    assert code_files(first_run[0]) and not any(path.stat().st_mode & 0o077 for path in first_run[0].rglob("*"))


def test_a_later_run_compiles_nothing_and_says_nothing(warm):
    assert run(SHUFFLE, NUMBA_CACHE_DIR=warm[0]) == (warm[1], [], "")


def test_a_later_run_leaves_the_compilers_tables_unloaded(warm, tmp_path):
    program = f"{SHUFFLE}; import sys; result = 'numba.np.arraymath' in sys.modules"
    assert [run(program, NUMBA_CACHE_DIR=place)[0] for place in (tmp_path / "empty", warm[0])] == [True, False]


def test_a_long_wait_is_explained_once(tmp_path):
    hurried = "from gpuloader.native import notice; notice._QUIET_SECONDS = 0\n"
    assert run(hurried + SHUFFLE, NUMBA_CACHE_DIR=tmp_path)[2].count("gpuloader: compiling") == 1


def test_an_edit_to_a_function_reaches_its_callers_in_other_files(warm, tmp_path):
    package = shutil.copytree(ROOT / "gpuloader", tmp_path / "gpuloader", ignore=shutil.ignore_patterns("__pycache__"))
    assert run(SHUFFLE, tmp_path, NUMBA_CACHE_DIR=warm[0])[:2] == (warm[1], [])
    generator = package / "core/random.py"
    generator.write_text(generator.read_text().replace("0x9E3779B97F4A7C15", "0xD1B54A32D192ED03"))
    upgraded, fresh = (run(SHUFFLE, tmp_path, NUMBA_CACHE_DIR=place)[0] for place in (warm[0], tmp_path / "fresh"))
    assert upgraded == fresh != warm[1]
    assert not list(package.rglob("__pycache__"))


def test_a_file_that_a_crash_cut_short_is_made_again(warm):
    files = code_files(warm[0])
    for file in files:
        os.truncate(file, file.stat().st_size // 2)
    order, compiled, _ = run(SHUFFLE, NUMBA_CACHE_DIR=warm[0])
    assert (order, sorted(compiled)) == (warm[1], sorted(file.name for file in files))


def test_checked_builds_are_kept_apart(warm):
    assert len(run(SHUFFLE, NUMBA_CACHE_DIR=warm[0], NUMBA_BOUNDSCHECK=1)[1]) == len(code_files(warm[0])) / 2


@pytest.fixture
def places(monkeypatch, tmp_path):
    """The chosen, the user's and the temporary folder, as this process now finds them."""
    chosen, home, temporary = (tmp_path / name for name in ("chosen", "home", "temporary"))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(chosen))
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    monkeypatch.setattr(store.tempfile, "gettempdir", lambda: str(temporary))
    monkeypatch.setattr(store, "_folders", store._folders.__wrapped__)
    monkeypatch.setattr(store, "_version", lambda: store._VERSION)
    return chosen, home, temporary


def test_each_place_that_cannot_be_written_gives_way_to_the_next(places):
    for place in places:
        store.write("code", b"1")
        assert [file.name for file in code_files(place)] == ["code"] and store.read("code") == b"1"
        shutil.rmtree(place)
        place.touch()
    store.write("code", b"1")
    with store.reserved("code", pytest.fail):
        assert store.read("code") is None


@pytest.mark.parametrize("flaw", ["open to others", "a link", "another user's"])
def test_code_that_someone_else_could_have_written_is_not_loaded(places, monkeypatch, flaw):
    store.write("code", b"1")
    [folder] = places[0].iterdir()
    if flaw == "open to others":
        folder.chmod(0o777)
    elif flaw == "a link":
        folder.symlink_to(folder.rename(places[0] / "elsewhere"))
    else:
        user = os.geteuid() + 1
        folder.rename(places[0] / f"gpuloader-code-{user}")
        monkeypatch.setattr(os, "geteuid", lambda: user)
    assert store.read("code") is None


def test_what_root_compiled_into_an_image_serves_every_user(places, monkeypatch):
    if os.geteuid():
        pytest.skip("needs root")
    store.write("code", b"1")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert store.read("code") == b"1"


def test_only_the_versions_used_last_are_kept(places, monkeypatch):
    for time, version in enumerate("abcdefghaij"):
        monkeypatch.setattr(store, "_VERSION", version)
        os.utime(store.writable_folder(), (time, time))
    assert "".join(sorted(folder.name for folder in places[0].glob("*/*"))) == "adefghij"


def test_the_users_own_functions_are_cached_where_numba_puts_them(warm, tmp_path):
    (tmp_path / "own.py").write_text("import numba\n@numba.njit(cache=True)\ndef one():\n    return 1\n")
    program = f"{SHUFFLE}\nimport own; own.one()"
    assert run(program, f"{ROOT}:{tmp_path}", XDG_CACHE_HOME=warm[0])[1] == []
    assert list(tmp_path.glob("__pycache__/own.one-*.nbi"))


RESIZE = """
import numpy as np
from gpuloader.cli.recipes import train_ops
images = np.random.default_rng(0).integers(0, 256, (6, 250, 300, 3), np.uint8)
batches = ds.NumpySlicesDataset((images, np.arange(6)), shuffle=True).map(train_ops()[1:]).batch(3)
result = [float(batch.sum(dtype=float)) for batch, _ in ds.Loader(batches)]
"""


def test_portable_code_from_the_command_leaves_nothing_to_compile(tmp_path):
    features = binding.get_host_cpu_features().flatten().split(",")
    if platform.machine() == "x86_64" and not store.PORTABLE_FEATURES.issubset(features):
        pytest.skip("needs AVX2")
    command = [sys.executable, "-m", "gpuloader", "compile", "resize", "--portable", "--device", "cpu"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, capture_output=True)
    assert done.returncode == 0, done.stderr
    native = run(RESIZE, NUMBA_CACHE_DIR=os.environ["NUMBA_CACHE_DIR"])[0]
    assert run(RESIZE, NUMBA_CACHE_DIR=tmp_path) == (native, [], "")


ASKED_FOR = """
result, read = [], store.read
store.read = lambda name: result.append(name) or read(name)
"""
WITHOUT_TORCH = """
import sys
sys.modules["torch"] = sys.modules["torchvision"] = None
from gpuloader.cli import main
assert main(["compile", "torchvision", "--device", "cpu"]) == 0
"""
TORCHVISION = """
from torchvision import datasets, transforms as T
from gpuloader.torch import DataLoader

crop, tensor = T.RandomResizedCrop(224), [T.ToTensor(), T.Normalize((0.5, 0.4, 0.3), (0.2, 0.2, 0.3))]
for steps in (
    [crop, T.RandomHorizontalFlip(), *tensor],
    [T.Resize(256), T.CenterCrop(224), *tensor],
    [crop, T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.TrivialAugmentWide(), T.RandAugment(), *tensor, T.RandomErasing(1)],
):
    list(DataLoader(datasets.ImageFolder({folder!r}, T.Compose(steps)), batch_size=8, shuffle=True))
"""


def test_the_command_covers_the_usual_torchvision_transforms_without_torch(tmp_path):
    pytest.importorskip("torchvision")
    photos.write_folder(tmp_path, 16)
    ahead, needed = (
        set(run(ASKED_FOR + program, NUMBA_CACHE_DIR=os.environ["NUMBA_CACHE_DIR"])[0])
        for program in (WITHOUT_TORCH, TORCHVISION.format(folder=str(tmp_path)))
    )
    assert needed and needed - ahead == set()


ON_A_GPU = """
from tests.emulator import install, machine
from gpuloader.cli.recipes import train_ops
from gpuloader.native import compiling

install()
machine.skip_device_work = True
result, load = [], compiling._Cache.load_overload
compiling._Cache.load_overload = lambda cache, *rest: result.append(cache._function.__module__) or load(cache, *rest)
list(ds.Loader(ds.ImageFolderDataset({folder!r}).map(train_ops()).batch(4), device="cuda"))
"""


def test_a_gpu_that_decodes_every_file_needs_none_of_the_cpus_code(emulator, tmp_path):
    photos.write_folder(tmp_path, 4, (64, 64))
    needed = run(ON_A_GPU.format(folder=str(tmp_path)), NUMBA_CACHE_DIR=os.environ["NUMBA_CACHE_DIR"])[0]
    assert {module.split(".")[2] for module in needed if module.startswith("gpuloader.backends.")} == {"cuda"}
