"""Describe a dataset: its format, rows, classes and sizes, and the share of images that the GPU kernels decode."""

import argparse
import contextlib
from collections import Counter

import numpy as np

import gpuloader as ds
from gpuloader.cli import formats, opening
from gpuloader.core import checks, gather, values
from gpuloader.core.column import Column
from gpuloader.core.spec import Role, Spec
from gpuloader.datasets.grid import LABEL_COLUMNS
from gpuloader.formats.image import decode_file
from gpuloader.storage import paths

_MASKS_DECODED = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    formats.add_path(parser)
    parser.add_argument("--sample", type=int, default=2000, help="random rows to take sizes from (default: 2000)")


def run(options: argparse.Namespace) -> int:
    dataset = formats.open_dataset(options, shuffle=True)
    print(f"format: {formats.format_of(options)}")
    print(f"rows: {len(dataset):,}")
    _print_classes(dataset)
    sample = dataset.take(checks.integer("inspect", "--sample", options.sample, 1))
    images = opening.image_columns(dataset)
    headers: dict[str, list[np.ndarray]] = {name: [] for name in images}
    sizes: dict[str, list[np.ndarray]] = {name: [] for name in images}
    kinds: dict[str, set[str]] = {name: set() for name in dataset.get_col_names()}
    mask_values: dict[str, list[np.ndarray]] = {}
    rows = 0
    for chunk in opening.read_through(sample, "Sampling"):
        rows += len(chunk)
        for name, column in chunk.without_failures().columns.items():
            if name in images and (files := opening.as_files(column)):
                headers[name].append(opening.headers_of(files))
                sizes[name].append(files.sizes)
                if name in dataset.step.owners:
                    _note_values(mask_values.setdefault(name, []), files)
            else:
                kinds[name].update(_kinds(column, chunk.spec(name)))
    print(f"columns, from {rows:,} rows:")
    for name, found in kinds.items():
        if headers.get(name):
            is_mask = name in dataset.step.owners
            _print_images(name, np.concatenate(headers[name]), np.concatenate(sizes[name]), rows, is_mask)
            if seen := mask_values.get(name):
                print(
                    f"    values in {len(seen):,} of them: {paths.some(map(str, np.unique(np.concatenate(seen))), 40)}"
                )
        else:
            print(f"  {name}: {paths.some(sorted(found), 3)}")
    return 0


def _note_values(seen: list[np.ndarray], masks: Column) -> None:
    for file in masks.rows()[: _MASKS_DECODED - len(seen)]:
        with contextlib.suppress(ds.DamagedSampleError):
            seen.append(np.unique(decode_file(file, "mask")))


def _kinds(column: Column, spec: Spec) -> set[str]:
    if spec.per == "object" and len(column):
        sides = ["height", "width"] if spec.role is Role.MASK else map(str, column.shapes[0, 1:].tolist())
        form = f", as {'normalized ' * spec.normalized}{spec.format}" * (spec.role is Role.BOXES)
        return {f"{column.dtype} ({', '.join(['objects', *sides])}){form}"}
    arrays = [np.asarray(values.as_array(row)) for row in column.rows()]
    return {f"{'text' if array.dtype.kind == 'U' else array.dtype} {array.shape}" for array in arrays}


def _print_classes(dataset: ds.Dataset) -> None:
    label = next((name for name in LABEL_COLUMNS if name in dataset.get_col_names()), None)
    if label and label in dataset.step.owners:
        return _print_objects(dataset, label)
    counts: Counter[object] = Counter()
    for chunk in opening.read_through(dataset, "Counting classes", [label]) if label else ():
        for column in chunk.without_failures().columns.values():
            if (column.sizes != 1).any() or any(np.size(row) != 1 for row in column.host[column.offsets]):
                return  # vectors, not classes
            counts.update(column.host[column.offsets].tolist())
    _print_counts(dataset, counts, "rows")


def _print_objects(dataset: ds.Dataset, label: str) -> None:
    counts: Counter[object] = Counter()
    per_row: Counter[int] = Counter()
    for chunk in opening.read_through(dataset, "Counting objects", [label]):
        for column in chunk.without_failures().columns.values():
            counts.update(gather.packed_copy(column).host.tolist())
            per_row.update(column.sizes.tolist())
    print(
        f"objects: {counts.total():,}, up to {max(per_row, default=0):,} in an image; {per_row[0]:,} images have none"
    )
    _print_counts(dataset, counts, "objects")


def _print_counts(dataset: ds.Dataset, counts: Counter[object], unit: str) -> None:
    if counts:
        found = [name for name, label in dataset.get_class_indexing().items() if label in counts]
        names = f" ({paths.some(found)})" if found else ""
        print(f"classes: {len(counts):,}{names}, with {min(counts.values()):,} to {max(counts.values()):,} {unit} each")


def _print_images(name: str, headers: np.ndarray, sizes: np.ndarray, rows: int, is_mask: bool) -> None:
    def spread(numbers: np.ndarray) -> str:
        return f"{numbers.min():,.0f} to {numbers.max():,.0f}, median {np.median(numbers):,.0f}"

    print(f"  {name}: encoded {'masks' if is_mask else 'images'}")
    print(f"    bytes: {spread(sizes)}")
    if len(headers):
        print(f"    height: {spread(headers['height'])}")
        print(f"    width: {spread(headers['width'])}")
    if len(headers) and not is_mask:
        print(f"    decoded by the GPU kernels: {headers['baseline'].mean():.1%}; the rest are decoded on the host")
    if len(headers) < rows:
        print(f"    unreadable: {rows - len(headers):,}; `gpuloader verify` lists them")
