import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gpuloader as ds
from gpuloader.cli import main, photos
from tests import images
from tests.pipeline.helpers import image_folder
from tests.sources import annotated, test_every_source


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        found = main(list(map(str, arguments)))
        output = capsys.readouterr()
        assert found == status, output
        return output.out + output.err

    return run


@pytest.fixture
def files(tmp_path):
    paths = image_folder(tmp_path / "data", 7, classes=2)
    paths.append(tmp_path / "data" / "class01" / "v1.2 图.PNG")
    paths[-1].write_bytes(images.png(images.picture(50, 20)))
    return paths


def test_demo_reports_and_saves_a_picture(run, backend, files):
    output = run("demo", "--data", "data", "--device", backend, "--seconds", 0, "--batch-size", 4)
    assert "8 images in 2 classes" in output and f"images/s on {backend}" in output and "RandomResizedCrop" in output
    assert np.asarray(Image.open("out/batch.png")).std() > 20


def test_a_missing_folder_is_one_line_and_no_traceback(run):
    assert "nowhere does not exist" in run("demo", "--data", "nowhere", status=1)
    assert "nowhere does not exist" in run("inspect", "nowhere", status=1)


def test_generated_photos_are_of_imagenets_size():
    assert 85_000 < np.mean([len(photos.jpeg(number)) for number in range(40)]) < 140_000


def test_doctor_checks_the_device(run, backend):
    output = run("doctor")
    assert f"decode on {backend}" in output and f"numpy {np.__version__}" in output
    assert output.count("ok: ") == (3 if backend == "cuda" else 1)


def test_doctor_notices_a_gpu_that_computes_wrongly(run, emulator):
    emulator.skip_device_work = True
    assert "FAILED: decode on cuda" in run("doctor", status=1)


@pytest.mark.parametrize("packed", [False, True])
def test_inspect_verify_and_preview(run, files, packed):
    files[1].write_bytes(files[1].read_bytes()[:-60])
    files[4].write_bytes(b"no image")
    if packed:
        run("pack", "data", "shards")
    path = "shards" if packed else "data"
    report = run("inspect", path)
    assert f"format: {'webdataset' if packed else 'folder'}" in report and "rows: 8" in report
    assert "4 to 4 rows each" in report and "height: 24 to 50" in report and "kernels: 85.7%" in report
    listed = run("verify", path, status=1)
    assert "2 of 8 samples are bad" in listed
    assert listed.count("shard-000000.tar") == 2 if packed else str(files[1]) in listed and str(files[4]) in listed
    assert "Bad samples passed over: 2." in run("preview", path)
    assert Image.open("preview.png").size == (496, 364)  # six images, three across


def test_a_preview_of_only_bad_samples_fails_and_saves_nothing(run, files, tmp_path):
    for file in files:
        file.write_bytes(b"")
    assert "None of the 8 samples" in run("preview", "data", status=1)
    assert not (tmp_path / "preview.png").exists()


def test_a_bad_option_names_the_command_once(run, files):
    assert run("preview", "data", "--count", 0, status=1).startswith("gpuloader preview: --count must be")


def test_a_whole_dataset_verifies_and_previews(run, files):
    assert "0 of 8" in run("verify", "data")
    assert "Bad" not in run("preview", "data", "--count", 4)
    assert Image.open("preview.png").size == (332, 364)


@pytest.mark.parametrize(
    ("path", "rows"),
    [("mnist", "10,000"), ("parquet", "500"), ("tfrecord/test.record", "40"), ("webdataset/sample.tgz", "90")],
)
def test_public_datasets_are_recognised(run, shared, path, rows):
    if path == "parquet":
        pytest.importorskip("pyarrow")
    assert f"rows: {rows}\n" in run("inspect", shared / path)
    assert f"0 of {rows}" in run("verify", shared / path)
    assert "Saved" in run("preview", shared / path)


def test_pack_keeps_every_byte_and_label(run, files, tmp_path):
    run("pack", "data", "shards", "--shard-mb", 0.003)
    shards = sorted((tmp_path / "shards").glob("*.tar"))
    expected = sorted((path.read_bytes(), int(path.parent.name[-1])) for path in files)
    assert len(shards) > 1
    assert sorted((image.tobytes(), int(label)) for image, label in ds.WebDataset("shards")) == expected
    contents = json.loads((tmp_path / "shards" / "contents.json").read_text())
    assert contents["classes"] == {"class00": 0, "class01": 1}
    assert [image.tobytes() for image, _ in ds.WebDataset("shards")] == [
        (tmp_path / "data" / name).read_bytes() for name in contents["files"]
    ]
    samples = pytest.importorskip("webdataset").WebDataset(list(map(str, shards)), shardshuffle=False)
    assert sorted((sample.get("jpg") or sample["png"], int(sample["cls"])) for sample in samples) == expected


def test_pack_keeps_an_empty_file(run, files):
    files[0].write_bytes(b"")
    run("pack", "data", "shards")
    with tarfile.open(*Path("shards").glob("*.tar")) as shard:
        sizes = [member.size for member in shard]
    assert sizes.count(0) == 1 and len(sizes) == 2 * len(files)


def test_an_interrupted_pack_leaves_nothing_and_none_overwrites(run, files, tmp_path, monkeypatch):
    add, added = tarfile.TarFile.addfile, []

    def add_until_interrupted(*arguments):
        added.append(add(*arguments))
        if len(added) == 13:
            raise KeyboardInterrupt

    monkeypatch.setattr(tarfile.TarFile, "addfile", add_until_interrupted)
    run("pack", "data", "shards", "--shard-mb", 0.003, status=130)
    assert not list((tmp_path / "shards").iterdir())
    run("pack", "data", "shards")
    assert "not empty" in run("pack", "data", "shards", status=1)
    assert "would become a class" in run("pack", "data", "data/shards", status=1)


@pytest.mark.parametrize("killed", [False, True])
def test_a_pack_that_stops_among_its_last_moves_is_no_smaller_dataset(run, files, tmp_path, monkeypatch, killed):
    rename, out = Path.rename, tmp_path / "shards"

    def rename_until_stopped(source, target):
        if list(out.glob("*.tar")):
            shutil.copytree(out, tmp_path / "as_if_killed")
            raise KeyboardInterrupt
        return rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", rename_until_stopped)
        run("pack", "data", out, "--shard-mb", 0.003, status=130)
    assert not list(out.iterdir())
    if killed:
        (tmp_path / "as_if_killed").rename(out)
        for given in (out, out / "*.tar"):
            with pytest.raises(ValueError, match="still writing .*shards, or was stopped"):
                ds.WebDataset(given)
    run("pack", "data", out)
    assert len(ds.WebDataset(out)) == 8


def test_verify_checks_images_whose_folders_are_no_classes(run, files, tmp_path):
    (tmp_path / "data" / "class00").rename("data/train")
    (tmp_path / "data" / "class01").rename("data/test")
    assert "splits test, train" in run("inspect", "data", status=1)
    assert "0 of 8" in run("verify", "data")


@pytest.mark.parametrize(
    ("kind", "arguments", "expected"),
    [
        (
            "coco",
            ["a.json"],
            ["coco", "objects: 49, up to 2 in an image; 17 images", "keypoints: float32 (objects, 3, 3)"],
        ),
        ("yolo", ["."], ["yolo", "classes: 1 (cat)", "boxes: float32 (objects, 4), as normalized cxcywh"]),
        ("voc", ["."], ["voc", "objects: 49"]),
        ("voc", [".", "--task", "Segmentation"], ["voc", "target: encoded masks"]),
        ("pairs", ["."], ["segmentation", "mask: encoded masks", "values in 49 of them: 0, 1, 2, 3, 4\n"]),
        ("pairs", ["images", "--masks", "masks"], ["segmentation"]),
        ("list", ["a.csv", "--images", "a/cat"], ["list", "classes: 3 (c0, c1, c2)"]),
        ("list", ["a/cat"], ["list"]),
        ("deflated.zip", ["deflated.zip"], ["folder", "classes: 1 (cat)"]),
        ("a.tar", ["a.tar", "--format", "folder"], ["folder", "classes: 1 (cat)"]),
        ("mindrecord", ["images.mindrecord0"], ["mindrecord", "data: encoded images"]),
    ],
)
def test_the_commands_know_each_format(run, tmp_path, kind, arguments, expected):
    test_every_source.written(tmp_path, kind, damaged=True)
    report = run("inspect", *arguments)
    assert f"format: {expected[0]}\nrows: 50\n" in report and all(text in report for text in expected)
    assert "1 of 50 samples are bad" in run("verify", *arguments, status=1)
    assert "Saved" in run("preview", *arguments, "--count", 4)
    assert Image.open("preview.png").width == (652 if kind in ("coco", "yolo", "voc", "pairs") else 332)


def test_verify_lists_every_bad_annotation_and_turns_photos(run, tmp_path):
    annotated.write_yolo(tmp_path, ["0 0.5 0.5 1 1", "7 0.5 0.5 1 1", "0 0.5 0.5 -1 1", "", None])
    annotated.put(tmp_path / "images/train/0.jpg", annotated.photo(orientation=6))
    listed = run("verify", "data.yaml", status=1)
    assert "2 of 5" in listed and "1.txt: its class 7" in listed and "2.txt: its box" in listed
    assert "--masks does not go with the format yolo" in run(
        "verify", ".", "--format", "yolo", "--masks", ".", status=1
    )


def test_a_folder_stands_for_its_usual_file_among_others(run, tmp_path):
    annotated.write_yolo(tmp_path / "yolo", ["0 0.5 0.5 1 1"])
    annotated.put(tmp_path / "yolo/hyp.yaml", "lr0: 0.01")
    assert "format: yolo\nrows: 1" in run("inspect", "yolo")
    _, file = annotated.write_coco(tmp_path / "coco", annotated.coco())
    file.rename(file.with_name("_annotations.coco.json"))
    annotated.put(file, "{}")
    assert "format: coco\nrows: 4" in run("inspect", "coco")


@pytest.mark.filterwarnings("ignore:.*files were left out")
def test_a_wrong_guess_at_the_format_says_so(run, files):
    Path("data/best-of-breed").write_text("")
    assert "format: folder" in run("inspect", "data")
    Path("data/notes.parquet").write_text("no table")
    assert "taken for the format parquet. Give --format" in run("inspect", "data", status=1)


def test_a_saved_hugging_face_dataset_is_recognised(run):
    datasets = pytest.importorskip("datasets")
    datasets.Dataset.from_dict({"image": [annotated.photo()] * 3}).save_to_disk("saved")
    assert "format: huggingface\nrows: 3" in run("inspect", "saved")


def test_pack_reads_an_archive(run, tmp_path):
    dataset = test_every_source.written(tmp_path, "deflated.zip")(shuffle=False)
    run("pack", "deflated.zip", "shards")
    assert sorted(image.tobytes() for image, _ in ds.WebDataset("shards")) == sorted(
        row[0].tobytes() for row in dataset
    )
