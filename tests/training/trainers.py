"""Loaders under Lightning, accelerate and the Hugging Face Trainer. As a script, it is one of two ranks.

Each runner gives the rows that every step trained on. A row is an image and its number, `x`.
"""

import json
import os
import sys
from pathlib import Path

import lightning
import numpy as np
import torch
import transformers
from accelerate import Accelerator
from lightning.pytorch.callbacks import ModelCheckpoint

import gpuloader as ds
import gpuloader.torch
from tests.torch_door.helpers import cifar, plain

ROWS = 24


def native(count=ROWS, stream=False, shard=True, batch_size=4):
    rows = ds.NumpySlicesDataset(np.arange(count), ["x"], shuffle=True)
    rows = ds.GeneratorDataset(lambda: iter(range(count)), ["x"]).shuffle(8) if stream else rows
    return ds.Loader((rows.shard() if shard else rows).batch(batch_size), framework="torch", as_dict=True)


class Named(torch.utils.data.Dataset):
    def __init__(self):
        self.pixels, self.transform = cifar(count=ROWS).data, gpuloader.torch.defer(plain())

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return {"image": self.transform(self.pixels[index]), "x": index}


def door(kind=gpuloader.torch.DataLoader, **arguments):
    torch.manual_seed(0)
    return kind(Named(), **{"batch_size": 4, "shuffle": True} | arguments)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.trained, self.checked = [], []

    def forward(self, x, image=None):
        self.trained.append(x.tolist())
        return {"loss": (self.weight - x).square().mean()}

    def training_step(self, batch, number):
        return self(**batch)["loss"]

    def validation_step(self, batch, number):
        self.checked += batch["x"].tolist()

    test_step = predict_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def lightning_trainer(**options):
    quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"), False)
    return lightning.Trainer(accelerator="cpu", **quiet | options)


def under_lightning(loader, folder, resume_at=None, every=1, **options):
    saving, model = ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=every), Model()
    trainer = lightning_trainer(max_epochs=2, enable_checkpointing=True, callbacks=[saving], **options)
    trainer.fit(model, loader, ckpt_path=resume_at and Path(folder) / f"step={resume_at}.ckpt")
    return model.trained, trainer.train_dataloader


def under_transformers(folder, loader=None, resume_at=None, adopting=False, **options):
    """Without a loader, the trainer builds its own."""
    used, adopt = [], gpuloader.torch.adopt if adopting else lambda loader: loader

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            used.append(self.accelerator.prepare(loader) if loader else adopt(super().get_train_dataloader()))
            return used[-1]

        def get_resumed_dataloader(self, *arguments):
            used.append(adopt(super().get_resumed_dataloader(*arguments)))
            return used[-1]

    quiet = {"use_cpu": True, "report_to": [], "disable_tqdm": True, "per_device_train_batch_size": 4}
    arguments = transformers.TrainingArguments(str(folder), num_train_epochs=2, save_steps=1, **quiet | options)
    Trainer(model := Model(), arguments, train_dataset=Named()).train(resume_at and f"{folder}/checkpoint-{resume_at}")
    return model.trained, used[-1]


def under_accelerate(prepare, loader, accumulation=4):
    """Each step's rows, and whether the optimizer stepped."""
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=accumulation)
    model, loader, steps = accelerator.prepare(Model()), prepare(accelerator, loader), []
    for _ in range(2):
        for batch in loader:
            with accelerator.accumulate(model):
                steps.append([batch["x"].tolist(), accelerator.sync_gradients])
    return steps, loader


def rank(folder):
    found, ddp = {}, {"devices": 2, "strategy": "ddp"}
    torch.distributed.init_process_group("gloo")

    def note(name, rows, loader):
        found[name] = rows
        if hasattr(loader, "stats"):
            found[f"{name} read"] = loader.stats()["read"]["source"]
        torch.distributed.barrier()

    for name, make in {"torch": lambda: door(torch.utils.data.DataLoader), "door": door, "native": native}.items():
        place = f"{folder}/{name}"
        note(f"lightning {name}", *under_lightning(make(), place, **ddp))
        note(f"lightning {name} resumed", *under_lightning(make(), place, 4, **ddp))
        prepare = gpuloader.torch.prepare if name == "door" else Accelerator.prepare
        note(f"accelerate {name}", *under_accelerate(prepare, make(), 2))
        for label, step in ((name, None), (f"{name} resumed", 4)):
            loader = make() if name == "native" else None
            note(f"transformers {label}", *under_transformers(place, loader, step, name == "door", ddp_backend="gloo"))
    accelerator = Accelerator(cpu=True)
    gathered = (
        accelerator.gather_for_metrics(batch["x"].tolist(), use_gather_object=True) for batch in native(ROWS - 3)
    )
    found["gathered"] = sorted(row for rows in gathered for row in rows)
    try:
        under_accelerate(Accelerator.prepare, native(shard=False))
    except ValueError as error:
        found["unsharded"] = str(error)
    torch.distributed.barrier()
    (Path(folder) / f"{os.environ['RANK']}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    rank(sys.argv[1])
