"""Image datasets and transforms, with the names and arguments of `mxnet.gluon.data.vision`."""

from gpuloader.gluon.data.vision import transforms
from gpuloader.gluon.data.vision.datasets import (
    CIFAR10,
    CIFAR100,
    MNIST,
    FashionMNIST,
    ImageFolderDataset,
    ImageRecordDataset,
)

__all__ = ["CIFAR10", "CIFAR100", "MNIST", "FashionMNIST", "ImageFolderDataset", "ImageRecordDataset", "transforms"]
