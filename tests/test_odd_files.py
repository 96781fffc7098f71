"""Odd and damaged files, from a folder to a batch, on both back ends."""

import resource
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import gpuloader as ds
from gpuloader import vision
from tests import images

ROOT = Path(__file__).parents[1]
ODD = ROOT / "tests" / "fixtures" / "odd_images"
pytestmark = pytest.mark.filterwarnings("ignore:.*files were left out")


def folder(root, name):
    dataset = ds.ImageFolderDataset(root, shuffle=False, class_indexing={name: 0})
    return dataset, sorted(path.name for path in (root / name).iterdir() if path.suffix)


def test_every_ordinary_file_decodes_right_in_one_mixed_batch(backend):
    dataset, names = folder(ODD, "ordinary")
    expected = np.load(ODD / "expected.npz")
    [(batch, _)] = dataset.map(vision.Decode()).padded_batch(64)
    assert len(batch) == len(names) == 59
    for name, image in zip(names, batch.asnumpy(), strict=True):
        height, width, _ = expected[name].shape
        difference = np.abs(image[:height, :width].astype(int) - expected[name]).max()
        assert difference <= (2 if "cmyk" in name else 1), name  # decoders round CMYK differently
        assert not image[height:].any() and not image[:, width:].any(), name


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_that_stops_in_zeros_is_refused_even_for_a_crop_above_them(backend, progressive, tmp_path):
    file = images.jpeg(images.picture(96, 128, "noisy"), progressive=progressive)
    (tmp_path / "photos").mkdir()
    for name, data in [("a", file + bytes(999)), ("b", file[:-2]), ("c", file[:-3000].ljust(len(file), b"\0"))]:
        (tmp_path / "photos" / f"{name}.jpg").write_bytes(data)
    corners = ds.ImageFolderDataset(tmp_path, shuffle=False).map([vision.Decode(), vision.Crop((0, 0), 8)])
    loader = ds.Loader(corners.batch(3), on_error="skip")
    [(batch, _)] = loader
    np.testing.assert_array_equal(batch.asnumpy(), [images.pillow_pixels(file)[:8, :8]] * 2)
    assert "c.jpg" in loader.skipped[0] and "cut short" in loader.skipped[0]


def test_avif_and_jpeg_2000_in_a_folder_are_samples(backend, tmp_path):
    (tmp_path / "photos").mkdir()
    paths = [tmp_path / "photos" / f"a.{extension}" for extension in ("avif", "j2k", "jp2")]
    for path in paths:
        Image.fromarray(images.picture(20, 30)).save(path)
    [(batch, _)] = ds.ImageFolderDataset(tmp_path, shuffle=False, decode=True).batch(3)
    np.testing.assert_array_equal(batch.asnumpy(), [images.pillow_pixels(path.read_bytes()) for path in paths])


def test_all_of_pngsuite_agrees_with_opencv(backend, shared):
    dataset, names = folder(shared, "pngsuite")
    assert len(names) == 161
    for name, (image, _) in zip(names, dataset.map(vision.Decode()), strict=True):
        np.testing.assert_array_equal(image.asnumpy(), cv2.imread(shared / "pngsuite" / name)[..., ::-1], name)


REFUSE_ALL = """
import sys, gpuloader as ds
rows = iter(ds.Loader(ds.ImageFolderDataset(sys.argv[1], decode=True), device=sys.argv[2], threads=2))
for _ in range(7):
    try:
        next(rows)
    except ds.DamagedSampleError as error:
        print(error)
"""


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_damaged_file_is_refused_by_name_under_a_memory_cap(device, tmp_path, request):
    if device == "cuda":
        request.getfixturevalue("emulator")  # a real driver reserves more address space than the cap allows
    shutil.copytree(ODD / "broken", tmp_path / "data" / "broken")
    (tmp_path / "refuse.py").write_text(REFUSE_ALL)
    runner = ["-m", "tests.emulator"] if device == "cuda" else ["-c", REFUSE_ALL]
    done = subprocess.run(
        [sys.executable, *runner, *[tmp_path / "refuse.py"] * (device == "cuda"), tmp_path / "data", device],
        cwd=ROOT,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30)),
        check=False,
    )
    named = sorted(Path(line.partition(": ")[0]).name for line in done.stdout.splitlines())
    assert named == sorted(path.name for path in (ODD / "broken").iterdir()), done.stderr
