"""`Loader` and `gpuloader.torch.DataLoader` under trainers. The reference for the second is torch's own loader."""

import json

import pytest

import gpuloader as ds
from tests.pipeline.helpers import flat, numbers
from tests.training.test_torchrun import torchrun

for library in ("torchvision", "lightning", "accelerate", "transformers"):
    pytest.importorskip(library)

import torch  # noqa: E402
from accelerate import Accelerator, skip_first_batches  # noqa: E402
from accelerate.state import AcceleratorState, GradientState  # noqa: E402

import gpuloader.torch  # noqa: E402
from tests.training import trainers  # noqa: E402
from tests.training.trainers import ROWS, door, native, under_accelerate, under_lightning, under_transformers  # noqa: E402

TorchLoader = torch.utils.data.DataLoader
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _forget_accelerate():
    yield
    AcceleratorState._reset_state(True)
    GradientState._reset_state()


def test_what_trainers_read_of_a_loader():
    loader = ds.Loader(numbers(18).shard(3, 1).map(abs).batch(4).map(abs))
    assert (len(loader), len(loader.dataset), loader.batch_size) == (2, 18, 4)
    assert ds.Loader(numbers(3)).batch_size is None
    with pytest.raises(TypeError, match="get_dataset_size"):
        len(native(stream=True).dataset)


@pytest.mark.parametrize(
    "make", [lambda: ds.Loader(numbers(ROWS).batch(5), framework="torch", as_dict=True), lambda: door(shuffle=False)]
)
def test_lightning_validates_tests_and_predicts(make):
    model, rows = trainers.Model(), list(range(ROWS))
    trainers.lightning_trainer(max_epochs=2, num_sanity_val_steps=0).fit(model, make(), make())
    for method in ("validate", "test", "predict"):
        getattr(trainers.lightning_trainer(), method)(model, make())
    assert flat(model.trained) == rows * 2 and model.checked == rows * 5


def test_lightning_keeps_our_keywords_when_it_builds_the_loader_again():
    class Model(trainers.Model):
        def predict_dataloader(self):
            return door(shuffle=False, dtype="float16")

        def predict_step(self, batch, number):
            return batch["image"].dtype

    for given in ([], [door(shuffle=False, dtype="float16")]):
        assert trainers.lightning_trainer().predict(Model(), *given) == [torch.float16] * 6


class Unsized(torch.utils.data.IterableDataset):
    def __iter__(self):
        return map(trainers.Named().__getitem__, range(ROWS))


@pytest.mark.parametrize(("step", "every"), [(2, 1), (5, 1), (8, 1), (6, None)])
@pytest.mark.parametrize(
    "make", [lambda: native(stream=True), lambda: gpuloader.torch.DataLoader(Unsized(), 4)], ids=["native", "door"]
)
def test_lightning_resumes_a_stream_where_it_stopped(tmp_path, make, step, every):
    whole, _ = under_lightning(make(), tmp_path, every=every)
    assert sorted(flat(whole)) == sorted([*range(ROWS)] * 2)
    assert under_lightning(make(), tmp_path, step, every)[0] == whole[step:]


@pytest.mark.parametrize("workers", [0, 1])
def test_lightning_trains_as_with_torchs_loader_and_resumes(tmp_path, workers):
    options = {"accumulate_grad_batches": 2}
    whole, loader = under_lightning(door(num_workers=workers), tmp_path, **options)
    assert whole == under_lightning(door(TorchLoader, num_workers=workers), tmp_path / "torch", **options)[0]
    assert loader.stats()["read"]["source"] == 2 * ROWS
    for step in (1, 3, 4):
        assert under_lightning(door(num_workers=workers), tmp_path, step, **options)[0] == whole[2 * step :]


@pytest.mark.parametrize("make", [native, door, lambda: gpuloader.torch.DataLoader(Unsized(), 4)])
def test_lightning_resumes_an_epoch_that_it_cut_short_with_a_whole_one(tmp_path, make):
    whole, _ = under_lightning(make(), tmp_path, limit_train_batches=5)
    for step in (4, 5):
        assert under_lightning(make(), tmp_path, step, limit_train_batches=5)[0] == whole[step:]


@pytest.mark.parametrize("make", [native, door])
def test_lightning_loses_no_row_to_another_batch_size(tmp_path, make):
    whole, _ = under_lightning(make(), tmp_path)
    with pytest.raises(ValueError, match="end this epoch early"):
        under_lightning(make(batch_size=8), tmp_path, 2)
    assert flat(under_lightning(make(batch_size=2), tmp_path, 2)[0]) == flat(whole[2:])
    assert sorted(flat(under_lightning(make(batch_size=8), tmp_path, 6)[0])) == list(range(ROWS))


@pytest.mark.parametrize("stream", [False, True])
def test_accelerate_steps_at_the_end_of_a_native_epoch(stream):
    steps, _ = under_accelerate(Accelerator.prepare, native(stream=stream))
    assert [synced for _, synced in steps] == [False, False, False, True, False, True] * 2
    assert not GradientState().in_dataloader


@pytest.mark.parametrize("stream", [False, True])
def test_accelerate_resumes_a_native_loader_either_way(tmp_path, stream):
    def prepared():
        accelerator = Accelerator(cpu=True)
        accelerator.register_for_checkpointing(loader := accelerator.prepare(native(stream=stream)))
        return accelerator, loader

    (accelerator, loader), whole = prepared(), []
    loader.set_epoch(3)
    for batch in loader:
        whole.append(batch["x"].tolist())
        if len(whole) == 2:
            accelerator.save_state(tmp_path)
    accelerator, loader = prepared()
    accelerator.load_state(tmp_path)
    assert [batch["x"].tolist() for batch in loader] == whole[2:]
    loader.set_epoch(3)
    assert [batch["x"].tolist() for batch in skip_first_batches(loader, 2)] == whole[2:]


def test_accelerate_keeps_the_engine_through_prepare_and_warns_without():
    expected, _ = under_accelerate(Accelerator.prepare, door(TorchLoader))
    steps, loader = under_accelerate(gpuloader.torch.prepare, door(dtype="float16"))
    assert steps == expected and loader.stats()["read"]["source"] == 2 * ROWS
    rest = gpuloader.torch.adopt(skip_first_batches(loader, 4), dtype="float16")
    assert [batch["image"].dtype for batch in rest] == [torch.float16] * 2
    with pytest.warns(UserWarning, match="gpuloader.torch.prepare"):
        assert under_accelerate(Accelerator.prepare, door())[0] == expected
    with pytest.raises(TypeError, match="adopt"):
        gpuloader.torch.adopt(native())


def test_a_prepared_loaders_state_allows_for_accelerates_reading_ahead():
    loader, resumed = (gpuloader.torch.prepare(Accelerator(cpu=True), door()) for _ in range(2))
    seen = [(batch["x"].tolist(), loader.state_dict()) for batch in loader]
    resumed.load_state_dict(seen[1][1])
    assert [batch["x"].tolist() for batch in resumed] == [rows for rows, _ in seen[2:]]


def test_accelerate_dispatches_an_iterable_dataset():
    steps, loader = under_accelerate(gpuloader.torch.prepare, gpuloader.torch.DataLoader(Unsized(), 4))
    assert flat(rows for rows, _ in steps) == [*range(ROWS)] * 2 and loader.stats()["read"]["source"] == 2 * ROWS


@pytest.mark.parametrize("step", [1, 3, 4])
def test_the_hugging_face_trainer_resumes_a_native_loader(tmp_path, step):
    whole, _ = under_transformers(tmp_path, native(), gradient_accumulation_steps=2)
    assert sorted(flat(whole)) == sorted([*range(ROWS)] * 2) and whole[:6] != whole[6:]
    assert under_transformers(tmp_path, native(), step, gradient_accumulation_steps=2)[0] == whole[2 * step :]


def test_the_hugging_face_trainer_keeps_the_engine_through_adopt(tmp_path):
    whole, loader = under_transformers(tmp_path, adopting=True, gradient_accumulation_steps=2)
    assert whole == under_transformers(tmp_path / "torch", gradient_accumulation_steps=2)[0]
    assert loader.stats()["read"]["source"] == 2 * ROWS
    rest, loader = under_transformers(tmp_path, None, 4, True, gradient_accumulation_steps=2)
    assert rest == whole[8:] and loader.stats()["read"]["source"] == 16


def test_on_two_ranks(tmp_path):
    job = torchrun(2, "-m", "tests.training.trainers", tmp_path)
    assert job.returncode == 0, job.stderr
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    for found in ranks:
        assert "shard" in found["unsharded"] and found["gathered"] == list(range(ROWS - 3))
        assert [synced for _, synced in found["accelerate native"]] == [False, True, True] * 2
        found["accelerate native"] = [rows for rows, _ in found["accelerate native"]]
        for library in ("lightning", "accelerate", "transformers"):
            assert found[f"{library} door"] == found[f"{library} torch"] and found[f"{library} door read"] == ROWS
        for name in ("lightning door", "lightning native", "transformers door", "transformers native"):
            assert found[f"{name} resumed"] == found[name][4:], name
    for name in ("lightning door", "lightning native", "accelerate native", "transformers native"):
        for epoch in (slice(3), slice(3, 6)):
            assert sorted(flat(flat(found[name][epoch] for found in ranks))) == list(range(ROWS)), name
