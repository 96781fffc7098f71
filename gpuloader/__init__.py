"""A data loader for training on NVIDIA GPUs, with the API of `mindspore.dataset`."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from gpuloader import config, mindspore_names
from gpuloader.core import first_use
from gpuloader.core.errors import DamagedSampleError, DataError
from gpuloader.core.ragged import Ragged
from gpuloader.datasets.arguments import DatasetCache
from gpuloader.datasets.dataset import Dataset, mix
from gpuloader.datasets.dataset import zip_datasets as zip
from gpuloader.datasets.roles import Boxes, Image, Mask, Outlines, Points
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

# These are loaded on first use. A program needs few of them, and a worker process often none.
if TYPE_CHECKING:
    from gpuloader import recipes, transforms, vision
    from gpuloader.datasets.annotated import CocoDataset, SegmentationDataset, VOCDataset, YoloDataset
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
    from gpuloader.datasets.schema import Schema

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


def _on_first_use(name: str) -> Any:
    if name.islower():
        return importlib.import_module(f"gpuloader.{name}")
    return first_use.find("gpuloader.datasets", "python files records annotated schema", name)


mindspore_names.add_to(config)
mindspore_names.add_to_package(sys.modules[__name__], _on_first_use)

__version__ = "0.1.0"
