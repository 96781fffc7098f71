"""Datasets, samplers and the loader, with the names and arguments of `mxnet.gluon.data`."""

from gpuloader.gluon.data import vision
from gpuloader.gluon.data.dataloader import DataLoader
from gpuloader.gluon.data.dataset import ArrayDataset, Dataset, RecordFileDataset, SimpleDataset
from gpuloader.gluon.data.sampler import BatchSampler, FilterSampler, RandomSampler, Sampler, SequentialSampler

__all__ = [
    "ArrayDataset",
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "FilterSampler",
    "RandomSampler",
    "RecordFileDataset",
    "Sampler",
    "SequentialSampler",
    "SimpleDataset",
    "vision",
]
