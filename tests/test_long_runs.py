"""What a week's run meets, through the public API: many bad files, a huge image, a failing GPU."""

import gc
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import gpuloader as ds
from gpuloader import vision
from tests.pipeline.helpers import image_folder

MB = 1 << 20


def thumbnails(root, batch_size):
    return ds.ImageFolderDataset(root, shuffle=False).map([vision.Decode(), vision.Resize((4, 4))]).batch(batch_size)


def test_ten_thousand_skipped_files_keep_only_their_messages(tmp_path):
    [good] = image_folder(tmp_path, 1, size=(8, 8))
    junk = tmp_path / ".junk"
    junk.write_bytes(b"<html>" * 1000)
    for number in range(10_000):
        (good.parent / f"{number}a.jpg").hardlink_to(junk)
        (good.parent / f"{number}b.jpg").hardlink_to(good)
    dataset = thumbnails(tmp_path, 500)
    list(ds.Loader(dataset.take(1), on_error="skip"))  # compiles
    loader, kept = ds.Loader(dataset, on_error="skip"), []
    tracemalloc.start()
    try:
        for _ in range(2):
            assert sum(len(labels) for _, labels in loader) == 10_001
            gc.collect()
            kept.append(tracemalloc.get_traced_memory()[0] - loader.stats()["memory"]["host"])
    finally:
        tracemalloc.stop()
    assert len(loader.skipped) == 10_000
    assert kept[0] < 10 * MB and kept[1] < kept[0] + MB  # the files are 60 MB


def test_one_huge_image_does_not_raise_a_loaders_memory_for_good(backend, tmp_path):
    first, *_ = image_folder(tmp_path, 4, size=(8, 8))
    small = first.read_bytes()
    Image.new("RGB", (3000, 3000)).save(first, "PNG")
    loader = ds.Loader(thumbnails(tmp_path, 4))

    def held_after_an_epoch():
        assert sum(len(labels) for _, labels in loader) == 4
        return sum(loader.stats()["memory"].values())

    assert held_after_an_epoch() > 25 * MB
    first.write_bytes(small)
    assert any(held_after_an_epoch() < 8 * MB for _ in range(200))


def test_a_cuda_fault_reaches_the_loop_with_advice(emulator):
    with ds.Loader(ds.NumpySlicesDataset(np.arange(100_000)).batch(10)) as loader:
        batches = iter(loader)
        next(batches)
        emulator.inject_fault()
        with pytest.raises(RuntimeError, match="CUDA failed on cuda:0.*CUDA_LAUNCH_BLOCKING"):
            list(batches)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_running_out_of_gpu_memory_reaches_the_loop_and_the_loader_goes_on(emulator, on_error):
    dataset = ds.NumpySlicesDataset(np.full((2, 2, 2, 3), 7, np.uint8)).map(vision.Pad(600, 7)).batch(2)
    loader = ds.Loader(dataset, on_error=on_error)
    total_bytes, emulator.total_bytes = emulator.total_bytes, emulator.live_bytes("device") + 4 * MB
    with pytest.raises(MemoryError, match="Out of GPU memory.*Lower the batch size"):
        list(loader)
    emulator.total_bytes = total_bytes
    [(images,)] = loader
    assert (images.asnumpy() == 7).all() and not loader.skipped


def test_a_mapped_npy_file_is_shuffled_without_being_loaded(backend, tmp_path):
    rows = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.int32, (2000, 1 << 16))  # 500 MB, nearly all holes
    rows[:, 0] = np.arange(len(rows))
    np.save(tmp_path / "y.npy", np.arange(len(rows)))
    with ds.Loader(ds.NpyDataset([tmp_path / "x.npy", tmp_path / "y.npy"], shuffle=True).take(16).batch(16)) as loader:
        [(x, y)] = loader
        assert sum(loader.stats()["memory"].values()) < 50 * MB
    assert x.asnumpy()[:, 0].tolist() == y.asnumpy().tolist() != list(range(16))
