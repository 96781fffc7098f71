"""The main job, end to end, and what the loader tells about it."""

import time

import numpy as np
import pytest
from PIL import Image

import gpuloader as ds
from gpuloader import vision
from gpuloader.cli import recipes
from tests import images
from tests.pipeline.helpers import column, image_folder, numbers

LEVELS = np.reshape(recipes.STD, (3, 1, 1))


def test_real_imagenet_files_decode_as_in_pillow(backend, shared):
    paths = sorted((shared / "imagenet_sample").glob("*/*"))
    loader = ds.Loader(ds.ImageFolderDataset(shared / "imagenet_sample", shuffle=False, decode=True))
    for (image, _), path in zip(loader, paths, strict=True):
        np.testing.assert_array_equal(image.asnumpy(), images.pillow_pixels(path.read_bytes()), str(path))
    assert loader.stats()["decoded"]["kernels" if backend == "cuda" else "host"] == len(paths) == 120


@pytest.mark.parametrize("ops", [recipes.train_ops, recipes.val_ops])
def test_both_devices_agree_on_real_imagenet_files(cuda, shared, ops):
    dataset = ds.ImageFolderDataset(shared / "imagenet_sample").shard().map(ops(), "image").batch(32)
    for (cpu, cpu_labels), (gpu, gpu_labels) in zip(ds.Loader(dataset, device="cpu"), ds.Loader(dataset), strict=True):
        assert (np.abs(cpu - gpu.asnumpy()) * LEVELS).max() <= 1.001
        assert cpu_labels.tolist() == gpu_labels.asnumpy().tolist()


def test_a_batch_of_mixed_formats_comes_out_right(backend, tmp_path):
    pixels = images.picture(40, 56)
    files = [images.jpeg(pixels), images.jpeg(pixels, progressive=True), images.cmyk_jpeg(pixels), images.png(pixels)]
    files += [images.jpeg(pixels, "444", restart=2)]
    (tmp_path / "a").mkdir()
    for number, file in enumerate(files):
        (tmp_path / "a" / f"{number}.jpg").write_bytes(file)
    loader = ds.Loader(ds.ImageFolderDataset(tmp_path, shuffle=False, decode=True).batch(5))
    [(batch, _)] = loader
    np.testing.assert_array_equal(batch.asnumpy(), list(map(images.pillow_pixels, files)))
    assert loader.stats()["decoded"] == {
        "kernels": 2 * (backend == "cuda"),
        "dali": 0,
        "host": 3 if backend == "cuda" else 5,
    }


def test_a_jpeg_batch_in_steady_state_is_cheap(emulator, tmp_path):
    image_folder(tmp_path, 48, size=(64, 80))
    train = ds.ImageFolderDataset(tmp_path).map(recipes.train_ops()).batch(8)
    loader = ds.Loader(train, memory_limit=128 << 20)  # small enough that each batch is a chunk of its own
    # How many buffers are in flight depends on the threads' timing, and so does when the last is first needed.
    for _ in range(20):
        with emulator.counting() as counts:
            batches = sum(1 for _ in range(2) for _ in loader)
        if not counts["device_allocations"] + counts["pinned_allocations"] + counts["device_syncs"]:
            break
    assert counts["device_allocations"] == counts["pinned_allocations"] == counts["device_syncs"] == 0
    assert (counts["uploads"], counts["launches"] + counts["memsets"]) == (2 * batches, 9 * batches)


def test_a_small_dataset_lives_on_the_device(emulator):
    pixels = np.zeros((512, 32, 32, 3), np.uint8)
    loader = ds.Loader(ds.NumpySlicesDataset(pixels, shuffle=True).map(vision.RandomCrop(32, 4)).batch(64))
    list(loader)
    with emulator.counting() as counts:
        list(loader)
    assert 0 < counts["upload_bytes"] < pixels.nbytes // 10


def test_a_slow_consumer_on_its_own_stream_never_sees_a_batch_overwritten(cuda):
    import cupy

    data = np.arange(60, dtype=np.uint8).repeat(4096).reshape(60, 64, 64)
    loader = ds.Loader(ds.NumpySlicesDataset(data).map(vision.Rescale(1, 0)).batch(2), memory_limit=1 << 20)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        copies = [batch.copy() for _ in range(2) for (batch,) in loader]  # queued, and each batch is dropped at once
        stream.synchronize()
    np.testing.assert_array_equal(np.concatenate([copy.get() for copy in copies]), np.concatenate([data, data]))
    np.testing.assert_array_equal(np.concatenate([batch.asnumpy() for (batch,) in list(loader)]), data)


def test_huge_images_are_decoded_in_parts_within_the_memory_limit(emulator, tmp_path):
    image_folder(tmp_path, 1, classes=1, size=(600, 800))
    dataset = ds.ImageFolderDataset(tmp_path).repeat(24).map([vision.Decode(), vision.Resize(8)]).batch(24)
    loader, limit = ds.Loader(dataset, memory_limit=24 << 20), 24 << 20
    assert column(loader) == column(ds.Loader(dataset, device="cpu"))
    assert 24 * 600 * 800 * 3 > limit >= loader.stats()["memory"]["device"] > 0


@pytest.mark.parametrize("slow", ["loader", "model"])
def test_stats_name_the_bottleneck(slow):
    def pause(x, here="loader"):
        time.sleep(0.05 * (slow == here))
        return x

    loader = ds.Loader(numbers(40 if slow == "model" else 8).map(pause).batch(2))
    assert loader.stats()["bottleneck"] is None
    for batch in loader:
        pause(batch, "model")
    stats = loader.stats()
    assert stats["bottleneck"] == slow and stats["batches"] == len(loader)
    assert stats["seconds"].keys() == {"read", "decode", "transform", "user", "waiting"}
    assert slow == "model" or stats["seconds"]["user"] >= 8 * 0.05


def test_explain_shows_the_device_and_the_fused_pass(backend, tmp_path):
    image_folder(tmp_path, 2)
    text = ds.Loader(ds.ImageFolderDataset(tmp_path).map(recipes.train_ops()).batch(2)).explain()
    assert backend in text.splitlines()[0].lower() and "batch(2)" in text
    assert any("RandomResizedCrop" in line and "HWC2CHW" in line for line in text.split("plan:")[1].splitlines())


def test_explain_says_when_its_batch_failed():
    data = ds.NumpySlicesDataset([np.zeros((4, 4, 3), np.uint8)], ["image"]).map(vision.RandomCrop(8))
    assert "the first batch failed" in ds.Loader(data).explain()


@pytest.mark.parametrize("chain", [lambda d: d, lambda d: d.map([vision.Decode(), vision.ToTensor()]).batch(3)])
def test_show_draws_the_images_with_their_labels(tmp_path, chain):
    for name, colour in {"green": (0, 255, 0), "red": (255, 0, 0)}.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        for number in range(2):
            Image.new("RGB", (9, 9), colour).save(tmp_path / "data" / name / f"{number}.png")
    chain(ds.ImageFolderDataset(tmp_path / "data", shuffle=False)).show(tmp_path / "grid.png")
    grid = np.asarray(Image.open(tmp_path / "grid.png"))
    assert [grid[80, 80].tolist(), grid[260, 240].tolist()] == [[0, 255, 0], [255, 0, 0]]
    green_caption, same_caption, red_caption = grid[164:180, 4:164], grid[164:180, 168:328], grid[344:360, 4:164]
    assert np.array_equal(green_caption, same_caption) and not np.array_equal(green_caption, red_caption)
