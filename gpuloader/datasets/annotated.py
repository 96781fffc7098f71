"""Datasets for detection, segmentation and pose. See docs/annotated-sources.md.

Their boxes, points and masks are declared, so they follow every op that moves the image.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuloader.datasets.arguments import DatasetCache, Sampling
from gpuloader.datasets.dataset import Dataset
from gpuloader.datasets.files import read_images
from gpuloader.sources.annotated.coco import CocoSource
from gpuloader.sources.annotated.pairs import open_pairs
from gpuloader.sources.annotated.voc import open_voc
from gpuloader.sources.annotated.yolo import YoloSource
from gpuloader.sources.decrypting import Decrypt
from gpuloader.storage.paths import Path


class CocoDataset(Dataset):
    """Images with a COCO JSON file. For detection: `image`, `bbox` (x, y, width, height), `category_id` and `iscrowd`.

    Each `task` has MindSpore's columns. `columns_list` chooses among those and `label` (the classes numbered from 0),
    `segmentation` (a mask for each object), `outlines`, `keypoints`, `area` and `image_id`. With `upright`, the
    annotations are for photos as their EXIF data turn them.
    """

    def __init__(
        self,
        dataset_dir: Path,
        annotation_file: Path,
        task: str = "Detection",
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        extra_metadata: bool = False,
        decrypt: Decrypt = None,
        *,
        columns_list: Sequence[str] | None = None,
        upright: bool = False,
    ) -> None:
        sampling = Sampling(
            "CocoDataset", num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache
        )
        source = CocoSource(dataset_dir, annotation_file, task, columns_list, extra_metadata, upright, decrypt)
        super().__init__(read_images(source, sampling, decode))


class VOCDataset(Dataset):
    """PASCAL VOC's folders. Columns: `image` and the mask `target`; or with `task="Detection"`, `image`, `bbox`
    (x, y, width, height), `label`, `difficult` and `truncate`.
    """

    def __init__(
        self,
        dataset_dir: Path,
        task: str = "Segmentation",
        usage: str = "train",
        class_indexing: Mapping[str, int] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        extra_metadata: bool = False,
        decrypt: Decrypt = None,
        *,
        upright: bool = False,
    ) -> None:
        sampling = Sampling(
            "VOCDataset", num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache
        )
        source = open_voc(dataset_dir, task, usage, class_indexing, extra_metadata, upright, decrypt)
        super().__init__(read_images(source, sampling, decode))


class YoloDataset(Dataset):
    """A split of a YOLO dataset. Columns: `image`, `boxes` (centre and sides, as shares of the image's) and `labels`.

    `columns_list` may add `keypoints`, or `outlines` and `masks`, where the label files have them.
    """

    def __init__(
        self,
        data_yaml: Path,
        split: str = "train",
        *,
        columns_list: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
    ) -> None:
        sampling = Sampling(
            "YoloDataset", num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache
        )
        super().__init__(read_images(YoloSource(data_yaml, split, columns_list), sampling, decode))


class SegmentationDataset(Dataset):
    """Images and masks of class ids, paired by their files' stems. Columns: `image` and `mask`.

    The suffixes are what else their stems end with, such as "_mask". Padding gives a mask the class `fill`.
    With `num_classes`, a mask that holds a value which is neither below that nor `fill` is a bad sample.
    """

    def __init__(
        self,
        images: Path,
        masks: Path,
        *,
        image_suffix: str = "",
        mask_suffix: str = "",
        fill: int = 0,
        num_classes: int | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
    ) -> None:
        sampling = Sampling(
            "SegmentationDataset", num_samples, num_parallel_workers, shuffle, sampler, num_shards, shard_id, cache
        )
        source = open_pairs(images, masks, image_suffix, mask_suffix, fill, num_classes)
        super().__init__(read_images(source, sampling, decode))
