"""The benchmark runs, reports what it should, and refuses wrong output. Nothing here looks at speed."""

import io
import itertools
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bench import check, check_scenes, inputs, timing
from bench.data import Data
from bench.runners import ours
from bench.worker import to_numpy
from bench.workloads import MEAN, SCENE_SIDES, STD, WORKLOADS, Job, contestants
from gpuloader import vision
from gpuloader.cli import photos

ROOT = Path(__file__).resolve().parents[1]
TINY = ["--images", "8", "--batch-size", "4", "--rounds", "2", "--seconds", "0.02", "--device", "cpu"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    made = Data(None, 8, 2)
    made.root = tmp_path_factory.mktemp("bench")
    return made


def bench(out, *arguments, **environment):
    command = [sys.executable, "-m", "bench", *TINY, "--out", str(out), *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True)
    return done, json.loads((out / "report.json").read_text()) if (out / "report.json").exists() else None


def first_batch(data, workload):
    recipe = WORKLOADS[workload].recipe
    path = data.checked(WORKLOADS[workload].data, recipe)
    batches = ours.batches(Job(workload, "", path, check.BATCH_SIZE, "cpu", 2))
    images, labels = next(batches)
    batches.close()
    return recipe, to_numpy(images), np.array(to_numpy(labels)), path


def test_a_quick_run_reports_every_contestant(tmp_path):
    pytest.importorskip("nvidia.dali")
    photos.write_folder(tmp_path / "photos", 4, (60, 80))
    options = ["--workloads", "train", "reading", "kernel", "--peers", "dali", "mindspore"]
    missing = ["--mindspore-python", tmp_path / "absent"]
    done, report = bench(tmp_path / "out", "--quick", "--data", tmp_path / "photos", *options, *missing)

    assert done.returncode == 0, done.stdout + done.stderr
    assert report["hardware"]["cores"] >= 1 and report["data"].startswith("4 given JPEGs")
    train = report["workloads"]["train"]
    mine, dali, mindspore = train["results"]
    # A cold compile may use up a quick run's time.
    assert mindspore["status"] == "cannot run" and re.search("absent|no time", mindspore["reason"])
    if dali["status"] == "cannot run":
        assert "no time" in dali["reason"]
    else:
        medians = [result["samples_per_second"]["median"] for result in (mine, dali)]
        assert train["fastest_peer"] == "dali" and "dali" in dali["versions"]
        assert mine["ratio_to_fastest_peer"] == pytest.approx(medians[0] / medians[1])
    rate = mine["samples_per_second"]
    assert len(rate["rounds"]) == 2 and 0 < rate["min"] <= rate["median"] <= rate["max"]
    assert mine["cpu_seconds_per_1000"]["median"] > 0 and mine["peak_host_bytes"] > 10**7
    assert mine["first_batch_seconds"] > mine["import_seconds"] > 0
    assert [probe["status"] for probe in report["probes"].values()] == ["ok", "cannot run"]
    table = (tmp_path / "out/report.md").read_text()
    assert "| gpuloader |" in table and "mindspore: **cannot run**" in table
    assert Image.open(tmp_path / "out/chart.png").width > 100


def test_wrong_output_is_not_timed_and_fails_the_run(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "if 'bench.worker' in sys.orig_argv:\n"
        f"    sys.path.insert(0, {str(ROOT)!r})\n"
        "    from gpuloader import vision\n"
        "    rescale = vision.Rescale\n"
        "    vision.Rescale = lambda scale, shift: rescale(1 / 256, shift)\n"
    )
    done, report = bench(tmp_path / "out", "--workloads", "mnist", "--no-variants", "--peers", PYTHONPATH=str(tmp_path))
    [result] = report["workloads"]["mnist"]["results"]
    assert (done.returncode, result["status"]) == (1, "wrong output")
    assert "levels from the reference" in result["reason"] and "samples_per_second" not in result


def test_a_folder_without_jpegs_is_refused(tmp_path):
    done, report = bench(tmp_path / "out", "--data", tmp_path)
    assert (done.returncode, report) == (2, None)
    assert "has no JPEGs in class folders" in done.stderr


@pytest.mark.parametrize(
    "workload", [name for name in WORKLOADS if name not in ("large", "step", "deit", *SCENE_SIDES)]
)
def test_the_check_passes_our_output_and_fails_it_once_spoilt(data, workload):
    recipe, images, labels, path = first_batch(data, workload)
    check.verify(recipe, images, labels, path, 0.5)

    spoilt = {
        "from the reference": (images, (labels + 1) % check.SAMPLES),
        "the type is": ([image.astype(np.float64) for image in images], labels),
        "the shape is": ([image[1:] for image in images], labels),
        "in a batch": (images[1:], labels[1:]),
    }
    for fault, (bad_images, bad_labels) in spoilt.items():
        with pytest.raises(check.WrongOutput, match=fault):
            check.verify(recipe, bad_images, bad_labels, path, 0.5)


@pytest.mark.parametrize("workload", SCENE_SIDES)
def test_the_check_fails_annotations_that_did_not_follow(data, workload):
    recipe, images, annotations, _ = first_batch(data, workload)
    check_scenes.verify(recipe, images, annotations)
    for spoilt in (images[..., ::-1], np.roll(images, 1, axis=0)):
        with pytest.raises(check.WrongOutput, match="do not lie on their objects"):
            check_scenes.verify(recipe, spoilt, annotations)


@pytest.mark.parametrize(
    ("workload", "place", "op", "fault"),
    [
        ("train", 1, vision.Resize((224, 224)), "crops do not cover"),
        ("train", 2, vision.RandomHorizontalFlip(0), "not flipped"),
        ("train", 3, vision.Normalize(MEAN, [1.1 * std for std in STD]), "from the reference"),
        ("antialiased", 1, vision.RandomResizedCrop(224), "not antialiased"),
        ("val", 1, vision.Resize(256, vision.Inter.NEAREST), "from the reference"),
        ("cifar", 0, vision.RandomCrop(32), "not cropped"),
    ],
)
def test_the_check_notices_work_left_out(data, monkeypatch, workload, place, op, fault):
    ops = ours.ops(workload)
    ops[place] = op
    monkeypatch.setattr(ours, "ops", lambda recipe: ops)
    with pytest.raises(check.WrongOutput, match=fault):
        check.verify(*first_batch(data, workload), 0.5)


def test_the_deit_check_wants_soft_labels_and_augmented_images(data):
    recipe, images, labels, path = first_batch(data, "deit")
    check.verify(recipe, images, labels, path, 0.5)
    with pytest.raises(check.WrongOutput, match="sum to 1"):
        check.verify(recipe, images, labels / 2, path, 0.5)
    with pytest.raises(check.WrongOutput, match="no image is augmented"):
        check.verify(recipe, first_batch(data, "train")[1], labels, path, 0.5)


def test_batches_made_ahead_are_not_counted(monkeypatch):
    now, events = [0], []

    def batches():
        yield from [None] * 50
        for _ in itertools.count():
            now[0] += 1
            yield None

    def synchronize():
        events.append(now[0])
        now[0] += 2  # the device was still busy

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    result = timing.measure(batches(), 20, synchronize, burst=1)
    assert (result["batches"], result["seconds"], len(events)) == (20, 22, 2)


@pytest.mark.parametrize(("growing_batches", "taken"), [(0, 8), (20, 28), (1000, 50)])
def test_warming_up_lasts_until_memory_has_settled(monkeypatch, growing_batches, taken):
    now = [0]

    def batches():
        while True:
            now[0] += 1
            yield None

    def held_bytes():
        return min(now[0], growing_batches) * 10**8 + now[0] % 2 * 1000

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    assert timing.settle(batches(), held_bytes, quiet_seconds=8, most_seconds=50) == held_bytes()
    assert now[0] == taken


def test_a_peer_that_is_not_installed_is_told_from_one_that_is_broken(tmp_path):
    (tmp_path / "nvidia/nvimgcodec").mkdir(parents=True)
    (tmp_path / "nvidia/__init__.py").touch()
    (tmp_path / "nvidia/nvimgcodec/__init__.py").write_text("raise ImportError('libnvjpeg.so is missing')")
    options = ["--workloads", "decode", "--peers", "dali", "nvimagecodec"]
    done, report = bench(tmp_path / "out", *options, PYTHONPATH=str(tmp_path))
    assert done.returncode == 0, done.stdout + done.stderr
    assert [result["status"] for result in report["workloads"]["decode"]["results"]] == [
        "ok",
        "not installed",
        "failed",
    ]
    assert "- dali: **not installed**: No module named 'nvidia.dali'" in done.stdout


def test_a_contest_on_a_gpu_reports_each_kernels_time(emulator, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        f"sys.path.insert(0, {str(ROOT)!r})\n"
        "from tests.emulator import install\n"
        "install()\n"
        "import cupy\n"
        "cupy.cuda.get_elapsed_time = lambda before, after: 0.25 if before.done and after.done else None\n"
    )
    photos.write_folder(tmp_path / "photos", 4, (60, 80))
    options = ["--workloads", "train", "--data", tmp_path / "photos", "--no-variants", "--peers"]
    options += ["--device", "cuda", "--rounds", "1", "--seconds", "1"]
    done, report = bench(tmp_path / "out", *options, PYTHONPATH=str(tmp_path))
    assert done.returncode == 0, done.stdout + done.stderr

    rows = {row["Kernel"]: row for row in report["workloads"]["train"]["results"][0]["kernels"]}
    assert {"jpeg_count", "jpeg_synchronise", "jpeg_colour", "(uploads)", "(downloads)"} < set(rows)
    assert any(name.startswith("pass_") for name in rows) and "| jpeg_mend |" in done.stdout
    assert all(row["ms per batch"] == pytest.approx(row["Launches per batch"] / 4) for row in rows.values())
    total = rows.pop("all kernels")["ms per batch"]
    assert total == pytest.approx(sum(row["ms per batch"] for name, row in rows.items() if name[0] != "("))


def test_cpu_time_includes_workers():
    script = (
        "import subprocess, sys, time; from bench import usage\n"
        "work = 'import time\\nwhile time.process_time() < 0.5: pass\\nprint(flush=True); input()'\n"
        "child = subprocess.Popen([sys.executable, '-c', work], stdin=-1, stdout=-1)\n"
        "child.stdout.readline(); clock = usage.cpu_clock(); alive = clock() - time.process_time()\n"
        "child.communicate(b'\\n')\n"
        "print(alive, clock() - time.process_time())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, process_group=0)
    assert min(map(float, printed.split())) > 0.45


def test_the_mindspore_side_needs_neither_gpuloader_nor_numba():
    script = "import sys, bench.worker, bench.inputs; print({'gpuloader', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "set()\n"


def test_data_is_made_once_and_records_hold_their_images(data):
    folder = data.timed("folder")
    stamp = os.stat(folder).st_mtime_ns
    assert len(inputs.listing(folder)[0]) == 16 and os.stat(data.timed("folder")).st_mtime_ns == stamp
    image, label = inputs.Records(data.timed("faces"))[5]
    assert (Image.open(io.BytesIO(image.tobytes())).size, label) == ((112, 112), 1)


def test_gpu_peers_are_listed_only_where_they_apply():
    def names(workload):
        return [each.name for each in contestants(workload, ["dali", "nvimagecodec"], "cuda", False)]

    assert names("train") == ["gpuloader", "dali", "dali (region)", "nvimagecodec"]
    assert names("mnist") == ["gpuloader", "dali"]


def test_the_kernel_probe_times_the_fused_launches(emulator):
    from bench.probes import kernel

    rows = kernel.run(rounds=1, rows=1, repeats=2)
    assert [row["Median"] > 0 for row in rows] == [True] * 3
    assert sum(count for name, count in emulator.launched.items() if name.startswith("pass_")) == 6


def test_the_other_probes_give_figures(tmp_path):
    done, report = bench(tmp_path, "--workloads", "host", "resume", "million", "--images", "2", "--rounds", "1")
    assert done.returncode == 0, done.stdout + done.stderr
    found = {row["Figure"]: row["Median"] for probe in report["probes"].values() for row in probe["rows"]}
    assert found["share decoded on the host"] == 0 and found["nogil calls per batch"] > 0
    assert (found["files"], found["rows"]) == (2000, 20_000) and 10 < found["index bytes a file"] < 100


def test_the_door_probe_times_both_loaders(tmp_path):
    pytest.importorskip("timm")
    arguments = ["--images", "2", "--rounds", "1", "--seconds", "0.01", "--batch-size", "2"]
    done, report = bench(tmp_path, "--workloads", "door", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [row["Ratio"] > 0 for row in report["probes"]["door"]["rows"]] == [True] * 7
