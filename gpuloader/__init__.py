"""A data loader for training on NVIDIA GPUs, with the API of `mindspore.dataset`."""

import sys

from gpuloader import config, mindspore_names, recipes, transforms, vision
from gpuloader.core.errors import DamagedSampleError, DataError
from gpuloader.core.ragged import Ragged
from gpuloader.datasets.annotated import CocoDataset, SegmentationDataset, VOCDataset, YoloDataset
from gpuloader.datasets.arguments import DatasetCache
from gpuloader.datasets.dataset import Dataset, mix
from gpuloader.datasets.dataset import zip_datasets as zip
from gpuloader.datasets.files import (
    Cifar10Dataset,
    Cifar100Dataset,
    CSVDataset,
    FashionMnistDataset,
    ImageFolderDataset,
    ImageListDataset,
    ManifestDataset,
    MnistDataset,
    TextFileDataset,
)
from gpuloader.datasets.python import GeneratorDataset, NpyDataset, NumpySlicesDataset
from gpuloader.datasets.records import (
    HuggingFaceDataset,
    ImageRecordDataset,
    MindDataset,
    ParquetDataset,
    RecordFileDataset,
    TFRecordDataset,
    WebDataset,
)
from gpuloader.datasets.roles import Boxes, Image, Mask, Outlines, Points
from gpuloader.datasets.schema import Schema
from gpuloader.order.own_samplers import Sampler
from gpuloader.order.samplers import (
    DistributedSampler,
    PKSampler,
    RandomSampler,
    SequentialSampler,
    Shuffle,
    SubsetRandomSampler,
    SubsetSampler,
    WeightedRandomSampler,
)
from gpuloader.pipeline.loading.loader import Loader
from gpuloader.pipeline.running.batching import BatchInfo

__all__ = [
    "BatchInfo",
    "Boxes",
    "CSVDataset",
    "Cifar100Dataset",
    "Cifar10Dataset",
    "CocoDataset",
    "DamagedSampleError",
    "DataError",
    "Dataset",
    "DatasetCache",
    "DistributedSampler",
    "FashionMnistDataset",
    "GeneratorDataset",
    "HuggingFaceDataset",
    "Image",
    "ImageFolderDataset",
    "ImageListDataset",
    "ImageRecordDataset",
    "Loader",
    "ManifestDataset",
    "Mask",
    "MindDataset",
    "MnistDataset",
    "NpyDataset",
    "NumpySlicesDataset",
    "Outlines",
    "PKSampler",
    "ParquetDataset",
    "Points",
    "Ragged",
    "RandomSampler",
    "RecordFileDataset",
    "Sampler",
    "Schema",
    "SegmentationDataset",
    "SequentialSampler",
    "Shuffle",
    "SubsetRandomSampler",
    "SubsetSampler",
    "TFRecordDataset",
    "TextFileDataset",
    "VOCDataset",
    "WebDataset",
    "WeightedRandomSampler",
    "YoloDataset",
    "config",
    "mix",
    "recipes",
    "transforms",
    "vision",
    "zip",
]

mindspore_names.add_to(sys.modules[__name__])

__version__ = "0.1.0"
