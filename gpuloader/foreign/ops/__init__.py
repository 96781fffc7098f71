"""Ops with torchvision's and timm's meaning, where that of `gpuloader.vision` differs. They are not public."""
