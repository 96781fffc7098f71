"""torch's `DataLoader`, with torchvision's and timm's transforms run by the engine. Importing this imports torch."""

from gpuloader.torch.dataloader import DataLoader
from gpuloader.torch.deferring import defer
from gpuloader.torch.trainers import adopt, prepare

__all__ = ["DataLoader", "adopt", "defer", "prepare"]
