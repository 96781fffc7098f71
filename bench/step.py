"""A real training step behind a loader."""

import time

import torch
import torchvision
from torch import nn

from bench.timing import Batches
from bench.workloads import DEIT_CLASSES, SIDE


def _network(device: str) -> nn.Module:
    """ResNet-50 on a GPU. On a CPU that would hide every loader, so a small network stands in."""
    if device == "cuda":
        torch.backends.cudnn.benchmark = True
        return torchvision.models.resnet50().to(device, memory_format=torch.channels_last)
    layers: list[nn.Module] = []
    for inputs, outputs, size, stride in ((3, 32, 8, 8), (32, 64, 3, 2), (64, 128, 3, 2)):
        layers += [nn.Conv2d(inputs, outputs, size, stride), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, DEIT_CLASSES))


class Training:
    def __init__(self, device: str, batch_size: int) -> None:
        self._device, self._network = device, _network(device)
        self._optimizer = torch.optim.SGD(self._network.parameters(), lr=0.01, momentum=0.9)
        # The first step is slow, and would give a loader a head start.
        self._step(torch.rand(batch_size, 3, SIDE, SIDE, device=device), torch.zeros(batch_size, device=device))

    def over(self, batches: Batches, waits: list[float]) -> Batches:
        """Pass each batch on after training on it, and note how long it was waited for."""
        while True:
            start = time.perf_counter()
            images, labels = (part if torch.is_tensor(part) else torch.from_dlpack(part) for part in next(batches))
            if self._device == "cuda":  # a batch may be handed over before the device has made it
                torch.cuda.current_stream().synchronize()
            waits.append(time.perf_counter() - start)
            self._step(images, labels)
            yield images, labels

    def _step(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        with torch.autocast(self._device, torch.bfloat16, enabled=self._device == "cuda"):
            loss = nn.functional.cross_entropy(self._network(images), labels.reshape(-1).long())
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        loss.item()  # waits for the step, so that it is not taken for the next batch's delay
