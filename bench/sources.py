"""The train pipeline from each way of keeping images, as a share of a folder's speed: `python -m bench.sources`."""

import argparse
import importlib.util
import json
import statistics
import struct
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import msgpack
from PIL import Image

import gpuloader as ds
from bench import inputs, timing
from bench.data import Data
from bench.workloads import WORKLOADS
from gpuloader.backends import resolve_device
from gpuloader.cli.recipes import train_ops

Opener = Callable[[bool], ds.Dataset]  # is told whether to shuffle
_PAGE_BYTES, _HEADER_BYTES = 1 << 25, 1 << 24  # MindSpore's defaults


def _zip(path: Path, folder: str, files: list[str], method: int) -> Opener:
    with zipfile.ZipFile(path, "w", method) as archive:
        for file in files:
            archive.write(file, Path(file).relative_to(folder))
    return lambda shuffle: ds.ImageFolderDataset(path, shuffle=shuffle)


def _mindrecord(path: Path, files: list[str], labels: list[int]) -> Opener:
    """A page of blobs and a page of scalars for each 64 rows."""
    pages: list[dict] = []
    with open(path, "wb") as out:
        for group, first in enumerate(range(0, len(files), 64)):
            rows = range(first, min(first + 64, len(files)))
            blobs = [Path(files[row]).read_bytes() for row in rows]
            scalars = [msgpack.packb({"label": labels[row]}) for row in rows]
            for kind, entries in (("BLOB_DATA", blobs), ("RAW_DATA", scalars)):
                out.seek(_HEADER_BYTES + len(pages) * _PAGE_BYTES)
                size = out.write(b"".join(struct.pack("<Q", len(entry)) + entry for entry in entries))
                page = {"page_id": len(pages), "page_type": kind, "page_type_id": group, "page_size": size}
                page |= {"start_row_id": first, "end_row_id": rows.stop, "row_group_ids": [{"id": group, "offset": 0}]}
                pages.append(page)
        schema = {"blob_fields": ["image"], "schema": {"image": {"type": "bytes"}, "label": {"type": "int32"}}}
        header = {"version": "3.0", "header_size": _HEADER_BYTES, "page_size": _PAGE_BYTES, "page": pages}
        text = json.dumps(header | {"schema": [schema], "shard_addresses": [path.name], "shard_id": 0}).encode()
        out.seek(0)
        out.write(struct.pack("<Q", len(text)) + text)
    return lambda shuffle: ds.MindDataset(path, shuffle=shuffle)


def _hugging_face(path: Path, files: list[str], labels: list[int], embedded: bool) -> Opener:
    import datasets

    given = datasets.Dataset.from_dict({"image": files, "label": labels}).cast_column("image", datasets.Image())
    if embedded:
        given.save_to_disk(path)
        given = datasets.load_from_disk(path)
    return lambda shuffle: ds.HuggingFaceDataset(given, shuffle=shuffle)


def _coco(path: Path, folder: str, files: list[str], labels: list[int]) -> Opener:
    images = []
    for row, file in enumerate(files):
        with Image.open(file) as picture:
            images.append({"id": row, "file_name": file, "width": picture.width, "height": picture.height})
    objects = [{"image_id": row, "category_id": label} for row, label in enumerate(labels)]
    classes = [{"id": label} for label in set(labels)]
    path.write_text(json.dumps({"images": images, "annotations": objects, "categories": classes}))
    return lambda shuffle: ds.CocoDataset(folder, path, shuffle=shuffle, columns_list=["image", "label"])


def openers(folder: str, out: Path) -> dict[str, Opener]:
    """The folder's images, kept in each way. `out` is an empty folder."""
    files, labels = inputs.listing(folder)
    table = out / "train.csv"
    table.write_text("file,label\n" + "".join(f"{file},{label}\n" for file, label in zip(files, labels, strict=True)))
    with tarfile.open(out / "a.tar", "w") as archive:
        archive.add(folder, "photos")
    found: dict[str, Opener] = {
        "folder": lambda shuffle: ds.ImageFolderDataset(folder, shuffle=shuffle),
        "CSV list": lambda shuffle: ds.ImageListDataset(table, shuffle=shuffle),
        "tar of folders": lambda shuffle: ds.ImageFolderDataset(out / "a.tar", shuffle=shuffle),
        "stored zip": _zip(out / "stored.zip", folder, files, zipfile.ZIP_STORED),
        "deflated zip": _zip(out / "deflated.zip", folder, files, zipfile.ZIP_DEFLATED),
        "MindRecord": _mindrecord(out / "a.mindrecord", files, labels),
        "COCO, a class for each image": _coco(out / "a.json", folder, files, labels),
    }
    if importlib.util.find_spec("datasets"):
        found["Hugging Face, bytes"] = _hugging_face(out / "saved", files, labels, embedded=True)
        found["Hugging Face, paths"] = _hugging_face(out / "saved", files, labels, embedded=False)
    return found


def _contents(dataset: ds.Dataset) -> list[tuple[int, int]]:
    with ds.Loader(dataset, device="cpu", output_numpy=True) as rows:
        return [(zlib.crc32(image), label.item()) for image, label in rows]


def _batches(dataset: ds.Dataset, batch_size: int, device: str) -> Iterator:
    chain = dataset.repeat().map(train_ops()).batch(batch_size)
    with ds.Loader(chain, device=device) as loader:
        yield from loader


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m bench.sources", description=__doc__)
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="class folders of JPEGs (default: generated)")
    parser.add_argument("--images", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--device", choices=("auto", "cpu", "cuda"))
    options = parser.parse_args(arguments)
    device, data = resolve_device(options.device).partition(":")[0], Data(options.data, options.images, 1)
    batch_size, folder = WORKLOADS["train"].batch_sizes[device == "cuda"], data.timed("once")
    with tempfile.TemporaryDirectory(dir=data.root) as out:
        sources = openers(folder, Path(out))
        expected = [
            (zlib.crc32(Path(file).read_bytes()), label) for file, label in zip(*inputs.listing(folder), strict=True)
        ]
        if wrong := [name for name, opener in sources.items() if _contents(opener(False)) != expected]:
            raise SystemExit(f"These give other rows than the folder holds: {wrong}")
        rates: dict[str, list[float]] = {name: [] for name in sources}
        for _ in range(options.rounds):
            for name, opener in sources.items():  # one at a time, so that no other loader is reading ahead
                batches = _batches(opener(True), batch_size, device)
                next(batches)
                found = timing.measure(batches, options.seconds, timing.synchronizer(device))
                rates[name].append(found["batches"] * batch_size / found["seconds"])
                del batches
    print(f"Train pipeline on {device}, batch {batch_size}, {data.describe()}; medians of {options.rounds} rounds.\n")
    print("| Source | Images/s | Of a folder's |\n|---|---|---|")
    for name, found_rates in rates.items():
        rate = statistics.median(found_rates)
        print(f"| {name} | {rate:,.0f} | {rate / statistics.median(rates['folder']):.0%} |")


if __name__ == "__main__":
    main()
