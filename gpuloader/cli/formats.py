"""Telling a path's format and opening it, for the commands."""

import argparse
import fnmatch
import glob
import mmap
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gpuloader as ds
from gpuloader.core.redaction import public
from gpuloader.sources.image_list.finding import is_image_name
from gpuloader.sources.records import recordio, tfrecord, webdataset
from gpuloader.storage import paths

_TABLE_HEAD_BYTES = 4096


def _tfrecord(path: str, **options: Any) -> ds.Dataset:
    return ds.TFRecordDataset(path, compression_type="GZIP" if path.endswith(".gz") else None, **options)


def _file_in(path: str, usual: str, pattern: str) -> str:
    """The file itself, or a folder's one file with the usual name, or else its one such file."""
    path = paths.absolute("the command", "path", path)
    found = glob.glob(usual, root_dir=path) or glob.glob(pattern, root_dir=path)
    return paths.file("the command", "path", os.path.join(path, found[0]) if len(found) == 1 else path)


def _coco(path: str, images: str | None = None, **options: Any) -> ds.Dataset:
    """With every kind of annotation that the file has."""
    file = Path(_file_in(path, "*.coco.json", "*.json"))
    part = file.stem.rpartition("_")[2]  # as in annotations/instances_train2017.json
    near = [base / name for base in file.parents[:2] for name in (f"images/{part}", part, "images", "data")]
    folder = images or next(filter(Path.is_dir, near), file.parent)
    if not file.stat().st_size:
        return ds.CocoDataset(folder, file)  # which says what is wrong
    with open(file, "rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as text:

        def has(key: str, value: str = "") -> bool:
            return re.search(rf'"{key}"\s*:\s*{value}'.encode(), text) is not None

        if has("segments_info") or (has("caption") and not has("category_id")):
            return ds.CocoDataset(folder, file, "Panoptic" if has("segments_info") else "Captioning", **options)
        columns = ["image", *["bbox"] * has("bbox", r"\[\s*[^\]\s]"), "category_id"]
        if has("segmentation", r"[\[{]\s*[^\]\s]"):
            columns.append("outlines" if has("segmentation", r"(\[\s*\]|null)") else "segmentation")
        columns += ["keypoints"] * has("keypoints", r"\[\s*[-\d]")
    return ds.CocoDataset(folder, file, columns_list=columns, **options)


def _yolo(path: str, split: str = "train", **options: Any) -> ds.Dataset:
    file = _file_in(path, "data.y*ml", "*.y*ml")
    more = "keypoints" if re.search(rb"^kpt_shape", Path(file).read_bytes(), re.MULTILINE) else "outlines"
    return ds.YoloDataset(file, split, columns_list=["image", "boxes", "labels", more], **options)


def _voc(path: str, split: str = "train", task: str | None = None, **options: Any) -> ds.Dataset:
    has_boxes = os.path.isdir(os.path.expanduser(f"{path}/ImageSets/Main"))
    return ds.VOCDataset(path, task or ("Detection" if has_boxes else "Segmentation"), split, **options)


def _segmentation(path: str, masks: str | None = None, mask_suffix: str = "", **options: Any) -> ds.Dataset:
    folders = (path, masks) if masks else (f"{path}/images", f"{path}/masks")
    return ds.SegmentationDataset(*folders, mask_suffix=mask_suffix, **options)


def _list(path: str, images: str | None = None, **options: Any) -> ds.Dataset:
    return ds.ImageListDataset(path, images, **options)


def _hugging_face(path: str, **options: Any) -> ds.Dataset:
    from datasets import load_from_disk

    return ds.HuggingFaceDataset(load_from_disk(os.path.expanduser(path)), **options)


def _ending(*suffixes: str) -> tuple[str, ...]:
    return tuple(f"*{suffix}" for suffix in suffixes)


@dataclass(frozen=True)
class Format:
    open: Callable[..., ds.Dataset]
    patterns: tuple[str, ...]  # of its files' names
    in_folder: tuple[str, ...] | None = None  # of the names that make a folder a dataset, if they are others
    options: tuple[str, ...] = ()


FORMATS = {
    "recordio": Format(ds.ImageRecordDataset, _ending(*recordio.SUFFIXES)),
    "webdataset": Format(ds.WebDataset, _ending(*webdataset.SUFFIXES)),
    "tfrecord": Format(_tfrecord, (*_ending(*filter(None, tfrecord.SUFFIXES)), "*.tfrecord-*", "*-of-" + "[0-9]" * 5)),
    "parquet": Format(ds.ParquetDataset, _ending(".parquet", ".pq")),
    "mindrecord": Format(ds.MindDataset, ("*.mindrecord", "*.mindrecord*[0-9]")),
    "huggingface": Format(_hugging_face, (), ("data-*-of-*.arrow",)),
    "mnist": Format(ds.MnistDataset, ("*-images?idx3-ubyte*",)),
    "cifar10": Format(ds.Cifar10Dataset, ("data_batch_?.bin", "test_batch.bin", "cifar-10-batches-bin")),
    "cifar100": Format(ds.Cifar100Dataset, ("train.bin", "test.bin", "cifar-100-binary")),
    "coco": Format(_coco, ("*.json",), ("*.coco.json",), ("images",)),
    "yolo": Format(_yolo, _ending(".yaml", ".yml"), ("data.y*ml",), ("split",)),
    "voc": Format(_voc, (), ("imagesets",), ("split", "task")),
    "segmentation": Format(_segmentation, (), (), ("masks", "mask_suffix")),
    "list": Format(_list, _ending(".tsv", ".jsonl"), (), ("images", "path_column", "label_column")),
    "manifest": Format(ds.ManifestDataset, ("*.manifest",), ()),
    "npy": Format(ds.NpyDataset, ("*.npy",), ()),
    "csv": Format(ds.CSVDataset, ("*.csv",), ()),
    "text": Format(ds.TextFileDataset, ("*.txt",), ()),
    "folder": Format(ds.ImageFolderDataset, ("*.zip",), ()),
}
_OPTIONS = {
    "images": "the images' folder, for a COCO file or a list",
    "masks": "the masks' folder, if the path is the images'",
    "mask_suffix": "what the masks' stems end with, such as _mask",
    "split": "of YOLO or VOC (default: train)",
    "task": "of VOC: Detection or Segmentation",
    "path_column": "of a list",
    "label_column": "of a list",
}


def add_path(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a folder, file, glob, brace range or URL")
    parser.add_argument("--format", choices=FORMATS, help="where the names do not tell")
    for name, meaning in _OPTIONS.items():
        parser.add_argument(_flag(name), help=meaning)


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def format_of(options: argparse.Namespace) -> str:
    if options.format or options.masks:
        return options.format or "segmentation"
    path = os.path.expanduser(public(options.path))
    is_folder = os.path.isdir(path)
    names = os.listdir(path) if is_folder else glob.glob(path) or [path]
    names = [name.lower() for name in map(os.path.basename, names) if not paths.is_hidden_name(name)]
    for name, known in FORMATS.items():
        patterns = known.in_folder if is_folder and known.in_folder is not None else known.patterns
        if any(fnmatch.filter(names, pattern) for pattern in patterns):
            return "list" if name in ("csv", "text") and _lists_images(path, options) else name
    if is_folder and {"images", "masks"}.issubset(names):
        return "segmentation"
    if any(map(is_image_name, names)) and not (is_folder and any(map(_is_shown_folder, Path(path).iterdir()))):
        return "list"
    if is_folder or not ("://" in path or glob.glob(path)):
        return "folder"  # which says what is wrong with a path that leads nowhere
    raise ValueError(f"The name of {os.path.basename(path)} tells no format. Give --format.")


def _is_shown_folder(path: Path) -> bool:
    return path.is_dir() and not paths.is_hidden_name(path.name)


def _lists_images(path: str, options: argparse.Namespace) -> bool:
    if options.images or options.path_column or options.label_column:
        return True
    if not os.path.isfile(path):
        return False
    with open(path, errors="replace") as file:
        words = re.split(r"""[\s,;"']+""", file.read(_TABLE_HEAD_BYTES))
    return any(is_image_name(word) and "://" not in word for word in words)


def open_dataset(options: argparse.Namespace, shuffle: bool = False, **more: Any) -> ds.Dataset:
    name = format_of(options)
    given = {option: value for option in _OPTIONS if (value := getattr(options, option))}
    if unused := [option for option in given if option not in FORMATS[name].options]:
        raise ValueError(f"{_flag(unused[0])} does not go with the format {name}. Leave it out, or give --format.")
    try:
        return FORMATS[name].open(options.path, shuffle=shuffle, **given | more)
    except ValueError as error:
        if not options.format and name != "folder":
            error.add_note(f"The path was taken for the format {name}. Give --format if it has another.")
        raise


def open_for_checking(options: argparse.Namespace) -> ds.Dataset:
    """Where labels do not matter, the folders in a folder of images need not be classes."""
    root = Path(options.path).expanduser()
    if format_of(options) != "folder" or not root.is_dir():
        return open_dataset(options)
    folders = [entry.name for entry in root.iterdir() if _is_shown_folder(entry)]
    return open_dataset(options, class_indexing=dict.fromkeys(folders, 0))
