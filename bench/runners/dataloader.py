"""torch's DataLoader with torchvision's decoder and v2 transforms on uint8, and persistent workers.

Arrays that need no random draws are indexed a batch at a time. Whole batches are turned into floats, in the workers or
in the loop; on a GPU, after the upload.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torchvision
from torch.utils import data
from torchvision import io
from torchvision.transforms import v2

from bench import inputs
from bench.timing import Batches
from bench.workloads import CIFAR_PADDING, DEIT_CLASSES, DEIT_ERASING, DEIT_MIXUP, MEAN, SIDE, STD, VAL_SIDE, Job


def versions(job: Job) -> dict[str, str]:
    return {"torch": torch.__version__, "torchvision": torchvision.__version__}


def worker_counts(job: Job) -> list[dict[str, Any]]:
    return [{"processes": count} for count in (job.threads, job.threads * 3 // 2 if job.threads > 1 else 0)]


def settings(job: Job) -> list[dict[str, Any]]:
    cores = job.threads
    if job.recipe in ("mnist", "patches", "python"):
        pairs = dict.fromkeys([(0, 1), (0, cores), (min(cores, 4), 1), (cores, 1)])
        return [{"processes": processes, "threads": threads} for processes, threads in pairs]
    found = worker_counts(job)
    if job.recipe == "decode":
        return [*found, {"processes": 0}]
    return found if job.device == "cuda" else [*found, {"processes": cores, "floats_in_workers": True}]


def transform(recipe: str) -> Callable[[Any], Any]:
    """The work on one uint8 CHW image."""
    flip = v2.RandomHorizontalFlip()
    if recipe == "deit":
        crop = v2.RandomResizedCrop(SIDE, interpolation=v2.InterpolationMode.BICUBIC)
        # Erasing with the mean is erasing with 0 after normalising.
        erase = v2.RandomErasing(DEIT_ERASING, value=[round(mean) for mean in MEAN])
        return v2.Compose([crop, flip, v2.RandAugment(2, 9), erase])
    steps = {
        "val": [v2.Resize(VAL_SIDE, antialias=False), v2.CenterCrop(SIDE)],
        "cifar": [v2.RandomCrop(32, padding=CIFAR_PADDING), flip],
        "faces": [flip],
        "decode": [v2.Identity()],
    }
    return v2.Compose(steps.get(recipe, [v2.RandomResizedCrop(SIDE, antialias=recipe == "antialiased"), flip]))


def normalized(images: torch.Tensor) -> torch.Tensor:
    return v2.functional.normalize(images.float(), list(MEAN), list(STD), inplace=True)


class _Samples(data.Dataset):
    def __init__(self, job: Job) -> None:
        self._recipe, self._transform = job.recipe, transform(job.recipe)
        self._rows: Any
        if job.recipe == "cifar":
            pixels, labels = inputs.arrays(job.recipe, job.path)
            self._rows = data.TensorDataset(
                torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous(), torch.tensor(labels)
            )
        else:
            self._rows = (
                inputs.Records(job.path) if job.recipe == "faces" else list(zip(*inputs.listing(job.path), strict=True))
            )

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image, label = self._rows[index]
        if self._recipe != "cifar":
            image = io.decode_image(torch.from_numpy(image) if self._recipe == "faces" else image, io.ImageReadMode.RGB)
        return self._transform(image), label


class _Batches(data.Dataset):
    def __init__(self, job: Job) -> None:
        self._images, self._labels = inputs.arrays(job.recipe, job.path)

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, rows: Any) -> tuple[Any, Any]:
        return torch.from_numpy(self._images[rows]), torch.from_numpy(self._labels[rows])


def _finisher(recipe: str) -> Callable[[Any, Any], tuple[Any, Any]]:
    """The work on a whole batch."""
    if recipe == "deit":
        mix = v2.RandomChoice(
            [v2.MixUp(alpha=DEIT_MIXUP, num_classes=DEIT_CLASSES), v2.CutMix(num_classes=DEIT_CLASSES)]
        )
        return lambda images, labels: mix(normalized(images), labels)

    def quarters(images: torch.Tensor) -> torch.Tensor:
        half = SIDE // 2
        return images.view(-1, 2, half, 2, half, 3).transpose(2, 3).reshape(-1, 4, half, half, 3)

    finish: Callable[[Any], Any] = {
        "mnist": lambda images: images.float().mul_(1 / 255),
        "patches": lambda images: quarters(images).float().mul_(1 / 255),
        "python": lambda images: images,
        "decode": lambda images: images,
    }.get(recipe, normalized)
    return lambda images, labels: (finish(images), labels)


def _listed(samples: list[tuple[Any, int]]) -> tuple[Any, Any]:
    return [image for image, _ in samples], torch.tensor([label for _, label in samples])


def endless(
    job: Job, rows: Any, processes: int, collate: Any = None, threads: int | None = None, **options: Any
) -> Iterator[Any]:
    """Epoch after epoch of shuffled batches, unless `options` say how to draw them."""
    if job.workload != "step":  # the loop's idle OpenMP threads spin, which takes cores from the workers
        torch.set_num_threads(threads or max(job.threads // 4, 1))
    torch.manual_seed(0)
    loader = data.DataLoader(
        rows,
        num_workers=processes,
        collate_fn=collate,
        persistent_workers=processes > 0,
        pin_memory=job.device == "cuda",
        **(options or {"batch_size": job.batch_size, "shuffle": True, "drop_last": True}),
    )
    while True:
        yield from loader


def uploaded(job: Job, value: Any) -> Any:
    if job.device != "cuda":
        return value
    return [uploaded(job, each) for each in value] if isinstance(value, list | tuple) else value.cuda(non_blocking=True)


def batches(job: Job, processes: int, threads: int | None = None, floats_in_workers: bool = False) -> Batches:
    finish = _finisher(job.recipe)
    if job.recipe in ("mnist", "patches"):
        arrays = _Batches(job)
        sampler = inputs.shuffled_batches(len(arrays), job.batch_size)
        loader = endless(job, arrays, processes, None, threads, batch_size=None, sampler=sampler)
    else:
        collate: Any = _listed if job.recipe == "decode" else data.default_collate
        rows = inputs.Vectors(job.path) if job.recipe == "python" else _Samples(job)
        in_workers = (lambda samples: finish(*collate(samples))) if floats_in_workers else collate
        loader = endless(job, rows, processes, in_workers, threads)
    for batch in loader:
        yield uploaded(job, batch) if floats_in_workers else finish(*uploaded(job, batch))
