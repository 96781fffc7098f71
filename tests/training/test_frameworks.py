import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpuloader as ds
from gpuloader import transforms, vision
from tests.pipeline.helpers import image_folder, numbers

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 5, 7, 3), np.uint8)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def device(request, backend):
    """torch has no streams without a GPU."""
    if backend == "cuda" and not request.config.getoption("--real-gpu"):
        pytest.skip("needs a real GPU")
    return backend


def test_neither_framework_nor_cupy_is_imported_unasked():
    code = "import sys, gpuloader as ds; ds.config.set_device('cpu'); list(ds.NumpySlicesDataset([1]).shard())"
    code += "; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, check=True
    )
    modules = set(loaded.stdout.decode().split())
    assert "gpuloader" in modules and not modules & {"torch", "jax", "cupy", "cv2", "pyarrow"}


def test_built_in_labels_become_int64_and_a_users_types_stay(torch, device, tmp_path):
    image_folder(tmp_path, 4)
    folder = ds.ImageFolderDataset(tmp_path, shuffle=False, decode=True)
    [(images, labels)] = ds.Loader(folder.batch(4), framework="torch")
    assert (images.dtype, labels.dtype, labels.tolist(), images.device.type) == (
        torch.uint8,
        torch.int64,
        [0, 0, 1, 1],
        device,
    )
    [(_, labels)] = ds.Loader(folder.map(transforms.TypeCast("int16"), "label").batch(4), framework="torch")
    assert labels.dtype == torch.int16
    own = ds.NumpySlicesDataset({"label": np.int32([1]), "name": ["a"]}).batch(1)
    [row] = ds.Loader(own, framework="torch", as_dict=True)
    assert row["label"].dtype == torch.int32 and row["name"].tolist() == ["a"]


@pytest.mark.parametrize("channels_last", [False, True])
def test_bfloat16_and_channels_last(torch, device, channels_last):
    dataset = ds.NumpySlicesDataset((PIXELS, np.ones(6, np.float32))).map(vision.ToTensor()).batch(4)
    batches = list(ds.Loader(dataset, framework="torch", dtype="bfloat16", channels_last=channels_last))
    expected = (torch.from_numpy(PIXELS).permute(0, 3, 1, 2) * np.float32(1 / 255)).bfloat16()
    assert torch.equal(torch.cat([images for images, _ in batches]).cpu(), expected)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    assert all(
        images.is_contiguous(memory_format=layout) and weights.dtype == torch.float32 for images, weights in batches
    )


def test_held_tensors_are_never_overwritten(torch, device):
    data = np.arange(40, dtype=np.float32).repeat(1 << 18).reshape(40, -1)
    loader = ds.Loader(ds.NumpySlicesDataset(data).batch(2), framework="torch")
    views = [batch[:, -1] for _ in range(2) for (batch,) in loader]
    assert torch.cat(views).tolist() == list(range(40)) * 2


@pytest.mark.parametrize("workers", [1, 2])
def test_a_torch_dataset_is_a_source(torch, workers):
    features, targets = torch.randn(9, 3), torch.arange(9)
    source = torch.utils.data.Subset(torch.utils.data.TensorDataset(features, targets), range(9))
    dataset = ds.GeneratorDataset(source, ["x", "y"], num_parallel_workers=workers).batch(9)
    [(x, y)] = ds.Loader(dataset, framework="torch")
    assert torch.equal(x, features) and torch.equal(y, targets)


def test_a_torch_iterable_dataset_and_sampler_work(torch):
    class Counting(torch.utils.data.IterableDataset):
        def __iter__(self):
            return ({"a": n, "b": -n} for n in range(3))

    assert [list(map(int, row)) for row in ds.GeneratorDataset(Counting(), ["b", "a"])] == [[0, 0], [-1, 1], [-2, 2]]
    assert sorted(int(x) for (x,) in numbers(9, sampler=torch.utils.data.SubsetRandomSampler([7, 2]))) == [2, 7]


def test_jax_arrays(backend):
    jax = pytest.importorskip("jax")
    dataset = ds.NumpySlicesDataset((PIXELS, np.arange(6))).map(vision.Rescale(0.5, 0)).batch(4)
    batches = list(ds.Loader(dataset, framework="jax", dtype="bfloat16"))
    assert all(isinstance(array, jax.Array) for batch in batches for array in batch)
    images = np.concatenate([images for images, _ in batches])
    assert images.dtype == jax.numpy.bfloat16 and np.array_equal(images, PIXELS / 2)
    assert [labels.tolist() for _, labels in batches] == [[0, 1, 2, 3], [4, 5]]
    with pytest.raises(ValueError, match="jax_enable_x64"):
        list(ds.Loader(ds.NumpySlicesDataset([2**40]), framework="jax"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("saved_at", "every"), [(7, 7), (10, 5), (10, None)], ids=["mid-epoch", "last step", "end"])
def test_lightning_trains_and_resumes_from_its_checkpoint(torch, tmp_path, saved_at, every):
    lightning = pytest.importorskip("lightning")

    def fit(checkpoint=None):
        seen = []

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.zeros(()))

            def training_step(self, batch, number):
                seen.append(batch[0].tolist())
                return (self.weight - batch[0]).square().mean()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.01)

        saving = lightning.pytorch.callbacks.ModelCheckpoint(
            tmp_path, "{step}", save_top_k=-1, every_n_train_steps=every
        )
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=3, logger=False, enable_progress_bar=False, callbacks=[saving]
        )
        trainer.fit(
            Model(), ds.Loader(numbers(18, shuffle=True).shard().batch(4), framework="torch"), ckpt_path=checkpoint
        )
        return seen

    whole = fit()
    assert len(whole) == 15 and whole[:5] != whole[5:10]
    assert fit(tmp_path / f"step={saved_at}.ckpt") == whole[saved_at:]
