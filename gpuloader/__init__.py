"""A data loader for training on NVIDIA GPUs."""

__version__ = "0.1.0"
